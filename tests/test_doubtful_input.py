"""What readers do with input that is impossible, badly written, or not theirs to read."""

import json
import sqlite3
from contextlib import closing

import traces
from support import latchprof, report
from traces import (
    ALL,
    CALLS,
    KERNELS,
    MARKERS,
    ROCM_7,
    Case,
    Event,
    calls_csv,
    cells,
    kernel_csv,
    one_file,
    save,
    table,
)


def event(category, name, start, length, lane=1, **args):
    times = {"ts": start + 1000, "dur": length, "args": args}
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": lane, **times}


def chrome(events, **more):
    return json.dumps({**more, "traceEvents": events})


def column(found, kind, key):
    return {row["name"]: row[key] for row in found[kind]}


def changed(data, script):
    """A database after some SQL."""
    path = one_file(data)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


class Unescaped(Case):
    NAMES = (
        b'load "part"',
        b'{"mode": "fast", "name": "x"}(3): step',
        b"first\nsecond\x01",
        b"D:\\work\\train\\",
        b"caf\xe9",
    )
    EVENT = b"""
  {
    "ph": "X", "cat": "user_annotation", "name": "%s", "pid": 7, "tid": 7,
    "ts": %d, "dur": 5.000,
    "args": {
      "External id": 1, "Concrete Inputs": ["", "%s"], "file": "%s"
    }
  }"""

    def trace(self, names):
        events = (self.EVENT % (n, 10 * i, n, n) for i, n in enumerate(names, 1))
        text = b'{"title": "%s", "traceEvents": [%s], "traceName": "%s"}'
        return text % (names[0], b",".join(events), names[-1])

    def test_names_are_kept_in_either_layout(self):
        for name in self.NAMES:
            text = self.trace([name, b"plain", name])
            right = {name.decode(errors="replace"): 2, "plain": 1}
            for layout in text, text.replace(b"\n  ", b""):
                with self.subTest(name):
                    found = report(one_file(layout))
                    self.assertEqual(column(found, "regions", "calls"), right)
                    self.assertEqual(found["warnings"], [])

    def test_a_large_file_is_read_whole(self):
        found = report(one_file(self.trace(self.NAMES * 2000)))
        self.assertEqual([row["calls"] for row in found["regions"]], [2000] * 5)

    def test_other_damage_names_its_line(self):
        text = self.trace([b'a "b"', b"plain", b"last"])
        for old, new, line in [
            (b'"ts": 20', b'"ts": 2x0', 11),
            (b'"name": "plain",', b'"name": "plain"', 10),
            (b'"name": "plain"', b'"name": "plain', 10),
        ]:
            result = latchprof("report", one_file(text.replace(old, new)))
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"line {line}:", result.stderr)


class Overruns(Case):
    """Ten kernels of 50 us, one every 100 us, and one of a second that starts before them."""

    def pytorch(self, category="kernel", name="odd", stream=7, launches=range(11)):
        events = [event(category, name, 0, 10**6, stream, correlation=launches[0])]
        events += [
            event("kernel", "usual", 100 * n, 50, 7, correlation=launches[n])
            for n in range(1, 11)
        ]
        return events

    def csv(self, name, layout=ROCM_7, stream=1):
        rows = [cells(Event(name, 1000, 10**9, 0), Stream_Id=stream, Queue_Id=1)]
        for n in range(1, 11):
            usual = Event("usual", 100_000 * n, 100_000 * n + 50_000, 2 * n)
            rows.append(cells(usual, Stream_Id=1, Queue_Id=1))
        return table(layout, rows)

    def test_it_is_left_out_and_named(self):
        for name, text in [
            ("odd", chrome(self.pytorch())),
            ("odd", chrome(self.pytorch()[::-1])),
            ("HostToDevice", chrome(self.pytorch("gpu_memcpy", "Memcpy HtoD"))),
            ("odd", self.csv("odd")),
            ("usual", self.csv("usual", traces.KERNEL_LAYOUTS["6.2"])),
        ]:
            found = report(one_file(text))
            self.assertEqual(column(found, "kernels", "total_ns"), {"usual": 500_000})
            self.assertEqual((found["copies"], found["wall_ns"]), ([], 950_000))
            self.assertRegex(str(found["warnings"]), f"{name} .*overruns 10 later")

    def test_other_streams_and_the_branches_of_a_graph_may_overlap(self):
        for text in [
            chrome(self.pytorch(stream=8)),
            chrome(self.pytorch(launches=[5] * 11)),
            self.csv("odd", stream=2),
            self.csv("odd", traces.KERNEL_LAYOUTS["6.2"]),
        ]:
            found = report(one_file(text))
            self.assertEqual(column(found, "kernels", "calls"), {"odd": 1, "usual": 10})
            self.assertEqual(found["warnings"], [])


class Calls(Case):
    def test_a_call_within_another_counts_once(self):
        outer = [Event("hipMemcpy", 1000, 9000, 2)]
        inner = [
            Event("hsa_wait", 2000, 6000, 4),
            Event("hsa_load", 3000, 4000, 6),
            # The odd id puts this one on another thread.
            Event("hsa_wait", 2000, 4000, 7),
        ]
        files = {"a_hip_api_trace.csv": outer, "a_hsa_api_trace.csv": inner}
        directory = save({name: calls_csv(rows) for name, rows in files.items()})
        text = latchprof("report", directory).stdout
        self.assertIn("API calls: 4 taking 10.0 us", text)

    def test_the_categories_of_rocprofiler_systems(self):
        for category in "host", "rocm_marker_api":
            script = f"""update rocpd_string_0000172b set string = 'rocm_hip_api' where id = 0;
            update rocpd_string_0000172b set string = '{category}' where id = 1"""
            found = report(changed(traces.rocpd(), script))
            self.assert_figures(found["api_calls"], traces.figures(CALLS))
            self.assertEqual([r["calls"] for r in found["regions"]], [len(MARKERS)])

    def test_a_run_for_counters_adds_no_calls_to_a_timed_one(self):
        untimed = traces.V1.split(",DispatchNs")[0] + ",Wavefronts"
        files = {"results.csv": traces.V1, "counters.csv": untimed}
        found = report(save({k: kernel_csv(layout=v) for k, v in files.items()}))
        self.assert_holds(found, kernels=KERNELS)
        self.assertIn("without times were left out", str(found["warnings"]))
        self.assertEqual(len(found["diagnoses"]), 3)

    def test_an_empty_name_of_a_gpu_is_none(self):
        devices = [{"id": 0, "name": ""}]
        text = chrome([event("kernel", "k", 0, 5)], deviceProperties=devices)
        self.assertIsNone(report(one_file(text))["gpus"][0]["name"])


class LeftOut(Case):
    def assert_warns(self, path, pattern, **tables):
        found = report(path)
        self.assert_holds(found, **tables)
        [warning] = [text for text in found["warnings"] if "eft out" in text]
        self.assertRegex(warning, pattern)

    def test_events_of_a_chrome_trace(self):
        events = json.loads(traces.pytorch())["traceEvents"]
        events += [{"ph": "s", "cat": "ac2g"}, {"ph": "M"}, event("Trace", "all", 0, 9)]
        self.assertEqual(report(one_file(chrome(events)))["warnings"], [])
        events += [event("cuda_sync", "Stream Sync", 0, 9)] * 2 + [{"ph": "C"}]
        pattern = r"cuda_sync \(2\), readings of counter tracks \(1\)\.$"
        self.assert_warns(one_file(chrome(events)), pattern, **ALL)

    def test_buffers_of_rocprofv3(self):
        trace = json.loads(traces.v3_json())
        buffers = trace["rocprofiler-sdk-tool"][0]["buffer_records"]
        buffers |= {"pc_sample_host_trap": [{}] * 3, "pc_sample_stochastic": []}
        pattern = r": pc_sample_host_trap records \(3\)\.$"
        self.assert_warns(one_file(json.dumps(trace)), pattern, **ALL)

    def test_tables_of_a_database(self):
        script = "create table power (w); insert into power values (1), (2); create table unused (a)"
        for data in traces.rocpd(), traces.v1_database():
            self.assert_warns(
                changed(data, script), r": rows of table power \(2\)\.$", **ALL
            )

    def test_files_of_a_directory(self):
        more = {"a_pc_sampling_host_trap.csv": "a,b\n1,2\n", "notes.md": "x"}
        directory = save(traces.v3_csv() | more)
        self.assert_warns(directory, r": a_pc_sampling_host_trap\.csv\.$", **ALL)

    def test_a_row_that_ends_before_it_starts(self):
        text = kernel_csv([Event("backwards", 900, 800, 50), *KERNELS])
        self.assert_warns(one_file(text), "1 of backwards", kernels=KERNELS)

    def test_a_negative_count_of_papi(self):
        regions = {
            str(n): {"name": "a", "real_time_nsec": ns, "PAPI_TOT_INS": count}
            for n, (ns, count) in enumerate([(10, 7), (10, -99), (-4, 5)])
        }
        trace = {"papi_version": "7.0", "threads": {"0": {"regions": regions}}}
        found = report(one_file(json.dumps(trace)))
        [row] = found["regions"]
        self.assertEqual((row["total_ns"], row["counters"]["PAPI_TOT_INS"]), (20, 7))
        self.assertRegex(str(found["warnings"]), "PAPI_TOT_INS in a.*the time of a")


class Refusals(Case):
    NO_SLICES = chrome([{"ph": "C", "name": "heap", "ts": 1, "args": {"bytes": 5}}])

    def test_each_says_what_the_file_is_and_what_to_do(self):
        for pattern, path in {
            "no slices.*Trace the program again": one_file(self.NO_SLICES),
            "OTF2.*latchprof record": save({"a.otf2": b"\0\1"}),
            "Perfetto.*traceconv json": save({"a.pftrace": b"\0\1"}),
            "Nsight.*nsys export": save({"a.nsys-rep": b"\0\1"}),
        }.items():
            result = latchprof("report", path)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, pattern)

    def test_beside_a_trace_that_can_be_read_it_is_a_warning(self):
        files = {"heap.json": self.NO_SLICES, "a_kernel_trace.csv": kernel_csv()}
        found = report(save(files))
        self.assert_holds(found, kernels=KERNELS)
        self.assertRegex(str(found["warnings"]), "Left out .*heap.json.*no slices")
