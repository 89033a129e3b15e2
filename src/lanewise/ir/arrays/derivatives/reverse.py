"""Reverse mode: runs a region, and then goes back through it, passing each adjoint on to what it was computed from.

A body that is computed again defines the same values again, which keeps their activity. `simplify` renames them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import Activity, is_sum
from lanewise.ir.arrays.derivatives.code import ONE, ZERO, AnyOp, Code, constants, edited, inline, repeatable
from lanewise.ir.arrays.derivatives.nodes import CustomVjp, Slot, array_type, shape_of, slots_of
from lanewise.ir.arrays.derivatives.rules import MASKS, scaled
from lanewise.ir.arrays.derivatives.sums import Addend, total, value_of
from lanewise.ir.arrays.derivatives.terms import (
    Body,
    Term,
    everywhere,
    guarded,
    in_row,
    loops_of,
    over,
    point,
    write_of,
)
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.types import fields_of, scalars_of
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import defined_in, operands_of, results_of, walk

Adjoints = defaultdict[Slot, list[Addend]]
Rule = Callable[["Reverse", AnyOp], Sequence[AnyOp] | None]
"""Goes back through an operation. It may give operations that replace it on the way forward."""


class Reverse(Code):
    """`rules` has those for loops and folds, by the type of the operation."""

    def __init__(self, region: n.Region, active: Activity, naturals: set[Operand], rules: Mapping[type, Rule]) -> None:
        super().__init__(region.exit.span)
        self.active, self.naturals = active, naturals
        self.rules: dict[type, Rule] = {
            n.Prim: Reverse.back_prim,
            n.If: Reverse.back_if,
            a.Index: Reverse.back_index,
            a.Map: Reverse.back_map,
            a.Scatter: Reverse.back_scatter,
            a.Write: Reverse.back_write,
            CustomVjp: Reverse.back_custom,
            **rules,
        }
        self.adjoints: Adjoints = defaultdict(list)
        """What has been added so far, within the current body."""
        self.written: dict[Slot, Operand] = {}
        """For the parameters of the scatters around the current body, the adjoints of their results."""
        self.masked: set[Operand] = set()
        """The values whose adjoint may be zero because they were not chosen."""
        self.around: tuple[type, ...] = ()
        """The kinds of the bodies around the current one."""

    def give(self, slot: Slot, addend: Addend) -> None:
        if slot.value in self.active:
            self.adjoints[slot].append(addend)

    def take(self, slot: Slot) -> Operand:
        return total(self, slot, self.adjoints.pop(slot, ()))

    def take_all(self, values: Sequence[Value]) -> dict[Slot, Operand]:
        """The adjoints that anything has been added to."""
        return {slot: self.take(slot) for slot in self.active.slots(values) if slot in self.adjoints}

    def sweep(self, ops: Sequence[AnyOp], seed: Callable[[], object], stored: Mapping[Value, AnyOp] = {}) -> None:
        """Emits `ops`, `seed` and the way back. `stored` has reads that replace the operations for some values."""
        forward: list[Sequence[AnyOp]] = []
        with self.nested() as backward:
            seed()
            for op in reversed(ops):
                self.span, results = op.span, results_of(op)
                again = self.rules[type(op)](self, op) if self.active.touches(op) else None
                if again is None and results and all(result in stored for result in results):
                    again = [read for result in results for read in stored[result]]
                again = [op] if again is None else again
                forward.append(repeatable(again) if self.around else again)
        self.ops += [*(op for part in reversed(forward) for op in part), *backward]

    @contextmanager
    def body(self, kind: type) -> Iterator[list[AnyOp]]:
        """Code and adjoints go to a new body. What is added to values around it must be taken from `adjoints`."""
        outer = self.adjoints, self.around, self.span
        self.adjoints, self.around = defaultdict(list), (*self.around, kind)
        with self.nested() as ops:
            yield ops
        self.adjoints, self.around, self.span = outer

    def as_term(self, slot: Slot, addend: Addend) -> Term:
        if isinstance(addend, Value | Constant):
            return everywhere(self, slot.shape, partial(self.read, addend))
        return addend

    def terms(self) -> list[tuple[Slot, Term]]:
        """Takes all adjoints of the current body, with one term for each number."""
        for slot in [slot for slot in self.adjoints if slot.field is None]:
            self.adjoints[slot] = [self.take(slot)]
        return [(slot, self.as_term(slot, it)) for slot, addends in self.adjoints.items() for it in addends]

    def read_as(self, value: Value, array: Operand, index: Operand) -> AnyOp:
        """An operation that defines `value` as an element of `array`."""
        return a.Index(self.span, value, array, (index,), None if shape_of(value) else fields_of(value.type)[0])

    def back_prim(self, op: n.Prim) -> None:
        for adjoint in self.take_all([op.result]).values():
            is_masked = op.result in self.masked
            for position, arg in enumerate(op.args):
                if arg not in self.active:
                    continue
                if op.op == "convert":
                    self.give(Slot(arg), self.convert(adjoint, arg.type.computed))
                elif (found := scaled(self, op, position, adjoint, is_masked=is_masked)) is not None:
                    self.give(Slot(arg), found)
                if is_masked or op.op in MASKS:
                    self.masked.add(arg)

    def back_index(self, op: a.Index) -> None:
        if op.field is not None:
            for adjoint in self.take_all([op.result]).values():
                self.give(Slot(op.array, op.field), guarded(self, op.guard, [point(self, op.indices, adjoint)]))
            return
        for slot in slots_of(op.result):
            for addend in self.adjoints.pop(slot, ()):
                self.give(slot.of(op.array), in_row(self, self.as_term(slot, addend), op))

    def back_write(self, op: a.Write) -> None:
        if op.value in self.active and (adjoint := self.written.get(Slot(op.target, op.field))) is not None:
            self.give(Slot(op.value), self.where(op.guard, partial(self.read, adjoint, op.indices)))

    def back_custom(self, op: CustomVjp) -> None:
        if not any(slot in self.adjoints for slot in self.active.slots(op.results)):
            return
        given = {param: self.packed(result, self.take) for param, result in zip(op.params, op.results, strict=True)}
        for arg, gradient in zip(op.args, inline(self, op.body, given), strict=True):
            for slot in self.active.slots([arg]):
                self.give(slot, self.unpacked(slot.of(gradient)))

    def back_map(self, op: a.Map) -> None:
        if not (adjoints := self.take_all(op.results)):
            return
        groups = dict(zip(op.results, a.by_result(op.results, operands_of(op.body.exit)), strict=True))

        def seed() -> None:
            for slot, adjoint in adjoints.items():
                assert isinstance(slot.value, Value)
                if len(shape_of(slot.value)) > 1:
                    self.give(slot.of(groups[slot.value][0]), self.read(adjoint, [op.index]))
                    continue
                parts = zip(scalars_of(a.type_of(slot.value).element), groups[slot.value], strict=True)
                for (field, position), scalar in parts:
                    if field == slot.field:
                        self.give(Slot(scalar), self.read(adjoint, [op.index, *constants(position)]))

        # A costly number that the map has given is read, and not computed again.
        costly = {it for inner in op.body.ops if _is_costly(inner) for it in results_of(inner) if not shape_of(it)}
        stored = {
            own[0]: [self.read_as(own[0], result, op.index)]
            for result, own in groups.items()
            if isinstance(own[0], Value) and own[0] in costly and a.type_of(result).element is own[0].type
        }
        self.back_parallel(op.index, op.length, op.body.ops, seed, stored)

    def back_scatter(self, op: a.Scatter) -> None:
        adjoints = self.take_all(op.results)
        own = {slot.of(op.params[op.results.index(slot.value)]): adjoint for slot, adjoint in adjoints.items()}
        self.written |= own
        if op.length == ONE:
            self.add(n.Prim(op.span, op.index, "add", (ZERO, ZERO)))
            around, self.around = self.around, (*self.around, n.Scope)
            self.sweep(op.body.ops, lambda: None)
            self.around = around
        else:
            self.back_parallel(op.index, op.length, op.body.ops, lambda: None)
        for slot, adjoint in own.items():
            del self.written[slot]
            if (array := op.arrays[op.params.index(slot.value)]) in self.active:
                self.give(slot.of(array), self.cleared(op, slot, adjoint))

    def cleared(self, op: a.Scatter, slot: Slot, adjoint: Operand) -> Operand:
        """`adjoint`, with zeros where `op` overwrites its array."""

        def overwrites(it: AnyOp) -> bool:
            return isinstance(it, a.Write) and it.op == "store" and Slot(it.target, it.field) == slot

        if not any(map(overwrites, walk(op.body))):
            return adjoint
        param, result, zero = slot.new(), slot.new(), constant(slot.scalar, 0)

        def clearing(it: AnyOp) -> list[AnyOp]:
            return [replace(it, target=param, field=fields_of(slot.scalar)[0], value=zero) if overwrites(it) else it]

        body = self.yielding(edited(op.body.ops, clearing))
        (again,) = repeatable([replace(op, results=(result,), arrays=(adjoint,), params=(param,), body=body)])
        # A body that runs once has been spliced in here, so this copy needs values of its own.
        return inline(self, self.yielding([again], [result]), {})[0]

    def back_parallel(
        self,
        index: Value,
        length: Operand,
        ops: Sequence[AnyOp],
        seed: Callable[[], object],
        stored: Mapping[Value, AnyOp] = {},
    ) -> None:
        """Goes back through a body that runs for each `index`, in parallel."""
        summed: list[tuple[Slot, Term, Operand]] = []
        lifted: list[tuple[Slot, Term, list[AnyOp]]] = []
        with self.body(a.Map) as code:
            self.sweep(ops, seed, stored)
            body = Body(self, self.naturals)
            for slot, term in (terms := self.terms()):
                inner = {index, *defined_in([term])}  # type: ignore[list-item]
                if loops_of(term) or any(it in inner or body.defines(it) for it in write_of(term).indices):
                    term = body.with_maps_inlined(term, is_alone=len(terms) == 1)
                    lifted.append((slot, term, body.needed_by(term)))
                else:
                    summed.append((slot, term, value_of(self, term)))
        yielded = list(dict.fromkeys([*body.exported, *(value for _, _, value in summed)]))
        arrays = {value: Value(array_type(value.type, (length,))) for value in yielded}
        self.add(a.Map(self.span, tuple(arrays.values()), length, index, self.yielding(code, yielded)))
        for slot, term, value in summed:
            found = self.sum(arrays[value])
            self.give(slot, point(self, write_of(term).indices, found) if slot.field else found)
        for slot, term, needed in lifted:
            reads = [self.read_as(it, arrays[it], index) if isinstance(it, Value) else it for it in needed]
            self.give(slot, over(self, index, length, [*reads, term]))

    def back_if(self, op: n.If) -> None:
        adjoints = self.take_all(op.results)
        sides: list[tuple[list[AnyOp], dict[Slot | Value, Operand]]] = []
        lifted: list[tuple[Slot, Operand, Term, list[AnyOp]]] = []
        for region, condition in ((op.then, op.condition), (op.otherwise, self.prim("not", op.condition))):

            def seed(yielded: Sequence[Operand] = operands_of(region.exit)) -> None:
                for slot, adjoint in adjoints.items():
                    self.give(slot.of(yielded[op.results.index(slot.value)]), adjoint)

            with self.body(n.If) as code:
                self.sweep(region.ops, seed)
                # Whole derivatives pass through, so that one that is updated in place is not copied.
                whole = [
                    it for it, addends in self.adjoints.items() if any(isinstance(x, Value | Constant) for x in addends)
                ]
                passed: dict[Slot | Value, Operand] = {slot: self.take(slot) for slot in whole}
                body = Body(self, self.naturals)
                for slot, term in self.terms():
                    lifted.append((slot, condition, term, body.needed_by(term)))
            sides.append((code, passed | {value: value for value in body.exported}))
        results = {key: key.new() if isinstance(key, Slot) else Value(key.type) for _, own in sides for key in own}
        regions = []
        for code, own in sides:
            with self.nested() as padding:
                absent = (
                    self.zeros(it) if isinstance(it, Slot) else self.undefined(it.type)
                    for it in results
                    if it not in own
                )
                yielded = [own[key] if key in own else next(absent) for key in results]
            regions.append(self.yielding([*code, *padding], yielded))
        self.add(n.If(op.span, tuple(results.values()), op.condition, *regions))
        for key, result in results.items():
            if isinstance(key, Slot):
                self.give(key, result)
        for slot, condition, term, needed in lifted:
            with self.nested() as ops:
                code = [it for it in needed if not isinstance(it, Value)]
                inline(self, self.yielding([*code, term]), {it: results[it] for it in needed if isinstance(it, Value)})
            self.give(slot, guarded(self, condition, ops))


def _is_costly(op: AnyOp) -> bool:
    return is_sum(op) or (isinstance(op, n.Prim) and INTRINSICS[op.op].family != "operator")
