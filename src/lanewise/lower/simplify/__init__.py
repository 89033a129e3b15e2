"""The simplifier: constant folding, value numbering, if-conversion and unrolling in one walk, then dead code removal.

Every value and label of the result is fresh, so a region can be walked many times: that is how loops unroll. Only
`Prim`s and `Coordinate`s ever move. Everything else is reached by the same threads as before, in the same order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

from lanewise.ir import nodes as n
from lanewise.ir.exits import target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import map_operands
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import constant_range, exits_in, operands_of, results_of
from lanewise.lower.simplify.dead_code import remove_dead_code
from lanewise.lower.simplify.early_returns import as_nested_ifs, with_guards
from lanewise.lower.simplify.unroll import KERNEL_BUDGET, MAX_ITERATIONS, is_guarded, unrolling_budget
from lanewise.lower.simplify.value_numbering import CHEAP, RegionBuilder, ValueNumbering, may_move

_MAX_SPECULATED = 8
"""The most operations that both sides of an `If` may have, for it to become selects."""


def simplify(
    kernel: Kernel, *, tune_loops: bool = False, keep_guarded: bool = False, unroll: Container[n.Label] = ()
) -> Kernel:
    """`tune_loops` is for a back end that optimises little by itself, and chooses its code by the shape of the IR.

    It hoists what a loop does not change, unrolls small loops, and gives operations and branches a canonical form.
    With `keep_guarded`, short loops with branches around their accesses stay rolled, so that they can be versioned.
    The constant loops in `unroll` are unrolled whatever is in them.
    """
    body = with_guards(kernel.body) if tune_loops else kernel.body
    return replace(kernel, body=remove_dead_code(_Simplifier(kernel, tune_loops, keep_guarded, unroll).region(body)))


class _Simplifier:
    """The methods for control flow give an exit if no thread gets past the operation, and otherwise None."""

    def __init__(self, kernel: Kernel, tune_loops: bool, keep_guarded: bool, unroll: Container[n.Label]) -> None:
        self.tune_loops, self.keep_guarded, self.unroll = tune_loops, keep_guarded, unroll
        self.aliased = kernel.settings.aliased
        self.numbering = ValueNumbering(kernel, hoist=tune_loops)
        self.frames = self.numbering.frames
        self.values: dict[Value, Operand] = {}
        self.labels: dict[n.Label, n.Label] = {}
        self.arrivals: defaultdict[tuple[type, n.Label], list[tuple[Operand, ...]]] = defaultdict(list)
        """The values of each exit so far, by its kind and its new label."""
        self.visited = 0
        self.unrolling_left = KERNEL_BUDGET

    def current(self, operand: Operand) -> Operand:
        return self.values.get(operand, operand) if type(operand) is Value else operand

    def bind(self, values: Iterable[Value], operands: Iterable[Operand]) -> None:
        self.values.update(zip(values, operands, strict=True))

    def define(self, values: Sequence[Value], *, inside: bool = False) -> tuple[Value, ...]:
        fresh = tuple(self.numbering.fresh(value, len(self.frames) - 1 + inside) for value in values)
        self.bind(values, fresh)
        return fresh

    def add(self, op: n.Op) -> None:
        self.frames[-1].ops.append(op)

    def region(self, region: n.Region, *, repeats: bool = False) -> n.Region:
        self.frames.append(RegionBuilder(repeats))
        exit = self.splice(region)
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            self.arrivals[type(exit), exit.label].append(exit.values)
        return n.Region(tuple(self.frames.pop().ops), exit)

    def splice(self, region: n.Region) -> n.Exit:
        """Appends the region's operations to the open region, and gives the exit that is reached."""
        self.visited += len(region.ops) + 1
        for op in region.ops:
            if type(op) is n.Prim:
                args = tuple(map(self.current, op.args))
                self.values[op.result] = self.numbering.prim(op.span, op.result, op.op, args, op.exact)
            elif (ended := self.op(op)) is not None:
                return ended
        match exit := region.exit:
            case n.Yield():
                return n.Yield(exit.span, tuple(map(self.current, exit.values)))
            case n.Break() | n.Continue() | n.Leave():
                return type(exit)(exit.span, self.labels[exit.label], tuple(map(self.current, exit.values)))
        return exit

    def taken(self, region: n.Region, results: Sequence[Value]) -> n.Exit | None:
        """Inlines a region that surely runs, and binds `results` to what it yields."""
        if not isinstance(exit := self.splice(region), n.Yield):
            return exit
        self.bind(results, exit.values)
        return None

    def op(self, op: n.Op) -> n.Exit | None:
        match op:
            case n.If():
                return self.branch(op)
            case n.Scope():
                return self.scope(op)
            case n.Loop() | n.For():
                return self.loop(map_operands(op, self.current))
            case n.Coordinate():
                self.values[op.result] = self.numbering.coordinate(op)
            case _:
                self.plain(map_operands(op, self.current))
        return None

    def plain(self, op: n.Op) -> None:
        key: Hashable = None
        match op:
            case n.Check():
                op = replace(op, conditions=tuple(condition for condition in op.conditions if condition != TRUE))
                if not op.conditions:
                    self.values[op.result] = TRUE
                    return
                key = op.conditions
            case n.Load() | n.Atomic() if op.place.guard == FALSE:
                self.values[op.result] = constant(op.result.type, 0)
                return
            case n.Store() if op.place.guard == FALSE:
                return
            case n.Load(place=place) if not place.buffer.writable and place.buffer.name not in self.aliased:
                key = place
            case n.Collective(operator=n.Operator(params, body)):
                op = replace(op, operator=n.Operator(self.define(params, inside=True), self.region(body)))
        if key is not None and (earlier := self.numbering.find(key)) is not None:
            return self.bind(results_of(op), [earlier])
        if fresh := self.define(results_of(op)):
            changes: dict[str, Any] = {"results": fresh} if hasattr(op, "results") else {"result": fresh[0]}
            op = replace(op, **changes)
        if key is not None:
            self.frames[-1].known[key] = fresh[0]
        self.add(op)

    def join(self, results: Sequence[Value], arrivals: Sequence[Sequence[Operand]]) -> tuple[Value, ...]:
        """Defines fresh results. One that gets the same outer value from every exit is replaced by that value."""
        fresh = self.define(results)
        for result, (first, *others) in zip(results, zip(*arrivals, strict=True), strict=False):
            if self.numbering.depth(first) < len(self.frames) and all(other == first for other in others):
                self.values[result] = first
        return fresh

    def branch(self, op: n.If) -> n.Exit | None:
        condition = self.current(op.condition)
        if isinstance(condition, Constant):
            return self.taken(op.then if condition.value else op.otherwise, op.results)
        then, otherwise = self.region(op.then), self.region(op.otherwise)
        arrivals = [side.exit.values for side in (then, otherwise) if isinstance(side.exit, n.Yield)]
        ops = then.ops + otherwise.ops
        cheap = [inner for inner in ops if isinstance(inner, n.Prim) and inner.op in CHEAP and may_move(inner)]
        if len(arrivals) == 2 and len(cheap) == len(ops) <= _MAX_SPECULATED:
            for inner in cheap:
                args = tuple(map(self.current, inner.args))
                self.values[inner.result] = self.numbering.prim(inner.span, inner.result, inner.op, args)
            for result, *sides in zip(op.results, *arrivals, strict=True):
                args = (condition, *map(self.current, sides))
                self.values[result] = self.numbering.prim(op.span, result, "select", args)
            return None
        if self.tune_loops and len(arrivals) == 2:
            arrivals = list(zip(*map(self.numbering.hoist_if_equal, *arrivals), strict=True)) or arrivals
            if len(otherwise.ops) > len(then.ops) and all(type(inner) is n.Prim for inner in then.ops):
                condition, then, otherwise = self.numbering.negated(op.span, condition), otherwise, then
        self.add(n.If(op.span, self.join(op.results, arrivals), condition, then, otherwise))
        return None if arrivals else n.Unreachable(op.span)

    def scope(self, op: n.Scope) -> n.Exit | None:
        if (flat := as_nested_ifs(op)) is not None:
            return self.taken(flat, op.results)
        label = self.labels[op.label] = n.Label(op.label.name)
        body = self.region(op.body)
        self.add(n.Scope(op.span, self.join(op.results, self.arrivals[n.Leave, label]), label, body))
        return None

    def loop(self, op: n.Loop | n.For) -> n.Exit | None:
        if self.unrolled(op):
            return None
        label = self.labels[op.label] = n.Label(op.label.name)
        params = self.define(op.params, inside=True)
        renewals = [operands_of(exit) for exit in exits_in(op.body) if target_of(exit) == (n.Continue, op.label)]
        for position, (param, init) in enumerate(zip(op.params, op.inits, strict=True)):
            if all(values[position] in (param, init) for values in renewals):
                self.values[param] = init
        changes: dict[str, Any] = {"index": self.define([op.index], inside=True)[0]} if isinstance(op, n.For) else {}
        body = self.region(self.guarded(op), repeats=True)
        arrivals = self.arrivals[n.Break, label]
        if isinstance(op, n.For):
            arrivals = [op.inits, *arrivals, *self.arrivals[n.Continue, label]]
        self.add(replace(op, results=self.join(op.results, arrivals), label=label, params=params, body=body, **changes))
        return None

    def guarded(self, op: n.Loop | n.For) -> n.Region:
        continues = isinstance(exit := op.body.exit, n.Continue) and exit.label is op.label
        return with_guards(op.body, op.params) if self.tune_loops and continues else op.body

    def unrolled(self, op: n.Loop | n.For) -> bool:
        """Appends the loop's iterations if they are known and fit the budget, and otherwise leaves no trace."""
        budget = 0 if self.keep_guarded and is_guarded(op) else unrolling_budget(op, self.tune_loops)
        if op.label in self.unroll and (isinstance(op, n.Loop) or constant_range(op) is not None):
            budget = KERNEL_BUDGET
        if (budget := min(budget, self.unrolling_left)) <= 0:
            return False
        frame, visited, left = self.frames[-1], self.visited, self.unrolling_left
        ops, known = len(frame.ops), dict(frame.known)
        results = self.iterations(op, visited + budget)
        self.unrolling_left = left - (self.visited - visited)
        if results is None:
            del frame.ops[ops:]
            frame.known = known
            return False
        self.bind(op.results, results)
        return True

    def iterations(self, op: n.Loop | n.For, limit: int) -> tuple[Operand, ...] | None:
        label = self.labels[op.label] = n.Label()
        carried = op.inits
        for index in constant_range(op) or () if isinstance(op, n.For) else repeat(0, MAX_ITERATIONS):
            if self.visited > limit:
                return None
            if isinstance(op, n.For):
                self.values[op.index] = Constant(op.index.type, index)
            self.bind(op.params, carried)
            exit = self.splice(op.body)
            if self.arrivals[n.Break, label] or self.arrivals[n.Continue, label]:
                return None
            if not isinstance(exit, n.Break | n.Continue) or exit.label is not label:
                return None
            carried = exit.values
            if isinstance(exit, n.Break):
                return carried
        return carried if isinstance(op, n.For) else None
