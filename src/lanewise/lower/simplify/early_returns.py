"""Turns the early returns of an inlined call into nested `If`s, which need neither a mask nor a jump."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.exits import jumps_out_of, target_of
from lanewise.ir.values import Value
from lanewise.ir.walk import regions_of

_MAX_DEPTH = 16


def as_nested_ifs(scope: n.Scope) -> n.Region | None:
    """The scope's body, yielding its results. None if code would have to be copied, or a loop is left."""
    return _yielding(scope.body, scope, _MAX_DEPTH)


def _yielding(region: n.Region, scope: n.Scope, depth: int) -> n.Region | None:
    position = next((at for at, op in enumerate(region.ops) if _leaves(op, scope.label)), None)
    if position is None:
        if isinstance(exit := region.exit, n.Leave) and exit.label is scope.label:
            return n.Region(region.ops, n.Yield(exit.span, exit.values))
        return region
    branch, rest = region.ops[position], n.Region(region.ops[position + 1 :], region.exit)
    if not isinstance(branch, n.If) or depth == 0:
        return None
    if rest.ops and isinstance(branch.then.exit, n.Yield) and isinstance(branch.otherwise.exit, n.Yield):
        return None
    then, otherwise = (_yielding(_followed(side, branch, rest), scope, depth - 1) for side in regions_of(branch))
    if then is None or otherwise is None:
        return None
    results = tuple(Value(result.type, result.name) for result in scope.results)
    joined = n.If(branch.span, results, branch.condition, then, otherwise)
    return n.Region((*region.ops[:position], joined), n.Yield(scope.span, results))


def _leaves(op: n.Op, label: n.Label) -> bool:
    return (n.Leave, label) in map(target_of, jumps_out_of(op))


def _followed(side: n.Region, branch: n.If, rest: n.Region) -> n.Region:
    """The results of `branch` become copies. Both sides may define them: the simplifier names every value afresh."""
    if not isinstance(side.exit, n.Yield):
        return side
    pairs = zip(branch.results, side.exit.values, strict=True)
    copies = (n.Prim(branch.span, result, "convert", (value,)) for result, value in pairs)
    return n.Region((*side.ops, *copies, *rest.ops), rest.exit)
