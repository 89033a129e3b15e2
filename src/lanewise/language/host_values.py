"""Converts Python's and NumPy's numbers to a declared type, for the arguments of a call and the fields of a record."""

from __future__ import annotations

from numbers import Integral, Number, Real
from typing import Any

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Complex, Scalar, boolean


def host_scalar(parameter: str, value: object, scalar: Scalar) -> int | float:
    """A Python or NumPy number as `scalar`. A float rounds; an integer has to fit, and a float is never one."""
    if isinstance(value, bool | np.bool_):
        return bool(value) if scalar is boolean else float(value) if scalar.is_float else int(value)
    if scalar.is_integer and isinstance(value, Integral):
        if scalar.lowest <= int(value) <= scalar.highest:
            return int(value)
        raise ArgumentError("type-mismatch", parameter, f"{scalar}, {scalar.lowest} to {scalar.highest}", repr(value))
    if scalar.is_float and (isinstance(value, Real) or type(value) is scalar.dtype.type):
        try:
            with np.errstate(over="raise"):
                return float(scalar.dtype.type(value))
        except (FloatingPointError, OverflowError):
            raise ArgumentError("type-mismatch", parameter, f"a number that fits {scalar}", repr(value)) from None
    raise ArgumentError("type-mismatch", parameter, str(scalar), f"{value!r} ({type(value).__name__})")


def host_complex(parameter: str, value: object, declared: Complex) -> tuple[float, float]:
    """The parts of a Python or NumPy number, rounded to those of `declared`."""
    if not isinstance(value, Number):
        raise ArgumentError("type-mismatch", parameter, str(declared), f"{value!r} ({type(value).__name__})")
    number: Any = value
    return host_scalar(parameter, number.real, declared.part), host_scalar(parameter, number.imag, declared.part)


def check_index(name: str, index: int, bound: int) -> None:
    if not 0 <= index < bound:
        raise ArgumentError("out-of-bounds", name, f"an index in [0, {bound})", str(index))
