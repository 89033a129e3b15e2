"""Loops. One that counts towards a fixed bound becomes a `For`, and a short one that halves or doubles is unrolled.

A loop needs a parameter for each cell that it changes, and references hide which those are. So the body is built with
the cells that it is known to change, and built again if it changed any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import contents, memory, statements
from lanewise.frontend.cuda.translate.context import Context, PointerShape, Target
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.merging import kind_of
from lanewise.frontend.cuda.translate.pointers import steps, stride_of
from lanewise.frontend.cuda.translate.tree import Node
from lanewise.frontend.cuda.translate.values import (
    EMPTY,
    Cell,
    Contents,
    Lvalue,
    Pointer,
    Result,
    Storage,
    size_of,
)
from lanewise.ir import nodes as n
from lanewise.ir.structured import Edge, OpenLoop
from lanewise.ir.types import Scalar, boolean, i32, i64, u64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.logic import ranges

K = CursorKind
_MAX_UNROLLED = 12
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
Slot = tuple[Storage, int, Scalar | None]


@dataclass
class Clauses:
    body: Callable[[], None]
    condition: Node | None = None
    increment: Node | None = None
    variable: Node | None = None
    """One that the condition declares."""
    tests_last: bool = False
    test: Callable[[], Operand] | None = None
    """A condition that has no node."""
    step: Callable[[], object] | None = None
    """An increment that has no node."""


class Counter(NamedTuple):
    place: Lvalue
    start: Operand
    stop: Operand
    step: Operand


def _cells(variables: dict[str, Result], storage: Storage) -> contents.Cells:
    held = variables.get(storage.key, EMPTY)
    assert isinstance(held, Contents)
    return held.cells


class CellLoop(OpenLoop[Result]):
    def __init__(self, cx: Context, carried: dict[Slot, PointerShape | None]) -> None:
        super().__init__(cx)
        self.cx, self.carried = cx, carried
        self.slots = {slot: shape for slot, shape in carried.items() if slot[0].key in self.before}
        self.slots = _without_parts(self.slots)
        for slot, shape in self.slots.items():
            if shape is not None:
                first = contents.read_pointer(cx, _cells(self.before, slot[0]), slot[1])
                self.slots[slot] = carried[slot] = _widened(shape, first)
        self.params: dict[Slot, list[Value]] = {}
        for slot in self.slots:
            inits = self._operands(self.before, slot)
            self.params[slot] = [self.parameter(init, Value(init.type, slot[0].name)) for init in inits]
        self.top = self._variables(lambda param: param)

    def _operands(self, variables: dict[str, Result], slot: Slot) -> list[Operand]:
        (storage, offset, scalar), shape, cx = slot, self.slots[slot], self.cx
        if scalar is not None:
            return [contents.read(cx, _cells(variables, storage), offset, scalar)]
        assert shape is not None
        pointer = contents.read_pointer(cx, _cells(variables, storage), offset)
        which = [pointer.which] if _has_choice(shape) else []
        return [*which, steps(cx, pointer, shape.stride, shape.offset)] if shape.stride else which

    def _variables(self, chosen: Callable[[Value], Value]) -> dict[str, Result]:
        changed = {slot[0]: dict(_cells(self.before, slot[0])) for slot in self.slots}
        for slot, shape in self.slots.items():
            values = list(map(chosen, self.params[slot]))
            cell: Cell
            if shape is None:
                cell = values[0]
            else:
                which = values[0] if _has_choice(shape) else Constant(i32, sum(t.number for t in shape.targets))
                terms = ((shape.stride, values[-1]),) if shape.stride else ()
                cell = Pointer(shape.targets, which, shape.offset, terms, shape.may_be_null)
            contents.write(self.cx, changed[slot[0]], slot[1], size_of(cell), cell)
        return self.before | {storage.key: Contents(cells) for storage, cells in changed.items()}

    def passed_by(self, edge: Edge[Result]) -> list[Operand]:
        with self.cx.within(edge.region):
            return [operand for slot in self.slots for operand in self._operands(edge.variables, slot)]

    def variables_after(self, edges: Sequence[Edge[Result]], passed: Sequence[list[Operand]]) -> dict[str, Result]:
        self.cx.adopt(self.last.values())
        # Overlapping cells are cut to fit with new operations, which must follow the loop.
        return self.before

    def drop(self, slot: Slot) -> None:
        """The counter of a `For` needs no parameter, unless it is read after the loop."""
        del self.slots[slot]
        for param in self.params.pop(slot):
            del self.inits[param], self.last[param]

    def after_for(self) -> dict[str, Result]:
        return self._variables(self.last.__getitem__)

    def learns_from(self, edges: Sequence[Edge[Result]]) -> bool:
        """Whether some edge brings back what the parameters cannot hold. They will in the next attempt."""
        known = dict(self.carried)
        for edge in edges:
            for key, held in self.top.items():
                storage = self.cx.knowledge.by_key[key]
                if edge.variables.get(key, held) is held:
                    continue
                old, new = _cells(self.top, storage), _cells(edge.variables, storage)
                for offset, cell in {**old, **new}.items():
                    slot = storage, offset, kind_of(cell)
                    if old.get(offset) == new.get(offset):
                        continue
                    if isinstance(cell, Pointer):
                        self.carried[slot] = _widened(self.carried.get(slot), cell)
                    elif not self._covers(storage, offset, size_of(cell)):
                        self.carried[slot] = None
        return self.carried != known

    def _covers(self, storage: Storage, offset: int, size: int) -> bool:
        return any(
            (storage, at, scalar) in self.slots and at + scalar.size >= offset + size
            for scalar in {slot[2] for slot in self.slots}
            if scalar is not None
            for at in range(offset - scalar.size + 1, offset + 1)
        )


def _without_parts(slots: dict[Slot, PointerShape | None]) -> dict[Slot, PointerShape | None]:
    """A word that is also written in parts, as in a union, is carried whole."""
    kept, ends = dict(slots), dict[Storage, int]()
    numbers = sorted((slot[1], -slot[2].size, at, slot) for at, slot in enumerate(slots) if slot[2] is not None)
    last: dict[Storage, int] = {}
    for offset, negated, _, slot in numbers:
        storage, end = slot[0], offset - negated
        if offset >= ends.get(storage, 0):
            last[storage], ends[storage] = offset, end
        elif end > ends[storage]:
            raise Unsupported("a loop that writes overlapping parts of one object")
        elif (offset, end) != (last[storage], ends[storage]):
            del kept[slot]
    return kept


def _has_choice(shape: PointerShape) -> bool:
    return len(shape.targets) + shape.may_be_null > 1


def _widened(shape: PointerShape | None, pointer: Pointer) -> PointerShape:
    if shape is None or not shape.targets:
        shape = PointerShape((), 0, pointer.offset, shape is not None and shape.may_be_null)
    targets = tuple(dict.fromkeys((*shape.targets, *pointer.targets)))
    stride = math.gcd(shape.stride, stride_of([pointer], shape.offset))
    return PointerShape(targets, stride, shape.offset, shape.may_be_null or pointer.may_be_null)


def _updates(node: Node | None) -> Iterator[Node]:
    """The parts of an increment that commas separate."""
    if node is not None and node.bare.kind is K.BINARY_OPERATOR and node.bare.operator == ",":
        for operand in node.bare.operands:
            yield from _updates(operand)
    elif node is not None:
        yield node.bare


def _is_assignment(node: Node) -> bool:
    if node.kind is K.UNARY_OPERATOR:
        return "x" in node.operator and len(node.operator) == 3
    return node.kind is K.COMPOUND_ASSIGNMENT_OPERATOR or (node.kind is K.BINARY_OPERATOR and node.operator == "=")


def _local(cx: Context, node: Node) -> Lvalue | None:
    """The number in SSA values that `node` names, if any."""
    name = node.bare
    place = cx.frame.names.get(name.referenced) if name.kind is K.DECL_REF_EXPR and name.referenced else None
    if place is None or place.type.kind != "scalar" or place.pointer.terms or len(place.pointer.targets) != 1:
        return None
    return place if place.pointer.targets[0].key in cx.variables else None


def _slot(place: Lvalue) -> Slot:
    return place.pointer.targets[0], place.pointer.offset, place.type.scalar


def _step_of(cx: Context, update: Node, place: Lvalue) -> tuple[int, Node | None] | None:
    """The sign and the amount, which is None for one, if `update` adds to `place`."""
    if not _is_assignment(update) or _local(cx, update.operands[0]) is not place:
        return None
    if update.kind is K.UNARY_OPERATOR:
        return 1 if "+" in update.operator else -1, None
    if update.operator in ("+=", "-="):
        return 1 if update.operator == "+=" else -1, update.operands[1]
    right = update.operands[1].bare
    is_sum = update.operator == "=" and right.kind is K.BINARY_OPERATOR and right.operator in ("+", "-")
    if is_sum and _local(cx, right.operands[0]) is place:
        return 1 if right.operator == "+" else -1, right.operands[1]
    return None


def _invariant(cx: Context, node: Node, loop: CellLoop, counter: Lvalue, may_load: bool = False) -> Operand | None:
    """The integer `node`, computed before the loop, if it has no effect and no iteration can change it.

    A bound such as `starts[row + 1]` is read even if the loop is empty, so it `may_load` what the kernel never writes.
    """
    cx.variables, varying = dict(loop.top), Value(counter.type.scalar)
    with cx.nested() as region:
        memory.store(cx, counter, varying)
        top = dict(cx.variables)
        found = cx.number(node)
    is_pure = all(cx.variables.get(key) is held for key, held in top.items())
    cx.variables = loop.before
    ops = [item for item in region.items if isinstance(item, n.Prim | n.Check | n.Load if may_load else n.Prim)]
    read = {found, *(operand for op in ops for operand in operands_of(op))}
    if not is_pure or len(ops) < len(region.items) or varying in read or not read.isdisjoint(loop.inits):
        return None
    buffers = {op.place.buffer for op in ops if isinstance(op, n.Load)}
    loaded = [storage for storage, buffer in cx.buffers.items() if buffer in buffers]
    if any(storage.is_written or storage.space != "global" for storage in loaded):
        return None
    cx.taken_as_unwritten.update(loaded)
    cx.absorb(region)
    return found if found.type.is_integer else None


def _counter(cx: Context, clauses: Clauses, loop: CellLoop) -> Counter | None:
    test = clauses.condition.bare if clauses.condition and not clauses.variable else None
    if test is None or test.kind is not K.BINARY_OPERATOR or test.operator not in _FLIPPED:
        return None
    for (own, other), relation in ((test.operands, test.operator), (test.operands[::-1], _FLIPPED[test.operator])):
        place = _local(cx, own)
        if place is None or not place.type.scalar.is_integer or place.type.size < 4:
            continue
        updates = list(_updates(clauses.increment))
        moves = [move for update in updates if (move := _step_of(cx, update, place))]
        assigned = [u for update in updates for u in update.descendants() if _is_assignment(u)]
        if len(moves) != 1 or sum(_local(cx, u.operands[0]) is place for u in assigned) != 1:
            continue
        (sign, amount), start = moves[0], memory.load(cx, place)
        bound = _invariant(cx, other, loop, place, may_load=cx.running)
        step = Constant(i32, 1) if amount is None else _invariant(cx, amount, loop, place)
        if bound is None or step is None or not isinstance(start, Value | Constant) or (sign > 0) != ("<" in relation):
            continue
        is_positive = cx.is_natural(step) and (cx.range_of(step)[0] > 0 or not cx.running)
        is_unsigned = not (start.type.is_signed and bound.type.is_signed)
        wraps_at_zero = sign < 0 and (relation != ">" or cx.range_of(step) != (1, 1))
        if not is_positive or (is_unsigned and (wraps_at_zero or (start.type.is_signed and not cx.is_natural(start)))):
            continue
        if sign > 0 and bound.type is u64 and not cx.is_natural(bound):
            # No loop gets that far.
            bound = cx.prim("min", bound, 1 << 62)
        if any(value.type is u64 and not cx.is_natural(value) for value in (start, bound)):
            continue
        stop = cx.prim("add", cx.convert(bound, i64), sign * ("=" in relation))
        return Counter(place, cx.convert(start, i64), stop, cx.prim("mul", cx.convert(step, i64), sign))
    return None


def run_iteration(cx: Context, clauses: Clauses, breaks: Target) -> None:
    def body(end: Target) -> None:
        frame = cx.frame
        outer, frame.breaks, frame.continues = (frame.breaks, frame.continues), breaks, end
        clauses.body()
        frame.breaks, frame.continues = outer

    cx.open_targets.append(breaks)
    cx.labelled("iteration", body)
    cx.open_targets.pop()


def _test(cx: Context, clauses: Clauses, breaks: Target) -> None:
    if clauses.variable is not None:
        statements.declare(cx, clauses.variable)
    if clauses.test is not None:
        cx.branch(clauses.test(), lambda: None, lambda: cx.jump(breaks, None), lambda _: True)
    if clauses.condition is not None:
        holds = cx.condition(clauses.condition)
        with cx.at(clauses.condition):
            cx.branch(holds, lambda: None, lambda: cx.jump(breaks, None), lambda _: True)


def repeat(cx: Context, node: Node, clauses: Clauses, own: Sequence[str] = ()) -> None:
    """`own` are the variables that end with the loop."""
    carried = cx.knowledge.carried.setdefault((cx.frame.path, node), {})
    assigned = (_local(cx, part.operands[0]) for part in node.descendants() if _is_assignment(part))
    carried.update((_slot(place), None) for place in assigned if place is not None)
    before, may_count = cx.variables, clauses.increment is not None
    while True:
        marks = [(target, len(target.edges)) for target in cx.open_targets]
        with cx.nested() as attempt:
            loop = CellLoop(cx, carried)
            counter = _counter(cx, clauses, loop) if may_count else None
            if counter is not None and counter.place.pointer.targets[0].key in own:
                loop.drop(_slot(counter.place))
            index, counts = _body(cx, clauses, loop, counter)
            edges = [*loop.continues.edges, *(loop.breaks.edges if counter else ())]
            if counts and not loop.learns_from(edges):
                with cx.at(clauses.condition or node):
                    if counter is None:
                        loop.close_while(lambda key: key in before and key not in own)
                    else:
                        loop.close_for(index, counter.start, counter.stop, counter.step)
                        cx.variables = loop.after_for()
                break
        may_count, cx.variables = may_count and counts, before
        for target, count in marks:
            del target.edges[count:]
    cx.absorb(attempt)
    if attempt.ended:
        cx.end(attempt.exit)


def _body(cx: Context, clauses: Clauses, loop: CellLoop, counter: Counter | None) -> tuple[Value, bool]:
    """Gives the index, and whether only the increment changes the counter."""
    index, counts = Value(i64), True
    with loop.body():
        if counter is not None:
            cx.adopt([index])
            index.name = counter.place.pointer.targets[0].name
            ends = map(cx.range_of, (counter.start, counter.stop, counter.step))
            cx.ranges[index] = ranges.of_counter(*ends)
            cx.natural[index] = cx.is_natural(counter.start) and (
                cx.is_natural(counter.step) or cx.ranges[index][0] >= 0
            )
            current = cx.convert(index, counter.place.type.scalar)
            if isinstance(current, Value):
                current.name = index.name
            memory.store(cx, counter.place, current)
        elif not clauses.tests_last:
            _test(cx, clauses, loop.breaks)
        if not cx.region.ended:
            run_iteration(cx, clauses, loop.breaks)
        if not cx.region.ended:
            counts = counter is None or memory.load(cx, counter.place) == current
            if clauses.tests_last:
                _test(cx, clauses, loop.breaks)
            elif clauses.increment is not None:
                cx.execute(clauses.increment)
            elif clauses.step is not None:
                clauses.step()
    return index, counts


def _is_geometric(cx: Context, update: Node) -> bool:
    if not _is_assignment(update) or _local(cx, update.operands[0]) is None:
        return False
    right = update.operands[-1].bare
    if update.operator == "=" and right.kind is K.BINARY_OPERATOR:
        return right.operator in ("<<", ">>", "*", "/")
    return update.operator in ("<<=", ">>=", "*=", "/=")


def _folded_condition(cx: Context, condition: Node) -> bool | None:
    before = cx.variables
    cx.variables = dict(before)
    with cx.nested() as region:
        holds = cx.condition(condition)
    is_pure = not region.items and all(cx.variables.get(key) is held for key, held in before.items())
    cx.variables = before
    return bool(holds.value) if is_pure and isinstance(holds, Constant) else None


def _loop(cx: Context, node: Node, clauses: Clauses, updates: Sequence[Node], own: Sequence[str] = ()) -> None:
    condition = None if clauses.variable or clauses.tests_last else clauses.condition
    holds = None if condition is None else _folded_condition(cx, condition)
    if holds is False:
        return
    if condition is None or not holds or not any(_is_geometric(cx, update) for update in updates):
        return repeat(cx, node, clauses, own)

    def unrolled(end: Target) -> None:
        for _ in range(_MAX_UNROLLED):
            run_iteration(cx, clauses, end)
            if cx.region.ended:
                return
            if clauses.increment is not None:
                cx.execute(clauses.increment)
            if (goes_on := _folded_condition(cx, condition)) is None:
                break
            if not goes_on:
                return
        repeat(cx, node, clauses)

    cx.labelled("unrolled", unrolled)
    return None


def _for_clauses(node: Node, header: list[Node]) -> list[Node | None]:
    """The initialiser, the condition and the increment. Libclang leaves out those that are absent."""
    if len(header) == 3:
        return list(header)
    found: list[Node | None] = [None, None, None]
    tokens = list(node.cursor.get_tokens()) if any(part.is_expression for part in header) else []
    ends, depth = [], 0
    for token in tokens if tokens and tokens[0].spelling == "for" else ():
        depth += (token.spelling in "({") - (token.spelling in ")}")
        if token.spelling == ";" and depth == 1:
            ends.append(token.location.offset)
        elif token.spelling == ")" and not depth:
            break
    starts = [part.cursor.extent.start.offset for part in header]
    is_written = len(ends) == 2 and node.cursor.extent.start.offset == tokens[0].location.offset
    for position, (part, start) in enumerate(zip(header, starts, strict=True)):
        if not part.is_expression:
            found[0] = part
        elif is_written:
            found[sum(start > end for end in ends)] = part
        elif part.type.number is boolean and not _is_assignment(part.bare):
            found[1] = part
        elif len(header) == 2:
            found[2 * position] = part
        else:
            raise Unsupported("a `for` in a macro that has only one clause")
    return found


def _for(cx: Context, node: Node) -> None:
    *header, body = node.children
    variable = next((part for part in header if part.kind is K.VAR_DECL), None)
    if node not in cx.knowledge.clauses:
        cx.knowledge.clauses[node] = _for_clauses(node, [part for part in header if part is not variable])
    initializer, condition, increment = cx.knowledge.clauses[node]
    before = set(cx.variables)
    if initializer is not None:
        cx.execute(initializer)
    clauses = Clauses(lambda: cx.execute(body), condition, increment, variable)
    _loop(cx, node, clauses, list(_updates(increment)), [key for key in cx.variables if key not in before])


def _while(cx: Context, node: Node) -> None:
    *variable, condition, body = node.children
    updates = [part.bare for part in body.children] if body.kind is K.COMPOUND_STMT else []
    _loop(cx, node, Clauses(lambda: cx.execute(body), condition, None, variable[0] if variable else None), updates)


def _do(cx: Context, node: Node) -> None:
    body, condition = node.children
    clauses = Clauses(lambda: cx.execute(body), condition, tests_last=True)
    if condition.bare.kind in (K.INTEGER_LITERAL, K.CXX_BOOL_LITERAL_EXPR) and not condition.bare.constant:
        cx.labelled("once", lambda end: run_iteration(cx, clauses, end))
    else:
        repeat(cx, node, clauses)


LOOPS: dict[CursorKind, Callable[[Context, Node], None]] = {
    K.FOR_STMT: _for,
    K.WHILE_STMT: _while,
    K.DO_STMT: _do,
}
