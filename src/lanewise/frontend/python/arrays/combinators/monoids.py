"""Types the operator of a reduction or a scan: infers the type of its totals, checks its identity, and tests whether it
commutes.

The check that it is associative comes after fusion, in `frontend/associativity.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from lanewise.frontend.associativity import is_undefined_at
from lanewise.frontend.python.arrays.core.context import ArrayContext, NestLevel
from lanewise.frontend.python.arrays.core.tabulate import demand_element, tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, leaves_in, sample_of
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Number,
    Numeric,
    RecordValue,
    Tuple,
    have_same_parts,
)
from lanewise.frontend.python.numbers.complex_numbers import parts_of
from lanewise.frontend.python.numbers.conversions import common_number
from lanewise.frontend.python.types.data import as_untyped_as, computed_scalars, data_type, from_scalars, in_registers
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.inlining import with_maps_inlined
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.builder import simplified
from lanewise.ir.types import DataType, i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of, walk

Combine = Callable[[FrontValue, FrontValue], FrontValue]
_COMMUTATIVE = frozenset("add mul min max fmin fmax and or xor eq ne".split())
_MAX_WIDENINGS = 4
_OPERATOR = NestLevel(None, Constant(i64, 0))


@dataclass(frozen=True)
class Monoid:
    """A typed operator and its identity, both flattened to scalars."""

    cx: ArrayContext
    data: DataType
    identity: tuple[Operand, ...]
    operator: Fragment
    commutes: bool
    example: FrontValue
    """A sample total. It records which parts are untyped Python floats, and which integers may narrow."""

    def scalars(self, value: FrontValue) -> list[Operand]:
        return computed_scalars(self.cx, value, self.data, "an element")

    def vectors(self, array: ArrayValue) -> tuple[Operand, ...]:
        """A vector for each scalar of a total."""
        if [a.type_of(column).element for column in array.columns] == [start.type for start in self.identity]:
            if all(isinstance(leaf, Number) for leaf in leaves_in(array)):
                return array.columns
        return tabulate(self.cx, array.length, lambda i: Tuple(tuple(map(Number, self.scalars(array.get(i)))))).columns

    @property
    def parts(self) -> tuple[tuple[Operand, ...], tuple[Value, ...], n.Region, bool]:
        """The fields that a `Reduce` and a `Scan` share."""
        return self.identity, self.operator.params, self.operator.region(self.cx.span), self.commutes

    def value(self, scalars: Sequence[Operand]) -> FrontValue:
        return as_untyped_as(self.example, from_scalars(self.cx, self.data, iter(scalars)))


def monoid(
    cx: ArrayContext, combine: Combine, identity: FrontValue, like: FrontValue, *, commutes: bool = False
) -> Monoid:
    """Types `combine` for elements like `like`, which hold no rows. The type is widened until the result fits it."""
    identity = in_registers(cx, identity)
    demand_element(cx, identity)
    example = _total_type(cx, identity, like)
    for _ in range(_MAX_WIDENINGS):
        result = _result_type(cx, combine, example)
        before, example = data_type(cx, example, "a total"), _total_type(cx, example, result)
        if (data := data_type(cx, example, "a total")) == before:
            break
    types = [leaf.computed for leaf in leaves_of(data)]

    def body(*params: Operand) -> list[Operand]:
        sides = (from_scalars(cx, data, iter(side)) for side in (params[: len(types)], params[len(types) :]))
        return computed_scalars(
            cx, combine(*(as_untyped_as(example, side) for side in sides)), data, "the operator's result"
        )

    params = tuple(map(Value, types * 2))
    code = with_maps_inlined(cx.body(_OPERATOR, params, lambda: body(*params)))
    operator = Fragment(params, code.ops, operands_of(code.exit))
    start = tuple(computed_scalars(cx, identity, data, "the identity"))
    reads_arrays = any(isinstance(op, n.ArrayOperation) for op in walk(code))
    if not reads_arrays and not is_undefined_at(operator, start):
        _demand_identity(cx, operator, start)
    return Monoid(cx, data, start, operator, commutes or _commutes(operator), example)


def _result_type(cx: ArrayContext, combine: Combine, example: FrontValue) -> FrontValue:
    with cx.overriding(nest=(*cx.nest, _OPERATOR)), cx.nested():
        result = in_registers(cx, combine(sample_of(cx, example), sample_of(cx, example)))
    demand_element(cx, result)
    return result


def _total_type(cx: ArrayContext, first: FrontValue, second: FrontValue) -> FrontValue:
    """Gives a sample total for values of these two types. Untyped integers are totalled in 64 bits."""
    if isinstance(first, Numeric) and isinstance(second, Numeric):
        met = common_number(cx, [first, second])
        if met.adapts and met.type.is_integer:
            return Number(Value(i64), narrows=True)
        return Number(Value(met.type.computed), adapts=met.adapts, narrows=met.narrows)
    if all(isinstance(each, ComplexValue | Numeric) for each in (first, second)):
        real = _total_type(cx, parts_of(first)[0], parts_of(second)[0])
        return ComplexValue.of(real, real)
    if have_same_parts(first, second):
        totals = (_total_type(cx, *pair) for pair in zip(first.parts, second.parts, strict=True))
        return first if isinstance(first, RecordValue) else Tuple(tuple(totals))
    message = f"the identity, the elements and the operator's result must have one type, not {first.describe()}"
    help = "for rows, the identity is a row too, such as `lw.replicate(m, 0.0)`" * isinstance(second, ArrayValue)
    raise cx.refuse("type-mismatch", f"{message} and {second.describe()}", help)


def _demand_identity(cx: ArrayContext, operator: Fragment, identity: Sequence[Operand]) -> None:
    """Checks that combining the identity with itself gives the identity, at run time if it is not constant.

    Every thread starts from it, so any other start would be counted once for each thread.
    """
    known: dict[Operand, Operand] = dict(zip(operator.params, [*identity, *identity], strict=True))
    for op in operator.ops:
        if isinstance(op, n.Prim):
            args = tuple(known.get(arg, arg) for arg in op.args)
            known[op.result] = simplified(op.op, args, op.result.type) or op.result
    only_computes = all(isinstance(op, n.Prim | n.If | n.Scope | n.Check) for op in walk(operator.region(cx.span)))
    if any(isinstance(start, Value) for start in identity) and only_computes:
        for start, result in zip(identity, operator.emit(cx, *identity, *identity), strict=True):
            is_kept = cx.prim("or", cx.prim("eq", start, result), cx.prim("ne", start, start))
            told = ("starts from ", n.Formatted(start), ", which is no identity: two of it make ", n.Formatted(result))
            cx.check("assertion", [is_kept], told, demanded=True)
    for start, result in zip(identity, (known.get(result, result) for result in operator.results), strict=True):
        if isinstance(start, Constant) and isinstance(result, Constant) and result != start:
            if result.value != start.value:
                message = f"{start.value} is no identity of this operator, which makes {result.value} of two of it"
                raise cx.refuse("type-mismatch", message, "start from the identity, and combine the result afterwards")


def _commutes(operator: Fragment) -> bool:
    """Whether swapping the arguments gives the same expression, by value numbering.

    A false negative only keeps the elements in order, which is always correct.
    """
    if not all(isinstance(op, n.Prim) for op in operator.ops):
        return False
    numbers: dict[Hashable, int] = {}

    def results(params: Sequence[Value]) -> list[Hashable]:
        forms: dict[Operand, Hashable] = dict(zip(operator.params, params, strict=True))
        for op in operator.ops:
            assert isinstance(op, n.Prim)
            args = tuple(forms.get(arg, arg) for arg in op.args)
            key = op.op, op.result.type, frozenset(args) if op.op in _COMMUTATIVE else args
            forms[op.result] = numbers.setdefault(key, len(numbers))
        return [forms.get(result, result) for result in operator.results]

    half = len(operator.params) // 2
    return results(operator.params) == results([*operator.params[half:], *operator.params[:half]])
