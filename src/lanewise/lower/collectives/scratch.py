"""The shared memory that a block's collectives bring with them, and the check that it fits.

All of a kernel's collectives use the same buffers: for each scalar type, as many as the widest value needs, with one
element for each warp.
"""

from __future__ import annotations

import math
from collections import Counter

from lanewise.checks.findings import ScratchOverflow
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_SHARED_BYTES, Kernel
from lanewise.ir.types import Scalar
from lanewise.ir.values import Block, Buffer
from lanewise.ir.walk import buffers_in, walk
from lanewise.logic.poly import Poly


def needs_scratch(op: n.Op) -> bool:
    return isinstance(op, n.Collective) and isinstance(op.group, Block) and op.op not in ("any", "all")


class Scratch:
    def __init__(self, kernel: Kernel) -> None:
        self.warps = -(-kernel.block_threads // kernel.warp_size)
        self.buffers: dict[tuple[Scalar, int], Buffer] = {}

    def buffers_for(self, op: n.Collective) -> list[Buffer]:
        """One for each of the collective's arguments."""
        taken: Counter[Scalar] = Counter()
        found = []
        for arg in op.args:
            key = (arg.type, taken[arg.type])
            if key not in self.buffers:
                name = f"scratch_{arg.type}_{taken[arg.type]}"
                self.buffers[key] = Buffer(name, "shared", arg.type, (Poly.of(self.warps),), True, op.span)
            found.append(self.buffers[key])
            taken[arg.type] += 1
        return found


def check_scratch(kernel: Kernel) -> list[Diagnostic]:
    """Refuses the first collective whose scratch no longer fits beside the kernel's own shared arrays."""
    users = [op for op in walk(kernel.body) if isinstance(op, n.Collective) and needs_scratch(op)]
    if not users:
        return []
    own = shared_bytes(kernel)
    scratch = Scratch(kernel)
    for op in users:
        scratch.buffers_for(op)
        extra = sum(map(_padded_bytes, scratch.buffers.values()))
        if own + extra > MAX_SHARED_BYTES:
            from lanewise.checks.wording import word

            return [word(ScratchOverflow(op.span, op, extra, own), kernel)]
    return []


def shared_bytes(kernel: Kernel) -> int:
    return sum(_padded_bytes(buffer) for buffer in buffers_in(kernel.body) if buffer.space == "shared")


def _padded_bytes(buffer: Buffer) -> int:
    """Whatever the order in which a target lays buffers out, each starts within 8 bytes of the last one's end."""
    return -(-math.prod(buffer.constant_shape) * buffer.element.size // 8) * 8
