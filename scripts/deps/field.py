"""The programs of the field trial, `scripts/bench field`."""

from __future__ import annotations

from .debian import BOOKWORM, DebianSuites, Packages
from .recipes import Conda, Debian, Recipe, Venv

FIELD: dict[str, Recipe] = {
    "lammps": Conda(specs=("lammps ==2024.08.29 cpu*openmpi*",)),
    # Debian 12's, with the library that it needs beside Open MPI.
    "hpcc": Debian(package="hpcc=1.5.0-3"),
    "blas": Debian(package="libblas3=3.11.0-2"),
    "clblast": DebianSuites((Packages(("libclblast1", "libclblast-dev"), BOOKWORM),)),
    "xz": Conda(specs=("xz=5.8.1",)),
    "pygments": Venv(requirements=("pygments==2.19.2",)),
    "pytorch": Conda(specs=("pytorch 2.13.* cpu_generic*", "python=3.12")),
    # The oldest release whose operators are recorded, with Python's older kind of frames.
    "pytorch-2.4": Conda(specs=("pytorch 2.4.* cpu_generic*", "python=3.10")),
}
