"""An array function's plan and kernels as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.definitions.arrays.typed import ArrayVariants, KernelCompiler
from lanewise.definitions.driver.cases import Case
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.variants import Specialisable
from lanewise.definitions.sources import (
    best_aligned,
    check_kind,
    code_kinds,
    compiled_text,
    each_case,
    heading,
    warp_size_for,
)
from lanewise.ir.arrays.plan import Plan, kernels_in
from lanewise.ir.arrays.plan_printer import print_plan
from lanewise.ir.kernel import Layout
from lanewise.runtime import targets
from lanewise.runtime.plans.launches import layout_for


def function_source(
    function: Specialisable[ArrayVariants], kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> str:
    check_kind(kind, ["plan", "ir", *code_kinds()])
    target = code_kinds().get(kind) or targets.chosen().target
    variants, compiler = function.variants(), KernelCompiler(function.name)

    def plan_of(case: Case) -> Plan:
        return variants.function(function, variants.of_case(case, warp_size_for(kind)), {}).plan(target)

    def kernels_of(made: Plan) -> list[tuple[Compilation, Layout]]:
        parts = (
            (compiler.compilation(kernel), layout_for(kernel, True, False, *[2] * len(kernel.arrays)))
            for kernel in kernels_in(made.steps)
        )
        return [(compilation, best_aligned(compilation, layout, target)) for compilation, layout in parts]

    if not (args or kwargs) and len(cases := variants.cases_to_show()) > 1:
        if kind == "plan":
            return "\n".join(heading(kind, case) + print_plan(plan_of(case)) for case in cases)
        return each_case(kind, cases, lambda case: kernels_of(plan_of(case)))
    made = variants.typed_for(function, warp_size_for(kind), args, kwargs).plan(target)
    with compiler.lock():
        if kind == "plan":
            return print_plan(made)
        parts = kernels_of(made)
        if target.dialect and kind not in ("ir", *target.printers):
            from lanewise.codegen.cxx.source import plan_source

            return plan_source([compilation.lowered(target, layout) for compilation, layout in parts], target.dialect())
        return "\n".join(compiled_text(compilation, kind, layout) for compilation, layout in parts)
