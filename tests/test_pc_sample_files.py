"""PC samples in the files of rocprofv3 and rocprof-compute, laid out as rocprofiler-sdk writes them."""

import json
import unittest
from collections import Counter

import traces
import workloads
from support import LATCHPROF, latchprof, report, succeed, temporary_directory
from traces import KERNELS, NAMES, PID, one_file, save

HEADINGS = (
    '"Sample_Timestamp","Exec_Mask","Dispatch_Id","Instruction","Instruction_Comment",'
    '"Correlation_Id","Wave_Issued_Instruction","Instruction_Type","Stall_Reason","Wave_Count"\n'
)
TYPE = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_"
REASON = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_"
HEADER = "/opt/rocm/include/hip/amd_detail/amd_hip_runtime.h:275"
# Each one's text, its comment, and the line that the comment comes to.
CODE = [
    ("s_waitcnt vmcnt(0)", "/src/a.hip:44", "/src/a.hip:44"),
    (
        "v_mad_u64_u32 v[0:1], s[2:3], v0, s2, v[2:3]",
        f"{HEADER} -> /src/a.hip:7",
        "/src/a.hip:7",
    ),
    ("s_endpgm", "", None),
]
LOAD_DELTA = 0x7F00_0000_0000
# A kernel and a place in CODE. The first instruction is always stalled, with 16 lanes.
SAMPLES = [(kernel, place) for kernel in KERNELS for place in range(kernel.id % 3 + 1)]


def snapshot(place):
    if place == 0:
        return 0xFFFF, 0, TYPE + "NO_INST", REASON + "WAITCNT"
    return 2**64 - 1, 1, TYPE + "VALU", REASON + "OTHER_WAIT"


def samples_csv():
    def line(kernel, place):
        (text, comment, _), (mask, issued, kind, reason) = CODE[place], snapshot(place)
        start = f'{kernel.start + place},{mask},{kernel.id},"{text}","{comment}",{kernel.id}'
        return f'{start},{issued},"{kind}","{reason}",6\n'

    return HEADINGS + "".join(line(*sample) for sample in SAMPLES)


def samples_json(has_dispatches=True):
    trace = json.loads(traces.v3_json())
    tool = trace["rocprofiler-sdk-tool"][0]
    entries = {}
    for number, symbol in enumerate(tool["kernel_symbols"], 1):
        entry = 0x1000 * number
        entries.setdefault(symbol["formatted_kernel_name"], entry)
        symbol |= {
            "code_object_id": 2,
            "kernel_address": {"handle": LOAD_DELTA + entry},
        }

    def sample(kernel, place):
        mask, issued, kind, reason = snapshot(place)
        record = {
            "pc": {
                "code_object_id": 2,
                "code_object_offset": entries[kernel.name] + 8 * place,
            },
            "exec_mask": mask,
            "timestamp": kernel.start + place,
            "dispatch_id": kernel.id,
            "corr_id": {"internal": kernel.id, "external": 0},
            "wave_issued": issued,
            "inst_type": kind,
            "wave_cnt": 6,
            "snapshot": {"stall_reason": reason},
        }
        return {"record": record, "inst_index": place}

    agent = {"handle": 900 + traces.GPU}
    tool["code_objects"] = [
        {"code_object_id": 2, "agent_id": agent, "load_delta": LOAD_DELTA}
    ]
    tool["strings"]["pc_sample_instructions"] = [text for text, *_ in CODE]
    tool["strings"]["pc_sample_comments"] = [comment for _, comment, _ in CODE]
    tool["buffer_records"]["pc_sample_stochastic"] = [sample(*each) for each in SAMPLES]
    if not has_dispatches:
        tool["buffer_records"]["kernel_dispatch"] = []
    return json.dumps(trace)


def csv_files(prefix=f"{PID}_"):
    return {
        f"{prefix}kernel_trace.csv": traces.kernel_csv(),
        f"{prefix}pc_sampling_stochastic.csv": samples_csv(),
    }


class Files(unittest.TestCase):
    def assert_read(self, path, has_offsets):
        expected = [
            {
                "kernel": name,
                "offset": 8 * place if has_offsets else None,
                "text": CODE[place][0],
                "source": CODE[place][2],
                "samples": count,
                "mean_lanes": 64 if place else 16,
                "issued": count if place else 0,
                "stalls": {} if place else {"waitcnt": count},
                "doubt": "few_samples",
            }
            for (name, place), count in Counter((k.name, p) for k, p in SAMPLES).items()
        ]
        found = report(path)
        self.assertCountEqual(found["instructions"], expected)
        return found

    def test_csv_takes_its_kernels_from_the_trace_beside_it(self):
        directory = save(csv_files())
        for path in directory, directory / f"{PID}_pc_sampling_stochastic.csv":
            self.assertEqual(self.assert_read(path, False)["warnings"], [])

    def test_csv_alone_says_that_its_kernels_are_not_known(self):
        found = report(one_file(samples_csv()))
        (kernel,) = found["sampled_kernels"]
        self.assertEqual(
            (kernel["kernel"], kernel["samples"]), ("[unknown kernel]", len(SAMPLES))
        )
        self.assertIn("--kernel-trace", " ".join(found["warnings"]))

    def test_json_with_and_without_dispatches(self):
        for has_dispatches in True, False:
            self.assert_read(one_file(samples_json(has_dispatches)), True)

    def test_both_formats_count_once(self):
        self.assert_read(
            save(csv_files() | {f"{PID}_results.json": samples_json()}), True
        )

    def test_a_dispatch_can_be_chosen(self):
        found = report(save(csv_files()), "--dispatch", 2)["sampled_kernels"]
        self.assertEqual(
            [(row["kernel"], row["samples"]) for row in found], [(NAMES[2], 3)]
        )

    def test_a_workload_keeps_its_own_kernels(self):
        plain = report(workloads.workload())
        for files in csv_files("ps_file_"), {"77_ps_file_results.json": samples_json()}:
            directory = workloads.workload()
            for name, text in files.items():
                (directory / name).write_text(text)
            found = self.assert_read(directory, len(files) == 1)
            for key in "kernels", "wall_ns", "warnings":
                self.assertEqual(found[key], plain[key])

    def test_an_export_gives_the_same_lines(self):
        directory = temporary_directory() / "out"
        succeed(
            LATCHPROF,
            "export",
            save(csv_files()),
            "--to",
            "rocprofv3-csv",
            "-o",
            directory,
        )
        (written,) = directory.glob("*_pc_sampling_stochastic.csv")
        self.assertEqual(
            written.read_text(), samples_csv().replace(f"{HEADER} -> ", "")
        )

    def test_a_bad_row_is_named(self):
        first = str(KERNELS[0].start)
        result = latchprof("report", one_file(samples_csv().replace(first, "soon", 1)))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "line 2.*Sample_Timestamp")
