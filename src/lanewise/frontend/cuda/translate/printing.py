"""`printf`, whose format becomes a message with Python's format specifications."""

from __future__ import annotations

import re
from collections import deque

from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.pointers import address_of
from lanewise.frontend.cuda.translate.tree import Node
from lanewise.frontend.cuda.translate.values import Pointer, Result, Rvalue
from lanewise.ir import nodes as n
from lanewise.ir.types import SCALARS, f64, i32, u8, u64
from lanewise.ir.values import Constant, Value

_CONVERSION = re.compile(r"%([-+ #0]*)(\d*)(?:\.(\d*))?(hh|h|ll|l|z|j|t|L)?(.?)", re.DOTALL)


def _text(value: Rvalue) -> str:
    if isinstance(value, Pointer) and len(value.targets) == 1 and not value.terms:
        if (text := value.targets[0].text) is not None:
            return text[value.offset :].partition("\0")[0]
    raise Unsupported("a string that is not a literal")


def text_of(cx: Context, node: Node) -> str:
    return _text(cx.value(node))


def printf(cx: Context, call: Node) -> Result:
    values = deque(cx.value(node) for node in call.arguments)
    count = Constant(i32, len(values) - 1)
    if not cx.running:
        return count
    template, parts, position = _text(values.popleft()), list[str | n.Formatted](), 0
    for found in _CONVERSION.finditer(template):
        parts.append(template[position : found.start()])
        position = found.end()
        if found[5] != "%" and not values:
            raise Unsupported("a `printf` with too few arguments")
        parts.append("%" if found[5] == "%" else _converted(cx, found, values.popleft()))
    cx.add(n.Print(cx.span, tuple(part for part in (*parts, template[position:]) if part != "")))
    return count


def _converted(cx: Context, found: re.Match[str], value: Rvalue) -> str | n.Formatted:
    flags, width, precision, length, letter = found.groups()
    if letter == "s":
        return f"%{flags}{width}{'' if precision is None else '.' + precision}s" % _text(value)
    if letter == "p" and isinstance(value, Pointer):
        return n.Formatted(cx.convert(address_of(cx, value), u64), "#x")
    is_float = letter in tuple("fFeEgG")
    if not isinstance(value, Value | Constant) or value.type.is_float != is_float:
        raise Unsupported(f"`{found[0]}` with an argument of another type")
    if not is_float and (letter not in tuple("diuxXoc") or precision is not None):
        raise Unsupported(f"`{found[0]}` in a format")
    bits = {None: 32, "h": 16, "hh": 8}.get(length, 64)
    scalar = f64 if is_float else u8 if letter == "c" else SCALARS[f"{'i' if letter in 'di' else 'u'}{bits}"]
    sign = "" if not scalar.is_signed and not is_float else "+" if "+" in flags else " " if " " in flags else ""
    align = "<" if "-" in flags else "" if "0" in flags else ">"
    spec = f"{align}{sign}{'#' * ('#' in flags)}{'0' * (not align)}{width}"
    spec += "" if precision is None else f".{precision or 0}"
    return n.Formatted(cx.convert(value, scalar), spec + ("d" if letter in "iu" else letter))
