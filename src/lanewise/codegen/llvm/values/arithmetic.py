"""Emits the instructions for each `Prim`, on scalars or on vectors.

Every operation is total: no argument gives poison or a trap. So it is safe to compute on the arbitrary values in
inactive lanes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.codegen.llvm.emit.writer import NO, Reg, Type, Writer, element_of, zero
from lanewise.codegen.llvm.values.conversions import convert
from lanewise.codegen.llvm.values.estimates import rsqrt
from lanewise.codegen.llvm.values.extremes import by_range_instruction
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir.comparisons import COMPARISONS
from lanewise.ir.types import Scalar, f32, i32

_FLOAT_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "fma", "copysign")},
    **{"abs": "fabs", "muladd": "fmuladd", "round": "rint", "fmin": "minimumnum", "fmax": "maximumnum"},
}
_BIT_COUNTS = {"popc": "ctpop", "clz": "ctlz", "ctz": "cttz"}
_DOUBLE_ONLY = ("j0", "j1", "y0", "y1")
"""POSIX has no `float` version of these."""


def compute(
    warp: WarpState, name: str, args: Sequence[Reg], scalar: Scalar, result: Scalar, known: int | None = None
) -> Reg:
    """Emits the primitive `name`.

    `scalar` is its first argument's type, and `known` its last argument if a constant.
    """
    if name == "select":
        return warp.out.select(*args)
    if name == "convert":
        return convert(warp, args[0], scalar, result)
    if name == "bitcast":
        return warp.out.cast("bitcast", args[0], element_of(result))
    if scalar.is_float:
        return _float(warp, name, args, scalar, result)
    return _integer(warp.out, name, args, scalar, known)


def combine(warp: WarpState, name: str, a: Reg, b: Reg, scalar: Scalar) -> Reg:
    return compute(warp, name, (a, b), scalar, scalar)


def _integer(out: Writer, name: str, args: Sequence[Reg], scalar: Scalar, known: int | None) -> Reg:
    a, b, sign = args[0], args[-1], "s" if scalar.is_signed else "u"
    match name:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return out.binary(name, a, b)
        case "eq" | "ne":
            return out.binary(f"icmp {name}", a, b)
        case "lt" | "le" | "gt" | "ge":
            return out.binary(f"icmp {sign}{name}", a, b)
        case "in_range":
            return out.binary("icmp ult", a, b)
        case "neg":
            return out.binary("sub", zero(a.type), a)
        case "not":
            return out.invert(a)
        case "abs":
            return out.call(a.type, "llvm.abs", a, NO) if scalar.is_signed else a
        case "min" | "max":
            return out.call(a.type, f"llvm.{sign}{name}", a, b)
        case "shr" if scalar.is_signed:
            fits = out.binary("icmp ult", b, scalar.bits)
            return out.binary("ashr", a, out.select(fits, b, scalar.bits - 1))
        case "shl" | "shr":
            shifted = out.binary("shl" if name == "shl" else "lshr", a, b)
            return out.select(out.binary("icmp ult", b, scalar.bits), shifted, 0)
        case "floordiv" | "mod":
            return _divide(out, name, a, b, scalar, known)
        case "brev":
            return out.call(a.type, "llvm.bitreverse", a)
    count = out.call(a.type, f"llvm.{_BIT_COUNTS[name]}", a, *([] if name == "popc" else [NO]))
    return out.resize(count, "i32")


def _divide(out: Writer, name: str, a: Reg, b: Reg, scalar: Scalar, known: int | None) -> Reg:
    """Python's `//` or `%`. Division by zero, which a `Check` has already reported, gives 0."""
    if known is not None and known > 0 and known & (known - 1) == 0:
        if name == "mod":
            return out.binary("and", a, known - 1)
        return out.binary("ashr" if scalar.is_signed else "lshr", a, known.bit_length() - 1)
    by_zero = out.binary("icmp eq", b, 0)
    divisor = out.select(by_zero, 1, b)
    if not a.type.lanes or (known is not None and scalar.bits <= 32):
        quotient = _integer_quotient(out, a, divisor, scalar)
    elif scalar.bits == 32:
        quotient = _float_quotient(out, a, divisor, scalar)
    else:
        found, done = out.variable(a.type), out.fresh("divided")
        bias = 1 << 51 if scalar.is_signed else 0
        reach = out.binary("or", out.binary("add", a, bias), out.binary("add", divisor, bias))
        with out.when(out.all(out.binary("icmp ult", reach, 1 << 52)), likely=True, then=done):
            out.put(found, _float_quotient(out, a, divisor, scalar))
        dividends, divisors = out.temporary(a), out.temporary(divisor)
        with out.for_each_lane(out.invert(zero(by_zero.type))) as lane:
            top, bottom = out.get(out.lane_of(dividends, lane)), out.get(out.lane_of(divisors, lane))
            out.put(out.lane_of(dividends, lane), _integer_quotient(out, top, bottom, scalar))
        out.put(found, out.get(dividends))
        out.fall_into(done)
        quotient = out.get(found)
    if name == "mod":
        return out.binary("sub", a, out.binary("mul", quotient, divisor))
    return out.select(by_zero, 0, quotient)


def _integer_quotient(out: Writer, a: Reg, b: Reg, scalar: Scalar) -> Reg:
    """Floor division. It avoids `sdiv` by -1, which traps on the lowest integer."""
    if not scalar.is_signed:
        return out.binary("udiv", a, b)
    negates = out.binary("icmp eq", b, -1)
    b = out.select(negates, 1, b)
    quotient = out.binary("sdiv", a, b)
    rest = out.binary("sub", a, out.binary("mul", quotient, b))
    is_inexact = out.binary("icmp ne", rest, 0)
    rounded_up = out.binary("and", is_inexact, out.binary("icmp slt", out.binary("xor", rest, b), 0))
    quotient = out.binary("sub", quotient, out.cast("zext", rounded_up, a.type.element))
    return out.select(negates, out.binary("sub", zero(a.type), a), quotient)


def _float_quotient(out: Writer, a: Reg, b: Reg, scalar: Scalar) -> Reg:
    """Floor division through doubles, since x86 and NEON cannot divide integer vectors.

    Below 2^53, the rounded quotient has the same floor as the exact one.
    """
    top, bottom = (out.cast("sitofp" if scalar.is_signed else "uitofp", side, "double") for side in (a, b))
    floor = out.call(top.type, "llvm.floor", out.binary("fdiv", top, bottom))
    if scalar is not i32:
        return out.cast("fptosi" if scalar.is_signed else "fptoui", floor, a.type.element)
    return out.cast("fptosi", out.select(out.binary("fcmp ogt", floor, i32.highest), i32.lowest, floor), "i32")


def _float(warp: WarpState, name: str, args: Sequence[Reg], scalar: Scalar, result: Scalar) -> Reg:
    out, a, b = warp.out, args[0], args[-1]
    # `reassoc` is never set, because the maths library's range reductions rely on the order of their sums.
    flags = "contract arcp afn" if warp.kernel.settings.fast_math else "contract"
    match name:
        case "add" | "sub" | "mul" | "div":
            return out.binary(f"f{name} {flags}", a, b)
        case "strict_add" | "strict_sub" | "strict_mul" | "strict_div":
            return out.binary(f"f{name.removeprefix('strict_')}", a, b)
        case "rsqrt":
            return rsqrt(warp, a)
        case "neg":
            return out.op(a.type, "fneg ", a)
        case "min" | "max":
            # Only `b` needs a test for NaN, so `top = max(top, x)` in a loop has a dependency chain of one instruction.
            # We select a constant NaN and not `b`, or LLVM would merge the two selects and no longer use that
            # instruction.
            picked = out.select(out.binary("fcmp olt" if name == "min" else "fcmp ogt", b, a), b, a)
            return out.select(out.binary("fcmp uno", b, 0), math.nan, picked)
        case "floordiv" | "mod":
            return _float_divmod(warp, name, a, b, scalar)
        case "isnan":
            return out.binary("fcmp uno", a, 0)
        case "isinf" | "isfinite":
            return out.binary("fcmp oeq" if name == "isinf" else "fcmp olt", out.call(a.type, "llvm.fabs", a), math.inf)
        case "signbit":
            return out.binary("icmp slt", out.cast("bitcast", a, f"i{scalar.bits}"), 0)
        case "ilogb":
            exponent = _libm(warp, name, args, scalar, "i32")
            return out.select(out.binary("fcmp ueq", a, 0), i32.lowest, exponent)
    if name in COMPARISONS:
        return out.binary("fcmp une" if name == "ne" else f"fcmp o{name}", a, b)
    if name in ("fmin", "fmax") and (extreme := by_range_instruction(warp, name, a, b)):
        return extreme
    if name in _FLOAT_INTRINSICS:
        return out.call(a.type, f"llvm.{_FLOAT_INTRINSICS[name]}", *args)
    if name in _DOUBLE_ONLY and scalar is f32:
        return out.cast("fptrunc", _libm(warp, name, [out.cast("fpext", a, "double")], None, "double"), "float")
    return _libm(warp, name, args, scalar, element_of(result))


def _float_divmod(warp: WarpState, name: str, a: Reg, b: Reg, scalar: Scalar) -> Reg:
    """Python's `//` or `%` for floats: the remainder has the sign of the divisor."""
    out = warp.out
    rest = _libm(warp, "fmod", (a, b), scalar, a.type.element)
    signs_differ = out.binary("xor", out.binary("fcmp olt", b, 0), out.binary("fcmp olt", rest, 0))
    adjusts = out.binary("and", out.binary("fcmp une", rest, 0), signs_differ)
    if name == "mod":
        rest = out.select(out.binary("fcmp oeq", rest, 0), out.call(a.type, "llvm.copysign", rest, b), rest)
        return out.select(adjusts, out.binary("fadd", rest, b), rest)
    ratio = out.binary("fdiv", a, b)
    near = out.binary("fdiv", out.binary("fsub", a, rest), b)
    near = out.select(adjusts, out.binary("fsub", near, 1), near)
    floor = out.call(a.type, "llvm.floor", near)
    rounds_up = out.binary("fcmp ogt", out.binary("fsub", near, floor), 0.5)
    whole = out.select(rounds_up, out.binary("fadd", floor, 1), floor)
    whole = out.select(out.binary("fcmp oeq", near, 0), out.call(a.type, "llvm.copysign", near, ratio), whole)
    return out.select(out.binary("fcmp oeq", b, 0), ratio, whole)


def _libm(warp: WarpState, name: str, args: Sequence[Reg], scalar: Scalar | None, element: str) -> Reg:
    """Calls the C library, once for each active lane."""
    out, function = warp.out, name + "f" * (scalar is f32)
    parameters = ", ".join(arg.type.element for arg in args)
    out.declarations.add(f"declare {element} @{function}({parameters}) nounwind willreturn nobuiltin memory(none)")
    if not args[0].type.lanes:
        return out.call(Type(element), function, *args)
    inputs, results = [out.temporary(arg) for arg in args], out.temporary(zero(args[0].type.of(element)))
    with out.for_each_lane(warp.mask.reg) as lane:
        value = out.call(Type(element), function, *(out.get(out.lane_of(held, lane)) for held in inputs))
        out.put(out.lane_of(results, lane), value)
    return out.get(results)
