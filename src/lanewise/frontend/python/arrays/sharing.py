"""Refuses `b += 1` where it would differ from NumPy's.

NumPy changes the array itself, so every other name for it, and every view of it, sees the change. Here only `b` is
bound to a new array. The two agree unless one of those other names is read afterwards.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.context import CallFrame
from lanewise.frontend.python.core.usage import assigned_in
from lanewise.frontend.python.core.values import FrontValue


def demand_unshared(cx: ArrayContext, name: str, old: FrontValue) -> None:
    if not isinstance(old, ArrayValue):
        return
    places = [*(frame.call for frame in cx.frames[1:]), cx.span]
    for frame, place in zip(cx.frames, places, strict=True):
        for other, value in frame.variables.items():
            is_other = place is not None and (other != name or frame is not cx.frame)
            if is_other and any(array.bases & old.bases for array in _arrays_in(value)):
                assert place is not None
                if _is_read_later(frame, other, (place.line, place.end_line)):
                    message = f"in NumPy this would also change `{other}`, which is read later, but here it would not"
                    raise cx.refuse(
                        "write-to-input", message, f"to change only `{name}`, write `{name} = {name} + ...`"
                    )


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


def _is_read_later(frame: CallFrame, name: str, lines: tuple[int, int]) -> bool:
    """A backward liveness analysis of one variable, for the point after the statement on these lines."""
    found = False

    def reads(*nodes: ast.AST) -> bool:
        for inner in (inner for node in nodes for inner in ast.walk(node)):
            target = inner.target if isinstance(inner, ast.AugAssign) else inner
            if isinstance(target, ast.Name) and target.id == name:
                if target is not inner or isinstance(target.ctx, ast.Load):
                    return True
        return False

    def before(body: Sequence[ast.stmt], live: _Live) -> bool:
        nonlocal found
        for node in reversed(body):
            after, span = live.next, frame.source.span(node)
            match node:
                case ast.If():
                    after = before(node.body, live) | before(node.orelse, live)
                    is_live = after or reads(node.test)
                case ast.For() | ast.While():
                    head = node.test if isinstance(node, ast.While) else node.iter
                    is_bound = isinstance(node, ast.For) and name in assigned_in([node.target])
                    again = after or (isinstance(node, ast.While) and reads(head))
                    again |= before(node.body, _Live(again, after, again)) and not is_bound
                    before(node.body, _Live(again, after, again))
                    is_live = again or reads(head)
                case ast.Break() | ast.Continue():
                    is_live = live.on_break if isinstance(node, ast.Break) else live.on_continue
                case _:
                    after = after and not isinstance(node, ast.Return) and name not in assigned_in([node])
                    is_live = after or reads(node)
                    found |= after and span.line <= lines[0] and lines[1] <= span.end_line
            live = live._replace(next=is_live)
        return live.next

    before(frame.names.body, _Live())
    return found
