//! Turning a call that has succeeded into events.

use latchprof_wire::Event;
use latchprof_wire::message::{Envelope, MessageEvent, Mode, Operation, Pattern};

use super::arguments::Arguments;
use super::communicators::{Communicator, Described};
use super::frees::Moment;
use super::library::Query;
use super::signatures::{ABSENT, Binding, Needs, Role, Signature, Size};
use crate::writer::Output;

/// A call that has just succeeded on this thread.
pub struct Finished<'a> {
    pub signature: &'a Signature,
    pub arguments: Arguments<'a>,
    /// The requests that it was given, as they were before it ended any.
    pub requests: &'a [u64],
    pub site: u16,
    pub began: Moment,
    pub out: Output<'a>,
}

impl Finished<'_> {
    #[inline(always)]
    fn send(&self, event: MessageEvent) {
        self.out.send(Event::Message(event));
    }

    #[inline]
    fn bytes(&self, size: Size, half: usize, within: Communicator) -> Option<u64> {
        // SAFETY: the call has succeeded.
        unsafe { self.arguments.bytes(size, half, (within.rank, within.size), self.began) }
    }

    #[inline]
    fn send_operation(
        &self,
        within: Communicator,
        pattern: Pattern,
        envelope: Envelope,
        bytes: Option<u64>,
    ) {
        let Signature { mode, places, .. } = self.signature;
        let has_request = matches!(mode, Mode::Immediate | Mode::Persistent);
        let request = has_request.then(|| self.arguments.handle_at(places.request, 0));
        let operation = Operation {
            pattern,
            mode: *mode,
            communicator: within.handle,
            envelope,
            bytes,
            request: request.flatten().unwrap_or(0),
        };
        self.send(MessageEvent::Operation { site: self.site, operation });
    }

    #[inline]
    fn send_message(&self, within: Communicator, pattern: Pattern, half: usize) {
        let mut envelope = self.arguments.envelope(half);
        if self.arguments.mpi.is_some_and(|mpi| envelope.peer == mpi.no_process()) {
            return;
        }
        if envelope.peer < 0 || envelope.tag < 0 {
            envelope = envelope.or(self.arguments.status(0));
        }
        self.send_operation(within, pattern, envelope, self.bytes(Size::Count, half, within));
    }

    #[inline]
    fn send_collective(&self, within: Communicator, needs: Needs, sizes: (Size, Size)) {
        let envelope = Envelope { tag: -1, ..self.arguments.envelope(0) };
        let is_root = envelope.peer as u32 == within.rank;
        let size = if is_root { sizes.1 } else { sizes.0 };
        let bytes = self.bytes(size, is_root.into(), within);
        // With no data to exchange, a library may return at once.
        let is_empty = bytes == Some(0) && size != Size::Nothing;
        let pattern = match needs {
            Needs::All if !is_empty => Pattern::All,
            Needs::Root if !is_root => Pattern::FromRoot,
            _ => Pattern::Partial,
        };
        self.send_operation(within, pattern, envelope, bytes);
    }

    #[inline]
    fn send_ends(&self) -> Option<()> {
        let (places, arguments) = (&self.signature.places, &self.arguments);
        let send = |request: u64, place: usize| {
            self.send(MessageEvent::Ended {
                site: self.site,
                request,
                status: arguments.status(place),
            });
        };
        if places.index == ABSENT {
            self.requests.iter().enumerate().for_each(|(place, &request)| send(request, place));
            return Some(());
        }
        let ended =
            if places.ended == ABSENT { 1 } else { arguments.integer_at(places.ended, 0)? };
        let first_index = i32::from(self.signature.binding == Binding::Fortran);
        // With no active request, the count or the index is `MPI_UNDEFINED`, which is below 0.
        for place in 0..usize::try_from(ended).ok()? {
            let index = arguments.integer_at(places.index, place)?.wrapping_sub(first_index);
            if let Some(&request) = self.requests.get(index as usize) {
                send(request, place);
            }
        }
        Some(())
    }

    fn send_starts(&self) -> Option<()> {
        let places = &self.signature.places;
        for index in
            0..usize::try_from(self.arguments.integer(places.requests).unwrap_or(1)).ok()?
        {
            let request = self.arguments.handle_at(places.request, index)?;
            self.send(MessageEvent::Started { site: self.site, request });
        }
        Some(())
    }

    /// Tells the recorder how a communicator of NCCL's came to be, which is all that tells it from
    /// another of its size. The hash of a unique id has been put among the requests.
    #[cold]
    fn send_creation(&self) -> Option<()> {
        let (places, arguments) = (&self.signature.places, &self.arguments);
        let (communicator, parent, value) = match self.signature.role {
            Role::InitRank => {
                (arguments.handle_at(places.communicator, 0)?, 0, *self.requests.first()?)
            }
            Role::Split => (
                arguments.handle_at(places.request, 0)?,
                arguments.word(places.communicator)?,
                arguments.envelope(0).tag as u64,
            ),
            _ if arguments.mpi.is_none() => (arguments.word(places.communicator)?, 0, 0),
            _ => return None,
        };
        self.send(MessageEvent::Created { communicator, parent, value });
        Some(())
    }

    /// Sends all that the call did. `described` has this thread's communicators.
    #[inline]
    pub fn send_all(&self, described: &mut Described) -> Option<()> {
        let mut within = || {
            let place = self.signature.places.communicator;
            let may_ask = self.began.is_still_valid(self.arguments.handle(place)?);
            // SAFETY: the call has just succeeded on that communicator.
            unsafe {
                let handle =
                    self.arguments.c_handle(place, Query::CommF2c).filter(|&it| it != 0)?;
                described.get(handle, self.arguments.mpi, may_ask, self.out)
            }
        };
        match self.signature.role {
            Role::Send => self.send_message(within()?, Pattern::Send, 0),
            Role::Receive => self.send_message(within()?, Pattern::Receive, 0),
            Role::Probe => self.send_message(within()?, Pattern::Probe, 0),
            Role::SendAndReceive => {
                let within = within()?;
                self.send_message(within, Pattern::Send, 0);
                self.send_message(within, Pattern::Receive, 1);
            }
            Role::Collective(needs, most, root) => {
                self.send_collective(within()?, needs, (most, root))
            }
            Role::StartRequests => self.send_starts()?,
            Role::EndRequests => self.send_ends()?,
            Role::StartGroup => self.send(MessageEvent::Group { is_end: false }),
            Role::EndGroup => self.send(MessageEvent::Group { is_end: true }),
            Role::InitRank | Role::Split | Role::FreeCommunicator => self.send_creation()?,
            Role::FreeDatatype => {}
        }
        Some(())
    }
}
