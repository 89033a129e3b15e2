"""Arrays of integers as indices, as in `points[triangle]`. As in NumPy, reading through one gives a copy."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Numeric, Tuple
from lanewise.frontend.python.numbers.arithmetic import truth
from lanewise.frontend.python.types.small.arrays import (
    KernelArray,
    Shape,
    broadcast,
    elements_of,
    from_elements,
    spread,
    within_limit,
)
from lanewise.frontend.python.types.subscripts import ELLIPSIS, index_parts, literal_index
from lanewise.ir.types import boolean


def is_gather(owner: FrontValue, index: FrontValue) -> bool:
    return isinstance(owner, KernelArray) and any(isinstance(part, KernelArray) for part in index_parts(index))


def store_at(cx: TypingContext, owner: FrontValue, index: FrontValue, value: FrontValue) -> None:
    """`owner[index] = value`, for any kind of index."""
    if not is_gather(owner, index):
        return owner.set_item(cx, index, value)
    is_mask = isinstance(index, KernelArray) and index.element is boolean
    if not (is_mask and isinstance(value, Numeric | ComplexValue)):
        return Gather(cx, owner, index).write(value)
    assert isinstance(owner, KernelArray)
    mask = elements_of(cx, index)
    if mask.shape != (shape := owner.extents(cx))[: mask.ndim]:
        raise cx.refuse("size-mismatch", f"a mask of shape {mask.shape} does not fit `{owner.name}`, of shape {shape}")

    def store(at: Shape) -> FrontValue:
        owner.set_item(cx, literal_index(at), value)
        return NONE

    for at, chosen in np.ndenumerate(mask):
        cx.branch(truth(cx, chosen), partial(store, at), lambda: NONE)


class Gather:
    """The elements or the rows of `owner` that `index` picks."""

    def __init__(self, cx: TypingContext, owner: FrontValue, index: FrontValue) -> None:
        assert isinstance(owner, KernelArray)
        self.cx, self.owner, self.parts = cx, owner, index_parts(index)
        if any(isinstance(part, KernelArray) and part.element is boolean for part in self.parts):
            message = "a mask can be an index only in `a[mask] = number`, because what it picks has no constant size"
            raise cx.refuse("unsupported", message, "write `lw.where(x > 0, x, 0)`")
        picks = [k for k, part in enumerate(self.parts) if isinstance(part, KernelArray | Numeric)]
        if picks[-1] - picks[0] >= len(picks) or NONE in self.parts or ELLIPSIS in self.parts:
            message = "beside an array of indices, there can be no `...`, no `None`, and no slice between two indices"
            raise cx.refuse("unsupported", message, "index in two steps")
        if any(poly_of(cx, length).constant is None for length in owner.shape[len(self.parts) :]):
            message = f"an array of indices picks whole rows of `{owner.name}`, and those have no constant size"
            raise cx.refuse("unsupported", message, f"for one cell of a grid, write `{owner.name}[tuple(index)]`")
        self.first = picks[0]
        self.indices = broadcast(cx, [elements_of(cx, self.parts[k]) for k in picks])
        self.shape: Shape = self.indices[0].shape
        if 0 in self.shape:
            raise cx.refuse("unsupported", "an empty array cannot be an index")

    def _each(self) -> Iterator[Tuple]:
        before, after = self.parts[: self.first], self.parts[self.first + len(self.indices) :]
        return (Tuple((*before, *(each.item(at) for each in self.indices), *after)) for at in np.ndindex(self.shape))

    def _whole_shape(self, row: Shape) -> Shape:
        return within_limit(self.cx, (*row[: self.first], *self.shape, *row[self.first :]))

    def read(self) -> FrontValue:
        rows = []
        for index in self._each():
            rows.append(elements_of(self.cx, self.owner.item(self.cx, index)))
            shape = self._whole_shape(rows[0].shape)
        return from_elements(self.cx, np.stack(rows, self.first).reshape(shape))

    def write(self, value: FrontValue) -> None:
        """Where an index occurs twice, the last value stays."""
        for index, row in self.paired_with(value):
            self.owner.set_item(self.cx, index, row)

    def paired_with(self, value: FrontValue) -> Iterator[tuple[Tuple, FrontValue]]:
        """The index of each element or row that is picked, and its part of `value`."""
        cx, indices, row = self.cx, list(self._each()), tuple[int, ...]()
        if len(self.indices) < len(self.owner.shape):
            view = self.owner.item(cx, indices[0])
            row = view.extents(cx) if isinstance(view, KernelArray) else ()
        given = spread(cx, value, self._whole_shape(row), f"this part of `{self.owner.name}`")
        rows = np.moveaxis(given.reshape(*row[: self.first], len(indices), *row[self.first :]), self.first, 0)
        return ((index, from_elements(cx, rows[at, ...])) for at, index in enumerate(indices))
