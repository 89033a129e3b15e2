"""`lw.batch`: treats any number of leading axes as one axis, without a copy."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise

from lanewise.diagnostics.errors import ArgumentError
from lanewise.language.signature import ArrayType
from lanewise.logic.poly import Poly
from lanewise.runtime.arrays.views import Form


def leading_axes(declared: ArrayType, shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[: len(shape) - len(declared.shape) + 1]


def common_axes(arrays: Iterable[tuple[str, ArrayType, tuple[int, ...]]]) -> dict[Poly, tuple[int, ...]]:
    """The leading axes of each batch. Arrays that share a batch must have the same axes, not just the same product."""
    first: dict[Poly, tuple[str, tuple[int, ...]]] = {}
    for name, declared, shape in arrays:
        leading = leading_axes(declared, shape)
        other, expected = first.setdefault(declared.shape[0], (name, leading))
        if leading != expected:
            help = f"`{other}` gives `lw.batch({declared.shape[0]})` those axes"
            raise ArgumentError("size-mismatch", name, f"the leading axes {expected}", f"shape {shape}", help)
    return {batch: leading for batch, (_, leading) in first.items()}


def merge_leading_axes(name: str, declared: ArrayType, form: Form) -> Form:
    """Merges the leading axes into one, so that the form has as many axes as are declared."""
    if len(form.shape) < len(declared.shape) - 1:
        expected = f"the at least {len(declared.shape) - 1}-dimensional {declared}"
        raise ArgumentError("size-mismatch", name, expected, f"shape {form.shape}")
    leading = leading_axes(declared, form.shape)
    axes = [(extent, step) for extent, step in zip(leading, form.steps, strict=False) if extent > 1]
    if any(outer != extent * inner for (_, outer), (extent, inner) in pairwise(axes)):
        expected = "leading axes that lie one stride apart, so that `lw.batch` can take them as one"
        help = "arrays are never copied: make it contiguous first, or give the kernel an axis for each"
        raise ArgumentError("size-mismatch", name, expected, f"shape {form.shape} with strides {form.strides}", help)
    shape = (math.prod(leading), *form.shape[len(leading) :])
    return form._replace(shape=shape, strides=(axes[-1][1] if axes else 0, *form.strides[len(leading) :]))
