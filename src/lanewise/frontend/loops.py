"""`while` and `for`: finds what a loop carries from turn to turn, and what it leaves behind."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.frontend import expressions, statements
from lanewise.frontend.arrays import ArrayView, Pattern
from lanewise.frontend.context import Context, Edge, Junction, Linearity
from lanewise.frontend.conversions import emit_as, is_natural, known_range, narrows
from lanewise.frontend.coordinates import coordinate
from lanewise.frontend.handles import demand_merged, join_linearity
from lanewise.frontend.iteration import Series
from lanewise.frontend.joins import Join, branch, conflict, finish_edges, scope, sometimes_assigned
from lanewise.frontend.problems import Refusal
from lanewise.frontend.shapes import (
    ArrayShape,
    Fixed,
    NumberShape,
    OwnShape,
    PartsShape,
    Shape,
    common_number,
    common_shape,
    handles_in,
    is_in_place,
    leaf_count,
    leaves,
    rebuild,
    renew_handles,
)
from lanewise.frontend.syntax import assigned_in
from lanewise.frontend.values import NONE, POISON, Literal, Number, Range, Thing, Tuple, Unusable, WholeArray
from lanewise.ir import nodes as n
from lanewise.ir.types import i32, i64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.records import dataclass


@dataclass
class Carried:
    """What earlier passes have learnt of one variable of one loop. Until then, its parts are taken not to change."""

    varying: set[int] = field(default_factory=set)
    patterns: dict[tuple[int, ...], dict[Pattern, None]] = field(default_factory=dict)
    weakened: set[tuple[int, ...]] = field(default_factory=set)
    """Parts that start as an `lw.Index`, or as a writable array, and do not stay one."""
    numbers: dict[tuple[int, ...], Number] = field(default_factory=dict)
    """An example of each number that ends a turn as more than it began, such as an integer that becomes a float."""
    whole_arrays: dict[tuple[int, ...], dict[object, Any]] = field(default_factory=dict)
    unusable: Unusable | None = None


@dataclass
class _Slot:
    """One carried variable: its leaves at the top of a turn, of which `params` are renewed."""

    name: str
    shape: Shape
    top: list[Operand]
    params: list[int]
    learnt: Carried


class _Turns:
    """One loop. Between `enter` and `close`, its body is typed."""

    def __init__(self, cx: Context, node: ast.For | ast.While) -> None:
        self.cx, self.node = cx, node
        self.label = n.Label()
        self.breaks, self.continues = Junction(n.Break, self.label), Junction(n.Continue, self.label)
        self.assigned = list(
            dict.fromkeys(assigned_in([*node.body, *([node.target] if isinstance(node, ast.For) else [])]))
        )
        self.before, self.linearity = cx.frame.variables, cx.linearity
        self.top = dict(self.before)
        self.slots: list[_Slot] = []
        self.params: list[Value] = []
        self.inits: list[Operand] = []
        for name in self.assigned:
            entering = self.before.get(name)
            if entering is None or name not in cx.frame.names.reassigned:
                self.top[name] = sometimes_assigned(cx, name)
            elif not isinstance(entering, Unusable):
                self.top[name] = self._carry(name, entering)

    def _carry(self, name: str, entering: Thing) -> Thing:
        cx = self.cx
        learnt = cx.memory.carried.setdefault((cx.frame.key, self.node, cx.turns, name), Carried())
        if learnt.unusable is not None:
            return learnt.unusable
        try:
            shape = _loosened(cx, common_shape(cx, [entering]), learnt, ())
        except Refusal as refusal:
            return conflict(cx, name, refusal)
        top = leaves(cx, entering, shape)
        params = sorted({*_number_positions(shape, 0)[0], *(k for k in learnt.varying if k < len(top))})
        for position in params:
            self.inits.append(top[position])
            top[position] = param = Value(top[position].type, name)
            self.params.append(param)
        self.slots.append(_Slot(name, shape, top, params, learnt))
        for handle in handles_in(entering):
            if handle.token in cx.linearity.taken:
                return entering
        return renew_handles(rebuild(shape, iter(top)))

    def body(self, prologue: Callable[[], None]) -> None:
        cx, frame = self.cx, self.cx.frame
        frame.variables = dict(self.top)
        frame.loops.append((self.breaks, self.continues))
        try:
            with cx.repeating(), cx.nested() as self.draft:
                cx.adopt(self.params)
                prologue()
                statements.run(cx, self.node.body)
                if not cx.draft.ended:
                    cx.jump(self.continues, NONE)
        finally:
            frame.loops.pop()
            frame.variables = self.before
        for edge in self.continues.edges:
            self._check_handles(edge)

    def renewed(self, edge: Edge) -> list[Operand]:
        """What `edge` passes for the parameters. A part that proves to change makes this pass outdated."""
        cx, passed = self.cx, []
        for slot in self.slots:
            thing, now = edge.variables.get(slot.name, POISON), slot.top
            with cx.within(edge.draft):
                try:
                    if isinstance(thing, Unusable):
                        self._give_up(slot, thing)
                    else:
                        shape = common_shape(cx, [self.top[slot.name], thing])
                        cx.outdated |= _learn(slot.shape, shape, slot.learnt, ())
                        now = leaves(cx, thing, slot.shape)
                except Refusal as refusal:
                    self._give_up(slot, conflict(cx, slot.name, refusal))
            changed = {k for k, leaf in enumerate(now) if leaf != slot.top[k] and k not in slot.params}
            cx.outdated |= bool(changed)
            slot.learnt.varying |= changed
            passed += [now[position] for position in slot.params]
        return passed

    def _give_up(self, slot: _Slot, unusable: Unusable) -> None:
        # After a refused statement, the earlier value stands in, so that the statement is refused again.
        if unusable.message:
            slot.learnt.unusable, self.cx.outdated = unusable, True

    def _check_handles(self, edge: Edge) -> None:
        cx = self.cx
        demand_merged(cx, self.linearity.open, edge.linearity, edge.span)
        for name, entering in self.top.items():
            for old, new in zip(handles_in(entering), handles_in(edge.variables.get(name, NONE)), strict=False):
                taken = edge.linearity.taken.get(new.token)
                if taken and old.token in edge.linearity.taken and old.token not in self.linearity.taken:
                    message = f"`{name}` is consumed in one turn of this loop, and needed again in the next"
                    help = f"give it the merged handle before the turn ends: `{name} = lw.merge(a, b)`"
                    aliased = name not in self.assigned and not self._read_within(name)
                    if not aliased:
                        notes = [Note(cx.span, "this repeats")]
                        cx.report(Refusal(diagnose("consumed-handle", taken, message, help=help, notes=notes)))

    def _read_within(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self.node))

    def close_while(self) -> None:
        cx, span = self.cx, self.cx.span
        finish_edges(self.continues, [self.renewed(edge) for edge in self.continues.edges])
        results: tuple[Value, ...] = ()
        if self.breaks.edges:
            join = Join(cx, self.breaks.edges)
            cx.frame.variables = join.merge_variables(self.before, self.node)
            results = tuple(join.results)
            finish_edges(self.breaks, join.passed)
        params, inits = tuple(self.params), tuple(self.inits)
        cx.add_later(lambda: n.Loop(span, results, self.label, params, inits, self.draft.finish()), results)
        if not self.breaks.edges:
            cx.end(n.Unreachable(span))

    def close_for(self, index: Value, start: Operand, stop: Operand, step: Operand) -> None:
        cx, span = self.cx, self.cx.span
        edges = [*self.continues.edges, *self.breaks.edges]
        passed = [self.renewed(edge) for edge in edges]
        after = dict(self.top)
        ends = [int(end.value) for end in (start, stop, step) if isinstance(end, Constant)]
        late = {}
        if edges and len(ends) == 3 and ends[2] and range(*ends):
            late = self._assigned_in_every_turn(edges, passed)
        results = [Value(param.type, param.name) for param in self.params]
        outside: dict[Operand, Operand] = dict(zip(self.params, results, strict=True))
        linearity = join_linearity(cx, [replace(cx.edge(NONE), linearity=self.linearity), *edges])
        taken = dict(linearity.taken)
        for slot in self.slots:
            after[slot.name] = renew_handles(rebuild(slot.shape, (outside.get(leaf, leaf) for leaf in slot.top)))
            for edge in edges:
                held = handles_in(edge.variables.get(slot.name, NONE))
                for old, new in zip(held, handles_in(after[slot.name]), strict=False):
                    if old.token in edge.linearity.taken:
                        taken[new.token] = edge.linearity.taken[old.token]
        for name, (shape, top) in late.items():
            after[name] = rebuild(shape, (outside.get(leaf, leaf) for leaf in top))
        finish_edges(self.continues, passed[: len(self.continues.edges)])
        finish_edges(self.breaks, passed[len(self.continues.edges) :])
        cx.frame.variables, cx.linearity = after, Linearity(linearity.open, taken)
        params, inits, label, draft = tuple(self.params), tuple(self.inits), self.label, self.draft
        cx.add_later(
            lambda: n.For(span, tuple(results), label, params, inits, draft.finish(), index, start, stop, step), results
        )

    def _assigned_in_every_turn(
        self, edges: Sequence[Edge], passed: Sequence[list[Operand]]
    ) -> dict[str, tuple[Shape, list[Operand]]]:
        """A loop that is known to take a turn leaves behind the variables that it is first to assign."""
        cx, found = self.cx, {}
        join = Join(cx, edges)
        for name in self.assigned:
            if isinstance(self.top[name], Unusable) and cx.frame.names.read_after(name, self.node):
                merged = join.merge_variable(name, [edge.variables.get(name) for edge in edges])
                if not isinstance(merged, Unusable) and is_in_place(shape := common_shape(cx, [merged])):
                    found[name] = shape, leaves(cx, merged, shape)
        self.params += join.results
        self.inits += [constant(param.type, 0) for param in join.results]
        for values, more in zip(passed, join.passed, strict=True):
            values += more
        return found


def _loosened(cx: Context, shape: Shape, learnt: Carried, path: tuple[int, ...]) -> Shape:
    match shape:
        case NumberShape(like) | Fixed(Literal() as like):
            met = common_number(cx, [like, learnt.numbers.get(path, like)])
            bound = None if path in learnt.weakened else met.index_bound
            wide = Value(i64) if met.adapts and met.type.is_integer else met.operand
            return NumberShape(replace(met, operand=wide, within=None, index_bound=bound))
        case PartsShape(like, parts):
            return PartsShape(like, tuple(_loosened(cx, part, learnt, (*path, k)) for k, part in enumerate(parts)))
        case OwnShape():
            return shape.loosened(learnt.whole_arrays.setdefault(path, {}))
        case ArrayShape(like, patterns):
            if path in learnt.weakened:
                like = replace(like, read_only_by=like.read_only_by or cx.span)
            return ArrayShape(like, tuple(dict.fromkeys(patterns) | learnt.patterns.get(path, {})))
    return shape


def _learn(assumed: Shape, needed: Shape, learnt: Carried, path: tuple[int, ...]) -> bool:
    """Notes where a turn needs more than was `assumed`, and tells whether it does."""
    weakens = grows = False
    match assumed, needed:
        case NumberShape(a), NumberShape(b):
            weakens = a.index_bound is not None and b.index_bound is None
            if grows := _outgrows(b, a, is_learnt=path in learnt.numbers):
                learnt.numbers[path] = b
        case PartsShape(_, a_parts), PartsShape(_, b_parts):
            pairs = enumerate(zip(a_parts, b_parts, strict=True))
            grows = sum(_learn(a, b, learnt, (*path, k)) for k, (a, b) in pairs) > 0
        case OwnShape(), _:
            grows = assumed.learn(needed)
        case ArrayShape(a_view, a_patterns), ArrayShape(b_view, b_patterns):
            weakens = a_view.read_only_by is None and b_view.read_only_by is not None
            if grows := len(b_patterns) > len(a_patterns):
                learnt.patterns[path] = dict.fromkeys(b_patterns)
                learnt.varying.clear()
    if weakens:
        learnt.weakened.add(path)
    return weakens or grows


def _outgrows(needed: Number, assumed: Number, *, is_learnt: bool) -> bool:
    """Among integers or among floats, the variable's own type sees to widening, unless that type is another kind's."""
    if is_learnt or assumed.type.bits < 32:
        return any(getattr(needed, part) != getattr(assumed, part) for part in ("type", "adapts", "natural", "narrows"))
    return needed.type.is_float > assumed.type.is_float or needed.narrows > assumed.narrows


def _number_positions(shape: Shape, first: int) -> tuple[list[int], int]:
    """Where among its leaves the numbers are, which nearly always change; and where the next shape's begin."""
    if isinstance(shape, PartsShape):
        found = []
        for part in shape.parts:
            positions, first = _number_positions(part, first)
            found += positions
        return found, first
    return [first] if isinstance(shape, NumberShape) else [], first + leaf_count(shape)


def run_while(cx: Context, node: ast.While) -> None:
    def test() -> None:
        def leave() -> Thing:
            cx.jump(turns.breaks, NONE)
            return NONE

        branch(cx, statements.condition_or_unknown(cx, node.test), lambda: NONE, leave, node)

    with cx.at(node.test):
        turns = _Turns(cx, node)
        turns.body(test)
        turns.close_while()


def run_for(cx: Context, node: ast.For) -> None:
    with cx.at(node.iter):
        try:
            source = expressions.evaluate(cx, node.iter)
            if not isinstance(source, Tuple | Range | Series | ArrayView | WholeArray):
                message = f"`for` runs over a `range`, a tuple or an array, not {source.describe()}"
                raise cx.refuse("unsupported", message, "loop over `range(len(x))`, and index")
        except Refusal as refusal:
            cx.report(refusal)
            source = POISON
        if isinstance(source, Tuple):
            _unroll(cx, node, source)
        else:
            _count(cx, node, source)


def _count(cx: Context, node: ast.For, source: Thing) -> None:
    index = Value(i64, node.target.id if isinstance(node.target, ast.Name) and isinstance(source, Range) else "")
    if isinstance(source, Range):
        start, stop, step = (emit_as(cx, end, i64) for end in (source.start, source.stop, source.step))
    elif isinstance(source, Series):
        start, stop, step = Constant(i64, 0), source.length, Constant(i64, 1)
    else:
        start, step = Constant(i64, 0), Constant(i64, 1)
        stop = source.shape[0] if isinstance(source, ArrayView | WholeArray) else coordinate(cx, "grid_dim", 0)

    def take() -> None:
        cx.adopt([index])
        try:
            item: Thing = _range_item(index, source) if isinstance(source, Range) else POISON
            if isinstance(source, ArrayView | WholeArray):
                item = source.item(cx, Number(index))
            elif isinstance(source, Series):
                item = source.at(Number(index, natural=True))
            if item is POISON:
                raise Refusal
            statements.store(cx, node.target, item)
        except Refusal as refusal:
            cx.report(refusal)
            statements.poison(cx, [node.target])

    turns = _Turns(cx, node)
    turns.body(take)
    turns.close_for(index, start, stop, step)


def _range_item(index: Value, source: Range) -> Number:
    """An i64, as Python's would be. Between two ends of a narrower type, it can be stored as that type."""
    ends = [end for end in (source.start, source.stop) if not isinstance(end, Literal)]
    within = None
    if ends and all(end.type.bits <= i32.bits and not end.adapts for end in ends):
        ranges = [known_range(end) or (end.type.lowest, end.type.highest) for end in ends]
        ranges += [(int(end.value),) * 2 for end in (source.start, source.stop) if isinstance(end, Literal)]
        within = min(low for low, _ in ranges), max(high for _, high in ranges)
    rising = is_natural(source.step)
    last = known_range(source.stop)
    natural = is_natural(source.start) and (rising or is_natural(source.stop) or (last is not None and last[0] >= -1))
    return Number(index, natural, within, narrows=narrows(ends))


def _unroll(cx: Context, node: ast.For, source: Tuple) -> None:
    frame, outer = cx.frame, cx.turns

    def turn(item: Thing, breaks: Junction, continues: Junction) -> None:
        frame.loops.append((breaks, continues))
        try:
            statements.store(cx, node.target, item, keep_literal=True)
            statements.run(cx, node.body)
        finally:
            frame.loops.pop()

    def all_turns(breaks: Junction) -> None:
        for count, item in enumerate(source.items):
            if not cx.draft.ended:
                cx.spend()
                cx.turns = (*outer, count)
                scope(cx, "turn", partial(turn, item, breaks), node)

    try:
        scope(cx, "loop", all_turns, node)
    finally:
        cx.turns = outer
