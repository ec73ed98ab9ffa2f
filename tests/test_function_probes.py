"""The user's own probes in CPU functions, and `--calls` on functions that are not imported."""

import json
import signal
import sys
import unittest
import zlib
from pathlib import Path
from unittest import mock

from support import (
    LATCHPROF,
    Recorder,
    attached,
    calls,
    has_agent,
    latchprof,
    new_run,
    program,
    query,
    record,
    succeed,
    target,
    wait_for_quiet_agent,
    warnings,
)


def options(*probes):
    return ["-F", 0, *(word for probe in probes for word in ("-e", probe))]


def results(run):
    """For each probe and each of its actions, the value for each key."""
    sql = """select probe, action, key, case when action like 'min%' then min(value)
        when action like 'max%' then max(value) else sum(value) end from measures group by 1, 2, 3"""
    found = {}
    for probe, action, key, value in query(run, sql):
        found.setdefault(probe, {}).setdefault(action, {})[key] = value
    return found


def text(run):
    return " ".join(latchprof("report", run).stdout.split())


def code_of(process):
    """The mapping of its program's code, and a checksum of what that holds."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    [line] = [it for it in lines if it.endswith("/functions") and "x" in it.split()[1]]
    start, end = (int(it, 16) for it in line.split()[0].split("-"))
    with open(f"/proc/{process.pid}/mem", "rb") as memory:
        memory.seek(start)
        return line, zlib.crc32(memory.read(end - start))


class Case(unittest.TestCase):
    maxDiff = None

    def check(self, command, expected, *orders):
        """Each probe of `expected` gives, for its first action, that value or those by key."""
        run = record(*options(*expected), "--", command, stdin="\n".join(orders))
        found = {}
        for probe, actions in results(run).items():
            by_key = actions[probe.rpartition(" : ")[2].split()[0].rstrip(",")]
            found[probe] = by_key.get(None, by_key)
        self.assertEqual(found, expected)
        return run


class Values(Case):
    def test_c_s_arguments_results_conditions_and_callers(self):
        expected = {
            "fn step : count": 31,
            "fn step : count by arg1, ret": {"-1, 101": 10, "2, 201": 20, "0, 0": 1},
            "fn step : sum(arg0)": 35,
            "fn step if arg2 > 100 or arg1 == 0 : count": 11,
            "fn step : min(arg1)": -1,
            "fn half : sum(ret) by arg0": {"3": 1.5},
            "fn many : max(arg7) by arg6": {"7": -8},
            "fn make : sum(arg0)": 10,
            "fn old_style : sum(arg0)": 2.5,
            "fn is_huge if arg0 == 1152921504606846977 : count": 1,
            "fn is_huge if arg0 == -1 : count": 1,
            "fn right if thread > 0 : count by stack": {
                "steps < carry_out < obey < main": 20
            },
            "fn *ft in functions : count by function": {"left": 10},
            "fn nap : count": 0,
        }
        for flags in ["-O0"], ["-O2"], ["-O2", "-no-pie", "-fcf-protection"]:
            with self.subTest(flags):
                binary = program("functions.c", *flags)
                self.check(binary, expected, "steps 10", "values")
        self.check(program("functions.c", "-O2"), {"fn pack : sum(arg0)": 6}, "values")

    def test_cpp_with_exceptions(self):
        expected = {
            "fn solver::Grid::step : count by arg2": {"1": 10, "2": 10},
            "fn solver::twice : sum(ret) by function": {
                "solver::twice<int>": 4,
                "solver::twice<double>": 2.5,
            },
            "fn solver::name : sum(arg0)": 800,
            "fn solver::risk : count, time by caller": {
                "solver::guard at functions.cpp:21": 20
            },
            "fn solver::guard : sum(ret)": 600,
        }
        for level in "-O0", "-O2":
            with self.subTest(level):
                run = self.check(program("functions.cpp", level), expected)
                self.assertIn("no time and no result: 10.", warnings(run))

    def test_fortran_s_arguments_are_values_and_not_addresses(self):
        expected = {
            "fn mesh::refine : sum(arg2) by arg1, arg3": {
                "1, 2": 1,
                "2, 2": 1,
                "3, 2": 1,
            },
            "fn mesh::refine : sum(ret)": 3,
            "fn relax : sum(arg0)": 78,
        }
        for level in ["-O0"], ["-O2", "-fno-inline", "-fno-ipa-cp"]:
            with self.subTest(level):
                self.check(program("functions.f90", *level), expected)
        self.check(
            program("functions.f90", "-O0", "-g0"), {"fn relax : sum(arg0.i32)": 78}
        )

    def test_rust_with_a_panic(self):
        expected = {
            "fn functions::Grid::step : count by arg1": {
                "-1": 1,
                "2": 2,
                "7": 1,
                "0": 1,
            },
            "fn functions::Grid::step : sum(ret)": -1 + 1 + 3 + 10,
        }
        self.check(program("functions.rs"), expected)

    def test_recursion_and_tail_calls_count_their_time_once(self):
        probes = (
            "fn descend : time",
            "fn nap : time, hist(time)",
            "fn hop : sum(ret)",
            "fn forward : sum(ret)",
        )
        run = record(
            *options(*probes),
            "--",
            program("functions.c", "-O2"),
            stdin="descend 9\nhop 100",
        )
        descend, nap, hop, forward = map(results(run).get, probes)
        self.assertGreaterEqual(nap["time"][None], 100e6)
        self.assertTrue(1 <= descend["time"][None] / nap["time"][None] < 2, descend)
        self.assertEqual([hop, forward], [{"sum(ret)": {None: 5050}}] * 2)

    def test_a_value_with_no_type_is_flagged(self):
        run = self.check(
            program("functions.c", "-g0"),
            {"fn step : sum(arg0.i32)": 3, "fn hop : sum(arg0)": 6},
            "steps 1",
            "hop 4",
        )
        self.assertIn("hop has no debug information", warnings(run))


class Control(Case):
    def test_longjmp_threads_and_forks(self):
        expected = {
            "fn flee : count, time": 10,
            "fn left : count": 4 * 500 + 7,
            "fn right : count, time": 2 * (4 * 500 + 7),
        }
        run = self.check(
            program("functions.c", "-O2"), expected, "flee 10", "threads 500", "fork 7"
        )
        sql = "select sum(hits) from measures where probe like '%flee%' and action = 'time'"
        self.assertEqual(query(run, sql), [(5,)])

    def test_every_register_is_kept_for_a_caller_that_relies_on_it(self):
        for action, value in [
            ("count", 1000),
            ("sum(ret) by arg0", {"7": 1000}),
            ("sum(ret) by arg0, arg1", {"7, 7": 1000}),
        ]:
            self.check(program("kept_registers.c"), {f"fn one : {action}": value})

    def test_a_thread_s_first_hit_on_a_small_stack_or_called_by_libc(self):
        binary = program("functions.c", "-O2")
        self.check(binary, {"fn step : sum(arg2)": 200}, "coroutine 1024")
        self.check(binary, {"fn steps : sum(arg0.i64)": 4 * 3}, "threads 3")

    def test_an_attach_says_that_it_misses_a_brief_child(self):
        with (
            target(program("functions.c", "-O2")) as process,
            attached(process, *options("fn left : count")) as run,
        ):
            process.ask("fork 1")
        self.assertIn("starts during an attach", warnings(run))

    def test_a_library_that_is_loaded_and_unloaded_again_and_again(self):
        plugins = (
            program("functions.c", "-shared", "-fPIC", it) for it in ("-O0", "-O2")
        )
        names = '-DPLUGINS="{}","{}"'.format(*plugins)
        expected = {
            "fn left : count": 21,
            "fn right : count by caller, function": mock.ANY,
        }
        orders = (f"plugin {number}" for number in range(1, 7))
        run = self.check(program("functions.c", names, "-ldl"), expected, *orders)
        sql = "select split_part(key, ' ', 1), sum(value) from measures where key is not null group by 1"
        self.assertEqual(query(run, sql), [("steps", 42)])

    def test_calls_too_many_to_record_are_still_counted(self):
        binary, probe = (
            program("functions.c", "-O2"),
            "fn left : count, time, max(time)",
        )
        with (
            target(binary) as process,
            Recorder("-p", process.pid, *options(probe)) as recorder,
        ):
            recorder.expect("Attached")
            recorder.popen.send_signal(signal.SIGSTOP)
            process.ask("steps 1000000")
            recorder.popen.send_signal(signal.SIGCONT)
            recorder.popen.terminate()
            recorder.wait()
        self.assertEqual(results(recorder.run)[probe]["count"], {None: 1_000_000})
        self.assertRegex(
            text(recorder.run), "count partial time .* Calls of left that could not be"
        )

        compared = latchprof("compare", recorder.run, recorder.run)
        self.assertIn(
            "not compared: max(time)",
            " ".join((compared.stdout + compared.stderr).split()),
        )

    def test_calls_reaches_static_functions(self):
        run = record(
            "-F",
            0,
            "--calls",
            "left",
            "--calls",
            "ste?",
            "--",
            "env",
            program("functions.c", "-O2"),
            stdin="steps 5",
        )
        self.assertEqual(calls(run, "api_calls"), {"left": 5, "step": 15})
        self.assertEqual(warnings(run), "")


class Harmless(Case):
    EVERYTHING = "fn * in functions : count, time by function"

    def test_a_detach_restores_the_bytes_while_threads_run(self):
        for level in "-O0", "-O2":
            with self.subTest(level), target(program("functions.c", level)) as process:
                before = code_of(process)
                process.ask("spin")
                for _ in range(3):
                    with attached(process, *options(self.EVERYTHING)) as run:
                        process.ask("values")
                        self.assertNotEqual(code_of(process), before)
                    wait_for_quiet_agent(process)
                    self.assertEqual(code_of(process), before)
                    self.assertEqual(results(run)[self.EVERYTHING]["count"]["total"], 1)
                process.ask("rest")

    def test_a_dead_recorder_leaves_the_job_running_and_its_code_as_it_was(self):
        with target(program("functions.c", "-O2")) as process:
            before = code_of(process)
            process.ask("spin")
            with Recorder("-p", process.pid, *options(self.EVERYTHING)) as recorder:
                recorder.expect("Attached")
                process.send("descend 20")
            process.expect("done")
            wait_for_quiet_agent(process)
            self.assertEqual(code_of(process), before)
            process.ask("rest")

    def test_every_function_of_python_and_its_libraries(self):
        script = """if 1:
            import hashlib, json, os, threading
            def work(): hashlib.md5(json.dumps(sorted(map(str, range(500)))).encode())
            threads = [threading.Thread(target=work) for _ in range(3)]
            [it.start() for it in threads], [it.join() for it in threads]
            if os.fork() == 0: work(), os._exit(0)
            print(os.wait()[1], sum(os.getppid() > 0 for _ in range(77)))"""
        run, probe = new_run(), "fn * : count by function"
        result = latchprof(
            "record",
            "-o",
            run,
            *options(probe, "fn *alloc* : time"),
            "--",
            sys.executable,
            "-S",
            "-c",
            script,
        )
        self.assertEqual(
            (result.returncode, result.stdout), (0, "0 77\n"), result.stderr
        )
        self.assertEqual(results(run)[probe]["count"]["getppid"], 77)


class Messages(Case):
    def test_a_probe_with_no_place_says_why_before_the_job_is_touched(self):
        binary = program("functions.c", "-O2")
        causes = {
            "fn stpe : count": "Did you mean step?",
            "fn folded : count": "Every call of folded is inlined",
            "fn step in libnone : count": "no file of that name",
            "fn step : sum(arg3)": "it has only 3 parameters",
            "fn total : sum(arg0)": "not a number or a pointer",
            "fn nap : sum(ret)": "it returns nothing",
            "fn memcpy : count": "the loader chooses",
        }
        with target(binary) as process:
            for probe, cause in causes.items():
                run = new_run()
                result = latchprof("record", "-p", process.pid, "-o", run, "-e", probe)
                self.assertIn(cause, " ".join(result.stderr.split()))
                self.assertEqual((result.returncode, run.exists()), (1, False))
            self.assertFalse(has_agent(process.pid))
        result = latchprof(
            "record", "-o", new_run(), "-e", "fn stpe : count", "--", binary
        )
        self.assertEqual((result.returncode, result.stdout), (1, ""))

    def test_a_program_that_could_load_the_function_runs_and_then_fails(self):
        result = latchprof(
            "record",
            "-o",
            new_run(),
            "-e",
            "fn stpe : count",
            "--",
            "env",
            program("functions.c", "-O2"),
        )
        self.assertEqual((result.returncode, result.stdout.split()[-2]), (1, "ok"))
        self.assertIn("Did you mean step?", " ".join(result.stderr.split()))

    def test_a_slip_in_the_notation_has_its_column(self):
        result = latchprof("record", "-e", "fn step : cuont", "--", "true")
        self.assertEqual(result.returncode, 2)
        self.assertRegex(result.stderr, r"(?s)column 11.*count")

    def test_report_and_compare_show_the_results(self):
        probe, binary = "fn step : count by arg1", program("functions.c", "-O2")
        old, new = (
            record(*options(probe), "--", binary, stdin=f"steps {count}")
            for count in (10, 30)
        )
        self.assertRegex(text(old), f"{probe} count arg1 20 2 10 -1")
        compared = json.loads(
            succeed(LATCHPROF, "compare", old, new, "--format", "json").stdout
        )
        found = {
            it["key"]: (it["baseline"]["value"], it["against"][0]["value"])
            for it in compared["measures"]
        }
        self.assertEqual(found, {"2": (20, 60), "-1": (10, 30)})
