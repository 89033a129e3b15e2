"""Rewrites collectives in terms of the few that every code generator implements.

Those are, within a warp: `sync`, the votes, the shuffles and `match_any` of one scalar (an integer for `match_any`),
and `reduce` with a named operator on a tile. For a block, only barriers remain.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import boolean, i32, u32
from lanewise.ir.values import Block, Operand, TileGroup, constant
from lanewise.ir.walk import regions_of, walk
from lanewise.lower.collectives.scratch import Scratch, needs_scratch

_SHUFFLES = ("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")


def lower_collectives(kernel: Kernel, *, masked_reductions: bool = False, tile_scans: bool = False) -> Kernel:
    """With `masked_reductions`, the target also reduces a 32-bit integer over any group within a warp.

    With `tile_scans`, it also has `inclusive_scan` with a named operator on a tile.
    """
    lowering = _Lowering(kernel, masked_reductions, tile_scans)
    if all(lowering.is_primitive(op) for op in walk(kernel.body) if isinstance(op, n.Collective)):
        return kernel
    return replace(kernel, body=rewrite(kernel.body, lowering.change))


def _first_use_runs_once(region: n.Region) -> bool:
    """Whether the first collective to need scratch memory, in source order, stands outside every loop."""
    for op in region.ops:
        for inner in regions_of(op):
            if any(map(needs_scratch, walk(inner))):
                return not isinstance(op, n.Loop | n.For) and _first_use_runs_once(inner)
        if needs_scratch(op):
            break
    return True


class _Lowering:
    def __init__(self, kernel: Kernel, masked_reductions: bool, tile_scans: bool) -> None:
        self.kernel = kernel
        self.masked_reductions, self.tile_scans = masked_reductions, tile_scans
        self.scratch = Scratch(kernel)
        self.flags: dict[Operand, Operand] = {}
        """The boolean behind each integer that is 1 where it holds, and else 0. Summing those is counting votes."""

    def is_primitive(self, op: n.Collective) -> bool:
        if isinstance(op.group, Block):
            return False
        if op.op == "reduce" and isinstance(op.operator, str):
            return isinstance(op.group, TileGroup) or (self.masked_reductions and op.args[0].type in (i32, u32))
        if op.matrices:
            return True
        if op.op == "inclusive_scan" and self.tile_scans:
            return isinstance(op.operator, str) and isinstance(op.group, TileGroup)
        if op.op == "match_any":
            return len(op.args) == 1 and op.args[0].type.is_integer
        return op.op in ("sync", "any", "all", "ballot") or (op.op in _SHUFFLES and len(op.args) == 1)

    def change(self, op: n.Op) -> Replacement | None:
        if isinstance(op, n.Prim) and op.result.type.is_integer and op.args[0].type is boolean:
            one_or_none = constant(op.result.type, 1), constant(op.result.type, 0)
            if op.op == "convert" or (op.op == "select" and op.args[1:] == one_or_none):
                self.flags[op.result] = op.args[0]
        if not isinstance(op, n.Collective) or self.is_primitive(op):
            return None
        if not op.results:
            return (), ()
        builder = Builder(op.span)
        results = self.in_block(builder, op) if isinstance(op.group, Block) else self.in_warp(builder, op)
        built = rewrite(n.Region(tuple(builder.ops), n.Yield(op.span, results)), self.change)
        assert isinstance(built.exit, n.Yield)
        return built.ops, built.exit.values

    def in_block(self, builder: Builder, op: n.Collective) -> tuple[Operand, ...]:
        from lanewise.lower.collectives.block import BlockGroup

        if not needs_scratch(op):
            builder.add(n.Barrier(op.span, op.results, "or" if op.op == "any" else "and", *op.args))
            return op.results
        fresh = not self.scratch.buffers and _first_use_runs_once(self.kernel.body)
        block = BlockGroup(builder, self.kernel, self.scratch.buffers_for(op), fresh)
        block.warp.has_scans = self.tile_scans
        if op.lane is not None:
            return block.broadcast(op.args, op.lane)
        assert op.operator is not None
        if op.op == "reduce":
            return block.reduce(op.operator, op.args)
        return block.scan(op.operator, op.args, exclusive=op.op == "exclusive_scan")

    def in_warp(self, builder: Builder, op: n.Collective) -> tuple[Operand, ...]:
        from lanewise.lower.collectives.warp import WarpGroup

        assert not isinstance(op.group, Block)
        group = WarpGroup(builder, self.kernel, op.group)
        group.has_scans = self.tile_scans
        if op.lane is not None:
            return group.broadcast(op.args, op.lane) if op.op == "broadcast" else group.move(op.op, op.args, op.lane)
        if op.operator == "add" and (flag := self.flags.get(op.args[0])) is not None and op.op != "reduce":
            before = builder.convert(group.count_below(flag), op.args[0].type)
            return (before if op.op == "exclusive_scan" else builder.prim("add", before, op.args[0]),)
        if op.operator is not None:
            if op.op == "reduce":
                return group.reduce(op.operator, op.args)
            inclusive = group.inclusive_scan(op.operator, op.args)
            return inclusive if op.op == "inclusive_scan" else group.exclusive_scan(op.operator, op.args, inclusive)
        if op.op == "sort":
            return group.sort(op.args)
        if op.op == "diverge":
            return group.diverge(*op.args)
        return (group.match_any(op.args) if op.op == "match_any" else group.match_all(op.args),)
