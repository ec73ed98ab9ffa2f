"""ROCm's kpack archives and split libraries, as the documentation of rocm-kpack lays them out."""

from __future__ import annotations

import io
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from rewritten import llvm
from support import DEPS, succeed, temporary_directory, tool

# For each `library#unit` and GPU, its code object.
Contents = dict[tuple[str, str], bytes]


def packed(value: Any) -> bytes:
    """MessagePack, in its widest forms."""
    if isinstance(value, int):
        return struct.pack(">BQ", 0xCF, value)
    if isinstance(value, str):
        return struct.pack(">BI", 0xDB, len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack(">BI", 0xDD, len(value)) + b"".join(map(packed, value))
    pairs = (packed(key) + packed(inner) for key, inner in value.items())
    return struct.pack(">BI", 0xDF, len(value)) + b"".join(pairs)


def unpacked(source: BinaryIO) -> Any:
    """The kinds of value that `packed` writes, in any of their forms."""
    first = source.read(1)[0]
    short = [(0, 128, int), (0x80, 16, dict), (0x90, 16, list), (0xA0, 32, str)]
    wide = {0xCC + n: (int, 1 << n) for n in range(4)}
    wide |= {0xD9 + n: (str, 1 << n) for n in range(3)}
    wide |= {0xDC: (list, 2), 0xDD: (list, 4), 0xDE: (dict, 2), 0xDF: (dict, 4)}
    if first in wide:
        kind, width = wide[first]
        count = int.from_bytes(source.read(width), "big")
    else:
        ((kind, count),) = [
            (k, first - at) for at, n, k in short if 0 <= first - at < n
        ]
    if kind is str:
        return source.read(count).decode()
    if kind is list:
        return [unpacked(source) for _ in range(count)]
    if kind is dict:
        return {unpacked(source): unpacked(source) for _ in range(count)}
    return count


def zstd(data: bytes, *options: str) -> bytes:
    source, result = (temporary_directory() / name for name in ("in", "out"))
    source.write_bytes(data)
    succeed(tool(DEPS / "clang/bin/zstd"), *options, source, "-o", result)
    return result.read_bytes()


def write(path: Path, contents: Contents, scheme: str = "zstd-per-kernel") -> Path:
    toc: dict[str, Any] = {}
    for ordinal, ((binary, gpu), code) in enumerate(contents.items()):
        entry = {"type": "hsaco", "ordinal": ordinal, "original_size": len(code)}
        toc.setdefault(binary, {})[gpu] = entry
    table: dict[str, Any] = {
        "format_version": 1,
        "group_name": "blas",
        "gfx_arches": sorted({gpu for _, gpu in contents}),
        "toc": toc,
        "compression_scheme": scheme,
    }
    if scheme == "none":
        blob, table["blobs"] = b"", []
        for code in contents.values():
            table["blobs"].append({"offset": 64 + len(blob), "size": len(code)})
            blob += code
    else:
        frames = [zstd(code) for code in contents.values()]
        blob = struct.pack("<I", len(frames))
        blob += b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
        table |= {"zstd_offset": 64, "zstd_size": len(blob)}
    header = struct.pack("<4sIQ", b"KPAK", 1, 64 + len(blob)).ljust(64, b"\0")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + blob + packed(table))
    return path


def read(path: Path) -> tuple[Any, Contents]:
    """The table of contents, and the code, whose stated sizes have to be right."""
    whole = path.read_bytes()
    magic, version, table_at = struct.unpack_from("<4sIQ", whole)
    assert (magic, version) == (b"KPAK", 1)
    table = unpacked(io.BytesIO(whole[table_at:]))
    if table["compression_scheme"] == "none":
        blobs = [whole[blob["offset"] :][: blob["size"]] for blob in table["blobs"]]
    else:
        frames = io.BytesIO(whole[table["zstd_offset"] :][: table["zstd_size"]])

        def word() -> int:
            return int.from_bytes(frames.read(4), "little")

        blobs = [zstd(frames.read(word()), "-d") for _ in range(word())]
        assert not frames.read()
    contents = {}
    for binary, gpus in table["toc"].items():
        for gpu, entry in gpus.items():
            contents[binary, gpu] = blobs[entry["ordinal"]]
            assert len(contents[binary, gpu]) == entry["original_size"]
    return table, contents


def place_of(host: Path, section: str) -> slice:
    listed = succeed(llvm("readelf"), "-SW", host).stdout
    found = re.search(rf" {re.escape(section)} +\w+ +\w+ (\w+) (\w+)", listed)
    assert found
    return slice(int(found[1], 16), int(found[1], 16) + int(found[2], 16))


def split(host: Path, out: Path, name: str, search_path: str) -> Path:
    """A copy of `host` that has no GPU code, and refers to archives for it."""
    whole = bytearray(host.read_bytes())
    code, wrappers = place_of(host, ".hip_fatbin"), place_of(host, ".hipFatBinSegment")
    whole[code] = bytes(code.stop - code.start)
    for unit, at in enumerate(range(wrappers.start, wrappers.stop, 24)):
        struct.pack_into("<I", whole, at, 0x4B504948)
        struct.pack_into("<I", whole, at + 16, unit)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(whole)
    reference = temporary_directory() / "reference"
    reference.write_bytes(
        packed({"kpack_search_paths": [search_path], "kernel_name": name})
    )
    succeed(llvm("objcopy"), f"--add-section=.rocm_kpack_ref={reference}", out)
    return out
