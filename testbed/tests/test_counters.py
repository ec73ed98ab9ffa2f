"""The hardware counters, programmed and decoded by AMD's aqlprofile."""

from __future__ import annotations

import functools
import os
import signal
import unittest
from pathlib import Path

from support import HIPCC, PROGRAMS, RUN, TESTBED, attempt, output, scratch_directory

DEPS = Path(os.environ.get("LATCHPROF_DEPS", TESTBED.parent / ".deps"))
WAVES = 4096 // 64

# What an MI300X counted for each wave of AMD's vcopy sample, in rocprof-compute's test workload of
# that name, by the events' numbers.
MI300X = {
    "WAVES": (4, 1),
    "INSTS": (25, 20),
    "VALU": (26, 6),
    "ADD_F64": (35, 0),
    "INT32": (39, 3),
    "INT64": (40, 2),
    "CVT": (41, 0),
    "VMEM_WR": (57, 1),
    "VMEM_RD": (58, 1),
    "VMEM": (59, 2),
    "SALU": (60, 3),
    "SMEM": (61, 4),
    "FLAT": (62, 2),
    "LDS": (65, 0),
    "BRANCH": (69, 1),
    "SENDMSG": (70, 1),
}
# How many counters each block has.
BLOCKS = {"SQ": 8, "TA": 2, "TD": 2, "TCP": 4, "TCC": 4, "TCA": 4, "SPI": 6}
BLOCKS |= {"CPC": 2, "CPF": 2, "GRBM": 2}


@functools.cache
def program() -> Path:
    built = scratch_directory() / "counters"
    output(RUN, "true")
    output(
        *("cc", "-isystem", DEPS / "aqlprofile/usr/include", PROGRAMS / "counters.c"),
        DEPS / "aqlprofile/runtime/libhsa-amd-aqlprofile64.so.1",
        DEPS / "rocm-6.3/runtime/libhsa-runtime64.so",
        *("-Wl,--allow-shlib-undefined", "-o", built),
    )
    return built


@functools.cache
def vcopy() -> Path:
    built = scratch_directory() / "vcopy.co"
    flags = ("--offload-device-only", "--no-gpu-bundle-output", "-c")
    output(HIPCC, *flags, PROGRAMS / "vcopy.hip", "-o", built)
    return built


def count(
    *events: str, scenario: str = "alone", replay: str = "", **settings: str
) -> list[list[int]]:
    """The values of each event, unit by unit."""
    values = scratch_directory() / "values"
    values.write_text(replay)
    code = "-" if "TESTBED_GFX" in settings else vcopy()
    command = (RUN, program(), code, scenario, *events)
    lines = output(*command, TESTBED_COUNTER_VALUES=str(values), **settings)
    return [[int(word) for word in line.split()] for line in lines.splitlines()]


def totals(*events: str, **settings: str) -> list[int]:
    return [sum(values) for values in count(*events, **settings)]


class Counters(unittest.TestCase):
    def test_vcopy_has_the_counts_of_an_mi300x(self) -> None:
        names = list(MI300X)
        for rocm, group in (("7.2", names[:8]), ("6.3", names[8:])):
            found = totals(*(f"SQ:{MI300X[n][0]}" for n in group), TESTBED_ROCM=rocm)
            expected = {name: MI300X[name][1] * WAVES for name in group}
            self.assertEqual(dict(zip(group, found)), expected)

    def test_waves_are_counted_in_each_shader_engine_without_executing(self) -> None:
        found = count("SQ:4", "SQ:25", TESTBED_EXECUTE="0")
        self.assertEqual(found, [[WAVES // 32] * 32, [0] * 32])

    def test_every_counter_of_every_block_replays_its_total(self) -> None:
        events = [
            (b, 10 + n) for b, counters in BLOCKS.items() for n in range(counters)
        ]
        values = [(1 << 40) + 1009 * index for index in range(len(events))]
        replay = "".join(f"{b} {n} {value}\n" for (b, n), value in zip(events, values))
        for target in ("gfx908", "gfx90a", "gfx942", "gfx950"):
            with self.subTest(target):
                found = totals(
                    *(f"{block}:{number}" for block, number in events),
                    replay=replay,
                    TESTBED_GFX=target,
                    TESTBED_EXECUTE="0",
                )
                self.assertEqual(found, values)

    def test_channels_replay_in_order(self) -> None:
        channels = list(range(1000, 1128))
        replay = "TCC 17 " + " ".join(map(str, channels))
        self.assertEqual(
            count("TCC:17", "TCC:18", replay=replay), [channels, [0] * 128]
        )

    def test_a_level_is_accumulated_and_a_replay_overrides(self) -> None:
        replay = "SQ_LEVEL 5 7777\nSQ 5 12\nSQ 4 99\n"
        events = ("SQ:4", "SQ:5:level")
        self.assertEqual(totals(*events, replay=replay), [99, 7777])
        for target in ("gfx90a", "gfx950"):
            found = totals(*events, replay=replay, TESTBED_GFX=target)
            self.assertEqual(found, [99, 7777])

    def test_sq_sees_another_queue_only_if_it_is_switched_on(self) -> None:
        for scenario, launches in (("neighbour", 1), ("enabled-neighbour", 2)):
            found = totals("SQ:4", "GRBM:2", scenario=scenario, replay="GRBM 2 500")
            self.assertEqual(found, [launches * WAVES, 1000])

    def test_an_unknown_command_aborts(self) -> None:
        result = attempt(RUN, program(), vcopy(), "unknown-command", "SQ:4")
        self.assertEqual(result.returncode, -signal.SIGABRT)
        self.assertIn("testbed: PM4 command 0x15", result.stderr)

    def test_a_wrong_line_of_values_is_named(self) -> None:
        values = scratch_directory() / "values"
        values.write_text("SQ 4 1\nTCC 17 1 2\n")
        result = attempt(RUN, program(), "-", "", TESTBED_COUNTER_VALUES=str(values))
        self.assertIn("expected 1 value or 128, on line 2", result.stderr)

    def test_aqlprofile_can_be_left_out(self) -> None:
        result = attempt(RUN, program(), "-", "", TESTBED_AQLPROFILE="0")
        self.assertIn("libhsa-amd-aqlprofile64.so.1: cannot open", result.stderr)
