"""Library calls, traced by rebinding imports."""

import functools
import re
import unittest
from collections.abc import Iterable
from pathlib import Path

from support import (
    DEPS,
    TESTBED,
    Process,
    attached,
    calls,
    latchprof,
    measured,
    new_run,
    program,
    query,
    record,
    report,
    target,
    tool,
    wait_for_quiet_agent,
    warnings,
)

WANTED = "--calls", "lib_*"
LINKINGS = {
    "lazy": ("-Wl,-z,lazy,-z,noseparate-code",),
    "read-only": ("-Wl,-z,now,-z,relro", "-fno-plt"),
    "fixed address": ("-fno-pie", "-no-pie", "-fno-omit-frame-pointer"),
}


@functools.cache
def callee() -> str:
    return str(program("callee.cpp", "-shared", "-fPIC"))


def caller(linking: str = "lazy") -> Path:
    return program("caller.cpp", callee(), *LINKINGS[linking])


def tables(process: Process, *files: Path | str) -> list[tuple[str, bytes]]:
    """The protection and contents of each page that the files have mapped."""
    found = []
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, access, *_, path = line.split()
            if path in map(str, files):
                start, end = (int(own, 16) for own in span.split("-"))
                memory.seek(start)
                found += [(access, memory.read(4096)) for _ in range(start, end, 4096)]
    return found


class PassingThrough(unittest.TestCase):
    def both_ways(self, linking: str, *orders: str) -> list[Path]:
        with target(caller(linking)) as process, attached(process, *WANTED) as run:
            for order in orders:
                process.ask(order)
        return [run, record(*WANTED, "--", caller(linking), stdin="\n".join(orders))]

    def test_values_of_every_kind_and_escapes(self) -> None:
        twice = ["many", "variadic", "large", "pair", "extended", "errno", "jump"]
        has_avx = " avx " in Path("/proc/cpuinfo").read_text()
        expected = {f"lib_{name}": 2 for name in twice + ["vector"] * has_avx}
        expected |= {"lib_add": 2 + 1 + 8 * 500, "lib_call": 2}
        for linking in LINKINGS:
            orders = "threads 500", "values", "escapes", "coroutines", "compare"
            for run in self.both_ways(linking, *orders):
                with self.subTest(linking):
                    found = calls(run, "api_calls")
                    compared = found.pop("lib_compared", None)
                    self.assertEqual(found, expected)
                    self.assertIn("not seen to return", warnings(run))
                    self.assertTrue(compared or "lib_compared" in warnings(run))

    def test_everything_can_be_asked_for_and_the_unsafe_is_named(self) -> None:
        orders = "values\nescapes\ncoroutines\ncompare\nfork 3"
        run = record("--calls", "*", "--", caller(), stdin=orders)
        self.assertEqual(calls(run, "api_calls")["lib_add"], 2 + 1 + 3)
        self.assertEqual(calls(run, "api_calls")["fgets"], 6)
        self.assertRegex(warnings(run), r"_setjmp.*swapcontext.* return twice")

    def test_a_recursion_takes_its_time_once(self) -> None:
        run = record(*WANTED, "--", caller(), stdin="deep 300")
        self.assertEqual(calls(run, "api_calls")["lib_deep"], 301)
        own, outermost = query(
            run,
            "select sum(duration_ns - coalesce(nested_ns, 0)), max(duration_ns) from api_calls",
        )[0]
        self.assertEqual(own, outermost)

    @measured
    def test_samples_inside_a_traced_call_keep_their_callers(self) -> None:
        run = record(*WANTED, "--", caller(), stdin="burn 150")
        samples = {
            row["name"]: row["total_samples"] for row in report(run)["functions"]
        }
        self.assertGreater(samples["lib_burn"], 30)
        self.assertGreaterEqual(samples["burn_in_library"], samples["lib_burn"])
        [(burnt_ns,)] = query(run, "select duration_ns from api_calls")
        self.assertGreater(burnt_ns, 149e6)


class Bindings(unittest.TestCase):
    def test_a_detach_leaves_every_byte_and_protection_as_it_was(self) -> None:
        for linking in "lazy", "read-only":
            with self.subTest(linking), target(caller(linking)) as process:
                process.ask("add 1")
                before = tables(process, caller(linking), callee())
                for count in 5, 7:
                    with attached(process, *WANTED) as run:
                        process.ask(f"add {count}")
                        during = tables(process, caller(linking), callee())
                    wait_for_quiet_agent(process)
                    after = tables(process, caller(linking), callee())
                    self.assertTrue(before == after != during)
                    self.assertEqual(calls(run, "api_calls"), {"lib_add": count})
                with attached(process) as run:
                    process.ask("values")
                self.assertEqual(calls(run, "api_calls"), {})

    def test_a_call_may_outlast_its_recording(self) -> None:
        with target(caller()) as process:
            with attached(process, *WANTED):
                process.ask("wait")
            with attached(process, *WANTED) as run:
                self.assertEqual(process.ask("return"), "99")
                process.ask("add 2")
        self.assertEqual(calls(run, "api_calls"), {"lib_add": 2})

    def test_libraries_that_come_and_go(self) -> None:
        plugin = program("caller.cpp", callee(), "-shared", "-fPIC", "-DLIBRARY")
        with (
            target(caller(), PLUGIN=str(plugin)) as process,
            attached(process, "--calls", "none", "--calls", "lib_a[c-e]?") as run,
        ):
            for _ in range(20):
                process.ask("plugin 3")
        self.assertEqual(calls(run, "api_calls"), {"lib_add": 60})

    def test_only_a_pattern_that_matches_in_no_process_is_pointed_out(self) -> None:
        patterns = [*WANTED, "--calls", "lib_ad"]
        script = f"true; echo add 2 | {caller()}"
        run = record(*patterns, "--", "sh", "-c", script)
        self.assertEqual(calls(run, "api_calls")["lib_add"], 2)
        self.assertIn("--calls 'lib_ad' matched no function", warnings(run))
        self.assertNotIn("'lib_*'", warnings(run))

    def test_a_list_in_one_pattern_is_wrong_usage(self) -> None:
        result = latchprof("record", "--calls", "a*,b*", "--", "true")
        self.assertEqual(result.returncode, 2)
        self.assertIn("Repeat --calls", result.stderr)


class KnownLibraries(unittest.TestCase):
    def test_hsa_inside_hip_is_not_counted_twice(self) -> None:
        run = record("--", TESTBED, program("gpu.hip"), stdin="launch 1\ncopy 4096")
        found = calls(run, "api_calls")
        self.assertEqual(found["hsa_init"], 1)
        self.assertNotIn("hsa_signal_load_relaxed", found)
        [(nested_ns, inner_ns)] = query(
            run,
            """select any_value(a.nested_ns), sum(b.duration_ns - coalesce(b.nested_ns, 0))
            from api_calls a join api_calls b using (thread)
            where a.name = 'hipMalloc' and b.name like 'hsa%'
            and b.start_ns between a.start_ns and a.start_ns + a.duration_ns""",
        )
        self.assertGreater(inner_ns, 0)
        self.assertEqual(nested_ns, inner_ns)

    def test_people_get_their_own_calls_first_and_programs_all_by_total(self) -> None:
        run = record("--", TESTBED, program("gpu.hip"), stdin="launch 1\ncopy 4096")
        rows = query(
            run,
            """select name, sum(duration_ns) total from api_calls group by name
            order by total - coalesce(sum(nested_ns), 0) desc, total desc, name""",
        )
        by_total = [name for name, _ in sorted(rows, key=lambda r: (-r[1], r[0]))]
        shown = [name for name in by_total if name.startswith("hip")]
        shown += [name for name, _ in rows if not name.startswith("hip")]
        self.assertNotEqual(shown, by_total)

        def order(form: str, start: str) -> list[str]:
            text = latchprof("report", run, "--format", form, "--top", 999).stdout
            words = re.findall(r"\w+", text[text.index(start) :])
            # Text shortens the longer names.
            return short(dict.fromkeys(word for word in words if word in by_total))

        def short(names: Iterable[str]) -> list[str]:
            return [name for name in names if len(name) <= 24]

        self.assertEqual(order("text", "API calls:"), short(shown))
        self.assertEqual(order("html", ">call</button>"), short(shown))
        self.assertEqual(order("csv", "api_call"), short(by_total))
        self.assertEqual(list(calls(run, "api_calls")), by_total)

    def test_rccl_and_nccl_by_name(self) -> None:
        rename = "-Dlib_add=ncclAllReduce"
        library = program("callee.cpp", "-shared", "-fPIC", rename)
        run = record(
            "--", program("caller.cpp", str(library), rename), stdin="add 4\nvalues"
        )
        self.assertEqual(calls(run, "api_calls"), {"ncclAllReduce": 4 + 2})

    def test_open_mpi(self) -> None:
        home = DEPS / "libmpi"
        mpirun = tool(home / "bin/mpirun")
        flags = f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lmpi"
        options = "--allow-run-as-root", "--oversubscribe", "-n", 2
        run = record("--", mpirun, *options, program("collectives.c", *flags))
        once = ["Init", "Comm_rank", "Comm_size", "Sendrecv", "Finalize"]
        expected = {f"MPI_{name}": 2 for name in once} | {"MPI_Allreduce": 40}
        self.assertEqual(calls(run, "api_calls"), expected)


class Entangled(unittest.TestCase):
    def assert_ends_well(self, pattern: str, *command: str | Path) -> None:
        result = latchprof(
            "record", "-o", new_run(), "--calls", pattern, "--", *command
        )
        self.assertEqual((result.returncode, result.stdout), (0, "ok\n"))

    def test_a_shell_that_has_its_own_getenv_forks(self) -> None:
        self.assert_ends_well("str*", tool("bash"), "-c", "echo $(echo ok)")

    def test_a_signal_handler_calls_while_a_forked_child_joins(self) -> None:
        self.assert_ends_well("get*", program("entangled.c"), "signals")

    def test_a_program_ends_with_its_last_thread(self) -> None:
        self.assert_ends_well("puts", program("entangled.c"), "last-thread")
