"""Decides whether formulas over integers can all hold.

The checks ask questions such as "can this index be out of bounds on this path?". There are three answers. `IMPOSSIBLE`
is a proof, on which a run-time check is deleted, so it must never be wrong. A `Model` is an example, which becomes the
witness in an error message; every model is evaluated against the formulas before it is returned. `UNKNOWN` is always
safe, and only costs a run-time check or a note.

A query goes through up to four stages.

1. Machine arithmetic wraps, and the checks write that down as `wrapped` terms, which are costly to reason about. Where
   the query's own facts keep a value within its type, the wrap is replaced by the plain value.
2. A query with products is tried by algebra, which can only prove. `polynomial_bounds` bounds a flat index, and
   `mixed_radix` compares two of them digit by digit.
3. `search` looks for a model or a proof. It solves the comparisons as a linear system (`linear`), in which each
   product, quotient or load is one more variable, and `lemmas` add true facts about those. Where the solution breaks a
   disjunction, it splits into cases.
4. If that gives up, Z3 is asked (`smt`).

Our own search comes first because indices are nonlinear in a few regular ways, such as `row * columns + column`. A
handful of lemmas decides those quickly, where Z3 often runs out of its limit. Most kernels never need to import Z3.

All limits count steps, not seconds, so a kernel gets the same verdict on every machine. Each query has a limit, and so
has the whole kernel, which keeps the time to check it in proportion to its length. `tests/logic` compares the answers
with brute force and with Z3.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.logic.budget import Budget, BudgetExhausted
from lanewise.logic.formulas import FALSE, Formula, at_least, at_most, condition_of, equal
from lanewise.logic.mixed_radix import digit_equalities, may_be_flat_index
from lanewise.logic.model import Model
from lanewise.logic.polynomial_bounds import PolynomialBounds
from lanewise.logic.search import NoModel, search
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Term

_STEPS_PER_QUERY = 8_000
_STEPS_PER_ALGEBRA = 3_000
_STEPS_PER_WRAP = 1_500
_STEPS_PER_KERNEL = 200_000
_STEPS_PER_OPERATION = 300
_Z3_PER_QUERY = 200_000
_Z3_PER_KERNEL = 1_000_000
_Z3_PER_OPERATION = 1_000


class Solver:
    """Answers the queries about one kernel, and caches them. Its budget grows with the kernel's `operations`."""

    def __init__(self, operations: int = 0) -> None:
        self.steps = Budget(_STEPS_PER_KERNEL + _STEPS_PER_OPERATION * operations)
        self.z3 = Budget(_Z3_PER_KERNEL + _Z3_PER_OPERATION * operations)
        self.answers: dict[tuple[frozenset[Formula], bool], Model | NoModel] = {}
        self.searches: dict[tuple[frozenset[Formula], int], Model | NoModel] = {}
        self.definitions: dict[Atom, Formula] = {}

    def solve(self, formulas: Iterable[Formula], *, quick: bool = False) -> Model | NoModel:
        """A model in which all the formulas hold, or why there is none. With `quick`, Z3 is not asked.

        Disjunctions are split in the order in which they are given, so put the goal first.
        """
        parts = tuple({part: None for formula in formulas for part in formula.conjuncts})
        if FALSE in parts:
            return NoModel.IMPOSSIBLE
        key = frozenset(parts), quick
        if key not in self.answers:
            self.answers[key] = self._decide(parts, quick)
        return self.answers[key]

    def impossible(self, formulas: Iterable[Formula], *, quick: bool = False) -> bool:
        return self.solve(formulas, quick=quick) is NoModel.IMPOSSIBLE

    def smallest(self, formulas: Sequence[Formula], model: Model, measures: Iterable[Term]) -> Model:
        """Improves a `model` of `formulas` so that it makes a simple witness: it minimises each of `measures` in turn.

        Minima are usually tiny, so the bounds that are tried grow from the low end, and become a bisection later.
        """
        held = list(formulas)
        for measure in measures:
            low, stride = measure.bounds[0], 1
            while low < (best := model.value(measure)):
                limit = min(low + stride - 1, (low + best - 1) // 2)
                if stride == 16:
                    # The minimum is not tiny. One query tells whether the model has reached it already.
                    limit = best - 1
                found = self.solve([*held, at_most(measure, limit)])
                if isinstance(found, Model):
                    model = found
                else:
                    low = limit + 1
                stride *= 4
            held.append(at_most(measure, model.value(measure)))
        return model

    def unwrapped(self, term: Term, facts: Sequence[Formula]) -> Term:
        """`term` without the wraps that `facts` prove to change nothing. The two are equal wherever `facts` hold."""
        tried: set[Atom] = set()
        while atom := next((atom for atom in _wraps_in([term]) if atom not in tried), None):
            tried.add(atom)
            if self.impossible([~_fits(atom), *facts], quick=True):
                term = Substitution({atom: atom.args[0]}).term(term)
        return term

    def _decide(self, formulas: Sequence[Formula], quick: bool) -> Model | NoModel:
        plain = self._without_wraps(formulas)
        answer = self._search(plain, _STEPS_PER_QUERY)
        if answer is NoModel.UNKNOWN and not quick and self.z3.left:
            from lanewise.logic.smt import ask_z3

            budget = Budget(min(_Z3_PER_QUERY, self.z3.left))
            answer = ask_z3(plain, budget)
            self.z3.spent += budget.spent
        return answer

    def _search(self, formulas: Sequence[Formula], steps: int) -> Model | NoModel:
        key = frozenset(formulas), steps
        if key not in self.searches and self.steps.left:
            budget = Budget(min(steps, self.steps.left))
            is_refuted = self._refutes_products(formulas)
            self.searches[key] = NoModel.IMPOSSIBLE if is_refuted else search(formulas, budget, self.definitions)
            self.steps.spent += budget.spent
        return self.searches.get(key, NoModel.UNKNOWN)

    def _refutes_products(self, formulas: Sequence[Formula]) -> bool:
        """Whether the algebra of flat indices shows that `formulas` are impossible. The first is the goal."""
        if not any(formula.has_products for formula in formulas):
            return False
        budget = Budget(min(_STEPS_PER_ALGEBRA, self.steps.left))
        goal, *facts = formulas
        cases = goal.parts if goal.kind == "any" else (goal,)
        zeros = [formula.term for formula in formulas if formula.kind == "=="]
        try:
            if all(case.kind == ">=" for case in cases):
                bounds = PolynomialBounds(facts, budget)
                if all(bounds.is_natural((~case).term) for case in cases):
                    return True
            if not any(map(may_be_flat_index, zeros)):
                return False
            digits = digit_equalities(zeros, PolynomialBounds(formulas, budget))
            linear = [formula for formula in (*map(equal, digits), *formulas) if not formula.has_products]
            linear += [equal(digit) for digit in digits if not any(atom.has_products for atom in digit.atoms)]
            return digits != zeros and search(linear, budget, self.definitions) is NoModel.IMPOSSIBLE
        except BudgetExhausted:
            return False
        finally:
            self.steps.spent += budget.spent

    def _without_wraps(self, formulas: Sequence[Formula]) -> Sequence[Formula]:
        """Equivalent formulas, without the wraps that their own comparisons prove to change nothing."""
        tried: set[Atom] = set()
        while atom := next((atom for atom in _wraps_in(_compared_terms(formulas)) if atom not in tried), None):
            tried.add(atom)
            inner, fits = atom.args[0], _fits(atom)
            simple = [formula for formula in formulas if formula.is_comparison and atom not in formula.term.atoms]
            if self._search([~fits, *simple], _STEPS_PER_WRAP) is NoModel.IMPOSSIBLE:
                # `fits` is kept, since the facts that proved it may have been simplified away with the wrap.
                formulas = [*map(Substitution({atom: inner}).formula, formulas), fits]
        return formulas


def without_overflow(formula: Formula) -> Formula:
    """`formula` as it would be if no exact product wrapped in a signed 64-bit type. It is not equivalent."""
    while atom := next(filter(_is_wide_product, _wraps_in(_compared_terms([formula]))), None):
        if (changed := Substitution({atom: atom.args[0]}).formula(formula)) == formula:
            break
        formula = changed
    return formula


def _is_wide_product(wrap: Atom) -> bool:
    return wrap.bounds[0] == -(1 << 63) and wrap.args[0].degree > 1 and not wrap.inexactness


def _fits(wrap: Atom) -> Formula:
    """That the value inside a wrap is within the range of its type."""
    return at_least(wrap.args[0], wrap.bounds[0]) & at_most(wrap.args[0], wrap.bounds[1])


def _compared_terms(formulas: Iterable[Formula]) -> list[Term]:
    return [part.term for formula in formulas for part in formula.comparisons()]


def _wraps_in(terms: list[Term]) -> list[Atom]:
    """Innermost first. It skips the arguments of unknown functions, which are only ever compared for equality."""
    seen: set[Atom] = set()
    while terms:
        for atom in terms.pop().atoms:
            if atom not in seen and atom.kind not in ("symbol", "apply"):
                seen.add(atom)
                terms.extend(atom.args)
                if atom.kind == "choice":
                    terms.extend(part.term for part in condition_of(atom).comparisons())
    return sorted((atom for atom in seen if atom.kind == "wrapped"), key=lambda atom: (atom.depth, atom.serial))
