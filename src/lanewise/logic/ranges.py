"""Arithmetic on closed ranges of unbounded integers. Each result holds every value that the operation can give."""

from __future__ import annotations

from typing import TypeAlias

Range: TypeAlias = tuple[int, int]
"""The lowest and the highest value. Never empty."""


def hull(a: Range, b: Range) -> Range:
    """The smallest range that holds both."""
    return min(a[0], b[0]), max(a[1], b[1])


def intersect(a: Range, b: Range) -> Range:
    """The intersection. A range cannot be empty, so it is `a` if there is none: no value occurs then anyway."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def magnitude(a: Range) -> int:
    return max(-a[0], a[1])


def add(a: Range, b: Range) -> Range:
    return a[0] + b[0], a[1] + b[1]


def neg(a: Range) -> Range:
    return -a[1], -a[0]


def sub(a: Range, b: Range) -> Range:
    return a[0] - b[1], a[1] - b[0]


def mul(a: Range, b: Range) -> Range:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def floordiv(a: Range, b: Range) -> Range:
    """Rounds down, and gives 0 for a divisor of 0."""
    divisors = [d for d in (*b, -1, 1) if b[0] <= d <= b[1]]
    corners = [x // d if d else 0 for x in a for d in divisors]
    if b[0] < 0 < b[1]:
        corners.append(0)
    return min(corners), max(corners)


def mod(a: Range, b: Range) -> Range:
    """Has the sign of the divisor, and is 0 for a divisor of 0."""
    if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    low, high = min(0, b[0] + 1), max(0, b[1] - 1)
    return low, min(high, a[1]) if a[0] >= 0 else high


def shl(a: Range, amount: Range) -> Range:
    """`amount` must not be negative, here and in `shr`."""
    return mul(a, (1 << amount[0], 1 << amount[1]))


def shr(a: Range, amount: Range) -> Range:
    return floordiv(a, (1 << amount[0], 1 << amount[1]))


def bit_and(a: Range, b: Range) -> Range:
    masks = [side[1] for side in (a, b) if side[0] >= 0]
    return (0, min(masks)) if masks else bit_xor(a, b)


def bit_or(a: Range, b: Range) -> Range:
    low, high = bit_xor(a, b)
    return (max(a[0], b[0]), min(high, a[1] + b[1])) if low == 0 else (low, high)


def bit_xor(a: Range, b: Range) -> Range:
    bounds = 1 << max(max(end, ~end) for end in (*a, *b)).bit_length()
    return 0 if a[0] >= 0 and b[0] >= 0 else -bounds, bounds - 1


def absolute(a: Range) -> Range:
    return max(0, a[0], -a[1]), magnitude(a)


def of_counter(start: Range, stop: Range, step: Range) -> Range:
    """The items of `range(start, stop, step)`. If it has none, any range will do."""
    low = start[0] if step[0] >= 0 else min(start[0], stop[0] + 1)
    high = start[1] if step[1] <= 0 else max(start[1], stop[1] - 1)
    if step[0] >= 0:
        high = stop[1] - 1
        if step[0] == step[1] > 0 and start[0] == start[1]:
            high -= (high - start[0]) % step[0]
    elif step[1] <= 0:
        low = stop[0] + 1
    return start if low > high else (low, high)


def minimum(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), max(a[1], b[1])
