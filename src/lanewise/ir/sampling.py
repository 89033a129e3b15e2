"""Runs a piece of a program on many samples at once, with NumPy, while the program is being compiled.

Each value is an array with one entry for each sample, and a mask tells which samples have come to an operation. There
is no launch, so the caller makes up whatever would come from one: arguments, coordinates and the contents of memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes, evaluate
from lanewise.ir.sweeps import Fragment
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import operands_of, results_of

_MAX_TURNS = 130
"""Enough for a loop over the bits of two words."""
_MAX_STEPS = 40_000
_MAX_DEPTH = 40
_MAX_LOCAL_ELEMENTS = 1024


class Sampler:
    """`unknown` makes up a value that nothing here computes, and `load` gives None for what must not be made up.

    A value from around the code is computed from its operation in `definitions`, if it has one.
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
        self._heeds_checks = True

    def call(self, code: Fragment, args: Sequence[Lanes], *, heeds_checks: bool = True) -> tuple[list[Lanes], Lanes]:
        """The results, and which samples have any: one that fails a check or loops for too long has none."""
        self._values.update(zip(code.params, args, strict=True))
        self._heeds_checks = heeds_checks
        finished = self._run(code.ops, np.ones(self._count, bool))
        return self._read_all(code.results), finished

    def _read_all(self, operands: Iterable[Operand]) -> list[Lanes]:
        return [self._read(operand) for operand in operands]

    def _read(self, operand: Operand) -> Lanes:
        if isinstance(operand, Constant):
            return np.full(self._count, operand.value, operand.type.dtype)
        if operand not in self._values:
            self._from_around(operand)
        return self._values[operand]

    def _from_around(self, value: Value) -> None:
        op = self._definitions.get(value)
        if op is None or self._depth >= _MAX_DEPTH:
            self._values[value] = self._unknown(value)
            return
        self._depth += 1
        finished = self._run([op], np.ones(self._count, bool))
        self._depth -= 1
        for result in () if finished.all() else results_of(op):
            self._values[result] = np.where(finished, self._values[result], self._unknown(result))

    def _run(self, ops: Sequence[n.Op], here: Lanes) -> Lanes:
        """Gives the samples that get past all of `ops`."""
        for op in ops:
            self._steps += 1
            here = self._step(op, here if self._steps < _MAX_STEPS else np.zeros_like(here))
        return here

    def _step(self, op: n.Op, here: Lanes) -> Lanes:
        if not here.any():
            return self._join(results_of(op), [])
        match op:
            case n.Prim():
                self._values[op.result] = evaluate(op.op, self._read_all(op.args), op.result.type)
            case n.Check():
                self._values[op.result] = np.ones(self._count, bool)
                for condition in op.conditions if self._heeds_checks and not self._depth else ():
                    here = here & self._read(condition)
            case n.Clear():
                if np.prod(op.buffer.constant_shape) <= _MAX_LOCAL_ELEMENTS:
                    self._cleared.add(op.buffer)
                    self._locals = {key: cells for key, cells in self._locals.items() if key[0] is not op.buffer}
            case n.Load(place=place) | n.Store(place=place) if place.buffer in self._cleared:
                self._access_local(op, here & self._read(place.guard))
            case n.Load(place=place):
                loaded = self._load(place, self._read_all(place.indices))
                if loaded is None:
                    return self._join([op.result], [])
                self._values[op.result] = np.where(self._read(place.guard), loaded, np.zeros_like(loaded))
            case n.If():
                holds = self._read(op.condition)
                sides = self._region(op.then, here & holds), self._region(op.otherwise, here & ~holds)
                return self._join(op.results, [*sides[0], *sides[1]])
            case n.Scope():
                self._arrivals[n.Leave, op.label] = []
                self._region(op.body, here)
                return self._join(op.results, self._arrivals.pop((n.Leave, op.label)))
            case n.Loop() | n.For():
                return self._loop(op, here)
            case _:
                self._values.update((result, self._unknown(result)) for result in results_of(op))
        return here

    def _access_local(self, op: n.Load | n.Store, here: Lanes) -> None:
        place, shape = op.place, op.place.buffer.constant_shape
        if (key := (place.buffer, place.field)) not in self._locals:
            self._locals[key] = np.zeros((self._count, *shape), place.field.type.dtype)
        indices = (np.clip(self._read(index), 0, size - 1) for index, size in zip(place.indices, shape, strict=True))
        cells, at = self._locals[key], (np.arange(self._count), *indices)
        if isinstance(op, n.Store):
            cells[at] = np.where(here, self._read(op.value), cells[at])
        else:
            self._values[op.result] = cells[at]

    def _region(self, region: n.Region, here: Lanes) -> list[tuple[Lanes, list[Lanes]]]:
        """Gives what the region yields, if it does. Any other exit waits for its loop or scope."""
        if not here.any() or not (here := self._run(region.ops, here)).any():
            return []
        exit, arrival = region.exit, (here, self._read_all(operands_of(region.exit)))
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            self._arrivals.setdefault((type(exit), exit.label), []).append(arrival)
        return [arrival] if isinstance(exit, n.Yield) else []

    def _join(self, results: Sequence[Value], arrivals: Sequence[tuple[Lanes, list[Lanes]]]) -> Lanes:
        here, joined = np.zeros(self._count, bool), [np.zeros(self._count, result.type.dtype) for result in results]
        for arrived, values in arrivals:
            here, joined = here | arrived, [np.where(arrived, *pair) for pair in zip(values, joined, strict=True)]
        self._values.update(zip(results, joined, strict=True))
        return here

    def _loop(self, op: n.Loop | n.For, here: Lanes) -> Lanes:
        ended = self._arrivals[n.Break, op.label] = []
        going_on = [(here, self._read_all(op.inits))]
        for turn in range(_MAX_TURNS):
            here = self._join(op.params, going_on)
            if isinstance(op, n.For):
                start, stop, step = self._read_all([op.start, op.stop, op.step])
                index = self._values[op.index] = start + turn * step
                within = np.where(step > 0, index < stop, (step < 0) & (index > stop))
                if (exhausted := here & ~within).any():
                    ended.append((exhausted, self._read_all(op.params)))
                here = here & within
            going_on = self._arrivals[n.Continue, op.label] = []
            self._region(op.body, here)
            if not going_on:
                break
        return self._join(op.results, ended)
