"""Control dependence: the conditions that decide whether a thread reaches a point of the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand


@dataclass(eq=False, slots=True)
class ControlDependence:
    """The tests on which reaching a point depends. Threads that `same` relates go the same way at all of them.

    It is a tree, so that a diagnostic can name the test at fault. A leaf is the test of one `branch`. Any other node
    combines its `parts`, earliest first.
    """

    same: Equivalence
    parts: tuple[ControlDependence, ...] = ()
    branch: n.If | n.For | None = None
    exit: n.Exit | None = None
    """The parts decide who takes this exit, and so misses what follows it."""
    loop: n.Label | None = None
    """The parts decide how many iterations of this loop a thread takes."""


class BranchTest(NamedTuple):
    """A leaf of a `ControlDependence`, with what the nodes above it add."""

    branch: n.If | n.For
    exit: n.Exit | None
    same: Equivalence
    subsets: int
    """The run-time sets whose members go the same way at it."""
    loops: frozenset[n.Label]
    """It counts in earlier iterations of these loops too."""


class Divergence(NamedTuple):
    """A test at which a group's members may go different ways, and any exit that some of them then take."""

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


class ControlState(NamedTuple):
    """What is known of control flow at one operation."""

    split: ControlDependence
    threads: int
    """The threads that may get here. The others surely do not."""
    narrowed: Mapping[Operand, Fact]
    """Tighter bounds that hold here, on bases that the whole block shares."""
    assumed: Assumption | None


class ExitEdge(NamedTuple):
    """An exit that some thread may take, while it is passed outwards to the operation that it targets."""

    exit: n.Exit
    split: ControlDependence
    """What decides which threads take it, of those that enter the outermost operation that it has crossed so far."""
    point: ControlState
    facts: tuple[Fact, ...]
