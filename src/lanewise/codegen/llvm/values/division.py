"""Divides 32-bit integers by a run-time divisor that many of them share, with multiplications and shifts.

The method for vectors is from Granlund and Montgomery, "Division by Invariant Integers using Multiplication"
(1994), section 4.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.codegen.llvm.emit.writer import I64, NO, Reg, Writer, literal, zero


def divide_by_uniform(out: Writer, name: str, a: Reg, divisor: Reg, signed: bool) -> Reg:
    """Python's `//` or `%`. Division by zero, which a `Check` has already reported, gives 0."""
    by_zero = out.binary("icmp eq", divisor, 0)
    divisor = out.select(by_zero, 1, divisor)
    quotient = (_signed_quotient if signed else _unsigned_quotient)(out, a, divisor)
    if name == "mod":
        return out.binary("sub", a, out.binary("mul", quotient, out.splat(divisor, a.type.lanes)))
    return out.select(by_zero, 0, quotient)


class Reciprocal(NamedTuple):
    factor: Reg
    shift: Reg


def reciprocal(out: Writer, divisor: Reg) -> Reciprocal:
    """For `divide_by_reciprocal`. `divisor` is read as unsigned."""
    wide = out.call(I64, "llvm.umax", out.resize(divisor, "i64", signed=False), literal(I64, 1))
    shift = out.binary("sub", literal(I64, 31 + 64), out.call(I64, "llvm.ctlz", out.binary("sub", wide, 1), NO))
    factor = out.binary("add", out.binary("udiv", out.binary("shl", literal(I64, 1), shift), wide), 1)
    return Reciprocal(out.select(out.binary("icmp eq", divisor, 0), 0, factor), shift)


def divide_by_reciprocal(out: Writer, name: str, a: Reg, divisor: Reg, inverse: Reciprocal) -> Reg:
    """`//` or `%` of unsigned scalars, by one multiplication. `a` is below 2^31, and a zero divisor gives 0."""
    product = out.binary("mul", out.resize(a, "i64", signed=False), inverse.factor)
    quotient = out.resize(out.binary("lshr", product, inverse.shift), a.type.element)
    if name == "floordiv":
        return quotient
    return out.select(out.binary("icmp eq", divisor, 0), 0, out.binary("sub", a, out.binary("mul", quotient, divisor)))


def _signed_quotient(out: Writer, a: Reg, divisor: Reg) -> Reg:
    """Negates both sides if the divisor is negative. Then, for a negative `a`, `a // d` is `~(~a // d)`."""
    negates = out.binary("icmp slt", divisor, 0)
    is_negative = out.select(negates, out.binary("icmp sgt", a, 0), out.binary("icmp slt", a, 0))
    sign = out.cast("sext", is_negative, "i32")
    magnitude = out.binary("xor", out.select(negates, out.binary("sub", zero(a.type), a), a), sign)
    return out.binary("xor", _unsigned_quotient(out, magnitude, out.call(divisor.type, "llvm.abs", divisor, NO)), sign)


def _unsigned_quotient(out: Writer, a: Reg, divisor: Reg) -> Reg:
    lanes = a.type.lanes
    leading_zeros = out.call(divisor.type, "llvm.ctlz", out.binary("sub", divisor, 1), NO)
    log = out.binary("sub", literal(divisor.type, 32), leading_zeros)
    factor = out.resize(out.splat(_multiplier(out, divisor, log), lanes), "i64", signed=False)
    high = out.resize(out.binary("lshr", out.binary("mul", out.resize(a, "i64", signed=False), factor), 32), "i32")
    first_shift = out.call(log.type, "llvm.umin", log, literal(log.type, 1))
    half = out.binary("lshr", out.binary("sub", a, high), out.splat(first_shift, lanes))
    return out.binary("lshr", out.binary("add", high, half), out.splat(out.binary("sub", log, first_shift), lanes))


def _multiplier(out: Writer, divisor: Reg, log: Reg) -> Reg:
    """`2^32 * (2^log - divisor) // divisor + 1`, where `2^log` is the divisor rounded up to a power of two.

    It divides doubles, because LLVM moves that out of loops, but not an integer division, which may trap.
    """
    wide = out.resize(divisor, "i64", signed=False)
    excess = out.binary("sub", out.binary("shl", literal(I64, 1), out.resize(log, "i64")), wide)
    top = out.binary("shl", excess, 32)
    near = out.cast("fptosi", out.binary("fdiv", *(out.cast("sitofp", side, "double") for side in (top, wide))), "i64")
    # The rounded quotient may have reached the next integer.
    is_floor = out.binary("icmp ule", out.binary("mul", near, wide), top)
    return out.resize(out.binary("add", near, out.cast("zext", is_floor, "i64")), "i32")
