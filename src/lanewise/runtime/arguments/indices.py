"""Validates `lw.Index` arguments, which compiled code then trusts."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Path, Record, Scalar, field_at, i64, positions_in
from lanewise.language.host_values import check_index
from lanewise.runtime.arguments.scalars import Converter, Leaves, converter
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.elements import element_of
from lanewise.runtime.arrays.views import View
from lanewise.runtime.targets import current_stream


def index_converter(name: str, bound: int, scalar: Scalar) -> Converter:
    to_integer = converter(name, scalar)

    def convert(value: object) -> Leaves:
        leaves = to_integer(value)
        check_index(name, int(leaves[0]), bound)
        return leaves

    return convert


def record_converter(name: str, record: Record, sizes: Mapping[str, int]) -> Converter:
    """A converter that also checks the record's `lw.Index` fields."""
    to_leaves, bounds = converter(name, record), {path: bound.evaluate(sizes) for path, bound in record.bounds}
    checks = [
        (at, ".".join((name, *path)), bounds[path])
        for at, (path, _) in enumerate(positions_in(record))
        if path in bounds
    ]

    def convert(value: object) -> Leaves:
        leaves = to_leaves(value)
        for at, label, bound in checks:
            check_index(label, int(leaves[at]), bound)
        return leaves

    return convert


def check_index_array(name: str, view: View, bound: int, path: Path = ()) -> None:
    """Checks every element of a non-empty array, or one field of each. An array on a GPU is copied back for that."""
    stream = current_stream() if view.form.gpu is None else current_stream(view.owner.stream)
    indices = transfer.read(view, stream)[tuple(slice(None if step else 1) for step in view.form.steps)]
    field = field_at(element_of(indices.dtype) or i64, path)
    for member in path:
        indices = indices[member]
    # Viewed as unsigned, negative indices are huge, so one comparison checks both ends.
    unsigned, limit = indices.view(f"u{indices.itemsize}"), min(bound, np.iinfo(indices.dtype).max + 1)
    if int(unsigned.max()) >= limit:
        first = np.unravel_index(np.argmax(unsigned >= max(limit, 0)), indices.shape)
        got = f"{name}{field.text(first)} = {indices[first]}"
        raise ArgumentError("out-of-bounds", name, f"indices in [0, {bound})", got)
