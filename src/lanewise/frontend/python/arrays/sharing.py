"""Refuses `b += 1` and `b[i] = v` where they would differ from NumPy's.

NumPy changes the array itself, so every other name for it, and every view of it, sees the change. Here only `b` is
bound to a new array. The two agree unless one of those other names is read afterwards.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.context import CallFrame
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.usage import VariableUsage, assigned_in
from lanewise.frontend.python.core.values import FrontValue


def demand_changeable(cx: ArrayContext, name: str, old: FrontValue, pending: Sequence[FrontValue]) -> None:
    """As in a kernel, the elements of a small array may be assigned, unless it is an argument's."""
    array, extents = ArrayValue.of(old), [poly_of(cx, length).constant for length in ArrayValue.of(old).shape]
    if None in extents or math.prod(filter(None, extents)) > MAX_SMALL_ELEMENTS:
        help = f"make a new array, with `{name} = {name}.at[i].set(v)`, `lw.scatter`, `lw.where` or `lw.map`"
        raise cx.refuse("write-to-input", "an array function is pure, so its arrays never change", help)
    help = f"change a copy: `{name} = {name}.copy()`"
    if array.bases & cx.argument_bases:
        raise cx.refuse("write-to-input", "an array function is pure, so its arguments never change", help)
    if any(each.bases & array.bases for value in pending for each in _arrays_in(value)):
        message = "in NumPy this would also change an array that this statement has yet to assign"
        raise cx.refuse("write-to-input", message, "take a `.copy()` of it on the right side")
    demand_unshared(cx, name, old, help)


def demand_unshared(cx: ArrayContext, name: str, old: FrontValue, help: str = "") -> None:
    if not isinstance(old, ArrayValue):
        return
    help = help or f"to change only `{name}`, write `{name} = {name} + ...`"
    places = [*(frame.call for frame in cx.frames[1:]), cx.span]
    for frame, place in zip(cx.frames, places, strict=True):
        for other, value in frame.variables.items():
            if place is None or not any(array.bases & old.bases for array in _arrays_in(value)):
                continue
            if _is_looped_over(frame, other, place, old):
                message = f"in NumPy this would also change what the loop over `{other}` reads, but here it would not"
                raise cx.refuse("write-to-input", message, f"loop over `{other}.copy()`, or over its indices")
            is_itself = other == name and frame is cx.frame
            if not is_itself and any(_is_read_later(frame, it, place) for it in (other, *_closures_over(frame, other))):
                message = f"in NumPy this would also change `{other}`, which is read later, but here it would not"
                raise cx.refuse("write-to-input", message, help)


def _is_looped_over(frame: CallFrame, name: str, place: Span, changed: ArrayValue) -> bool:
    """Whether `place` is in a loop over this variable, and changes the whole of it, not a row."""
    for node in (inner for statement in frame.names.body for inner in ast.walk(statement)):
        if isinstance(node, ast.For) and name in _viewed_by(node.iter):
            is_row = all(len(changed.shape) < len(array.shape) for array in _arrays_in(frame.variables[name]))
            if not is_row and any(_holds(frame.source.span(statement), place) for statement in node.body):
                return True
    return False


def _viewed_by(node: ast.expr) -> Iterator[str]:
    """The variables whose own memory NumPy would read while it iterates over this."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Subscript(owner) | ast.Attribute(owner, "T"):
            yield from _viewed_by(owner)
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), args):
            for arg in args:
                yield from _viewed_by(arg)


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
