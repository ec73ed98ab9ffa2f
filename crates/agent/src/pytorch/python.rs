//! The line of Python that the calling thread is at.
//!
//! An operator runs without the GIL. But only a thread itself changes its frames, and they keep their
//! code objects alive, so it can read them. Nothing here changes a Python object or its count.

use core::ffi::{c_char, c_int};

use latchprof_loaded_elf::{Image, ProcessAddress};
use latchprof_wire::{OperatorEvent, mix_key};

use super::characters::Characters;
use super::keys::{Describer, key_of};
use super::library::{function, leading_number};
use super::python_layout::{Frames, Layout};
use super::read;
use crate::libraries::{self, OwnMemory};
use crate::set_once::SetOnce;
use crate::text::bytes_at;

/// Frames in files whose paths have this are PyTorch's own, such as `Linear.forward`. Conda keeps
/// PyTorch's libraries elsewhere, so their path does not always give that of its package.
const PYTORCH_S_FILES: &[u8] = b"-packages/torch/";
/// How far out the user's code is looked for.
const MOST_FRAMES: usize = 64;
/// `ob_type`, and the length and the bytes of a `bytes` or the length and the flags of a `str`.
const TYPE: usize = 8;
const LENGTH: usize = 16;
const CONTENT: usize = 32;

static PYTHON: SetOnce<Python> = SetOnce::new();

/// The interpreter of this process, if its layout is known.
#[inline]
pub fn get() -> Option<&'static Python> {
    PYTHON.get()
}

/// A thread's innermost frame, and the instruction that it is at.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    frame: usize,
    instruction: usize,
}

/// A code object, and an offset in its instructions.
#[derive(Clone, Copy)]
struct Place {
    code: usize,
    offset: c_int,
}

/// An interpreter whose layout is known.
pub struct Python {
    layout: Layout,
    this_thread_state: unsafe extern "C" fn() -> usize,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    addr2line: unsafe extern "C" fn(usize, c_int) -> c_int,
    code_type: usize,
    /// The directory of the package `torch`, with a slash at its end, if that is known.
    package: Option<&'static [u8]>,
}

impl Python {
    /// Looks for the interpreter, and returns whether it is known. It runs under the agent's lock,
    /// once `libtorch_python.so` has code at `extension`.
    pub fn learn(extension: ProcessAddress) -> bool {
        if get().is_none()
            && let Some(python) = libraries::find_in(b"", Self::of)
        {
            // SAFETY: Python never unloads an extension module, nor so what that needs.
            let path = unsafe { libraries::around(extension.0) }.map(|(path, _)| path);
            let package = path.and_then(|path| path.strip_suffix(b"lib/libtorch_python.so"));
            PYTHON.set(Self { package: package.filter(|it| it.ends_with(b"/torch/")), ..python });
        }
        get().is_some()
    }

    fn of(image: &Image<OwnMemory>) -> Option<Self> {
        // SAFETY: these are the functions' types in every version. `Py_GetVersion` needs no GIL, and
        // returns a static C string.
        unsafe {
            let this_thread_state = function(image, c"PyGILState_GetThisThreadState")?;
            // Free-threaded and debug builds export these, and their objects begin differently.
            let others =
                [c"_Py_MergeZeroLocalRefcount", c"_Py_NegativeRefcount", c"_Py_GetObjects"];
            if others.iter().any(|name| image.symbol(name).is_some()) {
                return None;
            }
            let version: unsafe extern "C" fn() -> *const c_char =
                function(image, c"Py_GetVersion")?;
            let (minor, rest) = leading_number(bytes_at(version()).strip_prefix(b"3.")?)?;
            let (_, rest) = leading_number(rest.strip_prefix(b".")?)?;
            // Layouts still change between the alphas and betas of a version.
            if matches!(rest.first(), Some(b'a' | b'b')) {
                return None;
            }
            Some(Self {
                layout: Layout::of(minor)?,
                this_thread_state,
                is_finalizing: function(image, c"Py_IsFinalizing")
                    .or_else(|| function(image, c"_Py_IsFinalizing"))?,
                addr2line: function(image, c"PyCode_Addr2Line")?,
                code_type: image.symbol(c"PyCode_Type")?.0 as usize,
                package: None,
            })
        }
    }

    /// Where this thread is, unless it runs no Python.
    #[inline]
    pub fn position(&self) -> Option<Position> {
        let not_null = |address: usize| (address != 0).then_some(address);
        // SAFETY: neither function needs the GIL. A thread's state lives until the thread deletes
        // it, or until the interpreter is finalised.
        unsafe {
            if (self.is_finalizing)() != 0 {
                return None;
            }
            let state = not_null((self.this_thread_state)())?;
            let mut frame = not_null(read(state + self.layout.current_frame))?;
            if let Some(offset) = self.layout.frame_in_cframe {
                frame = not_null(read(frame + offset))?;
            }
            Some(Position { frame, instruction: read(frame + self.layout.instruction) })
        }
    }

    /// Where `frame` is, unless it is one of the interpreter's own, which tracebacks leave out too.
    ///
    /// # Safety
    /// The frame is on this thread's stack.
    #[inline]
    unsafe fn place_of(&self, frame: usize) -> Option<Place> {
        const FRAME_OWNED_BY_GENERATOR: u8 = 1;
        const FRAME_OWNED_BY_FRAME_OBJECT: u8 = 2;
        let layout = &self.layout;
        // SAFETY: these are the frame's fields, and those of its code once its type is confirmed.
        unsafe {
            // Python 3.14 keeps flags in a reference's low bits.
            let code = read::<usize>(frame + layout.code) & !7;
            let is_code = || code != 0 && read::<usize>(code + TYPE) == self.code_type;
            let offset = match layout.frames {
                Frames::Objects { bytes_per_step } => {
                    is_code().then(|| read::<c_int>(frame + layout.instruction) * bytes_per_step)?
                }
                Frames::Interpreter { owner, instructions, first_traceable } => {
                    let owner = read::<u8>(frame + owner);
                    if owner > FRAME_OWNED_BY_FRAME_OBJECT || !is_code() {
                        return None;
                    }
                    let at = read::<usize>(frame + layout.instruction);
                    let offset = c_int::try_from(at.checked_sub(code + instructions)?).ok()?;
                    let has_begun = offset / 2 >= read::<c_int>(code + first_traceable);
                    (has_begun || owner == FRAME_OWNED_BY_GENERATOR).then_some(offset)?
                }
            };
            Some(Place { code, offset })
        }
    }

    /// The `str` that the field at `offset` of `code` holds.
    ///
    /// # Safety
    /// The code is that of a frame on this thread's stack, and the result is used before that ends.
    #[inline]
    unsafe fn text(&self, code: usize, offset: usize) -> Option<Characters> {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        // SAFETY: the field is a `str`, and a compact one is followed by its characters.
        unsafe {
            let text = read::<usize>(code + offset);
            let flags = Some(read::<u32>(text + CONTENT)).filter(|flags| flags & COMPACT != 0)?;
            let width = (flags >> 2 & 7) as usize;
            let header = if flags & ASCII != 0 { self.layout.ascii } else { self.layout.compact };
            Some(Characters {
                bytes: bytes(text + header, read::<usize>(text + LENGTH) * width),
                width,
            })
        }
    }

    /// The innermost frame outside PyTorch, or else the innermost.
    #[inline]
    fn user_s_place(&self, position: Position) -> Option<(Place, Characters)> {
        let (mut frame, mut innermost) = (position.frame, None);
        for _ in 0..MOST_FRAMES {
            // SAFETY: the frames lead outwards from this thread's innermost.
            unsafe {
                if let Some(place) = self.place_of(frame) {
                    let file = self.text(place.code, self.layout.file)?;
                    let is_in_package = self.package.is_some_and(|it| file.bytes.starts_with(it));
                    if !is_in_package && !file.contains(PYTORCH_S_FILES) {
                        return Some((place, file));
                    }
                    innermost = innermost.or(Some((place, file)));
                }
                frame = read(frame + self.layout.previous);
            }
            if frame == 0 {
                break;
            }
        }
        innermost
    }

    /// Tells the recorder of the line at this thread's `position`, unless it knows it, and returns
    /// its key. The key is made from content, since a new code object can have an old one's address.
    pub fn send_line(&self, position: Position, describer: Describer) -> Option<u64> {
        let (Place { code, offset }, file) = self.user_s_place(position)?;
        // SAFETY: the code is that of a frame on this thread's stack. Its table of lines is a `bytes`.
        let (function, first_line, table) = unsafe {
            let table = read::<usize>(code + self.layout.line_table);
            let table = bytes(table + CONTENT, read(table + LENGTH));
            (self.text(code, self.layout.name)?, read::<u32>(code + self.layout.first_line), table)
        };
        let numbers = u64::from(first_line) << 32 | u64::from(offset as u32);
        let hashes = [file.bytes, function.bytes, table].map(key_of);
        let key = hashes.into_iter().fold(mix_key(1 << 63, numbers), mix_key).max(1);
        let describe = || {
            // SAFETY: the code is alive, and the function only reads it.
            let line = u32::try_from(unsafe { (self.addr2line)(code, offset) }).ok()?;
            let (file_key, function_key) = (file.send(describer)?, function.send(describer)?);
            let event = OperatorEvent::Line { key, file_key, function_key, line };
            Some(describer.try_send(event))
        };
        describer.once(key, || describe() == Some(true))
    }
}

/// # Safety
/// So many bytes are at `address`, for as long as the result is used.
unsafe fn bytes(address: usize, length: usize) -> &'static [u8] {
    // SAFETY: the caller vouches for them.
    unsafe { core::slice::from_raw_parts(core::ptr::with_exposed_provenance(address), length) }
}
