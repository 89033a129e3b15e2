"""What `lw.check` returns for a definition that it accepts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from lanewise.diagnostics.diagnostic import Diagnostic


@dataclass(frozen=True)
class Report:
    warnings: list[Diagnostic] = field(default_factory=list)
    unproved: list[Diagnostic] = field(default_factory=list)
    """What is neither proved nor refuted, each with the reason."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many accesses are `proved`, `checked` at run time, and `unproved`."""

    def __add__(self, other: Report) -> Report:
        return Report(
            in_source_order(self.warnings + other.warnings),
            in_source_order(self.unproved + other.unproved),
            self.counts + other.counts,
        )


def in_source_order(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Sorts and removes duplicates. A diagnostic inside a helper is sorted by the line that calls the helper."""

    def place(diagnostic: Diagnostic) -> list[tuple[str, int, int]]:
        chain = (diagnostic.span, *diagnostic.span.callers())
        return [(span.file, span.line, span.column) for span in reversed(chain)]

    return sorted(dict.fromkeys(diagnostics), key=place)
