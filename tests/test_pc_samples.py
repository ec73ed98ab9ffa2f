"""PC samples, against the testbed's counts of executed instructions and LLVM's reading of the code."""

import csv
import functools
import re
import signal
import unittest
from collections import Counter

from browser import lacking, opened
from probing import dispatches
from rewritten import llvm
from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    Recorder,
    attached,
    latchprof,
    missing,
    new_run,
    program,
    query,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    wait_for_quiet_agent,
    warnings,
)

SAMPLED = ("-F", 0, "--pc-samples", "--no-selftest")
LAUNCHES = 40


def app():
    return program("sampled.hip")


def module():
    return program("sampled.hip", "--offload-device-only", "--no-gpu-bundle-output")


@functools.cache
def listing():
    """LLVM's text and line for each offset of `uneven`. Inlined headers count for their caller."""
    text = succeed(
        llvm("objdump"), "-d", "--disassemble-symbols=uneven", module()
    ).stdout
    found = re.findall(r"^\t(.*?) *// ([0-9A-F]+):", text, re.MULTILINE)
    addresses = [int(address, 16) for _, address in found]
    frames = succeed(llvm("symbolizer"), "-e", module(), *map(hex, addresses)).stdout
    lines = [re.search(r"sampled\.hip:[1-9]\d*", each) for each in frames.split("\n\n")]
    return {
        address - addresses[0]: (text, line and line[0])
        for (text, _), address, line in zip(found, addresses, lines)
    }


def launched(*orders, options=(), **settings):
    command = (*SAMPLED, *options, "--", TESTBED, app())
    return record(*command, stdin="\n".join(orders), **settings)


def instructions(run, kernel="uneven"):
    return [row for row in report(run)["instructions"] if row["kernel"] == kernel]


def kernels(run):
    return {row["kernel"]: row["samples"] for row in report(run)["sampled_kernels"]}


def line_of(row):
    return row["source"] and row["source"].rpartition("/")[2]


class Samples(unittest.TestCase):
    def assert_like_executor(self, run, counts):
        executed, sampled = Counter(), Counter()
        launch = next(each for each in dispatches(counts) if each["waves"] == 2)
        for offset, waves, _ in launch["instructions"]:
            executed[listing()[offset][1]] += waves
        for row in instructions(run):
            text, line = listing()[row["offset"]]
            self.assertTrue(re.sub("_e32|_e64", "", text).startswith(row["text"]), row)
            if line:
                self.assertEqual(line_of(row), line)
            sampled[line] += row["samples"]
        self.assertGreater(sampled.total(), 1000)
        for line in executed | sampled:
            shares = [100 * each[line] / each.total() for each in (sampled, executed)]
            self.assertAlmostEqual(*shares, delta=5, msg=line)

    def test_by_launch_and_by_attach(self):
        for rocm, is_stochastic in (("7.2", True), ("6.3", False)):
            with self.subTest(rocm):
                counts = temporary_directory() / "counts"
                settings = {"TESTBED_ROCM": rocm, "TESTBED_COUNTS": str(counts)}
                by_launch = launched(f"launch {LAUNCHES}", **settings)
                with target(TESTBED, app(), **settings) as process:
                    process.ask("launch 1")
                    with attached(process, *SAMPLED) as by_attach:
                        process.ask(f"launch {LAUNCHES}")
                    process.ask("launch 1")
                for run in (by_launch, by_attach):
                    self.assert_like_executor(run, counts)
                    has_stalls = instructions(run)[0]["stalls"] is not None
                    self.assertEqual(has_stalls, is_stochastic)
                    # The simulated GPU can outrun a runtime's thread that has to wait for a core.
                    self.assertRegex(
                        warnings(run), r"^(\d+ PC samples, \d+% of all.*interval\.)?$"
                    )

    def test_stalls_lanes_and_times(self):
        run = launched(f"launch {LAUNCHES}")
        reasons = {"s_waitcnt": "waitcnt", "s_barrier": "barrier_wait"}
        source = (PROGRAMS / "sampled.hip").read_text().splitlines()
        quarter = next(n for n, line in enumerate(source, 1) if "// QUARTER" in line)
        for row in instructions(run):
            mnemonic = row["text"].split()[0]
            stalls = {reasons[mnemonic]: row["samples"]} if mnemonic in reasons else {}
            self.assertEqual(row["stalls"], stalls)
            if mnemonic.startswith("ds_read"):
                place = (line_of(row), row["mean_lanes"])
                self.assertEqual(place, (f"sampled.hip:{quarter}", 16))
        text = succeed(LATCHPROF, "report", run).stdout
        self.assertRegex(text, r"Stalled in its samples: .*% waitcnt")
        self.assertRegex(text, rf"\d%.* sampled.hip:{quarter}\n")
        ((early,),) = query(
            run,
            "select count(*) from pc_samples where name = 'uneven' and "
            "time_ns < (select min(start_ns) from kernels where name = 'uneven')",
        )
        self.assertEqual(early, 0)

    def test_a_called_function_has_its_own_name(self):
        run = launched("call 20", options=("--pc-method", "host-trap"))
        found = kernels(run)
        self.assertLessEqual({"calling", "scramble(unsigned int)"}, set(found))
        self.assertIn(
            f"{found['scramble(unsigned int)']} PC samples are in functions",
            " ".join(report(run, "-k", "calling")["warnings"]),
        )

    def test_a_program_that_ends_with_no_exit_handlers_keeps_its_last_samples(self):
        self.assertGreater(kernels(launched("launch 1", "leave"))["uneven"], 10)

    def test_a_kernel_on_two_gpus_keeps_both_in_rocprofv3_s_json(self):
        out = temporary_directory()
        words = ["--pc-sampling-method", "host_trap", "--pc-sampling-unit", "time"]
        words += ["--pc-sampling-interval", 500, "--kernel-trace", "-f", "csv", "json"]
        command = [LATCHPROF, "rocprofv3", *words, "-d", out, "-o", "x", "--"]
        succeed(*command, TESTBED, app(), stdin="each 2", TESTBED_GPUS="2")
        for gpu in 1, 2:
            from_csv, from_json = (
                report(out / file, "--gpu", gpu)["sampled_kernels"]
                for file in ("x_pc_sampling_host_trap.csv", "x_results.json")
            )
            self.assertEqual(from_json[0]["kernel"], "uneven")
            self.assertEqual(from_json[0], from_csv[0])

    def test_code_that_is_unloaded_at_once_keeps_its_samples(self):
        run = launched("uneven 20", "calling 20", "uneven 20", MODULE=str(module()))
        self.assertGreater(kernels(run)["calling"], 100)
        self.assertLessEqual(
            {row["offset"] for row in instructions(run)}, set(listing())
        )
        self.assertGreater(kernels(run)["uneven"], 2000)

    def test_a_probed_kernel_has_the_originals_samples_and_a_page_with_both(self):
        counts = temporary_directory() / "counts"
        succeed(TESTBED, app(), stdin="launch 1", TESTBED_COUNTS=str(counts))
        options = ("--probe", "lanes")
        run = launched(f"launch {LAUNCHES}", options=options)
        self.assert_like_executor(run, counts)
        self.assertGreater(kernels(run)["uneven"], 0.9 * sum(kernels(run).values()))
        if lacking():
            missing(lacking())
        path = temporary_directory() / "page.html"
        succeed(LATCHPROF, "report", run, "--format", "html", "-o", path)
        with opened(path) as page:
            line = page.locator("table.listing tbody", has_text="// QUARTER")
            row = line.locator("tr", has_text="ds_read_b32").inner_text()
        # Two waves make 100 trips in each launch, with 16 lanes.
        self.assertRegex(row, rf"\s16\s+{LAUNCHES * 2 * 100:,}\s*$")

    def test_probed_kernels_that_share_a_name_get_no_figures_by_offset(self):
        first = program("namesake.hip", "-DFIRST", "-c")
        both = program("namesake.hip", "-Xlinker", first)
        run = record(*SAMPLED, "--probe", "lanes", "--", TESTBED, both)
        self.assertEqual(report(run)["probes"][0]["loops"], [])
        page = succeed(LATCHPROF, "report", run, "--format", "html").stdout
        self.assertIn("Several kernels have this name", page)
        self.assertNotIn("<th>executions</th>", page)

    def test_rocprofv3_writes_them(self):
        for method, unit, interval in (
            ("stochastic", "cycles", 1 << 20),
            ("host_trap", "time", 500),
        ):
            out = temporary_directory()
            succeed(
                *(
                    LATCHPROF,
                    "rocprofv3",
                    "--pc-sampling-beta-enabled",
                    "--kernel-trace",
                ),
                *("--pc-sampling-method", method, "--pc-sampling-unit", unit),
                *(
                    "--pc-sampling-interval",
                    interval,
                    "-f",
                    "csv",
                    "json",
                    "-d",
                    out,
                    "-o",
                    "x",
                ),
                *("--", TESTBED, app()),
                stdin="launch 2",
            )
            path = out / f"x_pc_sampling_{method}.csv"
            rows = list(csv.DictReader(path.read_text().splitlines()))
            self.assertEqual("Stall_Reason" in rows[0], method == "stochastic")
            barriers = sum(row["Instruction"] == "s_barrier" for row in rows)
            self.assertGreater(barriers, 10)
            for file in path, out / "x_results.json":
                found = [
                    row for row in instructions(file) if row["text"] == "s_barrier"
                ]
                self.assertEqual(sum(row["samples"] for row in found), barriers)
            self.assertEqual(
                {listing()[row["offset"]][0] for row in found}, {"s_barrier"}
            )


class Harm(unittest.TestCase):
    def test_attaches_after_a_killed_recorder_and_after_full_buffers(self):
        # At this interval the runtime's own thread swaps its buffers, any number of times.
        flood = ("--pc-method", "host-trap", "--pc-interval", 1)
        for rocm in ("7.2", "6.3"):
            with (
                self.subTest(rocm),
                target(TESTBED, app(), TESTBED_ROCM=rocm) as process,
            ):
                process.ask("launch 1")
                for launches in (1, 2, 3):
                    with Recorder("-p", process.pid, *SAMPLED, *flood) as recorder:
                        recorder.expect("Attached")
                        process.ask(f"launch {launches}")
                        recorder.popen.send_signal(signal.SIGKILL)
                    wait_for_quiet_agent(process)
                    with attached(process, *SAMPLED) as run:
                        process.ask("launch 5")
                    self.assertGreater(kernels(run)["uneven"], 100)

    def test_an_old_runtime_does_not_zero_the_programs_memory(self):
        # With two GPUs, programs may use the pool that the runtime's buffers are in.
        with target(TESTBED, app(), TESTBED_ROCM="6.3", TESTBED_GPUS="2") as process:
            process.ask("fragment")
            process.ask("launch 1")
            with attached(process, *SAMPLED) as run:
                process.ask("launch 5")
        self.assertGreater(kernels(run)["uneven"], 100)


class Refusals(unittest.TestCase):
    def test_the_cause_is_named_and_the_rest_is_recorded(self):
        stochastic = ("--pc-method", "stochastic")
        fragments = {"TESTBED_ROCM": "6.3", "HSA_DISABLE_FRAGMENT_ALLOCATOR": "1"}
        for cause, options, settings in (
            ("amdgpu-dkms", (), {"TESTBED_PC_SAMPLING": "0"}),
            ("came with 6.2", (), {"TESTBED_ROCM": "6.1"}),
            ("takes ROCm 7", stochastic, {"TESTBED_ROCM": "6.3"}),
            ("from 256 to", (*stochastic, "--pc-interval", 2), {}),
            ("Resizable BAR", (), {"TESTBED_PRIVATE_VRAM": "1"}),
            ("writes past the end", (), fragments),
        ):
            with self.subTest(cause):
                run = new_run()
                words = ["record", "-o", run, *SAMPLED, *options, "--", TESTBED, app()]
                result = latchprof(*words, stdin="launch 1", **settings)
                self.assertEqual(result.returncode, 1)
                found = report(run)
                self.assertRegex(" ".join(found["warnings"]), f"No PC samples.*{cause}")
                self.assertEqual(found["instructions"], [])
                self.assertIn("uneven", [row["name"] for row in found["kernels"]])

    def test_a_running_job_is_not_entered_if_the_self_test_cannot_pass(self):
        with target(TESTBED, app(), TESTBED_PC_SAMPLING="0") as process:
            process.ask("launch 1")
            words = ["record", "-o", new_run(), "--pc-samples", "-p", process.pid]
            result = latchprof(*words, XDG_CACHE_HOME=str(temporary_directory()))
        self.assertEqual(result.returncode, 1)
        self.assertIn("amdgpu-dkms", result.stderr)
        self.assertNotIn("Attached", result.stderr)

    def test_doctor_names_a_driver_without_them(self):
        for words, settings in (
            (r"yes +pc_samples .*stall reasons", {}),
            (r"NO +pc_samples .*has no PC sampling", {"TESTBED_PC_SAMPLING": "0"}),
            (r"NO +pc_samples .*for this GPU", {"TESTBED_GFX": "gfx908"}),
        ):
            text = succeed(TESTBED, LATCHPROF, "doctor", **settings).stdout
            self.assertRegex(text, words)
