"""`latchprof report`: its figures against DuckDB's, its text, and its errors."""

import json
import shutil
import unicodedata
import unittest

from support import (
    ROOT,
    latchprof,
    new_run,
    query,
    report,
    temporary_directory,
)

# Recorded on the simulated GPU. One part is sealed; the recorder of the other was killed.
FIXTURE = ROOT / "tests/fixtures/format-1"


def copy_of_fixture():
    return shutil.copytree(FIXTURE, new_run())


def columns(line):
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line
    )


class FormatOne(unittest.TestCase):
    def test_it_opens_whole(self):
        result = report(FIXTURE)
        kernels = {row["name"]: row["calls"] for row in result["kernels"]}
        self.assertEqual(
            kernels, {"void scale<float>(float*)": 30, "reduce(float*)": 10}
        )
        copies = {row["name"]: row["bytes"] for row in result["copies"]}
        self.assertEqual(copies, {"HostToDevice": 10 << 20})
        hottest = [row["name"] for row in result["functions"][:2]]
        self.assertCountEqual(hottest, ["diffuse", "total_heat"])
        self.assertIn("unfinished", result["warnings"][0])

    def test_duckdb_computes_the_same_figures(self):
        keys = [
            "calls",
            "total_ns",
            "mean_ns",
            "median_ns",
            "min_ns",
            "max_ns",
            "stddev_ns",
        ]
        expected = query(
            FIXTURE,
            """select name, count(*), sum(d), avg(d), median(d), min(d), max(d),
            coalesce(stddev_samp(d), 0) from (select name, duration_ns d from api_calls)
            group by name order by 3 desc, name""",
        )
        rows = report(FIXTURE)["api_calls"]
        self.assertEqual([row["name"] for row in rows], [name for name, *_ in expected])
        for row, (_, *figures) in zip(rows, expected):
            for key, figure in zip(keys, figures):
                self.assertAlmostEqual(row[key], figure, delta=figure * 1e-12, msg=key)


class Options(unittest.TestCase):
    def test_filters_and_top(self):
        def kernels(*options):
            return [row["calls"] for row in report(FIXTURE, *options)["kernels"]]

        self.assertEqual(kernels("-k", "^red"), [10])
        self.assertEqual(kernels("--dispatch", "1-4,8"), [3, 2])
        self.assertEqual(kernels("--top", 1), [30])
        self.assertEqual(kernels("--gpu", 1), [30, 10])
        self.assertIn("No kernel matches", report(FIXTURE, "--gpu", 0)["warnings"][-1])

    def test_a_file_gets_what_stdout_would(self):
        file = temporary_directory() / "report.txt"
        self.assertEqual(latchprof("report", FIXTURE, "-o", file).stdout, "")
        self.assertEqual(file.read_text(), latchprof("report", FIXTURE).stdout)

    def test_wrong_usage_has_status_2(self):
        for options in (
            ["-k", "("],
            ["--dispatch", "9-1"],
            ["--top", "0"],
            ["--format", "xml"],
        ):
            self.assertEqual(
                latchprof("report", FIXTURE, *options).returncode, 2, options
            )


class Text(unittest.TestCase):
    def test_it_opens_with_the_answer(self):
        lines = latchprof("report", FIXTURE).stdout.splitlines()
        expected = ["^Wall time", "^GPU 1", "exposed copies$", "^While it sat idle"]
        for line, pattern in zip(lines[1:5], expected):
            self.assertRegex(line, pattern)

    def test_any_text_fits_80_columns_and_stays_text(self):
        run = copy_of_fixture()
        for path in run.glob("parts/*.json"):
            part = json.loads(path.read_text())
            part["command"] = ["\x1b[2J" + "行列" * 90]
            part["warnings"] = ["\x1b]0;title\x07" + "x" * 300]
            path.write_text(json.dumps(part))
        text = latchprof("report", run, "--top", 1000).stdout
        self.assertIn("行列", text)
        self.assertNotIn("\x1b", text)
        self.assertLessEqual(max(map(columns, text.splitlines())), 80)


class Errors(unittest.TestCase):
    def assert_fails(self, words, *arguments):
        result = latchprof("report", *arguments)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn(words, result.stderr)

    def test_a_missing_input_is_named(self):
        self.assert_fails("no-such.run", "no-such.run")

    def test_a_damaged_table_is_named(self):
        run = copy_of_fixture()
        table = next(run.glob("kernels/*/*.parquet"))
        table.write_bytes(table.read_bytes()[:-9])
        self.assert_fails(f"{table} is damaged", run)

    def test_the_input_is_never_written_to(self):
        run = copy_of_fixture()
        self.assert_fails("never written to", run, "-o", run / "manifest.json")
        self.assertEqual(report(run), report(FIXTURE))
