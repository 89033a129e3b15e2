"""The exceptions by which typing stops: at one statement, or for the whole kernel."""

from __future__ import annotations

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.span import Span


class Refusal(Exception):
    """Abandons a statement. `diagnostic` is None where the cause has been reported already."""

    def __init__(self, diagnostic: Diagnostic | None = None) -> None:
        self.diagnostic = diagnostic


class PathConflict(Refusal):
    """Values on different paths have no type in common. Where a variable holds them, its name replaces "this"."""

    def __init__(self, code: str, span: Span, predicate: str, help: str = "") -> None:
        super().__init__(diagnose(code, span, f"this {predicate}", help=help))
        self.predicate = predicate


class Fatal(Exception):
    """Abandons the kernel, because going on would take too long."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic
