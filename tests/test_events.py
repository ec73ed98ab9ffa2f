"""Components: what `list events` says of them, and what they read."""

import collections
import json
import shutil
import struct
import time
import unittest

from papi_libraries import linked, listed_events, real_papi, sdk
from support import LATCHPROF, attempt, program, succeed, target, temporary_directory

RANGE_UJ = 262_143_328_850
# libpfm4 has two names for each of Intel's events 0x4f2e and 0x412e.
ARCHITECTURAL = {
    "LONGEST_LAT_CACHE:REFERENCE": "LLC_REFERENCES",
    "LONGEST_LAT_CACHE:REFERENCES": "LLC_REFERENCES",
    "LONGEST_LAT_CACHE:MISS": "LLC_MISSES",
}


def write(directory, **files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        text = content if isinstance(content, bytes) else f"{content}\n".encode()
        (directory / name).write_bytes(text)


def reader(*events, **settings):
    return target(linked("papi_reader.c", sdk()), *events, **settings)


def values(process):
    return [int(word) for word in process.ask("read").split()]


class Listing(unittest.TestCase):
    def test_text_fits_and_says_why(self):
        empty = str(temporary_directory())
        text = succeed(LATCHPROF, "list", "events", LATCHPROF_SYSFS=empty).stdout
        self.assertLessEqual(max(map(len, text.splitlines())), 80)
        for words in "perf::PAGE-FAULTS", "PAPI_TOT_CYC", "no RAPL zone", "no AMD GPU":
            self.assertIn(words, " ".join(text.split()))

    def test_json_gives_a_reason_for_all_that_does_not_work(self):
        listing = succeed(LATCHPROF, "list", "events", "--format", "json").stdout
        listing = json.loads(listing)
        self.assertEqual((listing["schema"], listing["warnings"]), (1, []))
        for row in listing["components"] + listing["events"]:
            self.assertEqual(row["available"], row["reason"] is None, row)

    def test_perf_events_work_where_they_do_for_papi(self):
        events = listed_events()
        for name in "perf::TASK-CLOCK", "perf::INSTRUCTIONS", "PAPI_TOT_CYC":
            output = attempt(real_papi() / "bin/papi_command_line", name).stdout
            self.assertEqual(events[name]["available"], "Successfully" in output)


def weights(kind, rest):
    """The weight of each native event in a row of PAPI's table of presets."""
    if kind == "DERIVED_SUB":
        return {rest[0]: 1, rest[1]: -1}
    if kind != "DERIVED_POSTFIX":
        return dict.fromkeys(rest, 1)
    stack = []
    for word in rest[0].strip("|").split("|"):
        if word == "+":
            stack.append(stack.pop() + stack.pop())
        elif word == "*":
            stack.append(stack.pop() * stack.pop())
        else:
            stack.append([rest[1 + int(word[1:])]] if word[0] == "N" else int(word))
    return dict(collections.Counter(stack[0]))


def papis_presets():
    """Each family's rows."""
    table, families, last = collections.defaultdict(dict), [], None
    for line in (real_papi() / "share/papi/papi_events.csv").read_text().splitlines():
        kind, *rest = (word.strip() for word in line.split(",NOTE")[0].split(","))
        if kind == "CPU":
            families = [*families, rest[0]] if last == "CPU" else rest[:1]
        elif kind == "PRESET":
            for family in families:
                table[family][rest[0]] = rest[1], rest[2:]
        last = kind if kind in ("CPU", "PRESET") else last
    return table


class Presets(unittest.TestCase):
    def test_each_family_has_papis_definitions(self):
        zens = "17h_zen1", "17h_zen2", "19h_zen3", "19h_zen4", "1ah_zen5"
        intels = "hsw", "hsw_ep", "bdw", "bdw_ep", "skl", "skx", "clx", "icl", "icx"
        table, libpfm = papis_presets(), str(real_papi() / "lib")
        for family in *intels, "spr", *(f"amd64_fam{zen}" for zen in zens):
            events = listed_events(LIBPFM_FORCE_PMU=family, LD_LIBRARY_PATH=libpfm)
            for name in filter(lambda name: name.startswith("PAPI_"), events):
                terms = {
                    ARCHITECTURAL.get(term["event"], term["event"]): term["weight"]
                    for term in events[name]["terms"]
                }
                if not any(term.startswith("perf::") for term in terms):
                    with self.subTest(family=family, preset=name):
                        row = table[family].get(name)
                        self.assertEqual(terms, weights(*row) if row else {})


class Rapl(unittest.TestCase):
    def setUp(self):
        self.sysfs = temporary_directory()
        # The kernel does not always number zones as it numbers packages.
        zones = {"0": "package-1", "0:0": "dram", "1": "package-0", "1:0": "core"}
        for zone, name in {**zones, "2": "psys"}.items():
            self.set(zone, 1000, name=name, max_energy_range_uj=RANGE_UJ)

    def set(self, zone, energy, **files):
        directory = self.sysfs / f"class/powercap/intel-rapl:{zone}"
        write(directory, energy_uj=energy, **files)

    def test_packages_in_nanojoules(self):
        domains = "PACKAGE_ENERGY:PACKAGE0", "PP0_ENERGY:PACKAGE0"
        others = "PACKAGE_ENERGY:PACKAGE1", "DRAM_ENERGY:PACKAGE1"
        events = (f"rapl:::{name}" for name in (*domains, *others))
        with reader(*events, LATCHPROF_SYSFS=str(self.sysfs)) as job:
            for zone, energy in {
                "1": 1001,
                "1:0": 1020,
                "0": 1300,
                "0:0": 5000,
            }.items():
                self.set(zone, energy)
            self.assertEqual(values(job), [1000, 20_000, 300_000, 4_000_000])

    def test_zones_wrap_around(self):
        self.set("0:0", RANGE_UJ - 300)
        event = "powercap:::ENERGY_UJ:ZONE0_SUBZONE0"
        with reader(event, LATCHPROF_SYSFS=str(self.sysfs)) as job:
            for energy, total in [
                (RANGE_UJ - 100, 200),
                (50, 350),
                (RANGE_UJ - 1, RANGE_UJ + 299),
                (7, RANGE_UJ + 307),
            ]:
                self.set("0:0", energy)
                self.assertEqual(values(job), [total])

    def test_no_wrap_between_two_reads_is_lost(self):
        # At 1 kW this counter wraps five times a second.
        joule = 1_000_000
        self.set("2", 0, max_energy_range_uj=200 * joule)
        event = "powercap:::ENERGY_UJ:ZONE2"
        with reader(event, LATCHPROF_SYSFS=str(self.sysfs)) as job:
            for total in range(90, 721, 90):
                self.set("2", total % 200 * joule)
                time.sleep(0.2)
            self.assertEqual(values(job), [720 * joule])

    def test_a_failed_read_is_an_error_and_loses_nothing(self):
        event = "rapl:::PSYS_ENERGY:PACKAGE0"
        with reader(event, LATCHPROF_SYSFS=str(self.sysfs)) as job:
            self.set("2", "")
            self.assertEqual(job.ask("read"), "error -5")
            self.set("2", 1009)
            self.assertEqual(values(job), [9000])


def gpu_metrics(revision, energy):
    """The start of the kernel's `gpu_metrics_v1_3` or `_5`, with all else unknown."""
    halfwords_before = {3: 6 + 3 + 1, 5: 3 + 1 + 2 + 4 + 32}[revision]
    header = struct.pack("<HBB", 120, 1, revision)
    return header + b"\xff\xff" * halfwords_before + struct.pack("<Qq", energy, -1)


class Amdgpu(unittest.TestCase):
    def setUp(self):
        self.sysfs = temporary_directory()
        # The numbers of cards are not in the order of PCI addresses.
        self.card(0, "0000:03:00.0", vendor="0x1a03")
        self.mi300 = self.card(1, "0000:c1:00.0", gpu_metrics=gpu_metrics(5, 1 << 40))
        self.mi200 = self.card(10, "0000:11:00.0", gpu_metrics=gpu_metrics(3, 77))
        write(self.mi300 / "hwmon/hwmon4", power1_input=612_000_000)
        write(self.mi200 / "hwmon/hwmon2", power1_average=91_000_000, temp1_input=38000)
        write(self.mi200, gpu_busy_percent=3, mem_info_vram_used=11 << 30)

    def card(self, number, address, vendor="0x1002", **files):
        device, card = self.sysfs / "devices" / address, f"class/drm/card{number}"
        write(device, vendor=vendor, **files)
        for directory in self.sysfs / card, self.sysfs / f"{card}-DP-1":
            write(directory)
            (directory / "device").symlink_to(device)
        return device

    def reader(self, *names):
        events = (f"rocm_smi:::{name}" for name in names)
        return reader(*events, LATCHPROF_SYSFS=str(self.sysfs))

    def test_gauges(self):
        power = "power_average:device=0:sensor=0", "power_average:device=1:sensor=0"
        others = "busy_percent:device=0", "mem_usage_VRAM:device=0"
        with self.reader(*power, *others, "temp_current:device=0:sensor=0") as job:
            self.assertEqual(values(job), [91_000_000, 612_000_000, 3, 11 << 30, 38000])
            write(self.mi200, gpu_busy_percent=100)
            self.assertEqual(values(job)[2], 100)

    def test_energy_in_microjoules(self):
        joule = 1 << 16
        with self.reader("energy_count:device=0", "energy_count:device=1") as job:
            write(self.mi200, gpu_metrics=gpu_metrics(3, 77 + 3 * joule))
            write(self.mi300, gpu_metrics=gpu_metrics(5, (1 << 40) + joule // 2))
            self.assertEqual(values(job), [3_000_000, 500_000])

    def test_energy_in_a_table_that_describes_itself(self):
        def table(energy):
            """Three temperatures of 16 bits, and then the accumulator."""
            attributes = 2 << 24 | 2 << 20 | 3, 1, 2, 3, 6 << 20 | 7 << 10 | 1, energy
            return struct.pack("<HBBiQ3HQQ", 38, 1, 9, 2, *attributes)

        write(self.mi300, gpu_metrics=table(1 << 40))
        with self.reader("energy_count:device=1") as job:
            write(self.mi300, gpu_metrics=table((1 << 40) + (5 << 16)))
            self.assertEqual(values(job), [5_000_000])

    def test_only_what_exists_is_listed(self):
        write(self.mi300, gpu_metrics=b"\x78\x00\x09\x09" + bytes(116))
        events = listed_events(LATCHPROF_SYSFS=str(self.sysfs))
        second = [name for name in events if ":device=1" in name]
        self.assertEqual(second, ["rocm_smi:::power_average:device=1:sensor=0"])
        self.assertEqual(events[second[0]]["type"], "instant")


def mock_nvml(status=0):
    built = program("mock_nvml.c", "-shared", "-fPIC", f"-DSTATUS={status}")
    shutil.copy(built, built.parent / "libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": str(built.parent)}


class Nvml(unittest.TestCase):
    GPU = "nvml:::NVIDIA_H100_80GB_HBM3:device_"

    def test_readings(self):
        gauges = {
            "1:power": 350_001,
            "0:gpu_utilization": 97,
            "0:memory_utilization": 41,
            "0:total_memory": 80 << 30,
            "0:unallocated_memory": 50 << 30,
            "0:allocated_memory": 30 << 30,
        }
        events = [self.GPU + name for name in gauges]
        energy = "nvml:::device_0:total_energy_consumption"
        with reader(*events, energy, **mock_nvml()) as job:
            self.assertEqual(values(job), [*gauges.values(), 1500])
            self.assertEqual(values(job), [*gauges.values(), 3000])

    def test_what_a_gpu_lacks_is_not_available(self):
        events = listed_events(**mock_nvml())
        energy = [events[f"{self.GPU}{gpu}:total_energy_consumption"] for gpu in (0, 1)]
        self.assertEqual([event["available"] for event in energy], [True, False])
        text = succeed(LATCHPROF, "list", "events", **mock_nvml()).stdout
        self.assertLessEqual(max(map(len, text.splitlines())), 80)

    def test_a_driver_that_is_not_loaded(self):
        text = succeed(LATCHPROF, "list", "events", **mock_nvml(status=9)).stdout
        self.assertIn("NVML failed with error 9", text)


class Process(unittest.TestCase):
    def test_io_is_what_the_program_did(self):
        with reader("io:::rchar", "io:::syscr", "io:::wchar") as job:
            written = len("ready\n")
            for count in 1, 2, 3:
                answer = job.ask("read")
                self.assertEqual(answer, f"{len('read ') * count} {count} {written}")
                written += len(f"done {answer}\n")

    def test_memory_is_what_the_kernel_says(self):
        with reader("memory:::resident", "memory:::peak_resident") as job:
            values(job)
            resident, peak = values(job)
            with open(f"/proc/{job.pid}/statm") as statm:
                pages = int(statm.read().split()[1])
            self.assertAlmostEqual(resident, pages * 4096, delta=512 << 10)
            self.assertGreaterEqual(peak, resident)
