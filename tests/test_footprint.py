"""Which processes get the agent, what it takes from them, and when it gets out of their way."""

import os
import re
import signal
import unittest

from support import (
    LATCHPROF,
    SCRATCH,
    Recorder,
    attached,
    calls,
    has_agent,
    latchprof,
    mock_hip,
    new_run,
    parts,
    program,
    record,
    report,
    status_field,
    succeed,
    target,
    temporary_directory,
    thread_names,
    tool,
    wait_for_quiet_agent,
    wait_until,
    warnings,
)

TRACED = "--calls", "getppid"
MAX_LEFT_KB = 16 << 10


def touchy():
    return program("touchy.c", "-DNOTHING_TO_TRACE")


class Entering(unittest.TestCase):
    def test_a_process_with_nothing_to_trace_is_only_sampled(self):
        for options in [(), ("--calls", "cblas_*")]:
            with target(touchy()) as process:
                with attached(process, *options) as run:
                    process.ask("spin 100")
                    self.assertEqual(len(thread_names(process.pid)), 1)
                self.assertFalse(has_agent(process.pid))
            self.assertEqual(report(run)["functions"][0]["name"], "carry_out")
            expected = "^--calls 'cblas_.' matched no .*$" if options else "^$"
            self.assertRegex(warnings(run), expected)

    def test_it_is_entered_once_it_loads_a_runtime(self):
        loader = program("loader.c", "-ldl", "-DNOTHING_TO_TRACE")
        with target(loader, mock_hip()[1]) as process, attached(process) as run:
            self.assertFalse(has_agent(process.pid))
            wait_until(lambda: process.ask("hooked") == "1", "it is traced")
            process.ask("work 3")
        self.assertEqual(calls(run, "kernels"), {"mock": 3})
        self.assertIn("first GPU work may be missing", warnings(run))

    def test_a_launch_starts_no_thread_where_no_pattern_matches(self):
        script = "grep Threads /proc/self/status"
        said = succeed(
            LATCHPROF,
            "record",
            "-o",
            new_run(),
            "--calls",
            "cblas_*",
            "--",
            "sh",
            "-c",
            script,
        )
        self.assertEqual(said.stdout.split(), ["Threads:", "1"])


class NothingStays(unittest.TestCase):
    def test_little_address_space_and_no_thread_is_left(self):
        large_stacks = "sh", "-c", 'ulimit -s 262144; exec "$0"'
        for wrapper, order in [
            ((), "nothing"),
            ((), "thread"),
            (large_stacks, "nothing"),
        ]:
            with (
                self.subTest(wrapper=wrapper, order=order),
                target(*wrapper, touchy()) as process,
            ):
                process.ask(order)
                before = [
                    int(status_field(process.pid, key)) for key in ("VmSize", "Threads")
                ]
                # The other thread is borrowed if this one is running.
                process.send("spin 300")
                for _ in range(3):
                    with attached(process, *TRACED) as run:
                        pass
                process.expect("done")
                wait_for_quiet_agent(process)
                self.assertTrue(has_agent(process.pid), warnings(run))
                self.assertLessEqual(
                    int(status_field(process.pid, "VmSize")), before[0] + MAX_LEFT_KB
                )
                self.assertEqual(int(status_field(process.pid, "Threads")), before[1])

    def test_a_job_near_its_limit_keeps_its_room_and_is_traced(self):
        with target(touchy()) as process:
            process.ask("limit 1000")
            with attached(process, *TRACED) as run:
                process.ask("call 50")
                process.ask("map 960")
        self.assertEqual(calls(run, "api_calls"), {"getppid": 50})

    def test_so_does_one_that_is_launched(self):
        limited = "sh", "-c", 'ulimit -v 1024000; exec "$0"', touchy()
        run = record(*TRACED, "--", *limited, stdin="call 50\nmap 960\n")
        self.assertGreaterEqual(calls(run, "api_calls")["getppid"], 50)

    def test_a_job_with_no_room_is_left_alone(self):
        with target(touchy()) as process:
            process.ask("limit 12")
            with attached(process, *TRACED) as run:
                pass
            self.assertFalse(has_agent(process.pid))
        self.assertIn("ulimit -v", warnings(run))


class SteppingAside(unittest.TestCase):
    def alone(self, order):
        """What the order gives with no recorder. Namespaces need privileges on some machines."""
        with target(touchy()) as process:
            return process.ask(order)

    def test_calls_that_need_one_thread_work_during_an_attach(self):
        for order in ["unshare", "setns", "sandbox"]:
            with self.subTest(order):
                with target(touchy()) as process, attached(process, *TRACED) as run:
                    process.ask("call 4")
                    self.assertEqual(process.ask(order), self.alone(order))
                self.assertEqual(calls(run, "api_calls"), {"getppid": 4})
                self.assertIn("the agent left", warnings(run))

    def test_and_in_a_launch(self):
        for order in ["unshare", "setns", "sandbox"]:
            with self.subTest(order):
                command = LATCHPROF, "record", "-o", new_run(), *TRACED, "--", touchy()
                said = succeed(*command, stdin=f"{order}\n").stdout
                self.assertIn(f"done {self.alone(order)}\nok", said)


class Launching(unittest.TestCase):
    def test_the_agent_calls_no_wrapper_of_a_preloaded_library(self):
        record("--", "true")
        [agent] = (SCRATCH / "cache/latchprof").glob("*agent*.so")
        symbols = succeed(tool("readelf"), "-W", "--dyn-syms", agent).stdout
        imported = set(re.findall(r"FUNC +GLOBAL +DEFAULT +UND (\w+)", symbols))
        self.assertLessEqual({"close", "mmap", "pthread_create", "strlen"}, imported)
        directory = temporary_directory()
        wrapped = sorted(imported - {"calloc", "free", "dlsym"})
        (directory / "wrapped.h").write_text(
            "".join(f"WRAP({name})\n" for name in wrapped)
        )
        wrappers = program("late_wrappers.c", "-shared", "-fPIC", f"-I{directory}")
        script = f'LD_PRELOAD="{wrappers} $LD_PRELOAD" exec "$0"'
        run = record(
            "--calls", "getppid", "--", "sh", "-c", script, touchy(), stdin="call 5\n"
        )
        self.assertGreaterEqual(calls(run, "api_calls")["getppid"], 5)

    def test_a_stopped_recorder_holds_up_no_new_process(self):
        script = 'echo ready; read go; for i in $(seq 20); do echo call 3 | "$0" >/dev/null; done; echo finished'
        with Recorder(
            "--calls", "getppid", "--", "sh", "-c", script, touchy()
        ) as recorder:
            recorder.expect("ready")
            os.kill(recorder.pid, signal.SIGSTOP)
            recorder.send("go")
            # If each waited even 5 s for an answer, this would time out.
            recorder.expect("finished")
            os.kill(recorder.pid, signal.SIGCONT)
            recorder.wait()
        self.assertGreaterEqual(calls(recorder.run, "api_calls")["getppid"], 60)
        pids = [part["pid"] for part in parts(recorder.run)]
        self.assertEqual(len(pids), len(set(pids)))

    def test_a_forked_child_does_not_join_inside_a_signal_handler(self):
        run = record(*TRACED, "--", touchy(), stdin="thread\n" + "fork\n" * 10)
        self.assertEqual(calls(run, "api_calls"), {"getppid": 70})
        self.assertGreaterEqual(report(run)["lost_events"], 200)

    def test_the_summary_says_when_the_program_died_of_a_signal(self):
        result = latchprof("record", "-o", new_run(), "--", touchy(), stdin="crash\n")
        self.assertEqual(result.returncode, 128 + signal.SIGSEGV)
        self.assertIn("died of SIGSEGV", " ".join(result.stderr.split()))
