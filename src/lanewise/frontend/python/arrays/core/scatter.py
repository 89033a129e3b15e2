"""Emits a `Scatter`, and the `Write`s in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from lanewise.frontend.python.arrays.core.context import ArrayContext, NestLevel
from lanewise.frontend.python.arrays.core.values import ArrayValue, leaves_in
from lanewise.frontend.python.core.values import FrontValue, Tuple
from lanewise.frontend.python.types.data import to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import i64, scalars_of
from lanewise.ir.values import TRUE, Constant, Operand, Value


def loop_body(cx: ArrayContext, length: Operand, work: Callable[[Operand], object]) -> tuple[Value, n.Region]:
    """The index and the body of a `Scatter`."""
    index = Value(i64, "i")

    def code() -> tuple[()]:
        work(index)
        return ()

    return index, cx.body(NestLevel(index, length), [index], code)


def for_each(cx: ArrayContext, length: Operand, work: Callable[[Operand], object]) -> None:
    """A parallel loop within a `Scatter`, which writes that one's arrays."""
    index, body = loop_body(cx, length, work)
    cx.add(a.Scatter(cx.span, (), length, (), index, (), body))


def scattered(
    cx: ArrayContext, array: ArrayValue, length: Operand, work: Callable[[Operand, Sequence[Value]], object]
) -> ArrayValue:
    """Gives `array` as it is once `work(i, targets)` has written to it, for each `i` below `length`."""
    params, results = (tuple(Value(column.type) for column in array.columns) for _ in range(2))
    index, body = loop_body(cx, length, lambda i: work(i, params))
    cx.add(a.Scatter(cx.span, results, length, array.columns, index, params, body))
    return replace(array, columns=results, span=cx.span, bases=frozenset(results), is_iota=False)


def write_scalars(
    cx: ArrayContext,
    targets: Sequence[Value],
    indices: Sequence[Operand],
    scalars: Sequence[Operand],
    ops: Iterator[a.WriteOp],
    guard: Operand = TRUE,
) -> None:
    """Writes the scalars of one element of each target, each with the next of `ops`."""
    places = [(target, *scalar) for target in targets for scalar in scalars_of(a.type_of(target).element)]
    for (target, field, position), scalar in zip(places, scalars, strict=True):
        at = (*indices, *(Constant(i64, inner) for inner in position))
        cx.add(a.Write(cx.span, next(ops), target, at, field, scalar, guard))


def store(cx: ArrayContext, targets: Sequence[Value], indices: Sequence[Operand], value: FrontValue) -> None:
    """Writes an element or a row, which nothing else writes."""
    if isinstance(value, ArrayValue):
        row = value
        for_each(cx, row.length, lambda i: store(cx, targets, (*indices, i), row.get(i)))
    elif isinstance(value, Tuple):
        remaining = iter(targets)
        for item in value.items:
            store(cx, list(islice(remaining, len(list(leaves_in(item))))), indices, item)
    else:
        scalars = to_scalars(cx, value, a.type_of(targets[0]).element, "an element")
        write_scalars(cx, targets, indices, scalars, iter(["store"] * len(scalars)))
