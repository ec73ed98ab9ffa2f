//! Escaping the strings that the PyTorch profiler writes into its JSON as they are.
//!
//! A name may hold quotes, backslashes, line breaks and bytes that are not UTF-8. Its end is found
//! by what has to follow it. Only strings are changed, so other damage is still an error.

/// The keys that can follow a string in a trace event.
const EVENT_KEYS: [&str; 12] =
    ["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "id", "bp", "s", "cname"];
/// A string that seems to hold one of these keys, outside any brackets, has lost its end instead.
const READ_KEYS: [&str; 9] =
    ["pid", "tid", "ts", "dur", "args", "correlation", "stream", "device", "traceEvents"];

/// What a value is directly within.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// The array of trace events.
    Events,
    /// One trace event.
    Event,
    /// Any other object.
    Object,
    /// Any other array.
    Array,
}

/// The key that `bytes` begin with, if it is plain text and has its colon.
fn key(bytes: &[u8]) -> Option<&str> {
    let inside = bytes.strip_prefix(b"\"")?;
    let (key, rest) = inside.split_at(memchr::memchr(b'"', inside)?);
    if !rest[1..].trim_ascii_start().starts_with(b":") {
        return None;
    }
    str::from_utf8(key).ok()
}

/// Whether `after` can be what follows a value in `container`.
fn can_follow(after: &[u8], container: Container) -> bool {
    let Some((&mark, rest)) = after.trim_ascii_start().split_first() else { return false };
    let rest = rest.trim_ascii_start();
    match (container, mark) {
        (Container::Event, b',') => key(rest).is_some_and(|key| EVENT_KEYS.contains(&key)),
        (Container::Event, b'}') => can_follow(rest, Container::Events),
        (Container::Events, b',') => matches!(rest.first(), Some(b'{' | b']')),
        (Container::Object, b',') => key(rest).is_some(),
        (Container::Array, b',') => {
            rest.first().is_some_and(|next| b"\"[{-0123456789".contains(next))
        }
        (Container::Object, b'}') | (Container::Array | Container::Events, b']') => {
            matches!(rest.first(), None | Some(b',' | b'}' | b']'))
        }
        _ => false,
    }
}

/// The text and length of the string that `bytes` begin with, if it is escaped as JSON asks.
fn escaped_string(bytes: &[u8]) -> Option<(String, usize)> {
    let mut end = 1;
    while *bytes.get(end)? != b'"' {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    let text = serde_json::from_str(&String::from_utf8_lossy(&bytes[..=end])).ok()?;
    Some((text, end + 1))
}

/// The text and length of the string that `bytes` begin with, taking nothing in it as an escape.
fn unescaped_string(bytes: &[u8], container: Container) -> Option<(String, usize)> {
    let (mut brackets, mut end) = (0_usize, None);
    for (place, &byte) in bytes.iter().enumerate().skip(1) {
        match byte {
            b'{' | b'[' => brackets += 1,
            b'}' | b']' => brackets = brackets.saturating_sub(1),
            b'"' if can_follow(&bytes[place + 1..], container) => {
                // Within brackets it is more likely a quote of a dictionary in the name.
                if brackets == 0 {
                    end = Some(place);
                    break;
                }
                end = end.or(Some(place));
            }
            b'"' => match key(&bytes[place..]) {
                Some("ph") => break,
                Some(key) if brackets == 0 && READ_KEYS.contains(&key) => break,
                _ => {}
            },
            _ => {}
        }
    }
    let end = end?;
    Some((String::from_utf8_lossy(&bytes[1..end]).into(), end + 1))
}

fn string(bytes: &[u8], container: Container) -> Option<(String, usize)> {
    match escaped_string(bytes) {
        Some((text, length)) if can_follow(&bytes[length..], container) => Some((text, length)),
        escaped => unescaped_string(bytes, container).or(escaped),
    }
}

/// The string, object or array that `bytes` begin with, with its strings escaped, and how many of
/// `bytes` it took.
pub fn escape(bytes: &[u8], outermost: Container) -> Option<(Vec<u8>, usize)> {
    let (mut json, mut place) = (Vec::new(), 0);
    let (mut containers, mut last_key) = (vec![outermost], String::new());
    // The last byte before `place` that is not white space.
    let mut previous = b':';
    loop {
        let (byte, container) = (*bytes.get(place)?, *containers.last()?);
        if byte == b'"' {
            let is_key =
                matches!(container, Container::Event | Container::Object) && previous != b':';
            let is_fixed_word =
                container == Container::Event && ["ph", "cat"].contains(&&*last_key);
            let (text, length) = if is_key || is_fixed_word {
                escaped_string(&bytes[place..])?
            } else {
                string(&bytes[place..], container)?
            };
            serde_json::to_writer(&mut json, &text).ok()?;
            place += length;
            if is_key {
                last_key = text;
            }
        } else {
            match byte {
                b'{' if container == Container::Events => containers.push(Container::Event),
                b'{' => containers.push(Container::Object),
                b'[' => containers.push(Container::Array),
                b'}' | b']' => _ = containers.pop(),
                _ => {}
            }
            json.push(byte);
            place += 1;
        }
        if containers.len() == 1 {
            return Some((json, place));
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(text: &str) -> Option<serde_json::Value> {
        let trace = format!(r#"{text}, {{"ph": "X", "name": "next", "pid": 1}}]}}"#);
        let (json, length) = escape(trace.as_bytes(), Container::Events)?;
        let event = serde_json::from_slice(&json).ok()?;
        assert_eq!(length, text.len(), "{text}");
        Some(event)
    }

    #[test]
    fn a_name_comes_back_as_it_was_written() {
        for name in [
            r#"say "hello""#,
            r#"{"name": "a", "pid": "b", "c": {"d": "e"}}(3): step"#,
            r#""a": "b", "c": "d""#,
            r#"open { "never closed"#,
            r#"["a", "b"]"#,
            r"C:\temp\work\",
            "two\nlines\x01",
        ] {
            let text = format!(
                r#"{{"ph": "X", "name": "{name}", "pid": 7, "args": {{"in": ["a"b", "c\n"], "n": 2}}}}"#
            );
            let event = event(&text).expect(name);
            assert_eq!(event["name"], name);
            assert_eq!(event["args"], serde_json::json!({ "in": ["a\"b", "c\n"], "n": 2 }));
        }
    }

    #[test]
    fn other_damage_is_not_taken_into_a_name() {
        for text in [
            r#"{"ph": "X", "name": "a" "pid": 1, "args": {"k": "v"}}"#,
            r#"{"ph": "X", "name": "a, "pid": 1, "tid": "b", "ts": 1}"#,
            r#"{"ph": "X", "cat": "kernel" "name": "a", "pid": 1}"#,
            r#"{"ph": "X", "name": "a", "ts": 1x2}"#,
            r#"{"ph": "X", "name": "a", "args": {"k": "v" "correlation": 4, "l": "w"}}"#,
        ] {
            assert_eq!(event(text), None, "{text}");
        }
    }
}
