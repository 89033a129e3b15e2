"""Breadth-first search. The frontier changes size in each iteration, and `expand` flattens its neighbour lists."""

import numpy as np

import lanewise as lw
from lanewise import Array, i64

v, e, f, k = lw.sizes("v e f k")


@lw.parallel
def neighbours(offsets: Array[i64, v + 1], targets: Array[i64, e], nodes: Array[i64, f]) -> Array[i64, lw.some(k)]:
    return lw.expand(lambda node: offsets[node + 1] - offsets[node], lambda node, j: targets[offsets[node] + j], nodes)


@lw.parallel
def distances(offsets: Array[i64, v + 1], targets: Array[i64, e], start: lw.Index[v]) -> Array[i64, v]:
    """In edges from `start`, and -1 where there is no path."""
    found, frontier, level = lw.where(lw.iota(v) == start, i64(0), -1), [start], 0
    while len(frontier) > 0:
        level += 1
        reached = neighbours(offsets, targets, frontier)
        found = lw.where(found >= 0, found, lw.scatter(found, reached, lw.replicate(len(reached), level)))
        frontier = lw.filter(lambda node: found[node] == level, lw.iota(v))  # noqa: B023
    return found


def main():
    linked = np.random.default_rng(0).random((80, 80)) < 0.035
    sources, targets = np.nonzero(linked)
    expected = np.where(np.arange(80) == 0, 0, -1)
    for level in range(80):
        expected[(expected < 0) & linked[expected == level].any(0)] = level + 1
    np.testing.assert_array_equal(distances(np.searchsorted(sources, np.arange(81)), targets, 0), expected)
    print(f"agrees with NumPy: {np.sum(expected >= 0)} nodes within {expected.max()} edges")


if __name__ == "__main__":
    main()
