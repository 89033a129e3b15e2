"""The skeletons in which each thread of a GPU takes `items` adjacent elements. `skeletons.py` explains the arguments.

Every range starts at a multiple of `items`, so that the compiler can merge a thread's accesses.
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.names import block_idx, global_idx, warp, warp_size
from lanewise.library.blocked import folded
from lanewise.library.skeletons import each, fold


@func
def _each(group: Any, start: Any, stop: Any, items: Any, work: Any) -> None:
    for first in range(start + group.rank * items, stop, group.size * items):
        for k in range(items):
            if first + k < stop:
                work(first + k)


@func
def _fold(group: Any, start: Any, stop: Any, element: Any, combine: Any, identity: Any, options: Any) -> Any:
    items, length_class = options

    def step(total: Any, base: Any) -> Any:
        first, own = base + group.rank * items, identity
        for k in range(items):
            if first + k < stop:
                own = combine(own, element(first + k))
        return combine(total, own)

    return group.reduce(combine, folded(start, stop, group.size * items, step, combine, identity, length_class))


@func
def _clamped(start: Any, length: Any, items: Any) -> Any:
    """An empty range stays near the array, where its indices fit 32 bits, and still starts at a multiple."""
    return min(start, (length + (items - 1)) // items * items)


@func
def map_tile(block: Any, length: Any, items: Any, runs: Any, work: Any) -> None:
    """A whole tile needs no tests, so a thread's loads can all be in flight at once."""
    start = block_idx.x * (runs * items * block.size)
    if start + runs * items * block.size <= length:
        for run in range(runs):
            for k in range(items):
                work(start + (run * block.size + block.rank) * items + k)
    else:
        each(block, start, length, work)


@func
def along_rows(rows: Any, columns: Any, pieces: Any, reach: Any, items: Any, work: Any) -> None:
    """A warp takes `reach` columns of one row."""
    row = global_idx.x // warp_size // pieces
    start = _clamped(global_idx.x // warp_size % pieces * reach, columns, items)
    if row < rows:
        _each(warp(), start, min(start + reach, columns), items, lambda column: work(row, column))


@func
def fold_tile(
    group: Any, length: Any, tile: Any, options: Any, element: Any, combine: Any, identity: Any, publish: Any
) -> None:
    """Reduces this block's tile with an operator that commutes, and publishes its total."""
    start = _clamped(block_idx.x * tile, length, options[0])
    total = _fold(group, start, min(start + tile, length), element, combine, identity, options)
    if group.rank == 0:
        publish(block_idx.x, total)


@func
def each_in_row(group: Any, length: Any, items: Any, work: Any) -> None:
    """In a short row, threads take one element each, which leaves fewer of them idle."""
    if length >= warp_size * items:
        _each(group, 0, length, items, work)
    else:
        each(group, 0, length, work)


@func
def fold_row(group: Any, length: Any, element: Any, combine: Any, identity: Any, options: Any, plain: Any) -> Any:
    """`plain` are the options for a short row."""
    if length >= warp_size * options[0]:
        return _fold(group, 0, length, element, combine, identity, options)
    return fold(group, 0, length, element, combine, identity, plain)
