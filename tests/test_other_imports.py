"""Reading rpd, Nsight Systems, XLA's profiles, and the Chrome traces of any other tool."""

import gzip
import json

from other_traces import (
    BLOCK,
    BLOCKS,
    COPY_BYTES,
    global_id,
    jax_json,
    nsys,
    rpd,
    xla_planes,
    xplane,
)
from support import latchprof, parts, query, report
from test_doubtful_input import changed, column
from test_export import contents, export
from timelines import opening
from traces import (
    ALL,
    CALLS,
    COPIES,
    EPOCH,
    GPU,
    KERNELS,
    MARKERS,
    PID,
    SECRET,
    Case,
    Event,
    one_file,
    save,
)

TWICE = {table: rows * 2 for table, rows in ALL.items()}


def select(source, sql):
    return query(export(source, "run"), sql)


class ImportCase(Case):
    def assert_has_all(self, source, grid):
        self.assert_holds(report(source), **ALL)
        run = export(source, "run")
        self.assertCountEqual(
            query(
                run, "select start_ns, gpu, thread, grid_x, workgroup_x from kernels"
            ),
            [(k.start, GPU, k.thread, grid, BLOCK) for k in KERNELS],
        )
        self.assertCountEqual(
            query(run, "select name, thread, bytes from copies"),
            [(c.name, c.thread, COPY_BYTES) for c in COPIES],
        )

    def assert_has_two_processes(self, source):
        self.assert_holds(report(source), **TWICE)
        described = parts(export(source, "run"))
        self.assertCountEqual(
            [(part["pid"], [gpu["id"] for gpu in part["gpus"]]) for part in described],
            [(PID, [GPU]), (PID + 100, [GPU + 1])],
        )

    def assert_fails(self, source, pattern):
        result = latchprof("report", source)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, f"{source}.*{pattern}")


class Rpd(ImportCase):
    def test_both_versions_of_the_schema(self):
        for version in 2, 3:
            source = one_file(rpd(version=version))
            # From roctracer, a grid is the call's argument, which counts blocks.
            self.assert_has_all(source, BLOCKS * BLOCK * BLOCK)
            self.assertRegex(str(report(source)["warnings"]), r"own overhead \(1\)")

    def test_rocprofiler_sdk_s_grids_count_work_items(self):
        source = one_file(rpd(callback="RocprofDataSource::buffer_callback"))
        self.assert_has_all(source, BLOCKS * BLOCK)

    def test_each_process_is_a_part_even_for_work_whose_call_is_gone(self):
        script = "delete from rocpd_api_ops where op_id % 2"
        self.assert_has_two_processes(changed(rpd(processes=2), script))

    def test_copies_of_one_call_do_not_each_have_its_size(self):
        script = "update rocpd_api_ops set api_id = 20 where op_id = 21"
        sizes = select(
            changed(rpd(), script), "select bytes from copies order by start_ns"
        )
        self.assertEqual(sizes, [(None,), (None,), (COPY_BYTES,), (COPY_BYTES,)])

    def test_its_conversion_beside_it_counts_once(self):
        converted = json.dumps([{"ph": "X", "name": "fill", "ts": 1, "dur": 1}])
        self.assert_holds(report(save({"a.rpd": rpd(), "a.json": converted})), **ALL)

    def test_bad_files_say_where_and_what_to_do(self):
        script = "update rocpd_op set start = 'soon' where id = 3"
        self.assert_fails(
            changed(rpd(), script), "row 3 of table rocpd_op, start is `soon`"
        )
        self.assert_fails(changed(rpd(), "drop table rocpd_string"), "original file")
        script = "delete from rocpd_op; delete from rocpd_api"
        self.assert_fails(changed(rpd(), script), "runTracer.sh")


class RecordedSpan(Case):
    SECOND = 10**9
    EVENTS_NS = COPIES[-1].end - CALLS[0].start

    def session(self, script="", duration=SECOND):
        """The report of a session whose events come after half a second."""
        details = f"create table ANALYSIS_DETAILS as select {duration} as duration;"
        return report(
            changed(nsys(origin_ns=EPOCH - self.SECOND // 2), details + script)
        )

    def test_nsight_s_duration_is_wall_time_and_not_idle_time(self):
        found, bare = self.session(), report(one_file(nsys()))
        self.assertEqual(
            (found["wall_ns"], bare["wall_ns"]), (self.SECOND, self.EVENTS_NS)
        )
        self.assertEqual(found["gpus"][0]["idle_ns"], bare["gpus"][0]["idle_ns"])
        self.assertEqual(found["advice"], [])

    def test_a_stretch_of_a_session_lasts_as_long_as_its_events(self):
        capture = "update StringIds set value = 'cuProfilerStart' where id = 1"
        late = "update CUPTI_ACTIVITY_KIND_RUNTIME set correlationId = correlationId + 1000000"
        for found in (
            self.session(capture),
            self.session(late),
            self.session(duration=10**6),
        ):
            self.assertEqual(found["wall_ns"], self.EVENTS_NS)

    def test_xplane_s_start_and_stop(self):
        found = report(one_file(xplane(span=(1000, 1000 + 2 * EPOCH))))
        self.assertEqual(found["wall_ns"], 2 * EPOCH)

    def test_the_processes_of_one_file_are_one_recording(self):
        events = [at("X", "build", 0, dur=1), at("X", "link", 3, dur=1, pid=2)]
        found = report(one_file(json.dumps(events)))
        self.assertEqual((found["wall_ns"], found["warnings"]), (4000, []))
        later = f"set start = start + {self.SECOND}, end = end + {self.SECOND} where id >> 32"
        script = f"update rocpd_api {later}; update rocpd_op {later}"
        found = report(changed(rpd(processes=2), script))
        self.assertEqual(found["wall_ns"], self.SECOND + self.EVENTS_NS)


class Nsys(ImportCase):
    def test_launches_without_kernels_are_said(self):
        found = report(changed(nsys(), "drop table CUPTI_ACTIVITY_KIND_KERNEL"))
        self.assertIn("Kernels are missing", str(found["warnings"]))

    def test_events_and_what_describes_them(self):
        source = one_file(nsys())
        self.assert_has_all(source, BLOCKS * BLOCK)
        self.assertEqual(report(source)["warnings"], [])
        run = export(source, "run")
        resources = query(run, "select distinct vgprs, lds_bytes from kernels")
        self.assertEqual(resources, [(40, 128)])
        self.assertCountEqual(
            query(run, "select distinct name, is_pageable from copies"),
            [("HostToDevice", 1), ("DeviceToHost", 0)],
        )
        [part] = parts(run)
        described = part["host"], part["command"], part["gpus"][0]["name"]
        self.assertEqual(described, ("n1", ["app"], "NVIDIA H100"))
        self.assertFalse(any(SECRET.encode() in it for it in contents(run).values()))

    def test_each_process_is_a_part_with_its_rank(self):
        source = one_file(nsys(processes=2))
        self.assert_has_two_processes(source)
        ranks = {part["pid"]: part["rank"] for part in parts(export(source, "run"))}
        self.assertEqual(ranks, {PID: 0, PID + 100: 1})

    def test_events_from_before_the_session_are_kept(self):
        data = nsys(origin_ns=KERNELS[5].start)
        self.assert_has_all(one_file(data), BLOCKS * BLOCK)
        script = "drop table TARGET_INFO_SESSION_START_TIME"
        self.assert_holds(report(changed(data, script)), **ALL)

    def test_a_graph_that_was_timed_whole_counts_as_work(self):
        graph = Event("[CUDA graph 7]", COPIES[-1].end + 10, COPIES[-1].end + 900, 99)
        script = f"""create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE as select {graph.start} as start,
            {graph.end} as end, {global_id(PID)} as globalPid, {GPU} as deviceId, 7 as graphId"""
        found = report(changed(nsys(), script))
        self.assert_holds(found, **ALL | {"kernels": [*KERNELS, graph]})
        self.assertIn("--cuda-graph-trace=node", str(found["warnings"]))

    def test_a_call_of_mpi_counts_once_however_it_is_kept(self):
        start, thread = COPIES[-1].end, global_id(PID, PID)
        script = f"""insert into StringIds values (900, 'MPI_Waitall');
            create table MPI_START_WAIT_EVENTS (start, end, globalTid, textId, requestHandle);
            insert into MPI_START_WAIT_EVENTS values
                ({start}, {start + 5}, {thread}, 900, 1), ({start}, {start + 5}, {thread}, 900, 2);
            insert into NVTX_EVENTS values ({start}, null, {thread}, 75, 1, 'MPI', null),
                ({start + 10}, {start + 17}, {thread}, 59, 1, 'MPI_Send', null)"""
        calls = [*CALLS, ("MPI_Waitall", 0, 5), ("MPI_Send", 0, 7)]
        self.assert_holds(report(changed(nsys(), script)), **ALL | {"api_calls": calls})

    def test_pytorch_s_ranges_are_operators(self):
        text = "'aten::mm, op_id = ' || rowid || ', sizes = [[2, 3], [3, 4]]'"
        script = f"update NVTX_EVENTS set textId = null, text = {text}"
        [operator] = report(changed(nsys(), script))["operators"]
        self.assertEqual(
            (operator["name"], operator["calls"]), ("aten::mm", len(MARKERS))
        )
        self.assertEqual(operator["shapes"][0]["inputs"], [[2, 3], [3, 4]])

    def test_what_is_missing_is_said(self):
        script = f"""create table OSRT_API as select 1 as start;
            create table DIAGNOSTIC_EVENT as select {global_id(PID)} as globalPid,
                'Not all CUDA events might have been collected.' as text"""
        said = str(report(changed(nsys(), script))["warnings"])
        self.assertIn("rows of table OSRT_API (1)", said)
        self.assertIn("Not all CUDA events", said)


class Xla(ImportCase):
    FORMS = xplane, jax_json

    def test_both_forms_of_a_profile(self):
        for form in self.FORMS:
            with self.subTest(form.__name__):
                self.assert_has_all(one_file(form()), BLOCKS * BLOCK)
                self.assertEqual(report(one_file(form()))["warnings"], [])

    def test_the_files_that_jax_writes_together_count_once(self):
        packed = gzip.compress(jax_json().encode())
        files = {"n1.trace.json.gz": packed, "perfetto_trace.json.gz": packed}
        for more in {}, {"n1.xplane.pb": xplane(), "ALL_HOSTS.op_stats.pb": b"\0"}:
            found = report(save(files | more))
            self.assert_holds(found, **ALL)
            self.assertEqual(found["warnings"], [])

    def test_steps_are_found_whatever_they_are_called(self):
        steps = [
            Event("train", 10**7 + 1000 * n, 10**7 + 1000 * n + 400, n)
            for n in range(3)
        ]
        planes = {
            "/host:CPU": {(1, "python"): [(e, {"step_num": e.id}) for e in steps]}
        }
        for form in self.FORMS:
            found = report(one_file(form(planes)))["steps"]
            self.assertEqual((found["name"], found["count"]), ("train step", 3))

    def test_what_is_missing_is_said(self):
        planes = xla_planes()
        calls = [(c, {"correlation_id": c.id}) for c in CALLS[:1]]
        python = [(MARKERS[0], {}), (MARKERS[1]._replace(name="$a.py:3 f"), {})]
        planes["/host:CPU"] = {(1, "Host Threads/1"): calls, (2, "python"): python}
        planes["/device:TPU:0"] = {(1, "XLA Ops"): [(k, {}) for k in KERNELS]}
        for form in self.FORMS:
            said = str(report(one_file(form(planes)))["warnings"])
            self.assertIn("/device:TPU:0 (12), calls of Python functions (1)", said)
            self.assertIn("other thread ids", said)

    def test_regions_on_other_threads_than_any_call_have_no_gpu_time(self):
        planes = xla_planes()
        calls = [(c, {"correlation_id": c.id}) for c in CALLS]
        planes["/host:CPU"] = {
            (1, "Host Threads/1"): calls,
            (2, "python"): [(MARKERS[0], {})],
        }
        [path] = report(one_file(xplane(planes)))["region_tree"]
        self.assertIsNone(path["gpu_ns"])

    def test_a_damaged_xplane(self):
        found = report(one_file(xplane()[:-100]))
        self.assert_holds(found, kernels=KERNELS, copies=COPIES)
        self.assertIn("truncated", str(found["warnings"]))
        self.assert_fails(one_file(xplane()[:100]), "cut short.*Copy the file again")
        at = xplane().index(b"/device:GPU:2") + len(b"/device:GPU:2")
        damaged = xplane()[:at] + b"\x1f" + xplane()[at + 1 :]
        self.assert_fails(one_file(damaged), f"at byte {at}.*Copy the file again")


def at(phase, name, time, **more):
    return {"ph": phase, "name": name, "ts": time, "pid": 7, "tid": 8, **more}


class AnyChromeTrace(Case):
    def totals(self, text):
        found = report(one_file(text))
        totals = column(found, "regions", "total_ns")
        return {name: ns / 1000 for name, ns in totals.items()}, str(found["warnings"])

    def test_each_kind_of_slice(self):
        events = [
            at("X", "whole", -5, dur=2.5),
            at("B", "outer", 0),
            at("B", "inner", 1),
            at("B", "elsewhere", 2, tid=9),
            at("E", "", 4),
            at("E", "", 8, tid=9),
            at("E", "", 20),
            at("b", "first", 30, cat="net", id="0x1"),
            at("b", "second", 31, cat="net", id="0x1"),
            at("e", "first", 37, cat="net", id="0x1", pid=6),
            at("e", "second", 42, cat="net", id="0x1"),
        ]
        right = {"whole": 2.5, "outer": 20, "inner": 3, "elsewhere": 6}
        right |= {"first": 7, "second": 11}
        bare = json.dumps(events)
        # A bare list need not be closed.
        for text in json.dumps({"traceEvents": events}), bare, bare[:-1] + ",\n":
            self.assertEqual(self.totals(text), (right, "[]"))

    def test_pairs_are_matched_in_order_of_time(self):
        for begin, end in "BE", "be", "SF":
            edges = [(begin, "b", 110), (end, "a", 110), (begin, "a", 100)]
            edges += [(end, "empty", 140), (begin, "empty", 140), (end, "b", 130)]
            edges += [(begin, "c", 150), (end, "c", 900)]
            events = [at(*edge, id=1) for edge in edges]
            right = {"a": 10, "b": 20, "empty": 0, "c": 750}
            self.assertEqual(self.totals(json.dumps(events)), (right, "[]"))

    def test_asynchronous_slices_nest_only_within_their_id(self):
        events = [at("X", "main", 0, dur=7)]
        for name, start, end, id in (
            ("all", 0, 90, 1),
            ("timer", 10, 50, 2),
            ("part", 20, 30, 1),
        ):
            events += [at("b", name, start, id=id), at("e", name, end, id=id)]
        source = one_file(json.dumps(events))
        self.assertEqual(
            [(path["name"], path["self_ns"]) for path in report(source)["region_tree"]],
            [("all", 80_000), ("part", 10_000), ("timer", 40_000), ("main", 7000)],
        )
        text = latchprof("report", source).stdout
        self.assertIn("7.00 us over all threads, and 130 us asynchronous", text)

    def test_an_abandoned_asynchronous_slice_is_kept_apart(self):
        events = [
            at("S", "input", 0, id=1),
            at("S", "input", 7, id=2),
            at("F", "input", 9, id=2),
        ]
        totals, _ = self.totals(json.dumps(events))
        self.assertEqual(totals, {"input": 2, "input (never ended)": 9})

    def test_clang_s_totals_are_no_work(self):
        total = at(
            "X", "Total Frontend", 0, dur=5, tid=9, args={"count": 1, "avg ms": 0}
        )
        events = [at("X", "Frontend", 0, dur=5), at("X", "Total cost", 5, dur=1), total]
        self.assertEqual(
            self.totals(json.dumps(events)), ({"Frontend": 5, "Total cost": 1}, "[]")
        )

    def test_one_long_pass_among_brief_ones_is_no_loop(self):
        events = [at("X", "acquire", 100 * n, dur=1) for n in range(4)]
        events.append(at("X", "acquire", 400, dur=50_000))
        self.assertNotIn("steps", opening(one_file(json.dumps(events))))

    def test_long_names_keep_what_is_in_their_brackets(self):
        name = "FSDP::pre_forward (blocks.9._checkpoint_wrapped_module.attention)"
        text = latchprof(
            "report", one_file(json.dumps([at("X", name, 0, dur=1)]))
        ).stdout
        self.assertRegex(text, r"FSDP::pre_forward \(blocks\.9\..*…")

    def test_what_is_incomplete_or_unread_is_said(self):
        events = [at("E", "", 1), at("B", "open", 2), at("X", "last", 5, dur=7)]
        totals, said = self.totals(json.dumps([*events, at("i", "mark", 6)]))
        self.assertEqual(totals, {"open": 10, "last": 7})
        for words in "never ended", "1 of slices that only end", "instant events (1)":
            self.assertIn(words, said)
        totals, said = self.totals(json.dumps(events[::-1])[:-9])
        self.assertEqual(totals, {"open": 10, "last": 7})
        self.assertIn("truncated", said)

    def test_processes_and_threads_keep_their_names(self):
        events = [
            at("X", "a", 1, dur=1),
            at("X", "b", 1, dur=1, pid="CPU functions", tid="main"),
            at("X", "a", 3, dur=1),
            at("M", "process_name", 0, args={"name": "server"}),
            at("M", "thread_name", 0, args={"name": "worker"}),
        ]
        run = export(one_file(json.dumps(events)), "run")
        self.assertCountEqual(
            [(part["pid"], part["command"]) for part in parts(run)],
            [(7, ["server"]), (None, ["CPU functions"])],
        )
        sql = "select r.name, t.name from regions r join threads t using (part, thread)"
        self.assertCountEqual(query(run, sql), [("a", "worker")] * 2 + [("b", "main")])
