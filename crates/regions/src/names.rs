//! A thread's names for its regions.

use std::ffi::{CStr, c_char};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use latchprof_region_journal::Name;
use rustc_hash::FxHashMap;

use crate::messages::quoted;

/// A program that makes up a name for each pass must not fill the memory with them.
const MOST_KEPT_BYTES: usize = 1 << 20;
const BYTES_FOR_EACH: usize = 64;

const RECENT: usize = 64;

/// A name as a program passes it.
pub trait Text: Copy {
    /// Where it is. Most names are constants, so this is a good guess at which it is.
    fn address(self) -> usize;

    /// Its letters.
    fn bytes(&self) -> &[u8];

    /// Whether it is that name.
    #[inline(always)]
    fn is(self, name: &Name) -> bool {
        self.bytes() == name.bytes()
    }
}

impl Text for &[u8] {
    fn address(self) -> usize {
        self.as_ptr().addr()
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A C string that has not been measured.
#[derive(Clone, Copy)]
pub struct Terminated(*const c_char);

impl Terminated {
    /// # Safety
    /// `start` is a string for as long as this is used.
    pub unsafe fn new(start: *const c_char) -> Self {
        Self(start)
    }
}

impl Text for Terminated {
    fn address(self) -> usize {
        self.0.addr()
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: it is a string.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }

    #[inline(always)]
    fn is(self, name: &Name) -> bool {
        // SAFETY: both are strings.
        unsafe { libc::strcmp(self.0, name.terminated().as_ptr().cast()) == 0 }
    }
}

pub struct Known {
    pub name: Name,
    serial: u64,
}

/// What another thread can see of this one when the program ends.
#[derive(Default)]
pub struct Watch {
    /// The serial number of the innermost open region's name, or 0.
    innermost: AtomicU64,
    quoted: Mutex<Vec<(u64, String)>>,
}

pub fn never_ended(quoted: &str) -> String {
    format!("The region {quoted} was never ended, so is left out, as is any open one around it.")
}

impl Watch {
    #[inline]
    pub fn show(&self, innermost: Option<&Known>) {
        self.innermost.store(innermost.map_or(0, |known| known.serial), Relaxed);
    }

    pub fn warning(&self) -> Option<String> {
        let serial = Some(self.innermost.load(Relaxed)).filter(|&serial| serial > 0)?;
        let names = self.quoted.lock().ok()?;
        let name = names.iter().find(|(known, _)| *known == serial);
        Some(never_ended(name.map_or("that was begun last", |(_, name)| name)))
    }
}

#[derive(Default)]
pub struct Names {
    pub watch: Arc<Watch>,
    by_text: FxHashMap<Box<[u8]>, Rc<Known>>,
    /// By a hash of the address at which each was passed.
    recent: [[Option<Rc<Known>>; RECENT / 2]; 2],
    kept_bytes: usize,
    serial: u64,
}

impl Names {
    #[inline(always)]
    pub fn get(&mut self, text: impl Text) -> Rc<Known> {
        let slot = (text.address().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % RECENT;
        match &self.recent.as_flattened()[slot] {
            Some(known) if text.is(&known.name) => known.clone(),
            _ => self.look_up(text.bytes(), slot),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, text: &[u8], slot: usize) -> Rc<Known> {
        let known = self.by_text.get(text).cloned().unwrap_or_else(|| self.add(text));
        self.recent.as_flattened_mut()[slot].insert(known).clone()
    }

    #[cold]
    fn add(&mut self, text: &[u8]) -> Rc<Known> {
        let mut shown = self.watch.quoted.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if self.kept_bytes > MOST_KEPT_BYTES {
            (self.by_text, self.recent) = Default::default();
            shown.clear();
            self.kept_bytes = 0;
        }
        (self.kept_bytes, self.serial) =
            (self.kept_bytes + BYTES_FOR_EACH + text.len(), self.serial + 1);
        shown.push((self.serial, quoted(text)));
        let known = Rc::new(Known { name: Name::new(text), serial: self.serial });
        self.by_text.insert(text.into(), known.clone());
        known
    }
}
