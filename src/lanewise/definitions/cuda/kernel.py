"""A C++ kernel that Python can launch. It is translated for each block, and checked with the lengths of its arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from operator import mul
from typing import Any, NamedTuple

from lanewise.checks.cuda.launch import GRID_SIZES, with_grid
from lanewise.definitions.cuda.arguments import Matcher, aliases_among, as_elements, check_pointer
from lanewise.definitions.cuda.compilation import (
    CudaCompilation,
    Untranslatable,
    allowances_for,
    compilation_at,
    translated,
)
from lanewise.definitions.cuda.outcomes import Request
from lanewise.definitions.cuda.variables import Variables
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.grids import checked_block, checked_grid, given_shape
from lanewise.definitions.driver.report import Report
from lanewise.diagnostics.cuda_words import in_cuda_words
from lanewise.diagnostics.diagnostic import Note, diagnose, in_source_order
from lanewise.diagnostics.errors import ArgumentError, CompileError, KernelError
from lanewise.diagnostics.warning import WarnOnce
from lanewise.frontend.cuda.launches import LaunchSite
from lanewise.frontend.cuda.launches.kernels import KernelDefinition
from lanewise.frontend.cuda.parsing import Source
from lanewise.frontend.cuda.translate import Launch, Translation
from lanewise.ir.kernel import MAX_SHARED_BYTES, SMALL_LIMIT, Dim3, Layout
from lanewise.language.signature import ArrayType, Parameter, Signature
from lanewise.runtime import autograd, targets
from lanewise.runtime.arguments.binding import Binder
from lanewise.runtime.arrays import view_of
from lanewise.runtime.arrays.views import View
from lanewise.runtime.bounded import remember
from lanewise.runtime.launching import BoundLauncher, gpu_of
from lanewise.runtime.placement import device_for, layout_of

_WARP_SIZE = 32


class _Shape(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int


@dataclass(frozen=True)
class _Variant:
    translation: Translation
    compilation: CudaCompilation
    binder: Binder
    arrays: list[int]
    """For each array that is not a variable, the position of its argument among the translation's parameters."""
    scalars: list[int]


class CudaKernel:
    """`kernel[grid, block](...)` launches it. A third number gives the bytes of dynamic shared memory."""

    def __init__(
        self,
        source: Source,
        definition: KernelDefinition,
        variables: Variables,
        launches: Callable[[str], list[LaunchSite]],
    ) -> None:
        """`launches` reads from the source the launches of the kernel with a name."""
        self.name, self._launches = definition.name, launches
        self._source, self._definition, self._variables = source, definition, variables
        self._matcher: Matcher | None = None
        self._variants: dict[Hashable, _Variant] = {}
        self._launchers: dict[Hashable, BoundLauncher] = {}
        self._warn = WarnOnce()

    def __repr__(self) -> str:
        return f"<CUDA kernel {self.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise ArgumentError("bad-launch", self.name, "a grid and a block", "none", "call `kernel[grid, block](...)`")

    def __getitem__(self, shape: Any) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            help = "a stream is chosen by `with lw.stream(s):`"
            raise ArgumentError(
                "bad-launch", self.name, "`[grid, block]` or `[grid, block, shared_bytes]`", repr(shape), help
            )
        grid, block = checked_grid(given_shape("grid", shape[0])), checked_block(given_shape("block", shape[1]))
        return partial(self._launch, _Shape(grid, block, _shared_bytes(shape[2] if shape[2:] else 0)))

    def _launch(self, shape: _Shape, /, *args: Any, **kwargs: Any) -> None:
        matcher = self._matcher or self._first_matcher(shape)
        values, parameters = matcher.values(args, kwargs), matcher.parameters
        views = {
            at: view_of(each.name, values[at])
            for at, each in enumerate(parameters)
            if each.is_pointer and values[at] is not None
        }
        aliases = aliases_among([(parameters[at], view) for at, view in views.items()])
        null = frozenset(each.name for at, each in enumerate(parameters) if each.is_pointer and at not in views)
        least = {parameters[at].name: view.form.dtype.itemsize for at, view in views.items() if view.form.count}
        is_large = any(view.form.count * view.form.dtype.itemsize >= 1 << 31 for view in views.values())
        variant, choice = self._variant(shape, null, aliases, least, is_large), targets.chosen()
        translation = variant.translation
        given = [*(views[at] for at in variant.arrays), *map(self._variables.view, translation.variables)]
        flat = [
            as_elements(view, buffer.element) for view, buffer in zip(given, translation.kernel.arrays, strict=True)
        ]
        arguments = [*(values[at] for at in variant.arrays), *[None] * len(translation.variables)]
        arguments += (values[at] for at in variant.scalars)
        key = (choice, shape, id(variant), *(view.form for view in views.values()))
        if (launcher := self._launchers.get(key)) is None:
            for at, view in views.items():
                check_pointer(parameters[at], view)
            launcher = remember(self._launchers, key, self._launcher(variant, shape, flat, arguments))
        sources = autograd.tracked(arguments) if any(view.form.kind == "torch" for view in flat) else ()
        changed = autograd.check_written(launcher.binding.arrays, arguments) if sources else ()
        try:
            launcher.run(arguments, [view.address for view in flat], [view.owner for view in flat])
        except KernelError as error:
            error.diagnostic = replace(error.diagnostic, help=in_cuda_words(error.diagnostic.help))
            raise
        if sources:
            autograd.without_gradient(self.name, (None, changed), sources)

    def _first_matcher(self, shape: _Shape) -> Matcher:
        """Any translation tells the parameters. With no null pointer and no alias, it tells all that may be written."""
        parameters = self._variant(shape, frozenset(), {}, {}).translation.parameters
        self._matcher = Matcher(self.name, self._parameter_names, parameters)
        return self._matcher

    @cached_property
    def _parameter_names(self) -> list[str]:
        with compiling(self.name):
            return [each.spelling for each in self._definition.cursor.get_arguments()]

    def _variant(
        self,
        shape: _Shape,
        null: frozenset[str],
        aliases: Mapping[str, str],
        least_bytes: Mapping[str, int],
        is_large: bool = False,
    ) -> _Variant:
        grid, block, shared_bytes = shape
        # One block along an axis has no neighbour to race with. Any other number shares one compilation.
        x, y, z = (1 if extent == 1 else None for extent in grid)
        is_small = all(extent * threads <= SMALL_LIMIT for extent, threads in zip(grid, block, strict=True))
        key = (
            block,
            x,
            y,
            z,
            is_small,
            shared_bytes,
            null,
            tuple(aliases.items()),
            tuple(least_bytes.items()),
            is_large,
        )
        if key not in self._variants:
            launch = Launch(
                block, (x, y, z), {}, shared_bytes, True, null, aliases, is_small, least_bytes, not is_large
            )
            self._variants[key] = self._new_variant(launch)
        return self._variants[key]

    def _new_variant(self, launch: Launch) -> _Variant:
        definition = self._definition
        with compiling(self.name):
            try:
                translation = translated(self._source, definition, launch)
            except Untranslatable as failure:
                raise self._refusal(failure) from None
            kernel = with_grid(translation.kernel, launch.grid, bounded=launch.small_grid)
            compilation = CudaCompilation(kernel, translation.volatile, allowances_for(self._source, definition))
        leaves = translation.parameters
        buffers = kernel.arrays[: len(kernel.arrays) - len(translation.variables)]
        arrays = [next(at for at, leaf in enumerate(leaves) if leaf.buffer is buffer) for buffer in buffers]
        scalars = [next(at for at, leaf in enumerate(leaves) if leaf.value is value) for value in kernel.scalars]
        written = {leaf.buffer for leaf in leaves if leaf.is_written} | {each.buffer for each in translation.variables}
        declared = [
            Parameter(
                each.name,
                ArrayType("Mut" if each.writable and each in written else "Array", each.element, each.shape),
                each.span,
            )
            for each in kernel.arrays
        ]
        declared += (
            Parameter(leaves[at].name, value.type, kernel.span)
            for at, value in zip(scalars, kernel.scalars, strict=True)
        )
        return _Variant(
            translation, compilation, Binder(Signature(self.name, kernel.span, tuple(declared), None)), arrays, scalars
        )

    def _refusal(self, failure: Untranslatable) -> CompileError:
        span, help = self._definition.span, failure.help.replace("`-I`", "`include=`")
        notes = [Note(span, "the kernel")] if failure.span else []
        message = f"`{self.name}` cannot run: {failure.reason}"
        return CompileError([diagnose("unsupported", failure.span or span, message, help=help, notes=notes)])

    def _launcher(
        self, variant: _Variant, shape: _Shape, views: Sequence[View], values: Sequence[Any]
    ) -> BoundLauncher:
        choice, compilation = targets.chosen(), variant.compilation
        if choice.warp_size != _WARP_SIZE:
            raise ArgumentError("bad-setting", "warp_size", "32 for CUDA C++", str(choice.warp_size))
        binding = variant.binder.bind([view.form for view in views], values)
        binding = replace(binding, sizes={**binding.sizes, **dict(zip(GRID_SIZES, shape.grid, strict=True))})
        # The variables live on the host, and are copied to wherever the arguments are.
        device = device_for(choice, binding.arrays[: len(variant.arrays)])
        layout = layout_of(binding, gpu_of(device), map(mul, shape.grid, shape.block))
        self._warn(compilation.report().warnings)
        return BoundLauncher(
            binding, device, compilation.program(device, layout), shape.grid, compilation.kernel.sizes, ()
        )

    def _sites(self, block: Any, grid: Any, shared_bytes: Any) -> list[LaunchSite]:
        from lanewise.definitions.cuda.checking import units_of

        request = Request(grid=None if grid is None else checked_grid(given_shape("grid", grid)))
        if request.grid and 0 in request.grid:
            raise ArgumentError("bad-launch", "grid", "at least one block", repr(grid))
        if block is None:
            sites = self._launches(self.name)
        else:
            sites = [LaunchSite(None, checked_block(given_shape("block", block)))]
        sites = [unit.site for unit in units_of(self._definition, sites, request)]
        return (
            sites
            if shared_bytes is None
            else [replace(site, shared_bytes=_shared_bytes(shared_bytes)) for site in sites]
        )

    def check_launches(
        self, *args: Any, block: Any = None, grid: Any = None, shared_bytes: Any = None, **others: Any
    ) -> Report:
        """What `lw.check` does. With no `block`, it takes the launches that the source has."""
        from lanewise.definitions.cuda.checking import Unit, check_unit

        if args or others:
            raise ArgumentError("bad-setting", self.name, "only `block`, `grid` and `shared_bytes`", "other arguments")
        report, errors = Report(), []
        for site in self._sites(block, grid, shared_bytes):
            outcome = check_unit(self._source, Unit(self._definition, site))
            errors += [found for found in outcome.diagnostics if found.severity == "error"]
            doubts = (found for found in outcome.diagnostics if found.severity != "error" and found.code != "checked")
            warnings = [replace(found, severity="warning") for found in doubts]
            warnings = [
                replace(each, help="give `block=`") if each.code == "unknown-launch" else each for each in warnings
            ]
            report += Report(warnings, outcome.unproved, outcome.counts)
        if errors:
            raise CompileError(in_source_order(errors))
        return report

    def source(self, kind: str, /, *, block: Any = None, grid: Any = None, shared_bytes: Any = None) -> str:
        """The code as `ir`, `llvm` and so on, or a picture of its `lanes`. `block` defaults to the source's."""
        from lanewise.definitions.sources import check_kind, compiled_text, kernel_kinds

        check_kind(kind, kernel_kinds())
        site = next((site for site in self._sites(block, grid, shared_bytes) if site.block), None)
        if site is None or site.block is None:
            raise ArgumentError("bad-launch", "block", "a block, since the source does not tell it", "none")
        if kind == "lanes":
            return self._lanes(site)
        x, y, z = (extent or 2 for extent in site.grid)
        compilation = self._variant(
            _Shape((x, y, z), site.block, site.shared_bytes or 0), frozenset(), {}, {}
        ).compilation
        with compiling(self.name):
            return compiled_text(
                compilation, kind, Layout(tuple(each.name for each in compilation.kernel.arrays), small=True)
            )

    def _lanes(self, site: LaunchSite) -> str:
        from lanewise.visualise.lanes import draw
        from lanewise.visualise.source_lines import rows_of_cxx

        with compiling(self.name):
            try:
                compilation = compilation_at(self._source, self._definition, site)
            except Untranslatable as failure:
                raise self._refusal(failure) from None
            name, whole = self._definition.span, self._source.span(self._definition.cursor)
            numbers = range(name.line, max(name.line, whole.end_line) + 1)
            kernel, errors = compilation.kernel, compilation.findings()[1]
            return draw(kernel, rows_of_cxx(name.file, self._source.lines(name.file), numbers, kernel, errors))


def _shared_bytes(given: object) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or not 0 <= int(given) <= MAX_SHARED_BYTES:
        raise ArgumentError("bad-launch", "shared_bytes", f"a whole number from 0 to {MAX_SHARED_BYTES}", repr(given))
    return int(given)
