"""What `lw.check` returns for a definition that it accepts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from lanewise.diagnostics.diagnostic import Diagnostic, in_source_order


@dataclass(frozen=True)
class Report:
    warnings: list[Diagnostic] = field(default_factory=list)
    unproved: list[Diagnostic] = field(default_factory=list)
    """What is neither proved nor refuted, each with the reason."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many accesses are `proved`, `checked` at run time, and `unproved`."""

    def __add__(self, other: Report) -> Report:
        warnings, unproved = self.warnings + other.warnings, self.unproved + other.unproved
        return Report(in_source_order(warnings), in_source_order(unproved), self.counts + other.counts)
