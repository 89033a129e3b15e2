"""The slots of a native run. Python's actions use them as they use a dictionary.

A slot is two words: a number, and the address of a cell or 0. A cell holds an array or another Python object. Each
temporary has one cell, to which any number of slots may refer, so the interpreter assigns arrays without counting
references.
"""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from lanewise.ir.types import Scalar, boolean, u64
from lanewise.ir.values import Constant, Operand
from lanewise.runtime.arrays.views import host_view
from lanewise.runtime.plans.native.bytecode import CellWord, FrameWord, interpreter
from lanewise.runtime.plans.runtime_array import RuntimeArray, TemporaryId

ALL_BITS = (1 << 64) - 1
_SlotWords, _CellWords = ctypes.c_uint64 * 2, ctypes.c_uint64 * len(CellWord)
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("Q")


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value if address else None


def word_of(value: Any, scalar: Scalar) -> int:
    return _WORD.unpack(_DOUBLE.pack(value))[0] if scalar.is_float else int(value) & ALL_BITS


def is_plain(value: Any, scalar: Scalar) -> bool:
    """Whether a word gives this very value back. A sequence's properties may be of any type, whatever their slots'."""
    if type(value) is int:
        return scalar.is_integer and scalar.lowest <= value <= scalar.highest
    return (type(value) is float and scalar.is_float) or (type(value) is bool and scalar is boolean)


def number_in(value: Any, scalar: Scalar) -> int:
    """The word for a value that may be no number."""
    is_number = isinstance(value, (Real if scalar.is_float else Integral, np.bool_))
    return word_of(value, scalar) if is_number else 0


class Cell:
    def __init__(self, temporary_id: TemporaryId | None) -> None:
        self.words = _CellWords()
        self.address, self.temporary_id = ctypes.addressof(self.words), temporary_id
        self.words[CellWord.ID] = id(temporary_id) if temporary_id else 0
        self.array: RuntimeArray | None = None
        """The array that Python put here last. The interpreter may have replaced it since."""
        self._borrowed: Sequence[object] = ()

    def hold(self, held: object) -> None:
        interpreter().hold(self.address, CellWord.OBJECT, id(held))

    def allow(self, too_many_bytes: int, conflicts: set[TemporaryId] | None, *maker: object) -> None:
        """Lets the interpreter allocate here. `maker` is a function and the arguments that it takes after a shape."""
        self._borrowed = conflicts, maker
        self.words[CellWord.CONFLICTS] = 0 if conflicts is None else id(conflicts)
        self.words[CellWord.TOO_MANY_BYTES] = too_many_bytes
        for at in range(CellWord.MAKE, len(CellWord)):
            self.words[at] = id(maker[at - CellWord.MAKE]) if at - CellWord.MAKE < len(maker) else 0

    def empty(self) -> None:
        _drop_objects([self.words])
        self.array, self.words[CellWord.IS_KEPT] = None, 0
        self.allow(0, None)

    def value(self) -> Any:
        held, whole = object_at(self.words[CellWord.OBJECT]), object_at(self.words[CellWord.WHOLE])
        if self.array is not None and self.array.view.owner is held:
            return self.array
        if self.array is not None and self.array.view.owner is whole:
            return self.array.trimmed(len(held))
        if not isinstance(held, np.ndarray):
            return held
        origin = (whole, host_view(whole)) if self.words[CellWord.IS_RESULT] else None
        return RuntimeArray(host_view(held), self.temporary_id, origin)


def _drop_objects(cells: Sequence[Any]) -> None:
    for words in cells:
        for word in (CellWord.OBJECT, CellWord.WHOLE):
            interpreter().hold(ctypes.addressof(words), word, 0)


class NativeSlots(MutableMapping[int, Any]):
    def __init__(self, operands: Sequence[Operand], frame: Any) -> None:
        """`operands` tell what each numbered slot stands for, and may grow. `frame` is the frame's words."""
        self._operands, self._frame = operands, frame
        self._numbered: dict[int, Any] = {}
        self._unnumbered: list[Any] = []
        self._cells: dict[int, Cell] = {}
        self._own: dict[int, Cell] = {}
        self.temporaries: dict[TemporaryId, Cell] = {}
        self._written: list[Cell] = []
        self._cell_words: list[Any] = []
        weakref.finalize(self, _drop_objects, self._cell_words).atexit = False

    def _words(self, slot: int) -> Any:
        if (words := self._numbered.get(slot)) is None:
            words = self._numbered[slot] = _SlotWords()
            if isinstance(operand := self._operands[slot], Constant):
                words[0] = word_of(operand.value, operand.type)
        return words

    def address(self, slot: int) -> int:
        return ctypes.addressof(self._words(slot))

    def spare(self, number: int = 0, cell: Cell | None = None) -> int:
        """The address of a new slot that stands for no operand."""
        self._unnumbered.append(words := _SlotWords(number, cell.address if cell else 0))
        return ctypes.addressof(words)

    def new_cell(self, temporary_id: TemporaryId | None = None) -> Cell:
        cell = Cell(temporary_id)
        self._cells[cell.address] = cell
        self._cell_words.append(cell.words)
        cell.words[CellWord.NEXT], self._frame[FrameWord.CELLS] = self._frame[FrameWord.CELLS], cell.address
        return cell

    def own_cell(self, slot: int) -> Cell:
        """The cell for an object that is put in this slot and is no temporary."""
        return self._own.get(slot) or self._own.setdefault(slot, self.new_cell())

    def temporary(self, temporary_id: TemporaryId) -> Cell:
        if temporary_id not in self.temporaries:
            site, serial = temporary_id
            cell = self.temporaries[temporary_id] = self.new_cell(temporary_id)
            if serial:
                self.temporary((site, serial - 1)).words[CellWord.NEXT_SERIAL] = cell.address
        return self.temporaries[temporary_id]

    def cell_in(self, slot: int) -> Cell | None:
        return self._cells.get(self._words(slot)[1])

    def contents(self, slot: int) -> tuple[int, int]:
        """A slot's number, and the address of its object or 0."""
        cell = self.cell_in(slot)
        return self._words(slot)[0], cell.words[CellWord.OBJECT] if cell else 0

    def forget_arrays(self) -> None:
        """Drops Python's references to a run's arrays."""
        while self._written:
            self._written.pop().array = None

    def __getitem__(self, slot: int) -> Any:
        (word, cell), scalar = self._words(slot), self._operands[slot].type
        if cell:
            return self._cells[cell].value()
        if scalar.is_float:
            return _DOUBLE.unpack(_WORD.pack(word))[0]
        return bool(word) if scalar is boolean else word if scalar is u64 else word - (word >> 63 << 64)

    def __setitem__(self, slot: int, value: Any) -> None:
        words = self._words(slot)
        if type(value) is RuntimeArray:
            cell = self.temporary(value.temporary_id) if value.temporary_id else self.own_cell(slot)
            if cell.array is None:
                self._written.append(cell)
            cell.array = value
            cell.hold(value.view.owner)
            words[:] = 0, cell.address
        elif is_plain(value, scalar := self._operands[slot].type):
            words[:] = word_of(value, scalar), 0
        else:
            (cell := self.own_cell(slot)).hold(value)
            words[:] = number_in(value, scalar), cell.address

    def __delitem__(self, slot: int) -> None:
        self._words(slot)[:] = 0, 0

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbered)

    def __len__(self) -> int:
        return len(self._numbered)
