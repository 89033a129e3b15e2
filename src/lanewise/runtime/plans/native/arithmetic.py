"""The interpreter's arithmetic, which must agree with `ir.evaluate`.

A slot holds an integer extended to 64 bits, or a float as a double. Each instruction takes two words and gives one. A
narrower result is then wrapped or rounded by a second instruction. For the basic operations on `f32`, rounding twice in
this way gives the same as rounding once.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from lanewise.ir.arrays.plan import Compute
from lanewise.ir.types import Scalar, boolean, f32, f64, i64, u64
from lanewise.ir.values import Constant, Operand

_ELEMENTARY = (
    "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh cbrt exp exp2 expm1 log log2 log10 log1p".split()
)
_ELEMENTARY_OF_TWO = ["atan2", "hypot", "pow"]
_HAS_X87 = np.finfo(np.longdouble).nmant == 63
"""`ir.evaluate` works out `f64` functions in long doubles. Other kinds of those need a library that may be absent."""
_SAFE_DIVISOR = "%zero = icmp eq i64 %y, 0; %flips = icmp eq i64 %y, -1; %odd = or i1 %zero, %flips"
_FLOORED = (
    f"{_SAFE_DIVISOR}; %by = select i1 %odd, i64 1, i64 %y; %rest = srem i64 %x, %by; %signs = xor i64 %rest, %by"
    "; %differ = icmp slt i64 %signs, 0; %inexact = icmp ne i64 %rest, 0; %adjusts = and i1 %differ, %inexact"
)
_UNSIGNED = "%zero = icmp eq i64 %y, 0; %by = select i1 %zero, i64 1, i64 %y"
_SHIFT = "%within = icmp ult i64 %y, 64; %moved = {} i64 %x, %y; %word = select i1 %within, i64 %moved, i64 0"
_EXTREME = (
    "%wins = fcmp {} double %fx, %fy; %nan = fcmp uno double {}, 0.0; %takes = or i1 %wins, %nan"
    "; %word = select i1 %takes, i64 %x, i64 %y"
)


def _in_long_double(name: str, *args: str) -> str:
    widened = "".join(f"%long.{arg} = fpext double %{arg} to x86_fp80; " for arg in args)
    call = f"call x86_fp80 @{name}l({', '.join(f'x86_fp80 %long.{arg}' for arg in args)})"
    return f"{widened}%long = {call}; %real = fptrunc x86_fp80 %long to double"


CODE: dict[str, str] = {
    **{name: f"%word = {name} i64 %x, %y" for name in "add sub mul and or xor".split()},
    **{name: f"%word = call i64 @llvm.{name}(i64 %x, i64 %y)" for name in "smin smax umin umax".split()},
    **{name: f"%flag = icmp {name} i64 %x, %y" for name in "eq ne slt sle sgt sge ult ule ugt uge".split()},
    "in_range": "%from = icmp sge i64 %x, 0; %to = icmp slt i64 %x, %y; %flag = and i1 %from, %to",
    "sabs": "%word = call i64 @llvm.abs(i64 %x, i1 false)",
    "uabs": "%word = add i64 %x, 0",
    "sfloordiv": f"{_FLOORED}; %truncated = sdiv i64 %x, %by; %down = sext i1 %adjusts to i64"
    "; %floored = add i64 %truncated, %down; %special = mul i64 %x, %y"
    "; %word = select i1 %odd, i64 %special, i64 %floored",
    "smod": f"{_FLOORED}; %more = select i1 %adjusts, i64 %by, i64 0; %word = add i64 %rest, %more",
    "ufloordiv": f"{_UNSIGNED}; %quotient = udiv i64 %x, %by; %word = select i1 %zero, i64 0, i64 %quotient",
    "umod": f"{_UNSIGNED}; %word = urem i64 %x, %by",
    "shl": _SHIFT.format("shl"),
    "ushr": _SHIFT.format("lshr"),
    "sshr": "%by = call i64 @llvm.umin(i64 %y, i64 63); %word = ashr i64 %x, %by",
    "sign_extend": "%high = shl i64 %x, %y; %word = ashr i64 %high, %y",
    **{f"f.{name}": f"%real = f{name} double %fx, %fy" for name in "add sub mul div".split()},
    **{f"f.{name}": f"%flag = fcmp o{name} double %fx, %fy" for name in "eq lt le gt ge".split()},
    "f.ne": "%flag = fcmp une double %fx, %fy",
    "f.neg": "%real = fneg double %fx",
    "f.abs": "%real = call double @llvm.fabs(double %fx)",
    **{f"f.{name}": f"%real = call double @llvm.{name}(double %fx)" for name in "sqrt floor ceil trunc".split()},
    "f.round": "%real = call double @llvm.rint(double %fx)",
    "f.copysign": "%real = call double @llvm.copysign(double %fx, double %fy)",
    "f.fmod": "%real = frem double %fx, %fy",
    "f.min": _EXTREME.format("olt", "%fx"),
    "f.max": _EXTREME.format("ogt", "%fx"),
    "f.fmin": _EXTREME.format("olt", "%fy"),
    "f.fmax": _EXTREME.format("ogt", "%fy"),
    "f.isnan": "%flag = fcmp uno double %fx, 0.0",
    "f.isinf": "%size = call double @llvm.fabs(double %fx); %flag = fcmp oeq double %size, 0x7FF0000000000000",
    "f.isfinite": "%size = call double @llvm.fabs(double %fx); %flag = fcmp olt double %size, 0x7FF0000000000000",
    **{f"f32.{name}": f"%real = call double @{name}(double %fx)" for name in _ELEMENTARY},
    **{f"f32.{name}": f"%real = call double @{name}(double %fx, double %fy)" for name in _ELEMENTARY_OF_TWO},
    **{f"f64.{name}": _in_long_double(name, "fx") for name in _ELEMENTARY if _HAS_X87},
    **{f"f64.{name}": _in_long_double(name, "fx", "fy") for name in _ELEMENTARY_OF_TWO if _HAS_X87},
    "round_to_f32": "%single = fptrunc double %fx to float; %real = fpext float %single to double",
    "f32_from_bits": "%bits = trunc i64 %x to i32; %single = bitcast i32 %bits to float"
    "; %real = fpext float %single to double",
    **{f"{sign}.to_f64": f"%real = {sign}itofp i64 %x to double" for sign in "su"},
    **{
        f"{sign}.to_f32": f"%single = {sign}itofp i64 %x to float; %real = fpext float %single to double"
        for sign in "su"
    },
    **{f"f.to_{sign}": f"%word = call i64 @llvm.fpto{sign}i.sat(double %fx)" for sign in "su"},
}
"""Each instruction's LLVM IR. It reads the words `%x` and `%y`, or the same as doubles, and its last line gives the
result: an integer `%word`, a boolean `%flag` or a double `%real`.
"""


def compute_function(first_opcode: int) -> str:
    """The LLVM IR of `i64 compute(i64 opcode, i64 x, i64 y)`, with opcodes in the order of `CODE`."""
    endings = {"%word": "add i64 %word, 0", "%flag": "zext i1 %flag to i64", "%real": "bitcast double %real to i64"}
    cases = " ".join(f"i64 {first_opcode + k}, label %case{k}" for k in range(len(CODE)))
    lines = ["define internal i64 @compute(i64 %op, i64 %x, i64 %y) noinline {"]
    lines += ["%fx = bitcast i64 %x to double", "%fy = bitcast i64 %y to double"]
    lines += [f"switch i64 %op, label %case0 [{cases}]"]
    for k, code in enumerate(CODE.values()):
        whole = f"{code}; %result = {endings[code.split('; ')[-1][:5]]}; ret i64 %result"
        own = re.sub(r"%(?!f?[xy]\b)", f"%case{k}.", whole)
        lines += [f"case{k}:", *own.split("; ")]
    lines.append("}")
    for name in (*_ELEMENTARY, *_ELEMENTARY_OF_TWO):
        for real, suffix in [("double", "")] + [("x86_fp80", "l")] * _HAS_X87:
            lines.append(f"declare {real} @{name}{suffix}({', '.join([real] * (1 + (name in _ELEMENTARY_OF_TWO)))})")
    return "\n".join(lines)


class Link(NamedTuple):
    """One instruction of a chain. Its first operand is the result of the link before, or else the chain's start."""

    name: str
    operand: Operand = Constant(i64, 0)


def narrowing(scalar: Scalar) -> list[Link]:
    """Turns a 64-bit result into a value of a type."""
    if scalar.is_float:
        return [Link("round_to_f32")] * (scalar is f32)
    if scalar.bits == 64 or scalar is boolean:
        return []
    if scalar.is_signed:
        return [Link("sign_extend", Constant(i64, 64 - scalar.bits))]
    return [Link("and", Constant(i64, scalar.highest))]


def decoding(scalar: Scalar) -> list[Link] | None:
    """Turns an element's bytes, in the low end of a word, into a value."""
    if scalar.is_float:
        return {f32: [Link("f32_from_bits")], f64: []}.get(scalar)
    return [Link("ne")] if scalar is boolean else narrowing(scalar)


def chain_for(step: Compute) -> list[Link] | None:
    """The instructions that compute a step from its first argument, or None if only Python can."""
    op, given, result = step.op.removeprefix("strict_"), step.args[0].type, step.result.type
    sign, rest = "s" if given.is_signed else "u", step.args[1:]
    if result.is_float and result not in (f32, f64):
        return None
    if op == "convert":
        return _conversion(given, result)
    if op == "muladd" and result.is_float:
        return [Link("f.mul", rest[0]), *narrowing(result), Link("f.add", rest[1]), *narrowing(result)]
    if op == "not":
        return [Link("xor", Constant(i64, 1 if given is boolean else -1)), *narrowing(result)]
    if op == "neg" and given.is_integer:
        return [Link("mul", Constant(i64, -1)), *narrowing(result)]
    if given is boolean and op not in ("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "min", "max"):
        return None
    if len(rest) > 1 or any(arg.type is not given for arg in rest):
        return None
    if given.is_float:
        names = [f"f.{op}", f"{given.name}.{op}"]
    else:
        names = ["ult"] if op == "in_range" and given is u64 else [sign + op, op]
    return next(([Link(name, *rest), *narrowing(result)] for name in names if name in CODE), None)


def _conversion(given: Scalar, result: Scalar) -> list[Link]:
    if result is boolean:
        return [Link("f.ne" if given.is_float else "ne")]
    if given.is_float == result.is_float:
        return narrowing(result) or [Link("or")]
    if result.is_float:
        return [Link(f"{'s' if given.is_signed else 'u'}.to_{result.name}")]
    if result is u64:
        return [Link("f.to_u")]
    return [Link("f.to_s"), Link("smax", Constant(i64, result.lowest)), Link("smin", Constant(i64, result.highest))]
