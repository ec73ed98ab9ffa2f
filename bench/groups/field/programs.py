"""The programs of the field trial. Others wrote them, and we only choose their input."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...workshop import PROGRAMS, ROOT, Command, Workshop, output_of

DEPS = Path(os.environ.get("LATCHPROF_DEPS") or ROOT / ".deps")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
RANKS = 2
KERNEL_US = 500


@dataclass(frozen=True)
class Program:
    name: str
    # The command for an amount of work, where 1 takes a second or two.
    command: Callable[[float], Command]
    # What starts the command, without being part of the work.
    launcher: Command = ()
    environment: dict[str, str] = field(default_factory=dict)
    is_parallel: bool = False
    is_python: bool = False
    uses_gpu: bool = False


def fetched(*names: str) -> list[Path]:
    output_of([ROOT / "scripts/fetch", *names])
    return [DEPS / name for name in names]


def mpirun(home: Path) -> Command:
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    # Looking for a fast network takes seconds, and one host needs none.
    local = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    return [home / "bin/mpirun", *options, *local, "-n", str(RANKS)]


def source_text(shop: Workshop, size: float) -> Path:
    """A file with this many bytes of Python's own library."""
    text = bytearray()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text += path.read_bytes()
    path = shop.new_path()
    path.write_bytes(text[: int(size)])
    return path


def lammps(_: Workshop) -> Program:
    [home] = fetched("lammps")
    melt: Command = [home / "bin/lmp", "-log", "none", "-in", PROGRAMS / "melt.lammps"]
    return Program(
        "LAMMPS",
        lambda work: [*melt, "-var", "steps", str(round(1000 * work))],
        mpirun(home),
        {"OMP_NUM_THREADS": "1"},
        is_parallel=True,
    )


def hpcc(shop: Workshop) -> Program:
    home, blas, mpi = fetched("hpcc", "blas", "libmpi")
    example = (home / "usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()

    def command(work: float) -> Command:
        # Its time grows about as the order of its matrix to this power.
        order = round(700 * work ** (1 / 2.5))
        lines = example.splitlines()
        lines[5], lines[10], lines[11] = f"{order} Ns", "1 Ps", f"{RANKS} Qs"
        directory = shop.new_path()
        directory.mkdir()
        (directory / "hpccinf.txt").write_text("\n".join(lines) + "\n")
        return ["env", "--chdir", directory, home / "usr/bin/hpcc"]

    libraries = {"LD_LIBRARY_PATH": f"{blas / LIBRARIES}/blas:{mpi}/lib"}
    return Program("HPC Challenge", command, mpirun(mpi), libraries, is_parallel=True)


def xz(shop: Workshop) -> Program:
    [home] = fetched("xz")
    compress: Command = [home / "bin/xz", "--threads=1", "--keep", "--force"]
    return Program("xz", lambda work: [*compress, source_text(shop, 3e6 * work)])


def pygments(shop: Workshop) -> Program:
    [home] = fetched("pygments")
    highlight: Command = [home / "bin/python", "-m", "pygments", "-lpython", "-fhtml"]
    return Program(
        "Pygments",
        lambda work: [*highlight, source_text(shop, 6e5 * work)],
        is_python=True,
    )


def pytorch(_: Workshop) -> Program:
    [home] = fetched("pytorch")
    train: Command = [home / "bin/python", PROGRAMS / "train_encoder.py"]
    return Program(
        "PyTorch",
        lambda work: [*train, str(round(200 * work))],
        environment={"OMP_NUM_THREADS": "1"},
        is_python=True,
    )


def rocrand(shop: Workshop) -> Program:
    home, rocm = fetched("rocrand", "rocm-6.3")
    directory = shop.new_path()
    directory.mkdir()
    # It was built for HIP 5, whose functions HIP 6 still has.
    hip = directory / "libamdhip64.so.5"
    hip.symlink_to(rocm / "runtime/libamdhip64.so.6")
    binary, library = directory / "random_numbers", home / LIBRARIES / "librocrand.so.1"
    sources = [PROGRAMS / "random_numbers.c", library, hip]
    output_of(["cc", "-O2", *sources, "-Wl,--allow-shlib-undefined", "-o", binary])
    return Program(
        "rocRAND",
        lambda work: [binary, str(round(800 * work))],
        [ROOT / "testbed/run"],
        {
            "LD_LIBRARY_PATH": f"{library.parent}:{directory}",
            "TESTBED_ROCM": "6.3",
            "TESTBED_GFX": "gfx908",
            "TESTBED_EXECUTE": "0",
            "TESTBED_KERNEL_US": str(KERNEL_US),
        },
        uses_gpu=True,
    )


def clblast(shop: Workshop) -> Program:
    [home] = fetched("clblast")
    binary, libraries = shop.new_path(), home / LIBRARIES
    linking = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lclblast"
    sources: Command = [f"-I{home}/usr/include", PROGRAMS / "linear_algebra.c"]
    output_of([ROOT / "testbed/clcc", *sources, *linking, "-o", binary])
    return Program(
        "CLBlast",
        lambda work: [binary, str(round(800 * work))],
        [ROOT / "testbed/run"],
        {"TESTBED_EXECUTE": "0", "TESTBED_KERNEL_US": str(KERNEL_US)},
        uses_gpu=True,
    )


ALL: tuple[Callable[[Workshop], Program], ...] = (
    lammps,
    hpcc,
    xz,
    pygments,
    pytorch,
    rocrand,
    clblast,
)
