"""Takes arrays out of branches, and from one iteration of a loop to the next.

Only scalars can cross a join in the lowered program. In host code the array is stored, and the handle of its buffer
crosses. Inside a parallel loop there are no handles. A small array crosses as its scalars, and any other is copied into
a slot that belongs to the join. A loop has two slots, and each iteration reads one and writes the other.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of
from lanewise.lower.arrays.to_loops.builder import ZERO, LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.environment import Environment
from lanewise.lower.arrays.to_loops.fused import materialised
from lanewise.lower.arrays.to_loops.in_place import Reuse
from lanewise.lower.arrays.to_loops.memory import allocate, fill, fits_in_registers, in_buffer, in_registers
from lanewise.lower.arrays.to_loops.pull import Registers, Stored


class Join(ABC):
    """How each of `receivers` crosses one join. Scalars are bound at once, because the shapes of arrays name them."""

    def __init__(
        self, cx: LoopBuilder, env: Environment, reuse: Reuse, receivers: Sequence[Value], fixed: Mapping[int, Stored]
    ) -> None:
        self.cx, self.env, self.reuse, self.receivers = cx, env, reuse, receivers
        self.fixed = fixed
        """The arrays that are the same memory on every edge, by position."""
        arrays = {k: a.type_of(it) for k, it in enumerate(receivers) if a.is_array(it)}
        moving = [k for k in arrays if k not in fixed and cx.nest]
        self.small = [
            k
            for k in moving
            if receivers[k] not in reuse.consumed and fits_in_registers(arrays[k].element, arrays[k].shape)
        ]
        self.copied = [k for k in moving if k not in self.small]
        extents = {extent for held in arrays.values() for extent in held.shape}
        self.lengths = [k for k, receiver in enumerate(receivers) if receiver in extents]
        self.slots: dict[int, Stored] = {}
        self.current: dict[int, Operand] = {}
        """For a loop's array, the slot that an iteration reads."""

    @abstractmethod
    def arrive(self, exit: n.Exit) -> None:
        """Ends the current region with what this exit of the array IR becomes."""

    def _define(self, receivers: Sequence[Value]) -> list[list[Value]]:
        """The new values for each receiver."""
        made = [self._values_for(k, receiver) for k, receiver in enumerate(receivers)]
        self.cx.adopt(_flat(made))
        self.cx.naturals.update(made[k][0] for k in self.lengths)
        self.env.update((old, new[0]) for old, new in zip(receivers, made, strict=True) if not a.is_array(old))
        return made

    def _bound_lengths(self, made: Sequence[Sequence[Value]], sources: Sequence[Sequence[Operand]]) -> None:
        for k in self.lengths:
            self.cx.upper_bounds[made[k][0]] = [self.env.scalar(source[k]) for source in sources]

    def _allocate_slots(self, count: int) -> None:
        for k in self.copied:
            shape = (Constant(i64, count), *self.env.shape_of(self.receivers[k]))
            self.slots[k] = allocate(self.cx, a.type_of(self.receivers[k]).element, shape)

    def _values_for(self, k: int, receiver: Value) -> list[Value]:
        if k in self.fixed:
            return []
        if k in self.small:
            held = a.type_of(receiver)
            count = math.prod(int(extent.value) for extent in held.shape if isinstance(extent, Constant))
            return [Value(scalar, receiver.name) for scalar in list(leaves_of(held.element)) * count]
        return [Value(i64 if a.is_array(receiver) else receiver.type, receiver.name)]

    def _bind(self, receivers: Sequence[Value], made: Sequence[Sequence[Value]]) -> None:
        for k, (receiver, values) in enumerate(zip(receivers, made, strict=True)):
            if a.is_array(receiver):
                element, shape = a.type_of(receiver).element, self.env.shape_of(receiver)
                if k in self.fixed:
                    self.env[receiver] = self.fixed[k].renewed()
                elif k in self.small:
                    self.env[receiver] = Registers(element, shape, tuple(values))
                elif k in self.slots:
                    self.env[receiver] = self._slot(k, values[0], shape)
                else:
                    self.env[receiver] = in_buffer(self.cx, element, shape, values[0])

    def _slot(self, k: int, number: Operand, shape: tuple[Operand, ...]) -> Stored:
        return replace(self.slots[k], shape=shape, prefix=(*self.slots[k].prefix, number))

    def _end(self, exit: n.Exit) -> None:
        assert isinstance(exit, n.Yield | n.Break | n.Continue | n.Leave)
        with self.cx.overriding(span=exit.span):
            made = replace(exit, values=self._passed(exit, exit.values))
        self.cx.region.exit = made if isinstance(made, n.Yield) else replace(made, label=self.env.labels[made.label])

    def _passed(self, by: object, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        cx, env = self.cx, self.env
        passed: dict[int, Sequence[Operand]] = {
            k: [env.scalar(it)] for k, it in enumerate(operands) if not a.is_array(it)
        }
        arrays = [k for k in range(len(operands)) if k not in passed and k not in self.fixed]
        # The first iteration of a loop that surely runs may get a constant, in place of an array that it never reads.
        for k in [k for k in arrays if isinstance(operands[k], Constant)]:
            passed[k] = [constant(value.type, 0) for value in self._values_for(k, self.receivers[k])]
            arrays.remove(k)
        passed |= {k: in_registers(cx, env.array(operands[k])).values for k in arrays if k in self.small}
        numbers = {k: cx.prim("sub", 1, self.current[k]) if self.current else ZERO for k in self.slots if k in arrays}
        sources = {k: env.array(operands[k]) for k in numbers}
        fill(cx, [(source, self._slot(k, numbers[k], source.shape)) for k, source in sources.items()])
        passed |= {k: [number] for k, number in numbers.items()}
        rest = [k for k in arrays if k not in passed]
        stored = _in_memory(cx, env, self.reuse, by, {k: (self.receivers[k], operands[k]) for k in rest})
        passed |= {k: [cx.handles[array.buffer]] for k, array in stored.items()}
        return tuple(operand for k in sorted(passed) for operand in passed[k])


class Results(Join):
    """The results of a branch, a scope or a `while` loop."""

    def __init__(self, cx: LoopBuilder, env: Environment, reuse: Reuse, results: Sequence[Value]) -> None:
        fixed = {k: env.stored(reuse.same_as[it]) for k, it in enumerate(results) if it in reuse.same_as}
        super().__init__(cx, env, reuse, results, fixed)
        self.made = self._define(results)
        self.edges: list[tuple[OpenRegion, n.Exit]] = []
        # If lengths differ between the edges, the size of a slot is known only once all of them have been seen.
        self.waits = bool(self.copied and self.lengths)
        if not self.waits:
            self._allocate_slots(1)

    def arrive(self, exit: n.Exit) -> None:
        self.edges.append((self.cx.region, exit))
        if not self.waits:
            self._end(exit)

    def close(self) -> tuple[Value, ...]:
        """Binds the results, and gives the new ones."""
        self._bound_lengths(self.made, [operands_of(exit) for _, exit in self.edges])
        if self.waits:
            self._allocate_slots(1)
            for region, exit in self.edges:
                with self.cx.within(region):
                    self._end(exit)
        self._bind(self.receivers, self.made)
        return _flat(self.made)


class Parameters(Join):
    """The parameters of a loop, which are bound at once. `params` and `inits` are those of the new loop."""

    def __init__(self, cx: LoopBuilder, env: Environment, reuse: Reuse, loop: n.Loop | n.For) -> None:
        pairs = enumerate(zip(loop.params, loop.inits, strict=True))
        fixed = _in_memory(cx, env, reuse, loop, {k: pair for k, pair in pairs if pair[0] in reuse.stationary})
        super().__init__(cx, env, reuse, loop.params, fixed)
        made = self._define(loop.params)
        self._bound_lengths(made, [loop.inits])
        self._allocate_slots(2)
        self.loop, self.params, self.inits = loop, _flat(made), self._passed(loop, loop.inits)
        self._bind(loop.params, made)
        self.current = {k: made[k][0] for k in self.slots}

    def arrive(self, exit: n.Exit) -> None:
        for k in self.lengths if self.cx.nest else ():
            allowed = [self.env.scalar(it) for it in (self.loop.params[k], self.loop.inits[k])]
            if not self._fits(self.env.scalar(operands_of(exit)[k]), allowed):
                message = "within a `map`, a loop may shrink an array but not let it grow"
                help = "start from the largest size, or move the loop out of the `map`"
                raise NeedsHost(diagnose("irregular-array", self.loop.span, message, help=help))
        self._end(exit)

    def close(self) -> tuple[Value, ...]:
        """Binds the results of a `For`, which cross as its parameters do, and gives the new ones."""
        made = self._define(self.loop.results)
        self._bound_lengths(made, [self.loop.inits])
        self._bind(self.loop.results, made)
        return _flat(made)

    def _fits(self, length: Operand, allowed: Sequence[Operand]) -> bool:
        if any(self.cx.are_equal(length, other) for other in allowed):
            return True
        parts = self.cx.upper_bounds.get(length, ())
        return bool(parts) and all(self._fits(part, allowed) for part in parts)


def _in_memory(
    cx: LoopBuilder, env: Environment, reuse: Reuse, by: object, passed: Mapping[int, tuple[Value, Operand]]
) -> dict[int, Stored]:
    """Stores the array that `by` passes to each receiver. One that will be overwritten is copied unless it is dead."""
    may_keep = [receiver not in reuse.consumed or (id(by), k) in reuse.dead for k, (receiver, _) in passed.items()]
    arrays = [env.array(array) for _, array in passed.values()]
    return dict(zip(passed, materialised(cx, arrays, lambda at, it: it.is_owner and may_keep[at]), strict=True))


def _flat(values: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    return tuple(value for part in values for value in part)
