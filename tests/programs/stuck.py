"""Gets stuck in the way that its argument names. A comment that starts with "at" marks a line."""

import ctypes
import queue
import sys
import threading
import time
from collections.abc import Callable

weights = threading.Lock()
journal = threading.RLock()
both_hold = threading.Barrier(2)
libc = ctypes.CDLL(None)


def start(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    print(work.__name__, thread.native_id, flush=True)
    return thread


def checkpoint() -> None:
    with weights:
        both_hold.wait()
        write_journal()


def write_journal() -> None:
    with journal:  # at write_journal
        pass


def compare(*_: object) -> int:
    with journal:
        both_hold.wait()
        with weights:  # at compare
            return 0


def earlier_holder() -> None:
    """Its frame keeps a pointer to where the next holder's `__exit__` is put."""
    with weights:
        pass
    time.sleep(1000)


def cycle() -> None:
    start(checkpoint)
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, kind(compare))  # at cycle


def condition_waiter() -> None:
    """It is in a `with` block of the lock, which `wait` has released."""
    with weights:
        threading.Condition(weights).wait()


def unknown() -> None:
    start(earlier_holder)
    start(condition_waiter)
    time.sleep(0.05)
    weights.acquire()
    weights.acquire()  # at unknown


def gil() -> None:
    """`CDLL` gives up the GIL for a call, and `PyDLL` keeps it."""
    mutex = ctypes.create_string_buffer(64)

    def holder() -> None:
        libc.pthread_mutex_lock(mutex)
        both_hold.wait()
        time.sleep(0.2)

    start(holder)
    both_hold.wait()
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def healthy() -> None:
    tasks: queue.Queue[int] = queue.Queue()
    simple: queue.SimpleQueue[int] = queue.SimpleQueue()
    start(tasks.get)
    start(lambda: simple.get())
    start(threading.Event().wait).join()


libc.prctl(0x59616D61, ctypes.c_ulong(-1))  # PR_SET_PTRACER, for anyone
print("ready", flush=True)
globals()[sys.argv[1]]()
