//! Counts against work whose size is known.

use std::io::Read;
use std::time::{Duration, Instant};

use latchprof_host_counters::{EventSets, find};

const PAGE_BYTES: usize = 4096;

/// None, and a word on stderr, where this machine cannot count them.
fn start(names: &[&str], multiplex: bool) -> Option<EventSets> {
    let events: Result<Vec<_>, _> = names.iter().map(|name| find(name)).collect();
    // Written past the harness, which hides what a passing test prints.
    let say = |reason| {
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped {names:?}: {reason}\n").as_bytes(),
        )
    };
    Some(EventSets::start(&events.map_err(say).ok()?, multiplex).unwrap())
}

fn during<const N: usize>(sets: &mut EventSets, work: impl FnOnce(&mut EventSets)) -> [i64; N] {
    let (mut before, mut after) = ([0; N], [0; N]);
    sets.read(&mut before);
    work(sets);
    sets.read(&mut after);
    std::array::from_fn(|index| after[index] - before[index])
}

fn touch_fresh_pages(pages: usize) {
    let (bytes, flags) = (pages * PAGE_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: every access is inside the new mapping.
    unsafe {
        let memory = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_WRITE, flags, -1, 0);
        libc::madvise(memory, bytes, libc::MADV_NOHUGEPAGE);
        (0..pages).for_each(|page| memory.cast::<u8>().add(page * PAGE_BYTES).write_volatile(1));
        libc::munmap(memory, bytes);
    }
}

fn thread_cpu_ns() -> i64 {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Retires two instructions, one of them a branch, for each turn.
fn spin(turns: u64) {
    // SAFETY: it changes one register and the flags.
    unsafe { std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _) };
}

#[test]
fn each_fresh_page_is_one_fault() {
    let Some(mut sets) = start(&["task-clock", "perf::PAGE-FAULTS", "major-faults"], false) else {
        return;
    };
    let mut faults = |pages, pause| {
        let [_, faults, major] = during(&mut sets, |_| {
            touch_fresh_pages(pages);
            std::thread::sleep(Duration::from_micros(pause));
        });
        (faults, major)
    };
    faults(1, 1);
    // The ring wraps after 512, and a pause takes the thread off its CPU.
    for (pages, pause) in [(1, 0), (511, 0), (3, 100), (513, 0), (20_000, 0), (0, 0), (7, 0)] {
        assert_eq!(faults(pages, pause), (pages as i64, 0));
    }
}

#[test]
fn the_task_clock_leaves_out_sleep() {
    let Some(mut sets) = start(&["perf::TASK-CLOCK"], false) else { return };
    let (mut counted, mut used) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let began = thread_cpu_ns();
        counted.extend(during::<1>(&mut sets, |_| while thread_cpu_ns() - began < 500_000 {}));
        used.extend(during::<1>(&mut sets, |_| std::thread::sleep(Duration::from_millis(2))));
    }
    counted.sort_unstable();
    used.sort_unstable();
    assert!((480_000..550_000).contains(&counted[10]), "{counted:?}");
    assert!(used[10] < 300_000, "{used:?}");
}

#[test]
fn another_thread_sees_a_sleeping_thread_stand_still() {
    let Some(mut sets) = start(&["perf::TASK-CLOCK"], false) else { return };
    let watch = move || {
        std::thread::sleep(Duration::from_millis(3));
        let mut still = |_| during(&mut sets, |_| spin(100_000)) == [0];
        (0..100).any(&mut still)
    };
    assert!(std::thread::spawn(watch).join().unwrap());
}

#[test]
fn each_sleep_is_a_switch() {
    let Some(mut sets) = start(&["perf::CS:u=1:k=1", "perf::CS"], false) else { return };
    let sleep = |_| std::thread::sleep(Duration::from_millis(1));
    let [switches, in_user_mode] = during(&mut sets, |_| (0..20).for_each(sleep));
    assert!((20..40).contains(&switches) && in_user_mode == 0, "{switches} {in_user_mode}");
}

#[test]
fn io_leaves_out_every_threads_own_reads() {
    // I/O is the whole process's, so this needs one without the other tests.
    if std::env::var_os("ALONE").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("io_leaves_out").env("ALONE", "1").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    let names = ["io:::rchar", "syscr", "memory:::resident", "task-clock"];
    let (Some(mut sets), Some(mut other)) = (start(&names, false), start(&names, false)) else {
        return;
    };
    let mut zeros = std::fs::File::open("/dev/zero").unwrap();
    let [bytes, calls, ..] = during::<4>(&mut sets, |sets| {
        std::thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|_| other.read(&mut [0; 4])));
            (0..500).for_each(|_| sets.read(&mut [0; 4]));
        });
        (0..3).for_each(|_| zeros.read_exact(&mut [0; 1000]).unwrap());
    });
    assert_eq!((bytes, calls), (3000, 3));
}

#[test]
fn hardware_counts_a_known_loop() {
    let Some(mut sets) = start(&["PAPI_TOT_INS", "PAPI_BR_INS", "faults"], false) else { return };
    let [instructions, branches, _] = during(&mut sets, |_| spin(50_000_000));
    assert!((100_000_000..100_100_000).contains(&instructions), "{instructions}");
    assert!((50_000_000..50_100_000).contains(&branches), "{branches}");
}

#[test]
fn hardware_that_does_not_fit_takes_turns() {
    let kinds =
        ["instructions", "cycles", "branches", "branch-misses", "cache-misses", "cache-references"];
    let others =
        ["L1-dcache-loads", "L1-dcache-load-misses", "dTLB-load-misses", "iTLB-load-misses"];
    let more = ["L1-icache-load-misses", "branch-loads", "branch-load-misses"];
    let names: Vec<_> = kinds.into_iter().chain(others).chain(more).collect();
    let Some(mut sets) = start(&names, false) else { return };
    let (began, mut turns) = (Instant::now(), 0);
    let [instructions] = during(&mut sets, |_| {
        while began.elapsed() < Duration::from_secs(1) {
            spin(10_000_000);
            turns += 10_000_000;
        }
    });
    assert!(sets.overflowed_pmu() && sets.was_scaled());
    assert!((1.7..2.3).contains(&(instructions as f64 / turns as f64)), "{instructions} {turns}");
}
