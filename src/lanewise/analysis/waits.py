"""Finds the *waits* of a kernel: loops that may repeat with no change of their own, until another thread writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.analysis.dependence_graph import DependenceGraph, Source
from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.kernel import Kernel
from lanewise.ir.reachability import reachable
from lanewise.ir.types import boolean
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import exits_in, results_of, walk

COUNTING = ("add", "sub", "inc", "dec")
"""The atomics that give each caller a number of its own."""
_MAY_GIVE_AN_ARGUMENT = ("select", "and", "or", "min", "max")


class Wait(NamedTuple):
    loop: n.Loop
    polls: tuple[n.Load | n.Atomic, ...]
    """The reads that decide whether it goes on. A read of memory that the kernel never writes is not among them: it
    can only be waiting for the host."""
    controlling: frozenset[Source]
    """The values and buffers on which its jumps depend."""


def find_waits(kernel: Kernel) -> list[Wait]:
    ops = list(walk(kernel.body))
    loops = [op for op in ops if isinstance(op, n.Loop)]
    written = {buffer for op in ops for buffer in written_by(op) if buffer.space != "local"} if loops else set()
    return [wait for loop in loops if written for wait in _as_wait(loop, written)]


def only_reads(op: n.Atomic) -> bool:
    """Whether it never changes memory, as `atomic_add(flags, 0, 0)` does not."""
    if op.op == "cas":
        return op.args[0] == op.args[1]
    return op.op == "load" or (op.op in ("add", "sub", "or", "xor") and op.args[0] == _zero(op.args[0]))


def _zero(like: Operand) -> Constant:
    return Constant(like.type, 0.0 if like.type.is_float else 0)


def _as_wait(loop: n.Loop, written: set[Buffer]) -> Iterator[Wait]:
    inside = list(walk(loop.body))
    own = {buffer for op in inside for buffer in written_by(op)}
    reads: list[n.Load | n.Atomic] = [
        op for op in inside if isinstance(op, n.Load) and op.place.buffer in written - own
    ]
    reads += [op for op in inside if isinstance(op, n.Atomic) and (only_reads(op) or op.op not in COUNTING)]
    if not reads:
        return
    graph = DependenceGraph([loop], through_control=True)
    controlling = graph.closure(graph.deciding)
    polls = tuple(op for op in reads if op.result in controlling and op.place.buffer in written)
    if polls and not any(isinstance(op, n.Clock) and op.result in controlling for op in inside):
        if _may_stand_still(loop, controlling):
            yield Wait(loop, polls, frozenset(controlling))


def _may_stand_still(loop: n.Loop, controlling: set[Source]) -> bool:
    """Whether an iteration may leave the variables that control the loop as they were. A counter rules that out."""
    data = DependenceGraph([loop], through_control=False)
    definitions: dict[Source, n.Op] = {result: op for op in walk(loop.body) for result in results_of(op)}

    def follows(value: Operand, param: Value) -> bool:
        return param in data.closure([value], through_global_memory=False)

    def choices(source: Source) -> list[Source]:
        op = definitions.get(source)
        is_choice = isinstance(op, n.If | n.Scope) or (isinstance(op, n.Prim) and op.op in _MAY_GIVE_AN_ARGUMENT)
        return data.sources[source] if is_choice else []

    def may_keep(value: Source, param: Source) -> bool:
        return param in reachable([value], choices)

    for jump in exits_in(loop.body):
        if isinstance(jump, n.Continue) and jump.label is loop.label:
            moving = [
                (value, param)
                for value, param in zip(jump.values, loop.params, strict=True)
                if value is not param and param in controlling and param.type is not boolean and follows(value, param)
            ]
            # Of two that may each be kept, as the bounds of a binary search are, one usually moves.
            if len(moving) <= 1 and all(may_keep(*pair) for pair in moving):
                return True
    return False
