"""Gives a kernel warps of 32 lanes on any OpenCL device, by the cheapest scheme that suits it.

1. If the device's sub-groups work, each is a warp.
2. If the whole block reaches each collective, lanes exchange values through shared memory, between barriers.
3. If the kernel has no barrier and no shared memory, each warp becomes a block of its own, and does the same.
4. Otherwise the whole block runs under predication, and does the same.

In the first and the third, predication is needed only where the lanes of one warp diverge.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.uniformity import analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i32, i64, u32, u64
from lanewise.ir.values import Block, Operand
from lanewise.ir.walk import buffers_in, walk
from lanewise.lower.opencl.exchange import WARP
from lanewise.lower.opencl.features import Features
from lanewise.lower.opencl.predication import diverges, predicate, predicate_all
from lanewise.lower.opencl.shared_memory import ThroughSharedMemory
from lanewise.lower.opencl.sub_groups import ThroughSubGroups
from lanewise.lower.simplify import simplify


def lower_warps(kernel: Kernel, *, features: Features) -> Kernel:
    ops = list(walk(kernel.body))
    collectives = [op for op in ops if isinstance(op, n.Collective)]
    barriers = [op for op in ops if isinstance(op, n.Barrier)]
    are_plain = features.may_skip_barriers and not kernel.settings.returns_leave
    if not collectives and all(are_plain and not op.vote for op in barriers):
        return kernel
    uniformity, has_whole_warps = analyse(kernel), kernel.block_threads % WARP.width == 0

    def diverge(some: list[n.Collective] | list[n.Barrier]) -> bool:
        return any(diverges(op, uniformity, Block()) for op in some)

    if collectives and has_whole_warps and features.has_sub_groups():
        team = Block() if diverge(barriers) else WARP
        kernel = predicate(kernel, uniformity, team, votes_are_cheap=team == WARP)
        # OpenCL leaves it open which threads of a block with several axes make a sub-group.
        return simplify(ThroughSubGroups(in_parts(kernel, kernel.block_threads), features.is_gpu).lowered())
    team = WARP if has_whole_warps and diverge(collectives) and are_independent(kernel) else Block()
    if features.may_skip_barriers:
        kernel = predicate(kernel, uniformity, team, votes_are_cheap=False)
    else:
        kernel = predicate_all(kernel, team)
    return simplify(ThroughSharedMemory(in_parts(kernel, WARP.width) if team == WARP else kernel).lowered())


def are_independent(kernel: Kernel) -> bool:
    """Whether nothing ties a block's warps together."""
    has_barriers = any(isinstance(op, n.Barrier) for op in walk(kernel.body))
    return not has_barriers and all(buffer.space != "shared" for buffer in buffers_in(kernel.body))


def in_parts(kernel: Kernel, threads: int) -> Kernel:
    """Runs each block as blocks of `threads` threads along x, which follow each other along x of the grid."""
    if kernel.block == (threads, 1, 1):
        return kernel
    parts, head = kernel.block_threads // threads, Builder(kernel.span)

    def unsigned(kind: str) -> Operand:
        return head.convert(head.add_value(n.Coordinate, i64, kind, 0), u64)  # type: ignore[arg-type]

    group, prim = unsigned("block_idx"), head.prim
    known = {("block_idx", 0): prim("floordiv", group, parts)}
    known["grid_dim", 0] = prim("floordiv", unsigned("grid_dim"), parts)
    rank = head.convert(head.add_value(n.Coordinate, i32, "thread_idx", 0), u32)
    rank = prim("add", prim("mul", head.convert(prim("mod", group, parts), u32), threads), rank)
    for axis, extent in enumerate(kernel.block):
        is_last = all(later == 1 for later in kernel.block[axis + 1 :])
        known["thread_idx", axis] = rank if is_last else prim("mod", rank, extent)
        rank = prim("mul", rank, 0) if is_last else prim("floordiv", rank, extent)

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Coordinate) or (op.kind, op.axis) not in known:
            return None
        builder = Builder(op.span)
        return builder.ops, (builder.convert(known[op.kind, op.axis], op.result.type),)

    body = rewrite(kernel.body, change)
    body = n.Region((*head.ops, *body.ops), body.exit)
    return replace(kernel, body=body, block=(threads, 1, 1), written_block=kernel.block)
