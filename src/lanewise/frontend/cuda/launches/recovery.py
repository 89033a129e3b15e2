"""Recovers the launches that clang dropped because of an error in their stream or their arguments.

Those often use a header that is missing. The file is parsed again, with only the kernel, the grid and the block of each
such launch left in its text. Every other byte keeps its place.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator

from lanewise.frontend.cuda.headers import INCLUDE
from lanewise.frontend.cuda.launches.lost import code_of
from lanewise.frontend.cuda.parsing import Source

_LAUNCH = re.compile(r"(\w+)\s*(?:<[^;{}]{0,300}?>\s*)?(<< *<)([^;]{1,1000}?)>> *>\s*\(")


def with_recovered_launches(
    source: Source, kernels: Collection[str], reached: Collection[int], parse: Callable[[str, tuple[str, ...]], Source]
) -> Source | None:
    """None if no launch of `kernels` was dropped.

    `reached` has the lines of the launches that were read. `parse` takes a text and further flags.
    """
    text = "\n".join(source.lines(source.path))
    code, changed = code_of(text, directives=True), list(text)
    for launch in _LAUNCH.finditer(code) if source.errors else ():
        first = code.count("\n", 0, launch.start()) + 1
        if launch[1] not in kernels or any(line in reached for line in range(first, first + launch[0].count("\n") + 1)):
            continue
        commas = [at for at in _outermost(code, launch.start(3), launch.end(3)) if code[at] == ","]
        end = next((at for at in _outermost(code, launch.end(), len(code)) if code[at] == ")"), None)
        if commas and end is not None:
            for at in range(commas[1] if commas[1:] else launch.end(3), end):
                changed[at] = text[at] if text[at] in "\\\n" else " " * len(text[at].encode())
            changed[launch.start(2) : launch.end(2)] = "%$(".ljust(len(launch[2]))
    if "".join(changed) == text:
        return None
    again = parse("".join(changed), ("-include", str(INCLUDE / "lanewise" / "recovered_launch.h")))
    return Source(source.path, text.encode(), again.unit)


def _outermost(code: str, start: int, stop: int) -> Iterator[int]:
    """The positions that lie in no brackets which open after `start`."""
    depth = 0
    for at in range(start, stop):
        if depth == 0:
            yield at
        depth += (code[at] in "([{") - (code[at] in ")]}")
