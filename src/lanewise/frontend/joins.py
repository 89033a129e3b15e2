"""Where paths meet: after a branch, and where a call or an unrolled loop is left early."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.context import Context, Edge, Junction, Linearity
from lanewise.frontend.handles import join_linearity
from lanewise.frontend.problems import Refusal
from lanewise.frontend.shapes import (
    common_shape,
    handles_in,
    holds_whole_arrays,
    leaves,
    rebuild,
    renew_handles,
)
from lanewise.frontend.sizes import poly_of
from lanewise.frontend.values import NONE, POISON, Thing, Unusable
from lanewise.ir import nodes as n
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value


class Join:
    """Collects the results of a region, and what each edge passes for them."""

    def __init__(self, cx: Context, edges: Sequence[Edge]) -> None:
        self.cx = cx
        self.edges = edges
        self.results: list[Value] = []
        self.passed: list[list[Operand]] = [[] for _ in edges]
        self._passed_as: dict[tuple[Operand, ...], Value] = {}
        """Arrays that share a size on every path still share one afterwards."""
        cx.linearity = join_linearity(cx, edges)

    def merge(self, things: Sequence[Thing], name: str = "") -> Thing:
        cx = self.cx
        shape = common_shape(cx, things)
        columns = []
        for edge, thing in zip(self.edges, things, strict=True):
            with cx.within(edge.draft):
                columns.append(leaves(cx, thing, shape))
        merged = rebuild(shape, iter([self._pass(row, name) for row in zip(*columns, strict=True)]))
        return self._with_own_handles(merged, things)

    def _pass(self, row: Sequence[Operand], name: str) -> Operand:
        if all(operand == row[0] for operand in row) and self.cx.visible(row[0]):
            return row[0]
        if (earlier := self._passed_as.get(tuple(row))) is not None:
            return earlier
        result = self._passed_as[tuple(row)] = Value(row[0].type, name)
        self.results.append(result)
        for passed, operand in zip(self.passed, row, strict=True):
            passed.append(operand)
        if result.type is i64 and all(isinstance(o, Constant) or o in self.cx.polys for o in row):
            if len(polys := {poly_of(self.cx, operand) for operand in row}) == 1:
                self.cx.polys[result] = polys.pop()
        return result

    def _with_own_handles(self, merged: Thing, things: Sequence[Thing]) -> Thing:
        """A handle that was merged anew on some paths is one handle after them, usable if it is so on each."""
        held = [handles_in(thing) for thing in things]
        if all(a.token is b.token for others in held[1:] for a, b in zip(held[0], others, strict=True)):
            return merged
        merged = renew_handles(merged)
        taken = dict(self.cx.linearity.taken)
        for edge, handles in zip(self.edges, held, strict=True):
            for old, new in zip(handles, handles_in(merged), strict=True):
                if old.token in edge.linearity.taken:
                    taken[new.token] = edge.linearity.taken[old.token]
        self.cx.linearity = Linearity(self.cx.linearity.open, taken)
        return merged

    def merge_variables(self, before: dict[str, Thing], statement: ast.stmt) -> dict[str, Thing]:
        merged = {}
        for name in dict.fromkeys(name for edge in self.edges for name in edge.variables):
            things = [edge.variables.get(name) for edge in self.edges]
            if all(thing is before.get(name) for thing in things):
                merged[name] = before[name]
            elif self.cx.frame.names.read_after(name, statement):
                merged[name] = self.merge_variable(name, things)
        return merged

    def merge_variable(self, name: str, things: Sequence[Thing | None]) -> Thing:
        assigned = [thing for thing in things if thing is not None]
        if unusable := next((thing for thing in assigned if isinstance(thing, Unusable)), None):
            return unusable
        if len(assigned) < len(things):
            return sometimes_assigned(self.cx, name)
        try:
            return self.merge(assigned, name)
        except Refusal as refusal:
            return conflict(self.cx, name, refusal)


def sometimes_assigned(cx: Context, name: str) -> Unusable:
    note = Note(cx.span, "some paths through this do not assign it")
    return Unusable("undefined-name", f"`{name}` is not assigned on every path", "give it a value beforehand", (note,))


def conflict(cx: Context, name: str, refusal: Refusal) -> Unusable:
    """A variable whose values have nothing in common. That is an error only if it is read."""
    if (found := refusal.diagnostic) is None:
        return POISON
    message = found.message.replace("this is", f"`{name}` is", 1)
    return Unusable(found.code, message, found.help, (Note(cx.span, "the paths meet after this"),))


def branch(
    cx: Context,
    condition: Operand,
    then: Callable[[], Thing],
    otherwise: Callable[[], Thing],
    statement: ast.stmt | None = None,
) -> Thing:
    """An `if` statement, or with no `statement` an expression. A side that is known not to run is not typed."""
    if isinstance(condition, Constant):
        return then() if condition.value else otherwise()
    span, frame = cx.span, cx.frame
    before, linearity = frame.variables, cx.linearity
    sides, edges = [], []
    try:
        for side in (then, otherwise):
            frame.variables, cx.linearity = dict(before), linearity
            with cx.nested() as draft:
                value = side()
                sides.append(draft)
                if not draft.ended:
                    edges.append(cx.edge(value))
    finally:
        frame.variables = before

    if len(edges) == 2:
        is_cheap = all(e.draft.is_cheap and e.linearity is linearity and not holds_whole_arrays(e.value) for e in edges)
        if statement is None and is_cheap:
            for draft in sides:
                cx.absorb(draft)
            return choose(cx, condition, edges[0].value, edges[1].value)
        join = Join(cx, edges)
        value = join.merge([edge.value for edge in edges])
        if statement is not None:
            frame.variables = join.merge_variables(before, statement)
        for edge, passed in zip(edges, join.passed, strict=True):
            edge.draft.exit = n.Yield(span, tuple(passed))
        results = tuple(join.results)
        cx.add_later(lambda: n.If(span, results, condition, sides[0].finish(), sides[1].finish()), results)
        return value

    def finished(index: int) -> n.Region:
        return sides[index].finish() if sides[index].ended else n.Region((), n.Yield(span))

    cx.add_later(lambda: n.If(span, (), condition, finished(0), finished(1)), ())
    if not edges:
        cx.end(n.Unreachable(span))
        return NONE
    # The side that goes on follows the `If`, where all that it defines stays in sight.
    cx.absorb(edges[0].draft)
    frame.variables, cx.linearity = edges[0].variables, edges[0].linearity
    return edges[0].value


def choose(cx: Context, condition: Operand, a: Thing, b: Thing) -> Thing:
    """`a if condition else b`, where both have been computed."""
    shape = common_shape(cx, [a, b])
    pairs = zip(leaves(cx, a, shape), leaves(cx, b, shape), strict=True)
    return rebuild(shape, iter([_select(cx, condition, *pair) for pair in pairs]))


def _select(cx: Context, condition: Operand, a: Operand, b: Operand) -> Operand:
    """Booleans come out as `and` and `or`, which the analyses read as conditions."""
    if a.type.kind == "boolean" and a != b:
        if b is condition or (isinstance(b, Constant) and not b.value):
            return cx.prim("and", condition, a)
        if a is condition or (isinstance(a, Constant) and a.value):
            return cx.prim("or", condition, b)
    return cx.prim("select", condition, a, b)


def scope(cx: Context, name: str, body: Callable[[Junction], None], statement: ast.stmt | None = None) -> Thing:
    """Runs `body`, which may jump to the junction that it is given. With `statement`, variables are joined too."""
    span, frame = cx.span, cx.frame
    before = dict(frame.variables)
    junction = Junction(n.Leave, n.Label(name))
    with cx.nested() as draft:
        body(junction)
        if not draft.ended:
            cx.jump(junction, NONE)
    edges = junction.edges
    if len(edges) == 1 and edges[0].draft is draft:
        cx.absorb(draft)
        frame.variables, cx.linearity = edges[0].variables, edges[0].linearity
        return edges[0].value
    value: Thing = NONE
    results: tuple[Value, ...] = ()
    if edges:
        join = Join(cx, edges)
        value = join.merge([edge.value for edge in edges])
        if statement is None:
            frame.sealed = True
        else:
            frame.variables = join.merge_variables(before, statement)
        results = tuple(join.results)
        finish_edges(junction, join.passed)
    cx.add_later(lambda: n.Scope(span, results, junction.label, draft.finish()), results)
    if not edges:
        cx.end(n.Unreachable(span))
    return value


def finish_edges(junction: Junction, passed: Sequence[Sequence[Operand]]) -> None:
    for edge, values in zip(junction.edges, passed, strict=True):
        edge.draft.exit = junction.exit(edge.span, junction.label, tuple(values))
