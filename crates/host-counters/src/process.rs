//! The process's I/O and memory, from /proc.

use crate::event::Source;
use crate::files::{self, Field, OwnShare};
use crate::{Event, Unavailable};

pub const IO: &str = "io";
pub const MEMORY: &str = "memory";

pub fn io() -> Result<Vec<Event>, Unavailable> {
    let lines = [
        ("rchar:", "bytes", "Read by system calls, from any source", OwnShare::Bytes),
        ("wchar:", "bytes", "Written by system calls, to any place", OwnShare::None),
        ("syscr:", "", "System calls that read", OwnShare::Calls),
        ("syscw:", "", "System calls that write", OwnShare::None),
        ("read_bytes:", "bytes", "Fetched from storage", OwnShare::None),
        ("write_bytes:", "bytes", "Bound for storage", OwnShare::None),
        ("cancelled_write_bytes:", "bytes", "Truncated before reaching storage", OwnShare::None),
    ];
    let event = |(label, unit, about, own_share): (&'static str, _, &str, _)| Event {
        name: format!("{IO}:::{}", label.trim_end_matches(':')),
        component: IO,
        about: about.into(),
        unit,
        source: Source::File(files::Source {
            own_share,
            ..files::Source::total("/proc/self/io", Field::Labelled(label), None)
        }),
    };
    Ok(lines.map(event).into())
}

pub fn memory() -> Result<Vec<Event>, Unavailable> {
    let lines = [
        ("resident", "VmRSS:", "Resident memory"),
        ("peak_resident", "VmHWM:", "The most that has been resident"),
    ];
    let event = |(name, label, about): (&str, _, &str)| Event {
        name: format!("{MEMORY}:::{name}"),
        component: MEMORY,
        about: about.into(),
        unit: "bytes",
        source: Source::File(files::Source {
            scale: (1024, 1),
            ..files::Source::gauge("/proc/self/status", Field::Labelled(label))
        }),
    };
    Ok(lines.map(event).into())
}
