"""Running a few lines of assembly from a test."""

from __future__ import annotations

import json
import signal
import subprocess
import unittest
from typing import Any

from assembly import assemble, loader
from support import RUN, attempt, scratch_directory

POISON = 0x7FFBADAD
# Leaves the buffer in s[4:5], and the offset of the lane's word in v1. It is 16 bytes long.
START = (
    "s_load_dwordx2 s[4:5], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; s_waitcnt lgkmcnt(0);"
)
STORE_V2 = ";global_store_dword v1, v2, s[4:5]"


class SubjectTest(unittest.TestCase):
    target: str
    mask_bits: int
    exec_register: str

    def attempt(
        self,
        body: str,
        groups: int = 1,
        size: int = 1,
        steps: tuple[str, ...] = ("launch",),
        **settings: str,
    ) -> subprocess.CompletedProcess[str]:
        code = assemble(self.target, START + body)
        arguments = [str(groups), str(size), *steps]
        return attempt(
            RUN, loader(), code, *arguments, TESTBED_GFX=self.target, **settings
        )

    def words(
        self, body: str, groups: int = 1, size: int = 1, **settings: str
    ) -> list[int]:
        result = self.attempt(body, groups, size, ("launch",), **settings)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return [int(word) for word in result.stdout.split()]

    def counts(self, body: str, groups: int, size: int, **settings: str) -> Any:
        file = scratch_directory() / "counts"
        # HIP 7 would copy the result back with a kernel of its own, which would be the last.
        settings["GPU_FORCE_BLIT_COPY_SIZE"] = "0"
        self.words(body, groups, size, TESTBED_COUNTS=str(file), **settings)
        return json.loads(file.read_text().splitlines()[-1])

    def assert_fault(self, body: str, message: str) -> None:
        with self.subTest(body):
            result = self.attempt(body)
            self.assertEqual(result.returncode, -signal.SIGABRT, result.stderr)
            self.assertIn(f"testbed: {message}", result.stderr)
            self.assertRegex(
                result.stderr, r"\[[0-9a-f]{8}.*\] at 0x[0-9a-f]+ \(entry\+\d+\)"
            )

    def set_exec(self, mnemonic: str, operands: str) -> str:
        return f"{mnemonic}_b{self.mask_bits} {self.exec_register}, {operands};"
