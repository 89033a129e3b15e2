"""Integer intrinsics for targets that have no instruction for them."""

from typing import Any

from lanewise.ir.types import u32, u64
from lanewise.language.definition import func
from lanewise.language.names import clz, ctz


@func
def ipow(base: Any, exponent: Any) -> Any:
    """Exponentiation by squaring.

    `base & 0` is a zero of `base`'s type, and `clz(exponent & 0)` is its type's width.
    """
    result = (base & 0) + 1
    for bit in range(clz(exponent & 0) - clz(exponent)):
        result = result * base if (exponent >> bit) & 1 else result
        base *= base
    return result


@func
def ffs(x: Any) -> Any:
    position = ctz(x) + 1
    return position if x != 0 else 0


@func
def _concatenate(low: Any, high: Any) -> Any:
    return u64(high) << 32 | u64(low)


@func
def byte_perm(low: Any, high: Any, selector: Any) -> Any:
    result = u32(0)
    for place in (0, 1, 2, 3):
        chosen = (selector >> 4 * place) & 7
        result |= ((low if chosen < 4 else high) >> 8 * (chosen & 3) & 255) << 8 * place
    return result


@func
def funnel_shift_left(low: Any, high: Any, count: Any) -> Any:
    return u32(_concatenate(low, high) << (count & 31) >> 32)


@func
def funnel_shift_right(low: Any, high: Any, count: Any) -> Any:
    return u32(_concatenate(low, high) >> (count & 31))
