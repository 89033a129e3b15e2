"""The shadow memory of the race watch: for each element, field and kind of access, one stamp."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind
from lanewise.ir.kernel import Kernel, ScratchArray
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Buffer, Constant, Operand
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer


class StampKind(NamedTuple):
    access: AccessKind
    is_update: bool = False
    """A store that also stands for the load just before it, as in `a[i] += 1`."""
    is_late: bool = False
    """A load that leaves no stamp, because no write comes after it."""
    is_copy: bool = False
    """An asynchronous copy, whose stamp names its batch."""


def memory_of(kernel: Kernel, place: n.Place) -> tuple[Buffer | None, int]:
    """Equal for places that may meet. Arrays that may be the same view must keep the same kinds of stamps."""
    is_aliased = place.buffer.space == "global" and place.buffer.name in kernel.settings.aliased
    return None if is_aliased else place.buffer, place.field.offset


class Shadows:
    def __init__(self, kernel: Kernel, accesses: Iterable[tuple[n.Place, StampKind]]) -> None:
        self._kernel, self._aliased = kernel, kernel.settings.aliased
        self._kinds: defaultdict[tuple[Buffer | None, int], set[StampKind]] = defaultdict(set)
        for place, kind in accesses:
            self._kinds[memory_of(self._kernel, place)].add(kind)
        self._buffers: dict[tuple[Buffer, str], Buffer] = {}

    def conflicting(self, place: n.Place, kind: StampKind) -> list[StampKind]:
        """The kinds of watched access to this memory with which `kind` can race."""
        return sorted(
            other for other in self._kinds[memory_of(self._kernel, place)] if kind.access.conflicts_with(other.access)
        )

    def of(self, out: MemoryBuilder, place: n.Place, kind: StampKind, type: Scalar) -> n.Place:
        buffer = place.buffer
        verb = "update" if kind.is_update else "copy" if kind.is_copy else kind.access.name.lower()
        role = f"{verb}.{place.field.offset}"
        if (buffer, role) not in self._buffers:
            name = f"watch.{buffer.name}.{role}"
            self._buffers[buffer, role] = (
                Buffer(name, "global", type, place.shape, True, buffer.span)
                if buffer.space == "global"
                else flat_buffer(name, "shared", type, math.prod(place.constant_shape), buffer.span)
            )
        if buffer.space == "global":
            return element(self._buffers[buffer, role], *place.indices)
        flat: Operand = Constant(i64, 0)
        for index, extent in zip(place.indices, place.constant_shape, strict=True):
            flat = out.prim("add", out.prim("mul", flat, extent), index)
        return element(self._buffers[buffer, role], flat)

    @property
    def shared(self) -> list[Buffer]:
        return [shadow for shadow in self._buffers.values() if shadow.space == "shared"]

    def with_global_arrays(self, kernel: Kernel) -> Kernel:
        """Adds the shadows of global arrays as scratch. Each is as dense as its array, and may alias as that does."""
        for (buffer, role), shadow in self._buffers.items():
            if buffer.space != "global":
                continue
            layout, settings, name = kernel.layout, kernel.settings, (shadow.name,)
            inner = tuple(extent.evaluate({}) for extent in shadow.shape[len(buffer.shape) :])
            scratch = ScratchArray(
                role, shadow.element, kernel.arrays.index(buffer), buffer.name in self._aliased, inner=inner
            )
            kernel = replace(
                kernel,
                arrays=(*kernel.arrays, shadow),
                scratch=(*kernel.scratch, scratch),
                layout=replace(
                    layout,
                    unit_stride=layout.unit_stride + name * (buffer.name in layout.unit_stride),
                    packed_rows=layout.packed_rows + name * (buffer.name in layout.packed_rows and not inner),
                ),
            )
            if scratch.may_alias:
                pairs = (*settings.may_alias, (shadow.name, shadow.name))
                kernel = replace(kernel, settings=replace(settings, may_alias=pairs))
        return kernel
