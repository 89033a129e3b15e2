"""Traces a value that differs within a group back to where the difference begins, as notes for a diagnostic."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.control import Divergence
from lanewise.checks.collectives.repairs import unit_of
from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n
from lanewise.ir.values import Group, Operand, Tile, Value
from lanewise.ir.walk import operands_of

_MAX_STEPS = 3


class Origin(NamedTuple):
    op: n.Op | None
    """The first operation whose result differs."""
    notes: list[Note]


class _Trail(NamedTuple):
    value: Value
    note: Note | None
    """How `value` bears on the next one."""
    later: _Trail | None


def tested_by(branch: n.If | n.For) -> tuple[Operand, ...]:
    return (branch.condition,) if isinstance(branch, n.If) else (branch.start, branch.stop, branch.step)


def trace(facts: Uniformity, operands: Iterable[Operand], group: Group) -> Origin:
    """Follows the shortest chain of differing values."""
    seen: set[Operand] = set()
    pending: deque[_Trail] = deque()

    def follow(candidates: Iterable[Operand], note: Note | None, later: _Trail | None) -> None:
        for each in candidates:
            if isinstance(each, Value) and each not in seen and not facts.same(each, group):
                seen.add(each)
                pending.append(_Trail(each, note, later))

    follow(operands, None, None)
    while pending:
        trail = pending.popleft()
        value = trail.value
        op = facts.definitions.op[value]
        if beginning := _beginning(facts, op, trail, group):
            return Origin(op, [*beginning, *_steps(trail)])
        if isinstance(op, n.For) and value is op.index:
            follow((op.start, op.step), None, trail)
        elif isinstance(op, n.If | n.Loop | n.For | n.Scope):
            follow(facts.definitions.sources[value], None, trail)
            if divergence := facts.divergent_join(value, group):
                follow(tested_by(divergence.branch), _choice(value, op, divergence), trail)
        else:
            is_load = isinstance(op, n.Load) and value.name
            follow(operands_of(op), Note(op.span, f"so `{value.name}` can differ too") if is_load else None, trail)
    return Origin(None, [])


def _steps(trail: _Trail | None) -> list[Note]:
    notes = []
    while trail is not None:
        notes += [trail.note] if trail.note else []
        trail = trail.later
    return notes[-_MAX_STEPS:]


def _choice(value: Value, op: n.Op, divergence: Divergence) -> Note:
    name = f"`{value.name}`" if value.name else "the result"
    if isinstance(op, n.Loop | n.For) and value in op.results:
        return Note(divergence.branch.span, f"so the number of turns can differ, and {name} with it")
    return Note(divergence.branch.span, f"so {name} can differ, since it depends on this test")


def _beginning(facts: Uniformity, op: n.Op, trail: _Trail, group: Group) -> list[Note]:
    """Why the result of `op` may differ even where its operands do not."""
    unit = unit_of(group)
    match op:
        case n.Coordinate():
            # `lw.warp_idx` is arithmetic on a coordinate, and differs less than that does.
            while trail.later and facts.definitions.op[trail.later.value].span == op.span:
                trail = trail.later
            return [Note(op.span, f"differs {_spread(facts, facts.width(trail.value), unit)}")]
        case n.Atomic():
            return [Note(op.span, f"an atomic can give each {unit} a different value")]
        case n.Clock():
            return [Note(op.span, f"each {unit} reads the clock at its own time")]
        case n.Load(place=place) if place.buffer.space == "local":
            return [Note(op.span, f"each {unit} has its own `{place.buffer.name}`")]
        case n.Load(place=place) if (writer := facts.memory.writer(op)) and all(
            facts.same(index, group) for index in place.indices
        ):
            when = "with no barrier between this and the read" if place.buffer.space == "shared" else "by this kernel"
            return [
                Note(op.span, f"can change while the {unit}s read it"),
                Note(writer.span, f"`{place.buffer.name}` is written here, {when}"),
            ]
        case n.Collective() | n.ActiveLanes():
            return [Note(op.span, f"can differ {_spread(facts, facts.width(trail.value), unit, op)}")]
    return []


def _spread(facts: Uniformity, width: int, unit: str, op: n.Op | None = None) -> str:
    """Words for a value that is the same over runs of `width` lanes."""
    if width == facts.kernel.warp_size:
        return "from warp to warp"
    if isinstance(op, n.Collective) and op.group == Tile(width) and width > 1:
        return "from tile to tile"
    return f"from {unit} to {unit}" if width == 1 else f"between runs of {width} lanes"
