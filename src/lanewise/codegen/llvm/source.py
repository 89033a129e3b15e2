"""The entry points of the generator: a lowered kernel as a schedule, as LLVM IR, optimised or not, or as assembly."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.codegen.llvm.control.regions import ControlFlow
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.machine import CpuModel, host
from lanewise.codegen.llvm.schedule.planner import plan
from lanewise.codegen.llvm.schedule.record import CpuSchedule
from lanewise.codegen.llvm.schedule.work import Term, work_terms
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import Site, reporting_ops


class Generated(NamedTuple):
    """An LLVM module, and the facts that the host needs to divide a launch among workers."""

    source: str
    work: tuple[Term, ...]
    """An estimate of the number of vector operations in one block."""
    polls: bool
    """Whether a block may wait in a loop for another block."""
    interleaved: int
    """The maximum number of blocks that one worker interleaves."""
    locked: tuple[tuple[int, int], ...]
    """The position and the element size of each array that may be updated under striped locks."""
    gathers: tuple[n.Load | n.Store, ...]
    """The accesses that were compiled to a gather or a scatter."""
    sites: tuple[Site, ...]
    """The checks and prints, in the order of the numbers by which the code reports them."""


def generate(kernel: Kernel, machine: CpuModel) -> Generated:
    schedule, structure, lockstep = plan(kernel, machine)
    warp = WarpState(structure.kernel, machine, lockstep, schedule.compress.counted_masks)
    driver = Driver(warp, schedule, structure)
    control = ControlFlow(driver)
    control.kernel()
    control.operations.reports.epilogue()
    gathers = tuple(control.operations.accesses.gathers.values())
    source, work = driver.function(), work_terms(kernel, driver.warp_count)
    sites = tuple(map(Site.of, reporting_ops(driver.warp.kernel)))
    locked = tuple((kernel.arrays.index(array), array.element.size) for array in schedule.locked)
    return Generated(source, work, bool(driver.structure.polling), driver.interleaved, locked, gathers, sites)


def schedule_of(kernel: Kernel, machine: CpuModel | None = None) -> CpuSchedule:
    return plan(kernel, machine or host()).schedule


def schedule_text(kernel: Kernel) -> str:
    return str(schedule_of(kernel))


def llvm_source(kernel: Kernel, machine: CpuModel | None = None) -> str:
    """The LLVM IR after optimisation, which is far easier to read than the generator's own output."""
    machine = machine or host()
    return machine.optimised_source(generate(kernel, machine).source)


def assembly(kernel: Kernel, machine: CpuModel | None = None) -> str:
    machine = machine or host()
    return machine.assembly(generate(kernel, machine).source)
