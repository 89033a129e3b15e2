"""Where a piece of a program was written, and the calls that led to it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from lanewise.diagnostics.stored import StoredRecord

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = tuple(os.path.join(_PACKAGE, folder, "") for folder in ("library", "frontend/cuda/include"))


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

    @property
    def is_in_library(self) -> bool:
        return self.file.startswith(_LIBRARY)

    def callers(self) -> Iterator[Span]:
        """The calls that led here, innermost first."""
        span = self.caller
        while span is not None:
            yield span
            span = span.caller

    def in_user_code(self) -> Span:
        """This span, or for code of lanewise's library the user's expression that called it."""
        return next((span for span in (self, *self.callers()) if not span.is_in_library), self)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column + 1}"
