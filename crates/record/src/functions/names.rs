//! The names by which users know a function, and matching their patterns against those.

use latchprof_loaded_elf::glob_matches;
use latchprof_symbols::demangle;
use memchr::memmem::Finder;

/// A demangled name has these words where its symbol has only codes.
const UNSPELT: &str = "std allocator basic_string basic_istream basic_ostream basic_iostream anonymous \
    namespace lambda closure operator unsigned signed char short int long float double bool void const \
    volatile true false wchar_t usize isize str mut dyn impl for as shim vtable u8 u16 u32 u64 i8 i16 i32 i64 f32 f64";

/// A function's name, without its parameters and its result.
pub struct Names {
    /// With the arguments of its templates.
    pub full: String,
    /// Without those, and without anonymous namespaces.
    pub bare: String,
}

/// Each letter of `text` with its place and with how many brackets are around it. A bracket is inside itself.
fn depths(text: &str) -> impl Iterator<Item = (usize, char, u32)> {
    text.char_indices().scan(0_u32, move |depth, (at, letter)| {
        *depth += u32::from(matches!(letter, '<' | '(' | '[' | '{'));
        let inside = *depth;
        let closes = matches!(letter, '>' | ')' | ']' | '}') && !text[..=at].ends_with("->");
        *depth = depth.saturating_sub(closes.into());
        Some((at, letter, inside))
    })
}

pub fn without_parameters(name: &str) -> &str {
    let end = [" &&", " &", " volatile", " const"]
        .iter()
        .fold(name, |it, word| it.strip_suffix(word).unwrap_or(it));
    let mut depth = 0;
    let opening = end.rmatch_indices(['(', ')']).find(|&(_, bracket)| {
        depth += if bracket == ")" { 1 } else { -1 };
        depth == 0
    });
    opening.filter(|&(at, _)| at > 0 && end.ends_with(')')).map_or(name, |(at, _)| &name[..at])
}

/// The types of the parameters in a demangled `name`.
pub fn parameters(name: &str) -> Vec<&str> {
    let list = &name[without_parameters(name).len()..];
    let is_between =
        |&(_, letter, depth): &(usize, char, u32)| depth == 1 && matches!(letter, '(' | ',' | ')');
    let places = Vec::from_iter(depths(list).filter(is_between).map(|(at, ..)| at));
    places.windows(2).map(|pair| list[pair[0] + 1..pair[1]].trim()).collect()
}

fn without_templates(scopes: &str) -> String {
    let mut is_dropped = false;
    let kept = depths(scopes).filter(|&(_, letter, depth)| {
        is_dropped = depth > 0 && is_dropped || depth == 1 && matches!(letter, '<' | '[');
        !is_dropped
    });
    kept.map(|(_, letter, _)| letter).collect::<String>().replace("::::", "::")
}

impl Names {
    pub fn of(symbol: &str) -> Self {
        let demangled = demangle(symbol);
        let name = without_parameters(&demangled);
        // An operator's own brackets have no partners.
        let is_operator = |&(at, word): &(usize, &str)| {
            !name[at + word.len()..].starts_with(|next: char| next.is_alphanumeric() || next == '_')
                && depths(&name[..=at]).last().is_some_and(|(_, _, depth)| depth == 0)
        };
        let start = name.match_indices("operator").find(is_operator).map(|(at, _)| at);
        let (scopes, operator) = name.split_at(start.unwrap_or(name.len()));
        let result = depths(scopes).filter(|&(at, letter, depth)| {
            letter == ' ' && depth == 0 && !scopes[at..].starts_with(" const::")
        });
        let scopes = result.last().map_or(scopes, |(at, ..)| &scopes[at + 1..]);
        // Rust's `<Type as Trait>::method` is known as `Type::method`.
        let in_impl = scopes.strip_prefix('<').and_then(|rest| {
            let (end, ..) =
                depths(scopes).find(|&(_, letter, depth)| letter == '>' && depth == 1)?;
            Some(format!("{}{}", rest[..end - 1].split(" as ").next()?, &scopes[end + 1..]))
        });
        let bare = without_templates(in_impl.as_deref().unwrap_or(scopes))
            .replace("(anonymous namespace)::", "")
            + operator;
        Self { full: format!("{scopes}{operator}"), bare: bare.trim_end_matches("::").into() }
    }
}

/// A pattern for functions' names.
pub struct Pattern {
    glob: String,
    /// A word that every symbol has which can match. It saves demangling the others.
    word: Finder<'static>,
}

impl Pattern {
    pub fn new(glob: &str) -> Self {
        let plain = glob.split(['<', '[', '{']).next().and_then(|it| it.split("operator").next());
        let words = plain
            .unwrap_or_default()
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let is_spelt = |word: &&str| {
            !UNSPELT.contains(word) && !word.starts_with(|it: char| it.is_ascii_digit())
        };
        let word = words.filter(is_spelt).max_by_key(|word| word.len()).unwrap_or_default();
        Self { glob: glob.into(), word: Finder::new(word).into_owned() }
    }

    /// Whether the function with this `symbol` is worth a call of [`Self::matches`].
    pub fn may_match(&self, symbol: &[u8]) -> bool {
        self.word.find(symbol).is_some()
    }

    pub fn matches_symbol(&self, symbol: &str) -> bool {
        glob_matches(self.glob.as_bytes(), symbol.as_bytes())
    }

    /// A mangled symbol has its parameters' types in it, so it counts only for a pattern that looks mangled.
    pub fn matches(&self, symbol: &str, names: &Names) -> bool {
        let in_fortran = symbol.strip_suffix('_').filter(|_| symbol == names.full);
        let mangled = self.glob.starts_with('_').then_some(symbol);
        [&*names.full, &names.bare]
            .into_iter()
            .chain(in_fortran)
            .chain(mangled)
            .any(|name| self.matches_symbol(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_split_outside_their_own_brackets() {
        let found = parameters("void k<a, b>(pair<int, float>, void (*)(int, int), double)");
        assert_eq!(found, ["pair<int, float>", "void (*)(int, int)", "double"]);
        assert!(parameters("k").is_empty());
    }

    /// The symbols are g++'s, gfortran's and rustc's.
    #[test]
    fn a_function_goes_by_the_names_that_its_programmer_would_use() {
        for (symbol, globs) in [
            ("_ZN6solver4stepEid", &["solver::step", "*::step", "_ZN6solver4stepEid"][..]),
            ("_ZNK4gridIdLi3EE4sizeEv", &["grid::size", "grid<double, 3>::size"]),
            ("_Z3addIiET_S0_S0_", &["add", "add<int>", "*int*"]),
            ("_ZN12_GLOBAL__N_16hiddenEv", &["hidden"]),
            ("_ZN1aplERKS_", &["a::operator+"]),
            ("_ZNK1aclEi", &["a::operator()"]),
            ("_ZlsRSoRK1a", &["operator<<"]),
            ("_Z4nameB5cxx11v", &["name"]),
            ("_ZNSt6vectorIiSaIiEE9push_backERKi", &["std::vector::push_back"]),
            ("__mesh_MOD_refine", &["mesh::refine"]),
            ("dgemm_", &["dgemm", "dgemm_"]),
            (
                "_ZN42_$LT$app..Grid$u20$as$u20$app..Stepper$GT$4step17h0123456789abcdefE",
                &["app::Grid::step"],
            ),
        ] {
            let matches = |glob: &str| {
                let pattern = Pattern::new(glob);
                pattern.may_match(symbol.as_bytes()) && pattern.matches(symbol, &Names::of(symbol))
            };
            globs
                .iter()
                .for_each(|glob| assert!(matches(glob), "{glob} {}", Names::of(symbol).bare));
            assert!(!matches("step") && !matches("*Eid"), "{symbol}");
        }
    }
}
