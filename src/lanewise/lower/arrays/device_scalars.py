"""Keeps a plan's scalars in a GPU's memory until the host needs them, since each read waits for the device.

A scalar is *deferred* if it comes from the device's memory, and decides no size, branch, check or call. It is then
either stored, as one element of an array, or a formula of other scalars. A kernel that takes it loads the elements and
computes the formula itself. Should the host need it after all, as it does a result, it is read at that point.

A scalar that a loop carries, or that branches join, is stored. The plan carries the array and the index in its place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.intrinsics import STRICT
from lanewise.ir.reachability import reachable
from lanewise.ir.types import Field, fields_of, i64
from lanewise.ir.values import FALSE, Buffer, Operand, Value
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.accuracy import approximation_of
from lanewise.lower.arrays.outline import ONE, ZERO, PlanBuilder

_LONGEST_FORMULA = 16
"""Every thread computes a formula, so a longer one is computed once and stored."""


class _Stored(NamedTuple):
    like: Buffer
    array: Value
    indices: tuple[Operand, ...]
    field: Field


_Deferred = dict[Operand, _Stored | p.Compute]


def with_device_scalars(host: PlanBuilder, steps: Sequence[p.Step], results: Sequence[Operand]) -> tuple[p.Step, ...]:
    return _Rewriter(host, {}).rewrite(steps, results)


def _host_uses(step: p.Step) -> tuple[Operand, ...]:
    """The operands of a step that only the host can supply."""
    if isinstance(step, p.LaunchKernel):
        return step.blocks, step.iterations, *step.sizes
    if isinstance(step, p.Choose):
        return step.measures
    return () if isinstance(step, p.Compute | p.Assign) else p.reads_of(step)


def _loop_exits(steps: Sequence[p.Step]) -> Iterator[int]:
    """The positions of the assignments that pass on a loop's results."""
    places = {step: at for at, step in enumerate(steps) if isinstance(step, n.Label)}
    jumps = {at: places[step.to] for at, step in enumerate(steps) if isinstance(step, p.Jump)}
    loops = [(start, end) for end, start in jumps.items() if start < end]
    for at, step in enumerate(steps):
        if isinstance(step, p.Assign):
            leaves = at + 1 in jumps and p.reads_of(steps[at + 1]) == (FALSE,)
            if any(end == at - 2 or (leaves and start < at < end < jumps[at + 1]) for start, end in loops):
                yield at


class _Rewriter:
    def __init__(self, host: PlanBuilder, deferred: _Deferred) -> None:
        self.host, self.deferred = host.fork(), dict(deferred)
        self.steps = self.host.steps
        self.fetched: set[Operand] = set()
        """The deferred scalars that the host has read since the last label."""
        self.buffers = {handle: buffer for buffer, handle in host.handles.items()}

    def rewrite(self, steps: Sequence[p.Step], results: Sequence[Operand]) -> tuple[p.Step, ...]:
        chosen = self.chosen(steps, results)
        for step in steps:
            for target in step.targets if isinstance(step, p.Assign) else ():
                if target in chosen and target not in self.deferred:
                    like = Buffer("carried", "global", target.type, (Poly.of("?"),), False, self.host.span)
                    place = Value(i64, f"{target.name}_table"), (Value(i64, f"{target.name}_row"),)
                    self.deferred[target] = _Stored(like, *place, fields_of(target.type)[0])
        for step in steps:
            self.step(step, chosen)
        self.fetch(results)
        return p.without_unused(self.steps, results)

    def chosen(self, steps: Sequence[p.Step], results: Sequence[Operand]) -> set[Operand]:
        """The scalars to defer. Any choice gives the right result."""
        sources: dict[Operand, list[Operand]] = {}
        users: dict[Operand, list[Operand]] = {}
        exits, formulas = set(_loop_exits(steps)), {it.result: it.args for it in steps if isinstance(it, p.Compute)}
        for at, step in enumerate(steps):
            pairs: Iterable[tuple[Operand, Value]] = p.aliases_of(step) if isinstance(step, p.Assign) else ()
            for source, target in [(arg, step.result) for arg in step.args] if isinstance(step, p.Compute) else pairs:
                users.setdefault(source, []).append(target)
                # What the host needs only after a loop need not be read in it.
                sources.setdefault(target, []).extend([] if at in exits else [source])
        reads = [step for step in steps if isinstance(step, p.ReadScalar)]
        returned = reachable(results, lambda value: formulas.get(value, ()))  # type: ignore[arg-type]
        definitions = Counter(value for step in steps for value in p.defined_by(step))
        needed = [*(operand for step in steps for operand in _host_uses(step)), *self.host.naturals]
        needed += [value for value in (*formulas, *(read.result for read in reads)) if definitions[value] > 1]
        needed += [read.result for read in reads if read.result in returned and not self.stays_unchanged(read.array)]
        on_host = reachable(needed, lambda value: sources.get(value, ()))
        starts = [value for value in (*self.deferred, *(read.result for read in reads)) if value not in on_host]
        return set(reachable(starts, lambda value: [it for it in users.get(value, ()) if it not in on_host]))

    def stays_unchanged(self, array: Value) -> bool:
        """Whether it is an argument or a table of the planner's. Any other may be updated, or be worth freeing."""
        program, buffer = self.host.program, self.buffers[array]
        return buffer not in program.handles or (buffer in program.kernel.arrays and not buffer.writable)

    def step(self, step: p.Step, chosen: set[Operand]) -> None:
        if isinstance(step, p.ReadScalar) and step.result in chosen:
            self.fetch(step.indices)
            self.deferred[step.result] = _Stored(self.buffers[step.array], step.array, step.indices, step.field)
            if not self.stays_unchanged(step.array):
                self.deferred[step.result] = self.store([step.result])[step.result]
        elif isinstance(step, p.Compute) and step.result in chosen:
            self.deferred[step.result] = step
            # An approximation is computed once, so that the host and every kernel see the same bits.
            prim = n.Prim(self.host.span, step.result, step.op, step.args)
            is_approximate = step.op == "muladd" or approximation_of(prim, self.host.program.kernel) is not None
            if is_approximate or len(self.parts([step.result])) > _LONGEST_FORMULA:
                self.deferred[step.result] = self.store([step.result])[step.result]
        elif isinstance(step, p.Assign):
            self.assign(step)
        elif isinstance(step, p.LaunchKernel):
            self.launch(step)
        elif isinstance(step, p.Choose):
            self.fetch(step.measures)
            versions = {name: partial(_version, self.host, self.deferred, it) for name, it in step.versions.items()}
            parts = [self.deferred[value] for value in self.parts(step.reads)]
            reads = (*step.reads, *(it for part in parts for it in _operands(part)))
            kept = dict.fromkeys(it for it in reads if isinstance(it, Value) and it not in self.deferred)
            self.steps.append(replace(step, versions=versions, reads=tuple(kept)))
        else:
            self.fetch(p.reads_of(step))
            self.steps.append(step)
        if isinstance(step, n.Label | p.Assign):
            self.fetched.clear()

    def prim(self, step: p.Compute) -> n.Prim:
        """Its arithmetic is strict, so that it gives the same bits in every kernel and on the host."""
        op = f"strict_{step.op}" if step.op in STRICT and step.result.type.is_float else step.op
        return n.Prim(self.host.span, step.result, op, step.args)

    def parts(self, values: Iterable[Operand]) -> list[Value]:
        """The deferred scalars that these consist of, each after its own parts."""
        found: dict[Value, None] = {}

        def visit(value: Operand) -> None:
            if isinstance(value, Value) and value in self.deferred and value not in found:
                for arg in part.args if isinstance(part := self.deferred[value], p.Compute) else ():
                    visit(arg)
                found[value] = None

        for value in values:
            visit(value)
        return list(found)

    def fetch(self, values: Iterable[Operand]) -> None:
        for value in self.parts(values):
            if value not in self.fetched:
                self.fetched.add(value)
                part = self.deferred[value]
                self.steps.append(part if isinstance(part, p.Compute) else p.ReadScalar(value, *part[1:]))

    def store(self, values: Iterable[Operand]) -> dict[Operand, _Stored]:
        """Puts each scalar in a table of its own, with one launch of one thread."""
        host, stored = self.host, dict[Operand, _Stored]()
        for value in dict.fromkeys(values):
            table = host.table([value], ONE)
            stored[value] = _Stored(table, host.handles[table], (ZERO,), fields_of(table.element)[0])
        if stored:
            stores = [n.Store(host.span, n.Place(it.like, it.indices, it.field), value) for value, it in stored.items()]
            host.run("serial", ONE, 1, ONE, stores)
            launch = self.steps.pop()
            assert isinstance(launch, p.LaunchKernel)
            self.launch(launch)
        return stored

    def assign(self, step: p.Assign) -> None:
        pairs = list(zip(step.targets, step.sources, strict=True))
        carried = [
            (place, source) for target, source in pairs if isinstance(place := self.deferred.get(target), _Stored)
        ]
        ready = {source: it for _, source in carried if _is_a_row(it := self.deferred.get(source))}
        stored = self.store(source for _, source in carried if source not in ready)
        pairs = [pair for pair in pairs if pair[0] not in self.deferred]
        self.fetch(source for _, source in pairs)
        for place, source in carried:
            given, row = stored.get(source) or ready[source], place.indices[0]
            assert isinstance(given, _Stored) and isinstance(row, Value)
            pairs += [(place.array, given.array), (row, given.indices[0])]
        self.steps.append(p.Assign(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)))

    def launch(self, step: p.LaunchKernel) -> None:
        self.fetch(_host_uses(step))
        kernel, given = step.kernel, {*step.sizes}
        if not (parts := [value for value in self.parts(step.scalars) if value not in given]):
            return self.steps.append(step)
        sizes, buffers, prelude = dict(kernel.sizes), dict[Value, Buffer](), list[n.Op]()
        scalars = dict.fromkeys(step.scalars)
        for value in parts:
            if isinstance(part := self.deferred[value], p.Compute):
                prelude.append(self.prim(part))
                scalars |= dict.fromkeys(part.args)
                continue
            if part.array not in buffers:
                name, shape = f"scalars_{len(sizes)}", part.like.shape
                extents = [f"{name}_extent{axis}" for axis in range(len(shape))]
                sizes |= {extent: Value(i64, extent) for extent in extents}
                shape = tuple(Poly.of(own) if it.names else it for it, own in zip(shape, extents, strict=True))
                buffers[part.array] = Buffer(name, "global", part.like.element, shape, False, kernel.span)
            prelude.append(n.Load(kernel.span, value, n.Place(buffers[part.array], part.indices, part.field)))
            scalars |= dict.fromkeys(part.indices)
        passed = tuple(it for it in scalars if isinstance(it, Value) and it not in given and it not in self.deferred)
        body = replace(kernel.body, ops=(*prelude, *kernel.body.ops))
        kernel = replace(kernel, sizes=sizes, scalars=passed, arrays=(*kernel.arrays, *buffers.values()), body=body)
        return self.steps.append(replace(step, kernel=kernel, scalars=passed, arrays=(*step.arrays, *buffers)))


def _operands(part: _Stored | p.Compute) -> tuple[Operand, ...]:
    return part.args if isinstance(part, p.Compute) else (part.array, *part.indices)


def _is_a_row(part: _Stored | p.Compute | None) -> bool:
    """Whether it is a whole element of a table, so that the table can be carried as it is."""
    return isinstance(part, _Stored) and part.like.shape == (Poly.of("?"),) and part.like.element is part.field.type


def _version(host: PlanBuilder, deferred: _Deferred, plan: Callable[[], tuple[p.Step, ...]]) -> tuple[p.Step, ...]:
    steps = plan()
    return _Rewriter(host, deferred).rewrite(steps, ())
