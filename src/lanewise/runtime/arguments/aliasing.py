"""Refuses written arrays that overlap. The test is exact, reads only addresses and strides, and does bounded work."""

from __future__ import annotations

from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.diagnostics.errors import ArgumentError
from lanewise.runtime.arrays.views import Form, array_over

_MAX_WORK: Any = 100_000
"""How many candidates `np.shares_memory` may try, which takes milliseconds. Views made by slicing need a handful."""
_ANY_ADDRESS = 1 << 60
_TOO_INTRICATE = "strides too intricate to tell"


def check_no_self_overlap(name: str, form: Form) -> None:
    """Raises if two elements of a written array share a byte."""
    if not form.count or _axes_nest(form):
        return
    rest = array_over(_ANY_ADDRESS, form)
    # Any two elements first differ along some axis, and only their distance along it matters. So it is enough to
    # compare the first slice of each axis with the others.
    for _ in form.shape:
        if (shared := _share(rest[:1], rest[1:])) is not False:
            got = f"shape {form.shape} with strides {form.strides}" if shared else _TOO_INTRICATE
            help = f"`{name}` is written, so pass a copy and not a broadcast or a sliding window"
            raise ArgumentError("aliased-arguments", name, "elements that do not overlap each other", got, help)
        rest = rest[0, ...]


def _axes_nest(form: Form) -> bool:
    """Whether each stride spans all the axes of smaller strides, as in any slice or transpose of a dense array."""
    axes = [(abs(stride), extent) for extent, stride in zip(form.shape, form.strides, strict=True) if extent != 1]
    span = form.dtype.itemsize
    for stride, extent in sorted(axes, key=itemgetter(0)):
        if stride < span:
            return False
        span += stride * (extent - 1)
    return True


@lru_cache(maxsize=256)
def check_disjoint(written: str, form: Form, other: str, other_form: Form, distance: int, may_alias: bool) -> None:
    """Raises if the arrays share a byte. `distance` is the other array's address minus the written one's."""
    layouts = [(each.dtype, each.shape, each.steps) for each in (form, other_form)]
    is_same_view = distance == 0 and layouts[0] == layouts[1]
    if is_same_view and may_alias:
        return
    shared = _share(array_over(_ANY_ADDRESS, form), array_over(_ANY_ADDRESS + distance, other_form))
    if shared is False:
        return
    help = "pass a copy of one"
    if is_same_view:
        help += f', or declare `may_alias=[("{other}", "{written}")]`'
    elif may_alias:
        help += ": `may_alias` allows only the very same view"
    got = "the same array" if is_same_view else "an array that overlaps it" if shared else _TOO_INTRICATE
    raise ArgumentError("aliased-arguments", written, f"no element in common with `{other}`", got, help)


def _share(a: NDArray[Any], b: NDArray[Any]) -> bool | None:
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_WORK))
    except (np.exceptions.TooHardError, OverflowError):
        return None
