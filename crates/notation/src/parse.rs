//! From a probe's text to what it says.

use std::str::FromStr;

use regex::Regex;

use crate::error::NotationError;
use crate::probe::{Action, Comparison, KernelSite, Operator, Place, Type, UserProbe, Value};
use crate::tally::MAX_KEYS;
use crate::words::Words;

type Result<T> = std::result::Result<T, NotationError>;

const MOST_BYTES: usize = 4096;
/// A call's registers and the first words of its stack hold no more.
const MOST_ARGUMENTS: u8 = 32;
const ACTIONS: [&str; 6] = ["count", "time", "sum", "min", "max", "hist"];
const TYPES: [(&str, Type); 11] = [
    ("i8", Type::Signed(8)),
    ("i16", Type::Signed(16)),
    ("i32", Type::Signed(32)),
    ("i64", Type::Signed(64)),
    ("u8", Type::Unsigned(8)),
    ("u16", Type::Unsigned(16)),
    ("u32", Type::Unsigned(32)),
    ("u64", Type::Unsigned(64)),
    ("f32", Type::Float(32)),
    ("f64", Type::Float(64)),
    ("ptr", Type::Pointer),
];
const UNITS: [(&str, f64); 9] = [
    ("", 1.0),
    ("k", 1024.0),
    ("K", 1024.0),
    ("M", 1024.0 * 1024.0),
    ("G", 1024.0 * 1024.0 * 1024.0),
    ("ns", 1.0),
    ("us", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
];
const IN_FUNCTIONS: [Value; 8] = {
    use Value::*;
    [Argument(0, None), Result(None), Time, Thread, Rank, Function, Caller, Stack]
};
const IN_KERNELS: [Value; 9] = {
    use Value::*;
    [Argument(0, None), Bytes, Lanes, Flops, Time, Rank, Kernel, Op, Line]
};

/// The last colon that is no part of `::` or of `FILE:LINE`.
fn separator(text: &str) -> Option<usize> {
    let at = text.rfind(':')?;
    let is_of_line = text[at + 1..].starts_with(|next: char| next.is_ascii_digit());
    (!text[..at].ends_with(':') && !is_of_line).then_some(at)
}

/// What comes before the last `word` that stands between spaces, and what comes after it.
fn split_at_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let stands_alone = |&(at, _): &(usize, &str)| {
        text[..at].ends_with(char::is_whitespace)
            && text[at + word.len()..].chars().next().is_none_or(char::is_whitespace)
    };
    let (at, _) = text.rmatch_indices(word).find(stands_alone)?;
    Some((&text[..at], &text[at + word.len()..]))
}

fn lines(words: &Words, place: &str) -> Result<KernelSite> {
    let parse = || {
        let (file, range) = place.rsplit_once(':').filter(|(file, _)| !file.is_empty())?;
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let range = first.parse().ok()?..=last.parse().ok()?;
        (!range.is_empty()).then(|| KernelSite::Lines(file.into(), range))
    };
    parse().ok_or_else(|| words.fault(place, "expected a file and its lines, like a.hip:40..58"))
}

fn in_kernel(words: &Words, rest: &str) -> Result<Place> {
    let (pattern, site) = if let Some((pattern, glob)) = split_at_word(rest, "op") {
        match glob.trim() {
            glob if glob.is_empty() || glob.contains(char::is_whitespace) => {
                return Err(words.fault(glob, "expected one pattern for mnemonics, like v_mfma*"));
            }
            glob => (pattern, KernelSite::Op(glob.to_lowercase())),
        }
    } else if let Some((pattern, place)) = split_at_word(rest, "line") {
        (pattern, lines(words, place.trim())?)
    } else if let Some((pattern, after)) = split_at_word(rest, "entry") {
        Words::of(words.text(), after).finish(&["if", ":"])?;
        (pattern, KernelSite::Entry)
    } else if let Some(word) = rest.split_whitespace().nth(1) {
        return Err(words.expected(word, "a place in a kernel", &["entry", "op", "line"]));
    } else {
        (rest, KernelSite::Entry)
    };
    let pattern = pattern.trim();
    if pattern.is_empty() {
        return Err(words.fault(pattern, "expected a pattern for kernels' names, or . for all"));
    }
    let regex = Regex::new(pattern).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        words.fault(
            pattern,
            format!("kernels are chosen by a regular expression, like gemm or .*: {cause}"),
        )
    })?;
    Ok(Place::Kernel(regex, site))
}

fn place(text: &str, part: &str) -> Result<Place> {
    let mut words = Words::of(text, part);
    let kind = words.next();
    match (&*kind.to_lowercase(), words.rest()) {
        ("fn", rest) if rest.trim().is_empty() => {
            Err(words.fault(rest, "expected a function's name, like solver::step or 'MPI_*'"))
        }
        ("fn", rest) => Ok(match split_at_word(rest, "in") {
            Some((name, file)) if !name.trim().is_empty() && !file.trim().is_empty() => {
                Place::Function(name.trim().into(), Some(file.trim().into()))
            }
            _ => Place::Function(rest.trim().into(), None),
        }),
        ("kernel", rest) => in_kernel(&words, rest),
        _ => Err(words.expected(kind, "a kind of place", &["fn", "kernel"])),
    }
}

fn value(words: &mut Words, place: &Place) -> Result<Value> {
    let word = words.next();
    let (name, kind) = word.split_once('.').map_or((word, None), |(name, kind)| (name, Some(kind)));
    let named_type = |kind: &str| {
        let found = TYPES.iter().find(|(name, _)| kind.eq_ignore_ascii_case(name));
        found
            .map(|&(_, it)| it)
            .ok_or_else(|| words.expected(kind, "a type", &TYPES.map(|it| it.0)))
    };
    let (lower, kind) = (name.to_lowercase(), kind.map(named_type).transpose()?);
    if let Some(Ok(number)) = lower.strip_prefix("arg").map(str::parse::<u32>) {
        let number = u8::try_from(number).ok().filter(|&number| number < MOST_ARGUMENTS);
        let too_high =
            || words.fault(word, format!("the last argument is arg{}", MOST_ARGUMENTS - 1));
        return Ok(Value::Argument(number.ok_or_else(too_high)?, kind));
    }
    let (known, what) = match place {
        Place::Function(..) => (&IN_FUNCTIONS[..], "a value of a function's call"),
        Place::Kernel(..) => (&IN_KERNELS[..], "a value in a kernel"),
    };
    let names = Vec::from_iter(known.iter().map(Value::to_string));
    match names.iter().position(|known| *known == lower).map(|place| known[place]) {
        Some(Value::Result(_)) => Ok(Value::Result(kind)),
        Some(_) if kind.is_some() => {
            Err(words.fault(word, "only an argument or `ret` takes a type"))
        }
        Some(value) => Ok(value),
        None => Err(words.expected(name, what, &Vec::from_iter(names.iter().map(String::as_str)))),
    }
}

fn numeric_value(words: &mut Words, place: &Place) -> Result<Value> {
    use Value::*;
    let word = { *words }.next();
    match value(words, place)? {
        name @ (Function | Caller | Stack | Kernel | Op | Line) => Err(words
            .fault(word, format!("`{name}` is not a number; it can be a key, as in `by {name}`"))),
        number => Ok(number),
    }
}

fn number(words: &mut Words) -> Result<f64> {
    let word = words.next();
    let in_units =
        |(unit, factor): &(&str, f64)| Some(word.strip_suffix(unit)?.parse::<f64>().ok()? * factor);
    let hexadecimal =
        word.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let found = hexadecimal.map(|number| number as f64).or_else(|| UNITS.iter().find_map(in_units));
    found.filter(|number| number.is_finite()).ok_or_else(|| {
        words.fault(word, "expected a number, like 100, -1, 0.5, 0xff, 4K, 1M or 2ms")
    })
}

fn condition(mut words: Words, place: &Place) -> Result<Vec<Vec<Comparison>>> {
    let (mut any, mut all) = (Vec::new(), Vec::new());
    loop {
        let value = numeric_value(&mut words, place)?;
        let operator = match words.next() {
            "<" => Operator::Less,
            "<=" => Operator::AtMost,
            "==" | "=" => Operator::Equal,
            "!=" => Operator::Unequal,
            ">=" => Operator::AtLeast,
            ">" => Operator::Greater,
            word => return Err(words.fault(word, "expected one of <, <=, ==, !=, >= and >")),
        };
        let word = { words }.next();
        let whole = word
            .strip_prefix("0x")
            .map_or_else(|| word.parse(), |digits| i128::from_str_radix(digits, 16))
            .ok();
        all.push(Comparison { value, operator, number: number(&mut words)?, whole });
        if !words.take(&["and", "&&"]) {
            any.push(std::mem::take(&mut all));
            if !words.take(&["or", "||"]) {
                return words.finish(&["and", "or"]).map(|()| any);
            }
        }
    }
}

fn action(words: &mut Words, place: &Place) -> Result<Action> {
    let word = words.next();
    let of_value = match &*word.to_lowercase() {
        "count" => return Ok(Action::Count),
        "time" => return Ok(Action::Time),
        "sum" => Action::Sum,
        "min" => Action::Min,
        "max" => Action::Max,
        "hist" => Action::Hist,
        _ => return Err(words.expected(word, "an action", &ACTIONS)),
    };
    words.expect("(")?;
    let value = numeric_value(words, place)?;
    words.expect(")").map(|()| of_value(value))
}

/// Items with commas between them, each once.
fn list<T: PartialEq>(words: &mut Words, item: impl Fn(&mut Words) -> Result<T>) -> Result<Vec<T>> {
    let mut all = vec![item(words)?];
    while words.take(&[","]) {
        all.extend(Some(item(words)?).filter(|it| !all.contains(it)));
    }
    Ok(all)
}

impl FromStr for UserProbe {
    type Err = NotationError;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            let text = &text[..text.floor_char_boundary(60)];
            return Err(NotationError::at(
                text,
                text,
                format!("a probe has {MOST_BYTES} bytes at most"),
            ));
        }
        let colon = separator(text);
        let (before, after) = text.split_at(colon.unwrap_or(text.len()));
        let (before, compared) =
            split_at_word(before, "if").map_or((before, None), |(a, b)| (a, Some(b)));
        let place = place(text, before)?;
        let Some(after) = after.strip_prefix(':') else {
            return Err(NotationError::at(
                text,
                after,
                "expected a colon and an action, like `: count`",
            ));
        };
        let condition =
            compared.map(|part| condition(Words::of(text, part), &place)).transpose()?;
        let mut words = Words::of(text, after);
        let actions = list(&mut words, |words| action(words, &place))?;
        let key = |words: &mut Words| match ({ *words }.next(), value(words, &place)?) {
            (word, Value::Time) => Err(words.fault(word, "no two times are alike; use hist(time)")),
            (_, key) => Ok(key),
        };
        let first_key = words.rest();
        let keys = if words.take(&["by"]) { list(&mut words, key)? } else { Vec::new() };
        if keys.len() > MAX_KEYS {
            return Err(
                words.fault(first_key.trim_start(), format!("a probe has {MAX_KEYS} keys at most"))
            );
        }
        words.finish(if keys.is_empty() { &[",", "by"] } else { &[","] })?;
        Ok(Self {
            text: text.into(),
            place,
            condition: condition.unwrap_or_default(),
            actions,
            keys,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn probe(text: &str) -> UserProbe {
        text.parse().unwrap()
    }

    #[test]
    fn names_keep_their_colons_and_spaces() {
        for name in ["solver::step", "operator new", "a::b<int, float>::*", "if", "notify"] {
            for text in [format!("fn {name} : count"), format!("fn {name}:count")] {
                let found = text.parse::<UserProbe>().map(|it| it.place);
                assert_eq!(
                    matches!(found, Ok(Place::Function(it, None)) if it == name),
                    name != "if"
                );
            }
        }
    }

    #[test]
    fn each_part_is_read() {
        let read = probe(
            "fn f if arg1 > 1M and ret.i32 != -1 || time>=2ms : count, sum(arg1) by stack, arg0",
        );
        let actions = Vec::from_iter(read.actions.iter().map(Action::to_string));
        assert_eq!(actions, ["count", "sum(arg1)"]);
        assert_eq!(read.keys, [Value::Stack, Value::Argument(0, None)]);
        let is_met = |bytes: f64, result: f64, ns: f64| {
            read.is_met(|value| match value {
                Value::Time => Some(ns),
                Value::Result(_) => Some(result),
                _ => Some(bytes),
            })
        };
        assert!(is_met(1_048_577.0, 0.0, 0.0) && is_met(0.0, -1.0, 2e6));
        assert!(!is_met(1_048_576.0, 0.0, 1e6) && !is_met(1e9, -1.0, 0.0));
        for (text, expected) in [
            ("kernel gemm : count", KernelSite::Entry),
            ("kernel (?:a|b) op V_MFMA* : count by line", KernelSite::Op("v_mfma*".into())),
            ("kernel attn line a.hip:40..58 : time", KernelSite::Lines("a.hip".into(), 40..=58)),
        ] {
            assert!(matches!(probe(text).place, Place::Kernel(_, site) if site == expected));
        }
    }

    #[test]
    fn a_fault_has_its_column_and_the_nearest_word() {
        for (text, column, words) in [
            ("fun f : count", 1, "did you mean `fn`"),
            ("fn f : cuont", 8, "did you mean `count`"),
            ("fn f : count by stak", 17, "did you mean `stack`"),
            ("fn f : sum(lanes)", 12, "not a value of a function's call"),
            ("fn f : sum(stack)", 12, "not a number"),
            ("fn f : sum(arg0", 16, "expected `)`"),
            ("fn f : count time", 14, "`,` or `by`"),
            ("fn é if arg0 > 1X : count", 16, "expected a number"),
            ("fn a::b", 8, "expected a colon"),
            ("kernel * : count", 8, "regular expression"),
            ("kernel k opp v_add : count", 10, "did you mean `op`"),
            ("kernel k line a.hip:9..3 : count", 15, "a file and its lines"),
        ] {
            let error = text.parse::<UserProbe>().unwrap_err();
            assert!(error.column == column && error.sentence.contains(words), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in "(fn |kernel )?( if |op |line | by |arg0|count|sum|[:(),<=!&é. 1]){0,12}") {
            if let Err(error) = text.parse::<UserProbe>() {
                prop_assert!(error.column <= text.chars().count() + 1);
            }
        }
    }
}
