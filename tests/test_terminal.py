"""Names with control characters reach a terminal as text, and a file or pipe as they are."""

import os
import pty
import subprocess
import tty
import unittest

from support import LATCHPROF, TIMEOUT_S, environment, succeed, temporary_directory
from timelines import Timeline

# It sets the window's title, clears the screen in two spellings, and returns to the line's start.
NAME = "a\x1b]0;title\x07\x1b[2J\x9b2J\rb"


def shown_on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    command = [LATCHPROF, *arguments]
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=environment()
    ) as p:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal:
            try:
                while data := terminal.read(1 << 16):
                    shown += data
            except OSError:
                # This is how a terminal ends once its other side is closed.
                pass
        assert p.wait(TIMEOUT_S) == 0, shown
    return shown.decode()


class Csv(unittest.TestCase):
    def commands(self):
        timeline = Timeline()
        timeline.work(NAME, 100, 50)
        path = timeline.file()
        for command in ("report", path), ("compare", path, path):
            yield *command, "--format", "csv"

    def test_a_terminal_gets_no_control_character(self):
        for command in self.commands():
            for destination in (), ("-o", "/dev/stdout"):
                shown = shown_on_a_terminal(*command, *destination)
                self.assertIn("title", shown)
                self.assertNotRegex(shown, "[\x1b\x07\x9b\r]")

    def test_a_pipe_and_a_file_get_the_exact_name(self):
        for command in self.commands():
            path = temporary_directory() / "out.csv"
            succeed(LATCHPROF, *command, "-o", path)
            piped = subprocess.check_output(
                [LATCHPROF, *command], env=environment(), stderr=subprocess.DEVNULL
            )
            self.assertIn(NAME.encode(), piped)
            self.assertEqual(path.read_bytes(), piped)
