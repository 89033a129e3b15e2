"""Emits and copies the array IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.nodes import Slot, array_type, shape_of
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import map_operands, map_regions
from lanewise.ir.types import Field, Scalar, fields_of, i64, scalars_of
from lanewise.ir.values import TRUE, ArrayType, Constant, Operand, Value, constant
from lanewise.ir.walk import DEFINITIONS, operands_of, params_of, regions_of, results_of, walk_ops

AnyOp = Any
"""An operation of a kernel, of the array IR, or of `nodes.py`."""
Indices = tuple[Operand, ...]
ZERO, ONE = Constant(i64, 0), Constant(i64, 1)


class Code(Builder):
    def add(self, op: AnyOp) -> None:
        self.ops.append(op)

    @contextmanager
    def nested(self) -> Iterator[list[AnyOp]]:
        """Operations go to a new list."""
        outer, self.ops = self.ops, []
        try:
            yield self.ops
        finally:
            self.ops = outer

    def yielding(self, ops: Iterable[AnyOp], values: Iterable[Operand] = ()) -> n.Region:
        return n.Region(tuple(ops), n.Yield(self.span, tuple(values)))

    def read(self, array: Operand, indices: Sequence[Operand], field: Field | None = None) -> Operand:
        """A row or a scalar, with an index for each axis that is to go. With none, it is `array` itself."""
        while indices and len(shape_of(array)) > 1:
            self.add(a.Index(self.span, row := Value(a.type_of(array).row), array, (indices[0],)))
            array, indices = row, indices[1:]
        if not indices:
            return array
        field = field or fields_of(a.type_of(array).element)[0]
        self.add(a.Index(self.span, result := Value(field.type), array, tuple(indices), field))
        return result

    def element(self, vector: Operand, index: Operand) -> list[Operand]:
        """What a map yields to make element `index` of an array."""
        if len(shape_of(vector)) > 1:
            return [self.read(vector, [index])]
        parts = scalars_of(a.type_of(vector).element)
        return [self.read(vector, [index, *constants(position)], field) for field, position in parts]

    def map(self, length: Operand, element: Callable[[Operand], Sequence[Operand]]) -> tuple[Value, ...]:
        index = Value(i64, "i")
        with self.nested() as ops:
            yielded = element(index)
        results = tuple(Value(array_type(each.type, (length,))) for each in yielded)
        self.add(a.Map(self.span, results, length, index, self.yielding(ops, yielded)))
        return results

    def tabulate(self, shape: Sequence[Operand], element: Callable[[Indices], Operand], at: Indices = ()) -> Operand:
        if len(at) == len(shape):
            return element(at)
        return self.map(shape[len(at)], lambda i: [self.tabulate(shape, element, (*at, i))])[0]

    def zeros(self, slot: Slot) -> Operand:
        return self.tabulate(slot.shape, lambda _: constant(slot.scalar, 0))

    def undefined(self, held: Scalar, name: str = "") -> Operand:
        if not isinstance(held, ArrayType):
            return constant(held, 0)
        self.add(a.Empty(self.span, result := Value(held, name)))
        return result

    def operator(self, name: str, scalar: Scalar) -> tuple[tuple[Value, ...], n.Region, bool]:
        """The fields of a fold whose operator is an intrinsic that commutes."""
        params, result = (Value(scalar), Value(scalar)), Value(scalar)
        return params, self.yielding([n.Prim(self.span, result, name, params)], [result]), True

    def reduce(self, name: str, identity: Operand, vector: Operand) -> Operand:
        result, operator = Value(identity.type), self.operator(name, identity.type)
        self.add(a.Reduce(self.span, (result,), shape_of(vector)[0], (vector,), (identity,), *operator))
        return result

    def sum(self, vector: Operand) -> Operand:
        return self.reduce("add", constant(fields_of(a.type_of(vector).element)[0].type, 0), vector)

    def where(self, condition: Operand, value: Callable[[], Operand]) -> Operand:
        """A number that is computed only where `condition` holds, and is zero elsewhere."""
        if condition == TRUE:
            return value()
        with self.nested() as ops:
            found = value()
        result, otherwise = Value(found.type), self.yielding((), [constant(found.type, 0)])
        self.add(n.If(self.span, (result,), condition, self.yielding(ops, [found]), otherwise))
        return result

    def scatter(self, array: Operand, length: Operand, work: Callable[[Operand, Value], object]) -> Value:
        index, param, result = Value(i64, "i"), Value(array.type), Value(array.type)
        with self.nested() as ops:
            work(index, param)
        self.add(a.Scatter(self.span, (result,), length, (array,), index, (param,), self.yielding(ops)))
        return result

    def each(self, length: Operand, work: Callable[[Operand], object]) -> None:
        """A parallel loop that writes the arrays of the scatters around it."""
        index = Value(i64, "i")
        with self.nested() as ops:
            work(index)
        self.add(a.Scatter(self.span, (), length, (), index, (), self.yielding(ops)))

    def updated(self, array: Operand, index: Operand, value: Operand) -> Operand:
        """`array` with a number or a row at `index`."""

        def store(target: Value, at: Indices, part: Operand) -> None:
            if len(shape := shape_of(part)) > 1:
                return self.each(shape[0], lambda i: store(target, (*at, i), self.read(part, [i])))
            if shape:
                return self.each(shape[0], lambda i: store_scalars(target, (*at, i), self.element(part, i)))
            return store_scalars(target, at, [part])

        def store_scalars(target: Value, at: Indices, scalars: Sequence[Operand]) -> None:
            for (field, position), scalar in zip(scalars_of(a.type_of(array).element), scalars, strict=True):
                self.add(a.Write(self.span, "store", target, (*at, *constants(position)), field, scalar))

        return self.scatter(array, ONE, lambda _, target: store(target, (index,), value))

    def small_array(self, shape: Sequence[int], items: Sequence[Operand]) -> Operand:
        """An array of a constant shape, from its numbers in order."""

        def chosen(at: Indices) -> Operand:
            number: Operand = ZERO
            for extent, index in zip(shape, at, strict=True):
                number = self.prim("add", self.prim("mul", number, extent), index)
            found = items[0]
            for k, item in enumerate(items[1:], 1):
                found = self.prim("select", self.prim("eq", number, k), item, found)
            return found

        return self.tabulate(constants(shape), chosen)

    def unpacked(self, slot: Slot) -> Operand:
        """The numbers of `slot`, in the form of a derivative."""
        if slot.field and slot.field.type is slot.scalar and not slot.field.path:
            return slot.value
        return self.tabulate(slot.shape, lambda at: self.convert(self.read(slot.value, at, slot.field), slot.scalar))

    def packed(self, like: Operand, part: Callable[[Slot], Operand]) -> Operand:
        """A value of the type of `like`, whose floats are the derivatives that `part` gives. All else is zero."""
        if not isinstance(held := like.type, ArrayType):
            return self.convert(part(Slot(like)), held)
        parts = {field: part(Slot(like, field)) for field in fields_of(held.element) if field.type.is_float}
        if isinstance(held.element, Scalar) and held.element is held.element.computed:
            return next(iter(parts.values()))

        def scalar(at: Indices, field: Field, position: Sequence[int]) -> Operand:
            if field not in parts:
                return constant(field.type, 0)
            return self.convert(self.read(parts[field], [*at, *constants(position)]), field.type)

        def rows(at: Indices) -> Sequence[Operand]:
            if len(at) == len(held.shape):
                return [scalar(at, *each) for each in scalars_of(held.element)]
            index, result = Value(i64, "i"), a.new_array(held.element, held.shape[len(at) :])
            with self.nested() as ops:
                yielded = rows((*at, index))
            self.add(a.Map(self.span, (result,), held.shape[len(at)], index, self.yielding(ops, yielded)))
            return [result]

        return rows(())[0]


class Copier(Code):
    """Copies code with fresh values and labels. A subclass changes what it copies by overriding `op`."""

    def __init__(self, span: Span, values: Mapping[Value, Operand] | None = None) -> None:
        super().__init__(span)
        self.values: dict[Value, Operand] = dict(values or {})
        self.labels: dict[n.Label, n.Label] = {}

    def get(self, operand: Operand) -> Operand:
        return self.values.get(operand, operand) if type(operand) is Value else operand

    def get_all(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(map(self.get, operands))

    def bind(self, values: Iterable[Value], operands: Iterable[Operand]) -> None:
        self.values.update(zip(values, operands, strict=True))

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        made = tuple(Value(value.type, value.name) for value in values)
        self.bind(values, made)
        for value in made:
            if isinstance(held := value.type, ArrayType):
                value.type = replace(held, shape=self.get_all(held.shape))
        return made

    def op(self, op: AnyOp) -> None:
        self.add(self.copy(op))

    def copy(self, op: AnyOp) -> AnyOp:
        op, changes = map_operands(op, self.get), dict[str, Any]()
        for name in DEFINITIONS:
            if (part := getattr(op, name, None)) is not None:
                changes[name] = self.fresh([part])[0] if isinstance(part, Value) else self.fresh(part)
        if isinstance(op, n.Loop | n.For | n.Scope):
            changes["label"] = self.labels[op.label] = replace(op.label)
        op = replace(op, **changes)
        return map_regions(op, lambda region: self.region(region, params_of(op)))

    def run(self, region: n.Region) -> tuple[Operand, ...]:
        """Adds the code of `region` here, and gives the values of its exit."""
        for op in region.ops:
            self.span = op.span
            self.op(op)
        return self.get_all(operands_of(region.exit))

    def region(self, region: n.Region, params: Sequence[Value] = ()) -> n.Region:
        """`params` are the new values that the region's owner defines for it."""
        with self.nested() as ops:
            self.run(region)
        exit = map_operands(region.exit, self.get)
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            exit = replace(exit, label=self.labels.get(exit.label, exit.label))
        return n.Region(tuple(ops), exit)


def inline(code: Code, region: n.Region, values: Mapping[Value, Operand]) -> tuple[Operand, ...]:
    """Adds a copy of `region` to `code`, with `values` in place, and gives what it yields."""
    copier = Copier(code.span, values)
    copier.ops = code.ops
    return copier.run(region)


def constants(numbers: Iterable[int]) -> Indices:
    return tuple(Constant(i64, int(number)) for number in numbers)


def walk_all(ops: Iterable[AnyOp]) -> Iterator[AnyOp]:
    return walk_ops(ops)


def free_values(ops: Iterable[AnyOp]) -> list[Value]:
    """What `ops` read from around them, in their types too."""
    read: dict[Operand, None] = {}
    defined: set[Value] = set()
    for op in walk_ops(ops):
        defined.update(own := (*results_of(op), *params_of(op)))
        passed = [operand for region in regions_of(op) for operand in operands_of(region.exit)]
        read.update(dict.fromkeys([*operands_of(op), *passed, *(it for value in own for it in shape_of(value))]))
    return [operand for operand in read if isinstance(operand, Value) and operand not in defined]


def edited(ops: Iterable[AnyOp], change: Callable[[AnyOp], Iterable[AnyOp]]) -> tuple[AnyOp, ...]:
    """`ops`, with what `change` gives in place of each operation at any depth. No value is renamed."""

    def region(inner: n.Region) -> n.Region:
        return n.Region(edited(inner.ops, change), inner.exit)

    return tuple(new for op in ops for new in change(map_regions(op, region)))


def repeatable(ops: Sequence[AnyOp]) -> tuple[AnyOp, ...]:
    """`ops` without their prints, and without their writes to the arrays of scatters around them."""
    own = {param for op in walk_all(ops) if isinstance(op, a.Scatter) for param in op.params}
    return edited(
        ops, lambda op: () if isinstance(op, n.Print) or (isinstance(op, a.Write) and op.target not in own) else [op]
    )
