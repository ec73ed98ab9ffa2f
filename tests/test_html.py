"""What `--format html` holds, in real Chromium. `test_page.py` has what a user does with it."""

import functools
import json
import re
import unittest

import browser
from support import (
    LATCHPROF,
    PROGRAMS,
    ROOT,
    TESTBED,
    measured,
    missing,
    program,
    record,
    report,
    succeed,
    temporary_directory,
)
from traces import SHARED, Event, calls_csv, kernel_csv, save
from workloads import GEMM, launch, workload

HOSTILE = "</script><img src=x onerror=alert(1)>"
START = 10**15


def page_of(*command):
    path = temporary_directory() / "page.html"
    succeed(LATCHPROF, *command, "--format", "html", "-o", path)
    return path


def opened(*command, **options):
    if lacking := browser.lacking():
        missing(lacking)
    return browser.opened(page_of(*command), **options)


def trace(durations, repeats=20):
    """Each kernel runs in turn, a millisecond after the one before."""
    turns = enumerate([*durations.items()] * repeats)
    kernels = [
        Event(name, START + id * 10**6, START + id * 10**6 + ns + id % 3, 3 * id)
        for id, (name, ns) in turns
    ]
    return save({"1_kernel_trace.csv": kernel_csv(kernels)})


@functools.cache
def sampled(orders="rounds 8"):
    return record("--", program("shares.c"), stdin=orders)


def sections(page):
    return page.locator("nav a").all_text_contents()


def names(page, section):
    return page.locator(f"#{section} tbody tr:visible code").all_text_contents()


def data(page, figure):
    return json.loads(page.locator(f".{figure} script").first.text_content())


def colours(page, figure):
    """How many there are in its canvas."""
    return page.locator(f".{figure} canvas").first.evaluate(
        """canvas => new Set(new Uint32Array(canvas.getContext('2d')
            .getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""
    )


class Report(unittest.TestCase):
    def test_findings_come_first_and_only_sections_with_data_appear(self):
        with opened("report", trace({"a": 900, "b": 300})) as page:
            self.assertEqual(sections(page), ["Findings", "Timeline", "Kernels"])
            self.assertRegex(page.inner_text("#findings"), r"a\s+75.0%")
            self.assertEqual(page.locator("#kernels .histogram").count(), 2)
        with opened("report", sampled()) as page:
            self.assertEqual(
                sections(page),
                ["Findings", "Timeline", "Flame graph", "Waits", "Functions"],
            )

    def test_a_name_is_only_ever_text(self):
        kernel = Event(HOSTILE, START, START + 500, 3)
        files = {
            "1_kernel_trace.csv": kernel_csv([kernel]),
            "1_hip_api_trace.csv": calls_csv([kernel]),
        }
        folder = save({f"<img src=y>/{name}": text for name, text in files.items()})
        run = folder / "<img src=y>"
        for command, section in [
            (["report", run], "kernels"),
            (["compare", run, run], "changes"),
        ]:
            with self.subTest(command[0]), opened(*command) as page:
                self.assertIn(HOSTILE, names(page, section))
                page.locator(".timeline canvas").first.press("]")
                self.assertIn(
                    HOSTILE, page.locator(".timeline figcaption").first.inner_text()
                )
                page.locator(".timeline canvas").first.hover(
                    position={"x": 600, "y": 38}
                )
                self.assertIn(HOSTILE, page.inner_text("#tip"))
                self.assertEqual(page.locator("img").count(), 0)

    def test_tables_sort_by_quantity_and_are_searched_beyond_their_first_rows(self):
        durations = {f"k{place:02}": int(700 * 1.4**place) for place in range(20)}
        longest_first = sorted(durations, reverse=True)
        with opened("report", trace(durations)) as page:
            self.assertEqual(names(page, "kernels"), longest_first[:12])
            page.locator("#kernels .more").press("Enter")
            heading = page.locator("#kernels").get_by_role("button", name="median")
            for order in (longest_first, longest_first[::-1]):
                heading.press("Enter")
                self.assertEqual(names(page, "kernels"), order)
            page.locator("#kernels input").fill("K1")
            self.assertEqual(names(page, "kernels"), sorted(durations)[10:])

    def test_the_timeline_zooms_and_names_its_events_by_keyboard_and_mouse(self):
        with opened("report", trace({"short": 100_000, "long": 700_000}, 4)) as page:
            canvas = page.locator(".timeline canvas")

            def view():
                return [int(ns) for ns in canvas.get_attribute("data-view").split()]

            self.assertEqual(view(), [0, 7_700_001])
            self.assertGreater(colours(page, "timeline"), 4)
            for key in ("]", "]", "Enter"):
                canvas.press(key)
            self.assertRegex(
                page.inner_text(".timeline figcaption"), "^long: 700 us at 1.00"
            )
            self.assertEqual(view(), [825_000, 1_875_001])
            canvas.press("ArrowRight")
            self.assertGreater(view()[0], 900_000)
            canvas.press("0")
            canvas.hover()
            page.keyboard.down("Control")
            page.mouse.wheel(0, -100)
            page.wait_for_function(
                "!document.querySelector('canvas').dataset.view.startsWith('0')"
            )

    def test_the_days_between_two_recordings_are_cut_out(self):
        files = {
            f"{day}_kernel_trace.csv": kernel_csv(
                [Event("k", day * START, day * START + 1000, 3)]
            )
            for day in (1, 2)
        }
        with opened("report", save(files)) as page:
            timeline = data(page, "timeline")
            self.assertEqual(timeline["end"] - timeline["start"], 2100)
            self.assertIn("cut out", page.inner_text("#timeline"))

    def test_the_flame_graph_has_the_report_s_samples(self):
        totals = {
            row["name"]: row["total_samples"] for row in report(sampled())["functions"]
        }
        with opened("report", sampled()) as page:
            flame = data(page, "flame")
            heavy = sum(
                ns
                for _, name, ns in flame["nodes"]
                if flame["names"][name] == ["heavy"]
            )
            self.assertEqual(round(heavy * 999 / 1e9), totals["heavy"])
            self.assertGreater(colours(page, "flame"), 4)
            canvas, seen = page.locator(".flame:not(.wall) canvas"), []
            for _ in range(12):
                canvas.press("ArrowDown")
                seen.append(
                    page.inner_text(".flame:not(.wall) figcaption").split(":")[0]
                )
            self.assertEqual(seen[seen.index("both") + 1], "heavy")
            page.locator(".flame:not(.wall) input").fill("heavy")
            found = page.inner_text(".flame:not(.wall) output")
            share = float(re.search(r"([\d.]+)%", found)[1])
            self.assertAlmostEqual(share, 75, delta=8)

    def test_the_theme_follows_the_system_and_the_button(self):
        def brightness(page):
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            return int(re.findall(r"\d+", colour)[0])

        with opened("report", trace({"a": 9}), color_scheme="dark") as page:
            self.assertLess(brightness(page), 50)
            page.locator("#theme").press("Enter")
            self.assertGreater(brightness(page), 200)

    def test_hot_blocks_stand_beside_their_source(self):
        command = (TESTBED, program("probed.hip"))
        run = record("-F", 0, "--probe", "lanes", "--", *command, stdin="launch 3")
        lines = (PROGRAMS / "probed.hip").read_text().splitlines()
        with opened("report", run) as page:
            rows = page.locator("table.source tbody tr").all()
            self.assertGreater(len(rows), 3)
            for row in rows:
                number = int(row.locator(".line").text_content())
                self.assertEqual(row.locator("code").text_content(), lines[number - 1])

    def test_stored_runs_have_pages(self):
        for name in ("format-1", "probes-1", "regions-1"):
            with (
                self.subTest(name),
                opened("report", ROOT / "tests/fixtures" / name) as page,
            ):
                self.assertGreater(len(sections(page)), 1)


class Comparison(unittest.TestCase):
    def test_each_change_is_drawn_on_its_side_of_the_line(self):
        before = trace({"worse": 1000, "better": 9000, "steady": 5000})
        after = trace({"worse": 2000, "better": 4500, "steady": 5000})
        with opened("compare", before, after) as page:
            self.assertIn("1 slower, 1 faster, 1 same", page.inner_text("#findings"))
            places = {
                row.locator("code").inner_text(): float(
                    row.locator("circle").get_attribute("cx")
                )
                for row in page.locator("#changes tbody tr").all()
            }
            self.assertLess(places["better"], places["steady"])
            self.assertEqual(
                places["worse"] - places["steady"], places["steady"] - places["better"]
            )

    @measured
    def test_the_flame_graph_is_differential(self):
        with opened("compare", sampled(), sampled("rounds 16")) as page:
            flame = data(page, "flame")
            (heavy,) = [
                node for node in flame["nodes"] if flame["names"][node[1]] == ["heavy"]
            ]
            self.assertAlmostEqual(heavy[3] / heavy[2], 2, delta=0.4)

    def test_an_arrow_leads_up_from_the_baseline_of_a_kernel_that_got_faster(self):
        work = {
            f"SQ_INSTS_VALU_{kind}_F32": 10**5
            for kind in ("ADD", "MUL", "FMA", "TRANS")
        }
        work["TCP_TOTAL_CACHE_ACCESSES_sum"] = 10**5
        runs = [workload([launch(GEMM, ns, **work)]) for ns in (80_000, 10_000)]
        with opened("compare", *runs) as page:
            old, new = (
                [float(dot.get_attribute(key)) for key in ("cx", "cy")]
                for dot in page.locator(".roofline circle").all()
            )
            self.assertEqual(old[0], new[0])
            self.assertLess(new[1], old[1])
            self.assertIn(
                "rotate(-90)", page.locator(".arrow").first.get_attribute("transform")
            )

    def test_real_counters_give_bars_a_hierarchy_and_a_roofline(self):
        runs = [
            SHARED / f"counters/mi325x-gemm-{name}" for name in ("noswizzle", "swizzle")
        ]
        if not runs[0].exists():
            self.skipTest("needs the shared data")
        with opened("report", runs[0]) as page:
            self.assertIn("Limits", sections(page))
            self.assertIn(
                "Matrix units busy", page.inner_text(".shares.light >> nth=0")
            )
            self.assertIn("GB/s", page.locator(".hierarchy").first.text_content())
        with opened("compare", *runs) as page:
            self.assertGreater(page.locator(".roofline .old").count(), 0)
            self.assertIn("lacks the counters", page.inner_text("#roofline"))
            page.get_by_role("button", name="L2", exact=True).press("Enter")
            self.assertIn("at L2", page.locator(".roofline svg").first.text_content())
