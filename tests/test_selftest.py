"""`latchprof selftest`, and the test that `record --probe` makes first."""

import json
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from nvidia import mock_cupti, mock_driver
from rewritten import LINE, listing, llvm, rewritten, verdicts
from support import (
    DEPS,
    LATCHPROF,
    ROOT,
    TESTBED,
    Recorder,
    as_nobody,
    attempt,
    has_agent,
    in_namespaces,
    latchprof,
    new_run,
    program,
    public_copy,
    report,
    succeed,
    target,
    temporary_directory,
    warnings,
)

PROBES = ["none", "blocks", "lanes", "waves", "memory"]
TRACING = ["kernel", "tracing", "attach", "graphs"]
PROBING = [f"probe_{probe}" for probe in PROBES]
TESTING = "Testing the probe"
REFUSED = "did not pass its self-test"


def new_cache():
    return {"XDG_CACHE_HOME": str(temporary_directory())}


def selftest(*options, wrapper=(TESTBED,), **settings):
    """Its checks, whose outcomes its status has to agree with."""
    command = [*wrapper, LATCHPROF, "selftest", "--format", "json", *options]
    result = attempt(*command, **{**new_cache(), **settings})
    checks = json.loads(result.stdout)["checks"]
    assert result.returncode == any(not check["works"] for check in checks), result
    return checks


def failures(checks):
    return {check["name"]: check["detail"] for check in checks if not check["works"]}


def broken(how):
    library = program("breaks_probes.c", "-shared", "-fPIC", "-ldl")
    return {"LD_PRELOAD": str(library), "BROKEN": how}


def witnessed(path):
    library = program("witness.c", "-shared", "-fPIC")
    return {"LD_PRELOAD": str(library), "WITNESS": str(path)}


def exporting(**settings):
    """What goes before a job for it alone to have `settings`. It adds to what is preloaded."""
    lines = [f"export {key}=${{{key}:+${key}:}}{settings[key]};" for key in settings]
    return ["sh", "-c", " ".join([*lines, 'exec "$@"']), "sh"]


def app():
    return program("probed.hip")


class Amd(unittest.TestCase):
    def test_every_check_passes_once_for_each_model(self):
        for rocm, gfx, only_some_have in [
            ("7.2", "gfx942", ["counters", "pc_samples"]),
            ("6.3", "gfx1100", []),
            ("7.2", "gfx1201", []),
        ]:
            with self.subTest(rocm):
                settings = {"TESTBED_ROCM": rocm, "TESTBED_GFX": gfx}
                checks = selftest(TESTBED_GPUS="2", **settings)
                self.assertEqual(failures(checks), {})
                self.assertEqual(
                    [check["name"] for check in checks],
                    ["runtime", *TRACING, *PROBING, *only_some_have],
                )
                self.assertIn(f"HIP {rocm}.", checks[0]["detail"])
                for check in checks[1:]:
                    self.assertIn(gfx, check["gpu"])

    def test_a_probe_that_miscounts_fails(self):
        found = failures(selftest(**broken("miscount")))
        self.assertEqual(list(found), PROBING[1:])
        self.assertRegex(found["probe_blocks"], "the block at 0 has no count")
        self.assertRegex(found["probe_lanes"], r"lanes through .*: 0 instead of")

    def test_a_gpu_that_computes_nothing_fails(self):
        found = failures(selftest(TESTBED_GFX="gfx90a"))
        self.assertEqual(list(found), ["kernel"])
        self.assertIn("work-item 0 computed 0 instead of", found["kernel"])

    def test_a_gpu_that_hangs_fails_at_the_time_limit_and_no_process_is_left(self):
        mark = str(temporary_directory())
        checks = selftest(
            "--time-limit", "3s", TESTBED_KERNEL_US="600000000", MARK=mark
        )
        (detail,) = failures(checks).values()
        self.assertIn("had not ended after 3s", detail)
        for path in Path("/proc").glob("[0-9]*/environ"):
            try:
                self.assertNotIn(mark.encode(), path.read_bytes())
            except OSError:
                continue

    def test_without_a_gpu_it_says_so(self):
        found = failures(selftest(HIP_VISIBLE_DEVICES="-1"))
        self.assertRegex(found["runtime"], "No GPU was found. AMD: .*NVIDIA: ")

    def test_the_table_has_versions_and_no_path_or_value_of_the_environment(self):
        secret = temporary_directory() / "hf_s3cret"
        secret.mkdir()
        (secret / "libamdhip64.so").write_text("It is no library.")
        result = latchprof("selftest", ROCM_PATH="/absent", LD_LIBRARY_PATH=str(secret))
        version = latchprof("--version").stdout.strip()
        self.assertIn(f"{version} on Linux {os.uname().release}\n", result.stdout)
        self.assertRegex(result.stdout, r"(?s)NO +runtime.*libamdhip64.so: file\s+too")
        self.assertNotRegex(result.stdout, "s3cret|/tmp")


# What the kernel is meant to be, for llvm-mc.
SOURCE = """
.text
.globl selftest_kernel
.p2align 8
.type selftest_kernel,@function
selftest_kernel:
    s_load_dwordx2 s[2:3], s[0:1], 0
    v_lshlrev_b32 v1, 8, v0
    ds_write_b32 v1, v0
    ds_read_b32 v2, v1
    v_mov_b32 v3, 0
    s_mov_b32 s4, 5
    {wait}
.Lagain:
    {add} v3, v2, v3
    s_add_i32 s4, s4, -1
    s_cmp_lg_u32 s4, 0
    s_cbranch_scc1 .Lagain
    v_cmp_gt_u32_e64 {vcc}, 16, v0
    s_and_saveexec_b{lanes} {saved}, {vcc}
    {settle}
    s_cbranch_execz .Lall
    {add} v3, 1, v3
.Lall:
    s_or_b{lanes} {exec}, {exec}, {saved}
    {settle}
    global_atomic_add v1, v3, s[2:3] {scope}
    s_endpgm
.rodata
.p2align 6
.amdhsa_kernel selftest_kernel
    .amdhsa_group_segment_fixed_size 32768
    .amdhsa_kernarg_size 8
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 8
    {directives}
.end_amdhsa_kernel
"""


def source_for(gpu):
    is_cdna, is_rdna4 = gpu.startswith("gfx9"), gpu.startswith("gfx12")
    directives = [".amdhsa_accum_offset 4"] * (is_cdna and gpu != "gfx908")
    directives += [".amdhsa_user_sgpr_count 15"] * gpu.startswith("gfx11")
    directives += [".amdhsa_wavefront_size32 1", ".amdhsa_forward_progress 0"] * (
        not is_cdna
    )
    return SOURCE.format(
        wait="s_wait_idle" if is_rdna4 else "s_waitcnt 0",
        settle="s_wait_alu 0" * is_rdna4,
        scope="scope:SCOPE_DEV" * is_rdna4,
        add="v_add_u32" if is_cdna else "v_add_nc_u32",
        lanes=64 if is_cdna else 32,
        vcc="vcc" if is_cdna else "vcc_lo",
        exec="exec" if is_cdna else "exec_lo",
        saved="s[6:7]" if is_cdna else "s6",
        directives="\n".join(directives),
    )


class Kernel(unittest.TestCase):
    """Most GPUs cannot be simulated, so LLVM and the checker judge what would run on them."""

    def code_for(self, gpu):
        path = temporary_directory() / gpu
        command = [LATCHPROF, "internal", "selftest-code", gpu]
        path.write_bytes(subprocess.check_output(command))
        return path

    def test_it_is_what_llvm_assembles_for_every_gpu_that_takes_probes(self):
        table = (ROOT / "crates/amdgpu/src/target.rs").read_text()
        gpus = re.findall(r'target\("(gfx\w+)"', table)
        self.assertGreater(len(gpus), 20)
        # LLVM has dropped these two, whose instructions are gfx942's.
        for gpu in sorted(set(gpus) - {"gfx940", "gfx941"}):
            with self.subTest(gpu):
                ours, theirs = self.code_for(gpu), temporary_directory() / "theirs"
                options = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-filetype=obj"]
                succeed(llvm("mc"), *options, "-o", theirs, stdin=source_for(gpu))
                ours, theirs = ours.read_bytes(), theirs.read_bytes()
                # The header's flags; then the code, and the descriptor but for its entry.
                self.assertEqual(ours[48:52], theirs[48:52])
                descriptor = theirs.index((32768).to_bytes(8, "little") + b"\x08\0\0\0")
                around = theirs[descriptor:][:16], theirs[descriptor:][24:64]
                pattern = b"(?s)" + b".{8}".join(map(re.escape, around))
                self.assertEqual(len(re.findall(pattern, ours)), 3)
                end = max(theirs.rfind(b"\0\0%c\xbf" % op) for op in (0x81, 0xB0))
                self.assertEqual(ours.count(theirs[256 : end + 4]), 3)
                self.assertGreater(end - 256, 80)

    def test_llvm_reads_it_and_the_checker_confirms_its_probes(self):
        for gpu in ["gfx908", "gfx90a", "gfx950", "gfx1030", "gfx1151", "gfx1201"]:
            with self.subTest(gpu):
                path = self.code_for(gpu)
                shown = succeed(llvm("readelf"), "--all", path)
                self.assertEqual(shown.stderr, "")
                self.assertIn("AMDGPU Metadata:", shown.stdout)
                self.assertNotIn("Invalid", shown.stdout)
                self.assertGreater(len(LINE.findall(listing(path, gpu))), 50)
                probed = [rewritten(path, probe)[0] for probe in PROBES]
                for verdict in verdicts(path, *probed):
                    self.assertEqual((verdict["faults"], verdict["confirmed"]), ([], 3))


class BeforeProbing(unittest.TestCase):
    def launch(self, *options, binary=LATCHPROF, probe="lanes", **settings):
        """The result, and the waves that were counted. Only the job is on the testbed."""
        run, job = new_run(), exporting(**settings)
        command = ["record", "-o", run, "--probe", probe, *options, "--", *job]
        result = attempt(
            binary, *command, TESTBED, app(), stdin="launch 2", **self.cache
        )
        self.assertIn("\nok ", result.stdout)
        self.run_path = run
        return result, [row["waves"] for row in report(run)["blocks"][:1]]

    def setUp(self):
        self.cache = new_cache()

    def test_it_runs_once_for_each_probe_runtime_and_build(self):
        other_build = temporary_directory() / "latchprof"
        shutil.copy(LATCHPROF, other_build)
        with other_build.open("ab") as file:
            file.write(b"another build")
        for settings, is_new in [
            ({"TESTBED_ROCM": "7.2"}, True),
            ({"TESTBED_ROCM": "7.2"}, False),
            ({"TESTBED_ROCM": "7.2", "probe": "blocks"}, True),
            ({"TESTBED_ROCM": "7.2", "binary": other_build}, True),
            ({"TESTBED_ROCM": "6.3"}, True),
        ]:
            with self.subTest(settings):
                result, waves = self.launch(**settings)
                self.assertEqual((result.returncode, waves), (0, [8]), result.stderr)
                self.assertEqual(TESTING in result.stderr, is_new)
                self.assertEqual(len(report(self.run_path)["processes"]), 1)

    def test_a_pass_on_one_model_does_not_count_for_another(self):
        self.assertEqual(self.launch()[1], [8])
        binary = program("probed.hip", "--offload-arch=gfx1100")
        with target(TESTBED, binary, TESTBED_GFX="gfx1100") as job:
            job.ask("launch 1")
            words = ["record", "-p", job.pid, "-d", "10ms", "--probe", "lanes"]
            for is_new in True, False:
                result = succeed(LATCHPROF, *words, "-o", new_run(), **self.cache)
                self.assertEqual(TESTING in result.stderr, is_new)

    def test_a_launched_job_runs_unprobed_if_the_probe_miscounts_or_faults(self):
        for how, cause in ("miscount", "instead of"), ("fault", "died of SIGABRT"):
            with self.subTest(how):
                result, waves = self.launch(**broken(how))
                self.assertEqual((result.returncode, waves), (1, []))
                self.assertRegex(result.stderr, f"{REFUSED}.*{cause}")
                self.assertRegex(warnings(self.run_path), f"{REFUSED}.*{cause}")
                (kernel,) = [
                    row
                    for row in report(self.run_path)["kernels"]
                    if row["name"] == "branchy"
                ]
                self.assertEqual((kernel["calls"], kernel["probe"]), (2, None))

    def test_an_option_insists(self):
        result, waves = self.launch("--no-selftest", **broken("miscount"))
        self.assertEqual((result.returncode, waves), (0, [8]))
        self.assertNotIn(TESTING, result.stderr)

    def test_a_running_job_is_not_entered_if_the_probe_faults(self):
        with target(TESTBED, app(), **broken("fault")) as job:
            job.ask("launch 1")
            run = new_run()
            words = ["record", "-p", job.pid, "--probe", "waves", "-o", run]
            result = latchprof(*words, **self.cache)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, f"{REFUSED}.*died of SIGABRT")
            self.assertFalse(has_agent(job.pid) or run.exists())
            job.ask("launch 1")

    def test_a_test_that_hangs_ends_with_the_recording(self):
        words = [
            "--probe",
            "blocks",
            "--",
            *exporting(**broken("hang")),
            TESTBED,
            app(),
        ]
        with Recorder(*words, **self.cache) as recorder:
            recorder.send("launch 1")
            recorder.expect(TESTING)
            recorder.popen.terminate()
            recorder.wait(128 + 15)
        self.assertEqual(report(recorder.run)["blocks"], [])

    def attach_and_testify(self, job, witness):
        job.ask("launch 1")
        words = ["record", "-p", job.pid, "-d", "10ms", "--probe", "lanes"]
        succeed(LATCHPROF, *words, "-o", new_run(), **self.cache)
        (testimony,) = set(witness.read_text().splitlines())
        user, note, hip = testimony.split()
        return int(user), note, Path(hip)

    def test_it_has_the_job_s_libraries_and_its_environment_as_it_is_now(self):
        """Nothing but the job's memory tells of either, as with PyTorch and a script's settings."""
        witness = temporary_directory() / "witness"
        library = program("probed.hip", "-shared", "-fPIC")
        script = (
            "import ctypes, os, sys; os.environ['NOTE'] = 'later';"
            "del os.environ['LD_LIBRARY_PATH']; sys.exit(ctypes.CDLL(sys.argv[1]).main())"
        )
        command = [TESTBED, DEPS / "python/bin/python", "-c", script, library]
        with target(*command, TESTBED_ROCM="6.1", **witnessed(witness)) as job:
            _, note, hip = self.attach_and_testify(job, witness)
        self.assertEqual((note, hip.parent), ("later", DEPS / "rocm-6.1/runtime"))

    def test_it_runs_as_the_job_s_user(self):
        driver = succeed(TESTBED, "printenv", "LD_PRELOAD").stdout.strip()
        witness_library = program("witness.c", "-shared", "-fPIC")
        binary, *preloaded = public_copy(app(), Path(driver), witness_library)
        runtime = DEPS / "rocm-6.3/runtime"
        if attempt(*as_nobody(), "ls", runtime).returncode:
            self.skipTest("another user cannot read the runtime")
        witness = binary.with_name("witness.txt")
        witness.touch()
        witness.chmod(0o666)
        settings = [
            f"LD_PRELOAD={':'.join(map(str, preloaded))}",
            f"LD_LIBRARY_PATH={runtime}",
            f"WITNESS={witness}",
        ]
        with target(*as_nobody(), "env", *settings, binary) as job:
            self.assertEqual(self.attach_and_testify(job, witness)[0], 65534)

    def test_it_runs_in_the_job_s_container(self):
        """The runtime is mounted where only the job sees it."""
        witness, mount = temporary_directory() / "witness", temporary_directory()
        wrapper = in_namespaces("--mount", "--pid", "--fork", "--mount-proc")
        script = (
            f"mount --bind {DEPS}/rocm-6.3 {mount} && "
            f'LD_LIBRARY_PATH={mount}/runtime exec "$0"'
        )
        command = [*wrapper, TESTBED, "sh", "-c", script, app()]
        with target(*command, **witnessed(witness)) as job:
            hip = self.attach_and_testify(job, witness)[2]
        self.assertEqual(hip.parent, mount / "runtime")

    def test_a_job_whose_runtime_is_gone_cannot_be_tested(self):
        directory = temporary_directory()
        (original,) = (DEPS / "rocm-6.3/runtime").glob("libhsa-runtime64.so.1.*")
        copy = Path(shutil.copy(original, directory))
        (directory / "_").symlink_to(DEPS / "rocm-6.3/lib")
        command = ["sh", "-c", f'LD_PRELOAD=$LD_PRELOAD:{copy} exec "$0"', app()]
        with target(TESTBED, *command, TESTBED_ROCM="6.3") as job:
            job.ask("launch 1")
            copy.unlink()
            run = new_run()
            words = ["record", "-p", job.pid, "-d", "10ms", "--probe", "lanes"]
            result = latchprof(*words, "-o", run, **self.cache)
            job.ask("launch 1")
        self.assertEqual((result.returncode, report(run)["probes"]), (1, []))
        self.assertRegex(result.stderr, f"{REFUSED}.*can no longer be read")


class Nvidia(unittest.TestCase):
    """These run on mocks of the driver and of CUPTI."""

    def selftest(self, *libraries, **settings):
        path = ":".join(str(library.parent) for library in (mock_driver(), *libraries))
        return selftest(wrapper=(), LD_LIBRARY_PATH=path, **settings)

    def test_tracing_is_checked_on_each_model(self):
        checks = self.selftest(mock_cupti())
        self.assertEqual(failures(checks), {})
        found = [(check["name"], (check["gpu"] or "")[:6]) for check in checks]
        each = [(name, gpu) for gpu in ("Mock A", "Mock B") for name in TRACING]
        self.assertEqual(found, [("runtime", ""), *each])

    def test_lost_kernels_of_a_graph_fail(self):
        found = failures(self.selftest(mock_cupti(), MOCK_LOSES_NODES="1"))
        self.assertEqual(list(found), ["graphs"])
        self.assertIn('instead of {"selftest_first": 80', found["graphs"])

    def test_without_cupti_the_remedy_is_given(self):
        found = failures(self.selftest())
        self.assertEqual(list(found), TRACING[1:])
        self.assertIn("CUPTI", found["tracing"])
