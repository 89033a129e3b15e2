"""The instructions and the records that `interpreter.ll` reads, and the loading of that interpreter.

All are arrays of 64-bit words. An instruction is its opcode, its length, a Python function that runs it when the
interpreter cannot, and its operands. An operand that names a slot is the slot's address.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from functools import cache
from pathlib import Path
from string import Template

from lanewise.codegen.llvm import abi
from lanewise.devices.registry import CPU
from lanewise.runtime import cache as disk
from lanewise.runtime.arrays.views import DATA_OFFSET
from lanewise.runtime.native.fast_paths import BLOCK_WORDS
from lanewise.runtime.plans.native.arithmetic import CODE, compute_function
from lanewise.runtime.plans.short_rows import SHORT
from lanewise.runtime.plans.state import SPARE_BYTES


class Op(IntEnum):
    END = 0
    PYTHON = 1
    JUMP = 2
    """A slot, and the distance in words to jump if it is 0."""
    POLL = 3
    REQUIRE = 4
    """A slot. Calls Python if it is 0."""
    STAGE = 5
    """The stage's name."""
    SELECT = 6
    """The target, the condition and the two sources."""
    EXTENT = 7
    """The target, the array and the axis."""
    READ = 8
    """The target and the array; the field's offset and size; a count; the rank, and as many indices.

    That count of arithmetic instructions follow, which decode the bytes. They are skipped if Python does the read.
    """
    ALLOCATE = 9
    """The target, its first cell, the element's size, whether to clear it; two counts, the extents, the live arrays."""
    TRIM = 10
    """The target, the array and the length."""
    LAUNCH = 11
    """The table of earlier launches, the number of blocks, and two counts.

    Then each number's slot, position and `Kind`. Then each array's slot, rank, element size, the logarithm of its
    strides' unit, and the positions of its extents and its address. The table holds what `Frame._keep` puts there.
    """
    CHOOSE = 12
    """The table of earlier choices, a count, and the measures."""
    CALL = 13
    """The target; the callee, or 0 to make a tuple; the keywords; how many arguments are positional, and how many there
    are; and each one's slot and `Kind`.
    """
    EXPORT = 14
    """The target and the array."""
    INDIRECT = 15
    """The address of a word, which points to code to run."""
    SAME = 16
    """The target; a slot; and the number and the object, or 0, with which to compare it."""


ARITHMETIC = {name: len(Op) + k for k, name in enumerate(CODE)}
"""The other opcodes. Each takes a target and two sources."""

Kind = IntEnum("Kind", "SIZE SIGNED UNSIGNED BOOLEAN DOUBLE SINGLE")


class CellWord(IntEnum):
    """A cell holds a Python object, which is usually a NumPy array. Only its first two words own references."""

    OBJECT = 0
    WHOLE = 1
    """The array as it was allocated, before any trimming."""
    NEXT = 2
    """The next of all the frame's cells."""
    IS_KEPT = 3
    """Whether the array outlives a run, as one in the arena does."""
    IS_RESULT = 4
    ID = 5
    """The `TemporaryId`, if there is one."""
    NEXT_SERIAL = 6
    CONFLICTS = 7
    """The arena's set of the temporaries that this one does not overlap."""
    USED_BYTES = 8
    TOO_MANY_BYTES = 9
    """Any smaller array may be made by `MAKE(shape, DTYPE, MEMORY, OFFSET)`, whose last two arguments may be absent."""
    MAKE = 10
    DTYPE = 11
    MEMORY = 12
    OFFSET = 13


class FrameWord(IntEnum):
    CELLS = 0
    USED_PYTHON = 1
    STAGE = 2
    IS_WATCHED = 3
    """Whether Python wants to know when each stage begins."""
    SETTING = 4
    """The limit on threads, which is part of each launch's key."""
    CALLER = 5
    ITERATIONS = 6


class Interpreter:
    def __init__(self) -> None:
        from lanewise.devices.cpu.loader import Library

        code = disk.load_or_make(disk.key_of("plan interpreter", CPU.device().fingerprint()), _compiled)
        addresses = Library(code, ["execute", "release", "hold", "enter"], permanent=True).addresses
        word = ctypes.c_size_t
        self.execute = ctypes.PYFUNCTYPE(None, word, word)(addresses["execute"])
        self.release = ctypes.PYFUNCTYPE(None, word)(addresses["release"])
        self.hold = ctypes.PYFUNCTYPE(None, word, word, word)(addresses["hold"])
        self.enter_address = addresses["enter"]


interpreter = cache(Interpreter)


def _compiled() -> bytes:
    from lanewise.codegen.llvm.machine import host

    names = {op.name: op.value for op in Op}
    for prefix, words in (("KIND", Kind), ("CELL", CellWord), ("FRAME", FrameWord)):
        names |= {f"{prefix}_{word.name}": word.value for word in words}
    data = DATA_OFFSET // 8
    names |= {"ARRAY_DATA": data, "ARRAY_SHAPE": data + 2, "ARRAY_STRIDES": data + 3}
    names |= {"GRID": abi.GRID, "CHUNK": abi.CHUNK, "BLOCK_WORDS": BLOCK_WORDS}
    names |= {"TUPLE_ITEMS": tuple.__basicsize__ // 8, "SHORT": SHORT, "SPARE_BYTES": SPARE_BYTES}
    source = Template(Path(__file__).with_name("interpreter.ll").read_text(encoding="utf-8")).substitute(names)
    return host().object_code(f"{source}\n{compute_function(len(Op))}")
