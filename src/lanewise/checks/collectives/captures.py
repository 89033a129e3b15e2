"""Finds what a reduction's operator captures. Any member may apply the operator, so all must capture the same."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.values import Value
from lanewise.ir.walk import exits_in, operands_of, params_of, results_of, walk


def captured_values(operator: n.Operator) -> Iterator[tuple[Value, Span]]:
    """Each value that does not depend on the operator's arguments, with the place where the operator uses it."""
    own: set[Value] = set(operator.params)
    users: list[n.Op | n.Exit] = []
    for op in walk(operator.body):
        is_formula = isinstance(op, n.Prim | n.Coordinate | n.Check) or (
            isinstance(op, n.Load) and op.place.buffer.space != "local"
        )
        if not is_formula or not own.isdisjoint(operands_of(op)):
            own.update(results_of(op), params_of(op))
            users.append(op)
    for user in (*users, *exits_in(operator.body)):
        yield from ((each, user.span) for each in operands_of(user) if isinstance(each, Value) and each not in own)


def captured_memory(operator: n.Operator) -> Iterator[n.Load | n.Store]:
    """The accesses to local arrays that were made outside the operator."""
    ops = list(walk(operator.body))
    own = {op.buffer for op in ops if isinstance(op, n.Clear)}
    for op in ops:
        if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "local" and op.place.buffer not in own:
            yield op
