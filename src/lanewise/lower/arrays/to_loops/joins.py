"""Takes arrays out of branches, and from one iteration of a loop to the next.

Only scalars can cross a join in the lowered program. In host code the array is stored, and the handle of its buffer
crosses. Inside a parallel loop there are no handles. A small array crosses as its scalars, and any other is copied into
a slot that belongs to the join. A loop has two slots, and each iteration reads one and writes the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import i64, leaves_of
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.lower.arrays.to_loops.builder import ZERO, LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.environment import Environment
from lanewise.lower.arrays.to_loops.fused import materialised
from lanewise.lower.arrays.to_loops.in_place import Reuse
from lanewise.lower.arrays.to_loops.memory import allocate, fill, fits_in_registers, in_buffer, in_registers
from lanewise.lower.arrays.to_loops.pull import Registers, Stored


class Edge(NamedTuple):
    """An exit of the array IR, and the region that has been emitted up to it."""

    region: OpenRegion
    exit: n.Exit


class Join:
    """How each of `receivers` crosses one join. They are the results of an operation, or the parameters of a loop."""

    def __init__(self, cx: LoopBuilder, env: Environment, reuse: Reuse, receivers: Sequence[Value]) -> None:
        self.cx, self.env, self.reuse, self.receivers = cx, env, reuse, receivers
        self.fixed = {k: env.stored(reuse.same_as[it]) for k, it in enumerate(receivers) if it in reuse.same_as}
        """The arrays that are the same memory on every edge."""
        arrays = {k: a.type_of(it) for k, it in enumerate(receivers) if a.is_array(it)}
        self.small = [
            k
            for k, held in arrays.items()
            if cx.nest and receivers[k] not in reuse.consumed and fits_in_registers(held.element, held.shape)
        ]
        extents = {extent for held in arrays.values() for extent in held.shape}
        self.lengths = [k for k, receiver in enumerate(receivers) if receiver in extents]
        self.slots: dict[int, Stored] = {}
        self.current: dict[int, Operand] = {}
        """For a loop's array, the slot that an iteration reads."""

    def enter(self, loop: n.Loop | n.For) -> tuple[tuple[Value, ...], tuple[Operand, ...]]:
        """Binds the parameters of a loop, and gives the new ones and their initial values."""
        stationary = [k for k, param in enumerate(loop.params) if param in self.reuse.stationary]
        self.fixed.update(zip(stationary, self._in_memory(loop, loop.inits, stationary), strict=True))
        params = self._define(self.receivers, [loop.inits], slot_count=2)
        inits = self._passed(loop, loop.inits)
        self._bind(self.receivers, params)
        self.current = {k: params[k][0] for k in self.slots}
        return _flat(params), inits

    def repeat(self, edges: Sequence[Edge], loop: n.Loop | n.For) -> None:
        """Ends the edges that start another iteration, or give a `For` its results."""
        for edge in edges if self.cx.nest else ():
            for k in self.lengths:
                allowed = [self.env.scalar(it) for it in (loop.params[k], loop.inits[k])]
                if not self._fits(self.env.scalar(operands_of(edge.exit)[k]), allowed):
                    message = "within a `map`, a loop may shrink an array but not let it grow"
                    help = "start from the largest size, or move the loop out of the `map`"
                    raise NeedsHost(diagnose("irregular-array", loop.span, message, help=help))
        self._end(edges)

    def leave(self, loop: n.For) -> tuple[Value, ...]:
        """Binds the results of a `For`, which cross as its parameters do, and gives the new ones."""
        results = self._define(loop.results, [loop.inits])
        self._bind(loop.results, results)
        return _flat(results)

    def meet(self, edges: Sequence[Edge]) -> tuple[Value, ...]:
        """Ends the edges, binds the receivers, and gives the operation's new results."""
        results = self._define(self.receivers, [operands_of(edge.exit) for edge in edges], slot_count=1)
        self._end(edges)
        self._bind(self.receivers, results)
        return _flat(results)

    def _fits(self, length: Operand, allowed: Sequence[Operand]) -> bool:
        if any(self.cx.are_equal(length, other) for other in allowed):
            return True
        parts = self.cx.upper_bounds.get(length, ())
        return bool(parts) and all(self._fits(part, allowed) for part in parts)

    def _define(
        self, receivers: Sequence[Value], sources: Sequence[Sequence[Operand]], slot_count: int = 0
    ) -> list[list[Value]]:
        """The new values for each receiver. Scalars are bound at once, because the shapes of arrays name them."""
        cx, env = self.cx, self.env
        made = [self._values_for(k, receiver) for k, receiver in enumerate(receivers)]
        cx.adopt(_flat(made))
        env.update((old, new[0]) for old, new in zip(receivers, made, strict=True) if not a.is_array(old))
        for k in self.lengths:
            cx.naturals.add(made[k][0])
            cx.upper_bounds[made[k][0]] = [env.scalar(source[k]) for source in sources]
        for k, receiver in enumerate(receivers) if cx.nest and slot_count else ():
            if a.is_array(receiver) and k not in self.fixed and k not in self.small:
                shape = (Constant(i64, slot_count), *env.shape_of(receiver))
                self.slots[k] = allocate(cx, a.type_of(receiver).element, shape)
        return made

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

    def _end(self, edges: Sequence[Edge]) -> None:
        for region, exit in edges:
            with self.cx.within(region), self.cx.overriding(span=exit.span):
                passed = self._passed(exit, operands_of(exit))
            assert isinstance(exit, n.Yield | n.Break | n.Continue | n.Leave)
            own = {} if isinstance(exit, n.Yield) else {"label": self.env.labels[exit.label]}
            region.exit = replace(exit, values=passed, **own)  # type: ignore[arg-type]

    def _passed(self, by: object, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        cx, env = self.cx, self.env
        passed: dict[int, Sequence[Operand]] = {
            k: [env.scalar(it)] for k, it in enumerate(operands) if not a.is_array(it)
        }
        arrays = [k for k in range(len(operands)) if k not in passed and k not in self.fixed]
        # The first iteration of a loop that surely runs may get a constant, in place of an array that it never reads.
        passed |= {k: [ZERO] for k in arrays if isinstance(operands[k], Constant)}
        passed |= {k: in_registers(cx, env.array(operands[k])).values for k in arrays if k in self.small}
        numbers = {k: cx.prim("sub", 1, self.current[k]) if self.current else ZERO for k in self.slots}
        sources = {k: env.array(operands[k]) for k in numbers}
        fill(cx, [(source, self._slot(k, numbers[k], source.shape)) for k, source in sources.items()])
        passed |= {k: [number] for k, number in numbers.items()}
        rest = [k for k in arrays if k not in passed]
        passed |= {k: [cx.handles[it.buffer]] for k, it in zip(rest, self._in_memory(by, operands, rest), strict=True)}
        return tuple(operand for k in sorted(passed) for operand in passed[k])

    def _in_memory(self, by: object, operands: Sequence[Operand], positions: Sequence[int]) -> list[Stored]:
        return materialised(self.cx, [self.env.array(operands[k]) for k in positions], self._keeps(by, positions))

    def _keeps(self, by: object, positions: Sequence[int]) -> Callable[[int, Stored], bool]:
        def keeps(at: int, array: Stored) -> bool:
            k = positions[at]
            return array.is_owner and (self.receivers[k] not in self.reuse.consumed or (id(by), k) in self.reuse.dead)

        return keeps


def _flat(values: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    return tuple(value for part in values for value in part)
