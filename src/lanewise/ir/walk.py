"""Reads the parts of any operation, so that a pass names only the operations that it cares about.

No function here has a default case. An operation that is not listed fails in mypy, and again when it is met.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import UnionType
from typing import TypeAlias, assert_never

from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.values import Block, Buffer, Constant, Group, Operand, RawMask, Subset, TileGroup, Value

DEFINITIONS = ("result", "results", "params", "index")
"""The names of the fields that hold the values which an operation defines."""
_WITHOUT_PARAMS: TypeAlias = n.Leaf | n.If | n.Scope


def results_of(op: n.Op) -> tuple[Value, ...]:
    match op:
        case n.Prim() | n.Coordinate() | n.Check() | n.Load() | n.Atomic() | n.ActiveLanes() | n.Clock() | n.Failed():
            return (op.result,)
        case n.If() | n.Loop() | n.For() | n.Scope() | n.Collective() | n.Barrier() | n.Service() | n.WideAccess():
            return op.results
        case n.Store() | n.Prefetch() | n.Clear() | n.Fence() | n.DemandUniform() | n.Print() | n.Sleep():
            return ()
        case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
            return ()
    if isinstance(op, n.ArrayOperation):
        return op.parts("result", "results")
    assert_never(op)


def params_of(op: n.Op) -> tuple[Value, ...]:
    """The values that `op` defines for its own regions."""
    if isinstance(op, _WITHOUT_PARAMS):
        return ()
    match op:
        case n.Loop():
            return op.params
        case n.For():
            return (op.index, *op.params)
        case n.Collective():
            return op.operator.params if isinstance(op.operator, n.Operator) else ()
    if isinstance(op, n.ArrayOperation):
        return op.parts("index", "params")
    assert_never(op)


def regions_of(op: n.Op) -> tuple[n.Region, ...]:
    if isinstance(op, n.Leaf):
        return ()
    match op:
        case n.If():
            return op.then, op.otherwise
        case n.Loop() | n.For() | n.Scope():
            return (op.body,)
        case n.Collective():
            return (op.operator.body,) if isinstance(op.operator, n.Operator) else ()
    if isinstance(op, n.ArrayOperation):
        return op.parts("body")
    assert_never(op)


def operands_of(op: n.Op | n.Exit) -> tuple[Operand, ...]:
    """What `op` itself reads, without what its regions read."""
    match op:
        case n.Prim() | n.Service():
            return op.args
        case n.Load(place=place) | n.Prefetch(place=place):
            return (*place.indices, place.guard)
        case n.Store(place=place):
            return (*place.indices, place.guard, op.value)
        case n.WideAccess(place=place):
            return (*place.indices, place.guard, *op.values)
        case n.Atomic(place=place):
            return (*place.indices, place.guard, *op.args)
        case n.CopyAsync(into=into, source=source):
            return (*into.indices, into.guard, *source.indices, source.guard)
        case n.Yield() | n.Break() | n.Continue() | n.Leave():
            return op.values
        case n.Check():
            return (*op.conditions, *message_values(op.message), *(() if op.thread is None else (op.thread,)))
        case n.If(condition=only) | n.Barrier(predicate=only) | n.DemandUniform(value=only) | n.Sleep(nanoseconds=only):
            return (only,)
        case n.Loop():
            return op.inits
        case n.For():
            return (op.start, op.stop, op.step, *op.inits)
        case n.Collective():
            views = [each for it in op.matrices if it.first for each in (*it.first.indices, it.first.guard)]
            views += [step for it in op.matrices for _, step in it.steps if not isinstance(step, int)]
            return (*op.args, *(() if op.lane is None else (op.lane,)), *group_operands(op.group), *views)
        case n.Print():
            return message_values(op.message)
        case n.Coordinate() | n.Clear() | n.Fence() | n.ActiveLanes() | n.Clock() | n.Failed() | n.Scope():
            return ()
        case n.CommitCopies() | n.WaitCopies() | n.Return() | n.Unreachable():
            return ()
    if isinstance(op, n.ArrayOperation):
        parts = op.parts(*[name for name in op.__match_args__ if name not in DEFINITIONS])
        return tuple([part for part in parts if isinstance(part, (Value, Constant))])
    assert_never(op)


def message_values(message: n.Message) -> tuple[Operand, ...]:
    return tuple(part.value for part in message if isinstance(part, n.Formatted))


def group_operands(group: Group | None) -> tuple[Operand, ...]:
    match group:
        case Subset():
            return (group.members, group.inside, *group_operands(group.parent))
        case RawMask():
            return (group.members,)
        case Block() | TileGroup() | None:
            return ()
    assert_never(group)


def walk(region: n.Region) -> Iterator[n.Op]:
    """Every operation within `region`, in source order, each before those that it holds."""
    return walk_ops(region.ops)


def contains(region: n.Region, kind: type | UnionType) -> bool:
    """Whether some operation within `region`, at any depth, is of this kind."""
    return any(isinstance(op, kind) for op in walk(region))


def walk_ops(ops: Iterable[n.Op]) -> Iterator[n.Op]:
    for op in ops:
        yield op
        # Most operations are these, and this is the compiler's hottest loop.
        for region in () if type(op) is n.Prim else regions_of(op):
            yield from walk_ops(region.ops)


def defined_in(ops: Iterable[n.Op]) -> set[Value]:
    return {value for op in walk_ops(ops) for value in (*results_of(op), *params_of(op))}


def exits_in(region: n.Region) -> Iterator[n.Exit]:
    """The exit of `region` and of every region within it."""
    yield from (inner.exit for op in walk(region) for inner in regions_of(op))
    yield region.exit


def buffers_in(region: n.Region) -> list[Buffer]:
    """In order of first use. This is how a target finds the shared and local memory to allocate."""
    found: list[Buffer] = []
    for op in walk(region):
        found += [op.place.buffer] if isinstance(op, n.Prefetch) else [access.buffer for access in accesses_of(op)]
    return list(dict.fromkeys(found))


def constant_range(loop: n.For) -> range | None:
    """The values of the loop's index, if its bounds are constants."""
    match loop.start, loop.stop, loop.step:
        case Constant(value=int(start)), Constant(value=int(stop)), Constant(value=int(step)):
            return range(start, stop, step) if step else range(0)
    return None


def block_axes(body: n.Region) -> set[int]:
    """The axes along which it reads `block_idx`."""
    return {op.axis for op in walk(body) if isinstance(op, n.Coordinate) and op.kind == "block_idx"}
