"""`lw.fragment`, and the attributes and methods of a fragment."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.builtins.memory import type_argument
from lanewise.frontend.python.builtins.small_arrays import convert
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Static, Tuple
from lanewise.frontend.python.numbers.conversions import constant_int, numeric
from lanewise.frontend.python.types.fragments import Fragment, demand_shape, emit
from lanewise.frontend.python.types.small.storage import Stale
from lanewise.ir import nodes as n
from lanewise.ir.effects import orders_memory, written_by
from lanewise.ir.matrices import demand_shared_by_lanes, scalar_count
from lanewise.ir.types import Scalar, boolean, i32, i64
from lanewise.ir.values import FALSE, Constant, Operand, Value, constant
from lanewise.ir.walk import defined_in, exits_in, operands_of, walk

_READ_BY_MAP = "a value that the function of `map` reads"


def _scalar(cx: TypingContext, dtype: FrontValue) -> Scalar:
    if not isinstance(scalar := type_argument(cx, dtype, "the type of a fragment"), Scalar):
        raise cx.refuse("type-mismatch", f"a fragment holds real numbers, not `{scalar}`")
    return scalar


def zeros(cx: TypingContext, dtype: FrontValue, rows: FrontValue, columns: FrontValue) -> FrontValue:
    height, width = (constant_int(cx, extent, "the shape of a fragment") for extent in (rows, columns))
    demand_shape(cx, height, width, "a fragment")
    matrix = n.Matrix(height, width, _scalar(cx, dtype))
    return Fragment(height, width, (Number(constant(matrix.type, 0)),) * scalar_count(matrix, cx.warp_size))


def _along_rows(op: n.MatrixOp, fragment: Fragment, cx: TypingContext) -> FrontValue:
    scalar = i32 if fragment.type is boolean else fragment.type.computed
    if op == "row_sum" and scalar.is_integer and scalar.bits < 64:
        scalar = i64
    wide = fragment.with_parts(Number(cx.convert(it.operand, scalar), adapts=it.adapts) for it in fragment.items)
    found = wide if fragment.columns == 1 else wide.moved(cx, op, fragment.rows, 1, op)
    if op != "row_sum":
        return found.with_parts(Number(cx.convert(it.operand, fragment.type), adapts=it.adapts) for it in found.items)
    # As any sum of 32-bit integers, it may go back into one after a check that it fits.
    narrows = scalar.is_integer and fragment.type.bits < 64
    return found.with_parts(Number(it.operand, adapts=it.adapts, narrows=narrows) for it in found.items)


def _map(fragment: Fragment, cx: TypingContext, function: FrontValue) -> FrontValue:
    def call(item: Number, row: Operand, column: Operand) -> Number | Literal:
        # The remainders change nothing. They tell the prover the range of each.
        bounded = ((row, fragment.rows), (column, fragment.columns))
        at = [Number(cx.prim("mod", index, extent), True, (0, extent - 1)) for index, extent in bounded]
        return numeric(cx, cx.call(function, [item, *at]), "the result of a fragment's `map`")

    count = len(fragment.items)
    positions = emit(cx, "positions", [fragment.matrix], (), "map")
    # A call whose code is dropped shows what the function does.
    with cx.nested() as region:
        params = [Value(fragment.type), Value(i64), Value(i64)]
        cx.adopt(params)
        result = call(Number(params[0], adapts=fragment.items[0].adapts), *params[1:])
        after = cx.region.heap
        cx.end(n.Yield(cx.span, (result.operand,) if isinstance(result, Number) else ()))
    changed = (storage for storage, items in after.items() if not isinstance(items, Stale))
    if any(it.home.visible and after[it] is not cx.region.heap.get(it, it.initial) for it in changed):
        raise _changes_own_array(cx)
    _demand_independence(cx, region.finish(), params, fragment)
    return Fragment.of(
        cx, fragment.rows, fragment.columns, list(map(call, fragment.items, positions[:count], positions[count:]))
    )


def _changes_own_array(cx: TypingContext, *notes: Note) -> Refusal:
    message = "the function of a fragment's `map` cannot change a thread's array, since any lane may hold an element"
    return cx.refuse("unsupported", message, "use `.row_sum()`, `.row_max()` or an atomic", notes)


def _demand_independence(cx: TypingContext, body: n.Region, params: list[Value], fragment: Fragment) -> None:
    """Refuses a function whose effect would depend on which lanes hold an element, or on how many do."""
    made = {op.buffer for op in walk(body) if isinstance(op, n.Clear)}
    for op in walk(body):
        if any(buffer.space == "local" and buffer not in made for buffer in written_by(op)):
            raise _changes_own_array(cx, Note(op.span, "as this does"))
        if isinstance(op, n.Load) and op.place.buffer.space == "local" and op.place.buffer not in made:
            demand_shared_by_lanes(cx, _any_element(cx, op.place), _READ_BY_MAP)
        if isinstance(op, n.Collective | n.ActiveLanes) or orders_memory(op):
            message = "the function of a fragment's `map` cannot work with other threads"
            raise cx.refuse("unsupported", message, "do that before or after", [Note(op.span, "as this does")])
        if fragment.columns == 1 and any(buffer.space != "local" for buffer in written_by(op)):
            message = "several lanes hold each element of a fragment of one column, so its `map` cannot write"
            raise cx.refuse("unsupported", message, "use `warp.store`", [Note(op.span, "as this does")])
    own = defined_in(body.ops) | set(params)
    users: list[n.Op | n.Exit] = list(exits_in(body))
    for op in walk(body):
        # What it computes from `lw.thread_idx` alone moves out of the dropped code, so that it can be checked too.
        if isinstance(op, n.Prim | n.Coordinate) and own.isdisjoint(operands_of(op)):
            cx.add(op)
            own.remove(op.result)
        else:
            users.append(op)
    for operand in dict.fromkeys(it for user in users for it in operands_of(user)):
        if operand not in own:
            demand_shared_by_lanes(cx, operand, _READ_BY_MAP)


def _any_element(cx: TypingContext, place: n.Place) -> Value:
    """A load that never runs, and that lanes agree on if they do on each element that `place` may name."""
    unknown = cx.add_value(n.Coordinate, i64, "block_idx", 0)
    indices = tuple(index if isinstance(index, Constant) else unknown for index in place.indices)
    return cx.add_value(n.Load, place.field.type, replace(place, indices=indices, guard=FALSE))


_METHODS: dict[str, Implementation] = {
    "astype": lambda fragment, cx, dtype: convert(cx, _scalar(cx, dtype), fragment),
    "map": _map,
    "row_sum": partial(_along_rows, "row_sum"),
    "row_min": partial(_along_rows, "row_min"),
    "row_max": partial(_along_rows, "row_max"),
}


def fragment_attribute(cx: TypingContext, fragment: Fragment, name: str) -> FrontValue:
    if name in _METHODS:
        return Builtin(name, partial(_METHODS[name], fragment))
    match name:
        case "shape":
            return Tuple((Literal(fragment.rows), Literal(fragment.columns)))
        case "dtype":
            return Static(fragment.type)
        case "T":
            demand_shape(cx, fragment.columns, fragment.rows, "the transpose of a fragment")
            return fragment.moved(cx, "transpose", fragment.columns, fragment.rows, "T")
    known = [*_METHODS, "shape", "dtype", "T"]
    help = f"it has {', '.join(known)}"
    raise cx.refuse("undefined-name", f"a fragment has no `{name}`", help)
