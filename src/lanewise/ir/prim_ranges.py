"""The range of each primitive's result, from the ranges of its arguments. A boolean is 0 or 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar, boolean
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

EITHER: Range = (0, 1)
MAY_WRAP = frozenset({"add", "sub", "mul", "neg", "abs", "shl", "floordiv", "convert"})
SAME_IN_ANY_WIDTH = frozenset(
    "add sub mul neg abs min max floordiv mod and or xor not shl shr select eq ne lt le gt ge in_range".split()
)

_ARITHMETIC: dict[str, Callable[..., Range]] = {
    "add": ranges.add,
    "sub": ranges.sub,
    "mul": ranges.mul,
    "neg": ranges.neg,
    "abs": ranges.absolute,
    "floordiv": ranges.floordiv,
    "mod": ranges.mod,
    "and": ranges.bit_and,
    "or": ranges.bit_or,
    "xor": ranges.bit_xor,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "convert": lambda a: a,
    "bitcast": lambda a: a,
}


def full_range(scalar: Scalar) -> Range:
    """For a float type the answer is meaningless, and is never used."""
    return scalar.lowest, scalar.highest


def unwrapped_range(op: n.Prim, args: Sequence[Range]) -> Range | None:
    """The range of the result before it wraps to its type. None if nothing is known."""
    result, given = op.result.type, op.args[0].type
    if given.is_float or result.is_float:
        return None
    if result is boolean:
        return _truth(op.op, args)
    if arithmetic := _ARITHMETIC.get(op.op):
        return arithmetic(*args)
    match op.op:
        case "not":
            return ranges.sub((-1, -1) if result.is_signed else (result.highest, result.highest), args[0])
        case "shl" if ranges.within(args[1], (0, result.bits - 1)):
            return ranges.shl(args[0], args[1])
        case "shr":
            return ranges.shr(args[0], args[1] if ranges.within(args[1], (0, result.bits)) else (0, result.bits))
        case "popc" | "ffs":
            return 0, args[0][1].bit_length() if args[0][0] >= 0 else given.bits
        case "clz" if args[0][0] >= 0:
            return given.bits - args[0][1].bit_length(), given.bits - args[0][0].bit_length()
        case "ctz" if args[0][0] > 0:
            return 0, args[0][1].bit_length() - 1
        case "clz" | "ctz":
            return 0, given.bits
    return None


def _truth(op: str, args: Sequence[Range]) -> Range:
    a, b = args[0], args[-1]
    match op:
        case "lt" | "le":
            return _below(a, b, int(op == "lt"))
        case "gt" | "ge":
            return _below(b, a, int(op == "gt"))
        case "eq":
            return ranges.mul(_below(a, b, 0), _below(b, a, 0))
        case "ne" | "xor":
            return ranges.sub((1, 1), _truth("eq", args))
        case "in_range":
            return ranges.mul(_below((0, 0), a, 0), _below(a, b, 1))
        case "and":
            return ranges.mul(a, b)
        case "or":
            return max(a[0], b[0]), max(a[1], b[1])
        case "not":
            return ranges.sub((1, 1), a)
    return EITHER


def _below(a: Range, b: Range, gap: int) -> Range:
    """The truth of `a + gap <= b`."""
    return int(a[1] + gap <= b[0]), int(a[0] + gap <= b[1])
