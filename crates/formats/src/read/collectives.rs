//! The arguments that PyTorch gives its communication kernels.

use latchprof_run::tables::{Kernel, Message, Pattern, communicator_text};

use super::json::Loose;
use super::sink::Sink;

/// What a kernel's event says of its collective. A kernel with no `name` does not communicate.
pub struct Collective<'a> {
    pub name: &'a Loose<'a>,
    /// How many elements go in, and how many come out.
    pub elements: [&'a Loose<'a>; 2],
    pub dtype: &'a Loose<'a>,
    pub group_name: &'a Loose<'a>,
    pub group_size: &'a Loose<'a>,
    pub group_ranks: &'a Loose<'a>,
    /// The destination and the source, as ranks of the job.
    pub peers: [&'a Loose<'a>; 2],
}

/// The size of one element of what `c10::toString` calls `dtype`.
fn element_bytes(dtype: &str) -> Option<i64> {
    Some(match dtype {
        "ComplexDouble" => 16,
        "Double" | "Long" | "UInt64" | "ComplexFloat" => 8,
        "Float" | "Int" | "UInt32" | "ComplexHalf" => 4,
        "Half" | "BFloat16" | "Short" | "UInt16" => 2,
        "Byte" | "Char" | "Bool" => 1,
        _ if dtype.starts_with("Float8") => 1,
        _ => return None,
    })
}

/// The ranks in a list, or in its text. PyTorch cuts a long one short with `...`, which gives `None`.
fn ranks(list: &Loose) -> Option<Vec<i64>> {
    if let Loose::List(ranks) = list {
        return ranks.iter().map(Loose::integer).collect();
    }
    let text = list.text().strip_prefix('[')?.strip_suffix(']')?;
    text.split(',').map(|rank| rank.trim().parse().ok()).collect()
}

impl Collective<'_> {
    /// Adds the row of messages that describes `kernel`, if it communicates.
    pub fn add(&self, kernel: &Kernel, sink: &mut Sink) {
        if self.name.text().is_empty() {
            return;
        }
        let pattern = Pattern::of_pytorch(self.name.text());
        let members = ranks(self.group_ranks).filter(|ranks| !ranks.is_empty());
        let side = usize::from(pattern == Pattern::Receive);
        let bytes = self.elements[side].integer().zip(element_bytes(self.dtype.text()));
        let is_message = matches!(pattern, Pattern::Send | Pattern::Receive);
        let group_name = self.group_name.integer().map(|number| number.to_string());
        let group_name = group_name.unwrap_or_else(|| self.group_name.text().into());
        let row = Message {
            name: sink.name(self.name.text()),
            start_ns: kernel.start_ns,
            duration_ns: kernel.duration_ns,
            correlation_id: kernel.correlation_id,
            pattern: sink.name(pattern.name()),
            communicator: members.as_ref().map(|ranks| sink.name(&communicator_text(ranks))),
            group_name: (!group_name.is_empty()).then(|| sink.name(&group_name)),
            group_size: self.group_size.integer().or(members.as_ref().map(|it| it.len() as i64)),
            peer: self.peers[side].integer().filter(|_| is_message && members.is_some()),
            tag: is_message.then_some(0),
            bytes: bytes.and_then(|(count, size)| count.checked_mul(size)).filter(|&it| it >= 0),
            is_queued: Some(1),
            ..Message::default()
        };
        sink.part.push(row);
    }
}
