"""Makes an atomic load of a plain one that only prepares an atomic update.

The programming guide's `old = *address; do { ... atomicCAS ... }`, and `if (v > *best) atomicMax(best, v)`, race on
paper. Both are right whatever old value they read, and an aligned word is read whole.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.dependence_graph import DependenceGraph
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Value, constant
from lanewise.ir.walk import walk


def with_atomic_first_reads(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    updates = [op for op in ops if isinstance(op, n.Atomic) and op.op in ("cas", "min", "max")]
    if not updates:
        return kernel
    graph, first_reads = DependenceGraph(kernel.body.ops, through_control=False), set[Value]()
    # A value that has passed through memory is no first read.
    for source in [each for each in graph.sources if not isinstance(each, Value)]:
        del graph.sources[source]
    for update in updates:
        used = graph.closure(update.args[:1] if update.op == "cas" else graph.guards[id(update)])
        loads = (op for op in ops if isinstance(op, n.Load) and op.place.buffer is update.place.buffer)
        first_reads.update(op.result for op in loads if op.result in used and op.result.type is update.result.type)

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Load) and op.result in first_reads:
            # A narrow type has only `cas`, which is a load if it swaps a zero for a zero.
            zeros = (constant(op.result.type, 0),) * 2 * (op.result.type.size < 4)
            return [n.Atomic(op.span, op.result, "cas" if zeros else "load", op.place, zeros)], [op.result]
        return None

    return replace(kernel, body=rewrite(kernel.body, change)) if first_reads else kernel
