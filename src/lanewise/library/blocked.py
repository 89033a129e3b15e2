"""Blocked summation, for any operator: a long range is folded in short pieces, and their totals likewise.

The rounding error of one running total grows with the number of elements, until an `f32` stops growing at 2^24 of them.
Here no total takes more than a few hundred steps for 10^8 elements, and the inner loop is the plain one.
"""

from typing import Any

from lanewise.language.definition import func

SHORT, LONG, EITHER = range(3)
"""A range's `length`: one total will do, as it does for an exact operator; it will not; or that shows at run time."""
PIECE = 256
"""In turns."""
_FAN = 64


@func
def is_short(start: Any, stop: Any, stride: Any, length: Any) -> Any:
    return stop - start <= PIECE * stride if length == EITHER else length == SHORT


@func
def in_blocks(start: Any, stop: Any, stride: Any, before: Any, piece: Any, combine: Any, identity: Any) -> Any:
    """`piece` takes its bounds and the total of `before` and all earlier pieces, and gives its own total."""
    reach, total = PIECE * stride, identity
    for outer in range(start, stop, reach * _FAN * _FAN):
        large, before_large = identity, combine(before, total)
        for middle in range(outer, min(outer + reach * _FAN * _FAN, stop), reach * _FAN):
            small, before_small = identity, combine(before_large, large)
            for first in range(middle, min(middle + reach * _FAN, stop), reach):
                small = combine(small, piece(first, min(first + reach, stop), combine(before_small, small)))
            large = combine(large, small)
        total = combine(total, large)
    return total


@func
def folded(start: Any, stop: Any, stride: Any, step: Any, combine: Any, identity: Any, length: Any) -> Any:
    """`step` takes a total and a number of the range, and gives the next total."""

    def piece(first: Any, last: Any, before: Any) -> Any:
        total = identity
        for at in range(first, last, stride):
            total = step(total, at)
        return total

    if is_short(start, stop, stride, length):
        return piece(start, stop, identity)
    return in_blocks(start, stop, stride, identity, piece, combine, identity)
