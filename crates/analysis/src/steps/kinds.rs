//! Steps of unlike kinds, as a language model's server has: prefill reads a prompt, and decode makes
//! one token. They differ many times over, so neither is an outlier of the other.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{pattern, stem};

/// SGLang's labels, like `step[decode bs=8]`.
static SGLANG: LazyLock<Regex> = LazyLock::new(|| pattern(r"^step\[(\w+)"));
/// vLLM's labels count the requests of each kind, like `execute_context_0(0)_generation_32(32)`.
static VLLM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^execute_(?:\d+_)?context_(\d+)\(.*\)_generation_(\d+)\("));
static PLAIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:^|[^a-z])(prefill|decode)(?:[ _]?step)?$"));

/// The kind of step that a server's label stands for.
pub fn of_label(name: &str) -> Option<String> {
    if !name.starts_with("step[") && !name.starts_with("execute_") {
        return None;
    }
    if let Some(found) = SGLANG.captures(name) {
        return Some(found[1].to_lowercase());
    }
    let found = VLLM.captures(name)?;
    let kind = match [&found[1], &found[2]] {
        ["0", _] => "decode",
        [_, "0"] => "prefill",
        _ => "prefill with decode",
    };
    Some(kind.into())
}

/// For a region that a program has named after one of the two: its name without any number, and
/// whether it is prefill.
pub fn of_plain_name(name: &str) -> Option<(&str, bool)> {
    let has_word = |word: &str| name.contains(word) || name.contains(&word.to_uppercase());
    if !has_word("refill") && !has_word("ecode") {
        return None;
    }
    let title = stem(name).unwrap_or(name);
    Some((title, PLAIN.captures(title)?[1].eq_ignore_ascii_case("prefill")))
}
