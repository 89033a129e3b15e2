"""Prefetches the memory that a stencil's later cells need, since a CPU's own prefetcher stops at page boundaries."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.stencil import StencilFacts
from lanewise.ir.values import Buffer, Constant
from lanewise.ir.walk import walk

_BYTES_AHEAD = 4096
_CACHE_LINE = 64


def prefetches(kernel: Kernel, stencil: StencilFacts) -> list[n.Op]:
    """Only for blocks that lie along a row, and so run in memory order. Past a row's end, it fetches the next row."""
    builder = Builder(kernel.span)
    if kernel.block[1:] != (1, 1):
        return []
    for array, lead in _leads(kernel, stencil).items():
        if array.name in kernel.layout.unit_stride and array.element.size <= _CACHE_LINE:
            *row, x = builder.prim("add", stencil.cell[0], lead), *stencil.cell[1:]
            for start in range(_BYTES_AHEAD, _BYTES_AHEAD + kernel.warp_size * array.element.size, _CACHE_LINE):
                indices = (*row, builder.prim("add", x, start // array.element.size))
                builder.add(n.Prefetch(kernel.span, n.places_in(array, indices)[0], 2))
    return builder.ops


def _leads(kernel: Kernel, stencil: StencilFacts) -> dict[Buffer, int]:
    """For each array of the grid's shape, the greatest offset along the first axis at which a cell touches it."""
    places = (op.place for op in walk(kernel.body) if isinstance(op, n.Load | n.Store))
    leads = {place.buffer: 0 for place in places if place.indices == stencil.cell}
    for tap in stencil.taps:
        if tap.whole is not None:
            lead = int(tap.offsets[0].value) if isinstance(tap.offsets[0], Constant) else stencil.halo
            leads[tap.whole] = max(lead, leads.get(tap.whole, lead))
    return leads
