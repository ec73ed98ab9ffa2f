"""For each order, a thread spends that many milliseconds in calls with known shares.

The argument says how long a call is, in units of about 15 microseconds.
"""

import ctypes
import sys
import threading
import time
import zlib

SIZE = int(sys.argv[1])
DATA = bytes(range(256)) * 20 * SIZE


def count():
    total = 0
    for number in range(1200 * SIZE):
        total += number


def compress():
    zlib.compress(DATA)


def heavy():
    count()


def light():
    compress()


def alternate(milliseconds):
    spent = {heavy: 0, light: 0}
    while sum(spent.values()) < milliseconds / 1000:
        for function in spent:
            began = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
            function()
            spent[function] += time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) - began
    print("done", spent[heavy] / sum(spent.values()), flush=True)


ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER
print("ready", flush=True)
for line in sys.stdin:
    thread = threading.Thread(target=alternate, args=[int(line)])
    thread.start()
    thread.join()
print("ok")
