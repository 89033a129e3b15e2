"""Random scalar programs that mix literals, booleans, integers and floats through branches, loops and helpers.

CPython can run each as it stands. Integers are kept from wrapping, and what has met an f32 is kept apart from the other
floats, so each result has a known precision: exact, that of an f64, or that of an f32.
"""

import random
from typing import NamedTuple

HEAD = """import math

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64

n = lw.size("n")
TENTH, MILLION = 0.1, 1_000_000
"""
TAIL = """
@lw.kernel(block=32, threads=n)
def kernel(
    a: Array[i32, n], b: Array[i64, n], x: Array[f32, n], y: Array[f64, n],
    whole: Out[i64, 2, n], double: Out[f64, 3, n], single: Out[f32, 2, n],
) -> None:
    i = lw.global_idx.x
    if i < n:
        whole[0, i], whole[1, i], double[0, i], double[1, i], double[2, i], single[0, i], single[1, i] = program(
            i, a[i], b[i], x[i], y[i]
        )


@lw.parallel
def mapped(a: Array[i32, n], b: Array[i64, n], x: Array[f32, n], y: Array[f64, n]):
    return lw.map(program, lw.iota(n), a, b, x, y)
"""
LARGEST_A, LARGEST_B, THREADS = 1000, 2**60, 32
_LITERALS = ("0.1", "0.3", "1e-3", "2.5", "TENTH", "math.pi", "(1 / 3)", "0.7")
_VARIABLE_BOUND = 2**61


class Whole(NamedTuple):
    """An integer expression, which is no larger than `bound`. With an i32 in it, it may be computed in 32 bits."""

    text: str
    bound: int
    is_narrow: bool = False


class _Writer:
    """A variable's kind is `whole`, `python` for a Python float, `double` or `single`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.helpers = []
        self.kinds = {}
        self.wholes = []

    def named(self, *kinds):
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def condition(self, depth):
        if depth <= 0 or self.random.random() < 0.5:
            return f"({self.whole(depth - 1).text} % {self.pick((2, 3, 5))} {self.pick(('==', '>'))} 0)"
        # No sum of the literals comes near this threshold, so a last bit does not change the path.
        return f"({self.real(self.pick(('python', 'double')), depth - 1)} {self.pick('<>')} 0.4321987)"

    def whole(self, depth):
        leaves = [*self.wholes, Whole(str(self.random.randint(1, 9)), 9), Whole("MILLION", 10**6)]
        leaves += [Whole(name, _VARIABLE_BOUND) for name in self.named("whole")]
        if depth <= 0:
            return self.pick(leaves)
        a, b, shift = self.whole(depth - 1), self.whole(depth - 1), self.random.randint(0, 45)
        is_narrow, test, other = a.is_narrow or b.is_narrow, self.condition(depth - 1), self.condition(depth - 2)
        options = [
            Whole(f"({a.text} {self.pick('+-')} {b.text})", a.bound + b.bound, is_narrow),
            Whole(f"({a.text} * {b.text})", a.bound * b.bound, is_narrow),
            Whole(f"({a.text} % 997)", 997, a.is_narrow),
            Whole(f"({a.text} // {self.pick((3, -7))})", a.bound, a.is_narrow),
            Whole(f"{self.pick(('min', 'max'))}({a.text}, {b.text})", max(a.bound, b.bound), is_narrow),
            Whole(f"({a.text} if {test} else {b.text})", max(a.bound, b.bound), is_narrow),
            Whole(f"({test} {self.pick('+-')} {other})", 2),
            Whole(f"({test} << {shift})", 1 << shift),
            Whole(f"({test} * {a.text})", a.bound, a.is_narrow),
            Whole(f"(({test} + {other}) * 1_500_000_000)", 3 * 10**9),
        ]
        return self.pick([each for each in options if each.bound < (2**31 if each.is_narrow else 2**62)])

    def small(self, depth):
        whole = self.whole(depth)
        return whole.text if whole.bound < 100 else f"({whole.text} % 13)"

    def real(self, kind, depth):
        """It stays moderate, so that an absolute tolerance means something."""
        if depth <= 0:
            return self.pick([*self.named("python", kind), *self.named(kind), *self.random.sample(_LITERALS, 3)])
        a, b = self.real(kind, depth - 1), self.real(self.pick((kind, "python")), depth - 1)
        return self.pick(
            [
                lambda: f"({a} {self.pick('+-')} {b})",
                lambda: f"({a} * {b} / (1 + abs({b})))",
                lambda: f"({a} / (abs({b}) + 0.5))",
                lambda: f"({self.small(depth - 1)} / ({self.small(depth - 1)} % 7 + 1))",
                lambda: f"({self.small(depth - 1)} * {self.pick(_LITERALS)} + {a})",
                lambda: f"({self.whole(depth - 1).text} / 2e18 + {a})",
                lambda: f"({self.condition(depth - 1)} * {a})",
                lambda: f"({a} if {self.condition(depth - 1)} else {b})",
                lambda: f"{self.pick(('min', 'max'))}({a}, {b})",
                lambda: f"math.{self.pick(('sin', 'atan', 'tanh'))}({a})",
                lambda: f"math.sqrt({self.small(depth - 1)} % 11 + 0.5)",
                lambda: f"{self.helper(kind)}({a}, {self.whole(depth - 1).text} % 9)",
            ]
        )()

    def helper(self, kind):
        outer = self.kinds, self.wholes
        self.kinds, self.wholes = {"v": kind}, [Whole("k", 9, is_narrow=True)]
        lines = [
            f"if {self.condition(0)}:",
            f"    return {self.pick(_LITERALS)}",
            f"return {self.real(kind, self.pick((0, 0, 1)))}",
        ]
        self.kinds, self.wholes = outer
        self.helpers.append(_function(f"helper_{len(self.helpers)}(v, k)", lines))
        return f"helper_{len(self.helpers) - 1}"

    def assignment(self, name, may_change):
        """`v` may go from an integer to a Python float and back, where `may_change` allows that."""
        if name == "v" and may_change:
            kind = self.pick(("whole", "python"))
        else:
            kind = self.kinds[name]
        if kind == "whole":
            whole = self.whole(2)
            # A variable of both widths would be i64 throughout, which is one of the listed differences.
            text = f"i64({whole.text})" if whole.is_narrow else whole.text
            text = text if whole.bound <= _VARIABLE_BOUND else f"{text} % 1009"
        elif name != "v" and self.random.random() < 0.5:
            text = f"{name} * 0.9 + {self.real(kind, 2)}"
        else:
            text = self.real(kind, 2)
        self.kinds[name] = kind
        return [f"{name} = {text}"]

    def statement(self, depth, may_change):
        form = self.pick(("assign", "assign", "if", "for", "while", "count")) if depth else "assign"
        if form == "count":
            return [f"count += {self.condition(1)}"]
        if form == "assign":
            return self.assignment(self.pick(("v", "v", "m", "p", "q", "d", "s")), may_change)
        if form == "if":
            test, before, lines = self.condition(1), self.kinds["v"], []
            for head in (f"if {test}:", "else:"):
                self.kinds["v"] = before
                lines += [head, *self.block(depth - 1, may_change=False)]
            return lines + self.join(may_change)
        index, outer = f"j{depth}", self.wholes
        self.wholes = [*outer, Whole(index, 6)]
        body = self.block(depth - 1, may_change=False)
        self.wholes = outer
        if form == "for":
            return [f"for {index} in range({self.small(0)} % 6):", *body]
        return [f"{index} = 0", f"while {index} < 3:", *body, f"    {index} += 1"]

    def join(self, may_change):
        """Makes `v` a float on only some paths, by a branch or by a loop."""
        if not may_change or self.kinds["v"] != "whole":
            return []
        head = self.pick((f"if {self.condition(0)}:", f"for _ in range({self.small(0)} % 3):"))
        self.kinds["v"] = "python"
        return ["v = v % 10", head, f"    v = v / 3 + {self.pick(_LITERALS)}"]

    def block(self, depth, may_change):
        count = self.random.randint(1, 3)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, may_change)]

    def program(self):
        self.wholes = [Whole("i", THREADS), Whole("a", LARGEST_A, is_narrow=True), Whole("b", LARGEST_B)]
        self.wholes.append(Whole("count", 10**4))
        self.kinds = {"x": "single", "y": "double", "v": "whole", "m": "whole", "p": "python", "q": "python"}
        self.kinds |= {"d": "double", "s": "single"}
        lines = [
            "v, m, count = b, 1, 0",
            f"p, q, d, s = 0.0, 0.2, {self.pick(('0', '0.1'))}, {self.pick(('0', '0.0'))}",
        ]
        lines += [line for _ in range(5) for line in self.statement(2, may_change=True)]
        results = [self.whole(2).text, "m + count", self.real("python", 2), "p + q", f"d + {self.real('double', 1)}"]
        results += [f"s + x * {self.real('python', 2)}", f"f32({self.real('python', 1)})"]
        return _function("program(i, a, b, x, y)", [*lines, f"return {', '.join(results)}"])


def _function(head, lines):
    return f"\n@lw.func\ndef {head}:\n" + "".join(f"    {line}\n" for line in lines)


def random_program(seed):
    writer = _Writer(seed)
    program = writer.program()
    return HEAD + "".join(writer.helpers) + program + TAIL
