"""`#line` directives, through which profilers and debuggers show the Python that a statement came from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from string import ascii_letters, digits

from lanewise.diagnostics.span import Span

_PLAIN = frozenset(f"{ascii_letters}{digits} /.-+".encode())
"""An underscore is escaped too, so that no part of a path is taken for a helper's name."""


class Located(str):
    """A line of C++ that knows its source."""

    span: Span


def located(line: str, span: Span) -> str:
    """A line that has a place already, from a region within the operation, keeps it."""
    if isinstance(line, Located):
        return line
    marked = Located(line)
    marked.span = span
    return marked


def with_directives(lines: Iterable[str], start: Span) -> list[str]:
    """Every line gets a directive, since the preprocessor would otherwise count on from the last."""
    found: list[str] = []
    span, file = start, None
    for line in lines:
        span = line.span.in_user_code() if isinstance(line, Located) else span
        name = "" if span.file == file else f' "{_escaped(span.file)}"'
        found += f"#line {max(span.line, 1)}{name}", line
        file = span.file
    return found


def _escaped(path: str) -> str:
    # The name is passed on to ptxas, which cannot read a quote in it, even an escaped one.
    path = re.sub(r'["\0-\x1f]', "?", path)
    return "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in os.fsencode(path))
