"""Lane forms for the lanes of one row, where a kernel splits a flat index into a row and a column.

In `row, column = divmod(i, n)`, neither result has a lane form, because a warp may straddle the end of a row. Among
the lanes that share a row, however, `row` is uniform and `column` is as contiguous as `i`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import pairwise

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm
from lanewise.ir import nodes as n
from lanewise.ir.exits import target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import defined_in


def splits_rows(op: n.Op, outer: Lockstep, inner: Lockstep) -> bool:
    """Whether `op` divides nearby rising integers by a uniform one. `inner` has the form of the dividend."""
    if not (isinstance(op, n.Prim) and op.op in ("floordiv", "mod") and op.result.type.is_integer):
        return False
    dividend, divisor = op.args
    form = inner.form(dividend)
    if form is None or form.is_uniform or form.run < len(form.offsets) or not outer.is_uniform(divisor):
        return False
    if isinstance(divisor, Constant) and 2 * divisor.value <= form.offsets[-1] - form.offsets[0]:
        return False
    return all(a <= b for a, b in pairwise(form.offsets))


class AssumingLockstep(Lockstep):
    """The analysis of a whole kernel, for lanes that are chosen so that some values have the `given` forms."""

    def __init__(self, kernel: Kernel, given: Mapping[Value, LaneForm]) -> None:
        self._given = given
        super().__init__(kernel)

    def _op(self, op: n.Op) -> None:
        if isinstance(op, n.Prim | n.Coordinate) and op.result in self._given:
            self._forms[op.result] = self._given[op.result]
        elif isinstance(op, n.For) and op.index in self._given:
            # The lanes of one vector are all in the same iteration.
            self._forms[op.index] = self._given[op.index]
            self._enter(op, (n.Break, op.label), op.results)
            self._within(op, (n.Continue, op.label), op.params, op.body)
            self._open.pop()
        else:
            super()._op(op)


class RowLockstep(AssumingLockstep):
    """The analysis of `scope` alone, for lanes that agree on the quotients of some of the operations in `head`.

    `divisions` are the results of those operations. All exits from the scope must have the target of its last one.
    """

    def __init__(self, outer: Lockstep, scope: n.Scope, head: Iterable[n.Op]) -> None:
        self._given = {}
        vars(self).update(vars(outer))
        self._outer, self._head = outer, set(map(id, head))
        self.divisions: set[Value] = set()
        self._forms, self._derived_from, self._junctions, self._open = dict(outer._forms), {}, {}, []
        for value in defined_in(scope.body.ops):
            self._forms.pop(value, None)
        self._solve(scope, target_of(scope.body.exit), scope.results, scope.body)

    def _op(self, op: n.Op) -> None:
        super()._op(op)
        if id(op) in self._head and isinstance(op, n.Prim) and splits_rows(op, self._outer, self):
            dividend = self.form(op.args[0])
            if dividend and (op.result in self.divisions or self.form(op.result) is None):
                self.divisions.add(op.result)
                self._forms[op.result] = self._remainder(dividend, op.args[1]) if op.op == "mod" else self._uniform

    def _remainder(self, dividend: LaneForm, divisor: Operand) -> LaneForm:
        """Its base is the dividend's, less a multiple of the divisor."""
        form = self.form(divisor)
        assert form is not None
        return LaneForm(dividend.run, dividend.offsets, min(dividend.align, form.common_power_of_two))
