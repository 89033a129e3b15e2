"""The algebra of flat indices, held against brute force on random layouts, both correct and slightly wrong."""

import math
import random
from itertools import product

from support.logic import Problem

from lanewise.logic.budget import Budget, BudgetExhausted
from lanewise.logic.formulas import at_least, equal, less
from lanewise.logic.mixed_radix import digit_equalities
from lanewise.logic.model import Model
from lanewise.logic.polynomial_bounds import PolynomialBounds
from lanewise.logic.terms import ONE, ZERO, number, symbol


def models(*symbols):
    atoms = [each.atom for each in symbols]
    for values in product(*(range(atom.bounds[0], atom.bounds[1] + 1) for atom in atoms)):
        yield Model(dict(zip(atoms, values, strict=True)))


def split(index, radices, way):
    """The digits of `index`, outermost first."""
    digits, rest = [], index
    for at, radix in enumerate(radices):
        below = math.prod(radices[at + 1 :], start=ONE)
        if way == "outside":
            digit, rest = rest // below, rest % below
        elif way == "subtraction":
            digit = rest // below
            rest -= digit * below
        elif way == "whole":
            digit = index // below % radix if at else index // below
        elif way == "remainders":
            digit = index % (below * radix) // below if at else index // below
        else:
            digit = index
            for inner in reversed(radices[at + 1 :]):
                digit //= inner
            digit = digit % radix if at else digit
        digits.append(digit)
    return digits


def joined(digits, radices):
    total = ZERO
    for digit, radix in zip(digits, radices, strict=True):
        total = total * radix + digit
    return total


class Layout:
    """An index is split one way, and its digits are joined again in another order. Often one radix is mistaken."""

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.sizes = a, b = symbol("a", (0, 3)), symbol("b", (0, 3))
        self.pool = [a, b, a, b, a + 1, b - 1, number(2), number(3), (a + 1) // 2]
        self.radices = choose.choices(self.pool, k=3)
        self.way = choose.choice(["outside", "subtraction", "whole", "remainders", "inside"])
        self.order = choose.sample(range(3), 3)
        self.splitting, self.joining = self.mistaken(self.radices), self.mistaken([self.radices[k] for k in self.order])
        self.count = math.prod(self.radices, start=ONE)
        self.limit = self.count + choose.choice([0, 0, 0, 1])
        self.facts = [at_least(radix) for radix in self.radices]

    def mistaken(self, radices):
        return [self.random.choice(self.pool) if self.random.random() < 0.1 else radix for radix in radices]

    def index(self, i):
        digits = split(i, self.splitting, self.way)
        return joined([digits[k] for k in self.order], self.joining)


def test_a_proved_bound_holds_at_every_point():
    proved = 0
    for seed in range(60):
        layout = Layout(seed)
        i = symbol("i", (0, 20))
        facts, slack = [less(i, layout.limit), *layout.facts], layout.count - 1 - layout.index(i)
        points = [model for model in models(i, *layout.sizes) if all(map(model.holds, facts))]
        for goal in (slack, slack - 1, layout.index(i)):
            if PolynomialBounds(facts, Budget(10**5)).is_natural(goal):
                proved += goal is slack
                assert all(model.value(goal) >= 0 for model in points), seed
    assert proved > 20


def test_the_digit_equalities_hold_wherever_the_indices_are_equal():
    decided = 0
    for seed in range(40):
        layout = Layout(seed)
        i, j = symbol("i", (0, 8)), symbol("j", (0, 8))
        zero = layout.index(i) - layout.index(j)
        facts = [less(i, layout.limit), less(j, layout.limit), *layout.facts]
        digits = digit_equalities([zero], PolynomialBounds(facts, Budget(10**5)))
        decided += equal(i, j) in map(equal, digits)
        for model in models(i, j, *layout.sizes):
            if all(map(model.holds, facts)) and model.value(zero) == 0:
                assert not any(map(model.value, digits)), seed
    assert decided > 8


def test_on_arbitrary_terms_every_bound_and_equality_is_true():
    for problem in map(Problem, range(150)):
        a, b, c, d = (problem.built(problem.term(depth)) for depth in (2, 1, 1, 2))
        facts = [at_least(b), less(c, d)]
        try:
            bounds = PolynomialBounds(facts, Budget(2000))
            found = [bound for bound, _ in zip(bounds.lower_bounds(a, 0), range(20), strict=False)]
            digits = digit_equalities([a - d], bounds)
        except BudgetExhausted:
            continue
        for model in models(*(each for each in problem.symbols.values() if each.atoms)):
            if all(map(model.holds, facts)):
                assert all(model.value(fact) >= 0 for fact in bounds.facts)
                assert all(scale * model.value(a) >= model.value(bound) for scale, bound in found)
                assert model.value(a - d) or not any(map(model.value, digits))


def test_long_division_adds_up_and_finds_every_factor():
    for problem in map(Problem, range(200)):
        a, b = (problem.built(problem.term(2)) for _ in range(2))
        if b.items:
            quotient, rest = a.divided(b)
            assert quotient * b + rest == a
            assert (a * b).divided(b) == (a, ZERO)
