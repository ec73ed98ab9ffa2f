"""A system call that an attach interrupts returns what it would have."""

import unittest

from support import (
    has_agent,
    program,
    record,
    status_field,
    target,
    wait_until,
    warnings,
)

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

    def test_a_thread_whose_transfer_is_partly_done_is_left_alone(self):
        """A test in `crates/inject` stops one in each such call, as if it had just gone in."""
        with target(program("blocked_calls.c")) as process:
            process.send("write")
            process.expect("blocking")
            wait_until(lambda: status_field(process.pid, "State") == "S", "it sleeps")
            switches = status_field(process.pid, "voluntary_ctxt_switches")
            run = record("-p", process.pid, "-d", "5ms", "--no-children")
            self.assertEqual(
                status_field(process.pid, "voluntary_ctxt_switches"), switches
            )
            process.ask("")
        self.assertIn("could not enter", warnings(run))

    def test_a_transfer_that_shows_only_as_a_running_thread_is_finished(self):
        for call in NEVER_SLEEP:
            self.check(call, 5)

    def test_a_call_that_fails_after_any_stop_is_made_again(self):
        for call in FAIL_AFTER_A_STOP:
            self.check(call, 2)
