"""Python's operators on numbers, and comparisons of tuples and records."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from enum import Enum, Flag
from functools import partial
from itertools import product
from typing import Any

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import call_special, overloaded, special_name
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    StringValue,
    Tuple,
    have_same_parts,
)
from lanewise.frontend.python.numbers.complex_numbers import complex_operation
from lanewise.frontend.python.numbers.conversions import emit_as, holds, integer, meeting_type, narrows, python_float
from lanewise.ir.comparisons import COMPARISONS
from lanewise.ir.nodes import Formatted
from lanewise.ir.types import Scalar, boolean, f32, f64, i32, i64, u64
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value

_PYTHON: dict[str, tuple[str, Callable[..., Any], type[ast.AST] | None]] = {
    "add": ("+", operator.add, ast.Add),
    "sub": ("-", operator.sub, ast.Sub),
    "mul": ("*", operator.mul, ast.Mult),
    "div": ("/", operator.truediv, ast.Div),
    "floordiv": ("//", operator.floordiv, ast.FloorDiv),
    "mod": ("%", operator.mod, ast.Mod),
    "matmul": ("@", operator.matmul, ast.MatMult),
    "pow": ("**", operator.pow, ast.Pow),
    "shl": ("<<", operator.lshift, ast.LShift),
    "shr": (">>", operator.rshift, ast.RShift),
    "and": ("&", operator.and_, ast.BitAnd),
    "or": ("|", operator.or_, ast.BitOr),
    "xor": ("^", operator.xor, ast.BitXor),
    "not": ("~", operator.invert, ast.Invert),
    "neg": ("-", operator.neg, ast.USub),
    "abs": ("abs", operator.abs, None),
    "min": ("min", lambda a, b: b if b != b else min(a, b), None),
    "max": ("max", lambda a, b: b if b != b else max(a, b), None),
    "eq": ("==", operator.eq, ast.Eq),
    "ne": ("!=", operator.ne, ast.NotEq),
    "lt": ("<", operator.lt, ast.Lt),
    "le": ("<=", operator.le, ast.LtE),
    "gt": (">", operator.gt, ast.Gt),
    "ge": (">=", operator.ge, ast.GtE),
}
"""For each intrinsic, Python's symbol, function and syntax node."""
OPERATOR_NODES = {node: op for op, (_, _, node) in _PYTHON.items() if node}
OPERATOR_FUNCTIONS = {function: op for op, (_, function, _) in _PYTHON.items() if op not in ("min", "max")}
_BITWISE = ("and", "or", "xor", "not", "shl", "shr")
_KEEP_NATURAL = ("add", "mul", "floordiv", "mod", "min", "max", "and", "or", "xor", "shr")
_KEEP_HALVES = ("convert", "neg", "abs", "min", "max", "fmin", "fmax", "select")
_MAX_HALF_DEPTH = 8
_MAX_LITERAL_BITS = 4096
_MAX_MULTIPLIED_POWER = 4


def apply(cx: TypingContext, op: str, *operands: FrontValue) -> FrontValue:
    """`op` is the name of the operator's intrinsic."""
    values = [operand for operand in operands if isinstance(operand, Numeric)]
    if len(values) < len(operands) or op == "matmul":
        return _on_non_numbers(cx, op, operands)
    if op in _BITWISE:
        for value in values:
            integer(cx, value, f"an operand of `{_PYTHON[op][0]}`")
    literals = [value.value for value in values if isinstance(value, Literal)]
    if len(literals) == len(values) and (folded := _fold(cx, op, literals)) is not None:
        return folded
    if op in ("shl", "shr"):
        return _shift(cx, op, *values)
    if op in COMPARISONS:
        return _compare(cx, op, *values)
    met = meeting_type(cx, values)
    if met is not None and met.is_float:
        return Number(_on_floats(cx, op, values, met.computed))
    if op == "div" or any(each.is_float for each in values):
        return python_float(_on_floats(cx, op, values, cx.python_float))
    if met is boolean and op in (*_BITWISE, "min", "max"):
        return Number(_on_integers(cx, {"min": "and", "max": "or"}.get(op, op), values, boolean))
    scalar = None if met is None or met is boolean else met.computed
    result = _on_integers(cx, op, values, scalar or i64)
    natural = op in _KEEP_NATURAL and all(each.is_natural for each in values)
    return _integer_result(op, values, result, natural, has_type=scalar is not None)


def _integer_result(op: str, values: Sequence[Numeric], result: Operand, natural: bool, *, has_type: bool) -> Number:
    """A result made only of literals and booleans has no written type either, as long as its range is known."""
    may_narrow = result.type is i64 and narrows(values)
    if has_type:
        return Number(result, natural, narrows=may_narrow)
    ranges = [found for value in values if (found := value.known_range) is not None]
    if len(ranges) < len(values):
        # A variable that has held only literals so far has no range. Its arithmetic must not decide its type.
        return Number(result, natural, adapts=True, narrows=may_narrow)
    within = _range_of(op, ranges)
    return Number(result, natural, within, adapts=holds(i32 if may_narrow else i64, within), narrows=may_narrow)


def _compare(cx: TypingContext, op: str, a: Numeric, b: Numeric) -> Number:
    a, b = _rounded_like(cx, a, b), _rounded_like(cx, b, a)
    met = meeting_type(cx, [a, b]) or (cx.python_float if a.is_float or b.is_float else i64)
    scalar = i32 if met is boolean and op not in ("eq", "ne") else met.computed
    return Number(cx.prim(op, emit_as(cx, a, scalar), emit_as(cx, b, scalar)))


def _rounded_like(cx: TypingContext, value: Numeric, other: Numeric) -> Numeric:
    """As in NumPy, a 16-bit float is compared in its own type, so that it equals the literal that it was made from."""
    half = _half_of(cx, other.operand) if isinstance(other, Number) and other.is_typed else None
    if value.is_typed or half is None:
        return value
    # A literal beyond the type's range becomes infinite here, and is not refused.
    return Number(emit_as(cx, Number(emit_as(cx, value, f64)) if isinstance(value, Literal) else value, half))


def _half_of(cx: TypingContext, operand: Operand, depth: int = 0) -> Scalar | None:
    """The narrow float type that holds `operand`, also where it became an f32 only to pass through `abs` or `max`."""
    if not operand.type.is_float or operand.type.bits <= 16:
        return operand.type if operand.type.is_float else None
    prim = cx.prims.get(operand) if isinstance(operand, Value) and operand.type is f32 else None
    if prim is None or prim.op not in _KEEP_HALVES or depth > _MAX_HALF_DEPTH:
        return None
    floats = [arg for arg in prim.args if arg.type.is_float]
    found = {_half_of(cx, arg, depth + 1) for arg in floats if isinstance(arg, Value)}
    half = found.pop() if len(found) == 1 else None
    constants = (arg for arg in floats if isinstance(arg, Constant))
    return half if half and all(cx.convert(cx.convert(each, half), f32) == each for each in constants) else None


def _fold(cx: TypingContext, op: str, numbers: list[int | float]) -> FrontValue | None:
    if op in ("pow", "shl") and all(isinstance(number, int) for number in numbers):
        if abs(numbers[0]) > (op == "pow") and numbers[1] * int(numbers[0]).bit_length() > _MAX_LITERAL_BITS:
            raise cx.refuse("type-mismatch", "this number is too large for any type")
    try:
        result = _PYTHON[op][1](*numbers)
    except (ArithmeticError, ValueError):
        return None
    if isinstance(result, bool):
        return Number(Constant(boolean, result))
    if isinstance(result, int) and result.bit_length() > _MAX_LITERAL_BITS:
        raise cx.refuse("type-mismatch", "this number is too large for any type")
    if isinstance(result, complex):
        return None
    return Literal(float(result) if any(isinstance(number, float) for number in numbers) else result)


def _range_of(op: str, ranges: Sequence[tuple[int, int]]) -> tuple[int, int] | None:
    (low, high), (least, most) = ranges[0], ranges[-1]
    if op in ("and", "or", "xor") and min(low, least) >= 0:
        return 0, (1 << max(high, most).bit_length()) - 1
    if op == "mod" and least > 0:
        return 0, most - 1
    if op == "abs":
        return 0, max(-low, high)
    is_monotonic = op in ("add", "sub", "mul", "neg", "not", "min", "max") or (op == "floordiv" and least > 0)
    if not is_monotonic and not (op in ("shl", "shr") and 0 <= least <= most < i64.bits):
        return None
    ends = [_PYTHON[op][1](*corner) for corner in product(*ranges)]
    return (min(ends), max(ends)) if holds(i64, (min(ends), max(ends))) else None


def _on_floats(cx: TypingContext, op: str, values: Sequence[Numeric], scalar: Scalar) -> Operand:
    if op == "pow" and isinstance(values[1], Literal) and values[1].value in range(1, _MAX_MULTIPLIED_POWER + 1):
        return _power(cx, emit_as(cx, values[0], scalar), int(values[1].value))
    return cx.prim(op, *(emit_as(cx, value, scalar) for value in values))


def _on_integers(cx: TypingContext, op: str, values: Sequence[Numeric], scalar: Scalar) -> Operand:
    operands = [emit_as(cx, value, scalar) for value in values]
    if op in ("floordiv", "mod"):
        message = ("divides ", Formatted(operands[0]), " by zero")
        cx.check("division-by-zero", [cx.prim("ne", operands[1], 0)], message)
    if op != "pow":
        return cx.prim(op, *operands)
    base, exponent = operands
    if isinstance(exponent, Constant):
        if exponent.value < 0:
            raise cx.refuse("type-mismatch", "an integer has no negative powers", "convert the base: `f32(x) ** ...`")
        return _power(cx, base, int(exponent.value)) if exponent.value else Constant(scalar, 1)
    cx.check("assertion", [cx.prim("ge", exponent, 0)], ("raises an integer to the power ", Formatted(exponent)))
    return cx.prim("ipow", base, exponent)


def _power(cx: TypingContext, base: Operand, exponent: int) -> Operand:
    if exponent == 1:
        return base
    root = _power(cx, base, exponent // 2)
    square = cx.prim("mul", root, root)
    return cx.prim("mul", square, base) if exponent % 2 else square


def _shift(cx: TypingContext, op: str, value: Numeric, count: Numeric) -> Number:
    """The result has the type of `value`. A literal or a boolean there takes the type of `count`."""
    met = next((own for side in (value, count) if (own := meeting_type(cx, [side])) not in (None, boolean)), None)
    scalar = (met or i64).computed
    if isinstance(count, Literal):
        if count.value < 0:
            raise cx.refuse("type-mismatch", "a shift cannot be negative")
        amount: Operand = Constant(scalar, min(count.value, scalar.bits))
    else:
        assert isinstance(count, Number)
        amount = count.operand
        if amount.type.bits > scalar.bits:
            amount = cx.prim("min", cx.convert(amount, u64), scalar.bits)
    result = cx.prim(op, emit_as(cx, value, scalar), cx.convert(amount, scalar))
    natural = op == "shr" and value.is_natural
    return _integer_result(op, [value, count], result, natural, has_type=met is not None)


def _on_non_numbers(cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue:
    if (result := complex_operation(cx, op, operands) or overloaded(cx, op, operands)) is not None:
        return result
    if op == "ne" and (result := overloaded(cx, "eq", operands)) is not None:
        return Number(cx.prim("not", truth(cx, result)))
    if op in ("min", "max") and (result := overloaded(cx, "lt" if op == "min" else "gt", operands[::-1])) is not None:
        return cx.branch(truth(cx, result), lambda: operands[1], lambda: operands[0])
    for operand in operands:
        if (result := operand.operate(cx, op, operands)) is not None:
            return result
    if op in ("eq", "ne") and (equal := _equal(cx, *operands)) is not None:
        return Number(equal if op == "eq" else cx.prim("not", equal))
    match operands:
        case [Static(Flag() as a), Static(Flag() as b)] if op in ("and", "or", "xor") and type(a) is type(b):
            return Static(_PYTHON[op][1](a, b))
        case [Tuple(left), Tuple(right)] if op in ("lt", "le", "gt", "ge") and len(left) == len(right):
            return Number(_in_order(cx, op, left, right))
    described = " and ".join(operand.describe() for operand in operands)
    raise cx.refuse("type-mismatch", f"`{_PYTHON[op][0]}` does not work on {described}", _operator_help(op, operands))


def _operator_help(op: str, operands: Sequence[FrontValue]) -> str:
    if op in ("eq", "ne") and Static(None) in operands:
        return "write `is None` or `is not None`"
    for position, operand in enumerate(operands):
        if isinstance(operand, RecordValue) and operand.record.struct is not None:
            name = "lt" if op in ("min", "max") else "r" * (position and op not in COMPARISONS) + special_name(op)
            return f"define `__{name}__` in `{operand.record}`, or work on its fields"
    has_tuple = any(isinstance(operand, Tuple) for operand in operands)
    return "tuples have no arithmetic: work on their parts, or make an array with `[*t]`" if has_tuple else ""


def _in_order(cx: TypingContext, op: str, left: Sequence[FrontValue], right: Sequence[FrontValue]) -> Operand:
    """As in Python, the first items that differ decide."""
    holds: Operand = TRUE if op in ("le", "ge") else FALSE
    for pair in reversed(list(zip(left, right, strict=True))):
        tied = cx.prim("and", truth(cx, apply(cx, "eq", *pair)), holds)
        holds = cx.prim("or", truth(cx, apply(cx, f"{op[0]}t", *pair)), tied)
    return holds


def _equal(cx: TypingContext, a: FrontValue, b: FrontValue) -> Operand | None:
    match a, b:
        case Static(), Static():
            return TRUE if a == b else FALSE
        case (Static(None), StringValue() | Literal() | Number()) | (
            StringValue() | Literal() | Number(),
            Static(None),
        ):
            return FALSE
        case StringValue((str(left),)), StringValue((str(right),)):
            return TRUE if left == right else FALSE
    if not have_same_parts(a, b):
        return None
    equal: Operand = TRUE
    for pair in zip(a.parts, b.parts, strict=True):
        equal = cx.prim("and", equal, truth(cx, apply(cx, "eq", *map(partial(_as_tuple, cx), pair))))
    return equal


def _as_tuple(cx: TypingContext, part: FrontValue) -> FrontValue:
    """An array in a record is equal to another if all their elements are."""
    length = getattr(part, "shape", [None])[0]
    return (
        Tuple(tuple(part.item(cx, Literal(k)) for k in range(int(length.value))))
        if isinstance(length, Constant)
        else part
    )


def truth(cx: TypingContext, given: FrontValue) -> Operand:
    match given:
        case Literal(value):
            return TRUE if value else FALSE
        case Number(operand):
            return operand if operand.type is boolean else cx.prim("ne", cx.convert(operand, operand.type.computed), 0)
        case Tuple(items):
            return TRUE if items else FALSE
        case Static(None | Enum() as known) | StringValue((str(known),)):
            return TRUE if known else FALSE
        case ComplexValue():
            return truth(cx, apply(cx, "ne", given, Literal(0)))
    answer = call_special(cx, "bool", given) or call_special(cx, "len", given)
    return given.truth(cx) if answer is None else truth(cx, answer)
