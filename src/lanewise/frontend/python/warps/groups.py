"""The methods of a group: collectives, tiles and splits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, get_args

from lanewise.diagnostics.diagnostic import did_you_mean
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import class_member
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Number, Numeric, RecordValue, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.numbers.conversions import (
    REAL_PART_HELP,
    constant_int,
    emit_as,
    holds,
    integer,
    narrows,
    numeric,
)
from lanewise.frontend.python.types import handles
from lanewise.frontend.python.types.data import as_untyped_as, computed_scalars, data_type, from_scalars, in_registers
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.masks import Mask, count_below
from lanewise.frontend.python.types.small.arrays import KernelArray, elementwise
from lanewise.frontend.python.warps import matrices
from lanewise.frontend.python.warps.array_values import carries_arrays, on_packed, packed, unpacked
from lanewise.frontend.python.warps.operators import build_operator
from lanewise.ir import nodes as n
from lanewise.ir.types import DataType, Scalar, TupleType, boolean, i32, i64, u64
from lanewise.ir.values import Block, Constant, Group, Operand, RawMask, Subset, TileGroup, Value, constant
from lanewise.language.spellings import All, Even, HighHalf, LaneSet, LowHalf, Odd


def group_attribute(cx: TypingContext, handle: Handle, name: str) -> FrontValue:
    handle.demand_usable(cx)
    if name in ("rank", "size"):
        return _member_count(cx, handle, _rank(cx, handle) if name == "rank" else _size(cx, handle.group))
    methods = _EVERY_GROUP if isinstance(handle.group, Block) else _EVERY_GROUP | _WITHIN_A_WARP
    if name in methods:
        return Builtin(name, partial(_call, methods[name], handle, name))
    if name in _WITHIN_A_WARP:
        raise cx.refuse("unsupported", f"a block has no `{name}`", "call it on `lw.warp()`, or go through `lw.shared`")
    raise cx.refuse("undefined-name", f"a group has no `{name}`", did_you_mean(name, [*methods, "rank", "size"]))


def _member_count(cx: TypingContext, handle: Handle, operand: Operand) -> Number:
    return Number(operand, natural=True, within=(0, math.prod(cx.block) if handle.group == Block() else 64))


def _call(
    method: Implementation, handle: Handle, name: str, cx: TypingContext, *args: FrontValue, **keywords: FrontValue
) -> FrontValue:
    # The arguments were evaluated after the method was looked up, and may have consumed the handle.
    handle.demand_usable(cx)
    return Builtin(name, partial(method, CollectiveCall(handle, name))).call(cx, args, keywords)


def width_of(cx: TypingContext, group: Group) -> int:
    return group.width if isinstance(group, TileGroup | Subset) else cx.warp_size


def members_of(group: Group) -> Operand:
    assert not isinstance(group, Block)
    return Constant(u64, (1 << group.width) - 1) if isinstance(group, TileGroup) else group.members


def _rank(cx: TypingContext, handle: Handle) -> Operand:
    group, lanes = handle.group, handle.lanes
    if isinstance(group, Block):
        return cx.thread_rank(cx.block)
    width = width_of(cx, group)
    if isinstance(group, TileGroup):
        return cx.lane_index(cx.block, width)
    if lanes is None:
        return cx.convert(count_below(cx, members_of(group), width), i64)
    lane = cx.lane_index(cx.block, width if lanes.high is None else width // 2)
    return lane if lanes.odd is None else cx.prim("floordiv", lane, 2)


def _size(cx: TypingContext, group: Group) -> Operand:
    if isinstance(group, Block):
        return Constant(i64, math.prod(cx.block))
    members = members_of(group)
    if isinstance(members, Constant):
        return Constant(i64, int(members.value).bit_count())
    return cx.convert(cx.prim("popc", members), i64)


class CollectiveCall(NamedTuple):
    """One call of a collective. Its methods take their arguments under the names that users write."""

    handle: Handle
    spelling: str

    def emit(
        self,
        cx: TypingContext,
        op: n.CollectiveOp,
        args: Sequence[Operand] = (),
        result: Scalar | None = None,
        lane: Operand | None = None,
        operator: n.NamedOperator | n.Operator | None = None,
    ) -> tuple[Value, ...]:
        results = (Value(result),) if result else tuple(Value(arg.type) for arg in args)
        cx.add(n.Collective(cx.span, results, op, self.handle.group, tuple(args), lane, operator, self.spelling))
        return results

    def scalars(self, cx: TypingContext, v: FrontValue) -> tuple[DataType, list[Operand]]:
        v = packed(cx, v, v)
        data = data_type(cx, v, f"`{self.spelling}`")
        found = computed_scalars(cx, v, data, "the value")
        if not found:
            raise cx.refuse("type-mismatch", f"`{self.spelling}` needs a value, not an empty tuple")
        return data, found

    def of_whole_warp(self, cx: TypingContext) -> TypingContext:
        if self.handle.group != TileGroup(cx.warp_size):
            message = f"`{self.spelling}` needs the whole warp, not {self.handle.describe()}"
            raise cx.refuse("divergent-collective", message, "call it on `lw.warp()`")
        return cx

    def sync(self, cx: TypingContext) -> FrontValue:
        if isinstance(self.handle.group, Block):
            cx.add(n.Barrier(cx.span))
        else:
            self.emit(cx, "sync")
        return NONE

    def ballot(self, cx: TypingContext, p: FrontValue) -> FrontValue:
        return self.mask(cx, self.emit(cx, "ballot", [truth(cx, p)], u64)[0])

    def match_any(self, cx: TypingContext, v: FrontValue) -> FrontValue:
        return self.mask(cx, self.emit(cx, "match_any", self.scalars(cx, v)[1], u64)[0])

    def match_all(self, cx: TypingContext, v: FrontValue) -> FrontValue:
        return Number(self.emit(cx, "match_all", self.scalars(cx, v)[1], boolean)[0])

    def mask(self, cx: TypingContext, bits: Operand) -> Mask:
        return Mask(bits, members_of(self.handle.group), width_of(cx, self.handle.group))

    def move(self, cx: TypingContext, op: n.CollectiveOp, v: FrontValue, lane: FrontValue | None) -> FrontValue:
        if isinstance(v, Mask):
            moved = self.move(cx, op, Number(v.bits), lane)
            assert isinstance(moved, Number)
            return Mask(moved.operand, v.members, v.width)
        if carries_arrays(v):
            if op == "sort":
                help = "sort one element at a time, or `tuple(v)` to order whole vectors"
                raise cx.refuse("type-mismatch", "`sort` needs an order, and arrays have none", help)
            return unpacked(cx, v, self.move(cx, op, packed(cx, v, v), lane))
        data, args = self.scalars(cx, v)
        source = None if lane is None else emit_as(cx, integer(cx, lane, f"the lane of `{self.spelling}`"), i64)
        return _like(v, from_scalars(cx, data, iter(self.emit(cx, op, args, lane=source))), 1)

    def combine(self, cx: TypingContext, v: FrontValue, *, op: n.CollectiveOp, operator: n.NamedOperator) -> FrontValue:
        """Tuples and records are combined part by part, except that they have no minimum or maximum."""
        each = partial(self.combine, cx, op=op, operator=operator)
        if isinstance(v, KernelArray):
            return elementwise(cx, each, v)
        if operator in ("min", "max") and isinstance(v, ComplexValue):
            raise cx.refuse("type-mismatch", "complex numbers have no order", REAL_PART_HELP)
        if operator in ("min", "max") and isinstance(v, Tuple | RecordValue):
            message = f"`{self.spelling}` of {v.describe()} could mean the {operator} of each part, or of the whole"
            help = f"for a value and where it is, write `arg{operator}(v)`, which gives `(value, rank)`"
            raise cx.refuse("type-mismatch", message, f"{help}; or else call `{self.spelling}` on each part")
        v = in_registers(cx, v)
        if _defines(cx, v, operator):
            return self.combine_by_method(cx, v, op, operator)
        if carries_arrays(v) or _holds_a_method(cx, v, operator):
            parts = Tuple(tuple(map(each, v.parts)))
            if isinstance(v, RecordValue):
                return from_scalars(cx, v.record, iter(self.scalars(cx, parts)[1]))
            return parts
        data, args = self.scalars(cx, v)
        results = []
        for arg in args:
            named = operator
            if arg.type is boolean and operator in ("min", "max"):
                named = "and" if operator == "min" else "or"
            elif arg.type is boolean and operator == "add":
                arg = cx.convert(arg, i32)
            elif arg.type.is_float and operator in ("and", "or", "xor"):
                raise cx.refuse("type-mismatch", f"`{self.spelling}` needs integers or booleans, not {arg.type}")
            results.append(self.emit(cx, op, [arg], operator=named)[0])
        # The least of 16-bit floats is one of them, and is compared with a literal as they are.
        keeps_type = operator in ("min", "max") and isinstance(data, Scalar) and data.is_float
        result = from_scalars(cx, data if keeps_type else _computed(data, sums=operator == "add"), iter(results))
        if operator == "add":
            return _like(v, result, math.prod(cx.block))
        return _like(v, result, 1) if op == "reduce" and operator in ("min", "max") else as_untyped_as(v, result)

    def combine_by_method(self, cx: TypingContext, v: FrontValue, op: n.CollectiveOp, operator: str) -> FrontValue:
        """With the record's own `__add__` or the like. An exclusive sum starts from a record of zeros."""
        method = Builtin(operator, lambda cx, a, b: apply(cx, operator, a, b))
        result = self.combine_by(cx, method, v, collective=op)
        if op != "exclusive_scan":
            return result
        data, leaves = self.scalars(cx, result)
        is_first = cx.prim("eq", _rank(cx, self.handle), 0)
        return from_scalars(cx, data, (cx.prim("select", is_first, constant(it.type, 0), it) for it in leaves))

    def extreme(self, cx: TypingContext, v: FrontValue, *, operator: n.NamedOperator) -> FrontValue:
        """The least or greatest value, and the lowest rank that has it. As in NumPy, NaN is the extreme."""
        value = numeric(cx, v, f"`{self.spelling}`")
        best = self.combine(cx, value, op="reduce", operator=operator)
        has_it = apply(cx, "or", apply(cx, "eq", value, best), apply(cx, "ne", value, value))
        own = cx.prim("select", truth(cx, has_it), cx.convert(_rank(cx, self.handle), i32), i32.highest)
        (first,) = self.emit(cx, "reduce", [own], operator="min")
        return Tuple((best, _member_count(cx, self.handle, cx.convert(first, i64))))

    def combine_by(self, cx: TypingContext, op: FrontValue, v: FrontValue, *, collective: n.CollectiveOp) -> FrontValue:
        if carries_arrays(v):
            return unpacked(cx, v, self.combine_by(cx, on_packed(v, op), packed(cx, v, v), collective=collective))
        data, args = self.scalars(cx, v)
        data = _computed(data, sums=False)
        operator = build_operator(cx, op, data, v)
        return as_untyped_as(v, from_scalars(cx, data, iter(self.emit(cx, collective, args, operator=operator))))

    def exclusive_scan(self, cx: TypingContext, op: FrontValue, identity: FrontValue, v: FrontValue) -> FrontValue:
        """Every result starts from `identity`, so it may also be a carry from an earlier part of the data."""
        if carries_arrays(v):
            return unpacked(cx, v, self.exclusive_scan(cx, on_packed(v, op), packed(cx, v, identity), packed(cx, v, v)))
        earlier = self.combine_by(cx, op, v, collective="exclusive_scan")
        data = _computed(data_type(cx, v, "`exclusive_scan`"), sums=False)

        def like_v(value: FrontValue, role: str) -> FrontValue:
            return as_untyped_as(v, from_scalars(cx, data, iter(computed_scalars(cx, value, data, role))))

        first = like_v(identity, "the identity")
        is_first = cx.prim("eq", _rank(cx, self.handle), 0)
        return cx.branch(
            is_first, lambda: first, lambda: like_v(cx.call(op, [first, earlier]), "the operator's result")
        )

    def tile(self, cx: TypingContext, k: FrontValue) -> FrontValue:
        handle, width = self.handle, constant_int(cx, k, "a tile's width")
        widest = width_of(cx, handle.group)
        if not isinstance(handle.group, TileGroup):
            if handle.lanes is None or handle.lanes.odd is not None:
                raise cx.refuse("unsupported", "these lanes are not adjacent, so they have no tiles", "tile the warp")
            widest //= 2
        if not 0 < width <= widest or width & (width - 1):
            raise cx.refuse("type-mismatch", f"a tile's width must be a power of two up to {widest}, not {width}")
        return Handle(
            TileGroup(width), All, cut_from=handle.cut_from if isinstance(handle.group, TileGroup) else handle
        )

    def diverge(self, cx: TypingContext, condition: FrontValue) -> FrontValue:
        return Tuple(tuple(handles.diverge(cx, self.handle, truth(cx, condition), None)))

    def diverge_by_lane(self, cx: TypingContext, *, sides: tuple[LaneSet, LaneSet]) -> FrontValue:
        lanes, width = self.handle.lanes, width_of(cx, self.handle.group)
        by_parity = sides[0].odd is not None
        lane = cx.lane_index(cx.block, width)
        condition = cx.prim("eq", cx.prim("mod", lane, 2), 0) if by_parity else cx.prim("lt", lane, width // 2)
        if lanes is None:
            return Tuple(tuple(handles.diverge(cx, self.handle, condition, None)))
        if (lanes.odd if by_parity else lanes.high) is not None or len(lanes.lanes(width)) < 2:
            message = f"`{self.spelling}` splits by lane number, and all of these lanes are on one side"
            raise cx.refuse("unsupported", message, "split by rank: `half.diverge(half.rank < half.size // 2)`")
        return Tuple(tuple(handles.diverge(cx, self.handle, condition, (lanes & sides[0], lanes & sides[1]))))


@dataclass(frozen=True, eq=False, repr=False)
class Diverged(FrontValue):
    """`warp.diverged(condition)`, which splits when `with` enters it."""

    parent: Handle
    condition: Operand

    description = "a split that only `with` can enter"

    def enter(self, cx: TypingContext) -> list[Handle]:
        return handles.diverge(cx, self.parent, self.condition, None)


def _defines(cx: TypingContext, value: FrontValue, operator: str) -> bool:
    return isinstance(value, RecordValue) and class_member(cx, value, f"__{operator}__") is not None


def _holds_a_method(cx: TypingContext, value: FrontValue, operator: str) -> bool:
    return any(_defines(cx, part, operator) or _holds_a_method(cx, part, operator) for part in value.parts)


def _like(given: FrontValue, result: FrontValue, most_terms: int) -> FrontValue:
    """`result`, with what is known of `given`: a sum of up to `most_terms` literals or booleans has a known range."""
    if isinstance(given, Tuple) and isinstance(result, Tuple):
        return Tuple(tuple(_like(*pair, most_terms) for pair in zip(given.items, result.items, strict=True)))
    result = as_untyped_as(given, result)
    if not isinstance(given, Numeric) or not isinstance(result, Number) or not result.type.is_integer:
        return result
    if given.is_typed and not given.is_boolean:
        return result
    if (known := given.known_range) is None:
        return replace(result, adapts=True)
    within = min(known[0] * most_terms, 0), max(known[1] * most_terms, 0)
    if narrows([given]) and holds(i32, within):
        return replace(result, within=within, adapts=True, narrows=True)
    return replace(result, within=within) if holds(i64, within) else result


def _computed(data: DataType, *, sums: bool) -> DataType:
    if isinstance(data, TupleType):
        return TupleType(tuple(_computed(item, sums=sums) for item in data.items))
    if isinstance(data, Scalar):
        return i32 if data is boolean and sums else data.computed
    return data


def _vote(op: n.CollectiveOp) -> Implementation:
    return lambda call, cx, p: Number(call.emit(cx, op, [truth(cx, p)], boolean)[0])


def _combine(op: n.CollectiveOp, operator: n.NamedOperator) -> Implementation:
    return lambda call, cx, v: call.combine(cx, v, op=op, operator=operator)


_EVERY_GROUP: dict[str, Implementation] = {
    "sync": CollectiveCall.sync,
    "any": _vote("any"),
    "all": _vote("all"),
    "broadcast": lambda call, cx, v, rank: call.move(cx, "broadcast", v, rank),
    "reduce_sum": _combine("reduce", "add"),
    **{f"reduce_{name}": _combine("reduce", name) for name in get_args(n.NamedOperator) if name != "add"},
    "argmin": lambda call, cx, v: call.extreme(cx, v, operator="min"),
    "argmax": lambda call, cx, v: call.extreme(cx, v, operator="max"),
    "inclusive_sum": _combine("inclusive_scan", "add"),
    "exclusive_sum": _combine("exclusive_scan", "add"),
    "reduce": lambda call, cx, op, v: call.combine_by(cx, op, v, collective="reduce"),
    "inclusive_scan": lambda call, cx, op, v: call.combine_by(cx, op, v, collective="inclusive_scan"),
    "exclusive_scan": CollectiveCall.exclusive_scan,
}
_WITHIN_A_WARP: dict[str, Implementation] = {
    "mma": lambda call, cx, a, b, acc: matrices.mma(call.of_whole_warp(cx), a, b, acc),
    "load": lambda call, cx, view: matrices.load(call.of_whole_warp(cx), view),
    "store": lambda call, cx, view, fragment: matrices.store(call.of_whole_warp(cx), view, fragment),
    "ballot": CollectiveCall.ballot,
    "match_any": CollectiveCall.match_any,
    "match_all": CollectiveCall.match_all,
    "sort": lambda call, cx, v: call.move(cx, "sort", v, None),
    "shuffle": lambda call, cx, v, source: call.move(cx, "shuffle", v, source),
    "shuffle_xor": lambda call, cx, v, bits: call.move(cx, "shuffle_xor", v, bits),
    "shuffle_up": lambda call, cx, v, delta: call.move(cx, "shuffle_up", v, delta),
    "shuffle_down": lambda call, cx, v, delta: call.move(cx, "shuffle_down", v, delta),
    "tile": CollectiveCall.tile,
    "diverge": CollectiveCall.diverge,
    "diverge_even_odd": lambda call, cx: call.diverge_by_lane(cx, sides=(Even, Odd)),
    "diverge_halves": lambda call, cx: call.diverge_by_lane(cx, sides=(LowHalf, HighHalf)),
    "diverged": lambda call, cx, condition: Diverged(call.handle, truth(cx, condition)),
}
_RAW_NAMES = {
    "warp_shfl": "shuffle",
    **{f"warp_shfl_{way}": f"shuffle_{way}" for way in ("up", "down", "xor")},
    **{f"warp_{name}": name for name in ("ballot", "all", "any", "match_any", "match_all")},
    **{f"warp_reduce_{name}": f"reduce_{name}" for name in ("min", "max", "and", "or", "xor")},
    "warp_reduce_add": "reduce_sum",
}


def raw_bits(cx: TypingContext, bits: Operand) -> Number:
    return Number(bits, within=(0, (1 << cx.warp_size) - 1))


def _raw(name: str, cx: TypingContext, mask: FrontValue, *args: FrontValue) -> FrontValue:
    whole = Number(mask.bits) if isinstance(mask, Mask) else integer(cx, mask, "a mask")
    bits = cx.convert(whole.operand, u64) if isinstance(whole, Number) else constant(u64, whole.value)
    group = RawMask(cx.prim("and", bits, (1 << cx.warp_size) - 1))
    result = _call((_EVERY_GROUP | _WITHIN_A_WARP)[_RAW_NAMES[name]], Handle(group), name, cx, *args)
    return raw_bits(cx, result.bits) if isinstance(result, Mask) else result


RAW_COLLECTIVES: dict[str, Implementation] = {f"unsafe.{name}": partial(_raw, name) for name in _RAW_NAMES}
