"""Interval analysis: the range of every integer and boolean value, and which arithmetic cannot wrap.

A range holds in each thread that reaches the value's definition. Branch conditions and `requires` narrow it. Loops are
solved by widening to a fixed point, and then narrowing once. Where a range is too wide to be of use, `symbolic` tries
to bound the value by the sizes.

The analysis never assumes that a check passed, since a thread goes on after a failed one. Nor does it assume that a
loop ended because of its condition, since it may have been cut (see `LOOP_CUT_PERIOD`).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import assert_never

from lanewise.analysis.intervals.refinement import Refinements
from lanewise.analysis.intervals.symbolic import SymbolicBounds
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Kernel
from lanewise.ir.prim_ranges import full_range, unwrapped_range
from lanewise.ir.types import Scalar, i32
from lanewise.ir.values import Block, Constant, Operand, RawMask, Value
from lanewise.ir.walk import results_of
from lanewise.logic import ranges
from lanewise.logic.poly import Poly
from lanewise.logic.ranges import Range

_MAX_NESTED_FIXPOINTS = 3
"""Each level multiplies the passes over the innermost body. The variables of deeper loops get their type's range."""

_AT_LEAST = {"<": [(-1, 1)], "<=": [(-1, 0)], ">": [(1, 1)], ">=": [(1, 0)], "==": [(1, 0), (-1, 0)]}
"""A relation as pairs `(sign, gap)`, each of which means `sign * (left - right) >= gap`."""
_Ranges = list[Range]


@dataclass(eq=False, repr=False)
class Intervals:
    defined: dict[Value, Range] = field(default_factory=dict)
    arguments: dict[Value, Sequence[Range]] = field(default_factory=dict)
    """The operands' ranges at each `Prim` (by its result) and `For` (by its index), as branches narrow them."""
    exact: set[Value] = field(default_factory=set)
    """The results of the integer `Prim`s that do not wrap."""

    def of(self, operand: Operand) -> Range:
        if isinstance(operand, Constant) and not operand.type.is_float:
            return int(operand.value), int(operand.value)
        return self.defined.get(operand) or full_range(operand.type)  # type: ignore[arg-type]


def analyse(kernel: Kernel, given: Mapping[Value, Range] | None = None) -> Intervals:
    """`given` has what a call knows of the sizes and the scalars."""
    analysis = _Analysis(kernel, given or {})
    analysis.region(kernel.body)
    return analysis.found


def max_iterations(start: Range, stop: Range, step: Range) -> int:
    upwards = -((start[0] - stop[1]) // max(1, step[0])) if step[1] > 0 else 0
    downwards = -((stop[0] - start[1]) // max(1, -step[1])) if step[0] < 0 else 0
    return max(0, upwards, downwards)


def _joined(arrivals: Iterable[_Ranges], values: Sequence[Value]) -> _Ranges:
    joined = [reduce(ranges.hull, column) for column in zip(*arrivals, strict=True)]
    return joined or [full_range(value.type) for value in values]


def _widened(old: Range, new: Range, scalar: Scalar) -> Range:
    """Tries a quarter of the type's range first. There `i + 4` cannot wrap, so `i + 4 <= n` still bounds `i`."""
    lows, highs = (old[0], 0, scalar.lowest >> 2, scalar.lowest), (old[1], scalar.highest >> 2, scalar.highest)
    return max(low for low in lows if low <= min(old[0], new[0])), min(h for h in highs if h >= max(old[1], new[1]))


class _Analysis:
    def __init__(self, kernel: Kernel, given: Mapping[Value, Range]) -> None:
        self.kernel = kernel
        self.found = Intervals()
        self.known = Refinements(self.found.defined, self.found.exact)
        self.arrivals: dict[tuple[type, n.Label], list[tuple[n.Break | n.Continue | n.Leave, _Ranges]]] = {}
        self.enclosing: list[n.Loop | n.For | n.Scope] = []
        self.fixpoints, self.is_for_a_call = 0, bool(given)
        self.sizes = {name: given.get(value) or self.required_range(name) for name, value in kernel.sizes.items()}
        self.define(list(kernel.sizes.values()), list(self.sizes.values()))
        for value, bound in kernel.index_bounds.items():
            self.known.define(value, self.below(bound, value))
        self.define(list(given), list(given.values()))
        self.symbolic = SymbolicBounds(kernel, self.sizes, [self.blocks(axis)[1] for axis in range(3)], self.known)

    def required_range(self, name: str) -> Range:
        span = (0, (SMALL_LIMIT if self.kernel.layout.small else SIZE_LIMIT) - 1)
        for constraint in self.kernel.requires:
            linear = (constraint.left - constraint.right).linear_in(name)
            slope, rest = (linear[0].constant, linear[1].constant) if linear else (None, None)
            if slope is None or rest is None:
                continue
            for sign, gap in _AT_LEAST.get(constraint.relation, ()):
                factor, offset = sign * slope, sign * rest - gap
                holds = (-(offset // factor), span[1]) if factor > 0 else (0, offset // -factor)
                span = ranges.intersect(span, holds)
        return span

    def range_of(self, poly: Poly) -> Range:
        arithmetic = ranges.minimum, ranges.maximum, ranges.add, ranges.mul, ranges.floordiv
        return poly.interpreted(lambda k: (k, k), self.sizes.__getitem__, *arithmetic)

    def below(self, bound: Poly, index: Value) -> Range:
        return 0, min(max(0, self.range_of(bound)[1] - 1), (1 << 63) - 1, index.type.highest)

    def blocks(self, axis: int) -> Range:
        blocks = (1, min(MAX_GRID[axis], -(-SMALL_LIMIT // self.kernel.block[axis])))
        if not self.kernel.layout.small:
            blocks = (1, MAX_GRID[axis])
        return blocks if self.kernel.grid is None else ranges.intersect(blocks, self.range_of(self.kernel.grid[axis]))

    def coordinate(self, op: n.Coordinate) -> Range:
        if op.kind == "thread_idx":
            return 0, self.kernel.block[op.axis] - 1
        blocks = self.blocks(op.axis)
        return blocks if op.kind == "grid_dim" else (0, blocks[1] - 1)

    def define(self, values: Sequence[Value], spans: Sequence[Range]) -> None:
        for value, span in zip(values, spans, strict=True):
            self.known.define(value, span)

    def region(self, region: n.Region, condition: Operand | None = None, truth: bool = True) -> _Ranges | None:
        """Analyses `region` where `condition` is `truth`. Gives the ranges that it yields, or None if it jumps away."""
        mark = self.known.mark()
        if condition is not None:
            self.known.assume(condition, truth)
        for op in region.ops:
            self.op(op)
        exit = region.exit
        given = [self.known.now(value) for value in getattr(exit, "values", ())]
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            if loops := self.loops_left(exit):
                given = [self.after_cut(value, loops) for value in exit.values]
            self.arrivals.setdefault((type(exit), exit.label), []).append((exit, given))
        self.known.forget(mark)
        return given if isinstance(exit, n.Yield) else None

    def loops_left(self, exit: n.Break | n.Continue | n.Leave) -> list[n.Loop]:
        target = next(at for at, op in enumerate(self.enclosing) if op.label is exit.label)
        return [op for op in self.enclosing[target + isinstance(exit, n.Continue) :] if isinstance(op, n.Loop)]

    def after_cut(self, value: Operand, loops: Sequence[n.Loop]) -> Range:
        """The range that an exit may pass if its `Loop` is cut: what the body would have computed is then zero."""
        kept = isinstance(value, Constant) or value in loops[0].params
        return self.found.of(value) if kept else ranges.hull(self.found.of(value), (0, 0))

    def body(self, op: n.Loop | n.For | n.Scope) -> None:
        self.enclosing.append(op)
        self.region(op.body)
        self.enclosing.pop()

    def arrived(self, kind: type, label: n.Label) -> list[_Ranges]:
        return [given for _, given in self.arrivals.pop((kind, label), [])]

    def op(self, op: n.Op) -> None:
        known = self.known
        match op:
            case n.Prim():
                if not op.result.type.is_float:
                    self.prim(op)
            case n.Coordinate():
                known.define(op.result, self.coordinate(op), op)
            case n.Check():
                known.define(op.result, (min((known.now(part)[0] for part in op.conditions), default=1), 1), op)
            case n.Load() if op.place.index_bound is not None:
                known.define(op.result, self.below(op.place.index_bound, op.result))
            case n.If():
                sides = self.region(op.then, op.condition), self.region(op.otherwise, op.condition, False)
                spans = _joined((side for side in sides if side is not None), op.results)
                for value, span in zip(op.results, spans, strict=True):
                    known.define(value, span, op)
                if (sides[0] is None) != (sides[1] is None):
                    known.assume(op.condition, sides[1] is None)
            case n.Scope():
                self.body(op)
                self.define(op.results, _joined(self.arrived(n.Leave, op.label), op.results))
            case n.Loop() | n.For():
                self.loop(op)
            case n.Barrier(vote="count"):
                known.define(op.results[0], (0, self.kernel.block_threads))
            case n.ActiveLanes():
                known.define(op.result, (0, (1 << self.kernel.warp_size) - 1))
            case n.Collective():
                self.collective(op)
            case n.Load() | n.WideAccess() | n.Atomic() | n.Barrier() | n.Clock() | n.Failed() | n.Service():
                self.define(results_of(op), _joined((), results_of(op)))
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                pass
            case n.Store() | n.Prefetch() | n.Clear() | n.Fence() | n.DemandUniform() | n.Print() | n.Sleep():
                pass
            case _:
                assert_never(op)

    def prim(self, op: n.Prim) -> None:
        known, full = self.known, full_range(op.result.type)
        args = self.found.arguments[op.result] = [known.now(arg) for arg in op.args]
        self.symbolic.forget(op.result)
        span: Range | None
        if op.op == "select":
            span = ranges.hull(known.given(op.args[0], True, op.args[1]), known.given(op.args[0], False, op.args[2]))
        else:
            span = unwrapped_range(op, args)
            # A small call wants to know what fits 32 bits, and any other only what cannot wrap.
            wanted = ranges.intersect(full, full_range(i32)) if self.kernel.layout.small else full
            if span is not None and (op.op == "sub" or not ranges.within(span, wanted)):
                span = self.symbolic.narrowed(op, span)
        if span is not None and (op.exact or ranges.within(span, full)):
            self.found.exact.add(op.result)
            known.define(op.result, ranges.intersect(full, span), op)
        else:
            self.found.exact.discard(op.result)
            known.define(op.result, full, op)

    def collective(self, op: n.Collective) -> None:
        """A shuffle may read a lane that took another branch, so nothing is known of what it gives."""
        spans = _joined((), op.results)
        if isinstance(op.operator, n.Operator):
            self.define(op.operator.params, _joined((), op.operator.params))
            self.region(op.operator.body)
        elif op.op in ("ballot", "match_any", "diverge") and not isinstance(op.group, Block):
            lanes = self.kernel.warp_size if isinstance(op.group, RawMask) else op.group.width
            spans = [(0, (1 << lanes) - 1)] * len(spans)
        elif op.operator in ("add", "min", "max") and not isinstance(op.group, RawMask):
            # A branch may have narrowed only this thread's value, so take the range at the definition.
            each = self.found.of(op.args[0])
            members = self.kernel.block_threads if isinstance(op.group, Block) else op.group.width
            total = ranges.mul(each, (0, members)) if op.operator == "add" else each
            spans = [total] if ranges.within(total, spans[0]) else spans
        self.define(op.results, spans)

    def loop(self, op: n.Loop | n.For) -> None:
        iterations = self.index(op) if isinstance(op, n.For) else None
        inits = [self.known.now(init) for init in op.inits]
        starts = zip(op.params, inits, strict=True)
        state = [init if param.type.is_integer else full_range(param.type) for param, init in starts]
        if any(param.type.is_integer for param in op.params) and self.fixpoints < _MAX_NESTED_FIXPOINTS:
            self.fixpoints += 1
            state = self.fixpoint(op, inits, state, iterations)
            self.fixpoints -= 1
        else:
            state = _joined((), op.params)
            self.iteration(op, state)
        broken = self.arrived(n.Break, op.label)
        self.define(op.results, _joined([state, *broken] if isinstance(op, n.For) else broken, op.results))

    def index(self, op: n.For) -> int:
        """Defines the range of the index, and gives the most iterations that the loop can have."""
        start, stop, step = self.found.arguments[op.index] = [self.known.now(v) for v in (op.start, op.stop, op.step)]
        self.known.define(op.index, ranges.of_counter(start, stop, step), op)
        return max_iterations(start, stop, step)

    def iteration(self, op: n.Loop | n.For, state: _Ranges) -> list[tuple[n.Break | n.Continue | n.Leave, _Ranges]]:
        """Goes through the body once, and gives its back edges."""
        self.arrivals.pop((n.Break, op.label), None)
        self.define(op.params, state)
        self.body(op)
        return self.arrivals.pop((n.Continue, op.label), [])

    def fixpoint(self, op: n.Loop | n.For, inits: _Ranges, state: _Ranges, iterations: int | None) -> _Ranges:
        while True:
            edges = self.iteration(op, state)
            reached = _joined([inits, *(given for _, given in edges)], op.params)
            if all(map(ranges.within, reached, state)):
                break
            state = list(map(_widened, state, reached, (param.type for param in op.params)))
        narrowed, at_top = [], []
        for slot, (param, span) in enumerate(zip(op.params, reached, strict=True)):
            before_last = span
            if iterations is not None and param.type.is_integer:
                step = self.known.drift(param, [exit.values[slot] for exit, _ in edges])
                total = ranges.add(inits[slot], ranges.mul(step, (0, iterations))) if step else span
                if step and ranges.within(total, full_range(param.type)):
                    # The body never sees what the last iteration gives.
                    span, earlier = ranges.intersect(span, total), ranges.mul(step, (0, max(0, iterations - 1)))
                    before_last = ranges.intersect(span, ranges.add(inits[slot], earlier))
            narrowed.append(span if param.type.is_integer else state[slot])
            at_top.append(before_last if param.type.is_integer else state[slot])
        # The prover takes a result for the parameter of one more iteration, so only a call may tell the two apart.
        at_top = at_top if self.is_for_a_call else narrowed
        if at_top != state:
            self.iteration(op, at_top)
        return narrowed
