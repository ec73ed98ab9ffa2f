"""Running the program that the wheel holds, which does all the work."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from pathlib import Path


class Error(Exception):
    """latchprof failed. The message gives the cause and the remedy."""


@functools.cache
def program() -> Path:
    """The one that was installed with this package, whether or not its directory is on PATH."""
    packages = Path(__file__).absolute().parents[1]
    # `pip install --target` has it beside the package, and any other beside `lib`.
    for prefix in (packages, *list(packages.parents)[2:3]):
        if os.access(prefix / "bin/latchprof", os.X_OK):
            return prefix / "bin/latchprof"
    if found := shutil.which("latchprof"):
        return Path(found)
    raise Error("the latchprof program is missing; install the package again")


def run(*arguments: str | Path, stdin: bytes = b"") -> tuple[bytes, list[str]]:
    """Its output, and its warnings."""
    command = [program(), *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, check=False)
    lines = result.stderr.decode(errors="replace").splitlines()
    said = [line.removeprefix("latchprof: ").strip() for line in lines]
    if result.returncode != 0:
        raise Error(
            " ".join(said) or f"latchprof ended with status {result.returncode}"
        )
    return result.stdout, [line.removeprefix("warning: ") for line in said]
