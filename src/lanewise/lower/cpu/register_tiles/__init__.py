"""Splits a loop that updates a large register tile into several loops, each over a part that fits the registers.

A thread's 8 by 8 accumulators are 64 vectors, and each vector takes two to eight registers. Left as it is, the loop
would load and store an accumulator for every multiply-add. But the accumulators do not depend on each other, so the
loop can be distributed: one copy runs all iterations for the first few, the next for a few more, and so on.

Operands that several copies need are read again if that is one cheap load. The others are computed once, by a loop that
runs first, and kept in local arrays (scalar expansion). The iterations are taken in strips, so that those arrays stay
in the L1 cache. Each accumulator gets the same operations in the same order as before.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from math import prod

from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import fields_of, i32, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import constant_range, results_of, walk
from lanewise.logic.poly import Poly
from lanewise.lower.cpu.register_tiles.flatten import FlatBody, inputs_of

_MIN_ITERATIONS = 4
_MAX_STRIP = 64
_MAX_EXPANDED_BYTES = 16 * 1024
_MAX_UPDATES = 2
"""With more operations on each accumulator than this, its load and store are not what limits the loop."""
_MAX_PARTS = 32
"""In a whole kernel. It bounds the time to compile."""
_CHEAP_RUN = 8


def distribute_tile_loops(kernel: Kernel, register_bytes: int) -> Kernel:
    """`register_bytes` is the room for accumulators, for all lanes together."""
    room = register_bytes // kernel.warp_size
    loads = Counter(op.place.buffer for op in walk(kernel.body) if isinstance(op, n.Load))
    tiles = {buffer for buffer in loads if buffer.space == "local"}
    tiles = {buffer for buffer in tiles if prod(buffer.constant_shape) * buffer.element.size > room}
    if not tiles:
        return kernel
    parts_left = _MAX_PARTS
    replacements: dict[n.Label, list[n.Op]] = {}
    outer_forms = cache(lambda: Lockstep(kernel))
    for loop in (op for op in walk(kernel.body) if isinstance(op, n.For)):
        if not _is_long(loop) or not any(
            isinstance(op, n.Store) and op.place.buffer in tiles for op in walk(loop.body)
        ):
            continue
        if not outer_forms().is_uniform(loop.start, loop.stop) or (body := FlatBody.of(loop)) is None:
            continue
        if (parts := _parts(body, room)) and len(parts) <= parts_left and _drops_nothing(loop, body, loads):
            distribution = _Distribution(kernel, loop, body, parts)
            if distribution.strip >= _MIN_ITERATIONS and 2 * len(distribution.expanded) <= len(body.initial):
                replacements[loop.label], parts_left = distribution.ops(), parts_left - len(parts)

    def change(op: n.Op) -> Replacement | None:
        return (replacements[op.label], ()) if isinstance(op, n.For) and op.label in replacements else None

    return replace(kernel, body=rewrite(kernel.body, change)) if replacements else kernel


def _is_long(loop: n.For) -> bool:
    indices = constant_range(loop)
    is_short = indices is not None and not indices[_MIN_ITERATIONS - 1 :]
    return not is_short and isinstance(loop.step, Constant) and 0 < loop.step.value < 1 << 24


def _drops_nothing(loop: n.For, body: FlatBody, loads: Counter[Buffer]) -> bool:
    """Whether each element that is not an accumulator is a temporary, which nothing outside its iteration reads."""
    inside = Counter(op.place.buffer for op in walk(loop.body) if isinstance(op, n.Load))
    temporaries = {place.buffer for place in body.final if place not in body.initial}
    return all(inside[buffer] == loads[buffer] for buffer in temporaries)


def _parts(body: FlatBody, room: int) -> list[list[n.Place]]:
    """Divides the accumulators into parts of at most `room` bytes. It gives none if they depend on each other."""
    owners: dict[Operand, n.Place] = {value: place for place, value in body.initial.items()}
    for op in body.ops:
        if found := {owners[value] for value in inputs_of(op) if value in owners}:
            if len(found) > 1 or not isinstance(op, n.Prim):
                return []
            owners[op.result] = found.pop()
    if any(place not in body.final or owners.get(body.final[place]) != place for place in body.initial):
        return []
    places = list(body.initial)
    if not places or len(owners) > (1 + _MAX_UPDATES) * len(places):
        return []
    count = room // max(place.field.type.size for place in places)
    return [places[first : first + count] for first in range(0, len(places), count)] if 1 < count < len(places) else []


class _Distribution:
    def __init__(self, kernel: Kernel, loop: n.For, body: FlatBody, parts: list[list[n.Place]]) -> None:
        self.loop, self.body, self.parts, self.span = loop, body, parts, loop.span
        self.definitions = {result: op for op in body.ops for result in results_of(op)}
        self.early: set[Operand] = set()
        """The values that the first loop computes, and that the parts do not compute again."""
        self._choose_early(self._lockstep(kernel))
        needed = (value for part in parts for value in self._needed(self._finals(part), self.early))
        self.expanded = [value for value in dict.fromkeys(needed) if value in self.early]
        size = sum(value.type.size for value in self.expanded) * kernel.warp_size
        self.strip = min(_MAX_EXPANDED_BYTES // max(size, 1), _MAX_STRIP)
        self.arrays = {
            value: Buffer(value.name or "operand", "local", value.type, (Poly.of(self.strip),), True, self.span)
            for value in self.expanded
        }

    def _lockstep(self, kernel: Kernel) -> Lockstep:
        loop = self.loop
        flat = replace(loop, body=n.Region(tuple(self.body.ops), loop.body.exit))
        body = rewrite(
            kernel.body, lambda op: ([flat], ()) if isinstance(op, n.For) and op.label is loop.label else None
        )
        return Lockstep(replace(kernel, body=body))

    def _choose_early(self, lockstep: Lockstep) -> None:
        users = Counter(value for part in self.parts for value in self._needed(self._finals(part), set()))
        for op in self.body.ops:
            if isinstance(op, n.Prim):
                # Scalars and indices cost next to nothing.
                is_early = users[op.result] > 1 and lockstep.form(op.result) is None
            else:
                is_early = not (isinstance(op, n.Load) and _is_cheap(op.place, lockstep))
            if is_early:
                self.early.update(results_of(op))

    def _finals(self, part: Sequence[n.Place]) -> list[Operand]:
        return [self.body.final[place] for place in part]

    def _needed(self, roots: Iterable[Operand], given: set[Operand]) -> dict[Value, None]:
        """The values of the loop that `roots` are computed from, as far back as those in `given`."""
        found, pending = dict[Value, None](), list(roots)
        while pending:
            if isinstance(value := pending.pop(), Value) and value in self.definitions and value not in found:
                found[value] = None
                pending += () if value in given else inputs_of(self.definitions[value])
        return found

    def ops(self) -> list[n.Op]:
        loop, indices = self.loop, constant_range(self.loop)
        if not (self.expanded or self._checks()) or (indices is not None and not indices[self.strip :]):
            return self._loops(loop.start, loop.stop)
        before, inside, first, label = Builder(self.span), Builder(self.span), Value(i64), n.Label()
        start, stop = before.convert(loop.start, i64), before.convert(loop.stop, i64)
        assert isinstance(loop.step, Constant)
        length = Constant(i64, self.strip * int(loop.step.value))
        end = inside.prim("add", first, inside.prim("min", inside.prim("sub", stop, first), length))
        bounds = [inside.convert(bound, loop.index.type) for bound in (first, end)]
        body = n.Region((*inside.ops, *self._loops(*bounds)), n.Continue(self.span, label))
        return [*before.ops, n.For(self.span, (), label, (), (), body, first, start, stop, length)]

    def _checks(self) -> list[n.Op]:
        """The operations that may fail. The first loop has them all, so they fail in the same order as before."""
        return [op for op in self.body.ops if isinstance(op, n.Check | n.If)]

    def _loops(self, start: Operand, stop: Operand) -> list[n.Op]:
        slot, checks, ops = Value(i32, "slot"), self._checks(), list[n.Op]()

        def element(value: Value) -> n.Place:
            return n.Place(self.arrays[value], (slot,), fields_of(value.type)[0])

        def loop(body: Builder, carried: dict[Value, tuple[Operand, Operand]]) -> tuple[Value, ...]:
            """`carried` has each parameter's first value and its next."""
            carried = {slot: (Constant(i32, 0), body.prim("add", slot, 1))} | carried
            inits, values = zip(*carried.values(), strict=True)
            region = n.Region(tuple(body.ops), n.Continue(self.span, self.loop.label, values))
            results = tuple(Value(param.type) for param in carried)
            copy = replace(self.loop, results=results, params=tuple(carried), inits=inits, body=region)
            (fresh,) = clone(n.Region((replace(copy, start=start, stop=stop),), n.Yield(self.span)), {}).ops
            ops.append(fresh)
            return results_of(fresh)[1:]

        if self.expanded or checks:
            body, kept = Builder(self.span), set(map(id, checks))
            needed = self._needed([*self.expanded, *(value for op in checks for value in inputs_of(op))], set())
            body.ops += [op for op in self.body.ops if id(op) in kept or any(map(needed.__contains__, results_of(op)))]
            body.ops += [n.Store(self.span, element(value), value) for value in self.expanded]
            loop(body, {})
        for part in self.parts:
            body, needed = Builder(self.span), self._needed(self._finals(part), self.early)
            for value in filter(needed.__contains__, self.definitions):
                body.add(n.Load(self.span, value, element(value)) if value in self.early else self.definitions[value])
            loaded = {place: Value(place.field.type) for place in part}
            ops += [n.Load(self.span, value, place) for place, value in loaded.items()]
            results = loop(body, {self.body.initial[place]: (loaded[place], self.body.final[place]) for place in part})
            ops += [n.Store(self.span, place, result) for place, result in zip(part, results, strict=True)]
        return ops


def _is_cheap(place: n.Place, lockstep: Lockstep) -> bool:
    """Whether each register's worth of lanes is one broadcast or one vector load."""
    if place.guard != TRUE or lockstep.is_uniform(*place.indices) or place.buffer.space == "local":
        return place.guard == TRUE and lockstep.is_uniform(*place.indices)
    *rows, column = map(lockstep.form, place.indices)
    if column is None or column.run < _CHEAP_RUN or not all(row and row.flat_run >= _CHEAP_RUN for row in rows):
        return False
    offsets = column.offsets
    return {offsets[lane] - offsets[lane - 1] for lane in range(len(offsets)) if lane % _CHEAP_RUN} in ({0}, {1})
