//! The shell's patterns, without the allocation of `fnmatch`.

/// What follows the first item of `pattern`, if that matches `letter`.
fn after_letter(pattern: &[u8], letter: u8) -> Option<&[u8]> {
    let (&first, rest) = pattern.split_first()?;
    let end = if first == b'[' { rest.iter().position(|&byte| byte == b']') } else { None };
    let Some(end) = end else { return (first == b'?' || first == letter).then_some(rest) };
    let (is_negated, mut set) = match rest.get(..end)? {
        [b'!' | b'^', set @ ..] => (true, set),
        set => (false, set),
    };
    let mut is_in = false;
    while let [low, b'-', high, others @ ..] | [low @ high, others @ ..] = set {
        is_in |= (*low..=*high).contains(&letter);
        set = others;
    }
    rest.get(end + 1..).filter(|_| is_in != is_negated)
}

/// Whether all of `name` matches `pattern`, which may have `*`, `?` and `[a-z]`.
pub fn glob_matches(mut pattern: &[u8], mut name: &[u8]) -> bool {
    let mut after_star = None;
    while let Some((&letter, later)) = name.split_first() {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, later)));
        } else if let Some(rest) = after_letter(pattern, letter) {
            (pattern, name) = (rest, later);
        } else if let Some((rest, next)) = after_star {
            (pattern, name) = (rest, next);
            after_star = next.get(1..).map(|next| (rest, next));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&letter| letter == b'*')
}

/// Whether all of `name` matches one of `patterns`.
pub fn glob_matches_any(patterns: &[&[u8]], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| glob_matches(pattern, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_the_shell() {
        for (pattern, name, expected) in [
            ("*", "", true),
            ("MPI_*", "MPI_Send", true),
            ("MPI_*", "PMPI_Send", false),
            ("*gemm?", "cblas_gemgemm_", true),
            ("*a*b", "aaba", false),
            ("hip[A-Z]*", "hipblasCreate", false),
            ("[sdcz]gemm_", "zgemm_", true),
            ("[!a-c]x", "bx", false),
            ("a[", "a[", true),
        ] {
            assert_eq!(glob_matches(pattern.as_bytes(), name.as_bytes()), expected, "{pattern}");
        }
    }
}
