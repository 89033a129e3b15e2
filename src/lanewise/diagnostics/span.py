"""Where a piece of a program was written, and the calls that led to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from lanewise.diagnostics.stored import StoredRecord


@dataclass(frozen=True)
class Span(StoredRecord):
    """Lines count from 1. Columns count characters from 0, and `end_column` is exclusive."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    caller: Span | None = None
    """The call through which this code was inlined."""
    source_line: str = field(default="", compare=False, repr=False)
    """The first line as it was when the definition was made, since the file may have changed or never existed."""

    @property
    def text(self) -> str:
        """The source that this covers, as far as its first line goes."""
        end = self.end_column if self.end_line == self.line else None
        return self.source_line[self.column : end].rstrip()

    def callers(self) -> Iterator[Span]:
        """The calls that led here, innermost first."""
        span = self.caller
        while span is not None:
            yield span
            span = span.caller

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column + 1}"
