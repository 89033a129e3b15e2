"""Calls of the intrinsic table, such as `lw.sqrt`."""

from __future__ import annotations

import math
from functools import partial

from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Numeric, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.complex_numbers import complex_operation
from lanewise.frontend.python.numbers.conversions import (
    emit_as,
    implicitly,
    integer,
    meeting_type,
    narrows,
    numeric,
    python_float,
)
from lanewise.frontend.python.types.fragments import Fragment, on_elements
from lanewise.frontend.python.types.small.arrays import elementwise, has_array
from lanewise.ir.evaluate import fold
from lanewise.ir.intrinsics import FLOATS, INTRINSICS, Intrinsic
from lanewise.ir.nodes import Formatted
from lanewise.ir.types import Scalar, boolean, f32, f64, i32, i64, u32, u64
from lanewise.ir.values import Constant, Operand, constant
from lanewise.language.struct import element_type

_F32 = Static(f32)


def call_intrinsic(name: str, cx: TypingContext, *args: FrontValue) -> FrontValue:
    intrinsic = INTRINSICS[name]
    if len(args) != len(intrinsic.params):
        raise cx.refuse("type-mismatch", f"`{name}` takes {len(intrinsic.params)} arguments, not {len(args)}")
    if name == "abs":
        return apply(cx, "abs", *args)
    if has_array(*args):
        return elementwise(cx, partial(call_intrinsic, name, cx), *args)
    if (result := complex_operation(cx, name, args)) is not None:
        return result
    for arg in args:
        if not isinstance(arg, Numeric) and (result := arg.operate(cx, name, args)) is not None:
            return result
    values = [numeric(cx, arg, f"`{name}`") for arg in args]
    generic = [value for slot, value in zip(intrinsic.params, values, strict=True) if slot == "T"]
    met = meeting_type(cx, generic)

    def operands(scalar: Scalar) -> list[Operand]:
        slots = enumerate(zip(intrinsic.params, values, strict=True))
        return [emit_as(cx, v, scalar) if slot == "T" else _fixed(cx, intrinsic, k, v, slot) for k, (slot, v) in slots]

    if intrinsic.types != FLOATS:
        for value in generic:
            integer(cx, value, f"the argument of `{name}`")
        scalar = i32 if met is boolean else (met or i64).computed
        bits = cx.prim(name, *operands(scalar))
        return Number(bits, name in ("popc", "clz", "ctz", "ffs"), narrows=bits.type is i64 and narrows(generic))
    if all(isinstance(value, Literal) for value in values):
        result_type = intrinsic.result if isinstance(intrinsic.result, Scalar) else f64
        known = fold(name, [operand for operand in operands(f64) if isinstance(operand, Constant)], result_type)
        return Literal(known.value) if intrinsic.result == "T" else Number(known)
    if met is not None and met.is_float:
        return Number(cx.prim(name, *operands(met.computed)))
    computed = cx.prim(name, *operands(cx.python_float))
    return python_float(computed) if intrinsic.result == "T" else Number(computed)


def _fixed(cx: TypingContext, intrinsic: Intrinsic, position: int, value: Numeric, slot: Scalar) -> Operand:
    """An integer argument of one type. Other types convert where that cannot change the result."""
    role = f"argument {position + 1} of `{intrinsic.name.replace('random_', 'random.').removesuffix('_f64')}`"
    whole = integer(cx, value, role)
    if isinstance(whole, Literal):
        return constant(u64, whole.value) if slot is u64 and -(1 << 63) <= whole.value < 0 else emit_as(cx, whole, slot)
    if slot is u64 or (slot is u32 and (position == 2 or whole.type.bits <= 32)):
        return cx.convert(whole.operand, slot)
    if slot is i32 and whole.type in (i64, u32):
        wide = cx.convert(whole.operand, i64)
        if intrinsic.name == "powi":
            fits = [cx.prim("ge", wide, i32.lowest), cx.prim("le", wide, i32.highest)]
            cx.check("assertion", fits, ("calls powi with ", Formatted(wide), ", which is no i32"), demanded=True)
        return cx.convert(cx.prim("max", cx.prim("min", wide, i32.highest), i32.lowest), i32)
    return implicitly(cx, whole, slot, role)


def to_whole(name: str, cx: TypingContext, x: FrontValue) -> FrontValue:
    """Python's `round`, `math.floor` and their like, which give integers."""
    if isinstance(x, Fragment):
        return on_elements(cx, partial(to_whole, name, cx), x)
    if not numeric(cx, x, f"`{name}`").is_float:
        return x
    if isinstance(x, Number) and isinstance(x.operand, Constant) and not x.is_typed:
        return Number(cx.convert(fold(name, [x.operand], x.type), i64))
    rounded = call_intrinsic(name, cx, x)
    if isinstance(rounded, Literal) and math.isfinite(rounded.value):
        return Literal(int(rounded.value))
    return Number(emit_as(cx, numeric(cx, rounded, name), i64))


def _random_float(
    name: str, cx: TypingContext, seed: FrontValue, stream: FrontValue, counter: FrontValue, dtype: FrontValue = _F32
) -> FrontValue:
    scalar = element_type(dtype.object) if isinstance(dtype, Static) else None
    if scalar is not f32 and scalar is not f64:
        raise cx.refuse("type-mismatch", f"`dtype` of `lw.random.{name}` is `f32` or `f64`, not {dtype.describe()}")
    return call_intrinsic(f"random_{name}{'_f64' * (scalar is f64)}", cx, seed, stream, counter)


_CALLED_BY_NAME = [name for name, it in INTRINSICS.items() if it.family not in ("operator", "random")]
LW_MATHS: dict[str, Implementation] = {
    **{name: partial(call_intrinsic, name) for name in _CALLED_BY_NAME},
    "random.bits": lambda cx, seed, stream, counter: call_intrinsic("random_bits", cx, seed, stream, counter),
    **{f"random.{name}": partial(_random_float, name) for name in ("uniform", "normal")},
    "sincos": lambda cx, x: Tuple((call_intrinsic("sin", cx, x), call_intrinsic("cos", cx, x))),
}
