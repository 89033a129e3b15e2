"""`while` and `for`: finds which scalars a loop carries from one iteration to the next.

A variable may hold a tuple or a view, of which a loop often changes only a part. Each number is carried. Any other
scalar, such as a view's length, is first assumed not to change, which keeps constants constant. If the body does change
it, that is noted in `Carried`, and the next pass carries it too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import EnumType
from functools import partial
from typing import Any

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.frontend.python.builtins.iteration import CountedIterator
from lanewise.frontend.python.core.context import Linearity, TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.limits import MAX_OPERATIONS, MAX_SMALL_ELEMENTS, MAX_UNROLLED_OPERATIONS
from lanewise.frontend.python.core.usage import assigned_in, items_assigned_in, rebound_in
from lanewise.frontend.python.core.values import (
    NONE,
    POISON,
    ComplexValue,
    FrontValue,
    JoinedArray,
    JoinType,
    Literal,
    Number,
    Range,
    Static,
    Tuple,
    Unusable,
    WholeArray,
)
from lanewise.frontend.python.numbers.conversions import common_number, emit_as, narrows
from lanewise.frontend.python.syntax import expressions, statements
from lanewise.frontend.python.types.handles import demand_merged, join_linearity
from lanewise.frontend.python.types.join_types import (
    JoinedConstant,
    JoinedNumber,
    JoinedParts,
    JoinedView,
    as_complex_array,
    handles_in,
    join_type,
    renew_handles,
)
from lanewise.frontend.python.types.joins import conflict, sometimes_assigned
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.small.arrays import KernelArray, SmallArray
from lanewise.frontend.python.types.small.joins import CarriedArrays, JoinedSmall, LoopEffects, Meeting, small_join_type
from lanewise.frontend.python.types.views import AxisMap
from lanewise.ir import nodes as n
from lanewise.ir.structured import Edge, JumpTarget, OpenLoop
from lanewise.ir.types import i32, i64
from lanewise.ir.values import Constant, Operand, Value, constant


@dataclass
class Carried:
    """What earlier passes have learnt of one variable of one loop. A path is the place of a part within tuples."""

    varying: set[int] = field(default_factory=set)
    """The positions of the scalars that change."""
    patterns: dict[tuple[int, ...], dict[AxisMap, None]] = field(default_factory=dict)
    weakened: set[tuple[int, ...]] = field(default_factory=set)
    """Parts that start as an `lw.Index`, or as a writable array, and do not stay one."""
    numbers: dict[tuple[int, ...], Number] = field(default_factory=dict)
    """An example of each number that ends an iteration with another type, such as an integer that becomes a float."""
    complex_numbers: dict[tuple[int, ...], JoinType] = field(default_factory=dict)
    """The type of each part that starts as a real number, and becomes a complex one."""
    complex_arrays: set[tuple[int, ...]] = field(default_factory=set)
    """Parts that start as a real array or as a view, and become a complex array in registers."""
    whole_arrays: dict[tuple[int, ...], dict[object, Any]] = field(default_factory=dict)
    unusable: Unusable | None = None


@dataclass(eq=False, repr=False)
class _Slot:
    """One carried variable. `top` are its scalars as an iteration starts; those at `params` may change."""

    name: str
    joined: JoinType
    top: list[Operand]
    params: list[int]
    learnt: Carried


class _Loop(OpenLoop[FrontValue]):
    def __init__(self, cx: TypingContext, node: ast.For | ast.While) -> None:
        super().__init__(cx)
        self.cx, self.node, self.linearity = cx, node, cx.state
        targets = [node.target] if isinstance(node, ast.For) else []
        # Assigning to an element of a whole array binds its variable to a new one.
        updated = [name for name in items_assigned_in(node) if isinstance(self.before.get(name), WholeArray)]
        self.assigned = list(dict.fromkeys([*assigned_in([*node.body, *targets]), *updated]))
        self.slots: list[_Slot] = []
        self.runs_once = False
        """It is known to take at least one iteration."""
        meeting = Meeting()
        for name in self.assigned:
            entering = self.before.get(name)
            if isinstance(entering, KernelArray) and name not in rebound_in(node):
                continue
            if entering is None or not (name in cx.frame.names.reassigned or name in updated):
                self.top[name] = sometimes_assigned(cx, name)
            elif not isinstance(entering, Unusable):
                with cx.overriding(meeting=replace(meeting, name=name)):
                    self.top[name] = self._carry(name, entering)
        effects = cx.memory.facts(LoopEffects).setdefault((cx.frame.key, node, cx.unrolled), LoopEffects())
        self.arrays = CarriedArrays(cx, self, effects, meeting)

    def _carry(self, name: str, entering: FrontValue) -> FrontValue:
        cx = self.cx
        learnt = cx.memory.facts(Carried).setdefault((cx.frame.key, self.node, cx.unrolled, name), Carried())
        if learnt.unusable is not None:
            return learnt.unusable
        try:
            entering = _with_complex_arrays(cx, entering, learnt, ()) if learnt.complex_arrays else entering
            joined = _loosened(cx, join_type(cx, [entering]), learnt, ())
            top = joined.leaves(cx, entering)
        except Refusal as refusal:
            return conflict(cx, name, refusal)
        params = sorted({*_number_positions(joined, 0)[0], *(k for k in learnt.varying if k < len(top))})
        for position in params:
            top[position] = self.parameter(top[position], Value(top[position].type, name))
        self.slots.append(_Slot(name, joined, top, params, learnt))
        if any(handle.token in cx.state.taken for handle in handles_in(entering)):
            return entering
        return renew_handles(joined.rebuild(iter(top)))

    def run(self, prologue: Callable[[], None]) -> None:
        cx = self.cx
        with (
            cx.frame.overriding(loop=(self.breaks, self.continues)),
            cx.overriding(loops=(*cx.loops, self)),
            self.body(),
        ):
            self.arrays.enter()
            prologue()
            statements.run(cx, self.node.body)
        for edge in self.continues.edges:
            self._check_handles(edge)

    def passed_by(self, edge: Edge[FrontValue]) -> list[Operand]:
        """A part that was assumed not to change, and does, makes this pass outdated."""
        cx, passed = self.cx, []
        for slot in self.slots:
            value, now = edge.variables.get(slot.name, POISON), slot.top
            with cx.within(edge.region):
                try:
                    if isinstance(value, Unusable):
                        self._give_up(slot, value)
                    else:
                        joined = join_type(cx, [self.top[slot.name], value])
                        cx.outdated |= _learn(slot.joined, joined, slot.learnt, ())
                        if not _changes_kind(slot.joined, joined):
                            now = slot.joined.leaves(cx, value)
                except Refusal as refusal:
                    self._give_up(slot, conflict(cx, slot.name, refusal))
            changed = {k for k, leaf in enumerate(now) if leaf != slot.top[k] and k not in slot.params}
            cx.outdated |= bool(changed)
            slot.learnt.varying |= changed
            passed += [now[position] for position in slot.params]
        return passed + self.arrays.passed_by(edge)

    def _give_up(self, slot: _Slot, unusable: Unusable) -> None:
        # After a refused statement, the earlier value stands in, so that the statement is refused again.
        if unusable.message:
            slot.learnt.unusable, self.cx.outdated = unusable, True

    def _check_handles(self, edge: Edge[FrontValue]) -> None:
        cx = self.cx
        demand_merged(cx, self.linearity.open, edge.state, edge.span)
        for name, entering in self.top.items():
            for old, new in zip(handles_in(entering), handles_in(edge.variables.get(name, NONE)), strict=False):
                taken = edge.state.taken.get(new.token)
                if taken and old.token in edge.state.taken and old.token not in self.linearity.taken:
                    message = f"`{name}` is consumed in one iteration of this loop, and needed again in the next"
                    help = f"give it the merged handle before the iteration ends: `{name} = lw.merge(a, b)`"
                    if name in self.assigned or self._read_within(name):
                        notes = [Note(cx.span, "this repeats")]
                        cx.report(Refusal(diagnose("consumed-handle", taken, message, help=help, notes=notes)))

    def _read_within(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self.node))

    def variables_after(
        self, edges: Sequence[Edge[FrontValue]], passed: Sequence[list[Operand]]
    ) -> dict[str, FrontValue]:
        cx, after, meeting = self.cx, dict(self.top), Meeting()
        self.arrays.learn_aliases()
        if self.runs_once:
            self.arrays.forget_entry()
        late = self._always_assigned(edges, passed) if edges and self.runs_once else {}
        linearity = join_linearity(cx, [replace(cx.edge(NONE), state=self.linearity), *edges])
        taken = dict(linearity.taken)
        for slot in self.slots:
            with cx.overriding(meeting=replace(meeting, name=slot.name)):
                after[slot.name] = renew_handles(slot.joined.rebuild(self.last.get(leaf, leaf) for leaf in slot.top))
            for edge in edges:
                held = handles_in(edge.variables.get(slot.name, NONE))
                for old, new in zip(held, handles_in(after[slot.name]), strict=False):
                    if old.token in edge.state.taken:
                        taken[new.token] = edge.state.taken[old.token]
        for name, (joined, top) in late.items():
            after[name] = joined.rebuild(self.last.get(leaf, leaf) for leaf in top)
        self.arrays.leave()
        cx.state = Linearity(linearity.open, taken)
        return after

    def _always_assigned(
        self, edges: Sequence[Edge[FrontValue]], passed: Sequence[list[Operand]]
    ) -> dict[str, tuple[JoinType, list[Operand]]]:
        """After a loop that is known to run, a variable that its body always assigns has a value."""
        cx, found = self.cx, {}
        unassigned = [name for name in self.assigned if isinstance(self.top[name], Unusable)]
        if not (names := list(filter(cx.live_after(self.node), unassigned))):
            return {}
        # What this join makes belongs to an iteration, and is not visible after the loop.
        with cx.nested():
            join = cx.join(edges)
            merged = {name: join.merge_variable(name, [edge.variables.get(name) for edge in edges]) for name in names}
        for name, value in merged.items():
            if not isinstance(value, Unusable) and (joined := join_type(cx, [value])).is_in_place:
                found[name] = joined, joined.leaves(cx, value)
        for param in join.results:
            self.parameter(constant(param.type, 0), param)
        for values, more in zip(passed, join.passed, strict=True):
            values += more
        return found


def _with_complex_arrays(cx: TypingContext, value: FrontValue, learnt: Carried, path: tuple[int, ...]) -> FrontValue:
    if path in learnt.complex_arrays:
        return as_complex_array(cx, value)
    return value.with_parts([_with_complex_arrays(cx, it, learnt, (*path, k)) for k, it in enumerate(value.parts)])


def _loosened(cx: TypingContext, joined: JoinType, learnt: Carried, path: tuple[int, ...]) -> JoinType:
    match joined := learnt.complex_numbers.get(path, joined):
        case JoinedNumber(like) | JoinedConstant(Literal() as like):
            met = common_number(cx, [like, learnt.numbers.get(path, like)])
            bound = None if path in learnt.weakened else met.index_bound
            wide = Value(i64) if met.adapts and met.type.is_integer else met.operand
            return JoinedNumber(replace(met, operand=wide, within=None, index_bound=bound))
        case JoinedParts(like, parts):
            return JoinedParts(like, tuple(_loosened(cx, part, learnt, (*path, k)) for k, part in enumerate(parts)))
        case JoinedArray():
            return joined.loosened(learnt.whole_arrays.setdefault(path, {}))
        case JoinedView(like) if path in learnt.whole_arrays:
            return small_join_type(cx, [like]).loosened(learnt.whole_arrays[path])
        case JoinedView(like, patterns):
            if path in learnt.weakened:
                like = replace(like, read_only_by=like.read_only_by or cx.span)
            return JoinedView(like, tuple(dict.fromkeys(patterns) | learnt.patterns.get(path, {})))
    return joined


def _learn(assumed: JoinType, needed: JoinType, learnt: Carried, path: tuple[int, ...]) -> bool:
    """Notes the parts of an iteration's last value that do not fit what was `assumed`. Tells whether there are any."""
    weakens = grows = False
    match assumed, needed:
        case JoinedNumber(a), JoinedNumber(b):
            weakens = a.index_bound is not None and b.index_bound is None
            if grows := _outgrows(b, a, is_learnt=path in learnt.numbers):
                learnt.numbers[path] = b
        case JoinedNumber(), JoinedParts(ComplexValue()):
            learnt.complex_numbers[path], grows = needed, True
            learnt.varying.clear()
        case JoinedView() | JoinedSmall(), JoinedParts():
            learnt.complex_arrays.add(path)
            learnt.varying.clear()
            grows = True
        case JoinedParts(_, a_parts), JoinedParts(_, b_parts):
            pairs = enumerate(zip(a_parts, b_parts, strict=True))
            grows = sum(_learn(a, b, learnt, (*path, k)) for k, (a, b) in pairs) > 0
        case JoinedArray(), _:
            grows = assumed.learn(needed)
        case JoinedView(), JoinedSmall():
            learnt.whole_arrays[path], grows = {"like": needed.like}, True
            learnt.varying.clear()
        case JoinedView(a_view, a_patterns), JoinedView(b_view, b_patterns):
            weakens = a_view.read_only_by is None and b_view.read_only_by is not None
            if grows := len(b_patterns) > len(a_patterns):
                learnt.patterns[path] = dict.fromkeys(b_patterns)
                learnt.varying.clear()
    if weakens:
        learnt.weakened.add(path)
    return weakens or grows


def _changes_kind(assumed: JoinType, needed: JoinType) -> bool:
    """Whether a view of memory ends an iteration as an array in registers, or something real as complex."""
    if isinstance(assumed, JoinedParts) and isinstance(needed, JoinedParts):
        return any(map(_changes_kind, assumed.parts, needed.parts))
    return isinstance(needed, JoinedParts) or (isinstance(assumed, JoinedView) and isinstance(needed, JoinedSmall))


def _outgrows(needed: Number, assumed: Number, *, is_learnt: bool) -> bool:
    """Whether a number changes kind, as from integer to float. Widening within a kind is left to `variables`."""
    if is_learnt or assumed.type.bits < 32:
        return any(getattr(needed, part) != getattr(assumed, part) for part in ("type", "adapts", "natural", "narrows"))
    return needed.type.is_float > assumed.type.is_float or needed.narrows > assumed.narrows


def _number_positions(joined: JoinType, first: int) -> tuple[list[int], int]:
    """The positions of the numbers among a value's scalars, which start at `first`, and the position after its last."""
    if isinstance(joined, JoinedParts):
        found = []
        for part in joined.parts:
            positions, first = _number_positions(part, first)
            found += positions
        return found, first
    count = joined.leaf_count if isinstance(joined, JoinedSmall) else int(isinstance(joined, JoinedNumber))
    return list(range(first, first + count)), first + joined.leaf_count


def run_while(cx: TypingContext, node: ast.While) -> None:
    def test() -> None:
        def leave() -> FrontValue:
            cx.jump(loop.breaks, NONE)
            return NONE

        cx.branch(statements.condition_or_unknown(cx, node.test), lambda: NONE, leave, cx.live_after(node))

    with cx.at(node.test):
        loop = _Loop(cx, node)
        loop.run(test)
        loop.close_while(cx.live_after(node))
        loop.arrays.learn_aliases()


def run_for(cx: TypingContext, node: ast.For) -> None:
    with cx.at(node.iter):
        try:
            source = expressions.evaluate(cx, node.iter)
            if isinstance(source, Static) and isinstance(source.object, EnumType):
                source = lift(cx, tuple(source.object))
            if not isinstance(source, Tuple | Range | CountedIterator | KernelArray | WholeArray):
                message = f"`for` runs over a `range`, a tuple or an array, not {source.describe()}"
                raise cx.refuse("unsupported", message, "loop over `range(len(x))`, and index")
        except Refusal as refusal:
            cx.report(refusal)
            source = POISON
        if isinstance(source, Tuple):
            _unroll(cx, node, source.items)
        elif isinstance(source, CountedIterator) and source.is_unrolled and isinstance(source.length, Constant):
            _unroll(cx, node, (source.at(Literal(at)) for at in range(int(source.length.value))))
        else:
            _count(cx, node, source)


def _count(cx: TypingContext, node: ast.For, source: FrontValue) -> None:
    index = Value(i64, node.target.id if isinstance(node.target, ast.Name) and isinstance(source, Range) else "")
    if isinstance(source, Range):
        start, stop, step = (emit_as(cx, end, i64) for end in (source.start, source.stop, source.step))
    elif isinstance(source, CountedIterator):
        start, stop, step = Constant(i64, 0), source.length, Constant(i64, 1)
    else:
        start, step = Constant(i64, 0), Constant(i64, 1)
        stop = (
            source.shape[0]
            if isinstance(source, KernelArray | WholeArray)
            else cx.add_value(n.Coordinate, i64, "grid_dim", 0)
        )
    ends = [int(end.value) for end in (start, stop, step) if isinstance(end, Constant)]
    indices = range(*ends) if len(ends) == 3 and ends[2] != 0 else None
    learnt = cx.memory.facts(RegisterLoop).get(node)
    is_empty = indices is not None and not indices and (learnt or isinstance(source, SmallArray))
    if indices is not None and (is_empty or (learnt and learnt.is_worth_unrolling(cx, indices))):
        return _unroll(cx, node, (_item_at(cx, source, Constant(i64, at)) for at in indices))
    cx.loop_bounds[index] = start, stop, step

    def take() -> None:
        cx.adopt([index])
        try:
            statements.store(cx, node.target, _item_at(cx, source, index))
        except Refusal as refusal:
            cx.report(refusal)
            statements.poison(cx, [node.target])

    loop, before = _Loop(cx, node), cx.work + cx.work_if_unrolled
    loop.runs_once = bool(indices)
    loop.run(take)
    loop.close_for(index, start, stop, step)
    if index in cx.register_indices and learnt is None:
        learnt = cx.memory.facts(RegisterLoop)[node] = RegisterLoop(cx.work + cx.work_if_unrolled - before + 1)
        if indices is not None and learnt.is_worth_unrolling(cx, indices):
            cx.work_if_unrolled += learnt.work * (len(indices) - 1)
            cx.outdated = True


@dataclass(frozen=True)
class RegisterLoop:
    """A `for` whose variable indexes a small array. Unless it is unrolled, each such access is a chain of selects."""

    work: int
    """The operations in one iteration."""

    def is_worth_unrolling(self, cx: TypingContext, indices: range) -> bool:
        most = min(MAX_UNROLLED_OPERATIONS, MAX_OPERATIONS // 2 - cx.work) // self.work
        return not indices[max(min(most, MAX_SMALL_ELEMENTS), 0) :]


def _item_at(cx: TypingContext, source: FrontValue, index: Operand) -> FrontValue:
    if isinstance(source, Range):
        return _range_item(index, source)
    if isinstance(source, KernelArray | WholeArray):
        return source.item(cx, Number(index))
    if isinstance(source, CountedIterator):
        return source.at(Number(index, natural=True))
    raise Refusal


def _range_item(index: Operand, source: Range) -> Number:
    """An i64, as Python's would be. Between two ends of a narrower type, it can be stored as that type."""
    ends = [end for end in (source.start, source.stop) if not isinstance(end, Literal)]
    within = None
    if ends and all(end.type.bits <= i32.bits and not end.adapts for end in ends):
        ranges = [end.known_range or (end.type.lowest, end.type.highest) for end in ends]
        ranges += [(int(end.value),) * 2 for end in (source.start, source.stop) if isinstance(end, Literal)]
        within = min(low for low, _ in ranges), max(high for _, high in ranges)
    rising = source.step.is_natural
    last = source.stop.known_range
    natural = source.start.is_natural and (rising or source.stop.is_natural or (last is not None and last[0] >= -1))
    return Number(index, natural, within, narrows=narrows(ends))


def _unroll(cx: TypingContext, node: ast.For, items: Iterable[FrontValue]) -> None:
    def iteration(item: FrontValue, breaks: JumpTarget[FrontValue], continues: JumpTarget[FrontValue]) -> None:
        with cx.frame.overriding(loop=(breaks, continues)):
            statements.store(cx, node.target, item, keep_literal=True)
            statements.run(cx, node.body)

    def all_iterations(breaks: JumpTarget[FrontValue]) -> None:
        for count, item in enumerate(items):
            cx.spend()
            with cx.overriding(unrolled=(*cx.unrolled, count)):
                cx.scope("iteration", partial(iteration, item, breaks), cx.live_after(node))
            if cx.region.ended:
                break

    cx.scope("loop", all_iterations, cx.live_after(node))
