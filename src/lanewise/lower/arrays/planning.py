"""Turns what lies outside the sweeps into the host's steps. A loop with no sweep is a kernel of one thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.plan import ArrayProgram, Assign, Jump, Plan, Read, Report, contents, without_unused
from lanewise.ir.sites import Site
from lanewise.ir.sweeps import Sweep
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import message_values, operands_of, results_of
from lanewise.lower.arrays.accuracy import approximation_of, approximations_on_the_device
from lanewise.lower.arrays.bins import plan_with_bins
from lanewise.lower.arrays.effects import defined_in, errand_of, is_sweep, within
from lanewise.lower.arrays.fusion import fuse
from lanewise.lower.arrays.outline import ONE, ZERO, Host, row_writer
from lanewise.lower.arrays.schedule import Schedule
from lanewise.lower.arrays.tiles import plan_tiles
from lanewise.lower.arrays.versions import plan_map

_Goal = Callable[[Sequence[Operand]], None]
"""Emits the steps of an exit that passes these values."""


def plan_for(program: ArrayProgram, schedule: Schedule) -> Plan:
    whole = program.kernel
    host = Host(program, schedule, whole.span)
    plan_ops(host, fuse(whole.body.ops, host.handles))
    arrays = tuple(program.handles[buffer] for buffer in whole.arrays)
    steps = without_unused(host.steps, contents(program.result))
    return Plan(whole.name, whole.sizes, whole.scalars, arrays, steps, program.result)


def plan_ops(host: Host, ops: Sequence[n.Op]) -> None:
    planner = _Planner(host)
    for op in ops:
        planner.op(op)


class _Planner:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.approximations = approximations_on_the_device(host.program.kernel)
        self.goals: dict[tuple[type, n.Label], _Goal] = {}
        self.passed: set[Operand] = set()
        """The results of checks. The host raises at once, so they are true."""

    def op(self, op: n.Op) -> None:
        host = self.host
        host.span = op.span
        if errand := errand_of(op):
            host.steps.append(errand.step)
        elif sweep := Sweep.of(op):
            host.naturals.add(sweep.length)
            if sweep.identity:
                plan_tiles(host, sweep)
            else:
                plan_with_bins(host, sweep, partial(plan_map, host, sweep, plan_ops))
        elif isinstance(op, n.Store) or self.is_sequential(op):
            self.on_one_thread(op)
        elif approximation_of(op, host.program.kernel) in self.approximations:
            self.on_one_thread(op)
        elif isinstance(op, n.Prim):
            host.add(op)
        elif isinstance(op, n.Check | n.Print):
            conditions = op.conditions if isinstance(op, n.Check) else ()
            host.steps += [Report(Site.of(op), conditions, message_values(op.message))]
            self.assign(results_of(op), [TRUE] * isinstance(op, n.Check))
            self.passed.update(results_of(op))
        elif isinstance(op, n.Load):
            self.load(op)
        elif isinstance(op, n.If):
            self.branch(op)
        elif isinstance(op, n.Loop | n.For | n.Scope):
            end = n.Label()
            self.goals[n.Leave if isinstance(op, n.Scope) else n.Break, op.label] = self.goal(op.results, end)
            self.region(op.body) if isinstance(op, n.Scope) else self.loop(op)
            host.steps.append(end)

    def is_sequential(self, op: n.Op) -> bool:
        ops = list(within([op]))
        if not any(isinstance(each, n.Loop | n.For) for each in ops) or any(is_sweep(e) or errand_of(e) for e in ops):
            return False
        carries_arrays = not defined_in([op]).isdisjoint(self.host.handles.values())
        return not carries_arrays and all(isinstance(jump, n.Return) for jump in jumps_out_of(op))

    def on_one_thread(self, op: n.Op) -> None:
        host, results, body = self.host, results_of(op), Builder(op.span)
        body.add(op)
        table = host.table(results, ONE) if results else None
        if table is not None:
            row_writer(op.span, table, ZERO).emit(body, *results)
        host.run("serial", ONE, 1, ONE, body.ops)
        if table is not None:
            host.read_row(table, ZERO, results)

    def assign(self, targets: Sequence[Value], sources: Sequence[Operand]) -> None:
        if targets:
            self.host.steps.append(Assign(tuple(targets), tuple(sources)))

    def goal(self, targets: Sequence[Value], label: n.Label) -> _Goal:
        def go(values: Sequence[Operand]) -> None:
            self.assign(targets, values)
            self.host.steps.append(Jump(label))

        return go

    def region(self, region: n.Region, on_yield: _Goal | None = None) -> None:
        for op in region.ops:
            self.op(op)
        exit = region.exit
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            self.goals[type(exit), exit.label](exit.values)
        elif isinstance(exit, n.Yield) and on_yield is not None:
            on_yield(operands_of(exit))

    def load(self, op: n.Load) -> None:
        place, skip = op.place, n.Label()
        read = Read(op.result, self.host.handles[place.buffer], place.indices, place.field)
        if place.guard == TRUE:
            self.host.steps.append(read)
        else:
            self.assign([op.result], [constant(op.result.type, 0)])
            self.host.steps += [Jump(skip, place.guard), read, skip]

    def branch(self, op: n.If) -> None:
        if op.condition in self.passed:
            return self.region(op.then, lambda values: self.assign(op.results, values))
        otherwise, end = n.Label(), n.Label()
        self.host.steps.append(Jump(otherwise, op.condition))
        self.region(op.then, self.goal(op.results, end))
        self.host.steps.append(otherwise)
        self.region(op.otherwise, lambda values: self.assign(op.results, values))
        return self.host.steps.append(end)

    def loop(self, op: n.Loop | n.For) -> None:
        host, top, exhausted = self.host, n.Label(), n.Label()
        if isinstance(op, n.Loop):
            self.assign(op.params, op.inits)
            self.goals[n.Continue, op.label] = self.goal(op.params, top)
            host.steps.append(top)
            return self.region(op.body)
        again = self.goal((op.index, *op.params), top)
        self.goals[n.Continue, op.label] = lambda values: again([host.prim("add", op.index, op.step), *values])
        self.assign((op.index, *op.params), (op.start, *op.inits))
        host.steps.append(top)
        rising, falling = host.prim("lt", op.index, op.stop), host.prim("gt", op.index, op.stop)
        if isinstance(op.step, Constant):
            goes_on = rising if op.step.value > 0 else falling
        else:
            goes_on = host.prim("select", host.prim("gt", op.step, 0), rising, falling)
        host.steps.append(Jump(exhausted, goes_on))
        self.region(op.body)
        host.steps.append(exhausted)
        return self.assign(op.results, op.params)
