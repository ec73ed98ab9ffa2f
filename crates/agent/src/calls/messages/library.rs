//! The MPI library and the RCCL or NCCL that the process has loaded, and the questions put to them.
//!
//! A question is asked only on the thread of a call that has just succeeded, and only about that
//! call's own handles. So the library is initialised, the thread may call it, the handles are valid,
//! and no error handler runs. All the questions are local, and go to the `PMPI_` names, which no
//! other tool sees.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use latchprof_loaded_elf::Image;
use latchprof_wire::message::Envelope;

use super::signatures::Binding;
use crate::libraries::{self, OwnMemory};

/// The two families of MPI's binary interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mpi {
    /// Its handles are pointers.
    OpenMpi = 1,
    /// Its handles are integers. Cray's, Intel's and MVAPICH share its interface.
    Mpich,
}

/// A function of one of the libraries. They all take integers and pointers, and return an integer.
#[derive(Clone, Copy)]
pub enum Query {
    Initialized,
    TypeSize,
    CommSize,
    CommRank,
    CommTestInter,
    CommGroup,
    GroupTranslateRanks,
    GroupFree,
    CommF2c,
    TypeF2c,
    NcclCommCount,
    NcclCommUserRank,
}

/// The symbols of the queries, in their order.
const SYMBOLS: [&CStr; 12] = [
    c"PMPI_Initialized",
    c"PMPI_Type_size_x",
    c"PMPI_Comm_size",
    c"PMPI_Comm_rank",
    c"PMPI_Comm_test_inter",
    c"PMPI_Comm_group",
    c"PMPI_Group_translate_ranks",
    c"PMPI_Group_free",
    c"PMPI_Comm_f2c",
    c"PMPI_Type_f2c",
    c"ncclCommCount",
    c"ncclCommUserRank",
];
const MPI_QUERIES: usize = Query::NcclCommCount as usize;

/// The objects that stand for an ignored status in Fortran. The program may have copies of its own.
const IGNORED_STATUSES: [&CStr; 4] = [
    c"mpi_fortran_status_ignore_",
    c"mpi_fortran_statuses_ignore_",
    c"MPIR_F08_MPI_STATUS_IGNORE_OBJ",
    c"MPIR_F08_MPI_STATUSES_IGNORE_OBJ",
];
/// The variables in which MPICH keeps the addresses of those of `mpif.h`, once that has been used.
const IGNORED_STATUS_POINTERS: [&CStr; 2] = [c"MPI_F_STATUS_IGNORE", c"MPI_F_STATUSES_IGNORE"];
const MPICH_COMM_WORLD: u64 = 0x4400_0000;

// All of these are written under the agent's lock.
static FAMILY: AtomicU8 = AtomicU8::new(0);
static QUERIES: [AtomicU64; SYMBOLS.len()] = [const { AtomicU64::new(0) }; _];
static IGNORED: [AtomicU64; 16] = [const { AtomicU64::new(0) }; _];
static IGNORED_POINTERS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];

/// What `find` makes of the one library that defines `symbol`. With two, a handle could be either's.
fn in_only_one<T>(symbol: &CStr, find: impl Fn(&Image<OwnMemory>) -> Option<T>) -> Option<T> {
    let (mut count, mut found) = (0, None);
    libraries::named(b"", |image| {
        if image.export(symbol).is_some() {
            count += 1;
            found = find(image);
        }
    });
    found.filter(|_| count == 1)
}

fn addresses(image: &Image<OwnMemory>) -> [u64; SYMBOLS.len()] {
    SYMBOLS.map(|symbol| image.symbol(symbol).map_or(0, |address| address.0))
}

fn note_definitions(symbols: &[&CStr], cells: &[AtomicU64]) {
    let mut cells = cells.iter();
    libraries::named(b"", |image| {
        let defined = symbols.iter().filter_map(|symbol| image.symbol(symbol));
        defined.zip(&mut cells).for_each(|(address, cell)| cell.store(address.0, Relaxed));
    });
    cells.for_each(|cell| cell.store(0, Relaxed));
}

/// Looks for the libraries anew. It runs under the agent's lock, when what is loaded has changed.
pub fn find() {
    let mpi = in_only_one(c"PMPI_Comm_size", |image| {
        let family = match (image.symbol(c"ompi_mpi_comm_world"), image.symbol(c"MPIR_Dup_fn")) {
            (Some(_), _) => Mpi::OpenMpi,
            (None, Some(_)) => Mpi::Mpich,
            (None, None) => return None,
        };
        Some((family, addresses(image)))
    });
    // Both families can be built with MPI 5's standard interface, which has other handles.
    let mpi = mpi.filter(|_| !libraries::has(b"libmpi_abi"));
    let nccl = in_only_one(c"ncclCommCount", |image| Some(addresses(image)));
    for (place, cell) in QUERIES.iter().enumerate() {
        let all = if place < MPI_QUERIES { mpi.map(|(_, all)| all) } else { nccl };
        cell.store(all.and_then(|all| all.get(place).copied()).unwrap_or(0), Release);
    }
    if mpi.is_some() {
        note_definitions(&IGNORED_STATUSES, &IGNORED);
        note_definitions(&IGNORED_STATUS_POINTERS, &IGNORED_POINTERS);
    }
    FAMILY.store(mpi.map_or(0, |(family, _)| family as u8), Release);
}

/// Whether every function called `symbol` takes the handles of the library that was found: it is
/// that library's, or is in a Fortran binding or a tool that is built on it. A stand-in for serial
/// runs is neither. It runs under the agent's lock.
pub fn is_known(symbol: &CStr, binding: Binding) -> bool {
    let mark = if binding == Binding::Nccl { c"ncclCommCount" } else { c"PMPI_Comm_size" };
    let is_built_on_it = |image: &Image<OwnMemory>| {
        let is_profiling = |name: &[u8]| name.starts_with(b"PMPI_") || name.starts_with(b"pmpi_");
        binding != Binding::Nccl
            && image.imports().any(|import| is_profiling(libraries::name_of(&import).to_bytes()))
    };
    let (mut is_defined, mut are_all_known) = (false, true);
    libraries::named(b"", |image| {
        if image.export(symbol).is_some() {
            is_defined = true;
            are_all_known &= image.export(mark).is_some() || is_built_on_it(image);
        }
    });
    is_defined && are_all_known
}

impl Query {
    /// Calls the function and returns its result, unless the library lacks it.
    ///
    /// # Safety
    /// The arguments are valid for it, as this module's description says. Any beyond its own are ignored.
    #[inline]
    unsafe fn call(self, [a, b, c, d, e]: [u64; 5]) -> Option<u64> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> u64;
        let address = QUERIES.get(self as usize)?.load(Acquire);
        // SAFETY: the address is 0 or the function's, whose library the program is using right now.
        unsafe { Some(transmute::<u64, Option<Function>>(address)?(a, b, c, d, e)) }
    }

    /// Whether the function was called and succeeded.
    ///
    /// # Safety
    /// As for [`Self::call`].
    #[inline]
    pub unsafe fn succeeds(self, arguments: [u64; 5]) -> bool {
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.call(arguments) }.is_some_and(|result| result as c_int == 0)
    }

    /// The answer of a function that takes a handle, and where to put an integer or another handle.
    ///
    /// # Safety
    /// As for [`Self::call`].
    #[inline]
    pub unsafe fn ask(self, handle: u64) -> Option<u64> {
        let mut answer = 0_u64;
        let place = (&raw mut answer).expose_provenance() as u64;
        // SAFETY: the caller vouches for the handle, and no answer is longer than 64 bits.
        unsafe { self.succeeds([handle, place, 0, 0, 0]) }.then_some(answer)
    }
}

impl Mpi {
    #[inline]
    pub fn loaded() -> Option<Self> {
        match FAMILY.load(Acquire) {
            1 => Some(Self::OpenMpi),
            2 => Some(Self::Mpich),
            _ => None,
        }
    }

    /// Whether `MPI_COMM_WORLD` exists, which it need not in a program that uses sessions.
    pub fn has_world() -> bool {
        let mut flag: c_int = 0;
        let place = (&raw mut flag).expose_provenance() as u64;
        // SAFETY: any thread may ask this at any time.
        unsafe { Query::Initialized.succeeds([place, 0, 0, 0, 0]) && flag != 0 }
    }

    /// # Safety
    /// A call of the library has just succeeded on this thread.
    pub unsafe fn world(self) -> Option<u64> {
        // SAFETY: the caller vouches for it. In Open MPI, Fortran's `MPI_COMM_WORLD` is 0.
        unsafe {
            self.c_handle(Query::CommF2c, if self == Self::Mpich { MPICH_COMM_WORLD } else { 0 })
        }
    }

    /// The C handle of what Fortran calls `handle`. `convert` is the query for its type.
    ///
    /// # Safety
    /// The library is initialised, and this thread may call it.
    #[inline]
    pub unsafe fn c_handle(self, convert: Query, handle: u64) -> Option<u64> {
        match self {
            Self::Mpich => Some(handle),
            // SAFETY: it only looks in a table, and gives null for a number that is not there.
            Self::OpenMpi => unsafe { convert.call([handle, 0, 0, 0, 0]) }.filter(|&it| it != 0),
        }
    }

    /// The value of `MPI_PROC_NULL`.
    #[inline]
    pub fn no_process(self) -> i32 {
        if self == Self::OpenMpi { -2 } else { -1 }
    }

    /// The source and tag in entry `index` of the statuses at `address`, unless those are ignored.
    ///
    /// # Safety
    /// A call has just filled in that entry, if it was not told to ignore its statuses.
    #[inline]
    pub unsafe fn status(self, address: u64, index: usize, binding: Binding) -> Envelope {
        let read = |address: u64| core::ptr::with_exposed_provenance::<u64>(address as usize);
        let points_here = |cell: &AtomicU64| {
            let pointer = cell.load(Relaxed);
            // SAFETY: it is a variable of a library that was loaded when that last changed.
            pointer != 0 && unsafe { read(pointer).read_volatile() } == address
        };
        let is_ignored_in_fortran = || {
            IGNORED.iter().any(|cell| cell.load(Relaxed) == address)
                || IGNORED_POINTERS.iter().any(points_here)
        };
        // In C, Open MPI's `MPI_STATUS_IGNORE` is 0 and MPICH's is 1.
        if address <= 1 || binding == Binding::Fortran && is_ignored_in_fortran() {
            return Envelope::UNKNOWN;
        }
        let (status_bytes, source_offset) = if self == Self::OpenMpi { (24, 0) } else { (20, 8) };
        let fields = read(address.wrapping_add(index as u64 * status_bytes + source_offset));
        // SAFETY: the caller vouches for it. The tag follows the source in all bindings of both.
        let [peer, tag] = unsafe { fields.cast::<[i32; 2]>().read_unaligned() };
        Envelope { peer, tag }
    }
}
