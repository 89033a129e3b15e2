"""Translates each operation of the array IR into scalar code and parallel loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import assert_never

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.frontend.associativity import is_undefined_at
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.loops import Fragment, HasRanksLabel, HasSortLabel, RankLabel
from lanewise.ir.arrays.plan import SortedCopy
from lanewise.ir.builder import Builder
from lanewise.ir.exits import ExitTarget, end_of, target_of
from lanewise.ir.rewrite import map_operands
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import fields_of, i64, scalars_of
from lanewise.ir.values import FALSE, TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import operands_of, regions_of, results_of, walk
from lanewise.lower.arrays.to_loops.bounds import foreseen_count
from lanewise.lower.arrays.to_loops.builder import ZERO, LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.costs import is_short_fold
from lanewise.lower.arrays.to_loops.environment import Environment
from lanewise.lower.arrays.to_loops.fused import Fused, FusedMap, Item, materialised
from lanewise.lower.arrays.to_loops.in_place import Reuse, free_arrays
from lanewise.lower.arrays.to_loops.joins import Join, Parameters, Results
from lanewise.lower.arrays.to_loops.memory import allocate, for_each, trimmed, unroll
from lanewise.lower.arrays.to_loops.pull import PullArray, Stored
from lanewise.lower.arrays.to_loops.storage import Storage

_Joins = Mapping[ExitTarget, Join]
_MAX_COPIES_OF_A_FOLD = 64
"""A short reduction is unrolled unless the short loops around it have already made this many copies of it."""


class Translation:
    def __init__(self, cx: LoopBuilder, storage: Storage, reuse: Reuse) -> None:
        self.cx, self.storage, self.reuse = cx, storage, reuse
        self.overwritten: set[Buffer] = set()

    def body(self, region: n.Region, env: Environment) -> list[Item]:
        """Emits the operations of a region that has no exit but its `Yield`, and gives what that yields."""
        with self.cx.overriding(span=self.cx.span):
            self._ops(region, env, {})
        return [env[operand] for operand in operands_of(region.exit)]

    def _call(self, region: n.Region, env: Environment, bound: Iterable[tuple[Value, Item]]) -> list[Item]:
        inner = Environment(env)
        inner.update(bound)
        return self.body(region, inner)

    def _ops(self, region: n.Region, env: Environment, joins: _Joins) -> None:
        cx = self.cx
        for op in a.ops_in(region):
            cx.span = op.span
            if isinstance(op, n.Prim):
                env[op.result] = self._prim(op, env)
            elif isinstance(op, a.ArrayOp):
                self._array_op(op, env)
            elif isinstance(op, n.If | n.Scope):
                self._branch(op, env, joins)
            elif isinstance(op, n.Loop | n.For):
                self._loop(op, env, joins)
            elif isinstance(op, n.Check) and all(env[condition] == TRUE for condition in op.conditions):
                env[op.result] = TRUE
            else:
                fresh = tuple(Value(result.type, result.name) for result in results_of(op))
                defined = {"results": fresh} if hasattr(op, "results") else {"result": fresh[0]} if fresh else {}
                cx.add(replace(map_operands(op, env.scalar), **defined))
                env.update(zip(results_of(op), fresh, strict=True))

    def _prim(self, op: n.Prim, env: Environment) -> Operand:
        args = tuple(map(env.scalar, op.args))
        if op.exact or (op.relaxed and not isinstance(args[0], Constant)):
            self.cx.add(made := replace(op, result=Value(op.result.type, op.result.name), args=args))
            return made.result
        result = self.cx.prim(op.op, *args, to=op.result.type)
        if isinstance(result, Value) and not result.name:
            result.name = op.result.name
        return result

    def _region(self, region: n.Region, env: Environment, joins: _Joins) -> OpenRegion:
        with self.cx.nested() as made, self.cx.overriding(span=self.cx.span):
            self._ops(region, env, joins)
            if isinstance(region.exit, n.Return | n.Unreachable):
                made.exit = region.exit
            else:
                joins[target_of(region.exit)].arrive(region.exit)
        return made

    def _branch(self, op: n.If | n.Scope, env: Environment, joins: _Joins) -> None:
        cx, join = self.cx, Results(self.cx, env, self.reuse, op.results)
        if isinstance(op, n.Scope):
            label = env.labels[op.label] = replace(op.label)
        sides = [self._region(side, env, {**joins, end_of(op): join}) for side in regions_of(op)]
        results = join.close()
        if isinstance(op, n.If):
            condition = env.scalar(op.condition)
            cx.add_later(lambda: n.If(op.span, results, condition, sides[0].finish(), sides[1].finish()), results)
        else:
            cx.add_later(lambda: n.Scope(op.span, results, label, sides[0].finish()), results)

    def _loop(self, op: n.Loop | n.For, env: Environment, joins: _Joins) -> None:
        cx, top = self.cx, Parameters(self.cx, env, self.reuse, op)
        label = env.labels[op.label] = replace(op.label)
        end = top if isinstance(op, n.For) else Results(cx, env, self.reuse, op.results)
        if isinstance(op, n.For):
            index = env[op.index] = Value(i64, op.index.name)
            cx.adopt([index])
        body = self._region(op.body, env, {**joins, (n.Continue, op.label): top, end_of(op): end})
        results = end.close()
        head = op.span, results, label, top.params, top.inits
        if isinstance(op, n.For):
            start, stop, step = map(env.scalar, (op.start, op.stop, op.step))
            cx.add_later(lambda: n.For(*head, body.finish(), index, start, stop, step), results)
        else:
            cx.add_later(lambda: n.Loop(*head, body.finish()), results)

    def _array_op(self, op: a.ArrayOp, env: Environment) -> None:
        cx = self.cx
        match op:
            case a.Map():
                self._map(op, env)
            case a.Index():
                indices, guard = list(map(env.scalar, op.indices)), env.scalar(op.guard)
                if op.field is not None:
                    env[op.result] = env.array(op.array).scalar(cx, indices, op.field, guard)
                elif op.result in self.storage.read:
                    env[op.result] = env.array(op.array).guarded_row(cx, indices[0], guard)
            case a.Reduce():
                env.update(zip(op.results, self._reduce(op, env), strict=True))
            case a.Scan():
                self._scan(op, env)
            case a.Filter():
                self._filter(op, env)
            case a.Scatter():
                self._scatter(op, env)
            case a.Write():
                indices, value = list(map(env.scalar, op.indices)), env.scalar(op.value)
                place = env.stored(op.target).place(cx, indices, op.field, env.scalar(op.guard))
                atomic = None if op.op == "store" else n.Atomic(op.span, Value(value.type), op.op, place, (value,))
                cx.add(atomic or n.Store(op.span, place, value))
            case a.Empty():
                env[op.result] = self._allocate(op.result, env)
            case a.Launch():
                self._launch(op, env)
            case a.Size():
                env[op.result] = cx.size(env.scalar(op.value), env.scalar(op.at_most))
            case a.Rank():
                first = n.Place(env.stored(op.starts).buffer, (env.scalar(op.digit),), fields_of(i64)[0])
                env[op.result] = cx.placeholder(RankLabel(), start := Value(i64), n.Load(op.span, start, first))
            case a.HasRanks():
                fits = FALSE if cx.nest else cx.prim("le", env.scalar(op.length), a.MOST_RANKED)
                env[op.result] = cx.placeholder(HasRanksLabel(), fits)
            case a.Sort():
                self._sort(op, env)
            case a.HasSort():
                env[op.result] = cx.placeholder(HasSortLabel(), FALSE if cx.nest else TRUE)
            case a.Require():
                cx.exit_unless(env.scalar(op.condition))
            case _:
                assert_never(op)

    def _allocate(self, array: Value, env: Environment, *, zeroed: bool = False) -> Stored:
        return allocate(self.cx, a.type_of(array).element, env.shape_of(array), zeroed=zeroed)

    def _map(self, op: a.Map, env: Environment) -> None:
        if self.storage.read.isdisjoint(op.results):
            return

        def body(index: Operand) -> list[tuple[Item, ...]]:
            return list(a.by_result(op.results, self._call(op.body, env, [(op.index, index)])))

        types = [(a.type_of(result).element, env.shape_of(result)) for result in op.results]
        self.cx.naturals.update(extent for _, shape in types for extent in shape)
        self.cx.from_registers += op.in_registers
        fused = FusedMap(self.cx, op.span, types, body)
        env.update(zip(op.results, fused.results, strict=True))
        if op.index in self.storage.stored:
            fused.store(self.cx)

    def _vectors(self, arrays: Iterable[Operand], env: Environment) -> list[PullArray]:
        """The vectors that a fold or a scatter reads.

        The planner can run inner loops in parallel only within a plain map, so one whose elements hold any is stored.
        """
        found = {array: env.array(array) for array in arrays}
        for array, vector in found.items() if not self.cx.nest else ():
            if isinstance(vector, Fused) and len(vector.shape) == 1 and self.storage.costs.of(array).has_parallel_loop:
                vector.map.store(self.cx)
        return [found[array] for array in arrays]

    def _element(self, vectors: Sequence[PullArray], index: Operand) -> list[Operand]:
        return [scalar for vector in vectors for scalar in vector.scalars(self.cx, index)]

    def _combined(self, op: a.Reduce | a.Scan, env: Environment, args: Sequence[Operand]) -> list[Operand]:
        totals = self._call(op.body, env, zip(op.params, args, strict=True))
        return [total for total in totals if not isinstance(total, PullArray)]

    def _monoid(self, op: a.Reduce | a.Scan, env: Environment) -> tuple[list[Operand], Fragment]:
        identity = list(map(env.scalar, op.identity))
        operator = self.cx.fragment(None, [it.type for it in op.params], lambda *args: self._combined(op, env, args))
        if not is_undefined_at(operator, identity):
            return identity, operator
        # Idle threads combine two identities, which a sequential loop never does. A correct operator may then give NaN.
        body, results = Builder(op.span), tuple(Value(start.type) for start in identity)
        is_idle = body.fold(
            "and", *(body.prim("eq", *pair) for pair in zip(operator.params, identity * 2, strict=True))
        )
        idle = n.Region((), n.Yield(op.span, tuple(identity)))
        body.add(n.If(op.span, results, is_idle, idle, operator.region(op.span)))
        return identity, Fragment(operator.params, tuple(body.ops), results)

    def _reduce(self, op: a.Reduce, env: Environment) -> Sequence[Operand]:
        length = env.scalar(op.length)
        if env.outer is not None and is_short_fold(op):
            totals, vectors = list(map(env.scalar, op.identity)), list(map(env.array, op.arrays))

            def combine(index: Operand) -> None:
                totals[:] = self._combined(op, env, [*totals, *self._element(vectors, index)])

            if self.cx.copies < _MAX_COPIES_OF_A_FOLD:
                unroll(self.cx, length, combine)
                return totals
            return self._in_a_loop(length, totals, combine)
        vectors, order = self._vectors(op.arrays, env), "any" if op.commutes else "ordered"
        return self.cx.parallel_loop(length, lambda i: self._element(vectors, i), *self._monoid(op, env), order)  # type: ignore[arg-type]

    def _in_a_loop(self, length: Operand, totals: list[Operand], step: Callable[[Operand], None]) -> Sequence[Operand]:
        """Runs `step`, which renews `totals`, in the order that unrolling would."""
        cx, span, inits, index, label = self.cx, self.cx.span, tuple(totals), Value(i64, "i"), n.Label()
        params, results = (tuple(Value(it.type, "total") for it in inits) for _ in range(2))
        cx.adopt([index, *params])
        cx.upper_bounds[index], totals[:] = [length], params
        with cx.nested() as body:
            step(index)
        region = n.Region(body.finish_ops(), n.Continue(span, label, tuple(totals)))
        cx.add(n.For(span, results, label, params, inits, region, index, ZERO, length, Constant(i64, 1)))
        return results

    def _scan(self, op: a.Scan, env: Environment) -> None:
        cx, length, vectors = self.cx, env.scalar(op.length), self._vectors(op.arrays, env)
        identity, operator = self._monoid(op, env)
        targets = {result: self._allocate(result, env) for result in op.results if result in self.storage.read}

        def put(index: Operand, scalars: Sequence[Operand]) -> None:
            remaining = iter(scalars)
            for result in op.results:
                own = list(islice(remaining, len(scalars_of(a.type_of(result).element))))
                if result in targets:
                    targets[result].put(cx, index, own)

        def sink(index: Operand, *scalars: Operand) -> None:
            if not op.is_exclusive:
                return put(index, scalars)
            following = cx.prim("add", index, 1)
            cx.only_if(cx.prim("lt", following, length), lambda: put(following, scalars))
            return cx.only_if(cx.prim("eq", index, 0), lambda: put(index, identity))

        element = lambda i: self._element(vectors, i)  # noqa: E731
        cx.parallel_loop(length, element, identity, operator, "any" if op.commutes else "ordered", sink)
        env.update(targets.items())

    def _filter(self, op: a.Filter, env: Environment) -> None:
        """A prefix count of the flags gives each element its place."""
        cx, length, (flags,) = self.cx, env.scalar(op.length), self._vectors([op.flags], env)
        sides = [
            op.results[first : first + 1 + len(op.arrays)] for first in range(0, len(op.results), 1 + len(op.arrays))
        ]
        sources = [dict(zip(side[1:], map(env.array, op.arrays), strict=True)) for side in sides]

        def flag(index: Operand) -> list[Operand]:
            return [cx.convert(flags.scalars(cx, index)[0], i64)]

        is_read = not self.storage.read.isdisjoint(op.results)
        room = foreseen_count(cx, length, flag) if len(sides) == 1 and is_read else length
        targets = [
            {
                result: allocate(cx, source.element, [room])
                for result, source in own.items()
                if result in self.storage.read
            }
            for own in sources
        ]

        def put(place: Operand, elements: Sequence[tuple[Stored, Sequence[Operand]]]) -> None:
            for target, scalars in elements:
                target.put(cx, place, scalars)

        def sink(index: Operand, before: Operand, flag: Operand) -> None:
            is_kept = cx.prim("ne", flag, 0)
            for k, own in enumerate(targets):
                elements = [(target, sources[k][result].scalars(cx, index)) for result, target in own.items()]
                place = cx.prim("sub", index, before) if k else before
                cx.only_if(cx.prim("not", is_kept) if k else is_kept, partial(put, place, elements))

        add = cx.fragment(None, [i64, i64], lambda left, right: [cx.prim("add", left, right)])
        (kept,) = cx.parallel_loop(length, flag, [ZERO], add, "counting", sink)
        cx.naturals.add(kept)
        cx.upper_bounds[kept] = [room]
        for k, (side, own) in enumerate(zip(sides, targets, strict=True)):
            count = env[side[0]] = cx.size(cx.prim("sub", length, kept), length) if k else kept
            env.update((result, trimmed(cx, target, count)) for result, target in own.items())

    def _scatter(self, op: a.Scatter, env: Environment) -> None:
        cx, reuse, length = self.cx, self.reuse, env.scalar(op.length)
        arrays = list(map(env.array, op.arrays))
        targets = materialised(cx, arrays, lambda k, array: array.is_owner and (id(op), k) in reuse.dead)
        reused = [k for k, target in enumerate(targets) if target is arrays[k].in_memory(cx)]
        self.overwritten.update(targets[k].buffer for k in reused if not cx.nest)
        # What the body reads of the old contents is read before anything is written.
        early = list(dict.fromkeys(array for k in reused for array in reuse.snapshots[id(op), k]))
        snapshots = materialised(cx, list(map(env.array, early)), lambda k, array: env[early[k]] is not array)
        bound = [*zip(op.params, targets, strict=True), *zip(early, snapshots, strict=True)]
        if not cx.nest:
            self._vectors([array for array in free_arrays(op.body, op.params) if array not in early], env)

        def body(index: Operand) -> None:
            self._call(op.body, env, [*bound, (op.index, index)])  # type: ignore[list-item]

        # On the host, each write would be a launch. But a sequential loop around them can become one kernel.
        is_small = sum(isinstance(inner, a.Write) for inner in walk(op.body)) <= 2
        if length == Constant(i64, 1) and is_small and not any(isinstance(it, n.Clear) for it in walk(op.body)):
            body(ZERO)
        else:
            for_each(cx, length, body)
        env.update((result, target.renewed()) for result, target in zip(op.results, targets, strict=True))

    def _launch(self, op: a.Launch, env: Environment) -> None:
        cx = self.cx
        if cx.nest:
            message = f"`{op.call.callee.name}` launches threads of its own, so this cannot call it"
            raise NeedsHost(diagnose("unsupported", op.span, message, help="call it in a `for` loop"))
        args = self.on_the_host(op.args, env, may_be_arguments=True)
        env.update((result, self._allocate(result, env, zeroed=True)) for result in op.results)
        written = [cx.handles[env.stored(result).buffer] for result in op.results]
        cx.host_step(op.step(args, written), written)

    def _sort(self, op: a.Sort, env: Environment) -> None:
        cx, (field,) = self.cx, fields_of(a.type_of(op.array).element)
        if cx.nest:
            raise NeedsHost(diagnose("unsupported", op.span, "this sort launches threads of its own"))
        (source,) = self.on_the_host([op.array], env, may_be_arguments=True)
        assert isinstance(source, Value)
        env[op.result] = result = self._allocate(op.result, env)
        cx.host_step(SortedCopy(source, target := cx.handles[result.buffer], field.type), [target])

    def on_the_host(self, operands: Sequence[Operand], env: Environment, *, may_be_arguments: bool) -> list[Operand]:
        """Each number, and the handle of each array, which is stored whole."""
        arrays = list(dict.fromkeys(filter(a.is_array, operands)))
        stored = materialised(
            self.cx, list(map(env.array, arrays)), lambda _, it: it.is_owner or (may_be_arguments and not it.prefix)
        )
        handles = {array: self.cx.handles[it.buffer] for array, it in zip(arrays, stored, strict=True)}
        return [handles.get(operand) or env.scalar(operand) for operand in operands]
