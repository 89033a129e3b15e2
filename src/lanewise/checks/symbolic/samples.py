"""Runs a kernel again with numbers in place of some integer arguments and sizes.

Products and quotients of unknowns become linear then, and loops that start from one can be unrolled. So a fault that
the solver cannot find for all calls at once is often plain in one small call. Such a run proves nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.trace import trace
from lanewise.ir.types import boolean
from lanewise.ir.values import Value
from lanewise.ir.walk import block_axes
from lanewise.logic.poly import Poly
from lanewise.logic.terms import Atom, Function


def inputs_among(run: SymbolicExecutor, leaves: Iterable[Atom | Function]) -> list[Value]:
    """The sizes and integer arguments whose symbols are among `leaves`, in the order of the signature."""
    wanted = set(leaves)
    return [
        value
        for value, term in run.launch.inputs.items()
        if value.type is not boolean and not value.type.is_float and not wanted.isdisjoint(term.leaves)
    ]


def sample_run(run: SymbolicExecutor, numbers: Mapping[Value, int]) -> SymbolicExecutor:
    """Each number is clamped to its input's range. A grid that the call gives has two blocks along each used axis."""
    kernel, fixed = run.kernel, {}
    for value, wanted in numbers.items():
        low, high = run.intervals.of(value)
        fixed[value] = min(max(wanted, low), high)
    if kernel.grid is None:
        used = block_axes(kernel.body).union(kernel.repeated_axes)
        x, y, z = (Poly.of(2 if axis in used else 1) for axis in range(3))
        kernel = replace(kernel, grid=(x, y, z))
    return trace(kernel, run.intervals, fixed)


def named_arguments(sample: SymbolicExecutor, chosen: Iterable[tuple[str, int]] = ()) -> tuple[tuple[str, int], ...]:
    """The arguments that `sample` fixes, with the others that a witness has `chosen`."""
    known = {value.name: number for value, number in sample.launch.fixed.items()} | dict(chosen)
    return tuple((value.name, known[value.name]) for value in sample.kernel.scalars if value.name in known)
