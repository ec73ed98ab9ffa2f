//! Builds the libraries that run inside users' jobs. The program carries them inside itself,
//! because `cargo install` copies nothing but binaries.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The libraries are the same in a check, a debug build and a release, so those can share one build of them.
const SHARED_DIRECTORY: &str = "LATCHPROF_LIBRARIES_TARGET_DIR";

/// One at a time, so that the agent does not get the features of the other's dependencies.
fn build(name: &str, path_variable: &str) {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let own_directory = || PathBuf::from(variable("OUT_DIR")).join("agent");
    let directory = env::var_os(SHARED_DIRECTORY).map_or_else(own_directory, PathBuf::from);
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--profile", "agent", "--target", &target])
        .args(["--package", &format!("latchprof-{name}"), "--target-dir"])
        .arg(&directory)
        // Clippy, coverage and sanitiser settings are for the program, not for code in users' jobs.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "latchprof-{name} did not build");
    let library = directory.join(target).join(format!("agent/liblatchprof_{name}.so"));
    println!("cargo::rustc-env={path_variable}={}", library.display());
}

fn main() {
    build("agent", "AGENT_LIBRARY");
    build("consent", "CONSENT_LIBRARY");
    build("papi", "PAPI_LIBRARY");
    for input in [
        "../agent",
        "../consent",
        "../gpu-events",
        "../host-counters",
        "../loaded-elf",
        "../metrics",
        "../papi",
        "../region-journal",
        "../regions",
        "../symbols",
        "../wire",
        "../../Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
}
