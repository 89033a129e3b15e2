"""Gives a loop one more parameter, and the exits that go to it one more value."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Operand, Value


def carrying(loop: n.Loop | n.For, param: Value, first: Operand, following: Operand) -> n.Loop | n.For:
    """`loop` with one more parameter, which every `Continue` renews as `following`."""
    is_result = isinstance(loop, n.For)

    def extended(region: n.Region) -> n.Region:
        exit = region.exit
        if isinstance(exit, n.Continue | n.Break) and exit.label is loop.label:
            if isinstance(exit, n.Continue) or is_result:
                exit = replace(exit, values=(*exit.values, following if isinstance(exit, n.Continue) else param))
        return n.Region(tuple(map_regions(op, extended) for op in region.ops), exit)

    results = (*loop.results, Value(param.type)) if is_result else loop.results
    return replace(
        loop, results=results, params=(*loop.params, param), inits=(*loop.inits, first), body=extended(loop.body)
    )
