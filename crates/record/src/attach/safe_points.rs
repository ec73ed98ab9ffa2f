//! Judging from a thread's stack whether it may call `malloc` and `pthread_create`.

use std::ops::Range;

use latchprof_inject::{Mapping, Process, Registers, SafePoints};
use latchprof_loaded_elf::{Image, Memory, ProcessAddress};

use crate::code::{AddressSpace, Binaries, StackCopy, UnwindCache};

const STACK_BYTES: usize = 64 << 10;
/// `mov $15, %rax; syscall`, to which every signal handler returns.
const SIGNAL_RETURN: [u8; 9] = *b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";

/// Functions that hold what those calls need, even while they run other code.
const LOCKING: &[&[u8]] = &[
    b"malloc",
    b"calloc",
    b"realloc",
    b"free",
    b"memalign",
    b"posix_memalign",
    b"aligned_alloc",
    b"valloc",
    b"pvalloc",
    b"mallopt",
    b"mallinfo",
    b"mallinfo2",
    b"malloc_trim",
    b"malloc_info",
    b"malloc_stats",
    b"fork",
    b"vfork",
    b"posix_spawn",
    b"posix_spawnp",
    b"exit",
    b"abort",
    b"pthread_create",
    b"dl_iterate_phdr",
    b"dlopen",
    b"dlclose",
];
/// How the functions of an allocator that is linked into the program begin or are scoped.
const ALLOCATOR_PREFIXES: &[&[u8]] = &[
    b"je_",
    b"_rjem_",
    b"tc_",
    b"mi_",
    b"_mi_",
    b"_Znw",
    b"_Zna",
    b"_Zdl",
    b"_Zda",
    b"_ZN8tcmalloc",
];

pub struct StackJudge {
    process: Process,
    binaries: Binaries,
    space: AddressSpace,
    cache: UnwindCache,
    prepared: Vec<Mapping>,
    /// Code that must not be anywhere on the stack.
    forbidden: Vec<Range<ProcessAddress>>,
    stack: Vec<u8>,
}

impl StackJudge {
    pub fn new(process: Process) -> Self {
        let (binaries, space, prepared, forbidden) = Default::default();
        Self {
            process,
            binaries,
            space,
            cache: UnwindCache::new(),
            prepared,
            forbidden,
            stack: vec![0; STACK_BYTES],
        }
    }

    fn forbid_locking_functions(&mut self, mapping: &Mapping) {
        let Some((binary, start)) =
            self.space.place(mapping.range.start).and_then(|place| place.in_file)
        else {
            return;
        };
        let bias = ProcessAddress(mapping.range.start.0.wrapping_sub(start.0));
        let locks = |name: &[u8]| {
            LOCKING.contains(&name)
                || ALLOCATOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        let functions = binary.functions().into_iter().filter(|(_, name, _)| locks(name));
        self.forbidden
            .extend(functions.map(|(range, ..)| bias + range.start.0..bias + range.end.0));
    }

    fn is_in_libc(&self, address: ProcessAddress) -> bool {
        self.space.place(address).is_some_and(|place| place.mapping.is_libc())
    }
}

impl SafePoints for StackJudge {
    fn prepare(&mut self, mappings: &[Mapping]) {
        let program = std::fs::read_link(self.process.path("exe")).unwrap_or_default();
        let mut file_start = None;
        for mapping in mappings {
            if mapping.file_offset == 0 && mapping.inode != 0 {
                file_start = Some(mapping);
            }
            if !mapping.executable || self.prepared.contains(mapping) {
                continue;
            }
            self.prepared.push(mapping.clone());
            self.space.map(self.process, mapping.clone(), &mut self.binaries);
            let image = file_start
                .filter(|start| start.path == mapping.path)
                .and_then(|start| Image::at(&self.process, start.range.start));
            let allocates = image.is_some_and(|image| image.symbol(c"malloc").is_some());
            if mapping.is_libc() || allocates && mapping.path == program {
                self.forbid_locking_functions(mapping);
            } else if allocates || mapping.is_loader() {
                self.forbidden.push(mapping.range.clone());
            }
        }
    }

    fn accepts(&mut self, registers: &Registers) -> bool {
        let (instruction, stack_pointer) =
            (ProcessAddress(registers.rip), ProcessAddress(registers.rsp));
        let Ok(length) = self.process.read(stack_pointer, &mut self.stack) else { return false };
        let stack = StackCopy {
            instruction,
            stack_pointer,
            frame_pointer: ProcessAddress(registers.rbp),
            bytes: &self.stack[..length],
        };
        let mut frames = Vec::new();
        self.space.unwind(&stack, |word| word, &mut self.cache, &mut frames);

        let is_forbidden = |frame| self.forbidden.iter().any(|range| range.contains(frame));
        // A handler may have interrupted anything.
        let is_signal_frame = |&frame: &ProcessAddress| {
            self.is_in_libc(frame) && self.process.bytes(frame + 1) == Some(SIGNAL_RETURN)
        };
        // Code that is in no mapping we know means that the process has changed since we looked.
        let Some(place) = self.space.place(instruction) else { return false };
        if frames.iter().any(is_forbidden) || frames.iter().skip(1).any(is_signal_frame) {
            return false;
        }
        if !place.mapping.is_libc() {
            return true;
        }
        // Most of libc has no names. But no lock is held in a sleep, or in a function that the
        // program called and that has no frame, such as `memcpy`.
        let is_frameless = frames.get(1).is_some_and(|&caller| {
            !self.is_in_libc(caller) && self.process.u64(stack_pointer) == Some((caller + 1).0)
        });
        if was_asleep(registers) { !waits_for_a_lock(registers) } else { is_frameless }
    }
}

/// In a system call that the stop interrupted, as the kernel's restart codes show.
fn was_asleep(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0 && (-516..=-512).contains(&(registers.rax as i64))
}

/// glibc's internal locks, which may be nested, wait for a futex to stop being 2.
fn waits_for_a_lock(registers: &Registers) -> bool {
    registers.orig_rax as i64 == libc::SYS_futex
        && registers.rsi as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT
        && registers.rdx as u32 == 2
}
