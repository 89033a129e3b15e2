"""Tells which local arrays a GPU can keep in registers, and which loops must be unrolled for that.

A register has no address. So every index must be a constant once those loops are unrolled, or the array goes on the
stack, which is as slow as global memory.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import constant_range, exits_in, operands_of, regions_of, walk

REGISTER_BYTES = 255 * 4
"""All that one thread can have."""
_MAX_ITERATIONS = 256
_MAX_UNROLLED_OPS = 100_000


class LocalArrays(NamedTuple):
    unrolled: set[n.Label]
    indexed: dict[Buffer, n.Load | n.Store]
    """For each array that has one, an access whose index stays a variable."""
    too_large: list[Buffer]


def local_arrays(kernel: Kernel) -> LocalArrays:
    ops = list(walk(kernel.body))
    accesses = [op for op in ops if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "local"]
    if not accesses:
        return LocalArrays(set(), {}, [])
    inputs: dict[Operand, list[Operand]] = {}
    """What each value that may become a constant is computed from."""
    loops: dict[Operand, n.For] = {}
    for op in ops:
        if isinstance(op, n.Prim):
            inputs[op.result] = list(op.args)
        elif isinstance(op, n.If):
            for slot, result in enumerate(op.results):
                sides = (side.exit for side in regions_of(op) if isinstance(side.exit, n.Yield))
                inputs[result] = [op.condition, *(exit.values[slot] for exit in sides)]
        elif isinstance(op, n.For) and _iterations(op) <= _MAX_ITERATIONS and _size(op) <= _MAX_UNROLLED_OPS:
            loops[op.index], inputs[op.index] = op, [op.start, op.stop, op.step]
            exits = [operands_of(exit) for exit in exits_in(op.body) if getattr(exit, "label", None) is op.label]
            for slot, (param, result) in enumerate(zip(op.params, op.results, strict=True)):
                inputs[param] = inputs[result] = [op.index, op.inits[slot], *(values[slot] for values in exits)]

    buffers = dict.fromkeys(op.place.buffer for op in accesses)
    too_large = [it for it in buffers if math.prod(it.constant_shape) * it.element.size > REGISTER_BYTES]
    indexed: dict[Buffer, n.Load | n.Store] = {}
    needed: dict[Buffer, set[n.Label]] = {buffer: set() for buffer in buffers}
    for op in accesses:
        sources = reachable(op.place.indices, lambda value: inputs.get(value, ()))
        if any(isinstance(value, Value) and value not in inputs for value in sources):
            indexed.setdefault(op.place.buffer, op)
        needed[op.place.buffer] |= {loops[value].label for value in sources if value in loops}
    kept = (labels for buffer, labels in needed.items() if buffer not in indexed and buffer not in too_large)
    return LocalArrays(set[n.Label]().union(*kept), indexed, too_large)


def _iterations(loop: n.For) -> int:
    """Bounds that depend on outer loops, as a triangle's do, are taken to be near."""
    indices = constant_range(loop)
    return 8 if indices is None else len(indices[: _MAX_ITERATIONS + 1])


def _size(op: n.Op) -> int:
    inside = sum(_size(inner) for region in regions_of(op) for inner in region.ops)
    return 1 + inside * (_iterations(op) if isinstance(op, n.For) else 1)
