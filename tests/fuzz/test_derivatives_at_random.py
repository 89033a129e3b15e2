"""Random programs, whose derivatives must agree with finite differences and with each other."""

import os
import random

import pytest
from support.derivatives import agrees

import lanewise as lw
from lanewise.cli.loading import imported

SEEDS = range(*map(int, os.environ.get("DERIVATIVE_SEEDS", "12:20").split(":")))
HEADER = """
from operator import add, mul
from support.derivatives import mix
import lanewise as lw
from lanewise import f64

@lw.func
def program(x, a, s, at):
    n, m = a.shape
    y, t, b, r = x, s, a, a[0]
"""
VARIABLES = {"F": ["s", "t"], "V": ["x", "y"], "R": ["r"], "M": ["a", "b"]}
"""By kind: a float, a vector of `n`, a row of `m`, and a matrix. `I` is an index below `n`, and `C` a condition."""
FORMS = {
    "F": [
        "(F + F)", "(F * F)", "lw.sin(F - F)", "(F / (2.0 + lw.cos(F)))", "max(F, F + 0.01)", "(F if C else F)",
        "V[I]", "M[I, I % m]", "lw.sum(V)", "lw.max(R)", "lw.min(M)", "lw.reduce(mul, 1.0, V)", "lw.sum(V[:I])",
        "lw.sum(lw.filter(lambda <F>: C, V))", "(V @ V)", "lw.sum(V[I:] ** 2)", "lw.sum(V[1::2])",
    ],
    "V": [
        "(V * V)", "(V + F)", "lw.tanh(V)", "V[::-1]", "V[at]", "lw.rotate(I, V)", "(M @ R)", "M[:, I % m]",
        "lw.map(lambda <F>: F, V)", "lw.map(lambda <I>: F, lw.iota(n))", "lw.map(lambda <R>: F, M)",
        "lw.scan(add, 0.0, V)", "lw.exclusive_scan(mul, 1.0, V)", "V.at[I].set(F)", "V.at[at].add(V)",
        "lw.hist(add, 0.0, n, at, V)", "lw.where(V > 0.013, V, V)", "(V if C else V)", "lw.sum(M, axis=1)",
        "lw.concat(V[2:], V[:2])", "lw.replicate(n, F)", "lw.flatten(M)[:n]", "lw.sort(V)",
    ],
    "R": ["M[I]", "(V @ M)", "(R * F)", "lw.sin(R + R)", "lw.max(M, axis=0)", "lw.map(lambda <F>: F, R)", "R[::-1]"],
    "M": [
        "(M * M)", "(M + R)", "lw.outer(V, R)", "M[at]", "lw.map(lambda <R>: R, M)", "lw.map(lambda <F>: R, V)",
        "M.at[I].set(R)", "lw.unflatten(lw.flatten(M.T), n, m)", "M[::-1, ::-1]", "(M if C else M)",
    ],
    "I": ["at[I]", "((I + 2) % n)", "(n - 1 - I)", "(I // 2)"],
    "C": ["(F > 0.017)", "(I > 2)"],
}  # fmt: skip


class Writer:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def expression(self, kind, scope, depth):
        if kind != "C" and (depth <= 0 or self.random.random() < 0.15):
            return self.random.choice([*scope[kind], *scope[kind][-1:] * 2])
        text, form, inner = "", self.random.choice(FORMS[kind]), scope
        for at, letter in enumerate(form):
            if letter in FORMS and form[at - 1] == "<":
                inner = scope | {letter: [*scope[letter], name := self.fresh()]}
                text += name
            elif letter in FORMS:
                # What follows a lambda's body is outside it.
                text += self.expression(letter, inner, depth - 1)
                inner = scope
            elif letter not in "<>" or form[at - 1] == " " == form[at + 1]:
                text += letter
        return text

    def statements(self, scope, depth, in_loop):
        for _ in range(self.random.randint(2, 3)):
            choice = self.random.random()
            if depth and choice < 0.4:
                name = self.fresh()
                heads = [
                    f"if {self.expression('C', scope, 2)}:",
                    f"for {name} in range(1, n, 2):",
                    f"while {name} < 3:",
                ]
                kind = self.random.randrange(3)
                yield from [f"{name} = 0", heads[2], f"    {name} += 1"] if kind == 2 else [heads[kind]]
                inner = scope | {"I": [*scope["I"], name]} if kind else scope
                yield from (f"    {line}" for line in self.statements(inner, depth - 1, in_loop or kind > 0))
            elif choice < 0.5:
                jump = self.random.choice(["return t * mix(y)", *["break", "continue"] * in_loop])
                yield from (f"if {self.expression('C', scope, 2)}:", f"    {jump}")
            else:
                kind = self.random.choice("FVVRM")
                yield f"{VARIABLES[kind][-1]} = lw.sin({self.expression(kind, scope, 3)})"


def source(seed):
    lines = [
        *Writer(seed).statements(VARIABLES | {"I": ["1", "at[2]"]}, 2, False),
        "return t + mix(y) + mix(b) + mix(r)",
    ]
    return HEADER + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, tmp_path):
    (path := tmp_path / f"program_{seed}.py").write_text(source(seed))
    with imported(path) as module, lw.target("cpu" if seed == 12 else "debug"):
        agrees(module.program, seed=seed)
