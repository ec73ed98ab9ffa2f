//! The table of what ranks send to each other, in messages and in collectives.

use crate::{Name, row};

row! {
    /// One rank's part in one message or collective. The rows of one call are neighbours.
    pub struct Message {
        /// The function that was called, such as `MPI_Isend` or `MPI_Waitall`.
        name: Name,
        /// When the call was entered.
        start_ns: i64,
        /// How long the call took to return.
        duration_ns: i64,
        /// The calling thread.
        thread: Option<i64>,
        /// The correlation id of the call.
        correlation_id: Option<i64>,
        /// The [`Caller`](super::Caller) that made the call.
        caller_id: Option<i64>,
        /// The name of a [`Pattern`].
        pattern: Name,
        /// The communicator's members in its own order, as ranks of the job: `0-3`, `5,1` or `0-6:2`.
        communicator: Option<Name>,
        /// What the communicator is called on all its members, such as PyTorch's name for it.
        group_name: Option<Name>,
        /// How many members the communicator has.
        group_size: Option<i64>,
        /// This process's rank in the communicator.
        group_rank: Option<i64>,
        /// The other side or the root: a rank of the job, or without `communicator`, of the group.
        peer: Option<i64>,
        /// The message's tag. A receive that took any may lack it.
        tag: Option<i64>,
        /// The size of this rank's data. For a receive, it is the room that the caller gave.
        bytes: Option<i64>,
        /// Ties the row of a call that only starts the operation to that of the call that ends it.
        request_id: Option<i64>,
        /// In the row of the call that ends such an operation, when the other call was entered.
        posted_ns: Option<i64>,
        /// 1 if the call only queues the operation, and a kernel carries it out.
        is_queued: Option<i64>,
    }
}

/// For whom a rank can have to wait in a [`Message`], which stores its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// A message to the peer.
    Send,
    /// A message from the peer.
    Receive,
    /// Waiting for a message from the peer, which a later call takes.
    Probe,
    /// A collective that no rank leaves before all have entered it.
    All,
    /// A collective in which the rank needs data from the root alone.
    FromRoot,
    /// Any other part in a collective, which a rank may leave before the last has entered.
    Partial,
}

impl Pattern {
    /// The text that a run stores.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Probe => "probe",
            Self::All => "all",
            Self::FromRoot => "from_root",
            Self::Partial => "partial",
        }
    }

    /// The pattern with this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        [Self::Send, Self::Receive, Self::Probe, Self::All, Self::FromRoot, Self::Partial]
            .into_iter()
            .find(|pattern| pattern.name() == name)
    }

    /// The pattern of what PyTorch calls `collective`, in any of its spellings, such as `allreduce`
    /// and `_all_gather_base`.
    pub fn of_pytorch(collective: &str) -> Self {
        let letters = collective.replace('_', "");
        let has = |word: &str| letters.contains(word);
        if has("send") {
            Self::Send
        } else if has("recv") {
            Self::Receive
        } else if ["allreduce", "allgather", "reducescatter", "barrier"].into_iter().any(has) {
            Self::All
        } else {
            Self::Partial
        }
    }
}

/// The text of [`Message::communicator`] for these `members`.
pub fn communicator_text(mut members: &[i64]) -> String {
    let mut ranges = Vec::new();
    while let [first, rest @ ..] = members {
        let stride = rest.first().map_or(0, |second| second.saturating_sub(*first));
        let is_step = |pair: &&[i64]| stride > 0 && pair[1].saturating_sub(pair[0]) == stride;
        let steps = members.windows(2).take_while(is_step).count();
        let steps = if stride == 1 || steps >= 2 { steps } else { 0 };
        ranges.push(match (steps, stride) {
            (0, _) => first.to_string(),
            (_, 1) => format!("{first}-{}", members[steps]),
            _ => format!("{first}-{}:{stride}", members[steps]),
        });
        members = &members[steps + 1..];
    }
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_order_and_regular_ones_become_ranges() {
        assert_eq!(communicator_text(&[0, 1, 2, 3]), "0-3");
        assert_eq!(communicator_text(&[0, 2, 4, 6, 7, 8]), "0-6:2,7-8");
        assert_eq!(communicator_text(&[5, 1, 3]), "5,1,3");
    }
}
