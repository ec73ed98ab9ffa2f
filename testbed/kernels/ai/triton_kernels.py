"""Usage: triton_kernels.py TARGET DIRECTORY

Compiles kernels with Triton, which needs no GPU for that. Writes `triton_objects.h`, which embeds
their code objects and says how to launch them.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def triton_matmul(c, a, b, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    """c = a b, for matrices stored by row whose sizes need not be multiples of the tile's."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, STEP):
        inner = first + tl.arange(0, STEP)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def triton_attention(
    out, q, k, v, tokens, scale, TILE: tl.constexpr, STEP: tl.constexpr
):
    """Causal attention for heads of 64 features, with a softmax that is rescaled as keys arrive."""
    features = tl.arange(0, 64)
    head = tl.program_id(1) * tokens * 64
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    places = head + rows * 64 + features[None, :]
    queries = tl.load(q + places, rows < tokens, 0.0)
    largest = tl.full((TILE, 1), float("-inf"), tl.float32)
    weight = tl.zeros((TILE, 1), tl.float32)
    total = tl.zeros((TILE, 64), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, STEP):
        others = first + tl.arange(0, STEP)
        theirs = head + others[:, None] * 64 + features[None, :]
        keys = tl.load(k + theirs, others[:, None] < tokens, 0.0)
        values = tl.load(v + theirs, others[:, None] < tokens, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        scores = tl.where(others[None, :] <= rows, scores, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))
        shares, decay = tl.exp(scores - new_largest), tl.exp(largest - new_largest)
        weight = weight * decay + tl.sum(shares, 1, keep_dims=True)
        total = tl.dot(shares.to(values.dtype), values, total * decay)
        largest = new_largest
    tl.store(out + places, total / weight, rows < tokens)


@triton.jit
def triton_rms_norm(out, x, gains, width, TILE: tl.constexpr):
    """Scales each row of x to a mean square of 1, and then each column by its gain."""
    columns = tl.arange(0, TILE)
    places = tl.program_id(0) * width + columns
    row = tl.load(x + places, columns < width, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width)
    gain = tl.load(gains + columns, columns < width)
    tl.store(out + places, row * scale * gain, columns < width)


# Each kernel, the types of its arguments, and the values of its constants.
KERNELS = [
    (triton_matmul, ["*fp16"] * 3 + ["i32"] * 3, {"TILE": 64, "STEP": 32}),
    (triton_attention, ["*fp16"] * 4 + ["i32", "fp32"], {"TILE": 64, "STEP": 32}),
    (triton_rms_norm, ["*bf16"] * 3 + ["i32"], {"TILE": 1024}),
]


def compiled(kernel, types, constants, target):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants)))
    # Triton's launcher says the same of tensors under 2 GB and of sizes that are multiples of 16.
    # The range is what lets the compiler use buffer instructions.
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    hints = {
        (index,): [aligned, small] if name.startswith("*") else [aligned]
        for index, name in enumerate(types)
        if name != "fp32"
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, hints)
    lanes = 64 if target.startswith("gfx9") else 32
    return triton.compile(source, GPUTarget("hip", target, lanes), {"num_warps": 4})


def main(target, directory):
    lines = []
    for kernel, types, constants in KERNELS:
        result = compiled(kernel, types, constants, target)
        facts, code = result.metadata, result.asm["hsaco"]
        items = facts.num_warps * facts.warp_size
        fields = f'"{facts.name}", {items}, {facts.shared}, {constants["TILE"]}'
        lines.append(
            f"static const TritonKernel {facts.name} = "
            f"{{{fields}, {{{', '.join(map(str, code))}}}}};\n"
        )
    Path(directory, "triton_objects.h").write_text("".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
