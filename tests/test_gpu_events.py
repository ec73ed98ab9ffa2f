"""PAPI's `rocm:::` and `rocp_sdk:::` events in regions and event sets, with AMD's aqlprofile on the testbed."""

import json
import unittest

from support import (
    LATCHPROF,
    TESTBED,
    attached,
    attempt,
    calls,
    new_run,
    query,
    report,
    succeed,
    target,
    temporary_directory,
    wait_for_quiet_agent,
    warnings,
)
from test_regions import linked_to, sdk

WAVES, ACCESSES = "rocp_sdk:::SQ_WAVES", "rocm:::SQ_INSTS_FLAT:device=0"
NESTED = {"outer": 7, "inner": 6, "empty": 0}


def app():
    return [TESTBED, linked_to(sdk(), "gpu_events.hip", "papi")]


class Job:
    """The settings of a run of gpu_events.hip, and what its regions counted."""

    def __init__(self, **settings):
        self.directory = temporary_directory()
        self.settings = {
            "PAPI_EVENTS": f"{WAVES},{ACCESSES}",
            "PAPI_OUTPUT_DIRECTORY": str(self.directory),
            "LATCHPROF_NO_SELFTEST": "1",
        } | settings

    def run(self, *orders, wrapper=()):
        result = succeed(*wrapper, *app(), stdin="\n".join(orders), **self.settings)
        self.said = " ".join(result.stderr.split())
        return self

    def passes(self, event=WAVES):
        """For each region's name, the count of each pass in PAPI's files, or None."""
        found = {}
        for path in (self.directory / "papi_hl_output").glob("*.json"):
            for thread in json.loads(path.read_text())["threads"].values():
                for region in thread["regions"].values():
                    value = region.get(event)
                    found.setdefault(region["name"], []).append(value and int(value))
        return found


def each(counts, passes):
    return {name: [count] * passes for name, count in counts.items()}


class Regions(unittest.TestCase):
    def test_a_region_has_the_kernels_that_it_launched_though_none_is_waited_for(self):
        for release in "7.2", "6.3":
            with self.subTest(release):
                job = Job(TESTBED_ROCM=release, TESTBED_KERNEL_US="2000")
                job.run("nest 5")
                self.assertEqual(job.passes(), each(NESTED, 5))
                accesses = {name: 2 * waves for name, waves in NESTED.items()}
                self.assertEqual(job.passes(ACCESSES), each(accesses, 5))
                self.assertNotIn("GPU counts", job.said)

    def test_threads_workers_graphs_and_deep_queues(self):
        job = Job().run("threads 20", "worker", "graph 4", "deep 3000")
        expected = {"worker": [7], "graph": [28], "deep": [3000]}
        self.assertEqual(job.passes(), expected | each({"three": 3, "five": 5}, 20))

    def test_a_queue_that_was_used_only_outside_regions_can_be_held_back(self):
        found = Job().run("begin", "end", "unmarked", "threads 3").passes()
        self.assertEqual(found, each({"three": 3, "five": 5}, 3) | {"open": [0]})

    def test_a_child_that_is_forked_before_the_runtime_starts(self):
        found = Job().run("fork 2").passes()
        self.assertEqual(found, each(NESTED, 2) | {"parent": [0]})

    def test_only_the_passes_with_an_uncounted_kernel_have_no_count(self):
        job = Job().run("communicate")
        expected = {"around": [None], "before": [2], "reduce": [None], "after": [3]}
        self.assertEqual(job.passes(), expected)
        self.assertIn("a kernel that communicates is never counted", job.said)

    def test_launches_that_the_runtime_defers_have_no_counts(self):
        job = Job(AMD_DIRECT_DISPATCH="0").run("nest 1")
        self.assertEqual(job.passes(), each(dict.fromkeys(NESTED), 1))
        self.assertIn("later than their calls", job.said)

    def test_fractions_of_a_unit_add_up_over_the_passes(self):
        values = temporary_directory() / "values"
        # Each kernel makes 8 requests of 32 bytes, which is a quarter of a unit.
        values.write_text("TCC 38 8\nTCC 39 8")
        event = "rocm:::FETCH_SIZE"
        job = Job(PAPI_EVENTS=event, TESTBED_COUNTER_VALUES=str(values))
        found = job.run("threads 8").passes(event)
        self.assertEqual((sum(found["three"]), sum(found["five"])), (2, 2))

    def test_a_kernel_that_waits_for_its_region_to_end_is_given_up(self):
        job = Job().run("await", "nest 1")
        self.assertEqual(job.passes(), each(NESTED, 1) | {"await": [None]})
        self.assertIn("still running after a long wait", job.said)

    def test_events_that_cannot_be_counted_are_named_and_the_rest_are(self):
        refused = {
            "rocm:::GPUBusy": "count GRBM_COUNT_max, GRBM_GUI_ACTIVE_max",
            "rocm:::GRBM_SPI_BUSY": "so many other counters of GRBM",
            "rocm:::SQ_WAVS": "a gfx942 has no such counter",
            "rocm:::SQ_WAVES:device=1": "there is no device 1",
            "rocm:::SQ_WAVES:instance=1": "leave that out for the sum",
        }
        events = ["rocm:::GRBM_COUNT", "rocm:::GRBM_GUI_ACTIVE", *refused, WAVES]
        job = Job(PAPI_EVENTS=",".join(events)).run("nest 1")
        self.assertEqual(job.passes(), each(NESTED, 1))
        for name, cause in refused.items():
            self.assertRegex(job.said, f"{name} is not counted: [^:]*{cause}")

    def test_the_self_test_comes_first_and_a_failure_keeps_counters_out(self):
        cache = temporary_directory()
        job = Job(XDG_CACHE_HOME=str(cache))
        del job.settings["LATCHPROF_NO_SELFTEST"]
        self.assertEqual(job.run("nest 1").passes(), each(NESTED, 1))
        self.assertEqual(len(list(cache.glob("latchprof/selftests/*/counters-*"))), 1)

        cache, wrong = temporary_directory(), temporary_directory() / "values"
        wrong.write_text("SQ 4 1")
        broken = Job(XDG_CACHE_HOME=str(cache), TESTBED_COUNTER_VALUES=str(wrong))
        del broken.settings["LATCHPROF_NO_SELFTEST"]
        expected = {"outer": [None], "inner": [None], "empty": [0]}
        self.assertEqual(broken.run("nest 1").passes(), expected)
        self.assertIn("did not pass its self-test", broken.said)


class Recorded(unittest.TestCase):
    def test_a_launched_recording_has_the_counts_and_knows_that_kernels_were_held(self):
        run = new_run()
        job = Job().run("nest 3", wrapper=[LATCHPROF, "record", "-o", run, "--"])
        self.assertEqual(job.passes(), each(NESTED, 3))
        self.assertEqual(calls(run, "kernels")["add"], 12)
        sql = f"select sum(value) from region_values where event = '{WAVES}' and read is null"
        self.assertEqual(query(run, sql), [(3 * 13,)])
        self.assertEqual(report(run)["gpus"][0]["doubt"], "counters")

    def test_a_recorder_s_counters_are_not_taken_from_it(self):
        wrapper = [LATCHPROF, "record", "--counters", "--no-selftest", "-o", new_run()]
        job = Job().run("nest 1", wrapper=[*wrapper, "--"])
        self.assertEqual(job.passes(), each(dict.fromkeys(NESTED), 1))
        self.assertIn("a recording has the GPU's counters", job.said)

    def test_an_attach_costs_only_the_pass_that_is_open(self):
        job = Job()
        with target(*app(), **job.settings) as process:
            process.ask("nest 1")
            process.ask("begin")
            with attached(process, "-F", 0) as run:
                process.ask("end")
                process.ask("nest 2")
            wait_for_quiet_agent(process)
            process.ask("nest 1")
        self.assertEqual(job.passes(), each(NESTED, 4) | {"open": [None]})
        self.assertEqual(calls(run, "kernels")["add"], 8)
        self.assertIn("while a recorder attaches", warnings(run))


class Sets(unittest.TestCase):
    def test_reading_resetting_devices_and_conflicts(self):
        job = Job(TESTBED_GPUS="2").run("sets")
        self.assertIn("cannot count GRBM_SPI_BUSY together with the other", job.said)

    def test_more_sets_in_turn_than_there_are_groups(self):
        self.assertNotIn("lost", Job().run("sweep 40").said)

    def test_the_list_has_them_only_where_there_is_a_gpu(self):
        def listed(*wrapper):
            words = [*wrapper, LATCHPROF, "list", "events", "--format", "json"]
            return {
                it["name"]: it for it in json.loads(attempt(*words).stdout)["events"]
            }

        self.assertNotIn(WAVES, listed())
        events = listed(TESTBED)
        kinds = [events[f"rocm:::{name}"]["type"] for name in ("FETCH_SIZE", "GPUBusy")]
        self.assertEqual(kinds, ["delta", "instant"])
