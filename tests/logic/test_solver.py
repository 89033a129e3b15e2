"""The solver against brute force and against Z3. A wrong "impossible" would delete a bounds check that is needed.

LANEWISE_LOGIC_SEEDS=20000 makes a long run of these.
"""

import itertools
import os
import random
from collections import Counter

import pytest
import z3
from support.logic import Problem

from lanewise.logic import lemmas, linear, ranges, search, solver, terms
from lanewise.logic.budget import Budget
from lanewise.logic.formulas import TRUE, all_of, at_least, equal, less
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.smt import ask_z3
from lanewise.logic.solver import Solver

SEEDS = range(int(os.environ.get("LANEWISE_LOGIC_SEEDS", 200)))
PROCEDURES = {
    "search": lambda formulas: Solver().solve(formulas, quick=True),
    "z3": lambda formulas: ask_z3(formulas, Budget(200_000)),
    "both": lambda formulas: Solver().solve(formulas),
}


def verdict(problem, trees, procedure):
    """A model is checked on the way."""
    answer = PROCEDURES[procedure]([problem.built(tree) for tree in trees])
    if isinstance(answer, Model):
        assert problem.is_solved_by(answer, trees), (problem.ranges, trees)
        return "possible"
    return answer.name.lower()


def against_brute_force(seed, procedure):
    """Asks whether a term can reach its extremes, and whether it can pass them, so that being off by one shows."""
    problem = Problem(seed)
    facts = [problem.condition(problem.random.randint(0, 2)) for _ in range(problem.random.randint(1, 3))]
    term = problem.term(problem.random.randint(1, 3))
    reached = sorted({problem.value(term, p) for p in problem.points() if all(problem.value(f, p) for f in facts)})
    if not reached:
        yield verdict(problem, facts, procedure)
        return
    for goal in ((">=", term, reached[-1]), ("<=", term, reached[0]), ("==", term, problem.random.choice(reached))):
        yield (found := verdict(problem, [goal, *facts], procedure))
        assert found != "impossible", (problem.ranges, goal, facts)
    yield verdict(problem, [("<", reached[-1], term), *facts], procedure)
    yield verdict(problem, [("<", term, reached[0]), *facts], procedure)


def against_z3(seed):
    problem = Problem(seed, large=True)
    trees = [problem.condition(problem.random.randint(1, 2)) for _ in range(problem.random.randint(2, 4))]
    if (found := verdict(problem, trees, "both")) == "impossible":
        reference = problem.z3_verdict(trees)
        assert reference != z3.sat, (problem.ranges, trees)
        return found if reference == z3.unsat else "unconfirmed"
    return found


def with_a_known_solution(seed):
    """Every condition holds at one point with nothing to spare, in ranges far too large to search."""
    problem = Problem(seed, large=True)
    point, trees = problem.some_point(), []
    for _ in range(problem.random.randint(2, 5)):
        term = "-", problem.term(2), problem.term(problem.random.randint(0, 2))
        trees.append((problem.random.choice(["<=", ">=", "=="]), term, problem.value(term, point)))
    found = verdict(problem, trees, "search")
    assert found != "impossible", (problem.ranges, trees, point)
    return found


def assert_mostly_decided(verdicts, *, least_proofs=0.1):
    """A solver that always gave up would never be wrong."""
    counts = Counter(verdicts)
    assert counts["possible"] + counts["impossible"] >= 0.6 * counts.total(), counts
    assert counts["impossible"] >= least_proofs * counts.total(), counts
    print(counts)  # Shown by `pytest -s`.


@pytest.mark.parametrize(("procedure", "stride"), [("search", 1), ("z3", 5), ("both", 5)])
def test_verdicts_agree_with_brute_force(procedure, stride):
    assert_mostly_decided(found for seed in SEEDS[::stride] for found in against_brute_force(seed, procedure))


def test_proofs_agree_with_z3():
    assert_mostly_decided(map(against_z3, SEEDS))


def test_a_known_solution_is_never_ruled_out():
    assert_mostly_decided(map(with_a_known_solution, SEEDS), least_proofs=0)


def test_the_smallest_model_is_the_first_in_order():
    compared = 0
    for seed in SEEDS:
        problem = Problem(seed)
        fact = problem.condition(1)
        formulas, asked = [problem.built(fact)], Solver()
        if "load" not in repr(fact) and isinstance(model := asked.solve(formulas), Model):
            model = asked.smallest(formulas, model, problem.symbols.values())
            first = next(point for point in problem.points() if problem.value(fact, point))
            assert {name: model.value(symbol) for name, symbol in problem.symbols.items()} == first, seed
            compared += 1
    assert compared > len(SEEDS) / 2


def test_unwrapping_keeps_the_value_where_the_facts_hold():
    changed = 0
    for seed in SEEDS:
        problem = Problem(seed)
        inner = problem.term(1)
        tree = "+", ("wrap", inner, 0, 4), problem.term(2)
        fact = "and", (">=", inner, problem.random.choice([0, 0, -1])), ("<", inner, problem.random.choice([4, 4, 5]))
        if "load" not in repr(tree):
            term = Solver().unwrapped(problem.built(tree), [problem.built(fact)])
            changed += term != problem.built(tree)
            for point in problem.points():
                model = Model({atom: point[name] for name, each in problem.symbols.items() for atom in each.atoms})
                assert not problem.value(fact, point) or model.value(term) == problem.value(tree, point), seed
    assert changed > len(SEEDS) / 10


def test_linear_systems_agree_with_brute_force():
    def value(row, point):
        return sum(factor * point[variable] for variable, factor in row.items())

    points = [(1, *rest) for rest in itertools.product(range(-3, 4), repeat=3)]
    box = [{0: 3, variable: sign} for variable in (1, 2, 3) for sign in (1, -1)]
    proofs = 0
    for seed in SEEDS:
        source = random.Random(seed)
        equalities, inequalities, reserve = (
            [{v: factor for v in range(4) if (factor := source.randint(-7, 7))} for _ in range(source.randint(0, most))]
            for most in (2, 4, 2)
        )
        if linear.solve_linear(equalities, inequalities + box, reserve, 4, Budget(10**6)) is None:
            proofs += 1
            solutions = (point for point in points if all(value(row, point) >= 0 for row in inequalities + reserve))
            assert not any(all(value(row, point) == 0 for row in equalities) for point in solutions), seed
    assert proofs > len(SEEDS) / 10


def test_the_search_proves_what_kernels_need_and_no_more():
    rows, columns, i, j, k, h = (terms.symbol(name, (0, 2**48 - 1)) for name in "rcijkh")
    inside = [less(i, rows), less(j, columns), less(k, rows), less(h, columns)]
    for claim in (
        less(i * columns + j, rows * columns),
        ~equal(i * columns + j, k * columns + h) | (equal(i, k) & equal(j, h)),
        less((i + 1) % rows, rows),
        equal(terms.wrapped(i + j, (-(2**63), 2**63 - 1)), i + j),
    ):
        assert Solver().impossible([~claim, *inside], quick=True)
    assert isinstance(Solver().solve([~less(i * columns + j + 1, rows * columns), *inside]), Model)


@pytest.mark.parametrize("procedure", PROCEDURES)
def test_a_bounded_function_is_zero_or_below_its_bound(procedure):
    bound, index, guard = terms.symbol("n", (0, 99)), terms.symbol("i", (0, 99)), terms.symbol("guard", (0, 1))
    loaded = terms.apply(terms.Function("indices", (0, 99), terms.Inexactness.DATA, bound), [index, guard])
    solve = PROCEDURES[procedure]
    assert solve([at_least(loaded, bound), at_least(bound, 1)]) is NoModel.IMPOSSIBLE
    assert solve([at_least(loaded, 1), equal(guard, 0)]) is NoModel.IMPOSSIBLE
    assert isinstance(solve([equal(loaded, bound - 1), at_least(bound, 5)]), Model)
    assert isinstance(solve([at_least(loaded, bound)]), Model)


def test_a_spent_budget_gives_no_verdict():
    x, y = terms.symbol("x", (0, 99)), terms.symbol("y", (0, 99))
    contradiction, spent = [less(x, y), less(y + 1, x)], Solver()
    spent.steps.spent, spent.z3.spent = spent.steps.limit, spent.z3.limit
    assert Solver().impossible(contradiction)
    assert spent.solve(contradiction) is NoModel.UNKNOWN
    assert search.search([less(x, y), less(y * 3, x * 2 + 2)], Budget(0), {}) is NoModel.UNKNOWN


def without_negative_divisors(atom, right=lemmas.definition):
    return all_of([right(atom), at_least(atom.args[1])]) if atom.kind == "remainder" else right(atom)


def products_off_by_one(facts, monomials, right=lemmas.product_lemmas):
    return ((term if is_equality else term - 1, is_equality) for term, is_equality in right(facts, monomials))


FAULTS = {
    "a range that is too narrow": (ranges, "mul", lambda a, b: tuple(sorted((a[0] * b[0], a[1] * b[1])))),
    "a false definition": (search, "definition", without_negative_divisors),
    "a false lemma": (search, "product_lemmas", products_off_by_one),
    "a wrap that is dropped": (solver, "_fits", lambda atom: TRUE),
    "a model that is not checked": (search, "verified", lambda values, formulas: Model(values)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_brute_force_finds_a_planted_fault(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError):
        for seed in SEEDS:
            list(against_brute_force(seed, "search"))


def test_the_linear_systems_find_a_planted_fault(monkeypatch):
    def too_strong(a, a_times, b, b_times, right=linear._combined):
        row = right(a, a_times, b, b_times)
        return row | {0: row.get(0, 0) - (a_times - 1) * b_times} if a_times > 1 else row

    monkeypatch.setattr(linear, "_combined", too_strong)
    with pytest.raises(AssertionError):
        test_linear_systems_agree_with_brute_force()


@pytest.mark.parametrize("trial", [against_z3, with_a_known_solution])
def test_large_ranges_find_a_planted_fault(trial, monkeypatch):
    monkeypatch.setattr(*FAULTS["a false lemma"])
    with pytest.raises(AssertionError):
        list(map(trial, SEEDS))
