"""Forward mode: computes a tangent beside each active value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import Activity, operator_names
from lanewise.ir.arrays.derivatives.code import AnyOp, Code, inline
from lanewise.ir.arrays.derivatives.dead_code import Receivers, receivers_of
from lanewise.ir.arrays.derivatives.nodes import CustomVjp, Slot, shape_of, slots_of
from lanewise.ir.arrays.derivatives.rules import scaled
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import fields_of, scalars_of
from lanewise.ir.values import Operand, Value, constant
from lanewise.ir.walk import operands_of

Vjp = Callable[[n.Region, Sequence[Value], Sequence[Operand]], n.Region]


def with_tangents(
    region: n.Region, params: Sequence[Value], seeds: Sequence[Operand], active: Activity, vjp: Vjp
) -> n.Region:
    """Yields what `region` does, and then the tangent of each float among those."""
    code, outputs = Forward(region.exit.span, active, vjp), operands_of(region.exit)
    for param, seed in zip(params, seeds, strict=True):
        code.tangents |= {slot: code.unpacked(slot.of(seed)) for slot in slots_of(param)}
    for op in region.ops:
        code.op(op)
    tangents = [code.packed(output, code.tangent) for output in outputs if slots_of(output)]
    return code.yielding(code.ops, [*outputs, *tangents])


class Forward(Code):
    def __init__(self, span: Span, active: Activity, vjp: Vjp | None = None) -> None:
        super().__init__(span)
        self.active, self.vjp = active, vjp
        self.tangents: dict[Slot, Operand] = {}
        self.receivers: Receivers = {}

    def tangent(self, slot: Slot) -> Operand:
        return self.tangents.get(slot) or self.zeros(slot)

    def define(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """`values`, and then new values for their tangents."""
        made = {slot: slot.new() for slot in self.active.slots(values)}
        self.tangents |= made
        return (*values, *made.values())

    def passed(self, operands: Sequence[Operand], receivers: Sequence[Value]) -> tuple[Operand, ...]:
        """`operands`, and then the tangents that `receivers` need of them."""
        pairs = zip(operands, receivers, strict=True)
        return (*operands, *(self.tangent(slot.of(it)) for it, to in pairs for slot in self.active.slots([to])))

    def region(self, region: n.Region, yielded: Callable[[Sequence[Operand]], Sequence[Operand]] = tuple) -> n.Region:
        with self.nested() as ops:
            for op in region.ops:
                self.op(op)
            exit = region.exit
            if isinstance(exit, n.Break | n.Continue | n.Leave):
                exit = replace(exit, values=self.passed(exit.values, self.receivers[type(exit), exit.label]))
            elif isinstance(exit, n.Yield):
                exit = replace(exit, values=tuple(yielded(exit.values)))
        return n.Region(tuple(ops), exit)

    def op(self, op: AnyOp) -> None:
        self.span = op.span
        match op:
            case n.If() | n.Scope() | n.Loop() | n.For():
                self.receivers |= receivers_of(op)
                new: AnyOp = replace(op, results=self.define(op.results))
                if isinstance(op, n.Loop | n.For):
                    new = replace(new, inits=self.passed(op.inits, op.params), params=self.define(op.params))
                self.add(map_regions(new, partial(self.region, yielded=partial(self.passed, receivers=op.results))))
            case a.Scatter():
                arrays, params = self.passed(op.arrays, op.params), self.define(op.params)
                body = self.region(op.body)
                self.add(replace(op, results=self.define(op.results), arrays=arrays, params=params, body=body))
            case a.Map() if self.active.slots(op.results):
                body = self.region(op.body, lambda values: [*values, *self.elements(op, values)])
                self.add(replace(op, results=self.define(op.results), body=body))
            case a.Reduce() | a.Scan() if self.active.slots(op.results):
                self.on_pairs(op)
            case _:
                self.add(op)
                self.leaf(op)

    def leaf(self, op: AnyOp) -> None:
        match op:
            case n.Prim() if op.result in self.active:
                slot = Slot(op.result)
                given = [(k, self.tangents[Slot(arg)]) for k, arg in enumerate(op.args) if Slot(arg) in self.tangents]
                parts = [
                    self.convert(d, slot.scalar) if op.op == "convert" else scaled(self, op, k, d) for k, d in given
                ]
                if found := [part for part in parts if part is not None]:
                    self.tangents[slot] = reduce(partial(self.prim, "add"), found)
            case a.Index():
                for slot in self.active.slots([op.result]):
                    if (source := self.tangents.get(Slot(op.array, op.field or slot.field))) is None:
                        continue
                    if op.field is None:
                        self.tangents[slot] = row = slot.new()
                        self.add(replace(op, result=row, array=source))
                    else:
                        self.tangents[slot] = self.where(op.guard, partial(self.read, source, op.indices))
            case a.Write() if (target := self.tangents.get(Slot(op.target, op.field))) is not None:
                if op.op == "store" or Slot(op.value) in self.tangents:
                    value = self.tangent(Slot(op.value))
                    self.add(replace(op, target=target, field=fields_of(value.type)[0], value=value))
            case CustomVjp() if self.active.slots(op.results):
                # The hand-written code is linear in the cotangents, so its own vjp is the map that is wanted.
                assert self.vjp is not None
                seeds = [self.packed(arg, self.tangent) for arg in op.args]
                zeros = {param: self.packed(param, self.zeros) for param in op.params}
                found_all = inline(self, self.vjp(op.body, op.params, seeds), zeros)[len(op.args) :]
                for result, tangent in zip(op.results, found_all, strict=True):
                    self.tangents |= {slot: self.unpacked(slot.of(tangent)) for slot in slots_of(result)}

    def elements(self, op: a.Map, yielded: Sequence[Operand]) -> list[Operand]:
        """What the body of `op` yields for the tangents of its results."""
        found = []
        for result, own in zip(op.results, a.by_result(op.results, yielded), strict=True):
            for slot in self.active.slots([result]):
                if len(shape_of(result)) > 1:
                    found.append(self.tangent(slot.of(own[0])))
                    continue
                assert slot.field is not None
                parts = zip(scalars_of(a.type_of(result).element), own, strict=True)
                items = [self.tangent(Slot(scalar)) for (field, _), scalar in parts if field == slot.field]
                found.append(self.small_array([axis.extent for axis in slot.field.axes], items))
        return found

    def on_pairs(self, op: a.Reduce | a.Scan) -> None:
        """An associative operator is also associative on pairs of a value and its tangent."""
        count, names = len(op.arrays), operator_names(op)
        left, right = op.params[:count], op.params[count:]
        moving = [k for k in range(count) if left[k] in self.active]
        vectors = [self.tangent(slots_of(op.arrays[k])[0]) for k in moving]
        starts = [
            constant(left[k].type, 0) if names[k] in ("add", "mul") else self.tangent(Slot(op.identity[k]))
            for k in moving
        ]
        totals = {slot: slot.new() for k in moving for slot in slots_of(op.results[k])}
        self.tangents |= totals
        if all(names[k] == "add" for k in moving):
            self.add(op)
            for total, vector, start in zip(totals.values(), vectors, starts, strict=True):
                params, body, _ = self.operator("add", start.type)
                one = replace(op, results=(total,), arrays=(vector,), identity=(start,), params=params, body=body)
                self.add(replace(one, commutes=True))
            return
        params = (*self.define(left), *self.define(right))
        body = self.region(op.body, partial(self.passed, receivers=left))
        both = replace(op, results=(*op.results, *totals.values()), arrays=(*op.arrays, *vectors), params=params)
        # Of equal extremes the first wins, so the order matters.
        self.add(replace(both, identity=(*op.identity, *starts), body=body, commutes=False))
