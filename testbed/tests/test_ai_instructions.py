"""The corners of DPP, half precision, buffers and matrices that compiled kernels seldom reach."""

from __future__ import annotations

import resource
import struct
from collections.abc import Mapping, Sequence

from assembly import LANES
from subject import POISON, STORE_V2, SubjectTest

OLD = 7
# v3 tells the lanes apart, and v2 has what a lane keeps if it is not written.
NUMBERED = f"v_xor_b32 v3, 64, v0; v_mov_b32 v2, {OLD};"
MOVE = "v_mov_b32 v2, v3 "
# s[4:7] is a resource for the first 16 bytes of the buffer.
RESOURCE = "s_mov_b32 s6, 16; s_mov_b32 s7, 0x31027000;"


def setUpModule() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Gfx942(SubjectTest):
    target = "gfx942"
    mask_bits, exec_register = 64, "exec"
    # 1.5 plus 2 in half precision, which is 0x4300, into a register that held 0x12345678.
    short_sum = 0x00004300
    matrix = "v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0"
    own_refusals: tuple[tuple[str, str], ...] = (
        (matrix + " blgp:1", "unsupported modifier cbsz, abid or blgp"),
        ("v_mfma_f32_16x16x8_xf32 v[4:7], v[2:3], v[2:3], 0", "unimplemented opcode"),
        ("v_mov_b64 v[2:3], v[2:3] row_newbcast:1", "unsupported modifier DPP"),
    )

    def assert_origins(
        self, cases: Mapping[str, Sequence[int | str]], first_lane: int = 0
    ) -> None:
        """Each case gives, from `first_lane` on, the lanes whose v3 its code puts into v2."""
        kernel = "".join(
            f"{NUMBERED} {body}; global_store_byte v0, v2, s[4:5] offset:{64 * index};"
            for index, body in enumerate(cases)
        )
        stored = struct.pack("<256I", *self.words(kernel, size=LANES[self.target]))
        names = {OLD: "old", 0: "zero", POISON & 0xFF: "poison"}
        for index, (body, expected) in enumerate(cases.items()):
            own = stored[64 * index + first_lane :][: len(expected)]
            self.assertEqual([names.get(it, it ^ 64) for it in own], expected, body)

    def test_dpp_within_a_row(self) -> None:
        row = list(range(16, 32))
        cases: dict[str, Sequence[int | str]] = {
            "quad_perm:[3,0,0,2]": [
                4 * q + at for q in range(4, 8) for at in (3, 0, 0, 2)
            ],
            "row_shl:3": [*row[3:], "old", "old", "old"],
            "row_shr:2 bound_ctrl:1": ["zero", "zero", *row[:14]],
            "row_ror:5": row[11:] + row[:11],
            "row_mirror": row[::-1],
            "row_half_mirror bank_mask:0xd": [*row[7:3:-1], *["old"] * 4, *row[:7:-1]],
            "row_mirror row_mask:0xd": ["old"] * 16,
        }
        self.assert_origins({MOVE + name: it for name, it in cases.items()}, 16)

    def test_dpp_does_not_read_an_inactive_lane(self) -> None:
        some, every = self.set_exec("s_mov", "13"), self.set_exec("s_mov", "-1")
        self.assert_origins(
            {
                f"{some} {MOVE} row_shl:1; {every}": ["old", "old", 3],
                f"{some} {MOVE} row_shl:1 bound_ctrl:1; {every}": ["zero", "old", 3],
            }
        )

    def test_moves_between_rows(self) -> None:
        cases: dict[str, Sequence[int | str]] = {
            "wave_shr:1": ["old", *range(63)],
            "wave_rol:1": [*range(1, 64), 0],
            "row_bcast:15 row_mask:0xa": ["old"] * 16
            + [15] * 16
            + ["old"] * 16
            + [47] * 16,
            "row_bcast:31": ["poison"] * 32 + [31] * 32,
        }
        self.assert_origins({MOVE + name: it for name, it in cases.items()})

    def test_a_swizzle_arrives_as_from_lds(self) -> None:
        body = "ds_swizzle_b32 v2, v3 offset:swizzle(REVERSE,8)"
        reversed_lanes = [lane ^ 7 for lane in range(LANES[self.target])]
        self.assert_origins({body + "; s_waitcnt lgkmcnt(0)": reversed_lanes})
        self.assert_fault(body + STORE_V2, "v2 is used before the wait")

    def test_the_other_half_of_a_result(self) -> None:
        start = "v_mov_b32 v2, 0x12345678; v_mov_b32 v3, 0xc0003e00;"
        cases = {
            "v_add_f16 v2, 2.0, v3": self.short_sum,
            "v_fma_f16 v2, v3, 1.0, 2.0": 0x12344300,
            "v_fma_f16 v2, v3, v3, 2.0 op_sel:[1,0,0,1]": 0xBC005678,
            "v_fma_mixhi_f16 v2, |v3|, v3, 0.5 op_sel:[1,0,0] op_sel_hi:[1,1,0]": 0x43005678,
            "v_pk_mul_f16 v2, v3, v3 op_sel:[1,0] neg_hi:[1,0]": 0xC400C200,
            "v_pk_add_f16 v2, v3, v3 clamp": 0x00003C00,
        }
        kernel = "".join(
            f"{start} {body} {STORE_V2} offset:{4 * index};"
            for index, body in enumerate(cases)
        )
        self.assertEqual(dict(zip(cases, self.words(kernel))), cases)

    def test_a_buffer_ends_at_its_size(self) -> None:
        body = RESOURCE + "v_mov_b32 v2, 5; buffer_store_dword v2, v1, s[4:7], 0 offen;"
        body += "buffer_atomic_add v0, v1, s[4:7], 0 offen;"
        body += "buffer_load_dword v2, v1, s[4:7], 0 offen offset:8; s_waitcnt vmcnt(0)"
        words = self.words(body + STORE_V2 + " offset:32", size=8)
        self.assertEqual(words[:12], [5, 6, 7, 8, 0, 0, 0, 0, 7, 8, 0, 0])

    def test_what_is_in_doubt_is_refused(self) -> None:
        load = "buffer_load_dwordx2 v[2:3], v1, s[4:7], 0"
        for body, message in [
            (f"{RESOURCE} {load} offen offset:12", "lane 0 is only partly outside"),
            (f"{RESOURCE} {load} idxen", "unsupported modifier idxen"),
            (
                f"{RESOURCE} s_bitset1_b32 s5, 20; {load} offen",
                "unsupported buffer resource with a stride",
            ),
            ("buffer_load_format_x v2, off, s[4:7], 0", "unimplemented opcode"),
            (self.matrix, "all lanes have to be active"),
            *self.own_refusals,
        ]:
            self.assert_fault(body, message)


class Gfx1100(Gfx942):
    target = "gfx1100"
    mask_bits, exec_register = 32, "exec_lo"
    short_sum = 0x12344300
    matrix = "v_wmma_f32_16x16x16_f16 v[0:7], v[0:7], v[0:7], 0"
    own_refusals = (
        (matrix + " neg_lo:[1,0,0]", "unsupported modifier neg"),
        (f"s_mov_b32 exec_lo, -1; {matrix}", "v0 does not repeat its first 16 lanes"),
        ("v_wmma_i32_16x16x16_iu4 v[0:7], v[0:1], v[0:1], 0", "unimplemented opcode"),
    )

    def test_moves_between_rows(self) -> None:
        selectors = "s_mov_b32 s6, 0x89abcdef; s_mov_b32 s7, 0x01234567;"
        flips = {
            selectors + "v_permlane16_b32 v2, v3, s6, s7": 15,
            selectors + "v_permlanex16_b32 v2, v3, s6, s7": 31,
            "v_mov_b32 v2, v3 row_xmask:9": 9,
            "v_mov_b32 v2, v3 dpp8:[1,0,3,2,5,4,7,6]": 1,
            "v_mov_b32 v4, 0; v_or3_b32_e64_dpp v2, v3, v4, v4 row_xmask:6": 6,
        }
        self.assert_origins(
            {body: [lane ^ bits for lane in range(32)] for body, bits in flips.items()}
        )
