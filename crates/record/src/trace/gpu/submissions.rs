//! The packets that the agent has seen in a queue, until it has read their signals.

use latchprof_wire::{Dispatch, Submitter};
use rustc_hash::FxHashMap;

/// More than the agent watches at once. Those beyond it are left with no time.
const MAX_WATCHED: usize = 1 << 18;
/// The agent's tickets have 40 bits.
const FIRST_OWN_TICKET: u64 = 1 << 40;

/// A kernel's packet that has been put in a queue.
pub struct Submission {
    pub dispatch: Dispatch,
    /// Its dispatch id.
    pub id: i64,
    pub time_ns: u64,
    pub by: Submitter,
}

/// The submissions of one program, by their tickets.
#[derive(Default)]
pub struct Submissions {
    by_ticket: FxHashMap<u64, Submission>,
    own_tickets: u64,
}

impl Submissions {
    /// Keeps a submission. If no times are going to come for it, returns a ticket to take it with.
    pub fn add(&mut self, ticket: u64, submission: Submission) -> Option<u64> {
        let is_watched = ticket != 0 && self.by_ticket.len() < MAX_WATCHED;
        self.own_tickets += 1;
        let own = (!is_watched).then_some(FIRST_OWN_TICKET + self.own_tickets);
        self.by_ticket.insert(own.unwrap_or(ticket), submission);
        own
    }

    pub fn get(&self, ticket: u64) -> Option<&Submission> {
        self.by_ticket.get(&ticket)
    }

    pub fn take(&mut self, ticket: u64) -> Option<Submission> {
        self.by_ticket.remove(&ticket)
    }

    /// The submissions that were not seen to end.
    pub fn remaining(&self) -> impl Iterator<Item = &Submission> {
        self.by_ticket.values()
    }
}
