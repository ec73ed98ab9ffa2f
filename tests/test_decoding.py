"""The decoder beside LLVM: lengths, mnemonics, branch targets and the registers that are named."""

from __future__ import annotations

import functools
import json
import os
import random
import re
import subprocess
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewritten import SAMPLES, compiled, disassembly, listing, llvm
from support import ROOT, attempt, succeed, temporary_directory

TABLES = ROOT / "crates/amdgpu/tables"
# Each one's letter in the table of opcodes, and its family in that of encodings.
GPUS = {
    "gfx908": ("a", "9"),
    "gfx90a": ("b", "9"),
    "gfx942": ("c", "9"),
    "gfx950": ("d", "9"),
    "gfx1030": ("e", "10"),
    "gfx1151": ("f", "11"),
    "gfx1200": ("g", "12"),
}
TRIES_PER_OPCODE = 16
# These first sources bring another word: a constant, DPP, SDWA and DPP8.
EXTENDING = (255, 250, 249, 233)
# llvm-objdump crashes on SDWA selectors that do not exist, and on a constant that is cut off
# or follows a long instruction of gfx9.
VALID_EXTENSION = 0x868686FF
PADDING = 0x80000000
SAMPLE_WORDS = 6
# More samples than its buffer of output holds.
LOST_IN_A_CRASH = 24
# What LLVM calls invalid, scales without their matrix instruction, and the 16-bit typed accesses,
# which on RDNA2 we take for the wider ones.
LEFT_OUT = re.compile(
    r"^\t(.*Warning|.*[Ii]nvalid|v_mfma_ld_scale|tbuffer_\w+_format_d16).*",
    re.MULTILINE,
)
# The widest tuple still fits above these.
REGISTERS = 224


@functools.cache
def example() -> Path:
    # With these options, the build of the Rust tests has made it already.
    options = ["--quiet", "--locked", "--workspace"]
    subprocess.run(
        ["cargo", "build", *options, "--example", "beside_llvm"], cwd=ROOT, check=True
    )
    return (
        ROOT
        / os.environ.get("CARGO_TARGET_DIR", "target")
        / "debug/examples/beside_llvm"
    )


def beside_llvm(text: str, subject: str | Path) -> Any:
    path = temporary_directory() / "listing"
    path.write_text(text)
    return json.loads(succeed(example(), path, subject).stdout)


def rows(name: str) -> Iterator[list[str]]:
    lines = (TABLES / name).read_text().splitlines()
    return (line.split() for line in lines if line and not line.startswith("#"))


def random_instruction(
    chance: random.Random, encoding: list[str], opcode: int, uses: list[str]
) -> list[int]:
    """Its words, one more that it may take, and padding.

    Most modifiers are invalid, so few bits of them are set.
    """
    _, _, leading, words, opcode_bits, *fields = encoding
    bits = -1
    for _ in range(chance.choice((2, 4, 6, 20))):
        bits &= chance.getrandbits(32 * int(words))

    def put(high: int, low: int, value: int) -> int:
        mask = (2 << high) - (1 << low)
        return bits & ~mask | value << low & mask

    for field, use in zip(fields, uses):
        name, kind, high, low, *_ = re.split("[:*]", field)
        # Tuples have to be aligned, and an unused base may have to say that it is off.
        value = chance.randrange(REGISTERS) & chance.choice((-1, -2, -4, -4))
        if use == "-":
            value = (
                chance.choice((0, 0, 124, 125, 127))
                if name in ("base", "offset")
                else 0
            )
        elif kind == "x" and name == "src0" and chance.random() < 0.3:
            value = chance.choice(EXTENDING[encoding[0] == "9" :])
        elif kind == "s" and name.startswith("src") and chance.random() < 0.2:
            value = EXTENDING[0]
        elif kind == "x" and chance.random() < 0.5:
            value |= 256
        bits = put(int(high), int(low), value)
    for place, letter in zip(range(31, -1, -1), leading):
        bits = bits if letter == "x" else put(place, place, int(letter))
    top, bottom = map(int, opcode_bits.split(":"))
    bits = put(top, bottom, opcode)
    more = chance.getrandbits(32) & VALID_EXTENSION
    own = [bits >> 32 * word & 0xFFFFFFFF for word in range(int(words))]
    return [*own, more, *[PADDING] * SAMPLE_WORDS][:SAMPLE_WORDS]


def random_instructions(gpu: str) -> Iterator[list[int]]:
    (letter, family), chance = GPUS[gpu], random.Random(gpu)
    encodings = {
        row[1]: row for row in rows("encodings.txt") if family in row[0].split(",")
    }
    for name, opcode, _, uses, letters in rows("opcodes.txt"):
        for _ in range(TRIES_PER_OPCODE * (letter in letters)):
            yield random_instruction(
                chance, encodings[name], int(opcode), uses.split(",")
            )


def listing_of(samples: list[list[int]], gpu: str) -> str:
    """LLVM starts afresh at each one's label. Where it crashes, it goes on a little further."""
    source = "".join(
        f"try{n}: .long {', '.join(map(str, words))}\n"
        for n, words in enumerate(samples)
    )
    path = temporary_directory() / "random.o"
    options = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-filetype=obj"]
    succeed(llvm("mc"), *options, "-o", path, stdin=source)
    text, start = "", 0
    while start < len(samples):
        command = [
            *disassembly(path, gpu),
            f"--start-address={4 * SAMPLE_WORDS * start}",
        ]
        result = attempt(*command, LLVM_DISABLE_SYMBOLIZATION="1")
        if result.returncode == 0:
            return text + result.stdout
        whole = result.stdout.rpartition("\n\n")[0]
        text += whole + "\n"
        start += whole.count(">:\n") + LOST_IN_A_CRASH
    return text


class Decoding(unittest.TestCase):
    def agree(self, text: str, subject: str | Path, least: int) -> None:
        found = beside_llvm(text, subject)
        self.assertEqual(found["differences"], 0, "\n".join(found["examples"]))
        self.assertGreater(found["instructions"], least)

    def test_our_own_kernels(self) -> None:
        for gpu in ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1200"):
            with self.subTest(gpu):
                path = compiled(gpu, "-DSHORT")
                self.agree(listing(path, gpu), path, 300)

    def test_real_libraries(self) -> None:
        paths = [own for own in SAMPLES.glob("*co") if "gfx1250" not in own.name]
        if not paths:
            self.skipTest(f"needs real code objects in {SAMPLES}")
        for path in sorted(paths):
            with self.subTest(path.name):
                self.agree(listing(path, path.suffixes[0][1:]), path, 20)

    def test_every_opcode_with_random_operands(self) -> None:
        for gpu in GPUS:
            with self.subTest(gpu):
                samples = list(random_instructions(gpu))
                random.Random(gpu).shuffle(samples)
                self.agree(
                    LEFT_OUT.sub("", listing_of(samples, gpu)), gpu, len(samples) // 3
                )

    def test_a_difference_is_noticed(self) -> None:
        path = compiled("gfx942", "-DSHORT")
        for pattern, wrong in (
            (r"\ts_barrier", "\ts_sleep"),
            (r"\+0x\w+>", "+0x2>"),
            (r"v_mov_b32_e32 v\d+", "v_mov_b32_e32 v201"),
            (r"(: \w{8}) \w{8}", r"\1"),
        ):
            with self.subTest(wrong):
                text = re.sub(pattern, wrong, listing(path, "gfx942"), count=1)
                self.assertEqual(beside_llvm(text, path)["differences"], 1)
