//! Which functions of MPI, RCCL and NCCL communicate, and where their arguments are.
//!
//! A function's arguments are spelled with a letter each:
//!
//! | letter | argument | letter | argument |
//! |---|---|---|---|
//! | `n`, `N` | a count, or a list of them | `r` | a request, or a list of them |
//! | `t`, `T` | its datatype | `k` | how many requests there are |
//! | `p`, `P` | a peer or root | `f` | a flag that says whether anything ended |
//! | `g`, `G` | a tag | `o`, `i` | how many requests ended, and which |
//! | `c` | the communicator | `s` | a status, or a list of them |
//! | `.` | any other | | |
//!
//! Capitals are of the receiving half of a call that has two, or of the root's side of a collective.

use latchprof_wire::message::Mode;

/// No function here has more arguments, with Fortran's `ierror`.
pub const MAX_ARGUMENTS: usize = 13;

/// How a collective's size follows from a count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Nothing,
    Unknown,
    Count,
    /// The count is for each member.
    ForEach,
    /// It is this rank's entry in a list of counts.
    OwnCount,
    SumOfCounts,
}

/// Who has to have come before a rank can leave a collective.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    All,
    Root,
    Some,
}

/// What a function does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive,
    SendAndReceive,
    Probe,
    /// With the size on most ranks, and on the root.
    Collective(Needs, Size, Size),
    StartRequests,
    EndRequests,
    FreeCommunicator,
    FreeDatatype,
    StartGroup,
    EndGroup,
    /// NCCL's `ncclCommInitRank`, which takes its unique id by value.
    InitRank,
    Split,
}

/// How a function takes its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    C,
    /// By reference, with a last one for the result.
    Fortran,
    Nccl,
}

/// The place of each kind of argument, or [`ABSENT`].
#[derive(Clone, Copy)]
pub struct Places {
    pub count: [u8; 2],
    pub datatype: [u8; 2],
    pub peer: [u8; 2],
    pub tag: [u8; 2],
    pub communicator: u8,
    pub request: u8,
    pub requests: u8,
    pub flag: u8,
    pub ended: u8,
    pub index: u8,
    pub status: u8,
    /// How many arguments there are in C, which is the place of Fortran's `ierror`.
    pub arguments: u8,
}

pub const ABSENT: u8 = u8::MAX;

/// All that has to be known of a function to read its calls.
#[derive(Clone, Copy)]
pub struct Signature {
    pub role: Role,
    pub mode: Mode,
    pub binding: Binding,
    /// Whether its counts have 64 bits.
    pub is_large: bool,
    pub places: Places,
}

const fn collective(needs: Needs, size: Size) -> Role {
    Role::Collective(needs, size, size)
}

/// MPI's functions, in lower case. Each also stands for its non-blocking and persistent forms.
/// Only arguments that MPI says are significant on a rank are read there, so `MPI_IN_PLACE` needs no care.
const MPI: &[(&str, Role, &str)] = &[
    ("send", Role::Send, ".ntpgc"),
    ("bsend", Role::Send, ".ntpgc"),
    ("rsend", Role::Send, ".ntpgc"),
    ("ssend", Role::Send, ".ntpgc"),
    ("recv", Role::Receive, ".ntpgcs"),
    ("sendrecv", Role::SendAndReceive, ".ntpg.NTPGcs"),
    ("sendrecv_replace", Role::SendAndReceive, ".ntpgPGcs"),
    ("barrier", collective(Needs::All, Size::Nothing), "c"),
    ("bcast", collective(Needs::Root, Size::Count), ".ntpc"),
    ("reduce", collective(Needs::Some, Size::Count), "..nt.pc"),
    ("allreduce", collective(Needs::All, Size::Count), "..nt.c"),
    ("scan", collective(Needs::Some, Size::Count), "..nt.c"),
    ("exscan", collective(Needs::Some, Size::Count), "..nt.c"),
    ("gather", collective(Needs::Some, Size::Count), ".nt.NTpc"),
    ("gatherv", Role::Collective(Needs::Some, Size::Count, Size::OwnCount), ".nt.N.Tpc"),
    ("scatter", collective(Needs::Root, Size::Count), ".NT.ntpc"),
    ("scatterv", Role::Collective(Needs::Root, Size::Count, Size::OwnCount), ".N.T.ntpc"),
    ("allgather", collective(Needs::All, Size::Count), "....ntc"),
    ("allgatherv", collective(Needs::All, Size::OwnCount), "....n.tc"),
    ("alltoall", collective(Needs::All, Size::ForEach), "....ntc"),
    ("alltoallv", collective(Needs::Some, Size::SumOfCounts), ".....n.tc"),
    ("alltoallw", collective(Needs::Some, Size::Unknown), "........c"),
    ("reduce_scatter", collective(Needs::All, Size::SumOfCounts), "..nt.c"),
    ("reduce_scatter_block", collective(Needs::All, Size::ForEach), "..nt.c"),
];

/// MPI's functions that have one form.
const MPI_ALONE: &[(&str, Role, &str)] = &[
    ("probe", Role::Probe, "pgcs"),
    // These take the message out of the queue, as a receive does.
    ("mprobe", Role::Receive, "pgc.s"),
    ("improbe", Role::Receive, "pgcf.s"),
    ("start", Role::StartRequests, "r"),
    ("startall", Role::StartRequests, "kr"),
    ("wait", Role::EndRequests, "rs"),
    ("waitall", Role::EndRequests, "krs"),
    ("waitany", Role::EndRequests, "kris"),
    ("waitsome", Role::EndRequests, "krois"),
    ("test", Role::EndRequests, "rfs"),
    ("testall", Role::EndRequests, "krfs"),
    ("testany", Role::EndRequests, "krifs"),
    ("testsome", Role::EndRequests, "krois"),
    ("comm_free", Role::FreeCommunicator, "c"),
    ("comm_disconnect", Role::FreeCommunicator, "c"),
    ("type_free", Role::FreeDatatype, "t"),
];

/// NCCL's functions, and those that RCCL adds. The stream that follows is left out.
const NCCL: &[(&str, Role, &str)] = &[
    ("Send", Role::Send, ".ntpc"),
    ("Recv", Role::Receive, ".ntpc"),
    ("AllReduce", collective(Needs::All, Size::Count), "..nt.c"),
    ("AllGather", collective(Needs::All, Size::Count), "..ntc"),
    ("ReduceScatter", collective(Needs::All, Size::ForEach), "..nt.c"),
    ("Reduce", collective(Needs::Some, Size::Count), "..nt.pc"),
    ("Broadcast", collective(Needs::Root, Size::Count), "..ntpc"),
    ("Bcast", collective(Needs::Root, Size::Count), ".ntpc"),
    ("Gather", collective(Needs::Some, Size::Count), "..ntpc"),
    ("Scatter", collective(Needs::Root, Size::Count), "..ntpc"),
    ("AllToAll", collective(Needs::All, Size::ForEach), "..ntc"),
    ("AlltoAll", collective(Needs::All, Size::ForEach), "..ntc"),
    ("AllToAllv", collective(Needs::Some, Size::SumOfCounts), "....n.tc"),
    ("GroupStart", Role::StartGroup, ""),
    ("GroupEnd", Role::EndGroup, ""),
    ("CommInitRank", Role::InitRank, "c"),
    ("CommInitRankConfig", Role::InitRank, "c"),
    ("CommSplit", Role::Split, "cg.r"),
    ("CommDestroy", Role::FreeCommunicator, "c"),
    ("CommAbort", Role::FreeCommunicator, "c"),
];

impl Places {
    fn of(letters: &str) -> Self {
        let at = |letter| letters.bytes().position(|it| it == letter).map_or(ABSENT, |at| at as u8);
        // A second half that has no such argument of its own shares the first's.
        let both = |letter: u8| match at(letter.to_ascii_uppercase()) {
            ABSENT => [at(letter); 2],
            second => [at(letter), second],
        };
        Self {
            count: both(b'n'),
            datatype: both(b't'),
            peer: both(b'p'),
            tag: both(b'g'),
            communicator: at(b'c'),
            request: at(b'r'),
            requests: at(b'k'),
            flag: at(b'f'),
            ended: at(b'o'),
            index: at(b'i'),
            status: at(b's'),
            arguments: letters.len() as u8,
        }
    }

    /// The non-blocking form: a request replaces any status, after `extra` more arguments.
    fn with_request(self, extra: u8) -> Self {
        let request = self.status.min(self.arguments).saturating_add(extra);
        Self { request, status: ABSENT, arguments: request.saturating_add(1), ..self }
    }
}

fn find(table: &[(&str, Role, &str)], name: &[u8]) -> Option<(Role, Places)> {
    let (_, role, letters) =
        table.iter().find(|row| row.0.as_bytes().eq_ignore_ascii_case(name))?;
    Some((*role, Places::of(letters)))
}

fn of_mpi(name: &[u8]) -> Option<(Role, Mode, Places)> {
    if let Some((role, places)) = find(MPI, name).or_else(|| find(MPI_ALONE, name)) {
        return Some((role, Mode::Blocking, places));
    }
    if let Some(blocking) = name.strip_suffix(b"_init") {
        let (role, places) = find(MPI, blocking)?;
        // A persistent collective takes an `MPI_Info` before its request.
        let extra = matches!(role, Role::Collective(..)).into();
        return Some((role, Mode::Persistent, places.with_request(extra)));
    }
    let [b'i' | b'I', blocking @ ..] = name else { return None };
    // `MPI_Isendrecv` has one request for two operations, which a request cannot stand for here.
    let (role, places) = find(MPI, blocking).filter(|(role, _)| *role != Role::SendAndReceive)?;
    Some((role, Mode::Immediate, places.with_request(0)))
}

impl Signature {
    /// The signature of a function that communicates, or that ends a request.
    pub fn of(symbol: &[u8]) -> Option<Self> {
        if let Some(name) = symbol.strip_prefix(b"nccl") {
            let (role, places) = find(NCCL, name)?;
            let (mode, binding) = (Mode::Queued, Binding::Nccl);
            return Some(Self { role, mode, binding, is_large: true, places });
        }
        let (binding, name) = match symbol.strip_prefix(b"MPI_") {
            Some(name) => (Binding::C, name),
            None => (Binding::Fortran, symbol.strip_prefix(b"mpi_")?.strip_suffix(b"_")?),
        };
        let name = name.strip_suffix(b"_f08ts").or(name.strip_suffix(b"_f08")).unwrap_or(name);
        let large = name.strip_suffix(b"_c");
        let (role, mode, places) = of_mpi(large.unwrap_or(name))?;
        Some(Self { role, mode, binding, is_large: large.is_some(), places })
    }
}
