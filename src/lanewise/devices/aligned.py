"""Chooses, at each launch, the variant of a kernel whose wide accesses the arguments are aligned for."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.devices.base import Launch, Program
from lanewise.ir.kernel import Alignment, Kernel, Layout


def alignment_of(kernel: Kernel, layout: Layout, launch: Launch, wanted: Alignment) -> Alignment:
    """As much of `wanted` as the launch has."""
    arrays = []
    for buffer, array, most in zip(kernel.arrays, launch.arrays, wanted.arrays, strict=False):
        if most > 1:
            unit, known = buffer.element.alignment, layout.constant_strides(buffer)
            strides = array.strides[: len(array.strides) - known]
            found = math.gcd(most, array.address, unit * math.gcd(*strides))
            most = found if found > unit else 1
        arrays.append(most)
    return Alignment(tuple(arrays), tuple(map(math.gcd, wanted.sizes, launch.sizes)))


class AlignedPrograms(Program):
    """`best` relies on `wanted`. Any other variant is compiled when a launch first needs it."""

    def __init__(
        self, kernel: Kernel, layout: Layout, best: Program, wanted: Alignment, make: Callable[[Alignment], Program]
    ) -> None:
        self.wanted = wanted
        self._kernel, self._layout, self._make = kernel, layout, make
        self._programs = {wanted: best}

    def variant(self, launch: Launch) -> tuple[Program, Alignment]:
        """The program for this launch. It is right for any other that has at least this alignment."""
        alignment = alignment_of(self._kernel, self._layout, launch, self.wanted)
        if alignment not in self._programs:
            self._programs[alignment] = self._make(alignment)
        return self._programs[alignment], alignment

    def launch(self, launch: Launch) -> None:
        self.variant(launch)[0].launch(launch)
