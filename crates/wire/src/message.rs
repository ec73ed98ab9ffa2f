//! The arguments of calls of MPI, RCCL and NCCL, and what those refer to.
//!
//! An event about a call follows that call's [`Event::Leave`](crate::Event::Leave) in its ring, and
//! has no times of its own. A communicator is described in each ring that uses it.

use crate::CallSite;

/// For whom a rank can have to wait in an operation. The run's table of messages has the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Pattern {
    Send,
    Receive,
    Probe,
    All,
    FromRoot,
    Partial,
}

/// When an operation is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// During the call.
    Blocking,
    /// From the call until its request has ended.
    Immediate,
    /// Each time that its request is started.
    Persistent,
    /// By a kernel that the call queues.
    Queued,
}

const PATTERNS: [Pattern; 6] = {
    use Pattern::*;
    [Send, Receive, Probe, All, FromRoot, Partial]
};
const MODES: [Mode; 4] = [Mode::Blocking, Mode::Immediate, Mode::Persistent, Mode::Queued];

/// The other side of a message, or the root of a collective. A number below 0 is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// A rank in the communicator.
    pub peer: i32,
    /// The message's tag.
    pub tag: i32,
}

impl Envelope {
    /// That of a collective with no root, or of a message whose status was ignored.
    pub const UNKNOWN: Self = Self { peer: -1, tag: -1 };

    #[inline(always)]
    fn word(self) -> u64 {
        u64::from(self.peer as u32) << 32 | u64::from(self.tag as u32)
    }

    fn of(word: u64) -> Self {
        Self { peer: (word >> 32) as i32, tag: word as i32 }
    }

    /// This one, with what it leaves open taken from `status`.
    #[inline]
    pub fn or(self, status: Self) -> Self {
        let known = |own: i32, other: i32| if own < 0 { other } else { own };
        Self { peer: known(self.peer, status.peer), tag: known(self.tag, status.tag) }
    }
}

/// One rank's part in a message or collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Operation {
    pub pattern: Pattern,
    pub mode: Mode,
    /// The communicator's handle.
    pub communicator: u64,
    pub envelope: Envelope,
    pub bytes: Option<u64>,
    /// The request's handle, if the mode has one.
    pub request: u64,
}

/// Who the members of a communicator are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Members {
    /// The library does not say.
    Unknown,
    /// All the job's ranks, in order.
    World,
    /// [`MessageEvent::Members`] follow.
    Listed,
}

/// The content of an [`Event::Message`](crate::Event::Message). A `site` is the number of the
/// return stub of the place that made the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum MessageEvent<'a> {
    /// The call had an operation.
    Operation { site: u16, operation: Operation },
    /// The call started a persistent request.
    Started { site: u16, request: u64 },
    /// The call ended a request.
    Ended { site: u16, request: u64, status: Envelope },
    /// The call was `ncclGroupStart` or `ncclGroupEnd`.
    Group { is_end: bool },
    /// The call made a communicator of NCCL's. With no `parent`, `value` is a hash of its unique id,
    /// and otherwise its colour. A value of 0 with no parent means that it was destroyed.
    Created { communicator: u64, parent: u64, value: u64 },
    /// Describes a communicator, in which the process has `rank`.
    Communicator { communicator: u64, size: u32, rank: u32, members: Members },
    /// The next members of a communicator, as ranks of the job.
    Members { communicator: u64, ranks: &'a [u64] },
    /// Says where a site is.
    Site { site: u16, place: CallSite },
}

impl<'a> MessageEvent<'a> {
    /// Gives `push` a number of up to 40 bits, and two lists of words.
    #[inline(always)]
    pub(crate) fn encode(self, push: impl FnOnce(u64, &[u64], &[u64]) -> bool) -> bool {
        let number = |kind: u64, site: u16, first: u8, second: u8| {
            kind | u64::from(site) << 8 | u64::from(first) << 24 | u64::from(second) << 32
        };
        match self {
            Self::Operation { site, operation: it } => push(
                number(0, site, it.pattern as u8, it.mode as u8),
                &[it.communicator, it.envelope.word(), it.bytes.unwrap_or(u64::MAX), it.request],
                &[],
            ),
            Self::Started { site, request } => push(number(1, site, 0, 0), &[request], &[]),
            Self::Ended { site, request, status } => {
                push(number(2, site, 0, 0), &[request, status.word()], &[])
            }
            Self::Group { is_end } => push(number(3, 0, is_end.into(), 0), &[], &[]),
            Self::Created { communicator, parent, value } => {
                push(4, &[communicator, parent, value], &[])
            }
            Self::Communicator { communicator, size, rank, members } => {
                push(number(5, 0, members as u8, 0), &[communicator, size.into(), rank.into()], &[])
            }
            Self::Members { communicator, ranks } => push(6, &[communicator], ranks),
            Self::Site { site, place } => {
                push(number(7, site, 0, 0), &[place.path_key, place.address, place.bias], &[])
            }
        }
    }

    #[inline]
    pub(crate) fn decode(number: u64, words: &'a [u64]) -> Option<Self> {
        let site = (number >> 8) as u16;
        let [first, second] = [24, 32].map(|shift| usize::from((number >> shift) as u8));
        Some(match (number as u8, words) {
            (0, &[communicator, envelope, bytes, request]) => {
                let operation = Operation {
                    pattern: *PATTERNS.get(first)?,
                    mode: *MODES.get(second)?,
                    communicator,
                    envelope: Envelope::of(envelope),
                    bytes: (bytes != u64::MAX).then_some(bytes),
                    request,
                };
                Self::Operation { site, operation }
            }
            (1, &[request]) => Self::Started { site, request },
            (2, &[request, status]) => Self::Ended { site, request, status: Envelope::of(status) },
            (3, []) => Self::Group { is_end: first == 1 },
            (4, &[communicator, parent, value]) => Self::Created { communicator, parent, value },
            (5, &[communicator, size, rank]) => {
                let members = *[Members::Unknown, Members::World, Members::Listed].get(first)?;
                Self::Communicator { communicator, size: size as u32, rank: rank as u32, members }
            }
            (6, &[communicator, ref ranks @ ..]) => Self::Members { communicator, ranks },
            (7, &[path_key, address, bias]) => {
                Self::Site { site, place: CallSite { path_key, address, bias } }
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_reads_back_as_written() {
        let operation = Operation {
            pattern: Pattern::Partial,
            mode: Mode::Queued,
            communicator: 1,
            envelope: Envelope { peer: 2, tag: -1 },
            bytes: None,
            request: 3,
        };
        let place = CallSite { path_key: 1, address: 2, bias: 3 };
        for event in [
            MessageEvent::Operation { site: u16::MAX, operation },
            MessageEvent::Started { site: 1, request: 2 },
            MessageEvent::Ended { site: 1, request: 2, status: Envelope { peer: -1, tag: 4 } },
            MessageEvent::Group { is_end: true },
            MessageEvent::Created { communicator: 1, parent: 2, value: 3 },
            MessageEvent::Communicator {
                communicator: 1,
                size: 2,
                rank: 3,
                members: Members::Listed,
            },
            MessageEvent::Members { communicator: 1, ranks: &[4, 2] },
            MessageEvent::Site { site: 9, place },
        ] {
            assert!(event.encode(|number, words, more| {
                number < 1 << 40
                    && MessageEvent::decode(number, &[words, more].concat()) == Some(event)
            }));
        }
    }
}
