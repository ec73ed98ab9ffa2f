//! Being CUPTI's client: starting, collecting and stopping.
//!
//! CUPTI itself stays. Finalising it may wait for all work on every GPU, and a kernel may wait in
//! turn for the thread that does it, so no moment is certainly safe.

use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Arena, GpuEvent};

use super::buffers;
use super::cupti::{ALREADY_SUBSCRIBED, Cupti};
use super::driver::Driver;
use super::records::{self, DRIVER_CALL, KINDS, MEMORY};
use super::waits::{self, Subscription};
use crate::recording;
use crate::sender::Sender;
use crate::text::Text;
use crate::threads::{boot_time_ns, time_ns};

const SYSTEM_THREAD_IDS: u32 = 1;
const FORCED: u32 = 1;

const TAKEN: &str = "another tool, such as the PyTorch profiler, Nsight or cuda-gdb, is using \
    CUPTI and was left in place. Record while that tool is not running.";
const DISPLACED: &str = "Another tool, such as the PyTorch profiler, began to use CUPTI during the \
    recording, and was left to it. GPU data ends there.";
const MAY_BE_TAKEN: &str = "another tool, such as the PyTorch profiler, has used CUPTI and was left \
    in place, since this CUPTI cannot say whether it has finished. That of CUDA 13.5 can.";

static IS_ON_OUR_CLOCK: AtomicBool = AtomicBool::new(false);
/// The last recording ended with CUPTI's buffers still ours.
static WAS_LAST_CLIENT: AtomicBool = AtomicBool::new(false);
/// Another client has been here. It may have kept the address of `cuptiSubscribe`, which goes round
/// our hook, so the subscription is left free for it.
static HAS_HAD_RIVAL: AtomicBool = AtomicBool::new(false);

/// CUPTI cannot be told to forget this, so between recordings it gives CUPTI's own clock.
extern "C" fn clock() -> u64 {
    if IS_ON_OUR_CLOCK.load(Relaxed) { boot_time_ns() } else { time_ns(libc::CLOCK_REALTIME) }
}

/// Why a recording stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Detach,
    Exit,
    Rival,
}

/// The agent's use of CUPTI during one recording.
pub struct Client {
    cupti: Cupti,
    driver: Driver,
    thread_id_type: u32,
    has_described_gpus: bool,
    subscription: Option<Subscription>,
}

impl Client {
    /// Takes CUPTI if it is free. If not, adds to `why`.
    pub fn new(driver: Driver, why: &mut Text) -> Option<Self> {
        let cupti = Cupti::load(driver.version(), why)?;
        let subscription = match Subscription::take(cupti) {
            Ok(subscription) => Some(subscription),
            Err(ALREADY_SUBSCRIBED) => None,
            Err(status) => {
                cupti.explain(status, why);
                return None;
            }
        };
        let mut client =
            Self { cupti, driver, thread_id_type: 0, has_described_gpus: false, subscription };
        if let Some(obstacle) = client.obstacle(client.subscription.is_none()) {
            why.add(obstacle);
            return None;
        }
        if HAS_HAD_RIVAL.load(Relaxed) {
            client.give_up_subscription();
        }
        Some(client)
    }

    /// Lets another client subscribe. Records are then collected only ten times a second.
    pub fn give_up_subscription(&mut self) {
        HAS_HAD_RIVAL.store(true, Relaxed);
        self.subscription = None;
    }

    /// Why CUPTI has to be left to another client, if it does.
    fn obstacle(&self, has_subscriber: bool) -> Option<&'static str> {
        // Not every client subscribes, and some stay subscribed when they are done. But a flush
        // succeeds only after one has registered for buffers.
        // SAFETY: no preconditions.
        let was_used = unsafe { (self.cupti.flush)(0) } == 0;
        if !was_used {
            return has_subscriber.then_some(TAKEN);
        }
        HAS_HAD_RIVAL.fetch_or(!WAS_LAST_CLIENT.load(Relaxed), Relaxed);
        match self.enabled_kinds() {
            Some(count) => (count > 0).then_some(TAKEN),
            None if !has_subscriber && self.is_still_last_client() => None,
            None => Some(MAY_BE_TAKEN),
        }
    }

    /// How many kinds of record all clients together have asked for, if CUPTI can say.
    fn enabled_kinds(&self) -> Option<u32> {
        let get = self.cupti.get_enabled_kinds?;
        let mut count = 0;
        // SAFETY: the count is writable, and the rest may be null.
        let status = unsafe { get(0, ptr::null_mut(), ptr::null_mut(), &raw mut count) };
        (status == 0).then_some(count)
    }

    /// Whether no other client has registered for buffers since our last recording.
    fn is_still_last_client(&self) -> bool {
        if !WAS_LAST_CLIENT.load(Relaxed) {
            return false;
        }
        // SAFETY: no preconditions.
        unsafe { (self.cupti.enable)(DRIVER_CALL) };
        let is_last = !self.has_been_displaced();
        // SAFETY: no preconditions.
        unsafe {
            (self.cupti.disable)(DRIVER_CALL);
            (self.cupti.flush)(0);
        }
        WAS_LAST_CLIENT.store(is_last, Relaxed);
        is_last
    }

    /// Has CUPTI begin to record, and returns whether it does. If not, it adds to `why`.
    pub fn start(&mut self, arena: Arena, why: &mut Text) -> bool {
        let cupti = self.cupti;
        IS_ON_OUR_CLOCK.store(true, Relaxed);
        buffers::begin();
        let check = |status| if status == 0 { Ok(()) } else { Err(status) };
        // SAFETY: the type is writable, and the callbacks are never unloaded.
        let mut start = || unsafe {
            check((cupti.get_thread_id_type)(&raw mut self.thread_id_type))?;
            check((cupti.set_thread_id_type)(SYSTEM_THREAD_IDS))?;
            check((cupti.register_clock)(clock))?;
            check((cupti.register_callbacks)(buffers::requested, buffers::completed))?;
            KINDS
                .iter()
                .try_for_each(|&kind| check((cupti.enable)(kind)))
                .inspect(|()| _ = (cupti.enable)(MEMORY))
        };
        if let Err(status) = start() {
            cupti.explain(status, why);
            self.disable();
            self.restore();
            WAS_LAST_CLIENT.store(true, Relaxed);
            return false;
        }
        if let Some(subscription) = &self.subscription {
            subscription.follow_waits();
        }
        arena.header().gpu_runtime.post(self.driver.name().bytes());
        Sender::new().send(GpuEvent::Began { time_ns: boot_time_ns() });
        true
    }

    /// Sends the records that CUPTI has finished.
    pub fn collect(&mut self) {
        let sender = &mut Sender::new();
        self.has_described_gpus = self.has_described_gpus || self.driver.describe_gpus(sender);
        waits::answer_with(|| {
            // SAFETY: no preconditions.
            unsafe { (self.cupti.flush)(0) };
            self.send_records(sender);
        });
    }

    fn send_records(&self, sender: &mut Sender) {
        buffers::take_waiting(|buffer| {
            for record in buffer.records(&self.cupti) {
                // SAFETY: CUPTI has just found it.
                unsafe { records::send(record, &self.cupti, sender) };
            }
        });
        let mut dropped = 0;
        // SAFETY: it is writable.
        unsafe { (self.cupti.dropped_records)(ptr::null_mut(), 0, &raw mut dropped) };
        recording::count_lost(dropped as u64);
    }

    /// A client that finds CUPTI by `dlsym` can take the buffers without our knowing. If they are
    /// still ours, a call of our own ends up in one.
    fn has_been_displaced(&self) -> bool {
        let asked_ns = boot_time_ns();
        self.driver.gpu_count();
        [0, FORCED].into_iter().all(|flags| {
            // SAFETY: no preconditions.
            unsafe { (self.cupti.flush)(flags) };
            buffers::last_heard_ns() < asked_ns
        })
    }

    /// Sends all that CUPTI holds, and leaves it idle.
    pub fn stop(mut self, cause: Cause, arena: Arena) {
        let sender = &mut Sender::new();
        self.subscription = None;
        let is_displaced = cause == Cause::Detach && self.has_been_displaced();
        let time_ns = if is_displaced { buffers::last_heard_ns() } else { boot_time_ns() };
        if !is_displaced {
            self.disable();
        }
        if !self.has_described_gpus {
            self.driver.describe_gpus(sender);
        }
        waits::answer_with(|| self.send_records(sender));
        sender.send(GpuEvent::Ended { time_ns });
        if is_displaced {
            // The clock and the thread ids must not change under the other client.
            buffers::end();
        } else {
            self.restore();
        }
        let has_rival = is_displaced || cause == Cause::Rival;
        WAS_LAST_CLIENT.store(!has_rival, Relaxed);
        if has_rival {
            arena.warn(DISPLACED);
        }
    }

    fn disable(&self) {
        // SAFETY: no preconditions.
        unsafe {
            KINDS.iter().chain([&MEMORY]).rev().for_each(|&kind| _ = (self.cupti.disable)(kind));
            (self.cupti.flush)(FORCED);
        }
    }

    fn restore(&self) {
        // SAFETY: no preconditions.
        unsafe { (self.cupti.set_thread_id_type)(self.thread_id_type) };
        IS_ON_OUR_CLOCK.store(false, Relaxed);
        buffers::end();
    }
}
