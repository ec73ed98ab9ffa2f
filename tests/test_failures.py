"""Either side is killed, or the disk fills: the target is unharmed and the run opens."""

import contextlib
import os
import resource
import select
import signal
import sys
import time
import unittest
from pathlib import Path

from support import (
    LATCHPROF,
    TIMEOUT_S,
    Process,
    Recorder,
    attached,
    attempt,
    calls,
    mock_hip,
    new_run,
    parts,
    program,
    report,
    status_field,
    target,
    temporary_directory,
    wait_for_quiet_agent,
    wait_until,
    warnings,
)
from test_harmless import enter, hammer

MANY_PAGES = """
import ctypes, mmap
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER
memory = mmap.mmap(-1, 512 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE)
input("ready\\n")
"""


def helper_of(recorder: Process) -> int | None:
    """The recorder's child, if it is caught before the recorder ends."""
    children = Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children")
    while status_field(recorder.pid, "State") != "Z":
        if found := children.read_text():
            return int(found)
    return None


def has_agent(process: Process) -> bool:
    return "latchprof-agent" in Path(f"/proc/{process.pid}/maps").read_text()


def spin(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


class Killed(unittest.TestCase):
    def assert_recovers(self, process: Process, run: Path) -> None:
        enter(process)
        wait_for_quiet_agent(process)
        if run.exists():
            report(run)

    def test_the_recorder_at_any_moment(self) -> None:
        for milliseconds in [0, 3, 6, 10, 20, 60]:
            with self.subTest(milliseconds), target(hammer()) as process:
                with Recorder("-p", process.pid) as recorder:
                    time.sleep(milliseconds / 1000)
                self.assert_recovers(process, recorder.run)

    def test_the_helper_while_it_holds_a_thread(self) -> None:
        for step in range(24):
            command = [hammer()] if step % 2 else [program("sleeper.c")]
            with self.subTest(step), target(*command) as process:
                with Recorder("-p", process.pid, "-d", "5ms", "-F", "0") as recorder:
                    with contextlib.suppress(ProcessLookupError):
                        if helper := helper_of(recorder):
                            self.kill_helper(helper, recorder, process, step * 40e-6)
                    recorder.popen.wait(TIMEOUT_S)
                self.assert_recovers(process, recorder.run)

    def kill_helper(
        self, helper: int, recorder: Process, process: Process, delay: float
    ) -> None:
        handle = os.pidfd_open(helper)
        try:
            while (
                recorder.popen.poll() is None
                and status_field(process.pid, "TracerPid") == "0"
            ):
                pass
            spin(delay)
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        finally:
            os.close(handle)

    def test_a_helper_whose_recorder_is_gone_leaves_the_target_alone(self) -> None:
        with target(program("sleeper.c")) as process:
            process.send("fiber")
            process.expect("on a fiber")
            with Recorder("-p", process.pid) as recorder:
                helper = os.pidfd_open(helper_of(recorder))
                self.addCleanup(os.close, helper)
            process.ask("")
            self.assertTrue(select.select([helper], [], [], TIMEOUT_S)[0])
            self.assertFalse(has_agent(process))

    def test_a_killed_recorder_s_run_has_what_it_saw(self) -> None:
        with target(*mock_hip()) as process:
            with Recorder("-p", process.pid) as recorder:
                recorder.expect("Attached")
                process.ask("work 500")
                # A loaded machine may need more than the promised 200 ms, so wait for the disk.
                wait_until(
                    lambda: calls(recorder.run, "kernels") == {"mock": 500},
                    "it is saved",
                )
            self.assertEqual(calls(recorder.run, "api_calls"), {"hipMock": 500})
            self.assertIn("unfinished", warnings(recorder.run))
            wait_until(lambda: process.ask("hooked") == "0", "the hook is empty")
            with attached(process) as run:
                process.ask("work 7")
        self.assertEqual(calls(run, "kernels"), {"mock": 7})

    def test_a_launched_program_outlives_its_recorder(self) -> None:
        with Recorder("--", *mock_hip()) as recorder:
            recorder.ask("work 5")
            wait_until(
                lambda: calls(recorder.run, "kernels") == {"mock": 5}, "it is saved"
            )
            recorder.popen.kill()
            wait_until(lambda: recorder.ask("hooked") == "0", "the hook is empty")
            recorder.ask("work 5")
            recorder.input.close()
            recorder.expect("ok")

    def test_a_killed_target_loses_nothing(self) -> None:
        with Process(*mock_hip()) as process:
            process.expect("ready")
            with Recorder("-p", process.pid) as by_attach:
                by_attach.expect("Attached")
                process.ask("work 500")
                process.popen.kill()
                by_attach.wait()
        with Recorder("--", *mock_hip()) as by_launch:
            pid = int(by_launch.expect("ready"))
            by_launch.ask("work 500")
            os.kill(pid, signal.SIGKILL)
            by_launch.wait(128 + signal.SIGKILL)
        for recorder in [by_attach, by_launch]:
            self.assertEqual(calls(recorder.run, "kernels"), {"mock": 500})
            self.assertEqual(warnings(recorder.run), "")

    def test_a_target_that_is_slow_to_end_has_not_called_exec(self) -> None:
        with Process(sys.executable, "-c", MANY_PAGES) as process:
            process.expect("ready")
            with Recorder("-p", process.pid) as recorder:
                recorder.expect("Attached")
                process.popen.kill()
                recorder.wait()
        self.assertNotIn("exec", warnings(recorder.run))

    def test_the_target_while_it_is_being_entered(self) -> None:
        for milliseconds in range(0, 24, 2):
            with self.subTest(milliseconds), Process(hammer()) as process:
                process.expect("ready")
                with Recorder("-p", process.pid) as recorder:
                    time.sleep(milliseconds / 1000)
                    process.popen.kill()
                    if recorder.popen.wait(TIMEOUT_S) == 0:
                        report(recorder.run)
                    else:
                        self.assertIn("has ended", recorder.wait(1))


class HalfLoadedAgent(unittest.TestCase):
    @contextlib.contextmanager
    def loading(self):
        """A target whose first attach is stuck in the loader, its helper, and the gate to remove."""
        gate = temporary_directory() / "gate"
        gate.touch()
        audit = str(program("slow_loader.c", "-shared", "-fPIC"))
        with target(program("sleeper.c"), LD_AUDIT=audit, GATE=str(gate)) as process:
            with Recorder("-p", process.pid) as first:
                helper = os.pidfd_open(helper_of(first))
                self.addCleanup(os.close, helper)
                wait_until(lambda: has_agent(process), "the agent is mapped")
            yield process, helper, gate
            gate.unlink(missing_ok=True)

    def test_the_next_attach_waits_for_it(self) -> None:
        # The first helper holds a thread for a moment, and while it is stopped, for longer.
        for fate in [signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL]:
            with self.subTest(fate), self.loading() as (process, helper, gate):
                signal.pidfd_send_signal(helper, fate)
                with Recorder("-p", process.pid, "-d", "5ms", "-F", "0") as second:
                    time.sleep(0.3)
                    with contextlib.suppress(ProcessLookupError):
                        signal.pidfd_send_signal(helper, signal.SIGCONT)
                    process.ask("burn 1")
                    gate.unlink()
                    second.wait()
                self.assertTrue(parts(second.run)[0]["gpu_traced"])

    def test_a_child_that_inherits_it_is_only_sampled(self) -> None:
        with self.loading() as (process, _, _):
            process.send("fork_until_input")
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            child = int(wait_until(children.read_text, "it has forked"))
            with Recorder("-p", child, "-d", "300ms") as recorder:
                recorder.wait()
            # The parent checks how the child ended.
            process.ask("burn 1")
            process.expect("done")
        self.assertFalse(parts(recorder.run)[0]["gpu_traced"])
        self.assertIn("half-loaded agent", warnings(recorder.run))
        self.assertEqual(report(recorder.run)["functions"][0]["name"], "carry_out")


class FullDisk(unittest.TestCase):
    def work_until_unhooked(self, process: Process) -> None:
        wait_until(
            lambda: process.ask("work 1000") and process.ask("hooked") == "0",
            "it stops",
        )

    def test_an_attach_ends_with_an_error_and_a_readable_run(self) -> None:
        with target(*mock_hip()) as process, Recorder("-p", process.pid) as recorder:
            recorder.expect("Attached")
            process.ask("work 10")
            wait_until(lambda: calls(recorder.run, "kernels"), "it is saved")
            resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
            self.work_until_unhooked(process)
            self.assertIn("File too large", " ".join(recorder.wait(1).split()))
        self.assertGreaterEqual(calls(recorder.run, "kernels")["mock"], 10)

    def test_a_launched_program_runs_on_after_a_real_disk_fills(self) -> None:
        private = ["unshare", "--map-root-user", "--mount"]
        disk, run = temporary_directory(), new_run()
        mount = f"mount -t tmpfs -o size=1m none {disk}"
        if attempt("sh", "-c", f"{' '.join(private)} {mount}").returncode != 0:
            self.skipTest("a private mount namespace is not allowed here")
        script = f'{mount}; "$@"; status=$?; cp -r {disk}/run {run}; exit $status'
        command = [LATCHPROF, "record", "-o", disk / "run", "--", *mock_hip()]
        with Process(*private, "sh", "-c", script, "sh", *command) as process:
            process.ask("work 10")
            self.work_until_unhooked(process)
            process.input.close()
            process.expect("ok")
            self.assertIn("No space left on device", " ".join(process.wait(1).split()))
        self.assertIn("unfinished", warnings(run))

    def test_a_limit_on_file_size_that_keeps_the_agent_out_is_named(self) -> None:
        limited = ["sh", "-c", 'ulimit -S -f 4000; exec "$@"', "sh"]
        with target(*mock_hip()) as process, attached(process, wrapper=limited) as run:
            process.ask("work 3")
        with Recorder("--", *mock_hip(), wrapper=limited) as recorder:
            recorder.ask("work 3")
            recorder.input.close()
            recorder.wait()
        for each in [run, recorder.run]:
            self.assertRegex(warnings(each), "No GPU data.*Raise `ulimit -f`")
