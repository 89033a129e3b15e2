"""What a check of a C++ file is asked for, and what it gives. These cross processes, and need no clang."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.diagnostics.span import Span
from lanewise.ir.kernel import Dim3


class Request(NamedTuple):
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()
    std: str = "c++17"
    flags: tuple[str, ...] = ()
    kernel: str | None = None
    block: Dim3 | None = None
    grid: Dim3 | None = None


class Outcome(NamedTuple):
    """Of one instance with one launch."""

    definition: Span
    diagnostics: list[Diagnostic]
    unproved: list[Diagnostic]
    counts: Counter[str]
    has_block: bool = False
    is_checked: bool = False


def unchecked(name: str, definition: Span, reason: str, cause: Span | None = None, help: str = "") -> Outcome:
    notes = [] if cause is None else [Note(cause.in_user_code(), "because of this")]
    note = diagnose(
        "unchecked", definition, f"`{name}` is not checked: {reason}", help=help, notes=notes, severity="note"
    )
    return Outcome(definition, [note], [], Counter())
