"""Rebuilds operations with other operands, buffers, regions or definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, assert_never, cast

from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar
from lanewise.ir.values import ArrayType, Buffer, Operand, RawMask, Subset, Value
from lanewise.ir.walk import DEFINITIONS, params_of, results_of

Node = TypeVar("Node", bound=n.Op | n.Exit)
_HOLDERS = (n.Place, n.Matrix, n.Formatted, Subset, RawMask)


def map_operands(op: Node, change: Callable[[Value], Operand]) -> Node:
    """`op` with `change` applied to each value that it reads itself. Its regions stay as they are."""
    # Most operations are these, and every pass comes through here.
    node: n.Op | n.Exit = op
    if type(node) is n.Prim:
        args = tuple([change(arg) if type(arg) is Value else arg for arg in node.args])
        return cast(Node, n.Prim(node.span, node.result, node.op, args, node.exact, node.relaxed))
    return cast(Node, _rebuilt(op, change))


# As closures, these two would leave a cycle for the garbage collector at every call.
def _rebuilt(node: Any, change: Callable[[Value], Operand]) -> Any:
    parts = []
    for name in node.__match_args__:
        part = getattr(node, name)
        parts.append(part if name == "span" or name in DEFINITIONS else _changed(part, change))
    return type(node)(*parts)


def _changed(part: Any, change: Callable[[Value], Operand]) -> Any:
    if type(part) is Value:
        return change(part)
    if type(part) is tuple:
        return tuple([_changed(item, change) for item in part])
    return _rebuilt(part, change) if isinstance(part, _HOLDERS) else part


def map_regions(op: n.Op, change: Callable[[n.Region], n.Region]) -> n.Op:
    if isinstance(op, n.Leaf):
        return op
    match op:
        case n.If():
            return n.If(op.span, op.results, op.condition, change(op.then), change(op.otherwise))
        case n.Loop() | n.For() | n.Scope():
            return replace(op, body=change(op.body))
        case n.Collective(operator=old):
            return replace(op, operator=replace(old, body=change(old.body))) if isinstance(old, n.Operator) else op
    if isinstance(op, n.ArrayOperation):
        return replace(op, body=change(op.body)) if hasattr(op, "body") else op
    assert_never(op)


Replacement = tuple[Iterable[n.Op], Iterable[Operand]]
"""The operations that take an operation's place, and what stands for each of its results."""


def rewrite(region: n.Region, change: Callable[[n.Op], Replacement | None]) -> n.Region:
    """Offers each operation to `change` in source order, inner ones first, with earlier replacements applied."""
    replaced: dict[Value, Operand] = {}

    def current(value: Value) -> Operand:
        return replaced.get(value, value)

    def visit(inner: n.Region) -> n.Region:
        ops: list[n.Op] = []
        for original in inner.ops:
            op = map_regions(map_operands(original, current) if replaced else original, visit)
            if (replacement := change(op)) is None:
                ops.append(op)
            else:
                ops.extend(replacement[0])
                replaced.update(zip(results_of(op), replacement[1], strict=True))
        return n.Region(tuple(ops), map_operands(inner.exit, current))

    return visit(region)


def clone(region: n.Region, bound: Mapping[Value, Operand]) -> n.Region:
    """A copy that defines fresh values and labels, and reads `bound[value]` in place of each `value`."""
    values = dict(bound)
    labels: dict[n.Label, n.Label] = {}

    def current(value: Value) -> Operand:
        return values.get(value, value)

    def visit(inner: n.Region) -> n.Region:
        ops = tuple(copy(op) for op in inner.ops)
        exit = map_operands(inner.exit, current)
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            exit = replace(exit, label=labels.get(exit.label, exit.label))
        return n.Region(ops, exit)

    def copy(op: n.Op) -> n.Op:
        if type(op) is n.Prim and type(op.result.type) is Scalar:
            args = tuple([values.get(arg, arg) if type(arg) is Value else arg for arg in op.args])
            result = values[op.result] = Value(op.result.type, op.result.name)
            return n.Prim(op.span, result, op.op, args, op.exact, op.relaxed)
        fresh = {value: Value(value.type, value.name) for value in (*results_of(op), *params_of(op))}
        values.update(fresh)
        for value in fresh.values():
            if isinstance(held := value.type, ArrayType):
                value.type = replace(held, shape=tuple(current(it) if type(it) is Value else it for it in held.shape))
        changes: dict[str, Any] = {}
        for name in DEFINITIONS:
            if (part := getattr(op, name, None)) is not None:
                changes[name] = fresh[part] if isinstance(part, Value) else tuple(fresh[value] for value in part)
        match op:
            case n.Loop(label=label) | n.For(label=label) | n.Scope(label=label):
                changes["label"] = labels[label] = replace(label)
            case n.Collective(operator=n.Operator(params, body)):
                changes["operator"] = n.Operator(tuple(fresh[value] for value in params), body)
        return map_regions(replace(map_operands(op, current), **changes), visit)

    return visit(region)


def with_buffers(region: n.Region, new: Mapping[Buffer, Buffer]) -> n.Region:
    """Points the accesses of `region` at other buffers."""

    def moved(matrix: n.Matrix) -> n.Matrix:
        first = matrix.first
        return replace(matrix, first=first and replace(first, buffer=new.get(first.buffer, first.buffer)))

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Collective) and op.matrices:
            return [replace(op, matrices=tuple(map(moved, op.matrices)))], op.results
        if not isinstance(op, n.Load | n.Store | n.Atomic | n.Prefetch) or op.place.buffer not in new:
            return None
        return [replace(op, place=replace(op.place, buffer=new[op.place.buffer]))], results_of(op)

    return rewrite(region, change)


def carrying(loop: n.Loop | n.For, param: Value, first: Operand, following: Operand) -> n.Loop | n.For:
    """`loop` with one more parameter, which every `Continue` renews as `following`."""
    is_result = isinstance(loop, n.For)

    def extended(region: n.Region) -> n.Region:
        exit = region.exit
        if isinstance(exit, n.Continue | n.Break) and exit.label is loop.label:
            if isinstance(exit, n.Continue) or is_result:
                exit = replace(exit, values=(*exit.values, following if isinstance(exit, n.Continue) else param))
        return n.Region(tuple(map_regions(op, extended) for op in region.ops), exit)

    results = (*loop.results, Value(param.type)) if is_result else loop.results
    params, inits = (*loop.params, param), (*loop.inits, first)
    return replace(loop, results=results, params=params, inits=inits, body=extended(loop.body))
