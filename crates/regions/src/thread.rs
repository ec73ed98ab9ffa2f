//! One thread's open regions.

use std::collections::VecDeque;
use std::rc::Rc;

use latchprof_region_journal::{Clock, Mark, Stream};

use crate::counting::Counting;
use crate::messages::{quoted, warn};
use crate::names::{Known, Names, Text, never_ended};
use crate::process;

/// Regions that outlived the one around them may yet be ended. Beyond these, they are given up.
const MOST_STRAYS: usize = 64;
const ID_BITS: u32 = 48;

/// Whether regions go to `papi_hl_output`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    /// If the environment asks for that.
    IfWanted,
    /// As PAPI's do.
    Always,
}

/// Why a call did not do what it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// The thread has begun no region.
    NotStarted,
    /// It named another region than the innermost.
    Misnested,
    /// A signal handler made it during another.
    Reentered,
}

/// An open region.
#[derive(Clone, Copy)]
pub enum Which<T = &'static [u8]> {
    /// The one begun last.
    Innermost,
    /// The innermost of this name.
    Named(T),
    /// As `Thread::begin` returned it.
    Ticket(u64),
}

struct Open {
    known: Rc<Known>,
    /// Its process's generation, and its id.
    ticket: u64,
    parent: Option<u64>,
    begin: u64,
    reads: u64,
}

impl Open {
    #[inline(always)]
    fn mark<'a>(
        &self,
        id: u64,
        read: u64,
        now: u64,
        [at_begin, readings]: [&'a [i64]; 2],
    ) -> Mark<'a> {
        Mark { id, parent: self.parent, read, begin: self.begin, now, at_begin, readings }
    }

    #[inline(always)]
    fn is(&self, which: Which<impl Text>) -> bool {
        match which {
            Which::Innermost => true,
            Which::Named(name) => name.is(&self.known.name),
            Which::Ticket(ticket) => self.ticket == ticket,
        }
    }
}

/// What a thread has once it has begun a region in this process.
#[derive(Default)]
struct Recording {
    stream: Option<Stream>,
    counting: Option<Counting>,
    /// Those before it were begun by the process that this one was forked from.
    first_ticket: u64,
}

impl Recording {
    #[inline(always)]
    fn id(&self, open: &Open) -> Option<u64> {
        open.ticket.checked_sub(self.first_ticket)
    }

    fn write(&mut self, open: &Open, read: u64, now: u64, at_begin: &[i64]) {
        if let Some((id, stream)) = self.id(open).zip(self.stream.as_mut()) {
            let readings = self.counting.as_ref().map_or(&[][..], |counting| &counting.readings);
            let mark =
                Mark { id, parent: open.parent, read, begin: open.begin, now, at_begin, readings };
            stream.push(&open.known.name, &mark);
        }
    }
}

/// All of a thread's state.
#[derive(Default)]
pub struct Thread {
    open: Vec<Open>,
    /// For each of those, the events' readings when it began.
    at_begin: Vec<i64>,
    events: usize,
    strays: VecDeque<(Open, Vec<i64>)>,
    names: Names,
    next_ticket: u64,
    clock: Clock,
    recording: Recording,
    /// `None` until the first region, and after a stop.
    keep: Option<Keep>,
    kept: Option<Keep>,
}

impl Thread {
    #[cold]
    fn start(&mut self, keep: Keep) {
        // SAFETY: every thread has an `errno`.
        let (errno, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
        let process = process::current();
        let (setup, recording) = (process.setup(keep), &mut self.recording);
        if self.kept.is_none() {
            (self.clock, self.events) = (setup.description.clock, setup.events.len());
            self.next_ticket = process.generation << ID_BITS;
            recording.first_ticket = self.next_ticket;
            self.at_begin = vec![0; self.open.len() * self.events];
            process.watch(&self.names.watch);
        }
        if let Some(journal) = process.journal(keep).filter(|_| self.kept < Some(keep)) {
            match &mut recording.stream {
                Some(stream) => stream.move_to(journal),
                None => recording.stream = Some(Stream::new(journal)),
            }
        }
        recording.counting = recording.counting.take().or_else(|| Counting::start(setup));
        (self.keep, self.kept) = (Some(keep), self.kept.max(Some(keep)));
        // SAFETY: as above.
        unsafe { *errno = before };
    }

    /// Begins a region, and returns its ticket.
    #[inline(always)]
    pub fn begin(&mut self, name: impl Text, keep: Keep) -> u64 {
        if self.keep < Some(keep) {
            self.start(keep);
        }
        if self.recording.counting.is_some() {
            self.read_at_begin();
        }
        let (ticket, known) = (self.next_ticket, self.names.get(name));
        let parent = self.open.last().and_then(|open| self.recording.id(open));
        self.names.watch.show(Some(&known));
        self.next_ticket += 1;
        let open = self.open.push_mut(Open { known, ticket, parent, begin: 0, reads: 0 });
        self.recording.counting.iter_mut().for_each(Counting::settle);
        open.begin = self.clock.ticks();
        ticket
    }

    #[inline(never)]
    fn read_at_begin(&mut self) {
        let Some(counting) = &mut self.recording.counting else { return };
        if counting.has_gpu() {
            counting.set_gpu_counting(true);
        }
        counting.read_at_start();
        self.note_uncounted_kernels();
        let readings = self.recording.counting.iter().flat_map(|counting| &counting.readings);
        self.at_begin.extend(readings);
    }

    /// Takes their GPU counts from the regions that were open while a kernel went uncounted.
    #[inline(always)]
    fn note_uncounted_kernels(&mut self) {
        if let Some(counting) = self.recording.counting.as_mut().filter(|it| it.has_gpu()) {
            let strays = self.strays.iter_mut().map(|(_, at_begin)| &mut at_begin[..]);
            counting.spoil_if_lost(self.at_begin.chunks_mut(self.events).chain(strays));
        }
    }

    /// Runs `work` between reading the counters and settling them.
    #[inline(always)]
    fn sampled(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), Misuse>,
    ) -> Result<(), Misuse> {
        self.recording.counting.iter_mut().for_each(Counting::read);
        self.note_uncounted_kernels();
        let result = work(self);
        if let Some(counting) = self.recording.counting.as_mut().filter(|it| it.has_gpu())
            && self.open.is_empty()
            && self.strays.is_empty()
        {
            counting.set_gpu_counting(false);
        }
        self.recording.counting.iter_mut().for_each(Counting::settle);
        result
    }

    #[inline(always)]
    fn show_innermost(&self) {
        let innermost = self.open.last().filter(|open| self.recording.id(open).is_some());
        self.names.watch.show(innermost.map(|open| &*open.known));
    }

    /// Ends a region.
    #[inline(always)]
    pub fn end(&mut self, which: Which<impl Text>) -> Result<(), Misuse> {
        let now = self.clock.ticks();
        if self.events > 0 {
            return self.end_with_counts(which, now);
        }
        let Some(open) = self.open.pop_if(|open| open.is(which)) else {
            return self.end_misnested(which, now);
        };
        if let Some((id, stream)) = self.recording.id(&open).zip(self.recording.stream.as_mut()) {
            stream.push(&open.known.name, &open.mark(id, 0, now, [&[], &[]]));
        }
        self.show_innermost();
        Ok(())
    }

    #[inline(never)]
    fn end_with_counts(&mut self, which: Which<impl Text>, now: u64) -> Result<(), Misuse> {
        self.sampled(|thread| {
            let Some(open) = thread.open.pop_if(|open| open.is(which)) else {
                return thread.end_misnested(which, now);
            };
            let first = thread.open.len() * thread.events;
            thread.recording.write(&open, 0, now, &thread.at_begin[first..]);
            thread.at_begin.truncate(first);
            thread.show_innermost();
            Ok(())
        })
    }

    fn unknown(&self, which: Which<impl Text>, what: &str) -> Misuse {
        let name = if let Which::Named(name) = which {
            format!("The region {}", quoted(name.bytes()))
        } else {
            "A region".into()
        };
        warn(&format!("{name} was {what}, but is not open in that thread."));
        if self.keep.is_none() { Misuse::NotStarted } else { Misuse::Misnested }
    }

    /// A region still ends when it is told to. Those within it are set apart, and may end later.
    #[cold]
    fn end_misnested(&mut self, which: Which<impl Text>, now: u64) -> Result<(), Misuse> {
        let stray = self.strays.iter().rposition(|(open, _)| open.is(which));
        if let Some((open, at_begin)) = stray.and_then(|place| self.strays.remove(place)) {
            self.recording.write(&open, 0, now, &at_begin);
            return Ok(());
        }
        let Some(depth) = self.open.iter().rposition(|open| open.is(which)) else {
            return Err(self.unknown(which, "ended"));
        };
        let [outer, inner] =
            [depth, depth + 1].map(|depth| quoted(self.open[depth].known.name.bytes()));
        warn(&format!("The region {outer} was ended while {inner} was still open within it."));
        let around = self.open[depth].parent;
        let mut values = self.at_begin.split_off(depth * self.events);
        for (place, open) in self.open.split_off(depth).into_iter().enumerate().rev() {
            let at_begin = values.split_off(place * self.events);
            match place {
                0 => self.recording.write(&open, 0, now, &at_begin),
                _ => self.strays.push_back((Open { parent: around, ..open }, at_begin)),
            }
        }
        self.strays.drain(..self.strays.len().saturating_sub(MOST_STRAYS));
        self.show_innermost();
        Err(Misuse::Misnested)
    }

    /// Notes the counts so far of the innermost open region of this name.
    pub fn read(&mut self, name: impl Text) -> Result<(), Misuse> {
        let now = self.clock.ticks();
        self.sampled(|thread| {
            let Some(depth) = thread.open.iter().rposition(|open| open.is(Which::Named(name)))
            else {
                return Err(thread.unknown(Which::Named(name), "read"));
            };
            let open = &mut thread.open[depth];
            open.reads += 1;
            let at_begin = &thread.at_begin[depth * thread.events..][..thread.events];
            thread.recording.write(open, open.reads, now, at_begin);
            Ok(())
        })
    }

    /// Frees the counters until the next region begins, unless an open one still needs them.
    pub fn stop(&mut self) -> Result<(), Misuse> {
        self.keep.take().ok_or(Misuse::NotStarted)?;
        if self.open.is_empty() && self.strays.is_empty() {
            self.recording.counting = None;
        }
        Ok(())
    }

    /// The open regions are the parent's to report, though the child may end them.
    pub(crate) fn in_forked_child(&mut self) {
        let Recording { stream, counting, .. } = std::mem::take(&mut self.recording);
        // The stream's pages were not inherited.
        std::mem::forget(stream);
        drop(counting);
        self.recording.first_ticket = u64::MAX;
        self.at_begin.clear();
        (self.names, self.events, self.keep, self.kept) = Default::default();
    }

    pub(crate) fn finish(self) {
        if let Some(open) = self.open.last().filter(|open| self.recording.id(open).is_some()) {
            warn(&never_ended(&quoted(open.known.name.bytes())));
        }
    }
}
