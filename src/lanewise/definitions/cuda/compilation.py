"""Translates a C++ kernel for one launch, and checks it by CUDA's rules."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from lanewise.checks.cuda.idioms import with_atomic_first_reads
from lanewise.checks.cuda.launch import assumed_grid, with_any_block, with_grid, with_promises
from lanewise.definitions.cuda.allowances import Allowances, allowances_of
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.errors import CompileError
from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.launches import LaunchSite
from lanewise.frontend.cuda.launches.kernels import KernelDefinition
from lanewise.frontend.cuda.parsing import Source
from lanewise.frontend.cuda.translate import Launch, Translation, Unsupported, translate_kernel
from lanewise.ir.kernel import Kernel
from lanewise.ir.printer import print_kernel
from lanewise.runtime import cache


class Untranslatable(Exception):
    """`reason` continues "cannot be checked: ", and `help` may be empty."""

    def __init__(self, reason: str, span: Span | None = None, help: str = "") -> None:
        super().__init__(reason)
        self.reason, self.span, self.help = reason, span, help


class CudaCompilation(Compilation):
    def __init__(self, kernel: Kernel, volatile: frozenset[Span], allowances: Allowances) -> None:
        kernel = with_atomic_first_reads(kernel)
        super().__init__(replace(kernel, settings=replace(kernel.settings, returns_leave=True)))
        self._volatile, self._allowances = volatile, allowances

    @cached_property
    def _key(self) -> str:
        lines = sorted({(str(span), span.source_line) for span in self._volatile})
        return cache.key_of(print_kernel(self.kernel, spans=True), repr(lines), repr(self._allowances))

    def findings(self) -> tuple[Kernel, list[Diagnostic], Report]:
        """The checked kernel, its errors, and the rest."""
        from lanewise.checks.cuda.grading import check_cuda
        from lanewise.definitions.driver.pipeline import verified

        verdict = check_cuda(verified(self.kernel, "the C++ front end"), self._volatile, self._allowances)
        errors, warnings, notes = (
            [found for found in verdict.diagnostics if found.severity == level]
            for level in ("error", "warning", "note")
        )
        return verdict.kernel, errors, Report(warnings, notes, verdict.counts)

    def assuming(self, promises: Iterable[tuple[str, str, int]]) -> CudaCompilation:
        return CudaCompilation(with_promises(self.kernel, promises), self._volatile, self._allowances)

    def _check(self) -> tuple[Kernel, Report]:
        checked, errors, report = self.findings()
        if errors:
            raise CompileError(errors)
        self._checked, self._report = checked, report
        cache.store(self._key, report)
        return checked, report


def translated(source: Source, kernel: KernelDefinition, launch: Launch) -> Translation:
    """Raises `Untranslatable`."""
    if kernel.is_template:
        help = f'name an instance, as in `--kernel "{kernel.name}<...>"`, or check a file that launches it'
        raise Untranslatable("it is a template, and this file has no instance of it", help=help)
    if error := source.first_error(kernel.cursor):
        if "<<<" in error.span.source_line:
            raise Untranslatable("it uses a launch from a kernel", error.span)
        missing = ", ".join(source.missing_headers[:3])
        raise Untranslatable(error.message, error.span, missing and f"give `-I` for what was not found: {missing}")
    try:
        return translate_kernel(kernel.cursor, launch, source.span, source.tree)
    except Unsupported as unsupported:
        raise Untranslatable(f"it uses {unsupported.construct}", unsupported.span) from None
    except (RecursionError, ctypes.ArgumentError) as error:
        # Within a call of clang, ctypes turns the first into the second.
        if "RecursionError" not in repr(error):
            raise
        raise Untranslatable("it is nested too deeply") from None


def allowances_for(source: Source, kernel: KernelDefinition) -> Allowances:
    return allowances_of(source, source.span(kernel.cursor), kernel.span)


def compilation_at(source: Source, kernel: KernelDefinition, site: LaunchSite) -> CudaCompilation:
    """For checking only. Raises `Untranslatable`."""
    translation = translated(source, kernel, Launch(site.block, site.grid, dict(site.constants), site.shared_bytes))
    open_axes = translation.thread_axes.difference(site.flat_axes)
    typed = translation.kernel if site.block else with_any_block(translation.kernel, open_axes)
    typed = with_grid(typed, assumed_grid(typed, site.grid))
    return CudaCompilation(typed, translation.volatile, allowances_for(source, kernel))
