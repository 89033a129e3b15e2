"""Finds where exits go, and which of them leave a region or an operation."""

from __future__ import annotations

from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.walk import regions_of

Jump: TypeAlias = n.Break | n.Continue | n.Leave | n.Return
ExitTarget: TypeAlias = tuple[type, n.Label | None]
"""The class of an exit, and its label if it has one."""


def target_of(exit: n.Exit) -> ExitTarget:
    return type(exit), getattr(exit, "label", None)


def end_of(op: n.If | n.Scope | n.Loop | n.For) -> ExitTarget:
    """The target of the exits that give `op` its results."""
    return (n.Yield, None) if isinstance(op, n.If) else (n.Leave if isinstance(op, n.Scope) else n.Break, op.label)


def jumps_from(region: n.Region) -> list[Jump]:
    """The exits that leave `region`, in source order. A `Yield` is not among them."""
    inner = [jump for op in region.ops for jump in jumps_out_of(op)]
    return inner if isinstance(region.exit, n.Yield | n.Unreachable) else [*inner, region.exit]


def jumps_out_of(op: n.Op) -> list[Jump]:
    """The exits inside `op` that do not lead to the operation after it."""
    own = op.label if isinstance(op, n.Loop | n.For | n.Scope) else None
    jumps = (jump for region in regions_of(op) for jump in jumps_from(region))
    return [jump for jump in jumps if isinstance(jump, n.Return) or jump.label is not own]
