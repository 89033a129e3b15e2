"""Finds the loads of shared memory that need no stamp, because no write can come after them.

A load leaves a stamp only so that a later write finds it. If the load follows the last watched write in the source, and
all warps are held back until the last has got past that write, then every race shows when the load looks at the writes'
stamps. The barrier that holds them does not tick the watch's clock, so it hides no race.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir import nodes as n
from lanewise.ir.effects import written_by
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Buffer
from lanewise.ir.walk import contains, walk, walk_ops


class LateReads:
    def __init__(self, kernel: Kernel, is_watched: Callable[[n.Op], bool]) -> None:
        self.loads: set[int] = set()
        """By `id`."""
        self.barriers_after: set[int] = set()
        """The `id`s of the operations of the kernel's body that such a barrier must follow."""
        # A warp that waits for another would never get to the barrier.
        if any(isinstance(op, n.Loop) and contains(op.body, n.Atomic) for op in walk(kernel.body)):
            return
        body = kernel.body.ops
        watched = [(at, op) for at, top in enumerate(body) for op in walk_ops([top]) if is_watched(op)]
        first_return = next((at for at, top in enumerate(body) if jumps_out_of(top)), len(body))
        last_writes: dict[Buffer, int] = {buffer: at for at, op in watched for buffer in written_by(op)}
        for at, op in watched:
            if not isinstance(op, n.Load) or op.place.buffer.space != "shared":
                continue
            if (last := last_writes.get(op.place.buffer, at)) < min(at, first_return):
                self.loads.add(id(op))
                self.barriers_after.add(id(body[last]))
