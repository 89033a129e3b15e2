"""Loads and stores for lanes that alternate between a few rows, as in `x[2 * c + i % 2, i // 2]`.

The distance between two rows is known only at run time, but the lanes of each row touch neighbouring elements. So each
row takes one vector access, and a shuffle sorts the lanes.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from lanewise.codegen.llvm.emit.writer import Reg, Type, literals, zero
from lanewise.codegen.llvm.memory.mask_bits import element_mask
from lanewise.codegen.llvm.memory.masked import MaskedAccess
from lanewise.codegen.llvm.schedule.row_costs import MAX_ALTERNATING_ROWS
from lanewise.codegen.llvm.values.warp import BaseOffset, Vector


class Row(NamedTuple):
    start: Reg
    users: list[list[int]]
    """The lanes that touch each element from there on."""


def alternating_rows(access: MaskedAccess, broadcasts: bool) -> list[Row] | None:
    """`broadcasts` allows several lanes to share an element, which suits a load but not a store."""
    warp, place, width = access.warp, access.place, access.warp.width
    indices = [warp[index] for index in place.indices]
    if not access.addresses.is_dense(place) or any(isinstance(index, Vector) for index in indices):
        return None
    forms = [index.form if isinstance(index, BaseOffset) else None for index in indices]
    if any(form and (form.run < width or not form.exact) for form in forms):
        return None
    *leading, columns = (form.offsets if form else (0,) * width for form in forms)
    lanes_of: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for lane in range(width):
        lanes_of[tuple(offsets[lane] for offsets in leading)].append(lane)
    if len(lanes_of) > MAX_ALTERNATING_ROWS or 2 * len(lanes_of) > width:
        return None
    rows = []
    for lanes in lanes_of.values():
        lowest = min(lanes, key=columns.__getitem__)
        if (span := max(columns[lane] for lane in lanes) - columns[lowest]) >= width:
            return None
        elements = range(columns[lowest], columns[lowest] + (1 << span.bit_length()))
        users = [[lane for lane in lanes if columns[lane] == element] for element in elements]
        if not broadcasts and max(map(len, users)) > 1:
            return None
        wide = [warp.wide_lane(index, of.type, lowest) for index, of in zip(indices, place.indices, strict=True)]
        rows.append(Row(access.addresses.of_element(place, wide), users))
    return rows


def load_rows(access: MaskedAccess, rows: list[Row], mask: Reg | None) -> Reg:
    out, width = access.out, access.warp.width
    loaded = zero(Type(access.type.element, width))
    for start, users in rows:
        part = access.read(Type(access.type.element, len(users)), start, _wanted(access, users, mask))
        picks = {lane: width + element for element, lanes in enumerate(users) for lane in lanes}
        widened = out.shuffle(part, [element % len(users) for element in range(width)])
        loaded = out.shuffle(loaded, [picks.get(lane, lane) for lane in range(width)], widened)
    return loaded


def store_rows(access: MaskedAccess, value: Reg, rows: list[Row], mask: Reg | None) -> None:
    for start, users in rows:
        part = access.out.shuffle(value, [lanes[0] if lanes else 0 for lanes in users])
        access.write(part, start, _wanted(access, users, mask))


def _wanted(access: MaskedAccess, users: list[list[int]], mask: Reg | None) -> Reg | None:
    if mask is None:
        return None if all(users) else literals("i1", [bool(lanes) for lanes in users])
    return element_mask(access.warp, mask, users)
