"""Rewrites the active filters, racing writes and scans of records with operations that are simpler to differentiate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import Activity
from lanewise.ir.arrays.derivatives.code import AnyOp, Code, Copier, edited, repeatable
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.types import fields_of, i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import walk

_NOBODY = Constant(i64, i64.highest)
_NUMBER = fields_of(i64)[0]


def normal_form(region: n.Region, active: Activity) -> n.Region:
    def change(op: AnyOp) -> list[AnyOp]:
        code = Code(op.span)
        if not isinstance(op, a.Filter | a.Scan | a.Scatter) or not active.slots(op.results):
            return [op]
        _filter(code, op) if isinstance(op, a.Filter) else _scan(code, op) if isinstance(op, a.Scan) else _race(
            code, op
        )
        return code.ops

    return Copier(region.exit.span).region(n.Region(edited(region.ops, change), region.exit))


def _define(code: Code, result: Value, element: Callable[[Operand], list[Operand]]) -> None:
    index = Value(i64, "i")
    with code.nested() as ops:
        yielded = element(index)
    code.add(a.Map(code.span, (result,), shape_of(result)[0], index, code.yielding(ops, yielded)))


def _filter(code: Code, op: a.Filter) -> None:
    """Filters the indices, and gathers."""
    width = len(op.arrays) + 1
    sides = [op.results[start : start + width] for start in range(0, len(op.results), width)]
    kept = [a.new_array(i64, side[:1]) for side in sides]
    results = tuple(value for side, indices in zip(sides, kept, strict=True) for value in (side[0], indices))
    code.add(replace(op, results=results, arrays=code.map(op.length, lambda i: [i])))

    def gathered(array: Operand, indices: Value, i: Operand) -> list[Operand]:
        return code.element(array, code.read(indices, [i]))

    for side, indices in zip(sides, kept, strict=True):
        for result, array in zip(side[1:], op.arrays, strict=True):
            _define(code, result, partial(gathered, array, indices))


def _scan(code: Code, op: a.Scan) -> None:
    """Gives each scalar of a total a vector of its own."""
    totals = tuple(a.new_array(start.type, [op.length]) for start in op.identity)
    if [total.type for total in totals] == [result.type for result in op.results]:
        return code.add(op)
    code.add(replace(op, results=totals))

    def element(result: Value, own: tuple[Value, ...], i: Operand) -> list[Operand]:
        pairs = zip(own, leaves_of(a.type_of(result).element), strict=True)
        return [code.convert(code.read(total, [i]), scalar) for total, scalar in pairs]

    for result, own in zip(op.results, a.by_result(op.results, totals), strict=True):
        _define(code, result, partial(element, result, own))
    return None


def _race(code: Code, op: a.Scatter) -> None:
    """Lets one iteration win each element that several exchange or compare, so that it alone stores there."""
    everything: list[AnyOp] = list(walk(op.body))
    racing = [it for it in everything if isinstance(it, a.Write) and it.op in ("exchange", "min", "max")]
    racing = [it for it in racing if it.value.type.is_float and it.target in op.params]
    finals = tuple(Value(result.type) for result in op.results)
    if any(write.op != "exchange" for write in racing):
        code.add(replace(op, results=finals))
    winners: dict[Operand, Operand] = {}
    for write in racing:
        assert any(write is it for it in a.ops_in(op.body)) and not write.field.path and write.target not in winners
        before = repeatable(op.body.ops)

        def compete(
            array: Operand, how: a.WriteOp, write: a.Write = write, before: tuple[AnyOp, ...] = before
        ) -> Value:
            param, result = Value(array.type), Value(array.type)
            with code.nested() as ops:
                ops += before
                # The last of several exchanges wins, as in NumPy, and the first of several extremes.
                guard, number = write.guard, _rank(code, write, op.index) if how == "min" else _NOBODY
                if how == "min" and write.op != "exchange":
                    final = code.where(guard, lambda: code.read(finals[op.params.index(write.target)], write.indices))
                    ties = code.prim("eq", final, write.value), code.prim("ne", write.value, write.value)
                    guard = code.prim("and", guard, code.prim("or", *ties))
                code.add(a.Write(op.span, how, param, write.indices, _NUMBER, number, guard))
            code.add(a.Scatter(op.span, (result,), op.length, (array,), op.index, (param,), code.yielding(ops)))
            return result

        empty = code.undefined(a.new_array(i64, shape_of(write.target)).type)
        winners[write.target] = compete(compete(empty, "exchange"), "min")

    def stored(write: AnyOp) -> list[AnyOp]:
        if not isinstance(write, a.Write) or write.target not in winners:
            return [write]
        with code.nested() as ops:
            winner = code.where(write.guard, lambda: code.read(winners[write.target], write.indices))
            wins = code.prim("and", write.guard, code.prim("eq", winner, _rank(code, write, op.index)))
            code.add(replace(write, op="store", guard=wins))
        return ops

    code.add(replace(op, body=n.Region(edited(op.body.ops, stored), op.body.exit)))


def _rank(code: Code, write: a.Write, index: Operand) -> Operand:
    return code.prim("neg", index) if write.op == "exchange" else index
