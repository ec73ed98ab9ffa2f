"""A short series of `scripts/bench harm`."""

import sys
import unittest

from support import LATCHPROF, ROOT, temporary_directory

sys.path.append(str(ROOT))
from bench.groups.harm import gpu_jobs, jobs, series
from bench.workshop import Workshop


class Series(unittest.TestCase):
    def test_no_program_is_harmed_by_attaches_or_by_recorders_that_die(self):
        shop = Workshop(temporary_directory(), LATCHPROF)
        tallies = series(
            shop, list(jobs.without_fetching(shop)), attaches=50, mishaps=10
        )
        self.assertEqual([text for tally in tallies for text in tally.harm], [])
        self.assertGreaterEqual(sum(tally.attaches for tally in tallies), 50)

    def test_nor_is_any_way_of_filling_a_gpu_s_queues(self):
        shop = Workshop(temporary_directory(), LATCHPROF)
        tallies = series(shop, list(gpu_jobs(shop, 100)), attaches=40, mishaps=8)
        self.assertEqual([text for tally in tallies for text in tally.harm], [])
