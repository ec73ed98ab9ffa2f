"""Usage: list_opcodes.py LLVM_MC TARGET > src/executor/decode/TARGET.txt

Asks LLVM's disassembler for the name of every opcode in each encoding that the executor decodes.
A line of the output is an encoding, an opcode and its name. VOP1, VOP2 and VOPC share their names
with VOP3, but are listed too, since a few instructions have no long form. For the rest of CDNA
it lists only what differs from gfx942, with `-` for an opcode that the target lacks.
"""

import re
import subprocess
import sys

S_NOP = 0xBF800000
S_MOVK_S99 = 0xB0630000
# The fixed bits, the place and count of the opcodes, and operand fields with which to try each.
Encoding = tuple[int, int, int, list[tuple[int, int]]]
ZEROS = [(0, 0)]
LIKE_GFX942 = ("gfx908", "gfx90a", "gfx950")


def encodings(target: str) -> dict[str, Encoding]:
    short: dict[str, Encoding] = {
        "sop2": (0x80000000, 23, 96, ZEROS),
        "sopk": (0xB0000000, 23, 29, ZEROS),
        "sop1": (0xBE800000, 8, 256, ZEROS),
        "sopc": (0xBF000000, 16, 128, ZEROS),
        "sopp": (0xBF800000, 16, 128, ZEROS),
        "vop2": (0, 25, 62, [(0x100, 0)]),
        "vop1": (0x7E000000, 9, 128, [(0x100, 0), (0, 0)]),
        "vopc": (0x7C000000, 17, 256, [(0x100, 0)]),
    }
    vop3 = [(0, 0), (0, 0x100), (0x7E, 0)]
    is_cdna = target.startswith("gfx9")
    base = (0x7F if is_cdna else 0x7C) << 16
    if is_cdna:
        return short | {
            "vop3": (0xD0000000, 16, 896, vop3),
            "vop3p": (0xD3800000, 16, 128, [(0, 0), (0x4000, 0x18000100)]),
            "smem": (0xC0000000, 18, 256, ZEROS),
            "ds": (0xD8000000, 17, 256, ZEROS),
            "flat": (0xDC008000, 18, 128, [(0, base)]),
            "mubuf": (0xE0000000, 18, 128, ZEROS),
        }
    rdna = short | {
        "vop3": (0xD4000000, 16, 1024, vop3),
        "vop3p": (0xCC000000, 16, 128, [(0, 0), (0x4000, 0x18000100)]),
        "vopd": (0xCA000000, 17, 32, ZEROS),
        "smem": (0xF4000000, 18, 64, ZEROS),
        "ds": (0xD8000000, 18, 256, ZEROS),
        "flat": (0xDC020000, 18, 128, [(0, base), (0x4000, base)]),
        "mubuf": (0xE0000000, 18, 128, ZEROS),
    }
    if target == "gfx1100":
        return rdna
    return rdna | {
        "smem": (0xF4000000, 13, 64, ZEROS),
        "flat": (0xEE00007C, 14, 256, [(0, 0), (0, 1 << 20)]),
        "mubuf": (0xC4000000, 14, 128, [(0, 1 << 23)]),
    }


def names_of(llvm_mc: str, target: str) -> dict[tuple[str, int], str]:
    trials = [
        (name, opcode, [fixed | opcode << shift | low, high, 0, S_NOP])
        for name, (fixed, shift, count, operands) in encodings(target).items()
        for opcode in range(count)
        for low, high in operands
    ]
    # Each trial follows an s_movk_i32 of its number. Brackets keep trials apart.
    lines = []
    for number, (_, _, words) in enumerate(trials):
        for group in ([S_MOVK_S99 | number], words):
            data = b"".join(word.to_bytes(4, "little") for word in group)
            lines.append("[" + " ".join(hex(byte) for byte in data) + "]")
    command = [llvm_mc, "-triple=amdgcn", f"-mcpu={target}", "--disassemble"]
    if target == "gfx1201":
        # Without this, LLVM does not know `v_mov_b16` there.
        command.append("-mattr=+real-true16")
    text = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=False
    ).stdout
    names = {}
    for digits, line in re.findall(
        r"s_movk_i32 s99, (\w+)\n\t(?!s_movk_i32 s99)(.*)", text
    ):
        encoding, opcode, _ = trials[int(digits, 0)]
        mnemonic = line.split("::")[-1].split()[0]
        names[encoding, opcode] = re.sub(r"_e(32|64)$|^global_", "", mnemonic)
    return names


def main(llvm_mc: str, target: str) -> None:
    names = names_of(llvm_mc, target)
    if target in LIKE_GFX942:
        common = names_of(llvm_mc, "gfx942")
        merged = dict.fromkeys(common, "-") | names
        names = {key: name for key, name in merged.items() if name != common.get(key)}
    for (encoding, opcode), mnemonic in names.items():
        print(encoding, opcode, mnemonic)


if __name__ == "__main__":
    main(*sys.argv[1:])
