"""Replaces each `Differentiate` of a function by the code that computes its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import Activity
from lanewise.ir.arrays.derivatives.code import AnyOp, Copier
from lanewise.ir.arrays.derivatives.dead_code import without_dead_code
from lanewise.ir.arrays.derivatives.exits import without_exits
from lanewise.ir.arrays.derivatives.folds import back_fold
from lanewise.ir.arrays.derivatives.forward import with_tangents
from lanewise.ir.arrays.derivatives.loops import back_loop
from lanewise.ir.arrays.derivatives.nodes import CustomVjp, Differentiate, shape_of, slots_of
from lanewise.ir.arrays.derivatives.normal_form import normal_form
from lanewise.ir.arrays.derivatives.reverse import Reverse
from lanewise.ir.arrays.derivatives.simplify import simplify
from lanewise.ir.arrays.derivatives.tape_bounds import with_bounded_tapes
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, regions_of, walk


def with_derivatives(function: a.ArrayFunction) -> a.ArrayFunction:
    """Raises `CompileError` for what has no derivative."""
    kernel = function.kernel
    naturals = {*kernel.sizes.values(), *(extent for array in function.arrays for extent in shape_of(array))}
    body = _Expander(kernel.body, set(naturals)).region(kernel.body)
    if isinstance(exit := body.exit, n.Yield):
        # A gradient seldom needs all of its function. The sizes of the arguments must stay.
        body = n.Region(
            without_dead_code(n.Region(body.ops, replace(exit, values=(*exit.values, *naturals)))).ops, exit
        )
    return replace(function, kernel=replace(kernel, body=with_bounded_tapes(body)))


class _Expander(Copier):
    def __init__(self, region: n.Region, naturals: set[Operand]) -> None:
        super().__init__(region.exit.span)
        self.naturals, self.depth = naturals, 0

    def op(self, op: AnyOp) -> None:
        if isinstance(op, Differentiate):
            args, seeds, params = self.get_all(op.args), self.get_all(op.seeds), self.fresh(op.params)
            self.depth += 1
            body = self.region(op.body)
            self.depth -= 1
            code = (_jvp if op.is_forward else _vjp)(self.naturals, body, params, seeds)
            self.bind(params, args)
            self.bind(op.results, self.run(code))
        elif isinstance(op, CustomVjp) and not self.depth:
            self.bind(op.results, self.get_all(op.outputs))
        else:
            # The types of the function's arrays name the sizes that it computes first, so those keep their values.
            self.add(new := self.copy(op) if self.values or regions_of(op) else op)
            self.naturals.update([new.result] if isinstance(new, a.Size) else ())


def _prepared(naturals: set[Operand], region: n.Region, params: Sequence[Value]) -> n.Region:
    region = simplify(region, naturals)
    return normal_form(region, Activity(region, params))


def _jvp(naturals: set[Operand], region: n.Region, params: Sequence[Value], seeds: Sequence[Operand]) -> n.Region:
    region = _prepared(naturals, region, params)
    return simplify(with_tangents(region, params, seeds, Activity(region, params), partial(_vjp, naturals)), naturals)


def _vjp(naturals: set[Operand], region: n.Region, params: Sequence[Value], seeds: Sequence[Operand]) -> n.Region:
    region = _prepared(naturals, region, params)
    if any(isinstance(op, n.Loop | n.For | n.Scope) for op in walk(region)):
        region = without_exits(region, Activity(region, params))
    region = simplify(region, naturals)
    rules = {n.For: back_loop, n.Loop: back_loop, a.Reduce: back_fold, a.Scan: back_fold}
    code, outputs = Reverse(region, Activity(region, params), naturals, rules), operands_of(region.exit)  # type: ignore[arg-type]

    def seed() -> None:
        for output, cotangent in zip(filter(slots_of, outputs), seeds, strict=True):
            for slot in slots_of(output):
                code.give(slot, code.unpacked(slot.of(cotangent)))

    code.sweep(region.ops, seed)
    gradients = [code.packed(param, code.take) for param in params]
    return simplify(code.yielding(code.ops, [*outputs, *gradients]), naturals)
