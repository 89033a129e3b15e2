"""Proves bounds and freedom from races, deletes the checks that are proved, and gives each access its verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from lanewise.analysis import intervals
from lanewise.checks import findings as f
from lanewise.checks.bounds import OpenCheck, check_bounds
from lanewise.checks.bounds.short_grid import find_short_grids
from lanewise.checks.findings import Finding
from lanewise.checks.races.finder import find_races
from lanewise.checks.stencil import with_stencil_terms
from lanewise.checks.symbolic.trace import trace
from lanewise.checks.uninitialized import find_uninitialized_reads
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import simplified
from lanewise.ir.kernel import Kernel, Layout, Settings
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import boolean
from lanewise.ir.values import TRUE, Buffer, Operand, Value
from lanewise.ir.walk import walk
from lanewise.logic.solver import Solver

_Race: TypeAlias = f.DataRace | f.UnprovedRace


class Proofs(NamedTuple):
    kernel: Kernel
    """Without the checks that are proved."""
    findings: list[Finding]
    verdicts: Mapping[tuple[Span, type], str]
    """Each access is `proved`, `checked` at run time but free of races, or else `unproved`."""

    def _worded(self, severity: str) -> list[Diagnostic]:
        if not self.findings:
            return []
        from lanewise.checks.wording import word

        return [word(finding, self.kernel) for finding in self.findings if finding.severity == severity]

    @property
    def errors(self) -> list[Diagnostic]:
        return self._worded("error")

    @property
    def warnings(self) -> list[Diagnostic]:
        return self._worded("warning")

    @property
    def unproved(self) -> list[Diagnostic]:
        return self._worded("note")

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.verdicts.values())


def prove(kernel: Kernel) -> Proofs:
    """`kernel` must have passed the check of collectives."""
    run = trace(kernel, intervals.analyse(kernel))
    solver = Solver(run.operations)
    open_checks, races = check_bounds(run, solver), find_races(run, solver)
    if races and (kernel.grid is None or run.hard_symbols):
        from lanewise.checks.races.samples import with_sampled_races

        races = with_sampled_races(run, races)
    others = [*with_stencil_terms(races, kernel), *find_uninitialized_reads(run), *find_short_grids(run)]
    return concluded(kernel, open_checks, races, others)


def concluded(
    kernel: Kernel, open_checks: Mapping[Value, OpenCheck], races: Sequence[_Race], others: Iterable[Finding]
) -> Proofs:
    """`others` are all the findings but those on bounds, which come with `open_checks`."""
    large = frozenset(key for key, check in open_checks.items() if check.is_large_only and _is_of_an_access(check.op))
    unproved = {key: check for key, check in open_checks.items() if key not in large}
    checks = (check for check in unproved.values() if check.error or _is_of_an_access(check.op))
    found: list[Finding] = [check.error or f.UnprovedBounds(check.op.span, check.reason) for check in checks]
    found += [check.warning for check in open_checks.values() if check.warning]
    findings = _reported([*found, *others], kernel.settings)
    kept = {key: check.conditions for key, check in open_checks.items() if _is_wanted(check.op, kernel.settings)}
    checked = replace(_with_checks(kernel, kept), watched=_watched(races, kernel.settings), large_checks=large)
    return Proofs(checked, findings, _verdicts(kernel, unproved, races))


def for_layout(checked: Kernel, layout: Layout) -> Kernel:
    """The kernel for calls of this layout, without the checks that only larger calls can fail."""
    if layout.small and checked.large_checks:
        checks = (op for op in walk(checked.body) if isinstance(op, n.Check) and op.result not in checked.large_checks)
        checked = _with_checks(checked, {op.result: range(len(op.conditions)) for op in checks})
    return replace(checked, layout=layout, large_checks=frozenset())


def _is_wanted(check: n.Check, settings: Settings) -> bool:
    return settings.check_bounds or not _is_of_an_access(check)


def _accesses_in(race: _Race) -> list[n.Load | n.Store | n.Atomic]:
    return [side.op if isinstance(side, f.RacingAccess) else side for side in (race.first, race.second)]


def _watched(races: Sequence[_Race], settings: Settings) -> frozenset[tuple[Span, Buffer]]:
    warned = [race for race in races if race.severity == "warning" and race.code not in settings.allow]
    return frozenset((op.span, op.place.buffer) for race in warned for op in _accesses_in(race))


def _is_of_an_access(check: n.Check) -> bool:
    return check.code == "out-of-bounds" and not check.demanded


def _with_settings(finding: Finding, settings: Settings) -> Finding:
    if finding.code in settings.allow:
        finding = f.Allowed(finding.span, finding)
    return f.Strict(finding.span, finding) if settings.strict and finding.severity != "error" else finding


def _reported(found: Sequence[Finding], settings: Settings) -> list[Finding]:
    """One of each kind at a place. A line with a proved fault needs no note on what is unproved there."""
    pairs = [(_with_settings(finding, settings), isinstance(finding, _Race)) for finding in found]
    faults = [item for item, _ in pairs if item.code in (f.OutOfBounds.code, f.DataRace.code)]
    refuted = {(item.span.file, item.span.line) for item in faults}
    kept: dict[tuple[Span, str, bool], Finding] = {}
    for item, is_race in pairs:
        if item.code in (f.OutOfBounds.code, f.DataRace.code) or (item.span.file, item.span.line) not in refuted:
            kept.setdefault((item.span, item.code, is_race), item)
    return list(kept.values())


def _with_checks(kernel: Kernel, kept: Mapping[Value, Iterable[int]]) -> Kernel:
    """With only these checks, each with only the conditions at these positions."""

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Check):
            if op.result not in kept:
                return (), [TRUE]
            return [replace(op, conditions=tuple(op.conditions[at] for at in sorted(kept[op.result])))], [op.result]
        if isinstance(op, n.Prim) and TRUE in op.args and (known := simplified(op.op, op.args, op.result.type)):
            return (), [known]
        return None

    return replace(kernel, body=rewrite(kernel.body, change))


def _verdicts(
    kernel: Kernel, open_checks: Mapping[Value, OpenCheck], races: Sequence[_Race]
) -> dict[tuple[Span, type], str]:
    racing = {id(op) for race in races for op in _accesses_in(race)}
    may_fail: set[Operand] = {result for result, check in open_checks.items() if _is_of_an_access(check.op)}
    order = ("proved", "checked", "unproved")
    verdicts: dict[tuple[Span, type], str] = {}
    for op in walk(kernel.body):
        if isinstance(op, n.Prim) and op.result.type is boolean and not may_fail.isdisjoint(op.args):
            may_fail.add(op.result)
        elif isinstance(op, n.Load | n.Store | n.Atomic):
            unchecked = "checked" if kernel.settings.check_bounds else "unproved"
            verdict = "unproved" if id(op) in racing else unchecked if op.place.guard in may_fail else "proved"
            # The fields of a record, and the copies that unrolling makes, are one access to the user.
            key = op.span, type(op)
            verdicts[key] = max(verdict, verdicts.get(key, verdict), key=order.index)
    return verdicts
