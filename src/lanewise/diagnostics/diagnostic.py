"""One located finding about a program."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from lanewise.diagnostics.span import Span
from lanewise.diagnostics.stored import StoredRecord

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class _Located(StoredRecord):
    span: Span

    @property
    def file(self) -> str:
        return self.span.file

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        """Counted from 1, as editors do."""
        return self.span.column + 1


@dataclass(frozen=True)
class Note(_Located):
    """A second place that explains a diagnostic."""

    message: str


@dataclass(frozen=True)
class Diagnostic(_Located):
    """An error, a warning or a note about a place. `label` goes under the marked source, and `help` is the repair."""

    code: str
    message: str
    label: str = ""
    help: str = ""
    notes: tuple[Note, ...] = ()
    severity: Severity = "error"

    def __str__(self) -> str:
        from lanewise.diagnostics.render import render

        return render(self)


def diagnose(
    code: str,
    span: Span,
    message: str,
    *,
    label: str = "",
    help: str = "",
    notes: Iterable[Note] = (),
    severity: Severity = "error",
) -> Diagnostic:
    """A diagnostic with a note at each call that leads to `span`."""
    calls = (Note(call, "reached through this call") for call in span.callers())
    return Diagnostic(span, code, message, label, help, tuple(dict.fromkeys((*notes, *calls))), severity)


def in_source_order(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Sorts and removes duplicates. A diagnostic inside a helper is sorted by the line that calls the helper."""

    def place(diagnostic: Diagnostic) -> list[tuple[str, int, int]]:
        chain = (diagnostic.span, *diagnostic.span.callers())
        return [(span.file, span.line, span.column) for span in reversed(chain)]

    return sorted(dict.fromkeys(diagnostics), key=place)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A help that offers the nearest of the `known` names, or "" if none is near."""
    from difflib import get_close_matches

    return "".join(f"did you mean `{nearest}`?" for nearest in get_close_matches(name, known, 1, cutoff))
