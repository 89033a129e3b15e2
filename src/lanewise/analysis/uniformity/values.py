"""The facts of values: from straight-line operations, from joins of control flow, and from conditions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import assert_never

import numpy as np

from lanewise.analysis.uniformity.control import Assumption, ControlState
from lanewise.analysis.uniformity.definitions import Definitions
from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.launch import LaunchBounds
from lanewise.analysis.uniformity.memory.concurrent_writes import ConcurrentWrites
from lanewise.analysis.uniformity.prims import Prims
from lanewise.analysis.uniformity.subsets import Subsets
from lanewise.analysis.uniformity.threads import Equivalence, LanePattern, Threads
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import COMPARISONS, MIRRORED, NEGATED
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import boolean
from lanewise.ir.values import Block, Constant, Operand, RawMask, Subset, TileGroup, Value
from lanewise.ir.walk import exits_in, operands_of, params_of, results_of, walk


class Values:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.memory = ConcurrentWrites(kernel)
        self.definitions = Definitions(kernel, self.memory)
        self.subsets = Subsets(kernel, self.definitions)
        self.threads = Threads(kernel.block_threads, self.subsets.patterns)
        self.prims = Prims(self.threads)
        self.facts: dict[Value, Fact] = {}
        self.defined_in: dict[Value, int] = {}
        """For each value, the threads that may reach its definition."""
        self._launch = LaunchBounds(kernel, self.prims)
        self._computed: dict[Hashable, Fact] = {}
        self._butterflies = None
        if any(isinstance(op, n.Collective) and op.op == "shuffle_xor" for op in self.definitions.collectives):
            from lanewise.analysis.uniformity.butterflies import Butterflies

            self._butterflies = Butterflies(self.threads, self.definitions, self.subsets, self.facts)
        self.forget()

    def forget(self) -> None:
        """Keeps only the facts of the kernel's parameters."""
        self.facts.clear()
        for name, value in self.kernel.sizes.items():
            self.define(value, self._launch.sizes[name], self.threads.everyone)
        for value in self.kernel.scalars:
            self.define(value, self.prims.unknown(self.threads.block, value.type), self.threads.everyone)

    def of(self, operand: Operand, point: ControlState | None = None) -> Fact:
        if isinstance(operand, Constant):
            if operand.type.is_float:
                return self.prims.unknown(self.threads.block, operand.type)
            return self.prims.constant(int(operand.value))
        return (point.narrowed.get(operand) if point else None) or self.facts[operand]

    def define(self, value: Value, fact: Fact, defined_in: int) -> None:
        if self.subsets.fixed_by:
            fact = self._also_uniform_over(fact, self.subsets.fixed_by.get(self.definitions.literal(value)[0], 0))
        if self._butterflies is not None:
            fact = self._butterflies.refined(value, fact)
        self.facts[value], self.defined_in[value] = fact, defined_in

    def run(self, op: n.Leaf | n.Collective, point: ControlState) -> None:
        """Defines the results of `op`, apart from any within its regions."""
        match op:
            case n.Prim(op="sub", args=(whole, part)) if unit := self._rounding_unit(whole, part):
                exact, unit_fact = self.prims.unwrapped(self.of(whole, point), whole.type), self.prims.constant(unit)
                rounded = self.prims.scaled(self.prims.quotient(exact, unit_fact), unit)
                self.define(op.result, self.prims.stored(rounded, whole.type), point.threads)
            case n.Prim():
                args = [self.of(arg, point) for arg in op.args]
                key = (op.op, op.result.type, op.args[0].type, *args)
                if (fact := self._computed.get(key)) is None:
                    shared = reduce(int.__and__, (arg.same.subsets for arg in args))
                    fact = self._computed[key] = self._also_uniform_over(self.prims.apply(op, args), shared)
                self.define(op.result, fact, point.threads)
            case n.Coordinate():
                if (op.kind, op.axis) not in self._computed:
                    self._computed[op.kind, op.axis] = self._launch.coordinate(op)
                self.define(op.result, self._computed[op.kind, op.axis], point.threads)
            case n.Collective(op="shuffle" | "shuffle_xor" | "shuffle_up" | "shuffle_down" | "broadcast"):
                for result, arg in zip(op.results, op.args, strict=True):
                    self.define(result, self._moved(op, result, self.of(arg, point), point), point.threads)
            case n.Check():
                self._define_unknown(op, self._meet(op.conditions, point), point)
            case n.Load() if op.place.buffer.space != "local" and self.memory.writer(op) is None:
                self._define_unknown(op, self._meet(operands_of(op), point), point)
            case n.Barrier() | n.Service(uniform=True):
                self._define_unknown(op, self.threads.block, point)
            case n.ActiveLanes():
                self._define_unknown(op, self.threads.within(LanePattern(self.kernel.warp_size)), point)
            case n.Collective(op="reduce" | "any" | "all" | "ballot" | "match_all" | "diverge"):
                self._define_unknown(op, self._over_group(op, point), point)
            case n.Collective(op="match_any"):
                same = self.threads.meet(self._over_group(op, point), self._meet(op.args, point))
                self._define_unknown(op, same, point)
            case n.Collective():
                self._define_unknown(op, self._over_equal_tiles(op, point, by_lane=True), point)
            case n.Load() | n.Atomic() | n.Clock() | n.Failed() | n.Service():
                self._define_unknown(op, self.threads.lane, point)
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                pass
            case n.Store() | n.Prefetch() | n.Clear() | n.Fence() | n.DemandUniform() | n.Print() | n.Sleep():
                pass
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case _:
                assert_never(op)

    def _define_unknown(self, op: n.Op, same: Equivalence, point: ControlState) -> None:
        for result in results_of(op):
            self.define(result, self.prims.unknown(same, result.type), point.threads)

    def _rounding_unit(self, whole: Operand, part: Operand) -> int:
        """The `k` of `whole - whole % k`, which is a multiple of `k` though neither term is. Else 0."""
        match self.definitions.prim(part):
            case "mod" | "and" as op, (a, Constant(value=k)) if k > 0 and whole.type.is_integer:
                if self.definitions.canonical(a) == self.definitions.canonical(whole):
                    return int(k) if op == "mod" else int(k) + 1 if (int(k) + 1).bit_count() == 1 else 0
        return 0

    def join(self, target: Value, edges: Sequence[tuple[Operand, Fact, int]], choice: Equivalence) -> Fact:
        """What arrives by one of `edges`, each an operand, its fact and the threads that may come that way."""
        if not edges:
            return self.prims.unknown(self.threads.block, target.type)
        (first, fact, threads), *others = edges
        if all(self.definitions.canonical(first) == self.definitions.canonical(other[0]) for other in others):
            choice = self.threads.block
        for _, other, more in others:
            if threads & more:
                fact = self.prims.either(fact, other, choice)
            else:
                fact = self.prims.by_thread(self.threads.flags(threads), fact, other)
            threads |= more
        return self.prims.stored(fact, target.type)

    def assume(self, point: ControlState, condition: Operand, truth: bool) -> ControlState:
        """`point` for the threads in which `condition` is `truth`, with the same split."""
        threads, narrowed = point.threads, point.narrowed
        if isinstance(condition, Constant) and condition.value != truth:
            threads = 0
        for value, holds in self.definitions.implied(condition, truth):
            if not (fact := self.facts[value]).step:
                threads &= self.threads.where(self.prims.values(fact, boolean) == holds)
            else:
                threads &= self._may_pass(value, holds, point)
            for operand, bounded in self._narrowings(value, holds, point._replace(narrowed=narrowed)):
                narrowed = {**narrowed, operand: bounded}
        return ControlState(point.split, threads, narrowed, Assumption(condition, truth, point.assumed))

    def on_side(self, condition: Operand, truth: bool, facts: tuple[Fact, ...]) -> tuple[Fact, ...]:
        """Marks the facts from one side of a branch as uniform over each subset that has no member on that side."""
        absent = self.subsets.absent(condition, truth) if facts else 0
        return tuple(self._also_uniform_over(fact, absent) for fact in facts)

    def _may_pass(self, condition: Value, truth: bool, point: ControlState) -> int:
        """The threads in which the bounds on a comparison's operands let it be `truth`."""
        op, args = self.definitions.prim(condition)
        if op not in COMPARISONS or not args[0].type.is_integer:
            return self.threads.everyone
        op = op if truth else NEGATED[op]
        a, b = (self.prims.unwrapped(self.of(arg, point), arg.type) for arg in args)
        if op == "ne" or not (a.table.span or b.table.span):
            return self.threads.everyone
        difference = self.prims.sub(a, b)
        entries, span = difference.table.values, difference.table.span
        most = span if op in ("gt", "ge") else -difference.low - (op == "lt")
        least = 0 if op in ("lt", "le") else -difference.high + (op == "gt")
        return self.threads.where((entries >= min(max(least, 0), span + 1)) & (entries <= min(max(most, -1), span)))

    def _narrowings(self, condition: Value, truth: bool, point: ControlState) -> Iterable[tuple[Operand, Fact]]:
        """The tighter bounds that a comparison gives. They hold only of a base that the whole block shares."""
        op, args = self.definitions.prim(condition)
        if op == "convert":
            op, args = "ne", (args[0], Constant(args[0].type, 0))
        if op not in COMPARISONS or not args[0].type.is_integer:
            return
        op = op if truth else NEGATED[op]
        a, b = (self.of(arg, point) for arg in args)
        if max(a.top, b.top) > args[0].type.highest:
            return
        for operand, fact, relation, other in ((args[0], a, op, b), (args[1], b, MIRRORED[op], a)):
            if not fact.step or fact.base_same is not self.threads.block:
                continue
            low, high = fact.low, fact.high
            if relation in ("lt", "le", "eq"):
                high = min(high, other.top - (relation == "lt"))
            if relation in ("gt", "ge", "eq"):
                low = max(low, other.low + (relation == "gt") - fact.table.span)
            if relation == "ne" and other.constant == low and not fact.table.span:
                low += 1
            if (low, high) != (fact.low, fact.high):
                yield operand, self.prims.bounded(fact, low, high)

    def _also_uniform_over(self, fact: Fact, subsets: int) -> Fact:
        if not subsets & ~fact.same.subsets:
            return fact
        same = self.threads.equivalence(fact.same.partition, fact.same.subsets | subsets)
        return fact._replace(same=same, base_same=fact.base_same if fact.table.span else same)

    def _meet(self, operands: Iterable[Operand], point: ControlState) -> Equivalence:
        return reduce(self.threads.meet, (self.of(operand, point).same for operand in operands), self.threads.block)

    def _over_group(self, op: n.Collective, point: ControlState) -> Equivalence:
        """Which threads agree on a result that all members of a group receive."""
        match group := self.subsets.plain(op.group):
            case TileGroup():
                return self._over_equal_tiles(op, point, by_lane=False)
            case Subset(members=Value() as mask):
                return self.threads.equivalence(self.threads.lane.partition, self.subsets.family(mask))
            case RawMask(mask):
                return self.threads.meet(self.threads.within(self.subsets.pattern(group)), self.of(mask, point).same)
        return self.threads.within(self.subsets.pattern(group))

    def _over_equal_tiles(self, op: n.Collective, point: ControlState, *, by_lane: bool) -> Equivalence:
        """Tiles whose lanes agree one by one on all inputs get the same results, as warps that read the same data do.

        With `by_lane`, the result differs within a tile, and only lanes with the same number agree.
        """
        group, threads = self.subsets.plain(op.group), self.threads
        if not isinstance(group, TileGroup):
            return threads.lane
        inputs = _inputs(op, self.memory)
        same = threads.lane if inputs is None else self._meet(inputs, point)
        if same.partition is threads.lane.partition:
            return threads.lane if by_lane else threads.within(LanePattern(group.width))
        labels = np.pad(same.partition.labels, (0, -threads.count % group.width), constant_values=-1)
        kinds = np.unique(labels.reshape(-1, group.width), axis=0, return_inverse=True)[1].ravel()
        tiles, lanes = np.divmod(threads.ranks, group.width)
        return threads.classes(kinds[tiles] * group.width + lanes * by_lane)

    def _moved(self, op: n.Collective, result: Value, moved: Fact, point: ControlState) -> Fact:
        """The fact of the result of a shuffle or a broadcast."""
        assert op.lane is not None
        pattern = self.subsets.pattern(op.group)
        is_partial = isinstance(self.subsets.plain(op.group), RawMask | Subset)
        if not is_partial and self.threads.agree(moved.same.partition, pattern, point.threads):
            return moved
        if op.op not in ("shuffle", "broadcast"):
            same = self._over_equal_tiles(op, point, by_lane=True)
        else:
            source = self.prims.unwrapped(self.of(op.lane, point), op.lane.type)
            if op.op == "shuffle" and not isinstance(op.group, Block):
                source = self.prims.remainder(source, self.prims.constant(pattern.width))
            same = self.threads.meet(self._over_group(op, point), source.same)
        # A shuffle keeps the bounds and stride, unless it may read an absent lane and give anything.
        if is_partial or not result.type.is_integer:
            return self.prims.unknown(same, result.type)
        flat = self.prims.flat(self.prims.unwrapped(moved, result.type))
        return self.prims.between(same, flat.low, flat.high, flat.step)


def _inputs(op: n.Collective, memory: ConcurrentWrites) -> list[Operand] | None:
    """All that decides the results of `op`, or None if its operator reads more than values and constant arrays."""
    if op.matrices:
        return None
    inputs = [*op.args, *([] if op.lane is None else [op.lane])]
    if not isinstance(op.operator, n.Operator):
        return inputs
    inner = list(walk(op.operator.body))
    for each in inner:
        is_constant = isinstance(each, n.Load) and memory.is_constant(each.place.buffer)
        if not (is_constant or isinstance(each, n.Prim | n.Check | n.If | n.Loop | n.For | n.Scope)):
            return None
    own = {*params_of(op), *(value for each in inner for value in (*results_of(each), *params_of(each)))}
    return inputs + [x for user in (*inner, *exits_in(op.operator.body)) for x in operands_of(user) if x not in own]
