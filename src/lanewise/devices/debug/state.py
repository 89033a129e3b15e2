"""Everything that changes during one launch, and the types of the steps that change it.

The threads of a block run in lockstep. A value is an array with an element for each thread, or a single element that
stands for all, and is never changed in place. Its elements mean nothing in threads that did not reach its definition.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import Launch
from lanewise.devices.debug.group_layout import GroupLayout
from lanewise.devices.debug.memory import allocate
from lanewise.devices.debug.races.happens_before import HappensBefore
from lanewise.devices.debug.races.pending_copies import PendingCopies
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import KernelError
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.effects import effects_of
from lanewise.ir.evaluate import Lanes
from lanewise.ir.kernel import Dim3, Kernel, unflatten
from lanewise.ir.sites import describe_thread
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, RawMask, Subset, Value
from lanewise.ir.walk import exits_in, operands_of, walk

Mask: TypeAlias = NDArray[np.bool_]
"""The threads that are here. At least one is."""
Step: TypeAlias = "Callable[[LaunchState, Mask], Mask | None]"
"""Performs an operation or a region, and gives the threads that go on from its end."""
Arrival: TypeAlias = tuple[Mask, list[Lanes]]
"""Threads that took an exit, and the values that they carry."""


class BlockAborted(Exception):
    """The block leaves the kernel at a back edge, because a check has failed."""


class Slots:
    """Numbers a kernel's accesses, and gives each operand its position in `LaunchState.values`."""

    def __init__(self, kernel: Kernel) -> None:
        self.positions: dict[Operand, int] = {}
        self.parameters = (*kernel.sizes.values(), *kernel.scalars)
        self.all(self.parameters)
        ops = list(walk(kernel.body))
        self.accesses = [op for op in ops if isinstance(op, n.Load | n.Store | n.Atomic | n.Clear)]
        self.access_numbers = {id(op): number for number, op in enumerate(self.accesses)}
        self.used = {operand for op in (*ops, *exits_in(kernel.body)) for operand in operands_of(op)}
        self.releases = any(effects_of(op).releases for op in ops)
        atomics = (op for op in self.accesses if isinstance(op, n.Atomic))
        self.tickets = [self.access_numbers[id(op)] for op in atomics if op.result in self.used]
        shuffles = (op for op in ops if isinstance(op, n.Collective) and op.op.startswith("shuffle"))
        leave = self.returns_leave = kernel.settings.returns_leave
        self.partial_shuffles = [op for op in shuffles if leave or isinstance(op.group, Subset | RawMask)]
        """Those that may read an absent lane. Only a kernel that has one tracks undefined values."""
        self._marks: dict[Operand, Value] = defaultdict(lambda: Value(i64))

    def __call__(self, operand: Operand) -> int:
        return self.positions.setdefault(operand, len(self.positions))

    def all(self, operands: Iterable[Operand]) -> list[int]:
        return [self(operand) for operand in operands]

    def mark(self, operand: Operand) -> int:
        """The position of the marks that tell where `operand` is undefined."""
        return self(self._marks[operand])

    def carried(self, operands: Sequence[Operand]) -> list[int]:
        """The positions to copy when `operands` enter or leave a region: their own, and those of any marks."""
        return self.all(operands) + [self.mark(operand) for operand in operands if self.partial_shuffles]

    def initial(self, arguments: Iterable[int | float]) -> list[Lanes]:
        given: dict[Operand, int | float] = dict(zip(self.parameters, arguments, strict=True))
        return [
            np.array([operand.value if isinstance(operand, Constant) else given.get(operand, 0)], operand.type.dtype)
            for operand in self.positions
        ]


class LaunchState:
    def __init__(self, kernel: Kernel, slots: Slots, launch: Launch) -> None:
        self.kernel = kernel
        self.grid = launch.grid
        self.block: Dim3 = (0, 0, 0)
        self.values = slots.initial((*launch.sizes, *launch.scalars))
        self.threads = np.arange(kernel.block_threads)
        self.everyone: Mask = np.ones(kernel.block_threads, np.bool_)
        self.memory = allocate(kernel, slots.accesses, launch.arrays)
        self.happens_before = HappensBefore(kernel.block_threads, kernel.warp_size, slots.releases, slots.tickets)
        self.copies = PendingCopies(kernel.block_threads)
        self.arrivals: dict[tuple[type, n.Label], Arrival] = {}
        self.whole_groups: dict[int, GroupLayout] = {}
        """The block as groups of each width, for when all threads are present."""
        self.last_split: Span | None = None
        """The latest condition on which threads went different ways."""
        self.excused: dict[bytes, tuple[Mask, Callable[[int], KernelError]]] = {}
        """With `returns_leave`, the threads that a group has gone on without, and the error if one has not ended."""
        self.failure: KernelError | None = None
        self.iterations_since_failure = 0

    def begin_block(self, block: Dim3) -> None:
        self.block = block
        self.arrivals.clear()
        self.excused.clear()
        self.copies.clear()
        self.iterations_since_failure = 0
        self.happens_before.begin_block()
        for memory in self.memory.values():
            memory.begin_block()

    def back_edge(self) -> None:
        if self.failure is not None:
            self.iterations_since_failure += 1
            if self.iterations_since_failure >= n.LOOP_CUT_PERIOD:
                raise BlockAborted

    def run_block(self, body: Step) -> bool:
        """False if the sanitizer stopped the block. The first fault of any kind is left in `failure`."""
        try:
            with np.errstate(all="ignore"), suppress(BlockAborted):
                body(self, self.everyone)
        except KernelError as finding:
            # What the sanitizer sees after a failed check is only its consequence.
            self.failure = self.failure or finding
            return False
        return True

    def report_undefined(self, error: KernelError, shuffle: n.Collective) -> None:
        raise error

    def active(self, mask: Mask) -> Lanes:
        return self.threads if mask is self.everyone else mask.nonzero()[0]

    def read(self, slots: Iterable[int]) -> list[Lanes]:
        return [self.values[slot] for slot in slots]

    def numbers(self, slots: Iterable[int], thread: int) -> list[Any]:
        """One thread's values, as Python numbers."""
        return [value.item(thread % len(value)) for value in self.read(slots)]

    def gather(self, slot: int, threads: Lanes) -> Lanes:
        """A value's element for each of `threads`."""
        value = self.values[slot]
        if threads is self.threads and len(value) == len(threads):
            return value
        return value.repeat(len(threads)) if len(value) == 1 else value[threads]

    def scatter(self, elements: Lanes, threads: Lanes) -> Lanes:
        """The value that has `elements` in `threads`, and zero in the others."""
        if threads is self.threads:
            return elements
        value = np.zeros(len(self.threads), elements.dtype)
        value[threads] = elements
        return value

    def coordinates(self, thread: int) -> Dim3:
        return unflatten(int(thread), self.kernel.block)

    def name(self, thread: int, block_number: int | None = None) -> str:
        """As "thread 3 of block 0". The block is the running one, unless another is given."""
        block = self.block if block_number is None else unflatten(block_number, self.grid)
        return describe_thread(self.coordinates(thread), block)

    def is_last_block(self) -> bool:
        return self.happens_before.block + 1 == math.prod(self.grid)

    def finding(
        self,
        code: str,
        thread: int,
        span: Span,
        text: str,
        notes: Iterable[Note],
        help: str,
        values: Iterable[int] = (),
    ) -> KernelError:
        """The sanitizer's report. `text` continues "thread 3 of block 0"."""
        message = f"{self.name(thread)} {text}"
        return KernelError(code, message, span, self.coordinates(thread), self.block, values, notes, help)
