//! A record as bytes, which is how it is held until all processes have been read.
//!
//! Dask merges totals many times over, and each merge would otherwise decode and encode every
//! operation so far.

use std::fmt;

use latchprof_run::Names;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record::Record;

pub struct Packed(Box<[u8]>);

impl Packed {
    /// The record's texts are in `names`.
    pub fn of(record: &Record, names: &Names) -> Self {
        Self(rmp_serde::to_vec(&(record, names)).expect("plain data serialises").into())
    }

    /// The record, with its texts added to `names`.
    pub fn unpack(self, names: &mut Names) -> Record {
        let (mut record, own): (Record, Names) =
            rmp_serde::from_slice(&self.0).expect("this very build packed it");
        record.rename(|name| names.intern(&own[name]));
        record
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Packed;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("bytes")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Packed, E> {
                Ok(Packed(bytes.into()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}
