"""NVIDIA's headers and libraries, and the mocks that are compiled against them."""

import functools
import re
import shutil
from pathlib import Path

from support import DEPS, PROGRAMS, missing, program, temporary_directory

RECORDS = {
    "KERNEL": "Kernel",
    "COPY": "Memcpy",
    "PEER_COPY": "MemcpyPtoP",
    "FILL": "Memset",
    "MEMORY": "Memory",
}


def fetched(package: str, pattern: str) -> Path:
    found = sorted((DEPS / package).glob(f"nvidia/*/{pattern}"))
    return found[0] if found else missing(f"scripts/fetch {package}")


def includes(release: str) -> list[str]:
    base = "12.0" if release.startswith("12") else "13.5"
    packages = [f"cupti-{release}", f"cudart-{base}", f"nvtx-{base}", "cuda-crt"]
    return [f"-isystem{fetched(package, 'include')}" for package in packages]


def record_names(release: str) -> list[str]:
    """Defines each kind of record as its newest structure, which is the one that CUPTI delivers."""
    header = fetched(f"cupti-{release}", "include/cupti_activity.h").read_text()
    versions = {
        name: max(map(int, re.findall(rf"}} CUpti_Activity{kind}(\d+);", header)))
        for name, kind in RECORDS.items()
    }
    return [
        f"-D{name}=CUpti_Activity{RECORDS[name]}{n}" for name, n in versions.items()
    ]


def library(source: str, name: str, *flags: str | Path) -> Path:
    """Alone in a directory."""
    shared = ("-shared", "-fPIC", f"-Wl,-soname,{name}")
    built = program(f"cuda/{source}", *shared, *map(str, flags))
    return built.rename(built.with_name(name))


def linking(*libraries: Path) -> list[str]:
    return [
        flag
        for path in libraries
        for flag in ("-Wl,--no-as-needed", str(path), f"-Wl,-rpath,{path.parent}")
    ]


@functools.cache
def mock_driver() -> Path:
    work = PROGRAMS / "cuda/mock_work.c"
    return library("mock_driver.c", "libcuda.so.1", work, *includes("13.0"), "-ldl")


@functools.cache
def mock_cupti(release: str = "13.0") -> Path:
    names = temporary_directory() / "names.h"
    with names.open("w") as file:
        for domain in ("RUNTIME", "DRIVER"):
            header = fetched(
                f"cupti-{release}", f"include/cupti_{domain.lower()}_cbid.h"
            )
            calls = re.findall(r"_TRACE_CBID_(cu\w+) += (\d+)", header.read_text())
            entries = ", ".join(f'[{number}] = "{name}"' for name, number in calls)
            print(f"static const char *{domain}_NAMES[] = {{{entries}}};", file=file)
    flags = [*includes(release), *record_names(release), f'-DNAMES="{names}"']
    name = f"libcupti.so.{release[:2]}"
    return library("mock_cupti.c", name, *flags, *linking(mock_driver()))


@functools.cache
def rival(release: str = "13.0") -> Path:
    return library(
        "rival.c",
        "librival.so",
        *includes("13.0"),
        *linking(mock_cupti(release)),
        "-ldl",
    )


def cuda_program(*libraries: Path, release: str = "13.0") -> Path:
    """A program on the mock driver, linked with `libraries` too."""
    flags = [*includes(release), *linking(mock_driver(), *libraries), "-ldl"]
    return program("cuda/mock_program.c", *flags)


def installed(file: Path, place: str) -> Path:
    """A new directory that has a copy of `file` at `place`."""
    root = temporary_directory()
    (root / place).mkdir(parents=True, exist_ok=True)
    shutil.copy(file, root / place)
    return root
