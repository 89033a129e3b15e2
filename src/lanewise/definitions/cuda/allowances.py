"""Reads the comments `// lanewise: allow(code)`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.parsing import Source

_COMMENT = re.compile(r"(?://|/\*).*?lanewise:\s*allow\(([^)]*)\)")
_NO_CODE = re.compile(r"\s*(//|/\*(?!.*\*/\s*\S)|\*[ /]|\*?$)")
_RACES = ("data-race", "warp-lockstep", "possible-race")
_ALSO = {
    "data-race": ("possible-race",),
    "warp-lockstep": ("possible-race",),
    "out-of-bounds": ("possible-out-of-bounds",),
}
"""Allowing an error allows its warning too."""


@dataclass(frozen=True)
class Allowances:
    everywhere: tuple[str, ...]
    on_lines: tuple[tuple[str, int, str], ...]
    """Each is a file, a line and a code."""

    def __call__(self, found: Diagnostic) -> bool:
        """Whether it is silenced: at its own line, at a call that leads there, or at the other access of a race."""
        spans = [found.span, *(note.span for note in found.notes[:1] if found.code in _RACES)]
        places = ((each.file, each.line, found.code) for span in spans for each in (span, *span.callers()))
        return found.code in self.everywhere or any(place in self.on_lines for place in places)


def allowances_of(source: Source, head: Span, name: Span) -> Allowances:
    """For the kernel whose definition starts at `head`. A comment with no code beside it speaks of the next line."""
    lines = source.lines(name.file)
    first = head.line if head.file == name.file else name.line
    while first > 1 and (_NO_CODE.match(lines[first - 2]) or lines[first - 2].lstrip().startswith("template")):
        first -= 1
    on_lines = []
    for file in source.files:
        text = source.lines(file)
        for number, line in enumerate(text, 1):
            if "lanewise" in line:
                meant = next((at for at in range(number, len(text) + 1) if not _NO_CODE.match(text[at - 1])), number)
                on_lines += [(file, meant, code) for code in _codes([line])]
    return Allowances(tuple(_codes(lines[first - 1 : name.line])), tuple(on_lines))


def _codes(lines: Iterable[str]) -> Sequence[str]:
    written = (code.strip() for line in lines for codes in _COMMENT.findall(line) for code in codes.split(","))
    return [each for code in written for each in (code, *_ALSO.get(code, ()))]
