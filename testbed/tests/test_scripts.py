"""testbed/run and testbed/hipcc."""

from __future__ import annotations

import subprocess
import sys
import unittest
from pathlib import Path

from support import HIPCC, RUN, attempt, output, scenarios, scratch_directory


class Run(unittest.TestCase):
    def test_it_becomes_the_command(self) -> None:
        command = [str(RUN), "sh", "-c", "echo $$; exit 7"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            self.assertEqual(process.communicate()[0], f"{process.pid}\n")
        self.assertEqual(process.returncode, 7)

    def test_preloads_are_kept_and_not_repeated(self) -> None:
        preload = output(RUN, RUN, "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
        names = [Path(library).name for library in preload.strip().split(":")]
        self.assertEqual(names, ["libm.so.6", "libtestbed_driver.so"])

    def test_other_programs_get_no_thread_and_no_complaint(self) -> None:
        tasks = output(RUN, "ls", "/proc/self/task", TESTBED_GPUS="many")
        self.assertEqual(len(tasks.split()), 1)

    def test_other_programs_keep_the_systems_libraries(self) -> None:
        code = "import lzma, zlib; print(open('/proc/self/maps').read())"
        self.assertNotIn(
            "/rocm-6.3/lib/libz",
            output(RUN, sys.executable, "-c", code, TESTBED_ROCM="6.3"),
        )

    def test_a_wrong_setting_is_named(self) -> None:
        for name in ("ROCM", "GPUS", "GFX", "KERNEL_US"):
            with self.subTest(name):
                settings = {f"TESTBED_{name}": "x"}
                result = attempt(RUN, scenarios(), "launches", **settings)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(f"testbed: TESTBED_{name}=x: expected", result.stderr)


class Hipcc(unittest.TestCase):
    def test_objects_libraries_and_c_link_together(self) -> None:
        here = scratch_directory()
        (here / "launch.cpp").write_text(
            "#include <hip/hip_runtime.h>\n"
            "__global__ void kernel(float* x) { *x = sinf(*x); }\n"
            'extern "C" int launch() {\n'
            "    float* x;\n"
            "    if (hipMalloc(&x, sizeof *x) != hipSuccess) return 1;\n"
            "    kernel<<<1, 1>>>(x);\n"
            "    return hipGetLastError() || hipDeviceSynchronize();\n"
            "}\n"
        )
        (here / "main.c").write_text(
            "int launch(void);\nint main(void) { int new = launch(); return new; }\n"
        )
        obj, library, program = here / "launch.o", here / "liblaunch.so", here / "main"
        output(
            HIPCC, "-Werror", "-g", "-O2", "-fPIC", "-c", here / "launch.cpp", "-o", obj
        )
        output(HIPCC, "-shared", obj, "-o", library)
        output(HIPCC, here / "main.c", library, "-lpthread", "-o", program)
        output(RUN, program)
