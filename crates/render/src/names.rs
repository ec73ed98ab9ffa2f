//! Users' text on a terminal: made harmless, and shortened so that it still says what it names.

use latchprof_analysis::without_parameters;
use unicode_width::UnicodeWidthStr;

/// Escapes what a terminal would obey instead of showing.
pub fn printable(text: &str) -> String {
    let is_obeyed = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(
            |letter| {
                if is_obeyed(letter) { letter.escape_default().to_string() } else { letter.into() }
            },
        )
        .collect()
}

/// `word` as it would be typed into a shell.
pub fn shell_word(word: &str) -> String {
    printable(&shlex::try_quote(word).unwrap_or(word.into()))
}

/// A command line as it would be typed into a shell.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(words.into_iter().map(shell_word)).join(" ")
}

/// The longest form of `name` that fits `width` columns. Parameters go first, then template
/// arguments from the inside out, then outer scopes, and only then the middle.
pub fn shorten(name: &str, width: usize) -> String {
    const DEEPEST_TEMPLATE_KEPT: usize = 3;
    const NARROWEST_REMARK: usize = 8;
    let name = printable(name);
    if name.width() <= width {
        return name;
    }
    let name = name.replace("(anonymous namespace)::", "");
    let bare = without_parameters(name.strip_prefix("void ").unwrap_or(&name));
    // Brackets after a space hold no parameters, but what tells a region from others: `forward (layer 9)`.
    if let Some(remark) = name.strip_prefix(bare).filter(|_| bare.ends_with(' '))
        && bare.width() + NARROWEST_REMARK <= width
    {
        return format!("{bare}{}", without_middle(remark, width - bare.width()));
    }
    let unscoped = without_argument_scopes(bare);
    let collapsed = (0..=DEEPEST_TEMPLATE_KEPT).rev().map(|depth| collapse(&unscoped, depth));
    let shortest = collapse(&unscoped, 0);
    let inner_scopes =
        shortest.match_indices("::").map(|(start, _)| format!("…{}", &shortest[start..]));
    let mut forms =
        [bare.into(), unscoped.clone()].into_iter().chain(collapsed).chain(inner_scopes);
    forms.find(|form| form.width() <= width).unwrap_or_else(|| without_middle(&shortest, width))
}

/// Each letter with the number of template brackets around it.
fn nesting(name: &str) -> impl Iterator<Item = (char, usize)> {
    let mut depth = 0_usize;
    name.char_indices().map(move |(start, letter)| {
        let is_operator =
            || name[..start].trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        let before = depth;
        match letter {
            '<' if !is_operator() => depth += 1,
            '>' if !is_operator() => depth = depth.saturating_sub(1),
            _ => {}
        }
        (letter, depth.min(before))
    })
}

fn without_argument_scopes(name: &str) -> String {
    let mut short = String::new();
    for (letter, depth) in nesting(name) {
        short.push(letter);
        if let Some(scope) = short.strip_suffix("::").filter(|_| depth > 0) {
            let start = scope
                .trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_')
                .len();
            if start < scope.len() {
                short.truncate(start);
            }
        }
    }
    short.replace(" >", ">")
}

fn collapse(name: &str, deepest: usize) -> String {
    let mut short = String::new();
    for (letter, depth) in nesting(name) {
        if depth <= deepest {
            short.push(letter);
        } else if !short.ends_with('…') {
            short.push('…');
        }
    }
    short
}

pub fn without_middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let boundaries = || text.char_indices().map(|(start, _)| start);
    let tail = boundaries()
        .rev()
        .take_while(|&start| text[start..].width() <= width / 3)
        .last()
        .map_or("", |start| &text[start..]);
    let head = boundaries()
        .take_while(|&end| text[..end].width() + tail.width() < width)
        .last()
        .map_or("", |end| &text[..end]);
    format!("{head}…{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCH: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::AddFunctor<float>, \
        at::detail::Array<char*, 3> >(int, at::native::AddFunctor<float>, at::detail::Array<char*, 3>)";

    #[test]
    fn a_template_gives_up_its_least_telling_parts_first() {
        let kernel = "vectorized_elementwise_kernel";
        assert_eq!(shorten(TORCH, 200), TORCH);
        assert_eq!(
            shorten(TORCH, 85),
            format!("at::native::{kernel}<4, AddFunctor<float>, Array<char*, 3>>")
        );
        assert_eq!(shorten(TORCH, 70), format!("at::native::{kernel}<4, AddFunctor<…>, Array<…>>"));
        assert_eq!(shorten(TORCH, 45), format!("at::native::{kernel}<…>"));
        assert_eq!(shorten(TORCH, 36), format!("…::{kernel}<…>"));
        assert_eq!(shorten("grid::operator<<(std::ostream&, grid const&)", 20), "grid::operator<<");
    }

    #[test]
    fn any_name_fits_any_width() {
        for name in [TORCH, "行列の積を計算する関数の名前", "))((><<", "\x1b[2J\u{202e}\n"]
        {
            for width in 1..60 {
                let short = shorten(name, width);
                assert!(
                    short.width() <= width && !short.contains(['\x1b', '\n', '\u{202e}']),
                    "{short}"
                );
            }
        }
    }
}
