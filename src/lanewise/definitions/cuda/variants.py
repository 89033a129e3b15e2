"""Translates a C++ kernel for each block, and for each choice of pointers that are null or equal."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.checks.cuda.launch import with_grid
from lanewise.definitions.cuda.arguments import Matcher
from lanewise.definitions.cuda.compilation import (
    CudaCompilation,
    Untranslatable,
    allowances_for,
    translated,
)
from lanewise.definitions.cuda.versions import Versions
from lanewise.definitions.driver.compilation import compiling
from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.cuda.launches.kernels import KernelDefinition
from lanewise.frontend.cuda.parsing import Source
from lanewise.frontend.cuda.translate import Launch, Translation
from lanewise.ir.kernel import SMALL_LIMIT, Dim3
from lanewise.language.signature import ArrayType, Parameter, Signature
from lanewise.runtime.arguments.binding import Binder


class Shape(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int


class Pointers(NamedTuple):
    """The first three are as in `Launch`."""

    null: frozenset[str] = frozenset()
    aliases: tuple[tuple[str, str], ...] = ()
    empty: frozenset[str] = frozenset()
    is_large: bool = False


_USUAL = Pointers()


@dataclass(frozen=True)
class Variant:
    translation: Translation
    versions: Versions
    binder: Binder
    arrays: list[int]
    """For each array that is not a variable, the position of its argument among the translation's parameters."""
    scalars: list[int]


class Variants:
    def __init__(self, source: Source, definition: KernelDefinition) -> None:
        self.name, self._source, self._definition = definition.name, source, definition
        self._matcher: Matcher | None = None
        self._variants: dict[Hashable, Variant] = {}

    def matcher(self, shape: Shape) -> Matcher:
        """Any translation tells the parameters. With no null pointer and no alias, it tells all that may be written."""
        if self._matcher is None:
            parameters = self.of(shape).translation.parameters
            with compiling(self.name):
                names = [each.spelling for each in self._definition.cursor.get_arguments()]
            self._matcher = Matcher(self.name, names, parameters)
        return self._matcher

    def of(self, shape: Shape, pointers: Pointers = _USUAL) -> Variant:
        grid, block, shared_bytes = shape
        # One block along an axis has no neighbour to race with. Any other number shares one compilation.
        x, y, z = (1 if extent == 1 else None for extent in grid)
        is_small = all(extent * threads <= SMALL_LIMIT for extent, threads in zip(grid, block, strict=True))
        key = (block, x, y, z, is_small, shared_bytes, pointers)
        if key not in self._variants:
            null, aliases, empty, is_large = pointers
            launch = Launch(
                block, (x, y, z), {}, shared_bytes, True, null, dict(aliases), is_small, empty, not is_large
            )
            self._variants[key] = self._new_variant(launch)
        return self._variants[key]

    def _new_variant(self, launch: Launch) -> Variant:
        definition = self._definition
        with compiling(self.name):
            try:
                translation = translated(self._source, definition, launch)
            except Untranslatable as failure:
                raise self.refusal(failure) from None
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
        binder = Binder(Signature(self.name, kernel.span, tuple(declared), None))
        return Variant(translation, Versions(compilation), binder, arrays, scalars)

    def refusal(self, failure: Untranslatable) -> CompileError:
        span, help = self._definition.span, failure.help.replace("`-I`", "`include=`")
        notes = [Note(span, "the kernel")] if failure.span else []
        message = f"`{self.name}` cannot run: {failure.reason}"
        return CompileError([diagnose("unsupported", failure.span or span, message, help=help, notes=notes)])
