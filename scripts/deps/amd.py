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
        for library in ("libamdhip64.so", "libamdocl64.so", "libamd_comgr.so.3"):
            check_loads(runtime / library)


def check_loads(library: Path) -> None:
    """A suite's next version may need more than the table lists, which is better said here."""
    report = run("env", f"LD_LIBRARY_PATH={library.parent}", "ldd", "-r", library)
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
    # The loader that OpenCL programs link with, and Khronos's headers.
    "opencl": DebianSuites(
        (Packages(("ocl-icd-libopencl1", "opencl-c-headers"), BOOKWORM),)
    ),
    "openmp": DebianSuites(
        (Packages(("libomp5-19", "libomp-19-dev", "libllvm19", "libz3-4"), BOOKWORM),)
    ),
}
