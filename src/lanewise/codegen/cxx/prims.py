"""The C++ for each intrinsic. No spelling has undefined behaviour, and none repeats an argument."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.cxx.expressions import (
    C_TYPES,
    Expression,
    binary,
    call,
    cast,
    choice,
    literal,
    negation,
    prefix,
    unsigned_of,
)
from lanewise.codegen.cxx.names import C_NAMES
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar, bf16, boolean, f16, f32, f64, i32
from lanewise.ir.values import Constant, constant

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"eq": "!=", "ne": "==", "lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_HELPERS = {"in_range", "powi", "saturate", "isnan", "isinf", "isfinite", "isnormal", "signbit", "ctz", "byte_perm"}
_FUNNELS = {"funnel_shift_left": "__funnelshift_l", "funnel_shift_right": "__funnelshift_r"}


def spell(op: n.Prim, args: Sequence[Expression]) -> Expression:
    name, scalar = op.op, op.args[-1].type if op.op in ("select", "jn", "yn") else op.args[0].type
    if name == "convert":
        return convert(args[0], scalar, op.result.type)
    if name == "bitcast":
        if scalar.is_integer and op.result.type.is_integer:
            return cast(op.result.type, args[0])
        return call(f"lw_bits_as<{C_TYPES[op.result.type]}>", *args)
    if name == "select":
        return choice(*args)
    if name in _COMPARISONS:
        ordered = not scalar.is_float or name in ("eq", "ne")
        opposite = binary(args[0], _OPPOSITES[name], args[1]) if ordered else None
        return binary(args[0], _COMPARISONS[name], args[1])._replace(opposite=opposite)
    if name in _HELPERS:
        return call(f"lw_{name}", *args)
    if scalar is boolean:
        return negation(args[0]) if name == "not" else binary(args[0], _LOGICAL[name], args[1])
    return _of_floats(name, scalar, args) if scalar.is_float else _of_integers(op, scalar, args)


def convert(value: Expression, source: Scalar, to: Scalar) -> Expression:
    if source is to:
        return value
    if source in (f16, bf16):
        return convert(call(f"lw_{source}_to_f32", value), f32, to)
    if to is boolean:
        return binary(value, "!=", literal(constant(source, 0)))
    if to is f16:
        # Every integer that an f32 rounds is far beyond the largest f16.
        return call("lw_f64_to_f16", value) if source is f64 else call("lw_f32_to_f16", convert(value, source, f32))
    if to is bf16:
        exact = source is f32 or source.bits < 32
        odd = call("lw_round_to_odd", cast(f64, value) if source.bits == 32 else value)
        return call("lw_f32_to_bf16", convert(value, source, f32) if exact else odd)
    if source.is_float and not to.is_float:
        return call(f"lw_truncate<{C_TYPES[to]}>", value)
    return cast(to, value)


def _of_floats(name: str, scalar: Scalar, args: Sequence[Expression]) -> Expression:
    match name:
        case "add" | "sub" | "mul" | "div":
            return binary(args[0], _ARITHMETIC[name], args[1])
        case "strict_add" | "strict_sub" | "strict_mul":
            return call(f"__{'f' if scalar is f32 else 'd'}{name.removeprefix('strict_')}_rn", *args)
        case "strict_div":
            return binary(args[0], "/", args[1])
        case "neg":
            return prefix("-", args[0])
        case "min" | "max" | "floordiv" | "mod":
            return call(f"lw_float_{name}", *args)
        case "rcp":
            return binary(literal(Constant(scalar, 1.0)), "/", args[0])
        case "fast_div":
            return call("__fdividef", *args) if scalar is f32 else binary(args[0], "/", args[1])
    return call(C_NAMES.get(name, name) + "f" * (scalar is f32), *args)


def _of_integers(op: n.Prim, scalar: Scalar, args: Sequence[Expression]) -> Expression:
    name, last = op.op, op.args[-1]
    known = int(last.value) if isinstance(last, Constant) else -1
    wraps = scalar.is_signed and not op.exact
    match name:
        case "add" | "sub" | "mul":
            return call(f"lw_{name}", *args) if wraps else binary(args[0], _ARITHMETIC[name], args[1])
        case "neg":
            return call("lw_sub", literal(Constant(scalar, 0)), args[0]) if wraps else prefix("-", args[0])
        case "abs":
            return call("lw_abs", *args) if scalar.is_signed else args[0]
        case "not":
            return prefix("~", args[0])
        case "and" | "or" | "xor":
            return binary(args[0], _BITWISE[name], args[1])
        case "min" | "max":
            return call(name, *args)
        case "floordiv" | "mod" if known > 0 and not scalar.is_signed:
            return binary(args[0], "%" if name == "mod" else "/", args[1])
        case "floordiv" if known > 0 and known.bit_count() == 1:
            return binary(args[0], ">>", literal(Constant(i32, known.bit_length() - 1)))
        case "mod" if known > 0 and known.bit_count() == 1:
            return binary(args[0], "&", literal(Constant(scalar, known - 1)))
        case "shl" | "shr" if 0 <= known < scalar.bits and (name == "shr" or not scalar.is_signed):
            return binary(args[0], "<<" if name == "shl" else ">>", literal(Constant(i32, known)))
        case "popc" | "ffs" | "clz" | "brev":
            counted = call(f"__{name}{'ll' * (scalar.bits == 64)}", *args)
            # HIP's counts are unsigned.
            return convert(counted, unsigned_of(scalar), scalar) if name == "brev" else cast(i32, counted)
    return call(_FUNNELS.get(name, f"lw_{name}"), *args)
