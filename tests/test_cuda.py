"""The CUDA source, against a mock CUPTI that is compiled with NVIDIA's headers, and the real one."""

import contextlib
import shutil
import signal
import time
import unittest
from pathlib import Path

from nvidia import (
    cuda_program,
    fetched,
    includes,
    installed,
    library,
    linking,
    mock_cupti,
    record_names,
    rival,
)
from support import (
    PROGRAMS,
    ROOT,
    Process,
    Recorder,
    attached,
    calls,
    latchprof,
    measured,
    new_run,
    parts,
    program,
    query,
    record,
    report,
    target,
    wait_for_quiet_agent,
    wait_until,
    warnings,
)

RELEASES = ("12.0", "13.0", "13.5")
SAXPY = "saxpy(int, float, float*)"
# So that a CUPTI of this machine's is not found in place of the test's.
ALONE = dict.fromkeys(
    ["HOME", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"], ""
)


@contextlib.contextmanager
def running(release="13.0", **settings):
    """A program that has loaded the mock CUPTI, as PyTorch does, and uses the GPU."""
    with target(cuda_program(mock_cupti(release)), **settings) as process:
        process.ask("init")
        yield process


def steps_seen(process, count=3):
    with attached(process) as run:
        process.ask(f"steps {count}")
    return calls(run, "kernels").get(SAXPY), warnings(run)


class Records(unittest.TestCase):
    def test_the_assumed_layouts_are_those_of_nvidia_s_headers(self):
        for release in RELEASES:
            with self.subTest(release):
                program(
                    "cuda/layouts.c", "-c", *includes(release), *record_names(release)
                )

    def assert_steps(self, run, count):
        summary = report(run)
        rows = {
            row["name"]: (row["calls"], row["total_ns"])
            for row in summary["kernels"] + summary["copies"]
        }
        each = {
            SAXPY: 500,
            "HostToDevice": 20,
            "DeviceToHost": 20,
            "DeviceToDevice": 30,
            "Fill": 40,
        }
        self.assertEqual(rows, {name: (count, count * ns) for name, ns in each.items()})
        self.assertEqual(
            {row["name"]: row["calls"] for row in summary["api_calls"]},
            {
                "cudaLaunchKernel": count,
                "cudaMemcpyAsync": 3 * count,
                "cuMemsetD8_v2": count,
            },
        )
        self.assertEqual(summary["lost_events"], 0)

    def test_a_launch_misses_nothing_from_the_first_call_to_the_exit(self):
        for release in RELEASES:
            with self.subTest(release):
                run = record(
                    "--", cuda_program(mock_cupti(release)), stdin="init\nsteps 30000"
                )
                self.assert_steps(run, 30000)
                self.assertEqual(warnings(run), "")

    def test_nor_does_it_when_the_driver_is_slow_to_start(self):
        command = cuda_program(mock_cupti())
        run = record("--", command, stdin="init\nsteps 3", MOCK_SLOW_START="1")
        self.assert_steps(run, 3)

    def test_work_is_tied_to_its_call_and_thread_on_the_run_s_clock(self):
        with running() as process, attached(process) as run:
            for order in ("steps 2", "thread 3", "graph"):
                process.ask(order)
        (part,) = parts(run)
        self.assertEqual(part["gpu_runtime"], "CUDA 13.0")
        self.assertEqual(part["gpus"], [{"id": 1, "name": "Mock B", "clock_mhz": 1500}])
        tied = f"""
            select work.name, call.name, work.thread = {process.pid}, count(*), {{}}
            from {{}} work join api_calls call using (correlation_id, thread)
            where work.start_ns between {part["start_ns"]} and {part["end_ns"]}
            group by all order by all"""
        sizes = """[grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z,
            vgprs, lds_bytes, dynamic_lds_bytes, scratch_bytes, stream, gpu]"""
        shape = [64, 15, 24, 32, 5, 6, 40, 1280, 1024, 16, 7, 1]
        self.assertEqual(
            query(run, tied.format(sizes, "kernels")),
            [
                ("_Z5saxpyifPf", "cudaLaunchKernel", False, 3, shape),
                ("_Z5saxpyifPf", "cudaLaunchKernel", True, 2, shape),
                ("node", "cudaGraphLaunch", True, 3, shape),
            ],
        )
        self.assertEqual(
            [row for row in query(run, tied.format("bytes", "copies")) if row[2]],
            [
                ("DeviceToDevice", "cudaMemcpyAsync", True, 2, 300),
                ("DeviceToHost", "cudaMemcpyAsync", True, 2, 200),
                ("Fill", "cuMemsetD8_v2", True, 2, 400),
                ("HostToDevice", "cudaMemcpyAsync", True, 2, 100),
            ],
        )
        self.assertCountEqual(
            query(run, "select distinct bytes, is_pageable from copies"),
            [(100, 1), (200, 0), (300, None), (400, None)],
        )

    def test_mig_instances_of_one_gpu_are_told_apart(self):
        def gpu(instance):
            command = cuda_program(mock_cupti())
            run = record("--", command, stdin="init\nsteps 1", MOCK_MIG=instance)
            return parts(run)[0]["gpus"][0]

        one, other, again = map(gpu, ["17", "34", "17"])
        self.assertEqual(one, again)
        self.assertNotEqual(one["id"], other["id"])
        self.assertIn("MIG-22222222", other["name"])

    def replayed(self, path):
        return record("--", cuda_program(mock_cupti()), stdin=f"init\nreplay {path}")

    def test_records_that_the_gpu_checks_save_can_be_replayed(self):
        flags = [*includes("13.0"), *linking(mock_cupti())]
        bare, path = library("bare_cupti.c", "libbare.so", *flags), new_run()
        with running(MOCK_IDLE="1") as process:
            for order in (f"load {bare}", f"bare_start {path}", "steps 6", "bare_stop"):
                process.ask(order)
        self.assert_steps(self.replayed(path), 6)

    def test_a_real_gpu_s_records(self):
        path = ROOT / "tests/fixtures/cupti-13.0/records.bin"
        if not path.exists():
            self.skipTest(
                "needs the records.bin that scripts/check-cuda saves on a GPU"
            )
        run, kernels = self.replayed(path), {"counted": 5, "node": 6}
        self.assertEqual(
            calls(run, "kernels"),
            {f"{name}(unsigned long long*)": count for name, count in kernels.items()},
        )
        self.assertEqual(
            calls(run, "copies"), {"Fill": 1, "HostToDevice": 1, "DeviceToHost": 1}
        )

    def test_what_cupti_dropped_or_had_not_finished_is_counted(self):
        with running() as process, attached(process) as run:
            for order in ("steps 2", "drop 11", "endless"):
                process.ask(order)
        self.assertEqual(calls(run, "kernels"), {SAXPY: 2})
        self.assertEqual(report(run)["lost_events"], 11)
        self.assertRegex(warnings(run), "1 kernel launch is missing.*1 of endless")

    def test_work_that_was_waited_for_survives_a_kill(self):
        command = cuda_program(mock_cupti())
        for way, name in enumerate(["device", "stream", "event", "query"]):
            with self.subTest(name):
                run = new_run()
                latchprof("record", "-o", run, "--", command, stdin=f"init\ndie {way}")
                self.assertEqual(calls(run, "kernels"), {SAXPY: 100})
                with Process(command) as process:
                    process.ask("init")
                    with Recorder("-p", process.pid) as recorder:
                        recorder.expect("Attached")
                        process.send(f"die {way}")
                        recorder.wait()
                self.assertEqual(calls(recorder.run, "kernels"), {SAXPY: 100})

    @measured
    def test_a_program_that_waits_all_the_time_is_not_held_for_each_flush(self):
        with running(MOCK_FLUSH_US="1000") as process, attached(process):
            began = time.monotonic()
            process.ask("syncs 5000")
            self.assertLess(time.monotonic() - began, 0.5)

    def test_an_abrupt_end_keeps_what_was_flushed_and_says_so(self):
        with Recorder("--", cuda_program(mock_cupti())) as recorder:
            recorder.ask("init")
            recorder.ask("steps 4")
            wait_until(
                lambda: parts(recorder.run) and calls(recorder.run, "kernels"),
                "a flush",
            )
            recorder.send("vanish")
            recorder.wait()
        self.assert_steps(recorder.run, 4)
        self.assertIn("last moments are missing", warnings(recorder.run))

    def test_shares_that_may_overlap_are_pointed_out(self):
        command = cuda_program(mock_cupti())
        run = record("--calls", "fgets", "--", command, stdin="init\nsteps 2")
        self.assertEqual(calls(run, "api_calls")["cudaLaunchKernel"], 2)
        self.assertIn("counts in the shares of both", warnings(run))

    def test_a_forked_child_leaves_its_parent_s_records_alone(self):
        orders = "init\nsteps 2\nfork\nsteps 3"
        self.assert_steps(record("--", cuda_program(mock_cupti()), stdin=orders), 5)


class Leaving(unittest.TestCase):
    def test_cupti_is_left_idle_and_attaches_again(self):
        for release in RELEASES:
            with self.subTest(release), running(release) as process:
                for count in range(1, 4):
                    self.assertEqual(steps_seen(process, count), (count, ""))
                    wait_for_quiet_agent(process)
                    process.ask("steps 7")
                    self.assertEqual(process.ask("state"), "idle")

    def test_a_kernel_that_the_recording_did_not_see_may_wait_for_the_program(self):
        with running() as process:
            steps_seen(process)
            wait_for_quiet_agent(process)
            for order in ("beside 0", "sync_stream", "sync", "release"):
                process.ask(order)
            self.assertEqual(steps_seen(process)[0], 3)

    def test_a_killed_recorder_is_a_detach(self):
        with running() as process:
            with Recorder("-p", process.pid) as recorder:
                recorder.expect("Attached")
                self.assertEqual(process.ask("state"), "tracing")
            process.ask("steps 20000")
            wait_for_quiet_agent(process)
            self.assertEqual(process.ask("state"), "idle")

    @measured
    def test_an_exit_does_not_wait_for_a_starved_recorder(self):
        command = cuda_program(mock_cupti())
        with Process(command) as process:
            process.ask("init")
            with Recorder("-p", process.pid, "-F", 0) as recorder:
                recorder.expect("Attached")
                recorder.popen.send_signal(signal.SIGSTOP)
                process.ask("steps 100000")
                began = time.monotonic()
                process.input.close()
                # It runs for a moment in every 80 ms.
                while process.popen.poll() is None:
                    recorder.popen.send_signal(signal.SIGCONT)
                    time.sleep(0.002)
                    recorder.popen.send_signal(signal.SIGSTOP)
                    time.sleep(0.08)
                self.assertLess(time.monotonic() - began, 0.8)

    def test_cuda_is_not_initialised_for_a_program_that_has_yet_to_use_it(self):
        with target(cuda_program(mock_cupti())) as process, attached(process) as run:
            self.assertEqual(process.ask("state"), "detached")
            self.assertEqual(process.ask("initialised"), "0")
            process.ask("init")
            wait_until(lambda: process.ask("state") == "tracing", "tracing begins")
            process.ask("steps 2")
        self.assertEqual(calls(run, "kernels"), {SAXPY: 2})
        self.assertIn("first moments may be missing", warnings(run))


class OtherClients(unittest.TestCase):
    def test_one_that_is_active_is_left_alone_and_one_that_is_done_is_no_obstacle(self):
        for starts in (["rival_start"], ["rival_subscribe", "rival_start"]):
            with self.subTest(starts), running("13.5") as process:
                process.ask(f"load {rival('13.5')}")
                for start in starts:
                    self.assertEqual(process.ask(f"call {start}"), "0")
                seen, said = steps_seen(process, 5)
                self.assertIsNone(seen)
                self.assertIn("is using CUPTI and was left in place", said)
                process.ask("sync")
                process.ask("steps 2")
                self.assertEqual(process.ask("call rival_stop"), "7")
                self.assertEqual(steps_seen(process), (3, ""))
                process.ask("sync")
                self.assertNotEqual(process.ask("state"), "detached")

    def test_one_that_may_be_active_is_left_alone_by_a_cupti_that_cannot_say(self):
        for recordings_before in 0, 1:
            with self.subTest(recordings_before), running() as process:
                process.ask(f"load {rival()}")
                for _ in range(recordings_before):
                    steps_seen(process)
                    wait_for_quiet_agent(process)
                process.ask("call rival_start")
                seen, said = steps_seen(process, 5)
                self.assertIsNone(seen)
                self.assertIn("cannot say whether it has finished", said)
                self.assertEqual(process.ask("call rival_stop"), "5")

    def test_a_subscriber_alone_is_left_alone(self):
        with running() as process:
            process.ask(f"load {rival()}")
            process.ask("call rival_subscribe")
            self.assertIn("left in place", steps_seen(process)[1])
            self.assertEqual(process.ask("state"), "subscribed")

    def test_one_that_comes_during_a_recording_takes_over(self):
        for start in ("rival_start", "rival_sneak"):
            with self.subTest(start), running() as process:
                process.ask(f"load {rival()}")
                process.ask("call rival_prepare")
                with attached(process) as run:
                    process.ask("steps 2")
                    wait_until(lambda: parts(run) and calls(run, "kernels"), "a flush")
                    self.assertEqual(process.ask("call rival_subscribe"), "0")
                    self.assertEqual(process.ask(f"call {start}"), "0")
                    process.ask("steps 5")
                process.ask("sync")
                process.ask("steps 1")
                self.assertEqual(process.ask("call rival_stop"), "6")
                self.assertEqual(calls(run, "kernels"), {SAXPY: 2})
                self.assertIn("GPU data ends there", warnings(run))

    def test_one_that_comes_after_a_detach_can_subscribe(self):
        with running() as process:
            process.ask(f"load {rival()}")
            steps_seen(process)
            self.assertEqual(process.ask("call rival_subscribe"), "0")
            process.ask("call rival_start")
            process.ask("sync")
            process.ask("steps 4")
            self.assertEqual(process.ask("call rival_stop"), "4")


class Finding(unittest.TestCase):
    def outcome(self, *orders, command=None, **settings):
        with target(command or cuda_program(), **{**ALONE, **settings}) as process:
            for order in ("init", *orders):
                process.ask(order)
            return steps_seen(process)

    def test_in_a_toolkit_or_a_python_environment(self):
        packages = "lib/python3.12/site-packages/nvidia"
        for variable, release, place in [
            ("CUDA_HOME", "13.0", "extras/CUPTI/lib64"),
            ("VIRTUAL_ENV", "13.0", f"{packages}/cu13/lib"),
            ("HOME", "12.0", f".local/{packages}/cuda_cupti/lib"),
            ("LD_LIBRARY_PATH", "13.0", "."),
        ]:
            with self.subTest(variable):
                root = installed(mock_cupti(release), place)
                self.assertEqual(self.outcome(**{variable: str(root)}), (3, ""))

    def test_beside_the_program_s_own_libraries(self):
        runtime = fetched("cudart-13.5", "lib/libcudart.so.13")
        for own, place in [
            ("targets/x86_64-linux/lib", "extras/CUPTI/lib64"),
            ("site-packages/elsewhere", "site-packages/nvidia/cu13/lib"),
        ]:
            with self.subTest(own):
                root = installed(mock_cupti(), place)
                (root / own).mkdir(parents=True)
                self.assertEqual(
                    self.outcome(f"load {shutil.copy(runtime, root / own)}"), (3, "")
                )

    def test_one_that_is_too_new_for_the_driver_is_passed_over_with_the_remedy(self):
        if list(Path("/usr/local").glob("cuda*")):
            self.skipTest("this machine's toolkit would be found")
        root = installed(mock_cupti(), "lib64")
        _, said = self.outcome(CUDA_HOME=str(root), MOCK_DRIVER="12040")
        self.assertIn("`pip install nvidia-cuda-cupti-cu12`", said)
        self.assertIn("older than CUDA 12", self.outcome(MOCK_DRIVER="11080")[1])

    def test_an_unknown_version_and_a_refusal_are_explained(self):
        command = cuda_program(mock_cupti())
        self.assertIn(
            "not that of CUDA 12 or 13",
            self.outcome(command=command, MOCK_CUPTI="140000")[1],
        )
        _, said = self.outcome(command=command, MOCK_ERROR="35")
        self.assertRegex(said, "error 35 .* NVreg_RestrictProfilingToAdminUsers")

    def test_the_real_cupti_loads_and_its_error_is_explained(self):
        for release in RELEASES:
            with self.subTest(release):
                root = installed(
                    fetched(f"cupti-{release}", "lib/libcupti.so.*"), "lib64"
                )
                _, said = self.outcome(CUDA_HOME=str(root))
                self.assertRegex(
                    said,
                    r"would not start, with error \d+( \(CUPTI_ERROR_\w+\))?\. .*nvidia-smi",
                )

    def test_with_no_driver_the_cpu_is_recorded_and_the_report_says_why(self):
        if Path("/dev/nvidiactl").exists():
            self.skipTest("this machine has a driver")
        runtime = fetched("cudart-13.5", "lib/libcudart.so.13")
        run = record("--", program("brief.c", *linking(runtime)))
        self.assertIn("there is no NVIDIA driver here", warnings(run))
        command = program("shares.c", f"{PROGRAMS}/cuda/linked_in.c")
        with target(command) as process, attached(process) as run:
            process.ask("rounds 2")
        self.assertIn("there is no NVIDIA driver here", warnings(run))
        self.assertIn("heavy", [row["name"] for row in report(run)["functions"]])


class Ranges(unittest.TestCase):
    NAMES = ("outer", "overlapping", "wide é€😀", "registered", "mark")

    def assert_ranges(self, run, names):
        self.assertEqual(calls(run, "regions"), dict.fromkeys(names, 1))
        inside = """select range.name, count(*) from regions range join kernels using (thread)
            where kernels.start_ns between range.start_ns and range.start_ns + range.duration_ns
            group by all order by all"""
        self.assertEqual(query(run, inside), [("outer", 2), ("wide é€😀", 2)])

    def test_by_launch_and_by_attach(self):
        for release in ("12.0", "13.5"):
            with self.subTest(release):
                command = cuda_program(mock_cupti(), release=release)
                run = record("--", command, stdin="init\nranges")
                self.assert_ranges(run, ["start", *self.NAMES])
                with target(command) as process:
                    process.ask("init")
                    for _ in range(2):
                        process.ask("ranges")
                        with attached(process) as run:
                            process.ask("ranges")
                        self.assert_ranges(run, self.NAMES)

    def test_another_tool_keeps_them(self):
        command = cuda_program(mock_cupti())
        run = record(
            "--", command, stdin="init\nranges", NVTX_INJECTION64_PATH="/none.so"
        )
        self.assertEqual(calls(run, "regions"), {})
        self.assertIn("No NVTX ranges", warnings(run))
