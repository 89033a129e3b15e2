"""Keeps the errors on computed raw masks only where a run of the kernel confirms them.

The analysis takes two conditions for independent unless it sees how they are related, so it may suspect a program that
is right. For groups and for the full mask that is a rule of the language, which also stops faults that only rare data
would show. For any other mask an error needs a witness, and a suspicion without one is `unproved`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from lanewise.checks import findings as f
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import RawMask


class Suspect(NamedTuple):
    """The collective at `span` may get the wrong callers, or read a value that is undefined and then used."""

    span: Span
    fault: Literal["members", "undefined-value"]


RunTrials: TypeAlias = Callable[[Kernel, Collection[Suspect]], Mapping[Suspect, object]]
"""Gives a failing call for each suspect that has one."""


def confirmed(found: Sequence[f.CollectiveFinding], kernel: Kernel, run: RunTrials) -> list[f.CollectiveFinding]:
    suspects = [_suspects_in(finding) for finding in found]
    if not any(suspects):
        return list(found)
    # A run must get past the faults that are refused anyway.
    others = {Suspect(each.op.span, "members") for each in found if isinstance(each, f.MissingMembers)}
    witnesses = run(kernel, others.union(*suspects))
    kept: list[f.CollectiveFinding] = []
    for finding, each in zip(found, suspects, strict=True):
        if not each or not witnesses.keys().isdisjoint(each):
            kept.append(finding)
        else:
            suspect, op = next(iter(each.items()))
            kept.append(f.UnprovedMask(op.span, op, "callers" if suspect.fault == "members" else "use"))
    return kept


def _suspects_in(finding: f.CollectiveFinding) -> dict[Suspect, n.Collective]:
    match finding:
        case f.NonMember(op=op, group=RawMask()) if finding.read is not None:
            return {Suspect(op.span, "undefined-value"): op}
        case f.WrongMask(op=op) | f.MissingMembers(op=n.Collective() as op, group=RawMask()):
            return {Suspect(op.span, "members"): op}
        case f.PartialTile(ops=ops) if all(isinstance(op.group, RawMask) for op in ops):
            return {Suspect(op.span, "members"): op for op in ops}
    return {}
