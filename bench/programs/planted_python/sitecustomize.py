"""On PYTHONPATH, this does in Python what planted_delay.c does in C."""

from __future__ import annotations

import atexit
import os
import signal
import time

WORK_SECONDS = 0.0173
SLOWDOWN = float(os.environ["PLANTED_SLOWDOWN"])
resumed = time.perf_counter()


def planted_delay(*_: object) -> None:
    global resumed
    # A handler waits for native code to return, so the work since the last one is measured.
    now = time.perf_counter()
    end = now + SLOWDOWN * (now - resumed)
    while time.perf_counter() < end:
        pass
    resumed = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, WORK_SECONDS)


signal.signal(signal.SIGALRM, planted_delay)
signal.setitimer(signal.ITIMER_REAL, WORK_SECONDS)
atexit.register(signal.signal, signal.SIGALRM, signal.SIG_IGN)
