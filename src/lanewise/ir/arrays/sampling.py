"""Interprets a piece of IR on many sample inputs at once, with NumPy, at compile time.

Each value is an array with one entry for each sample, and the mask `active` tells which samples have reached an
operation. There is no launch, so the caller makes up arguments, coordinates and the contents of memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import assert_never

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.evaluate import Lanes, evaluate
from lanewise.ir.types import scalars_of
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import operands_of, results_of

_MAX_ITERATIONS = 130
"""Enough for a loop over the bits of two 64-bit words."""
_MAX_STEPS = 40_000
_MAX_DEPTH = 40
_MAX_LOCAL_ELEMENTS = 1024


class Sampler:
    """Evaluates fragments on `count` samples.

    A value from outside the fragment is computed from its operation in `definitions`, or else made up by `unknown`.
    `load` makes up what a load reads, or gives None to discard the samples.
    """

    def __init__(
        self,
        count: int,
        unknown: Callable[[Value], Lanes],
        load: Callable[[n.Place, list[Lanes]], Lanes | None],
        definitions: Mapping[Value, n.Op],
    ) -> None:
        self._count, self._unknown, self._load, self._definitions = count, unknown, load, definitions
        self._values: dict[Value, Lanes] = {}
        self._locals: dict[tuple[Buffer, object], Lanes] = {}
        self._cleared: set[Buffer] = set()
        self._arrivals: dict[tuple[type, n.Label], list[tuple[Lanes, list[Lanes]]]] = {}
        self._steps = self._depth = 0
        self._applies_checks = True

    def call(self, code: Fragment, args: Sequence[Lanes], *, applies_checks: bool = True) -> tuple[list[Lanes], Lanes]:
        """Gives the results, and a mask of the samples that neither failed a check nor looped for too long."""
        self._values.update(zip(code.params, args, strict=True))
        self._applies_checks = applies_checks
        finished = self._run(code.ops, np.ones(self._count, bool))
        return self._read_all(code.results), finished

    def _read_all(self, operands: Iterable[Operand]) -> list[Lanes]:
        return [self._read(operand) for operand in operands]

    def _read(self, operand: Operand) -> Lanes:
        if isinstance(operand, Constant):
            return np.full(self._count, operand.value, operand.type.dtype)
        if operand not in self._values:
            self._define_outer(operand)
        return self._values[operand]

    def _define_outer(self, value: Value) -> None:
        op = self._definitions.get(value)
        if op is None or self._depth >= _MAX_DEPTH:
            self._values[value] = self._unknown(value)
            return
        self._depth += 1
        finished = self._run([op], np.ones(self._count, bool))
        self._depth -= 1
        for result in () if finished.all() else results_of(op):
            self._values[result] = np.where(finished, self._values[result], self._unknown(result))

    def _run(self, ops: Sequence[n.Op], active: Lanes) -> Lanes:
        """Gives the samples that get past all of `ops`."""
        for op in ops:
            self._steps += 1
            active = self._step(op, active if self._steps < _MAX_STEPS else np.zeros_like(active))
        return active

    def _step(self, op: n.Op, active: Lanes) -> Lanes:
        if not active.any():
            return self._join(results_of(op), [])
        match op:
            case n.Prim():
                self._values[op.result] = evaluate(op.op, self._read_all(op.args), op.result.type)
            case n.Check():
                self._values[op.result] = np.ones(self._count, bool)
                for condition in op.conditions if self._applies_checks and not self._depth else ():
                    active = active & self._read(condition)
            case n.Clear():
                if np.prod(op.buffer.constant_shape) * len(scalars_of(op.buffer.element)) <= _MAX_LOCAL_ELEMENTS:
                    self._cleared.add(op.buffer)
                    self._locals = {key: cells for key, cells in self._locals.items() if key[0] is not op.buffer}
            case n.Load(place=place) | n.Store(place=place) if place.buffer in self._cleared:
                self._access_local(op, active & self._read(place.guard))
            case n.Load(place=place):
                loaded = self._load(place, self._read_all(place.indices))
                if loaded is None:
                    return self._join([op.result], [])
                self._values[op.result] = np.where(self._read(place.guard), loaded, np.zeros_like(loaded))
            case n.If():
                holds = self._read(op.condition)
                sides = self._region(op.then, active & holds), self._region(op.otherwise, active & ~holds)
                return self._join(op.results, [*sides[0], *sides[1]])
            case n.Scope():
                self._arrivals[n.Leave, op.label] = []
                self._region(op.body, active)
                return self._join(op.results, self._arrivals.pop((n.Leave, op.label)))
            case n.Loop() | n.For():
                return self._loop(op, active)
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                pass
            case n.Store() | n.Prefetch() | n.Fence() | n.DemandUniform() | n.Print() | n.Sleep():
                pass
            case n.Coordinate() | n.Atomic() | n.ActiveLanes() | n.Clock() | n.Failed():
                self._values[op.result] = self._unknown(op.result)
            case n.Collective() | n.Barrier() | n.Service():
                self._values.update((result, self._unknown(result)) for result in op.results)
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case _:
                assert_never(op)
        return active

    def _access_local(self, op: n.Load | n.Store, active: Lanes) -> None:
        place, shape = op.place, op.place.constant_shape
        if (key := (place.buffer, place.field)) not in self._locals:
            self._locals[key] = np.zeros((self._count, *shape), place.field.type.dtype)
        indices = (np.clip(self._read(index), 0, size - 1) for index, size in zip(place.indices, shape, strict=True))
        cells, at = self._locals[key], (np.arange(self._count), *indices)
        if isinstance(op, n.Store):
            cells[at] = np.where(active, self._read(op.value), cells[at])
        else:
            self._values[op.result] = cells[at]

    def _region(self, region: n.Region, active: Lanes) -> list[tuple[Lanes, list[Lanes]]]:
        """Gives the mask and the values with which the region yields.

        Other exits are queued for their loop or scope.
        """
        if not active.any() or not (active := self._run(region.ops, active)).any():
            return []
        exit, arrival = region.exit, (active, self._read_all(operands_of(region.exit)))
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            self._arrivals.setdefault((type(exit), exit.label), []).append(arrival)
        return [arrival] if isinstance(exit, n.Yield) else []

    def _join(self, results: Sequence[Value], arrivals: Sequence[tuple[Lanes, list[Lanes]]]) -> Lanes:
        active, joined = np.zeros(self._count, bool), [np.zeros(self._count, result.type.dtype) for result in results]
        for arrived, values in arrivals:
            active, joined = active | arrived, [np.where(arrived, *pair) for pair in zip(values, joined, strict=True)]
        self._values.update(zip(results, joined, strict=True))
        return active

    def _loop(self, op: n.Loop | n.For, active: Lanes) -> Lanes:
        ended = self._arrivals[n.Break, op.label] = []
        continuing = [(active, self._read_all(op.inits))]
        for iteration in range(_MAX_ITERATIONS):
            active = self._join(op.params, continuing)
            if isinstance(op, n.For):
                start, stop, step = self._read_all([op.start, op.stop, op.step])
                index = self._values[op.index] = start + iteration * step
                within = np.where(step > 0, index < stop, (step < 0) & (index > stop))
                if (exhausted := active & ~within).any():
                    ended.append((exhausted, self._read_all(op.params)))
                active = active & within
            continuing = self._arrivals[n.Continue, op.label] = []
            self._region(op.body, active)
            if not continuing:
                break
        return self._join(op.results, ended)
