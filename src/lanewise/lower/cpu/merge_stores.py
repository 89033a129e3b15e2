"""Moves a store out of a branch whose two sides both end by storing to the same element.

Each side would store under its own mask. Merged, the values are blended and one plain store follows.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Value
from lanewise.ir.walk import walk


def merge_stores(kernel: Kernel) -> Kernel:
    if kernel.watched or not any(map(_merged, walk(kernel.body))):
        return kernel
    return replace(kernel, body=rewrite(kernel.body, _merged))


def _merged(op: n.Op) -> Replacement | None:
    if not isinstance(op, n.If):
        return None
    sides, places = [], []
    for side in (op.then, op.otherwise):
        if not (side.ops and isinstance(store := side.ops[-1], n.Store) and isinstance(side.exit, n.Yield)):
            return None
        sides.append(n.Region(side.ops[:-1], replace(side.exit, values=(*side.exit.values, store.value))))
        places.append(store.place)
    if places[0] != places[1]:
        return None
    value = Value(places[0].field.type)
    branch = n.If(op.span, (*op.results, value), op.condition, *sides)
    return [branch, n.Store(op.then.ops[-1].span, places[0], value)], op.results
