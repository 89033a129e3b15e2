"""Checks the rule for collectives: all of a group's members reach one together or none does, and no one else joins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, partial
from typing import Literal

from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.checks import findings as f
from lanewise.checks.collectives.captures import captured_memory, captured_values
from lanewise.checks.collectives.membership import lineage, only_members_reach
from lanewise.checks.collectives.origins import find_origin, tested_by
from lanewise.checks.collectives.shuffles import stray_read
from lanewise.checks.wording import word
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Group, RawMask, Subset, Tile, Value
from lanewise.ir.walk import walk


def check_collectives(kernel: Kernel) -> list[Diagnostic]:
    return [word(finding, kernel) for finding in find_collective_faults(kernel)]


def find_collective_faults(kernel: Kernel) -> list[f.CollectiveFinding]:
    """Each kind of fault once for each place in the source, however often unrolling has copied that place."""
    ops = [op for op in walk(kernel.body) if isinstance(op, n.Barrier | n.Collective | n.DemandUniform)]
    if not ops:
        return []
    checker = _Checker(analyse(kernel))
    found = [fault for op in ops if checker.facts.point(op).threads for fault in checker.check(op)]
    return [*found, *(f.PartialTile(ops[0].span, width, tuple(ops)) for width, ops in checker.partial_tiles.items())]


class _Checker:
    def __init__(self, facts: Uniformity) -> None:
        self.facts = facts
        self.origin = cache(partial(find_origin, facts))
        self.reported: set[Hashable] = set()
        self.partial_tiles: dict[int, list[n.Collective]] = defaultdict(list)
        """By width. One change to the block repairs all of them, so they make one finding."""

    def is_new(self, *key: Hashable) -> bool:
        """Asked before a fault is explained, since tracing its origin takes time."""
        is_new = key not in self.reported
        self.reported.add(key)
        return is_new

    def check(self, op: n.Barrier | n.Collective | n.DemandUniform) -> Iterator[f.CollectiveFinding]:
        if isinstance(op, n.DemandUniform):
            warp = Tile(self.facts.kernel.warp_size)
            if not self.facts.same(op.value, warp, op) and self.is_new(f.DivergentArgument, op.span, op.parameter):
                yield f.DivergentArgument(op.span, op.parameter, self.origin((op.value,), warp))
        elif isinstance(op, n.Barrier):
            yield from self.missing_members(op, Block())
        elif not isinstance(op.group, RawMask):
            yield from self.collective(op, op.group)

    def collective(self, op: n.Collective, group: Group) -> Iterator[f.CollectiveFinding]:
        facts, span = self.facts, op.span
        if isinstance(group, Subset):
            only_members = only_members_reach(op, group, facts)
            read = stray_read(op, group, facts) if only_members else None
            if (read or not only_members) and self.is_new(f.NonMember, span):
                yield f.NonMember(span, op, group, self.split_of(group), read)
        yield from self.missing_members(op, group)
        if (
            op.op == "broadcast"
            and op.lane
            and not facts.same(op.lane, group, op)
            and self.is_new(f.DivergentRank, span)
        ):
            yield f.DivergentRank(span, op, self.origin((op.lane,), group))
        if isinstance(op.operator, n.Operator):
            for value, use in captured_values(op.operator):
                if not facts.same(value, group, op) and self.is_new(f.DivergentCapture, span):
                    yield f.DivergentCapture(span, op, value, use, self.origin((value,), group))
            for access in captured_memory(op.operator):
                if self.is_new(f.DivergentCapture, span):
                    yield f.DivergentCapture(span, op, access.place.buffer.name, access.span)
        # The active lanes have no parent, and need no whole tile: they count only lanes that exist.
        *_, root = group, *(half.parent for half in lineage(group))
        if isinstance(root, Tile) and facts.kernel.block_threads % root.width:
            self.partial_tiles[root.width].append(op)

    def missing_members(self, op: n.Collective | n.Barrier, group: Group) -> Iterator[f.MissingMembers]:
        facts, kind = self.facts, f.MissingThreads if isinstance(group, Block) else f.MissingMembers
        if (divergence := facts.divergence(op, group)) is None:
            return
        branch, exit, same = divergence
        # The place is in the function that has the branch: the collective itself, or the call that leads to it.
        place = next((span for span in (op.span, *op.span.callers()) if span.caller == branch.span.caller), op.span)
        if self.is_new(kind, place):
            whole_warps = facts.widest(same, facts.threads.everyone) == facts.kernel.warp_size
            widths = (32, 16, 8, 4, 2) if isinstance(group, Tile) else ()
            tile = next((width for width in widths if facts.together(op, Tile(width))), None)
            start = self.strided_start(branch, group) if isinstance(branch, n.For) else None
            yield kind(place, op, group, branch, exit, self.origin(tested_by(branch), group), whole_warps, tile, start)

    def strided_start(self, loop: n.For, group: Group) -> Literal["rank", "offset-rank"] | None:
        facts = self.facts
        if isinstance(group, Subset) or not (facts.same(loop.stop, group, loop) and facts.same(loop.step, group, loop)):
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
