//! Users' text, as it comes from their files and goes into CSV.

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
