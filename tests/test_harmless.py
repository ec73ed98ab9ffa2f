"""Attaching never harms the target, which checks itself and has to end well in every test."""

import os
import signal
import time
import unittest
from pathlib import Path

from support import (
    SCRATCH,
    Process,
    Recorder,
    attached,
    calls,
    latchprof,
    missing,
    mock_hip,
    new_run,
    parts,
    program,
    record,
    report,
    status_field,
    succeed,
    target,
    tool,
    wait_for_quiet_agent,
    wait_until,
    warnings,
)

CYCLES = int(os.environ.get("LATCHPROF_CYCLES", "40"))


def hammer() -> Path:
    if " avx " not in Path("/proc/cpuinfo").read_text():
        missing("a processor with AVX")
    return program("hammer.c", "-frounding-math", "-lm")


def enter(process: Process, frequency: int = 0) -> None:
    """One brief attach, which has to get into the process."""
    run = record("-p", process.pid, "-d", "5ms", "-F", frequency)
    [root] = [part for part in parts(run) if part["pid"] == process.pid]
    assert root["gpu_traced"], root["warnings"]


def resources(process: Process) -> dict[str, int]:
    wait_for_quiet_agent(process)
    directory = Path(f"/proc/{process.pid}")
    return {
        "threads": len(list((directory / "task").iterdir())),
        "descriptors": len(list((directory / "fd").iterdir())),
        "mappings": len((directory / "maps").read_text().splitlines()),
        "virtual_kb": int(status_field(process.pid, "VmSize")),
        "resident_kb": int(status_field(process.pid, "VmRSS")),
    }


class RunningTargets(unittest.TestCase):
    def test_a_program_that_unmaps_a_range_twice_takes_nothing_of_ours(self) -> None:
        with target(program("unmaps_twice.c")) as process:
            for _ in range(2):
                with attached(process):
                    self.assertEqual(process.ask("unmap"), "0")
                wait_for_quiet_agent(process)

    def test_many_cycles_change_no_result_and_leak_nothing(self) -> None:
        with target(hammer()) as process:
            for _ in range(5):
                enter(process)
            before = resources(process)
            for cycle in range(CYCLES):
                enter(process, frequency=0 if cycle % 8 else 999)
            after = resources(process)
        if "LATCHPROF_CYCLES" in os.environ:
            print(f"\nbefore: {before}\nafter:  {after}")
        # The target's own heaps breathe a little.
        slack = {"virtual_kb": 1024, "resident_kb": 1024}
        for name, value in after.items():
            self.assertLessEqual(value, before[name] + slack.get(name, 0), name)

    def test_the_first_attach_is_safe_too(self) -> None:
        for _ in range(10):
            with target(hammer()) as process:
                enter(process)

    def test_no_signal_is_lost(self) -> None:
        for _ in range(3):
            with target(hammer(), "signals") as process:
                for _ in range(5):
                    enter(process)

    def test_stopping_and_continuing_it_during_an_attach(self) -> None:
        for _ in range(5):
            with target(hammer()) as process:
                with Recorder("-p", process.pid, "-d", "5ms", "-F", 0) as recorder:
                    while recorder.popen.poll() is None:
                        for number in [signal.SIGSTOP, signal.SIGCONT]:
                            process.popen.send_signal(number)
                            time.sleep(0.0003)
                enter(process)

    def test_children_forked_during_an_attach_are_sound(self) -> None:
        for _ in range(5):
            with target(program("forker.c", "-ldl")) as process:
                for _ in range(3):
                    enter(process)


class SleepingTargets(unittest.TestCase):
    def test_blocked_calls_carry_on(self) -> None:
        for call in ["poll", "select", "epoll_wait", "read", "nanosleep 1"]:
            with self.subTest(call), target(program("sleeper.c")) as process:
                process.send(call)
                process.expect("blocking")
                wait_until(
                    lambda: status_field(process.pid, "State") == "S", "it sleeps"
                )
                enter(process)
                enter(process)
                process.send(" nothing")
                process.expect("done")

    def test_a_forked_child_is_sampled_unless_children_are_left_out(self) -> None:
        with target(program("sleeper.c")) as process:
            for options, count in [([], 2), (["--no-children"], 1)]:
                with attached(process, *options) as run:
                    process.ask("fork 100")
                self.assertEqual(len(parts(run)), count)

    def test_sampling_goes_on_after_an_exec_and_the_gap_in_tracing_is_reported(
        self,
    ) -> None:
        with target(program("sleeper.c")) as process:
            for frequency in [0, 999]:
                with attached(process, "-F", frequency) as run:
                    process.send("exec")
                    process.expect("ready")
                    process.ask("burn 100")
                    wait_until(lambda: "replaced" in warnings(run), "it is noticed")
                self.assertIn("replaced its program", warnings(run))
        self.assertEqual(report(run)["functions"][0]["name"], "carry_out")

    def test_a_second_recorder_samples_and_leaves_the_first_alone(self) -> None:
        with target(*mock_hip()) as process, attached(process) as first:
            with attached(process) as second:
                process.ask("work 3")
            process.ask("work 4")
        self.assertEqual(calls(first, "kernels"), {"mock": 7})
        self.assertIn("another latchprof is recording it", warnings(second))

    def test_recorders_that_start_together_do_no_harm(self) -> None:
        for _ in range(5):
            with target(hammer()) as process:
                options = ["-p", str(process.pid), "-d", "20ms"]
                with Recorder(*options) as one, Recorder(*options) as other:
                    one.wait()
                    other.wait()
                enter(process)


class TargetsThatCannotBeEntered(unittest.TestCase):
    def assert_only_sampled(self, process: Process, reason: str) -> None:
        pid = process.output.split()[1]
        with Recorder("-p", pid) as recorder:
            recorder.expect("Attached")
            os.kill(int(pid), signal.SIGCONT)
            process.ask("burn 100")
            recorder.send("")
            self.assertIn(reason, " ".join(recorder.wait().split()))
        self.assertIn(reason, warnings(recorder.run))
        self.assertEqual(report(recorder.run)["functions"][0]["name"], "carry_out")

    def test_stopped(self) -> None:
        with target(program("sleeper.c")) as process:
            process.popen.send_signal(signal.SIGSTOP)
            wait_until(
                lambda: status_field(process.pid, "State") == "T", "it has stopped"
            )
            record("-p", process.pid, "-d", "5ms")
            self.assertEqual(status_field(process.pid, "State"), "T")
            self.assert_only_sampled(process, "kill -CONT")

    def test_static(self) -> None:
        with target(program("sleeper.c", "-static")) as process:
            self.assert_only_sampled(process, "static")

    def test_sandboxed(self) -> None:
        with target(program("deny.c"), "ptrace", program("sleeper.c")) as process:
            self.assert_only_sampled(process, "seccomp")

    def test_already_traced(self) -> None:
        with target(program("traced.c"), program("sleeper.c")) as process:
            self.assert_only_sampled(
                process, f"process {process.pid} is already tracing it"
            )

    def test_ended(self) -> None:
        with Process("true") as process:
            wait_until(
                lambda: status_field(process.pid, "State") == "Z", "it has ended"
            )
            run = new_run()
            result = latchprof("record", "-o", run, "-p", process.pid)
        self.assertEqual(result.returncode, 1)
        self.assertIn("has ended", result.stderr)
        self.assertFalse(run.exists())


class AgentLibrary(unittest.TestCase):
    def test_it_cannot_abort_and_has_no_thread_local_segment(self) -> None:
        record("--", "true")
        [agent] = (SCRATCH / "cache/latchprof").glob("*.so")
        description = succeed(
            tool("readelf"), "-W", "-l", "-d", "--dyn-syms", agent
        ).stdout
        self.assertIn("pthread_create", description)
        self.assertNotRegex(description, r"\babort\b|\bTLS\b|libgcc_s|\bmalloc\b")


class Leaderless(unittest.TestCase):
    def test_a_process_whose_first_thread_has_ended(self) -> None:
        with target(program("leaderless.c")) as process:
            for _ in range(2):
                with attached(process) as run:
                    process.ask("burn 100")
                self.assertTrue(parts(run)[0]["gpu_traced"], warnings(run))
                self.assertEqual(report(run)["functions"][0]["name"], "left_behind")
