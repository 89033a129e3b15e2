"""Refuses `b += 1` where it would differ from NumPy's.

NumPy changes the array itself, so every other name for it, and every view of it, sees the change. Here only `b` is
bound to a new array. The two agree unless one of those other names is read afterwards.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.context import CallFrame
from lanewise.frontend.python.core.usage import VariableUsage, assigned_in
from lanewise.frontend.python.core.values import FrontValue


def demand_unshared(cx: ArrayContext, name: str, old: FrontValue) -> None:
    if not isinstance(old, ArrayValue):
        return
    places = [*(frame.call for frame in cx.frames[1:]), cx.span]
    for frame, place in zip(cx.frames, places, strict=True):
        for other, value in frame.variables.items():
            if place is None or (other == name and frame is cx.frame):
                continue
            is_shared = any(array.bases & old.bases for array in _arrays_in(value))
            if is_shared and any(_is_read_later(frame, it, place) for it in (other, *_closures_over(frame, other))):
                message = f"in NumPy this would also change `{other}`, which is read later, but here it would not"
                raise cx.refuse("write-to-input", message, f"to change only `{name}`, write `{name} = {name} + ...`")


def _closures_over(frame: CallFrame, name: str) -> Iterator[str]:
    """The names of the nested functions that read this variable."""
    for node in (inner for statement in frame.names.body for inner in ast.walk(statement)):
        if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)):
            function = node.value if isinstance(node, ast.Assign) else node
            assert isinstance(function, ast.Lambda | ast.FunctionDef)
            if any(_reads_in(function, name)) and name not in VariableUsage(function).local:
                yield from assigned_in([node])


def _reads_in(node: ast.AST, name: str) -> Iterator[ast.Name]:
    for inner in ast.walk(node):
        target = inner.target if isinstance(inner, ast.AugAssign) else inner
        if isinstance(target, ast.Name) and target.id == name and (target is not inner or type(target.ctx) is ast.Load):
            yield target


def _holds(outer: Span, inner: Span) -> bool:
    starts_within = (outer.line, outer.column) <= (inner.line, inner.column)
    return starts_within and (inner.end_line, inner.end_column) <= (outer.end_line, outer.end_column)


def _arrays_in(value: FrontValue) -> Iterator[ArrayValue]:
    if isinstance(value, ArrayValue):
        yield value
    for part in value.parts:
        yield from _arrays_in(part)


class _Live(NamedTuple):
    """Whether the variable may be read before it is assigned: going on from here, after `break`, after `continue`."""

    next: bool = False
    on_break: bool = False
    on_continue: bool = False


def _is_read_later(frame: CallFrame, name: str, place: Span) -> bool:
    """A backward liveness analysis of one variable, for the point after the statement or the call at `place`."""
    found = False

    def through(node: ast.stmt | ast.expr, after: bool) -> bool:
        nonlocal found
        reads = list(_reads_in(node, name))
        if _holds(frame.source.span(node), place):
            found |= after or not all(_holds(place, frame.source.span(read)) for read in reads)
        return after or bool(reads)

    def before(body: Sequence[ast.stmt], live: _Live) -> bool:
        for node in reversed(body):
            after = live.next
            match node:
                case ast.If():
                    is_live = through(node.test, before(node.body, live) | before(node.orelse, live))
                case ast.For() | ast.While():
                    is_bound = isinstance(node, ast.For) and name in assigned_in([node.target])
                    again = after or (isinstance(node, ast.While) and any(_reads_in(node.test, name)))
                    again |= before(node.body, _Live(again, after, again)) and not is_bound
                    before(node.body, _Live(again, after, again))
                    is_live = through(node.test if isinstance(node, ast.While) else node.iter, again)
                case ast.Break() | ast.Continue():
                    is_live = live.on_break if isinstance(node, ast.Break) else live.on_continue
                case _:
                    is_live = through(node, after and type(node) is not ast.Return and name not in assigned_in([node]))
            live = live._replace(next=is_live)
        return live.next

    before(frame.names.body, _Live())
    return found
