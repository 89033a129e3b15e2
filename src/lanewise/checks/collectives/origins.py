"""Traces a value that differs within a group back to where the difference begins."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.memory.local_arrays import Choice
from lanewise.checks.findings import Origin, Propagation
from lanewise.ir import nodes as n
from lanewise.ir.values import Group, Operand, Value
from lanewise.ir.walk import operands_of

_MAX_STEPS = 3


class _Trail(NamedTuple):
    value: Value
    step: Propagation | None
    """How `value` bears on the next one."""
    later: _Trail | None


def tested_by(branch: n.If | n.For) -> tuple[Operand, ...]:
    return (branch.condition,) if isinstance(branch, n.If) else (branch.start, branch.stop, branch.step)


def find_origin(facts: Uniformity, operands: Iterable[Operand], group: Group) -> Origin | None:
    """Searches breadth first, so as to give the shortest chain of differing values."""
    seen: set[Operand] = set()
    pending: deque[_Trail] = deque()

    def follow(candidates: Iterable[Operand], step: Propagation | None, later: _Trail | None) -> None:
        for each in candidates:
            if isinstance(each, Value) and each not in seen and not facts.same(each, group):
                seen.add(each)
                pending.append(_Trail(each, step, later))

    follow(operands, None, None)
    while pending:
        trail = pending.popleft()
        value = trail.value
        match op := facts.definitions.op[value]:
            case n.Coordinate() | n.Atomic() | n.Clock() | n.Collective() | n.ActiveLanes():
                return _origin(facts, op, trail)
            case n.Load(place=place) if place.buffer.space == "local":
                dependences = facts.local_dependences[id(op)]
                follow((each for each in dependences if isinstance(each, Value)), None, trail)
                for choice in (each for each in dependences if isinstance(each, Choice)):
                    if cause := facts.divergent_choice(choice, group):
                        kind: Literal["loop", "branch"] = "loop" if choice.kind == "iterations" else "branch"
                        follow(tested_by(cause.branch), Propagation(cause.branch.span, kind, place.buffer.name), trail)
            case n.Load() if facts.memory.writer(op) and all(facts.same(index, group) for index in op.place.indices):
                return _origin(facts, op, trail)
            case n.For() if value is op.index:
                follow((op.start, op.step), None, trail)
            case n.If() | n.Loop() | n.For() | n.Scope():
                follow(facts.definitions.sources[value], None, trail)
                if cause := facts.divergent_join(value, group):
                    by_loop = isinstance(op, n.Loop | n.For) and value in op.results
                    step = Propagation(cause.branch.span, "loop" if by_loop else "branch", value.name)
                    follow(tested_by(cause.branch), step, trail)
            case _:
                is_load = isinstance(op, n.Load) and value.name
                follow(operands_of(op), Propagation(op.span, "load", value.name) if is_load else None, trail)
    return None


def _origin(facts: Uniformity, op: n.Op, trail: _Trail) -> Origin:
    chain = [trail]
    while later := chain[-1].later:
        chain.append(later)
    # A warp's index is arithmetic on a coordinate, at the same span, and differs less than the coordinate does.
    while isinstance(op, n.Coordinate) and trail.later and facts.definitions.op[trail.later.value].span == op.span:
        trail = trail.later
    writer = facts.memory.writer(op) if isinstance(op, n.Load) else None
    steps = tuple(link.step for link in chain if link.step)[-_MAX_STEPS:]
    return Origin(op, facts.width(trail.value), writer.span if writer else None, steps)
