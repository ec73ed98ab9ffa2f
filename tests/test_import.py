"""Reading other tools' files: small ones of our own, and real ones beside their tools' figures."""

import csv
import gzip
import io
import json
import os
import shutil
import subprocess
from collections import defaultdict

import traces
from support import LATCHPROF, latchprof, new_run, query, report, succeed, tool
from traces import (
    ALL,
    CALLS,
    COUNTERS,
    GPU,
    KERNELS,
    MARKERS,
    SHARED,
    TIMES,
    UNTIMED_COUNTERS,
    Case,
    figures,
    kernel_csv,
    needs_shared,
    one_file,
    read_csv,
    save,
    select,
    stats_in,
)

WHOLE_RECORDINGS = {
    "rocprofv3 JSON": traces.v3_json(),
    "rocprofv3 JSON, sorted": traces.v3_json(sort_keys=True, indent=2),
    "rocprof JSON": traces.v1_json(),
    "PyTorch": traces.pytorch(),
}


def as_run(path):
    run = new_run()
    succeed(LATCHPROF, "export", path, "--to", "run", "-o", run)
    return run


class Layouts(Case):
    def test_each_kernel_csv(self):
        busy = set().union(*(range(k.start, k.end) for k in KERNELS))
        for name, layout in {**traces.KERNEL_LAYOUTS, "v1": traces.V1}.items():
            with self.subTest(name):
                found = report(one_file(kernel_csv(layout=layout)))
                self.assert_holds(found, kernels=KERNELS)
                gpus = [(gpu["id"], gpu["busy_ns"]) for gpu in found["gpus"]]
                self.assertEqual((gpus, found["warnings"]), ([(GPU, len(busy))], []))

    def test_a_directory_of_csv(self):
        found = report(save(traces.v3_csv()))
        self.assert_holds(found, **ALL)
        self.assertEqual([gpu["name"] for gpu in found["gpus"]], ["gfx942"])

    def test_json_plain_and_gzipped(self):
        for name, text in WHOLE_RECORDINGS.items():
            for data in text, gzip.compress(text.encode()):
                with self.subTest(name):
                    self.assert_holds(report(one_file(data)), **ALL)

    def test_gzipped_csv(self):
        files = traces.v3_csv().items()
        packed = {f"{name}.gz": gzip.compress(text.encode()) for name, text in files}
        self.assert_holds(report(save(packed)), **ALL)

    def test_databases(self):
        for data in traces.rocpd(), traces.v1_database():
            self.assert_holds(report(one_file(data)), **ALL)

    def test_every_field_of_a_json_dispatch(self):
        columns = (
            "dispatch_id, correlation_id, thread, queue, grid_x, gpu, stream, grid_y, grid_z,"
            "workgroup_x, workgroup_y, workgroup_z, lds_bytes, scratch_bytes"
        )
        same = (GPU, 5, 4, 3, 64, 2, 1, 512, 8)
        self.assertEqual(
            query(as_run(one_file(traces.v3_json())), f"select {columns} from kernels"),
            [(k.id, k.id, k.thread, k.queue, 1024 * k.id, *same) for k in KERNELS],
        )

    def test_counters_count_each_kernel_once(self):
        right = {
            (k.id, c, n * k.id + 0.5) for k in KERNELS for c, n in COUNTERS.items()
        }
        for text, known in (
            (traces.counters_csv(UNTIMED_COUNTERS), 1),
            (traces.counters_csv(f"{UNTIMED_COUNTERS},{TIMES}"), 5),
            (traces.v3_json(traced=False), 5),
            (traces.v3_json(), 5),
        ):
            run = as_run(one_file(text))
            kernels = {name: row[:known] for name, row in figures(KERNELS).items()}
            self.assert_figures(report(run)["kernels"], kernels)
            counts = query(run, "select dispatch_id, counter, value from counters")
            self.assertCountEqual(counts, right)

    def test_statistics_alone(self):
        for key, rows in ("kernels", KERNELS), ("api_calls", CALLS):
            found = report(one_file(traces.stats_csv(rows)))
            self.assert_holds(found, **{key: rows})
            self.assertIsNone(found[key][0]["median_ns"])

    def test_papi_7(self):
        path = save({f"rank_00000{rank}.json": traces.papi_7() for rank in range(2)})
        found = report(path)
        self.assert_holds(found, regions=2 * (MARKERS + KERNELS))
        for row in found["regions"]:
            heat = [-e.id for e in MARKERS + KERNELS if e.name == row["name"]]
            self.assertEqual(row["counters"]["INS"], 3 * row["total_ns"])
            self.assertIsNone(row["counters"]["HEAT"])
            self.assertEqual(row["readings"]["HEAT"]["min"], min(heat))

    def test_papi_6(self):
        sums = {name: row[:2] for name, row in figures(KERNELS).items()}
        self.assert_figures(report(one_file(traces.papi_6()))["regions"], sums)


class Directories(Case):
    def test_several_formats_count_once(self):
        v1 = {
            "results.csv": kernel_csv(layout=traces.V1),
            "results.stats.csv": traces.stats_csv(KERNELS),
            "results.json": traces.v1_json(),
        }
        converted = traces.v3_csv("converted/out_")
        for files in (
            v1,
            v1 | {"results.db": traces.v1_database()},
            traces.v3_csv() | {"4242_results.json": traces.v3_json()},
            traces.v3_csv() | {"4242_results.db": traces.rocpd()},
            converted | {"4242_results.db": traces.rocpd()},
        ):
            with self.subTest([*files]):
                self.assert_holds(report(save(files)), **ALL)

    def test_ranks_and_passes_are_summed(self):
        for places, gpus, warning in (
            (["n1/1_", "n1/2_"], 1, ""),
            (["n1/1_", "n2/1_"], 2, "2 directories"),
            (["pass_1/n1/1_", "pass_2/n1/2_"], 1, "2 passes"),
        ):
            files = {f"{place}kernel_trace.csv": kernel_csv() for place in places}
            found = report(save(files | {"notes.txt": "a,b\n1,2\n"}))
            self.assert_holds(found, kernels=2 * KERNELS)
            self.assertEqual(len(found["gpus"]), gpus)
            self.assertIn(warning, "".join(found["warnings"]))


class Progress(Case):
    def test_a_long_read_shows_its_share_on_a_terminal(self):
        header, rows = kernel_csv(1000 * KERNELS).encode().split(b"\n", 1)
        path = one_file(gzip.compress(header + b"\n") + 2000 * gzip.compress(rows))
        ours, theirs = os.openpty()
        command = [tool("setsid"), "--ctty", LATCHPROF, "report", path]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        with open(ours, "rb", 0) as screen, subprocess.Popen(command, **streams) as run:
            os.close(theirs)
            shown = screen.read(100)
            run.kill()
        self.assertRegex(shown, rb"^\rReading: \d+%")


class BadInput(Case):
    def refusal(self, data):
        result = latchprof("report", one_file(data))
        self.assertNotEqual(result.returncode, 0)
        self.assertEqual(result.stdout, "")
        self.assertNotIn("panicked", result.stderr)
        return " ".join(result.stderr.split())

    def test_names_that_rocprofv3_does_not_escape(self):
        names = [
            'say "hi", 1,2',
            'a","b',
            'operator""_x(int)',
            "two\nlines, 3",
            '"',
            "",
        ]
        rows = traces.events(names, range(12), 0, 1000)
        self.assert_holds(report(one_file(kernel_csv(rows))), kernels=rows)
        markers = traces.calls_csv(rows, "MARKER_CORE_API")
        self.assert_holds(report(one_file(markers)), regions=rows)

    def test_csv_that_a_spreadsheet_saved(self):
        kernels = traces.events([*traces.NAMES, 'say "hi"; 1'], range(12), 0, 1000)
        rows = [traces.cells(kernel) for kernel in kernels]
        for separator, encoding in (",", "utf-8-sig"), (";", "utf-8"), ("\t", "utf-16"):
            text = io.StringIO()
            headings = traces.ROCM_7.split(",")[::-1]
            out = csv.DictWriter(text, headings, 1, "ignore", delimiter=separator)
            out.writeheader()
            out.writerows(rows)
            found = report(one_file(text.getvalue().encode(encoding)))
            self.assert_holds(found, kernels=kernels)

    def test_a_row_of_totals_is_no_kernel(self):
        starts, ends = (sum(kernel[place] for kernel in KERNELS) for place in (1, 2))
        for text in (
            kernel_csv() + f"Total{',' * 9}{starts},{ends}{',' * 11}\n",
            traces.stats_csv(KERNELS) + f"Total,{len(KERNELS)},{ends - starts},,,,,\n",
        ):
            self.assert_holds(report(one_file(text)), kernels=KERNELS)
        named = KERNELS + [KERNELS[0]._replace(name="Total")]
        for text in kernel_csv(named), traces.stats_csv(named):
            self.assert_holds(report(one_file(text)), kernels=named)

    def test_a_row_of_units_is_no_kernel(self):
        for text in kernel_csv(), traces.counters_csv(traces.UNTIMED_COUNTERS):
            header, rows = text.split("\n", 1)
            units = ["ns" if "Timestamp" in name else "-" for name in header.split(",")]
            found = report(one_file(f"{header}\n{','.join(units)}\n{rows}"))
            self.assertEqual(found, report(one_file(text)))

    def test_other_columns_are_not_counters(self):
        reordered = ",".join(traces.V1.split(",")[::-1])
        for layout in reordered, f"{traces.V1},Kind":
            found = report(one_file(kernel_csv(layout=layout)))
            self.assert_holds(found, kernels=KERNELS)
            self.assertEqual(found["warnings"], [])

    def test_rounded_timestamps_name_the_line(self):
        text = kernel_csv().replace(str(KERNELS[2].start), "1.23E+15")
        self.assertRegex(self.refusal(text), r"line 4: .*1\.23E\+15.* spreadsheet")

    def test_a_short_row_names_the_line(self):
        text = kernel_csv().replace(f"{KERNELS[2].start},", "")
        self.assertIn("line 4", self.refusal(text))

    def test_a_large_file_is_read_whole_and_a_fault_in_it_names_the_line(self):
        kernels = traces.events(traces.NAMES, range(12_000), 0, 1000)
        for ending in "\n", "\r\n", "\r":
            text = kernel_csv(kernels).replace("\n", ending)
            self.assertGreater(len(text), 1 << 20)
            self.assert_holds(report(one_file(text)), kernels=kernels)
            cut = report(one_file(text[: text.rindex(str(kernels[-1].end)) + 5]))
            self.assert_holds(cut, kernels=kernels[:-1])
            for row in 3, 7000, 11_998:
                wrong = text.replace(f"{kernels[row].start},", "")
                self.assertIn(f"line {row + 2}:", self.refusal(wrong))

    def test_truncation_gives_what_is_whole(self):
        for text in kernel_csv(), traces.v3_json(), traces.v1_json():
            found = report(one_file(text[: text.rindex(str(KERNELS[7].end)) + 5]))
            self.assert_figures(found["kernels"], figures(KERNELS[:7]))
            self.assertIn("truncated", "".join(found["warnings"]))

    def test_a_truncated_archive(self):
        kernels = traces.events(traces.NAMES, range(2000), 0, 1000)
        found = report(one_file(gzip.compress(kernel_csv(kernels).encode())[:-2000]))
        whole = sum(row["calls"] for row in found["kernels"])
        self.assertIn(whole, range(1000, 2000))
        self.assert_holds(found, kernels=kernels[:whole])
        self.assertIn("truncated", "".join(found["warnings"]))

    def test_an_unknown_file_gets_the_list_of_formats(self):
        other = traces.database({"t": ("a", [(1,)])})
        for data in "", "a,b\n1,2\n", '{"a": 1}', bytes(range(256)), other:
            self.assertRegex(self.refusal(data), "rocprofv3.*rocprof v1.*PyTorch.*PAPI")


@needs_shared
class RealFiles(Case):
    def found(self, pattern):
        paths = sorted(SHARED.glob(pattern))
        self.assertTrue(paths, pattern)
        return paths

    def alone(self, path):
        """The report on a file with nothing beside it."""
        return report(shutil.copy(path, save({})))

    def test_rocprofv3_statistics(self):
        for stats in self.found("traces/*/*/*_kernel_stats.csv"):
            trace = stats.with_name(stats.name.replace("stats", "trace"))
            for found in self.alone(trace), self.alone(stats), report(stats.parent):
                self.assert_figures(found["kernels"], stats_in(stats))

    def test_rocprof_statistics_in_each_format(self):
        for stats in self.found("traces/v1-*/*/results.stats.csv"):
            beside = lambda kind, stats=stats: {
                name.removeprefix("Copy"): row
                for path in stats.parent.glob(f"results.{kind}_stats.csv")
                for name, row in stats_in(path).items()
            }
            paths = [stats.with_name(f"results.{end}") for end in ("csv", "json", "db")]
            reports = [self.alone(path) for path in paths if path.exists()]
            for found in *reports, report(stats.parent):
                self.assert_figures(found["kernels"], stats_in(stats))
                self.assert_figures(found["api_calls"], beside("h??"))
                self.assert_figures(found["copies"], beside("copy"))

    def test_rocprofv3_csv_against_pythons_reader(self):
        kinds = {"kernel_trace": "kernels", "counter_collection": "kernels"}
        for kind, key in (kinds | {"h??_api_trace": "api_calls"}).items():
            for path in self.found(f"traces/v3-csv-*/**/*{kind}.csv"):
                rows = {
                    (
                        row.get("Kernel_Name") or row["Function"],
                        int(row["Start_Timestamp"]),
                        int(row["End_Timestamp"]),
                        row["Correlation_Id"],
                    )
                    for row in read_csv(path)
                }
                with self.subTest(path):
                    self.assert_figures(report(path)[key], figures(rows))

    def test_rocprofv3_json_against_pythons_reader(self):
        for path in self.found("traces/v3-json-tracelens/*.json.gz"):
            [tool] = json.loads(gzip.decompress(path.read_bytes()))[
                "rocprofiler-sdk-tool"
            ]
            symbols = {s["kernel_id"]: s for s in tool["kernel_symbols"]}
            rows = [
                (
                    symbols[row["dispatch_info"]["kernel_id"]]["formatted_kernel_name"],
                    row["start_timestamp"],
                    row["end_timestamp"],
                )
                for row in tool["buffer_records"]["kernel_dispatch"]
            ]
            self.assert_figures(report(path)["kernels"], figures(rows))

    def test_rocpd_views(self):
        for path in self.found("traces/*/*_results.db"):
            found = report(path)
            for key, view in ("kernels", "kernels"), ("api_calls", "regions"):
                rows = select(path, f"select name, start, end from {view}")
                self.assert_figures(found[key], figures(rows))
            top = select(
                path, "select name, total_calls, total_duration from top_kernels"
            )
            right = {name: (calls, us * 1000) for name, calls, us in top}
            self.assert_figures(found["kernels"], right, delta=0.01)
            copies = select(path, "select duration, size from memory_copies")
            for place, key in enumerate(["total_ns", "bytes"]):
                ours = sum(row[key] for row in found["copies"])
                self.assertEqual(ours, sum(row[place] for row in copies))

    def test_tracelens(self):
        for path in self.found("traces/pytorch-*/*/trace.json.gz"):
            found, parts = report(path), defaultdict(list)
            timeline = read_csv(path.with_name("expected_gpu_timeline.csv"))
            [busy_ms] = [r["time ms"] for r in timeline if r["type"] == "busy_time"]
            [gpu] = found["gpus"]
            # TraceLens adds durations to timestamps in floating point, which loses digits.
            self.assertAlmostEqual(gpu["busy_ns"] / 1e6 / float(busy_ms), 1, delta=1e-4)
            keys = ("count", "sum", "min", "max")
            for row in read_csv(path.with_name("expected_kernel_summary.csv")):
                numbers = [float(row[f"Kernel duration (µs)_{key}"]) for key in keys]
                if not row["Kernel name"].startswith(("Memcpy", "Memset")):
                    parts[row["Kernel name"]].append(numbers)
            right = {}
            for name, rows in parts.items():
                calls, total, least, most = zip(*rows)
                microseconds = sum(total), min(least), max(most)
                right[name] = (sum(calls), *(round(1000 * us) for us in microseconds))
            self.assert_figures(found["kernels"], right)

    def test_papi_raw_summaries(self):
        for path in self.found("papi/*/oracle/run.summary-raw.json"):
            right = json.loads(path.read_text())
            rows = report(path.parents[1] / "papi_hl_output")["regions"]
            self.assertCountEqual([row["name"] for row in rows], right)
            for row in rows:
                with self.subTest(path=path, region=row["name"]):
                    self.assert_region(row, right[row["name"]])

    def assert_region(self, row, right):
        self.assertEqual(row["calls"], right.pop("region_count"))
        times = {key: row[f"{key}_ns"] for key in ("total", "min", "median", "max")}
        for event, numbers in right.items():
            if event.startswith("Number of"):
                continue
            ours = times
            if event != "real_time_nsec":
                ours = {
                    "total": row["counters"][event],
                    **row["readings"].get(event, {}),
                }
            numbers = numbers if isinstance(numbers, dict) else {"total": numbers}
            for key in ours.keys() & numbers.keys():
                slack = numbers[key] * 1e-3 * (key == "median")
                self.assertAlmostEqual(ours[key], numbers[key], delta=slack, msg=event)

    def test_papi_6_sums(self):
        for path in self.found("papi/*/oracle/run.accumulate.json"):
            right = json.loads(path.read_text())
            rows = report(path.parents[1] / "papi_hl_output")["regions"]
            self.assertCountEqual([row["name"] for row in rows], right)
            for row in rows:
                sums = right[row["name"]]
                self.assertEqual(row["calls"], sums["Region count"])
                self.assertEqual(
                    round(row["total_ns"] / 1e9, 2), sums["Real time in s"]
                )
                faults = "perf::PAGE-FAULTS"
                self.assertEqual(row["counters"][faults], sums[faults])
