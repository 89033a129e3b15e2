"""The instructions that `launcher.ll` interprets, and an assembler for them.

A fast path is an array of 64-bit words: its length, and then five for each step, an opcode and four operands. The
interpreter has one register, the *current object*, and a copy of the launch's argument block, which the steps fill in.
A guard that fails abandons the path, and the next is tried. No guard may follow `results`, whose tuple would leak.
"""

from __future__ import annotations

import ctypes
import os
from array import array
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import NativeLaunch

BLOCK_WORDS = 512
UNUSED_WORD = BLOCK_WORDS - 1
_ALL_BITS = (1 << 64) - 1
_INT_BITS = (1 << 32) - 1

# Where NumPy's ABI puts an array's fields. The buffer protocol is several times slower, and cannot spell `bf16`.
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(object.__basicsize__ - 8, object.__basicsize__ + 56, 8)
_OWNS_DATA, _WRITABLE = 0x4, 0x400

_address_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(("PyBytes_AsString", ctypes.pythonapi))


class _Op(IntEnum):
    BEGIN, ARGUMENT, ATTRIBUTE, IS, BITS, ITEM, EQUAL, ADDRESS, INTEGER, FLOAT, DISTANCE, LOOKUP, CALL = range(13)
    RESULTS, ALLOCATE, KEEP, RUN, RETURN, VARIABLE, STORE, ENTER = range(13, 21)


class FastPath:
    """One fast path. Each method appends steps. It keeps alive every object whose address is in its words."""

    def __init__(self, prepared: NativeLaunch, positional: int, names: tuple[str, ...]) -> None:
        assert fits(prepared)
        self._prepared = prepared
        self._words = array("Q", [1])
        self._kept: list[object] = []
        self._result_count = 0
        keywords = self._pointer(names) if names else 0
        self._step(_Op.BEGIN, positional, keywords, _address_in(prepared.block), len(prepared.block))

    def __bytes__(self) -> bytes:
        return self._words.tobytes()

    def _step(self, op: _Op, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> None:
        self._words.extend((op, a & _ALL_BITS, b & _ALL_BITS, c & _ALL_BITS, d & _ALL_BITS))
        self._words[0] = len(self._words)

    def _pointer(self, kept: object) -> int:
        self._kept.append(kept)
        return id(kept)

    def argument(self, index: int) -> None:
        """Makes an argument the current object. Keyword arguments are numbered after the positional ones."""
        self._step(_Op.ARGUMENT, index)

    def attribute(self, name: str) -> None:
        """Makes an attribute of the current object current. The object must keep that attribute alive."""
        self._step(_Op.ATTRIBUTE, self._pointer(name))

    def is_identical(self, expected: object) -> None:
        self._step(_Op.IS, self._pointer(expected))

    def is_equal(self, expected: object) -> None:
        self._step(_Op.EQUAL, 0, self._pointer(expected))

    def is_exactly(self, cls: type) -> None:
        self._step(_Op.BITS, _TYPE, _ALL_BITS, self._pointer(cls))

    def is_array_like(self, model: NDArray[Any], *, is_written: bool) -> None:
        self.is_exactly(np.ndarray)
        self._step(_Op.BITS, _RANK, _INT_BITS, model.ndim)
        for axis, (extent, stride) in enumerate(zip(model.shape, model.strides, strict=True)):
            self._step(_Op.ITEM, _SHAPE, axis, extent)
            self._step(_Op.ITEM, _STRIDES, axis, stride)
        self._step(_Op.EQUAL, _DTYPE, self._pointer(model.dtype))
        if is_written:
            self._step(_Op.BITS, _FLAGS, _WRITABLE, _WRITABLE)

    def owns_data(self) -> None:
        self._step(_Op.BITS, _FLAGS, _OWNS_DATA, _OWNS_DATA)

    def address(self, word: int, alignment: int = 1) -> None:
        """Stores the current NumPy array's data address in a word of the block, and guards its alignment."""
        self._step(_Op.ADDRESS, _DATA, word, alignment - 1)

    def store(self, word: int) -> None:
        """Stores the current object's own address in a word of the block."""
        self._step(_Op.STORE, word)

    def integer(self, word: int, lowest: int, highest: int) -> None:
        self._step(_Op.INTEGER, word, lowest, min(highest, _ALL_BITS >> 1) - lowest)

    def real(self, word: int, bits: int) -> None:
        """Stores the current object in a word as a float. With 32 bits, it also guards that the float is finite."""
        self._step(_Op.FLOAT, word, bits)

    def distance(self, start_word: int, end_word: int, first: int, last: int) -> None:
        """Guards that the distance between two addresses is in a range, which wraps if `last` is below `first`."""
        self._step(_Op.DISTANCE, start_word, end_word, first, last - first)

    def entry_is(self, mapping: dict[Any, Any], key: Hashable, expected: object, absent: object) -> None:
        """Guards that `mapping[key]` is `expected`, or that the key is missing if `expected` is `absent`."""
        self._step(_Op.LOOKUP, self._pointer(mapping), self._pointer(key))
        self._step(_Op.IS, 0 if expected is absent else self._pointer(expected))

    def variable_is_unchanged(self, name: str) -> None:
        """Guards an environment variable, which `os.environ` keeps in step with C's. Empty and unset count as equal."""
        texts = os.fsencode(name), os.fsencode(os.environ.get(name, ""))
        self._kept.append(texts)
        self._step(_Op.VARIABLE, *map(_address_in, texts))

    def result_is(self, function: Callable[[], object], expected: object) -> None:
        self._step(_Op.CALL, self._pointer(function), self._pointer(Exception))
        self.is_identical(expected)

    def results(self, count: int) -> None:
        """Starts the tuple of results. The call returns None if it is empty, and the item itself if it has one."""
        self._result_count = count
        if count:
            self._step(_Op.RESULTS, count)

    def allocate(self, result: int, make: Callable[[], object]) -> None:
        self._step(_Op.ALLOCATE, result, self._pointer(make))

    def keep(self, result: int) -> None:
        self._step(_Op.KEEP, result)

    def run(self) -> None:
        self._step(_Op.RUN, self._prepared.run, self._pointer(self._prepared.finish))
        self._step(_Op.RETURN, self._result_count, id(None))

    def enter(self, kept: object) -> None:
        """Ends a plan's path, in place of `results` and `run`. Here the function returns the call's result itself."""
        self._kept.append(kept)
        self._step(_Op.ENTER, self._prepared.run)


def fits(prepared: NativeLaunch, spare_words: int = 0) -> bool:
    return len(prepared.block) <= 8 * (UNUSED_WORD - spare_words)
