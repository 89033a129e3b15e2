"""`while` and `for`: finds which scalars a loop carries from one iteration to the next.

A variable may hold a tuple or a view, of which a loop often changes only a part. Each number is carried. Any other
scalar, such as a view's length, is first assumed not to change, which keeps constants constant. If the body does change
it, that is noted in `Carried`, and the next pass carries it too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.frontend import expressions, statements
from lanewise.frontend.arrays import ArrayView, Pattern
from lanewise.frontend.context import Context, Linearity
from lanewise.frontend.conversions import emit_as, is_natural, known_range, narrows
from lanewise.frontend.coordinates import coordinate
from lanewise.frontend.handles import demand_merged, join_linearity
from lanewise.frontend.iteration import Series
from lanewise.frontend.joins import conflict, sometimes_assigned
from lanewise.frontend.problems import Refusal
from lanewise.frontend.shapes import (
    ArrayShape,
    Fixed,
    NumberShape,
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
from lanewise.frontend.values import NONE, POISON, Literal, Number, OwnShape, Range, Thing, Tuple, Unusable, WholeArray
from lanewise.ir.structured import Edge, JumpTarget, OpenLoop
from lanewise.ir.types import i32, i64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.records import dataclass


@dataclass
class Carried:
    """What earlier passes have learnt of one variable of one loop. A path is the place of a part within tuples."""

    varying: set[int] = field(default_factory=set)
    """The positions of the scalars that change."""
    patterns: dict[tuple[int, ...], dict[Pattern, None]] = field(default_factory=dict)
    weakened: set[tuple[int, ...]] = field(default_factory=set)
    """Parts that start as an `lw.Index`, or as a writable array, and do not stay one."""
    numbers: dict[tuple[int, ...], Number] = field(default_factory=dict)
    """An example of each number that ends an iteration with another type, such as an integer that becomes a float."""
    whole_arrays: dict[tuple[int, ...], dict[object, Any]] = field(default_factory=dict)
    unusable: Unusable | None = None


@dataclass
class _Slot:
    """One carried variable. `top` are its scalars as an iteration starts; those at `params` may change."""

    name: str
    shape: Shape
    top: list[Operand]
    params: list[int]
    learnt: Carried


class _Loop(OpenLoop[Thing]):
    def __init__(self, cx: Context, node: ast.For | ast.While) -> None:
        super().__init__(cx)
        self.cx, self.node, self.linearity = cx, node, cx.state
        self.assigned = list(
            dict.fromkeys(assigned_in([*node.body, *([node.target] if isinstance(node, ast.For) else [])]))
        )
        self.slots: list[_Slot] = []
        self.runs_once = False
        """It is known to take at least one iteration."""
        for name in self.assigned:
            entering = self.before.get(name)
            if entering is None or name not in cx.frame.names.reassigned:
                self.top[name] = sometimes_assigned(cx, name)
            elif not isinstance(entering, Unusable):
                self.top[name] = self._carry(name, entering)

    def _carry(self, name: str, entering: Thing) -> Thing:
        cx = self.cx
        learnt = cx.memory.facts(Carried).setdefault((cx.frame.key, self.node, cx.unrolled, name), Carried())
        if learnt.unusable is not None:
            return learnt.unusable
        try:
            shape = _loosened(cx, common_shape(cx, [entering]), learnt, ())
        except Refusal as refusal:
            return conflict(cx, name, refusal)
        top = leaves(cx, entering, shape)
        params = sorted({*_number_positions(shape, 0)[0], *(k for k in learnt.varying if k < len(top))})
        for position in params:
            top[position] = self.parameter(top[position], Value(top[position].type, name))
        self.slots.append(_Slot(name, shape, top, params, learnt))
        for handle in handles_in(entering):
            if handle.token in cx.state.taken:
                return entering
        return renew_handles(rebuild(shape, iter(top)))

    def run(self, prologue: Callable[[], None]) -> None:
        cx, frame = self.cx, self.cx.frame
        frame.loops.append((self.breaks, self.continues))
        try:
            with cx.repeating(), self.body():
                prologue()
                statements.run(cx, self.node.body)
        finally:
            frame.loops.pop()
        for edge in self.continues.edges:
            self._check_handles(edge)

    def passed_by(self, edge: Edge[Thing]) -> list[Operand]:
        """A part that was assumed not to change, and does, makes this pass outdated."""
        cx, passed = self.cx, []
        for slot in self.slots:
            thing, now = edge.variables.get(slot.name, POISON), slot.top
            with cx.within(edge.region):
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

    def _check_handles(self, edge: Edge[Thing]) -> None:
        cx = self.cx
        demand_merged(cx, self.linearity.open, edge.state, edge.span)
        for name, entering in self.top.items():
            for old, new in zip(handles_in(entering), handles_in(edge.variables.get(name, NONE)), strict=False):
                taken = edge.state.taken.get(new.token)
                if taken and old.token in edge.state.taken and old.token not in self.linearity.taken:
                    message = f"`{name}` is consumed in one turn of this loop, and needed again in the next"
                    help = f"give it the merged handle before the turn ends: `{name} = lw.merge(a, b)`"
                    aliased = name not in self.assigned and not self._read_within(name)
                    if not aliased:
                        notes = [Note(cx.span, "this repeats")]
                        cx.report(Refusal(diagnose("consumed-handle", taken, message, help=help, notes=notes)))

    def _read_within(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self.node))

    def variables_after(self, edges: Sequence[Edge[Thing]], passed: Sequence[list[Operand]]) -> dict[str, Thing]:
        cx, after = self.cx, dict(self.top)
        late = self._always_assigned(edges, passed) if edges and self.runs_once else {}
        linearity = join_linearity(cx, [replace(cx.edge(NONE), state=self.linearity), *edges])
        taken = dict(linearity.taken)
        for slot in self.slots:
            after[slot.name] = renew_handles(rebuild(slot.shape, (self.last.get(leaf, leaf) for leaf in slot.top)))
            for edge in edges:
                held = handles_in(edge.variables.get(slot.name, NONE))
                for old, new in zip(held, handles_in(after[slot.name]), strict=False):
                    if old.token in edge.state.taken:
                        taken[new.token] = edge.state.taken[old.token]
        for name, (shape, top) in late.items():
            after[name] = rebuild(shape, (self.last.get(leaf, leaf) for leaf in top))
        cx.state = Linearity(linearity.open, taken)
        return after

    def _always_assigned(
        self, edges: Sequence[Edge[Thing]], passed: Sequence[list[Operand]]
    ) -> dict[str, tuple[Shape, list[Operand]]]:
        """After a loop that is known to run, a variable that its body always assigns has a value."""
        cx, found = self.cx, {}
        join = cx.join(edges)
        for name in self.assigned:
            if isinstance(self.top[name], Unusable) and cx.frame.names.read_after(name, self.node):
                merged = join.merge_variable(name, [edge.variables.get(name) for edge in edges])
                if not isinstance(merged, Unusable) and is_in_place(shape := common_shape(cx, [merged])):
                    found[name] = shape, leaves(cx, merged, shape)
        for param in join.results:
            self.parameter(constant(param.type, 0), param)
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
    """Notes the parts of an iteration's last value that do not fit what was `assumed`. Tells whether there are any."""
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
    """Whether a number changes kind, as from integer to float. Widening within a kind is left to `variables`."""
    if is_learnt or assumed.type.bits < 32:
        return any(getattr(needed, part) != getattr(assumed, part) for part in ("type", "adapts", "natural", "narrows"))
    return needed.type.is_float > assumed.type.is_float or needed.narrows > assumed.narrows


def _number_positions(shape: Shape, first: int) -> tuple[list[int], int]:
    """The positions of the numbers among a value's scalars, which start at `first`, and the position after its last."""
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
            cx.jump(loop.breaks, NONE)
            return NONE

        cx.branch(statements.condition_or_unknown(cx, node.test), lambda: NONE, leave, cx.live_after(node))

    with cx.at(node.test):
        loop = _Loop(cx, node)
        loop.run(test)
        loop.close_while(cx.live_after(node))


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

    loop, ends = _Loop(cx, node), [int(end.value) for end in (start, stop, step) if isinstance(end, Constant)]
    loop.runs_once = len(ends) == 3 and ends[2] != 0 and bool(range(*ends))
    loop.run(take)
    loop.close_for(index, start, stop, step)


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
    frame, outer = cx.frame, cx.unrolled

    def iteration(item: Thing, breaks: JumpTarget[Thing], continues: JumpTarget[Thing]) -> None:
        frame.loops.append((breaks, continues))
        try:
            statements.store(cx, node.target, item, keep_literal=True)
            statements.run(cx, node.body)
        finally:
            frame.loops.pop()

    def all_iterations(breaks: JumpTarget[Thing]) -> None:
        for count, item in enumerate(source.items):
            if not cx.region.ended:
                cx.spend()
                cx.unrolled = (*outer, count)
                cx.scope("turn", partial(iteration, item, breaks), cx.live_after(node))

    try:
        cx.scope("loop", all_iterations, cx.live_after(node))
    finally:
        cx.unrolled = outer
