"""Polynomials over sizes, against Python's integers."""

import operator
import os
import random

import pytest
from support.logic import RING, meaning, on_integers

from lanewise.logic.poly import Poly

SEEDS = range(int(os.environ.get("LANEWISE_LOGIC_SEEDS", 300)))
ON_POLYS = RING | {"number": Poly.of, "//": operator.floordiv, "%": operator.mod}
SIZES = {name: Poly.of(name) for name in "nm"}
POINTS = [{"n": n, "m": m} for n in (0, 1, 2, 5, 12, 2**40 + 3) for m in (0, 1, 3, 8)]


def random_tree(source, depth):
    if depth == 0:
        return source.choice(["n", "m", source.randint(-6, 12)])
    return (
        source.choice([*RING, "//", "%"]),
        random_tree(source, depth - 1),
        random_tree(source, source.randrange(depth)),
    )


def value(tree, point):
    return meaning(tree, on_integers(None) | {"%": lambda a, b: a % b if b else a}, point)


def test_normalising_printing_and_substituting_keep_the_value():
    for seed in SEEDS:
        source = random.Random(seed)
        tree, replacement = random_tree(source, 4), random_tree(source, 2)
        poly = meaning(tree, ON_POLYS, SIZES)
        substituted, line = poly.substitute({"n": meaning(replacement, ON_POLYS, SIZES)}), poly.linear_in("n")
        for point in POINTS:
            expected = value(tree, point)
            assert poly.evaluate(point) == poly.substitute(point).constant == expected, (tree, point)
            assert substituted.evaluate(point) == value(tree, point | {"n": value(replacement, point)}), seed
            if line:
                slope, rest = (part.evaluate({"m": point["m"]}) for part in line)
                assert slope * point["n"] + rest == expected, (tree, point)
            try:
                assert eval(str(poly), dict(point)) == expected, (tree, point)
            except ZeroDivisionError:
                continue


def test_equal_sizes_compare_equal():
    n, m = SIZES.values()
    assert (n + m) * (n - m) == n * n - m * m
    assert (n * 4 + 7) // 2 == n * 2 + 3
    assert n // 3 * 3 + n % 3 == n
    assert (n * 8).cdiv(4) == n * 2
    assert n // 2 * 2 != n


def test_a_planted_fault_is_found(monkeypatch):
    right = Poly._scaled_down
    monkeypatch.setattr(Poly, "_scaled_down", lambda self, divisor: -right(-self, divisor))
    with pytest.raises(AssertionError):
        test_normalising_printing_and_substituting_keep_the_value()
