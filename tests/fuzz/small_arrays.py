"""Random programs on small arrays, with views, second names and overlapping assignments, against NumPy."""

import random
import textwrap
from contextlib import nullcontext

from support import small_arrays
from support.cuda.target import cuda_target

import lanewise as lw
from fuzz.trials import Outcome, crashed

_VECTORS, _MATRICES = ("a", "b", "c"), ("p", "q")
_START = ["a, b, c = v + 1, w[3:].copy(), [1.0, 2.0, 3.0]", "p, q = m.copy(), lw.eye(3)"]
_ALIASING = ("which has changed since", "on some paths and not on others")
"""The only refusals that such a program may get."""


class _Program:
    """Every number stays whole and small, so the results are exact."""

    def __init__(self, seed):
        self.random, self.counters = random.Random(seed), []
        self.shares = self.random.choice([0.1, 0.3, 0.6])
        """How often a name is given an array that has another."""

    def one_of(self, *makers):
        chosen = self.random.choice(makers)
        return chosen() if callable(chosen) else chosen

    def index(self):
        return self.one_of("0", "1", "-1", "j", "2 - j", *self.counters, *self.counters)

    def matrix_place(self):
        return self.one_of(*_MATRICES, *_MATRICES, "m") + self.one_of("", "", "", ".T", "[::-1]", "[:, ::-1]")

    def vector_place(self):
        return self.one_of(
            *_VECTORS,
            lambda: self.one_of(*_VECTORS) + "[::-1]",
            lambda: self.one_of("v", "w[:3]", "w[2:5]", "w[::2]", "w[j : j + 3]"),
            lambda: f"{self.matrix_place()}[{self.index()}]",
            lambda: f"{self.matrix_place()}[:, {self.index()}]",
        )

    def number(self):
        return self.one_of(
            "2",
            "j",
            lambda: f"{self.vector_place()}[{self.index()}]",
            lambda: f"{self.matrix_place()}[{self.index()}, {self.index()}]",
            lambda: f"lw.{self.one_of('sum', 'min', 'max')}({self.vector_place()}) % 5",
        )

    def condition(self):
        return self.one_of("j == 0", "j > 0", "i % 2 == 0", lambda: f"{self.vector_place()}[{self.index()}] > 1")

    def new_vector(self):
        v, m = self.vector_place, self.matrix_place
        return self.one_of(
            lambda: f"({v()} {self.one_of('+', '-', '*')} {self.one_of(v, self.number)}) % 7",
            lambda: f"({self.one_of(f'{m()} @ {v()}', f'{v()} @ {m()}', f'lw.cross({v()}, {v()})')}) % 7",
            lambda: f"[{self.number()}, {self.number()}, 1.0]",
            lambda: f"lw.where({v()} > {self.number()}, {v()}, -{v()})",
            lambda: f"lw.max({m()}, axis={self.one_of('0', '1')})",
            lambda: f"{v()}.copy()",
        )

    def new_matrix(self):
        v, m = self.vector_place, self.matrix_place
        return self.one_of(
            lambda: f"({m()} {self.one_of('+', '*', '@')} {m()}) % 7",
            lambda: f"({m()} - {v()}{self.one_of('', '[:, None]')}) % 7",
            lambda: f"[{v()}, {v()}, {v()}]",
        )

    def value(self, place, new):
        if self.random.random() > self.shares:
            return new()
        return self.one_of(
            place,
            place,
            lambda: f"{place()} if {self.condition()} else {self.one_of(place, new)}",
            lambda: f"doubled_if({place()}, {self.condition()})",
        )

    def change(self):
        v, m = self.vector_place, self.matrix_place
        part, other = self.random.sample(["[1:]", "[:2]", "[::2]", "[:0:-1]"], 2)
        same, update = v(), self.one_of("=", "+=", "-=")
        return self.one_of(
            lambda: f"{v()}[{self.index()}] {update} {self.number()}",
            lambda: f"{v()}[:] {update} {self.one_of(v, self.new_vector, self.number)}",
            lambda: f"{same}{part} {update} {same}{other}",
            lambda: f"{m()}[:] {update} {self.one_of(m, v, self.new_matrix)}",
            lambda: f"{self.one_of(*_VECTORS)} -= {self.new_vector()}",
            lambda: f"bump({self.one_of(v, m)}, {self.new_vector()})",
        )

    def block(self, head, depth, in_loop):
        body = self.statements(self.random.randint(1, 3), depth + 1, in_loop)
        return [head, *(f"    {line}" for line in body)]

    def loop(self, depth):
        counter = f"t{depth}"
        if self.random.random() < 0.3:
            lines = self.block(f"while {counter} < j:", depth, in_loop=True)
            return [f"{counter} = 0", lines[0], f"    {counter} += 1", *lines[1:]]
        self.counters.append(f"s{depth}")
        lines = self.block(f"for s{depth} in range({self.one_of('2', 'j', 'j + 1')}):", depth, in_loop=True)
        self.counters.pop()
        return lines

    def statement(self, depth, in_loop):
        kind = self.random.random()
        if depth < 2 and kind < 0.15:
            return self.loop(depth)
        if depth < 3 and kind < 0.3:
            otherwise = self.block("else:", depth, in_loop) if self.random.random() < 0.4 else []
            return [*self.block(f"if {self.condition()}:", depth, in_loop), *otherwise]
        if in_loop and kind < 0.36:
            return [f"if {self.condition()}:", f"    {self.one_of('break', 'continue')}"]
        if kind < 0.65:
            return [self.change()]
        first, second = self.random.sample(_VECTORS, 2)
        return [
            self.one_of(
                lambda: f"{first} = {self.value(self.vector_place, self.new_vector)}",
                lambda: f"{first} = {self.value(self.vector_place, self.new_vector)}",
                lambda: f"{self.one_of(*_MATRICES)} = {self.value(self.matrix_place, self.new_matrix)}",
                f"{first}, {second} = {second}, {first}",
            )
        ]

    def statements(self, count, depth=0, in_loop=False):
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]


def random_program(seed):
    program = _Program(seed)
    lines = [
        *_START,
        *program.statements(program.random.randint(3, 7)),
        "k[:] = i32(a + 3 * b + 5 * c + p @ v + v @ q)",
    ]
    return "\n".join(lines) + "\n"


def try_program(source, targets=("debug", "cpu", "cuda")):
    try:
        expected = small_arrays.in_numpy(source)
    except Exception as error:
        return Outcome(False, "NumPy fails", repr(error))
    kernel = small_arrays.kernel_of(source)
    for target in targets:
        arrays = small_arrays.arguments()
        try:
            with cuda_target() if target == "cuda" else nullcontext(), lw.target(target):
                kernel(*arrays)
        except lw.Error as error:
            found = getattr(error, "diagnostics", [error])
            if all(any(words in each.message for words in _ALIASING) for each in found):
                return Outcome(False, "refused for aliasing", str(error))
            return crashed(error) if error.code == "internal-error" else Outcome(True, error.code, str(error))
        for actual, wanted in zip(arrays, expected, strict=True):
            if (actual != wanted).any():
                return Outcome(True, f"{target} disagrees", textwrap.shorten(f"{actual} is not {wanted}", 400))
    return Outcome(False, "agreed")
