"""The private builtins through which the actors' runtime library calls the host. No user's code can name them."""

from __future__ import annotations

from functools import partial

from lanewise.frontend.builtin import Handler
from lanewise.frontend.context import Context
from lanewise.frontend.conversions import implicitly
from lanewise.frontend.values import Number, Thing
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Value


def _service(op: str, cx: Context, *args: Thing) -> Thing:
    result = Value(i64)
    cx.add(n.Service(cx.span, (result,), op, tuple(implicitly(cx, arg, i64, op) for arg in args), uniform=False))
    return Number(result)


def _has_failed(cx: Context) -> Thing:
    result = Value(boolean)
    cx.add(n.Failed(cx.span, result))
    return Number(result)


SERVICES: dict[str, Handler] = {
    **{f"mail.{op}": partial(_service, op) for op in ("now", "wait", "wake", "lock", "unlock")},
    "mail.has_failed": _has_failed,
}
