"""The low-level calls and the SDK, against real PAPI."""

import functools
import json
import re
import shlex
import shutil
import sys
import unittest

from papi_libraries import linked, need_perf_events, real_papi, sdk
from support import (
    DEPS,
    LATCHPROF,
    PROGRAMS,
    attempt,
    latchprof,
    succeed,
    target,
    temporary_directory,
    tool,
)

# What papi_calls.c touches between its reads.
FAULTS = "failures 0, faults 100 800 1803 20 5 5 0"


@functools.cache
def real_answers():
    return succeed(linked("papi_calls.c", real_papi())).stdout


def exported(prefix):
    symbols = succeed(tool("nm"), "-D", "--defined-only", prefix / "lib/libpapi.so")
    return {line.split()[-1] for line in symbols.stdout.splitlines()}


def compiled_output(source, prefix):
    directory = temporary_directory()
    (directory / "main.c").write_text(source)
    succeed(tool("cc"), f"-I{prefix}/include", "main.c", cwd=directory)
    return succeed(directory / "a.out").stdout.splitlines()


class SameAnswers(unittest.TestCase):
    maxDiff = None

    def assert_as_real(self, program, **settings):
        need_perf_events()
        result = succeed(program, **settings)
        self.assertEqual(result.stdout, real_answers())
        self.assertEqual(result.stdout.count(FAULTS), 3)
        # Only the wording of this message shows which library answered.
        self.assertRegex(result.stderr, "last: (No such event here|Invalid argument)")

    def test_preloaded(self):
        program = linked("papi_calls.c", real_papi())
        self.assert_as_real(program, LD_PRELOAD=f"{sdk()}/lib/libpapi.so")

    def test_found_first(self):
        program = linked("papi_calls.c", real_papi())
        self.assert_as_real(program, LD_LIBRARY_PATH=f"{sdk()}/lib")

    def test_built_with_pkg_config(self):
        prefix = temporary_directory() / "with space"
        succeed(LATCHPROF, "sdk", prefix)
        for package in "papi", "latchprof":
            query = tool("pkg-config"), "--cflags", "--libs", package
            flags = succeed(*query, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig").stdout
            source = PROGRAMS / "papi_calls.c", "-pthread", "-Wl,-z,now"
            succeed(tool("cc"), *source, *shlex.split(flags), cwd=prefix)
            self.assert_as_real(prefix / "a.out")

    def test_built_with_cmake(self):
        cmake, project = tool(DEPS / "cmake/bin/cmake"), temporary_directory()
        lines = ["cmake_minimum_required(VERSION 3.16)", "project(calls C)"]
        for package, version in ("PAPI", "6.0"), ("latchprof", ""):
            lines += [
                f"find_package({package} {version} REQUIRED)",
                f"add_executable(on_{package} {PROGRAMS}/papi_calls.c)",
                f"target_link_libraries(on_{package} {package}::{package} -pthread -Wl,-z,now)",
            ]
        (project / "CMakeLists.txt").write_text("\n".join(lines))
        succeed(cmake, "-B", "build", f"-DCMAKE_PREFIX_PATH={sdk()}", cwd=project)
        succeed(cmake, "--build", "build", cwd=project)
        self.assert_as_real(project / "build/on_PAPI")
        self.assert_as_real(project / "build/on_latchprof")

    def test_papis_own_tool_lists_the_same_presets(self):
        def presets(**settings):
            listing = succeed(real_papi() / "bin/papi_avail", **settings).stdout
            return re.findall(r"^PAPI_\w+ +0x\w+", listing, re.MULTILINE)

        ours = presets(LD_PRELOAD=f"{sdk()}/lib/libpapi.so")
        self.assertEqual(ours, presets())
        self.assertGreater(len(ours), 100)

    def test_fortran(self):
        need_perf_events()
        expected = "started T\nunknown T\nevents 2 perf::TASK-CLOCK\nPAPI_L1_DCM\n"
        for header, naming in [
            ("fpapi.h", "-funderscoring"),
            ("f77papi.h", "-fno-underscoring"),
            ("f90papi.h", "-fsecond-underscore"),
        ]:
            with self.subTest(header):
                flags = f'-DHEADER="{header}"', naming
                output = succeed(linked("papi_calls.F90", sdk(), *flags)).stdout
                self.assertEqual(output, expected + "faults  30 T\nended T\n")


class SameInterface(unittest.TestCase):
    maxDiff = None

    def test_every_function_is_exported(self):
        real = {name for name in exported(real_papi()) if name.startswith("PAPI_")}
        self.assertEqual(real - exported(sdk()), set())

    def test_fortran_functions_have_four_spellings(self):
        ours = exported(sdk())
        names = {name.rstrip("_") for name in ours if name.startswith("papif_")}
        # As many as papi_fwrappers.c compiles in PAPI 7.2.
        self.assertEqual(len(names), 73)
        for name in names:
            self.assertLessEqual({name, f"{name}_", f"{name}__", name.upper()}, ours)

    def assert_same_values(self, expressions):
        shown = (f'printf("{one} %lld\\n", (long long)({one}));' for one in expressions)
        source = "#include <papi.h>\n#include <stddef.h>\n#include <stdio.h>\n"
        source += "int main(void) {\n" + "\n".join(shown) + "\n}"
        real = compiled_output(source, real_papi())
        self.assertEqual(compiled_output(source, sdk()), real)

    def preprocessed(self, *options):
        header = real_papi() / "include/papi.h"
        return succeed(tool("cc"), "-E", *options, header).stdout

    def test_constants(self):
        macros = re.findall(r"#define (PAPIF?_\w+) ", self.preprocessed("-dM"))
        enums = re.findall(r"enum\s*{(.*?)}", self.preprocessed("-P"), re.DOTALL)
        members = re.findall(r"\bPAPI_\w+", " ".join(enums))
        names = [name for name in macros + members if not name.endswith("_idx")]
        self.assertGreater(len(names), 400)
        self.assert_same_values(names)

    def test_structs(self):
        pattern = r"typedef (?:struct|union)[^{;]*{([^{}]*)} (PAPI_\w+);"
        expressions = []
        for body, name in re.findall(pattern, self.preprocessed("-P")):
            fields = re.findall(r"\b([A-Za-z_]\w*)(?:\s*\[\w+\])*;", body)
            expressions += [f"offsetof({name}, {field})" for field in fields]
            expressions.append(f"sizeof({name})")
        self.assertGreater(len(expressions), 150)
        self.assert_same_values(expressions)

    def test_the_headers_are_clean_in_other_dialects(self):
        directory = temporary_directory()
        strict = "-fsyntax-only", "-Wall", "-Werror", f"-I{sdk()}/include"
        (directory / "a.c").write_text("#include <papi.h>\n")
        succeed(tool("cc"), "-std=c99", "-pedantic", *strict, directory / "a.c")
        succeed(tool("c++"), "-xc++", "-pedantic", *strict, directory / "a.c")
        (directory / "a.f").write_text("      INCLUDE 'f77papi.h'\n      END\n")
        fortran = tool(DEPS / "gfortran/bin/gfortran")
        succeed(fortran, "-fsyntax-only", f"-I{sdk()}/include", directory / "a.f")


class Hazards(unittest.TestCase):
    def assert_prints(self, situation, expected):
        need_perf_events()
        program = linked("papi_hazards.c", real_papi())
        result = attempt(program, situation, LD_PRELOAD=f"{sdk()}/lib/libpapi.so")
        self.assertEqual((result.stdout, result.returncode), (expected, 0))

    def test_an_unprivileged_user_counts_exactly(self):
        self.assert_prints("unprivileged", "faults 2000 mapped 1\n")

    def test_counts_are_exact_without_locked_memory(self):
        with open("/proc/sys/kernel/perf_event_paranoid") as setting:
            if int(setting.read()) < 0:
                self.skipTest("this kernel does not limit the memory of counters")
        self.assert_prints("no-locked-memory", "faults 2000 mapped 0\n")

    def test_threads_give_their_counters_back(self):
        self.assert_prints("threads", "kept 0 0 counted 1\n")

    def test_a_child_counts_for_itself_and_leaves_its_parent_counting(self):
        self.assert_prints("children", "child 0 parent 50\n" * 2)

    def test_an_exit_handler_can_still_count(self):
        self.assert_prints("exit", "faults 60\n")

    def test_shutdown_frees_all_and_allows_a_new_start(self):
        self.assert_prints("restart", "kept 0 set -11 faults 70\n")

    def test_nothing_falls_through_to_real_papi(self):
        self.assert_prints("not-implemented", "-19 -19 -19 1\n")


class Sdk(unittest.TestCase):
    def test_json_lists_all_that_was_written(self):
        directory = temporary_directory() / "new/sdk"
        result = succeed(LATCHPROF, "sdk", directory, "--format", "json")
        listing = json.loads(result.stdout)
        self.assertEqual((listing["schema"], listing["warnings"]), (1, []))
        written = {str(path) for path in directory.rglob("*") if path.is_file()}
        self.assertEqual(set(listing["files"]), written)
        for version in "6.0", "7.0", "7.1", "7.2", "7.3":
            self.assertIn(f"{directory}/lib/libpapi.so.{version}", written)

    def test_a_program_that_was_built_for_7_3_is_served(self):
        script = "import ctypes, sys; papi = ctypes.CDLL(sys.argv[1]); "
        script += "print(hex(papi.PAPI_library_init(0x07030000)))"
        result = succeed(sys.executable, "-c", script, sdk() / "lib/libpapi.so")
        self.assertEqual(result.stdout, "0x7030000\n")

    def test_writing_it_again_does_not_disturb_a_job(self):
        library = sdk() / "lib/libpapi.so"
        with target(linked("papi_reader.c", sdk()), "io:::write_bytes") as job:
            before = library.stat().st_ino
            succeed(LATCHPROF, "sdk", sdk())
            self.assertNotEqual(library.stat().st_ino, before)
            self.assertEqual(job.ask("read"), "0")

    def test_a_real_papi_is_left_alone(self):
        for name in "include/papi.h", "lib/libpapi.so", "lib/libpapi.so.7.2":
            directory = temporary_directory()
            (directory / name).parent.mkdir()
            shutil.copy(real_papi() / name, directory / name, follow_symlinks=False)
            result = latchprof("sdk", directory)
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"{name} is not latchprof's", result.stderr)
            self.assertEqual(len(list(directory.rglob("*"))), 2)

    def test_a_file_is_no_directory(self):
        result = latchprof("sdk", LATCHPROF)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write", result.stderr)
