"""The runtimes for AMD GPUs that only Debian packages: newer ROCm, OpenCL and OpenMP offload."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from .debian import BOOKWORM, DEVELOPMENT, LIBRARIES, DebianSuites, Packages
from .recipes import FetchError, Recipe, run


@dataclass(frozen=True)
class DebianRocm(DebianSuites):
    """A ROCm runtime from Debian, with a `runtime` folder that is fit for LD_LIBRARY_PATH."""

    needs: ClassVar[tuple[str, ...]] = ("rocm-6.3",)

    def install(self, target: Path) -> None:
        super().install(target)
        runtime = target / "runtime"
        (target / LIBRARIES).rename(runtime)
        # Debian 12's C++ library is too old for these.
        for name in ("libstdc++.so.6", "libgcc_s.so.1"):
            (runtime / name).symlink_to(f"../../rocm-6.3/lib/{name}")
        # testbed/hipcc links with HIP 6, so that one binary runs on every release.
        for library, names in (
            ("libamdhip64.so.?", ("libamdhip64.so", "libamdhip64.so.6")),
            ("libhsa-runtime64.so.?", ("libhsa-runtime64.so",)),
        ):
            real = next(runtime.glob(library)).name
            for name in set(names) - {real}:
                (runtime / name).symlink_to(real)
        silence_leak_warning((runtime / "libhsa-runtime64.so").resolve())
        for library in ("libamdhip64.so", "libamdocl64.so", "libamd_comgr.so.3"):
            check_loads(runtime / library, runtime)


@dataclass(frozen=True)
class Aqlprofile(DebianSuites):
    """The library that makes counters' packets, alone in `runtime`, so that any ROCr can use it."""

    needs: ClassVar[tuple[str, ...]] = ("rocm-7.2",)

    def install(self, target: Path) -> None:
        super().install(target)
        runtime = target / "runtime"
        runtime.mkdir()
        for library in (target / LIBRARIES).glob("libhsa-amd-aqlprofile64.so*"):
            library.rename(runtime / library.name)
        rocm = target.parent / "rocm-7.2/runtime"
        check_loads(runtime / "libhsa-amd-aqlprofile64.so.1", rocm)


@dataclass(frozen=True)
class OpenCl(DebianSuites):
    """With an implementation for ROCr 6.3, for which conda-forge has none. It uses 6.3's compiler."""

    needs: ClassVar[tuple[str, ...]] = ("rocm-6.3",)

    def install(self, target: Path) -> None:
        super().install(target)
        for name in (
            "libamd_comgr.so.2",
            "libLLVM.so.19.1",
            "libxml2.so.16",
            "libiconv.so.2",
            "libnuma.so.1",
        ):
            (target / LIBRARIES / name).symlink_to(
                target.parent / "rocm-6.3/lib" / name
            )


@dataclass(frozen=True)
class OpenMp(DebianSuites):
    """LLVM's OpenMP with libomptarget, which looks for its libraries only beside itself."""

    needs: ClassVar[tuple[str, ...]] = ("clang",)

    def install(self, target: Path) -> None:
        super().install(target)
        llvm = target / "usr/lib/llvm-19"
        for name in ("libLLVM.so.19.1", "libz3.so.4"):
            (llvm / "lib" / name).unlink(missing_ok=True)
            (llvm / "lib" / name).symlink_to(target / LIBRARIES / name)
        # The linker of offloaded code asks for the compiler by this name.
        (llvm / "bin/clang").symlink_to(target.parent / "clang/bin/clang-19")


def silence_leak_warning(rocr: Path) -> None:
    """Debian's ROCr, unlike AMD's builds, complains at exit of the signals that HIP never frees."""
    warning = b"Warning: Resource leak detected by SharedSignalPool"
    rocr.write_bytes(rocr.read_bytes().replace(warning, b"\0" + warning[1:]))


def check_loads(library: Path, search_path: Path) -> None:
    """A suite's next version may need more than the table lists, which is better said here."""
    report = run("env", f"LD_LIBRARY_PATH={search_path}", "ldd", "-r", library)
    if "not found" in report or "undefined symbol" in report:
        raise FetchError(f"{library} cannot be loaded:\n{report}")


def rocm(hip: str, version: str) -> DebianRocm:
    runtimes = (hip, "libhsa-runtime64-1", "rocm-opencl-icd")
    # These are Debian 12's own, so they replace nothing of the system's with something different.
    libraries = (
        "libllvm22",
        "libz3-4",
        "libdrm2",
        "libdrm-amdgpu1",
        "libelf1",
        "libnuma1",
    )
    return DebianRocm(
        (
            Packages(runtimes, DEVELOPMENT, version),
            Packages(("libamd-comgr3",), DEVELOPMENT, "7.*"),
            Packages(libraries, BOOKWORM),
        )
    )


AMD: dict[str, Recipe] = {
    "rocm-7.2": rocm("libamdhip64-7", "7.*"),
    "rocm-6.4": rocm("libamdhip64-6", "6.4.*"),
    "aqlprofile": Aqlprofile(
        (
            Packages(
                (
                    "libhsa-amd-aqlprofile64-1",
                    "libhsa-amd-aqlprofile64-1-dev",
                    "libhsa-runtime-dev",  # aqlprofile's header includes some of these.
                ),
                DEVELOPMENT,
                "7.*",
            ),
        )
    ),
    "opencl": OpenCl(
        (
            # The loader that programs link with, and Khronos's headers.
            Packages(("ocl-icd-libopencl1", "opencl-c-headers"), BOOKWORM),
            Packages(("rocm-opencl-icd",), ("trixie",), "5.7.*"),
        )
    ),
    "openmp": OpenMp(
        (Packages(("libomp5-19", "libomp-19-dev", "libllvm19", "libz3-4"), BOOKWORM),)
    ),
}
