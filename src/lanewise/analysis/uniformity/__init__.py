"""Uniformity analysis: over which groups of threads each value is the same, and which groups reach each operation.

A collective is only valid if all of its group reach it together. The usual analysis marks each value as uniform or
divergent, which would refuse `if thread_idx.x < 64:` around a warp's shuffle. This one uses the fact that the block's
shape is known. It describes an integer as `base + table[thread]`, where the table has an exact number for each thread,
and the base is unknown but for its bounds and stride (`facts`). With each value goes an equivalence relation on the
block's threads: those in one class surely hold the same value (`threads`). So `thread_idx.x < 64` is simply computed
for each thread, and `global_idx.x < n` is uniform over a warp if `n` is known to be a multiple of its size.

Control flow is treated alike. Each operation gets the relation "these threads both get here or both do not", which is
the meet of the relations of all the conditions that it depends on (`control`). Values that merge after a branch or a
loop are weakened by that relation. `flow` iterates over loops until nothing changes. Groups whose members are chosen at
run time cannot be written as a table, so each has a bit in the relation instead (`subsets`). A load is as uniform as
its indices, unless a write to the same element may run at the same time. A load from a local array is as uniform as the
stores that reach it (`memory`). A reduction that is written with `shuffle_xor` is followed step by step
(`butterflies`).

Every answer is a proof: where the analysis cannot tell, it says that threads may differ. It speaks only of *active*
threads, those that reach a definition in the same iteration of every loop around it. So a uniform value may come from
operands that are not uniform, and must then be read from an active lane.
"""

from __future__ import annotations

from weakref import WeakValueDictionary

from lanewise.analysis.uniformity.queries import Uniformity
from lanewise.ir.kernel import Kernel

__all__ = ["Uniformity", "analyse"]

_held: WeakValueDictionary[int, Uniformity] = WeakValueDictionary()


def analyse(kernel: Kernel) -> Uniformity:
    """For as long as anyone holds the result, all who ask about the same kernel share it."""
    found = _held[id(kernel)] = _held.get(id(kernel)) or Uniformity(kernel)
    return found
