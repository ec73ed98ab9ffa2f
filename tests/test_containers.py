"""`inspect` and `instrument` on each kind of file that holds GPU code, whole or damaged."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import random
import re
import shutil
import struct
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewritten import LINE, SAMPLES, compiled, listing, llvm, rewritten, verdicts
from support import (
    DEPS,
    LATCHPROF,
    PROGRAMS,
    ROOT,
    TESTBED,
    Result,
    Word,
    latchprof,
    succeed,
    temporary_directory,
    tool,
)

HIPCC = ROOT / "testbed/hipcc"
# In the order in which clang compiles them.
GPUS = ("gfx1100", "gfx942")
PREFIX = "hipv4-amdgcn-amd-amdhsa--"
SCALE = "_ZN6shapes5scaleILi3EEEvPi"
SYMBOLS = (SCALE, "in_lds", "in_registers", "in_scratch")
LINKS = {
    "pie": ["-pie"],
    "fixed": ["-no-pie"],
    "stripped": ["-pie", "-s"],
    "lld": ["-pie", "-fuse-ld=lld"],
    "library": ["-shared"],
}
# Runs the library's `main`.
CALLER = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())"


@functools.cache
def compilation() -> tuple[Path, str]:
    """The host's object file, and the compiler's remarks on its kernels."""
    path = temporary_directory() / "unlinked"
    flags = [f"--offload-arch={gpu}" for gpu in GPUS]
    flags += ["-c", "-fPIC", "-Rpass-analysis=kernel-resource-usage"]
    return path, succeed(HIPCC, *flags, PROGRAMS / "contained.hip", "-o", path).stderr


def bundler(*arguments: Word) -> str:
    command = tool(DEPS / "clang/bin/clang-offload-bundler")
    return succeed(command, "--type=o", *arguments).stdout


def entries(bundle: Path) -> list[str]:
    return sorted(bundler("--list", f"--input={bundle}").split())


def unbundled(bundle: Path, entry: str) -> Path:
    path = temporary_directory() / "entry"
    bundler("--unbundle", f"--input={bundle}", f"--targets={entry}", f"--output={path}")
    return path


def unpacked(frame: bytes) -> Path:
    path = temporary_directory() / "plain.zst"
    path.write_bytes(frame)
    succeed(tool(DEPS / "clang/bin/zstd"), "-d", path)
    return path.with_suffix("")


def bundle_of(host: Path) -> Path:
    path = temporary_directory() / "bundle"
    option = f"--dump-section=.hip_fatbin={path}"
    succeed(llvm("objcopy"), option, host, path.with_name("rest"))
    return path


@functools.cache
def built(kind: str) -> Path:
    """The same kernels in one of `LINKS`, in a bundle, or bare for one of `GPUS`."""
    unlinked, path = compilation()[0], temporary_directory() / kind
    if kind == "unlinked":
        return unlinked
    if kind == "plain":
        return bundle_of(unlinked)
    if kind in GPUS:
        return unbundled(built("plain"), PREFIX + kind)
    if kind == "compressed":
        names = ["host-x86_64-unknown-linux", *(PREFIX + gpu for gpu in GPUS)]
        inputs = [f"--input={own}" for own in (os.devnull, *map(built, GPUS))]
        targets = f"--targets={','.join(names)}"
        bundler("--compress", targets, *inputs, f"--output={path}")
    else:
        succeed(HIPCC, unlinked, *LINKS[kind], "-o", path)
    return path


def instruction_counts(path: Path, gpu: str) -> dict[str, int]:
    """What llvm-objdump finds within each function's symbol."""
    addresses = [int(own[1], 16) for own in LINE.findall(listing(path, gpu))]
    table = succeed(llvm("nm"), "--print-size", path).stdout
    return {
        symbol: sum(0 <= own - int(start, 16) < int(size, 16) for own in addresses)
        for start, size, symbol in re.findall(r"(\w+) (\w+) [TW] (\S+)", table)
    }


@functools.cache
def figures() -> dict[tuple[str, str], dict[str, int]]:
    """What LLVM says of each kernel, by GPU and symbol."""
    remarks = iter(compilation()[1].split("Function Name: ")[1:])
    found = {}
    for gpu in GPUS:
        counts = instruction_counts(built(gpu), gpu)
        for _, text in zip(SYMBOLS, remarks):
            pairs = re.findall(r"remark: +([\w ]+?)(?: \[\S+\])?: (\d+)", text)
            symbol, said = text.split()[0], {key: int(own) for key, own in pairs}
            vgprs, agprs = said["VGPRs"], said.get("AGPRs", 0)
            found[gpu, symbol] = {
                # As in the metadata's count, AGPRs follow from the next multiple of 4.
                "vgprs": (vgprs + 3) // 4 * 4 + agprs if agprs else vgprs,
                "agprs": agprs,
                "sgprs": said["SGPRs"],
                "lds_bytes": said["LDS Size"],
                "scratch_bytes": said["ScratchSize"],
                "waves_per_simd": said["Occupancy"],
                "instructions": counts[symbol],
            }
    return found


def inspected(path: Path, *options: str) -> Any:
    command = [LATCHPROF, "inspect", path, "--format", "json"]
    return json.loads(succeed(*command, *options).stdout)


def kernels(path: Path, *options: str) -> list[tuple[str, str]]:
    rows = inspected(path, *options)["kernels"]
    return sorted((own["target"], own["symbol"]) for own in rows)


def instrument(path: Path, out: Path, *options: str) -> Result:
    return latchprof("instrument", path, "--probe", "blocks", "-o", out, *options)


def copy(path: Path) -> Path:
    """In a directory of its own."""
    return Path(shutil.copy(path, temporary_directory()))


class Inspect(unittest.TestCase):
    def test_figures_are_llvms_in_every_kind_of_file(self) -> None:
        for kind in (*GPUS, "plain", "compressed", "unlinked", *LINKS):
            with self.subTest(kind):
                gpus = [kind] if kind in GPUS else GPUS
                found = inspected(built(kind))
                self.assertEqual((found["schema"], found["warnings"]), (1, []))
                self.assertEqual(len(found["kernels"]), len(gpus) * len(SYMBOLS))
                rows = {(own["target"], own["symbol"]): own for own in found["kernels"]}
                for key in ((gpu, symbol) for gpu in gpus for symbol in SYMBOLS):
                    wanted = figures()[key]
                    own = {name: rows[key][name] for name in wanted}
                    self.assertEqual(own, wanted, key)

    def test_names_are_demangled(self) -> None:
        for own in inspected(built("gfx942"))["kernels"]:
            wanted = succeed(llvm("cxxfilt"), own["symbol"]).stdout.strip()
            self.assertEqual(own["name"], wanted)

    def test_choosing_kernels(self) -> None:
        for pattern, symbols in (
            ("lds|scratch", ["in_lds", "in_scratch"]),
            ("shapes::scale<3>", [SCALE]),
            ("^_ZN6shapes", [SCALE]),
        ):
            with self.subTest(pattern):
                wanted = [(gpu, symbol) for gpu in GPUS for symbol in symbols]
                self.assertEqual(kernels(built("pie"), "-k", pattern), wanted)

    def test_choosing_a_gpu(self) -> None:
        for gpu in GPUS:
            wanted = [(gpu, symbol) for symbol in SYMBOLS]
            self.assertEqual(kernels(built("pie"), "--arch", gpu), wanted)
            both = kernels(built("pie"), "--arch", gpu, "-k", "lds")
            self.assertEqual(both, [(gpu, "in_lds")])

    def test_an_empty_choice_is_explained(self) -> None:
        for options, reason in (
            (["--arch", "gfx90a"], "only for: gfx1100, gfx942"),
            (["-k", "absent"], "matches -k"),
        ):
            with self.subTest(options):
                found = inspected(built("pie"), *options)
                self.assertEqual(found["kernels"], [])
                self.assertIn(reason, found["warnings"][0])

    def test_a_real_library(self) -> None:
        path = SAMPLES / "jax_prng.host.so"
        if not path.exists():
            self.skipTest(f"needs {path}")
        for own in (path, rewritten(path, "blocks")[0]):
            # Clang 19 cannot read the header of version 3.
            whole = bundle_of(own).read_bytes()
            (size,) = struct.unpack_from("<Q", whole, 8)
            bundle = unpacked(whole[32:size])
            gpus = set(re.findall(r"gfx\w+", " ".join(entries(bundle))))
            self.assertEqual({gpu for gpu, _ in kernels(own)}, gpus)
            for gpu in GPUS:
                table = succeed(llvm("nm"), "-D", unbundled(bundle, PREFIX + gpu))
                symbols = sorted(re.findall(r"(\S+)\.kd\n", table.stdout))
                wanted = [(gpu, symbol) for symbol in symbols]
                self.assertEqual(kernels(own, "--arch", gpu), wanted)


class Bundles(unittest.TestCase):
    def confirmed(self, bundle: Path, gpu: str) -> int:
        """How many rewritten kernels the checker finds in what clang unbundles."""
        (verdict,) = verdicts(built(gpu), unbundled(bundle, PREFIX + gpu))
        self.assertEqual(verdict["faults"], [])
        return int(verdict["confirmed"])

    def test_clang_unbundles_them(self) -> None:
        for kind, magic in (("plain", b"__CLANG_OFFLOAD"), ("compressed", b"CCOB")):
            with self.subTest(kind):
                path, _ = rewritten(built(kind), "blocks")
                self.assertTrue(path.read_bytes().startswith(magic))
                self.assertEqual(entries(path), entries(built(kind)))
                for gpu in GPUS:
                    self.assertEqual(self.confirmed(path, gpu), len(SYMBOLS))

    def test_the_section_of_a_program_holds_the_new_one(self) -> None:
        bundle = bundle_of(rewritten(built("pie"), "blocks")[0])
        self.assertEqual(self.confirmed(bundle, "gfx942"), len(SYMBOLS))

    def test_the_header_of_a_compressed_one(self) -> None:
        whole = rewritten(built("compressed"), "blocks")[0].read_bytes()
        header = struct.Struct("<8sII8s")
        start, size, plain_size, digest = header.unpack_from(whole)
        self.assertEqual(start, built("compressed").read_bytes()[:8])
        plain = unpacked(whole[header.size :]).read_bytes()
        self.assertEqual((size, plain_size), (len(whole), len(plain)))
        self.assertEqual(digest, hashlib.md5(plain).digest()[:8])

    def test_only_what_is_chosen_changes(self) -> None:
        options = ("--arch", "gfx942", "-k", "in_lds")
        path, count = rewritten(built("plain"), "blocks", *options)
        self.assertEqual((count, self.confirmed(path, "gfx942")), (1, 1))
        other = unbundled(path, PREFIX + "gfx1100")
        self.assertEqual(other.read_bytes(), built("gfx1100").read_bytes())


class Programs(unittest.TestCase):
    def executed(self, kind: str, path: Path, gpu: str = "gfx942") -> int:
        """Checks the output, and returns how many instructions the GPU executed."""
        counts = temporary_directory() / "counts"
        caller = [sys.executable, "-c", CALLER] * (kind == "library")
        result = succeed(
            TESTBED, *caller, path, TESTBED_GFX=gpu, TESTBED_COUNTS=str(counts)
        )
        first = [3 * i + (3 * i % 100) ** 2 for i in range(64)]
        wanted = [own + first[63 - i] + i % 2 * i for i, own in enumerate(first)]
        self.assertEqual([int(own) for own in result.stdout.split()], wanted)
        lines = counts.read_text().splitlines()
        return sum(json.loads(line)["executed"] for line in lines)

    def test_a_copy_runs_its_probes_and_gives_the_same_output(self) -> None:
        for gpu, kinds in (("gfx942", list(LINKS)), ("gfx1100", ["pie"])):
            without = self.executed("pie", built("pie"), gpu)
            for kind in kinds:
                with self.subTest(kind, gpu=gpu):
                    path, _ = rewritten(built(kind), "blocks")
                    self.assertGreater(self.executed(kind, path, gpu), without)


class Files(unittest.TestCase):
    def refused(self, result: Result, reason: str) -> None:
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn(reason, result.stderr)

    def refused_to_write(self, path: Path, reason: str, *options: str) -> None:
        """Neither a new file nor over an old one."""
        directory = temporary_directory()
        old = directory / "old"
        old.write_text("kept")
        for out in (old, directory / "new"):
            self.refused(instrument(path, out, *options), reason)
        self.assertEqual(list(directory.iterdir()), [old])
        self.assertEqual(old.read_text(), "kept")

    def test_the_input_is_not_changed(self) -> None:
        for kind in ("gfx942", "plain", "compressed", "pie"):
            with self.subTest(kind):
                path = copy(built(kind))
                inspected(path)
                rewritten(path, "memory")
                self.assertEqual(path.read_bytes(), built(kind).read_bytes())
                self.assertEqual(list(path.parent.iterdir()), [path])

    def test_the_input_is_refused_as_the_output(self) -> None:
        path = copy(built("pie"))
        link = path.with_name("link")
        link.symlink_to(path)
        for source, out in ((path, path), (path, link), (link, path)):
            self.refused(instrument(source, out), "would change the input")
        self.assertEqual(path.read_bytes(), built("pie").read_bytes())

    def test_an_old_output_is_replaced_and_not_written_through(self) -> None:
        path = copy(built("pie"))
        out = path.with_name("out")
        out.hardlink_to(path)
        self.assertEqual(instrument(path, out).returncode, 0)
        self.assertEqual(path.read_bytes(), built("pie").read_bytes())
        fresh, _ = rewritten(built("pie"), "blocks")
        self.assertEqual(out.read_bytes(), fresh.read_bytes())

    def test_outputs_that_cannot_be_written(self) -> None:
        directory = temporary_directory()
        self.refused(instrument(built("pie"), directory), "not a plain file")
        self.refused(instrument(built("pie"), directory / "no/out"), "cannot write")
        self.assertEqual(list(directory.iterdir()), [])

    def test_instrumenting_twice(self) -> None:
        for kind in ("gfx942", "plain", "compressed", "pie"):
            with self.subTest(kind):
                path, _ = rewritten(built(kind), "blocks")
                self.refused_to_write(path, "has probes already")
                self.assertEqual(kernels(path), kernels(built(kind)))

    def test_nothing_to_instrument(self) -> None:
        self.refused_to_write(built("unlinked"), "not linked yet")
        self.refused_to_write(built("pie"), "matches -k", "-k", "absent")
        self.refused_to_write(built("pie"), "no code for gfx90a", "--arch", "gfx90a")

    def test_no_kernel_that_can_be_probed(self) -> None:
        path = compiled("gfx906")
        out = temporary_directory() / "out"
        for form in ("text", "json"):
            result = instrument(path, out, "--format", form)
            self.assertEqual((result.returncode, list(out.parent.iterdir())), (1, []))
            self.assertRegex(result.stderr, "no kernel could be probed.*are not known")
        rows = json.loads(result.stdout)["kernels"]
        self.assertEqual({row["status"] for row in rows}, {"skipped"})

    def test_code_is_chosen_by_its_features(self) -> None:
        path = temporary_directory() / "both"
        flags = [f"--offload-arch=gfx942:xnack{sign}" for sign in "+-"]
        succeed(HIPCC, *flags, PROGRAMS / "contained.hip", "-o", path)
        self.assertEqual(len(kernels(path, "--arch", "gfx942")), 2 * len(SYMBOLS))
        self.assertEqual(len(kernels(path, "--arch", "gfx942:xnack-")), len(SYMBOLS))

    def test_inputs_without_gpu_code(self) -> None:
        empty = temporary_directory() / "empty"
        empty.touch()
        for path, reason in (
            (Path(tool("true")), "no HIP or OpenMP code"),
            (PROGRAMS / "contained.hip", "not a HIP or OpenMP"),
            (empty, "not a HIP or OpenMP"),
            (empty.parent, "not a plain file"),
            (empty.with_name("absent"), "No such file"),
        ):
            with self.subTest(path.name):
                self.refused(latchprof("inspect", path), reason)
                self.refused_to_write(path, reason)


def damaged(whole: bytes, chance: random.Random) -> Iterator[tuple[str, bytes]]:
    """Endless copies, each with what was done to it. Most tables are near the ends."""
    size = len(whole)
    while True:
        cut = chance.randrange(size)
        yield f"cut at {cut}", whole[:cut]
        for low, high in ((0, 256), (0, size), (size - 1024, size)):
            at = chance.randrange(low, high) // 4 * 4
            new = chance.choice([bytes(8), b"\xff" * 8, chance.randbytes(2)])
            yield f"{new.hex()} at {at}", whole[:at] + new + whole[at + len(new) :]


class Damage(unittest.TestCase):
    def test_it_ends_in_a_result_or_a_message(self) -> None:
        for kind in ("gfx942", "plain", "compressed", "pie"):
            copies = damaged(built(kind).read_bytes(), random.Random(kind))
            for _, (how, content) in zip(range(40), copies):
                with self.subTest(kind, how=how):
                    self.check(content)

    def check(self, content: bytes) -> None:
        path = temporary_directory() / "damaged"
        path.write_bytes(content)
        out = path.with_name("out")
        shown = latchprof("inspect", path, "--format", "json")
        written = instrument(path, out, "--format", "json")
        for result in (shown, written):
            self.assertIn(result.returncode, (0, 1), result.stderr)
            self.assertNotIn("panicked", result.stderr)
            if result.returncode and "no kernel could be probed" not in result.stderr:
                self.assertEqual(result.stdout, "")
                self.assertIn(str(path), result.stderr)
            else:
                self.assertEqual(json.loads(result.stdout)["schema"], 1)
        left = {path} if written.returncode else {path, out}
        self.assertEqual(set(path.parent.iterdir()), left)
        if not written.returncode:
            self.assertEqual(kernels(out), kernels(path))
