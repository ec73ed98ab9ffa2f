"""Usage: launcher.py LIBRARY

Starts workers, passes orders to all of them, and ends them with SIGTERM. A worker loads LIBRARY,
and the GPU runtime with it, at its first order for it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time

PR_SET_PTRACER = 0x59616D61


def prepare_batch(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        total = 0
        for number in range(400_000):
            total += number * number


def await_batch(milliseconds):
    time.sleep(milliseconds / 1000)


def work(orders, answers):
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
    print("ready", os.getpid(), file=answers, flush=True)
    for line in orders:
        order, number = line.split()
        if order in ("prepare_batch", "await_batch"):
            globals()[order](int(number))
        else:
            library = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
            if order != "load":
                library.carry_out(order.encode(), ctypes.c_long(int(number)))
        print("done", file=answers, flush=True)


def spawn():
    command = [sys.executable, __file__, sys.argv[1], "worker"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen(command, text=True, **pipes)
    return child, child.stdin, child.stdout


def fork():
    (orders, to_worker), (from_worker, answers) = os.pipe(), os.pipe()
    if os.fork() == 0:
        os.close(to_worker)
        work(os.fdopen(orders), os.fdopen(answers, "w"))
        os._exit(0)
    return None, os.fdopen(to_worker, "w"), os.fdopen(from_worker)


def launch():
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
    workers = {}
    print("ready", flush=True)
    for line in sys.stdin:
        order, number = line.split()
        if order in ("spawn", "fork"):
            for worker in [globals()[order]() for _ in range(int(number))]:
                workers[int(worker[2].readline().split()[1])] = worker
        elif order == "terminate":
            for pid in workers:
                os.kill(pid, signal.SIGTERM)
                assert os.waitpid(pid, 0)[1] == signal.SIGTERM
            workers = {}
        else:
            for _, orders, _ in workers.values():
                print(order, number, file=orders, flush=True)
            for _, _, answers in workers.values():
                assert answers.readline() == "done\n"
        print("done", *workers, flush=True)
    print("ok")


if sys.argv[2:]:
    work(sys.stdin, sys.stdout)
else:
    launch()
