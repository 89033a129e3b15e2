"""Spells the intrinsics. No spelling has undefined behaviour, and none evaluates an argument twice."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression, binary, conditional, negation, prefix
from lanewise.codegen.cxx.names import C_NAMES
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import COMPARISONS, NEGATED
from lanewise.ir.types import Scalar, bf16, boolean, f16, f32, f64, i32
from lanewise.ir.values import Constant, constant

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}


def spell(dialect: Dialect, op: n.Prim, args: Sequence[Expression]) -> Expression:
    name, scalar = op.op, op.args[-1].type if op.op in ("select", "jn", "yn") else op.args[0].type
    if name == "convert":
        return convert(dialect, args[0], scalar, op.result.type)
    if name == "bitcast":
        if scalar.is_integer and op.result.type.is_integer:
            return dialect.cast(op.result.type, args[0])
        return dialect.call("bits_as", op.result.type, *args)
    if name == "select":
        return conditional(*args)
    if name in COMPARISONS:
        # With a NaN, `!(a < b)` is not `a >= b`.
        has_opposite = not scalar.is_float or name in ("eq", "ne")
        opposite = binary(args[0], COMPARISONS[NEGATED[name]], args[1]) if has_opposite else None
        return binary(args[0], COMPARISONS[name], args[1])._replace(opposite=opposite)
    if scalar is boolean:
        return negation(args[0]) if name == "not" else binary(args[0], _LOGICAL[name], args[1])
    return _of_floats(dialect, name, scalar, args) if scalar.is_float else _of_integers(dialect, op, scalar, args)


def convert(dialect: Dialect, value: Expression, source: Scalar, to: Scalar) -> Expression:
    if source is to:
        return value
    if source in (f16, bf16):
        return convert(dialect, dialect.call(f"{source}_to_f32", None, value), f32, to)
    if to is boolean:
        return binary(value, "!=", dialect.literal(constant(source, 0)))
    if to is f16 and source is f64:
        return dialect.call("f64_to_f16", None, value)
    if to is bf16 and source is not f32 and source.bits >= 32:
        # Rounding to nearest twice, first to an f32, could give the wrong neighbour.
        wide = f64 if source.bits == 32 else source
        odd = dialect.call("round_to_odd", wide, convert(dialect, value, source, wide))
        return dialect.call("f32_to_bf16", None, odd)
    if to in (f16, bf16):
        # The step to f32 is exact, except for integers that are far beyond the largest f16 anyway.
        return dialect.call(f"f32_to_{to}", None, convert(dialect, value, source, f32))
    if source.is_float and not to.is_float:
        return dialect.call("truncate", to, value, source=source)
    return dialect.cast(to, value)


def _of_floats(dialect: Dialect, name: str, scalar: Scalar, args: Sequence[Expression]) -> Expression:
    match name:
        case "add" | "sub" | "mul" | "div":
            return binary(args[0], _ARITHMETIC[name], args[1])
        case "fast_div" if scalar is f32:
            return dialect.call(name, scalar, *args)
        case "strict_div" | "fast_div":
            return binary(args[0], "/", args[1])
        case "neg":
            return prefix("-", args[0])
        case "rcp":
            return binary(dialect.literal(Constant(scalar, 1.0)), "/", args[0])
        case "min" | "max" | "floordiv" | "mod":
            return dialect.call(f"float_{name}", scalar, *args)
        case "strict_add" | "strict_sub" | "strict_mul" | "powi" | "saturate":
            return dialect.call(name, scalar, *args)
        case "isnan" | "isinf" | "isfinite" | "isnormal" | "signbit":
            # C has these only as macros, whose results are not booleans.
            return dialect.call(name, scalar, *args)
    return dialect.call_maths(C_NAMES.get(name, name), scalar, *args)


def _of_integers(dialect: Dialect, op: n.Prim, scalar: Scalar, args: Sequence[Expression]) -> Expression:
    name, last = op.op, op.args[-1]
    known = int(last.value) if isinstance(last, Constant) else -1
    # Signed overflow is undefined in C, so arithmetic that may wrap is left to a helper.
    may_wrap = scalar.is_signed and not op.exact
    match name:
        case "add" | "sub" | "mul" if not may_wrap:
            return binary(args[0], _ARITHMETIC[name], args[1])
        case "neg" if may_wrap:
            return dialect.call("sub", scalar, dialect.literal(Constant(scalar, 0)), args[0])
        case "neg":
            return prefix("-", args[0])
        case "abs" if not scalar.is_signed:
            return args[0]
        case "not":
            return prefix("~", args[0])
        case "and" | "or" | "xor":
            return binary(args[0], _BITWISE[name], args[1])
        case "floordiv" | "mod" if known > 0 and not scalar.is_signed:
            return binary(args[0], "%" if name == "mod" else "/", args[1])
        case "floordiv" if known > 0 and known.bit_count() == 1:
            return binary(args[0], ">>", Expression(str(known.bit_length() - 1)))
        case "mod" if known > 0 and known.bit_count() == 1:
            return binary(args[0], "&", dialect.literal(Constant(scalar, known - 1)))
        case "shl" | "shr" if 0 <= known < scalar.bits and (name == "shr" or not scalar.is_signed):
            return binary(args[0], "<<" if name == "shl" else ">>", Expression(str(known)))
        case "brev":
            return convert(dialect, dialect.call(name, scalar, *args), scalar.unsigned, scalar)
        case "popc" | "ffs" | "clz":
            # Some dialects, HIP among them, give these counts as unsigned.
            return dialect.cast(i32, dialect.call(name, scalar, *args))
    return dialect.call(name, scalar, *args)
