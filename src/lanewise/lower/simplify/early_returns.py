"""Turns early exits into nested `If`s, which need neither a mask of their own nor a jump.

So `if i >= n: return` before some code becomes `if i < n:` around it. The same goes for a `continue`, and for the
`return`s of an inlined call.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, jumps_out_of, target_of
from lanewise.ir.values import Value
from lanewise.ir.walk import contains, operands_of, regions_of

_MAX_DEPTH = 16


def as_nested_ifs(scope: n.Scope) -> n.Region | None:
    """The scope's body, yielding its results. None if code would have to be copied, or a loop is left."""
    return _yielding(scope.body, (n.Leave, scope.label), scope.results, _MAX_DEPTH)


def with_guards(body: n.Region, receivers: Sequence[Value] = ()) -> n.Region:
    """The body of a kernel or a loop, without the jumps that lead where its end does. `receivers` get their values."""
    end, target = body.exit, target_of(body.exit)
    if not isinstance(end, n.Return | n.Continue) or not any(_leaves(op, target) for op in body.ops):
        return body
    # A barrier must stay outside branches, and a group may tell a thread that has returned from one that waits.
    if contains(body, n.Barrier | n.Collective | n.ActiveLanes | n.Service):
        return body
    if (flat := _yielding(body, target, receivers, _MAX_DEPTH)) is None:
        return body
    return n.Region(flat.ops, replace(end, values=operands_of(flat.exit)) if isinstance(end, n.Continue) else end)


def _yielding(region: n.Region, target: ExitTarget, receivers: Sequence[Value], depth: int) -> n.Region | None:
    position = next((at for at, op in enumerate(region.ops) if _leaves(op, target)), None)
    if position is None:
        if target_of(exit := region.exit) == target:
            return n.Region(region.ops, n.Yield(exit.span, operands_of(exit)))
        return region
    branch, rest = region.ops[position], n.Region(region.ops[position + 1 :], region.exit)
    if not isinstance(branch, n.If) or depth == 0:
        return None
    if rest.ops and isinstance(branch.then.exit, n.Yield) and isinstance(branch.otherwise.exit, n.Yield):
        return None
    sides = (_followed(side, branch, rest) for side in regions_of(branch))
    then, otherwise = (_yielding(side, target, receivers, depth - 1) for side in sides)
    if then is None or otherwise is None:
        return None
    results = tuple(Value(receiver.type, receiver.name) for receiver in receivers)
    joined = n.If(branch.span, results, branch.condition, then, otherwise)
    return n.Region((*region.ops[:position], joined), n.Yield(branch.span, results))


def _leaves(op: n.Op, target: ExitTarget) -> bool:
    return not isinstance(op, n.Leaf) and target in map(target_of, jumps_out_of(op))


def _followed(side: n.Region, branch: n.If, rest: n.Region) -> n.Region:
    """The results of `branch` become copies. Both sides may define them: the simplifier names every value afresh."""
    if not isinstance(side.exit, n.Yield):
        return side
    pairs = zip(branch.results, side.exit.values, strict=True)
    copies = (n.Prim(branch.span, result, "convert", (value,)) for result, value in pairs)
    return n.Region((*side.ops, *copies, *rest.ops), rest.exit)
