"""Preserves registers across the points at which a warp may be suspended.

Other warps run the same code in the meantime, so a segment cannot use a register that another segment defined. A cheap
value is rematerialised (computed again). Any other is spilled to the warp's frame where it is defined, and reloaded.
Both the reload and the recomputation are placed at the start of the segment that needs the value, which is before every
use and outside the segment's loops.

The writer has recorded which registers are cheap, and where each is defined.
"""

from __future__ import annotations

from lanewise.codegen.llvm.emit.writer import Instruction, Line, Reg, Variable, Writer

_MAX_COST = 8


def spill_across_segments(writer: Writer) -> list[list[Line]]:
    """Returns the writer's segments, rewritten so that none uses a register defined in another."""
    if len(writer.segments) == 1:
        return [[writer.lines[0], *writer.warp_entry, *writer.lines[1:]]]
    spiller = _Spiller(writer)
    segments = [_Segment(spiller, lines) for lines in writer.segments]
    by_lines = {id(segment.original): segment for segment in segments}
    for name, slot in spiller.slots.items():
        lines, position = writer.positions[name]
        segment = by_lines[id(lines)]
        store = segment.with_own_operands(("  store ", Reg(slot.type, name), ", ", slot.address, f", {slot.suffix}"))
        segment.spills[position] = store
    return [segment.lines() for segment in segments]


class _Spiller:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.slots: dict[str, Variable] = {}
        self.costs: dict[str, int] = {}
        """For each register that has a recipe, the number of instructions that it takes to compute again."""
        for name, recipe in writer.recipes.items():
            used = (part.name for part in recipe if isinstance(part, Reg) and part.is_of_a_segment)
            self.costs[name] = 1 + sum(self.costs.get(operand, _MAX_COST) for operand in used)

    def instruction_for(self, name: str) -> Instruction:
        if name in self.writer.recipes and self.costs.get(name, 0) <= _MAX_COST:
            return self.writer.recipes[name]
        if name not in self.slots:
            self.slots[name] = self.writer.variable(self.writer.types[name], persistent=True)
        slot = self.slots[name]
        return f"load {slot.type}, ", slot.address, f", {slot.suffix}"


class _Segment:
    def __init__(self, spiller: _Spiller, lines: list[Line]) -> None:
        self.spiller, self.original = spiller, lines
        self.names: dict[str, str] = {}
        """This segment's copy of each register from another."""
        self.opening: list[Line] = []
        self.spills: dict[int, Line] = {}
        """The store that follows some lines of `body`, by their position."""
        self.body = [line if isinstance(line, str) else self.with_own_operands(line) for line in lines]

    def lines(self) -> list[Line]:
        lines = [self.body[0], *self.opening]
        for position in range(1, len(self.body)):
            lines.append(self.body[position])
            if position in self.spills:
                lines.append(self.spills[position])
        return lines

    def with_own_operands(self, instruction: Instruction) -> Instruction:
        return tuple([part if isinstance(part, str) else self._own(part) for part in instruction])

    def _own(self, reg: Reg) -> Reg:
        name, writer = reg.name, self.spiller.writer
        if not reg.is_of_a_segment or (name in writer.positions and writer.positions[name][0] is self.original):
            return reg
        if name not in self.names:
            instruction = self.with_own_operands(self.spiller.instruction_for(name))
            self.names[name] = writer.fresh("%c")
            self.opening.append((f"  {self.names[name]} = ", *instruction))
        return Reg(reg.type, self.names[name])
