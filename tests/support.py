"""Running latchprof and its targets from tests."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import unittest
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeVar
from unittest import mock

import duckdb

if TYPE_CHECKING:
    from typing import Self

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "tests/programs"
DEPS = Path(os.environ.get("LATCHPROF_DEPS") or ROOT / ".deps").resolve()
TESTBED = ROOT / "testbed/run"
TIMEOUT_S = 60
SYS_FUTEX = "202"

SCRATCH = Path(tempfile.mkdtemp(prefix="latchprof-tests-"))
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)

# A copy, so that a build during the tests does not change the program under them.
LATCHPROF = SCRATCH / "latchprof"
shutil.copy(os.environ.get("LATCHPROF") or ROOT / "target/release/latchprof", LATCHPROF)

COMPILERS: dict[str, list[str | Path]] = {
    ".c": ["cc", "-O2", "-g", "-Wall", "-pthread", "-D_GNU_SOURCE"],
    ".cpp": ["c++", "-O2", "-g", "-Wall", "-pthread"],
    ".f90": [DEPS / "gfortran/bin/gfortran", "-O2", "-g"],
    ".F90": [DEPS / "gfortran/bin/gfortran", "-O2", "-g"],
    ".rs": ["rustc", "-O", "-g"],
    ".hip": [ROOT / "testbed/hipcc", "-g", "-Wall", "-pthread"],
}

Word = str | Path | int
Result = subprocess.CompletedProcess[str]
T = TypeVar("T")


def missing(what: str) -> NoReturn:
    """Skips the test, except in CI, where everything has to be there."""
    if os.environ.get("CI"):
        raise AssertionError(f"CI lacks {what}")
    raise unittest.SkipTest(f"needs {what}")


def measured(test: Callable[[Any], None]) -> Callable[[Any], None]:
    """Marks a test that holds samples or clocks to a tolerance, which a stall of the host can break.

    A comparison that fails is reported and measured again, twice at most. A command that fails is not.
    """

    @functools.wraps(test)
    def attempts(case: Any) -> None:
        # A subtest would record its failure, and not raise it.
        without_subtests = mock.patch.object(
            case, "subTest", lambda *_, **__: contextlib.nullcontext()
        )
        for _ in range(2):
            try:
                with without_subtests:
                    return test(case)
            except AssertionError as failure:
                *_, (frame, _) = traceback.walk_tb(failure.__traceback__)
                if "__unittest" not in frame.f_globals:
                    raise
                print(f"{case.id()}: measuring again: {failure}", file=sys.stderr)
        return test(case)

    return attempts


def tool(name: str | Path) -> str:
    return shutil.which(name) or missing(str(name))


def environment(**settings: str) -> dict[str, str]:
    """Ours, with a cache of its own and no setting of the testbed or debuginfod but `settings`."""
    dropped = ("TESTBED_", "DEBUGINFOD_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    return {**kept, "XDG_CACHE_HOME": str(SCRATCH / "cache"), **settings}


def temporary_directory() -> Path:
    """A new directory, which lasts until the tests end."""
    return Path(tempfile.mkdtemp(dir=SCRATCH))


def new_run() -> Path:
    """A path that does not exist yet."""
    return temporary_directory() / "test.run"


def attempt(
    *command: Word, stdin: str = "", cwd: Path | None = None, **settings: str
) -> Result:
    """Runs a command to its end. `settings` go into its environment."""
    return subprocess.run(
        [str(word) for word in command],
        env=environment(**settings),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=False,
    )


def succeed(*command: Word, **settings: Any) -> Result:
    result = attempt(*command, **settings)
    if result.returncode != 0:
        raise AssertionError(f"{command}: status {result.returncode}\n{result.stderr}")
    return result


def latchprof(*arguments: Word, **settings: Any) -> Result:
    """Runs latchprof, whatever its exit status."""
    return attempt(LATCHPROF, *arguments, **settings)


def record(*arguments: Word, **settings: Any) -> Path:
    """The run from a `latchprof record` that has to succeed."""
    run = new_run()
    succeed(LATCHPROF, "record", "-o", run, *arguments, **settings)
    return run


def report(run: Path, *arguments: Word) -> Any:
    return json.loads(
        succeed(LATCHPROF, "report", run, "--format", "json", *arguments).stdout
    )


def calls(run: Path, key: str) -> dict[str, int]:
    """The counts in a report's `kernels`, `api_calls` or `copies`, by name."""
    return {row["name"]: row["calls"] for row in report(run)[key]}


def warnings(run: Path) -> str:
    """All but the one about a slow start, which depends on the machine's load."""
    texts = report(run)["warnings"]
    return "\n".join(text for text in texts if not text.startswith("No work was seen"))


def parts(run: Path) -> list[Any]:
    return [json.loads(path.read_text()) for path in sorted(run.glob("parts/*.json"))]


def query(run: Path, sql: str) -> list[tuple[Any, ...]]:
    """Asks DuckDB, where each table that has rows is a view with an added column `part`."""
    with duckdb.connect(config={"threads": "1"}) as database:
        for table in {path.parents[1] for path in run.glob("*/*/*.parquet")}:
            database.execute(
                f"create view {table.name} as from "
                f"read_parquet('{table}/**/*.parquet', hive_partitioning = true)"
            )
        return database.execute(sql).fetchall()


@functools.cache
def program(source: str, *flags: str) -> Path:
    """A file of tests/programs, compiled once."""
    path = PROGRAMS / source
    compiler, *defaults = COMPILERS[path.suffix]
    built = temporary_directory() / path.stem
    succeed(tool(compiler), *defaults, path, *flags, "-o", built, cwd=built.parent)
    return built


def wait_until(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting until {what}")
        time.sleep(0.002)
    return value


class Process:
    """A running command whose output and errors are read as one stream of lines."""

    def __init__(self, *command: Word, **settings: str) -> None:
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env=environment(**settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert self.popen.stdin and self.popen.stdout
        self.pid = self.popen.pid
        self.input = self.popen.stdin
        self.output = ""
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(
            target=self._read, args=[self.popen.stdout], daemon=True
        ).start()

    def _read(self, stream: IO[str]) -> None:
        with stream:
            for line in stream:
                self._lines.put(line)
        self._lines.put("")

    def _line(self) -> str:
        try:
            line = self._lines.get(timeout=TIMEOUT_S)
        except queue.Empty:
            raise AssertionError(
                f"{self.popen.args!r} is silent after:\n{self.output}"
            ) from None
        self.output += line
        return line

    def expect(self, start: str) -> str:
        """Waits for a line that begins with `start`, and returns the rest of it."""
        while line := self._line():
            if line.startswith(start):
                return line.removeprefix(start).strip()
        status = self.popen.wait(TIMEOUT_S)
        raise AssertionError(
            f"{self.popen.args!r}: status {status}, no {start!r}:\n{self.output}"
        )

    def send(self, line: str) -> None:
        self.input.write(line + "\n")
        self.input.flush()

    def ask(self, line: str) -> str:
        """Gives a target an order, and waits until it is done."""
        self.send(line)
        return self.expect("done")

    def wait(self, status: int = 0) -> str:
        """Waits for its end, which has to be with `status`, and returns all that it wrote."""
        while self._line():
            pass
        if self.popen.wait(TIMEOUT_S) != status:
            raise AssertionError(
                f"{self.popen.args!r}: {self.popen.returncode}\n{self.output}"
            )
        return self.output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.popen.kill()
        self.popen.wait()
        with contextlib.suppress(BrokenPipeError):
            self.input.close()


@contextlib.contextmanager
def target(*command: Word, **settings: str) -> Iterator[Process]:
    """A program that says `ready`, and at the end of its input has to say `ok` and succeed."""
    with Process(*command, **settings) as process:
        process.expect("ready")
        yield process
        process.input.close()
        process.expect("ok")
        process.wait()


class Recorder(Process):
    """A `latchprof record` in progress, under `wrapper` if that is given."""

    def __init__(
        self, *arguments: Word, wrapper: Sequence[Word] = (), **settings: str
    ) -> None:
        self.run = new_run()
        super().__init__(
            *wrapper, LATCHPROF, "record", "-o", self.run, *arguments, **settings
        )


@contextlib.contextmanager
def attached(
    process: Process, *options: Word, wrapper: Sequence[Word] = ()
) -> Iterator[Path]:
    """Records `process` for the length of the block, and gives the run."""
    with Recorder("-p", process.pid, *options, wrapper=wrapper) as recorder:
        recorder.expect("Attached")
        yield recorder.run
        recorder.popen.terminate()
        recorder.wait()


def status_field(pid: int, key: str) -> str:
    """The first word of a line of /proc/PID/status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{key}:"))


def thread_names(pid: int) -> list[str]:
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names


def has_agent(pid: int) -> bool:
    return "latchprof-agent" in Path(f"/proc/{pid}/maps").read_text()


def wait_for_quiet_agent(process: Process) -> None:
    wait_until(
        lambda: "latchprof-agent" not in thread_names(process.pid),
        "the agent has stopped",
    )


@functools.cache
def mock_hip(version: int = 60_342_134, *flags: str) -> tuple[Path, Path]:
    """The command of a target whose HIP runtime is a mock, loaded at the first order."""
    built = program("mock_hip.c", "-shared", "-fPIC", f"-DVERSION={version}", *flags)
    return program("loader.c", "-ldl"), Path(
        shutil.copy(built, built.parent / "libamdhip64.so")
    )


def wait_until_traced(pids: Sequence[int]) -> None:
    """Until a recording that is going on has entered these processes, and their hooks are in."""

    def is_waiting(pid: int) -> bool:
        """The agent sleeps on a word that is not 0 once it has a recorder, and has hooked all."""
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text().strip() == "latchprof-agent":
                    call = (task / "syscall").read_text().split()
                    return (
                        call[0] == SYS_FUTEX and call[2] == "0x0" and call[3] != "0x0"
                    )
        return False

    for pid in pids:
        wait_until(functools.partial(is_waiting, pid), f"{pid} is traced")


def in_namespaces(*kinds: str) -> list[str]:
    """What goes before a command to give it namespaces of its own."""
    wrapper = ["unshare", "--map-root-user", *kinds]
    if attempt("env", *wrapper, "true").returncode != 0:
        raise unittest.SkipTest("namespaces are not allowed here")
    return wrapper


def as_nobody() -> list[str]:
    """What goes before a command to run it as another user."""
    if os.geteuid() != 0:
        raise unittest.SkipTest("only root can be another user")
    return [tool("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]


def public_copy(*paths: Path) -> list[Path]:
    """Copies that any user can run."""
    directory = Path(tempfile.mkdtemp(prefix="latchprof-tests-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    directory.chmod(0o755)
    return [Path(shutil.copy(path, directory)) for path in paths]
