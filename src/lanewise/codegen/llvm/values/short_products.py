"""Multiplies 32-bit integers that were widened from bytes or shorts, as in a quantised product.

x86's `pmaddwd` takes half the time of a 32-bit multiplication, and with VNNI it also does the addition that follows. It
adds the products of the low and the high 16 bits, so one factor's high bits are cleared.
"""

from __future__ import annotations

from lanewise.codegen.llvm.emit.writer import Reg, Type
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.types import i8, i16, u8
from lanewise.ir.values import Operand

_INSTRUCTIONS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}


def short_product(warp: WarpState, op: n.Prim) -> Reg | None:
    """The vector that the multiplication `op` gives, or None if it does not suit."""
    out, lanes = warp.out, 16 if warp.machine.has("avx512bw") else 8
    if op.result.type.bits != 32 or not op.result.type.is_integer or not warp.machine.has("avx2") or warp.width < lanes:
        return None
    if not all(_is_short(warp, arg) for arg in op.args):
        return None
    factors, shorts = (
        (out.binary("and", warp.vector(op.args[0]), 0xFFFF), warp.vector(op.args[1])),
        Type("i16", 2 * lanes),
    )
    parts = []
    for first in range(0, warp.width, lanes):
        own = (out.shuffle(factor, range(first, first + lanes)) for factor in factors)
        pairs = [out.op(shorts, "bitcast ", factor, f" to {shorts}") for factor in own]
        parts.append(out.call(Type("i32", lanes), _INSTRUCTIONS[lanes], *pairs))
    return out.concatenate(parts)


def _is_short(warp: WarpState, value: Operand) -> bool:
    op = warp.definitions.get(value)
    return op is not None and op.op == "convert" and op.args[0].type in (i8, u8, i16)
