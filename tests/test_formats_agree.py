"""Text, Markdown and HTML have the same sections and figures, and CSV and JSON have them unrounded."""

import csv
import html
import io
import json
import re
import unittest
from html.parser import HTMLParser

from support import LATCHPROF, ROOT, attempt, program, record
from timelines import ALL_REDUCE, Timeline, job
from traces import SHARED, papi_7, save, v3_csv
from workloads import GEMM, launch, workload

FIXTURES = ROOT / "tests/fixtures"
# What a page has beyond the other formats: its drawings, and its cards that repeat a table's rows.
PICTURES = {"highlight", "pair", "source", "chart", "caption", "picture"}
PICTURE_SECTIONS = {"advice", "steps", "timeline", "flame-graph", "roofline"}
VOID_TAGS = {"meta", "link", "input", "br"}


def words(text):
    return " ".join(text.split())


class Page(HTMLParser):
    """A page's sentences and titles, and the headings and figures of each table's rows."""

    def __init__(self, text):
        super().__init__()
        self.sentences, self.rows = [], []
        self.depth_in_picture, self.text, self.is_figure = 0, "", False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        classes = set(attributes.get("class", "").split())
        is_picture = classes & PICTURES or attributes.get("id") in PICTURE_SECTIONS
        if self.depth_in_picture or is_picture:
            self.depth_in_picture += tag not in VOID_TAGS
        elif tag == "tr":
            self.rows.append([])
        elif tag in {"p", "li", "h2", "h3", "h4", "td", "th"}:
            self.text, self.is_figure = "", "words" not in classes

    def handle_data(self, data):
        self.text += "" if self.depth_in_picture else data

    def handle_endtag(self, tag):
        if self.depth_in_picture:
            self.depth_in_picture -= 1
        elif tag in {"td", "th"} and self.is_figure:
            self.rows[-1].append(words(self.text))
        elif tag in {"p", "li", "h2", "h3", "h4"}:
            self.sentences.append(words(self.text))


def unescaped(markdown):
    return words(html.unescape(re.sub(r"\\(.)", r"\1", markdown)))


def read_markdown(text):
    """The same of Markdown, where figures are the columns that are aligned right."""
    sentences, rows = [], []
    for block in text.split("\n\n"):
        lines = block.splitlines()
        if block.startswith("|"):
            heading, rule, *body = (line[2:-2].split(" | ") for line in lines)
            first = rule.index("--:")
            rows += [list(map(unescaped, row[first:])) for row in [heading, *body]]
        elif not block.startswith(("`", "#### ")):
            bare = (re.sub(r"^(#+|-|>) |^\*\*|\*\*$", "", line) for line in lines)
            sentences += map(unescaped, bare)
    return sentences, rows


def ranks():
    timelines = [Timeline(rank) for rank in range(3)]
    for timeline in timelines:
        work = 9000 if timeline.rank == 1 else 3000
        for start in range(0, 120_000, 10_000):
            timeline.region("step", start, 10_000)
            timeline.region("forward", start + 10, 2000)
            timeline.work("gemm", start + 100, work)
            timeline.work(ALL_REDUCE, start + 100 + work, 9500 - work)
    return job(timelines)


class Agreement(unittest.TestCase):
    def assert_agree(self, *command):
        text, markdown, page = (
            latchprof_output(*command, "--top", "4", "--format", format)
            for format in ("text", "markdown", "html")
        )
        sentences, rows = read_markdown(markdown)
        page = Page(page)
        self.assertGreater(len(rows), 1)
        self.assertEqual(page.rows, rows)
        # A page titles its opening, and its cards stand after the sentences around them.
        titles = {"Findings", "GPUs", "Regions"}
        self.assertCountEqual(
            [line for line in page.sentences if line not in titles],
            [line for line in sentences if line not in titles],
        )

        # Text wraps its lines, so only the order of the words is compared.
        flat = words(text)
        for sentence in sentences:
            self.assertIn(sentence.replace(" ", ""), flat.replace(" ", ""))
        place = 0
        for row in rows:
            if any(re.search(r"\d", cell) for cell in row):
                place = flat.index(words(" ".join(row)), place)
        # Nor has text a figure that the others lack.
        figure = r"[\d.]+(?:%| [num]?s\b| [kMG]?B\b)"
        self.assertCountEqual(
            re.findall(figure, flat), re.findall(figure, unescaped(markdown))
        )

    def test_reports(self):
        counted = workload([launch(GEMM, 80_000)])
        inputs = {
            "ranks": [ranks()],
            "copies": [save(v3_csv())],
            "samples": [record("--", program("shares.c"), stdin="rounds 2")],
            "counters": [counted, "-b", "1", "2", "4"],
            "regions": [save({"rank_0.json": papi_7()})],
            "probes": [FIXTURES / "probes-1"],
            "journal": [FIXTURES / "regions-1"],
        }
        for name, arguments in inputs.items():
            with self.subTest(name):
                self.assert_agree("report", *arguments)

    def test_comparisons(self):
        counted = [workload([launch(GEMM, ns)] * 6) for ns in (10_000, 80_000, 9000)]
        self.assert_agree("compare", *counted, "-b", "2", "--fail-above", "5%")
        self.assert_agree("compare", ranks(), ranks())

    def test_other_people_s_files(self):
        if not SHARED.exists():
            self.skipTest("needs the shared data")
        for path in ["traces/pytorch-two-ranks", "papi/hatchet-mpi-omp"]:
            with self.subTest(path):
                self.assert_agree("report", SHARED / path)

    def test_csv_and_json_have_the_figures_that_text_rounds(self):
        run = save(v3_csv())
        data = json.loads(latchprof_output("report", run, "--format", "json"))
        table = latchprof_output("report", run, "--format", "csv")
        text = words(latchprof_output("report", run))
        keys = {"kernel": "kernels", "api_call": "api_calls", "copy": "copies"}
        rows = [
            row for row in csv.DictReader(io.StringIO(table)) if row["kind"] in keys
        ]
        self.assertEqual(len(rows), sum(len(data[key]) for key in keys.values()))
        for row in rows:
            (twin,) = [
                one for one in data[keys[row["kind"]]] if one["name"] == row["name"]
            ]
            for column in ("calls", "total_ns", "median_ns", "max_ns"):
                self.assertEqual(float(row[column]), twin[column])
            self.assertIn(f"{twin['total_ns'] / 1000:#.3g} us {twin['calls']} ", text)


def latchprof_output(*arguments):
    """The output even of a comparison that fails its gate."""
    result = attempt(LATCHPROF, *arguments)
    assert result.returncode in (0, 3), result.stderr
    return result.stdout
