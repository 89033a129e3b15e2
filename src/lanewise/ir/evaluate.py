"""What each operator means, on NumPy arrays: the reference for constant folding, analyses and `debug`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.intrinsics import STRICT
from lanewise.ir.types import Scalar, bf16, boolean
from lanewise.ir.values import Constant

Lanes: TypeAlias = NDArray[Any]


def evaluate(op: str, args: Sequence[Lanes], result: Scalar) -> Lanes:
    """`args` have their types' dtypes, at least one dimension, and shapes that broadcast."""
    with np.errstate(all="ignore"):
        if op == "convert":
            return _convert(args[0], result)
        if op == "bitcast":
            return np.ascontiguousarray(args[0]).view(result.dtype)
        if op in OPERATORS:
            return OPERATORS[op](*args)
        from lanewise.ir.evaluate_maths import FUNCTIONS

        return np.asarray(FUNCTIONS[op](*args)).astype(result.dtype, copy=False)


def fold(op: str, args: Sequence[Constant], result: Scalar) -> Constant:
    value = evaluate(op, [np.array([arg.value], arg.type.dtype) for arg in args], result)[0]
    return Constant(result, float(value) if result.is_float else value.item())


def _convert(a: Lanes, to: Scalar) -> Lanes:
    if to is boolean:
        return np.asarray(a != 0)
    if to is bf16:
        return _round_to_odd_f32(a).astype(to.dtype)
    if to.is_float or a.dtype.kind in "biu":
        return a.astype(to.dtype)
    whole = np.trunc(a.astype(np.float64))
    too_high = whole >= float(to.highest + 1)
    inside = np.where(too_high | np.isnan(whole), 0.0, np.maximum(whole, float(to.lowest))).astype(to.dtype)
    return np.where(too_high, to.dtype.type(to.highest), inside)


def _round_to_odd_f32(a: Lanes) -> Lanes:
    """ml_dtypes goes through f32. Marking an inexact f32 as odd keeps that from rounding twice."""
    exact = a.astype(np.longdouble) if a.dtype.kind in "iu" else a.astype(np.float64)
    near = exact.astype(np.float32)
    towards_zero = np.where(np.abs(near) > np.abs(exact), np.nextafter(near, np.float32(0)), near)
    inexact = (towards_zero != exact) & ~np.isnan(near)
    odd: Lanes = (towards_zero.view(np.uint32) | inexact).view(np.float32)
    return odd


def _unsigned(a: Lanes) -> Lanes:
    return a.astype(np.uint32 if a.itemsize == 4 else np.uint64)


def _shift_left(a: Lanes, b: Lanes) -> Lanes:
    width = 8 * a.itemsize
    shifted: Lanes = np.where(_unsigned(b) < width, a << (b & (width - 1)), a.dtype.type(0))
    return shifted


def _shift_right(a: Lanes, b: Lanes) -> Lanes:
    width = 8 * a.itemsize
    return np.where(_unsigned(b) < width, a >> (b & (width - 1)), a >> (width - 1) >> 1)


OPERATORS: dict[str, Callable[..., Lanes]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "ipow": lambda a, b: np.power(_unsigned(a), _unsigned(b)).astype(a.dtype),
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": _shift_left,
    "shr": _shift_right,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "in_range": lambda a, b: (a >= 0) & (a < b),
    "select": np.where,
}
OPERATORS |= {f"strict_{name}": OPERATORS[name] for name in STRICT}
