"""Turns `x[i + j] if inside else 0.0` into a guarded load, where several adjacent ones have the very same condition.

They can then be merged as they stand, with no second copy of the code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from lanewise.analysis.addresses import Addresses
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import TRUE, Operand, Value, constant
from lanewise.ir.walk import operands_of, walk
from lanewise.lower.simplify import simplify
from lanewise.lower.simplify.value_numbering import CHEAP


def guard_loads(kernel: Kernel) -> Kernel:
    branches = [(op, load) for op in walk(kernel.body) if isinstance(op, n.If) and (load := _only_load(op))]
    if len(branches) < 2:
        return kernel
    addresses = Addresses(kernel)
    groups: defaultdict[tuple[Hashable, int], dict[Value, int]] = defaultdict(dict)
    for branch, load in branches:
        buffer, address = load.place.buffer, addresses.of(load.place)
        width = addresses.alignment(buffer, address.indexed)
        key = branch.condition, buffer, address.base, address.offset // width
        groups[key, width // address.size][load.result] = address.offset
    # Versioning may do better for a part of a wide access.
    whole = (group for (_, count), group in groups.items() if len(set(group.values())) == count > 1)
    chosen = {result for group in whole for result in group}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.If) or (load := _only_load(op)) is None or load.result not in chosen:
            return None
        builder, guarded = Builder(op.span), replace(load, place=replace(load.place, guard=op.condition))
        for inner in op.then.ops:
            builder.add(replace(inner, exact=False) if isinstance(inner, n.Prim) else guarded)

        def joined(taken: Operand, otherwise: Operand) -> Operand:
            is_zero_anyway = taken is load.result and otherwise == constant(taken.type, 0)
            return taken if is_zero_anyway else builder.prim("select", op.condition, taken, otherwise)

        results = list(map(joined, operands_of(op.then.exit), operands_of(op.otherwise.exit)))
        return builder.ops, results

    return simplify(replace(kernel, body=rewrite(kernel.body, change))) if chosen else kernel


def _only_load(branch: n.If) -> n.Load | None:
    if branch.otherwise.ops or not all(isinstance(side.exit, n.Yield) for side in (branch.then, branch.otherwise)):
        return None
    match [op for op in branch.then.ops if not (isinstance(op, n.Prim) and op.op in CHEAP)]:
        case [n.Load() as load] if load.place.guard == TRUE and load.place.buffer.space != "local":
            return load
    return None
