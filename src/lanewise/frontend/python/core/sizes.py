"""Sizes as values: computes a size expression, and recovers the expression that a value stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Protocol

from lanewise.frontend.python.core.context import CallFrame, TypingContext
from lanewise.ir import nodes as n
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.logic.poly import Extreme, Poly

_ARITHMETIC = {
    "add": Poly.__add__,
    "sub": Poly.__sub__,
    "mul": Poly.__mul__,
    "floordiv": Poly.__floordiv__,
    "mod": Poly.__mod__,
    "min": Poly.minimum,
    "max": Poly.maximum,
}
_MAX_TERMS = 16
_MAX_DEPTH = 32


def visible_sizes(frame: CallFrame) -> dict[str, Operand]:
    return (visible_sizes(frame.around) if frame.around else {}) | frame.sizes


def compute_size(cx: TypingContext, poly: Poly, sizes: Mapping[str, Operand]) -> Operand:
    if unbound := sorted(poly.names - sizes.keys()):
        message = f"no parameter of this function gives the size `{unbound[0]}` a value"
        help = f"name it in a parameter's type, as in `x: Array[f32, {unbound[0]}]` or `count: lw.Size[{unbound[0]}]`"
        raise cx.refuse("unbound-size", message, help)
    total: Operand = Constant(i64, 0)
    for monomial, coefficient in sorted(poly.terms, key=lambda term: term[1] < 0):
        product: Operand = constant(i64, abs(coefficient))
        for atom in monomial:
            if isinstance(atom, str):
                factor = sizes[atom]
            elif isinstance(atom, Extreme):
                factor = cx.prim(atom.op, compute_size(cx, atom.left, sizes), compute_size(cx, atom.right, sizes))
            else:
                parts = (compute_size(cx, part, sizes) for part in (atom.numerator, atom.denominator))
                factor = cx.prim("floordiv", *parts)
            product = cx.prim("mul", product, factor)
        total = cx.prim("add" if coefficient > 0 else "sub", total, product)
    return total


class KnownSizes(Protocol):
    prims: dict[Value, n.Prim]
    polys: dict[Value, Poly]


def poly_of(cx: KnownSizes, operand: Operand, depth: int = 0) -> Poly:
    """An i64 in terms of the kernel's sizes. A value that is no such expression gets a name of its own."""
    if isinstance(operand, Constant):
        return Poly.of(int(operand.value))
    if operand not in cx.polys:
        prim, poly = cx.prims.get(operand), None
        if prim is not None and prim.op in _ARITHMETIC and depth < _MAX_DEPTH:
            poly = _ARITHMETIC[prim.op](*(poly_of(cx, arg, depth + 1) for arg in prim.args))
        if poly is None or len(poly.terms) > _MAX_TERMS or len(str(poly)) > 40 * _MAX_TERMS:
            poly = Poly.of(f"{operand.name or '?'}#{len(cx.polys)}")
        cx.polys[operand] = poly
    return cx.polys[operand]


def resolve_size(cx: TypingContext, poly: Poly, sizes: Mapping[str, Operand]) -> Poly:
    """An expression in a function's own size names, in terms of the kernel's."""
    return poly_of(cx, compute_size(cx, poly, sizes))


def equal_sizes(cx: TypingContext, a: Poly, b: Poly) -> bool:
    """Whether `a` and `b` are always equal, by arithmetic and by the equalities in `requires`."""
    difference = a - b
    for required in cx.requires:
        if difference.constant == 0:
            break
        if required.relation == "==":
            zero = required.left - required.right
            if difference in (zero, -zero):
                return True
            for name in sorted(zero.names & difference.names):
                line = zero.linear_in(name)
                if line is not None and line[0].constant in (1, -1):
                    difference = difference.substitute({name: -line[1] * line[0]})
                    break
                # `n % 2 == 0` makes `n` twice something.
                for _, factor in zero.terms:
                    multiple = {name: Poly.of(f"{name}/{abs(factor)}") * abs(factor)}
                    if zero.substitute(multiple).constant == 0:
                        difference = difference.substitute(multiple)
    return difference.constant == 0


def show_size(poly: Poly) -> str:
    return re.sub(r"#\d+", "", str(poly))
