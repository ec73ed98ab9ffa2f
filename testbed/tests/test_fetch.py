"""The parts of scripts/fetch that download nothing."""

from __future__ import annotations

import contextlib
import io
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from deps.debian import Packages, newest
from deps.glibc import lower_requirement
from deps.recipes import FetchError
from deps.store import Store
from support import attempt, output, scratch_directory


@dataclass(frozen=True)
class Fake:
    version: str
    needs: ClassVar[tuple[str, ...]] = ()

    def install(self, target: Path) -> None:
        with (target.parent / "log").open("a") as log:
            log.write(self.version)
        (target / self.version).touch(exist_ok=False)
        time.sleep(0.05)
        if (target.parent / "offline").exists():
            raise FetchError("offline")


class Fetch(unittest.TestCase):
    def setUp(self) -> None:
        self.root = scratch_directory()
        stack = contextlib.ExitStack()
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        self.addCleanup(stack.close)

    def fetch(self, version: str) -> None:
        Store(self.root, {"tool": Fake(version)}).fetch("tool")

    def installs(self) -> str:
        return (self.root / "log").read_text()

    def test_many_at_once_install_once(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.fetch, "1111"))
        self.assertEqual(self.installs(), "1")

    def test_a_changed_recipe_replaces_the_installation(self) -> None:
        self.fetch("1")
        self.fetch("2")
        self.assertEqual(self.installs(), "12")
        self.assertFalse((self.root / "tool/1").exists())

    def test_a_failed_installation_is_started_again(self) -> None:
        (self.root / "offline").touch()
        self.assertRaises(FetchError, self.fetch, "1")
        (self.root / "offline").unlink()
        self.fetch("1")
        self.assertEqual(self.installs(), "11")


class Debian(unittest.TestCase):
    OFFERS = (
        "libhip | 8.0.0-1~exp1 | mirror experimental/main amd64 Packages\n"
        " other | 7.9-1 | mirror unstable/main amd64 Packages\n"
        "libhip | 7.4.1-2 | mirror unstable/main amd64 Packages\n"
        "libhip | 7.2.4-1 | mirror testing/main amd64 Packages\n"
    )

    def choose(self, version: str) -> str:
        return newest(
            "libhip", Packages(("libhip",), ("testing",), version), self.OFFERS
        )

    def test_the_newest_version_that_matches_is_taken(self) -> None:
        self.assertEqual(self.choose("7.*"), "libhip=7.4.1-2")

    def test_a_version_that_has_gone_is_named(self) -> None:
        with self.assertRaisesRegex(FetchError, r"libhip 6\.4\.\* \(found: 8\.0\.0"):
            self.choose("6.4.*")

    def test_a_program_for_a_newer_glibc_is_made_to_run(self) -> None:
        here = scratch_directory()
        # A stand-in for that glibc, which is only linked against.
        (here / "libc.c").write_text(
            "void __isoc23_strtol(void) {} void exit(int status) { for (;;); }"
        )
        (here / "libc.map").write_text(
            "GLIBC_2.2.5 { exit; }; GLIBC_2.99 { __isoc23_strtol; };"
        )
        (here / "main.c").write_text(
            "long __isoc23_strtol(const char *, char **, int); void exit(int);\n"
            'void _start(void) { exit(__isoc23_strtol("2a", 0, 16)); }\n'
        )
        libc, program = here / "libc.so", here / "main"
        flags = f"-Wl,-soname,libc.so.6,--version-script,{here / 'libc.map'}"
        output("gcc", "-shared", "-nostdlib", flags, here / "libc.c", "-o", libc)
        output(
            "gcc",
            "-nostdlib",
            "-mincoming-stack-boundary=3",
            here / "main.c",
            libc,
            "-o",
            program,
        )
        self.assertIn("GLIBC_2.99' not found", attempt(program).stderr)
        lower_requirement(program)
        self.assertEqual(attempt(program).returncode, 42)
