"""Removes early exits, so that active code has only branches and loops over `range(count)`.

A loop that may end early first runs only to count its whole iterations. Then it runs that many with no exit, and what
it did before it left follows as straight code. The code after any other jump moves into a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import Activity
from lanewise.ir.arrays.derivatives.code import ONE, ZERO, AnyOp, Copier, inline, repeatable
from lanewise.ir.arrays.derivatives.dead_code import Receivers, receivers_of
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.arrays.derivatives.padding import add_with_fixed_sizes
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import i32, i64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import exits_in, regions_of, walk, walk_ops

Target = tuple[type, n.Label]
_MAX_UNROLLED_OPS = 200


class Outcome(NamedTuple):
    """How some code ends. With no target, it is never reached."""

    passed: dict[Target, tuple[Operand, ...]]
    """What it passes to each target that it may go to."""
    choice: Operand = Constant(i32, 0)
    """If there are several, the number of the one that it goes to."""


def without_exits(region: n.Region, active: Activity) -> n.Region:
    return _Structurer(region, active).region(region)


def _escapes(op: AnyOp) -> bool:
    labels = {inner.label for inner in walk_ops([op]) if isinstance(inner, n.Loop | n.For | n.Scope)}
    exits = (exit for region in regions_of(op) for exit in exits_in(region))
    return any(isinstance(exit, n.Break | n.Continue | n.Leave) and exit.label not in labels for exit in exits)


class _Structurer(Copier):
    def __init__(self, region: n.Region, active: Activity) -> None:
        super().__init__(region.exit.span)
        self.active = active
        self.receivers: Receivers = {}
        self.numbers: dict[Target, Constant] = {}
        self.only: dict[n.Label, bool] = {}
        """For a loop that is being copied: whether this copy surely continues, or surely does not."""

    def region(self, region: n.Region, params: Sequence[Value] = ()) -> n.Region:
        end = (n.Yield, n.Label())
        with self.nested() as ops:
            passed = self.flow(region, end).passed
        return self.yielding(ops, passed[end]) if passed else n.Region(tuple(ops), n.Unreachable(self.span))

    def to(self, target: Target, values: Sequence[Operand]) -> Outcome:
        return Outcome({target: tuple(values)}, self.numbers.setdefault(target, Constant(i32, len(self.numbers))))

    def flow(self, region: n.Region, end: Target) -> Outcome:
        """Emits `region`. Its `Yield` goes to `end`."""
        for position, op in enumerate(region.ops):
            self.span = op.span
            if not isinstance(op, n.If | n.Loop | n.For | n.Scope):
                self.op(op)
            elif not (self.needs_structure(op) or _escapes(op)):
                plain = Copier(op.span)
                plain.values = self.values
                self.add(plain.copy(op))
            elif (outcome := self.control(op, n.Region(region.ops[position + 1 :], region.exit), end)) is not None:
                return outcome
        exit = region.exit
        if not isinstance(exit, n.Break | n.Continue | n.Leave):
            return self.to(end, self.get_all(exit.values)) if isinstance(exit, n.Yield) else Outcome({})
        # A jump leaves each loop within its target. It cannot be taken if one of those surely continues.
        labels = list(self.only)
        left = labels[labels.index(exit.label) + isinstance(exit, n.Continue) :]
        if any(self.only[label] for label in left) or (isinstance(exit, n.Continue) and not self.only[exit.label]):
            return Outcome({})
        return self.to((type(exit), exit.label), self.get_all(exit.values))

    def needs_structure(self, op: AnyOp) -> bool:
        return self.active.touches(op) and (isinstance(op, n.If | n.Scope) or self.active.few_inputs(op) is None)

    def control(self, op: n.If | n.Loop | n.For | n.Scope, rest: n.Region, end: Target) -> Outcome | None:
        """Emits `op`. If it may not go on, this emits `rest` too, and gives the outcome of both."""
        self.receivers |= receivers_of(op)
        if isinstance(op, n.If):
            after: Target = (n.Yield, n.Label())
            self.receivers[after] = op.results
            sides = [op.then, op.otherwise]
            if not op.results and sum(isinstance(side.exit, n.Yield) for side in sides) == 1 and _escapes(op):
                sides = [n.Region(it.ops + rest.ops, rest.exit) if isinstance(it.exit, n.Yield) else it for it in sides]
                return self.either(self.get(op.condition), *(lambda it=it: self.flow(it, end) for it in sides))
            outcome = self.either(self.get(op.condition), *(lambda it=it: self.flow(it, after) for it in sides))
        elif isinstance(op, n.Scope):
            after, outcome = (n.Leave, op.label), self.within(op, continues=False)
        else:
            after, outcome = (n.Break, op.label), self.loop(op)
        if after not in outcome.passed:
            return outcome
        others = dict(outcome.passed)
        self.bind(op.results, others.pop(after))
        if not others:
            return None
        goes_on = self.prim("eq", outcome.choice, self.numbers[after])
        return self.either(goes_on, lambda: self.flow(rest, end), lambda: Outcome(others, outcome.choice))

    def within(self, op: n.Loop | n.For | n.Scope, *, continues: bool) -> Outcome:
        self.only[op.label] = continues
        outcome = self.flow(op.body, (n.Yield, op.label))
        del self.only[op.label]
        return outcome

    def either(self, condition: Operand, *branches: Callable[[], Outcome]) -> Outcome:
        if isinstance(condition, Constant):
            return branches[not condition.value]()
        sides = []
        for branch in branches:
            with self.nested() as ops:
                sides.append((ops, branch()))
        if len(reached := [side for side in sides if side[1].passed]) < 2:
            self.ops += reached[0][0] if reached else []
            return reached[0][1] if reached else Outcome({})
        targets = list(sides[0][1].passed | sides[1][1].passed)
        regions = []
        for ops, outcome in sides:
            with self.nested() as padding:
                values = [outcome.passed.get(target) or self.placeholders(target) for target in targets]
            regions.append(self.yielding([*ops, *padding], [outcome.choice, *(v for each in values for v in each)]))
        choice, passed = Value(i32), {target: self.like(self.receivers[target]) for target in targets}
        self.add(n.If(self.span, (choice, *(v for each in passed.values() for v in each)), condition, *regions))
        return Outcome(dict(passed), choice) if len(targets) > 1 else self.to(targets[0], passed[targets[0]])

    def like(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """Fresh values, which do not yet stand for `values`."""
        extents = [extent for value in values for extent in shape_of(value) if isinstance(extent, Value)]
        return Copier(self.span, {extent: self.get(extent) for extent in extents}).fresh(values)

    def placeholders(self, target: Target) -> tuple[Operand, ...]:
        """What a path passes for a target that it does not go to."""
        own = self.receivers[target]

        def placeholder(value: Value) -> Operand:
            shape = [ZERO if extent in own else self.get(extent) for extent in shape_of(value)]
            return self.undefined(a.new_array(a.type_of(value).element, shape).type if shape else value.type)

        return tuple(map(placeholder, own))

    def loop(self, op: n.Loop | n.For) -> Outcome:
        inits, after = self.get_all(op.inits), (n.Break, op.label)
        most = self.trips(op) if isinstance(op, n.For) else None
        ends_early = _escapes(op) or any(isinstance(it, n.Break) and it.label is op.label for it in exits_in(op.body))
        count = self.counted(op) if most is None or ends_early else most
        if not isinstance(count, Constant):
            self.add(a.Size(op.span, size := Value(i64, "count"), count, most or count))
            count = size

        def iteration(number: Operand, params: Sequence[Operand], *, continues: bool) -> Outcome:
            self.bind(op.params, params)
            if isinstance(op, n.For):
                step = self.prim("mul", self.convert(number, op.index.type), self.get(op.step))
                self.values[op.index] = self.prim("add", self.get(op.start), step)
            return self.within(op, continues=continues)

        last = inits
        if isinstance(count, Constant) and count.value * sum(1 for _ in walk(op.body)) <= _MAX_UNROLLED_OPS:
            for number in range(int(count.value)):
                last = iteration(Constant(i64, number), last, continues=True).passed[n.Continue, op.label]
        else:
            index, params, label = Value(i64, "step"), self.fresh(op.params), n.Label()
            with self.nested() as ops:
                following = iteration(index, params, continues=True).passed.get((n.Continue, op.label))
            if following is not None:
                body, last = n.Region(tuple(ops), n.Continue(op.span, label, following)), self.fresh(op.params)
                add_with_fixed_sizes(self, n.For(op.span, last, label, params, inits, body, index, ZERO, count, ONE))
        if most is None:
            return iteration(count, last, continues=False)
        if not ends_early:
            return self.to(after, last)
        is_early = self.prim("lt", count, most)
        return self.either(is_early, lambda: iteration(count, last, continues=False), lambda: self.to(after, last))

    def trips(self, op: n.For) -> Operand:
        start, stop, step = (self.convert(self.get(bound), i64) for bound in (op.start, op.stop, op.step))
        distance = self.prim("sub", stop, start)
        if step != ONE:
            distance = self.prim("neg", self.prim("floordiv", self.prim("neg", distance), step))
        return self.prim("max", distance, 0)

    def counted(self, op: n.Loop | n.For) -> Operand:
        """Runs the loop, and gives how many times it continued."""
        count, following, total = Value(i64, "count"), Value(i64), Value(i64)
        inner = {it.label for it in walk(op.body) if isinstance(it, n.Loop | n.For | n.Scope)}
        last = tuple(Value(param.type) for param in op.params) if isinstance(op, n.For) else ()

        def counting(region: n.Region) -> n.Region:
            exit = region.exit
            if isinstance(exit, n.Continue) and exit.label is op.label:
                exit = replace(exit, values=(following, *exit.values))
            elif isinstance(exit, n.Break | n.Continue | n.Leave) and exit.label not in inner:
                exit = n.Break(exit.span, op.label, (count, *op.params[: len(last)]))
            return n.Region(tuple(map_regions(it, counting) for it in region.ops), exit)

        body = counting(n.Region((n.Prim(op.span, following, "add", (count, ONE)), *op.body.ops), op.body.exit))
        for value in last:
            # A length that the loop carries is a result too.
            shape = [last[op.params.index(it)] if it in op.params else it for it in shape_of(value)]
            value.type = a.new_array(a.type_of(value).element, shape).type if shape else value.type
        loop = replace(op, results=(total, *last), params=(count, *op.params), inits=(ZERO, *op.inits), body=body)
        return inline(self, self.yielding(repeatable([loop]), [total]), self.values)[0]
