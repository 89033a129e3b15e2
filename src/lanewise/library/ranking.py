"""The skeleton of a GPU's radix pass, in which each element learns how many earlier ones have its digit.

As in Onesweep, a block ranks one tile in shared memory, and each thread then looks back over the earlier tiles for one
digit. Blocks take their tiles by ticket, so a block waits only for blocks that have started.
"""

from typing import Any

from lanewise.ir.arrays.nodes import DIGITS
from lanewise.language.definition import func
from lanewise.language.names import lane_idx, warp, warp_size


@func
def _rank_in_warp(number: Any, items: Any, digit_at: Any, set_rank: Any, counts: Any) -> None:
    """Ranks a warp's stretch of the tile, and leaves its count of each digit."""
    count_at, set_count = counts
    for k in range(items):
        slot = (number * items + k) * warp_size + lane_idx
        counter = number * DIGITS + digit_at(slot)[0]
        peers, before = warp().match_any(counter), count_at(counter)[0]
        warp().sync()
        if peers.count_below() == 0:
            set_count(counter, before + peers.count())
        warp().sync()
        set_rank(slot, before + peers.count_below())


@func
def _in_earlier_tiles(number: Any, digit: Any, acquire: Any) -> Any:
    """A tile's word is 0, then `-1 - count` for that tile alone, and then `1 + count` with all earlier tiles too."""
    found, at = 0, number - 1
    while at >= 0:
        word = acquire(at * DIGITS + digit)[0]
        if word != 0:
            found, at = found + abs(word) - 1, at - 1 if word < 0 else -1
    return found


@func
def with_ranks(
    block: Any, length: Any, items: Any, load: Any, sink: Any, start_of: Any, memory: Any, ticket: Any, words: Any
) -> None:
    """Calls `sink` in the order of the tile's digits, so its stores are coalesced. A block has `DIGITS` threads."""
    (digit_at, set_digit), (rank_at, set_rank), (slot_at, set_slot), counts, (offset_at, set_offset) = memory
    (count_at, set_count), (acquire, release), own = counts, words, block.rank
    number = block.broadcast(ticket()[0] if own == 0 else 0, 0)
    start = number * (items * DIGITS)
    for each in range(DIGITS // warp_size):
        set_count(each * DIGITS + own, 0)
    for k in range(items):
        slot = k * DIGITS + own
        # The slots past the end come last in the order too, so they change no other's rank.
        set_digit(slot, load(start + slot, slot)[0] if start + slot < length else DIGITS - 1)
    block.sync()
    _rank_in_warp(own // warp_size, items, digit_at, set_rank, counts)
    block.sync()
    total = 0
    for each in range(DIGITS // warp_size):
        total += count_at(each * DIGITS + own)[0]
    release(number * DIGITS + own, -1 - total)
    first = position = block.exclusive_sum(total)
    for each in range(DIGITS // warp_size):
        count = count_at(each * DIGITS + own)[0]
        set_count(each * DIGITS + own, position)
        position += count
    block.sync()
    for k in range(items):
        slot = k * DIGITS + own
        set_slot(count_at(slot // (items * warp_size) * DIGITS + digit_at(slot)[0])[0] + rank_at(slot)[0], slot)
    earlier = _in_earlier_tiles(number, own, acquire)
    release(number * DIGITS + own, 1 + earlier + total)
    set_offset(own, start_of(own)[0] + earlier - first)
    block.sync()
    for k in range(items):
        position = k * DIGITS + own
        if start + position < length:
            slot = slot_at(position)[0]
            sink(start + slot, slot, offset_at(digit_at(slot)[0])[0] + position)
