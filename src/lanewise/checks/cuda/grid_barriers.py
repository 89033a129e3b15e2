"""Grades the grid barriers that some blocks may miss. An error needs a known launch that has such a block."""

from __future__ import annotations

from lanewise.checks.collectives import find_missing_blocks
from lanewise.checks.cuda.findings import Graded
from lanewise.checks.races.peers import fresh_copies
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import GroupCall
from lanewise.ir import nodes as n
from lanewise.logic.formulas import all_of, exact_part
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution


def check_grid_barriers(run: SymbolicExecutor) -> list[Graded]:
    launch, solver, graded = run.launch, Solver(), []
    other = Substitution(fresh_copies(launch.block))
    for found in find_missing_blocks(run.kernel):
        calls = [point for point in run.points if isinstance(point, GroupCall) and point.op.span == found.span]
        reached = [all_of(call.conditions()) for call in calls]
        splits = [each & ~other.formula(each) for each in reached]
        in_grid = [*map(other.formula, launch.in_grid)]
        if not any(each.inexactness for each in reached):
            if all(solver.solve(launch.with_facts([split], in_grid)) is NoModel.IMPOSSIBLE for split in splits):
                continue
        facts = [*launch.witness_facts(), *in_grid]
        has_witness = any(isinstance(solver.solve([exact_part(split), *facts]), Model) for split in splits)
        if has_witness and not any(extent.atoms for extent in launch.grid):
            graded.append(Graded(found, found.code, "error"))
        elif isinstance(found.origin, n.Coordinate):
            graded.append(Graded(found, found.code, "warning"))
        else:
            graded.append(Graded(found, "unproved", "note"))
    return graded
