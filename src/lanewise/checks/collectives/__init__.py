"""Checks the rule for collectives: all of a group's members reach one together or none does, and no one else joins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, partial
from typing import Literal

from lanewise.analysis.block_dependence import BlockDependence
from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.analysis.uniformity.control import Divergence
from lanewise.checks import findings as f
from lanewise.checks.collectives.captures import captured_memory, captured_values
from lanewise.checks.collectives.membership import lineage, only_members_reach
from lanewise.checks.collectives.origins import find_origin, tested_by
from lanewise.checks.collectives.propositions import Propositions
from lanewise.checks.collectives.raw_masks import MaskTable, work_out
from lanewise.checks.collectives.sources import Members
from lanewise.checks.collectives.suspects import RunTrials, confirmed
from lanewise.checks.collectives.undefined import UndefinedUse, undefined_uses
from lanewise.checks.wording import word
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Group, RawMask, Subset, TileGroup, Value
from lanewise.ir.walk import walk


def check_collectives(kernel: Kernel, run_trials: RunTrials | None = None) -> list[Diagnostic]:
    """Without `run_trials`, whatever is suspected is an error."""
    found = find_collective_faults(kernel)
    if run_trials is not None:
        found = confirmed(found, kernel, run_trials)
    if kernel.settings.strict:
        return [word(each if each.severity == "error" else f.Strict(each.span, each), kernel) for each in found]
    return [word(each, kernel) for each in found]


def find_collective_faults(kernel: Kernel) -> list[f.CollectiveFinding]:
    """Each kind of fault once for each place in the source, however often unrolling has copied that place."""
    ops = [op for op in walk(kernel.body) if isinstance(op, n.Barrier | n.Collective | n.DemandUniform)]
    if not ops:
        return []
    checker = _Checker(analyse(kernel))
    found = [fault for op in ops if checker.facts.point(op).threads for fault in checker.check(op)]
    found += [] if found else find_missing_blocks(kernel)
    for use in undefined_uses(checker.facts, checker.shuffles):
        found += checker.undefined_use(use)
    return [*found, *(f.PartialTile(ops[0].span, width, tuple(ops)) for width, ops in checker.partial_tiles.items())]


def find_missing_blocks(kernel: Kernel) -> list[f.MissingBlocks]:
    if not (barriers := [op for op in walk(kernel.body) if isinstance(op, n.GridBarrier)]):
        return []
    dependence = BlockDependence(kernel)
    splits = {op.span: split for op in barriers if (split := dependence.split_before(op))}
    return [f.MissingBlocks(span, *split) for span, split in splits.items()]


class _Checker:
    def __init__(self, facts: Uniformity) -> None:
        self.facts = facts
        self.origin = cache(partial(find_origin, facts))
        self.propositions = Propositions(facts)
        self.reported: set[Hashable] = set()
        self.partial_tiles: dict[int, list[n.Collective]] = defaultdict(list)
        """By width. One change to the block repairs all of them, so they make one finding."""
        self.right_masks: dict[Hashable, MaskTable | None] = {}
        """The last mask that was found right, by its operand and the state of control. Its table may be large."""
        self.shuffles: dict[int, Members] = {}
        """By `id`, the shuffles that only some lanes of a tile take part in, and that are otherwise right."""

    def is_new(self, *key: Hashable) -> bool:
        """Asked before a fault is explained, since tracing its origin takes time."""
        is_new = key not in self.reported
        self.reported.add(key)
        return is_new

    def check(self, op: n.Barrier | n.Collective | n.DemandUniform) -> Iterator[f.CollectiveFinding]:
        if isinstance(op, n.DemandUniform):
            warp = TileGroup(self.facts.kernel.warp_size)
            if not self.facts.same(op.value, warp, op) and self.is_new(f.DivergentArgument, op.span, op.parameter):
                kind = f.DivergentMatrix if op.for_matrix else f.DivergentArgument
                yield kind(op.span, op.parameter, self.origin((op.value,), warp))
        elif isinstance(op, n.Barrier):
            yield from self.missing_members(op, Block(), self.facts.divergence(op, Block()))
        elif isinstance(group := self.facts.subsets.plain(op.group), RawMask):
            yield from self.raw_collective(op, group)
        else:
            yield from self.collective(op, group)

    def raw_collective(self, op: n.Collective, group: RawMask) -> Iterator[f.CollectiveFinding]:
        key = (self.facts.definitions.canonical(group.members), id(self.facts.point(op)))
        if (table := self.right_masks.get(key)) is not None:
            self.note_shuffle(op, group, table)
        elif (table := work_out(op, self.facts, self.propositions)) is not None and table.is_full():
            yield from self.collective(op, TileGroup(self.facts.kernel.warp_size))
        elif (fault := f.UnprovedMask(op.span, op, "mask") if table is None else table.fault()) is None:
            self.right_masks = {key: table}
            self.note_shuffle(op, group, table)
        elif isinstance(fault, Divergence):
            yield from self.missing_members(op, group, fault)
        elif self.is_new(fault.code, op.span):
            yield fault

    def note_shuffle(self, op: n.Collective, group: Subset | RawMask, table: MaskTable | None = None) -> None:
        if op.op.startswith("shuffle"):
            self.shuffles[id(op)] = Members(group, self.facts, table)

    def undefined_use(self, use: UndefinedUse) -> Iterator[f.CollectiveFinding]:
        op, group = use.shuffle, self.shuffles[id(use.shuffle)].group
        if isinstance(group, RawMask) and not use.read.certain:
            if self.is_new(f.UnprovedMask, op.span):
                yield f.UnprovedMask(op.span, op, "source")
        elif self.is_new(f.NonMember, op.span):
            split = self.split_of(group) if isinstance(group, Subset) else None
            yield f.NonMember(op.span, op, group, split, use.read, use.span)

    def collective(self, op: n.Collective, group: Group) -> Iterator[f.CollectiveFinding]:
        facts, span = self.facts, op.span
        if isinstance(group, Subset):
            if only_members_reach(op, group, facts):
                self.note_shuffle(op, group)
            elif self.is_new(f.NonMember, span):
                yield f.NonMember(span, op, group, self.split_of(group))
        yield from self.missing_members(op, group, facts.divergence(op, group))
        rank = op.lane if op.op == "broadcast" else None
        if rank and not facts.same(rank, group, op) and self.is_new(f.DivergentRank, span):
            yield f.DivergentRank(span, op, self.origin((rank,), group))
        if isinstance(op.operator, n.Operator):
            for value, use in captured_values(op.operator):
                if not facts.same(value, group, op) and self.is_new(f.DivergentCapture, span):
                    yield f.DivergentCapture(span, op, value, use, self.origin((value,), group))
            for access in captured_memory(op.operator):
                if self.is_new(f.DivergentCapture, span):
                    yield f.DivergentCapture(span, op, access.place.buffer.name, access.span)
        # The active lanes have no parent, and need no whole tile: they count only lanes that exist.
        *_, root = group, *(half.parent for half in lineage(group))
        count = facts.threads.count
        if isinstance(root, TileGroup) and facts.point(op).threads >> (count - count % root.width):
            self.partial_tiles[root.width].append(op)

    def missing_members(
        self, op: n.Collective | n.Barrier, group: Group, divergence: Divergence | None
    ) -> Iterator[f.MissingMembers]:
        if divergence is None:
            return
        facts, kind = self.facts, f.MissingThreads if isinstance(group, Block) else f.MissingMembers
        branch, exit, same = divergence
        # The place is in the function that has the branch: the collective itself, or the call that leads to it.
        place = next((span for span in (op.span, *op.span.callers()) if span.caller == branch.span.caller), op.span)
        if self.is_new(kind, place):
            whole_warps = facts.widest(same, facts.threads.everyone) == facts.kernel.warp_size
            widths = (32, 16, 8, 4, 2) if isinstance(group, TileGroup) else ()
            tile = next((width for width in widths if facts.together(op, TileGroup(width))), None)
            start = self.strided_start(branch, group) if isinstance(branch, n.For) else None
            yield kind(place, op, group, branch, exit, self.origin(tested_by(branch), group), whole_warps, tile, start)

    def strided_start(self, loop: n.For, group: Group) -> Literal["rank", "offset-rank"] | None:
        facts = self.facts
        if isinstance(group, Subset | RawMask) or not all(facts.same(x, group, loop) for x in (loop.stop, loop.step)):
            return None
        ranks = facts.arithmetic.known(facts.threads.ranks % facts.subsets.pattern(group).width)
        rest = facts.arithmetic.sub(facts.fact(loop.start, loop), ranks)
        if facts.fact(loop.step, loop).top < 0 or not facts.holds(rest.same, group, facts.threads.everyone):
            return None
        return "rank" if rest.constant == 0 else "offset-rank"

    def split_of(self, group: Subset) -> Span | None:
        """Where `group` was made. A half that is known at compile time is only a constant, so its parent is sought."""
        if isinstance(group.members, Value):
            return self.facts.definitions.op[group.members].span
        ops = (op for op in self.facts.definitions.collectives if isinstance(op, n.Collective))
        splits = {op.span for op in ops if op.op == "diverge" and not op.args and op.group == group.parent}
        return splits.pop() if len(splits) == 1 else None
