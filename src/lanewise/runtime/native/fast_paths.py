"""The instructions that `launcher.ll` interprets, and an assembler for them.

A fast path is an array of 64-bit words: its length, and then five for each step, an opcode and four operands. The
interpreter has a *current object*, and a copy of the launch's argument block, which the steps fill in. After the block
come the registers of the arithmetic on sizes. A guard that fails abandons the path, and the next is tried.
"""

from __future__ import annotations

import ctypes
import os
from array import array
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import NativeLaunch
from lanewise.logic.tracing import Comparison, Operation, Tape, Traced

BLOCK_WORDS = 512
UNUSED_WORD = BLOCK_WORDS - 1
_ALL_WORDS = 2048
_ALL_BITS = (1 << 64) - 1
_INT_BITS = (1 << 32) - 1

# Where NumPy's ABI puts an array's fields. The buffer protocol is several times slower, and cannot spell `bf16`.
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(object.__basicsize__ - 8, object.__basicsize__ + 56, 8)
_OWNS_DATA, _WRITABLE = 0x4, 0x400

_address_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(("PyBytes_AsString", ctypes.pythonapi))


Geometry: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
"""An array's shape, and its strides in bytes."""


class CannotGuard(Exception):
    """The call has an argument that no guard can check, so it gets no fast path."""


class _Op(IntEnum):
    BEGIN, ARGUMENT, ATTRIBUTE, IS, BITS, ITEM, EQUAL, ADDRESS, INTEGER, FLOAT, DISTANCE, LOOKUP, CALL = range(13)
    RESULTS, ALLOCATE, KEEP, RUN, RETURN, VARIABLE, STORE, ENTER = range(13, 21)
    SELECT, GIVES, READ_INTEGER, READ_INTEGERS, READ_ITEM, ALIGNED, CLEAR, CALL_WITH_LIST, HAND_OVER = range(21, 30)
    FALLBACK, ARITHMETIC = 30, 31
    """`ARITHMETIC` is the first of the operations, which the comparisons follow."""


_ARITHMETIC = {name: at for at, name in enumerate((*get_args(Operation), *get_args(Comparison)), _Op.ARITHMETIC)}


class FastPath(Tape):
    """One fast path. Each method appends steps. It keeps alive every object whose address is in its words.

    The numbers that it reads from an argument are `Traced`, so whatever Python then does with them becomes steps too.
    """

    def __init__(self, prepared: NativeLaunch | None, positional: int = 0, names: tuple[str, ...] = ()) -> None:
        """With no launch, the path must end in `hand_over`, and takes any call unless it has a `begin`."""
        super().__init__()
        self._words = array("Q", [1])
        self._kept: list[object] = [prepared]
        self._result_count, self._free_register = 0, BLOCK_WORDS
        if prepared is not None:
            assert fits(prepared)
            self.begin(positional, names, prepared.block)

    def begin(self, positional: int, names: tuple[str, ...], block: bytes = b"") -> None:
        """Guards the number of positional arguments and the keywords, and copies the block."""
        self._step(_Op.BEGIN, positional, self._pointer(names) if names else 0, _address_in(block), len(block))

    def __bytes__(self) -> bytes:
        return self._words.tobytes()

    def _step(self, op: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> None:
        self._words.extend((op, a & _ALL_BITS, b & _ALL_BITS, c & _ALL_BITS, d & _ALL_BITS))
        self._words[0] = len(self._words)

    def _pointer(self, kept: object) -> int:
        self._kept.append(kept)
        return id(kept)

    def _registers(self, count: int = 1) -> int:
        self._free_register += count
        if self._free_register > _ALL_WORDS:
            raise CannotGuard
        return self._free_register - count

    def _arithmetic(self, name: str, result: int, a: Traced | int, b: Traced | int) -> None:
        """The last operand has a bit for each of `a` and `b` that is a constant, and not a register."""
        if any(isinstance(each, int) and abs(each) >> 63 for each in (a, b)):
            raise CannotGuard
        x, y = (each.register if isinstance(each, Traced) else each for each in (a, b))
        self._step(_ARITHMETIC[name], result, x, y, isinstance(a, int) + 2 * isinstance(b, int))

    def write_operation(self, operation: Operation, a: Traced | int, b: Traced | int) -> int:
        self._arithmetic(operation, result := self._registers(), a, b)
        return result

    def write_guard(self, comparison: Comparison, a: Traced | int, b: Traced | int) -> None:
        self._arithmetic(comparison, 0, a, b)

    def put(self, word: int, number: int) -> None:
        if getattr(number, "register", None) != word:
            self._arithmetic("add", word, number, 0)

    def _in_registers(self, numbers: Sequence[int]) -> int:
        """Copies numbers to consecutive registers, and returns the first."""
        first = self._registers(len(numbers))
        for word, number in enumerate(numbers, first):
            self.put(word, number)
        return first

    def select(self, constant: object) -> None:
        self._step(_Op.SELECT, self._pointer(constant))

    def select_callable(self) -> None:
        """Makes the object that is being called current. It lets several of them share a path."""
        self._step(_Op.FALLBACK)
        self.attribute("__self__")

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

    # These call a function of the current object, for which `model` stands now. If it raises, the guard fails.

    def gives(self, function: Callable[[Any], object], model: object) -> None:
        """Guards that the function's result is equal to that for `model`."""
        self._step(_Op.GIVES, self._pointer(function), self._pointer(function(model)))

    def store_integer(self, function: Callable[[Any], int], word: int, now: int = 0) -> int:
        self._step(_Op.READ_INTEGER, self._pointer(function), word)
        return self.input(word, now)

    def integer_from(self, function: Callable[[Any], int], model: object) -> int:
        return self.store_integer(function, self._registers(), function(model))

    def integers_from(self, function: Callable[[Any], tuple[int, ...]], model: object) -> tuple[int, ...]:
        first = self._registers(len(numbers := function(model)))
        self._step(_Op.READ_INTEGERS, self._pointer(function), first, len(numbers))
        return tuple(self.input(*pair) for pair in enumerate(numbers, first))

    def _item(self, field: int, axis: int, now: int, is_exact: bool) -> int:
        if is_exact:
            self._step(_Op.ITEM, field, axis, now)
            return now
        self._step(_Op.READ_ITEM, field, register := self._registers(), axis)
        return self.input(register, now)

    def is_array_like(self, model: NDArray[Any], *, is_written: bool, is_exact: bool = True) -> Geometry:
        self.is_exactly(np.ndarray)
        self._step(_Op.BITS, _RANK, _INT_BITS, model.ndim)
        shape = tuple(self._item(_SHAPE, *pair, is_exact) for pair in enumerate(model.shape))
        strides = tuple(self._item(_STRIDES, *pair, is_exact) for pair in enumerate(model.strides))
        self._step(_Op.EQUAL, _DTYPE, self._pointer(model.dtype))
        if is_written:
            self._step(_Op.BITS, _FLAGS, _WRITABLE, _WRITABLE)
        return shape, strides

    def owns_data(self) -> None:
        self._step(_Op.BITS, _FLAGS, _OWNS_DATA, _OWNS_DATA)

    def address(self, word: int, alignment: int = 1) -> None:
        """Stores the current NumPy array's data address in a word of the block, and guards its alignment."""
        self._step(_Op.ADDRESS, _DATA, word, alignment - 1)

    def is_aligned(self, word: int, alignment: int) -> None:
        self._step(_Op.ALIGNED, word, alignment - 1)

    def store(self, word: int) -> None:
        """Stores the current object's own address in a word of the block."""
        self._step(_Op.STORE, word)

    def integer(self, word: int, lowest: int, highest: int) -> None:
        self._step(_Op.INTEGER, word, lowest, min(highest, _ALL_BITS >> 1) - lowest)

    def any_integer(self, now: int) -> int:
        self.integer(register := self._registers(), -(1 << 63), 1 << 63)
        return self.input(register, now)

    def real(self, word: int, bits: int) -> None:
        """Stores the current object in a word as a float. With 32 bits, it also guards that the float is finite."""
        self._step(_Op.FLOAT, word, bits)

    def distance(self, start_word: int, end_word: int, first: int, last: int) -> None:
        """Guards that the distance between two addresses is in a range, which wraps if `last` is below `first`."""
        self._step(_Op.DISTANCE, start_word, end_word, self._in_registers([first, last]))

    def entry(self, mapping: dict[Any, Any], key: Hashable) -> None:
        """Makes `mapping[key]` current. If the key is missing, only `gives` and its kin may follow, and they fail."""
        self._step(_Op.LOOKUP, self._pointer(mapping), self._pointer(key))

    def entry_is(self, mapping: dict[Any, Any], key: Hashable, expected: object, absent: object) -> None:
        """Guards that `mapping[key]` is `expected`, or that the key is missing if `expected` is `absent`."""
        self.entry(mapping, key)
        self._step(_Op.IS, 0 if expected is absent else self._pointer(expected))

    def variable_is_unchanged(self, name: str) -> None:
        """Guards an environment variable, which `os.environ` keeps in step with C's. Empty and unset count as equal."""
        texts = os.fsencode(name), os.fsencode(os.environ.get(name, ""))
        self._kept.append(texts)
        self._step(_Op.VARIABLE, *map(_address_in, texts))

    def result(self, function: Callable[[], object]) -> None:
        """Makes the function's result current. Something else must keep it alive."""
        self._step(_Op.CALL, self._pointer(function))

    def result_is(self, function: Callable[[], object], expected: object) -> None:
        self.result(function)
        self.is_identical(expected)

    def results(self, count: int) -> None:
        """Starts the tuple of results. The call returns None if it is empty, and the item itself if it has one."""
        self._result_count = count
        if count:
            self._step(_Op.RESULTS, count)

    def allocate(self, result: int, make: Callable[..., object], shape: Sequence[int], *second: object) -> None:
        """Calls `make(shape)` or `make(shape, second)`, and makes the new result current."""
        # A shape that never changes is made once.
        is_constant = all(type(extent) is int for extent in shape)
        first = 0 if is_constant else self._in_registers(shape)
        self._step(_Op.ALLOCATE, result, self._pointer((make, tuple(shape), *second)), first, len(shape))

    def clear(self, word: int, size: int) -> None:
        """Zeroes bytes at the address in a word."""
        self._step(_Op.CLEAR, word, self._in_registers([size]))

    def call_with_list(self, function: Callable[[list[Any]], object]) -> None:
        """Calls the function with a list of just the current object."""
        self._step(_Op.CALL_WITH_LIST, self._pointer(function))

    def hand_over(self, function: Callable[..., object]) -> None:
        """Ends the path, by passing the call on."""
        self._step(_Op.HAND_OVER, self._pointer(function))

    def keep(self, result: int) -> None:
        self._step(_Op.KEEP, result)

    def run(self, prepared: NativeLaunch) -> None:
        self._step(_Op.RUN, prepared.run, self._pointer(prepared.finish))

    def end(self) -> None:
        self._step(_Op.RETURN, self._result_count, id(None))

    def enter(self, prepared: NativeLaunch, kept: object) -> None:
        """Ends a plan's path, in place of `results`, `run` and `end`. Here the function returns the call's result."""
        self._kept.append(kept)
        self._step(_Op.ENTER, prepared.run)


def fits(prepared: NativeLaunch, spare_words: int = 0) -> bool:
    return len(prepared.block) <= 8 * (UNUSED_WORD - spare_words)
