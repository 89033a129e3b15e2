"""`lw.dot`, `lw.inv` and the rest of `numpy.linalg`: checks their arguments, and inlines `library/linalg.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lanewise.frontend.python.builtins.maths import call_intrinsic
from lanewise.frontend.python.builtins.small_arrays import eye
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Literal, Number, Numeric, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.complex_numbers import parts_of
from lanewise.frontend.python.numbers.conversions import common_number, constant_int, emit_as, python_float
from lanewise.frontend.python.types.small.arrays import (
    ComplexArray,
    KernelArray,
    RegisterArray,
    SmallArray,
    elements_of,
    elementwise,
    from_elements,
    matmul,
    new_array,
)
from lanewise.ir.types import Scalar, f64
from lanewise.ir.values import Value
from lanewise.language.library import library_helper

RANKS = {"cross": (1, 1), "trace": (2,), "det": (2,), "inv": (2,), "solve": (2, 2), "cholesky": (2,), "svd": (2,)}
"""The axes that each function works on. Any before those are a stack, over which it is repeated."""
_SWEEPS = {32: 4, 64: 5}
"""Jacobi's method converges quadratically. These sweeps are enough for a float of that many bits."""


def from_library(cx: TypingContext, name: str, *args: FrontValue) -> FrontValue:
    return cx.call(Static(library_helper("linalg", name)), args)


def _copy(cx: TypingContext, function: str, value: FrontValue, ranks: range = range(1, 33)) -> RegisterArray:
    copy = from_elements(cx, elements_of(cx, value)) if isinstance(value, KernelArray | Tuple) else None
    if not isinstance(copy, RegisterArray):
        raise cx.refuse("type-mismatch", f"`lw.{function}` takes an array, not {value.describe()}")
    if len(copy.shape) not in ranks:
        wanted = "a matrix" if ranks[0] == 2 else "a vector" if len(ranks) == 1 else "a vector or a matrix"
        raise cx.refuse("size-mismatch", f"`lw.{function}` takes {wanted}, not an array of shape {copy.extents(cx)}")
    return copy


def _as_floats(cx: TypingContext, *arrays: RegisterArray) -> list[RegisterArray]:
    """In one float type. As in NumPy, that is `f64` for integers."""
    like = common_number(cx, [_real_example(array) for array in arrays])
    like = (
        Number(Value(like.type.computed), adapts=like.adapts) if like.is_float else python_float(Value(cx.python_float))
    )

    def converted(array: RegisterArray) -> RegisterArray:
        items = [number(item) for item in array.elements(cx).flat]
        return new_array(cx, items, array.extents(cx))

    def number(item: FrontValue) -> FrontValue:
        parts = [Number(emit_as(cx, part, like.type), adapts=like.adapts) for part in parts_of(item)[: 1 + is_complex]]
        return ComplexValue.of(*parts) if is_complex else parts[0]

    is_complex = any(isinstance(array, ComplexArray) for array in arrays)
    return list(map(converted, arrays))


def _real_example(array: KernelArray) -> Numeric:
    if isinstance(array, ComplexArray):
        return _real_example(array.real)
    assert isinstance(array, SmallArray)
    return array.storage.like


def _real(cx: TypingContext, function: str, a: RegisterArray) -> RegisterArray:
    if isinstance(a, ComplexArray):
        raise cx.refuse("unsupported", f"`lw.{function}` takes a real matrix, not a complex one")
    return a


def _square(cx: TypingContext, function: str, a: RegisterArray) -> int:
    rows, columns = a.extents(cx)
    if rows != columns:
        raise cx.refuse("size-mismatch", f"`lw.{function}` takes a square matrix, not one of shape {(rows, columns)}")
    return rows


def _over_stack(function: str, one: Implementation, cx: TypingContext, *args: FrontValue) -> FrontValue:
    ranks = core_ranks(function, [len(_copy(cx, function, arg).shape) for arg in args])
    arrays = [_copy(cx, function, arg, range(rank, 33)) for arg, rank in zip(args, ranks, strict=True)]
    if any(0 in array.extents(cx) for array in arrays):
        raise cx.refuse("size-mismatch", f"`lw.{function}` takes no empty array")
    stacks = [array.extents(cx)[:-rank] for array, rank in zip(arrays, ranks, strict=True)]
    if not (deepest := max(map(len, stacks))):
        return one(cx, *arrays)
    lengths = {stack[0] for stack in stacks if len(stack) == deepest}
    if len(lengths - {1}) > 1:
        raise cx.refuse("size-mismatch", f"`lw.{function}` is given stacks of shapes {stacks[0]} and {stacks[1]}")
    results = []
    for at in range(max(lengths)):
        parts = [
            a.item(cx, Literal(at % s[0])) if len(s) == deepest else a for a, s in zip(arrays, stacks, strict=True)
        ]
        results.append(_over_stack(function, one, cx, *parts))

    def stacked(items: Sequence[FrontValue]) -> FrontValue:
        return from_elements(cx, elements_of(cx, Tuple(tuple(items))))

    if isinstance(first := results[0], Tuple):
        return Tuple(tuple(map(stacked, zip(*(result.parts for result in results), strict=True))), names=first.names)
    return stacked(results)


def core_ranks(function: str, given: Sequence[int]) -> tuple[int, ...]:
    """As in NumPy 2, the right side of `solve` is a vector only if it has one axis."""
    return (2, 1) if function == "solve" and given[-1] == 1 else RANKS[function]


def _cross(cx: TypingContext, a: RegisterArray, b: RegisterArray) -> FrontValue:
    if (lengths := (*a.extents(cx), *b.extents(cx))) != (3, 3):
        help = "in the plane, write `a[0] * b[1] - a[1] * b[0]`" if lengths == (2, 2) else ""
        message = f"`lw.cross` takes vectors of length 3, not of lengths {lengths[0]} and {lengths[1]}"
        raise cx.refuse("size-mismatch", message, help)
    return from_library(cx, "cross", a, b)


def _det(cx: TypingContext, a: RegisterArray) -> FrontValue:
    _square(cx, "det", a)
    matrix, one = _as_floats(cx, a, new_array(cx, [Literal(1.0)], (1,)))
    return from_library(cx, "det", matrix, one.item(cx, Literal(0)))


def _cholesky(cx: TypingContext, a: RegisterArray) -> FrontValue:
    _square(cx, "cholesky", a)
    return from_library(cx, "cholesky", *_as_floats(cx, _real(cx, "cholesky", a)))


def _inv(cx: TypingContext, a: RegisterArray) -> FrontValue:
    return _solve(cx, a, _copy(cx, "inv", eye(cx, Literal(_square(cx, "inv", a)))))


def _solve(cx: TypingContext, a: RegisterArray, b: RegisterArray) -> FrontValue:
    if _square(cx, "solve", a) != b.extents(cx)[0]:
        message = f"`lw.solve` is given a matrix of shape {a.extents(cx)}, but a right side of shape {b.extents(cx)}"
        raise cx.refuse("size-mismatch", message)
    return from_library(cx, "solve", *_as_floats(cx, a, b))


def _svd(cx: TypingContext, a: RegisterArray) -> FrontValue:
    if a.extents(cx) not in ((2, 2), (3, 3)):
        raise cx.refuse("size-mismatch", f"`lw.svd` takes a 2x2 or a 3x3 matrix, not one of shape {a.extents(cx)}")
    (matrix,) = _as_floats(cx, _real(cx, "svd", a))
    scalar = matrix.element or cx.python_float
    assert isinstance(scalar, Scalar)
    tiny = Literal(float(np.finfo(np.float64 if scalar is f64 else np.float32).tiny))
    if a.extents(cx) == (2, 2):
        factors = from_library(cx, "svd2", matrix, tiny)
    else:
        factors = from_library(cx, "svd3", matrix, tiny, Literal(_SWEEPS[scalar.bits]))
    return Tuple(factors.parts, names=("U", "S", "Vh"))


def _is_long_vector(cx: TypingContext, value: FrontValue) -> bool:
    if not isinstance(value, KernelArray) or len(value.shape) != 1:
        return False
    return (length := poly_of(cx, value.shape[0]).constant) is None or length > MAX_SMALL_ELEMENTS


def _dot(cx: TypingContext, a: FrontValue, b: FrontValue) -> FrontValue:
    if isinstance(a, Numeric | ComplexValue) or isinstance(b, Numeric | ComplexValue):
        return elementwise(cx, partial(apply, cx, "mul"), a, b)
    if isinstance(a, KernelArray) and isinstance(b, KernelArray) and len(a.shape) == len(b.shape) == 1:
        left, right = poly_of(cx, a.shape[0]), poly_of(cx, b.shape[0])
        if not equal_sizes(cx, left, right):
            message = f"`lw.dot` needs vectors of one length, not `{show_size(left)}` and `{show_size(right)}`"
            raise cx.refuse("size-mismatch", message)
        if _is_long_vector(cx, a):
            return from_library(cx, "dot_by_loop", a, b)
    return matmul(cx, _copy(cx, "dot", a, range(1, 3)), _copy(cx, "dot", b, range(1, 3)))


def _outer(cx: TypingContext, a: FrontValue, b: FrontValue) -> FrontValue:
    return from_library(cx, "outer", _copy(cx, "outer", a, range(1, 2)), _copy(cx, "outer", b, range(1, 2)))


def norm_order(cx: TypingContext, order: FrontValue, rank: int) -> Literal:
    if order == NONE:
        return Literal(2)
    if not (isinstance(order, Literal) and order.value in (1, 2, math.inf) and rank == 1):
        raise cx.refuse("unsupported", "`ord` of `lw.norm` can only be 1, 2 or `math.inf`, and only for a vector")
    return order


def norm_axis(cx: TypingContext, axis: FrontValue, rank: int) -> int:
    if not -rank <= (known := constant_int(cx, axis, "`axis`")) < rank:
        raise cx.refuse("size-mismatch", f"a {rank}-dimensional array has no axis {known}")
    return known % rank


def _norm(cx: TypingContext, x: FrontValue, ord: FrontValue = NONE, axis: FrontValue = NONE) -> FrontValue:
    if _is_long_vector(cx, x) and norm_order(cx, ord, 1).value == 2 and axis == NONE:
        if isinstance(x, KernelArray) and isinstance(x.element, Scalar) and x.element.is_float:
            return call_intrinsic("sqrt", cx, _dot(cx, x, x))
    (array,) = _as_floats(cx, _copy(cx, "norm", x))
    if isinstance(array, ComplexArray):
        return _norm(cx, apply(cx, "abs", array), ord, axis)
    rank = len(array.shape)
    if axis != NONE and 0 in array.extents(cx):
        raise cx.refuse("size-mismatch", "`lw.norm` takes no empty array with `axis`")
    if axis == NONE:
        return from_library(cx, "norm", array, norm_order(cx, ord, rank))
    moved = np.moveaxis(array.elements(cx), norm_axis(cx, axis, rank), -1)
    norms = [_norm(cx, from_elements(cx, row), ord) for row in moved.reshape(-1, moved.shape[-1])]
    return from_elements(cx, elements_of(cx, Tuple(tuple(norms))).reshape(moved.shape[:-1]))


def _unary(function: str, one: Callable[[TypingContext, RegisterArray], FrontValue]) -> Implementation:
    return lambda cx, a: _over_stack(function, one, cx, a)


LINEAR_ALGEBRA: dict[str, Implementation] = {
    "dot": _dot,
    "outer": _outer,
    "norm": _norm,
    "cross": lambda cx, a, b: _over_stack("cross", _cross, cx, a, b),
    "solve": lambda cx, a, b: _over_stack("solve", _solve, cx, a, b),
    "trace": _unary("trace", lambda cx, a: from_library(cx, "trace", a)),
    "det": _unary("det", _det),
    "cholesky": _unary("cholesky", _cholesky),
    "inv": _unary("inv", _inv),
    "svd": _unary("svd", _svd),
}
