//! Which source files are not the user's.

/// How the paths of HIP's own headers go on after `/include/hip/`.
const OF_HIP: [&str; 6] =
    ["amd_detail/", "hip_", "device_functions.h", "math_functions.h", "channel_", "texture_"];

/// Whether the file at `path` is one of HIP's headers, and not in a project's own `include/hip`.
pub fn is_hip_header(path: &str) -> bool {
    let inside = path.rsplit_once("/include/hip/").map(|(_, inside)| inside);
    inside.is_some_and(|inside| OF_HIP.iter().any(|start| inside.starts_with(start)))
}

/// Whether GPU code from the file at `path` is inlined into the user's, whose line is the one to give.
pub fn is_system_header(path: &str) -> bool {
    let is_before_a_version = |directory| {
        let rest = path.rsplit_once(directory).map(|(_, rest)| rest.trim_start_matches('v'));
        rest.is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit()))
    };
    is_hip_header(path) || ["/lib/clang/", "/include/c++/"].into_iter().any(is_before_a_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_may_have_directories_of_the_same_names() {
        for path in [
            "/opt/rocm/include/hip/amd_detail/amd_hip_atomic.h",
            "/usr/include/hip/hip_runtime.h",
            "/opt/rocm/lib/llvm/lib/clang/19/include/__clang_hip_math.h",
            "/usr/lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/stl_algobase.h",
            "/usr/include/c++/v1/cmath",
        ] {
            assert!(is_system_header(path), "{path}");
        }
        for path in ["/p/include/hip/k.h", "/p/include/c++/vector/k.h", "/p/lib/clang/k.h"] {
            assert!(!is_system_header(path), "{path}");
        }
    }
}
