"""Waits for a pool's worker, and then shares the GIL with another thread. Prints its own timings."""

import multiprocessing
import threading
import time


def load_shard(number):
    time.sleep(0.04)
    return number


def next_batch(pool):
    return pool.apply(load_shard, [1])  # at batch


def crunch(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as workers:
        began = time.monotonic_ns()
        for _ in range(40):
            next_batch(workers)
        print("next_batch", time.monotonic_ns() - began)
    rival = threading.Thread(target=crunch, args=[0.6])
    rival.start()
    crunch(0.6)
    rival.join()
