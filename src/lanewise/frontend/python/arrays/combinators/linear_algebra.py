"""Linear algebra in array functions. Small operands are read into registers, and computed with as in a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.arrays.combinators.folds import along_axis
from lanewise.frontend.python.arrays.combinators.maps import elementwise
from lanewise.frontend.python.arrays.combinators.views import transpose, unzip
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import are_equal, demand_equal, mismatch, shown
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.builtins.linear_algebra import (
    LINEAR_ALGEBRA,
    RANKS,
    core_ranks,
    from_library,
    norm_axis,
    norm_order,
)
from lanewise.frontend.python.builtins.maths import call_intrinsic
from lanewise.frontend.python.builtins.small_arrays import eye
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Literal, Numeric, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.conversions import common_number, emit_as, integer
from lanewise.frontend.python.types.small.arrays import (
    Elements,
    RegisterArray,
    elements_of,
    from_elements,
    matmul,
    objects,
)
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand

_MAX_AXIS_TO_DIFFERENTIATE = 4
"""The derivative of a product in registers has code for each element, so a larger one stays a loop."""


def _small_shape(cx: ArrayContext, lengths: Sequence[Operand]) -> list[int] | None:
    extents = [poly_of(cx, length).constant or 0 for length in lengths]
    return extents if 0 < math.prod(extents) <= MAX_SMALL_ELEMENTS else None


def _are_small(cx: ArrayContext, *values: FrontValue) -> bool:
    return all(_small_shape(cx, value.shape) for value in values if isinstance(value, ArrayValue))


def _rank(value: FrontValue) -> int:
    return len(value.shape) if isinstance(value, ArrayValue | RegisterArray) else 0


def in_registers(cx: ArrayContext, value: FrontValue, function: str) -> FrontValue:
    if not isinstance(value, ArrayValue):
        return value
    if (extents := _small_shape(cx, value.shape)) is None:
        message = f"{function} takes a constant shape of 1 to {MAX_SMALL_ELEMENTS} elements, not "
        sizes = ", ".join(shown(cx, length) for length in value.shape)
        raise cx.refuse("unsupported", message + sizes, "write numbers for those sizes, or name them in `specialize=`")
    if isinstance(value.innermost, Tuple):
        raise cx.refuse("type-mismatch", f"{function} takes an array of numbers, not {value.describe()}")
    rows = [in_registers(cx, value.get(Constant(i64, at)), function) for at in range(extents[0])]
    return from_elements(cx, elements_of(cx, Tuple(tuple(rows))))


def as_whole_arrays(cx: ArrayContext, value: FrontValue) -> FrontValue:
    if isinstance(value, Tuple):
        return replace(value, items=tuple(as_whole_arrays(cx, item) for item in value.items))
    return _chosen_from(cx, value.elements(cx), ()) if isinstance(value, RegisterArray) else value


def _chosen_from(cx: ArrayContext, elements: Elements, indices: tuple[Operand, ...]) -> FrontValue:
    if len(indices) < elements.ndim:
        length = Constant(i64, elements.shape[len(indices)])
        return tabulate(cx, length, lambda i: _chosen_from(cx, elements, (*indices, i)), from_registers=True)
    if isinstance(elements.flat[0], ComplexValue):
        parts = (objects([item.parts[k] for item in elements.flat], elements.shape) for k in (0, 1))
        return ComplexValue.of(*(_chosen_from(cx, part, indices) for part in parts))
    like = replace(common_number(cx, list(elements.flat)), index_bound=None)

    def among(part: Elements, axis: int) -> Operand:
        if axis == elements.ndim:
            return emit_as(cx, part.item(), like.type)
        if isinstance(index := indices[axis], Constant):
            return among(part[min(max(int(index.value), 0), len(part) - 1), ...], axis + 1)
        chosen = among(part[0, ...], axis + 1)
        for at in range(1, len(part)):
            chosen = cx.prim("select", cx.prim("eq", index, at), among(part[at, ...], axis + 1), chosen)
        return chosen

    return replace(like, operand=among(elements, 0))


def _as_in_a_kernel(cx: ArrayContext, function: Implementation, name: str, *args: FrontValue) -> FrontValue:
    given = [in_registers(cx, arg, name) for arg in args]
    with cx.overriding(computes_in_registers=True):
        result = function(cx, *given)
    return as_whole_arrays(cx, result)


def _mapped(
    cx: ArrayContext, what: str, one: Implementation, args: Sequence[FrontValue], depths: Sequence[int]
) -> FrontValue:
    """Calls `one` for each index of the first axis of the arguments that have the most axes to spare."""
    stacks = {k: arg for k, arg in enumerate(args) if depths[k] == max(depths) and isinstance(arg, ArrayValue)}
    demand_equal(cx, what, *stacks.values())
    length = next(iter(stacks.values())).length
    return tabulate(
        cx, length, lambda i: one(cx, *(stacks[k].get(i) if k in stacks else arg for k, arg in enumerate(args)))
    )


def _over_stack(name: str, cx: ArrayContext, *args: FrontValue) -> FrontValue:
    if len(args) != len(RANKS[name]):
        return Builtin(f"lw.{name}", LINEAR_ALGEBRA[name]).call(cx, args, {})
    depths = [_rank(arg) - rank for arg, rank in zip(args, core_ranks(name, list(map(_rank, args))), strict=True)]
    if max(depths) > 0 and min(depths) >= 0 and all(isinstance(arg, ArrayValue) for arg in args):
        if name != "svd":
            return _mapped(cx, f"`lw.{name}`", partial(_over_stack, name), args, depths)
        if depths == [1]:
            return replace(unzip(cx, _mapped(cx, "", partial(_over_stack, name), args, depths)), names=("U", "S", "Vh"))
    if name == "trace" and depths == [0] and not _are_small(cx, *args):
        return from_library(cx, "large_trace", *args)
    return _as_in_a_kernel(cx, LINEAR_ALGEBRA[name], f"`lw.{name}`", *args)


def product(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    """`a @ b`."""
    a, b = as_whole_arrays(cx, a), as_whole_arrays(cx, b)
    if not isinstance(a, ArrayValue) or not isinstance(b, ArrayValue):
        raise cx.refuse("type-mismatch", f"`@` works on two arrays, not on {a.describe()} and {b.describe()}")
    if max(depths := [_rank(a) - 2, _rank(b) - 2]) > 0:
        return _mapped(cx, "`@`", product, [a, b], depths)
    if not are_equal(cx, inner := a.shape[-1], b.length):
        message = (
            f"a matrix product needs rows as long as the columns, not {shown(cx, inner)} and {shown(cx, b.length)}"
        )
        raise mismatch(cx, message, inner, b.length)
    if cx.derivative_order and any(
        (poly_of(cx, it).constant or 0) > _MAX_AXIS_TO_DIFFERENTIATE for it in (*a.shape, *b.shape)
    ):
        return from_library(cx, "large_matmul", a, b)
    if _are_small(cx, a, b) and _small_shape(cx, [*a.shape[:-1], *b.shape[1:]]) is not None:
        if isinstance(a.innermost, Numeric) and isinstance(b.innermost, Numeric):
            return _as_in_a_kernel(cx, matmul, "`@`", a, b)
    if _rank(a) == 2 and _are_small(cx, b):
        return tabulate(cx, a.length, lambda i: product(cx, a.get(i), b))
    return from_library(cx, "large_matmul", a, b)


def _dot(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    if isinstance(a, Numeric) or isinstance(b, Numeric):
        return apply(cx, "mul", a, b)
    if max(_rank(a), _rank(b)) > 2:
        raise cx.refuse("size-mismatch", "`lw.dot` takes vectors and matrices", "`@` takes stacks of matrices")
    return product(cx, a, b)


def _outer(cx: ArrayContext, a: FrontValue, b: FrontValue) -> FrontValue:
    if (_rank(a), _rank(b)) != (1, 1):
        raise cx.refuse("size-mismatch", f"`lw.outer` takes two vectors, not {a.describe()} and {b.describe()}")
    return from_library(cx, "large_outer", as_whole_arrays(cx, a), as_whole_arrays(cx, b))


def _norm(cx: ArrayContext, x: FrontValue, ord: FrontValue = NONE, axis: FrontValue = NONE) -> FrontValue:
    if not isinstance(x, ArrayValue) or _are_small(cx, x):
        return _as_in_a_kernel(cx, LINEAR_ALGEBRA["norm"], "`lw.norm`", x, ord, axis)
    rank = len(x.shape)
    if axis != NONE and (along := norm_axis(cx, axis, rank)) + rank > 1:
        rows = x if along else transpose(cx, x)
        return tabulate(cx, rows.length, lambda i: _norm(cx, rows.get(i), ord, Literal(max(along - 1, 0))))
    order = norm_order(cx, ord, rank).value
    x = ArrayValue.of(apply(cx, "abs", x)) if isinstance(x.innermost, ComplexValue) else x
    floats = x if getattr(x.innermost, "is_float", True) else apply(cx, "mul", x, Literal(1.0))
    total = elementwise(cx, lambda v: apply(cx, "mul", v, v) if order == 2 else apply(cx, "abs", v), [floats], "")
    for _ in range(rank):
        total = along_axis("max" if order == math.inf else "sum", cx, total, Literal(-1))
    return call_intrinsic("sqrt", cx, total) if order == 2 else total


def _eye(cx: ArrayContext, N: FrontValue, M: FrontValue = NONE, *, dtype: FrontValue = NONE) -> FrontValue:
    sizes = [integer(cx, size, "the size of `lw.eye`") for size in (N, N if M == NONE else M)]
    if _small_shape(cx, [emit_as(cx, size, i64) for size in sizes]):
        return as_whole_arrays(cx, eye(cx, N, M, dtype=dtype))
    return from_library(cx, "large_eye", *sizes, dtype if dtype != NONE else Builtin("float", lambda cx, v: v))


LINEAR_COMBINATORS: dict[str, Implementation] = {
    **{name: partial(_over_stack, name) for name in RANKS},
    "dot": _dot,
    "outer": _outer,
    "norm": _norm,
    "eye": _eye,
}
