"""Builds the lowered program: its regions and parallel loops, with what is known of each value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.frontend.python.core.emitter import Overridable
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import FailureLabel, Fragment, Order, ParallelLabel, ParallelLoop
from lanewise.ir.arrays.plan import Allocate, Call, HostStep, SortedCopy, Trim, defined_by
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value, constant
from lanewise.ir.walk import results_of
from lanewise.logic.poly import Poly

Result = TypeVar("Result")
Part = Callable[..., Sequence[Operand] | None]
ZERO = Constant(i64, 0)
_MAX_HOISTED_DEPTH = 24


class NeedsHost(Exception):
    """Only the host can run the code being emitted. `diagnostic` is the error if no map can be made sequential."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic


@dataclass(frozen=True)
class NestLevel:
    """One parallel loop around the code being emitted. Inside the operator of a reduction, `index` is None."""

    index: Value | None
    length: Operand


@dataclass
class _FailureExit:
    """Where an iteration of a parallel loop jumps after a failed check, and the dummy values that it then gives."""

    label: FailureLabel = field(default_factory=FailureLabel)
    values: tuple[Operand, ...] = ()
    is_used: bool = False


class LoopBuilder(Builder, Overridable):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span)
        self.stack: tuple[OpenRegion, ...] = (OpenRegion(),)
        """The open regions, outermost first."""
        self.nest: tuple[NestLevel, ...] = ()
        """The parallel loops around the code being emitted, outermost first. It is empty in code that the host runs."""
        self.copies = 1
        """How often unrolling repeats the code being emitted."""
        self.from_registers = 0
        """How many maps have been met that only choose among computed scalars."""
        self.handles: dict[Buffer, Value] = {}
        self.shapes: dict[Buffer, Sequence[Operand]] = {}
        """The shape of each buffer that holds one of the host's arrays."""
        self.naturals: set[Operand] = set(kernel.sizes.values())
        self.upper_bounds: dict[Operand, Sequence[Operand]] = {}
        """For a length, operands of which the largest is no smaller."""
        self.polys: dict[Value, Poly] = {value: Poly.of(name) for name, value in kernel.sizes.items()}
        self.prims: dict[Value, n.Prim] = {}
        self.reads: dict[Value, n.Load | n.Check] = {}
        self.counts: dict[Value, tuple[Operand, Fragment]] = {}
        """For a value that stands for how many elements a filter will keep, the filter's length and its flag."""
        self.must_fit: list[Operand] | None = None
        """In a map that could also run one element at a time: whether each buffer that nothing bounds is small."""
        self._host_depth = 0
        self._failure_exit: _FailureExit | None = None
        self._nested: set[Operand] = set()
        self._known: dict[Hashable, tuple[OpenRegion, Any]] = {}

    @property
    def region(self) -> OpenRegion:
        return self.stack[-1]

    def add(self, op: n.Op) -> None:
        self.region.items.append(op)
        self.adopt(results_of(op))
        if isinstance(op, n.Prim):
            self.prims[op.result] = op
        elif isinstance(op, n.Load | n.Check):
            self.reads[op.result] = op

    def add_later(self, make: Callable[[], n.Op], results: Iterable[Value]) -> None:
        """Adds an operation whose regions may still grow."""
        self.region.items.append(make)
        self.adopt(results)

    def adopt(self, values: Iterable[Value]) -> None:
        if self.nest:
            self._nested.update(values)

    def is_on_host(self, operand: Operand) -> bool:
        return operand not in self._nested

    def known(self, key: Hashable) -> Any:
        """What `remember` was given under this key, while that is visible, or else None."""
        found = self._known.get(key)
        return found[1] if found is not None and found[0].visible else None

    def remember(self, key: Hashable, value: Result) -> Result:
        self._known[key] = self.region, value
        return value

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        """Reuses integers, so that a map that is read twice at one index is seen to be."""
        if op == "in_range" and any(it.index is args[0] and it.length == args[1] for it in self.nest):
            return TRUE
        if (result := self.known(key := (op, args, to))) is None:
            result = super().prim(op, *args, to=to)
            return result if result.type.is_float else self.remember(key, result)
        return result  # type: ignore[no-any-return]

    def are_equal(self, a: Operand, b: Operand) -> bool:
        return a == b or poly_of(self, a) == poly_of(self, b)

    def size(self, value: Operand, at_most: Operand) -> Operand:
        """A copy of `value` that is known to be a valid size."""
        if isinstance(value, Constant):
            return self.prim("max", value, 0)
        if (known := self.known(key := ("size", value, at_most))) is not None:
            return known  # type: ignore[no-any-return]
        copy = self.add_value(n.Prim, i64, "max", (value, ZERO))
        copy.name, self.polys[copy], self.upper_bounds[copy] = value.name, poly_of(self, value), [at_most]
        self.naturals.add(copy)
        return self.remember(key, copy)

    @contextmanager
    def within(self, region: OpenRegion) -> Iterator[OpenRegion]:
        """Code goes to the end of `region`, which is one level deeper than the current one."""
        region.closed = False
        try:
            with self.overriding(stack=(*self.stack, region)):
                yield region
        finally:
            region.closed = True

    def nested(self) -> AbstractContextManager[OpenRegion]:
        return self.within(OpenRegion())

    def absorb(self, region: OpenRegion) -> None:
        self.region.items.extend(region.items)
        region.absorbed_by = self.region

    @contextmanager
    def on_host(self) -> Iterator[None]:
        """Code goes before the outermost parallel loop, where the host runs it."""
        depth = self._host_depth if self.nest else len(self.stack)
        left = self.stack[depth:]
        for region in left:
            region.closed = True
        try:
            with self.overriding(stack=self.stack[:depth], nest=(), _failure_exit=None, copies=1, must_fit=None):
                yield
        finally:
            for region in left:
                region.closed = False

    def exit_unless(self, passed: Operand) -> None:
        """Leaves this iteration of the parallel loop unless `passed` holds, so that later code may rely on it."""
        if passed == TRUE or self.known(("holds", passed)):
            return
        span, target = self.span, self._failure_exit

        def make() -> n.Op:
            exit = n.Return(span) if target is None else n.Leave(span, target.label, target.values)
            return n.If(span, (), passed, n.Region((), n.Yield(span)), n.Region((), exit))

        self.add_later(make, ())
        self.remember(("holds", passed), True)
        if target is not None:
            target.is_used = True

    def only_if(self, condition: Operand, code: Callable[[], object]) -> None:
        span = self.span
        with self.nested() as region:
            code()
        nothing = n.Region((), n.Yield(span))
        self.add_later(lambda: n.If(span, (), condition, n.Region(region.finish_ops(), n.Yield(span)), nothing), ())

    def host_step(self, step: Allocate | Trim | Call | SortedCopy, written: Sequence[Value] = ()) -> None:
        """Emits a placeholder for a step of the plan. `written` are the arrays that the step fills."""
        label, results = HostStep(step=step, written=tuple(written)), defined_by(step)
        exit = n.Leave(self.span, label, (ZERO,) * len(results))
        self.add(n.Scope(self.span, results, label, n.Region((), exit)))

    def placeholder(self, label: n.Label, operand: Operand, *ops: n.Op) -> Value:
        """Emits a scope that the planner replaces, as its label tells."""
        result = Value(operand.type)
        self.add(n.Scope(self.span, (result,), label, n.Region(ops, n.Leave(self.span, label, (operand,)))))
        return result

    def fragment(self, length: Operand | None, types: Sequence[Scalar], body: Part) -> Fragment:
        """Emits `body` as one part of a parallel loop, with parameters of these `types`.

        With a `length`, an index below that length comes first. With None, the part is an operator, which has no index.
        """
        params, failure_exit = [Value(scalar) for scalar in types], _FailureExit()
        level = NestLevel(None, ZERO)
        if length is not None:
            params.insert(0, Value(i64, "i"))
            level, self.upper_bounds[params[0]] = NestLevel(params[0], length), [length]
        depth, span = self._host_depth if self.nest else len(self.stack), self.span
        state = {"nest": (*self.nest, level), "_host_depth": depth, "_failure_exit": failure_exit, "span": span}
        with self.overriding(**state), self.nested() as region:
            self.adopt(params)
            results = tuple(body(*params) or ())
        failure_exit.values = tuple(constant(result.type, 0) for result in results)
        ops = region.finish_ops()
        if not failure_exit.is_used:
            return Fragment(tuple(params), ops, results)
        outer, label = tuple(Value(result.type) for result in results), failure_exit.label
        scope = n.Scope(span, outer, label, n.Region(ops, n.Leave(span, label, results)))
        return Fragment(tuple(params), (scope,), outer)

    def parallel_loop(
        self,
        length: Operand,
        element: Part,
        identity: Sequence[Operand] = (),
        operator: Fragment | None = None,
        order: Order = "any",
        sink: Part | None = None,
    ) -> tuple[Value, ...]:
        """Emits a parallel loop, and gives its total. The parameters are the fields of `ParallelLoop`."""
        types = [start.type for start in identity]
        first, last = self.fragment(length, (), element), self.fragment(length, types * 2, sink) if sink else Fragment()
        label, results = ParallelLabel(size=poly_of(self, length), order=order), tuple(map(Value, types))
        # The planner can use only lengths that the host knows.
        if not self.is_on_host(length) and self.is_invariant(length):
            with self.on_host():
                length = self.size(found := self.hoisted(length), found)
        loop = ParallelLoop(self.span, label, length, first, tuple(identity), operator or Fragment(), last, results)
        self.add(loop.to_op())
        return results

    def parallel_map(self, length: Operand, body: Callable[[Operand], object]) -> None:
        def element(index: Operand) -> None:
            body(index)

        self.parallel_loop(length, element)

    def is_invariant(self, operand: Operand) -> bool:
        """Whether the host can compute it before the outermost parallel loop, by a little arithmetic."""
        pending = {operand}
        for _ in range(_MAX_HOISTED_DEPTH):
            if not (inner := pending & self._nested):
                return True
            prims = [self.prims[value] for value in inner if isinstance(value, Value) and value in self.prims]
            if len(prims) < len(inner) or any(prim.relaxed for prim in prims):
                break
            pending = {arg for prim in prims for arg in prim.args}
        return False

    def hoisted(self, operand: Operand) -> Operand:
        """Computes an invariant value again, at the current position."""
        if not isinstance(operand, Value) or self.is_on_host(operand):
            return operand
        if (found := self.known(("hoisted", operand))) is None:
            prim = self.prims[operand]
            found = self.prim(prim.op, *map(self.hoisted, prim.args), to=operand.type)
        return self.remember(("hoisted", operand), found)  # type: ignore[no-any-return]
