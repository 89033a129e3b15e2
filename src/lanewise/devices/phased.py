"""Runs a kernel with grid barriers as a series of launches, so that any number of blocks may wait for each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import Accelerator, ArrayArgument, Device, Launch, Program
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import KernelError
from lanewise.diagnostics.span import Span
from lanewise.ir.kernel import SMALL_LIMIT, Dim3, unflatten
from lanewise.ir.phases import Phases
from lanewise.ir.sites import describe_thread
from lanewise.ir.values import Buffer


class PhasedProgram(Program):
    def __init__(self, device: Device, phases: Phases, load: Callable[[int, bool], Program]) -> None:
        """`load` takes a phase's number, and whether the added arrays are small."""
        self._accelerator = device if isinstance(device, Accelerator) else None
        self._phases, self._load = phases, load
        self._rows = [tuple(extent.evaluate({}) for extent in array.shape[1:]) for array in phases.arrays]

    def launch(self, launch: Launch) -> None:
        blocks, phases = math.prod(launch.grid), self._phases
        added = [self._new(array, (blocks, *row), launch) for array, row in zip(phases.arrays, self._rows, strict=True)]
        are_small, number = blocks * max(map(math.prod, self._rows)) < SMALL_LIMIT, 0
        while True:
            arguments = launch._replace(sizes=(*launch.sizes, blocks), arrays=(*launch.arrays, *added))
            self._load(number, are_small).launch(arguments)
            reached = self._take(added[0], launch.stream)
            if (reached != (number := int(reached[0, 0]))).any():
                raise _divergence(reached, phases.barriers, launch.grid, phases.kernels[0].block)
            if not number:
                return
            for a, b in phases.swapped:
                added[a], added[b] = added[b], added[a]

    def _new(self, array: Buffer, shape: tuple[int, ...], launch: Launch) -> ArrayArgument:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if self._accelerator is None:
            owner = np.zeros(shape, array.element.dtype)
            return ArrayArgument(owner.ctypes.data, shape, strides, owner)
        memory = self._accelerator.allocate(math.prod(shape) * array.element.size, launch.stream, zeroed=True)
        return ArrayArgument(memory.address, shape, strides, memory.owner)

    def _take(self, array: ArrayArgument, stream: int) -> NDArray[np.int32]:
        """The contents of `array`, which is left as zeros."""
        reached = np.empty(array.shape, np.int32)
        if self._accelerator is None:
            reached[...], array.owner[...] = array.owner, 0
        else:
            self._accelerator.copy_out(reached.reshape(-1).view(np.uint8), array.address, stream)
            self._accelerator.clear(array, reached.nbytes, stream)
        return reached


def _divergence(reached: NDArray[np.int32], barriers: Sequence[Span], grid: Dim3, block: Dim3) -> KernelError:
    def thread_at(position: int) -> tuple[Dim3, Dim3]:
        number, rank = divmod(position, reached.shape[1])
        return unflatten(rank, block), unflatten(number, grid)

    numbers = reached.ravel()
    waiting = int((numbers != 0).argmax())
    absent = int((numbers != numbers[waiting]).argmax())
    other = barriers[numbers[absent] - 1] if numbers[absent] else None
    return missed_grid_barrier(barriers[numbers[waiting] - 1], thread_at(waiting), thread_at(absent), other)


def missed_grid_barrier(
    span: Span, waiting: tuple[Dim3, Dim3], absent: tuple[Dim3, Dim3], elsewhere: Span | None
) -> KernelError:
    """Each thread is given with its block."""
    why = "waits at another" if elsewhere else "has returned"
    message = f"{describe_thread(*waiting)} waits at a barrier of the grid, but {describe_thread(*absent)} {why}"
    notes = [Note(elsewhere, "it waits here")] if elsewhere else []
    return KernelError("divergent-barrier", message, span, *waiting, (), notes, "bring every thread of the grid here")
