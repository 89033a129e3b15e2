"""Terms and formulas simplify themselves as they are built. That must change no value."""

import os

import pytest
from support.logic import NAMES, Problem

from lanewise.logic import formulas, terms
from lanewise.logic.lemmas import definition
from lanewise.logic.model import Model
from lanewise.logic.substitution import Substitution

SEEDS = range(int(os.environ.get("LANEWISE_LOGIC_SEEDS", 300)))


class ModelAt(Model):
    """Has the point's values for the symbols, and the problem's table for the function."""

    def __init__(self, problem, point):
        super().__init__({atom: point[name] for name, symbol in problem.symbols.items() for atom in symbol.atoms})
        self.load = problem.load

    def atom(self, atom):
        return self.load(self.value(atom.args[0])) if atom.kind == "apply" else super().atom(atom)


def sample(problem):
    if problem.large:
        return [problem.some_point() for _ in range(8)]
    points = problem.points()
    return problem.random.sample(points, min(len(points), 12))


def values_are_kept(seed, large):
    problem = Problem(seed, large=large)
    tree, condition = problem.term(3), problem.condition(2)
    term, formula = problem.built(tree), problem.built(condition)
    for point in sample(problem):
        model, expected = ModelAt(problem, point), problem.value(tree, point)
        assert model.value(term) == expected, (tree, point)
        assert term.bounds[0] <= expected <= term.bounds[1], (tree, point)
        assert model.holds(formula) == problem.value(condition, point) != model.holds(~formula), (condition, point)
        for atom, value in list(model.values.items()):
            assert atom.bounds[0] <= value <= atom.bounds[1] and model.holds(definition(atom)), (atom, point)


@pytest.mark.parametrize("large", [False, True])
def test_values_ranges_and_definitions_hold(large):
    for seed in SEEDS:
        values_are_kept(seed, large)


def test_a_planted_fault_is_found(monkeypatch):
    def towards_zero(term, divisor):
        return terms.Term({m: part for m, factor in term.items.items() if (part := int(factor / divisor))})

    monkeypatch.setattr(terms.Term, "scaled_down", towards_zero)
    with pytest.raises(AssertionError):
        test_values_ranges_and_definitions_hold(large=False)


def test_substitution_is_evaluation_at_the_replacements():
    compared = 0
    for seed in SEEDS:
        problem = Problem(seed)
        tree, condition = problem.term(3), problem.condition(2)
        names = [name for name in problem.random.sample(NAMES, 2) if problem.symbols[name].atoms]
        replacements = {name: problem.term(problem.random.randint(0, 1)) for name in names}
        change = Substitution({problem.symbols[name].atom: problem.built(new) for name, new in replacements.items()})
        term, formula = change.term(problem.built(tree)), change.formula(problem.built(condition))
        for point in sample(problem):
            moved = point | {name: problem.value(new, point) for name, new in replacements.items()}
            if all(low <= moved[name] <= high for name, (low, high) in problem.ranges.items()):
                model, compared = ModelAt(problem, point), compared + 1
                assert model.value(term) == problem.value(tree, moved), seed
                assert model.holds(formula) == problem.value(condition, moved), seed
    assert compared > len(SEEDS)


def test_what_is_certain_holds_whatever_the_unknown_function_is():
    compared = 0
    for seed in SEEDS:
        problem = Problem(seed)
        condition = problem.random.choice(["and", "or"]), problem.condition(2), ("<", ("load", "x"), problem.term(1))
        certain = formulas.exact_part(problem.built(condition))
        assert problem.function not in certain.leaves
        for point in sample(problem):
            if ModelAt(problem, point).holds(certain):
                compared += 1
                assert all(problem.value(condition, point, load) for load in (None, lambda _: 0, lambda _: 5)), seed
    assert compared > len(SEEDS)
