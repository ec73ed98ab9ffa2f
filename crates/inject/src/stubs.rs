//! The few instructions that we add to the target.
//!
//! They go in the unused end of the last page of libc's or the loader's code, which needs no new
//! executable memory. They stay there, since another recorder may be running them.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use latchprof_loaded_elf::{Image, ProcessAddress};

use crate::{Error, Mapping, Process};

const PAGE_BYTES: u64 = 4096;

/// What the loading thread works from, and where it leaves an error.
#[repr(C)]
pub struct LoadRequest {
    pub dlopen: u64,
    pub dlsym: u64,
    pub dlerror: u64,
    pub syscall: u64,
    pub library_descriptor: u64,
    pub argument: u64,
    pub path: [u8; 64],
    pub entry: [u8; 64],
    /// Becomes 1 once `error` is complete.
    pub failed: u64,
    pub error: [u8; 1024],
}

impl LoadRequest {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: every field is integers whose size is a multiple of 8, so there is no padding.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

std::arch::global_asm!(
    ".pushsection .rodata.latchprof_stubs, \"a\"",
    ".globl latchprof_stub_call, latchprof_stub_restore, latchprof_stub_load, latchprof_stub_end",
    ".globl latchprof_stub_finish, latchprof_stub_finished",
    // Calls r11, then returns from the signal frame at rbx. The result is left in rdi.
    "latchprof_stub_call:",
    "call r11",
    "mov rdi, rax",
    "latchprof_stub_restore:",
    "mov rsp, rbx",
    "mov eax, {rt_sigreturn}",
    "syscall",
    // A thread routine: loads the library that its request names, and becomes its entry point.
    "latchprof_stub_load:",
    "endbr64",
    "push rbx",
    "mov rbx, rdi",
    "add rdi, {path}",
    "mov esi, {mode}",
    "call [rbx + {dlopen}]",
    "test rax, rax",
    "jz 2f",
    "mov rdi, rax",
    "lea rsi, [rbx + {entry}]",
    "call [rbx + {dlsym}]",
    "test rax, rax",
    "jz 2f",
    "mov rdi, [rbx + {argument}]",
    "pop rbx",
    "jmp rax",
    "2:",
    "call [rbx + {dlerror}]",
    "lea rdi, [rbx + {error}]",
    "mov rsi, rax",
    "mov ecx, {error_bytes}",
    "3:",
    "lodsb",
    "stosb",
    "test al, al",
    "loopnz 3b",
    "mov edi, {close}",
    "mov rsi, [rbx + {library}]",
    "call [rbx + {syscall}]",
    "mov edi, {close}",
    "mov rsi, [rbx + {argument}]",
    "call [rbx + {syscall}]",
    "inc qword ptr [rbx + {failed}]",
    "pop rbx",
    "ret",
    // Makes the rest of a system call, adds what the first part did, and goes back to the program
    // with the registers that `resume.rs` saved. Any system call may change rcx.
    // A `recvmmsg` that was cut short leaves ERESTARTSYS as its socket's next error, which this uses up.
    "5:",
    "mov eax, {recvmmsg}",
    "latchprof_stub_finish:",
    "syscall",
    "latchprof_stub_finished:",
    "cmp rax, -{restart}",
    "je 5b",
    "pop rcx",
    "test rax, rax",
    "jns 4f",
    "xor eax, eax",
    "4:",
    "add rax, rcx",
    "pop rdi",
    "pop rsi",
    "pop rdx",
    "pop r10",
    "pop r8",
    "popfq",
    "pop rcx",
    "pop rsp",
    "jmp rcx",
    "latchprof_stub_end:",
    ".popsection",
    rt_sigreturn = const libc::SYS_rt_sigreturn,
    recvmmsg = const libc::SYS_recvmmsg,
    restart = const crate::resume::ERESTARTSYS,
    close = const libc::SYS_close,
    // Global, so that libraries loaded later find the agent's load notification.
    mode = const libc::RTLD_NOW | libc::RTLD_GLOBAL | libc::RTLD_NODELETE,
    dlopen = const offset_of!(LoadRequest, dlopen),
    dlsym = const offset_of!(LoadRequest, dlsym),
    dlerror = const offset_of!(LoadRequest, dlerror),
    syscall = const offset_of!(LoadRequest, syscall),
    library = const offset_of!(LoadRequest, library_descriptor),
    argument = const offset_of!(LoadRequest, argument),
    path = const offset_of!(LoadRequest, path),
    entry = const offset_of!(LoadRequest, entry),
    failed = const offset_of!(LoadRequest, failed),
    error = const offset_of!(LoadRequest, error),
    error_bytes = const size_of::<LoadRequest>() - offset_of!(LoadRequest, error) - 1,
);

unsafe extern "C" {
    static latchprof_stub_call: u8;
    static latchprof_stub_restore: u8;
    static latchprof_stub_load: u8;
    static latchprof_stub_finish: u8;
    static latchprof_stub_finished: u8;
    static latchprof_stub_end: u8;
}

fn offset(label: *const u8) -> u64 {
    (label.addr() - (&raw const latchprof_stub_call).addr()) as u64
}

fn code() -> &'static [u8] {
    let length = offset(&raw const latchprof_stub_end) as usize;
    // SAFETY: the labels enclose constant bytes in one section.
    unsafe { std::slice::from_raw_parts(&raw const latchprof_stub_call, length) }
}

/// Where the stubs are in the target.
#[derive(Clone, Copy)]
pub struct Stubs(ProcessAddress);

impl Stubs {
    /// Finds room after the code of libc, the loader or the program, which are never unloaded.
    pub fn find(process: Process, mappings: &[Mapping]) -> Result<Self, Error> {
        Self::place(&process.images(mappings, &Mapping::is_libc)).or_else(|_| {
            let program = std::fs::read_link(process.path("exe")).unwrap_or_default();
            Self::place(
                &process
                    .images(mappings, &|mapping| mapping.is_loader() || mapping.path == program),
            )
        })
    }

    fn place(images: &[Image<Process>]) -> Result<Self, Error> {
        let room = |image: &Image<Process>| {
            let end = image.segments().find(|segment| segment.is_code())?.range.end.0;
            let start = end.next_multiple_of(PAGE_BYTES) - code().len().next_multiple_of(16) as u64;
            (start >= end).then_some(Self(ProcessAddress(start)))
        };
        images.iter().find_map(room).ok_or(Error::NoRoom)
    }

    pub fn install(self, thread: Process) -> Result<(), Error> {
        let memory = File::options().write(true).open(thread.path("mem"))?;
        Ok(memory.write_all_at(code(), self.0.0)?)
    }

    pub fn call(self) -> ProcessAddress {
        self.0
    }

    pub fn restore(self) -> ProcessAddress {
        self.0 + offset(&raw const latchprof_stub_restore)
    }

    /// Just past the restoring system call.
    pub fn returning(self) -> ProcessAddress {
        self.load()
    }

    pub fn finish(self) -> ProcessAddress {
        self.0 + offset(&raw const latchprof_stub_finish)
    }

    /// Just past the finishing system call.
    pub fn finished(self) -> ProcessAddress {
        self.0 + offset(&raw const latchprof_stub_finished)
    }

    pub fn contain(self, address: u64) -> bool {
        address.wrapping_sub(self.0.0) < code().len() as u64
    }

    pub fn load(self) -> ProcessAddress {
        self.0 + offset(&raw const latchprof_stub_load)
    }
}
