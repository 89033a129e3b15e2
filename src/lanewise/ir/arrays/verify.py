"""Checks the invariants of the array IR, on top of those of a kernel. Shapes are checked for scope and rank only."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.plan import ArrayProgram, contents
from lanewise.ir.rewrite import with_buffers
from lanewise.ir.types import Field, Scalar, boolean, fields_of, i64, leaves_of
from lanewise.ir.values import ArrayType, Operand, Value
from lanewise.ir.verify import Exits, Verifier, verify
from lanewise.ir.walk import operands_of, params_of, results_of


def verify_function(function: a.ArrayFunction, after: str = "the frontend") -> None:
    kernel = function.kernel
    exits: Exits = {(n.Yield, None): _types(contents(function.result))}
    parameters = (*kernel.sizes.values(), *kernel.scalars, *function.arrays)
    _ArrayVerifier(function, after).region(kernel.body, parameters, exits)


def verify_program(program: ArrayProgram) -> None:
    """Checks a lowered array function. Its buffers are no parameters, and only outlining says which are written."""
    kernel = program.kernel
    buffers = {buffer: replace(buffer, writable=buffer not in kernel.arrays) for buffer in program.handles}
    handles = tuple(program.handles[buffer] for buffer in kernel.arrays)
    body, arrays = with_buffers(kernel.body, buffers), tuple(buffers.values())
    verify(replace(kernel, scalars=(*kernel.scalars, *handles), arrays=arrays, body=body), "fusion")


def _types(operands: Sequence[Operand]) -> list[Scalar]:
    return [operand.type for operand in operands]


def _yielded(array: ArrayType) -> list[Scalar]:
    return [array.row] if len(array.shape) > 1 else list(leaves_of(array.element))


class _ArrayVerifier(Verifier):
    def __init__(self, function: a.ArrayFunction, after: str) -> None:
        super().__init__(function.kernel, after)
        self.accumulators: set[Operand] = set()
        self.writable: frozenset[Operand] = frozenset()

    def op(self, op: n.Op | a.ArrayOp, exits: Exits) -> None:
        plain = a.as_op(op)
        defined = (*results_of(plain), *params_of(plain))
        for array in filter(a.is_array, defined):
            for extent in a.type_of(array).shape:
                is_visible = not isinstance(extent, Value) or extent in self.visible or extent in defined
                self.expect(is_visible and extent.type is i64, "an extent is an i64 that is in scope")
        is_write = isinstance(op, a.Write)
        self.expect(is_write or self.accumulators.isdisjoint(operands_of(plain)), "an array is read while it changes")
        self.array_op(op) if isinstance(op, a.ArrayOp) else super().op(op, exits)

    def array_op(self, op: a.ArrayOp) -> None:
        match op:
            case a.Map():
                self.expect(all(a.type_of(it).shape[0] == op.length for it in op.results), "results have its length")
                self.body(op, [leaf for result in op.results for leaf in _yielded(a.type_of(result))], frozenset())
            case a.Index(field=None):
                self.expect(op.result.type == a.type_of(op.array).row and len(op.indices) == 1, "it gives a row")
            case a.Index():
                self.expect(len(a.type_of(op.array).shape) == 1, "only a vector has scalars for elements")
                self.scalar(op.array, op.indices, op.field, op.result, op.guard)
            case a.Write():
                self.expect(op.target in self.writable, "it writes no parameter of a scatter around it")
                self.expect(op.op == "store" or op.value.type.bits >= 32, "no such atomic")
                self.scalar(op.target, op.indices, op.field, op.value, op.guard)
            case a.Reduce() | a.Scan():
                totals = _types(op.identity)
                self.expect([it for array in op.arrays for it in _yielded(a.type_of(array))] == totals, "wrong vectors")
                self.expect(_types(op.params) == totals * 2, "an operator takes two totals")
                if isinstance(op, a.Reduce):
                    self.expect(_types(op.results) == totals, "it gives a total")
                else:
                    kept = [leaf.computed for result in op.results for leaf in _yielded(a.type_of(result))]
                    self.expect(kept == totals, "it gives vectors of totals")
                self.body(op, totals, frozenset())
            case a.Filter():
                side = [i64, *_types(op.arrays)]
                self.expect(_types(op.results) in (side, side * 2), "it gives a count and vectors")
                self.expect(_yielded(a.type_of(op.flags)) == [boolean], "flags are booleans")
                self.expect(all(len(a.type_of(array).shape) == 1 for array in op.arrays), "it takes vectors")
            case a.Scatter():
                self.expect(_types(op.arrays) == _types(op.params) == _types(op.results), "it keeps the types")
                self.accumulators.update(op.params)
                self.body(op, [], self.writable.union(op.params))
            case a.Launch():
                self.expect(len(op.outputs) == len(op.results), "each output has a name")
            case a.Size():
                self.expect(_types((op.result, op.value, op.at_most)) == [i64] * 3, "a size is an i64")
            case a.Rank():
                self.expect(_types((op.result, op.digit)) == [i64] * 2, "a digit and its rank are i64s")
            case a.HasRanks():
                self.expect(_types((op.result, op.length)) == [boolean, i64], "it tests a length")
            case a.Sort():
                self.expect(a.is_array(op.array) and op.result.type == op.array.type, "it keeps the type")
            case a.HasSort():
                self.expect(op.result.type is boolean, "it gives a boolean")
            case a.Require():
                self.expect(op.condition.type is boolean, "a condition is a boolean")
            case a.Empty():
                self.expect(a.is_array(op.result), "it gives an array")
            case _:
                assert_never(op)

    def body(
        self, op: a.Map | a.Reduce | a.Scan | a.Scatter, yields: list[Scalar], writable: frozenset[Operand]
    ) -> None:
        self.expect(op.length.type is i64, "a length is an i64")
        outer, self.writable = self.writable, writable
        self.region(op.body, params_of(a.as_op(op)), {(n.Yield, None): yields})
        self.writable = outer

    def scalar(
        self, array: Operand, indices: Sequence[Operand], field: Field | None, moved: Operand, guard: Operand
    ) -> None:
        held = a.type_of(array)
        self.expect(field in fields_of(held.element), "its elements have no such field")
        assert field is not None
        self.expect(_types(indices) == [i64] * (len(held.shape) + len(field.axes)), "each axis has one i64 index")
        self.expect(moved.type is field.type and guard.type is boolean, f"it moves an {field.type}, under a boolean")
