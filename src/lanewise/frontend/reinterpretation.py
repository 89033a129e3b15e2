"""Turns the accesses through `x.view(type)` into plain accesses to `x`, so that checks and targets know no views.

While a body is typed, such a view is a buffer of its own. Afterwards each buffer that has views gets one *unit*: a
scalar type that no store is narrower than. An access is then one or more whole units, or a load of one and a shift. So
two accesses have a unit in common exactly where one of them writes a byte that the other touches.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.packing import join_bits, split_bits, with_bits_of
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import SCALARS, FixedArray, Record, Scalar, boolean, fields_of, i64, u32, u64
from lanewise.ir.values import Buffer, Constant, Operand
from lanewise.ir.walk import walk

_Access = n.Load | n.Store | n.Atomic
_MOVES = ("load", "store", "exchange", "cas")
_SIGNLESS = ("add", "sub", "and", "or", "xor", "inc", "dec")


@dataclass(frozen=True)
class Placement:
    """Where a view's elements lie in `base`, in bytes. It has the axes of `base`, and then one for each stride."""

    base: Buffer
    grain: int
    """The distance between neighbouring indices along the last axis of `base`."""
    offset: int = 0
    strides: tuple[int, ...] = ()
    is_resized: bool = False
    """Whether that axis has another length than in `base`, so that an index no longer names one of its elements."""

    @staticmethod
    def of(buffer: Buffer) -> Placement:
        return Placement(buffer, buffer.element.size)


def lower_views(kernel: Kernel, views: Mapping[Buffer, Placement]) -> tuple[Kernel, list[Diagnostic]]:
    """Also gives an error for each atomic that its buffer's unit cannot serve."""
    accesses = [op for op in walk(kernel.body) if isinstance(op, _Access)]
    bases = dict.fromkeys(views[op.place.buffer].base for op in accesses if op.place.buffer in views)
    # Arrays that may be the same view must have the same units, or no race between them would be found.
    aliased = [array for array in kernel.arrays if array.name in kernel.settings.aliased]
    placements = {**{buffer: Placement.of(buffer) for buffer in (*bases, *aliased)}, **views}
    collectives = (op for op in walk(kernel.body) if isinstance(op, n.Collective))
    matrix_users = {matrix.first.buffer: op for op in collectives for matrix in op.matrices if matrix.first}
    lowering = _Lowering(placements)
    for base in bases:
        group = [array for array in aliased if array.element == base.element] if base in aliased else [base]
        own = [op for op in accesses if op.place.buffer in placements and placements[op.place.buffer].base in group]
        unit = lowering.unit_for(base, own)
        if user := next((matrix_users[buffer] for buffer in group if buffer in matrix_users), None):
            unit = lowering.unit_for_matrix(base, unit, user)
        for buffer in group:
            lowering.stored.setdefault(buffer, _in_units(buffer, unit))
    arrays = tuple(lowering.stored.get(array, array) for array in kernel.arrays)
    return replace(kernel, arrays=arrays, body=rewrite(kernel.body, lowering.change)), list(
        dict.fromkeys(lowering.errors)
    )


def _in_units(buffer: Buffer, unit: Scalar) -> Buffer:
    declared, (*leading, last) = buffer.element, buffer.shape
    if declared is unit:
        return buffer
    retyped = replace(buffer, element=unit, index_bound=None, field_bounds=(), declared=buffer)
    if declared.size == unit.size:
        return retyped
    if buffer.space != "global":
        return replace(retyped, name=f"{buffer.name}.view({unit})", shape=(*leading, last * declared.size // unit.size))
    # An argument may have any strides, which count its alignment. So its elements keep their size and their alignment.
    fields = ((f"as_{unit}", FixedArray(unit, (declared.size // unit.size,))),)
    name = f"{unit}s_aligned_{declared.alignment}"
    return replace(retyped, element=Record(name, fields, least_alignment=declared.alignment))


def _serves(unit: Scalar, op: n.Atomic) -> bool:
    """Whether the atomic does the same to the bits if it is done on a `unit`."""
    own = op.place.field.type
    both_integers = own.is_integer and unit.is_integer
    return own is unit or (own.size == unit.size and (op.op in _MOVES or (op.op in _SIGNLESS and both_integers)))


class _Lowering:
    def __init__(self, placements: Mapping[Buffer, Placement]) -> None:
        self._placements = placements
        self.stored: dict[Buffer, Buffer] = {}
        self.errors: list[Diagnostic] = []

    def _alignment(self, place: n.Place) -> int:
        """The largest pieces into which the scalar can be cut so that each lies at a multiple of its size."""
        at, field = self._placements[place.buffer], place.field
        steps = (at.grain, *at.strides, *(axis.stride for axis in field.axes))
        return math.gcd(field.type.size, at.offset + field.offset, *steps)

    def unit_for(self, base: Buffer, accesses: Sequence[_Access]) -> Scalar:
        element = base.element
        widest = element.alignment if base.space == "global" else math.gcd(8, base.constant_shape[-1] * element.size)
        counted = (op for op in accesses if isinstance(element, Record) or not isinstance(op, n.Load))
        size = math.gcd(widest, *(self._alignment(op.place) for op in counted))
        atomics = [op for op in accesses if isinstance(op, n.Atomic) and op.place.field.type.size == size]
        types = [*(field.type for field in fields_of(element)), *(op.place.field.type for op in accesses)]
        candidates = [*(each for each in types if each.size == size and each is not boolean), SCALARS[f"u{8 * size}"]]
        unit = max(candidates, key=lambda each: sum(_serves(each, op) for op in atomics))
        return unit

    def unit_for_matrix(self, base: Buffer, unit: Scalar, user: n.Collective) -> Scalar:
        """A warp's matrix is read and written in its own elements."""
        assert isinstance(base.element, Scalar)
        if unit.size >= base.element.size:
            return base.element
        message = f"`{user.spelling}` needs whole elements, but `{base.name}` is also written as {unit}"
        self.errors.append(diagnose("unsupported", user.span, message, help="write no narrower view of it"))
        return unit

    def change(self, op: n.Op) -> Replacement | None:
        if isinstance(op, n.Clear) and op.buffer in self.stored:
            return [n.Clear(op.span, self.stored[op.buffer])], ()
        if not isinstance(op, _Access | n.Prefetch) or (at := self._placements.get(op.place.buffer)) is None:
            return None
        buffer, out = self.stored.get(at.base, at.base), Builder(op.span)
        if op.place.buffer is buffer:
            return None
        unit, scalar = fields_of(buffer.element)[0].type, op.place.field.type
        if isinstance(op, n.Prefetch):
            place = self._locate(out, op.place, buffer, 0)[0] if at.base in self.stored else None
            return [*out.ops, *([replace(op, place=place)] if place else [])], ()
        size = min(self._alignment(op.place), unit.size)
        located = [self._locate(out, op.place, buffer, skipped) for skipped in range(0, scalar.size, size)]
        if isinstance(op, n.Store):
            for (place, _), piece in zip(located, split_bits(out, op.value, size), strict=True):
                out.add(replace(op, place=place, value=with_bits_of(out, piece, unit)))
            return out.ops, ()
        if isinstance(op, n.Load):
            loaded = ((out.add_value(n.Load, place.field.type, place, op.purpose), byte) for place, byte in located)
            result = join_bits(out, [_piece(out, value, byte, size) for value, byte in loaded], scalar)
        elif _serves(unit, op):
            args = tuple(with_bits_of(out, arg, unit) for arg in op.args)
            result = with_bits_of(out, out.add_value(n.Atomic, unit, op.op, located[0][0], args), scalar)
        else:
            self.errors.append(self._unserved(op, unit))
            result = Constant(scalar, 0)
        return out.ops, (result,)

    def _locate(self, out: Builder, place: n.Place, buffer: Buffer, skipped: int) -> tuple[n.Place, Operand]:
        """The unit that holds the byte `skipped` bytes into `place`, and that byte's position in the unit."""
        at, (field,) = self._placements[place.buffer], fields_of(buffer.element)
        *leading, last = place.indices[: len(buffer.shape)]
        strides = (*at.strides, *(axis.stride for axis in place.field.axes))
        terms = list(zip(place.indices[len(buffer.shape) :], strides, strict=True))
        constant, whole = at.offset + place.field.offset + skipped, buffer.element.size
        crosses = at.is_resized or whole != at.base.element.size
        if crosses:
            terms.append((last, at.grain))
        # Counting in the largest common step keeps the arithmetic as simple as the source's.
        step = math.gcd(field.type.size, constant, *(stride for _, stride in terms))
        steps = out.fold("add", Constant(i64, constant // step), *(out.prim("mul", k, by // step) for k, by in terms))
        if crosses:
            last, steps = out.prim("floordiv", steps, whole // step), out.prim("mod", steps, whole // step)
        inner = [out.prim("floordiv", steps, field.type.size // step)] if field.axes else []
        byte = out.prim("mul", out.prim("mod", steps, field.type.size // step), step)
        return n.Place(buffer, (*leading, last, *inner), field, place.guard), byte

    def _unserved(self, op: n.Atomic, unit: Scalar) -> Diagnostic:
        name, own = op.place.buffer.name, op.place.field.type
        if own.size != unit.size:
            message = f"an atomic on {own} needs whole elements, but `{name}` is stored or written as {unit}"
            help = f"declare `{name}` with elements of {own.bits} bits, and write no narrower view of it"
            return diagnose("unsupported", op.span, message, help=help)
        message = f"`{name}` gets arithmetic atomics both as {own} and as {unit}"
        help = "use one type for them; `lw.atomic_cas` and `lw.atomic_exchange` go with any"
        return diagnose("unsupported", op.span, message, help=help)


def _piece(out: Builder, unit: Operand, byte: Operand, size: int) -> Operand:
    """The `size` bytes of `unit` that start at `byte`."""
    bits = with_bits_of(out, unit, unit.type.unsigned)
    if size == unit.type.size:
        return bits
    wide = u64 if unit.type.size == 8 else u32
    moved = out.prim("shr", out.convert(bits, wide), out.convert(out.prim("mul", byte, 8), wide))
    return out.convert(moved, SCALARS[f"u{8 * size}"])
