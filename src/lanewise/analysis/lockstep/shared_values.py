"""Finds the runs of lanes that share a value which comes from memory, as `ids[i // 8]` does.

Lane forms end at a load, because a run may have no active lane to give its base. In a full warp every run has one.
"""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Operand
from lanewise.ir.walk import operands_of

_MAX_SEARCH = 32


class SharedValues:
    def __init__(self, kernel: Kernel, ops: Iterable[n.Op]) -> None:
        self._width, aliased = kernel.warp_size, kernel.settings.aliased
        self._definitions: dict[Operand, n.Prim | n.Load] = {
            op.result: op
            for op in ops
            if isinstance(op, n.Prim)
            or (isinstance(op, n.Load) and not op.place.buffer.writable and op.place.buffer.name not in aliased)
        }

    def run(self, lockstep: Lockstep, *operands: Operand) -> int:
        """The length of the aligned runs of lanes in each of which all `operands` have one value."""
        length, pending, seen = self._width, list(operands), set(operands)
        while pending:
            if form := lockstep.form(value := pending.pop()):
                length = min(length, form.flat_run)
            elif value not in self._definitions or len(seen) > _MAX_SEARCH:
                return 1
            else:
                pending += (new := [arg for arg in operands_of(self._definitions[value]) if arg not in seen])
                seen.update(new)
        return length
