"""Chooses between the driver's maths functions and the library's.

OpenCL allows most functions a larger error than lanewise does. So only those whose allowance is within our bounds are
left to the driver, unless the kernel has `fast_math`.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import bf16, f32, f64, i64
from lanewise.lower.intrinsics import ABSENT_ON_GPUS, FROM_LIBM, IN_LIBRARY, lower_intrinsics

_ACCURATE = frozenset("exp log sin cos".split())
_LESS_ACCURATE = frozenset(
    """exp2 exp10 expm1 sinh cosh tanh log2 log10 log1p pow powi cbrt hypot
    tan sinpi cospi asin acos atan atan2 erf erfc""".split()
)
_ABSENT = ABSENT_ON_GPUS | FROM_LIBM | (IN_LIBRARY - _ACCURATE - _LESS_ACCURATE)
_NEED_F64 = frozenset(("hypot", "powi"))
"""The library computes these in f64, even for an f32."""
_NOT_IN_LIBRARY = frozenset("asinh acosh atanh lgamma tgamma".split())
"""For an f32, the driver's f64 function is accurate enough."""


def lower_maths(kernel: Kernel, *, has_f64: bool) -> Kernel:
    is_fast = kernel.settings.fast_math

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim):
            return None
        builder, (first, *_) = Builder(op.span), op.args
        if op.op in _NOT_IN_LIBRARY and first.type is f32 and has_f64 and not is_fast:
            result = builder.convert(builder.prim(op.op, builder.convert(first, f64)), f32)
        elif op.op == "rsqrt" and first.type is f64 and not is_fast:
            result = builder.prim("div", 1.0, builder.prim("sqrt", first))
        elif op.op == "convert" and op.result.type is bf16 and first.type.is_integer and first.type.bits == 32:
            # The printer would go through an f64.
            result = builder.convert(builder.convert(first, i64), bf16)
        else:
            return None
        return builder.ops, (result,)

    names = _ABSENT if is_fast else _ABSENT | (_LESS_ACCURATE if has_f64 else _LESS_ACCURATE - _NEED_F64)
    kernel = lower_intrinsics(kernel, names=names)
    return replace(kernel, body=rewrite(kernel.body, change))
