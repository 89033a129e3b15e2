"""Random problems for `lanewise.logic`, with two references that share no code with it.

A problem is a tree of tuples, such as `("<", ("+", "x", 1), "y")`. `meaning` reads one with a table of operations:
Python's integers for brute force, Z3's for large ranges, and lanewise's terms and formulas.
"""

import itertools
import operator
import random

import z3

from lanewise.logic import formulas, terms

NAMES = ("x", "y", "z", "m")
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge, "==": operator.eq}
RING = {"+": operator.add, "-": operator.sub, "*": operator.mul}
FUNCTION_RANGE = (0, 5)


def meaning(tree, operations, values):
    if isinstance(tree, tuple):
        return operations[tree[0]](*(meaning(part, operations, values) for part in tree[1:]))
    return values[tree] if isinstance(tree, str) else operations["number"](tree)


def on_integers(load):
    """`load` gives the unknown function's results."""
    return {
        **RING,
        **COMPARISONS,
        "number": int,
        "//": lambda a, b: a // b if b else 0,
        "%": lambda a, b: a % b if b else 0,
        "wrap": lambda a, low, length: (a - low) % length + low,
        "min": min,
        "max": max,
        "if": lambda condition, a, b: a if condition else b,
        "int": int,
        "load": load,
        "not": operator.not_,
        "and": lambda a, b: a and b,
        "or": lambda a, b: a or b,
    }


def on_terms(function):
    return {
        **RING,
        "<": formulas.less,
        "<=": formulas.at_most,
        ">=": formulas.at_least,
        "==": formulas.equal,
        "number": terms.number,
        "//": operator.floordiv,
        "%": operator.mod,
        "wrap": lambda a, low, length: terms.wrapped(a, (low.constant, low.constant + length.constant - 1)),
        "min": formulas.minimum,
        "max": formulas.maximum,
        "if": formulas.choose,
        "int": formulas.indicator,
        "load": lambda index: terms.apply(function, [index]),
        "not": operator.invert,
        "and": operator.and_,
        "or": operator.or_,
    }


def on_z3(solver):
    function = z3.Function("load", z3.IntSort(), z3.IntSort())

    def quotient(a, b):
        # SMT-LIB's division rounds down only where the divisor is positive.
        return z3.If(b == 0, 0, z3.If(b > 0, a / b, -a / -b))

    def load(index):
        solver.add(FUNCTION_RANGE[0] <= function(index), function(index) <= FUNCTION_RANGE[1])
        return function(index)

    return {
        **RING,
        **COMPARISONS,
        "number": z3.IntVal,
        "//": quotient,
        "%": lambda a, b: z3.If(b == 0, 0, a - b * quotient(a, b)),
        "wrap": lambda a, low, length: (a - low) % length + low,
        "min": lambda a, b: z3.If(a < b, a, b),
        "max": lambda a, b: z3.If(a > b, a, b),
        "if": z3.If,
        "int": lambda condition: z3.If(condition, 1, 0),
        "load": load,
        "not": z3.Not,
        "and": z3.And,
        "or": z3.Or,
    }


class Problem:
    """Four variables with ranges, an unknown function, and random trees over them."""

    def __init__(self, seed, *, large=False):
        self.random, self.large = random.Random(seed), large
        self.ranges = {name: self._range() for name in NAMES}
        self.symbols = {name: terms.symbol(name, self.ranges[name]) for name in NAMES}
        self.function = terms.Function("load", FUNCTION_RANGE, terms.Inexactness.DATA)
        table = [self.random.randint(*FUNCTION_RANGE) for _ in range(11)]
        self.load = lambda index: table[index % len(table)]
        """One of the functions that the unknown one may be."""
        self.made = []

    def _range(self):
        if self.large:
            return self.random.choice([(0, 31), (0, 1023), (1, 2**31 - 1), (0, 2**48 - 1), (-(2**31), 2**31 - 1)])
        low = self.random.choice([0, 0, 0, 1, -1, -3, -5, 6])
        return low, low + self.random.choice([0, 1, 2, 3, 3, 4, 5])

    def number(self):
        return self.random.choice([32, 256, -1000, 2**20, 2**31] * self.large + [-4, -2, -1, 0, 1, 1, 2, 2, 3, 4, 6, 7])

    def term(self, depth):
        """Often one that was made before: only terms with common parts bring the simplifications into play."""
        choice = self.random.choice
        if self.made and self.random.random() < 0.15:
            return choice(self.made)
        if depth == 0:
            return choice([*NAMES, self.number()])
        a, b = self.term(depth - 1), self.term(self.random.randrange(depth))
        match kind := choice(["+", "+", "-", "-", "*", "scale", "row", "//", "%", "wrap", "min", "max", "if", "load"]):
            case "scale":
                tree = "+", ("*", a, self.number()), b
            case "row":
                tree = "+", ("*", choice(NAMES), "m"), b
            case "//" | "%":
                tree = kind, a, choice([self.number(), self.number(), "m", b])
            case "wrap":
                length = choice([2**8, 2**32, 2**64] if self.large else [2, 4, 8, 16])
                tree = kind, a, choice([0, -length // 2]), length
            case "if":
                tree = choice([(kind, self.condition(depth - 1), a, b), ("int", self.condition(depth - 1))])
            case "load":
                tree = kind, a
            case _:
                tree = kind, a, b
        if len(repr(tree)) < 150:
            self.made.append(tree)
        return tree

    def condition(self, depth):
        match kind := self.random.choice([*COMPARISONS, *["not", "and", "or"] * (depth > 0)]):
            case "not":
                return kind, self.condition(depth)
            case "and" | "or":
                return kind, self.condition(depth - 1), self.condition(depth - 1)
        if self.random.random() < 0.4:
            # A bound near a value that the term takes, which the factor need not divide.
            scaled = "*", self.term(depth), self.random.choice([1, 2, 3, -2])
            return kind, scaled, self.value(scaled, self.some_point()) + self.random.randint(-1, 1)
        return kind, self.term(depth), self.term(self.random.randint(0, depth))

    def points(self):
        spreads = (range(low, high + 1) for low, high in self.ranges.values())
        return [dict(zip(NAMES, values, strict=True)) for values in itertools.product(*spreads)]

    def some_point(self):
        def pick(low, high):
            small = min(max(self.random.randint(-9, 31), low), high)
            return self.random.choice([low, high, self.random.randint(low, high), small])

        return {name: pick(*self.ranges[name]) for name in NAMES}

    def value(self, tree, point, load=None):
        return meaning(tree, on_integers(load or self.load), point)

    def built(self, tree):
        return meaning(tree, on_terms(self.function), self.symbols)

    def is_solved_by(self, model, trees):
        """Reads the variables and the function out of the model, and evaluates the trees without it."""
        point = {name: model.value(symbol) for name, symbol in self.symbols.items()}

        def load(index):
            value = model.value(terms.apply(self.function, [terms.number(index)]))
            assert FUNCTION_RANGE[0] <= value <= FUNCTION_RANGE[1]
            return value

        in_range = all(low <= point[name] <= high for name, (low, high) in self.ranges.items())
        return in_range and all(self.value(tree, point, load) for tree in trees)

    def z3_verdict(self, trees):
        solver = z3.SimpleSolver()
        solver.set("rlimit", 200_000)
        solver.set("arith.nl.nra", False)
        variables, operations = {name: z3.Int(name) for name in NAMES}, on_z3(solver)
        for name, (low, high) in self.ranges.items():
            solver.add(low <= variables[name], variables[name] <= high)
        solver.add([meaning(tree, operations, variables) for tree in trees])
        return solver.check()
