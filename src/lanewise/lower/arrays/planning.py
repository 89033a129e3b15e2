"""Turns the code outside the parallel loops into steps of the host, and hands each parallel loop to its planner.

Structured control flow becomes labels and jumps. A sequential loop that needs no host step becomes a kernel of one
thread, which is far quicker than having the executor interpret it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import assert_never

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLoop
from lanewise.ir.arrays.plan import (
    ArrayProgram,
    Assign,
    CheckOrPrint,
    Jump,
    Plan,
    ReadScalar,
    SortedCopy,
    contents,
    without_unused,
)
from lanewise.ir.builder import Builder
from lanewise.ir.exits import ExitTarget, end_of, jumps_out_of
from lanewise.ir.sites import Site
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import defined_in, message_values, operands_of, results_of, walk_ops
from lanewise.lower.arrays.accuracy import approximation_of, approximations_on_the_device
from lanewise.lower.arrays.dependencies import host_step_of, is_parallel_loop
from lanewise.lower.arrays.device_scalars import with_device_scalars
from lanewise.lower.arrays.evident_checks import without_evident_checks
from lanewise.lower.arrays.fusion import fuse
from lanewise.lower.arrays.histograms import plan_with_bins
from lanewise.lower.arrays.outline import ONE, ZERO, PlanBuilder, row_writer
from lanewise.lower.arrays.ranking import plan_ranks, rank_in, with_sorts_decided
from lanewise.lower.arrays.schedule import Schedule
from lanewise.lower.arrays.sorting import plan_sort
from lanewise.lower.arrays.tiles import plan_tiles
from lanewise.lower.arrays.time_loops import plan_time_loop
from lanewise.lower.arrays.versions import plan_map

_ExitAction = Callable[[Sequence[Operand]], None]
"""Emits the steps for one way out of a region, given the values that it passes."""


def plan_for(program: ArrayProgram, schedule: Schedule) -> Plan:
    whole = program.kernel
    host = PlanBuilder(program, schedule, whole.span)
    body = without_evident_checks(whole, program.naturals)
    plan_ops(host, fuse(with_sorts_decided(body, schedule).ops, host.handles, program.overwritten))
    arrays = tuple(program.handles[buffer] for buffer in whole.arrays)
    steps = without_unused(host.steps, contents(program.result))
    if schedule.defers_reads:
        steps = with_device_scalars(host, steps, contents(program.result))
    return Plan(whole.name, whole.sizes, whole.scalars, arrays, steps, program.result)


def plan_ops(host: PlanBuilder, ops: Sequence[n.Op]) -> None:
    planner = _Planner(host)
    for op in ops:
        planner.op(op)


class _Planner:
    def __init__(self, host: PlanBuilder) -> None:
        self.host = host
        self.approximations = approximations_on_the_device(host.program.kernel)
        self.exits: dict[ExitTarget, _ExitAction] = {}
        self.passed: set[Operand] = set()
        """The results of checks. The host raises as soon as a check fails, so afterwards they are known to be true."""

    def op(self, op: n.Op) -> None:
        host = self.host
        host.span = op.span
        if host_step := host_step_of(op):
            if isinstance(host_step.step, SortedCopy):
                plan_sort(host, host_step.step)
            else:
                host.steps.append(host_step.step)
        elif loop := ParallelLoop.of(op):
            host.naturals.add(loop.length)
            if loop.identity:
                plan_tiles(host, loop)
            elif rank := rank_in(loop):
                plan_ranks(host, loop, rank)
            else:
                plan_with_bins(host, loop, partial(plan_map, host, loop, plan_ops))
        elif self.is_sequential(op) or approximation_of(op, host.program.kernel) in self.approximations:
            self.on_one_thread(op)
        elif isinstance(op, n.For):
            plan_time_loop(host, op, partial(self.scalar_op, op))
        else:
            self.scalar_op(op)

    def scalar_op(self, op: n.Op) -> None:
        host = self.host
        match op:
            case n.Prim():
                host.add(op)
            case n.Check():
                host.steps.append(CheckOrPrint(Site.of(op), op.conditions, message_values(op.message)))
                self.assign([op.result], [TRUE])
                self.passed.add(op.result)
            case n.Print():
                host.steps.append(CheckOrPrint(Site.of(op), (), message_values(op.message)))
            case n.Load():
                self.load(op)
            case n.Store() | n.Atomic():
                self.on_one_thread(op)
            case n.If():
                self.branch(op)
            case n.Loop() | n.For() | n.Scope():
                end = n.Label()
                self.exits[end_of(op)] = self.jump_action(op.results, end)
                self.region(op.body) if isinstance(op, n.Scope) else self.loop(op)
                host.steps.append(end)
            case n.DemandUniform() | n.Prefetch():
                pass
            case n.Coordinate() | n.Barrier() | n.Collective() | n.ActiveLanes() | n.Fence() | n.Clock() | n.Sleep():
                raise AssertionError(f"an array function has no threads: {op}")
            case n.Clear() | n.Failed() | n.Service() | n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                raise AssertionError(f"only a kernel can run this: {op}")
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case _:
                assert_never(op)

    def is_sequential(self, op: n.Op) -> bool:
        """Whether `op` holds a loop, and can run as a kernel of one thread because nothing in it needs the host."""
        ops = list(walk_ops([op]))
        needs_host = any(is_parallel_loop(each) or host_step_of(each) for each in ops)
        if needs_host or not any(isinstance(each, n.Loop | n.For) for each in ops):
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

    def jump_action(self, targets: Sequence[Value], label: n.Label) -> _ExitAction:
        def go(values: Sequence[Operand]) -> None:
            self.assign(targets, values)
            self.host.steps.append(Jump(label))

        return go

    def region(self, region: n.Region, on_yield: _ExitAction | None = None) -> None:
        for op in region.ops:
            self.op(op)
        exit = region.exit
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            self.exits[type(exit), exit.label](exit.values)
        elif isinstance(exit, n.Yield) and on_yield is not None:
            on_yield(operands_of(exit))

    def load(self, op: n.Load) -> None:
        place, skip = op.place, n.Label()
        read = ReadScalar(op.result, self.host.handles[place.buffer], place.indices, place.field)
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
        self.region(op.then, self.jump_action(op.results, end))
        self.host.steps.append(otherwise)
        self.region(op.otherwise, lambda values: self.assign(op.results, values))
        return self.host.steps.append(end)

    def loop(self, op: n.Loop | n.For) -> None:
        host, top, exhausted = self.host, n.Label(), n.Label()
        if isinstance(op, n.Loop):
            self.assign(op.params, op.inits)
            self.exits[n.Continue, op.label] = self.jump_action(op.params, top)
            host.steps.append(top)
            return self.region(op.body)
        again = self.jump_action((op.index, *op.params), top)
        self.exits[n.Continue, op.label] = lambda values: again([host.prim("add", op.index, op.step), *values])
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
