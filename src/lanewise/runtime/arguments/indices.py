"""Validates `lw.Index` arguments, which compiled code then trusts."""

from __future__ import annotations

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Scalar
from lanewise.runtime.arguments.scalars import Converter, Leaves, converter
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import View
from lanewise.runtime.targets import current_stream


def index_converter(name: str, bound: int, scalar: Scalar) -> Converter:
    to_integer = converter(name, scalar)

    def convert(value: object) -> Leaves:
        leaves = to_integer(value)
        if not 0 <= leaves[0] < bound:
            raise ArgumentError("out-of-bounds", name, f"an index in [0, {bound})", str(leaves[0]))
        return leaves

    return convert


def check_index_array(name: str, view: View, bound: int) -> None:
    """Checks every element of a non-empty array. An array on a GPU is copied back, which waits for the work on it."""
    stream = current_stream() if view.form.gpu is None else current_stream(view.owner.stream)
    indices = transfer.read(view, stream)[tuple(slice(None if step else 1) for step in view.form.steps)]
    # Viewed as unsigned, negative indices are huge, so one comparison checks both ends.
    unsigned, limit = indices.view(f"u{indices.itemsize}"), min(bound, np.iinfo(indices.dtype).max + 1)
    if int(unsigned.max()) >= limit:
        first = np.unravel_index(np.argmax(unsigned >= max(limit, 0)), indices.shape)
        got = f"{name}[{', '.join(map(str, first))}] = {indices[first]}"
        raise ArgumentError("out-of-bounds", name, f"indices in [0, {bound})", got)
