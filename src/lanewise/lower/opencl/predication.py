"""Makes all threads of a *team* reach every operation that needs them, as a vector machine would.

The team is a block or a warp. Where its threads may diverge on the way to a collective or a barrier, the control flow
becomes straight code that they all run: both sides of a branch in turn, and a loop until the last thread has left.
A thread that the source would have taken elsewhere is *parked*. A variable holds the number of the place at which it
resumes, or 0 while it is active. A parked thread skips everything but the team's operations, and abstains from votes.

Only the shortest stretches that need it are rewritten. At the end of one, threads that left it make their real jumps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.analysis.uniformity import Uniformity
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import ExitTarget, Jump, jumps_from, jumps_out_of, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone, map_regions
from lanewise.ir.types import boolean, i32, u64
from lanewise.ir.values import TRUE, Block, Constant, Operand, TileGroup, Value, constant
from lanewise.ir.walk import constant_range, operands_of, regions_of, results_of, walk_ops
from lanewise.lower.gpu.active_lanes import reaches
from lanewise.lower.opencl.variables import variable

_ACTIVE = Constant(i32, 0)
_FEW_ITERATIONS = 32
"""Up to this many cost less than a vote before each on whether any thread is left."""


def diverges(op: n.Op, uniformity: Uniformity, team: Block | TileGroup) -> bool:
    """Whether `op` is a collective or a barrier that only some of the team may reach."""
    if isinstance(op, n.Barrier) and not uniformity.kernel.settings.returns_leave:
        # The checks have proved it, though lowering may have hidden why.
        return False
    return isinstance(op, n.Collective | n.Barrier) and not uniformity.together(op, team)


def predicate_all(kernel: Kernel, team: Block | TileGroup) -> Kernel:
    """Also rewrites what the team skips as a whole. Afterwards no path to any code goes round an earlier barrier."""

    def has_barrier(op: n.Op) -> bool:
        return any(isinstance(inner, n.Collective | n.Barrier) for inner in walk_ops([op]))

    def may_skip(op: n.Op) -> bool:
        is_counted = isinstance(op, n.For) and constant_range(op) and len(jumps_from(op.body)) == 1
        return bool(regions_of(op)) and has_barrier(op) and not is_counted

    ops = kernel.body.ops
    end = max((at + 1 for at, op in enumerate(ops) if has_barrier(op)), default=0)
    start = next((at for at, op in enumerate(ops[:end]) if jumps_out_of(op) or any(map(may_skip, walk_ops([op])))), end)
    if start == end:
        return kernel
    straight = _Stretch(ops[start], team, votes_are_cheap=False).rewritten(ops[start:end])
    return replace(kernel, body=n.Region((*ops[:start], *straight, *ops[end:]), kernel.body.exit))


def predicate(kernel: Kernel, uniformity: Uniformity, team: Block | TileGroup, *, votes_are_cheap: bool) -> Kernel:
    """With `votes_are_cheap`, the team skips a side of a branch that none of its threads takes."""

    def needs_it(ops: Sequence[n.Op]) -> bool:
        return any(diverges(op, uniformity, team) for op in walk_ops(ops))

    def visit(region: n.Region) -> n.Region:
        """The whole team enters `region`, or none of it."""
        ops, done, start = region.ops, list[n.Op](), 0
        ends = [at for at, op in enumerate(ops) if at and uniformity.together(op, team)]
        for end in (*ends, len(ops)):
            # No later operation of this stretch is reached by the whole team.
            stretch, start = ops[start:end], end
            last = max((at + 1 for at, op in enumerate(stretch) if needs_it([op])), default=0)
            inner = [each.ops[0] for each in regions_of(stretch[0]) if needs_it(each.ops)] if last == 1 else []
            if inner and all(uniformity.together(first, team) for first in inner):
                done.append(map_regions(stretch[0], lambda each: visit(each) if needs_it(each.ops) else each))
            elif last:
                done += _Stretch(stretch[0], team, votes_are_cheap).rewritten(stretch[:last])
            done += stretch[last:]
        return n.Region(tuple(done), region.exit)

    return replace(kernel, body=visit(kernel.body)) if needs_it(kernel.body.ops) else kernel


class _Stretch:
    """Rewrites operations that the whole team starts together."""

    def __init__(self, first: n.Op, team: Block | TileGroup, votes_are_cheap: bool) -> None:
        self.span, self.team, self.votes_are_cheap = first.span, team, votes_are_cheap
        self.parked = variable("parked", i32, first.span)
        self.count = 0
        self.targets: dict[ExitTarget, tuple[Constant, list[n.Place]]] = {}
        """For each exit, the number with which its threads park, and the variables that take its values."""

    def rewritten(self, ops: Sequence[n.Op]) -> list[n.Op]:
        builder = Builder(self.span)
        leaving = {target_of(jump): jump for op in ops for jump in jumps_out_of(op)}
        for target, jump in leaving.items():
            self.expect(target, self.variables(operands_of(jump)))
        builder.add(n.Store(self.span, self.parked, _ACTIVE))
        self.ops(builder, ops)
        for target, jump in leaving.items():
            number, places = self.targets[target]
            then = Builder(jump.span)
            values = tuple(map(then.load, places))
            real: Jump = jump if isinstance(jump, n.Return) else replace(jump, values=values)
            builder.add_if(self.is_at(builder, number), then.ops, real)
        return builder.ops

    def needs_team(self, op: n.Op) -> bool:
        kinds = n.Collective | n.Barrier if self.team == Block() else n.Collective
        return any(isinstance(inner, kinds) for inner in walk_ops([op]))

    def variables(self, like: Sequence[Operand]) -> list[n.Place]:
        return [variable(getattr(each, "name", ""), each.type, self.span) for each in like]

    def new_number(self) -> Constant:
        self.count += 1
        return Constant(i32, self.count)

    def expect(self, target: ExitTarget, places: list[n.Place]) -> Constant:
        self.targets[target] = self.new_number(), places
        return self.targets[target][0]

    def is_at(self, builder: Builder, number: Constant = _ACTIVE) -> Operand:
        return builder.prim("eq", builder.load(self.parked), number)

    def resume(self, builder: Builder, number: Constant) -> None:
        builder.add_if(self.is_at(builder, number), [n.Store(builder.span, self.parked, _ACTIVE)])

    def parking(self, exit: n.Exit) -> list[n.Op]:
        number, places = self.targets[target_of(exit)]
        stores = (n.Store(exit.span, *pair) for pair in zip(places, operands_of(exit), strict=True))
        return [*stores, n.Store(exit.span, self.parked, number)]

    def any_active(self, builder: Builder) -> Value:
        anyone, active = Value(boolean), self.is_at(builder)
        if isinstance(self.team, Block):
            builder.add(n.Barrier(builder.span, (anyone,), "or", active))
        else:
            builder.add(n.Collective(builder.span, (anyone,), "any", self.team, (active,)))
        return anyone

    def region(self, builder: Builder, region: n.Region) -> None:
        """Afterwards, every thread is parked."""
        self.ops(builder, region.ops)
        if not isinstance(region.exit, n.Unreachable):
            builder.add_if(self.is_at(builder), self.parking(region.exit))

    def ops(self, builder: Builder, ops: Sequence[n.Op]) -> None:
        plain: list[n.Op] = []
        for op in ops:
            if not self.needs_team(op):
                plain.append(self.with_jumps_parked(op) if (jumps := jumps_out_of(op)) else op)
                if jumps:
                    self.guard(builder, plain)
                continue
            self.guard(builder, plain)
            builder.span = op.span
            match op:
                case n.If():
                    self.branch(builder, op)
                case n.Scope():
                    end = self.expect((n.Leave, op.label), places := self.variables(op.results))
                    self.region(builder, op.body)
                    self.join(builder, end, op.results, places)
                case n.Loop() | n.For():
                    self.loop(builder, op)
                case n.Collective() | n.Barrier():
                    self.for_the_team(builder, op)
        self.guard(builder, plain)

    def guard(self, builder: Builder, plain: list[n.Op]) -> None:
        """Adds operations that only active threads run, and empties their list. Parked threads get zeros."""
        span, results = builder.span, tuple(result for op in plain for result in results_of(op))
        if all(isinstance(op, n.Prim | n.Coordinate) for op in plain):
            # These are harmless in any thread, though they may wrap in a parked one.
            builder.ops += [replace(op, exact=False) if isinstance(op, n.Prim) else op for op in plain]
        else:
            then = clone(n.Region(tuple(plain), n.Yield(span, results)), {})
            builder.add(n.If(span, results, self.is_at(builder), then, n.Region((), n.Yield(span, _zeros(results)))))
        plain.clear()

    def with_jumps_parked(self, op: n.Op) -> n.Scope:
        label, outward = n.Label("park"), {target_of(jump) for jump in jumps_out_of(op)}

        def redirected(region: n.Region) -> n.Region:
            ops = tuple(map_regions(inner, redirected) for inner in region.ops)
            if target_of(region.exit) not in outward:
                return n.Region(ops, region.exit)
            return n.Region((*ops, *self.parking(region.exit)), n.Leave(op.span, label, _zeros(results_of(op))))

        body = clone(n.Region((map_regions(op, redirected),), n.Leave(op.span, label, results_of(op))), {})
        return n.Scope(op.span, results_of(op), label, body)

    def join(self, builder: Builder, end: Constant, results: Sequence[Value], places: Sequence[n.Place]) -> None:
        self.resume(builder, end)
        self.receive(builder, results, places)

    def receive(self, builder: Builder, values: Sequence[Value], places: Sequence[n.Place]) -> None:
        # A parked thread may never have stored the variable.
        active = self.is_at(builder)
        for value, place in zip(values, places, strict=True):
            builder.add(n.Load(builder.span, value, replace(place, guard=active)))

    def branch(self, builder: Builder, op: n.If) -> None:
        outer = self.targets.get((n.Yield, None))
        otherwise, end = self.new_number(), self.expect((n.Yield, None), places := self.variables(op.results))
        builder.add_if(
            builder.prim("and", self.is_at(builder), builder.prim("not", op.condition)),
            [n.Store(op.span, self.parked, otherwise)],
        )
        self.side(builder, op.then)
        self.resume(builder, otherwise)
        self.side(builder, op.otherwise)
        self.join(builder, end, op.results, places)
        if outer:
            self.targets[n.Yield, None] = outer

    def side(self, builder: Builder, region: n.Region) -> None:
        if self.votes_are_cheap and any(map(self.needs_team, region.ops)):
            self.region(inner := Builder(builder.span), region)
            builder.add_if(self.any_active(builder), inner.ops)
        else:
            self.region(builder, region)

    def loop(self, builder: Builder, op: n.Loop | n.For) -> None:
        span, label, carried = op.span, n.Label(op.label.name), self.variables(op.params)
        results = carried if isinstance(op, n.For) else self.variables(op.results)
        again, end = self.expect((n.Continue, op.label), carried), self.expect((n.Break, op.label), results)
        builder.ops += [n.Store(span, *pair) for pair in zip(carried, op.inits, strict=True)]
        indices = constant_range(op) if isinstance(op, n.For) else None
        body, is_short = Builder(span), indices is not None and not indices[_FEW_ITERATIONS:]
        if not is_short:
            if isinstance(op, n.For):
                self.count_along(builder, body, op, end)
            body.add_if(body.prim("not", self.any_active(body)), exit=n.Break(span, label))
        self.receive(body, op.params, carried)
        self.region(body, op.body)
        self.resume(body, again)
        repeated = n.Region(tuple(body.ops), n.Continue(span, label))
        if is_short:
            builder.add(replace(op, results=(), label=label, params=(), inits=(), body=repeated))
        else:
            builder.add(n.Loop(span, (), label, (), (), repeated))
        self.join(builder, end, op.results, results)

    def count_along(self, before: Builder, body: Builder, op: n.For, end: Constant) -> None:
        """Gives each thread its index, and parks those that are past the end of their range."""
        index, inside = variable(op.index.name, op.index.type, op.span), variable("inside", boolean, op.span)
        before.add(n.Store(op.span, index, op.start))
        before.add(n.Store(op.span, inside, reaches(before, op, op.start, 0)))
        is_done = body.prim("and", self.is_at(body), body.prim("not", body.load(inside)))
        body.add_if(is_done, [n.Store(op.span, self.parked, end)])
        body.add(n.Load(op.span, op.index, index))
        body.add(n.Store(op.span, inside, reaches(body, op, op.index, op.step)))
        body.add(n.Store(op.span, index, body.prim("add", op.index, op.step)))

    def for_the_team(self, builder: Builder, op: n.Collective | n.Barrier) -> None:
        active = self.is_at(builder)

        def abstaining(vote: str | None, given: Operand) -> Operand:
            if vote in ("all", "and"):
                return builder.prim("or", given, builder.prim("not", active))
            return builder.prim("and", given, active)

        match op:
            case n.Barrier():
                builder.add(replace(op, predicate=abstaining(op.vote, op.predicate) if op.vote else TRUE))
            case n.Collective(op="any" | "all" | "ballot"):
                builder.add(replace(op, args=(abstaining(op.op, *op.args),)))
            case n.Collective(op="match_any"):
                alike, present = Value(u64), Value(u64)
                builder.add(replace(op, results=(alike,)))
                builder.add(replace(op, results=(present,), op="ballot", args=(active,)))
                builder.add(n.Prim(op.span, op.results[0], "and", (alike, present)))
            case _:
                builder.add(op)


def _zeros(values: Sequence[Value]) -> tuple[Operand, ...]:
    return tuple(constant(value.type, 0) for value in values)
