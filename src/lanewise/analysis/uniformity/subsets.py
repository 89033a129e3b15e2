"""Describes each group of a kernel by a pattern of lanes, and by a bit if its members are chosen at run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from lanewise.analysis.uniformity.definitions import Definitions
from lanewise.analysis.uniformity.threads import LanePattern
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Constant, Group, Operand, RawMask, Subset, TileGroup


@dataclass(slots=True)
class _RunTimeSet:
    pattern: LanePattern
    bit: int
    family: int
    """Its bit, and those of the sets that are split from it."""
    parent: _RunTimeSet | None


class Subsets:
    """A run-time set is named by its mask: the result of the `diverge` or `ActiveLanes` that made it."""

    def __init__(self, kernel: Kernel, definitions: Definitions) -> None:
        self._kernel = kernel
        self._sets: dict[Operand, _RunTimeSet] = {}
        self.patterns: dict[LanePattern, int] = defaultdict(int)
        self.made_in: dict[n.Label, int] = defaultdict(int)
        """The sets that each iteration of a loop makes anew."""
        self.fixed_by: dict[Hashable, int] = defaultdict(int)
        """For a proposition, the sets whose members were chosen by it, and so all agree on its truth."""
        self._chosen_for: dict[tuple[Hashable, bool], int] = defaultdict(int)
        self._definitions = definitions
        deciding: list[tuple[Operand, bool, Operand]] = []
        for op in definitions.collectives:
            if isinstance(op, n.ActiveLanes):
                self._add(op.result, TileGroup(kernel.warp_size), definitions.loops[op.result])
            elif op.op == "diverge" and op.args:
                for mask, truth in zip(op.results, (True, False), strict=True):
                    self._add(mask, op.group, definitions.loops[mask])
                    deciding.append((op.args[0], truth, mask))
        groups = {op.group for op in definitions.collectives if isinstance(op, n.Collective)}
        subsets = (group for group in groups if isinstance(group, Subset) and self.bit(group))
        deciding += [(subset.inside, True, subset.members) for subset in subsets]
        for decider, truth, members in deciding:
            for value, holds in definitions.implied(decider, truth):
                proposition, affirmed = definitions.literal(value)
                self.fixed_by[proposition] |= self.family(members)
                self._chosen_for[proposition, holds == affirmed] |= self.family(members)

    def absent(self, condition: Operand, truth: bool) -> int:
        """The sets that have no member in which `condition` is `truth`."""
        found = 0
        for value, holds in self._definitions.implied(condition, truth) if self._chosen_for else ():
            proposition, affirmed = self._definitions.literal(value)
            found |= self._chosen_for.get((proposition, holds != affirmed), 0)
        return found

    def plain(self, group: Group) -> Group:
        """`group`, or the warp if it is a raw mask that names every lane."""
        width = self._kernel.warp_size
        is_full = isinstance(group, RawMask) and group.members == Constant(group.members.type, (1 << width) - 1)
        return TileGroup(width) if is_full else group

    def pattern(self, group: Group) -> LanePattern:
        """The members of `group`, or the lanes that they are drawn from."""
        match group:
            case Block():
                return LanePattern(self._kernel.block_threads)
            case TileGroup(width):
                return LanePattern(width)
            case Subset(width, Constant(value=lanes)):
                return LanePattern(width, int(lanes))
            case Subset(parent=parent) if parent is not None:
                return self.pattern(parent)
        return LanePattern(self._kernel.warp_size)

    def bit(self, group: Group) -> int:
        """0 unless `group` is a run-time set."""
        return self.bit_of_mask(group.members) if isinstance(group, Subset) else 0

    def bit_of_mask(self, mask: Operand) -> int:
        found = self._sets.get(mask)
        return found.bit if found else 0

    def family(self, mask: Operand) -> int:
        """The bits of the run-time set with this mask, and of all the sets that are split from it."""
        found = self._sets.get(mask)
        return found.family if found else 0

    def _add(self, mask: Operand, parent: Group, loops: tuple[n.Label, ...]) -> None:
        bit = 1 << len(self._sets)
        above = self._sets.get(parent.members) if isinstance(parent, Subset) else None
        made = self._sets[mask] = _RunTimeSet(self.pattern(parent), bit, bit, above)
        while above is not None:
            above.family |= bit
            above = above.parent
        self.patterns[made.pattern] |= bit
        for loop in loops:
            self.made_in[loop] |= bit
