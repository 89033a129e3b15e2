"""Finds the arrays that a kernel only accumulates into.

No thread reads such an array or uses an atomic's result, so none can tell how updates are grouped or when they land.
Sums of 16-bit floats are left alone, since another grouping would round them very differently.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import get_args

from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer, Operand

MERGES: dict[str, n.AtomicOp] = {"sub": "add", **{name: name for name in get_args(n.NamedOperator)}}
"""The atomics that may be regrouped, each with the operator that merges two partial results."""


def accumulations(kernel: Kernel, ops: Sequence[n.Op], used: Container[Operand]) -> dict[Buffer, n.Atomic]:
    """Each such global array, with one of its atomics. `ops` are all of the kernel's, and `used` is what they read."""
    # A kernel that releases data or calls a service may be watched by the host while it runs.
    if any(isinstance(op, n.Service) or (isinstance(op, n.Atomic) and op.op == "store") for op in ops):
        return {}
    merges: defaultdict[Buffer, set[str | None]] = defaultdict(set)
    examples: dict[Buffer, n.Atomic] = {}
    for op in ops:
        if isinstance(op, n.Atomic) and op.result not in used and op.result.type.bits >= 32:
            merges[op.place.buffer].add(MERGES.get(op.op))
            examples[op.place.buffer] = op
        else:
            for access in accesses_of(op):
                merges[access.buffer].add(None)
    return {
        buffer: op
        for buffer, op in examples.items()
        if buffer in kernel.arrays and buffer.name not in kernel.settings.aliased and isinstance(buffer.element, Scalar)
        if len(merges[buffer]) == 1 and None not in merges[buffer]
    }
