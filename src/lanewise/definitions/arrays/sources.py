"""An array function's plan and kernels as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.definitions.arrays.typed import ArrayVariants, KernelCompiler
from lanewise.definitions.driver.variants import Specialisable
from lanewise.definitions.sources import check_kind, code_kinds, compiled_text, warp_size_for
from lanewise.ir.arrays.plan import kernels_in
from lanewise.ir.arrays.plan_printer import print_plan
from lanewise.runtime import targets
from lanewise.runtime.plans.executor import layout_for


def function_source(
    function: Specialisable[ArrayVariants], kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> str:
    check_kind(kind, ["plan", "ir", *code_kinds()])
    target = code_kinds().get(kind) or targets.chosen().target
    made = function.variants().typed_for(function, warp_size_for(kind), args, kwargs).plan(target)
    compiler = KernelCompiler(function.name)
    with compiler.lock():
        if kind == "plan":
            return print_plan(made)
        parts = [
            (compiler.compilation(kernel), layout_for(kernel, True, False, *[2] * len(kernel.arrays)))
            for kernel in kernels_in(made.steps)
        ]
        if target.dialect and kind not in ("ir", *target.printers):
            from lanewise.codegen.cxx.source import plan_source

            return plan_source([compilation.lowered(target, layout) for compilation, layout in parts], target.dialect())
        return "\n".join(compiled_text(compilation, kind, layout) for compilation, layout in parts)
