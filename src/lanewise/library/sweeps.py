"""The parallel skeletons. A `team` is a warp or a block, and works through one range together.

Values are tuples of scalars. `element` gives the value at an index, and `combine` is associative. A fold's `way`
tells whether to read in streams, and gives the `length` that `library.blocked` takes.
"""

from typing import Any

from lanewise.ir.types import i32, i64
from lanewise.language.definition import func
from lanewise.language.names import block_idx, global_idx, lane_idx, warp, warp_size
from lanewise.library.blocked import folded, in_blocks, is_short

_PUBLISHED, _ALL_UP_TO_HERE = 1, 2
"""What is known of a tile's total."""
_PATIENCE = 48
_LONG_ENOUGH_TO_PART = 16384


@func
def each(team: Any, start: Any, stop: Any, work: Any) -> None:
    for base in range(start, stop, team.size):
        if base + team.rank < stop:
            work(base + team.rank)


@func
def _accumulate(team: Any, start: Any, stop: Any, step: Any, combine: Any, identity: Any, way: Any) -> Any:
    """Each thread takes `step` from its total at each of its indices, of which the last may be `stop` or more."""
    in_streams, length = way
    if not in_streams:
        return folded(
            start, stop, team.size, lambda total, base: step(total, base + team.rank), combine, identity, length
        )
    # A core fetches four streams faster than one.
    shift = 2 if stop - start >= _LONG_ENOUGH_TO_PART else 0
    turns = (((stop - start - 1) // team.size) >> shift) + 1

    def step_in_a_stream(total: Any, turn: Any) -> Any:
        return step(total, start + (((turn & ((1 << shift) - 1)) * turns + (turn >> shift)) * team.size + team.rank))

    return folded(0, turns << shift, 1, step_in_a_stream, combine, identity, length)


@func
def fold(team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, way: Any) -> Any:
    """For an operator that commutes: each thread has a total of its own until the end."""

    def step(total: Any, i: Any) -> Any:
        return combine(total, element(i)) if i < stop else total

    return team.reduce(combine, _accumulate(team, start, stop, step, combine, identity, way))


@func
def fold_in_order(team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, way: Any) -> Any:
    def step(total: Any, i: Any) -> Any:
        return combine(total, team.reduce(combine, element(i) if i < stop else identity))

    return _accumulate(team, start, stop, step, combine, identity, way)


@func
def fold_flags(team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, way: Any) -> Any:
    """For a warp, and elements that are 0 or 1."""

    def step(total: Any, i: Any) -> Any:
        return (total[0] + team.ballot(i < stop and element(i)[0] != 0).count(),)

    return _accumulate(team, start, stop, step, combine, identity, way)


@func
def scan(team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any) -> Any:
    """Goes on from `total`, and gives the new one. It loads one turn ahead, so that no turn waits for memory."""
    value = identity
    for base in range(start - team.size, stop, team.size):
        i = base + team.rank
        following = element(i + team.size) if i + team.size < stop else identity
        if base >= start:
            within = team.inclusive_scan(combine, value)
            if i < stop:
                sink(i, combine(total, within), value)
            total = combine(total, team.broadcast(within, team.size - 1))
        value = following
    return total


@func
def scan_in_blocks(
    team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any
) -> Any:
    """As `scan`, for an operator that rounds."""

    def piece(first: Any, last: Any, before: Any) -> Any:
        def sink_after(i: Any, running: Any, value: Any) -> None:
            sink(i, combine(before, running), value)

        return scan(team, first, last, element, combine, identity, identity, sink_after)

    return combine(total, in_blocks(start, stop, team.size, total, piece, combine, identity))


@func
def fold_alone(stop: Any, element: Any, combine: Any, identity: Any, length: Any) -> Any:
    return folded(0, stop, 1, lambda total, i: combine(total, element(i)), combine, identity, length)


@func
def scan_alone(stop: Any, element: Any, combine: Any, identity: Any, length: Any, sink: Any) -> Any:
    def piece(first: Any, last: Any, before: Any) -> Any:
        running = identity
        for i in range(first, last):
            value = element(i)
            running = combine(running, value)
            sink(i, running if before is None else combine(before, running), value)
        return running

    if is_short(0, stop, 1, length):
        return piece(0, stop, None)
    return in_blocks(0, stop, 1, identity, piece, combine, identity)


@func
def count(team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any) -> Any:
    """As `scan`, for elements that are 0 or 1. `sink` gets the count before each."""

    def count_before(i: Any, running: Any, flag: Any) -> None:
        sink(i, running[0] - flag[0], flag)

    return scan(team, start, stop, element, combine, identity, total, count_before)


@func
def count_by_votes(
    team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any
) -> Any:
    """As `count`, for a warp."""
    before = total[0]
    for base in range(start, stop, team.size):
        i = base + team.rank
        flag = i < stop and element(i)[0] != 0
        flags = team.ballot(flag)
        if flag:
            sink(i, before + flags.count_below(), i64(1))
        elif i < stop:
            sink(i, before + flags.count_below(), i64(0))
        before += flags.count()
    return (before,)


@func
def _fold_as(how: Any, team: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any) -> Any:
    skeleton, way = how
    return skeleton(team, start, stop, element, combine, identity, way)


@func
def fold_tile(
    team: Any, length: Any, tile: Any, how: Any, element: Any, combine: Any, identity: Any, publish: Any
) -> None:
    """A block is a team, and folds one tile."""
    start = min(block_idx.x * tile, length)
    total = _fold_as(how, team, start, min(start + tile, length), element, combine, identity)
    if team.rank == 0:
        publish(block_idx.x, total)


@func
def scan_tile(
    team: Any, length: Any, tile: Any, hows: Any, elements: Any, monoid: Any, sink: Any, publish: Any
) -> None:
    """Starts from the totals that `fold_tile` has published for the tiles before. The last tile publishes the whole."""
    (fold_how, scan_how), (element, published), (combine, identity) = hows, elements, monoid
    start = min(block_idx.x * tile, length)
    before = _fold_as(fold_how, team, 0, block_idx.x, published, combine, identity)
    total = scan_how(team, start, min(start + tile, length), element, combine, identity, before, sink)
    if team.rank == 0 and start + tile >= length:
        publish(total)


@func
def scan_tile_at_once(
    team: Any, length: Any, tile: Any, hows: Any, elements: Any, monoid: Any, sink: Any, publish: Any, own: Any
) -> None:
    """`fold_tile` and then `scan_tile`, while the tile is still in the cache. The result is theirs, bit for bit.

    A total that an earlier block is slow to publish is computed here too, so no block depends on another's progress.
    """
    how, publish_tile, state_of, set_state = own
    at = block_idx.x
    while at >= 0:
        state, tries = i32(0), 0
        while state == 0 and tries < (_PATIENCE if at < block_idx.x else 1):
            state, tries = team.broadcast(state_of(at)[0] if team.rank == 0 else 0, 0), tries + 1
        if state == _ALL_UP_TO_HERE:
            break
        if state == 0:
            start = min(at * tile, length)
            total = _fold_as(how, team, start, min(start + tile, length), elements[0], *monoid)
            if team.rank == 0:
                publish_tile(at, total)
                set_state(at, i32(_PUBLISHED))
        at -= 1
    if team.rank == 0:
        set_state(block_idx.x, i32(_ALL_UP_TO_HERE))
    scan_tile(team, length, tile, hows, elements, monoid, sink, publish)


@func
def with_own_bins(block: Any, length: Any, tile: Any, bins: Any, clear: Any, work: Any, merge: Any) -> None:
    """A block takes one tile of a histogram."""
    each(block, 0, bins, clear)
    block.sync()
    start = min(block_idx.x * tile, length)
    each(block, start, min(start + tile, length), work)
    block.sync()
    each(block, 0, bins, merge)


@func
def thread_for_each(length: Any, work: Any) -> None:
    if global_idx.x < length:
        work(global_idx.x)


@func
def warp_for_each(length: Any, work: Any) -> None:
    if global_idx.x // warp_size < length:
        work(global_idx.x // warp_size)


@func
def block_for_each(length: Any, work: Any) -> None:
    work(block_idx.x)


@func
def along_rows(rows: Any, columns: Any, pieces: Any, reach: Any, work: Any) -> None:
    """A warp takes `reach` columns of one row, so that neighbouring lanes touch neighbouring memory."""
    row = global_idx.x // warp_size // pieces
    start = min(global_idx.x // warp_size % pieces * reach, columns)
    if row < rows:
        each(warp(), start, min(start + reach, columns), lambda column: work(row, column))


@func
def in_patches(rows: Any, columns: Any, bands: Any, width: Any, work: Any) -> None:
    """A warp takes `width` columns of a band of rows. The next takes the band below, and finds the columns cached."""
    number = global_idx.x // warp_size
    column = number // bands * width + lane_idx % width
    if column < columns:
        # A band that is cut short does its last row again, which needs no mask.
        work(min(number % bands * (warp_size // width) + lane_idx // width, rows - 1), column)
