"""The problems of on_a_card.py in Triton."""

import triton
import triton.language as tl

BLOCK, GROUPS, ROWS = tl.constexpr(2048), tl.constexpr(8), tl.constexpr(4)


@triton.jit
def add_kernel(n, x, y, out, factor: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = factor * tl.load(x + i, i < n).to(tl.float32) + tl.load(y + i, i < n)
    tl.store(out + i, total.to(tl.float16), i < n)


@triton.jit
def norm_kernel(x, weight, out, width: tl.constexpr):
    j = tl.arange(0, width)
    row = tl.load(x + tl.program_id(0) * width + j).to(tl.float32)
    scaled = row * tl.rsqrt(tl.sum(row * row) / width + 1e-6) * tl.load(weight + j)
    tl.store(out + tl.program_id(0) * width + j, scaled.to(tl.float16))


@triton.jit
def matvec_kernel(groups, weights, scales, x, y):
    """A program takes `ROWS` rows, and `GROUPS` groups of 16 words in each step."""
    rows, nibbles = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 8)
    totals = tl.zeros((ROWS, 16 * GROUPS), tl.float32)
    for first in range(0, 16 * groups, 16 * GROUPS):
        words = first + tl.arange(0, 16 * GROUPS)
        inside = words < 16 * groups
        bits = tl.load(weights + rows[:, None] * 16 * groups + words[None, :], inside[None, :], 0)
        values = tl.load(x + 8 * words[:, None] + nibbles[None, :], inside[:, None], 0.0).to(tl.float32)
        levels = ((bits[:, :, None] >> 4 * nibbles[None, None, :] & 15) - 8).to(tl.float32)
        scale = tl.load(scales + rows[:, None] * groups + words[None, :] // 16, inside[None, :], 0.0)
        totals += tl.sum(levels * values[None, :, :], 2) * scale
    tl.store(y + rows, tl.sum(totals, 1).to(tl.float16))


def _launcher(kernel, programs, out, *args, **options):
    def run():
        kernel[(programs,)](*args, out, **options)
        return out

    return run


def add_halves(x, y, factor=1):
    return _launcher(add_kernel, triton.cdiv(len(x), BLOCK.value), x.clone(), len(x), x, y, factor=factor)


def scaled_sum(x, y):
    return add_halves(x, y, 2)


def rms_norm(x, weight):
    return _launcher(norm_kernel, len(x), x.clone(), x, weight, width=len(weight), num_warps=8)


def matvec(weights, scales, x):
    return _launcher(
        matvec_kernel, len(weights) // ROWS.value, x.new_empty(len(weights)), scales.shape[1], weights, scales, x
    )
