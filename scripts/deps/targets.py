"""What the tests of unusual targets need."""

from __future__ import annotations

from .debian import BOOKWORM, DebianSuites, Packages
from .recipes import Conda, Debian, Recipe

TARGETS: dict[str, Recipe] = {
    # That of RHEL 8, where dlopen and threads are libraries of their own.
    "old-glibc": Conda(specs=("sysroot_linux-64=2.28",), omit=("tzdata",)),
    # With the network libraries that libmpi needs to load at all.
    "libmpi": Conda(specs=("openmpi=5",)),
    # For `scripts/bench harm` alone.
    "java": Conda(specs=("openjdk=21",)),
    "node": Conda(specs=("nodejs=22",)),
    # The library's package is named after its version.
    "kokkos": DebianSuites(
        (Packages(("libkokkos-dev", "libkokkos[0-9]*"), ("unstable",)),)
    ),
    "kokkos-3.4": DebianSuites(
        (Packages(("libtrilinos-kokkos-dev", "libtrilinos-kokkos-13.2"), BOOKWORM),)
    ),
    "musl": Debian(package="musl"),
    "musl-dev": Debian(package="musl-dev"),
}
