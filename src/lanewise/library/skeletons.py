"""The skeletons of the kernels that array functions launch. The planner inlines them with a `ParallelLoop`'s parts.

- A `group` is a warp or a block, whose threads work through one range together.
- Elements and totals are tuples of scalars. `element(i)` gives one, and `combine` is associative.
- A fold's `options` are whether to read in several streams, and the length class of `blocked.py`.
- A `method` is a fold skeleton together with its options.
"""

from typing import Any

from lanewise.ir.types import i32, i64
from lanewise.language.definition import func
from lanewise.language.names import block_idx, ctz, global_idx, lane_idx, warp, warp_size
from lanewise.library.blocked import folded, in_blocks, is_short

_PUBLISHED, _PREFIX_PUBLISHED = 1, 2
"""A tile's status in a single-pass scan: its total is written, or so are those of all earlier tiles too."""
_MAX_POLLS = 48
"""How often a block polls an earlier tile's status before it computes that tile's total itself."""
_MIN_STREAMED_LENGTH = 16384


@func
def each(group: Any, start: Any, stop: Any, work: Any) -> None:
    for base in range(start, stop, group.size):
        if base + group.rank < stop:
            work(base + group.rank)


@func
def _accumulate(group: Any, start: Any, stop: Any, step: Any, combine: Any, identity: Any, options: Any) -> Any:
    """Gives each thread's total, by applying `step(total, i)` at each of its indices. The last may be past `stop`."""
    in_streams, length_class = options
    if not in_streams:
        return folded(
            start, stop, group.size, lambda total, base: step(total, base + group.rank), combine, identity, length_class
        )
    # A CPU core reads four sequential streams faster than one, so interleave the four quarters of a long range.
    shift = 2 if stop - start >= _MIN_STREAMED_LENGTH else 0
    per_stream = (((stop - start - 1) // group.size) >> shift) + 1

    def step_in_a_stream(total: Any, iteration: Any) -> Any:
        position = (iteration & ((1 << shift) - 1)) * per_stream + (iteration >> shift)
        return step(total, start + (position * group.size + group.rank))

    return folded(0, per_stream << shift, 1, step_in_a_stream, combine, identity, length_class)


@func
def fold(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, options: Any) -> Any:
    """Reduces with an operator that commutes. Each thread keeps its own total, and these are combined at the end."""

    def step(total: Any, i: Any) -> Any:
        return combine(total, element(i)) if i < stop else total

    return group.reduce(combine, _accumulate(group, start, stop, step, combine, identity, options))


@func
def fold_in_order(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, options: Any) -> Any:
    """Reduces with an operator that may not commute, so the group combines its elements in every iteration."""

    def step(total: Any, i: Any) -> Any:
        return combine(total, group.reduce(combine, element(i) if i < stop else identity))

    return _accumulate(group, start, stop, step, combine, identity, options)


@func
def fold_flags(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, options: Any) -> Any:
    """Counts elements that are 0 or 1 with ballots. The group must be a warp."""

    def step(total: Any, i: Any) -> Any:
        return (total[0] + group.ballot(i < stop and element(i)[0] != 0).count(),)

    return _accumulate(group, start, stop, step, combine, identity, options)


@func
def scan(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any) -> Any:
    """Passes each running total to `sink`, starting from `total`, and returns the last.

    It loads one iteration ahead, to hide the latency of memory.
    """
    value = identity
    for base in range(start - group.size, stop, group.size):
        i = base + group.rank
        following = element(i + group.size) if i + group.size < stop else identity
        if base >= start:
            within = group.inclusive_scan(combine, value)
            if i < stop:
                sink(i, combine(total, within), value)
            total = combine(total, group.broadcast(within, group.size - 1))
        value = following
    return total


@func
def scan_in_blocks(
    group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any
) -> Any:
    """Like `scan`, but with blocked summation, for an operator that rounds."""

    def piece(first: Any, last: Any, before: Any) -> Any:
        def sink_after(i: Any, running: Any, value: Any) -> None:
            sink(i, combine(before, running), value)

        return scan(group, first, last, element, combine, identity, identity, sink_after)

    return combine(total, in_blocks(start, stop, group.size, total, piece, combine, identity))


@func
def fold_sequential(stop: Any, element: Any, combine: Any, identity: Any, length_class: Any) -> Any:
    return folded(0, stop, 1, lambda total, i: combine(total, element(i)), combine, identity, length_class)


@func
def scan_sequential(stop: Any, element: Any, combine: Any, identity: Any, length_class: Any, sink: Any) -> Any:
    def piece(first: Any, last: Any, before: Any) -> Any:
        running = identity
        for i in range(first, last):
            value = element(i)
            running = combine(running, value)
            sink(i, running if before is None else combine(before, running), value)
        return running

    if is_short(0, stop, 1, length_class):
        return piece(0, stop, None)
    return in_blocks(0, stop, 1, identity, piece, combine, identity)


@func
def count(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any) -> Any:
    """Like `scan`, but for elements that are 0 or 1, and `sink` gets the count before each."""

    def count_before(i: Any, running: Any, flag: Any) -> None:
        sink(i, running[0] - flag[0], flag)

    return scan(group, start, stop, element, combine, identity, total, count_before)


@func
def count_by_ballots(
    group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, total: Any, sink: Any
) -> Any:
    """Like `count`, but with ballots. The group must be a warp."""
    before = total[0]
    for base in range(start, stop, group.size):
        i = base + group.rank
        flag = i < stop and element(i)[0] != 0
        flags = group.ballot(flag)
        if flag:
            sink(i, before + flags.count_below(), i64(1))
        elif i < stop:
            sink(i, before + flags.count_below(), i64(0))
        before += flags.count()
    return (before,)


@func
def _fold_by(method: Any, group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any) -> Any:
    skeleton, options = method
    return skeleton(group, start, stop, element, combine, identity, options)


@func
def fold_tile(
    group: Any, length: Any, tile: Any, method: Any, element: Any, combine: Any, identity: Any, publish: Any
) -> None:
    """Reduces this block's tile, and publishes its total. The group is the whole block."""
    start = min(block_idx.x * tile, length)
    total = _fold_by(method, group, start, min(start + tile, length), element, combine, identity)
    if group.rank == 0:
        publish(block_idx.x, total)


@func
def scan_tile(
    group: Any, length: Any, tile: Any, methods: Any, elements: Any, monoid: Any, sink: Any, publish: Any
) -> None:
    """Scans this block's tile, from the earlier tiles' published totals. The last tile publishes the grand total."""
    (fold_method, scan_skeleton), (element, published), (combine, identity) = methods, elements, monoid
    start = min(block_idx.x * tile, length)
    before = _fold_by(fold_method, group, 0, block_idx.x, published, combine, identity)
    total = scan_skeleton(group, start, min(start + tile, length), element, combine, identity, before, sink)
    if group.rank == 0 and start + tile >= length:
        publish(total)


@func
def scan_tile_single_pass(
    group: Any, length: Any, tile: Any, methods: Any, elements: Any, monoid: Any, sink: Any, publish: Any, extras: Any
) -> None:
    """Does `fold_tile` and then `scan_tile` while the tile is still in the cache, with the same result bit for bit.

    A block looks back over the earlier tiles. If one is slow to publish its total, this block computes it too, so no
    block depends on another's progress.
    """
    method, publish_tile, state_of, set_state = extras
    at = block_idx.x
    while at >= 0:
        state, tries = i32(0), 0
        while state == 0 and tries < (_MAX_POLLS if at < block_idx.x else 1):
            state, tries = group.broadcast(state_of(at)[0] if group.rank == 0 else 0, 0), tries + 1
        if state == _PREFIX_PUBLISHED:
            break
        if state == 0:
            start = min(at * tile, length)
            total = _fold_by(method, group, start, min(start + tile, length), elements[0], *monoid)
            if group.rank == 0:
                publish_tile(at, total)
                set_state(at, i32(_PUBLISHED))
        at -= 1
    if group.rank == 0:
        set_state(block_idx.x, i32(_PREFIX_PUBLISHED))
    scan_tile(group, length, tile, methods, elements, monoid, sink, publish)


@func
def with_private_bins(block: Any, length: Any, tile: Any, bins: Any, clear: Any, work: Any, merge: Any) -> None:
    """Adds one tile of a histogram to bins in shared memory, and then merges those into the global ones."""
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
def warp_for_several(length: Any, reduce_row: Any, identity: Any, finish_row: Any) -> None:
    """A warp reduces a row for each of its lanes, one after another. Each lane then finishes its own."""
    first, own = global_idx.x // warp_size * warp_size, identity
    for lane in range(min(length - first, warp_size)):
        total = reduce_row(first + lane)
        own = total if lane_idx == lane else own
    if global_idx.x < length:
        finish_row(global_idx.x, own)


@func
def by_owners(rows: Any, columns: Any, owners: Any, target: Any, work: Any) -> None:
    """A block is one warp, and runs the rows whose targets it owns. It owns a few adjacent ones, and so cache lines."""
    for base in range(0, rows, warp_size):
        i = base + lane_idx
        own = warp().ballot(i < rows and (target(i)[0] >> 2) % owners == block_idx.x).bits
        while own != 0:
            row, own = base + ctz(own), own & (own - 1)
            each(warp(), 0, columns, lambda column: work(row, column))  # noqa: B023


@func
def block_for_each(work: Any) -> None:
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
    """A warp takes `width` columns of a band of rows. The next warp takes the band below, whose columns are cached."""
    number = global_idx.x // warp_size
    column = number // bands * width + lane_idx % width
    if column < columns:
        # An incomplete band repeats its last row, which needs no mask.
        work(min(number % bands * (warp_size // width) + lane_idx // width, rows - 1), column)
