"""Regions in a report and in a comparison. Right answers follow from how the input is made."""

import csv
import gzip
import json
import unittest
from collections import Counter
from decimal import Decimal

from support import LATCHPROF, TESTBED, new_run, query, record, report, succeed
from test_regions import linked_to, sdk
from traces import SHARED, needs_shared, one_file, papi_6, save

FAULTS = "perf::PAGE-FAULTS"


def region(name, ns, *inside, **events):
    return name, ns, inside, events


def instances(regions):
    """One thread's regions as PAPI 7 lists them."""
    rows, waiting = {}, [(-1, each) for each in reversed(regions)]
    while waiting:
        parent, (name, ns, inside, events) = waiting.pop()
        waiting += [(len(rows), each) for each in reversed(inside)]
        row = {"name": name, "parent_region_id": parent, "cycles": 2 * ns}
        row |= {"real_time_nsec": ns, **events}
        rows[len(rows)] = {key: str(value) for key, value in row.items()}
    return {"regions": rows}


def papi(*ranks):
    """Each rank is a list of threads, and each of those a list of regions."""
    return save(
        {
            f"rank_{rank:06}.json": json.dumps(
                {
                    "papi_version": "7.2.0.0",
                    "threads": dict(enumerate(map(instances, threads))),
                }
            )
            for rank, threads in enumerate(ranks)
        }
    )


def serial(*regions):
    return papi([regions])


def event(category, name, start, length, thread=1, **arguments):
    """Of a PyTorch trace, in microseconds."""
    place = {"pid": 0 if category in ("kernel", "gpu_memcpy") else 9, "tid": thread}
    times = {"ts": start, "dur": length}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        **place,
        **times,
        "args": arguments,
    }


def trace(events):
    return one_file(json.dumps({"schemaVersion": 1, "traceEvents": events}))


def tree(path, *options):
    """A report's tree, by paths like `main/solve`."""
    rows, paths = report(path, *options)["region_tree"], []
    for row in rows:
        above = "" if row["parent"] is None else paths[row["parent"]] + "/"
        paths.append(above + row["name"])
    return dict(zip(paths, rows))


def column(path, *keys):
    return {own: tuple(row[key] for key in keys) for own, row in tree(path).items()}


def by_name(path):
    return {row["name"]: row for row in report(path)["regions"]}


def text(*arguments):
    return succeed(LATCHPROF, *arguments).stdout


class Tree(unittest.TestCase):
    def test_a_name_has_its_own_times_and_counts_under_each_parent(self):
        solve = region(
            "solve", 500, region("halo", 100, N=1), region("halo", 50, N=2), N=8
        )
        path = serial(region("main", 1000, region("halo", 30, N=4), solve, N=16))
        self.assertEqual(
            list(column(path, "calls", "total_ns", "self_ns", "gpu_ns").items()),
            [
                ("main", (1, 1000, 470, None)),
                ("main/solve", (1, 500, 350, None)),
                ("main/solve/halo", (2, 150, 150, None)),
                ("main/halo", (1, 30, 30, None)),
            ],
        )
        self.assertEqual(
            [r["counters"]["N"] for r in tree(path).values()], [16, 8, 3, 4]
        )
        self.assertEqual(by_name(path)["halo"]["counters"]["N"], 7)
        self.assertEqual(list(tree(path, "--top", 2)), ["main", "main/solve"])
        self.assertRegex(text("report", path), r"15.0% +150 ns +150 ns +2 {6}halo")

    def test_recursion_is_counted_once(self):
        inner = region("f", 60, region("f", 30, region("leaf", 10, N=1), N=3), N=6)
        path = serial(region("f", 100, inner, region("leaf", 5, N=1), N=10))
        self.assertEqual(
            column(path, "calls", "total_ns", "self_ns"),
            {"f": (3, 100, 85), "f/leaf": (2, 15, 15)},
        )
        self.assertEqual(tree(path)["f"]["counters"]["N"], 10)

    def test_a_hundred_thousand_levels(self):
        for names, paths in ("f", 1), ("fg", 100_000):
            deep = region(names[0], 1)
            for level in range(1, 100_000):
                deep = region(names[level % len(names)], level + 1, deep)
            path = serial(deep)
            rows = report(path)["region_tree"]
            self.assertEqual((len(rows), rows[0]["total_ns"]), (paths, 100_000))
            self.assertEqual(sum(row["self_ns"] for row in rows), 100_000)
            self.assertLessEqual(max(map(len, text("report", path).splitlines())), 80)

    def test_sums_from_papi_6_have_no_exclusive_time(self):
        self.assertEqual(set(column(one_file(papi_6()), "self_ns").values()), {(None,)})

    def test_markers_nest_by_time_in_their_thread_and_own_what_they_launch(self):
        def launch(id, start, gpu_us, thread=1, category="kernel"):
            return [
                event("cuda_runtime", "launch", start, 1, thread, correlation=id),
                event(category, "Memcpy HtoD", 500 + 50 * id, gpu_us, correlation=id),
            ]

        events = [
            event("cpu_op", "mm", 10, 20),
            event("cpu_op", "mm", 30, 10),
            event("user_annotation", "step", 10, 90),
            event("cpu_op", "load", 20, 50, thread=2),
            *launch(1, 10, 1),
            *launch(2, 39, 2, category="gpu_memcpy"),
            *launch(3, 40, 4),
            *launch(4, 25, 8, thread=2),
            *launch(5, 100, 16),
        ]
        right = {
            "step": (90_000, 60_000, 7000),
            "step/mm": (30_000, 30_000, 3000),
            "load": (50_000, 50_000, 8000),
        }
        for order in events, events[::-1]:
            self.assertEqual(
                column(trace(order), "total_ns", "self_ns", "gpu_ns"), right
            )
        untraced = event("kernel", "k", 900, 31, correlation=6)
        self.assertIn(
            "launched 50%", str(report(trace([*events, untraced]))["warnings"])
        )
        without_calls = trace([e for e in events if e["cat"] != "cuda_runtime"])
        self.assertEqual(set(column(without_calls, "gpu_ns").values()), {(None,)})

    def test_every_form_keeps_a_name_as_text_and_text_fits_the_terminal(self):
        name = "a|b`\x1b[2J\n" + "長" * 90
        counts = {name: 2**62, "PAPI_FP_OPS": 5}
        rank = [
            [region(name, 9 * n, region(name + "!", n, **counts), **counts)]
            for n in (1, 9)
        ]
        path = papi(rank, rank[:1])
        for format in "text", "markdown":
            shown = text("report", path, "--format", format)
            self.assertIn("Imbalance", shown)
            self.assertNotIn("\x1b", shown)
        self.assertNotIn("a|b", shown)
        for line in text("report", path).splitlines():
            self.assertLessEqual(len(line) + line.count("長"), 80, line)


class Rates(unittest.TestCase):
    def test_none_is_given_with_too_little_behind_it(self):
        def rates(ns, **counts):
            return by_name(serial(region("a", ns, **counts)))["a"]["rates"]

        self.assertEqual(rates(80, PAPI_FP_OPS=40, **{"perf::TASK-CLOCK": 60}), {})
        self.assertEqual(rates(2000, **{"perf::TASK-CLOCK": 9000}), {})
        self.assertEqual(
            rates(100_000, **{"perf::TASK-CLOCK": 101_000}), {"cpu_percent": 100}
        )
        self.assertEqual(rates(5000, **{"rapl:::PACKAGE_ENERGY:PACKAGE0": 10**8}), {})

    def test_each_is_a_ratio_of_sums(self):
        def counts(instructions, cycles):
            energy = {f"rapl:::PACKAGE_ENERGY:PACKAGE{n}": 500_000_000 for n in (0, 1)}
            work = {"PAPI_TOT_INS": instructions, "PAPI_TOT_CYC": cycles}
            more = {"PAPI_DP_OPS": 60_000_000, "perf::TASK-CLOCK": 5_000_000}
            return work | energy | more

        path = serial(
            region("a", 10_000_000, **counts(100, 100)),
            region("a", 30_000_000, **counts(900, 300)),
        )
        right = {"ipc": 2.5, "dp_gflops": 3, "cpu_percent": 25, "package_watts": 50}
        self.assertEqual(by_name(path)["a"]["rates"], right)
        self.assertEqual(tree(path)["a"]["rates"], right)
        self.assertIn("a: IPC 2.50, double precision 3 GFLOP/s", text("report", path))

    def test_the_timestamp_counter_is_not_the_cpus_cycles(self):
        counts = {"perf::INSTRUCTIONS": 30}
        path = serial(
            region("a", 5, **counts), region("b", 5, **counts, **{"cpu-cycles": 20})
        )
        self.assertEqual(column(path, "rates"), {"a": ({},), "b": ({"ipc": 1.5},)})

    def test_an_event_that_some_passes_lack_gives_none(self):
        path = serial(region("a", 10, PAPI_FP_OPS=40), region("a", 10))
        self.assertEqual(by_name(path)["a"]["rates"], {})
        self.assertIn("did not count PAPI_FP_OPS", str(report(path)["warnings"]))
        self.assertRegex(text("report", path), r"40 +40  PAPI_FP_OPS +\(in 1 of 2")


class Imbalance(unittest.TestCase):
    def test_the_slowest_rank_and_thread_are_named(self):
        def rank(*times):
            first, *others = (region("loop", ns) for ns in times)
            return [[region("main", 900, first)], *([each] for each in others)]

        path = papi(rank(100, 100), rank(100, 100), rank(200, 400))
        loop, main = by_name(path)["loop"], by_name(path)["main"]
        self.assertEqual(
            loop["across_ranks"],
            {"count": 3, "max_over_mean": 2, "slowest": {"rank": 2, "thread": None}},
        )
        self.assertEqual(loop["across_threads"]["slowest"], {"rank": 2, "thread": 1})
        self.assertAlmostEqual(loop["across_threads"]["max_over_mean"], 600 / 500)
        self.assertEqual(main["across_ranks"]["max_over_mean"], 1)
        self.assertIsNone(main["across_threads"])
        self.assertRegex(
            text("report", path), r"2.00 +200 ns +400 ns +3 ranks +rank 2  loop"
        )

    def test_a_region_inside_itself_does_not_make_its_thread_slower(self):
        nested = region("f", 100, region("g", 90, region("f", 80)))
        row = by_name(papi([[nested], [region("f", 100)]]))["f"]
        self.assertEqual(row["across_threads"]["max_over_mean"], 1)


class Comparing(unittest.TestCase):
    def run_of(self, calls, faults, instructions):
        counts = {"PAPI_TOT_INS": instructions, "PAPI_TOT_CYC": 1000}
        passes = (
            region("a", 500, **counts, **{FAULTS: faults + n % 2}) for n in range(calls)
        )
        return serial(*passes)

    def test_events_are_compared_for_each_call_and_rates_too(self):
        sides = self.run_of(10, 100, 1000), self.run_of(30, 301, 2000)
        rows = json.loads(text("compare", *sides, "--format", "json"))["rows"]
        found = {
            row["name"]: (row["baseline"]["value"], own["value"], own["verdict"])
            for row in rows
            for own in row["against"]
            if row["kind"] == "metric" and (row["region"], row["kernel"]) == ("a", None)
        }
        right = {
            FAULTS: (100.5, 301.5, "worse"),
            "PAPI_TOT_INS": (1000, 2000, "changed"),
            "PAPI_TOT_CYC": (1000, 1000, "same"),
            "ipc": (1, 2, "better"),
        }
        self.assertEqual(found, right)
        self.assertRegex(text("compare", *sides), rf"worse .* \+200% +{FAULTS}")
        self.assertIn("PAGE-FAULTS", text("compare", *sides, "--format", "markdown"))
        lines = csv.DictReader(text("compare", *sides, "--format", "csv").splitlines())
        self.assertEqual(
            {own["name"] for own in lines if own["region"] == "a"}, set(right)
        )

    def test_sums_from_papi_6_are_divided_by_their_calls(self):
        sums = {"a": {"region_count": "4", "cycles": "4000", FAULTS: "400"}}
        old = {"cpu in mhz": "2000", "threads": [{"id": "1", "regions": [sums]}]}
        sides = one_file(json.dumps(old)), self.run_of(10, 100, 1000)
        rows = json.loads(text("compare", *sides, "--format", "json"))["rows"]
        faults = next(row for row in rows if row["name"] == FAULTS)
        self.assertEqual(faults["baseline"]["value"], 100)


class Recorded(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        app = linked_to(sdk(), "regions.hip", "latchprof")
        cls.recording = record("-F", 0, "--", TESTBED, app, PAPI_EVENTS=FAULTS)

    def test_each_region_has_the_gpu_work_that_it_launched(self):
        def ns(table, name):
            sql = f"select sum(duration_ns) from {table} where name like '%{name}%'"
            return query(self.recording, sql)[0][0]

        solve, fetch = ns("kernels", "relax"), ns("copies", "DeviceToHost")
        right = {
            "step": (20, solve + fetch + ns("kernels", "reduce")),
            "step/solve": (20, solve),
            "step/fetch": (20, fetch),
        }
        self.assertEqual(column(self.recording, "calls", "gpu_ns"), right)

    def test_an_export_for_papi_has_passes_as_they_began_and_only_their_results(self):
        copy = new_run()
        succeed(LATCHPROF, "export", self.recording, "--to", "papi", "-o", copy)
        [document] = (json.loads(path.read_text()) for path in copy.iterdir())
        rows = list(document["threads"]["0"]["regions"].values())
        self.assertEqual([row["name"] for row in rows], ["step", "solve", "fetch"] * 20)
        self.assertTrue(all(row[FAULTS].isdigit() for row in rows))
        kept = "calls", "self_ns", "counters"
        self.assertEqual(column(copy, *kept), column(self.recording, *kept))


@needs_shared
class RealFiles(unittest.TestCase):
    def test_the_tree_follows_papis_parents(self):
        for directory in SHARED.glob("papi/*/papi_hl_output"):
            if "6.0" in directory.parent.name:
                continue
            right = Counter()
            for file in directory.iterdir():
                for thread in json.loads(file.read_text())["threads"].values():
                    paths = {"-1": ""}
                    for id, row in thread["regions"].items():
                        paths[id] = paths[row["parent_region_id"]] + "/" + row["name"]
                        right[paths[id][1:]] += 1
            found = {path: row["calls"] for path, row in tree(directory).items()}
            self.assertEqual(found, right, directory)

    def test_an_operators_gpu_time_is_what_pytorch_links_to_it(self):
        for path in SHARED.glob("traces/pytorch-bert/*/*.json*"):
            data = path.read_bytes()
            data = gzip.decompress(data) if path.suffix == ".gz" else data
            events = json.loads(data, parse_float=Decimal)["traceEvents"]
            operators = {
                e["args"]["External id"]: e["name"]
                for e in events
                if e.get("cat") == "cpu_op"
            }
            right, found = Counter(), Counter()
            for e in events:
                if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
                    right[operators.get(e["args"].get("External id"))] += int(
                        e["dur"] * 1000
                    )
            rows = report(path)["region_tree"]
            for row in rows:
                found[row["name"]] += row["gpu_ns"]
                if row["parent"] is not None:
                    found[rows[row["parent"]]["name"]] -= row["gpu_ns"]
            self.assertEqual(+found, +right, path)
