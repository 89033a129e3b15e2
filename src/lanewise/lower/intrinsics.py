"""Replaces the intrinsics that a target lacks with functions of the library.

A function is typed once in a process, for each type, and copied from then on. The intrinsics within it are replaced
too, except for the one that it implements. So it can call that one to leave a rare case to the code generator.
"""

from __future__ import annotations

import importlib
from dataclasses import replace

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.entries.inline import inline
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.rounding import with_fused_products
from lanewise.ir.types import Scalar, f32, f64
from lanewise.ir.values import Value
from lanewise.ir.walk import walk

_MODULES = {
    "integers": "ipow ffs byte_perm funnel_shift_left funnel_shift_right",
    "philox": "random_bits random_uniform random_normal random_uniform_f64 random_normal_f64",
    "maths.floats": "rcp fast_div saturate fdim isnormal hypot",
    "maths.exponentials": "exp exp2 exp10 expm1 sinh cosh tanh",
    "maths.logarithms": "log log2 log10 log1p pow powi cbrt",
    "maths.trigonometry": "sin cos tan sinpi cospi asin acos atan atan2",
    "maths.error_functions": "erf erfc erfinv erfcinv normcdf normcdfinv",
    "maths.bessel": "cyl_bessel_i0 cyl_bessel_i1 j0 j1 y0 y1 jn yn",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
"""The module of the library that has each intrinsic, under the same name. It is imported only when it is needed."""

FROM_LIBM = frozenset(("j0", "j1", "y0", "y1"))
"""The library's are only for a target with no libm, since they are slower."""
IN_LIBRARY = frozenset(_HOMES) - FROM_LIBM
ABSENT_ON_GPUS = frozenset(("ipow", *_MODULES["philox"].split()))
_ONLY_IN_F32 = ("tan", "cosh", "hypot")
"""In f64, these would be less accurate than on a GPU, so libm serves."""

_templates: dict[tuple[frozenset[str], str, Scalar], n.Operator] = {}


def lower_intrinsics(kernel: Kernel, *, names: frozenset[str]) -> Kernel:
    if not any(isinstance(op, n.Prim) and is_replaced(op.op, op.args[-1].type, names) for op in walk(kernel.body)):
        return kernel
    return replace(kernel, body=_replaced(kernel.body, kernel, names))


def is_replaced(name: str, scalar: Scalar, names: frozenset[str]) -> bool:
    return name in names and not (scalar is f64 and name in _ONLY_IN_F32)


def _replaced(region: n.Region, kernel: Kernel, names: frozenset[str], but: str = "") -> n.Region:
    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.op == but or not is_replaced(op.op, op.args[-1].type, names):
            return None
        template = _template(op, kernel, names)
        body = clone(template.body, dict(zip(template.params, op.args, strict=True)))
        assert isinstance(body.exit, n.Yield)
        return body.ops, body.exit.values

    return rewrite(region, change)


def _template(op: n.Prim, kernel: Kernel, names: frozenset[str]) -> n.Operator:
    params = tuple(Value(arg.type) for arg in op.args)
    scalar = next((param.type for param in params if param.type.is_float), params[0].type)
    if (key := (names, op.op, scalar)) not in _templates:
        function = getattr(importlib.import_module(f"lanewise.library.{_HOMES[op.op]}"), op.op)
        constants = {f32: ["single"], f64: ["double"]}.get(scalar, [])
        forms = [importlib.import_module(f"lanewise.library.maths.{name}") for name in constants]
        builder = Builder(Span(f"<{op.op}>", 1))
        results = inline(function, (*forms, *params), builder, kernel)
        body = with_fused_products(n.Region(tuple(builder.ops), n.Yield(builder.span, results)))
        _templates[key] = n.Operator(params, _replaced(body, kernel, names, but=op.op))
    return _templates[key]
