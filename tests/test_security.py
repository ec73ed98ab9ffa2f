"""What a recorder does not trust, and who can reach what it makes."""

import os
import shutil
import stat
import unittest
from pathlib import Path

from support import (
    LATCHPROF,
    Process,
    Recorder,
    as_nobody,
    attached,
    attempt,
    calls,
    mock_hip,
    new_run,
    parts,
    program,
    public_copy,
    report,
    succeed,
    target,
    temporary_directory,
    warnings,
)

SCRIBBLES = int(os.environ.get("LATCHPROF_SCRIBBLES", "3"))


class Untrusted(unittest.TestCase):
    def test_a_target_that_scribbles_over_its_shared_memory(self) -> None:
        command = [program("scribbler.c", "-ldl"), mock_hip()[1]]
        noticed = ""
        for seed in range(SCRIBBLES):
            with Process(*command) as process:
                process.expect("ready")
                with attached(process, "-F", 0) as run:
                    process.ask(f"some {seed}")
                    if seed % 3 == 2:
                        process.send(f"all {seed}")
                        process.input.close()
                        process.popen.wait(60)
            self.assertTrue(parts(run)[0]["complete"])
            noticed += warnings(run)
        self.assertIn("overwrote the memory", noticed)

    def test_files_that_are_only_named_like_journals(self) -> None:
        place = temporary_directory()
        os.mkfifo(place / "rank_1.journal")
        (place / "rank_2.journal").write_bytes(b"precious" * 2000)
        script = 'exec 3<>"$0/rank_1.journal" 4<"$0/rank_2.journal" "$@"'
        command = ["sh", "-c", script, place, *mock_hip()]
        with target(*command) as process, attached(process) as run:
            process.ask("work 3")
        self.assertEqual(calls(run, "kernels"), {"mock": 3})
        self.assertEqual(report(run)["regions"], [])
        self.assertEqual((place / "rank_2.journal").read_bytes(), b"precious" * 2000)

    def test_root_preloads_nothing_from_under_another_user_s_directory(self) -> None:
        as_nobody()
        home, temporary = temporary_directory(), temporary_directory()
        os.chown(home, 65534, 65534)
        command = ["record", "-o", new_run(), "--", "printenv", "LD_PRELOAD"]
        places = {"XDG_CACHE_HOME": str(home / "cache"), "TMPDIR": str(temporary)}
        result = succeed(LATCHPROF, *command, **places)
        self.assertTrue(Path(result.stdout.strip()).is_relative_to(temporary))
        self.assertEqual(os.listdir(home), [])


class Private(unittest.TestCase):
    def test_all_of_a_run_is_its_owner_s_whatever_the_umask(self) -> None:
        existing = temporary_directory()
        existing.chmod(0o755)
        for run in [new_run(), existing]:
            command = [LATCHPROF, "record", "-o", run, "--", *mock_hip()]
            succeed("sh", "-c", 'umask 0; exec "$@"', "sh", *command, stdin="work 3")
            for path in {run, *run.rglob("*")} - {existing}:
                self.assertEqual(stat.S_IMODE(path.stat().st_mode) & 0o077, 0, path)

    def test_an_attached_agent_has_no_socket_and_no_file(self) -> None:
        with target(*mock_hip()) as process, attached(process):
            links = map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir())
            added = [link for link in links if not link.startswith("pipe:")]
        self.assertEqual(added, ["/memfd:latchprof-agent (deleted)"])

    def test_another_user_can_neither_attach_nor_join_a_launch(self) -> None:
        nobody = as_nobody()
        ours, loader, library = public_copy(LATCHPROF, *mock_hip())
        ours.parent.chmod(0o777)
        with target(*mock_hip()) as process:
            run = ours.parent / "theirs.run"
            result = attempt(*nobody, ours, "record", "-o", run, "-p", process.pid)
        self.assertEqual(result.returncode, 1)
        self.assertIn("belongs to user root", result.stderr)

        script = 'echo given $LATCHPROF_RECORDER_V3 $LD_PRELOAD; exec "$@"'
        with Recorder("--", "sh", "-c", script, "sh", *mock_hip()) as recorder:
            name, agent = recorder.expect("given").split()
            copy = Path(shutil.copy(agent, ours.parent))
            copy.chmod(0o755)
            settings = [f"LATCHPROF_RECORDER_V3={name}", f"LD_PRELOAD={copy}"]
            for user, hooked in [(nobody, 0), ([], 1)]:
                said = succeed(*user, "env", *settings, loader, library, stdin="hooked")
                self.assertIn(f"done {hooked}", said.stdout)
            recorder.input.close()
            recorder.wait()
