"""How `latchprof record` behaves as a command."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import termios
import time
import unittest
from collections.abc import Callable, Iterator

from support import (
    LATCHPROF,
    TIMEOUT_S,
    Process,
    Recorder,
    Word,
    attached,
    calls,
    environment,
    latchprof,
    mock_hip,
    new_run,
    parts,
    program,
    query,
    record,
    succeed,
    target,
    temporary_directory,
    warnings,
)


class Launch(unittest.TestCase):
    def test_streams_and_status_pass_through(self) -> None:
        script = "cat; echo complaint >&2; exit 7"
        result = latchprof(
            "record", "-o", new_run(), "--", "sh", "-c", script, stdin="input"
        )
        self.assertEqual((result.returncode, result.stdout), (7, "input"))
        self.assertTrue(result.stderr.startswith("complaint\n"))
        self.assertIn("latchprof report", result.stderr)

    def test_the_program_inherits_what_it_would_have(self) -> None:
        for command in [
            ["grep", "^Sig[BI]", "/proc/self/status"],
            ["cat", "/proc/self/limits"],
            ["ls", "/proc/self/fd"],
        ]:
            wrapper = [
                "bash",
                "-c",
                'trap "" HUP PIPE CHLD; ulimit -Sn 500 -Sf 9000; exec "$@"',
                "sh",
            ]
            recorder = [LATCHPROF, "record", "-o", new_run(), "--"]
            self.assertEqual(
                succeed(*wrapper, *recorder, *command).stdout,
                succeed(*wrapper, *command).stdout,
            )

    def test_a_program_that_cannot_start_leaves_no_run(self) -> None:
        for name, status in [("no-such-program", 127), ("/etc/passwd", 126)]:
            run = new_run()
            result = latchprof("record", "-o", run, "--", name)
            self.assertEqual(result.returncode, status)
            self.assertIn(name, result.stderr)
            self.assertFalse(run.exists())

    def test_signals_are_forwarded(self) -> None:
        # Under nohup, the program would inherit that it is ignored.
        self.addCleanup(
            signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL)
        )
        for number in [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]:
            with self.subTest(number), Recorder("--", *mock_hip()) as recorder:
                recorder.ask("work 2")
                recorder.popen.send_signal(number)
                recorder.wait(128 + number)
                self.assertEqual(calls(recorder.run, "kernels"), {"mock": 2})

    def test_repeat(self) -> None:
        loader, library = mock_hip()
        script = f"echo work 2 | {loader} {library}"
        run = record("--repeat", 3, "--", "sh", "-c", script)
        self.assertEqual(calls(run, "kernels"), {"mock": 6})
        self.assertEqual({part["repeat"] for part in parts(run)}, {0, 1, 2})

    def test_delay_leaves_out_the_start(self) -> None:
        run = record("--delay", "1h", "--", *mock_hip(), stdin="work 5")
        self.assertEqual(calls(run, "kernels"), {})
        self.assertIn("--delay", warnings(run))
        run = record(
            "--delay", "500ms", "--", program("sleeper.c"), stdin="nanosleep 1\nburn 50"
        )
        [(first,)] = query(run, "select min(time_ns) from samples")
        self.assertGreaterEqual(first, parts(run)[0]["start_ns"])

    def test_no_children(self) -> None:
        for options, count in [([], 2), (["--no-children"], 1)]:
            run = record(*options, "--", program("sleeper.c"), stdin="fork 100")
            self.assertEqual(len(parts(run)), count)


class Attach(unittest.TestCase):
    def test_enter_detaches(self) -> None:
        with (
            target(program("sleeper.c")) as process,
            Recorder("-p", process.pid) as recorder,
        ):
            recorder.expect("Attached")
            recorder.send("")
            recorder.wait()
        self.assertTrue(parts(recorder.run)[0]["complete"])

    def test_the_target_s_end_detaches_but_the_end_of_input_does_not(self) -> None:
        with Process(*mock_hip()) as process:
            process.expect("ready")
            with Recorder("-p", process.pid) as recorder:
                recorder.input.close()
                recorder.expect("Attached")
                process.ask("work 3")
                process.input.close()
                process.wait()
                recorder.wait()
        self.assertEqual(calls(recorder.run, "kernels"), {"mock": 3})

    def test_repeat_and_delay(self) -> None:
        with target(program("sleeper.c")) as process:
            before = int(process.ask("nothing"))
            run = record(
                "-p", process.pid, "--repeat", 3, "--delay", "100ms", "-d", "50ms"
            )
        found = sorted(parts(run), key=lambda part: part["start_ns"])
        self.assertEqual([part["repeat"] for part in found], [0, 1, 2])
        for part in found:
            self.assertGreaterEqual(part["start_ns"] - before, 100e6)
            self.assertGreaterEqual(part["end_ns"] - part["start_ns"], 50e6)
            self.assertTrue(part["gpu_traced"])
            before = part["end_ns"]

    def test_an_empty_recording_says_why(self) -> None:
        with target(program("sleeper.c")) as process:
            run = record("-p", process.pid, "-d", "300ms", "-F", "0")
        self.assertRegex(
            warnings(run), "empty: CPU sampling was off.*no GPU runtime was loaded"
        )


class Runs(unittest.TestCase):
    def test_an_existing_run_is_never_overwritten(self) -> None:
        run = record("--", "true")
        before = parts(run)
        result = latchprof("record", "-o", run, "--", "echo", "started")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertEqual(parts(run), before)

    def test_default_names_are_numbered(self) -> None:
        directory = temporary_directory()
        for _ in range(2):
            succeed(LATCHPROF, "record", "--", "true", cwd=directory)
        self.assertEqual(
            {path.name for path in directory.iterdir()}, {"true.run", "true-2.run"}
        )

    def test_no_environment_value_is_stored(self) -> None:
        secret = "kept-out-of-every-run"
        with (
            target(program("sleeper.c"), TOKEN=secret) as process,
            attached(process) as by_attach,
        ):
            process.ask("burn 50")
        for run in [
            by_attach,
            record("--", program("sleeper.c"), stdin="burn 50", TOKEN=secret),
        ]:
            for path in run.rglob("*.*"):
                if path.suffix == ".parquet":
                    self.assertNotIn(secret, repr(query(run, f"from '{path}'")))
                elif path.is_file():
                    self.assertNotIn(secret.encode(), path.read_bytes())


@contextlib.contextmanager
def on_a_terminal(
    *arguments: Word, status: int
) -> Iterator[tuple[int, Callable[[bytes], None]]]:
    """Records in the foreground of a new terminal. Gives that, and a way to await its output."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [str(word) for word in [LATCHPROF, "record", "-o", new_run(), *arguments]]
    # A session's leader takes the first terminal that it opens as its own.
    actions = [
        (os.POSIX_SPAWN_OPEN, n, os.ttyname(theirs), os.O_RDWR, 0) for n in range(3)
    ]
    settings = environment(TERM="xterm")
    pid = os.posix_spawn(
        LATCHPROF,
        command,
        settings,
        file_actions=actions,
        setsid=True,
        setsigdef=[signal.SIGINT],
    )
    unread = b""

    def expect(text: bytes) -> None:
        nonlocal unread
        deadline = time.monotonic() + TIMEOUT_S
        while text not in unread:
            assert time.monotonic() < deadline, f"no {text!r} in {unread[-500:]!r}"
            if select.select([ours], [], [], 1)[0]:
                unread += os.read(ours, 4096)
        unread = unread.partition(text)[2]

    try:
        yield ours, expect
        expect(b"latchprof report")
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        ended = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(ours)
        os.close(theirs)
    assert ended == status, ended


class Terminal(unittest.TestCase):
    def test_an_attach_shows_its_counts_until_enter_or_ctrl_c(self) -> None:
        for key in [b"\r", b"\x03"]:
            with (
                target(*mock_hip()) as process,
                on_a_terminal("-p", process.pid, "-F", 0, status=0) as (
                    terminal,
                    expect,
                ),
            ):
                expect(b"Attached")
                process.ask("work 10")
                expect(b" s, 30 events, 0 lost")
                os.write(terminal, key)

    def test_ctrl_c_ends_a_launched_program_and_the_last_row_is_given_back(
        self,
    ) -> None:
        with on_a_terminal("--", program("sleeper.c"), status=130) as (
            terminal,
            expect,
        ):
            expect(b"\x1b[24;1HRecording: ")
            os.write(terminal, b"\x03")
            expect(b"\x1b[r")

    def test_there_is_no_status_line_without_one(self) -> None:
        result = latchprof("record", "-o", new_run(), "--", "sleep", "0.4")
        self.assertNotRegex(result.stderr, "Recording:|\x1b")
