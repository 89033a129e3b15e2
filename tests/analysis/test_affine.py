"""Affine forms, compared with Python's own arithmetic."""

import math
import random

from lanewise.analysis.affine import ONE, ZERO, Affine, AffineAnalysis
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.evaluate import fold
from lanewise.ir.types import i32, i64, u32, u64
from lanewise.ir.values import Value, constant

SPAN = Span("test.py", 1, 0, 1, 1)


def test_spellings_of_one_index_are_equal():
    b, (r, j, size) = Builder(SPAN), (Value(i64) for _ in range(3))
    plain = b.prim("add", b.prim("mul", b.prim("add", r, 1), size), b.prim("shl", j, 1))
    spread = b.prim("sub", b.prim("add", b.prim("add", size, j), b.prim("mul", size, r)), b.prim("neg", j))
    affine = AffineAnalysis(b.ops)
    assert affine.of_index(plain) == affine.of_index(spread) == Affine.of(size) * (Affine.of(r) + 1) + Affine.of(j) * 2
    assert affine.of(plain) == Affine.of(plain)


def test_the_step_of_a_flat_index():
    b, (r, j, size) = Builder(SPAN), (Value(i64) for _ in range(3))
    index = b.prim("add", b.prim("mul", r, size), b.prim("floordiv", j, 2))
    square = b.prim("mul", r, r)
    affine = AffineAnalysis(b.ops)
    assert affine.step(index, {r: Affine.of(3)}) == Affine.of(size) * 3
    assert affine.step(index, {j: ZERO}) == ZERO
    assert affine.step(index, {j: ONE}) is affine.step(index, {r: None}) is affine.step(square, {r: ONE}) is None


def test_a_grids_stride_is_positive_only_if_it_cannot_wrap():
    b, blocks = Builder(SPAN), Value(i64)
    b.add(n.Coordinate(SPAN, blocks, "grid_dim", 0))
    stride, less = b.prim("mul", blocks, 256), b.prim("sub", blocks, 1)
    assert not AffineAnalysis(b.ops).is_positive(stride)
    assert [AffineAnalysis(b.ops, {stride, less}).is_positive(each) for each in (stride, less)] == [True, False]


def test_random_expressions_keep_their_values():
    rng, types = random.Random(0), (i32, u32, i64, u64)
    for _ in range(100):
        known = {Value(t): constant(t, rng.choice([3, -1, rng.getrandbits(64)])) for t in types}
        b, exact = Builder(SPAN), set()
        for _ in range(12):
            first, name = rng.choice([*known]), rng.choice(["add", "sub", "mul", "shl", "convert", "xor"])
            others = [value for value in known if value.type is first.type]
            args = (first,) if name == "convert" else (first, rng.choice([*others, constant(first.type, 3)]))
            result = Value(rng.choice(types) if name == "convert" else first.type)
            b.add(n.Prim(SPAN, result, name, args))
            known[result] = fold(name, [known.get(arg, arg) for arg in args], result.type)
            x, y = (known.get(arg, arg).value for arg in (args[0], args[-1]))
            if {"add": x + y, "sub": x - y, "mul": x * y, "convert": x}.get(name) == known[result].value:
                exact.add(result)
        affine = AffineAnalysis(b.ops, exact)
        for value, expected in known.items():
            whole, wrapped = (
                sum(factor * math.prod(known[atom].value for atom in atoms) for atoms, factor in form.terms.items())
                for form in (affine.of(value), affine.of_index(value))
            )
            assert whole == constant(value.type, wrapped).value == expected.value
