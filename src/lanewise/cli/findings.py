"""Checks every definition in a file. Whatever goes wrong on the way becomes a located diagnostic."""

from __future__ import annotations

import linecache
import traceback
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

import lanewise
from lanewise.cli.discovery import definitions_in
from lanewise.cli.loading import imported
from lanewise.cli.sizes import GivenSizes
from lanewise.definitions.driver.variants import Specialisable, setting_span
from lanewise.definitions.kernel import Kernel
from lanewise.diagnostics.diagnostic import Diagnostic, diagnose, in_source_order
from lanewise.diagnostics.errors import ArgumentError, CompileError, Error
from lanewise.diagnostics.span import Span
from lanewise.language.definition import Definition, Func

PERFORMANCE_CODES = ("gather", "f64-arithmetic", "stack")
"""The notes about speed, which are worked out only on request."""


@dataclass
class Findings:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """Errors, warnings, and the notes that were asked for."""
    unproved: list[Diagnostic] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    definitions: int = 0

    def add(self, other: Findings) -> None:
        self.diagnostics = list(dict.fromkeys(self.diagnostics + other.diagnostics))
        self.unproved = list(dict.fromkeys(self.unproved + other.unproved))
        self.counts += other.counts
        self.definitions += other.definitions

    def count(self, severity: str) -> int:
        return sum(diagnostic.severity == severity for diagnostic in self.diagnostics)


def check_file(path: Path, *, performance: Collection[str] = (), sizes: GivenSizes | None = None) -> Findings:
    try:
        with imported(path) as module:
            return check_module(module, performance=performance, sizes=sizes)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Findings(import_failure(path, error))


def check_module(module: ModuleType, *, performance: Collection[str] = (), sizes: GivenSizes | None = None) -> Findings:
    """`performance` holds those of `PERFORMANCE_CODES` that are wanted."""
    findings = Findings()
    notes: dict[tuple[str, str, Span], Diagnostic] = {}
    for definition in map((sizes or GivenSizes()).applied, definitions_in(module)):
        found = check_definition(definition)
        findings.add(found)
        if not found.count("error") and all(each.code != "unchecked" for each in found.diagnostics):
            for note in _performance_notes(definition, performance):
                # An expression in a helper gets one note, however many calls reach it.
                notes.setdefault((note.code, note.message, replace(note.span, caller=None)), note)
    findings.diagnostics = in_source_order([*findings.diagnostics, *notes.values()])
    findings.unproved = in_source_order(findings.unproved)
    return findings


def _performance_notes(definition: Definition, codes: Collection[str]) -> Iterator[Diagnostic]:
    if "gather" in codes and isinstance(definition, Kernel):
        from lanewise.definitions.notes.gathers import gathers

        yield from gathers(definition)
    if "f64-arithmetic" in codes and isinstance(definition, Specialisable):
        from lanewise.definitions.notes.double_precision import f64_arithmetic

        yield from f64_arithmetic(definition)
    if "stack" in codes and isinstance(definition, Specialisable):
        from lanewise.definitions.notes.stack import stack_uses

        yield from stack_uses(definition)


def check_definition(definition: Definition) -> Findings:
    try:
        report = lanewise.check(definition)
    except CompileError as error:
        return Findings(error.diagnostics, definitions=1)
    except Error as error:
        setting = error.parameter if isinstance(error, ArgumentError) else ""
        return Findings([_located(error, setting_span(definition, setting))], definitions=1)
    # A helper that cannot be checked alone is checked with each of its callers.
    if isinstance(definition, Func) and any(warning.code == "unchecked" for warning in report.warnings):
        return Findings()
    return Findings(report.warnings, report.unproved, report.counts, definitions=1)


def import_failure(path: Path, error: BaseException) -> list[Diagnostic]:
    """Diagnostics for a failed import, at the last line of `path` that ran or at the one that could not be parsed."""
    if isinstance(error, CompileError):
        return error.diagnostics
    file = str(path.absolute())
    lines = [frame.lineno or 1 for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    reason, column = str(error), None
    if isinstance(error, SyntaxError) and not lines:
        lines, reason, column = [error.lineno or 1], error.msg, max((error.offset or 1) - 1, 0)
    line = lines[-1] if lines else 1
    text = linecache.getline(file, line).rstrip()
    start = len(text) - len(text.lstrip()) if column is None else column
    span = Span(file, line, start, line, len(text), source_line=text)
    if isinstance(error, Error):
        return [_located(error, span)]
    message = f"{path.name} cannot be imported: {type(error).__name__}" + (reason and f": {reason}")
    help = 'put what should only run as a program under `if __name__ == "__main__":`' * isinstance(error, SystemExit)
    return [diagnose("import-failed", span, message, help=help)]


def _located(error: Error, span: Span) -> Diagnostic:
    message, _, help = error.message.partition("\nhelp: ")
    return diagnose(error.code, span, message, help=help)
