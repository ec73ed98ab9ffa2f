"""The real runtimes on the simulated GPU. Every test runs on each of them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support import RUN, TIMEOUT_S, attempt, environment, output, scenarios

MIB = 1 << 20
TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100")


@dataclass(frozen=True)
class Record:
    kind: str
    kernel: str
    bytes: int
    device: int
    queue: int
    begin: int
    end: int


def boot_time() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def parse(trace: str) -> list[Record]:
    """The kernels and copies in a trace, by time."""
    records = [Record(**json.loads(line)) for line in trace.splitlines()]
    work = [record for record in records if record.kind != "Marker"]
    return sorted(work, key=lambda record: record.begin)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Rocm72(unittest.TestCase):
    rocm = "7.2"

    def play(self, scenario: str, **settings: str) -> str:
        return output(RUN, scenarios(), scenario, TESTBED_ROCM=self.rocm, **settings)

    def trace(self, scenario: str, **settings: str) -> list[Record]:
        return parse(self.play(scenario, **settings))

    @contextlib.contextmanager
    def running(self, scenario: str) -> Iterator[int]:
        """The pid of a program that is using the GPU. Afterwards it has to end well."""
        with subprocess.Popen(
            [RUN, scenarios(), scenario],
            env=environment(TESTBED_ROCM=self.rocm),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            assert process.stdin and process.stdout
            try:
                self.assertEqual(process.stdout.readline(), b"ready\n")
                yield process.pid
                process.stdin.close()
                self.assertEqual(process.wait(TIMEOUT_S), 0)
            finally:
                process.kill()

    def test_the_version_and_gpus_are_those_asked_for(self) -> None:
        gpu = " gfx942:sramecc+:xnack-/64"
        # Debian replaces 7.2 with whichever 7.x comes next.
        version = r"7\.\d+" if self.rocm == "7.2" else re.escape(self.rocm)
        for gpus in (1, 8):
            described = self.play("describe", TESTBED_GPUS=str(gpus))
            self.assertRegex(described, f"^{version}{re.escape(gpu * gpus)}$")

    def test_kernels_take_the_set_time_in_turn_on_the_boot_clock(self) -> None:
        scenarios()
        before = boot_time()
        records = self.trace("launches", TESTBED_KERNEL_US="250")
        after = boot_time()
        durations = [(record.kernel, record.end - record.begin) for record in records]
        self.assertEqual(durations, [("first", 250_000)] * 100)
        times = [before, *(t for r in records for t in (r.begin, r.end)), after]
        self.assertEqual(times, sorted(times))

    def test_kernels_get_memory_from_a_pool(self) -> None:
        self.play("pool")

    def test_the_workgroups_of_a_cooperative_launch_run_at_once(self) -> None:
        for target in ("gfx942", "gfx1100"):
            with self.subTest(target):
                command = (RUN, scenarios(*TARGETS), "cooperative")
                output(*command, TESTBED_ROCM=self.rocm, TESTBED_GFX=target)

    def test_hidden_gpus_are_left_out_and_the_rest_renumbered(self) -> None:
        buses = self.play("buses", TESTBED_GPUS="4", TESTBED_HIDDEN_GPUS="0,2")
        self.assertEqual(buses.split(), ["2", "4"])
        records = self.trace("launches", TESTBED_GPUS="2", TESTBED_HIDDEN_GPUS="0")
        self.assertEqual({record.device for record in records}, {1})

    def test_many_threads_can_flood_the_queues(self) -> None:
        self.play("flood")

    def test_copies_and_memset_are_traced(self) -> None:
        records = self.trace("copies")
        self.assertEqual(
            [(record.kind, record.bytes) for record in records],
            [
                ("CopyHostToDevice", MIB + 1),
                ("CopyDeviceToHost", MIB + 2),
                # HIP loses the size of a copy to or from pinned memory.
                ("CopyHostToDevice", 0),
                ("CopyDeviceToHost", 0),
                ("CopyDeviceToDevice", MIB + 5),
                ("FillBuffer", 2 * MIB),
            ],
        )
        self.assertTrue(all(record.begin < record.end for record in records))

    def test_data_survives_a_round_trip(self) -> None:
        self.play("round-trip")

    def test_the_runtimes_own_kernels_copy_and_fill(self) -> None:
        for target in ("gfx942", "gfx1100"):
            command = (RUN, scenarios(*TARGETS), "device-copies")
            for settings in (
                {},
                {"HSA_ENABLE_SDMA": "0"},
                {"TESTBED_PRIVATE_VRAM": "1"},
            ):
                with self.subTest(target, **settings):
                    output(
                        *command, TESTBED_ROCM=self.rocm, TESTBED_GFX=target, **settings
                    )

    def test_managed_and_registered_memory(self) -> None:
        self.play("managed")

    def test_memory_runs_out(self) -> None:
        self.play("memory")

    def test_streams_overlap(self) -> None:
        one, other = self.trace("streams", TESTBED_KERNEL_US="400000")
        self.assertNotEqual(one.queue, other.queue)
        self.assertLess(other.begin, one.end)

    def test_a_stream_waits_for_an_event(self) -> None:
        records = self.trace("dependency", TESTBED_KERNEL_US="20000")
        self.assertEqual([r.kernel for r in records], ["first"] * 3 + ["second"])
        self.assertGreaterEqual(records[3].begin, records[2].end)

    def test_events_measure_and_block(self) -> None:
        self.play("events", TESTBED_KERNEL_US="100000")

    def test_host_functions_are_called(self) -> None:
        self.play("host-function")

    def test_a_graph_launches_each_kernel(self) -> None:
        kernels = [record.kernel for record in self.trace("graph")]
        self.assertEqual(kernels, ["first", "second"] * 3)

    def test_kernels_get_scratch_on_every_target(self) -> None:
        command = (RUN, scenarios(*TARGETS), "scratch")
        for target in TARGETS:
            with self.subTest(target):
                trace = output(*command, TESTBED_ROCM=self.rocm, TESTBED_GFX=target)
                self.assertEqual(len(parse(trace)), 4)

    def test_code_for_another_target_is_refused(self) -> None:
        command = (RUN, scenarios(), "launches")
        result = attempt(*command, TESTBED_ROCM=self.rocm, TESTBED_GFX="gfx90a")
        self.assertNotEqual(result.returncode, 0)
        self.assertEqual(result.stdout, "")

    def test_two_gpus_are_nodes_one_and_two(self) -> None:
        records = self.trace("two-gpus", TESTBED_GPUS="2")
        self.assertEqual(
            [(record.kernel or record.kind, record.device) for record in records],
            [("second", 2), ("first", 1), ("CopyDeviceToDevice", 1)],
        )

    def test_a_child_has_a_gpu_too(self) -> None:
        self.assertEqual(len(self.trace("fork")), 100)

    def test_an_idle_program_uses_little_cpu(self) -> None:
        with self.running("idle") as pid:
            tasks = Path(f"/proc/{pid}/task").glob("*/comm")
            self.assertIn("testbed-aql0\n", [task.read_text() for task in tasks])
            before = cpu_seconds(pid)
            time.sleep(0.5)
            self.assertLess(cpu_seconds(pid) - before, 0.1)

    def test_a_program_survives_being_stopped(self) -> None:
        with self.running("busy") as pid:
            for _ in range(50):
                os.kill(pid, signal.SIGSTOP)
                os.waitid(os.P_PID, pid, os.WSTOPPED)
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.002)

    def test_python_can_load_hip(self) -> None:
        code = "import ctypes; print(ctypes.CDLL('libamdhip64.so').hipInit(0))"
        printed = output(RUN, sys.executable, "-c", code, TESTBED_ROCM=self.rocm)
        self.assertEqual(printed, "0\n")


class Settings(unittest.TestCase):
    """These concern the driver alone, so one runtime is enough."""

    def durations(self, scenario: str, **settings: str) -> list[int]:
        records = parse(output(RUN, scenarios(), scenario, **settings))
        return [record.end - record.begin for record in records]

    def test_a_table_gives_kernels_their_times(self) -> None:
        for private in "01":
            with self.subTest(private):
                times = self.durations(
                    "dependency",
                    TESTBED_KERNEL_TIMES="other=1,sec=70.5,second=9",
                    TESTBED_PRIVATE_VRAM=private,
                )
                self.assertEqual(times, [2000, 2000, 2000, 70_500])

    def test_times_can_follow_the_instructions(self) -> None:
        once, often, two_waves = self.durations(
            "loops", TESTBED_KERNEL_US="0", TESTBED_INSTRUCTION_NS="10"
        )
        # The loop has three instructions.
        self.assertEqual(often - once, 1000 * 3 * 10)
        self.assertEqual(two_waves, 2 * often)

    def test_rings_and_arguments_can_be_in_either_memory(self) -> None:
        for on_device in "01":
            with self.subTest(on_device):
                output(
                    RUN,
                    scenarios(),
                    "cooperative",
                    HSA_ALLOCATE_QUEUE_DEV_MEM=on_device,
                    HIP_FORCE_DEV_KERNARG=on_device,
                )


class Rocm63(Rocm72):
    rocm = "6.3"


class Rocm61(Rocm72):
    rocm = "6.1"


class Rocm60(Rocm72):
    rocm = "6.0"
