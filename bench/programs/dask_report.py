"""Prints the report of a run, as two Dask workers compute it."""

import importlib
import json
import sys

if __name__ == "__main__":
    # Neither is installed where the benchmarks are checked.
    dask = importlib.import_module("distributed")
    ours = importlib.import_module("latchprof.distributed")
    with dask.Client(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as client:
        print(json.dumps(ours.summarize(sys.argv[1], client)))
