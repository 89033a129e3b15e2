"""Runs random programs in the interpreter, and compares every claim of the analysis with what the threads really do.

`LANEWISE_SOUNDNESS_PROGRAMS` asks for a longer run.
"""

import os
import random

import numpy as np
import pytest
from support.snippets import snippet, typed

import lanewise as lw
from lanewise.analysis.uniformity import analyse
from lanewise.checks.collectives import check_collectives
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.ir.nodes import Load
from lanewise.ir.values import Block, Subset, TileGroup, Value
from lanewise.ir.walk import operands_of, walk

PROGRAMS = int(os.environ.get("LANEWISE_SOUNDNESS_PROGRAMS", "40"))
BLOCKS = ["64", "128", "96", "48", "(16, 4)", "(32, 2)", "(8, 4, 2)", "(24, 4)"]
NUMBERS = [0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 16, 31, 32, 32, 32, 33, 48, 63, 64, 96, 128, -1, -32, 255, 2**31 - 32]
LEAVES = "t t i lane lw.warp_idx lw.thread_idx.y lw.block_idx.x n m i64(flag) i64(v) a a b b c c".split()
LEAVES += ["own[0]", "own[1]", "own[2]", "own[a % 3]"]


class Writer(random.Random):
    """Mixes the arithmetic that the analysis knows with every kind of control flow."""

    def number(self, depth):
        if depth <= 0:
            return self.choice(LEAVES) if self.random() < 0.8 else f"i64({self.choice(NUMBERS)})"
        a, b, k = self.number(depth - 1), self.number(depth - self.randint(1, 2)), self.choice(NUMBERS)
        narrow, positive = self.choice(["i32", "u32", "u64"]), abs(k) or 32
        return self.choice(
            [
                f"({a} {self.choice('+-*&|^')} {b})",
                f"({a} {self.choice('++--*&|^')} {k})",
                f"({a} {self.choice(['//', '//', '%'])} {positive})",
                f"({a} {self.choice(['//', '%'])} ({b} % 4 * {k} + {self.choice([1, 32])}))",
                f"({a} {self.choice(['<<', '>>'])} {self.choice([1, 3, 5, 6, 31, 62, f'({b} & 3)', b])})",
                f"({a} - {a} % {positive})",
                f"i64({narrow}({a}) {self.choice(['+', '-', '*', '&', '|', '>>'])} {narrow}({b}))",
                f"i64({narrow}({a}) {self.choice(['+', '//', '%'])} {positive})",
                f"i64({self.choice(['i32', 'u32', 'u8', 'i16'])}({a}))",
                f"{self.choice(['min', 'max'])}({a}, {b})",
                f"({self.choice(['-', '~', 'abs'])}({a}))",
                f"({a} if {self.condition(depth - 1)} else {b})",
                f"i64(x[{a} % n])",
                f"(1 << ({a} & 7))",
                a,
            ]
        )

    def condition(self, depth):
        other = self.choice([self.number(depth - 1), self.choice(NUMBERS)])
        test = f"{self.number(depth)} {self.choice(['<', '<', '<=', '>', '>=', '==', '!='])} {other}"
        if self.random() < 0.2:
            return f"({test} {self.choice(['and', 'or', 'and not'])} {self.condition(depth - 1)})"
        return f"({test})"

    def suite(self, depth, exits, group):
        return [f"    {line}" for _ in range(self.randint(1, 3)) for line in self.statement(depth, exits, group)]

    def statement(self, depth, exits, group):
        name, k, draw = self.choice("abc"), self.choice(NUMBERS), self.random() * (1 if depth else 0.5)
        if draw < 0.1:
            index, value = self.choice(["0", "1", "2", f"{self.number(0)} % 3"]), self.number(self.randint(0, 1))
            if self.random() < 0.3:
                return [f"for r in range({self.randint(2, 3)}):", f"    own[r] = {value} + own[r] % 2"]
            return [f"own[{index}] = {value}"]
        if draw < 0.14 and not self.careful:
            step = self.choice(["{0} + other", "max(other, {0})", "other if other < {0} else {0}", "{0} - other"])
            bits = self.choice(["1 << r", "1 << r", "16 >> r", "r + 1", f"{self.number(0)} & 7"])
            lines = [f"other = {group}.shuffle_xor({name}, {bits})", f"{name} = {step.format(name)}"]
            return [f"for r in range({self.randint(1, 5)}):", *(f"    {line}" for line in lines)]
        if draw < 0.25:
            return [f"{name} = {self.number(self.randint(0, 3))}"]
        if draw < 0.33:
            return [f"{name} {self.choice(['+=', '-=', '*=', '//='])} {k or 2}"]
        if draw < 0.41:
            source = self.number(1)
            call = self.choice(["reduce_max({})", "ballot({} > 3).count()", "shuffle({}, {})", "shuffle_xor({}, {})"])
            whom = self.choice([group, group, "lw.active_lanes()"])
            if self.random() < 0.3 and not self.careful:
                call = self.choice(["reduce_sum", "inclusive_sum"])
                return [f"{name} = i64({group}.{call}(x[({source} + lane) % n]))"]
            if self.careful:
                call = self.choice(["reduce_max({})", "ballot({} > 3).count()", "match_any({} % 3).first()"])
                whom = "lw.active_lanes()"
            return [f"{name} = i64({whom}.{call.format(self.number(1), source)})"]
        if draw < 0.5:
            return [f"if {self.condition(1)}:", f"    {self.choice(exits)}"] if exits else ["pass"]
        if draw < 0.7:
            otherwise = ["else:", *self.suite(depth - 1, exits, group)] * (self.random() < 0.5)
            return [f"if {self.condition(2)}:", *self.suite(depth - 1, exits, group), *otherwise]
        if draw < 0.92:
            body, iterations = self.suite(depth - 1, [*exits[:1], "break", "continue"][-3:], group), f"turns{depth}"
            bound = [f"    {iterations} += 1", f"    if {iterations} > 5:", "        break"]
            if draw < 0.8:
                return [f"{iterations} = 0", f"while {self.condition(1)}:", *bound, *body]
            step = self.choice([k or 32, f"{self.number(0)} | 1"])
            head = f"for j{depth} in range({self.number(1)}, {self.number(1)}, {step}):"
            return [f"{iterations} = 0", head, *bound, f"    {name} = j{depth}", *body]
        if self.careful:
            return ["a + b + c"]
        yes, no = f"yes{depth}", f"no{depth}"
        sides = [f"if {yes}:", *self.suite(depth - 1, [], yes), "else:", *self.suite(depth - 1, [], no)]
        return [f"with {group}.diverged({self.condition(1)}) as ({yes}, {no}):", *(f"    {line}" for line in sides)]

    def program(self):
        # The sanitizer stops a program at its first fault, so half of them are written to have none.
        self.careful = self.random() < 0.5
        group = self.choice(["warp", "warp.tile(8)", "warp.tile(16)"])
        lines = ["own = lw.local(i64, 3)"]
        lines += [f"{name} = {self.choice(LEAVES[:11] + ['i64(64)'] * 3)}" for name in "abc"]
        lines += [line for _ in range(4) for line in self.statement(3, ["return"], group)]
        settings = f"block={self.choice(BLOCKS)}, grid=2, requires=[n >= 1, n % {self.choice([1, 8, 32])} == 0]"
        return "\n".join([*lines, "a + b + c + own[0] + own[1]"]), settings


def agree(classes, values):
    _, first, inverse = np.unique(classes, return_index=True, return_inverse=True)
    return (values == values[first[inverse]]).all()


def audit_value(fact, values, threads, scalar):
    assert agree(fact.same.partition.labels[threads], values), "same"
    if scalar.is_integer:
        bases = (values.astype(np.uint64) - fact.table.values[threads].view(np.uint64)).astype(scalar.dtype)
        assert agree(fact.base_same.partition.labels[threads], bases), "same base"
        for base in set(bases.tolist()):
            assert fact.low <= base <= fact.high and (not fact.step or (base - fact.low) % fact.step == 0), "bounds"
            assert not fact.power or base & (base - 1) == 0, "power"
    elif not fact.step:
        assert (values == fact.low + fact.table.values[threads]).all(), "known"


def audit(facts, op, slots, state, mask):
    threads, everyone = mask.nonzero()[0], np.arange(len(mask))
    assert not facts.threads.where(mask) & ~facts.point(op).threads, "a thread that surely does not get here"
    if not mask.all():
        for group, width in ((Block(), len(mask)), *((TileGroup(width), width) for width in (32, 16, 8, 2))):
            assert not facts.together(op, group) or agree(everyone // width, mask), f"together over {group}"
    group = getattr(op, "group", None)
    for operand in (each for each in operands_of(op) if isinstance(each, Value)):
        values = state.gather(slots(operand), threads)
        audit_value(facts.fact(operand, op), values, threads, operand.type)
        if isinstance(group, Subset) and facts.same(operand, group, op):
            assert agree(threads // group.width, values), "same over a half"


@pytest.mark.parametrize("first_seed", range(0, PROGRAMS, 20))
def test_every_claim_holds_in_every_thread(first_seed, monkeypatch):
    unaudited, audited = Interpreter.step, []

    def step(interpreter, op):
        run = unaudited(interpreter, op)

        def checked(state, mask):
            try:
                audit(facts, op, interpreter.slots, state, mask)
            except AssertionError as error:
                pytest.fail(f"seed {seed}, {settings}: {error}, at {op.span.line}: {op.span.text}\n{''.join(lines)}")
            audited.append(op)
            return run(state, mask)

        return checked if run else None

    monkeypatch.setattr(Interpreter, "step", step)
    monkeypatch.setattr(Compilation, "report", lambda self: Report())
    data = np.random.default_rng(first_seed)
    for seed in range(first_seed, first_seed + 20):
        body, settings = Writer(seed).program()
        kernel, lines = snippet(body, settings)
        facts, refusals = analyse(typed(kernel)), check_collectives(typed(kernel))
        for size, flag, reach in ((96, 1, 70), (32, -(2**31), 2**31)):
            try:
                with lw.target("debug"):
                    kernel(data.integers(-reach, reach, size, np.int32), np.zeros(size, np.int32), flag, size // 48)
            except lw.KernelError as error:
                assert error.code == "division-by-zero" or refusals, f"seed {seed}:\n{error}\n{''.join(lines)}"
    assert len(audited) > 500


def test_no_thread_writes_an_element_that_is_said_to_be_unwritten():
    indices = "0 1 5 n-1 n-2 n//2 m i t i+1 2*i 2*i+1 n-1-i i+m b 65*b 65*b+64 65*b+t 65*b+1+t j j+1".split()
    tests = "True True i>0 i>1 i<n-1 i<n//2 i>m i!=m i<m t<5 t==0 b>0 j<m j!=5".split()
    ranges = ["1", "t,n-1,64", "1,m", "m+1,m+4", "n-2,n-6,-1"]
    draw, unwritten = random.Random(0), 0
    for _ in range(3 * PROGRAMS):
        accesses = [
            (draw.choice(ranges), draw.choice(tests), draw.choice(each))
            for each in (indices, indices[:7] * 2 + indices)
        ]
        body = "b = lw.block_idx.x\n"
        for (bounds, test, index), access in zip(accesses, ("y[{}] = 1", "use(y[{}])"), strict=True):
            body += f"for j in range({bounds}):\n    if {test}:\n        {access.format(index)}\n"
        ir = typed(snippet(body, "block=64, grid=2, requires=[n >= 8]")[0])
        (load,) = (op for op in walk(ir.body) if isinstance(op, Load) and op.place.buffer.name == "y")
        if analyse(ir).memory.writer(load) is None:
            unwritten += 1
            for n, m in ((8, 0), (9, 5), (130, 64), (200, 1)):
                threads = [{"n": n, "m": m, "b": i // 64, "t": i % 64, "i": i} for i in range(128)]
                codes = (
                    compile(f"[{index} for j in range({bounds}) if {test}]", "", "eval")
                    for bounds, test, index in accesses
                )
                written, read = ({k for names in threads for k in eval(code, names)} for code in codes)
                assert not written & read & set(range(n)), body
    assert unwritten > PROGRAMS // 4
