"""The lemmas about products are true at every point of small ranges. Random problems seldom depend on their edges."""

from itertools import product

import pytest

from lanewise.logic import lemmas
from lanewise.logic.formulas import at_least, equal, less
from lanewise.logic.model import Model
from lanewise.logic.terms import symbol

a, b, c = (symbol(name, (-3, 4)) for name in "abc")


def models(m):
    atoms = [each.atom for each in (a, b, c, m)]
    for values in product(*(range(atom.bounds[0], atom.bounds[1] + 1) for atom in atoms)):
        yield Model(dict(zip(atoms, values, strict=True)))


@pytest.fixture(params=[(0, 3), (1, 3), (-2, 2)])
def m(request):
    return symbol("m", request.param)


@pytest.mark.parametrize("rows", [a - b, a * 2 - b * 2, a * 2 - b * 2 + 1, a * 3 - 3, a * c - b])
def test_the_row_major_split_follows_from_its_equality(rows, m):
    equality = equal(rows * m + c)
    split = lemmas.row_major_split(equality)
    assert split.kind == "any" or m.bounds[0] < 0
    assert all(model.holds(split) for model in models(m) if model.holds(equality))


def test_the_quotient_split_always_holds(m):
    split = lemmas.quotient_split((a % m).atom, ((b + c) % m).atom)
    assert split.kind == "any" and all(model.holds(split) for model in models(m))


def test_product_lemmas_follow_from_their_facts(m):
    facts = [less(a, b), at_least(a * 2, -3), equal(a + b, c)]
    monomials = [monomial for term in (a * m, b * m, c * m, a * b * m) for monomial in term.items]
    found = list(lemmas.product_lemmas(facts, monomials))
    assert {is_equality for _, is_equality in found} == {True, m.bounds[0] < 0}
    for model in models(m):
        if all(map(model.holds, facts)):
            assert all(model.value(term) == 0 if is_equality else model.value(term) >= 0 for term, is_equality in found)
