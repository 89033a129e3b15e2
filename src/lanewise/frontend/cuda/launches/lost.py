"""Finds the kernels that are in a file's text but not in its syntax tree, because clang skipped them after an error."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.parsing import Source
from lanewise.frontend.cuda.source_errors import SourceError

_NOT_CODE = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"')
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_KERNEL = re.compile(r"\b__global__\b[^;{}]{0,300}?\b(?!__|alignas)(\w+)\s*(?:<[^;{}()]*>\s*)?\([^;{}]{0,4000}\{")
_CONDITIONAL = re.compile(r"\s*#\s*(if|endif)")


def code_of(text: str, *, directives: bool) -> str:
    """With spaces in place of comments and strings, and of the preprocessor's lines unless `directives`."""
    for pattern in (_NOT_CODE,) if directives else (_NOT_CODE, _DIRECTIVE):
        text = pattern.sub(lambda match: re.sub(r".", " ", match[0]), text)
    return text


def lost_kernels(
    source: Source, found: Collection[Span], errors: Sequence[SourceError]
) -> Iterator[tuple[str, Span, SourceError]]:
    """Each with its name and the nearest error. A kernel under `#if` may be missing on purpose, and is left out."""
    lines = source.lines(source.path)
    text = code_of("\n".join(lines), directives=False)
    known = {span.line for span in found if span.file == source.path}
    own = [each for each in errors if each.span.file == source.path]
    for match in _KERNEL.finditer(text):
        first, line = (text.count("\n", 0, at) + 1 for at in (match.start(), match.start(1)))
        last = line + match[0][match.start(1) - match.start() :].count("\n")
        tests = (found[1] for found in map(_CONDITIONAL.match, lines[:line]) if found)
        is_conditional = sum(1 if test == "if" else -1 for test in tests) > 0
        is_broken = any(first <= each.span.line <= last for each in own)
        if known.isdisjoint(range(first, last + 1)) and (is_broken or not is_conditional):
            column = match.start(1) - text.rfind("\n", 0, match.start(1)) - 1
            span = Span(source.path, line, column, line, column + len(match[1]), None, lines[line - 1])
            yield match[1], span, ([each for each in own if each.span.line <= last] or errors[:1])[-1]
