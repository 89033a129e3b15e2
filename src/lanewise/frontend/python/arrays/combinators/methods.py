"""NumPy's methods of an array, so that a helper for a kernel's small arrays also works in an array function."""

from __future__ import annotations

from functools import partial, reduce

from lanewise.frontend.python.arrays.combinators.folds import along_axis
from lanewise.frontend.python.arrays.combinators.maps import elementwise
from lanewise.frontend.python.arrays.combinators.shapes import reshape
from lanewise.frontend.python.arrays.combinators.views import flatten
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.builtins.small_arrays import astype
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.values import NONE, FrontValue, Number
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.conversions import constant_int, natural
from lanewise.ir.types import i64
from lanewise.ir.values import FALSE, Constant

_NO = Number(FALSE)


def size_of(cx: ArrayContext, array: ArrayValue) -> FrontValue:
    return natural(reduce(partial(cx.prim, "mul"), array.shape))


def reduction(
    name: str, cx: ArrayContext, x: FrontValue, axis: FrontValue = NONE, *, keepdims: FrontValue = _NO
) -> FrontValue:
    """`lw.sum(x, ...)` or `x.sum(...)`, and their like."""
    result = along_axis("sum" if name == "mean" else name, cx, x, axis)
    array = ArrayValue.of(x)
    rank = len(array.shape)
    axes = range(rank) if axis == NONE else [int(constant_int(cx, axis, "`axis`")) % rank]
    if name == "mean":
        result = apply(cx, "div", result, size_of(cx, array) if axis == NONE else natural(array.shape[axes[0]]))
    for each in axes if constant_int(cx, keepdims, "`keepdims`") else ():
        result = _with_new_axis(cx, result, each)
    return result


def _with_new_axis(cx: ArrayContext, value: FrontValue, axis: int) -> ArrayValue:
    if not axis:
        return tabulate(cx, Constant(i64, 1), lambda _: value)
    array = ArrayValue.of(value)
    return tabulate(cx, array.length, lambda i: _with_new_axis(cx, array.get(i), axis - 1))


def _copy(cx: ArrayContext, array: ArrayValue) -> ArrayValue:
    return ArrayValue.of(elementwise(cx, lambda each: each, [array], "`copy`"))


def _flatten(cx: ArrayContext, array: ArrayValue) -> ArrayValue:
    return _flatten(cx, flatten(cx, array)) if len(array.shape) > 1 else _copy(cx, array)


def _astype(cx: ArrayContext, array: ArrayValue, dtype: FrontValue) -> FrontValue:
    return elementwise(cx, lambda each: astype(cx, each, dtype), [array], "`astype`")


def _clip(cx: ArrayContext, array: ArrayValue, min: FrontValue = NONE, max: FrontValue = NONE) -> FrontValue:
    result: FrontValue = _copy(cx, array)
    for op, bound in (("max", min), ("min", max)):
        if bound != NONE:
            result = elementwise(cx, partial(apply, cx, op), [result, bound], "`clip`")
    return result


METHODS: dict[str, Implementation] = {
    **{name: partial(reduction, name) for name in "sum mean min max argmin argmax any all".split()},
    "copy": _copy,
    "flatten": _flatten,
    "reshape": reshape,
    "astype": _astype,
    "clip": _clip,
}
