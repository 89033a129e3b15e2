"""Splits a typed array function into kernels, and a plan of the steps by which the host runs them.

`to_loops/` first fuses and stores the arrays, which leaves one sequential program with `ParallelLoop`s in it. That is
the same for every target. `fusion.py` merges independent loops over one range.

`planning.py` then walks the outermost level. Scalar arithmetic and control flow become steps of the host, and each
parallel loop becomes one or more launches. A kernel is made by inlining a skeleton from `library/skeletons.py`, with
the loop's parts as its function arguments (`outline.py`). Skeletons are written in lanewise, so one set of them serves
every target, and the kernels go through the same passes as a user's.

A reduction or a scan is split into tiles (`tiles.py`), and a histogram may get private bins (`histograms.py`).
A long loop of small steps may become one kernel (`time_loops.py`).
On a GPU, blocks that look back make one pass of a long scan (`look_back.py`) and of a sort's digit (`ranking.py`).
A CPU sorts bare numbers with the kernels of `sorting.py`.

A map may hold further parallel loops, and then the best mapping to threads depends on sizes that are known only at run
time. A million rows of three want a thread each, and three rows of a million want the whole grid. So the plan gets a
`Choose` step with several versions of the nest (`versions.py`), much as in Futhark's incremental flattening. The
executor picks one by the actual sizes, or by what `lw.tune` measured. A version is planned and compiled only when it is
first picked, so unused ones cost nothing.

All that differs between targets is the numbers in a `Schedule`.
"""
