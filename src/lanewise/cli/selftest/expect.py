"""Inputs for the programs, and comparisons that say what differed. They do not use `assert`, which `-O` removes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics.errors import Error

_SHOWN = 3


class Lacking(NamedTuple):
    """The device has refused a program, which is no failure."""

    reason: str


class Mismatch(Exception):
    """A program ran, and gave something else than NumPy."""


def floats(*shape: int, dtype: Any = np.float32) -> Any:
    """From -1 to 1, and the same in every run."""
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def integers(low: int, high: int, *shape: int, dtype: Any = np.int32) -> Any:
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


def same(what: str, got: Any, expected: Any, tolerance: float = 0.0) -> None:
    """With a tolerance, each element may be off by `tolerance * (1 + abs(expected))`. NaN equals NaN."""
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        raise Mismatch(f"{what}: the shape is {got.shape}, expected {expected.shape}")
    if tolerance:
        agrees = np.isclose(got.astype(np.float64), expected.astype(np.float64), tolerance, tolerance, equal_nan=True)
    else:
        agrees = (got == expected) | ((got != got) & (expected != expected))
    if not agrees.all():
        wrong = [tuple(map(int, index)) for index in np.argwhere(~agrees)]
        shown = [f"  at {list(index)}: got {got[index]!s}, expected {expected[index]!s}" for index in wrong[:_SHOWN]]
        beyond = f" by more than {tolerance:g}" if tolerance else ""
        raise Mismatch("\n".join([f"{what}: {len(wrong)} of {got.size} elements differ{beyond}", *shown]))


def raises(code: str, action: Callable[[], object]) -> None:
    try:
        action()
    except Error as error:
        if error.code != code:
            raise Mismatch(f"expected the error {code}, got {error}") from None
    else:
        raise Mismatch(f"expected the error {code}, got none")
