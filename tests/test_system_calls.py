"""A system call that an attach interrupts returns what it would have."""

import unittest

from support import has_agent, program, record, status_field, target, wait_until

PARTLY_DONE = [
    "write",
    "writev",
    "terminal",
    "send",
    "sendmsg",
    "sendfile",
    "recv",
    "recvmsg",
    "recvmmsg",
    "io_getevents",
    "io_uring_enter",
]
FAIL_AFTER_A_STOP = [
    "semop",
    "semtimedop",
    "msgrcv",
    "sigtimedwait",
    "epoll_pwait",
    "recv_timeout",
]
NEVER_SLEEP = ["urandom", "getrandom", "zero"]


class Interrupted(unittest.TestCase):
    def check(self, call, attaches):
        """The program's only thread is in the call, so that is the one that is borrowed."""
        with self.subTest(call), target(program("blocked_calls.c")) as process:
            process.send(call)
            process.expect("blocking")
            if call not in NEVER_SLEEP:
                wait_until(
                    lambda: status_field(process.pid, "State") == "S", "it sleeps"
                )
            for _ in range(attaches):
                run = record("-p", process.pid, "-d", "5ms", "-F", 0, "--no-children")
                self.assertTrue(has_agent(process.pid), run)
            process.send("")
            process.expect("done")
            if "no io_uring" in process.output:
                self.skipTest("io_uring is turned off here")

    def test_a_transfer_that_is_partly_done_is_finished(self):
        for call in PARTLY_DONE:
            self.check(call, 2)

    def test_so_is_one_that_shows_only_as_a_running_thread(self):
        for call in NEVER_SLEEP:
            self.check(call, 5)

    def test_a_call_that_fails_after_any_stop_is_made_again(self):
        for call in FAIL_AFTER_A_STOP:
            self.check(call, 2)
