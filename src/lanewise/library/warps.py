"""Scans and sorts within a warp, built from shuffles and votes.

A *regular* group has `2 ** levels` members that are `stride` lanes apart, so its shuffles have constant distances. Any
other group is described by two masks: `members`, and `below`, the members in lower lanes than the caller. A member's
rank is its position among the members.

A shuffle here may read a lane outside the group, but that result is never used, so an operator sees only the values of
members.
"""

from typing import Any

from lanewise.ir.types import i32, u64
from lanewise.language.definition import func
from lanewise.language.names import clz, ctz, popc


@func
def scan_regular(group: Any, combine: Any, value: Any, rank: Any, levels: Any, stride: Any) -> Any:
    """A Hillis-Steele inclusive scan. It reads only lower lanes, so it also works in a block's partial last warp."""
    for level in range(levels):
        earlier = group.shuffle_up(value, stride << level)
        if rank >= i32(1 << level):
            value = combine(earlier, value)
    return value


@func
def highest_lane(mask: Any) -> Any:
    """The number of the highest set bit, or -1 for an empty mask."""
    return clz(mask & 0) - 1 - clz(mask)


@func
def scan_masked(group: Any, combine: Any, value: Any, below: Any, levels: Any) -> Any:
    """An inclusive scan by pointer jumping. `source` is the nearest member whose value is not yet included."""
    source = highest_lane(below)
    for _ in range(levels):
        earlier = group.shuffle(value, source)
        further = group.shuffle(source, source)
        if source >= 0:
            value = combine(earlier, value)
            source = further
    return value


@func
def lane_of_rank(members: Any, rank: Any, levels: Any) -> Any:
    """The lane of the member with this rank, by binary search for the last lane with at most `rank` members below."""
    from_rank_up = popc(members) - rank
    lane = members & 0
    step = (lane + 1) << levels
    for _ in range(levels):
        step >>= 1
        lane = lane + step if popc(members >> (lane + step)) >= from_rank_up else lane
    return i32(lane)


@func
def sort_regular(group: Any, lesser: Any, greater: Any, value: Any, rank: Any, levels: Any, stride: Any) -> Any:
    """A bitonic sort. Each merge first mirrors its sequence, so every comparator puts the lesser value lower."""
    for level in range(levels):
        for step in range(level + 1):
            bit = 1 << (level - step)
            other = group.shuffle_xor(value, (2 * bit - 1 if step == 0 else bit) * stride)
            low, high = lesser(value, other), greater(value, other)
            value = low if rank & i32(bit) == 0 else high
    return value


@func
def lane_with(group: Any, number: Any, wanted: Any, members: Any, levels: Any) -> Any:
    """The lane of the member whose `number` equals the caller's `wanted`, found by one ballot for each bit."""
    candidates = u64(members)
    for level in range(levels):
        with_bit = group.ballot(number >> i32(level) & 1 == 1).bits
        candidates &= with_bit if wanted >> i32(level) & 1 else ~with_bit
    return ctz(candidates)


@func
def add_earlier_warps(combine: Any, earlier_warps: Any, value: Any, warp_index: Any) -> Any:
    """Turns a warp's scan into the block's, by combining it with the total of the earlier warps."""
    return combine(earlier_warps, value) if warp_index > 0 else value


@func
def add_earlier_warps_exclusive(combine: Any, earlier_warps: Any, value: Any, warp_index: Any, lane: Any) -> Any:
    """The same for an exclusive scan, in which a warp's first lane has no value of its own."""
    if warp_index > 0:
        value = combine(earlier_warps, value) if lane > 0 else earlier_warps
    return value
