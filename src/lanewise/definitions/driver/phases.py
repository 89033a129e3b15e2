"""Compiles a kernel with grid barriers phase by phase, for a target that has no such barrier."""

from __future__ import annotations

from dataclasses import replace

from lanewise.checks.safety import for_layout
from lanewise.definitions.driver.compilation import Compilation
from lanewise.devices.base import Device, Program
from lanewise.devices.phased import PhasedProgram
from lanewise.ir.kernel import Kernel, Layout
from lanewise.ir.phases import Phases
from lanewise.lower.phases import split_into_phases


class PhaseCompilation(Compilation):
    """One phase, whose checks are those of the whole kernel."""

    def __init__(self, whole: Compilation, number: int, phase: Kernel) -> None:
        super().__init__(phase)
        self._checked, self._report = phase, whole.report()
        self.__dict__["_key"] = f"{whole._key} phase {number} {phase.layout}"


def phases_of(whole: Compilation, layout: Layout) -> tuple[Phases, list[PhaseCompilation]]:
    phases = split_into_phases(for_layout(whole.checked(), layout))
    return phases, [PhaseCompilation(whole, number, phase) for number, phase in enumerate(phases.kernels)]


def phased_program(whole: Compilation, device: Device, layout: Layout) -> Program:
    phases, compilations = phases_of(whole, layout)
    small = phases.kernels[0].layout
    layouts = {True: small, False: replace(small, small=False)}
    return PhasedProgram(
        device, phases, lambda number, is_small: compilations[number].program(device, layouts[is_small])
    )
