"""Keeps a thread that waits for another from hanging the device.

OpenCL does not promise that the other thread runs meanwhile, and on a CPU it does not if both are in one block.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.waits import find_waits, only_reads
from lanewise.diagnostics.errors import TargetError
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, carrying, rewrite
from lanewise.ir.types import boolean, u32
from lanewise.ir.values import Constant, Value
from lanewise.ir.walk import contains, results_of

MOST_POLLS = 1 << 30
"""After this many iterations, a wait fails as a `deadlock`. That takes some ten seconds on a CPU."""


def bound_waits(kernel: Kernel) -> Kernel:
    waits = [wait for wait in find_waits(kernel) if not contains(wait.loop.body, n.Barrier)]
    waits = [wait for wait in waits if any(isinstance(poll, n.Atomic) for poll in wait.polls)]
    for wait in waits:
        if all(
            poll.place.buffer.space == "shared" and isinstance(poll, n.Atomic) and only_reads(poll)
            for poll in wait.polls
        ):
            message = (
                f"`{kernel.name}` waits at {wait.loop.span.in_user_code()} for another thread of its block, and OpenCL "
                "lacks independent progress of a block's threads\nhelp: wait with `lw.sync_threads()`"
            )
            raise TargetError("unsupported-device", message)
    labels = {wait.loop.label for wait in waits}

    def change(op: n.Op) -> Replacement | None:
        if not (isinstance(op, n.Loop) and op.label in labels):
            return None
        head, polls = Builder(op.span), Value(u32, "polls")
        message = ("has waited too long for a thread that OpenCL may never run",)
        head.add_value(n.Check, boolean, "deadlock", (head.prim("lt", polls, MOST_POLLS),), message)
        following = head.prim("add", polls, 1)
        counting = replace(op, body=n.Region((*head.ops, *op.body.ops), op.body.exit))
        return [carrying(counting, polls, Constant(u32, 0), following)], results_of(op)

    return replace(kernel, body=rewrite(kernel.body, change)) if labels else kernel
