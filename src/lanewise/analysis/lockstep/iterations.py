"""Lane forms for a loop whose lanes take consecutive iterations of one thread, and not one iteration of many."""

from __future__ import annotations

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm, uniform
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel


class IterationLockstep(Lockstep):
    """The analysis of the body of `loop` alone. Whatever is defined outside it is uniform."""

    def __init__(self, kernel: Kernel, loop: n.For) -> None:
        self._kernel, self._width, self._uniform = kernel, kernel.warp_size, uniform(kernel.warp_size)
        self.survives_failure = False
        self.index_form = LaneForm(self._width, tuple(range(self._width)), exact=loop.index.type.bits == 32)
        self._forms, self._derived_from, self._junctions, self._open = {loop.index: self.index_form}, {}, {}, []
        self._solve(loop, (n.Continue, loop.label), (), loop.body)
