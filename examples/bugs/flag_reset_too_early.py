"""A shared flag that the next iteration resets while slower threads still read it.

They would see 0 and leave, while the rest wait at the barrier. The repair adds a barrier after the read.
"""

import numpy as np

import lanewise as lw
from lanewise import Mut, i32


@lw.kernel(block=128, grid=1)
def faulty(x: Mut[i32, 128]) -> None:
    t, busy = lw.thread_idx.x, lw.shared(i32, 1)
    while True:
        if t == 0:
            busy[0] = 0
        lw.sync_threads()  # refused: divergent-barrier
        if x[t] > 9:
            busy[0] = 1
        lw.sync_threads()  # refused: divergent-barrier
        if busy[0] == 0:
            break
        x[t] //= 2


@lw.kernel(block=128, grid=1)
def repaired(x: Mut[i32, 128]) -> None:
    t, busy = lw.thread_idx.x, lw.shared(i32, 1)
    while True:
        if t == 0:
            busy[0] = 0
        lw.sync_threads()
        if x[t] > 9:
            busy[0] = 1
        lw.sync_threads()
        if busy[0] == 0:
            break
        lw.sync_threads()
        x[t] //= 2


def main() -> None:
    x = np.random.default_rng(0).integers(0, 1000, 128, np.int32)
    expected = x.copy()
    while expected.max() > 9:
        expected //= 2
    repaired(x)
    np.testing.assert_array_equal(x, expected)


if __name__ == "__main__":
    main()
