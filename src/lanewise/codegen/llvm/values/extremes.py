"""`fmin` and `fmax` in one instruction of AVX-512, and conversions of floats that they have clamped."""

from __future__ import annotations

import math

import numpy as np

from lanewise.codegen.llvm.emit.writer import Reg, zero
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir.values import Constant, Operand

_MODES = {"fmin": 4, "fmax": 5}
_ROUNDINGS = ("round", "floor", "ceil", "trunc")
_MAX_DEPTH = 6


def by_range_instruction(warp: WarpState, name: str, a: Reg, b: Reg) -> Reg | None:
    """LLVM takes six instructions to order zeros and skip NaNs, unless an operand is a constant."""
    out, length = warp.out, 512 // a.type.bits
    if not warp.machine.has("avx512dq") or a.type.lanes < length or not (a.name[0] == b.name[0] == "%"):
        return None
    # The instruction skips only quiet NaNs, and gives none that signals.
    a, b = (side if side in warp.quiet else out.call(side.type, "llvm.canonicalize", side) for side in (a, b))
    function, parts = f"llvm.x86.avx512.mask.range.{'ps' if a.type.bits == 32 else 'pd'}.512", []
    for first in range(0, a.type.lanes, length):
        x, y = (out.shuffle(side, range(first, first + length)) for side in (a, b))
        parts.append(out.call(x.type, function, x, y, f"i32 {_MODES[name]}", zero(x.type), f"i{length} -1", "i32 4"))
    warp.quiet.add(result := out.concatenate(parts))
    return result


def clamped_range(warp: WarpState, value: Operand, depth: int = _MAX_DEPTH) -> tuple[float, float] | None:
    """The ends between which a float lies. None if it may be a NaN."""
    if isinstance(value, Constant):
        return None if math.isnan(value.value) else (value.value, value.value)
    if not depth or (op := warp.definitions.get(value)) is None or op.op not in (*_MODES, *_ROUNDINGS):
        return None
    known = [ends for arg in op.args if (ends := clamped_range(warp, arg, depth - 1))]
    if not known:
        return None
    lows, highs = zip(*known, strict=True)
    if op.op in _ROUNDINGS:
        return float(np.floor(lows[0])), float(np.ceil(highs[0]))
    is_whole = len(known) == len(op.args)
    if op.op == "fmax":
        return max(lows), max(highs) if is_whole else math.inf
    return min(lows) if is_whole else -math.inf, min(highs)
