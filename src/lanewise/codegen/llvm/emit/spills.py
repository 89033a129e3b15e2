"""Preserves registers across the points at which a warp may be suspended.

Other warps run the same code in the meantime, so a segment cannot use a register that another segment defined. A cheap
value is rematerialised (computed again). Any other is spilled to the warp's frame where it is defined, and reloaded.
Both the reload and the recomputation are placed at the start of the segment that needs the value, which is before every
use and outside the segment's loops.
"""

from __future__ import annotations

import re

from lanewise.codegen.llvm.emit.writer import Variable, Writer

_REGISTER = re.compile(r"%v\d+")
_CHEAP = re.compile(r"(add|sub|mul|shl|ashr|lshr|and|or|xor|sext|zext|trunc|icmp|getelementptr) ")
_MAX_COST = 8


def spill_across_segments(writer: Writer) -> list[str]:
    """Returns the function's lines, rewritten so that no segment uses a register defined in another."""
    if len(writer.segments) == 1:
        return writer.lines
    spiller = _Spiller(writer)
    lines = [line for segment in writer.segments for line in spiller.rewritten(segment)]
    for position, line in enumerate(lines):
        name = line.partition(" = ")[0].strip()
        if (slot := spiller.slots.get(name)) is not None:
            lines[position] += f"\n  store {slot.type} {name}, {slot.address}, {slot.suffix}"
    return lines


class _Spiller:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.slots: dict[str, Variable] = {}
        self.cheap: dict[str, tuple[str, int]] = {}
        """For each register that is cheap to compute again, its instruction and the total cost."""

    def rewritten(self, segment: list[str]) -> list[str]:
        names: dict[str, str] = {}
        opening: list[str] = []

        def local(use: re.Match[str]) -> str:
            name = use[0]
            if name not in names:
                text = _REGISTER.sub(local, self.cheap[name][0]) if name in self.cheap else self.reload(name)
                names[name] = self.writer.fresh("%c")
                opening.append(f"  {names[name]} = {text}")
            return names[name]

        body = []
        for line in segment[1:]:
            name, defines, text = line.strip().partition(" = ")
            if defines:
                names[name] = name
                self.note_if_cheap(name, text)
            body.append(_REGISTER.sub(local, line))
        return [segment[0], *opening, *body]

    def note_if_cheap(self, name: str, text: str) -> None:
        if _CHEAP.match(text) and not self.writer.types[name].lanes:
            costs = [self.cheap[used][1] if used in self.cheap else _MAX_COST for used in _REGISTER.findall(text)]
            if sum(costs) < _MAX_COST:
                self.cheap[name] = text, sum(costs) + 1

    def reload(self, name: str) -> str:
        if name not in self.slots:
            self.slots[name] = self.writer.variable(self.writer.types[name], persistent=True)
        slot = self.slots[name]
        return f"load {slot.type}, {slot.address}, {slot.suffix}"
