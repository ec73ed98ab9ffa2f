//! The parts of a demangled name, and the forms under which tools' spellings of it agree.

/// `name` without the parameter list that ends it.
pub fn without_parameters(name: &str) -> &str {
    let end = name.strip_suffix(" const").unwrap_or(name);
    opening(end, ['(', ')']).filter(|&start| start > 0).map_or(name, |start| &name[..start])
}

/// Where the bracket opens with which `text` ends, if it ends with one.
fn opening(text: &str, brackets @ [_, closing]: [char; 2]) -> Option<usize> {
    let mut depth = 0;
    let (start, _) = text.rmatch_indices(brackets).find(|&(_, bracket)| {
        depth += if bracket.starts_with(closing) { 1 } else { -1 };
        depth == 0
    })?;
    text.ends_with(closing).then_some(start)
}

/// Without the spaces, qualifiers and literals' types in which demanglers differ.
pub(crate) fn plain(name: &str) -> String {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut plain = String::new();
    for piece in
        name.strip_prefix("void ").unwrap_or(name).split_inclusive(|letter| !is_word(letter))
    {
        let word = piece.trim_end_matches(|letter| !is_word(letter));
        plain += match word {
            "const" => "",
            _ if word.starts_with(|letter: char| letter.is_ascii_digit()) => {
                word.trim_end_matches(['u', 'l'])
            }
            _ => word,
        };
        plain += piece[word.len()..].trim_matches([' ', '&']);
    }
    plain
}

/// The function's own name, as `rocprofv3 -T` and `rocprof --basenames` give it.
pub(crate) fn base_name(name: &str) -> &str {
    let name = without_parameters(name);
    let name = opening(name, ['<', '>']).map_or(name, |start| &name[..start]);
    let name = name.rsplit("::").next().unwrap_or(name);
    name.strip_prefix("void ").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gnu_and_llvm_spellings_agree() {
        let (gnu, llvm) =
            ("void a::k<b<char*, 2ul> >(int const&)", "a::k<b<char *, 2>>(const int &)");
        assert_eq!(plain(gnu), plain(llvm));
        assert_ne!(plain(gnu), plain("a::k<b<char*, 3ul> >(int const&)"));
        assert_eq!([gnu, "void k<a::b>()", "k"].map(base_name), ["k"; 3]);
    }
}
