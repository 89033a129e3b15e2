"""Converts to and from the 8-bit floats with integer arithmetic, so that a code generator only moves their bits.

A GPU's own conversions saturate, where ml_dtypes gives NaN or infinity, so no target uses them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar, f8e4m3, f8e5m2, f16, f32, f64, u8, u16, u32
from lanewise.ir.values import Operand


class _Format(NamedTuple):
    """The last three are codes without the sign."""

    fraction_bits: int
    bias: int
    overflow: int
    first_nan: int
    quiet_nan: int


_FORMATS = {f8e4m3: _Format(3, 7, 0x7F, 0x7F, 0x7F), f8e5m2: _Format(2, 15, 0x7C, 0x7D, 0x7E)}
_WIDE = {f32: (23, 127), f64: (52, 1023)}
"""The bits of the fraction, and the exponent's bias."""


def lower_small_floats(kernel: Kernel) -> Kernel:
    def change(op: n.Op) -> Replacement | None:
        if not (isinstance(op, n.Prim) and op.op == "convert" and _FORMATS.keys() & {op.args[0].type, op.result.type}):
            return None
        out, value, to = Builder(op.span), op.args[0], op.result.type
        if value.type in _FORMATS:
            value = _widened(out, value)
        # The step to f32 is exact, except for integers that overflow anyway.
        result = _rounded(out, out.convert(value, f64 if value.type is f64 else f32), to) if to in _FORMATS else None
        return out.ops, [result or out.convert(value, to)]

    return replace(kernel, body=rewrite(kernel.body, change))


def _widened(out: Builder, value: Operand) -> Operand:
    """Through f16, whose subnormals are normal in f32, and so are neither slow nor flushed."""
    small, bits = _FORMATS[value.type], out.convert(out.prim("bitcast", value, to=u8), u32)
    code, sign = out.prim("and", bits, 0x7F), out.prim("shl", out.prim("and", bits, 0x80), 24)
    half = out.prim("bitcast", out.convert(out.prim("shl", code, 10 - small.fraction_bits), u16), to=f16)
    magnitude = out.convert(half, f32)
    if small.bias != 15:
        magnitude = out.prim("mul", magnitude, 2.0 ** (15 - small.bias))
    wide = out.prim("select", out.prim("ge", code, small.first_nan), 0x7FC00000, out.prim("bitcast", magnitude, to=u32))
    return out.prim("bitcast", out.prim("or", wide, sign), to=f32)


def _rounded(out: Builder, value: Operand, to: Scalar) -> Operand:
    """To nearest, with ties to even."""
    small, (fraction_bits, bias), word = _FORMATS[to], _WIDE[value.type], value.type.unsigned
    bits, dropped = out.prim("bitcast", value, to=word), fraction_bits - small.fraction_bits
    magnitude = out.prim("and", bits, word.highest >> 1)
    odd = out.prim("and", out.prim("shr", magnitude, dropped), 1)
    carried = out.prim("add", out.prim("add", magnitude, odd), (1 << dropped - 1) - 1)
    normal = out.prim("sub", out.prim("shr", carried, dropped), bias - small.bias << small.fraction_bits)
    # After this addition, the last bit is worth the smallest subnormal, so the addition does the rounding.
    shifted = out.prim("add", out.prim("bitcast", magnitude, to=value.type), 2.0 ** (dropped + 1 - small.bias))
    subnormal = out.prim("and", out.prim("bitcast", shifted, to=word), 0xFF)
    is_subnormal = out.prim("lt", magnitude, bias + 1 - small.bias << fraction_bits)
    code = out.prim("select", is_subnormal, subnormal, out.prim("min", normal, small.overflow))
    code = out.prim("select", out.prim("gt", magnitude, 2 * bias + 1 << fraction_bits), small.quiet_nan, code)
    sign = out.prim("and", out.prim("shr", bits, word.bits - 8), 0x80)
    return out.prim("bitcast", out.convert(out.prim("or", code, sign), u8), to=to)
