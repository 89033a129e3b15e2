"""A C++ kernel that Python can launch. It is translated for each block, and checked with the lengths of its arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any

from lanewise.definitions.cuda.calls import KernelWithShape
from lanewise.definitions.cuda.compilation import (
    Untranslatable,
    compilation_at,
)
from lanewise.definitions.cuda.outcomes import Request
from lanewise.definitions.cuda.variables import Variables
from lanewise.definitions.cuda.variants import Shape, Variants
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.grids import checked_block, checked_grid, given_shape
from lanewise.definitions.driver.report import Report
from lanewise.diagnostics.diagnostic import in_source_order
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.warning import WarnOnce
from lanewise.frontend.cuda.launches import LaunchSite
from lanewise.frontend.cuda.launches.kernels import KernelDefinition
from lanewise.frontend.cuda.parsing import Source
from lanewise.ir.kernel import MAX_SHARED_BYTES, Layout
from lanewise.language import signature as s
from lanewise.language.dynamo import Opaque, traced_as, traced_subscript
from lanewise.runtime.bounded import remember
from lanewise.runtime.interception import is_symbolic, symbolic_launch


class CudaKernel(Opaque):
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
        self._variants = Variants(source, definition)
        self._with_shapes: dict[Hashable, KernelWithShape] = {}
        self._warn = WarnOnce()

    def __repr__(self) -> str:
        return f"<CUDA kernel {self.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise ArgumentError("bad-launch", self.name, "a grid and a block", "none", "call `kernel[grid, block](...)`")

    @traced_as(traced_subscript)
    def __getitem__(self, shape: Any) -> Callable[..., None]:
        # Only whole numbers may be a key as they are, since `1.0 == 1`.
        is_plain = type(shape) is tuple and _is_plain(shape)
        if is_plain and (found := self._with_shapes.get(shape)):
            return found
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            help = "a stream is chosen by `with lw.stream(s):`"
            raise ArgumentError(
                "bad-launch", self.name, "`[grid, block]` or `[grid, block, shared_bytes]`", repr(shape), help
            )
        if is_symbolic(shape):
            return symbolic_launch(self, shape)
        grid, block = checked_grid(given_shape("grid", shape[0])), checked_block(given_shape("block", shape[1]))
        checked = Shape(grid, block, _shared_bytes(shape[2] if shape[2:] else 0))
        key = shape if is_plain else checked
        return self._with_shapes.get(key) or remember(
            self._with_shapes, key, KernelWithShape(self, self._variants, self._variables, self._warn, checked)
        )

    def signature_for(self, block: Any, shared_bytes: Any = 0) -> tuple[s.Signature, frozenset[str]]:
        """The parameters, with no types, and the names of those through which a launch of any grid may write."""
        shape = Shape((2, 2, 2), checked_block(given_shape("block", block)), _shared_bytes(shared_bytes))
        names = [name or f"argument {at}" for at, name in enumerate(self._variants.matcher(shape).names)]
        leaves, span = self._variants.of(shape).translation.parameters, self._definition.span
        parameters = tuple(s.Parameter(name, s.AnyType(), span) for name in names)
        written = frozenset(names[each.position] for each in leaves if each.is_written)
        return s.Signature(self.name, span, parameters, None), written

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
        shape = Shape((x, y, z), site.block, site.shared_bytes or 0)
        compilation = self._variants.of(shape).versions.general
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
                raise self._variants.refusal(failure) from None
            name, whole = self._definition.span, self._source.span(self._definition.cursor)
            numbers = range(name.line, max(name.line, whole.end_line) + 1)
            kernel, errors = compilation.kernel, compilation.findings()[1]
            return draw(kernel, rows_of_cxx(name.file, self._source.lines(name.file), numbers, kernel, errors))


def _is_plain(shape: tuple[Any, ...]) -> bool:
    for part in shape:
        if type(part) is not int and not (type(part) is tuple and _is_plain(part)):
            return False
    return True


def _shared_bytes(given: object) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or not 0 <= int(given) <= MAX_SHARED_BYTES:
        raise ArgumentError("bad-launch", "shared_bytes", f"a whole number from 0 to {MAX_SHARED_BYTES}", repr(given))
    return int(given)
