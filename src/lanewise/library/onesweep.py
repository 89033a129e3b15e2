"""A GPU's stable radix sort. One histogram counts the digits of all passes, so a pass reads each element only once."""

import operator
from typing import Any

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Tuple
from lanewise.ir.arrays.nodes import DIGITS
from lanewise.ir.types import i64, u32, u64
from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.language.stubs import stubs
from lanewise.library.radix import _rank as rank_of

_at, _empty_like, _each, _counters, _count, _next_place = stubs("_at _empty_like _each _counters _count _next_place")


def _significant(cx: Any, elements: Any, has_payload: Literal) -> FrontValue:
    """How many low bytes of a key's rank tell keys apart, and the sign bit that is left in them, if any."""
    key = elements.like.parts[0] if has_payload.value else elements.like
    scalar = key.type if isinstance(key, Number) and not key.adapts else u64
    size = max(scalar.size, 4) if scalar.is_float else scalar.size
    has_sign = scalar.is_integer and scalar.is_signed and size < 8
    return Tuple((Literal(size), Literal(has_sign << (8 * size - 1))))


_significant_bits: Any = Builtin("significant_bits", _significant)


@func
def _by_digit(elements: Any, digit_of: Any, counts: Any) -> Any:
    starts, result = lw.exclusive_scan(operator.add, 0, lw.map(i64, counts)), _empty_like(elements)

    def move(i: Any) -> Any:
        element = _at(elements, i)
        place = _next_place(digit_of(element), starts)
        # After a failed check, the counts may not be those of the elements.
        if place < len(elements):
            result[place] = element

    _each(len(elements), move)
    return result.contents


@func
def onesweep_sorted(given: Any, has_payload: Any) -> Any:
    passes, sign = _significant_bits(given, has_payload)

    def digit_of(element: Any, byte: Any) -> Any:
        rank = rank_of(element[0] if has_payload else element) ^ u64(sign)
        return i64(rank >> u64(8 * byte & 63)) & (DIGITS - 1)

    copy, counters = _empty_like(given), _counters(lw.replicate(passes * DIGITS, u32(0)))

    def store(i: Any) -> Any:
        copy[i] = element = _at(given, i)
        for byte in range(passes):
            _count(counters, byte * DIGITS + digit_of(element, byte))

    def counts_of(byte: Any) -> Any:
        return lw.map(lambda digit: _at(counters.contents, byte * DIGITS + digit), lw.iota(DIGITS))

    _each(len(given), store)
    elements = copy.contents
    for byte in range(passes):
        if i64(lw.reduce(max, u32(0), counts_of(byte))) < len(elements):
            elements = _by_digit(elements, lambda it: digit_of(it, byte), counts_of(byte))  # noqa: B023
    return elements
