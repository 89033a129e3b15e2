"""Preserves registers across the points at which a warp may be suspended.

Other warps run the same code in the meantime, so a segment cannot use a register that another segment defined. A cheap
value is rematerialised (computed again). Any other is spilled to the warp's frame where it is defined, and reloaded.
Both the reload and the recomputation are placed at the start of the segment that needs the value, which is before every
use and outside the segment's loops.

This only renames registers. The writer has recorded which are cheap, and where each is defined.
"""

from __future__ import annotations

import re

from lanewise.codegen.llvm.emit.writer import Variable, Writer

_REGISTER = re.compile(r"%v\d+")
_MAX_COST = 8


def spill_across_segments(writer: Writer) -> list[list[str]]:
    """Returns the writer's segments, rewritten so that none uses a register defined in another."""
    if len(writer.segments) == 1:
        return [[writer.lines[0], *writer.warp_entry, *writer.lines[1:]]]
    spiller = _Spiller(writer)
    segments = [_Segment(spiller, lines) for lines in writer.segments]
    by_lines = {id(segment.original): segment for segment in segments}
    for name, slot in spiller.slots.items():
        lines, position = writer.positions[name]
        segment = by_lines[id(lines)]
        segment.body[position] += segment.renamed(f"\n  store {slot.type} {name}, {slot.address}, {slot.suffix}")
    return [[segment.body[0], *segment.opening, *segment.body[1:]] for segment in segments]


class _Spiller:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.slots: dict[str, Variable] = {}
        self.costs: dict[str, int] = {}
        """For each register that has a recipe, the number of instructions that it takes to compute again."""
        for name, text in writer.recipes.items():
            self.costs[name] = 1 + sum(self.costs.get(used, _MAX_COST) for used in _REGISTER.findall(text))

    def instruction_for(self, name: str) -> str:
        if name in self.writer.recipes and self.costs.get(name, 0) <= _MAX_COST:
            return self.writer.recipes[name]
        if name not in self.slots:
            self.slots[name] = self.writer.variable(self.writer.types[name], persistent=True)
        slot = self.slots[name]
        return f"load {slot.type}, {slot.address}, {slot.suffix}"


class _Segment:
    def __init__(self, spiller: _Spiller, lines: list[str]) -> None:
        self.spiller, self.original = spiller, lines
        self.names: dict[str, str] = {}
        self.opening: list[str] = []
        self.body = list(map(self.renamed, lines))

    def renamed(self, text: str) -> str:
        return _REGISTER.sub(self._own_name, text)

    def _own_name(self, use: re.Match[str]) -> str:
        name, writer = use[0], self.spiller.writer
        if name in writer.positions and writer.positions[name][0] is self.original:
            return name
        if name not in self.names:
            text = self.renamed(self.spiller.instruction_for(name))
            self.names[name] = writer.fresh("%c")
            self.opening.append(f"  {self.names[name]} = {text}")
        return self.names[name]
