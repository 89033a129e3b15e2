"""Inlines library code into IR that is being lowered. It is trusted, so it gets no run-time checks."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.diagnostics.errors import InternalError
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import Inferred, TypingContext
from lanewise.frontend.python.core.errors import Fatal, Refusal
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.syntax.translator import Translator, until_stable
from lanewise.frontend.python.types.data import data_type, to_scalars
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.views import ArrayView
from lanewise.frontend.python.warps.operators import OperatorFunction
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer, Group, Operand, Tile
from lanewise.ir.walk import operands_of
from lanewise.language.definition import Func
from lanewise.language.spellings import All


def inline(func: Func, args: Sequence[object], builder: Builder, kernel: Kernel) -> tuple[Operand, ...]:
    """Appends the body of `func` to `builder`, and gives the scalars of its result.

    An argument is an operand, a buffer, a group (which arrives as a handle), an `Operator` or an intrinsic's name
    (which arrives as a function), a Python constant, or a tuple of those.
    """
    memory = Inferred()

    def run(cx: TypingContext) -> tuple[Operand, ...]:
        try:
            result = cx.call(Static(func), [_thing(cx, arg, kernel) for arg in args])
            return () if result == NONE else tuple(to_scalars(cx, result, data_type(cx, result, "a result"), ""))
        except Refusal as refusal:
            cx.report(refusal)
            return ()

    try:
        cx, results = until_stable(
            lambda: Translator(builder.span, memory, kernel.block, kernel.warp_size, trusted=True), run
        )
    except Fatal as fatal:
        raise InternalError(f"library code was refused:\n{fatal.diagnostic}") from None
    if cx.errors:
        raise InternalError(f"library code was refused:\n{cx.errors[0]}")
    cx.end(n.Yield(builder.span, results))
    body = cx.finish()
    for op in body.ops:
        builder.add(op)
    return operands_of(body.exit)


def _thing(cx: TypingContext, arg: object, kernel: Kernel) -> FrontValue:
    if isinstance(arg, FrontValue):
        return arg
    if isinstance(arg, Operand):
        return Number(arg)
    if isinstance(arg, Group):
        return Handle(arg, All if isinstance(arg, Tile) else None)
    match arg:
        case tuple():
            return Tuple(tuple(_thing(cx, item, kernel) for item in arg))
        case Buffer():
            return ArrayView.of(arg, [compute_size(cx, extent, kernel.sizes) for extent in arg.shape])
        case n.Operator():
            return OperatorFunction(arg)
        case str():
            return Builtin(arg, lambda cx, a, b: _by_name(cx, arg, a, b))
    return lift(cx, arg)


def _by_name(cx: TypingContext, op: str, a: FrontValue, b: FrontValue) -> FrontValue:
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return Tuple(tuple(_by_name(cx, op, *pair) for pair in zip(a.items, b.items, strict=True)))
    return apply(cx, op, a, b)
