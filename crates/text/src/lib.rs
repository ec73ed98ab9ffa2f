//! Users' text, as it comes from their files and goes into messages and CSV.

mod csv_cell;

use std::io::{self, Read};

pub use csv_cell::{CsvText, unguarded};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The text of `bytes`, as UTF-8. This is the one place where a user's file is decoded.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// All the text of `bytes`.
pub fn read_to_string(bytes: impl Read) -> io::Result<String> {
    let mut text = Vec::new();
    decode(bytes).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// A path without its directories.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `text`, or its first `bytes` and an ellipsis if it is longer.
pub fn abridged(text: &str, bytes: usize) -> String {
    match text.floor_char_boundary(bytes) {
        end if end == text.len() => text.into(),
        end => format!("{}…", &text[..end]),
    }
}

/// The first `most` of `names` and a count of the rest, like `A, B and 3 more`.
pub fn some_of(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
