"""The events of `traces`, as rpd, Nsight Systems and XLA write them."""

import json

from traces import CALLS, COPIES, GPU, KERNELS, MARKERS, PID, SECRET, database

BLOCKS, BLOCK, COPY_BYTES = 5, 64, 4096


class Strings(dict):
    """Numbers each text as it is first asked for."""

    def __missing__(self, text):
        self[text] = len(self) + 1
        return self[text]

    def rows(self):
        return [(id, text) for text, id in self.items()]


def rpd(processes=1, version=3, callback="hcc_activity_callback"):
    """Each process has the same events, on a GPU of its own."""
    names = Strings()
    texts = Strings() if version == 3 else names
    calls, work, ties, launches, copies = [], [], [], [], []
    for process in range(processes):
        base, pid = process << 32, PID + 100 * process
        described = [(c, c.id, c.name, "") for c in CALLS]
        described += [(m, 1 << 31 | m.id, "UserMarker", m.name) for m in MARKERS]
        described += [(CALLS[0], 1 << 31, callback, "count=16")]
        calls += [
            (base + id, pid, e.thread, e.start, e.end, names[name], texts[text])
            for e, id, name, text in described
        ]
        for e in KERNELS + COPIES:
            text, kind = ("", f"Copy{e.name}") if e in COPIES else (e.name, "Task")
            place = GPU + process, e.id, 0
            work.append((base + e.id, *place, e.start, e.end, names[text], names[kind]))
            ties.append((base + e.id, base + e.id))
        sizes = BLOCKS * BLOCK, 1, 1, BLOCK, 1, 1, 128, 0
        launches += [(base + k.id, *sizes, names[k.name]) for k in KERNELS]
        copies += [(base + c.id, COPY_BYTES, "", "", 0) for c in COPIES]
    axes = ",".join(size + axis for size in ("grid", "workgroup") for axis in "XYZ")
    tables = {
        "api": ("id,pid,tid,start,end,apiName_id,args_id", calls),
        "op": ("id,gpuId,queueId,sequenceId,start,end,description_id,opType_id", work),
        "api_ops": ("api_id,op_id", ties),
        "kernelapi": (
            f"api_ptr_id,{axes},groupSegmentSize,privateSegmentSize,kernelName_id",
            launches,
        ),
        "copyapi": ("api_ptr_id,size,width,height,kind", copies),
        "string": ("id,string", names.rows()),
    }
    if version == 3:
        tables["ustring"] = ("id,string", texts.rows())
    return database({f"rocpd_{name}": table for name, table in tables.items()})


def global_id(pid, thread=0):
    return 1 << 48 | pid << 24 | thread


def nsys(processes=1, origin_ns=1):
    """Each process has the same events, on a GPU of its own. Times count from `origin_ns`."""
    names, calls, ranges, kernels, copies = Strings(), [], [], [], []
    pids = [PID + 100 * process for process in range(processes)]
    times = lambda e: (e.start - origin_ns, e.end - origin_ns)
    for gpu, pid in enumerate(pids, GPU):
        work = lambda e, pid=pid, gpu=gpu: (*times(e), global_id(pid), gpu, e.id, e.id)
        for c in CALLS:
            # With backtraces, a call has a second row, of another class.
            row = *times(c), global_id(pid, c.thread), c.id
            calls += [(*row, 0, names[f"{c.name}_v7000"]), (*row, 67, names[c.name])]
        for m in MARKERS:
            # A registered string has an id, and any other is in the row.
            text = (m.name, None) if m.id % 4 else (None, names[m.name])
            ranges.append((*times(m), global_id(pid, m.thread), 59, 0, *text))
        sizes = BLOCKS, 1, 1, BLOCK, 1, 1, 40, 100, 28
        kernels += [(*work(k), names[k.name], *sizes) for k in KERNELS]
        kinds = {"HostToDevice": (1, 0, 2), "DeviceToHost": (2, 2, 1)}
        copies += [(*work(c), COPY_BYTES, *kinds[c.name]) for c in COPIES]
    placed = "start,end,globalPid,deviceId,streamId,correlationId"
    axes = ",".join(size + axis for size in ("grid", "block") for axis in "XYZ")
    resources = "registersPerThread,staticSharedMemory,dynamicSharedMemory"
    return database(
        {
            "CUPTI_ACTIVITY_KIND_RUNTIME": (
                "start,end,globalTid,correlationId,eventClass,nameId",
                calls,
            ),
            "CUPTI_ACTIVITY_KIND_KERNEL": (
                f"{placed},demangledName,{axes},{resources}",
                kernels,
            ),
            "CUPTI_ACTIVITY_KIND_MEMCPY": (
                f"{placed},bytes,copyKind,srcKind,dstKind",
                copies,
            ),
            "NVTX_EVENTS": (
                "start,end,globalTid,eventType,domainId,text,textId",
                ranges,
            ),
            "MPI_RANKS": (
                "globalTid,rank",
                [(global_id(pid, pid), rank) for rank, pid in enumerate(pids)],
            ),
            "PROCESSES": (
                "globalPid,name",
                [(global_id(p), "app") for p in [1, *pids]],
            ),
            "TARGET_INFO_SESSION_START_TIME": ("utcEpochNs", [(origin_ns,)]),
            "TARGET_INFO_GPU": ("id,name", [(GPU, "NVIDIA H100")]),
            "TARGET_INFO_SYSTEM_ENV": (
                "name,value",
                [("Hostname", "n1"), ("DeviceEnvironment", SECRET)],
            ),
            "StringIds": ("id,value", names.rows()),
        }
    )


def xla_planes():
    """By plane and by line's id and name, each event with its stats."""
    kernel = {"kernel_details": f"regs:40 grid:{BLOCKS},1,1 block:{BLOCK},1,1"}
    copy = {"memcpy_details": f"kind_src:pageable kind_dst:device size:{COPY_BYTES}"}
    spelled = {"HostToDevice": "MemcpyH2D", "DeviceToHost": "MemcpyD2H"}
    gpu, host = {(0xDEADBEEF, "XLA Ops"): [(k, {}) for k in KERNELS]}, {}
    for e in KERNELS + COPIES:
        stats = {"correlation_id": e.id, **(copy if e in COPIES else kernel)}
        named = e._replace(name=spelled.get(e.name, e.name))
        gpu[e.id, f"Stream #{e.id}(Compute)"] = [(named, stats)]
    for e in CALLS + MARKERS:
        stats = {"correlation_id": e.id} if e in CALLS else {}
        host.setdefault((e.thread, f"python/{e.thread}"), []).append((e, stats))
    return {f"/device:GPU:{GPU}": gpu, "/host:CPU": host}


def _varint(number):
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])


def _message(*fields):
    """Protobuf's encoding of fields, each a number and an integer, text or message."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            value = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(value)) + value
    return encoded


def _xplane(name, lines):
    event_names, stat_names, fields = Strings(), Strings(), [(2, name)]

    def stat(key, value):
        held = (4, value) if isinstance(value, int) else (7, stat_names[value])
        return 4, _message((1, stat_names[key]), held)

    for (id, line), events in lines.items():
        start_ns, encoded = events[0][0].start - 10**6, []
        for e, stats in events:
            times = (2, (e.start - start_ns) * 1000), (3, (e.end - e.start) * 1000)
            stats = (stat(*item) for item in stats.items())
            encoded.append((4, _message((1, event_names[e.name]), *times, *stats)))
        fields.append((3, _message((1, id), (2, line), (3, start_ns), *encoded)))
    for number, names in (4, event_names), (5, stat_names):
        fields += [
            (number, _message((1, id), (2, _message((1, id), (2, text)))))
            for id, text in names.rows()
        ]
    return _message(*fields)


def _environment(span):
    fields = [(2, "Task Environment")]
    for id, (name, ns) in enumerate(
        zip(("profile_start_time", "profile_stop_time"), span), 1
    ):
        fields.append((5, _message((1, id), (2, _message((1, id), (2, name))))))
        fields.append((6, _message((1, id), (3, ns))))
    return _message(*fields)


def xplane(planes=None, span=None):
    encoded = [_xplane(*plane) for plane in (planes or xla_planes()).items()]
    encoded += [_environment(span)] if span else []
    return _message(*((1, plane) for plane in encoded), (4, "n1"))


def jax_json(planes=None):
    names, slices = [], []
    for pid, (plane, lines) in enumerate((planes or xla_planes()).items(), 1):
        naming = {"ph": "M", "pid": pid}
        names.append(naming | {"name": "process_name", "args": {"name": plane}})
        for (tid, line), events in lines.items():
            names.append(
                naming | {"tid": tid, "name": "thread_name", "args": {"name": line}}
            )
            slices += [
                {"ph": "X", "pid": pid, "tid": tid, "name": e.name}
                | {"ts": e.start / 1000, "dur": (e.end - e.start) / 1000}
                | {"args": {key: str(value) for key, value in stats.items()}}
                for e, stats in events
            ]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": [*names, *slices, {}]})
