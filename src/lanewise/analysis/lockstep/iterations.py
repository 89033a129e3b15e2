"""Lane forms for one loop, where its lanes are not simply the threads of a warp."""

from __future__ import annotations

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm, uniform
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import defined_in


class IterationLockstep(Lockstep):
    """The analysis of the body of `loop` alone, whose lanes take consecutive iterations of one thread.

    Whatever is defined outside it is uniform.
    """

    def __init__(self, kernel: Kernel, loop: n.For) -> None:
        self._kernel, self._width, self._uniform = kernel, kernel.warp_size, uniform(kernel.warp_size)
        self.survives_failure = False
        self.index_form = LaneForm(self._width, tuple(range(self._width)), exact=loop.index.type.bits == 32)
        self._forms, self._derived_from, self._junctions, self._open = {loop.index: self.index_form}, {}, {}, []
        self._solve(loop, (n.Continue, loop.label), (), loop.body)


class SharedRangeLockstep(Lockstep):
    """The analysis of `loop` alone, for lanes that agree on its start and its stop. No jump may leave it."""

    def __init__(self, outer: Lockstep, loop: n.For) -> None:
        self._kernel, self._width, self._uniform = outer._kernel, outer._width, outer._uniform
        self.survives_failure = False
        self.bounds = [end for end in (loop.start, loop.stop) if isinstance(end, Value) and not outer.is_uniform(end)]
        inner = defined_in([loop])
        self._forms = {value: form for value, form in outer._forms.items() if value not in inner}
        self._forms.update(dict.fromkeys(self.bounds, self._uniform))
        self._derived_from, self._junctions, self._open = {}, {}, []
        self._solve(self._kernel, (n.Return, None), (), n.Region((loop,), n.Return(loop.span)))
