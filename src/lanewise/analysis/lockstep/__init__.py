"""Finds every value's lane form, and where lanes diverge and reconverge, for a warp that runs in lockstep.

The CPU runs a warp as one vector, so it may assume more than `uniformity`, which must hold on any target. For example,
a warp reads memory in one step, so a load from one address gives the same value in all of its lanes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import assert_never

from lanewise.analysis.lockstep import lane_forms
from lanewise.analysis.lockstep.lane_forms import LaneForm, uniform
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import contains, group_operands, operands_of, results_of


@dataclass(eq=False)
class ReconvergencePoint:
    """Where some exits lead: the end of an `If`, a `Scope`, one iteration of a loop, a whole loop, or the kernel."""

    values: tuple[Value, ...]
    repeats: bool = False
    """It is the end of a loop, so lanes may arrive from different iterations."""
    split: bool = False
    """Lanes may arrive at different times, and wait here."""
    leaks: bool = False
    """Some of the lanes that entered may leave for a junction further out, while others arrive here."""
    mixed: set[Value] = field(default_factory=set)
    """The values that lanes bring from different sources, and which must therefore be blended."""
    sources: dict[Value, Operand] = field(default_factory=dict)


class Lockstep:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.survives_failure = contains(kernel.body, n.Print)
        """Whether threads run on after a failed check. Only a print could show that, so without one they stop."""
        self._width = kernel.warp_size
        self._uniform = uniform(self._width)
        parameters = (*kernel.sizes.values(), *kernel.scalars)
        self._forms: dict[Operand, LaneForm | None] = dict.fromkeys(parameters, self._uniform)
        self._derived_from: dict[Value, list[LaneForm | None]] = {}
        self._junctions: dict[tuple[int, type], ReconvergencePoint] = {}
        self._open: list[tuple[ExitTarget, ReconvergencePoint]] = []
        self._solve(kernel, (n.Return, None), (), kernel.body)

    def _solve(self, owner: n.Op | Kernel, target: ExitTarget, receivers: tuple[Value, ...], body: n.Region) -> None:
        """Goes through `body` until no form changes."""
        self._changed = True
        while self._changed:
            self._changed = False
            self._within(owner, target, receivers, body)

    def form(self, operand: Operand) -> LaneForm | None:
        if isinstance(operand, Constant) and operand not in self._forms:
            self._forms[operand] = lane_forms.of_constant(operand, self._width)
        # A result that no exit gives is never read by a thread.
        return self._forms.get(operand, self._uniform)

    def is_uniform(self, *operands: Operand) -> bool:
        return all((form := self.form(operand)) is not None and form.is_uniform for operand in operands)

    def junction(self, owner: n.Op | Kernel, exit: type) -> ReconvergencePoint:
        return self._junctions[id(owner), exit]

    def _enter(self, owner: n.Op | Kernel, key: ExitTarget, values: tuple[Value, ...]) -> ReconvergencePoint:
        kind, _ = key
        junction = self._junctions.setdefault((id(owner), kind), ReconvergencePoint(values, repeats=kind is n.Break))
        self._open.append((key, junction))
        return junction

    def _within(self, owner: n.Op | Kernel, key: ExitTarget, values: tuple[Value, ...], body: n.Region) -> None:
        self._enter(owner, key, values)
        self._region(body)
        self._open.pop()

    def _region(self, region: n.Region) -> None:
        for op in region.ops:
            self._op(op)
        if not isinstance(region.exit, n.Unreachable):
            self._exit(target_of(region.exit), operands_of(region.exit))

    def _exit(self, key: ExitTarget, operands: tuple[Operand, ...]) -> None:
        depth = max(depth for depth, (other, _) in enumerate(self._open) if other == key)
        target, *crossed = (junction for _, junction in self._open[depth:])
        if any(junction.split for junction in crossed):
            self._split(target)
        for junction in crossed:
            junction.leaks |= target.split
        repeats = any(junction.repeats for junction in (target, *crossed))
        for value, operand in zip(target.values, operands, strict=True):
            differs = target.sources.setdefault(value, operand) != operand
            if target.split and (differs or (repeats and not isinstance(operand, Constant))):
                target.mixed.add(value)
            self._widen(value, None if value in target.mixed else self.form(operand))

    def _split(self, junction: ReconvergencePoint) -> None:
        self._changed |= not junction.split
        junction.split = True

    def _widen(self, value: Value, form: LaneForm | None) -> None:
        if value in self._forms:
            form = lane_forms.join(self._forms[value], form, value.type)
            self._changed |= form != self._forms[value]
        self._forms[value] = form

    def _op(self, op: n.Op) -> None:
        match op:
            case n.Prim():
                forms = [self.form(arg) for arg in op.args]
                if self._derived_from.get(op.result) != forms:
                    self._derived_from[op.result] = forms
                    self._forms[op.result] = lane_forms.of_prim(op, forms, self._width)
            case n.Coordinate(kind="thread_idx"):
                self._forms[op.result] = lane_forms.of_thread_index(self._kernel.block, op.axis, self._width)
            case n.If():
                junction = self._enter(op, (n.Yield, None), op.results)
                junction.split = not self.is_uniform(op.condition)
                self._region(op.then)
                self._region(op.otherwise)
                self._open.pop()
            case n.Scope():
                self._within(op, (n.Leave, op.label), op.results, op.body)
            case n.Loop() | n.For():
                self._loop(op)
            case _:
                self._forms.update(dict.fromkeys(results_of(op), self._uniform if self._gives_one_value(op) else None))

    def _loop(self, op: n.Loop | n.For) -> None:
        end = self._enter(op, (n.Break, op.label), op.results)
        for param, init in zip(op.params, op.inits, strict=True):
            self._widen(param, self.form(init))
        if isinstance(op, n.For):
            self._forms[op.index] = lane_forms.stepped(self.form(op.start), self.form(op.step), op.index.type)
            if not self.is_uniform(op.start, op.stop, op.step):
                self._split(end)
        self._within(op, (n.Continue, op.label), op.params, op.body)
        if isinstance(op, n.For):
            self._exit((n.Break, op.label), op.params)
        self._open.pop()

    def _gives_one_value(self, op: n.Leaf | n.Collective) -> bool:
        if self._width == 1:
            return True
        match op:
            case n.Load(place=place):
                return place.buffer.space != "local" and self.is_uniform(*operands_of(op))
            case n.Atomic():
                return op.op == "load" and self.is_uniform(*operands_of(op))
            case n.Check():
                return not self.survives_failure or self.is_uniform(*op.conditions)
            case n.Collective(group=group):
                whole = getattr(group, "width", self._width) == self._width
                if op.op.startswith("shuffle"):
                    from_one_lane = op.op == "shuffle" and op.lane is not None and self.is_uniform(op.lane)
                    return self.is_uniform(*op.args) or (whole and from_one_lane)
                one_group = self.is_uniform(*group_operands(group)[:1])
                # Some passes ask before the collectives are lowered.
                return whole and one_group and op.op not in ("match_any", "inclusive_scan", "exclusive_scan", "sort")
            case n.Prim() | n.Coordinate() | n.Barrier() | n.ActiveLanes() | n.Clock() | n.Failed() | n.Service():
                return True
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                return True
            case n.Store() | n.Prefetch() | n.Clear() | n.Fence() | n.DemandUniform() | n.Print() | n.Sleep():
                return True
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
        assert_never(op)


class SingleLane(Lockstep):
    """The same facts for code in which only one lane is active: every value is uniform, and nothing diverges."""

    def __init__(self, kernel: Kernel) -> None:
        self.survives_failure, self._uniform = False, uniform(kernel.warp_size)

    def form(self, operand: Operand) -> LaneForm:
        return self._uniform

    def junction(self, owner: n.Op | Kernel, exit: type) -> ReconvergencePoint:
        assert not isinstance(owner, Kernel)
        if exit is n.Continue and isinstance(owner, n.Loop | n.For):
            return ReconvergencePoint(owner.params)
        return ReconvergencePoint(results_of(owner))
