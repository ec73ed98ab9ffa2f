"""The directory of installed dependencies, which several processes may fill at once."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from .recipes import Recipe

# Written last, and holds the recipe. The testbed's scripts skip fetching while it is newer than this folder.
STAMP = ".complete"


class Store:
    def __init__(self, root: Path, table: Mapping[str, Recipe]) -> None:
        self.root = root
        self.table = table

    def fetch(self, name: str) -> None:
        """Make sure that `name` is installed as the table describes it."""
        if not self.is_complete(name):
            for need in self.table[name].needs:
                self.fetch(need)
            with self.lock(name):
                if not self.is_complete(name):
                    self.install(name)
        with contextlib.suppress(OSError):  # The store may be another user's.
            os.utime(self.root / name / STAMP)

    def is_complete(self, name: str) -> bool:
        try:
            return (self.root / name / STAMP).read_text() == self.stamp_text(name)
        except FileNotFoundError:
            return False

    def stamp_text(self, name: str) -> str:
        # Installations contain their own path, so one that was moved has to be made again.
        return f"{self.root / name}\n{self.table[name]!r}\n"

    def install(self, name: str) -> None:
        say(f"{name}: installing")
        start = time.monotonic()
        target = self.root / name
        (target / STAMP).unlink(missing_ok=True)
        if target.exists():
            shutil.rmtree(target)
        target.mkdir()
        self.table[name].install(target)
        draft = target / f"{STAMP}.draft"
        draft.write_text(self.stamp_text(name))
        draft.rename(target / STAMP)
        say(f"{name}: done in {time.monotonic() - start:.0f} s")

    @contextlib.contextmanager
    def lock(self, name: str) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / f".{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.set_inheritable(file.fileno(), True)
            try:
                yield
            finally:
                # Other threads' commands inherit the descriptor, so closing it is not enough.
                fcntl.flock(file, fcntl.LOCK_UN)


def say(message: str) -> None:
    sys.stderr.write(f"fetch: {message}\n")
