"""The dynamic race detector: it finds the races of one run exactly, by the happens-before relation.

The interpreter runs a block's threads in lockstep, and blocks one after another, so a race would seldom show as a wrong
result. The detector therefore ignores the order in which accesses happened to run. It asks only whether the program
orders them: by being in one thread, by a barrier or a sync, or by a release that the later thread acquired.

Every access is logged with its thread and a logical time (`access_log`). A *cell* is one scalar of an array.
`happens_before` keeps what each thread knows of the others' past. A full vector clock for every thread of a grid would
be too large, so it has one time for the block's last barrier, a vector clock within each warp, and a graph of the
histories that pass through atomics.

Searching the log at every access would be slow. So `shadow` keeps a one-word summary for each cell and kind of access,
and searches only where that cannot rule a race out. Two stores of the same bits do not count as a race.
"""
