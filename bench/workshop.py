"""What every group needs: latchprof, the compiled programs and room for files."""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "bench" / "programs"

Command = Sequence[str | Path]


class BenchError(Exception):
    """A figure could not be taken."""


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def output_of(command: Command, harmless_error: str | None = None) -> str:
    """What a command prints. It has to succeed, or to fail with `harmless_error`."""
    shown = shlex.join(map(str, command))
    try:
        result = subprocess.run(
            command,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except OSError as error:
        raise BenchError(f"{shown}: {error}") from error
    if result.returncode and not (harmless_error and harmless_error in result.stderr):
        raise BenchError(f"{shown}: status {result.returncode}\n{result.stderr}")
    return result.stdout


class Workshop:
    def __init__(self, scratch: Path, latchprof: Path) -> None:
        self._scratch = scratch
        self._numbers = itertools.count()
        # A copy, so that a rebuild meanwhile does not change what is measured.
        self.latchprof = Path(shutil.copy(latchprof, scratch))

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Workshop]:
        say("building")
        output_of(["cargo", "build", "--release"])
        target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
        # Not /tmp, which may be memory rather than a disk.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=target) as scratch:
            yield cls(Path(scratch), target / "release" / "latchprof")

    def new_path(self) -> Path:
        return self._scratch / str(next(self._numbers))

    def program(self, source: str) -> Command:
        """The command that runs one of bench/programs."""
        binary = self._scratch / Path(source).stem
        is_hip = source.endswith(".hip")
        if not binary.exists():
            compiler = ROOT / "testbed" / "hipcc" if is_hip else "cc"
            flags = ["-O2", "-g", "-pthread"]
            output_of([compiler, *flags, PROGRAMS / source, "-o", binary])
        # Executing its kernels would take far longer than the launches that are measured.
        on_testbed: Command = ["env", "TESTBED_EXECUTE=0", ROOT / "testbed" / "run"]
        return [*on_testbed, binary] if is_hip else [binary]
