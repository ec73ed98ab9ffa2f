"""The region library, beside real PAPI and in each way that PAPI loses its results."""

import functools
import json
import os
import signal
import sys
import unittest
from statistics import median

from support import (
    DEPS,
    LATCHPROF,
    ROOT,
    Process,
    attached,
    attempt,
    calls,
    latchprof,
    measured,
    new_run,
    parts,
    program,
    query,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    tool,
    warnings,
)

FAULTS = "perf::PAGE-FAULTS"
EVENTS = f"perf::TASK-CLOCK,{FAULTS}"
PAPI = DEPS / "papi"


@functools.cache
def sdk():
    directory = temporary_directory()
    succeed(LATCHPROF, "sdk", directory)
    return directory


def linked_to(prefix, source, library, *flags):
    paths = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
    return program(source, *paths, f"-l{library}", *flags)


def preloaded(**settings):
    return {
        "LD_PRELOAD": str(sdk() / "lib/libpapi.so"),
        "PAPI_EVENTS": EVENTS,
    } | settings


class Job:
    """One run of regions.c, which is linked to real PAPI."""

    def __init__(self, *words, directory=None, wrapper=(), **settings):
        self.directory = directory or temporary_directory()
        self.output = self.directory / "papi_hl_output"
        command = *wrapper, linked_to(PAPI, "regions.c", "papi"), *words
        self.result = attempt(*command, cwd=self.directory, **preloaded(**settings))

    @property
    def codes(self):
        return [int(code) for code in self.result.stdout.split()]

    @property
    def calls(self):
        return calls(self.output, "regions")

    def documents(self):
        return [json.loads(path.read_text()) for path in sorted(self.output.iterdir())]

    def instances(self):
        threads = [own for all in self.documents() for own in all["threads"].values()]
        return [region for own in threads for region in own["regions"].values()]

    def summary(self):
        """What PAPI's own script makes of it."""
        script = PAPI / "bin/papi_hl_output_writer.py"
        options = "--source_dir", self.output, "--notation=raw", "--type=summary"
        succeed(sys.executable, script, *options, cwd=self.directory)
        return json.loads((self.directory / "papi_sum.json").read_text())


def shape(value):
    """A document with its keys in order, less what differs from run to run."""
    varies = (
        "cycles",
        "real_time_nsec",
        "perf::TASK-CLOCK",
        "papi_version",
        "cpu_info",
    )
    if not isinstance(value, dict):
        return value
    return [
        (key, type(own) if key in varies or key.endswith("_mhz") else shape(own))
        for key, own in value.items()
    ]


class LikePapi(unittest.TestCase):
    def test_the_same_file_with_the_same_counts(self):
        words = ["+a", "t100", "?a", "t50", "-a", "+b", "t7", "-b"]
        ours, real = Job(*words), Job("+warm", "?warm", "-warm", *words, LD_PRELOAD="")
        self.assertEqual(ours.codes, [0] * 5)
        self.assertEqual(
            [region[FAULTS] for region in ours.instances()],
            [{"region_value": "150", "read_1": "100"}, "7"],
        )
        self.assertEqual(shape(ours.instances()[0]), shape(real.instances()[1]))
        [ours], [real] = ours.documents(), real.documents()
        self.assertEqual(shape(ours)[:-1], shape(real)[:-1])

    def test_nesting_is_numbered_in_the_order_of_begins(self):
        words = ["+a", "+b", "*5000", "-b", "+c", "*3", "-c", "-a", "*2"]
        ours, real = (
            [
                (number, region["name"], region["parent_region_id"])
                for number, region in job.documents()[0]["threads"]["0"][
                    "regions"
                ].items()
            ]
            for job in (Job(*words), Job(*words, LD_PRELOAD=""))
        )
        self.assertEqual(ours, real)

    @measured
    def test_reading_a_file_s_event_is_not_the_region_s_cpu_time(self):
        def cpu_ns(events):
            job = Job("*2000", PAPI_EVENTS=events)
            return median(int(row["perf::TASK-CLOCK"]) for row in job.instances())

        alone = cpu_ns("perf::TASK-CLOCK")
        self.assertLess(cpu_ns("perf::TASK-CLOCK,memory:::resident"), 2 * alone + 500)

    def test_our_own_bookkeeping_is_not_counted(self):
        job = Job("+outer", "t300", "*1000000", "t200", "-outer", "k9")
        faults = {
            r["name"]: r["counters"][FAULTS] for r in report(job.output)["regions"]
        }
        self.assertEqual(faults, {"outer": 500, "inner": 0})
        self.assertEqual(job.calls["inner"], 1_000_000)

    def test_times_agree_with_a_sleep(self):
        job = Job("+nap", "s200", "-nap", PAPI_EVENTS="none")
        [nap] = job.instances()
        self.assertEqual(
            list(nap), ["name", "parent_region_id", "cycles", "real_time_nsec"]
        )
        self.assertTrue(0.1999e9 < int(nap["real_time_nsec"]) < 2e9, nap)

    def test_fortran_with_openmp(self):
        directory = temporary_directory()
        binary = linked_to(sdk(), "regions.f90", "papi", "-fopenmp")
        succeed(binary, cwd=directory, PAPI_EVENTS=FAULTS)
        [document] = (directory / "papi_hl_output").iterdir()
        threads = json.loads(document.read_text())["threads"].values()
        self.assertEqual(
            [
                (own["regions"]["0"]["name"], own["regions"]["0"][FAULTS])
                for own in threads
            ],
            [("touch", {"region_value": "100", "read_1": "40"})] * 3,
        )

    def test_ranks_under_mpirun_and_papis_script(self):
        mpirun = tool(DEPS / "openmpi/bin/mpirun"), "--allow-run-as-root", "-n", 3
        wrapper = *mpirun, "--oversubscribe"
        first = Job("+old", "-old", wrapper=wrapper)
        job = Job("+a", "t64", "-a", wrapper=wrapper, directory=first.directory)
        names = [f"rank_00000{rank}.json" for rank in range(3)]
        self.assertEqual(sorted(os.listdir(job.output)), names)
        self.assertEqual(job.summary()["a"][FAULTS]["total"], 3 * 64)
        earlier = job.directory.glob("papi_hl_output-*/*")
        self.assertEqual(sorted(path.name for path in earlier), names)

    def test_every_launchers_rank_and_a_late_rank_joins_the_others(self):
        directory = temporary_directory()
        variables = [
            "ALPS_APP_PE",
            "PMI_RANK",
            "PMIX_RANK",
            "PALS_RANKID",
            "FLUX_TASK_RANK",
        ]
        for rank, variable in enumerate(variables):
            settings = {variable: str(rank), "SLURM_PROCID": "77"}
            job = Job("+a", "-a", directory=directory, **settings)
        self.assertEqual(job.summary()["a"]["Number of ranks"], len(variables))

    def test_event_types_and_unknown_events(self):
        events = f" {FAULTS}=instant, NO_SUCH ,minor-faults,minor-faults"
        job = Job("+a", "t30", "-a", "+b", "t5", "-b", PAPI_EVENTS=events)
        a, b = job.instances()
        self.assertEqual((a["minor-faults"], b["minor-faults"]), ("30", "5"))
        self.assertGreaterEqual(int(b[FAULTS]), 35)
        self.assertIn("NO_SUCH", job.result.stderr)
        self.assertIn("NO_SUCH", warnings(job.output))

    def test_the_other_variables(self):
        elsewhere = temporary_directory() / "new"
        settings = {"PAPI_REPORT": "0", "PAPI_HL_VERBOSE": "1"}
        job = Job("+a", "-a", PAPI_OUTPUT_DIRECTORY=str(elsewhere), **settings)
        [document] = (elsewhere / "papi_hl_output").iterdir()
        self.assertIn(document.read_text(), job.result.stdout)
        self.assertIn("PAPI-HL Info:", job.result.stdout)


class NothingIsLost(unittest.TestCase):
    def test_calls_before_any_begin(self):
        for settings in ({}, {"LD_PRELOAD": ""}):
            self.assertEqual(Job("-a", "?a", ".", **settings).codes, [-14, -14, -7])

    def test_a_stop_and_a_new_begin(self):
        job = Job("+a", "-a", ".", ".", "+a", "t9", "-a")
        self.assertEqual(job.codes, [0, 0, 0, -7, 0, 0])
        self.assertEqual([region[FAULTS] for region in job.instances()], ["0", "9"])

    def test_a_read_of_another_region(self):
        job = Job("+a", "+b", "t4", "?a", "?x", "-b", "-a")
        self.assertEqual(job.codes, [0] * 6)
        self.assertEqual(job.instances()[0][FAULTS]["read_1"], "4")

    def test_a_misnested_region_costs_only_itself(self):
        for words, codes, right in [
            ("+a +b -a -b", [0, 0, -1, 0], {"a": 1, "b": 1}),
            ("+a +b -a", [0, 0, -1], {"a": 1}),
            ("+a -x -a", [0, -1, 0], {"a": 1}),
        ]:
            job = Job("+all", *words.split(), "*2", "-all")
            self.assertEqual(job.codes, [0, *codes, 0, 0], words)
            self.assertEqual(job.calls, {"all": 1, "inner": 2, **right}, words)
            self.assertEqual(job.instances()[-1]["parent_region_id"], "0")
            self.assertIn("warning: The region", job.result.stderr)

    def test_deep_nesting(self):
        job = Job(*["+level"] * 2000, *["-level"] * 2000)
        self.assertEqual(set(job.codes), {0})
        parents = [int(region["parent_region_id"]) for region in job.instances()]
        self.assertEqual(parents, list(range(-1, 1999)))

    def test_no_usable_event_still_gives_times(self):
        job = Job("+a", "-a", PAPI_EVENTS="NO_SUCH")
        self.assertEqual((job.codes, job.summary()["a"]["region_count"]), ([0, 0], 1))

    def test_threads_give_their_descriptors_back(self):
        job = Job("n64", "[1000", "+a", "t3", "-a", "]")
        self.assertEqual(set(job.codes), {0})
        self.assertEqual([region[FAULTS] for region in job.instances()], ["3"] * 1000)

    def test_a_region_that_is_open_at_exit_in_any_thread(self):
        for words in ("+open *1", "[1 +open *1 ]", "[left +open *1 s99999 ]"):
            job = Job(*words.split())
            self.assertEqual(job.summary().keys(), {"inner"}, words)
            self.assertIn('"open" was never ended', job.result.stderr)
            self.assertIn('"open" was never ended', warnings(job.output))

    def test_every_sudden_end(self):
        signals = signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGSEGV
        for end in [*(f"k{int(number)}" for number in signals), "q"]:
            job = Job("+a", "t8", "-a", "+open", "[1", "*7", "]", "*9000", end)
            self.assertEqual(job.calls, {"a": 1, "inner": 9007}, end)
            counters = {r["name"]: r["counters"] for r in report(job.output)["regions"]}
            self.assertEqual(counters["a"][FAULTS], 8)

    def test_an_exec(self):
        for settings in ({}, {"PMI_RANK": "3"}):
            job = Job("+a", "-a", "x", "+b", "-b", **settings)
            self.assertEqual(job.calls, {"a": 1, "b": 1})

    def test_a_killed_run_exports_to_what_papis_script_reads(self):
        job = Job("+a", "t8", "-a", "k9")
        killed, job.output = job.output, temporary_directory() / "papi_hl_output"
        succeed(LATCHPROF, "export", killed, "--to", "papi", "-o", job.output)
        self.assertEqual(job.summary()["a"][FAULTS], 8)

    def test_a_directory_that_cannot_be_made(self):
        spare = temporary_directory()
        job = Job("+a", "-a", PAPI_OUTPUT_DIRECTORY="/proc/none", TMPDIR=str(spare))
        [output] = spare.glob("*/papi_hl_output")
        self.assertEqual((job.codes, calls(output, "regions")), ([0, 0], {"a": 1}))
        self.assertIn(str(output), job.result.stderr)

    def test_a_full_disk_is_counted_and_harmless(self):
        job = Job("z200000", "*100000", PAPI_EVENTS="none")
        self.assertEqual((job.result.returncode, job.codes), (0, [0]))
        lost = report(job.output)["lost_events"]
        self.assertGreater(lost, 0)
        self.assertEqual(job.calls["inner"] + lost, 100_000)

    def test_pages_that_the_file_system_cannot_back_are_harmless(self):
        job = Job("*10", "cpapi_hl_output/*.journal", "*100000", PAPI_EVENTS="none")
        self.assertEqual((job.result.returncode, job.codes), (0, [0, 0]))
        self.assertIn("Regions cannot be written", job.result.stderr)

    def test_the_program_s_own_bus_error_still_ends_it(self):
        job = Job("*10", "b", PAPI_EVENTS="none")
        self.assertEqual(job.result.returncode, -signal.SIGBUS)
        self.assertEqual(job.calls, {"inner": 10})

    def test_a_descriptor_that_the_program_took_over_is_left_alone(self):
        own = temporary_directory() / "own"
        own.touch()
        job = Job("*1", f"d{own}", "*100000", PAPI_EVENTS="none")
        self.assertEqual((job.result.returncode, own.read_bytes()), (0, b""))

    def test_any_name(self):
        names = ['q"uote', "back\\slash", "new\nline", "", "réduce", "x" * 100_000]
        job = Job(*(sign + name for name in names for sign in "+-"), "0", "#30000")
        self.assertEqual(job.codes, [0] * 12 + [-1, 0])
        found = [region["name"] for region in job.instances()]
        self.assertEqual((found[:6], len(set(found))), (names, 30_006))

    def test_a_forked_child_reports_its_own(self):
        words = [
            "+a",
            "-a",
            "+around",
            "[fork",
            "+child",
            "t6",
            "-child",
            "-around",
            "]",
            "-around",
        ]
        for settings in ({}, {"PMI_RANK": "0"}):
            job = Job(*words, **settings)
            self.assertEqual((set(job.codes), job.result.stderr), ({0}, ""))
            self.assertEqual(len(job.documents()), 2)
            self.assertEqual(job.calls, {"a": 1, "around": 1, "child": 1})

    def test_a_rerun_at_once_sets_each_earlier_run_aside(self):
        for settings in ({}, {"PMI_RANK": "0"}):
            directory = temporary_directory()
            for times in (1, 2, 3):
                job = Job(f"*{times}", directory=directory, **settings)
            found = [
                calls(own, "regions")["inner"] for own in sorted(directory.iterdir())
            ]
            self.assertEqual(found, [3, 1, 2], job.result.stderr)

    def test_low_level_calls_leave_regions_alone(self):
        job = Job("+a", "-a", "[1", "*2", "U", "]", "[1", "R", "]", "S")
        self.assertEqual(job.summary()["inner"]["region_count"], 2)

    def test_a_journal_of_the_first_version(self):
        journal = ROOT / "tests/fixtures/regions-1"
        self.assertEqual(calls(journal, "regions"), {"a": 1, "inner": 5})

    def test_a_journal_that_is_cut_or_damaged(self):
        job = Job("*9000", "k9", PAPI_EVENTS="none")
        [path] = job.output.iterdir()
        whole = path.read_bytes()
        path.write_bytes(whole[:-100])
        self.assertTrue(0 < job.calls["inner"] < 9000)
        self.assertIn("truncated", warnings(job.output))
        path.write_bytes(whole[:4130] + b"\xff" * 9 + whole[4139:])
        self.assertIn("damaged at byte", latchprof("report", job.output).stderr)


class Recording(unittest.TestCase):
    def test_by_launch_with_counters_on_the_runs_clock(self):
        directory = temporary_directory()
        words = ["+a", "t12", "?a", "*300000", "-a", "[fork", "*2", "]", "k9"]
        binary, run = linked_to(sdk(), "regions.c", "papi"), new_run()
        settings = {"PAPI_EVENTS": FAULTS, "PMI_RANK": "5", "cwd": directory}
        latchprof("record", "-o", run, "--", binary, *words, **settings)
        self.assertEqual(calls(run, "regions"), {"a": 1, "inner": 300_002})
        values = f"from region_values where name = 'a' and event = '{FAULTS}'"
        found = dict(query(run, f"select read, value {values}"))
        self.assertEqual((found.keys(), found[1], found[None]), ({0, 1, None}, 12, 12))
        [(start, end)] = query(run, "select min(start_ns), max(start_ns) from regions")
        first = min(parts(run), key=lambda part: part["start_ns"])
        self.assertTrue(first["start_ns"] < start < end < first["end_ns"])
        self.assertEqual(first["rank"], 5)
        inside = "from regions c join regions p on c.parent_id = p.region_id"
        inside += " and c.part = p.part and c.start_ns >= p.start_ns"
        self.assertEqual(query(run, f"select count(*) {inside}"), [(300_000,)])

    def test_our_own_api_leaves_no_files(self):
        directory, binary = (
            temporary_directory(),
            linked_to(sdk(), "guards.cpp", "latchprof"),
        )
        succeed(binary, stdin="3000000\n", cwd=directory)
        run = record("--", binary, stdin="1000000\n2\n", cwd=directory)
        self.assertEqual(
            calls(run, "regions"), {"whole": 1, "solve": 2, "step": 1_000_002}
        )
        self.assertEqual(os.listdir(directory), [])

    def test_by_attach_only_what_lies_within_it(self):
        with target(linked_to(sdk(), "guards.cpp", "latchprof")) as process:
            for steps in (500_000, 7):
                process.ask("2000000")
                with attached(process) as run:
                    process.ask(str(steps))
                self.assertEqual(calls(run, "regions"), {"solve": 1, "step": steps})
                self.assertEqual(report(run)["lost_events"], 0)

    def test_by_attach_before_papis_first_region(self):
        binary = linked_to(PAPI, "regions.c", "papi")
        settings = preloaded(PAPI_OUTPUT_DIRECTORY=str(temporary_directory()))
        with Process(binary, "w", "*40", "w", **settings) as process:
            process.expect("waiting")
            with attached(process) as run:
                process.send("")
                process.expect("waiting")
        self.assertEqual(calls(run, "regions"), {"inner": 40})
