"""Alternates between `compute` and another function, and prints the other's share of CPU time.

The arguments are that function's name, the CPU seconds to go on for, a number of idle threads,
and optionally how deep in the stack it all happens.
"""

import os
import sys
import threading
import time


def compute():
    total = 0
    for number in range(60_000):
        total += number


def compute_less():
    total = 0
    for number in range(20_000):
        total += number


def give_way():
    for _ in range(3):
        os.sched_yield()


def nap():
    for _ in range(40):
        time.sleep(0.0001)


never = threading.Event()
for _ in range(int(sys.argv[3])):
    threading.Thread(target=never.wait, daemon=True).start()
other = globals()[sys.argv[1]]
spent = {compute: 0, other: 0}


def alternate(depth):
    if depth:
        return alternate(depth - 1)
    while sum(spent.values()) < float(sys.argv[2]):
        for function in spent:
            began = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
            function()
            spent[function] += time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) - began


alternate(int(sys.argv[4]) if sys.argv[4:] else 0)
print(spent[other] / sum(spent.values()))
