//! Finding out which release `libtorch_cpu.so` is, and the functions of it that the agent calls.

use core::ffi::{CStr, c_char};
use core::mem::transmute;

use latchprof_loaded_elf::{Image, ProcessAddress};
use latchprof_wire::{Arena, PYTORCH_LIBRARY};

use super::layout::{Callback, INPUTS_LESS_STRING, IValue, KNOWN_MINORS, KNOWN_RELEASES, Tags};
use super::read;
use crate::libraries::{self, OwnMemory};
use crate::set_once::SetOnce;
use crate::text::{Text, bytes_at};

static LIBRARY: SetOnce<Library> = SetOnce::new();

/// The PyTorch of this process, if it has one whose layout is known.
#[inline]
pub fn get() -> Option<&'static Library> {
    LIBRARY.get()
}

/// The functions that are called, which are of the namespace `at` or the class `IValue`.
#[derive(Clone, Copy)]
pub struct Functions {
    pub add_global_callback: unsafe extern "C" fn(Callback) -> u64,
    pub remove_callback: unsafe extern "C" fn(u64),
    pub has_global_callbacks: unsafe extern "C" fn() -> bool,
    /// `RecordFunction::name`.
    pub name: unsafe extern "C" fn(usize) -> *const c_char,
    pub is_tensor_list: unsafe extern "C" fn(*const IValue) -> bool,
    hash: unsafe extern "C" fn(*const IValue) -> u64,
}

/// What a library that may be PyTorch exports.
pub struct Exports {
    /// `caffe2::GetBuildOptions`, and the size of the `std::string` that it was built with.
    build_options: Option<(ProcessAddress, usize)>,
    functions: Option<Functions>,
}

/// A release of PyTorch whose layout is known.
pub struct Library {
    pub functions: Functions,
    /// Where a `RecordFunction` has its inputs.
    pub inputs: usize,
    pub tags: Tags,
    /// The address of the `TensorImpl` that all undefined tensors share.
    pub undefined_tensor: usize,
}

/// The function `name` of `image`.
///
/// # Safety
/// `F` is the type of a pointer to that function.
pub unsafe fn function<F>(image: &Image<OwnMemory>, name: &CStr) -> Option<F> {
    let address = image.export(name).and(image.symbol(name))?;
    // SAFETY: the caller vouches for the type, which is one word.
    Some(unsafe { core::mem::transmute_copy(&address.0) })
}

impl Functions {
    fn of(image: &Image<OwnMemory>) -> Option<Self> {
        // SAFETY: the symbols spell out the arguments. `Callback` is checked before it is passed.
        unsafe {
            Some(Self {
                add_global_callback: function(
                    image,
                    c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                )?,
                remove_callback: function(image, c"_ZN2at14removeCallbackEm")?,
                has_global_callbacks: function(image, c"_ZN2at18hasGlobalCallbacksEv")?,
                name: function(image, c"_ZNK2at14RecordFunction4nameEv")?,
                is_tensor_list: function(image, c"_ZNK3c106IValue12isTensorListEv")?,
                hash: function(image, c"_ZN3c106IValue4hashERKS0_")?,
            })
        }
    }

    /// How this build numbers its tags. One from between two releases may do so as either does.
    fn tags(&self) -> Tags {
        // A `bool` is hashed by one byte. With `UInt`, that tag is `SymBool`, which is hashed by eight.
        let [one, other] = [0x001, 0x101].map(|payload| {
            let value = IValue { payload, tag: Tags::WITHOUT_UINT.bool };
            // SAFETY: for either tag, it reads nothing but the payload.
            unsafe { (self.hash)(&raw const value) }
        });
        if one == other { Tags::WITHOUT_UINT } else { Tags::WITH_UINT }
    }
}

impl Exports {
    /// Both symbols are those of libstdc++'s two ABIs. Builds with another C++ library have neither.
    pub fn of(image: &Image<OwnMemory>) -> Self {
        let new_abi = image.symbol(c"_ZN6caffe215GetBuildOptionsB5cxx11Ev").map(|it| (it, 32));
        let old_abi = image.symbol(c"_ZN6caffe215GetBuildOptionsEv").map(|it| (it, 8));
        let has_libstdcxx = image
            .imports()
            .any(|it| libraries::name_of(&it).to_bytes().starts_with(b"_ZSt18_Rb_tree"));
        let build_options = new_abi.or(old_abi.filter(|_| has_libstdcxx));
        Self { build_options, functions: Functions::of(image) }
    }

    /// The version, such as `2.4.1`, from the `std::map` of the options that PyTorch was built with.
    fn version(&self) -> Option<&'static [u8]> {
        const ROOT: usize = 16;
        const LEFT: usize = 16;
        const RIGHT: usize = 24;
        const KEY: usize = 32;
        let (function, string_bytes) = self.build_options?;
        // SAFETY: the function returns a static map of strings. Those of both ABIs begin with a
        // pointer to their text.
        unsafe {
            let map = transmute::<u64, unsafe extern "C" fn() -> usize>(function.0)();
            let mut node = read::<usize>(map + ROOT);
            while node != 0 {
                node = match b"TORCH_VERSION"[..].cmp(bytes_at(read(node + KEY))) {
                    core::cmp::Ordering::Less => read(node + LEFT),
                    core::cmp::Ordering::Greater => read(node + RIGHT),
                    core::cmp::Ordering::Equal => {
                        return Some(bytes_at(read(node + KEY + string_bytes)));
                    }
                };
            }
        }
        None
    }
}

/// The number that `text` begins with, and what follows it.
pub fn leading_number(text: &[u8]) -> Option<(u32, &[u8])> {
    let digits = text.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let (number, rest) = text.split_at_checked(digits).filter(|_| digits > 0)?;
    Some((number.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')), rest))
}

impl Library {
    /// Takes note of the library with these `exports`, or warns that it is not known.
    pub fn learn(exports: Exports, arena: Arena) {
        let version = exports.version();
        match version.and_then(|version| Self::of(version, &exports)) {
            Some(library) => LIBRARY.set(library),
            None => {
                let mut warning =
                    Text::new("PyTorch's operators are missing: this latchprof knows ");
                warning.add(KNOWN_RELEASES).add(", and stayed out of ");
                warning.add(version.unwrap_or(b"a build that gives no version")).add(".");
                arena.warn(warning.bytes());
            }
        }
    }

    fn of(version: &[u8], exports: &Exports) -> Option<Self> {
        let (minor, _) = leading_number(version.strip_prefix(b"2.")?)?;
        let functions = exports.functions.filter(|_| KNOWN_MINORS.contains(&minor))?;
        let undefined_tensor = libraries::find_in(b"libc10", |image| {
            image.symbol(c"_ZN3c1019UndefinedTensorImpl10_singletonE")
        });
        Some(Self {
            functions,
            inputs: INPUTS_LESS_STRING + exports.build_options?.1,
            tags: functions.tags(),
            undefined_tensor: undefined_tensor?.0 as usize,
        })
    }

    /// Whether the library is still where it was found. It runs under the agent's lock.
    pub fn is_loaded(&self) -> bool {
        let address = ProcessAddress(self.functions.remove_callback as usize as u64);
        libraries::find_in(PYTORCH_LIBRARY.as_bytes(), |image| {
            image.has_code_at(address).then_some(())
        })
        .is_some()
    }
}
