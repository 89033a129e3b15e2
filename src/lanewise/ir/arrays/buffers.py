"""Points a region's memory accesses at other buffers."""

from collections.abc import Mapping
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Buffer
from lanewise.ir.walk import results_of


def with_buffers(region: n.Region, new: Mapping[Buffer, Buffer]) -> n.Region:
    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Load | n.Store | n.Atomic | n.Prefetch) or op.place.buffer not in new:
            return None
        return [replace(op, place=replace(op.place, buffer=new[op.place.buffer]))], results_of(op)

    return rewrite(region, change)
