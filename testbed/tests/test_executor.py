"""The executor, on kernels whose behaviour is known by construction."""

from __future__ import annotations

import resource
import signal

from assembly import LANES
from subject import POISON, START, STORE_V2, SubjectTest

LOAD = "global_load_dword v{}, v1, s[4:5];"


def setUpModule() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Gfx942(SubjectTest):
    target = "gfx942"
    mask_bits, exec_register = 64, "exec"
    read_time = "s_memrealtime s[{}]"
    read_place = "s_getreg_b32 s6, hwreg(4); s_getreg_b32 s7, hwreg(20, 0, 4); s_pack_ll_b32_b16 s6, s6, s7"
    returns = "sc0"
    first_outside: tuple[tuple[str, str], ...] = (
        ("v_mov_b32 v8, 0", "v8"),
        ("v_accvgpr_write_b32 a8, 0", "a8"),
        ("s_mov_b32 s26, 0", "s26"),
        ("s_load_dwordx4 s[24:27], s[0:1], 0", "s26"),
    )
    last_inside = "v_mov_b32 v7, 0; v_accvgpr_write_b32 a7, 0; s_mov_b32 s25, 0"

    def test_counts_of_a_loop_in_a_partial_wave_and_a_full_one(self) -> None:
        loop = "s_mov_b32 s6, 5; 1: s_sub_u32 s6, s6, 1; s_cmp_eq_u32 s6, 0; s_cbranch_scc0 1b;"
        body = loop + self.set_exec("s_bfm", "3, 0") + "s_branch 2f; s_nop 0; 2:"
        size = LANES[self.target] + 7
        counts = self.counts(body, 3, size)
        once, five_times, three_lanes = [6, 3 * size], [30, 15 * size], [6, 18]
        expected = [[offset, *once] for offset in (0, 8, 12, 16)]
        expected += [[offset, *five_times] for offset in (20, 24, 28)]
        expected += [[32, *once], [36, *three_lanes], [44, *three_lanes]]
        self.assertEqual(counts["instructions"], expected)
        self.assertEqual((counts["waves"], counts["executed"]), (6, 6 * 22))
        self.assertNotIn("accesses", counts)

    def test_addresses_are_listed_for_the_active_lanes(self) -> None:
        body = "v_mov_b32 v2, s4; v_mov_b32 v3, s5; global_store_dwordx2 v1, v[2:3], s[4:5];"
        body += (
            self.set_exec("s_mov", "5") + "ds_write2_b32 v1, v0, v0 offset0:1 offset1:9"
        )
        store, first, second = self.counts(body, 1, 3, TESTBED_ADDRESSES="1")[
            "accesses"
        ]
        self.assertEqual(
            (store["offset"], store["space"], store["exec"]), (24, "global", 7)
        )
        self.assertEqual(
            [at - store["addresses"][0] for at in store["addresses"]], [0, 4, 8]
        )
        lds = {"offset": 36, "wave": 0, "space": "lds", "exec": 5}
        self.assertEqual(first, {**lds, "addresses": [4, 12]})
        self.assertEqual(second, {**lds, "addresses": [36, 44]})

    def test_undefined_registers_are_poisoned(self) -> None:
        self.assertEqual(self.words(STORE_V2)[0], POISON)
        self.assertEqual(self.words("v_mov_b32 v2, s3" + STORE_V2)[0], POISON)

    def test_lanes_that_were_not_launched_can_be_used(self) -> None:
        body = self.set_exec("s_not", self.exec_register)
        body += "v_mbcnt_lo_u32_b32 v2, -1, 0; v_mbcnt_hi_u32_b32 v2, -1, v2;"
        body += "v_lshlrev_b32 v1, 2, v2; v_bcnt_u32_b32 v2, v2, 64;"
        body += "v_writelane_b32 v3, 9, 0; v_readlane_b32 s6, v3, 0; v_writelane_b32 v2, s6, 1"
        lanes = LANES[self.target]
        expected = [0, 9, *(64 + lane.bit_count() for lane in range(2, lanes)), 0]
        self.assertEqual(self.words(body + STORE_V2)[: lanes + 1], expected)

    def test_wide_atomics_carry_and_return(self) -> None:
        body = "v_mov_b32 v4, 0; v_mov_b32 v2, -1; v_mov_b32 v3, 0;"
        body += "global_atomic_add_x2 v4, v[2:3], s[4:5];"
        body += f"global_atomic_add_x2 v[6:7], v4, v[2:3], s[4:5] {self.returns};"
        body += "s_waitcnt vmcnt(0); global_store_dwordx2 v4, v[6:7], s[4:5] offset:8"
        self.assertEqual(self.words(body)[:4], [0xFFFFFFFE, 1, 0xFFFFFFFF, 0])

    def test_time_advances_with_work(self) -> None:
        body = (
            f"{self.read_time.format('6:7')}; s_nop 0; {self.read_time.format('8:9')};"
        )
        body += "s_waitcnt lgkmcnt(0); s_sub_u32 s6, s8, s6; v_mov_b32 v2, s6"
        self.assertEqual(self.words(body + STORE_V2)[0], 2)

    def test_waves_have_different_places(self) -> None:
        body = f"{self.read_place}; v_mov_b32 v2, s6;"
        lanes = LANES[self.target]
        body += f"v_lshrrev_b32 v1, {lanes.bit_length() - 1}, v0; v_lshl_add_u32 v1, s2, 2, v1;"
        places = self.words(body + "v_lshlrev_b32 v1, 2, v1" + STORE_V2, 64, 4 * lanes)
        self.assertEqual(len(set(places)), 256)

    def test_code_and_descriptor_are_read_at_each_dispatch(self) -> None:
        def patch(symbol: str, offset: int, value: str) -> str:
            return (
                f"s_getpc_b64 s[6:7]; s_add_u32 s6, s6, {symbol}@rel32@lo+{offset + 4};"
                f"s_addc_u32 s7, s7, {symbol}@rel32@hi+{offset + 12};"
                f"global_load_dword v3, v1, s[6:7]; s_waitcnt vmcnt(0); v_mov_b32 v4, {value};"
                "v_add3_u32 v3, v3, v4, 0; global_store_dword v1, v3, s[6:7];"
            )

        # The literal of the first instruction after START grows, and so does the entry's offset.
        grows = "v_mov_b32 v2, 1000" + STORE_V2 + ";" + patch("subject", 20, "1")
        moves = "v_mov_b32 v2, 1000" + STORE_V2 + ";" + patch("subject.kd", 16, "256")
        moves += f"s_endpgm; .p2align 8; {START} v_mov_b32 v2, 1001 {STORE_V2}"
        for body in (grows, moves):
            result = self.attempt(body, steps=("launch", "launch"))
            firsts = [line.split()[0] for line in result.stdout.splitlines()]
            self.assertEqual(firsts, ["1000", "1001"], result.stderr)

    def test_a_register_outside_the_allocation_is_a_fault(self) -> None:
        self.words(self.last_inside)
        for body, register in self.first_outside:
            self.assert_fault(body, f"{register} is outside the allocation")

    def test_a_result_is_not_touched_before_its_wait(self) -> None:
        two_loads = LOAD.format(2) + LOAD.format(3) + "s_waitcnt vmcnt(1);"
        two_reads = "ds_read_b32 v2, v1; ds_read_b32 v3, v1; s_waitcnt lgkmcnt(1);"
        scalars = "s_load_dword s6, s[4:5], 0; s_load_dword s7, s[4:5], 0; s_waitcnt lgkmcnt(1);"
        for loads in (two_loads, two_reads):
            self.words(loads + "v_mov_b32 v4, v2")
            self.assert_fault(loads + "v_mov_b32 v4, v3", "v3 is used before the wait")
        self.assert_fault(
            two_loads + "v_mov_b32 v3, 0", "v3 is overwritten before the wait"
        )
        self.assert_fault(scalars + "s_mov_b32 s8, s6", "s6 is used before the wait")
        self.assert_fault(
            self.read_time.format("6:7") + ";s_mov_b32 s8, s7", "s7 is used before"
        )

    def test_only_gfx942_counts_stores_with_loads(self) -> None:
        body = LOAD.format(3) + STORE_V2 + "; s_waitcnt vmcnt(1); v_mov_b32 v4, v3"
        self.assertEqual(self.attempt(body).returncode == 0, self.target == "gfx942")

    def test_what_is_not_implemented_is_refused(self) -> None:
        self.assert_fault(
            ".long 0xffffffff, 0", "unknown opcode: words [ffffffff 00000000]"
        )
        self.assert_fault(
            "v_cubeid_f32 v2, v0, v0, v0", "unimplemented opcode: v_cubeid_f32"
        )
        self.assert_fault("v_add_f32 v2, v0, v0 mul:2", "unsupported modifier omod")
        self.assert_fault(
            "v_mad_u32_u24 v2, v0, v0, v0 clamp", "unsupported modifier clamp"
        )
        self.assert_fault(
            "s_getreg_b32 s6, hwreg(1)", "unsupported hardware register 1"
        )

    def test_a_bad_address_is_a_fault(self) -> None:
        self.assert_fault(
            "global_load_dword v2, v[4:5], off", "memory fault: 4 bytes at 0x7ffb"
        )
        self.assert_fault(
            "ds_read_b32 v2, v1 offset:1024", "memory fault: 4 bytes at 0x400 are"
        )

    def test_kernels_can_be_left_unexecuted(self) -> None:
        self.assertEqual(self.words(STORE_V2, TESTBED_EXECUTE="0")[0], 0)

    def test_private_video_memory_is_closed_to_the_host(self) -> None:
        body = (
            "s_getpc_b64 s[6:7]; .long 0xbf800005; v_mov_b32 v2, s6; v_mov_b32 v3, s7;"
        )
        body += "global_store_dwordx2 v1, v[2:3], s[4:5]"
        for step in ("peek-data", "peek-code"):
            with self.subTest(step):
                steps = ("launch", "copy-code", step)
                self.assertEqual(self.attempt(body, steps=steps).returncode, 0)
                result = self.attempt(body, steps=steps, TESTBED_PRIVATE_VRAM="1")
                self.assertEqual(result.stdout.splitlines()[1:], [str(0xBF800005)])
                self.assertEqual(result.returncode, -signal.SIGSEGV)


class Gfx1100(Gfx942):
    target = "gfx1100"
    mask_bits, exec_register = 32, "exec_lo"
    read_time = "s_sendmsg_rtn_b64 s[{}], sendmsg(MSG_RTN_GET_REALTIME)"
    read_place = "s_getreg_b32 s6, hwreg(23)"
    returns = "glc"
    first_outside = (("v_mov_b32 v8, 0", "v8"), ("ds_read_b64 v[7:8], v1", "v8"))
    last_inside = "v_mov_b32 v7, 0; s_mov_b32 s105, 0"

    def test_released_vgprs_are_gone(self) -> None:
        body = "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS); v_mov_b32 v2, 0"
        self.assert_fault(body, "a VGPR is used after the message")
