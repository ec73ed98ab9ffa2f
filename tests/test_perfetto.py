"""Perfetto exports, as Perfetto's own tools read them."""

import json
from collections import Counter

import traces
from perfetto_tools import trace_processor, traceconv_json
from support import program, record, report
from test_export import export, recording
from traces import CALLS, COPIES, GPU, KERNELS, MARKERS, Case, figures, one_file

CATEGORIES = {
    "kernel_dispatch": KERNELS,
    "hip_api": CALLS,
    "memory_copy": COPIES,
    "marker_api": MARKERS,
}
FAULTS = "select name from stats where value > 0 and severity in ('error', 'data_loss')"
FOLDED_STACKS = """
    with recursive path(id, text) as (
        select c.id, f.name from stack_profile_callsite c
        join stack_profile_frame f on f.id = c.frame_id where c.parent_id is null
        union all
        select c.id, p.text || ';' || f.name from stack_profile_callsite c
        join path p on p.id = c.parent_id join stack_profile_frame f on f.id = c.frame_id
    )
    select text, count(*) as samples from perf_sample join path on path.id = callsite_id group by 1
"""


class TraceProcessor(Case):
    def test_slices_arguments_and_flows(self):
        faults, slices, kernels, flows = trace_processor(
            export(recording(), "perfetto"),
            FAULTS,
            "select category, name, ts, dur from slice",
            """select extract_arg(arg_set_id, 'debug.corr_id') as call,
                extract_arg(arg_set_id, 'debug.agent') as agent,
                extract_arg(arg_set_id, 'debug.queue') as queue
            from slice where category = 'kernel_dispatch'""",
            """select a.ts as call, b.ts as work from flow
            join slice a on a.id = slice_out join slice b on b.id = slice_in""",
        )
        self.assertEqual(faults, [])
        self.assertCountEqual(
            slices,
            [
                (category, event.name, event.start, event.end - event.start)
                for category, events in CATEGORIES.items()
                for event in events
            ],
        )
        self.assertCountEqual(
            kernels, [(k.id, f"Agent-{GPU}", k.queue) for k in KERNELS]
        )
        self.assertCountEqual(
            flows, [(a.start, b.start) for a, b in zip(CALLS, KERNELS + COPIES)]
        )

    def test_slices_deeper_than_perfetto_s_limit_keep_their_durations(self):
        times = [(depth, 2000 - 2 * depth) for depth in range(600)]
        events = [
            {"ph": "X", "name": "f", "pid": 1, "tid": 1, "ts": ts, "dur": dur}
            for ts, dur in times
        ]
        exported = export(one_file(json.dumps(events)), "perfetto")
        faults, slices = trace_processor(exported, FAULTS, "select ts, dur from slice")
        self.assertEqual(faults, [])
        self.assertCountEqual(slices, [(ts * 1000, dur * 1000) for ts, dur in times])

    def test_samples_have_their_stacks_and_threads(self):
        run = record("--", program("shares.c"), stdin="rounds 2\nthreads 0\n")
        faults, stacks, threads, modules = trace_processor(
            export(run, "perfetto"),
            FAULTS,
            FOLDED_STACKS,
            "select distinct name from perf_sample join thread using (utid)",
            """select distinct m.name as module from stack_profile_frame f
            join stack_profile_mapping m on m.id = f.mapping where f.name = 'heavy'""",
        )
        self.assertEqual(faults, [])
        lines = export(run, "folded").read_text().splitlines()
        folded = dict(line.rsplit(" ", 1) for line in lines)
        self.assertEqual({stack: str(count) for stack, count in stacks}, folded)
        self.assertTrue(any(stack.endswith(";both;heavy") for stack, _ in stacks))
        self.assertLessEqual({("early",), ("late",)}, set(threads))
        self.assertEqual([name.lstrip("/") for (name,) in modules], ["shares"])


class Traceconv(Case):
    @classmethod
    def setUpClass(cls):
        cls.text = traceconv_json(export(recording(), "perfetto"))

    def test_every_slice_has_rocprofv3_s_category_and_arguments(self):
        events = json.loads(self.text)["traceEvents"]
        for category, right in CATEGORIES.items():
            ours = [e for e in events if e.get("cat") == category and e["ph"] in "Xb"]
            keys = "begin_ns", "end_ns", "delta_ns", "tid"
            self.assertCountEqual(
                [(e["name"], *(e["args"][key] for key in keys)) for e in ours],
                [(*e[:3], e.end - e.start, e.thread) for e in right],
            )
        copies = [e["args"] for e in events if "copy_bytes" in e.get("args", {})]
        self.assertEqual(
            Counter((c["src_agent"], c["dst_agent"], c["copy_bytes"]) for c in copies),
            Counter((*traces.ends(copy), 4096) for copy in COPIES),
        )

    def test_its_json_is_read_back_as_regions(self):
        right = figures(KERNELS + CALLS + COPIES + MARKERS)
        regions = report(one_file(self.text))["regions"]
        # The JSON has whole microseconds.
        self.assertEqual(
            {row["name"]: row["calls"] for row in regions},
            {name: row[0] for name, row in right.items()},
        )
