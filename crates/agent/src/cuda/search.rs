//! Where a CUPTI may be, for a program that has not loaded one.

use core::ffi::CStr;

use crate::environment::variable;
use crate::libraries;
use crate::text::{Text, bytes_at};

/// Where wheels put it, under a Python environment's packages.
const IN_PACKAGES: [&str; 2] = ["/nvidia/cu13/lib", "/nvidia/cuda_cupti/lib"];
const PACKAGES: [&[u8]; 2] = [b"/site-packages/", b"/dist-packages/"];
const PYTHON_MINORS: core::ops::Range<u32> = 8..24;
const CUDA_LIBRARIES: [&[u8]; 5] =
    [b"libcudart", b"libcublas", b"libnvrtc", b"libcudnn", b"libnccl"];
/// From the directory of one of those, in a wheel and in the layouts of a toolkit.
const BESIDE: [&str; 4] =
    ["", "/../../cuda_cupti/lib", "/../extras/CUPTI/lib64", "/../../../extras/CUPTI/lib64"];
const IN_TOOLKIT: [&str; 3] = ["/lib64", "/extras/CUPTI/lib64", "/lib"];
const TOOLKIT_VARIABLES: [&CStr; 4] = [c"CUDA_HOME", c"CUDA_PATH", c"CUDA_ROOT", c"CONDA_PREFIX"];

pub fn file_name(major: u32) -> Text {
    let mut name = Text::new("libcupti.so.");
    name.number(major);
    name
}

/// A CUPTI in the program's Python environment. That comes first: the loader will give our choice to
/// any package that asks for CUPTI later, and that is the one which they were built for.
pub fn in_python(major: u32) -> Option<Text> {
    let in_prefix = |prefix: &[u8]| {
        PYTHON_MINORS.into_iter().find_map(|minor| {
            let mut packages = Text::new(prefix);
            packages.add("/lib/python3.").number(minor).add("/site-packages");
            under(packages.bytes(), &IN_PACKAGES, major)
        })
    };
    // SAFETY: the kernel gives every program the path that it was started by.
    let program = unsafe { bytes_at(libc::getauxval(libc::AT_EXECFN) as *const _) };
    libraries::find_path(|path| under(packages_of(path)?, &IN_PACKAGES, major))
        .or_else(|| in_prefix(parent(parent(program)?)?))
        .or_else(|| in_prefix(non_empty(variable(c"VIRTUAL_ENV"))?))
        .or_else(|| in_prefix(non_empty(variable(c"CONDA_PREFIX"))?))
        .or_else(|| in_prefix(Text::new(non_empty(variable(c"HOME"))?).add("/.local").bytes()))
}

/// A CUPTI beside one of the CUDA libraries that the program has loaded.
pub fn beside_cuda(major: u32) -> Option<Text> {
    libraries::find_path(|path| {
        let directory = parent(path)?;
        let name = path.get(directory.len() + 1..)?;
        CUDA_LIBRARIES.iter().find(|prefix| name.starts_with(prefix))?;
        under(directory, &BESIDE, major)
    })
}

/// A CUPTI in a CUDA toolkit.
pub fn in_toolkit(major: u32) -> Option<Text> {
    let mut versioned = Text::new("/usr/local/cuda-");
    versioned.number(major);
    let named = TOOLKIT_VARIABLES.iter().filter_map(|name| non_empty(variable(name)));
    named
        .chain([b"/usr/local/cuda", versioned.bytes(), b"/opt/cuda"])
        .find_map(|root| under(root, &IN_TOOLKIT, major))
}

/// A relative path would depend on where the program has moved to since it began.
fn under(root: &[u8], places: &[&str], major: u32) -> Option<Text> {
    places.iter().filter(|_| root.starts_with(b"/")).find_map(|place| {
        let mut path = Text::new(root);
        path.add(place).add("/").add(file_name(major).bytes());
        // SAFETY: the path ends in a zero.
        (unsafe { libc::access(path.as_ptr(), libc::R_OK) } == 0).then_some(path)
    })
}

fn non_empty(value: &[u8]) -> Option<&[u8]> {
    (!value.is_empty()).then_some(value)
}

fn parent(path: &[u8]) -> Option<&[u8]> {
    path.get(..path.iter().rposition(|&byte| byte == b'/')?)
}

fn packages_of(path: &[u8]) -> Option<&[u8]> {
    (0..path.len()).find_map(|at| {
        let rest = path.get(at..)?;
        path.get(..at + PACKAGES.iter().find(|name| rest.starts_with(name))?.len() - 1)
    })
}
