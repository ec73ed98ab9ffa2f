"""Which launch a graph's kernel was captured from, and which copies are of pageable memory."""

import collections
import unittest
from pathlib import Path

from support import TESTBED, program, query, record

RELEASES = ["7.2", "6.3", "6.1", "6.0"]


def launched(what: str, release: str) -> Path:
    app = program("captured.hip")
    return record("-F", 0, "--", TESTBED, app, what, TESTBED_ROCM=release)


class Captures(unittest.TestCase):
    def test_a_graph_s_kernel_names_its_captured_launch_where_that_is_certain(
        self,
    ) -> None:
        sql = """with launches as (
                select correlation_id, row_number() over (order by start_ns) as number
                from api_calls where name = 'hipLaunchKernel')
            select grid_x, number from kernels k
            left join launches on k.captured_by = launches.correlation_id
            where name in ('same', 'other')"""
        expected: dict[tuple[int, int | None], int] = {(9, None): 1}
        expected |= {(number, number): 6 for number in range(1, 7)}
        expected |= {(number, number): 3 for number in (7, 8, 10, 11)}
        expected |= {(number, None): 3 for number in (100, 101, 103, 104, 106)}
        for release in RELEASES:
            with self.subTest(release):
                found = collections.Counter(query(launched("graphs", release), sql))
                self.assertEqual(dict(found), expected)

    def test_a_copy_says_whether_its_host_memory_is_pageable(self) -> None:
        sql = "select distinct bytes % 4, is_pageable from copies"
        for release in RELEASES:
            with self.subTest(release):
                found = query(launched("copies", release), sql)
                self.assertCountEqual(found, [(0, None), (1, 1), (2, 0), (3, 0)])
