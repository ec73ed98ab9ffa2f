"""Forks pools of workers and starts programs from threads, and checks what they give."""

import multiprocessing
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor


def echo(number: int) -> int:
    return int(subprocess.check_output(["echo", str(number)]))


end = time.monotonic() + 2
while time.monotonic() < end:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(len, [bytes(1 << 20)] * 8) == [1 << 20] * 8
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(echo, range(8))) == list(range(8))
print("ok")
