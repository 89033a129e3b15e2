"""Reverse mode for reductions and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import EXTREMES, operator_names
from lanewise.ir.arrays.derivatives.code import Code, inline
from lanewise.ir.arrays.derivatives.nodes import Slot, slots_of
from lanewise.ir.arrays.derivatives.reverse import Reverse
from lanewise.ir.arrays.derivatives.terms import everywhere
from lanewise.ir.types import Scalar, f32, f64, i64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of

Seeds = dict[int, Callable[[Operand], Operand]]
"""For each active scalar of a total: the adjoint that the result gives to the running total at an index."""


def back_fold(code: Reverse, op: a.Reduce | a.Scan) -> None:
    adjoints = {op.results.index(slot.value): adjoint for slot, adjoint in code.take_all(op.results).items()}
    names, last = operator_names(op), code.prim("sub", op.length, 1)

    def seed(k: int, i: Operand) -> Operand:
        if k not in adjoints:
            return constant(op.identity[k].type, 0)
        if isinstance(op, a.Reduce):
            return code.prim("select", code.prim("eq", i, last), adjoints[k], 0.0)
        if op.is_exclusive:
            return code.where(code.prim("lt", i, last), lambda: code.read(adjoints[k], [code.prim("add", i, 1)]))
        return code.read(adjoints[k], [i])

    for k in list(adjoints):
        slot = slots_of(op.arrays[k])[0]
        if isinstance(op, a.Reduce) and names[k] in EXTREMES:
            _back_extreme(code, op, k, adjoints.pop(k))
        elif isinstance(op, a.Reduce) and names[k] == "add":
            code.give(slot, everywhere(code, [op.length], lambda _, k=k: adjoints.pop(k)))  # type: ignore[misc]
        elif names[k] == "add":
            (backwards,) = code.map(op.length, lambda i, k=k: [seed(k, code.prim("sub", last, i))])  # type: ignore[misc]
            sums, operator = Value(backwards.type), code.operator("add", slot.scalar)
            code.add(a.Scan(op.span, (sums,), op.length, (backwards,), (constant(slot.scalar, 0),), *operator))
            code.give(slot, _reversed(code, sums, op.length))
            del adjoints[k]
    if adjoints:
        moving = [k for k in range(len(op.arrays)) if op.params[k] in code.active and (k in adjoints or not names[k])]
        _back_any(code, op, {k: partial(seed, k) for k in moving})


def _reversed(code: Code, vector: Operand, length: Operand) -> Operand:
    return code.map(length, lambda i: [code.read(vector, [code.prim("sub", code.prim("sub", length, 1), i)])])[0]


def _back_extreme(code: Reverse, op: a.Reduce, k: int, adjoint: Operand) -> None:
    """The first of the elements that equal the result gets the adjoint. The identity comes before them all."""
    best, nowhere = op.results[k], Constant(i64, i64.highest)

    def wins(value: Operand) -> Operand:
        are_nans = code.prim("and", code.prim("ne", value, value), code.prim("ne", best, best))
        return code.prim("or", code.prim("eq", value, best), are_nans)

    (places,) = code.map(op.length, lambda i: [code.prim("select", wins(code.read(op.arrays[k], [i])), i, nowhere)])
    first = code.prim("select", wins(op.identity[k]), -1, code.reduce("min", nowhere, places))

    def share(index: Operand) -> Operand:
        return code.prim("select", code.prim("eq", index, first), adjoint, 0.0)

    code.give(Slot(op.identity[k]), share(Constant(i64, -1)))
    code.give(slots_of(op.arrays[k])[0], everywhere(code, [op.length], lambda at: share(at[0])))


def _back_any(code: Reverse, op: a.Reduce | a.Scan, seeds: Seeds) -> None:
    """Treats the fold as the loop `total = op(total, x[i])`.

    The adjoints of the running totals obey a linear recurrence, backwards, which is a scan of affine maps. With those,
    each step is an element of a map.
    """
    length, yielded = op.length, operands_of(op.body.exit)
    before = tuple(a.new_array(start.type, [length]) for start in op.identity)
    scan = a.Scan(op.span, before, length, op.arrays, op.identity, op.params, op.body, op.commutes, is_exclusive=True)
    code.add(scan)
    scalar = f64 if any(op.identity[k].type is f64 for k in seeds) else f32
    last = code.prim("sub", length, 1)

    def arguments(i: Operand) -> list[object]:
        return [code.read_as(*pair, i) for pair in zip(op.params, (*before, *op.arrays), strict=True)]

    def column(i: Operand, k: int) -> Sequence[Operand]:
        """How scalar `k` of the total after step `i` varies with each scalar of the total before it."""
        with code.body(a.Map) as ops:
            ops += arguments(i)
            code.sweep(op.body.ops, lambda: code.give(Slot(yielded[k]), constant(yielded[k].type, 1)))
            slopes = [code.convert(code.take(Slot(op.params[j])), scalar) for j in seeds]
        return inline(code, code.yielding(ops, slopes), {})

    def affine(position: Operand) -> list[Operand]:
        i = code.prim("sub", last, position)
        # Nothing follows the last step, so its matrix only ever meets zeros.
        following = code.prim("min", code.prim("add", i, 1), last)
        is_last, columns = code.prim("eq", i, last), [column(following, k) for k in seeds]
        matrix = [code.prim("select", is_last, 0.0, each[j]) for j in range(len(seeds)) for each in columns]
        return [*matrix, *(code.convert(seed(i), scalar) for seed in seeds.values())]

    offsets = _recurrence(code, code.map(length, affine), length, len(seeds), scalar)
    index = Value(i64, "i")

    def seed_step() -> None:
        for k, offset in zip(seeds, offsets, strict=True):
            adjoint = code.read(offset, [code.prim("sub", last, index)])
            code.give(Slot(yielded[k]), code.convert(adjoint, yielded[k].type))

    code.back_parallel(index, length, [*arguments(index), *op.body.ops], seed_step)


def _recurrence(code: Code, maps: Sequence[Value], length: Operand, size: int, scalar: Scalar) -> Sequence[Value]:
    """Solves `y[i] = matrix[i] @ y[i - 1] + offset[i]`. `maps` has the matrices' scalars by rows, and the offsets'."""
    first, second = ([Value(scalar) for _ in maps] for _ in range(2))
    square, indices = size * size, range(size)

    def dot(row: int, others: Sequence[Operand]) -> Operand:
        products = (code.prim("mul", second[row * size + k], others[k]) for k in indices)
        return reduce(partial(code.prim, "add"), products)

    with code.nested() as ops:
        matrix = [dot(row, first[column:square:size]) for row in indices for column in indices]
        offset = [code.prim("add", dot(row, first[square:]), second[square + row]) for row in indices]
    identity = [*(float(row == column) for row in indices for column in indices), *[0.0] * size]
    results, starts = tuple(replace(vector) for vector in maps), tuple(constant(scalar, it) for it in identity)
    body = code.yielding(ops, [*matrix, *offset])
    code.add(a.Scan(code.span, results, length, tuple(maps), starts, (*first, *second), body, commutes=False))
    return results[square:]
