"""Keeps the errors on raw masks and undefined values only where a run of the kernel confirms them.

The analysis takes two conditions for independent unless it sees how they are related, so it may suspect a program that
is right. For groups that is a rule of the language. For `lw.unsafe` and for undefined values an error needs a witness,
and a suspicion without one is `unproved`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from lanewise.checks import findings as f
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import RawMask

Call = TypeVar("Call")


class Suspect(NamedTuple):
    """The collective at `span` may get the wrong callers, or read a value that is undefined and then used."""

    span: Span
    fault: Literal["members", "undefined-value"]


@dataclass(frozen=True)
class Trials(Generic[Call]):
    witnesses: Mapping[Suspect, Call]
    has_finished: bool
    """Whether any run got to the kernel's end."""


RunTrials: TypeAlias = Callable[[Kernel, Collection[Suspect]], Trials[Any]]


def confirmed(found: Sequence[f.CollectiveFinding], kernel: Kernel, run: RunTrials) -> list[f.CollectiveFinding]:
    suspects = [_suspects_in(finding) for finding in found]
    if not any(suspects):
        return list(found)
    # A run must get past the faults that are refused anyway.
    others = {Suspect(each.op.span, "members") for each in found if isinstance(each, f.MissingMembers)}
    trials = run(kernel, others.union(*suspects))
    kept: list[f.CollectiveFinding] = []
    for finding, each in zip(found, suspects, strict=True):
        # Trials that all stopped early are no reason to accept a group's shuffle.
        is_untried = not trials.has_finished and not all(map(_is_raw, each.values()))
        if not each or is_untried or not trials.witnesses.keys().isdisjoint(each):
            kept.append(finding)
        else:
            suspect, op = next(iter(each.items()))
            kept.append(f.UnprovedMask(op.span, op, "callers" if suspect.fault == "members" else "use"))
    return kept


def _suspects_in(finding: f.CollectiveFinding) -> dict[Suspect, n.Collective]:
    match finding:
        case f.NonMember(op=op) if finding.read is not None:
            return {Suspect(op.span, "undefined-value"): op}
        case f.WrongMask(op=op) | f.MissingMembers(op=n.Collective() as op) if _is_raw(op):
            return {Suspect(op.span, "members"): op}
        case f.PartialTile(ops=ops) if all(map(_is_raw, ops)):
            return {Suspect(op.span, "members"): op for op in ops}
    return {}


def _is_raw(op: n.Collective) -> bool:
    return isinstance(op.group, RawMask)
