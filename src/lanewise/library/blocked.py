"""Blocked summation for any operator: a long range is reduced in short pieces, and so are the totals of those.

The rounding error of one running total grows with the number of elements, and an `f32` sum of ones stops growing at
2^24. Here no total takes more than a few hundred steps for 10^8 elements, and the innermost loop is still a plain one.
"""

from typing import Any

from lanewise.language.definition import func

SHORT, LONG, EITHER = range(3)
"""A range's length class: one running total is enough, it needs blocks, or that is decided at run time."""
PIECE = 256
"""The iterations in the innermost loop."""
_FAN = 64
"""How many totals each level combines for the level above."""


@func
def is_short(start: Any, stop: Any, stride: Any, length_class: Any) -> Any:
    return stop - start <= PIECE * stride if length_class == EITHER else length_class == SHORT


@func
def in_blocks(start: Any, stop: Any, stride: Any, before: Any, piece: Any, combine: Any, identity: Any) -> Any:
    """Reduces a range piece by piece.

    `piece(first, last, prefix)` returns the total of its own elements. Scans use `prefix`, which is `before` combined
    with all earlier pieces.
    """
    span, total = PIECE * stride, identity
    for outer in range(start, stop, span * _FAN * _FAN):
        large, before_large = identity, combine(before, total)
        for middle in range(outer, min(outer + span * _FAN * _FAN, stop), span * _FAN):
            small, before_small = identity, combine(before_large, large)
            for first in range(middle, min(middle + span * _FAN, stop), span):
                small = combine(small, piece(first, min(first + span, stop), combine(before_small, small)))
            large = combine(large, small)
        total = combine(total, large)
    return total


@func
def folded(start: Any, stop: Any, stride: Any, step: Any, combine: Any, identity: Any, length_class: Any) -> Any:
    """Reduces `range(start, stop, stride)`, where `step(total, i)` gives the next total."""

    def piece(first: Any, last: Any, before: Any) -> Any:
        total = identity
        for at in range(first, last, stride):
            total = step(total, at)
        return total

    if is_short(start, stop, stride, length_class):
        return piece(start, stop, identity)
    return in_blocks(start, stop, stride, identity, piece, combine, identity)
