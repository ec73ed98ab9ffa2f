"""Each export, read by something other than latchprof and then by latchprof."""

import json
import sys
from collections import Counter, defaultdict

import timelines
import traces
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from support import (
    DEPS,
    LATCHPROF,
    latchprof,
    program,
    query,
    record,
    report,
    succeed,
    temporary_directory,
    tool,
)
from traces import (
    ALL,
    CALLS,
    COPIES,
    GPU,
    KERNELS,
    MARKERS,
    SHARED,
    Case,
    figures,
    needs_shared,
    one_file,
    read_csv,
    save,
    select,
)

AMD_FORMATS = ("rocpd", "rocprofv3-csv")
HOSTILE = [
    "=cmd|' /C calc'!A0",
    "'-1",
    'say "hi", 1,2',
    'operator""_x(int)',
    '""',
    'a",1,1,1,1,1,1,1\n"D","b',
    'a",1,2,3\n"b',
    "two\r\nlines\n",
    "'); DROP TABLE rocpd_string; --",
    "../../up",
    "\x1b[2J\x00\u202e\\ 😀",
    " padded ",
    "x" * 100_000,
]


def export(path, form):
    output = temporary_directory() / "export"
    succeed(LATCHPROF, "export", path, "--to", form, "-o", output)
    return output


def recording():
    return one_file(traces.v3_json())


def contents(path):
    files = (file for file in [path, *path.rglob("*")] if file.is_file())
    return {file: file.read_bytes() for file in files}


def rows_of(path):
    """Every kernel, call and copy. AMD's formats have 0 for what is not known."""
    run, rows = export(path, "run"), Counter()
    for table, more in {
        "kernels": "gpu, coalesce(queue, 0), coalesce(thread, 0), coalesce(grid_x, 0)",
        "api_calls": "thread",
        "copies": "gpu",
    }.items():
        if (run / table).is_dir():
            name = "regexp_replace(name, '[.]kd$', '')"
            columns = (
                f"{name}, start_ns, duration_ns, coalesce(correlation_id, 0), {more}"
            )
            rows.update(query(run, f"select {columns} from {table}"))
    return rows


class AmdFormats(Case):
    def assert_survives(self, path):
        before = rows_of(path)
        self.assertTrue(before)
        for form in AMD_FORMATS:
            with self.subTest(path=path, form=form):
                after = rows_of(export(path, form))
                self.assertEqual([*(after - before), *(before - after)][:3], [])

    def test_reading_back_keeps_every_row(self):
        self.assert_survives(recording())
        ranks = ("n1/1_", "n1/2_", "n2/1_")
        files = {k: v for rank in ranks for k, v in traces.v3_csv(rank).items()}
        self.assert_survives(save(files))

    @needs_shared
    def test_reading_back_keeps_every_real_row(self):
        for name in (
            "pytorch-bert/h100",
            "pytorch-bert/mi300",
            "v1-hipkittens-matmul/basic_col",
            "v1-laplacian-series/laplacian_dp_kernel1",
            "v3-csv-flashattn-pair",
            "v3-csv-llamacpp-gfx1151",
            "v3-rocpd-repeat",
        ):
            self.assert_survives(SHARED / "traces" / name)

    def test_reading_back_keeps_markers_and_counters(self):
        sql = "select name, dispatch_id, counter, value from counters"
        counters = query(export(recording(), "run"), sql)
        for form in AMD_FORMATS:
            run = export(export(recording(), form), "run")
            self.assert_holds(report(run), **ALL)
            self.assertCountEqual(query(run, sql), counters)

    def test_the_views_of_rocpd(self):
        path = export(recording(), "rocpd")
        self.assertEqual(select(path, "pragma integrity_check"), [("ok",)])
        for (view,) in select(path, "select name from sqlite_master where type='view'"):
            select(path, f"select * from {view}")
        launches = (
            "select k.name, k.start, k.end, r.name from kernels k "
            "join regions r using (stack_id)"
        )
        self.assertCountEqual(
            select(path, launches), [(*k[:3], "hipLaunchKernel") for k in KERNELS]
        )
        top = select(path, "select name, total_calls, total_duration from top_kernels")
        self.assertEqual(
            {name: (calls, round(us * 1000)) for name, calls, us in top},
            {name: row[:2] for name, row in figures(KERNELS).items()},
        )
        for view, count in {
            "memory_copies": len(COPIES),
            "counters_collection": len(KERNELS) * len(traces.COUNTERS),
            "threads": 2,
            "busy": 1,
        }.items():
            self.assertEqual(len(select(path, f"select * from {view}")), count, view)

    @needs_shared
    def test_statistics_are_spelled_as_rocprofv3_spells_them(self):
        for stats in SHARED.glob("traces/*/*/*_kernel_stats.csv"):
            trace = stats.with_name(stats.name.replace("stats", "trace"))
            [ours] = export(trace, "rocprofv3-csv").glob("*_kernel_stats.csv")
            self.assertCountEqual(read_csv(ours), read_csv(stats))


class Timeline:
    """A Perfetto trace, read with Perfetto's own protos and checked by its rules."""

    def __init__(self, path):
        self.tracks, self.names, self.flows = {}, {}, defaultdict(dict)
        # By the track's name.
        self.slices, self.counters = defaultdict(list), defaultdict(list)
        self.open, self.latest = defaultdict(list), {}
        packets = Trace.FromString(path.read_bytes()).packet
        assert packets[0].sequence_flags & packets[0].SEQ_INCREMENTAL_STATE_CLEARED
        for packet in packets:
            self.check_fields(packet)
            assert packet.trusted_packet_sequence_id
            self.names.update((n.iid, n.name) for n in packet.interned_data.event_names)
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in self.tracks
                assert track.parent_uuid in (0, *self.tracks)
                self.tracks[track.uuid] = track
            elif not packet.HasField("perf_sample"):
                self.add(packet, packet.track_event, packet.timestamp)
        assert not any(self.open.values())

    def check_fields(self, message):
        assert not len(UnknownFieldSet(message))
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    self.check_fields(inner)

    def add(self, packet, event, time):
        track, stack = self.tracks[event.track_uuid], self.open[event.track_uuid]
        assert time >= self.latest.get(track.uuid, 0)
        assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
        self.latest[track.uuid], name = time, event.name
        if event.name_iid:
            assert packet.sequence_flags & packet.SEQ_NEEDS_INCREMENTAL_STATE
            name = self.names[event.name_iid]
        for end, ids in enumerate([event.flow_ids, event.terminating_flow_ids]):
            for id in ids:
                assert end not in self.flows[id]
                self.flows[id][end] = time
        if event.type == TrackEvent.TYPE_COUNTER:
            return self.counters[track.name].append((time, event.double_counter_value))
        if event.type != TrackEvent.TYPE_SLICE_END:
            stack.append((name, time))
        if event.type != TrackEvent.TYPE_SLICE_BEGIN:
            self.slices[track.name.split(" (overlap")[0]].append((*stack.pop(), time))


class Perfetto(Case):
    def test_tracks_and_flows(self):
        timeline, right = Timeline(export(recording(), "perfetto")), defaultdict(list)
        for event in CALLS + MARKERS:
            right[f"Thread {event.thread}"].append(event[:3])
        for event in KERNELS:
            right[f"GPU {GPU} queue {event.queue}"].append(event[:3])
        right[f"GPU {GPU} copies"] = [event[:3] for event in COPIES]
        self.assertCountEqual(timeline.slices, right)
        for track, slices in right.items():
            self.assertCountEqual(timeline.slices[track], slices)
        threads = [t.thread for t in timeline.tracks.values() if t.HasField("thread")]
        self.assertCountEqual(
            [(thread.pid, thread.tid) for thread in threads],
            {(traces.PID, call.thread) for call in CALLS},
        )
        self.assertCountEqual(
            timeline.flows.values(),
            [{0: a.start, 1: b.start} for a, b in zip(CALLS, KERNELS + COPIES)],
        )

    def test_counter_tracks(self):
        counters = Timeline(export(recording(), "perfetto")).counters
        for name, events, value in (
            ("kernels running", KERNELS, lambda _: 1),
            ("bytes being copied", COPIES, lambda _: 4096),
            ("SQ_WAVES", KERNELS, lambda kernel: 64 * kernel.id + 0.5),
        ):
            right = [
                (time, sum(value(e) for e in events if e.start <= time < e.end))
                for time in sorted({time for e in events for time in e[1:3]})
            ]
            self.assertEqual(counters[f"GPU {GPU} {name}"], right)

    def test_a_name_is_spelled_out_once(self):
        kernels = traces.events([n * 100_000 for n in "abc"], range(400), 0, 1000)
        path = export(one_file(traces.v3_json(kernels)), "perfetto")
        timeline = Timeline(path)
        self.assertLess(path.stat().st_size, 1_000_000)
        found = [s for t, each in timeline.slices.items() if "queue" in t for s in each]
        self.assertTrue(sorted(found) == sorted(kernel[:3] for kernel in kernels))

    @needs_shared
    def test_real_traces(self):
        for name in "pytorch-bert/h100", "v3-rocpd-repeat/run1_results.db":
            path = SHARED / "traces" / name
            timeline, found = Timeline(export(path, "perfetto")), report(path)
            slices = [
                s for t, all in timeline.slices.items() if "queue" in t for s in all
            ]
            self.assert_figures(found["kernels"], figures(slices))
            self.assertGreaterEqual(len(timeline.flows), len(slices))
            self.assertTrue(all(len(ends) == 2 for ends in timeline.flows.values()))


class Papi(Case):
    def summary(self, directory, *options):
        script = tool(DEPS / "papi/bin/papi_hl_output_writer.py")
        command = sys.executable, script, "--source_dir", directory, *options
        return json.loads(succeed(*command, cwd=temporary_directory()).stdout)

    def assert_same_to_papi(self, path):
        ours = export(path, "papi")
        for kind in "summary", "detail":
            options = "--notation=raw", f"--type={kind}"
            self.assertEqual(self.summary(ours, *options), self.summary(path, *options))

    def test_papis_script_sees_no_difference(self):
        self.assert_same_to_papi(
            save({f"rank_00000{rank}.json": traces.papi_7() for rank in (0, 3)})
        )

    @needs_shared
    def test_nor_in_real_files(self):
        for oracle in SHARED.glob("papi/*/oracle/run.summary-raw.json"):
            with self.subTest(oracle):
                self.assert_same_to_papi(oracle.parents[1] / "papi_hl_output")

    def test_markers_become_regions(self):
        path = export(recording(), "papi")
        [(name, region)] = self.summary(path, "--notation=raw").items()
        times = [region["real_time_nsec"][key] for key in ("total", "min", "max")]
        self.assertEqual((region["region_count"], *times), figures(MARKERS)[name][:4])
        for kind in "summary", "detail":
            self.summary(path, "--notation=derived", f"--type={kind}")

    def test_sums_keep_the_layout_of_papi_6(self):
        [file] = export(one_file(traces.papi_6()), "papi").iterdir()
        self.assertEqual(json.loads(file.read_text()), json.loads(traces.papi_6()))


class Folded(Case):
    def test_stacks_add_up_to_the_report(self):
        run = record("--", program("shares.c"), stdin="rounds 3\n")
        own, total = Counter(), Counter()
        for line in export(run, "folded").read_text().splitlines():
            stack, count = line.rsplit(" ", 1)
            own[stack.split(";")[-1]] += int(count)
            total.update(dict.fromkeys(stack.split(";"), int(count)))
        samples = query(run, "select count(*) from samples")
        self.assertEqual([(sum(own.values()),)], samples)
        self.assertGreater(own["heavy"], 0)
        for row in report(run)["functions"]:
            counts = own[row["name"]], total[row["name"]]
            self.assertEqual(counts, (row["self_samples"], row["total_samples"]))


class Ranks(Case):
    def said(self, source, form, *options):
        output = temporary_directory() / "export"
        command = "export", source, "--to", form, "-o", output, *options
        return succeed(LATCHPROF, *command).stderr

    def job(self, marked_ranks):
        ranks = [timelines.Timeline(rank) for rank in range(3)]
        for timeline in ranks:
            timeline.work("gemm", 100, 50)
            if timeline.rank in marked_ranks:
                timeline.region("step", 90, 70)
        return timelines.job(ranks)

    def test_a_format_without_ranks_says_so(self):
        source = self.job({0, 1, 2})
        for form in AMD_FORMATS:
            self.assertIn("This format has no ranks", self.said(source, form))
            self.assertNotIn("rank", self.said(recording(), form))
        for form in "run", "perfetto", "papi":
            self.assertNotIn("rank", self.said(source, form))

    def test_a_rank_with_nothing_to_export_is_named(self):
        self.assertIn("were left out: 0, 2.", self.said(self.job({1}), "papi"))

    def test_perfetto_has_ranks_in_the_names_of_processes(self):
        tracks = Timeline(export(self.job(()), "perfetto")).tracks.values()
        names = [t.process.process_name for t in tracks if t.HasField("process")]
        self.assertCountEqual(names, [f"rank {rank}: process" for rank in range(3)])


class Safety(Case):
    def test_hostile_names_survive_every_export(self):
        rows = traces.events(HOSTILE, range(100, 126), 0, 1000)
        path = one_file(traces.v3_json(rows, markers=rows))
        exports = {form: export(path, form) for form in ("run", *AMD_FORMATS)}
        for form, output in exports.items():
            with self.subTest(form):
                tables = ALL | {"kernels": rows, "regions": rows}
                self.assert_holds(report(output), **tables)
        self.assert_holds(report(export(path, "papi")), regions=rows)
        slices = Timeline(export(path, "perfetto")).slices.values()
        self.assertLessEqual({*HOSTILE}, {s[0] for track in slices for s in track})
        for data in contents(exports["rocprofv3-csv"]).values():
            self.assertNotRegex(data, rb'(?m)(^|,)"[=+@-]')

    def assert_private_and_untouched(self, path, secrets):
        before = contents(path.parent)
        outputs = [succeed(LATCHPROF, "report", path).stdout, json.dumps(report(path))]
        for form in "run", "perfetto", "papi", "folded", *AMD_FORMATS:
            output = temporary_directory() / "export"
            outputs.append(latchprof("export", path, "--to", form, "-o", output).stderr)
            outputs += [data.decode("latin-1") for data in contents(output).values()]
        self.assertEqual([s for s in secrets for out in outputs if s in out], [])
        self.assertTrue(contents(path.parent) == before)

    def test_inputs_are_untouched_and_their_environment_stays_in_them(self):
        # Bytes 18 and 19 ask SQLite for a write-ahead log, which it would make beside the file.
        logged = traces.rocpd()[:18] + b"\2\2" + traces.rocpd()[20:]
        for data in traces.rocpd(), logged, traces.v3_json():
            self.assert_private_and_untouched(one_file(data), traces.SECRET.split("="))

    @needs_shared
    def test_also_a_real_database(self):
        path = one_file(
            (SHARED / "traces/v3-rocpd-repeat/run1_results.db").read_bytes()
        )
        [(environment,)] = select(path, "select environment from rocpd_info_process")
        secrets = [name for name in json.loads(environment) if len(name) > 6]
        self.assertTrue(secrets)
        self.assert_private_and_untouched(path, secrets)

    def test_a_failed_export_leaves_nothing_and_overwrites_nothing(self):
        directory = save({"taken": "mine"})
        for form, name in ("rocpd", "taken"), ("folded", "new"), ("perfetto", "new"):
            path = one_file(traces.papi_7())
            result = latchprof("export", path, "--to", form, "-o", directory / name)
            self.assertNotEqual(result.returncode, 0)
        self.assertEqual([file.read_text() for file in directory.iterdir()], ["mine"])
