"""Checks, lowers, compiles and loads one typed kernel. Each step is done once, or read from the disk cache."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from lanewise.definitions.driver.report import Report
from lanewise.devices.aligned import AlignedPrograms
from lanewise.devices.base import Device, Program
from lanewise.devices.registry import Target, target_of
from lanewise.diagnostics.errors import Error, InternalError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Alignment, Dim3, Kernel, Layout
from lanewise.ir.printer import print_kernel
from lanewise.ir.short_sizes import sizes_worth_fixing
from lanewise.ir.walk import block_axes, contains
from lanewise.runtime import cache

if TYPE_CHECKING:
    from lanewise.analysis.full_writes import FullWrites

_YOUNG_OBJECTS = 200_000
_RECURSION_LIMIT = 8000
"""Python frames enough for any pass over a program that is within `frontend.python.core.limits`."""
_lock = threading.RLock()
# `fork` waits for the lock, so that a child never inherits a compilation that is half done.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """Holds the compiler's global lock, and turns any unexpected exception into an `InternalError`."""
    with _lock:
        recursion_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(recursion_limit, _RECURSION_LIMIT))
        # The compiler makes many objects and few cycles. A threshold of 0 means that the program wants no collections.
        young, *older = gc.get_threshold()
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InternalError(f"lanewise failed on `{name}`: {type(error).__name__}: {error}") from error
        finally:
            sys.setrecursionlimit(recursion_limit)
            gc.set_threshold(young, *older)


class Compilation:
    """One typed kernel and its programs. Asking for any result runs the checks, which may raise `CompileError`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._checked: Kernel | None = None
        self._report: Report | None = None
        self._fixable: tuple[frozenset[str], ...] | None = None
        self._full_writes: FullWrites | None = None
        self._programs: dict[tuple[Device, Layout], Program] = {}
        self._with_repeats: dict[tuple[int, ...], Compilation] = {}

    def for_grid(self, grid: Dim3) -> Compilation:
        """For a grid that the call gives. Blocks that the kernel cannot tell apart need a check of their own."""
        with compiling(self.kernel.name):
            axes = tuple(axis for axis in range(3) if grid[axis] > 1 and axis not in self._block_axes)
            if axes and axes not in self._with_repeats:
                self._with_repeats[axes] = Compilation(replace(self.kernel, repeated_axes=axes))
            return self._with_repeats.get(axes, self)

    @cached_property
    def _block_axes(self) -> set[int]:
        return block_axes(self.kernel.body)

    @cached_property
    def _key(self) -> str:
        """Read only within `compiling`. In Python 3.11 this takes a lock, which a child of `fork` must not inherit."""
        # The text leaves out a stencil's facts, and one of them decides a warning.
        has_short_axis = self.kernel.stencil is not None and self.kernel.stencil.short_axis is not None
        return cache.key_of(print_kernel(self.kernel, spans=True), str(has_short_axis))

    def fixable_sizes(self) -> tuple[frozenset[str], ...]:
        if self._fixable is None:
            with compiling(self.kernel.name):
                self._fixable = sizes_worth_fixing(self.kernel)
        return self._fixable

    def full_writes(self) -> FullWrites:
        with compiling(self.kernel.name):
            from lanewise.analysis.full_writes import FullWrites

            self._full_writes = self._full_writes or FullWrites(self.kernel)
            return self._full_writes

    def report(self) -> Report:
        if self._report is None:
            with compiling(self.kernel.name):
                self._report = self._report or cache.load(self._key) or self._check()[1]
        return self._report

    def checked(self) -> Kernel:
        with compiling(self.kernel.name):
            return self._checked or self._check()[0]

    def _check(self) -> tuple[Kernel, Report]:
        from lanewise.definitions.driver import pipeline

        checked, report = pipeline.check(self.kernel)
        self._checked, self._report = checked, report
        cache.store(self._key, report)
        return checked, report

    def lowered(self, target: Target, layout: Layout) -> Kernel:
        with compiling(self.kernel.name):
            from lanewise.definitions.driver import pipeline

            return pipeline.lower(self.checked(), target, layout)

    def as_launched(self, target: Target, layout: Layout) -> Kernel:
        """The lowered variant that `program` picks for arguments with the layout's alignment."""
        if layout.alignment.is_trivial:
            return self.lowered(target, layout)
        best = self.lowered(target, replace(layout, alignment=Alignment.best(self.kernel)))
        alignment = layout.alignment.toward(best.assumed)
        return best if alignment == best.assumed else self.lowered(target, replace(layout, alignment=alignment))

    def program(self, device: Device, layout: Layout) -> Program:
        variant = (device, layout if target_of(device).passes else Layout())
        if variant not in self._programs:
            with compiling(self.kernel.name):
                if variant not in self._programs:
                    self._programs[variant] = self._loaded(device, layout)
        return self._programs[variant]

    def _loaded(self, device: Device, layout: Layout) -> Program:
        """Lowering for the best alignment comes first, since it tells which of the arguments matter."""
        if self.runs_in_phases(target_of(device)):
            from lanewise.definitions.driver.phases import phased_program

            return phased_program(self, device, layout)
        target = target_of(device)
        if not target.merges_accesses:
            return device.load(self._compiled(device, layout))
        best = replace(layout, alignment=Alignment.best(self.kernel))
        lowered = lru_cache(partial(self.lowered, target, best))
        wanted = cache.load_or_make(cache.key_of(self.key_for(device, best), "assumed"), lambda: lowered().assumed)

        def variant(alignment: Alignment) -> Program:
            with compiling(self.kernel.name):
                if alignment != wanted:
                    return device.load(self._compiled(device, replace(layout, alignment=alignment)))
                return device.load(cache.load_or_make(self.key_for(device, best), lambda: device.compile(lowered())))

        return variant(wanted) if wanted.is_trivial else AlignedPrograms(self.kernel, layout, wanted, variant)

    def runs_in_phases(self, target: Target) -> bool:
        return target.passes is not None and not target.has_grid_barrier and contains(self.kernel.body, n.GridBarrier)

    def key_for(self, device: Device, layout: Layout) -> str:
        with compiling(self.kernel.name):
            return cache.key_of(self._key, device.name, device.fingerprint(), repr(layout))

    def _compiled(self, device: Device, layout: Layout) -> object:
        target = target_of(device)
        if target.passes is None:
            # An interpreter is the reference for the proofs and the passes, so it takes the IR from before them.
            if self._checked is None:
                self.report()
            return device.compile(self.kernel)
        return cache.load_or_make(self.key_for(device, layout), lambda: device.compile(self.lowered(target, layout)))
