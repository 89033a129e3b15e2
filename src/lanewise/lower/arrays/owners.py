"""Adds rows to a table with no atomics, by giving each row of the table to one warp, its owner.

Every warp reads all the indices, and makes the updates of its own rows in order. On a CPU that costs less than the
locks would, whose cache lines move from core to core.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.builder import Builder
from lanewise.ir.effects import written_by
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Buffer, Value
from lanewise.ir.walk import defined_in, operands_of, results_of, walk_ops
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.nests import Nest


class RowUpdate(NamedTuple):
    """A nest that only does `table[target(i), j] += ...`, where `j` is its last index and `i` are the others."""

    table: Buffer
    target: Fragment
    update: Fragment
    """The nest's row, with a load and a store for the atomic."""

    @staticmethod
    def of(nest: Nest) -> RowUpdate | None:
        (*outer, column), ops = nest.row.params, list(walk_ops(nest.row.ops))
        effects = [op for op in ops if isinstance(op, n.Leaf) and (written_by(op) or isinstance(op, n.Print))]
        if not outer or nest.inner_loops or len(effects) != 1 or not isinstance(atomic := effects[0], n.Atomic):
            return None
        table, (row, *rest) = atomic.place.buffer, atomic.place.indices
        is_alone = sum(buffer is table for buffer, _ in accesses_in(nest.row.ops)) == 1
        if atomic.op != "add" or rest != [column] or not is_alone or not isinstance(row, Value):
            return None
        needed, chain = {row}, list[n.Op]()
        for op in reversed(list(_unconditional(nest.row.ops))):
            if not needed.isdisjoint(results_of(op)):
                needed.update(it for it in operands_of(op) if isinstance(it, Value))
                chain.insert(0, op)
        if not (needed - defined_in(chain)).isdisjoint({column, *defined_in(nest.row.ops)}):
            return None
        plain = rewrite(nest.row.region(atomic.span), _without_atomic)
        return RowUpdate(table, Fragment(tuple(outer), tuple(chain), (row,)), Fragment(nest.row.params, plain.ops))


def _unconditional(ops: Sequence[n.Op]) -> Iterator[n.Op]:
    """The arithmetic and loads with which `ops` begin."""
    for op in ops:
        if isinstance(op, n.Scope):
            yield from _unconditional(op.body.ops)
        if not isinstance(op, n.Prim | n.Load):
            return
        yield op


def _without_atomic(op: n.Op) -> Replacement | None:
    if not isinstance(op, n.Atomic):
        return None
    plain = Builder(op.span)
    plain.add(n.Store(op.span, op.place, plain.prim("add", old := plain.load(op.place), op.args[0])))
    return plain.ops, [old]
