//! API calls: the hot path.

use core::ffi::c_int;
use core::mem::offset_of;
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use latchprof_wire::{Arena, Clock, Correlation, Event, Header, Notice};

use super::arguments::LAYOUTS;
use super::roles::{ROLES, Role};
use super::{DOMAIN_API, SKIP, TRACE, UNWANTED, graphs, runtime, streams};
use crate::threads::{self, Writer};
use crate::{markers, session, shared};

/// HIP 6.0 to 7.15, as `major * 100 + minor`. The runtime jumps through the end of [`Record`], so
/// a wrong layout would crash it.
const KNOWN_VERSIONS: RangeInclusive<u32> = 600..=715;

type Hook = unsafe extern "C" fn(u32, *mut Record);

/// `hip_api_trace_data_t`, which the runtime leaves uninitialised on its stack.
#[repr(C)]
pub struct Record {
    correlation: u64,
    phase: u32,
    arguments: [u64; 187],
    phase_data: *mut u64,
    /// The next two words are the tracer's own.
    begin: u64,
    writer: &'static Writer,
    on_enter: Option<Hook>,
    on_exit: Option<Hook>,
}

const _: () = assert!(offset_of!(Record, arguments) == 16 && offset_of!(Record, on_enter) == 1536);

const UNCHECKED: u8 = 0;
const KNOWN: u8 = 1;
const UNKNOWN: u8 = 2;

static VERSION: AtomicU8 = AtomicU8::new(UNCHECKED);
const GRAPH_LAUNCH: u8 = u8::MAX;
const ONLY_A_ROLE: u8 = u8::MAX - 1;
/// Per operation: 0, one more than its place in [`LAYOUTS`], [`GRAPH_LAUNCH`] or [`ONLY_A_ROLE`].
static LAYOUT_OF: [AtomicU8; Header::OPERATIONS] = [const { AtomicU8::new(0) }; Header::OPERATIONS];
/// Per operation: 0, or one more than its place in [`ROLES`].
static ROLE_OF: [AtomicU8; Header::OPERATIONS] = [const { AtomicU8::new(0) }; Header::OPERATIONS];

fn role_of(operation: u32) -> Option<Role> {
    let place = ROLE_OF.get(operation as usize)?.load(Relaxed).checked_sub(1)?;
    ROLES.get(usize::from(place)).map(|&(_, role)| role)
}

pub fn forget_runtime() {
    VERSION.store(UNCHECKED, Release);
}

pub fn is_version_unknown() -> bool {
    VERSION.load(Acquire) == UNKNOWN
}

/// Learns the runtime's version and its calls' names, and returns whether calls can be traced.
///
/// Asking the version initialises the runtime, which would break a program that forks or chooses
/// its GPUs first. So it waits until the program is in a call of its own.
#[cold]
fn check_runtime(arena: Arena, writer: &Writer, operation: u32) -> bool {
    if VERSION.load(Acquire) == UNKNOWN || writer.muted.load(Relaxed) {
        return false;
    }
    let header = arena.header();
    // Our call would overwrite the error that this one is about to return, so tracing begins with
    // the next.
    if runtime::api_name(operation).ends_with(b"LastError") {
        return false;
    }
    writer.muted.store(true, Relaxed);
    let version = threads::keeping_errno(runtime::version);
    writer.muted.store(false, Relaxed);
    streams::set_version(version);
    for ((layout, role), operation) in LAYOUT_OF.iter().zip(&ROLE_OF).zip(0_u16..) {
        let name = runtime::api_name(operation.into());
        let place = LAYOUTS.iter().position(|(names, _)| names.contains(&name));
        let needs_care = name == graphs::LAUNCH && version / 100_000 < graphs::FIRST_SAFE_VERSION;
        let role_place = ROLES.iter().position(|(names, _)| names.contains(&name));
        role.store(role_place.map_or(0, |place| place as u8 + 1), Relaxed);
        let otherwise = if role_place.is_some() { ONLY_A_ROLE } else { 0 };
        let place = place.map_or(otherwise, |place| place as u8 + 1);
        layout.store(if needs_care { GRAPH_LAUNCH } else { place }, Relaxed);
        header.set_call_name(operation, name);
    }
    let known = KNOWN_VERSIONS.contains(&(version / 100_000));
    header.hip_version.store(version, Relaxed);
    VERSION.store(if known { KNOWN } else { UNKNOWN }, Release);
    if !known {
        header.raise(Notice::HipVersionUnknown);
        session::restart_sources();
    }
    known
}

/// The answer to a call by a thread that the recording knows already.
///
/// # Safety
/// `record` is what the runtime passed for this domain.
#[inline(always)]
pub unsafe fn on_usual_call(operation: u32, record: *mut Record) -> Option<c_int> {
    if VERSION.load(Acquire) != KNOWN {
        return None;
    }
    let writer = Writer::claimed()?;
    let answer = writer.with_arena(
        #[inline(always)]
        |arena| {
            writer.announced(arena)?;
            // SAFETY: the caller vouches for the record.
            Some(unsafe { begin(arena, writer, operation, record) })
        },
    );
    // SAFETY: the caller vouches for the record.
    answer
        .unwrap_or_else(|| Some(unsafe { graphs::on_event(DOMAIN_API, operation, record.cast()) }))
}

/// The answer to any other call, if it is traced.
///
/// # Safety
/// `record` is what the runtime passed for this domain.
#[cold]
pub unsafe fn on_first_call(operation: u32, record: *mut Record) -> Option<c_int> {
    let writer = Writer::current()?;
    // The runtime's own calls are traced meanwhile, so this is outside `with_arena`.
    if VERSION.load(Acquire) != KNOWN
        && !check_runtime(shared::active()?.arena(), writer, operation)
    {
        return Some(SKIP);
    }
    writer.with_arena(|arena| {
        // The call's GPU work may be reported before the call is, and must find its thread.
        writer.announced_ring(arena);
        // SAFETY: the caller vouches for the record.
        unsafe { begin(arena, writer, operation, record) }
    })
}

#[inline(always)]
unsafe fn begin(
    arena: Arena,
    writer: &'static Writer,
    operation: u32,
    record: *mut Record,
) -> c_int {
    let Some(layout) = LAYOUT_OF.get(operation as usize) else { return SKIP };
    if markers::is_paused_for(writer) {
        // SAFETY: the caller vouches for the record.
        return unsafe { begin_unwanted(operation, layout.load(Relaxed), record) };
    }
    // SAFETY: this version's record has our layout. Its fields are written, never read.
    unsafe {
        // The runtime reads the id before it calls `on_enter`.
        (*record).correlation = writer.next_correlation().0;
        (*record).writer = writer;
        // The runtime copies the arguments only for a call that has this hook.
        (*record).on_enter = (layout.load(Relaxed) != 0).then_some(on_enter);
        (*record).on_exit = Some(on_exit);
        (*record).begin = threads::now(arena);
    }
    TRACE
}

#[cold]
#[inline(never)]
unsafe fn begin_unwanted(operation: u32, place: u8, record: *mut Record) -> c_int {
    unsafe extern "C" fn ignore(_: u32, _: *mut Record) {}
    // SAFETY: this version's record has our layout.
    unsafe {
        ((*record).on_enter, (*record).on_exit) = (None, Some(ignore as Hook));
        if place == GRAPH_LAUNCH {
            graphs::enter(operation);
            follow_graph_launch(record);
        }
        (*record).correlation = UNWANTED;
    }
    TRACE
}

unsafe extern "C" fn on_enter(operation: u32, record: *mut Record) {
    let place = LAYOUT_OF.get(operation as usize).map_or(0, |place| place.load(Relaxed));
    if let Some(role) = role_of(operation) {
        // SAFETY: `begin` has filled in our fields, and the runtime this call's arguments. It reads
        // the hook only as the call ends.
        unsafe {
            let arguments = (&raw const (*record).arguments).cast();
            role.enter((*record).writer, (*record).correlation, arguments);
            (*record).on_exit = Some(on_exit_with_role);
        }
    }
    if place == GRAPH_LAUNCH {
        graphs::enter(operation);
        // SAFETY: the record is this call's, and the runtime reads the hook only as it ends.
        unsafe { (*record).on_exit = Some(on_graph_exit) };
    } else if let Some((_, layout)) = LAYOUTS.get(usize::from(place).wrapping_sub(1)) {
        // SAFETY: `begin` has filled in our fields, and the runtime this call's arguments.
        unsafe {
            let sequence = Correlation((*record).correlation).sequence();
            if let Some(event) = layout.read((&raw const (*record).arguments).cast(), sequence) {
                let writer = (*record).writer;
                writer.with_arena(|arena| writer.send(arena, event));
            }
        }
    }
}

unsafe extern "C" fn on_graph_exit(operation: u32, record: *mut Record) {
    graphs::leave();
    // SAFETY: `begin` has filled in our fields.
    unsafe { on_exit_with_role(operation, record) }
}

unsafe extern "C" fn on_exit_with_role(operation: u32, record: *mut Record) {
    // SAFETY: `begin` has filled in our fields.
    unsafe {
        if let Some(role) = role_of(operation) {
            let arguments = (&raw const (*record).arguments).cast();
            role.leave((*record).writer, (*record).correlation, arguments);
        }
        on_exit(operation, record);
    }
}

/// For a launch that is not recorded.
///
/// # Safety
/// `record` is what a known version of the runtime passed for this domain.
pub unsafe fn follow_graph_launch(record: *mut Record) {
    unsafe extern "C" fn leave(_: u32, _: *mut Record) {
        graphs::leave();
    }
    // SAFETY: the caller vouches for the record.
    unsafe {
        ((*record).correlation, (*record).on_enter, (*record).on_exit) =
            (0, None, Some(leave as Hook))
    };
}

/// The usual case calls nothing, so it saves no registers.
unsafe extern "C" fn on_exit(operation: u32, record: *mut Record) {
    // SAFETY: `begin` has filled in our fields.
    unsafe {
        let writer = (*record).writer;
        writer.with_arena(
            #[inline(always)]
            |arena| match (arena.header().clock(), writer.announced(arena)) {
                (Clock::Tsc, Some(ring)) => {
                    if !ring.push_event(finished(operation, record, threads::ticks())) {
                        ring.count_lost();
                    }
                }
                _ => on_any_exit(arena, operation, record),
            },
        );
    }
}

#[inline(never)]
unsafe fn on_any_exit(arena: Arena, operation: u32, record: *mut Record) {
    // SAFETY: `begin` has filled in our fields.
    unsafe { (*record).writer.send(arena, finished(operation, record, threads::now(arena))) }
}

#[inline(always)]
unsafe fn finished(operation: u32, record: *mut Record, end: u64) -> Event<'static> {
    // SAFETY: `begin` has filled in these fields.
    let (correlation, begin) = unsafe { (Correlation((*record).correlation), (*record).begin) };
    Event::Call { operation: operation as u16, sequence: correlation.sequence(), begin, end }
}
