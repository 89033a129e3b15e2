"""Privatises atomics: gives each worker its own copy of a small array that the kernel only accumulates into.

Atomics on the copy are plain loads and stores, and the worker merges the copy into the array when it finishes. No
thread can observe the difference, because none reads the array or uses an atomic's result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, get_args

from lanewise.codegen.llvm.emit.writer import BIT, I64, PTR, YES, Reg, Type, element_of, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, BufferStorage
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer
from lanewise.logic.poly import Poly

MERGES: dict[str, n.AtomicOp] = {"sub": "add", **{name: name for name in get_args(n.NamedOperator)}}
"""The atomics that may be regrouped, each with the operator that merges two partial results."""
_MAX_ON_STACK = 256
_MAX_ELEMENTS = 1 << 16
_Apply = Callable[[n.Atomic, Reg, list[Reg]], object]
"""Emits an atomic for one lane, given its address and operands."""


class PrivateCopy(NamedTuple):
    storage: BufferStorage
    exists: Reg
    """Whether the copy exists.

    It is false at run time if the array is too large to benefit, or if allocation failed.
    """


def identity(merge: str, scalar: Scalar) -> int | float:
    if scalar.is_float:
        return {"add": -0.0, "min": float("inf"), "max": float("-inf")}[merge]
    return {"min": scalar.highest, "max": scalar.lowest, "and": -1}.get(merge, 0)


def privatize(addresses: Addresses, apply: _Apply) -> dict[Buffer, PrivateCopy]:
    """Sets up a copy of each array that qualifies. `apply` emits the atomics that merge a copy into its array."""
    return {op.place.buffer: _private_copy(addresses, op, apply) for op in _accumulations(addresses)}


def _accumulations(addresses: Addresses) -> list[n.Atomic]:
    """Returns one representative atomic for each array that can be privatised."""
    structure, kernel = addresses.structure, addresses.warp.kernel
    # A kernel that releases data or calls a service may be watched by the host while it runs.
    if any(isinstance(op, n.Service) or (isinstance(op, n.Atomic) and op.op == "store") for op in structure.ops):
        return []
    merges: defaultdict[Buffer, set[str | None]] = defaultdict(set)
    examples: dict[Buffer, n.Atomic] = {}
    for op in structure.ops:
        if isinstance(op, n.Atomic) and op.result not in structure.used:
            merges[op.place.buffer].add(MERGES.get(op.op))
            examples[op.place.buffer] = op
        else:
            for access in accesses_of(op):
                merges[access.buffer].add(None)
    return [
        op
        for buffer, op in examples.items()
        if buffer.space == "global" and buffer.name not in addresses.aliased and isinstance(buffer.element, Scalar)
        if len(merges[buffer]) == 1 and None not in merges[buffer]
        if all(extent.constant is not None or extent.name in kernel.sizes for extent in buffer.shape)
    ]


def _private_copy(addresses: Addresses, op: n.Atomic, apply: _Apply) -> PrivateCopy:
    """Allocates and fills the copy in the worker's prologue, and merges and frees it in the worker's exit code."""
    warp, out, buffer, scalar = addresses.warp, addresses.out, op.place.buffer, op.place.field.type
    type, word, merge = Type(element_of(scalar)), f"i{scalar.bits}", MERGES[op.op]

    def hoist(type: Type, text: str) -> Reg:
        return out.hoist(out.prologue, type, text)

    def extent_of(extent: Poly) -> Reg:
        return warp.scalar(warp.kernel.sizes[extent.name]) if extent.name else literal(I64, extent.evaluate({}))

    extents, count, strides, known = list(map(extent_of, buffer.shape)), literal(I64, 1), [], Poly.of(1)
    for extent, poly in zip(reversed(extents), reversed(buffer.shape), strict=True):
        strides.append(count if known.constant is None else known.constant)
        count, known = hoist(I64, f"mul {count}, {extent.name}"), known * poly
    if known.constant is not None and known.constant <= _MAX_ON_STACK:
        start, exists = out.allocate(max(known.constant, 1) * scalar.size, persistent=False), YES
    else:
        out.declarations |= {"declare noalias ptr @malloc(i64)", "declare void @free(ptr)"}
        threads = hoist(I64, f"mul i64 %blocks, {warp.kernel.block_threads}")
        most = hoist(I64, f"call i64 @llvm.umin({threads}, i64 {_MAX_ELEMENTS})")
        is_small = hoist(BIT, f"icmp ule {count}, {most.name}")
        wanted = hoist(I64, f"select {is_small}, {count}, i64 0")
        start = hoist(PTR, f"call ptr @malloc({hoist(I64, f'mul {wanted}, {scalar.size}')})")
        exists = hoist(BIT, f"and {is_small}, {hoist(BIT, f'icmp ne {start}, null').name}")
    storage = BufferStorage(start, scalar.size, tuple(reversed(strides)), out.alias_tag((buffer, "copy")))
    neutral = literal(type, identity(merge, scalar))
    with out.writing_to(out.prologue), out.when(exists), out.for_range(count) as position:
        out.emit(f"store {neutral}, {out.gep(start, position, type.element)}{storage.tag}")
    with out.writing_to(out.exit):
        with out.when(exists), out.for_range(count) as position:
            value = out.op(type, f"load {type}, {out.gep(start, position, type.element)}{storage.tag}")
            with out.when(out.binary("icmp ne", *(out.cast("bitcast", reg, word) for reg in (value, neutral)))):
                indices = [position]
                for extent in reversed(extents[1:]):
                    indices[:1] = out.binary("udiv", indices[0], extent), out.binary("urem", indices[0], extent)
                apply(replace(op, op=merge), addresses.of_element(op.place, indices[: len(extents)]), [value])
        if exists != YES:
            out.call_void("free", start)
    return PrivateCopy(storage, exists)
