"""A stable radix sort of numeric keys, from the lowest digit up. `combinators.py` describes the primitives.

The array is cut into tiles, each for one thread. In each pass, every tile counts its digits. A scan over the counts, by
digit and then by tile, gives the place of each tile's first element with each digit. The tiles then move their elements
there in order. Keys are counted from the lowest, so that those in a narrow range take few passes.
"""

import operator
from typing import Any

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Numeric
from lanewise.ir.types import bf16, f8e4m3, f8e5m2, f16, f32, f64, i64, u8, u32, u64
from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.language.sizes import cdiv
from lanewise.language.stubs import stubs

_at, _empty_like, _each = stubs("_at _empty_like _each")
_BITS = 8
_DIGITS = 1 << _BITS
_SHORTEST_TILE, _MOST_TILES = 2048, 8192
SHORTEST_ARRAY, _SHORTEST_OF_NARROW_KEYS = 1 << 14, 1 << 8
"""A shorter array is merged. Keys of up to 16 bits take two passes at most, so those pay sooner."""


def _shortest_for_radix(cx: Any, elements: Any, has_payload: Literal) -> FrontValue:
    """The length from which to sort by radix, or 0 for never. Within a map, each row would need counts of its own."""
    key = elements.like.parts[0] if has_payload.value else elements.like
    if cx.nest or not isinstance(key, Numeric):
        return Literal(0)
    return Literal(_SHORTEST_OF_NARROW_KEYS if isinstance(key, Number) and key.type.bits <= 16 else SHORTEST_ARRAY)


shortest_for_radix: Any = Builtin("shortest_for_radix", _shortest_for_radix)


@func
def _float_rank(key: Any, unsigned: Any, sign: Any) -> Any:
    bits = lw.bitcast(key, unsigned)
    magnitude, is_negative = bits & unsigned(sign - 1), unsigned(bits >= unsigned(sign))
    # It has no branch, since the signs may be random.
    return (unsigned(sign) + (magnitude ^ -is_negative) + is_negative) | -unsigned(key != key)


@func
def _rank(key: Any) -> Any:
    """A `u64` in the order of the keys. Both zeros get the same, and every NaN gets the highest of its type."""
    if isinstance(key, (f8e4m3, f8e5m2, f16, bf16, f32)):  # type: ignore[arg-type]
        return u64(_float_rank(f32(key), u32, 1 << 31))
    elif isinstance(key, float):
        return _float_rank(f64(key), u64, 1 << 63)
    elif isinstance(key, u64):  # type: ignore[arg-type]
        return key
    else:
        return u64(i64(key)) ^ u64(1 << 63)


@func
def short_rank(key: Any) -> Any:
    """A rank below 2^32, for a key of at most 32 bits."""
    if isinstance(key, (f16, bf16, f32, u32)):  # type: ignore[arg-type]
        return u64(u32(_rank(key)))
    else:
        return u64(i64(key) + (1 << 31))


@func
def takes_few_passes(keys: Any, shortest: Any) -> Any:
    """Whether a merge sort would be slower. One pass beats it from the length `shortest` on, and two do later."""
    if len(keys) < shortest or isinstance(_at(keys, 0), float):
        return False
    ranks = lw.map(_rank, keys)
    span = lw.reduce(max, u64(0), ranks) - lw.reduce(min, ~u64(0), ranks)
    return span < u64(_DIGITS if len(keys) < 8 * shortest else _DIGITS * _DIGITS)


@func
def _by_digit(elements: Any, digit_of: Any) -> Any:
    count = len(elements)
    # With an even number of tiles, one tile's counts might all fall in the same sets of a cache.
    tiles = min(count // _SHORTEST_TILE, _MOST_TILES) | 1
    tile = cdiv(count, tiles)
    counts = _empty_like(lw.replicate(tiles * _DIGITS, u32(0)))

    # A tile is scalar code on a CPU, so the digits are first computed with vectors.
    stored = _empty_like(lw.replicate(count, u8(0)))

    def store_digit(i: Any) -> Any:
        stored[i] = u8(digit_of(_at(elements, i)))

    _each(count, store_digit)
    digits = stored.contents

    def count_tile(number: Any) -> Any:
        own = lw.local(u32, _DIGITS)
        for i in range(number * tile, min((number + 1) * tile, count)):
            own[_at(digits, i)] += u32(1)
        for digit in range(_DIGITS):
            counts[digit * tiles + number] = own[digit]

    _each(tiles, count_tile)
    starts = lw.exclusive_scan(operator.add, 0, lw.map(i64, counts.contents))
    result = _empty_like(elements)

    def move_tile(number: Any) -> Any:
        places = lw.local(i64, _DIGITS)
        for digit in range(_DIGITS):
            places[digit] = _at(starts, digit * tiles + number)
        for i in range(number * tile, min((number + 1) * tile, count)):
            digit = _at(digits, i)
            place = places[digit]
            result[place], places[digit] = _at(elements, i), place + 1

    _each(tiles, move_tile)
    return result.contents


@func
def radix_sorted(given: Any, key_of: Any) -> Any:
    # The keys are stored first, so that every pass ranks the very same numbers.
    copy = _empty_like(given)

    def store(i: Any) -> Any:
        copy[i] = _at(given, i)

    _each(len(given), store)
    elements = copy.contents
    ranks = lw.map(lambda element: _rank(key_of(element)), elements)
    lowest, highest = lw.reduce(min, ~u64(0), ranks), lw.reduce(max, u64(0), ranks)
    used_bits, shift = lw.reduce(operator.or_, u64(0), ranks), u64(0)
    while (highest - lowest) >> shift:
        if used_bits & ((u64(_DIGITS) << shift) - 1):
            elements = _by_digit(elements, lambda it: i64((_rank(key_of(it)) - lowest) >> (shift & 63)) & (_DIGITS - 1))  # noqa: B023
        shift += _BITS
    return elements
