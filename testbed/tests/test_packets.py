"""What a queue does with packets that are written by hand."""

from __future__ import annotations

import functools
import signal
import unittest
from pathlib import Path

from support import HIPCC, PROGRAMS, RUN, attempt, output, scratch_directory


@functools.cache
def program() -> Path:
    built = scratch_directory() / "packets"
    output(HIPCC, "-Wall", PROGRAMS / "packets.hip", "-lhsa-runtime64", "-o", built)
    return built


def play(scenario: str, **settings: str) -> list[str]:
    return output(RUN, program(), scenario, **settings).split()


class Packets(unittest.TestCase):
    def test_times_are_written_only_while_profiling_is_on(self) -> None:
        self.assertEqual(play("packet-stamps"), ["blank", "stamped", "blank"])
        self.assertEqual(play("copy-stamps"), ["blank", "stamped"])

    def test_a_queue_that_latches_ignores_a_late_switch(self) -> None:
        stamps = play("packet-stamps", TESTBED_LATCH_PROFILING="1")
        self.assertEqual(stamps, ["blank"] * 3)

    def test_an_edit_after_the_doorbell_aborts(self) -> None:
        result = attempt(RUN, program(), "late-edit")
        self.assertEqual(result.returncode, -signal.SIGABRT)
        self.assertIn("testbed: packet 2 changed after its doorbell", result.stderr)

    def test_a_queue_can_wait_until_its_doorbell_is_quiet(self) -> None:
        (nanoseconds,) = play("latency", TESTBED_QUIET_US="100000")
        self.assertGreaterEqual(int(nanoseconds), 100_000_000)

    def test_gfx942_has_the_units_and_the_clock_of_an_mi300x(self) -> None:
        self.assertEqual(play("topology"), ["8", "32", "304", "2100"])
