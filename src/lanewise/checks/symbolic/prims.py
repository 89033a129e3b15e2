"""The exact term for a primitive on integers and booleans, where there is one. A boolean is 0 or 1."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import nodes as n
from lanewise.ir.evaluate import fold
from lanewise.ir.types import boolean
from lanewise.ir.values import constant
from lanewise.logic import ranges
from lanewise.logic.formulas import (
    Formula,
    at_least,
    at_most,
    choose,
    either,
    equal,
    indicator,
    less,
    maximum,
    minimum,
    truth,
)
from lanewise.logic.terms import ZERO, Term, number

_MAX_MASK_RUNS = 4
_MAX_BITS = 6
"""Bits of a variable mask, each of which costs a case."""
_MAX_PRODUCT_ITEMS = 48
_MAX_DEGREE = 5


def unwrapped_term(op: n.Prim, args: Sequence[Term]) -> Term | None:
    """The result before it wraps to its type."""
    scalar = op.result.type
    if op.op == "select":
        return choose(truth(args[0]), args[1], args[2])
    if scalar.is_float or op.args[0].type.is_float:
        return None
    if scalar is boolean:
        return indicator(_condition(op.op, args))
    a, b = args[0], args[-1]
    match op.op:
        case "convert" | "bitcast":
            return a
        case "add" | "sub":
            return a + b if op.op == "add" else a - b
        case "mul" if len(a.items) * len(b.items) <= _MAX_PRODUCT_ITEMS and a.degree + b.degree <= _MAX_DEGREE:
            return a * b
        case "neg":
            return -a
        case "not":
            return -a + (-1 if scalar.is_signed else scalar.highest)
        case "abs":
            return maximum(a, -a)
        case "min" | "max":
            return minimum(a, b) if op.op == "min" else maximum(a, b)
        case "floordiv" | "mod":
            return a // b if op.op == "floordiv" else a % b
        case "shl" | "shr" if b.constant is not None:
            power = 1 << (b.constant if 0 <= b.constant < scalar.bits else scalar.bits)
            return a * power if op.op == "shl" else a // power
        case "and" | "or" | "xor" if (both := _bit_and(a, b)) is not None:
            return both if op.op == "and" else a + b - both * (1 if op.op == "or" else 2)
        case "ipow" if b.constant == 2:
            return a * a if len(a.items) ** 2 <= _MAX_PRODUCT_ITEMS and 2 * a.degree <= _MAX_DEGREE else None
    if any(arg.atoms for arg in args):
        return None
    constants = [constant(given.type, arg.offset) for given, arg in zip(op.args, args, strict=True)]
    return number(int(fold(op.op, constants, scalar).value))


def _condition(op: str, args: Sequence[Term]) -> Formula:
    a, b = args[0], args[-1]
    match op:
        case "lt" | "gt":
            return less(a, b) if op == "lt" else less(b, a)
        case "le" | "ge":
            return at_most(a, b) if op == "le" else at_least(a, b)
        case "in_range":
            return less(a, b) & at_least(a)
        case "and" | "or":
            return truth(a) & truth(b) if op == "and" else truth(a) | truth(b)
        case "not":
            return ~truth(a)
        case "convert":
            return ~equal(a)
    same = equal(a, b)
    if ranges.within(ranges.hull(a.bounds, b.bounds), (0, 1)):
        same = either(truth(a), truth(b), ~truth(b))
    return same if op == "eq" else ~same


def _bit_and(a: Term, b: Term) -> Term | None:
    if a.constant is not None:
        a, b = b, a
    if b.constant is not None:
        return _masked(a, b.constant) if a.atoms else number(a.offset & b.offset)
    highest = min((side.bounds[1] for side in (a, b) if side.bounds[0] >= 0), default=1 << _MAX_BITS)
    if highest.bit_length() > _MAX_BITS:
        return None
    powers = [1 << bit for bit in range(highest.bit_length())]
    return sum((indicator(truth(a // power % 2) & truth(b // power % 2)) * power for power in powers), ZERO)


def _masked(term: Term, mask: int) -> Term | None:
    """Each run of ones in `mask` is a quotient and a remainder."""
    if mask < 0:
        dropped = _masked(term, ~mask)
        return None if dropped is None else term - dropped
    total = ZERO
    for _ in range(_MAX_MASK_RUNS):
        if mask:
            low = mask & -mask
            run = mask & ~(mask + low)
            total += term // low % (run // low + 1) * low
            mask ^= run
    return None if mask else total
