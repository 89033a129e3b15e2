"""Chooses, at each launch, the variant of a kernel whose wide accesses the arguments are aligned for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.devices.base import Launch, NativeLaunch, Program
from lanewise.ir.kernel import Alignment, Kernel, Layout


def alignment_of(kernel: Kernel, layout: Layout, launch: Launch, wanted: Alignment) -> Alignment:
    """As much of `wanted` as the launch has."""
    arrays = []
    for buffer, array, most in zip(kernel.arrays, launch.arrays, wanted.arrays, strict=False):
        if most > 1:
            unit, known = buffer.element.alignment, layout.constant_strides(buffer)
            strides = array.strides[: len(array.strides) - known]
            found = _dividing(most, [array.address, *(unit * stride for stride in strides)])
            most = found if found > unit else 1
        arrays.append(most)
    return Alignment(tuple(arrays), tuple(map(_dividing, wanted.sizes, zip(launch.sizes))))


def _dividing(most: int, numbers: Sequence[int]) -> int:
    """The greatest power of two up to `most` that divides them all. Unlike `math.gcd`, this can be traced."""
    while any(number % most for number in numbers):
        most //= 2
    return most


class AlignedPrograms(Program):
    """The best variant relies on `wanted`. Each is compiled when a launch first needs it."""

    def __init__(self, kernel: Kernel, layout: Layout, wanted: Alignment, make: Callable[[Alignment], Program]) -> None:
        self._kernel, self._layout, self._wanted, self._make = kernel, layout, wanted, make
        self._programs: dict[Alignment, Program] = {}

    def variant(self, launch: Launch) -> tuple[Program, Alignment]:
        """The program for this launch. It is right for any other that has at least this alignment."""
        alignment = alignment_of(self._kernel, self._layout, launch, self._wanted).toward(self._wanted)
        if alignment not in self._programs:
            self._programs[alignment] = self._make(alignment)
        return self._programs[alignment], alignment

    def launch(self, launch: Launch) -> None:
        self.variant(launch)[0].launch(launch)

    def prepare(self, launch: Launch, iterations: int = 0) -> NativeLaunch | None:
        return self.variant(launch)[0].prepare(launch, iterations)
