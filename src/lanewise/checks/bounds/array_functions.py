"""Tells which indices of an array function are proved. Their checks stay, so a call need not wait for the prover."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from lanewise.analysis import intervals
from lanewise.checks.bounds import check_bounds
from lanewise.checks.findings import Reason, Strict, UnprovedBounds
from lanewise.checks.symbolic.trace import trace
from lanewise.checks.wording import word
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import walk
from lanewise.logic.poly import Poly
from lanewise.logic.solver import Solver


def check_indices(program: Kernel) -> tuple[list[Diagnostic], Counter[str]]:
    """A diagnostic for each index or slice that is not proved, and how many are `proved` and `checked`."""
    checks = [op for op in walk(program.body) if isinstance(op, n.Check)]
    places = {op.span for op in checks if op.code == "out-of-bounds" and not op.demanded}
    if not places:
        return [], Counter()
    alone = replace(program, grid=(Poly.of(1),) * 3)
    run = trace(alone, intervals.analyse(alone))
    found: dict[Span, Diagnostic] = {}
    for check in check_bounds(run, Solver(run.operations)).values():
        if check.op.span in places:
            span, reason = check.op.span, Reason("some-sizes") if check.error else check.reason
            unproved = UnprovedBounds(span, reason, in_array_function=True)
            found[span] = word(Strict(span, unproved) if program.settings.strict else unproved, program)
    return list(found.values()), Counter(proved=len(places) - len(found), checked=len(found))
