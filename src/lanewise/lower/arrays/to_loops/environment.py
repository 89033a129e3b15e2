"""What each value of the array IR has become, in one translation of a body."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.values import Constant, Operand
from lanewise.lower.arrays.to_loops.pull import PullArray, Stored


class Environment(dict[Operand, Operand | PullArray]):
    """A value that is not here is looked up in `outer`. Constants stand for themselves."""

    def __init__(self, outer: Environment | None = None) -> None:
        self.outer = outer
        self.labels: dict[n.Label, n.Label] = {}

    def __missing__(self, value: Operand) -> Operand | PullArray:
        return value if self.outer is None or isinstance(value, Constant) else self.outer[value]

    def scalar(self, value: Operand) -> Operand:
        found = self[value]
        assert not isinstance(found, PullArray)
        return found

    def array(self, value: Operand) -> PullArray:
        found = self[value]
        assert isinstance(found, PullArray)
        return found

    def stored(self, value: Operand) -> Stored:
        found = self[value]
        assert isinstance(found, Stored)
        return found

    def shape_of(self, array: Operand) -> tuple[Operand, ...]:
        return tuple(map(self.scalar, a.type_of(array).shape))
