"""Inlines library code into IR that is being lowered. It is trusted, so it gets no run-time checks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.diagnostics.errors import InternalError
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import Inferred, TypingContext
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.syntax.translator import Translator, until_stable
from lanewise.frontend.python.types.data import data_type, from_scalars, to_scalars
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone
from lanewise.ir.values import Buffer, Group, Operand, TileGroup
from lanewise.language.definition import Func
from lanewise.language.spellings import All


def inline(func: Func, args: Sequence[object], builder: Builder, kernel: Kernel) -> tuple[Operand, ...]:
    """Appends the body of `func` to `builder`, and gives the scalars of its result.

    An argument is an operand, a buffer, a group (which arrives as a handle), an `Operator` or an intrinsic's name
    (which arrives as a function), a Python constant, or a tuple of those.
    """
    memory = Inferred()

    def run(cx: TypingContext) -> tuple[Operand, ...]:
        with cx.reporting():
            result = cx.call(Static(func), [_front_value(cx, arg, kernel) for arg in args])
            return () if result == NONE else tuple(to_scalars(cx, result, data_type(cx, result, "a result"), ""))
        return ()

    cx, results = until_stable(
        partial(Translator, builder.span, memory, kernel.block, kernel.warp_size, trusted=True), run
    )
    if results is None or cx.errors:
        raise InternalError(f"library code was refused:\n{cx.errors[0]}")
    cx.end(n.Yield(builder.span, results))
    return builder.splice(cx.finish())


def _front_value(cx: TypingContext, arg: object, kernel: Kernel) -> FrontValue:
    if isinstance(arg, FrontValue):
        return arg
    if isinstance(arg, Operand):
        return Number(arg)
    if isinstance(arg, Group):
        return Handle(arg, All if isinstance(arg, TileGroup) else None)
    match arg:
        case tuple():
            return Tuple(tuple(_front_value(cx, item, kernel) for item in arg))
        case Buffer():
            return ArrayView.of(arg, [compute_size(cx, extent, kernel.sizes) for extent in arg.shape])
        case n.Operator():
            return Builtin("operator", partial(_apply_operator, arg))
        case str():
            return Builtin(arg, lambda cx, a, b: _by_name(cx, arg, a, b))
    return lift(cx, arg)


def _by_name(cx: TypingContext, op: str, a: FrontValue, b: FrontValue) -> FrontValue:
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return Tuple(tuple(_by_name(cx, op, *pair) for pair in zip(a.items, b.items, strict=True)))
    return apply(cx, op, a, b)


def _apply_operator(operator: n.Operator, cx: TypingContext, a: FrontValue, b: FrontValue) -> FrontValue:
    data = data_type(cx, a, "an operator")
    given = [leaf for side in (a, b) for leaf in to_scalars(cx, side, data, "an operator's argument")]
    return from_scalars(cx, data, iter(cx.splice(clone(operator.body, dict(zip(operator.params, given, strict=True))))))
