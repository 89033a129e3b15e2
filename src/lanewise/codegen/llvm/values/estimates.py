"""Computes `rsqrt` from AVX-512's 14-bit estimate and one Newton step, within the 2 ulp that CUDA allows.

AVX2's estimate has 12 bits and takes a subnormal for zero. The further term and the test that this calls for cost more
than a square root and a division, which run beside the other arithmetic. So do the two steps that `rcp` would need to
be correctly rounded.
"""

from __future__ import annotations

from lanewise.codegen.llvm.emit.writer import Reg, Writer, literal, zero
from lanewise.codegen.llvm.values.warp import WarpState

_LANES = 16


def rsqrt(warp: WarpState, a: Reg) -> Reg:
    out = warp.out
    if not (a.type.element == "float" and warp.machine.has("avx512f")):
        return out.binary("fdiv", literal(a.type, 1.0), out.call(a.type, "llvm.sqrt", a))
    near = _estimate(out, a)
    root = out.binary("fmul", a, near)
    error = out.call(a.type, "llvm.fma", out.op(a.type, "fneg ", root), near, literal(a.type, 1.0))
    half = out.cast("bitcast", out.binary("sub", out.cast("bitcast", near, "i32"), 1 << 23), "float")
    better = out.call(a.type, "llvm.fma", half, error, near)
    # For zero and infinity, the estimate is right and the step gives NaN.
    return out.select(out.binary("fcmp uno", error, 0), near, better)


def _estimate(out: Writer, a: Reg) -> Reg:
    """A scalar or a short vector goes through the same instruction, so that all give identical results."""
    if not (length := a.type.lanes):
        return out.extract(_estimate(out, out.splat(a, _LANES)), 0)
    parts = (out.shuffle(a, [(first + at) % length for at in range(_LANES)]) for first in range(0, length, _LANES))
    name = "llvm.x86.avx512.rsqrt14.ps.512"
    whole = out.concatenate([out.call(part.type, name, part, zero(part.type), "i16 -1") for part in parts])
    return out.shuffle(whole, range(length))
