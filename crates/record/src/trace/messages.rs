//! Turning the arguments of calls of MPI, RCCL and NCCL into rows of messages.

use std::path::PathBuf;
use std::sync::Arc;

use latchprof_run::tables::{Message, Pattern, communicator_text};
use latchprof_run::{Name, PartWriter};
use latchprof_wire::message::{self as sent, Envelope, Members, MessageEvent, Mode, Operation};
use latchprof_wire::{SITE_COUNT, name_key};
use rustc_hash::FxHashMap;

use super::callers::Unnamed;
use super::gpu::Context;
use super::rows::Rows;

/// The ids of these callers begin here, above those of allocations and operators.
const FIRST_CALLER_ID: u64 = 1 << 48;
/// Limits on what a target, which is not trusted, can make the recorder hold.
const MAX_COMMUNICATORS: usize = 1 << 14;
const MAX_MEMBERS_IN_ALL: usize = 1 << 22;
const MAX_REQUESTS: usize = 1 << 18;
const MAX_IN_GROUP: usize = 1 << 16;

/// A call that has returned.
#[derive(Clone, Copy)]
pub struct Returned {
    pub name: Name,
    pub id: u64,
    pub thread: Option<i64>,
    pub start_ns: i64,
    pub end_ns: i64,
}

/// How a rank in a communicator becomes one of the job.
#[derive(Clone)]
enum Numbering {
    Same,
    Listed(Arc<[i64]>),
}

struct Communicator {
    size: u32,
    rank: u32,
    /// The members that have come so far, while they are being listed.
    listed: Vec<i64>,
    text: Option<Name>,
    numbering: Numbering,
}

/// An operation whose request has not ended.
#[derive(Clone)]
struct Request {
    row: Message,
    envelope: Envelope,
    numbering: Numbering,
}

impl Request {
    /// Its row, with the peer and the tag that are known now.
    fn row(&self, status: Envelope) -> Message {
        let Envelope { peer, tag } = self.envelope.or(status);
        let peer = usize::try_from(peer).ok().and_then(|peer| match &self.numbering {
            Numbering::Same => Some(peer as i64),
            Numbering::Listed(ranks) => ranks.get(peer).copied(),
        });
        Message { peer, tag: (tag >= 0).then_some(tag.into()), ..self.row }
    }
}

/// What tells one of NCCL's communicators from others, and is the same on all its members.
struct Identity {
    hash: u64,
    name: Name,
    splits: u64,
}

/// The operations between one thread's `ncclGroupStart` and `ncclGroupEnd`, which queues them all.
#[derive(Default)]
struct Group {
    depth: u32,
    rows: Vec<Message>,
}

/// The communication of one program of one process.
#[derive(Default)]
pub struct Messages {
    /// By ring and handle.
    communicators: FxHashMap<(usize, u64), Communicator>,
    members_held: usize,
    identities: FxHashMap<u64, Identity>,
    groups: FxHashMap<usize, Group>,
    persistent: FxHashMap<u64, Request>,
    /// By handle, each with whether it is a send.
    active: FxHashMap<u64, (Request, bool)>,
    /// Both MPIs give one handle to all sends that end at once. These are those before the latest.
    shared: Vec<(u64, Request)>,
    requests: u64,
    patterns: [Option<Name>; 6],
    /// Callers that have yet to be sent for their names.
    pub unnamed: Vec<Unnamed>,
    named_sites: rustc_hash::FxHashSet<u16>,
}

fn stored(pattern: sent::Pattern) -> Pattern {
    match pattern {
        sent::Pattern::Send => Pattern::Send,
        sent::Pattern::Receive => Pattern::Receive,
        sent::Pattern::Probe => Pattern::Probe,
        sent::Pattern::All => Pattern::All,
        sent::Pattern::FromRoot => Pattern::FromRoot,
        sent::Pattern::Partial => Pattern::Partial,
    }
}

fn caller_id(site: u16, rows: &Rows) -> i64 {
    rows.stored_id(FIRST_CALLER_ID + u64::from(site))
}

/// `row` as a part of `call`, which was made at `site`.
fn in_call(row: Message, call: Returned, site: u16, rows: &Rows) -> Message {
    let start_ns = call.start_ns.max(rows.start_ns);
    Message {
        name: call.name,
        start_ns,
        duration_ns: call.end_ns - start_ns,
        thread: call.thread,
        correlation_id: Some(rows.stored_id(call.id)),
        caller_id: Some(caller_id(site, rows)),
        ..row
    }
}

/// A call that ended before the recording began has no row, but its requests are still followed.
fn write(row: Message, writer: &mut PartWriter) {
    if row.duration_ns >= 0 {
        writer.push(row);
    }
}

impl Messages {
    fn describe(
        &mut self,
        key: (usize, u64),
        (size, rank): (u32, u32),
        text: Option<Name>,
    ) -> Option<()> {
        let new = Communicator { size, rank, listed: Vec::new(), text, numbering: Numbering::Same };
        if self.communicators.len() >= MAX_COMMUNICATORS && !self.communicators.contains_key(&key) {
            return None;
        }
        if let Some(old) = self.communicators.insert(key, new) {
            self.members_held -= old.listed.len();
        }
        Some(())
    }

    fn add_members(
        &mut self,
        key: (usize, u64),
        ranks: &[u64],
        writer: &mut PartWriter,
    ) -> Option<()> {
        let communicator = self.communicators.get_mut(&key)?;
        if self.members_held + ranks.len() > MAX_MEMBERS_IN_ALL {
            return Some(());
        }
        self.members_held += ranks.len();
        let listed = &mut communicator.listed;
        listed.extend(ranks.iter().map(|&rank| rank as i64));
        // A process that was spawned or connected to has no rank in this job.
        if listed.len() == communicator.size as usize && listed.iter().all(|&rank| rank >= 0) {
            communicator.text = Some(writer.name(&communicator_text(listed)));
            communicator.numbering = Numbering::Listed(listed.as_slice().into());
        }
        Some(())
    }

    fn note_creation(
        &mut self,
        communicator: u64,
        parent: u64,
        value: u64,
        writer: &mut PartWriter,
    ) {
        let hash = match self.identities.get_mut(&parent) {
            Some(parent) => {
                parent.splits += 1;
                Some(name_key(
                    [parent.hash, parent.splits, value].map(u64::to_le_bytes).as_flattened(),
                ))
            }
            None => (parent == 0 && value != 0).then_some(value),
        };
        self.identities.remove(&communicator);
        let has_room = communicator != 0 && self.identities.len() < MAX_COMMUNICATORS;
        if let Some(hash) = hash.filter(|_| has_room) {
            let name = writer.name(&format!("{hash:016x}"));
            self.identities.insert(communicator, Identity { hash, name, splits: 0 });
        }
    }

    fn request(
        &mut self,
        ring: usize,
        operation: Operation,
        writer: &mut PartWriter,
    ) -> Option<Request> {
        let communicator = self.communicators.get(&(ring, operation.communicator))?;
        let pattern = &mut self.patterns[operation.pattern as usize];
        let is_queued = operation.mode == Mode::Queued;
        let identity = is_queued.then(|| self.identities.get(&operation.communicator)).flatten();
        let row = Message {
            pattern: *pattern.get_or_insert_with(|| writer.name(stored(operation.pattern).name())),
            communicator: communicator.text,
            group_name: identity.map(|identity| identity.name),
            group_size: Some(communicator.size.into()),
            group_rank: Some(communicator.rank.into()),
            bytes: operation.bytes.and_then(|bytes| bytes.try_into().ok()),
            is_queued: is_queued.then_some(1),
            ..Message::default()
        };
        Some(Request {
            row,
            envelope: operation.envelope,
            numbering: communicator.numbering.clone(),
        })
    }

    /// Writes the row of the call that starts `request`, and keeps it until it ends.
    fn start(&mut self, handle: u64, mut request: Request, rows: &Rows, writer: &mut PartWriter) {
        self.requests += 1;
        request.row.request_id = Some(rows.stored_id(self.requests));
        write(request.row(Envelope::UNKNOWN), writer);
        if self.active.len() + self.shared.len() >= MAX_REQUESTS {
            // These were freed or lost without being seen to end.
            self.active.clear();
            self.shared.clear();
        }
        let is_send = Some(request.row.pattern) == self.patterns[sent::Pattern::Send as usize];
        if let Some((earlier, true)) = self.active.insert(handle, (request, is_send))
            && is_send
        {
            self.shared.push((handle, earlier));
        }
    }

    fn end(&mut self, handle: u64) -> Option<Request> {
        let (request, _) = self.active.remove(&handle)?;
        if let Some((_, earlier)) = self.shared.pop_if(|(other, _)| *other == handle) {
            self.active.insert(handle, (earlier, true));
        }
        Some(request)
    }

    fn change_group(
        &mut self,
        ring: usize,
        is_end: bool,
        call: Returned,
        rows: &Rows,
        writer: &mut PartWriter,
    ) {
        let group = self.groups.entry(ring).or_default();
        group.depth =
            if is_end { group.depth.saturating_sub(1) } else { group.depth.saturating_add(1) };
        if group.depth == 0 {
            for row in group.rows.drain(..) {
                let Message { name, caller_id, .. } = row;
                write(Message { name, caller_id, ..in_call(row, call, 0, rows) }, writer);
            }
        }
    }

    /// Takes one event, and returns `None` if it makes no sense. `call` is the last that returned
    /// in its ring.
    pub fn add(
        &mut self,
        event: MessageEvent,
        (context, call): (Context, Option<Returned>),
        rows: &Rows,
        writer: &mut PartWriter,
    ) -> Option<()> {
        let ring = context.ring;
        match event {
            MessageEvent::Operation { site, operation } => {
                let mut request = self.request(ring, operation, writer)?;
                request.row = in_call(request.row, call?, site, rows);
                let group = self.groups.get_mut(&ring).filter(|group| group.depth > 0);
                match (operation.mode, group) {
                    (Mode::Immediate, _) => self.start(operation.request, request, rows, writer),
                    (Mode::Persistent, _) if self.persistent.len() >= MAX_REQUESTS => return None,
                    (Mode::Persistent, _) => _ = self.persistent.insert(operation.request, request),
                    (Mode::Queued, Some(group)) if group.rows.len() < MAX_IN_GROUP => {
                        group.rows.push(request.row(Envelope::UNKNOWN));
                    }
                    _ => write(request.row(Envelope::UNKNOWN), writer),
                }
            }
            // A request that was made before the recording began is not known.
            MessageEvent::Started { site, request: handle } => {
                if let Some(mut request) = self.persistent.get(&handle).cloned() {
                    request.row = in_call(request.row, call?, site, rows);
                    self.start(handle, request, rows, writer);
                }
            }
            MessageEvent::Ended { site, request, status } => {
                if let Some(request) = self.end(request) {
                    // Only the status of a receive says anything, and only a receive leaves its tag open.
                    let is_receive =
                        Some(request.row.pattern) == self.patterns[sent::Pattern::Receive as usize];
                    let row = request.row(if is_receive { status } else { Envelope::UNKNOWN });
                    let row = Message { posted_ns: Some(row.start_ns), ..row };
                    write(in_call(row, call?, site, rows), writer);
                }
            }
            MessageEvent::Group { is_end } => self.change_group(ring, is_end, call?, rows, writer),
            MessageEvent::Created { communicator, parent, value } => {
                self.note_creation(communicator, parent, value, writer);
            }
            MessageEvent::Communicator { communicator, size, rank, members } => {
                let all = || if size > 1 { format!("0-{}", size - 1) } else { "0".into() };
                let text = (members == Members::World).then(|| writer.name(&all()));
                self.describe((ring, communicator), (size, rank), text)?;
            }
            MessageEvent::Members { communicator, ranks } => {
                self.add_members((ring, communicator), ranks, writer)?;
            }
            MessageEvent::Site { site, place } => {
                let path = PathBuf::from(&*writer.text(*context.names.get(&place.path_key)?));
                if usize::from(site) < SITE_COUNT && self.named_sites.insert(site) {
                    let caller_id = caller_id(site, rows);
                    self.unnamed.push(Unnamed { caller_id, sites: vec![(place, path)] });
                }
            }
        }
        Some(())
    }
}
