"""Reads and writes the bytes of an object that is held in SSA values, with any type at any offset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.pointers import address_of, from_address
from lanewise.frontend.cuda.translate.tree import CType
from lanewise.frontend.cuda.translate.values import NULL, Cell, Contents, Pointer, Rvalue, size_of
from lanewise.ir.types import SCALARS, Scalar, u8, u32, u64
from lanewise.ir.values import Constant, Operand, constant

Cells = Mapping[int, Cell]


def overlapping(cells: Cells, offset: int, size: int) -> list[int]:
    near = range(offset - 7, offset + size)
    candidates = [at for at in near if at in cells] if len(near) < len(cells) else [at for at in cells if at in near]
    return [at for at in candidates if at + size_of(cells[at]) > offset]


def _bits(cx: Context, cell: Cell) -> Operand:
    """As a u32 or a u64."""
    if isinstance(cell, Pointer):
        return cx.convert(address_of(cx, cell), u64)
    return cx.convert(cx.bitcast(cell, cell.type.unsigned), u64 if cell.type.bits == 64 else u32)


def read(cx: Context, cells: Cells, offset: int, scalar: Scalar) -> Operand:
    cell = cells.get(offset)
    if cell is not None and not isinstance(cell, Pointer) and cell.type.size == scalar.size:
        return cx.bitcast(cell, scalar)
    wide = u64 if scalar.bits == 64 else u32
    total: Operand = Constant(wide, 0)
    for at in overlapping(cells, offset, scalar.size):
        part = cx.convert(cx.prim("shr", _bits(cx, cells[at]), 8 * max(0, offset - at)), wide)
        total = cx.prim("or", total, cx.prim("shl", part, 8 * max(0, at - offset)))
    if total == Constant(wide, 0):
        return constant(scalar, 0)
    return cx.bitcast(cx.prim("convert", total, to=scalar.unsigned), scalar)


def read_pointer(cx: Context, cells: Cells, offset: int) -> Pointer:
    cell = cells.get(offset, NULL if not overlapping(cells, offset, 8) else None)
    return cell if isinstance(cell, Pointer) else from_address(cx, read(cx, cells, offset, u64))


def _pieces(cx: Context, cells: Cells, start: int, stop: int) -> Iterator[tuple[int, Cell]]:
    """Part of one cell, as the fewest aligned words."""
    while start < stop:
        size = next(size for size in (4, 2, 1) if start % size == 0 and start + size <= stop)
        yield start, read(cx, cells, start, SCALARS.get(f"u{8 * size}", u8))
        start += size


def part_of(cx: Context, cells: Cells, offset: int, size: int) -> Contents:
    found: dict[int, Cell] = {}
    for at in overlapping(cells, offset, size):
        end = at + size_of(cells[at])
        if offset <= at and end <= offset + size:
            found[at - offset] = cells[at]
        else:
            pieces = _pieces(cx, cells, max(at, offset), min(end, offset + size))
            found.update((start - offset, piece) for start, piece in pieces)
    return Contents(found)


def extract(cx: Context, cells: Cells, offset: int, wanted: CType) -> Rvalue:
    if wanted.is_address:
        return read_pointer(cx, cells, offset)
    if wanted.kind in ("record", "array"):
        return part_of(cx, cells, offset, wanted.size)
    return read(cx, cells, offset, wanted.scalar)


def cells_of(value: Rvalue) -> Cells:
    return value.cells if isinstance(value, Contents) else {} if value is None else {0: value}


def write(cx: Context, cells: dict[int, Cell], offset: int, size: int, value: Rvalue) -> None:
    for at in overlapping(cells, offset, size):
        old = {at: cells.pop(at)}
        cells.update(_pieces(cx, old, at, offset))
        cells.update(_pieces(cx, old, offset + size, at + size_of(old[at])))
    cells.update((offset + at, cell) for at, cell in cells_of(value).items())


def written(cx: Context, old: Cells, offset: int, size: int, value: Rvalue) -> Contents:
    cells = dict(old)
    write(cx, cells, offset, size, value)
    return Contents(cells)
