"""The combinators whose output positions depend on the data: filter, partition, scatter, hist, sort and expand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise.frontend.python.arrays.combinators.conditional import select_element
from lanewise.frontend.python.arrays.combinators.folds import from_library, operator_of, store_if_nested
from lanewise.frontend.python.arrays.combinators.indexing import element_at, part_of
from lanewise.frontend.python.arrays.combinators.maps import map_arrays
from lanewise.frontend.python.arrays.combinators.monoids import Combine, Monoid, monoid
from lanewise.frontend.python.arrays.combinators.rows import by_columns
from lanewise.frontend.python.arrays.combinators.views import demand_like, index_array, transpose, zipped
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.joins import common_like
from lanewise.frontend.python.arrays.core.lazy import lazy
from lanewise.frontend.python.arrays.core.lengths import demand_equal, opaque_size, size_argument
from lanewise.frontend.python.arrays.core.parallel_loops import emit_loop, emit_map, fragment
from lanewise.frontend.python.arrays.core.pull import PullArray, array_argument, recast
from lanewise.frontend.python.arrays.core.storage import Storage, allocate_like, filled, with_quick_rows
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Tuple
from lanewise.frontend.python.numbers.arithmetic import truth
from lanewise.frontend.python.numbers.conversions import emit_as, integer, natural
from lanewise.frontend.python.types.data import to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.types import TupleType, f32, f64, i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value

_ATOMIC = ("add", "min", "max", "and", "or", "xor")


def gathered(cx: ArrayContext, array: PullArray, at: PullArray) -> PullArray:
    source = with_quick_rows(cx, array)
    return lazy(cx, at.length, lambda i: element_at(cx, source, at.get(i), None))


def filter_array(cx: ArrayContext, p: FrontValue, x: FrontValue) -> FrontValue:
    return _selected(cx, p, array_argument(cx, x, "what `lw.filter` filters"), "filter")[0]


def partition(cx: ArrayContext, p: FrontValue, x: FrontValue) -> FrontValue:
    return Tuple(tuple(_selected(cx, p, array_argument(cx, x, "what `lw.partition` splits"), "partition")))


def _selected(cx: ArrayContext, p: FrontValue, array: PullArray, name: str) -> list[PullArray]:
    """Filters or partitions by a prefix count of the predicate. For rows, it selects their indices and gathers."""
    flags = store_if_nested(cx, lazy(cx, array.length, lambda i: Number(truth(cx, cx.call(p, [array.get(i)])))))
    has_rows = array.like.holds_arrays
    source = index_array(cx, array.length) if has_rows else array
    storages = [allocate_like(cx, source) for _ in range(1 + (name == "partition"))]

    def sink(index: Operand, before: Operand, flag: Operand) -> None:
        is_kept, element = cx.prim("ne", flag, 0), source.get(index)
        storages[0].put(before, element, is_kept)
        for rest in storages[1:]:
            rest.put(cx.prim("sub", index, before), element, cx.prim("not", is_kept))

    def count(index: Operand) -> list[Operand]:
        return [cx.convert(truth(cx, flags.get(index)), i64)]

    add = fragment(cx, None, [i64, i64], lambda a, b: [cx.prim("add", a, b)])
    (kept,) = emit_loop(cx, array.length, count, [Constant(i64, 0)], add, "counting", sink)
    cx.unknown_size(kept, f"how many elements this `{name}` keeps")
    cx.upper_bounds[kept] = ("max", [array.length])
    lengths = [kept, part_of(cx, cx.prim("sub", array.length, kept), array.length)]
    parts = [storage.trimmed(length).contents() for storage, length in zip(storages, lengths, strict=False)]
    return [gathered(cx, array, part) for part in parts] if has_rows else parts


def _targets(cx: ArrayContext, name: str, indices: FrontValue, values: FrontValue) -> tuple[PullArray, PullArray]:
    at, array = (array_argument(cx, each, f"the indices and the values of `lw.{name}`") for each in (indices, values))
    demand_equal(cx, f"`lw.{name}`", at, array)
    integer(cx, at.like, f"an index for `lw.{name}`")
    return store_if_nested(cx, at), array


def _update(cx: ArrayContext, storage: Storage, at: PullArray, ops: Sequence[Any], values: Any) -> None:
    """Emits a loop that updates `storage[at[i]]` atomically with the scalars `values(i)`. Bad indices are skipped."""

    def element(i: Operand) -> None:
        index = emit_as(cx, integer(cx, at.get(i), "an index"), i64)
        inside = cx.prim("in_range", index, storage.like.length)
        for op, place, value in zip(ops, storage.places(index), values(i), strict=True):
            cx.add(n.Atomic(cx.span, Value(value.type), op, replace(place, guard=inside), (value,)))

    emit_map(cx, at.length, element)


def scatter(cx: ArrayContext, x: FrontValue, indices: FrontValue, values: FrontValue) -> PullArray:
    old, (at, new) = array_argument(cx, x, "what `lw.scatter` starts from"), _targets(cx, "scatter", indices, values)
    demand_like(cx, "`lw.scatter`", old.like, new.like)
    like = common_like(cx, [old.like, new.like])
    if isinstance(like, Number) and like.type.bits >= 32:
        storage, new = filled(cx, recast(cx, old, replace(old, like=like))), store_if_nested(cx, new)
        _update(cx, storage, at, ["exchange"], lambda i: to_scalars(cx, new.get(i), like.type, "a value"))
        return storage.contents()
    # No single store writes such an element, so racing writes could tear it. Find the last source position for each
    # target with an atomic maximum, and then gather.
    storage = filled(cx, lazy(cx, old.length, lambda _: Number(Constant(i64, -1))))
    _update(cx, storage, at, ["max"], lambda i: [i])
    winners, old, new = storage.contents(), with_quick_rows(cx, old), with_quick_rows(cx, new)

    def fetch(j: Operand) -> FrontValue:
        winner = emit_as(cx, integer(cx, winners.get(j), "an index"), i64)
        sides = (lambda: new.get(winner), lambda: old.get(j))
        return select_element(cx, cx.prim("in_range", winner, new.length), *sides, like, max(old.cost, new.cost))

    return lazy(cx, old.length, fetch)


def hist(
    cx: ArrayContext, op: FrontValue, identity: FrontValue, m: FrontValue, indices: FrontValue, values: FrontValue
) -> FrontValue:
    bins, (at, array) = size_argument(cx, m, "the size of `lw.hist`"), _targets(cx, "hist", indices, values)

    def binned(combine: Combine, start: FrontValue, elements: PullArray) -> FrontValue:
        if elements.like.holds_arrays:
            if columns := by_columns(cx, combine, start, elements, binned):
                return transpose(cx, columns)
        else:
            it = monoid(cx, combine, start, elements.like, "any")
            ops, scalars = it.operator.intrinsic_names(), list(leaves_of(it.data))
            if ops and all(op in _ATOMIC and scalar.bits >= 32 for op, scalar in zip(ops, scalars, strict=True)):
                return _by_atomics(cx, it, ops, bins, at, store_if_nested(cx, elements))
        return from_library(cx, "hist_by_sorting", combine, start, natural(bins), at, elements)

    return binned(operator_of(cx, op), identity, array)


def _by_atomics(
    cx: ArrayContext, it: Monoid, ops: Sequence[str], bins: Operand, at: PullArray, elements: PullArray
) -> PullArray:
    """Builds a histogram with atomics. A bin is one long running total, so sums of `f32` are kept in `f64`."""
    own = [start.type for start in it.identity]
    kept = [f64 if op == "add" and scalar is f32 else scalar for op, scalar in zip(ops, own, strict=True)]

    def widened(scalars: Sequence[Operand]) -> list[Operand]:
        return list(map(cx.convert, scalars, kept))

    def empty(_: Operand) -> FrontValue:
        return it.value(it.identity) if kept == own else Tuple(tuple(map(Number, widened(it.identity))))

    storage = filled(cx, lazy(cx, bins, empty))
    _update(cx, storage, at, ops, lambda i: widened(it.scalars(elements.get(i))))
    totals = storage.contents()

    def rounded(j: Operand) -> FrontValue:
        return it.value(list(map(cx.convert, to_scalars(cx, totals.get(j), TupleType(tuple(kept)), "a bin"), own)))

    return totals if kept == own else lazy(cx, bins, rounded)


def sort(cx: ArrayContext, x: FrontValue, key: FrontValue = NONE) -> FrontValue:
    array = array_argument(cx, x, "what `lw.sort` sorts")
    keys = array if key == NONE else map_arrays(cx, key, array)
    if keys.like.holds_arrays:
        raise cx.refuse("type-mismatch", "rows have no order", "give `key=`, or sort each with `lw.map(lw.sort, x)`")
    if key == NONE:
        return from_library(cx, "sorted_by_first", array, Literal(0))
    pairs = from_library(cx, "sorted_by_first", zipped(cx, [keys, index_array(cx, array.length)], 1), Literal(1))
    ordered = PullArray.of(pairs)
    return gathered(cx, array, lazy(cx, ordered.length, lambda i: ordered.get(i).parts[1]))


def expand(cx: ArrayContext, count: FrontValue, get: FrontValue, x: FrontValue) -> FrontValue:
    array = with_quick_rows(cx, array_argument(cx, x, "what `lw.expand` expands"))

    def count_of(i: Operand) -> FrontValue:
        wanted = integer(cx, cx.call(count, [array.get(i)]), "a count for `lw.expand`")
        return natural(cx.prim("max", emit_as(cx, wanted, i64), 0))

    ends, total = from_library(cx, "running_total", lazy(cx, array.length, count_of)).parts
    size = size_argument(cx, total, "the size of `lw.expand`")
    size = opaque_size(cx, size, "how many elements this `expand` makes")

    # `owners` maps each output position to its input element. Inside a map its size has no bound, so it cannot be
    # stored, and each owner is found by binary search.
    owners = NONE if cx.nest else from_library(cx, "owners_of", ends, natural(size))

    def fetch(k: Operand) -> FrontValue:
        owner, offset = from_library(cx, "owner_of", ends, owners, natural(k)).parts
        return cx.call(get, [element_at(cx, array, owner, None), offset])

    return lazy(cx, size, fetch)
