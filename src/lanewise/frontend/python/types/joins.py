"""Merges Python's values where paths meet: after a branch, and where a call or a loop is left early."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.core.context import Linearity, TypingContext
from lanewise.frontend.python.core.errors import PathConflict, Refusal
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import POISON, FrontValue, JoinedArray, JoinType, Unusable
from lanewise.frontend.python.types.fragments import Fragment
from lanewise.frontend.python.types.handles import join_linearity
from lanewise.frontend.python.types.join_types import JoinedParts, handles_in, join_type, renew_handles
from lanewise.frontend.python.types.small.joins import JoinedSmall, Meeting, merge_heaps
from lanewise.ir.structured import Edge, Join
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value


class ValueJoin(Join[FrontValue]):
    def __init__(self, cx: TypingContext, edges: Sequence[Edge[FrontValue]]) -> None:
        super().__init__(cx, edges)
        self.cx, cx.state = cx, join_linearity(cx, edges)
        self.meeting = Meeting()
        merge_heaps(cx, self)

    def merge(self, values: Sequence[FrontValue], name: str = "") -> FrontValue:
        cx = self.cx
        joined = join_type(cx, values)
        columns = []
        for edge, value in zip(self.edges, values, strict=True):
            with cx.within(edge.region):
                columns.append(joined.leaves(cx, value))
        with cx.overriding(meeting=replace(self.meeting, name=name)):
            merged = joined.rebuild(iter([self._sized_phi(row, name) for row in zip(*columns, strict=True)]))
        return self._with_own_handles(merged, values)

    def _sized_phi(self, row: Sequence[Operand], name: str) -> Operand:
        """A size that is the same expression on every path is still that expression afterwards."""
        result, polys = self.phi(row, name), self.cx.polys
        if isinstance(result, Value) and result is not row[0]:
            self.cx.phis[result] = list(zip(row, (edge.region.guards for edge in self.edges), strict=True))
        if isinstance(result, Value) and result.type is i64 and all(isinstance(o, Constant) or o in polys for o in row):
            if len(found := {poly_of(self.cx, operand) for operand in row}) == 1:
                polys[result] = found.pop()
        return result

    def _with_own_handles(self, merged: FrontValue, values: Sequence[FrontValue]) -> FrontValue:
        """A handle that was merged anew on some paths is one handle after them, usable if it is so on each."""
        held = [handles_in(value) for value in values]
        if all(a.token is b.token for others in held[1:] for a, b in zip(held[0], others, strict=True)):
            return merged
        merged = renew_handles(merged)
        taken = dict(self.cx.state.taken)
        for edge, handles in zip(self.edges, held, strict=True):
            for old, new in zip(handles, handles_in(merged), strict=True):
                if old.token in edge.state.taken:
                    taken[new.token] = edge.state.taken[old.token]
        self.cx.state = Linearity(self.cx.state.open, taken)
        return merged

    def merge_variable(self, name: str, values: Sequence[FrontValue | None]) -> FrontValue:
        assigned = [value for value in values if value is not None]
        if unusable := next((value for value in assigned if isinstance(value, Unusable)), None):
            return unusable
        if len(assigned) < len(values):
            return sometimes_assigned(self.cx, name)
        try:
            return self.merge(assigned, name)
        except Refusal as refusal:
            return conflict(self.cx, name, refusal)


def sometimes_assigned(cx: TypingContext, name: str) -> Unusable:
    note = Note(cx.span, "some paths through this do not assign it")
    return Unusable("undefined-name", f"`{name}` is not assigned on every path", "give it a value beforehand", (note,))


def conflict(cx: TypingContext, name: str, refusal: Refusal) -> Unusable:
    """A variable whose values have nothing in common. That is an error only if it is read."""
    if (found := refusal.diagnostic) is None:
        return POISON
    message = f"`{name}` {refusal.predicate}" if isinstance(refusal, PathConflict) else found.message
    return Unusable(found.code, message, found.help, (Note(cx.span, "the paths meet after this"),))


def choose(cx: TypingContext, condition: Operand, a: FrontValue, b: FrontValue) -> FrontValue:
    """`a if condition else b`, where both have been computed."""
    joined = join_type(cx, [a, b])
    if _needs_a_branch(joined):
        return cx.branch(condition, lambda: a, lambda: b, lambda _: True)
    pairs = zip(joined.leaves(cx, a), joined.leaves(cx, b), strict=True)
    with cx.overriding(meeting=Meeting()):
        return joined.rebuild(iter([_select(cx, condition, *pair) for pair in pairs]))


def _needs_a_branch(joined: JoinType) -> bool:
    """No `select` takes whole arrays, and only a branch is checked to keep a fragment's lanes together.

    A small array's join has the same interface as a whole one's, but its leaves are scalars.
    """
    if isinstance(joined, JoinedParts):
        return isinstance(joined.like, Fragment) or any(map(_needs_a_branch, joined.parts))
    return isinstance(joined, JoinedArray) and not isinstance(joined, JoinedSmall)


def _select(cx: TypingContext, condition: Operand, a: Operand, b: Operand) -> Operand:
    """Booleans come out as `and` and `or`, which the analyses read as conditions."""
    if a.type.kind == "boolean" and a != b:
        if b is condition or (isinstance(b, Constant) and not b.value):
            return cx.prim("and", condition, a)
        if a is condition or (isinstance(a, Constant) and a.value):
            return cx.prim("or", condition, b)
    return cx.prim("select", condition, a, b)
