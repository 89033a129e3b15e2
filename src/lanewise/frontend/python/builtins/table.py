"""Which Python objects compiled code can call: lanewise's stubs, a few builtins, `math` and `operator`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial, reduce

from lanewise.frontend.python.builtins import fragments
from lanewise.frontend.python.builtins.copies import COPIES
from lanewise.frontend.python.builtins.iteration import ITERATION, unpacked, unroll
from lanewise.frontend.python.builtins.linear_algebra import LINEAR_ALGEBRA
from lanewise.frontend.python.builtins.math_module import MATH_MODULE
from lanewise.frontend.python.builtins.maths import LW_MATHS, to_whole
from lanewise.frontend.python.builtins.memory import MEMORY, type_argument
from lanewise.frontend.python.builtins.messages import print_values
from lanewise.frontend.python.builtins.objects import OBJECTS
from lanewise.frontend.python.builtins.services import SERVICES
from lanewise.frontend.python.builtins.small_arrays import SMALL_ARRAYS, astype, reduction, zeros
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import call_special
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Numeric, Range, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import OPERATOR_FUNCTIONS, apply
from lanewise.frontend.python.numbers.conversions import (
    converted,
    emit_as,
    integer,
    natural,
    numeric,
    with_default_type,
)
from lanewise.frontend.python.types.fragments import Fragment, on_elements
from lanewise.frontend.python.types.small.arrays import KernelArray, elementwise
from lanewise.frontend.python.warps.groups import RAW_COLLECTIVES
from lanewise.frontend.python.warps.synchronisation import SYNCHRONISATION
from lanewise.ir.nodes import Formatted
from lanewise.ir.types import SCALARS, Scalar, boolean, i64, u64
from lanewise.language.sizes import cdiv
from lanewise.language.stubs import Stub


def _scalar_type(cx: TypingContext, value: FrontValue, function: str) -> Scalar:
    to = type_argument(cx, value, f"the second argument of `lw.{function}`")
    if not isinstance(to, Scalar):
        raise cx.refuse("type-mismatch", f"`lw.{function}` gives a scalar, not a record")
    return to


def _cast(cx: TypingContext, x: FrontValue, dtype: FrontValue) -> FrontValue:
    if isinstance(x, KernelArray):
        return astype(cx, x, dtype)
    if isinstance(x, Fragment):
        return on_elements(cx, lambda each: _cast(cx, each, dtype), x)
    return converted(cx, numeric(cx, x, "`lw.cast`"), _scalar_type(cx, dtype, "cast"))


def _bitcast(cx: TypingContext, x: FrontValue, dtype: FrontValue) -> FrontValue:
    if isinstance(x, KernelArray):
        return elementwise(cx, lambda each: _bitcast(cx, each, dtype), x)
    if isinstance(x, Fragment):
        return on_elements(cx, lambda each: _bitcast(cx, each, dtype), x)
    value, to = numeric(cx, x, "`lw.bitcast`"), _scalar_type(cx, dtype, "bitcast")
    source = with_default_type(cx, value).operand if value.is_typed else None
    if source is None:
        kind = "f" if value.is_float else "i" if isinstance(value, Literal) and value.value < 0 else "u"
        source = emit_as(cx, value, SCALARS.get(f"{kind}{to.bits}", SCALARS["f32"]))
    if source.type.bits != to.bits or boolean in (source.type, to):
        message = f"`lw.bitcast` keeps the bits, so it cannot make {to} of {source.type}"
        raise cx.refuse("type-mismatch", message, f"convert to a number type of {to.bits} bits first")
    return Number(cx.prim("bitcast", source, to=to))


def _extreme(op: str, cx: TypingContext, first: FrontValue, *others: FrontValue) -> FrontValue:
    values = (first, *others)
    if not others:
        first = _as_tuple(cx, first) if isinstance(first, KernelArray) and len(first.shape) == 1 else first
        if not isinstance(first, Tuple) or not first.items:
            raise cx.refuse("type-mismatch", f"`{op}` takes several numbers or a tuple, not {first.describe()}")
        values = first.items
    return reduce(partial(apply, cx, op), values)


def _as_tuple(cx: TypingContext, iterable: FrontValue) -> FrontValue:
    if isinstance(iterable, KernelArray):
        return unpacked(cx, iterable, iterable.extents(cx)[0])
    if not isinstance(iterable, Tuple):
        raise cx.refuse("type-mismatch", f"{iterable.describe()} cannot be made a tuple")
    return iterable


def _pythons_fold(name: str, cx: TypingContext, iterable: FrontValue) -> FrontValue:
    """Python's `sum`, `any` and `all`, which run along the first axis."""
    if name != "sum" and isinstance(iterable, KernelArray) and len(iterable.shape) > 1:
        iterable.truth(cx)
    return reduction(name, cx, iterable, Literal(0))


def _pythons_sum(cx: TypingContext, iterable: FrontValue, start: FrontValue | None = None) -> FrontValue:
    """With a `start`, it also adds records, by their own `__add__`."""
    if start is None:
        return _pythons_fold("sum", cx, iterable)
    items = iterable.parts
    if not isinstance(iterable, Tuple):
        if not isinstance(iterable, KernelArray):
            raise cx.refuse("type-mismatch", f"`sum` takes an array or a tuple, not {iterable.describe()}")
        items = tuple(iterable.item(cx, Literal(at)) for at in range(iterable.extents(cx)[0]))
    return reduce(partial(apply, cx, "add"), items, start)


def _length(cx: TypingContext, x: FrontValue) -> FrontValue:
    if isinstance(x, KernelArray):
        return natural(x.shape[0])
    if (own := call_special(cx, "len", x)) is not None:
        return own
    if not isinstance(x, Tuple):
        raise cx.refuse("type-mismatch", f"{x.describe()} has no `len`")
    return Literal(len(x.items))


def _range(
    cx: TypingContext, start: FrontValue, stop: FrontValue | None = None, step: FrontValue | None = None
) -> FrontValue:
    given = (Literal(0), start, Literal(1)) if stop is None else (start, stop, step or Literal(1))
    first, last, stride = (integer(cx, end, "an argument of `range`") for end in given)
    if isinstance(stride, Literal) and stride.value == 0:
        raise cx.refuse("type-mismatch", "the step of a `range` cannot be 0")
    cx.check("assertion", [cx.prim("ne", emit_as(cx, stride, i64), 0)], ("makes a range with a step of 0",))
    for end in (first, last, stride):
        if isinstance(end, Number) and end.type is u64:
            message = ("makes a range with ", Formatted(end.operand), ", which is no i64")
            cx.check("assertion", [cx.prim("le", end.operand, i64.highest)], message)
    return Range(first, last, stride)


def _cdiv(cx: TypingContext, a: FrontValue, b: FrontValue) -> FrontValue:
    both = [integer(cx, x, "an argument of `lw.cdiv`") for x in (a, b)]
    if isinstance(a, Literal) and isinstance(b, Literal) and b.value:
        return Literal(-(-a.value // b.value))
    if all(x.is_natural and (isinstance(x, Literal) or x.type is i64) for x in both):
        return apply(cx, "floordiv", apply(cx, "add", a, apply(cx, "sub", b, Literal(1))), b)
    # On data, adding `b - 1` first could wrap.
    return apply(cx, "add", apply(cx, "floordiv", a, b), apply(cx, "ne", apply(cx, "mod", a, b), Literal(0)))


def _operator(op: str) -> Implementation:
    if op in ("not", "neg", "abs"):
        return lambda cx, a: apply(cx, op, a)
    return lambda cx, a, b: apply(cx, op, a, b)


STUBS: dict[str, Implementation] = {
    **LW_MATHS,
    **MEMORY,
    **COPIES,
    **LINEAR_ALGEBRA,
    **SMALL_ARRAYS,
    **SYNCHRONISATION,
    **SERVICES,
    **RAW_COLLECTIVES,
    "fragment": fragments.zeros,
    "unroll": unroll,
    "cast": _cast,
    "bitcast": _bitcast,
}
_PYTHON: dict[object, Implementation] = {
    **MATH_MODULE,
    **ITERATION,
    **OBJECTS,
    **{function: _operator(op) for function, op in OPERATOR_FUNCTIONS.items()},
    abs: _operator("abs"),
    pow: _operator("pow"),
    divmod: lambda cx, a, b: Tuple((apply(cx, "floordiv", a, b), apply(cx, "mod", a, b))),
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    **{function: partial(_pythons_fold, function.__name__) for function in (any, all)},
    sum: _pythons_sum,
    len: _length,
    tuple: _as_tuple,
    range: _range,
    round: lambda cx, number: to_whole("round", cx, number),
    print: print_values,
    cdiv: _cdiv,
}


def as_pythons_own(callee: FrontValue, args: Sequence[FrontValue]) -> FrontValue:
    """`lw.min` and `lw.max` of several numbers are Python's, so a launch's expression means the same in the body."""
    if len(args) > 1 and isinstance(args[0], Numeric | Fragment) and isinstance(callee, Static):
        if isinstance(callee.object, Stub) and callee.object.name in ("min", "max"):
            return Static(min if callee.object.name == "min" else max)
    return callee


def builtin_for(target: object) -> Builtin | None:
    if isinstance(target, Stub):
        return Builtin(str(target), STUBS[target.name]) if target.name in STUBS else None
    if getattr(target, "__module__", "") == "lanewise.runtime.arrays" and getattr(target, "__name__", "") == "zeros":
        return Builtin("lw.zeros", zeros)
    if isinstance(target, Hashable) and target in _PYTHON:
        return Builtin(getattr(target, "__name__", ""), _PYTHON[target])
    return None
