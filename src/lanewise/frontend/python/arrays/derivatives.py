"""Types the calls of derivatives, and of definitions with a `with_vjp`. `ir/arrays/derivatives/` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from lanewise.frontend.python.arrays.combinators.views import unzip
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import are_equal, shown
from lanewise.frontend.python.arrays.core.tabulate import recast, tabulate
from lanewise.frontend.python.arrays.core.values import (
    ArrayValue,
    column_types,
    extents_in,
    map_sample,
    without_literals,
)
from lanewise.frontend.python.arrays.launches import as_result
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import (
    NONE,
    ComplexValue,
    FrontValue,
    FunctionValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    StringValue,
    Tuple,
    Unusable,
    have_same_parts,
)
from lanewise.frontend.python.numbers.conversions import with_default_type
from lanewise.frontend.python.syntax.arguments import match_arguments
from lanewise.frontend.python.syntax.calls import Closure, source_and_signature
from lanewise.frontend.python.types.statics import python_value
from lanewise.ir import nodes as n
from lanewise.ir.arrays.derivatives.code import free_values
from lanewise.ir.arrays.derivatives.nodes import CustomVjp, Differentiate, slots_of
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Operand, Value, constant
from lanewise.language import signature as s
from lanewise.language.definition import Definition, Launchable
from lanewise.language.derivatives import Wrt, chosen_parameters

Keywords = Mapping[str, FrontValue]


@dataclass(frozen=True, eq=False)
class DerivativeValue(FunctionValue):
    """The value of `lw.grad(f)` and its kin."""

    kind: str
    function: FrontValue
    wrt: Wrt

    def describe(self) -> str:
        return f"`lw.{self.kind}` of {self.function.describe()}"

    def parameters(self, cx: ArrayContext, seed_count: int = 0) -> list[s.Parameter]:
        own = _parameters(cx, self.function)
        seeds = [s.Parameter(f"seed {len(own) + k}", s.AnyType(), cx.span) for k in range(seed_count)]
        return sorted([*own, *seeds], key=lambda parameter: parameter.keyword_only)

    def chosen(self, cx: ArrayContext) -> list[s.Parameter]:
        name = self.function.describe().strip("`")
        try:
            return chosen_parameters(s.Signature(name, cx.span, tuple(self.parameters(cx)), None), self.wrt)
        except s.BadAnnotation as bad:
            raise cx.refuse(bad.code, bad.message, bad.help) from None

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Keywords) -> FrontValue:
        assert isinstance(cx, ArrayContext)
        own = self.parameters(cx)
        count = sum(not it.keyword_only for it in own) if self.kind in ("vjp", "jvp") else len(args)
        given = match_arguments(cx, f"lw.{self.kind}(...)", own, args[:count], keywords)
        return _differentiate(cx, self, given, args[count:])


def derivative_of(kind: str, cx: ArrayContext, f: FrontValue, wrt: FrontValue = NONE) -> FrontValue:
    """Types `lw.grad(f, wrt)` and its kin, within an array function."""

    def name(value: FrontValue) -> str:
        if not isinstance(value, StringValue) or not isinstance(found := python_value(value), str):
            raise cx.refuse("type-mismatch", f"`wrt` takes the names of parameters, not {value.describe()}")
        return found

    names = None if wrt == NONE else tuple(map(name, wrt.items)) if isinstance(wrt, Tuple) else name(wrt)
    (made := DerivativeValue(kind, f, names)).chosen(cx)
    return made


def call_derivative(cx: ArrayContext, target: Definition, args: Sequence[FrontValue], keywords: Keywords) -> FrontValue:
    """Calls a derivative that was made in Python."""
    assert target.derivative is not None
    kind, function, wrt, _ = target.derivative
    given = match_arguments(cx, target.name, _parameters(cx, Static(target)), args, keywords)
    names = {parameter.name for parameter in _parameters(cx, Static(function))}
    seeds = [value for parameter, value in given if parameter.name not in names]
    own = [(parameter, value) for parameter, value in given if parameter.name in names]
    return _differentiate(cx, DerivativeValue(kind, Static(function), wrt), own, seeds)


def _parameters(cx: ArrayContext, function: FrontValue) -> Sequence[s.Parameter]:
    """A kernel's `Out`s are its results, and are left out."""
    match function:
        case Closure():
            return function.signature.parameters
        case DerivativeValue(kind=kind):
            return function.parameters(cx, len(function.chosen(cx)) if kind == "jvp" else kind == "vjp")
        case Static(Launchable() as kernel):
            return [it for it in kernel.call_signature().parameters if getattr(it.type, "mode", "") != "Out"]
        case Static(Definition() as definition):
            return source_and_signature(cx, definition)[1].parameters
    help = "write `lambda x: ...` around the call"
    raise cx.refuse("type-mismatch", f"{function.describe()} has no parameters that can be named", help)


def _call(cx: ArrayContext, function: FrontValue, given: Sequence[tuple[s.Parameter, FrontValue]]) -> FrontValue:
    if isinstance(function, Static) and isinstance(function.object, Launchable):
        return cx.call(function, [], {parameter.name: value for parameter, value in given})
    args = [value for parameter, value in given if not parameter.keyword_only]
    return cx.call(function, args, {parameter.name: value for parameter, value in given if parameter.keyword_only})


def _concrete(cx: ArrayContext, value: FrontValue) -> FrontValue:
    """`value` with an operand for each number and array."""
    if isinstance(value, Unusable):
        raise Refusal
    if isinstance(value, Literal):
        return replace(with_default_type(cx, value), adapts=value.is_float)
    if isinstance(value, ArrayValue):
        return replace(ArrayValue.of(recast(cx, value, without_literals(cx, value))), is_iota=False)
    value = as_result(cx, value)
    return value.with_parts([_concrete(cx, part) for part in value.parts])


def _operands(value: FrontValue) -> list[Operand]:
    if isinstance(value, ArrayValue | Number):
        return list(value.columns) if isinstance(value, ArrayValue) else [value.operand]
    return [operand for part in value.parts for operand in _operands(part)]


def _floats(value: FrontValue) -> list[Operand]:
    return [operand for operand in _operands(value) if slots_of(operand)]


def _rebuilt(value: FrontValue, change: Callable[[Operand], Operand]) -> FrontValue:
    if isinstance(value, ArrayValue):
        columns = tuple(map(change, value.columns))
        return replace(value, columns=columns, bases=frozenset(columns))
    if isinstance(value, Number):
        bound = value.index_bound if value.valid == TRUE else None
        return replace(value, operand=change(value.operand), valid=TRUE, index_bound=bound)
    return value.with_parts([_rebuilt(part, change) for part in value.parts])


def _with_lengths(value: FrontValue, lengths: Iterator[Operand]) -> FrontValue:
    """`value`, whose arrays are fresh values, with these lengths in them and in their types."""
    if not isinstance(value, ArrayValue):
        return value.with_parts([_with_lengths(part, lengths) for part in value.parts])
    array: ArrayValue = replace(map_sample(value, extents=lengths), columns=value.columns)
    for column, held in zip(array.values, column_types(array), strict=True):
        column.type = held
    return array


def _derivative_like(cx: ArrayContext, value: FrontValue) -> FrontValue:
    """A value of the same form, with a fresh operand for whatever has floats, and zeros for the rest."""

    def plain(like: FrontValue) -> FrontValue:
        if isinstance(like, Number):
            return like if like.is_float else Number(constant(like.type, 0))
        return like.with_parts(map(plain, like.parts))

    def zeros(like: FrontValue) -> FrontValue:
        return tabulate(cx, like.length, lambda _: zeros(like.like)) if isinstance(like, ArrayValue) else zero(like)

    def zero(like: FrontValue) -> FrontValue:
        return Number(constant(like.type, 0)) if isinstance(like, Number) else like.with_parts(map(zeros, like.parts))

    if isinstance(value, ArrayValue):
        nothing = value if len(_floats(value)) == len(value.columns) else ArrayValue.of(zeros(value))
        pairs = zip(column_types(value), nothing.columns, strict=True)
        columns = tuple(Value(held) if slots_of(column) else column for held, column in pairs)
        made: ArrayValue = replace(map_sample(value, plain), columns=columns, bases=frozenset(columns))
        return made
    if isinstance(value, Number) and value.is_float:
        return Number(Value(value.type), adapts=value.adapts)
    return (
        plain(value) if isinstance(value, Number) else value.with_parts(_derivative_like(cx, it) for it in value.parts)
    )


def _matched(
    cx: ArrayContext, given: FrontValue, like: FrontValue, what: str, home: OpenRegion | None = None
) -> list[Operand]:
    """The floats of a derivative that the program gives for `like`, in its types. `like` may be within `home`."""
    if not _floats(like):
        return []
    given = _concrete(cx, given)
    if isinstance(like, ArrayValue) and isinstance(like.innermost, Tuple) and isinstance(given, Tuple):
        like = unzip(cx, like)
    if isinstance(given, ArrayValue) and isinstance(given.innermost, Tuple) and isinstance(like, Tuple):
        given = unzip(cx, given)
    if have_same_parts(given, like):
        return [it for pair in zip(given.parts, like.parts, strict=True) for it in _matched(cx, *pair, what, home)]
    if not _fits(given, like):
        raise cx.refuse("type-mismatch", f"{what} must be {like.describe()}, but this is {given.describe()}")
    for own, wanted in zip(extents_in(given), extents_in(like), strict=True):
        if are_equal(cx, own, wanted):
            continue
        if not any(name.startswith("?") for name in poly_of(cx, wanted).names):
            message = f"{what} must have size {shown(cx, wanted)}, but this has size {shown(cx, own)}"
            raise cx.refuse("size-mismatch", message)
        told = (f"gives {what} the size ", n.Formatted(own), ", but it must have ", n.Formatted(wanted))
        with cx.within(home or cx.region):
            cx.check("size-mismatch", [cx.prim("eq", own, wanted)], told, demanded=True)
    return _floats(recast(cx, given, map_sample(like, extents=iter(extents_in(given)))))


def _fits(given: FrontValue, like: FrontValue) -> bool:
    if isinstance(given, ArrayValue) and isinstance(like, ArrayValue):
        return _fits(given.like, like.like)
    if have_same_parts(given, like):
        return isinstance(like, RecordValue) or all(map(_fits, given.parts, like.parts))
    return isinstance(given, Numeric) and isinstance(like, Numeric | ComplexValue)


def _results(result: FrontValue) -> Sequence[FrontValue]:
    return result.items if isinstance(result, Tuple) else [result]


def _differentiate(
    cx: ArrayContext,
    derivative: DerivativeValue,
    given: Sequence[tuple[s.Parameter, FrontValue]],
    seeds: Sequence[FrontValue],
) -> FrontValue:
    kind, span, values = derivative.kind, cx.span, {parameter.name: value for parameter, value in given}
    chosen = {it.name: _concrete(cx, values[it.name]) for it in derivative.chosen(cx)}
    for name, value in chosen.items():
        if not _floats(value):
            raise cx.refuse("not-differentiable", f"`{name}` is {value.describe()}, which has no floats")
    # The copies tell this use of a value from any other, as in `lw.grad(f)(x, x)`.
    copies = {name: _rebuilt(it, lambda old: Value(old.type) if slots_of(old) else old) for name, it in chosen.items()}
    args = [it for value in chosen.values() for it in _floats(value)]
    params = tuple(it for value in copies.values() for it in _floats(value) if isinstance(it, Value))
    with cx.overriding(derivative_order=cx.derivative_order + 1), cx.nested() as region:
        cx.adopt(params)
        result = _call(cx, derivative.function, [(it, copies.get(it.name, value)) for it, value in given])
        if region.ended:
            raise cx.refuse("not-differentiable", f"{derivative.function.describe()} never returns")
        result = _concrete(cx, result)
        floats = [it for it in _results(result) if _floats(it)]
        wanted = {"jvp": len(chosen), "vjp": len(floats)}.get(kind, 0)
        if kind in ("grad", "value_and_grad") and not (isinstance(result, Number) and result.is_float):
            message = f"`lw.{kind}` needs a function that gives one float, but this gives {result.describe()}"
            raise cx.refuse("not-differentiable", message, "reduce the result to a float, or use `lw.vjp` or `lw.jvp`")
        if not floats:
            raise cx.refuse("not-differentiable", f"this function gives {result.describe()}, which has no floats")
        if len(seeds) != wanted:
            each = "a tangent for each name in `wrt`" if kind == "jvp" else "a cotangent for each float result"
            raise cx.refuse("type-mismatch", f"`lw.{kind}` takes {each}, so {wanted}, but is given {len(seeds)}")
    if kind == "jvp":
        named = zip(seeds, chosen.items(), strict=True)
        starts = [it for seed, (name, like) in named for it in _matched(cx, seed, like, f"the tangent of `{name}`")]
    elif kind == "vjp":
        starts = [it for pair in zip(seeds, floats, strict=True) for it in _matched(cx, *pair, "a cotangent", region)]
    else:
        starts = [constant(_floats(result)[0].type, 1)]
    lengths = extents_in(result)
    local = {length: Value(i64) for length in lengths if not cx.visible(length)}
    for length, copy in local.items():
        cx.polys[copy] = poly_of(cx, length)
        cx.naturals.add(copy)
    value = _with_lengths(_rebuilt(result, lambda old: Value(old.type)), iter([local.get(it, it) for it in lengths]))
    with cx.nested() as zeros:
        likes = [it for it in _results(value) if _floats(it)] if kind == "jvp" else chosen.values()
        found = Tuple(tuple(_derivative_like(cx, like) for like in likes))
    results: Any = (*local.values(), *_operands(value), *_floats(found))
    body = n.Region(region.finish_ops(), n.Yield(span, (*local, *_operands(result))))
    cx.add(cast(n.Op, Differentiate(span, results, tuple(args), tuple(starts), params, body, kind == "jvp")))
    cx.absorb(zeros)
    cx.has_derivatives = True
    is_tuple = len(found.items) > 1 if kind == "jvp" else isinstance(derivative.wrt, tuple)
    answer = found if is_tuple else found.items[0]
    return Tuple((value, answer)) if kind == "value_and_grad" else answer


def with_custom_vjp(
    cx: ArrayContext, target: Definition, call: Callable[[], FrontValue], args: Sequence[FrontValue], keywords: Keywords
) -> FrontValue:
    """Types `call`, which calls `target` within a derivative, and the `backward` that `target` has."""
    assert target.backward is not None
    span, backward = cx.span, Static(target.backward)
    first = len(cx.region.items)
    result = _concrete(cx, call())
    forward = OpenRegion(cx.region.items[first:]).finish_ops()
    keywords = {name: it for name, it in keywords.items() if it != NONE or not isinstance(target, Launchable)}
    given = match_arguments(cx, target.name, _parameters(cx, Static(target)), args, keywords)
    inputs = [value for _, value in given]
    cotangents = [_derivative_like(cx, it) for it in _results(result)]
    params: Any = tuple(_floats(Tuple(tuple(cotangents))))
    slots = _parameters(cx, backward)
    if len(slots) < len(inputs) + len(cotangents):
        cotangents = [it for it in cotangents if _floats(it)]
    if len(slots) != len(inputs) + len(cotangents):
        takes = f"the {len(inputs)} inputs of `{target.name}` and then {len(cotangents)} for its results"
        raise cx.refuse("type-mismatch", f"`{target.backward.name}` must take {takes}, but it takes {len(slots)}")
    floats = [(parameter.name, value) for parameter, value in given if _floats(value) or _is_float(value)]
    arrays = [(name, value) for name, value in floats if value.holds_arrays]
    # It may call `target`, whose derivative then matters only to a derivative of a higher order.
    with cx.overriding(derivative_order=cx.derivative_order - 1), cx.nested() as region:
        cx.adopt(params)
        answer = _call(cx, backward, list(zip(slots, [*inputs, *cotangents], strict=True)))
        gradients = _results(answer) if len(_results(answer)) in {len(arrays), len(floats)} - {1} else [answer]
        covered = arrays if len(gradients) == len(arrays) else floats
        if len(gradients) != len(covered):
            names = ", ".join(f"`{name}`" for name, _ in arrays or floats)
            message = f"`{target.backward.name}` must give a gradient for each of {names}, not {answer.describe()}"
            raise cx.refuse("type-mismatch", message)
        pairs = zip(gradients, covered, strict=True)
        yielded = [it for own, (name, like) in pairs for it in _matched(cx, own, like, f"the gradient of `{name}`")]
    reached = tuple(it for _, value in covered for it in _floats(value))
    uncovered = {it for name, value in floats if name not in dict(covered) for it in _floats(value)}
    read = free_values([n.Scope(span, (), n.Label(), n.Region(forward, n.Yield(span, tuple(_floats(result)))))])
    others = tuple(it for it in read if slots_of(it) and (it not in reached or it in uncovered))
    value = _rebuilt(result, lambda old: Value(old.type) if slots_of(old) else old)
    results: Any = tuple(_floats(value))
    body = n.Region(region.finish_ops(), n.Yield(span, tuple(yielded)))
    cx.add(cast(n.Op, CustomVjp(span, results, tuple(_floats(result)), reached, others, params, body, target.name)))
    return value


def _is_float(value: FrontValue) -> bool:
    return isinstance(value, Literal) and value.is_float
