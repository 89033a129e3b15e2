"""The skeleton of a GPU's scan in one pass, by decoupled look-back. `skeletons.py` explains the arguments.

Blocks take their tiles by ticket, so a block waits only for blocks that have started. The tiles' totals are the leaves
of a tree, each of whose nodes has a warp's worth of children. A tile's prefix combines the earlier siblings of each of
its ancestors, and the last tile below a node publishes that node. So the grouping does not depend on timing, and
rounding errors grow only with the tree's height.
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.names import lane_idx, warp, warp_size


@func
def _look_back(number: Any, tiles: Any, total: Any, combine: Any, identity: Any, tree: Any) -> Any:
    """Publishes a tile's total, and gives that of all earlier tiles. One warp calls it.

    The levels lie one after another, from the leaves up. A node is written once, and then its flag is released.
    """
    read, write, acquire, release = tree
    before, level, nodes, completes = identity, 0, tiles, True
    while completes or number > 0:
        # This comes before the wait, or each node would wait for the one before it.
        if completes and lane_idx == 0:
            write(level + number, total)
            release(level + number)
        rank, sibling = number % warp_size, identity
        node, waits = level + number - rank + lane_idx, lane_idx < rank
        # A failed check cuts this loop short. The read is inside it, so that a filter then has no wild count.
        while waits:
            if acquire(node)[0] != 0:
                sibling, waits = read(node), False
        siblings = warp().reduce(combine, sibling)
        before, total = combine(siblings, before), combine(siblings, total)
        completes = completes and rank == warp_size - 1
        level, nodes, number = level + nodes, nodes // warp_size, number // warp_size
    return before


@func
def scan_with_look_back(
    block: Any, length: Any, tiles: Any, items: Any, monoid: Any, tile: Any, ticket: Any, tree: Any, publish: Any
) -> None:
    """Scans one tile in shared memory. Loads and stores are coalesced, and each thread adds `items` in a row."""
    (combine, identity), (load, read, write, sink) = monoid, tile
    number = block.broadcast(ticket()[0] if block.rank == 0 else 0, 0)
    start, first = number * (items * block.size), block.rank * items
    for k in range(items):
        slot = k * block.size + block.rank
        write(slot, load(start + slot, slot) if start + slot < length else identity)
    block.sync()
    own = identity
    for k in range(items):
        own = combine(own, read(first + k))
    running = block.exclusive_scan(combine, identity, own)
    for k in range(items):
        running = combine(running, read(first + k))
        write(first + k, running)
    block.sync()
    total, before = read(items * block.size - 1), identity
    if block.rank // warp_size == 0:
        before = _look_back(number, tiles, total, combine, identity, tree)
    before = block.broadcast(before, 0)
    for k in range(items):
        slot = k * block.size + block.rank
        if start + slot < length:
            sink(start + slot, slot, combine(before, read(slot)))
    if block.rank == 0 and number == tiles - 1:
        publish(combine(before, total))
