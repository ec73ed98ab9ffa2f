"""Code objects to rewrite, the checker's verdict on them, and planting faults."""

from __future__ import annotations

import functools
import json
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import (
    DEPS,
    LATCHPROF,
    PROGRAMS,
    ROOT,
    attempt,
    succeed,
    temporary_directory,
    tool,
)
from traces import SHARED

SAMPLES = SHARED / "code-objects"
LINE = re.compile(r"^\t(.*?) *// (\w+):((?: [0-9A-F]{8})+)", re.MULTILINE)


def llvm(name: str) -> str:
    return tool(DEPS / "llvm/bin" / f"llvm-{name}")


def disassembly(path: Path, gpu: str) -> list[str | Path]:
    halves = ["--mattr=+real-true16"] * gpu.startswith(("gfx11", "gfx12"))
    return [llvm("objdump"), "-d", "-z", "--show-all-symbols", *halves, path]


def listing(path: Path, gpu: str) -> str:
    return succeed(*disassembly(path, gpu)).stdout


@functools.cache
def compiled(gpu: str, *flags: str) -> Path:
    path = temporary_directory() / f"{gpu}.co"
    options = ["--target=amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-nogpulib", "-O2", *flags]
    clang = tool(DEPS / "clang/bin/clang-19")
    succeed(clang, *options, PROGRAMS / "rewritten.cl", "-o", path)
    return path


@functools.cache
def rewritten(original: Path, probe: str, *options: str) -> tuple[Path, int]:
    """With the number of kernels that took the probe."""
    path = temporary_directory() / probe
    command = [
        LATCHPROF,
        "instrument",
        original,
        "--probe",
        probe,
        "-o",
        path,
        *options,
    ]
    result = attempt(*command, "--format", "json")
    kernels = json.loads(result.stdout)["kernels"]
    count = sum(own["status"] == "instrumented" for own in kernels)
    # It fails exactly when no kernel took the probe.
    assert result.returncode == (count == 0), result.stderr
    return path, count


@functools.cache
def checker() -> str:
    return succeed(ROOT / "testbed/check", "--path").stdout.strip()


def verdicts(original: Path, *paths: Path) -> list[Any]:
    result = attempt(checker(), llvm("objdump"), original, *paths)
    found = [json.loads(line) for line in result.stdout.splitlines()]
    if len(found) != len(paths) or result.returncode != any(
        own["faults"] for own in found
    ):
        raise AssertionError(
            f"the checker: status {result.returncode}\n{result.stderr}"
        )
    return found


@dataclass(frozen=True)
class Line:
    text: str
    address: int
    size: int

    def operand(self, place: int) -> str:
        return self.text.split(" ", 1)[1].split(", ")[place]


class Image:
    """A code object whose bytes can be changed by their addresses."""

    def __init__(self, path: Path, gpu: str) -> None:
        self.gpu, self.bytes = gpu, bytearray(path.read_bytes())
        (table,) = struct.unpack_from("<Q", self.bytes, 32)
        (count,) = struct.unpack_from("<H", self.bytes, 56)
        self.segments = [
            struct.unpack_from("<8xQQ8xQ", self.bytes, table + 56 * n)
            for n in range(count)
        ]
        symbols = succeed(llvm("nm"), "--print-size", "--format=posix", path).stdout
        rows = (line.split() for line in symbols.splitlines())
        self.symbols = {row[0]: (int(row[2], 16), int(row[3], 16)) for row in rows}
        self.lines = [
            Line(text, int(address, 16), 4 * len(words.split()))
            for text, address, words in LINE.findall(listing(path, gpu))
        ]

    def code_of(self, kernel: str) -> list[Line]:
        start, size = self.symbols[kernel]
        return [own for own in self.lines if start <= own.address < start + size]

    def at(self, address: int, size: int) -> memoryview:
        offset = next(
            offset + address - start
            for offset, start, length in self.segments
            if start <= address < start + length
        )
        return memoryview(self.bytes)[offset : offset + size]

    def add(self, address: int, amount: int) -> None:
        """To the word there."""
        word = self.at(address, 4).cast("I")
        word[0] = (word[0] + amount) % 2**32

    def assemble(self, address: int, size: int, text: str) -> None:
        """`s_nop` fills what is left."""
        options = ["-triple=amdgcn", f"-mcpu={self.gpu}", "-show-encoding"]
        printed = succeed(
            llvm("mc"), *options, stdin=f"{text}\n" + "s_nop 0\n" * 2
        ).stdout
        encodings = ",".join(re.findall(r"encoding: \[(.*)\]", printed))
        self.at(address, size)[:] = bytes(int(own, 16) for own in encodings.split(","))[
            :size
        ]

    def saved(self) -> Path:
        path = temporary_directory() / "planted.co"
        path.write_bytes(self.bytes)
        return path


class Planting:
    """One kernel with a probe, before and after, for a test to spoil."""

    def __init__(self, kernel: str, probe: str, gpu: str = "gfx942") -> None:
        # Without the long kernel, which is slow to disassemble.
        original = compiled(gpu, "-DSHORT")
        path, _ = rewritten(original, probe, "-k", f"^{kernel}")
        self.kernel, self.old, self.new = kernel, Image(original, gpu), Image(path, gpu)
        text = self.new.bytes[self.new.bytes.index(b'{"version"') :].decode("latin-1")
        [probes] = json.JSONDecoder().raw_decode(text)[0]["kernels"]
        entry, self.descriptor = (
            self.new.symbols[kernel][0],
            probes["descriptor_address"],
        )
        inserted = {
            entry + offset + byte
            for offset, size in probes["inserted"]
            for byte in range(size)
        }
        lines = self.new.code_of(kernel)
        self.probes = [own for own in lines if own.address in inserted]
        self.own = [own for own in lines if own.address not in inserted]

    def replace(self, line: Line, text: str) -> None:
        self.new.assemble(line.address, line.size, text)

    def change_kernel(self, marker: str, text: str, size: int = 8) -> None:
        """As if the kernel had had `text` in place of its `marker`, unknown to the rewriter."""
        before = first(self.old.code_of(self.kernel), marker)
        after = first(self.own, marker)
        for image, line in ((self.old, before), (self.new, before), (self.new, after)):
            image.assemble(line.address, size, text)

    def faults(self) -> str:
        [verdict] = verdicts(self.old.saved(), self.new.saved())
        return "\n".join(verdict["faults"])


def first(lines: list[Line], pattern: str) -> Line:
    return next(own for own in lines if re.match(pattern, own.text))
