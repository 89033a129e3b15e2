"""Allocates buffers, and stores pull arrays in them.

Inside parallel loops, a buffer gets a leading axis for each loop, so that every iteration has its own part. If a length
differs between the iterations of the outermost loop, their parts lie end to end along that axis instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.ir import nodes as n
from lanewise.ir.arrays.plan import Allocate, Trim
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import Element, fields_of, i64, scalars_of
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.to_loops.bounds import Bound, bound_on, counts_flags, evaluate, varies
from lanewise.lower.arrays.to_loops.builder import ZERO, LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.costs import is_short
from lanewise.lower.arrays.to_loops.pull import Offset, PullArray, Registers, Stored

MAX_UNROLLED = 16
"""The most copies of code that short axes, one inside another, may make."""
_MAX_UNBOUNDED_BYTES = 1 << 28
"""Lengths that come from data are summed without the branches around them, so their total may be absurd."""
Pair = tuple[PullArray, Stored]


def in_buffer(cx: LoopBuilder, element: Element, shape: Sequence[Operand], handle: Value | None = None) -> Stored:
    """Declares a buffer, but does not allocate it.

    When kernels are outlined, each gets its own copy of the declaration, which says whether it is written and names the
    `?` extents.
    """
    extents = tuple(Poly.of(int(extent.value) if isinstance(extent, Constant) else "?") for extent in shape)
    buffer = Buffer("t", "global", element, extents, False, cx.span)
    cx.handles[buffer], cx.shapes[buffer] = handle or Value(i64, "t"), shape
    return Stored(element, tuple(shape), buffer)


def allocate(cx: LoopBuilder, element: Element, shape: Sequence[Operand], *, zeroed: bool = False) -> Stored:
    if not cx.nest:
        made = in_buffer(cx, element, shape)
        cx.host_step(Allocate(cx.span, cx.handles[made.buffer], element, tuple(shape), zeroed))
        return made
    indices = tuple(level.index for level in cx.nest if level.index is not None)
    if len(indices) < len(cx.nest):
        message = "the operator of a reduction or a scan cannot make an array in memory"
        help = "keep it to arithmetic, `map` and `reduce`"
        raise CompileError([diagnose("unsupported", cx.span, message, help=help)])
    outermost, *inner = cx.nest
    lengths = [*(level.length for level in inner), *shape]
    bounds, must_fit = [bound_on(cx, length) for length in lengths], cx.must_fit
    closer = {axis: bound_on(cx, length, by_iteration=True) for axis, length in enumerate(lengths)}
    ragged = [(axis, bound) for axis, bound in closer.items() if bound is not None and varies(cx, bound)]
    unbounded = [axis for axis, bound in enumerate(bounds) if bound is None]
    ragged = [pair for pair in ragged if not unbounded or [pair[0]] == unbounded]
    if unbounded and (must_fit is None or not ragged):
        message = "this needs memory for every element, but nothing outside bounds its size"
        help = "flatten the work with `lw.expand` and `lw.segmented_scan`, or bound the size with `min(size, n)`"
        raise NeedsHost(diagnose("irregular-array", cx.span, message, help=help))
    with cx.on_host():
        extents = [ZERO if bound is None else evaluate(cx, bound, {}) for bound in bounds]
        if ragged:
            axis, bound = ragged[-1]
            starts, extents[axis] = _laid_end_to_end(cx, indices[0], outermost.length, bound)
            if unbounded and must_fit is not None:
                must_fit.append(fits := _is_small(cx, element, extents))
                extents[axis] = cx.prim("select", fits, extents[axis], 0)
        buffer = allocate(cx, element, extents if ragged else [outermost.length, *extents], zeroed=zeroed).buffer
    del cx.shapes[buffer]
    if not ragged:
        return Stored(element, tuple(shape), buffer, indices)
    start = starts.scalar(cx, indices[:1], fields_of(i64)[0])
    return Stored(element, tuple(shape), buffer, indices[1:], Offset(axis, start))


def _is_small(cx: LoopBuilder, element: Element, extents: Sequence[Operand]) -> Operand:
    room: Operand = Constant(i64, _MAX_UNBOUNDED_BYTES // element.size)
    for extent in extents:
        room = cx.prim("floordiv", room, cx.prim("max", extent, 1))
    return cx.prim("gt", room, 0)


def _laid_end_to_end(cx: LoopBuilder, index: Value, count: Operand, bound: Bound) -> tuple[Stored, Operand]:
    """The sum of `bound` over the iterations before each one, and over all. It saturates, so that it cannot wrap."""
    if (known := cx.known((index, bound))) is not None:
        return known  # type: ignore[no-any-return]
    starts = allocate(cx, i64, [count])

    def length(i: Operand) -> list[Operand]:
        return [cx.prim("min", evaluate(cx, bound, {index: i}), SIZE_LIMIT - 1)]

    # Inner loops run in parallel only within a plain map.
    lengths = allocate(cx, i64, [count]) if counts_flags(cx, bound) else None
    if lengths is not None:
        cx.parallel_map(count, lambda i: lengths.put(cx, i, length(i)))
    add = cx.fragment(None, [i64, i64], lambda a, b: [cx.prim("min", cx.prim("add", a, b), SIZE_LIMIT - 1)])
    (total,) = cx.parallel_loop(
        count,
        length if lengths is None else partial(lengths.scalars, cx),
        [ZERO],
        add,
        sink=lambda i, end, own: starts.put(cx, i, [cx.prim("sub", end, own)]),
    )
    return cx.remember((index, bound), (starts, total))


def may_store(cx: LoopBuilder, shape: Sequence[Operand]) -> bool:
    lengths = [*(level.length for level in cx.nest), *shape]
    return all(level.index for level in cx.nest) and all(bound_on(cx, length) is not None for length in lengths)


def trimmed(cx: LoopBuilder, vector: Stored, length: Operand) -> Stored:
    """Its first `length` elements."""
    if cx.nest:
        return Stored(vector.element, (length,), vector.buffer, vector.prefix, vector.offset)
    made = in_buffer(cx, vector.element, [length])
    cx.host_step(Trim(cx.handles[made.buffer], cx.handles[vector.buffer], length))
    return made


def copies_of(cx: LoopBuilder, arrays: Sequence[PullArray]) -> list[Stored]:
    targets = [allocate(cx, array.element, array.shape) for array in arrays]
    fill(cx, list(zip(arrays, targets, strict=True)))
    return targets


def fill(cx: LoopBuilder, pairs: Sequence[Pair], *, from_registers: bool = False) -> None:
    """Stores each array in its target."""
    groups: dict[Hashable, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair[0].source, []).append(pair)
    for group in groups.values():
        _fill_together(cx, group, from_registers=from_registers)


def _fill_together(cx: LoopBuilder, pairs: Sequence[Pair], *, from_registers: bool) -> None:
    def store(index: Operand) -> None:
        before, rows = cx.from_registers, list[Pair]()
        for array, target in pairs:
            if len(array.shape) > 1:
                rows.append((array.row(cx, index), target.row(cx, index)))
            else:
                target.put(cx, index, array.scalars(cx, index))
        fill(cx, rows, from_registers=from_registers or cx.from_registers > before)

    first = pairs[0][0]
    # A row that was computed in registers is stored unrolled. A thread for each element would compute it all again.
    if from_registers and cx.nest and 0 < _count(first.shape) <= MAX_SMALL_ELEMENTS:
        unroll(cx, first.shape[0], store)
    elif cx.nest:
        for_each(cx, first.shape[0], store)
    else:
        _fill_on_host(cx, first.shape[0], store)


def _fill_on_host(cx: LoopBuilder, length: Operand, store: Callable[[Operand], None]) -> None:
    """Runs `store` in parallel, or else by a loop on the host, with launches for each element."""
    span, must_fit = cx.span, list[Operand]()
    try:
        with cx.nested() as attempt, cx.overriding(must_fit=must_fit):
            cx.parallel_map(length, store)
    except NeedsHost:
        return _fill_serially(cx, length, store)
    if not must_fit:
        return cx.absorb(attempt)
    in_parallel = attempt.items.pop()
    assert isinstance(in_parallel, n.For)
    cx.absorb(attempt)
    with cx.nested() as serially:
        _fill_serially(cx, length, store)
    sides = (n.Region(ops, n.Yield(span)) for ops in ((in_parallel,), serially.finish_ops()))
    return cx.add(n.If(span, (), cx.fold("and", *must_fit), *sides))


def _fill_serially(cx: LoopBuilder, length: Operand, store: Callable[[Operand], None]) -> None:
    index, label, span = Value(i64, "i"), n.Label(), cx.span
    with cx.nested() as body:
        store(index)
    region = n.Region(body.finish_ops(), n.Continue(span, label))
    cx.add(n.For(span, (), label, (), (), region, index, ZERO, length, Constant(i64, 1)))


def for_each(cx: LoopBuilder, length: Operand, body: Callable[[Operand], object]) -> None:
    if cx.nest and can_unroll(cx, length):
        unroll(cx, length, body)
    else:
        cx.parallel_map(length, body)


def can_unroll(cx: LoopBuilder, length: Operand) -> bool:
    return is_short(length) and cx.copies * _count([length]) <= MAX_UNROLLED


def unroll(cx: LoopBuilder, length: Operand, body: Callable[[Operand], object]) -> None:
    with cx.overriding(copies=cx.copies * _count([length])):
        for index in _indices(length):
            body(index)


def _indices(length: Operand) -> Iterator[Operand]:
    return (Constant(i64, at) for at in range(_count([length])))


def _count(shape: Sequence[Operand]) -> int:
    """The elements in a constant shape, or 0 for any other."""
    return math.prod(int(extent.value) if isinstance(extent, Constant) else 0 for extent in shape)


def fits_in_registers(element: Element, shape: Sequence[Operand]) -> bool:
    return all(map(is_short, shape)) and _count(shape) * len(scalars_of(element)) <= 2 * MAX_UNROLLED


def in_registers(cx: LoopBuilder, array: PullArray) -> Registers:
    values: list[Operand] = []

    def read(i: Operand) -> None:
        values.extend(in_registers(cx, array.row(cx, i)).values if array.shape[1:] else array.scalars(cx, i))

    unroll(cx, array.shape[0], read)
    return Registers(array.element, array.shape, tuple(values))
