"""Asks Z3. No other module uses it, and it is imported only at the first query, since that is slow.

Each query has a resource limit, and a fresh context, so that its answer does not depend on earlier queries.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.logic.budget import Budget
from lanewise.logic.formulas import Formula, condition_of
from lanewise.logic.lemmas import definition
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel, verified
from lanewise.logic.terms import Atom, Function, Term

_SET_UP_COST = 4_000
"""What a fresh context is charged, in Z3's units, so that many easy queries also use a budget up."""


def ask_z3(formulas: Sequence[Formula], budget: Budget) -> Model | NoModel:
    import z3

    script = _Script()
    for formula in formulas:
        script.lines.append(f"(assert {script.formula(formula)})")
    context = z3.Context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set("rlimit", max(1, budget.left))
    # Z3's complete procedure for nonlinear arithmetic checks the resource limit too seldom, so it is turned off.
    solver.set("arith.nl.nra", False)
    solver.from_string("\n".join(script.lines))
    answer = solver.check()
    budget.spent += _SET_UP_COST + solver.statistics().get_key_value("rlimit count")
    if answer != z3.sat:
        return NoModel.IMPOSSIBLE if answer == z3.unsat else NoModel.UNKNOWN
    found = solver.model()
    free = ((atom, name) for atom, name in script.atoms.items() if atom.kind in ("symbol", "apply"))
    values = {atom: found.eval(z3.Int(name, context), model_completion=True).as_long() for atom, name in free}
    return verified(values, formulas) or NoModel.UNKNOWN


def _number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


class _Script:
    """SMT-LIB text. Every name in it is made here, so nothing that a user wrote reaches the parser."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.atoms: dict[Atom, str] = {}
        self.functions: dict[Function, str] = {}
        self.formulas: dict[Formula, str] = {}

    def term(self, term: Term) -> str:
        parts = [
            f"(* {_number(factor)} {' '.join(map(self.atom, monomial))})" if monomial else _number(factor)
            for monomial, factor in term.items.items()
        ]
        return f"(+ 0 {' '.join(parts)})" if parts else "0"

    def formula(self, formula: Formula) -> str:
        if formula.is_comparison:
            return f"({ {'>=': '>=', '==': '=', '!=': 'distinct'}[formula.kind] } {self.term(formula.term)} 0)"
        if formula not in self.formulas:
            parts = " ".join(map(self.formula, formula.parts))
            name = f"p{len(self.lines)}"
            connective = "and true" if formula.kind == "all" else "or false"
            self.lines.append(f"(define-fun {name} () Bool ({connective} {parts}))")
            self.formulas[formula] = name
        return self.formulas[formula]

    def atom(self, atom: Atom) -> str:
        if atom in self.atoms:
            return self.atoms[atom]
        name = self.atoms[atom] = f"x{len(self.atoms)}"
        self.lines.append(f"(declare-const {name} Int)")
        self.lines.append(f"(assert (<= {_number(atom.bounds[0])} {name} {_number(atom.bounds[1])}))")
        if atom.kind == "choice":
            arms = " ".join(map(self.term, atom.args))
            self.lines.append(f"(assert (= {name} (ite {self.formula(condition_of(atom))} {arms})))")
        elif atom.kind != "symbol":
            self.lines.append(f"(assert {self.formula(definition(atom))})")
        if atom.kind == "apply" and atom.args:
            if (function := self.functions.get(atom.function)) is None:
                function = self.functions[atom.function] = f"f{len(self.functions)}"
                self.lines.append(f"(declare-fun {function} ({' Int' * len(atom.args)}) Int)")
            self.lines.append(f"(assert (= {name} ({function} {' '.join(map(self.term, atom.args))})))")
        return name
