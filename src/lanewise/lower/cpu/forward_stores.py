"""Store-to-load forwarding: a thread that reads back what it has just written to an array takes the value instead.

In `v[i, k] += a[i, k]; x[i, k] += v[i, k]`, the second load of `v` would keep the accesses to a row from being merged.
Another thread could change the element in between only by a race, or across an operation that orders memory.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import rewrite
from lanewise.ir.values import TRUE, Buffer, Operand
from lanewise.ir.walk import regions_of


def forward_stores(kernel: Kernel) -> Kernel:
    forwarded: dict[Operand, Operand] = {}

    def visit(region: n.Region) -> None:
        last: dict[Buffer, n.Store] = {}
        for op in region.ops:
            if isinstance(op, n.Store):
                last[op.place.buffer] = op
            elif isinstance(op, n.Load):
                store, buffer = last.get(op.place.buffer), op.place.buffer
                if store and store.place == op.place and op.place.guard == TRUE and buffer.space == "global":
                    if buffer.name not in kernel.settings.aliased:
                        forwarded[op.result] = forwarded.get(store.value, store.value)
            elif not isinstance(op, n.Prim):
                last.clear()
                for inner in regions_of(op):
                    visit(inner)

    if not kernel.watched:
        visit(kernel.body)
    if not forwarded:
        return kernel
    body = rewrite(
        kernel.body,
        lambda op: ([], [forwarded[op.result]]) if isinstance(op, n.Load) and op.result in forwarded else None,
    )
    return replace(kernel, body=body)
