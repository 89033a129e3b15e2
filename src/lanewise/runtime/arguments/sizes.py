"""Solves a signature's size names from the extents of a call's arguments, and checks that all of them agree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.language.signature import solving_order
from lanewise.logic.poly import Constraint, Poly


class Extent(NamedTuple):
    """One axis of an array argument, or the value of an `lw.Size` argument."""

    parameter: str
    axis: int | None
    """None for an `lw.Size`, and for the only axis of an array."""
    declared: Poly
    actual: int | None
    """None for an `Out` that is left out."""

    def refusal(self, expected: str, help: str = "") -> ArgumentError:
        where = "" if self.axis is None else f" along axis {self.axis}"
        return ArgumentError("size-mismatch", self.parameter, f"size {expected}{where}", str(self.actual), help)


def solve_sizes(extents: Iterable[Extent]) -> dict[str, int]:
    extents = list(extents)
    useful = {at: extent.declared for at, extent in enumerate(extents) if extent.actual is not None}
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}
    while step := next(solving_order(useful, frozenset(sizes)), None):
        extent, name = extents[step[0]], step[1]
        linear = useful.pop(step[0]).linear_in(name)
        assert linear is not None and extent.actual is not None
        slope, rest = (part.evaluate(sizes) for part in linear)
        if slope == 0:
            continue
        value, remainder = divmod(extent.actual - rest, slope)
        if remainder or not 0 <= value < SIZE_LIMIT:
            known = _origins(extent.declared.names - {name}, sizes, sources)
            raise extent.refusal(f"{extent.declared}, for a whole {name} from 0 to 2^48 - 1", known)
        sizes[name], sources[name] = value, extent.parameter
    for extent in sorted(extents, key=lambda extent: extent.actual is not None):
        if unknown := ", ".join(sorted(extent.declared.names - sizes.keys())):
            got = "none" if extent.actual is None else f"size {extent.declared} = {extent.actual}"
            raise ArgumentError("size-mismatch", extent.parameter, f"an argument that tells {unknown}", got)
    for extent in extents:
        value = extent.declared.evaluate(sizes)
        if extent.actual is None and not 0 <= value < SIZE_LIMIT:
            known = _origins(extent.declared.names, sizes, sources)
            expected = "a size from 0 to 2^48 - 1"
            raise ArgumentError("size-mismatch", extent.parameter, expected, f"{extent.declared} = {value}", known)
        if extent.actual not in (None, value):
            expected = f"{extent.declared} = {value}" if extent.declared.names else str(value)
            raise extent.refusal(expected, _origins(extent.declared.names, sizes, sources))
    return sizes


def _origins(names: Iterable[str], sizes: Mapping[str, int], sources: Mapping[str, str]) -> str:
    return ", and ".join(f"`{sources[name]}` makes {name} = {sizes[name]}" for name in sorted(names))


def check_requirements(requires: Iterable[Constraint], sizes: Mapping[str, int]) -> None:
    for required in requires:
        if not required.holds(sizes):
            got = ", ".join(f"{name} = {sizes[name]}" for name in sorted(required.names))
            raise ArgumentError("unmet-requirement", "requires", str(required), got or "constants that break it")
