"""Words a race that the watch has found, as the parts of a `Check`'s message."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.effects import ACCESS_VERBS, AccessKind
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Operand

Parts: TypeAlias = list[str | Operand]


def race_message(place: n.Place, kind: AccessKind, other: Parts, other_kind: AccessKind) -> Parts:
    this: Parts = [f"{ACCESS_VERBS[kind]} {place.buffer.name}", *place.field.spelt(place.indices)]
    return [*this, " and ", *other, f" {ACCESS_VERBS[other_kind]} it, and nothing orders the two"]


def pending_message(place: n.Place, kind: AccessKind) -> Parts:
    this: Parts = [f"{ACCESS_VERBS[kind]} {place.buffer.name}", *place.field.spelt(place.indices)]
    return [*this, " while a copy to it may still be running"]


def thread_name(kernel: Kernel, thread: Sequence[Operand], block: Sequence[Operand]) -> Parts:
    """`thread` has all three coordinates."""
    rank = 3 if kernel.block[2] > 1 else 2 if kernel.block[1] > 1 else 1
    return ["thread ", *_as_tuple(thread[:rank]), " of block ", *_as_tuple(block)]


def _listed(values: Sequence[Operand]) -> Parts:
    parts: Parts = []
    for value in values:
        parts += [", ", value]
    return parts[1:]


def _as_tuple(values: Sequence[Operand]) -> Parts:
    return ["(", *_listed(values), ")"] if len(values) > 1 else [*values]
