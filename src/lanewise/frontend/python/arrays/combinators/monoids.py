"""Types the operator of a reduction or a scan: infers the type of its totals, checks its identity, and tests whether it
commutes.

The check that it is associative comes later, in `frontend/associativity.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from lanewise.frontend.associativity import is_undefined_at
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lazy import demand_element, lazy
from lanewise.frontend.python.arrays.core.parallel_loops import fragment
from lanewise.frontend.python.arrays.core.pull import PullArray, sample_of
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
from lanewise.ir.arrays.loops import Fragment, Order
from lanewise.ir.builder import Builder, simplified
from lanewise.ir.types import DataType, i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import walk

Combine = Callable[[FrontValue, FrontValue], FrontValue]
_COMMUTATIVE = frozenset("add mul min max fmin fmax and or xor eq ne".split())
_MAX_WIDENINGS = 4


@dataclass(frozen=True)
class Monoid:
    """A typed operator and its identity, both flattened to scalars."""

    cx: ArrayContext
    data: DataType
    identity: tuple[Operand, ...]
    operator: Fragment
    order: Order
    example: FrontValue
    """A sample total. It records which parts are untyped Python floats, and which integers may narrow."""

    def scalars(self, value: FrontValue) -> list[Operand]:
        return computed_scalars(self.cx, value, self.data, "an element")

    def value(self, scalars: Sequence[Operand]) -> FrontValue:
        return as_untyped_as(self.example, from_scalars(self.cx, self.data, iter(scalars)))


def monoid(
    cx: ArrayContext, combine: Combine, identity: FrontValue, like: FrontValue, order: Order | None = None
) -> Monoid:
    """Types `combine` for elements like `like`, which hold no rows. The type is widened until the result fits it."""
    identity = in_registers(cx, identity)
    demand_element(cx, identity)
    example = _total_type(cx, identity, like)
    for _ in range(_MAX_WIDENINGS):
        result = lazy(cx, Constant(i64, 1), lambda _: combine(sample_of(cx, example), sample_of(cx, example))).like  # noqa: B023
        before, example = data_type(cx, example, "a total"), _total_type(cx, example, result)
        if (data := data_type(cx, example, "a total")) == before:
            break
    types = [leaf.computed for leaf in leaves_of(data)]

    def body(*params: Operand) -> list[Operand]:
        sides = (from_scalars(cx, data, iter(side)) for side in (params[: len(types)], params[len(types) :]))
        return computed_scalars(
            cx, combine(*(as_untyped_as(example, side) for side in sides)), data, "the operator's result"
        )

    operator, start = fragment(cx, None, types * 2, body), tuple(computed_scalars(cx, identity, data, "the identity"))
    order = order or ("any" if _commutes(operator) else "ordered")
    constants = [part for part in start if isinstance(part, Constant)]
    if len(constants) == len(start) and not operator.intrinsic_names() and is_undefined_at(operator, constants):
        operator = _defined_at(cx, operator, constants)
    else:
        _demand_identity(cx, operator, start)
    return Monoid(cx, data, start, operator, order, example)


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
    help = "for rows, the identity is a row too, such as `lw.replicate(m, 0.0)`" * isinstance(second, PullArray)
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


def _defined_at(cx: ArrayContext, operator: Fragment, identity: Sequence[Constant]) -> Fragment:
    """Wraps `operator` so that two identities give the identity.

    Idle threads combine two identities, which a sequential loop never does, so a correct operator may give NaN there.
    """
    body = Builder(cx.span)
    tests = [body.prim("eq", *pair) for pair in zip(operator.params, [*identity, *identity], strict=True)]
    results = tuple(Value(part.type) for part in identity)
    idle = n.Region((), n.Yield(cx.span, tuple(identity)))
    busy = n.Region(operator.ops, n.Yield(cx.span, operator.results))
    body.add(n.If(cx.span, results, reduce(partial(body.prim, "and"), tests), idle, busy))
    return Fragment(operator.params, tuple(body.ops), results)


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
