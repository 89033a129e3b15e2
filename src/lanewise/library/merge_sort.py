"""The skeletons of a CPU's sort of bare numbers: a merge sort whose steps are bitonic networks in one warp's registers.

A *pair* is two keys in each lane. A network needs no branch, so the time hardly depends on the data. It is not stable,
which only the zeros and NaNs of floats could show, and `sorted_by_networks` puts those back in their order.

Keys are integers. Their table has two halves, which take turns. Each half is padded to whole pairs with `highest`.
"""

from typing import Any

from lanewise.ir.types import i32, i64
from lanewise.language.definition import func
from lanewise.language.names import bitcast, block_idx, lane_idx, unroll, warp, warp_size


@func
def _flipped(bits: Any, highest: Any) -> Any:
    """Turns a float's bits into a signed integer of the same order, and back."""
    return bits ^ highest if bits < 0 else bits


@func
def _key_of(number: Any, highest: Any) -> Any:
    if isinstance(number, float):
        return _flipped(bitcast(number, type(highest)), highest) if number == number else highest
    else:
        return type(highest)(number)


@func
def _number_of(key: Any, highest: Any, like: Any) -> Any:
    if isinstance(like, float):
        return bitcast(_flipped(key, highest), type(like))
    else:
        return type(like)(key)


@func
def _bitonic_merged(x: Any, y: Any, levels: Any) -> Any:
    """Sorts each bitonic sequence that lies in `x` and then `y` of `1 << levels` lanes. Gives them one after another.

    Each step trades keys between lanes so that those to compare share a lane. No comparison is then made twice.
    """
    x, y = min(x, y), max(x, y)
    for level in unroll(range(levels)):
        distance = 1 << (levels - 1 - level)
        other_x, other_y = warp().shuffle_xor(x, distance), warp().shuffle_xor(y, distance)
        x, y = (other_y, y) if lane_idx & distance else (x, other_x)
        x, y = min(x, y), max(x, y)
    return _interleaved(x, y, lane_idx >> 1), _interleaved(x, y, (lane_idx + warp_size) >> 1)


@func
def _interleaved(x: Any, y: Any, lane: Any) -> Any:
    even, odd = warp().shuffle(x, lane), warp().shuffle(y, lane)
    return odd if lane_idx & 1 else even


@func
def _merge(read: Any, write: Any, highest: Any, levels: Any, runs: Any, start: Any, stop: Any) -> None:
    """Writes positions `start` to `stop` of the merger of two runs, given by what is left of each."""
    left, middle, right, end = runs
    for position in range(start, stop, 2 * warp_size):
        if min(middle - left, end - right) >= 2 * warp_size:
            a, b = read(left + lane_idx), read(left + warp_size + lane_idx)
            c, d = read(right + lane_idx), read(right + warp_size + lane_idx)
        else:
            (a, b), (c, d) = _padded(read, left, middle, highest), _padded(read, right, end, highest)
        # With one side reversed, the lower of each two keys make up the lowest half, as a bitonic sequence.
        c, d = warp().shuffle_xor(d, warp_size - 1), warp().shuffle_xor(c, warp_size - 1)
        from_right = i64(warp().ballot(c < a).count() + warp().ballot(d < b).count())
        # The left run's padding may be taken for a key that equals it. All that remain are then the same.
        left, right = min(left + 2 * warp_size - from_right, middle), right + from_right
        x, y = _bitonic_merged(min(a, c), min(b, d), levels)
        write(position + lane_idx, x)
        write(position + warp_size + lane_idx, y)


@func
def _padded(read: Any, start: Any, stop: Any, highest: Any) -> Any:
    count, lane = i32(min(stop - start, 2 * warp_size)), i32(lane_idx)
    x = read(start + lane_idx) if lane < count else highest
    return x, read(start + warp_size + lane_idx) if lane + warp_size < count else highest


@func
def sort_tile(length: Any, half: Any, tile: Any, levels: Any, highest: Any, load: Any, read: Any, write: Any) -> None:
    """Sorts a tile within the cache, and leaves it in the first half. A warp has `1 << levels` lanes."""
    start = block_idx.x * tile
    stop, width, source = min(start + tile, half), 2 * warp_size, 0
    while width < stop - start:
        width, source = 2 * width, half - source

    def key_at(i: Any) -> Any:
        return _key_of(load(i)[0], highest) if i < length else highest

    for first in range(start, stop, 2 * warp_size):
        x, y = key_at(first + lane_idx), key_at(first + warp_size + lane_idx)
        for level in unroll(range(levels + 1)):
            x, y = _bitonic_merged(x, warp().shuffle_xor(y, (1 << level) - 1), level)
        write(source + first + lane_idx, x)
        write(source + first + warp_size + lane_idx, y)
    width = 2 * warp_size
    while width < stop - start:
        warp().sync()
        for first in range(start, stop, 2 * width):
            middle, end = min(first + width, stop), min(first + 2 * width, stop)
            runs, target = (source + first, source + middle, source + middle, source + end), half - source
            _merge(lambda i: read(i)[0], write, highest, levels, runs, target + first, target + end)
        width, source = 2 * width, half - source


@func
def _merge_tile(
    half: Any, tile: Any, levels: Any, highest: Any, read: Any, write: Any, source: Any, width: Any
) -> None:
    """Writes one tile of the mergers of neighbouring runs. A search along the merge path finds where it starts."""
    start = block_idx.x * tile
    first = start & -(2 * width)
    middle, end = min(first + width, half), min(first + 2 * width, half)
    left, high = max(first, start + middle - end), min(middle, start)
    while left < high:
        probe = (left + high) >> 1
        if read(source + start + middle - probe - 1)[0] < read(source + probe)[0]:
            high = probe
        else:
            left = probe + 1
    runs = source + left, source + middle, source + start + middle - left, source + end
    _merge(lambda i: read(i)[0], write, highest, levels, runs, start, min(start + tile, half))


@func
def merge_tile(half: Any, tile: Any, levels: Any, highest: Any, read: Any, write: Any, source: Any, width: Any) -> None:
    _merge_tile(half, tile, levels, highest, read, lambda i, key: write(half - source + i, key), source, width)


@func
def merge_last(
    length: Any, half: Any, tile: Any, levels: Any, highest: Any, like: Any, read: Any, store: Any, runs: Any
) -> None:
    def write(i: Any, key: Any) -> None:
        if i < length:
            store(i, _number_of(key, highest, like))

    _merge_tile(half, tile, levels, highest, read, write, runs[0], runs[1])
