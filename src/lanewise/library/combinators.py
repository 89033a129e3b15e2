"""The combinators that are built from others. The front end inlines these once it has checked the arguments.

They may use unchecked primitives. `_at(x, i)` reads an index that is in bounds by construction. `_empty_like(x)` gives
uninitialised memory, `_each(n, f)` runs `f` in parallel to fill it, and `_precedes` is the order of `lw.sort`.
`_has_sort()` must be the whole condition of a branch.
"""

from typing import Any

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.values import FrontValue, Literal, Number
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import boolean, f32, f64, i64, u64
from lanewise.language import names as lw
from lanewise.language.definition import Func, func
from lanewise.language.sizes import cdiv
from lanewise.language.stubs import stubs
from lanewise.library.onesweep import onesweep_sorted
from lanewise.library.radix import radix_sorted, short_rank, shortest_for_radix, takes_few_passes

_at, _empty_like, _each, _precedes, _has_ranks = stubs("_at _empty_like _each _precedes _has_ranks")
_has_sort, _sort = stubs("_has_sort _sort")
_PIECE = 32
"""How many elements one thread merges after each binary search."""
_POSITIONS = 1 << 32
SHORTEST_FOR_NETWORKS = 256
"""A shorter array is not worth the time that it takes to compile them."""
LONG_FOR_WIDE_NETWORKS, _LONG_FOR_NETWORKS = 1 << 19, 1 << 22
"""From these lengths on, one pass of a radix sort is quicker than merging numbers of 64 bits, and of fewer."""


def _suits_networks(cx: Any, elements: Any) -> FrontValue:
    """Numbers of one byte take a single pass of the radix sort, and a CPU has no vectors of the small floats."""
    scalar = elements.like.type if isinstance(elements.like, Number) and not cx.nest else boolean
    return Literal(scalar in (f32, f64) or (scalar.is_integer and scalar.size > 1))


def _fits_with_a_position(cx: Any, keys: Any) -> FrontValue:
    is_plain = isinstance(keys.like, Number) and not cx.nest and not cx.derivative_order
    return Literal(is_plain and keys.like.type.size in (2, 4))


suits_networks: Any = Builtin("suits_networks", _suits_networks)
fits_with_a_position: Any = Builtin("fits_with_a_position", _fits_with_a_position)


@func
def first_where(low: Any, high: Any, holds: Any) -> Any:
    """Binary search: the first index at which `holds` is true, or `high`. It must stay true from there on."""
    while low < high:
        middle = (low + high) >> 1
        if holds(middle):
            high = middle
        else:
            low = middle + 1
    return low


@func
def merged(runs: Any, width: Any, before: Any) -> Any:
    """Merges neighbouring runs of `width` elements. Of equal elements, the left run's come first."""
    count, piece = len(runs), min(2 * width, _PIECE)
    result = _empty_like(runs)

    def merge_piece(number: Any) -> Any:
        first = number * piece
        start = first & -(2 * width)
        middle, stop = min(start + width, count), min(start + 2 * width, count)
        # Merge path: search for where the piece starts in the left run. At each position of the output, `left + right`
        # equals `middle + position`.
        left = first_where(
            max(start, first + middle - stop),
            min(middle, first),
            lambda i: before(_at(runs, first + middle - i - 1), _at(runs, i)),
        )
        right = first + middle - left
        for position in range(first, min(first + piece, stop)):
            a, b = _at(runs, left), _at(runs, right)
            takes_right = left >= middle or (right < stop and before(b, a))
            result[position] = b if takes_right else a
            left, right = left + i64(not takes_right), right + i64(takes_right)

    _each(cdiv(count, piece), merge_piece)
    return result.contents


@func
def sorted_by_networks(given: Any) -> Any:
    """Floats that are equal may differ in their bits: zeros, and NaNs. Those are put back in the order they came in."""
    numbers, count = _sort(given), len(given)
    if isinstance(_at(numbers, 0), float):
        first_zero = first_where(0, count, lambda i: not _at(numbers, i) < 0)
        lowest, last = _at(numbers, min(first_zero, count - 1)), _at(numbers, count - 1)
        if last != last or (lowest == 0 and lw.bitcast(f64(lowest), i64) < 0):
            zeros, nans = lw.filter(lambda x: x == 0, given), lw.filter(lambda x: x != x, given)

            def restored(i: Any) -> Any:
                if 0 <= i - first_zero < len(zeros) and _at(numbers, i) == 0:
                    return _at(zeros, i - first_zero)
                return _at(nans, i + len(nans) - count) if 0 <= i + len(nans) - count else _at(numbers, i)

            return lw.map(restored, lw.indices(numbers))
    return numbers


@func
def sorted_by_first(elements: Any, has_payload: Any) -> Any:
    """A stable sort. If `has_payload`, the elements are pairs, and only their first items are compared."""
    if suits_networks(elements) and len(elements) >= SHORTEST_FOR_NETWORKS:
        if _has_sort():
            is_wide = isinstance(_at(elements, 0), (i64, u64))  # type: ignore[arg-type]
            if not takes_few_passes(elements, LONG_FOR_WIDE_NETWORKS if is_wide else _LONG_FOR_NETWORKS):
                return sorted_by_networks(elements)
    if shortest_for_radix(elements, has_payload) and len(elements) >= shortest_for_radix(elements, has_payload):
        if _has_ranks(elements):
            return onesweep_sorted(elements, has_payload)
        return radix_sorted(elements, lambda it: it[0] if has_payload else it)
    width = 1
    while width < len(elements):
        elements = merged(elements, width, lambda a, b: _precedes(a[0], b[0]) if has_payload else _precedes(a, b))
        width *= 2
    return elements


@func
def sorted_order(keys: Any) -> Any:
    """The positions of `keys`, in their stable order. A key of 32 bits and its position make up one bare number."""
    if fits_with_a_position(keys) and SHORTEST_FOR_NETWORKS <= len(keys) <= _POSITIONS:
        if _has_sort():
            if not takes_few_passes(keys, LONG_FOR_WIDE_NETWORKS):
                packed = lw.map(lambda key, i: short_rank(key) << 32 | u64(i), keys, lw.indices(keys))
                return lw.map(lambda it: i64(it & u64(_POSITIONS - 1)), _sort(packed))
    return lw.unzip(sorted_by_first(lw.zip(keys, lw.indices(keys)), 1))[1]


@func
def segment_starts(offsets: Any, x: Any) -> Any:
    """For each element, where its segment starts. One that is in no segment has a segment to itself."""
    covered = lw.sum(lw.map(lambda start, stop: len(x[start:stop]), offsets[:-1], offsets[1:]))

    def start_of(i: Any) -> Any:
        following = first_where(0, len(offsets), lambda k: _at(offsets, k) > i)
        return i64(_at(offsets, following - 1)) if covered and 0 < following < len(offsets) else i

    return lw.map(start_of, lw.indices(x))


@func
def running_total(counts: Any) -> Any:
    """Gives the prefix sums of `counts`, and their total. They saturate, so an overflow cannot pass as a valid size."""
    ends = lw.scan(lambda a, b: min(a + b, SIZE_LIMIT), 0, min(counts, SIZE_LIMIT))
    return ends, _at(ends, len(ends) - 1) if len(ends) else 0


@func
def owners_of(ends: Any, size: Any) -> Any:
    """For each output position of `lw.expand`, the index of the input element that makes it.

    The start of each part is marked with its owner by a scatter, and a scan of maxima fills in the rest.
    """
    marks = lw.map(lambda i: ends[i] if i + 1 == len(ends) or _at(ends, i + 1) > ends[i] else -1, lw.indices(ends))
    return lw.scan(max, 0, lw.scatter(lw.replicate(size, i64(0)), marks, lw.indices(ends) + 1))


@func
def owner_of(ends: Any, owners: Any, position: Any) -> Any:
    """The input element that makes this output position of `lw.expand`, and the offset within its part."""
    owner = first_where(0, len(ends), lambda i: _at(ends, i) > position) if owners is None else _at(owners, position)
    return owner, position - (_at(ends, owner - 1) if owner else 0)


@func
def hist_by_sorting(op: Any, identity: Any, bins: Any, indices: Any, values: Any) -> Any:
    """A histogram for an operator that has no atomic instruction: sorts by bin, and reduces each segment."""
    keys, positions = lw.unzip(sorted_by_first(lw.zip(lw.map(i64, indices), lw.indices(indices)), 1))
    offsets = lw.map(lambda bin: first_where(0, len(keys), lambda i: _at(keys, i) >= bin), lw.iota(bins + 1))
    return lw.segmented_reduce(op, identity, offsets, lw.map(lambda i: _at(values, i), positions))


@func
def scan_rows(op: Any, identity: Any, rows: Any) -> Any:
    """A Hillis-Steele scan, for an operator that mixes the columns of its rows."""
    distance = 1
    while distance < len(rows):
        rows = lw.map(lambda i: op(_at(rows, i - distance), rows[i]) if i >= distance else rows[i], lw.indices(rows))  # noqa: B023
        distance *= 2
    return rows


@func
def exclusive_scan_rows(op: Any, identity: Any, rows: Any) -> Any:
    return lw.concat([identity], scan_rows(op, identity, rows))[: len(rows)]


@func
def reduce_rows(op: Any, identity: Any, rows: Any) -> Any:
    return lw.concat([identity], scan_rows(op, identity, rows))[len(rows)]


COMBINATORS = {name: value for name, value in globals().items() if isinstance(value, Func)}
