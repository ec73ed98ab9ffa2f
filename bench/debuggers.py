"""What gdb and py-spy say of a process's stacks, to hold `latchprof stacks` against."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

GDB_SCRIPT = """
import json
stacks = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, frames = gdb.newest_frame(), stacks.setdefault(thread.ptid[1], [])
    while frame:
        place = frame.find_sal()
        source = place.symtab and f"{place.symtab.filename}:{place.line}"
        module = gdb.solib_name(frame.pc()) or gdb.current_progspace().filename
        if frame.type() != gdb.TAILCALL_FRAME:
            frames.append([frame.name(), source, module])
        frame = frame.older()
print("stacks", json.dumps(stacks))
"""


class Frame(NamedTuple):
    function: str
    # Like `solver.c:12`.
    source: str | None


def gdb_command(pid: int, command: str) -> list[str]:
    settings = ["-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]
    return ["gdb", "-nx", "-batch", *settings, "-p", str(pid), "-ex", command]


def _output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def gdb_stacks(pid: int, without: str = "^$") -> dict[int, list[Frame]]:
    """By thread, innermost first: the named frames, `without` those of some modules."""
    shown = _output(gdb_command(pid, f"python exec({GDB_SCRIPT!r})"))
    return {
        int(tid): [
            Frame(function, source and Path(source).name)
            for function, source, module in frames
            if function and not re.search(without, Path(module).name)
        ]
        for tid, frames in json.loads(
            shown.split("\nstacks ")[1].splitlines()[0]
        ).items()
    }


def py_spy_stacks(py_spy: Path, pid: int) -> dict[int, list[Frame]]:
    """By thread, innermost first."""
    threads = json.loads(_output([str(py_spy), "dump", "--json", "--pid", str(pid)]))
    return {
        thread["os_thread_id"]: [
            Frame(frame["name"], f"{Path(frame['filename']).name}:{frame['line']}")
            for frame in thread["frames"]
        ]
        for thread in threads
    }


def our_stacks(found: Any, python: bool) -> dict[int, list[Frame]]:
    """The Python frames, or the native ones, in the JSON of `latchprof stacks`."""
    return {
        thread["tid"]: [
            Frame(frame["function"], frame["source"] and Path(frame["source"]).name)
            for frame in group["frames"]
            if (frame["module"] is None) == python
        ]
        for group in found["groups"]
        for thread in group["threads"]
    }
