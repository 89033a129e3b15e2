"""NumPy's functions and methods for the small arrays of a kernel: making them, reducing them and reshaping them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from lanewise.frontend.python.builtins.memory import type_argument
from lanewise.frontend.python.builtins.reinterpret import view
from lanewise.frontend.python.builtins.reshape import reshape
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Numeric, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.numbers.complex_numbers import call_complex, construct
from lanewise.frontend.python.numbers.conversions import constant_int, converted, emit_as, numeric
from lanewise.frontend.python.types.fragments import Fragment, has_fragment, on_elements
from lanewise.frontend.python.types.joins import choose
from lanewise.frontend.python.types.small.arrays import (
    ComplexArray,
    KernelArray,
    Shape,
    SmallArray,
    elements_of,
    elementwise,
    from_elements,
    objects,
    within_limit,
)
from lanewise.ir.types import Complex, Record, Scalar, i64
from lanewise.ir.values import FALSE, TRUE

_NO = Number(FALSE)
_EQUIVALENTS = {
    **{name: f"lw.{name}(a, b)" for name in ("dot", "cross", "outer")},
    **{name: f"lw.{name}(a)" for name in ("norm", "trace", "det", "inv")},
    **{name: f"a[{axis}]" for axis, name in enumerate("xyzw")},
    "determinant": "lw.det(a)",
    "inverse": "lw.inv(a)",
    "norm_sqr": "lw.dot(a, a)",
    "normalized": "a / lw.norm(a)",
    "outer_product": "lw.outer(a, b)",
    "cast": "a.astype(f32)",
    "append": "lw.concat(a, [x])",
    "fill": "a[:] = value",
    "ravel": "a.flatten()",
}
"""For the attributes that an array has in NumPy, Taichi or Warp."""


def _integers(cx: TypingContext, given: Sequence[FrontValue], role: str) -> Shape:
    parts = given[0].items if len(given) == 1 and isinstance(given[0], Tuple) else given
    return tuple(int(constant_int(cx, part, role)) for part in parts)


def astype(cx: TypingContext, a: FrontValue, dtype: FrontValue) -> FrontValue:
    to = type_argument(cx, dtype, "`dtype`")
    if isinstance(to, Complex):
        return elementwise(cx, partial(construct, to, cx), a)
    if not isinstance(to, Scalar):
        raise cx.refuse("type-mismatch", f"an array that a thread computes with holds numbers, not `{to}`")
    return elementwise(cx, partial(convert, cx, to), a)


def convert(cx: TypingContext, to: Scalar, x: FrontValue) -> FrontValue:
    """`f32(x)` and the like."""
    if isinstance(x, KernelArray):
        return elementwise(cx, partial(convert, cx, to), x)
    if isinstance(x, Fragment):
        return on_elements(cx, partial(convert, cx, to), x)
    return Number(truth(cx, x)) if to.kind == "boolean" else converted(cx, numeric(cx, x, f"`{to}(...)`"), to)


def zeros(cx: TypingContext, shape: FrontValue, dtype: FrontValue = NONE) -> FrontValue:
    if dtype != NONE and isinstance(dtype, Numeric):
        raise cx.refuse("type-mismatch", "`lw.zeros` takes a shape and a type", "write `lw.zeros((3, 3), f32)`")
    extents = within_limit(cx, _integers(cx, [shape], "the shape of `lw.zeros`"))
    zero = Literal(0.0) if dtype == NONE else astype(cx, Literal(0), dtype)
    return from_elements(cx, objects([zero] * math.prod(extents), extents))


def eye(cx: TypingContext, N: FrontValue, M: FrontValue = NONE, *, dtype: FrontValue = NONE) -> FrontValue:
    if M != NONE and not isinstance(M, Numeric):
        raise cx.refuse("type-mismatch", "the second argument of `lw.eye` is a size", "write `lw.eye(3, dtype=f32)`")
    shape = within_limit(cx, _integers(cx, [N, N if M == NONE else M], "the size of `lw.eye`"))
    matrix = SmallArray.of(cx, [Literal(float(row == column)) for row, column in np.ndindex(shape)], shape)
    return matrix if dtype == NONE else astype(cx, matrix, dtype)


def _sum(cx: TypingContext, items: Sequence[Numeric], op: str = "add") -> FrontValue:
    # As in NumPy, booleans and narrow integers are added, or multiplied, in 64 bits.
    first = items[0]
    if isinstance(first, Number) and first.is_typed and not first.is_float and first.type.bits < 64:
        items = [Number(emit_as(cx, item, i64), item.is_natural, narrows=True) for item in items]
    return _fold(op, cx, items)


def _fold(op: str, cx: TypingContext, items: Sequence[FrontValue]) -> FrontValue:
    return reduce(partial(apply, cx, op), items)


def _vote(op: str, cx: TypingContext, items: Sequence[Numeric]) -> FrontValue:
    return Number(cx.fold(op, *(truth(cx, item) for item in items)))


def _position(better: str, cx: TypingContext, items: Sequence[Numeric]) -> FrontValue:
    """As in NumPy, the first of equals wins, and a NaN beats any number."""
    best: FrontValue = Tuple((items[0], Literal(0)))
    for position, item in enumerate(items[1:], 1):
        so_far = best.parts[0]
        is_nan, is_open = truth(cx, apply(cx, "ne", item, item)), truth(cx, apply(cx, "eq", so_far, so_far))
        wins = cx.prim("or", truth(cx, apply(cx, better, item, so_far)), cx.prim("and", is_nan, is_open))
        best = choose(cx, wins, Tuple((item, Literal(position))), best)
    return Number(emit_as(cx, numeric(cx, best.parts[1], ""), i64), True, (0, len(items) - 1))


_FOLDS: dict[str, Implementation] = {
    "sum": _sum,
    "prod": partial(_sum, op="mul"),
    "min": partial(_fold, "min"),
    "max": partial(_fold, "max"),
    "any": partial(_vote, "or"),
    "all": partial(_vote, "and"),
    "argmin": partial(_position, "lt"),
    "argmax": partial(_position, "gt"),
    "mean": lambda cx, items: apply(cx, "div", _sum(cx, items), Literal(len(items))),
}


_OF_NOTHING = {"sum": Literal(0), "prod": Literal(1), "any": _NO, "all": Number(TRUE)}


def reduction(
    name: str, cx: TypingContext, a: FrontValue, axis: FrontValue = NONE, *, keepdims: FrontValue = _NO
) -> FrontValue:
    is_pair = isinstance(axis, KernelArray) or (isinstance(axis, Numeric) and axis.is_float)
    if not isinstance(a, KernelArray | Tuple) or is_pair:
        help = f"`{name}(a, b)` chooses between two numbers or arrays" if name in ("min", "max") else ""
        fault = "reduces one array, along an axis" if is_pair else f"takes an array, not {a.describe()}"
        raise cx.refuse("type-mismatch", f"`lw.{name}` {fault}", help)
    whole = from_elements(cx, elements_of(cx, a))
    assert isinstance(whole, KernelArray)
    elements, rank = whole.elements(cx), len(whole.shape)
    axes = tuple(range(rank)) if axis == NONE else _integers(cx, [axis], "`axis`")
    if not all(-rank <= each < rank for each in axes) or len({each % rank for each in axes}) < len(axes):
        raise cx.refuse("size-mismatch", f"{a.describe()} has no axis {', '.join(map(str, axes))}")
    moved = np.moveaxis(elements, axes, range(-len(axes), 0))
    shape = moved.shape[: rank - len(axes)]
    count = math.prod(moved.shape[len(shape) :])
    if not count and name not in _OF_NOTHING:
        raise cx.refuse("out-of-bounds", f"this takes the {name} of an empty array")
    rows = moved.reshape(math.prod(shape), count)
    folded = objects([_FOLDS[name](cx, list(row)) if count else _OF_NOTHING[name] for row in rows], shape)
    return from_elements(cx, np.expand_dims(folded, axes) if constant_int(cx, keepdims, "`keepdims`") else folded)


def where(cx: TypingContext, condition: FrontValue, x: FrontValue, y: FrontValue) -> FrontValue:
    each = on_elements if has_fragment(condition, x, y) else elementwise
    return each(cx, lambda c, a, b: choose(cx, truth(cx, c), a, b), condition, x, y)


def _concat(cx: TypingContext, x: FrontValue, y: FrontValue, *others: FrontValue) -> FrontValue:
    arrays = [elements_of(cx, each) for each in (x, y, *others)]
    if any(not array.ndim or array.shape[1:] != arrays[0].shape[1:] for array in arrays):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise cx.refuse("size-mismatch", f"`lw.concat` needs arrays with rows of one shape, not {shapes}")
    return from_elements(cx, np.concatenate(arrays))


def _transpose(cx: TypingContext, x: FrontValue) -> FrontValue:
    if not isinstance(x, KernelArray) or len(x.shape) < 2:
        raise cx.refuse("type-mismatch", f"`lw.transpose` needs two dimensions or more, not {x.describe()}")
    return x.transposed([1, 0, *range(2, len(x.shape))])


def _permuted(cx: TypingContext, a: KernelArray, *axes: FrontValue) -> FrontValue:
    rank = len(a.shape)
    order = [axis + rank * (axis < 0) for axis in _integers(cx, axes, "an axis")] or list(range(rank))[::-1]
    if sorted(order) != list(range(rank)):
        raise cx.refuse("size-mismatch", f"`transpose` of {a.describe()} takes each of its axes once")
    return a.transposed(order)


def _clip(cx: TypingContext, a: FrontValue, min: FrontValue = NONE, max: FrontValue = NONE) -> FrontValue:
    a = from_elements(cx, elements_of(cx, a))
    for op, bound in (("max", min), ("min", max)):
        a = a if bound == NONE else elementwise(cx, partial(apply, cx, op), a, bound)
    return a


_METHODS: dict[str, Implementation] = {
    **{name: partial(reduction, name) for name in _FOLDS},
    "copy": lambda cx, a: from_elements(cx, a.elements(cx)),
    "flatten": lambda cx, a: from_elements(cx, a.elements(cx).flatten()),
    "astype": astype,
    **dict.fromkeys(("conj", "conjugate"), lambda cx, a: elementwise(cx, partial(call_complex, cx, "conjugate"), a)),
    "reshape": reshape,
    "transpose": _permuted,
    "clip": _clip,
    "view": view,
}


def array_attribute(cx: TypingContext, array: KernelArray, name: str) -> FrontValue:
    if name in _METHODS:
        method = Builtin(name, _METHODS[name])
        return Builtin(name, lambda cx, *args, **keywords: method.call(cx, [array, *args], keywords))
    if name in ("real", "imag") and isinstance(array, ComplexArray):
        return array.parts[name == "imag"]
    if name in ("real", "imag") and not isinstance(array.element, Record):
        return array if name == "real" else zeros(cx, array.attribute(cx, "shape"), array.attribute(cx, "dtype"))
    if name in _EQUIVALENTS:
        raise cx.refuse("unsupported", f"{array.describe()} has no `{name}`", f"write `{_EQUIVALENTS[name]}`")
    return array.attribute(cx, name)


SMALL_ARRAYS: dict[str, Implementation] = {
    **{name: partial(reduction, name) for name in "sum min max argmin argmax any all".split()},
    "where": where,
    "concat": _concat,
    "transpose": _transpose,
    "eye": eye,
}
