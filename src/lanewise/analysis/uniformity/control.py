"""What decides whether a thread reaches a point of the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand
from lanewise.records import dataclass


@dataclass(eq=False, slots=True)
class Split:
    """Threads that agree in `same` go the same way. The tree is kept so that a diagnostic can say why others may not.

    A leaf is the test of one `branch`. Any other node stands for all its `parts`, earliest first.
    """

    same: Equivalence
    parts: tuple[Split, ...] = ()
    branch: n.If | n.For | None = None
    exit: n.Exit | None = None
    """The parts decide who takes this exit, and so misses what follows it."""


class Divergence(NamedTuple):
    """A test that may part the members of a group, and the exit by which some of them then go, if any."""

    branch: n.If | n.For
    exit: n.Exit | None
    same: Equivalence


@dataclass(frozen=True, eq=False, slots=True)
class Assumption:
    """A list of the conditions that held on the way to a point, latest first."""

    condition: Operand
    truth: bool
    earlier: Assumption | None

    def __iter__(self) -> Iterator[tuple[Operand, bool]]:
        each: Assumption | None = self
        while each is not None:
            yield each.condition, each.truth
            each = each.earlier


class Point(NamedTuple):
    split: Split
    threads: int
    """Those that may get here. The others surely do not."""
    narrowed: Mapping[Operand, Fact]
    """Tighter bounds that hold here, on bases that the whole block shares."""
    assumed: Assumption | None


class ExitEdge(NamedTuple):
    """An exit that some thread may take, on its way to its target."""

    exit: n.Exit
    split: Split
    """Who takes it, of the threads that enter the operation that it has left so far."""
    point: Point
    facts: tuple[Fact, ...]
