"""A kernel's or an actor's code as text, at any stage. None of it needs a GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import mul
from typing import TYPE_CHECKING, Any

from lanewise.definitions.driver.cases import Case
from lanewise.definitions.driver.compilation import Compilation, compiling
from lanewise.definitions.driver.variants import Specialisable, Variants
from lanewise.devices.registry import CUDA, TARGETS, DeviceId, Target
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.ir.kernel import Alignment, Layout
from lanewise.ir.printer import print_kernel
from lanewise.language.definition import Definition
from lanewise.language.source import source_of
from lanewise.runtime.placement import alignment_on, layout_of
from lanewise.runtime.targets import alternatives, chosen

if TYPE_CHECKING:
    from lanewise.devices.cuda.toolchain import Resources

_COMMENTS = {"ir": "#", "plan": "#", "schedule": "#", "asm": "#", "llvm": ";"}


def code_kinds() -> dict[str, Target]:
    """The kinds of `source` that print lowered code, each with its target. C-family targets come first."""
    targets = sorted(TARGETS.values(), key=lambda target: target.dialect is None)
    dialects = {target.name: target for target in targets if target.dialect}
    return dialects | {kind: target for target in targets for kind in target.printers}


def kernel_kinds() -> list[str]:
    return ["ir", *code_kinds(), "lanes"]


def check_kind(kind: str, kinds: Sequence[str]) -> None:
    if kind not in kinds:
        raise ArgumentError("bad-setting", "kind", f"one of {', '.join(kinds)}", repr(kind))


def source_text(definition: Specialisable[Any], kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    check_kind(kind, kernel_kinds())
    # The picture shows a stencil in the tiles that it has on a GPU.
    target = CUDA if kind == "lanes" else code_kinds().get(kind)
    if not (args or kwargs or kind == "lanes") and len(cases := definition.variants().cases_to_show()) > 1:
        return each_case(kind, cases, lambda case: [_of_case(definition, case, warp_size_for(kind), target)])
    compilation, layout = compilation_for(definition, warp_size_for(kind), args, kwargs, target)
    with compiling(definition.name):
        return _lanes(definition, compilation) if kind == "lanes" else compiled_text(compilation, kind, layout)


def resources_for(
    definition: Specialisable[Any], architecture: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Resources:
    from lanewise.devices.cuda.toolchain import resources_of

    if not (args or kwargs) and len(cases := definition.variants().cases_to_show()) > 1:
        help = f'pass those of a call: `{definition.name}.resources("sm_90", ...)`'
        expected = f"arguments that choose among its {len(cases)} cases"
        raise ArgumentError("unchecked", definition.name, expected, "none", help)
    compilation, layout = compilation_for(definition, CUDA.warp_sizes[0], args, kwargs, CUDA)
    with compiling(definition.name):
        return resources_of(compilation.as_launched(CUDA, layout), architecture)


def each_case(kind: str, cases: Sequence[Case], kernels: Callable[[Case], Sequence[tuple[Compilation, Layout]]]) -> str:
    """The code of several cases, each under a comment that names it. C++ stays one file, with numbered entries."""
    target = code_kinds().get(kind)
    parts = [(case, *part) for case in cases for part in kernels(case)]
    with compiling(parts[0][1].kernel.name if parts else kind):
        if target is None or target.dialect is None or kind in target.printers:
            return "\n".join(heading(kind, case) + compiled_text(it, kind, layout) for case, it, layout in parts)
        from lanewise.codegen.cxx.source import plan_source

        index = "".join(heading(kind, case, f"Entry {number}") for number, (case, _, _) in enumerate(parts))
        lowered = [compilation.lowered(target, layout) for _, compilation, layout in parts]
        return index + plan_source(lowered, target.dialect(), "Each entry is for one case.")


def heading(kind: str, case: Case, subject: str = "The case") -> str:
    """A comment of one line. Only printable ASCII is left of the user's text, and the full stop ends any escape."""
    text = ", ".join(case.choices).encode("unicode_escape").decode()
    return f"{_COMMENTS.get(kind, '//')} {subject} with {text}.\n"


def actor_source(actor: Specialisable[Any], kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    if (target := code_kinds().get(str(kind))) is None:
        return source_text(actor, kind, args, kwargs)
    if kind not in target.actor_printers:
        kinds = [each for each, owner in code_kinds().items() if each in owner.actor_printers]
        help = f"actors do not run on {target.vendor or target.name}'s GPUs"
        raise ArgumentError("bad-setting", "kind", f"{alternatives(['ir', *kinds])} for an actor", repr(kind), help)
    compilation, layout = compilation_for(actor, warp_size_for(kind), args, kwargs, target)
    with compiling(actor.name):
        return target.actor_printers[kind](compilation.lowered(target, layout))


def warp_size_for(kind: str) -> int:
    """The chosen warp size, unless the target of this kind of code lacks it."""
    target, size = code_kinds().get(kind), chosen().warp_size
    return size if target is None or size in target.warp_sizes else target.warp_sizes[0]


def compiled_text(compilation: Compilation, kind: str, layout: Layout) -> str:
    if kind == "ir":
        return print_kernel(compilation.checked())
    target = code_kinds()[kind]
    if compilation.runs_in_phases(target):
        from lanewise.definitions.driver.phases import phases_of

        comment, phases = _COMMENTS.get(kind, "//"), enumerate(phases_of(compilation, layout)[1])
        return "\n".join(f"{comment} Phase {at}.\n{compiled_text(it, kind, it.kernel.layout)}" for at, it in phases)
    lowered = compilation.as_launched(target, layout)
    if kind in target.printers:
        return target.printers[kind](lowered)
    from lanewise.codegen.cxx.source import kernel_source

    assert target.dialect is not None
    return kernel_source(lowered, target.dialect())


def _lanes(definition: Definition, compilation: Compilation) -> str:
    """The picture of the lanes. A kernel that the checks refuse is drawn too, with its errors."""
    from lanewise.visualise.lanes import draw
    from lanewise.visualise.source_lines import rows_of

    errors = []
    try:
        compilation.report()
    except CompileError as error:
        errors = error.diagnostics
    return draw(compilation.kernel, rows_of(source_of(definition), compilation.kernel, errors))


def compilation_for(
    definition: Specialisable[Any],
    warp_size: int,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    target: Target | None = None,
) -> tuple[Compilation, Layout]:
    """The compilation and layout that a call with these arguments would use. The default is small, dense, aligned."""
    variants: Variants = definition.variants()
    if args or kwargs:
        forms, values, addresses, _ = variants.binder.read(args, kwargs)
        binding = variants.binder.bind(forms, values)
        special = variants.specialisation(warp_size, binding.types, binding.constants, binding.sizes, None, target)
        grid = (extent.evaluate(binding.sizes) for extent in special.grid) if special.grid else (1, 1, 1)
        compilation = variants.typed(definition, special).compilation
        gpu = next((array.form.gpu for array in binding.arrays if array.form.gpu), None)
        gpu = (gpu or DeviceId(target.name, 0)) if target and target.merges_accesses else None
        fixable = compilation.fixable_sizes() if target and not target.dialect else ()
        layout = layout_of(binding, gpu, map(mul, grid, special.block), fixable)
        if gpu is not None:
            layout = replace(layout, alignment=alignment_on(gpu, binding, addresses, compilation.kernel, layout))
        return compilation, layout
    return _of_case(definition, variants.cases_to_show()[0], warp_size, target)


def _of_case(
    definition: Specialisable[Any], case: Case, warp_size: int, target: Target | None
) -> tuple[Compilation, Layout]:
    variants: Variants = definition.variants()
    compilation = variants.typed(definition, variants.of_case(case, warp_size, target)).compilation
    return compilation, default_layout(compilation, target)


def default_layout(compilation: Compilation, target: Target | None) -> Layout:
    arrays = compilation.kernel.arrays
    packed = tuple(array.name for array in arrays if array.shape[1:] and array.shape[-1].constant)
    layout = Layout(tuple(array.name for array in arrays), small=True, packed_rows=packed)
    return best_aligned(compilation, layout, target)


def best_aligned(compilation: Compilation, layout: Layout, target: Target | None) -> Layout:
    """`layout` for arrays that start at multiples of 16 bytes, and sizes that are multiples of 16."""
    is_used = target is not None and target.merges_accesses
    return replace(layout, alignment=Alignment.best(compilation.kernel)) if is_used else layout
