"""List displays and comprehensions. In a kernel, each makes a small array."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from lanewise.frontend.python.builtins.iteration import CountedIterator, unpacked, unroll
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.usage import assigned_in
from lanewise.frontend.python.core.values import FrontValue, Literal, Range, RecordValue, Tuple
from lanewise.frontend.python.numbers.arithmetic import truth
from lanewise.frontend.python.numbers.conversions import constant_int, natural
from lanewise.frontend.python.types.fragments import Fragment
from lanewise.frontend.python.types.small.arrays import elements_of, from_elements, within_limit
from lanewise.ir.values import FALSE, TRUE

Evaluate = Callable[[TypingContext, ast.expr], FrontValue]


def make_list(cx: TypingContext, items: Sequence[FrontValue]) -> FrontValue:
    """A list of records or fragments is a tuple, since no small array holds them."""
    if (own := cx.list_of(items)) is not None:
        return own
    elements = elements_of(cx, Tuple(tuple(items)))
    is_of_records = all(type(item) in (RecordValue, Fragment) for item in elements.flat)
    return Tuple(tuple(items)) if is_of_records else from_elements(cx, elements)


def refuse_repetition(cx: TypingContext, node: ast.BinOp, left: FrontValue, right: FrontValue) -> None:
    """Python repeats `[x] * 3`, and an array would scale it. Nobody means the second, so neither is guessed."""
    for side, count in ((node.left, right), (node.right, left)):
        is_single = isinstance(side, ast.List) and len(side.elts) == 1 and not isinstance(side.elts[0], ast.Starred)
        if is_single and isinstance(node.op, ast.Mult) and not getattr(count, "is_float", True):
            help = "write `lw.zeros(3, f32)`, or `[x for _ in range(3)]`"
            raise cx.refuse("unsupported", "a list is an array here, so `*` does not repeat it", help)


def comprehension(cx: TypingContext, node: ast.ListComp, evaluate: Evaluate) -> FrontValue:
    """It is unrolled. Its variables are the parameters of a `lambda`, which gives them a scope of their own."""
    items: list[FrontValue] = []

    def with_names(expression: ast.expr, bound: dict[str, FrontValue]) -> FrontValue:
        return cx.call(evaluate(cx, _as_lambda(expression, tuple(bound))), list(bound.values()))

    def run(generators: Sequence[ast.comprehension], bound: dict[str, FrontValue]) -> None:
        if not generators:
            items.append(with_names(node.elt, bound))
            within_limit(cx, (len(items),))
            return
        first = generators[0]
        for count, item in enumerate(_items(cx, with_names(first.iter, bound))):
            with cx.overriding(unrolled=(*cx.unrolled, count)):
                cx.spend()
                inner = bound | dict(_bound(cx, first.target, item))
                if all(_holds(cx, with_names(test, inner)) for test in first.ifs):
                    run(generators[1:], inner)

    run(node.generators, {})
    return make_list(cx, items)


@lru_cache(maxsize=512)
def _as_lambda(body: ast.expr, names: tuple[str, ...]) -> ast.Lambda:
    parameters = [ast.copy_location(ast.arg(name), body) for name in names]
    arguments = ast.arguments(posonlyargs=[], args=parameters, kwonlyargs=[], kw_defaults=[], defaults=[])
    return ast.copy_location(ast.Lambda(arguments, body), body)


def _items(cx: TypingContext, iterable: FrontValue) -> Iterator[FrontValue]:
    try:
        for end in (iterable.start, iterable.stop, iterable.step) if isinstance(iterable, Range) else ():
            constant_int(cx, end, "the range of a comprehension")
        source = unroll(cx, iterable)
    except Refusal:
        if help := cx.other_ways.get(ast.ListComp):
            message = "a comprehension runs only over a tuple, or a short range or array of constant length"
            raise cx.refuse("unsupported", message, help) from None
        raise
    if isinstance(source, CountedIterator):
        return (source.at(Literal(at)) for at in range(constant_int(cx, natural(source.length), "its length")))
    return iter(source.parts)


def _bound(cx: TypingContext, target: ast.expr, value: FrontValue) -> Iterator[tuple[str, FrontValue]]:
    if isinstance(target, ast.Name):
        yield target.id, value
        return
    targets = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    value = unpacked(cx, value, len(targets))
    if not isinstance(value, Tuple) or len(value.items) != len(targets):
        names = ", ".join(assigned_in([target]))
        raise cx.refuse("type-mismatch", f"{value.describe()} cannot be unpacked into `{names}`")
    for pair in zip(targets, value.items, strict=True):
        yield from _bound(cx, *pair)


def _holds(cx: TypingContext, test: FrontValue) -> bool:
    if (known := truth(cx, test)) not in (TRUE, FALSE):
        message = "the `if` of a comprehension must be known at compile time, because it decides the array's size"
        raise cx.refuse("unsupported", message, "choose a value instead: `[a if condition else b for ...]`")
    return known == TRUE
