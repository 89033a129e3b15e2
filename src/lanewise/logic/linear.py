"""Decides conjunctions of linear constraints over the integers, by Fourier-Motzkin elimination with rounding.

Equalities are solved for one variable each, and substituted. Each remaining variable is eliminated by combining its
lower bounds with its upper bounds. Every inequality is divided by the common factor of its coefficients, with the
constant rounded down, which is what holds for integers and not for reals. Pugh's Omega test starts the same way.

Each step only derives consequences, so "no solution" is a proof. The converse does not hold: elimination is not exact
for integers, and drops rows when there are too many. So a solution is only a candidate, which the caller must check.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from lanewise.logic.budget import Budget

Row: TypeAlias = dict[int, int]
"""A coefficient for each variable, none of them zero. Variable 0 is the constant 1."""

_MAX_COMBINATIONS = 200
_LOOSE_CONSTANT = 1 << 14
"""An inequality with a constant this large, such as the limit of a type, seldom matters."""


class _Infeasible(Exception):
    pass


def solve_linear(
    equalities: list[Row], inequalities: list[Row], reserve: list[Row], variables: int, budget: Budget
) -> list[int] | None:
    """Values for which each equality's row is zero and each inequality's at least zero, or None if there are none.

    Each value is as near to zero as those chosen before it allow. The cost of elimination grows fast with the number of
    rows, so the inequalities in `reserve`, and the very loose ones, are added only once a candidate breaks them.
    """
    reserve = [*reserve, *(row for row in inequalities if row.get(0, 0) >= _LOOSE_CONSTANT)]
    inequalities = [row for row in inequalities if row.get(0, 0) < _LOOSE_CONSTANT]
    while True:
        system = _System(variables, budget)
        try:
            system.add_all(inequalities)
            system.equalities.extend(equalities)
            system.reduce()
        except _Infeasible:
            return None
        values = system.solution()
        broken: list[Row] = []
        kept: list[Row] = []
        for row in reserve:
            (broken if _value(row, values) < 0 else kept).append(row)
        if not broken:
            return values
        inequalities, reserve = inequalities + broken, kept


def _value(row: Row, values: list[int]) -> int:
    return sum([factor * values[variable] for variable, factor in row.items()])


def _combined(a: Row, a_times: int, b: Row, b_times: int) -> Row:
    row = {variable: factor * a_times for variable, factor in a.items()} if a_times != 1 else dict(a)
    for variable, factor in b.items():
        if total := row.get(variable, 0) + factor * b_times:
            row[variable] = total
        else:
            del row[variable]
    return row


class _System:
    def __init__(self, variables: int, budget: Budget) -> None:
        self.variables = variables
        self.budget = budget
        self.equalities: list[Row] = []
        self.rows: dict[tuple[tuple[int, int], ...], Row] = {}
        """The inequalities, by their coefficients. Of two that differ only in the constant, the stronger is kept."""
        self.steps: list[tuple[int, list[Row]]] = []
        """The variables in the order of their elimination, each with the inequalities that bounded it then."""

    def add_all(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.budget.spent += 1
            offset = row.get(0, 0)
            key = tuple(sorted(row.items()))[0 in row :]
            if not key:
                if offset < 0:
                    raise _Infeasible
                continue
            if (common := math.gcd(*[factor for _, factor in key])) > 1:
                key, offset = tuple([(variable, factor // common) for variable, factor in key]), offset // common
                row = dict((*key, (0, offset)) if offset else key)
            if (known := self.rows.get(key)) is not None and known.get(0, 0) <= offset:
                continue
            self.rows[key] = row
            if (opposite := self.rows.get(tuple([(variable, -factor) for variable, factor in key]))) is not None:
                if (slack := opposite.get(0, 0) + offset) < 0:
                    raise _Infeasible
                if slack == 0:
                    self.equalities.append(row)

    def take(self, variable: int) -> list[Row]:
        """Removes the inequalities that have `variable`, and returns them."""
        return [self.rows.pop(key) for key in [key for key, row in self.rows.items() if variable in row]]

    def reduce(self) -> None:
        while self.equalities or self.rows:
            self.budget.check()
            if self.equalities:
                self.eliminate_equality(self.equalities.pop())
            else:
                self.eliminate(self.cheapest_variable())

    def eliminate_equality(self, row: Row) -> None:
        """Solves for the variable with the smallest coefficient, and substitutes it in all other rows."""
        factors = [(abs(factor), -variable) for variable, factor in row.items() if variable]
        common = math.gcd(*(size for size, _ in factors))
        if row.get(0, 0) % common if common else row:
            raise _Infeasible
        if not common:
            return
        variable = -min(factors)[1]
        unit = common if row[variable] > 0 else -common
        row = {other: factor // unit for other, factor in row.items()}
        if (size := row[variable]) > 1:
            # One step of Euclid's algorithm: a new variable in place of this one makes the other factors smaller.
            self.equalities.append(row)
            row = {other: whole for other, factor in row.items() if (whole := factor // size)}
            row[self.variables] = -1
            self.variables += 1
        self.steps.append((variable, [row, _combined({}, 1, row, -1)]))
        self.equalities = [_combined(e, 1, row, -e[variable]) if variable in e else e for e in self.equalities]
        self.add_all([_combined(other, 1, row, -other[variable]) for other in self.take(variable)])

    def cheapest_variable(self) -> int:
        """The variable to eliminate next: one for which that is exact, and then the one that adds the fewest rows.

        It is exact if all the lower bounds, or all the upper bounds, have a coefficient of 1 or -1.
        """
        # For each variable: how many upper and lower bounds it has, and whether each kind has a larger coefficient.
        counts: dict[int, list[int]] = {}
        for key in self.rows:
            for variable, factor in key:
                if (count := counts.get(variable)) is None:
                    count = counts[variable] = [0, 0, 0, 0]
                count[factor > 0] += 1
                if factor * factor > 1:
                    count[2 + (factor > 0)] = 1
        return -min((c[2] * c[3], c[0] * c[1] - c[0] - c[1], -variable) for variable, c in counts.items())[2]

    def eliminate(self, variable: int) -> None:
        rows = self.take(variable)
        self.steps.append((variable, rows))
        lowers, uppers = [row for row in rows if row[variable] > 0], [row for row in rows if row[variable] < 0]
        lowers.sort(key=len)
        uppers.sort(key=len)
        # Dropping a row can lose a proof, but cannot make a false one. The longest rows go first.
        while len(lowers) * len(uppers) > _MAX_COMBINATIONS:
            max(lowers, uppers, key=len).pop()
        pairs = [(lower, upper) for lower in lowers for upper in uppers]
        self.add_all(_combined(lower, -upper[variable], upper, lower[variable]) for lower, upper in pairs)

    def solution(self) -> list[int]:
        """Back-substitution: each variable starts at zero, and moves just far enough to meet its bounds."""
        values = [1] + [0] * (self.variables - 1)
        for variable, rows in reversed(self.steps):
            value = 0
            for row in rows:
                rest = _value(row, values)
                factor = row[variable]
                if factor * value + rest < 0:
                    value = -(rest // factor) if factor > 0 else rest // -factor
            values[variable] = value
        return values
