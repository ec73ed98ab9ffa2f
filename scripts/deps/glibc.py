"""Let a binary that was built against glibc 2.38 or later load on Debian 12's 2.36.

Such a binary mostly differs in calling C23's `strtol` and `scanf`, which also accept binary
literals, and a faster `fmod`. Each import is pointed at the older function. No code changes.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

OLDEST_SUPPORTED = (2, 36)
C23_PREFIX = b"__isoc23_"

SHT_DYNSYM = 11
SHT_GNU_VERNEED = 0x6FFFFFFE
SHT_GNU_VERSYM = 0x6FFFFFFF
VER_NDX_GLOBAL = 1
SYMBOL_BYTES = 24


class Section(NamedTuple):
    """The start of an `Elf64_Shdr`."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Vernaux(NamedTuple):
    """An `Elf64_Vernaux`: one version that a binary needs of one library."""

    hash: int
    flags: int
    other: int
    name: int
    next: int


VERNAUX = struct.Struct("<IHHII")


def lower_requirement(path: Path) -> None:
    """Edit `path` in place, if it is an x86-64 binary that asks for too new a glibc."""
    with path.open("rb") as start:
        header = start.read(20)
    if header[:4] == b"\x7fELF" and header[18:] == b"\x3e\0":
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
            lower(image)


def lower(image: mmap.mmap) -> None:
    (table,) = struct.unpack_from("<Q", image, 0x28)
    entry_bytes, count = struct.unpack_from("<HH", image, 0x3A)
    sections = [
        Section(*struct.unpack_from("<IIQQQQI", image, table + entry_bytes * index))
        for index in range(count)
    ]
    by_type = {section.type: section for section in sections}
    if SHT_GNU_VERNEED not in by_type:
        return
    symbols = by_type[SHT_DYNSYM]
    strings = sections[symbols.link].offset

    def text(offset: int) -> bytes:
        return image[strings + offset : image.find(b"\0", strings + offset)]

    dropped = set()
    for needs in needs_by_library(image, by_type[SHT_GNU_VERNEED].offset):
        kept = [need for need in needs.values() if not is_too_new(text(need.name))]
        for place, need in needs.items():
            if need not in kept:
                # An entry cannot be removed in place, so it repeats one that the library meets.
                repeat = need._replace(hash=kept[0].hash, name=kept[0].name)
                VERNAUX.pack_into(image, place, *repeat)
                dropped.add(need.other)

    for index in range(symbols.size // SYMBOL_BYTES):
        version_place = by_type[SHT_GNU_VERSYM].offset + 2 * index
        if struct.unpack_from("<H", image, version_place)[0] in dropped:
            struct.pack_into("<H", image, version_place, VER_NDX_GLOBAL)
            name_place = symbols.offset + SYMBOL_BYTES * index
            (name,) = struct.unpack_from("<I", image, name_place)
            if text(name).startswith(C23_PREFIX):
                struct.pack_into("<I", image, name_place, name + len(C23_PREFIX))


def needs_by_library(image: mmap.mmap, place: int) -> Iterator[dict[int, Vernaux]]:
    """For each `Elf64_Verneed` of the list at `place`, its versions by their place in the file."""
    while True:
        _, count, _, first, following = struct.unpack_from("<HHIII", image, place)
        needs = {}
        need_place = place + first
        for _ in range(count):
            needs[need_place] = Vernaux(*VERNAUX.unpack_from(image, need_place))
            need_place += needs[need_place].next
        yield needs
        if following == 0:
            return
        place += following


def is_too_new(version: bytes) -> bool:
    family, _, number = version.partition(b"_")
    if family != b"GLIBC" or not number[:1].isdigit():
        return False
    return tuple(map(int, number.split(b".")))[:2] > OLDEST_SUPPORTED
