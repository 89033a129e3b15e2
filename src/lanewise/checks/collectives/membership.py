"""Proves that only the members of a subset reach its collective, from the conditions that held on the way there."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.definitions import Definitions
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Group, Operand, Subset

_MAX_PROPOSITIONS = 12
_MAX_DEPTH = 100

Cases = TypeVar("Cases", bound=Any)
"""A set with `&` and `|`: the bits of an `int`, or an array of booleans."""


def lineage(group: Group | None) -> Iterator[Subset]:
    """`group` and the halves or active lanes that it was split from."""
    while isinstance(group, Subset):
        yield group
        group = group.parent


def only_members_reach(op: n.Collective, group: Subset, facts: Uniformity) -> bool:
    point = facts.point(op)
    settled = [each.inside for each in lineage(group) if not point.threads & ~facts.known_true(each.inside)]
    if group.inside in settled:
        return True
    table = _TruthTable(facts.definitions, group.inside)
    outside = table.rows(group.inside)[False]
    for condition, truth in chain(((inside, True) for inside in settled), point.assumed or ()):
        outside &= table.rows(condition)[truth]
        if not outside:
            return True
    return False


def connect(op: str, args: Sequence[tuple[Cases, Cases]]) -> tuple[Cases, Cases] | None:
    """Where the connective `op` may be false and where it may be true, given the same of its arguments."""
    match op, args:
        case "not", [(no, yes)]:
            return yes, no
        case "and", [a, b]:
            return a[False] | b[False], a[True] & b[True]
        case "or", [a, b]:
            return a[False] & b[False], a[True] | b[True]
        case "select", [(no, yes), a, b]:
            return yes & a[False] | no & b[False], yes & a[True] | no & b[True]
    return None


class _TruthTable:
    """A truth table over the propositions in a goal. A set of its rows is an `int`, with a bit for each."""

    def __init__(self, definitions: Definitions, goal: Operand) -> None:
        self._definitions = definitions
        propositions = self._propositions_of(goal)
        self._every_row = (1 << (1 << len(propositions))) - 1
        self._columns = {proposition: _column(at, len(propositions)) for at, proposition in enumerate(propositions)}
        self._known: dict[Operand, tuple[int, int]] = {}

    def _propositions_of(self, goal: Operand) -> list[Hashable]:
        """Splits the goal at `and`, `or`, `not` and `select`, breadth first, for as long as the table stays small."""
        pending, propositions = [goal], dict[Hashable, None]()
        for _ in range(_MAX_DEPTH):
            if not pending:
                break
            operand = pending.pop(0)
            parts = self._definitions.connective(operand)[1]
            if parts and len(propositions) + len(pending) + len(parts) <= _MAX_PROPOSITIONS:
                pending += parts
            elif not isinstance(operand, Constant):
                propositions[self._definitions.literal(operand)[0]] = None
        return list(propositions | {self._definitions.literal(operand)[0]: None for operand in pending})

    def rows(self, operand: Operand, depth: int = 0) -> tuple[int, int]:
        """The rows in which `operand` may be false, and those in which it may be true."""
        if operand not in self._known:
            self._known[operand] = self._evaluate(operand, depth)
        return self._known[operand]

    def _evaluate(self, operand: Operand, depth: int) -> tuple[int, int]:
        every = self._every_row
        if isinstance(operand, Constant):
            return (0, every) if operand.value else (every, 0)
        proposition, affirmed = self._definitions.literal(operand)
        if (column := self._columns.get(proposition)) is not None:
            return (every ^ column, column) if affirmed else (column, every ^ column)
        op, args = self._definitions.connective(operand) if depth < _MAX_DEPTH else ("", ())
        return connect(op, [self.rows(arg, depth + 1) for arg in args]) or (every, every)


@cache
def _column(position: int, propositions: int) -> int:
    return sum(1 << row for row in range(1 << propositions) if row >> position & 1)
