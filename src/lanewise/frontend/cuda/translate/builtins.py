"""The functions of `include/lanewise_builtins.h`, and the few of C and clang that have no body."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, cast

from lanewise.frontend.cuda.translate import calls, contents, matrices, memory
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.conversions import converted
from lanewise.frontend.cuda.translate.copies import COPY_BUILTINS
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.pointers import stride_of, unknown_pointer
from lanewise.frontend.cuda.translate.printing import printf, text_of
from lanewise.frontend.cuda.translate.tree import MAX_LEAVES, CType, Leaf, Node, decayed
from lanewise.frontend.cuda.translate.values import Cell, Contents, Lvalue, Pointer, Result, Rvalue, Storage
from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.types import SCALARS, Scalar, boolean, i32, i64, u8, u32, u64
from lanewise.ir.values import FALSE, Block, Constant, Group, Operand, RawMask, TileGroup, Value

_SHUFFLES = ("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")
_MAX_SEARCH = 64


def _prim(cx: Context, call: Node) -> Result:
    name, given = text_of(cx, call.arguments[0]), [cx.number(node) for node in call.arguments[1:]]
    result = call.type.scalar
    if name in ("convert", "bitcast"):
        return cx.convert(given[0], result) if name == "convert" else cx.bitcast(given[0], result)
    slots = INTRINSICS[name].params
    generic = next((operand.type for slot, operand in zip(slots, given, strict=True) if slot == "T"), result).computed
    operands = (cx.convert(x, generic if slot == "T" else slot) for slot, x in zip(slots, given, strict=True))
    return cx.convert(cx.prim(name, *operands), result)


def _atomic(cx: Context, name: str, address: Node, operands: list[Node]) -> Result:
    pointer, given = cx.pointer(address), [cx.number(node) for node in operands]
    scalar = given[0].type
    given = [] if name == "load" else given
    # Targets have only `cas` for the narrow types, and only on integers.
    stored = scalar.unsigned if cx.running and scalar.size < 4 else scalar

    def update(storage: Storage) -> Rvalue:
        if storage.space in ("register", "local"):
            raise Unsupported("an atomic on a local variable")
        verb = {"load": "reads", "store": "writes"}.get(name, "updates")
        access = memory.Access(cx, storage, pointer, [Leaf(0, stored)], verb, atomic=True)
        unit = access.unit
        if cx.running and unit.size != scalar.size:
            raise Unsupported("an atomic on memory that is also used in smaller parts")
        if cx.running and unit.size < 4 and name != "cas":
            return _by_exchanges(cx, name, access.place(0), given[0] if given else contents.read(cx, {}, 0, scalar))
        if unit.size != scalar.size or (unit.size < 4 and name != "cas"):
            # No target has to run this, and the checks only ask what it touches.
            parts = (cx.add_value(n.Atomic, unit, cast(n.AtomicOp, name if name in ("load", "cas") else "exchange"),
                                  access.place(at), tuple(contents.read(cx, {0: x}, at, unit) for x in given))
                     for at in access.offsets)  # fmt: skip
            return contents.read(cx, dict(zip(access.offsets, parts, strict=True)), 0, scalar)
        is_order = name in ("min", "max")
        is_arithmetic = is_order or (name in ("add", "sub") and scalar.is_float)
        if unit is not scalar and is_arithmetic and cx.running:
            return _by_exchanges(cx, name, access.place(0), given[0])
        bits = tuple(cx.bitcast(operand, unit) for operand in given)
        return cx.bitcast(cx.add_value(n.Atomic, unit, cast(n.AtomicOp, name), access.place(0), bits), scalar)

    return memory.for_each_target(cx, pointer, "updates", update) or calls.zero(address.type.target)


def _by_exchanges(cx: Context, name: str, place: n.Place, operand: Operand) -> Operand:
    """An atomic on a narrow type, or on a buffer of another type, as a loop of compare-and-swap."""
    span, unit, label = cx.span, place.field.type, n.Label()
    expected, result = Value(unit), Value(unit)
    with cx.nested() as region:
        cx.adopt([expected])
        old = cx.bitcast(expected, operand.type)
        new = old if name == "load" else operand if name in ("store", "exchange") else cx.binary(name, old, operand)
        new = cx.bitcast(new, unit)
        found = cx.add_value(n.Atomic, unit, "cas", place, (expected, new))
        is_done = cx.binary("eq", cx.bitcast(found, unit.unsigned), cx.bitcast(expected, unit.unsigned))
        cx.add(n.If(span, (), is_done, n.Region((), n.Break(span, label, (found,))), n.Region((), n.Yield(span))))
        cx.end(n.Continue(span, label, (found,)))
    zero = contents.read(cx, {}, 0, unit)
    cx.add(n.Loop(span, (result,), label, (expected,), (zero,), region.finish()))
    return cx.bitcast(result, operand.type)


def _barrier_vote(cx: Context, call: Node) -> Result:
    vote = text_of(cx, call.arguments[0])
    result = Value(i32 if vote == "count" else boolean)
    cx.add(n.Barrier(cx.span, (result,), cast(Any, vote), cx.condition(call.arguments[1])))
    return cx.convert(result, i32)


def _width(cx: Context, node: Node) -> int:
    width = cx.number(node)
    if not isinstance(width, Constant):
        raise Unsupported("a group of lanes whose width is not a constant")
    if int(width.value).bit_count() > 1 or not 0 <= width.value <= cx.launch.warp_size:
        raise Unsupported(f"a group of {width.value} lanes")
    return int(width.value)


def _scalars(cx: Context, value: Rvalue, given: CType) -> list[Operand]:
    cells = contents.cells_of(value)
    return [cx.convert(contents.read(cx, cells, x.offset, x.scalar), x.scalar.computed) for x in given.leaves]


def _assembled(cx: Context, scalars: tuple[Value, ...], wanted: CType) -> Rvalue:
    if wanted.has_addresses:
        raise Unsupported("a pointer that is passed between lanes")
    pairs = zip(wanted.leaves, scalars, strict=True)
    return contents.extract(cx, {leaf.offset: cx.convert(x, leaf.scalar) for leaf, x in pairs}, 0, wanted)


def _collective(cx: Context, call: Node, name: str, group: Group, value: Node, lane: Operand) -> Result:
    given, spelling = cx.value(value), cx.frame.entry
    if name == "sync":
        cx.add(
            n.Barrier(cx.span)
            if isinstance(group, Block)
            else n.Collective(cx.span, (), "sync", group, spelling=spelling)
        )
        return None
    args, operator = _scalars(cx, given, value.type), None
    if name.startswith(("reduce", "inclusive", "exclusive")):
        name, _, operator = name.rpartition("_")
    if name in ("any", "all", "ballot"):
        args = [cx.convert(args[0], boolean)]
    fixed: dict[str, Scalar] = {"any": boolean, "all": boolean, "match_all": boolean, "ballot": u64, "match_any": u64}
    results = (Value(fixed[name]),) if name in fixed else tuple(Value(arg.type) for arg in args)
    source = cx.convert(lane, i64) if name in (*_SHUFFLES, "broadcast") else None
    cx.add(n.Collective(cx.span, results, cast(Any, name), group, tuple(args), source, cast(Any, operator), spelling))
    if name not in fixed:
        return _assembled(cx, results, call.type)
    if fixed[name] is u64:
        cx.ranges[results[0]] = 0, (1 << cx.launch.warp_size) - 1
    return converted(cx, results[0], call.type)


def _warp(cx: Context, call: Node) -> Result:
    name, mask, lanes = text_of(cx, call.arguments[0]), cx.number(call.arguments[1]), cx.launch.warp_size
    group: Group = RawMask(cx.prim("convert", mask, to=u64))
    lane = cx.convert(cx.number(call.arguments[4]), i32)
    if name not in _SHUFFLES:
        return _collective(cx, call, name, group, call.arguments[3], lane)
    width = cx.convert(cx.number(call.arguments[2]), i32)
    lane = lane if cx.range_of(lane)[0] >= 0 and cx.range_of(lane)[1] < lanes else cx.prim("and", lane, lanes - 1)
    if width != Constant(i32, lanes) and not (name == "shuffle_xor" and cx.range_of(lane)[1] < cx.range_of(width)[0]):
        name, lane = "shuffle", _source_lane(cx, name, lane, width)
    return _collective(cx, call, name, group, call.arguments[3], lane)


def lane_index(cx: Context) -> Operand:
    """An i32."""
    rank = cx.coordinates["threadIdx", 0]
    if cx.launch.block is None or cx.launch.block[0] % cx.launch.warp_size:
        width, height = (cx.convert(cx.block_dim[axis], i64) for axis in (0, 1))
        row = cx.prim("add", cx.prim("mul", cx.coordinates["threadIdx", 2], height), cx.coordinates["threadIdx", 1])
        rank = cx.prim("add", cx.prim("mul", row, width), rank)
    return cx.convert(cx.prim("mod", rank, cx.launch.warp_size), i32)


def _source_lane(cx: Context, name: str, lane: Operand, width: Operand) -> Operand:
    """Which lane of the warp a shuffle within segments of `width` lanes reads."""
    prim, own = cx.prim, lane_index(cx)
    within = prim("mod", own, width)
    first = prim("sub", own, within)
    if name == "shuffle":
        return prim("add", first, prim("mod", lane, width))
    if name == "shuffle_up":
        return prim("select", prim("ge", within, lane), prim("sub", own, lane), own)
    other = prim("add" if name == "shuffle_down" else "xor", own, lane)
    return prim("select", prim("lt", other, prim("add", first, width)), other, own)


def _group_of(cx: Context, node: Node) -> Group:
    return TileGroup(width) if (width := _width(cx, node)) else Block()


def _group(cx: Context, call: Node) -> Result:
    name, width, value, lane = call.arguments
    return _collective(cx, call, text_of(cx, name), _group_of(cx, width), value, cx.number(lane))


def _combine(cx: Context, call: Node) -> Result:
    name, width, value, functor = call.arguments
    group, args = _group_of(cx, width), _scalars(cx, cx.value(value), value.type)
    closure = cx.place(functor)
    method = next(method for method in closure.type.layout.methods if method.name == "operator()")
    left, right, results = (tuple(Value(arg.type) for arg in args) for _ in range(3))
    variables = dict(cx.variables)
    with cx.nested() as region:
        cx.adopt((*left, *right))
        combined = calls.inline(cx, method, closure, [_assembled(cx, side, value.type) for side in (left, right)])
        assert not isinstance(combined, Lvalue)
        cx.end(n.Yield(cx.span, tuple(_scalars(cx, combined, value.type))))
    cx.variables = variables
    operator = n.Operator((*left, *right), region.finish())
    cx.add(
        n.Collective(cx.span, results, cast(Any, text_of(cx, name)), group, tuple(args), None, operator, cx.frame.entry)
    )
    return _assembled(cx, results, call.type)


def _is_from_arguments(cx: Context, operand: Operand) -> bool:
    pending = [operand]
    for _ in range(_MAX_SEARCH):
        if not pending:
            return True
        if (prim := cx.definitions.get(last := pending.pop())) is not None:
            pending += prim.args
        elif isinstance(last, Value) and last not in cx.scalars:
            break
    return False


def _demand(cx: Context, holds: Operand, message: str) -> None:
    """When only checking, a condition on the arguments says which launches are meant, and any other is dropped."""
    if cx.running:
        cx.check("assertion", [holds], (message,))
    elif _is_from_arguments(cx, holds):
        leave = n.Region((), n.Return(cx.span))
        cx.add(n.If(cx.span, (), holds, n.Region((), n.Yield(cx.span)), leave))


def _assert(cx: Context, call: Node) -> Result:
    _demand(cx, cx.condition(call.arguments[0]), f"fails the assertion `{text_of(cx, call.arguments[1])}`")
    return None


def trap(cx: Context, call: Node) -> Result:
    if cx.running:
        cx.check("assertion", [FALSE], ("reaches a trap",))
    cx.add(n.Scope(cx.span, (), n.Label(), n.Region((), n.Return(cx.span))))
    return None


def unknown(cx: Context, wanted: CType, what: str, key: Hashable = None, index: Operand | None = None) -> Rvalue:
    """It is read from the array that `key` names, at the `index` that decides it, or at one that differs each time."""
    if cx.running:
        raise Unsupported(what)
    if wanted.kind == "void":
        return None
    cells: dict[int, Cell] = {}
    for leaf in wanted.leaves:
        storage = cx.storage(("unknown", what, leaf.scalar, key), what, "global", wanted, None)
        storage.is_writable, storage.is_opaque, storage.unit = False, True, leaf.scalar
        anywhere = Pointer(
            (storage,), Constant(i32, storage.number), 0, ((leaf.scalar.size, index or cx.add_value(n.Clock, i64)),)
        )
        number = memory.load_cells(cx, anywhere, leaf.scalar.size, [Leaf(0, leaf.scalar)]).cells[0]
        assert not isinstance(number, Pointer)
        cells[leaf.offset] = number if leaf.pointer is None else unknown_pointer(cx, number, what, cx.node, what)
    return contents.extract(cx, cells, 0, wanted)


def _unsupported(cx: Context, call: Node) -> Result:
    raise Unsupported(text_of(cx, call.arguments[0]))


def _words(cx: Context, node: Node, pointer: Pointer, size: int) -> list[Leaf]:
    """The scalars in which `size` bytes are moved: those of what the argument pointed to before it became `void*`."""
    while (node.wrapped or node.is_explicit_cast) and decayed(node.type).target.kind == "void":
        node = node.wrapped or node.operands[-1]
    element = decayed(node.type).target.innermost
    if element.kind in ("scalar", "record", "pointer") and element.size and size % element.size == 0:
        starts = range(0, size, element.size)
        return [leaf._replace(offset=start + leaf.offset) for start in starts for leaf in element.leaves]
    word = math.gcd(size, stride_of([pointer], 0), 4)
    return [Leaf(at, SCALARS[f"u{8 * word}"]) for at in range(0, size, word)]


def _byte_count(cx: Context, call: Node) -> int:
    size = cx.number(call.arguments[2])
    if not isinstance(size, Constant) or size.value > MAX_LEAVES:
        raise Unsupported(f"a `{call.name}` whose size is large, or not a constant")
    return int(size.value)


def _memcpy(cx: Context, call: Node) -> Result:
    target, source = call.arguments[:2]
    to, origin, size = cx.pointer(target), cx.pointer(source), _byte_count(cx, call)
    value = memory.load_cells(cx, origin, size, _words(cx, source, origin, size))
    memory.store_cells(cx, to, size, _words(cx, target, to, size), value)
    return to


def _memset(cx: Context, call: Node) -> Result:
    to, byte, size = cx.pointer(call.arguments[0]), cx.convert(cx.number(call.arguments[1]), u8), _byte_count(cx, call)
    value = Contents({} if byte == Constant(u8, 0) else dict.fromkeys(range(size), byte))
    memory.store_cells(cx, to, size, _words(cx, call.arguments[0], to, size), value)
    return to


def _active_mask(cx: Context, call: Node) -> Result:
    cx.ranges[lanes := cx.add_value(n.ActiveLanes, u64)] = 0, (1 << cx.launch.warp_size) - 1
    return cx.convert(lanes, u32)


def _first_place(cx: Context, call: Node) -> Result:
    return cx.place(call.arguments[0])


BUILTINS: dict[str, Callable[[Context, Node], Result]] = {
    "__lw_prim": _prim,
    "__lw_atomic": lambda cx, call: _atomic(cx, text_of(cx, call.arguments[0]), call.arguments[1], call.arguments[2:]),
    "__lw_atomic_cas": lambda cx, call: _atomic(cx, "cas", call.arguments[0], call.arguments[1:]),
    "__lw_fence": lambda cx, call: cx.add(n.Fence(cx.span, cast(Any, text_of(cx, call.arguments[0])))),
    "__lw_barrier": lambda cx, _: cx.add(n.Barrier(cx.span)),
    "__lw_grid_barrier": lambda cx, _: cx.add(n.GridBarrier(cx.span)),
    **COPY_BUILTINS,
    "__lw_load_matrix": lambda cx, call: matrices.load(cx, call, lane_index(cx)),
    "__lw_store_matrix": lambda cx, call: matrices.store(cx, call, lane_index(cx)),
    "__lw_mma": matrices.multiply,
    "__lw_barrier_vote": _barrier_vote,
    "__lw_warp": _warp,
    "__lw_group": _group,
    "__lw_combine": _combine,
    "__lw_active_mask": _active_mask,
    "__lw_clock": lambda cx, _: cx.add_value(n.Clock, i64),
    "__lw_sleep": lambda cx, call: cx.add(n.Sleep(cx.span, cx.number(call.arguments[0]))),
    "__lw_assert": _assert,
    "__lw_unknown": lambda cx, call: unknown(cx, call.type, text_of(cx, call.arguments[0])),
    "__lw_unsupported": _unsupported,
    "__builtin_assume": lambda cx, _: None,
    "__builtin_addressof": lambda cx, call: cx.place(call.arguments[0]).pointer,
    **dict.fromkeys(("__lw_trap", "__builtin_trap", "__builtin_unreachable"), trap),
    **dict.fromkeys(("printf", "__builtin_printf"), printf),
    **dict.fromkeys(("memcpy", "memmove", "__builtin_memcpy", "__builtin_memmove"), _memcpy),
    **dict.fromkeys(("memset", "__builtin_memset"), _memset),
    **dict.fromkeys(
        ("__builtin_expect", "__builtin_assume_aligned", "__builtin_launder"),
        lambda cx, call: cx.value(call.arguments[0]),
    ),
    # Clang knows these of the standard library by name, and does not instantiate their bodies.
    **dict.fromkeys(("move", "forward", "move_if_noexcept", "as_const", "forward_like"), _first_place),
    **dict.fromkeys(("addressof", "__addressof"), lambda cx, call: cx.place(call.arguments[0]).pointer),
}
