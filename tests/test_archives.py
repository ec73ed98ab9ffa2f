"""`inspect` and `instrument` on kpack archives, split libraries and OpenMP's offload binaries."""

from __future__ import annotations

import functools
import json
import random
import re
import unittest
from pathlib import Path

import kpack
import test_containers as containers
from rewritten import llvm, rewritten, verdicts
from support import (
    DEPS,
    LATCHPROF,
    PROGRAMS,
    ROOT,
    TESTBED,
    latchprof,
    program,
    record,
    report,
    succeed,
    temporary_directory,
    tool,
)
from test_containers import GPUS, HIPCC, PREFIX, SYMBOLS, built, instrument, kernels

LIBRARY = "stage/lib/libblas.so.5"
SECOND = "in_second_unit"
SCHEMES = ("none", "zstd-per-kernel")
FIRST_UNIT = sorted((gpu, symbol) for gpu in GPUS for symbol in SYMBOLS)
BOTH_UNITS = sorted(FIRST_UNIT + [(gpu, SECOND) for gpu in GPUS])
OPENMP_LINKS = {"pie": ["-pie"], "fixed": ["-no-pie"], "lld": ["-pie", "-fuse-ld=lld"]}


@functools.cache
def second_unit() -> Path:
    flags = [f"--offload-arch={gpu}" for gpu in GPUS]
    return program("second_unit.hip", "-c", "-fPIC", *flags)


@functools.cache
def code(unit: int, gpu: str) -> bytes:
    if unit == 0:
        return built(gpu).read_bytes()
    bundle = containers.bundle_of(second_unit())
    return containers.unbundled(bundle, PREFIX + gpu).read_bytes()


def contents(*gpus: str) -> kpack.Contents:
    return {(f"{LIBRARY}#{u}", gpu): code(u, gpu) for u in (0, 1) for gpu in gpus}


@functools.cache
def archive(scheme: str) -> Path:
    return kpack.write(temporary_directory() / "blas.kpack", contents(*GPUS), scheme)


@functools.cache
def whole_library() -> Path:
    path = temporary_directory() / "libblas.so"
    succeed(HIPCC, built("unlinked"), second_unit(), "-shared", "-o", path)
    return path


def installed(*gpus: str) -> Path:
    """A split library, beside an archive for each of `gpus` that has another library's code too."""
    root = temporary_directory()
    for gpu in gpus:
        other = {(f"{LIBRARY}0#0", gpu): code(1, gpu)}
        kpack.write(root / f".kpack/blas_lib_{gpu}.kpack", other | contents(gpu))
    search_path = "../.kpack/blas_lib_@GFXARCH@.kpack"
    return kpack.split(whole_library(), root / "lib/libblas.so", LIBRARY, search_path)


def in_file(data: bytes) -> Path:
    path = temporary_directory() / "file"
    path.write_bytes(data)
    return path


def confirmed(original: bytes, new: bytes) -> int:
    """How many rewritten kernels the checker finds."""
    (verdict,) = verdicts(in_file(original), in_file(new))
    assert verdict["faults"] == [], verdict
    return int(verdict["confirmed"])


class Kpack(unittest.TestCase):
    def test_an_archive_has_the_figures_of_its_code_objects(self) -> None:
        for scheme in SCHEMES:
            self.assertEqual(kernels(archive(scheme)), BOTH_UNITS)
            for row in containers.inspected(archive(scheme), "-k", "lds")["kernels"]:
                wanted = containers.figures()[row["target"], row["symbol"]]
                self.assertEqual({key: row[key] for key in wanted}, wanted)

    def test_only_the_chosen_code_of_an_archive_changes(self) -> None:
        for scheme in SCHEMES:
            path, _ = rewritten(archive(scheme), "blocks", "--arch", "gfx942")
            (old_table, old), (table, new) = map(kpack.read, (archive(scheme), path))
            for key in ("format_version", "group_name", "gfx_arches"):
                self.assertEqual(table[key], old_table[key])
            self.assertEqual(table["compression_scheme"], scheme)
            changed = {key for key in old if old[key] != new[key]}
            self.assertEqual(changed, set(contents("gfx942")))
            self.assertEqual(sum(confirmed(old[key], new[key]) for key in changed), 5)

    def test_a_split_library_leads_to_its_own_code(self) -> None:
        library = installed(*GPUS)
        link = temporary_directory() / "link.so"
        link.symlink_to(library)
        for path in (library, link):
            self.assertEqual(kernels(path), BOTH_UNITS)
        self.assertEqual({gpu for gpu, _ in kernels(installed("gfx942"))}, {"gfx942"})

    def test_archives_are_found_by_rocm_s_variables(self) -> None:
        library = installed("gfx942")
        other = kpack.write(temporary_directory() / "a.kpack", contents("gfx1100"))
        for variable, path, gpus in (
            ("ROCM_KPACK_PATH", other, ["gfx1100"]),
            ("ROCM_KPACK_PATH_PREFIX", other, GPUS),
            ("ROCM_KPACK_PATH_PREFIX", archive("none"), GPUS),
        ):
            command = [LATCHPROF, "inspect", library, "--format", "json"]
            rows = json.loads(succeed(*command, **{variable: str(path)}).stdout)
            found = sorted((row["target"], row["symbol"]) for row in rows["kernels"])
            self.assertEqual(found, [pair for pair in BOTH_UNITS if pair[0] in gpus])

    def test_without_its_archives_it_says_where_they_would_be(self) -> None:
        library = installed()
        for result in (
            latchprof("inspect", library),
            instrument(library, library.with_name("out")),
        ):
            self.assertEqual(result.returncode, 1)
            self.assertIn(
                f"{library.parent}/../.kpack/blas_lib_gfx*.kpack", result.stderr
            )

    def test_a_split_library_s_copy_runs_without_archives(self) -> None:
        copy, _ = rewritten(installed(*GPUS), "blocks")
        self.assertEqual(kernels(copy), BOTH_UNITS)
        containers.Programs().executed("library", copy)
        loader = program(
            "calls_second_unit.c", str(copy), "-Wl,--allow-shlib-undefined"
        )
        run = record("-F", 0, "--", TESTBED, loader)
        (block,) = report(run)["blocks"]
        self.assertEqual((block["kernel"], block["waves"]), (SECOND, 1))


@functools.cache
def openmp(kind: str) -> Path:
    path = temporary_directory() / kind
    flags = OPENMP_LINKS.get(kind, ["-c"])
    succeed(ROOT / "testbed/ompcc", PROGRAMS / "two_regions.c", *flags, "-o", path)
    return path


def packager(*arguments: str | Path) -> None:
    succeed(tool(DEPS / "clang/bin/clang-offload-packager"), *arguments)


@functools.cache
def packaged() -> Path:
    """An image for NVIDIA between the two for AMD."""
    images = [f"file={built(gpu)},triple=amdgcn-amd-amdhsa,arch={gpu}" for gpu in GPUS]
    foreign = in_file(b"Code for another vendor")
    images.insert(1, f"file={foreign},triple=nvptx64-nvidia-cuda,arch=sm_90")
    path = temporary_directory() / "packaged"
    packager(*(f"--image={image},kind=openmp" for image in images), "-o", path)
    return path


def listed(path: Path) -> list[str]:
    """The lines in which llvm-objdump describes the images."""
    text = succeed(llvm("objdump"), "--offloading", path).stdout
    return re.findall(r"(?m)^(?:kind|arch|triple|producer) +(.*)", text)


def extracted(path: Path, gpu: str) -> bytes:
    image = temporary_directory() / "image"
    packager(path, f"--image=file={image},arch={gpu}")
    return image.read_bytes()


class OpenMp(unittest.TestCase):
    def test_a_program_has_the_kernels_that_llvm_extracts(self) -> None:
        image = in_file(extracted(openmp("pie"), "gfx942"))
        symbols = re.findall(r"(\S+)\.kd\n", succeed(llvm("nm"), "-D", image).stdout)
        self.assertEqual(len(symbols), 2)
        counts = containers.instruction_counts(image, "gfx942")
        rows = containers.inspected(openmp("pie"))["kernels"]
        found = {row["symbol"]: row["instructions"] for row in rows}
        self.assertEqual(found, {symbol: counts[symbol] for symbol in symbols})

    def test_a_program_s_copy_runs_its_probes(self) -> None:
        def executed(path: Path) -> int:
            counts = temporary_directory() / "counts"
            # This libomptarget finds no GPU on later releases.
            settings = {"TESTBED_ROCM": "6.3", "TESTBED_COUNTS": str(counts)}
            result = succeed(TESTBED, path, **settings)
            self.assertEqual(int(result.stdout), sum(3 * i + 1 for i in range(128)))
            lines = counts.read_text().splitlines()
            return sum(json.loads(line)["executed"] for line in lines)

        without = executed(openmp("pie"))
        for kind in OPENMP_LINKS:
            with self.subTest(kind):
                copy, count = rewritten(openmp(kind), "blocks")
                self.assertEqual((count, listed(copy)), (2, listed(openmp(kind))))
                images = [extracted(path, "gfx942") for path in (openmp(kind), copy)]
                self.assertEqual(confirmed(*images), 2)
                self.assertGreater(executed(copy), without)

    def test_an_offload_binary_keeps_its_other_images(self) -> None:
        self.assertEqual(kernels(packaged()), FIRST_UNIT)
        copy, _ = rewritten(packaged(), "lanes")
        self.assertEqual(listed(copy), listed(packaged()))
        self.assertEqual(extracted(copy, "sm_90"), b"Code for another vendor")
        for gpu in GPUS:
            self.assertEqual(confirmed(code(0, gpu), extracted(copy, gpu)), 4)

    def test_an_object_file_is_read_if_its_images_are_linked(self) -> None:
        path = temporary_directory() / "embedded.o"
        embed = ["-Xclang", f"-fembed-offload-object={packaged()}"]
        clang = tool(DEPS / "clang/bin/clang-19")
        succeed(clang, "-c", "-xc", "/dev/null", *embed, "-o", path)
        self.assertEqual(kernels(path), FIRST_UNIT)
        self.assertIn("not linked yet", instrument(path, path.with_name("out")).stderr)
        self.assertIn("llvm ir", listed(openmp("object")))
        result = latchprof("inspect", openmp("object"))
        self.assertEqual(result.returncode, 1)
        self.assertIn("is LLVM bitcode", result.stderr)


class Damage(unittest.TestCase):
    def test_it_ends_in_a_result_or_a_message(self) -> None:
        for path in (*map(archive, SCHEMES), packaged(), openmp("pie")):
            copies = containers.damaged(path.read_bytes(), random.Random(path.name))
            for _, (how, content) in zip(range(32), copies):
                with self.subTest(path.name, how=how):
                    containers.Damage().check(content)

    def test_a_damaged_archive_of_a_library_is_named(self) -> None:
        library = installed("gfx942")
        (path,) = library.parents[1].glob(".kpack/*")
        path.write_bytes(path.read_bytes()[:-9])
        result = latchprof("inspect", library)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "gfx942.kpack: it is damaged: its table")
