"""Each operation on ranges, against every pair of values in every pair of small ranges."""

import operator
from itertools import combinations_with_replacement, product

import pytest

from lanewise.logic import ranges

RANGES = list(combinations_with_replacement((-9, -4, -3, -1, 0, 1, 2, 3, 4, 8), 2))
AMOUNTS = list(combinations_with_replacement(range(5), 2))
BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
}
TIGHT = ("add", "sub", "mul", "floordiv", "shl", "shr")


def values(bounds):
    return range(bounds[0], bounds[1] + 1)


@pytest.mark.parametrize("name", BINARY)
def test_the_result_holds_every_value(name):
    for a, b in product(RANGES, AMOUNTS if name in ("shl", "shr") else RANGES):
        results = [BINARY[name](x, y) for x in values(a) for y in values(b)]
        low, high = getattr(ranges, name)(a, b)
        assert low <= min(results) and max(results) <= high, (a, b)
        assert name not in TIGHT or (low, high) == (min(results), max(results)), (a, b)


def test_operations_on_one_range():
    for a in RANGES:
        magnitudes = [abs(x) for x in values(a)]
        assert set(values(ranges.neg(a))) == {-x for x in values(a)}
        assert ranges.absolute(a) == (min(magnitudes), max(magnitudes))
        assert ranges.magnitude(a) == max(magnitudes)


def test_a_counter_stays_in_its_range():
    ends = [(-3, -1), (-2, 2), (0, 0), (0, 3), (2, 7), (5, 5)]
    for start, stop, step in product(ends, ends, [(1, 1), (3, 3), (-2, -2), (0, 2), (-2, 0), (-1, 2)]):
        ranges_of_items = (range(*each) for each in product(*map(values, (start, stop, step))) if each[2])
        low, high = ranges.of_counter(start, stop, step)
        assert low <= high and all(low <= item <= high for items in ranges_of_items for item in items)


def test_ranges_as_sets():
    for a, b in product(RANGES, repeat=2):
        left, right = set(values(a)), set(values(b))
        assert ranges.hull(a, b) == (min(left | right), max(left | right))
        assert set(values(ranges.intersect(a, b))) == (left & right or left)
        assert ranges.within(a, b) == (left <= right)
