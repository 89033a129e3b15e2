"""Diverging tiles: each tile of 8 lanes looks up one key, with a nine-way search.

The tiles of a warp take different numbers of iterations. Each collective needs only its own tile, which stays together.
"""

import numpy as np

import lanewise as lw
from lanewise import Array, Out, i32, i64

n, m = lw.sizes("n m")


@lw.kernel(block=128, threads=8 * m)
def search_sorted(table: Array[i32, n], keys: Array[i32, m], places: Out[i64, m]) -> None:
    tile, query = lw.warp().tile(8), lw.global_idx.x // 8
    if query >= m:
        return
    low, high = 0, n
    while low < high:
        gap = (high - low) // 9 + 1
        probe = low + (tile.rank + 1) * gap - 1
        below = tile.ballot(probe < high and table[probe] < keys[query]).count()
        low += below * gap
        if below < 8:
            high = min(high, low + gap - 1)
    if tile.rank == 0:
        places[query] = low


def main() -> None:
    random = np.random.default_rng(0)
    table, keys = np.sort(random.integers(0, 5000, 1000, np.int32)), random.integers(-200, 5200, 50, np.int32)
    np.testing.assert_array_equal(search_sorted(table, keys), table.searchsorted(keys))


if __name__ == "__main__":
    main()
