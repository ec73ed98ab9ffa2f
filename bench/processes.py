"""The processes that a benchmark starts: targets, and recorders of them."""

from __future__ import annotations

import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .runs import Run
from .workshop import BenchError, Command, Workshop

MB = 1e6
PATIENCE_SECONDS = 120
UNIT_MS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}


class Child:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def memory_mb(self, field: str) -> float:
        """A field of /proc/PID/status, or 0 once the process has ended."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        found = re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)
        return int(found[1]) * 1024 / MB if found else 0.0


class Target(Child):
    """A program that says when it is ready, and answers each request with a number."""

    def answer(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise BenchError(f"the target ended with status {self.process.wait()}")
        return float(line)

    def ask(self, *words: object) -> float:
        print(*words, file=self.process.stdin, flush=True)
        return self.answer()


class Recorder(Child):
    def __init__(self, process: subprocess.Popen[str], run: Run) -> None:
        super().__init__(process)
        self.run = run
        self.reported_pause_ms = 0.0
        self.attached_at = 0.0
        self.peak_mb = 0.0

    def await_attach(self) -> None:
        assert self.process.stderr
        line = self.process.stderr.readline()
        self.attached_at = time.monotonic()
        found = re.search(r"pausing one thread for ([\d.]+) ?(\w+)", line)
        if not found:
            raise BenchError(f"could not attach: {line}")
        self.reported_pause_ms = float(found[1]) * UNIT_MS[found[2]]

    def await_end(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        # The peak that wait4 gives would count the recorder's parent and children.
        while self.process.poll() is None:
            self.peak_mb = max(self.peak_mb, self.memory_mb("VmHWM"))
            if time.monotonic() > deadline:
                raise BenchError("the recorder did not end")
            time.sleep(0.002)
        if self.process.returncode:
            raise BenchError(f"the recorder failed: {self.process.communicate()[1]}")


@contextmanager
def _spawned(command: Command, stderr: int | None) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started(command: Command) -> Iterator[Target]:
    with _spawned(command, None) as process:
        target = Target(process)
        target.answer()
        yield target


@contextmanager
def _recorder(shop: Workshop, *arguments: str | Path) -> Iterator[Recorder]:
    run = Run(shop.latchprof, shop.new_path())
    command = [shop.latchprof, "record", "-o", run.path, *arguments]
    with _spawned(command, subprocess.PIPE) as process:
        yield Recorder(process, run)


@contextmanager
def attached(shop: Workshop, target: Target, *options: str) -> Iterator[Recorder]:
    """Records `target` for the length of the block."""
    with _recorder(shop, "-p", str(target.process.pid), *options) as recorder:
        recorder.await_attach()
        # The agent's own thread puts the hooks in, just after that message.
        time.sleep(0.05)
        yield recorder
        recorder.process.send_signal(signal.SIGINT)
        recorder.await_end()


def killed_after(shop: Workshop, target: Target, seconds: float) -> Run:
    with _recorder(shop, "-p", str(target.process.pid)) as recorder:
        recorder.await_attach()
        time.sleep(seconds)
    return recorder.run


def launched(shop: Workshop, command: Command, request: str) -> Recorder:
    """Records `command` from its start, while it serves one request."""
    with _recorder(shop, "--", *command) as recorder:
        assert recorder.process.stdin
        with recorder.process.stdin as requests:
            print(request, file=requests)
        recorder.process.stdin = None
        recorder.await_end()
        return recorder
