"""Turns a last `if` that holds barriers into an early return, which leaves the barriers at the top of the kernel.

The CPU runs those far more cheaply than barriers within a branch or a loop.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block
from lanewise.ir.walk import walk


def lift_barriers(kernel: Kernel) -> Kernel:
    body = kernel.body
    while body.ops and isinstance(last := body.ops[-1], n.If) and isinstance(body.exit, n.Return | n.Unreachable):
        if last.results or _waits(last.then) == _waits(last.otherwise):
            break
        then, otherwise, nothing = _returning(last.then), _returning(last.otherwise), n.Region((), n.Yield(last.span))
        if _waits(then):
            guard, rest = replace(last, then=nothing, otherwise=otherwise), then
        else:
            guard, rest = replace(last, then=then, otherwise=nothing), otherwise
        body = n.Region((*body.ops[:-1], guard, *rest.ops), rest.exit)
    return replace(kernel, body=body)


def _waits(region: n.Region) -> bool:
    return any(
        isinstance(op, n.Barrier) or (isinstance(op, n.Collective) and op.group == Block()) for op in walk(region)
    )


def _returning(side: n.Region) -> n.Region:
    return n.Region(side.ops, n.Return(side.exit.span)) if isinstance(side.exit, n.Yield) else side
