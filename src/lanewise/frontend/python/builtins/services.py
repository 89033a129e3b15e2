"""The private builtins through which the actors' runtime library calls the host. No user's code can name them."""

from __future__ import annotations

from functools import partial

from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Number
from lanewise.frontend.python.numbers.conversions import implicitly
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Value


def _service(op: str, cx: TypingContext, *args: FrontValue) -> FrontValue:
    result = Value(i64)
    cx.add(n.Service(cx.span, (result,), op, tuple(implicitly(cx, arg, i64, op) for arg in args), uniform=False))
    return Number(result)


SERVICES: dict[str, Implementation] = {
    **{f"mail.{op}": partial(_service, op) for op in ("now", "wait", "wake", "lock", "unlock")},
    "mail.has_failed": lambda cx: Number(cx.add_value(n.Failed, boolean)),
}
