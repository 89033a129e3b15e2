"""Executes a `LaunchKernel` step. A kernel is compiled when a launch first needs it, once for each layout."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from lanewise.devices.base import Launch, Program
from lanewise.diagnostics.errors import KernelError
from lanewise.ir.arrays.plan import LaunchKernel
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Kernel, Layout
from lanewise.ir.values import Operand
from lanewise.runtime.plans.short_rows import WORTH_A_COMPILATION, short_sizes, with_sizes
from lanewise.runtime.plans.state import RunState, Slots


class Launching:
    """The step's action.

    The native interpreter repeats a launch for other sizes of the same length in bits. So each limit that chooses a
    program here must be a power of two.
    """

    def __init__(
        self,
        step: LaunchKernel,
        plan: str,
        slot: Callable[[Operand], int],
        compile: Callable[[Kernel, Layout], Program],
    ) -> None:
        self._kernel, self._plan, self._compile = step.kernel, plan, compile
        self._programs: dict[Hashable, Program] = {}
        self._blocks, self._iterations = slot(step.blocks), slot(step.iterations)
        self._sizes, self._scalars, self._arrays = (
            list(map(slot, it)) for it in (step.sizes, step.scalars, step.arrays)
        )

    def __call__(self, slots: Slots, state: RunState) -> None:
        if slots[self._blocks]:
            program, launch, iterations = self.resolved(slots, state)
            program.launch_with(launch, iterations)
            if state.trace is not None:
                state.trace.launches += 1

    def resolved(self, slots: Slots, state: RunState) -> tuple[Program, Launch, int]:
        """The program, its arguments and its iterations, for a launch of at least one block."""
        kernel, count, iterations = self._kernel, slots[self._blocks], slots[self._iterations]
        sizes, arrays = [slots[slot] for slot in self._sizes], [slots[slot].launch_info() for slot in self._arrays]
        largest = max(count * kernel.block[0], 0, *sizes)
        if largest >= SIZE_LIMIT or not 0 < count <= MAX_GRID[0] or min(sizes, default=0) < 0:
            message = f"`{self._plan}` makes an array of more elements than a launch can have"
            raise KernelError("size-mismatch", message, kernel.span, (0, 0, 0), (0, 0, 0))
        arguments, dense_axes, are_small, are_huge = zip(*arrays, strict=True) if arrays else ((),) * 4
        key = (largest < SMALL_LIMIT and all(are_small), any(are_huge), *dense_axes)
        for argument in arguments:
            sizes += argument.shape
        is_large = count * iterations >= WORTH_A_COMPILATION
        fixed = short_sizes(sizes, [argument.shape for argument in arguments]) if is_large else ()
        if (program := self._programs.get((key, fixed))) is None:
            exact = with_sizes(kernel, fixed) if fixed else kernel
            program = self._programs[key, fixed] = self._compile(exact, layout_for(exact, *key))
        scalars = tuple([slots[slot] for slot in self._scalars])
        return program, Launch((count, 1, 1), tuple(sizes), scalars, arguments, state.stream.handle), iterations


def layout_for(kernel: Kernel, small: int, huge: int, *dense_axes: int) -> Layout:
    arrays = list(zip(kernel.arrays, dense_axes, strict=True))
    packed = tuple(
        buffer.name for buffer, count in arrays if count > 1 and buffer.shape[1:] and buffer.shape[-1].constant
    )
    return Layout(tuple(buffer.name for buffer, count in arrays if count), bool(small), packed, bool(huge))
