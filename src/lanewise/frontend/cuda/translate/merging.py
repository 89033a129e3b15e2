"""Makes one value of those that several paths give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from lanewise.frontend.cuda.translate import contents
from lanewise.frontend.cuda.translate.contents import Cells
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.pointers import steps, stride_of
from lanewise.frontend.cuda.translate.values import EMPTY, NULL, Cell, Contents, Pointer, Rvalue, size_of
from lanewise.ir.types import Scalar, u8
from lanewise.ir.values import Operand, constant


def kind_of(cell: Cell) -> Scalar | None:
    return None if isinstance(cell, Pointer) else cell.type


@dataclass
class Merger:
    cx: Context
    phi: Callable[[Sequence[Operand], str], Operand]
    on_path: Callable[[int], AbstractContextManager[None]] = lambda _: nullcontext()
    """Where the code goes that converts one path's value."""

    def values(self, values: Sequence[Rvalue], name: str = "") -> Rvalue:
        """None stands for a path that gives nothing, as one does that runs off the end of a function."""
        first = next((value for value in values if value is not None), None)
        if first is None:
            return None
        if isinstance(first, Contents):
            return self.contents([value if isinstance(value, Contents) else EMPTY for value in values], name)
        return self.cell([contents.cells_of(value) for value in values], 0, kind_of(first), name)

    def contents(self, values: Sequence[Contents], name: str) -> Contents:
        sides = [value.cells for value in values]
        merged: dict[int, Cell] = {}
        for offset, kind in dict.fromkeys((at, kind_of(cell)) for side in sides for at, cell in side.items()):
            cell = self.cell(sides, offset, kind, name)
            # Cells that overlap hold the same bytes, so one that is in the way may simply be cut.
            if merged.get(offset) is None or size_of(merged[offset]) < size_of(cell) or kind is None:
                self._place(merged, sides, offset, cell, name)
        return Contents(merged)

    def _place(self, merged: dict[int, Cell], sides: Sequence[Cells], offset: int, cell: Cell, name: str) -> None:
        covered = range(offset, offset + size_of(cell))
        others = contents.overlapping(merged, offset, len(covered))
        old = {byte for at in others for byte in range(at, at + size_of(merged[at]))}
        if old.issubset(covered):
            for at in others:
                del merged[at]
            merged[offset] = cell
        else:
            merged.update((at, self.cell(sides, at, u8, name)) for at in covered if at not in old)

    def cell(self, sides: Sequence[Cells], offset: int, kind: Scalar | None, name: str) -> Cell:
        if kind is None:
            pointers = []
            for path, side in enumerate(sides):
                with self.on_path(path):
                    pointers.append(contents.read_pointer(self.cx, side, offset))
            return self.pointers(pointers, name)
        operands = []
        for path, side in enumerate(sides):
            if (cell := side.get(offset)) is None or isinstance(cell, Pointer) or cell.type is not kind:
                with self.on_path(path):
                    cell = contents.read(self.cx, side, offset, kind)
            operands.append(cell)
        return self.phi(operands, name)

    def pointers(self, pointers: Sequence[Pointer], name: str) -> Pointer:
        real = [pointer for pointer in pointers if pointer.targets]
        if not real:
            return NULL
        first, which = real[0], self.phi([pointer.which for pointer in pointers], "")
        targets = tuple(dict.fromkeys(target for pointer in real for target in pointer.targets))
        if all(p.offset == first.offset and dict(p.terms).keys() == dict(first.terms).keys() for p in real):
            sizes = [size for size, _ in first.terms]
            columns = [
                [dict(p.terms).get(size, constant(index.type, 0)) for p in pointers] for size, index in first.terms
            ]
        else:
            sizes, columns = [stride_of(real, first.offset)], [[]]
            for path, pointer in enumerate(pointers):
                with self.on_path(path):
                    columns[0].append(steps(self.cx, pointer, sizes[0], first.offset))
        terms = tuple((size, self.phi(column, name)) for size, column in zip(sizes, columns, strict=True))
        return Pointer(targets, which, first.offset, terms, any(pointer.may_be_null for pointer in pointers))


def selected(cx: Context, condition: Operand, then: Rvalue, otherwise: Rvalue) -> Rvalue:
    return Merger(cx, lambda operands, _: cx.prim("select", condition, *operands)).values([then, otherwise])
