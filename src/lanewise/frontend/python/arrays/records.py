"""The arrays in a record that has a layout.

Within an element of a map or a reduction they are scalars, as in a kernel. Outside any, they are whole arrays, so that
a record of large arrays costs no more than its fields do.
"""

from __future__ import annotations

from lanewise.frontend.python.arrays.combinators.views import from_list
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.tabulate import tabulate
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, Number, RecordValue, Tuple
from lanewise.frontend.python.types.data import has_arrays
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir.types import FixedArray


def as_whole_array(cx: ArrayContext, array: FrontValue, rank: int) -> FrontValue:
    """A record's array, which has `rank` axes, as a whole array."""
    if rank and isinstance(array, Tuple):
        return from_list(cx, [as_whole_array(cx, item, rank - 1) for item in array.items])
    if rank and isinstance(array, ArrayView):
        length = array.shape[0]
        bound = poly_of(cx, length)
        return tabulate(
            cx, length, lambda i: as_whole_array(cx, array.item(cx, Number(i, True, index_bound=bound)), rank - 1)
        )
    return array


def with_whole_arrays(cx: ArrayContext, record: RecordValue) -> RecordValue:
    return record.with_parts(
        as_whole_array(cx, part, len(member.shape))
        if isinstance(member, FixedArray)
        else with_whole_arrays(cx, part)
        if has_arrays(part)
        else part
        for (_, member), part in zip(record.record.fields, record.parts, strict=True)
    )
