"""Builds SSA in structured regions from code that has variables, for any front end.

A front end walks its own syntax, and calls `branch`, `scope`, `jump` and `OpenLoop` for the control flow that it meets.
The builder keeps what each variable holds on the current path. Where paths meet, a `Join` gives the region one result
for each scalar that differs between them, and each path passes its own operand for it. Those are SSA's phi nodes.

What a variable holds is the front end's business: an operand, or a tuple, a view or a pointer made of several. Its
subclasses of `Join` and `OpenLoop` say how such a value is taken apart. That may take a conversion on each path, after
the path's code has been built. So a region stays open to additions, and an operation that holds regions is only made
when the outermost region is finished.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import results_of

Held = TypeVar("Held")
"""What a front end's variables hold, and its expressions give."""
IsLive: TypeAlias = Callable[[str], bool]
"""Whether a variable may be read after a statement. One that is not needs no phi node."""


class Guard(NamedTuple):
    """The outcome of a branch's condition."""

    condition: Operand
    holds: bool


@dataclass(eq=False)
class OpenRegion:
    """A region in the making. An operation that holds regions waits as a function until they are final."""

    items: list[n.Op | Callable[[], n.Op]] = field(default_factory=list)
    ended: bool = False
    """No thread gets past the last item. `exit` may come later, when its target's values are known."""
    exit: n.Exit | None = None
    closed: bool = False
    absorbed_by: OpenRegion | None = None
    guards: tuple[Guard, ...] = ()
    """What is true of every thread that gets past the last item."""
    heap: Mapping[Any, Any] = field(default_factory=dict)
    """What a front end's mutable objects hold after the last item. It is replaced, never changed in place."""

    @property
    def visible(self) -> bool:
        """Whether what it defines can be read where code is being added."""
        return self.absorbed_by.visible if self.absorbed_by else not self.closed

    def finish_ops(self) -> tuple[n.Op, ...]:
        return tuple(item() if callable(item) else item for item in self.items)

    def finish(self) -> n.Region:
        assert self.exit is not None
        return n.Region(self.finish_ops(), self.exit)


@dataclass(eq=False, repr=False)
class Edge(Generic[Held]):
    """The end of one path into a join."""

    region: OpenRegion
    span: Span
    variables: dict[str, Held]
    state: Any
    value: Held


@dataclass(eq=False, repr=False)
class JumpTarget(Generic[Held]):
    """Where `break`, `continue` or `return` goes. Each edge gets its exit once all of them are known."""

    exit: type[n.Break] | type[n.Continue] | type[n.Leave]
    label: n.Label
    edges: list[Edge[Held]] = field(default_factory=list)

    def finish(self, passed: Sequence[Sequence[Operand]]) -> None:
        for edge, values in zip(self.edges, passed, strict=True):
            edge.region.exit = self.exit(edge.span, self.label, tuple(values))


class Join(ABC, Generic[Held]):
    """Collects the results of a region, and what each edge passes for them."""

    def __init__(self, builder: StructuredBuilder[Held], edges: Sequence[Edge[Held]]) -> None:
        self.builder, self.edges = builder, edges
        self.results: list[Value] = []
        self.passed: list[list[Operand]] = [[] for _ in edges]
        self._phis: dict[tuple[Operand, ...], Value] = {}

    @abstractmethod
    def merge(self, values: Sequence[Held], name: str = "") -> Held:
        """One value for those of the edges, made by `phi`."""

    @abstractmethod
    def merge_variable(self, name: str, values: Sequence[Held | None]) -> Held:
        """As `merge`, with None for an edge that leaves the variable unassigned."""

    def phi(self, operands: Sequence[Operand], name: str = "") -> Operand:
        """Operands that are equal on every edge give one result, so what was equal before the join still is after."""
        if all(operand == operands[0] for operand in operands) and self.builder.visible(operands[0]):
            return operands[0]
        if (result := self._phis.get(tuple(operands))) is None:
            result = self._phis[tuple(operands)] = Value(operands[0].type, name)
            self.results.append(result)
            for passed, operand in zip(self.passed, operands, strict=True):
                passed.append(operand)
        return result

    def merge_variables(self, before: dict[str, Held], is_live: IsLive) -> dict[str, Held]:
        merged = {}
        for name in dict.fromkeys(name for edge in self.edges for name in edge.variables):
            values = [edge.variables.get(name) for edge in self.edges]
            if all(value is before.get(name) for value in values):
                merged[name] = before[name]
            elif is_live(name):
                merged[name] = self.merge_variable(name, values)
        return merged


class StructuredBuilder(Builder, ABC, Generic[Held]):
    nothing: Held
    """The value of a statement."""
    variables: dict[str, Held]
    state: Any = None
    """Whatever else a front end knows of the current path. It must be immutable, and its `Join` merges it."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self.region = OpenRegion()
        self.homes: dict[Value, OpenRegion] = {}

    @abstractmethod
    def join(self, edges: Sequence[Edge[Held]]) -> Join[Held]: ...

    def without_branching(self, condition: Operand, then: Edge[Held], otherwise: Edge[Held]) -> Held | None:
        """The value of a conditional expression, if the front end prefers to compute both sides and select."""
        return None

    def add(self, op: n.Op) -> None:
        self.region.items.append(op)
        self.adopt(results_of(op))

    def add_later(self, make: Callable[[], n.Op], results: Iterable[Value]) -> None:
        self.region.items.append(make)
        self.adopt(results)

    def adopt(self, values: Iterable[Value]) -> None:
        """Notes that the current region defines them."""
        for value in values:
            self.homes[value] = self.region

    def visible(self, operand: Operand) -> bool:
        home = self.homes.get(operand) if isinstance(operand, Value) else None
        return home is None or home.visible

    @contextmanager
    def nested(self) -> Iterator[OpenRegion]:
        """Code goes into a new region, which is thrown away unless the caller uses it."""
        with self.within(region := OpenRegion(guards=self.region.guards, heap=self.region.heap)):
            yield region

    @contextmanager
    def within(self, region: OpenRegion) -> Iterator[None]:
        outer, self.region, region.closed = self.region, region, False
        try:
            yield
        finally:
            self.region, region.closed = outer, region is not outer

    def absorb(self, region: OpenRegion) -> None:
        """Moves a region's operations to the end of the current one, so that what it defines stays visible."""
        self.region.items.extend(region.items)
        region.absorbed_by = self.region

    def end(self, exit: n.Exit | None) -> None:
        self.region.ended, self.region.exit = True, exit

    def edge(self, value: Held) -> Edge[Held]:
        return Edge(self.region, self.span, dict(self.variables), self.state, value)

    def jump(self, target: JumpTarget[Held], value: Held) -> None:
        target.edges.append(self.edge(value))
        self.end(None)

    def branch(
        self, condition: Operand, then: Callable[[], Held], otherwise: Callable[[], Held], is_live: IsLive | None = None
    ) -> Held:
        """A statement, or without `is_live` an expression. A side that is known not to run is not built."""
        if isinstance(condition, Constant):
            return then() if condition.value else otherwise()
        span, before, state = self.span, self.variables, self.state
        sides, edges = [], []
        try:
            for side, holds in ((then, True), (otherwise, False)):
                self.variables, self.state = dict(before), state
                with self.nested() as region:
                    region.guards += (Guard(condition, holds),)
                    value = side()
                    sides.append(region)
                    if not region.ended:
                        edges.append(self.edge(value))
        finally:
            self.variables = before
        if len(edges) < 2:
            # A side that goes on follows the `If`, where all that it defines stays visible.
            def ended(side: OpenRegion) -> n.Region:
                return side.finish() if side.ended else n.Region((), n.Yield(span))

            self.add_later(lambda: n.If(span, (), condition, ended(sides[0]), ended(sides[1])), ())
            return self._follow(edges)
        is_plain = is_live is None and all(e.state is state and e.region.heap is self.region.heap for e in edges)
        if is_plain and (selected := self.without_branching(condition, *edges)) is not None:
            return selected
        join, value = self._merged(edges, before, is_live)
        for edge, passed in zip(edges, join.passed, strict=True):
            edge.region.exit = n.Yield(span, tuple(passed))
        results = tuple(join.results)
        self.add_later(lambda: n.If(span, results, condition, sides[0].finish(), sides[1].finish()), results)
        return value

    def scope(self, name: str, body: Callable[[JumpTarget[Held]], None], is_live: IsLive | None = None) -> Held:
        """Runs `body`, which may jump to its own end, as an inlined call does when it returns."""
        span, before = self.span, dict(self.variables)
        end = JumpTarget[Held](n.Leave, n.Label(name))
        with self.nested() as region:
            body(end)
            if not region.ended:
                self.jump(end, self.nothing)
        if not end.edges:
            self.add_later(lambda: n.Scope(span, (), end.label, region.finish()), ())
        if all(edge.region is region for edge in end.edges):
            return self._follow(end.edges)
        join, value = self._merged(end.edges, before, is_live)
        end.finish(join.passed)
        results = tuple(join.results)
        self.add_later(lambda: n.Scope(span, results, end.label, region.finish()), results)
        return value

    def _follow(self, edges: Sequence[Edge[Held]]) -> Held:
        """Goes on along the only path that is left, if there is one."""
        if not edges:
            self.end(n.Unreachable(self.span))
            return self.nothing
        (edge,) = edges
        self.absorb(edge.region)
        self.region.guards, self.region.heap = edge.region.guards, edge.region.heap
        self.variables, self.state = edge.variables, edge.state
        return edge.value

    def _merged(
        self, edges: Sequence[Edge[Held]], before: dict[str, Held], is_live: IsLive | None
    ) -> tuple[Join[Held], Held]:
        join = self.join(edges)
        value = join.merge([edge.value for edge in edges])
        if is_live is not None:
            self.variables = join.merge_variables(before, is_live)
        return join, value


class OpenLoop(ABC, Generic[Held]):
    """A loop in the making.

    Give `top` a `parameter` for each scalar that the body changes, build the `body`, and close the loop.
    A `while` tests its condition in the body, and jumps to `breaks`.
    """

    def __init__(self, builder: StructuredBuilder[Held]) -> None:
        self.builder, self.label = builder, n.Label()
        self.breaks, self.continues = JumpTarget[Held](n.Break, self.label), JumpTarget[Held](n.Continue, self.label)
        self.before = builder.variables
        self.top = dict(self.before)
        """The variables at the start of an iteration."""
        self.inits: dict[Value, Operand] = {}
        self.last: dict[Operand, Value] = {}
        """For each parameter, the result of a `For` that is its last value."""

    @abstractmethod
    def passed_by(self, edge: Edge[Held]) -> list[Operand]:
        """What `edge` gives each parameter."""

    @abstractmethod
    def variables_after(self, edges: Sequence[Edge[Held]], passed: Sequence[list[Operand]]) -> dict[str, Held]:
        """After a `For`: `top`, made of `last`. It may still add parameters, and to what the edges pass."""

    def parameter(self, init: Operand, param: Value) -> Value:
        self.inits[param], self.last[param] = init, Value(param.type, param.name)
        return param

    @contextmanager
    def body(self) -> Iterator[None]:
        builder = self.builder
        builder.variables = dict(self.top)
        try:
            with builder.nested() as self.region:
                builder.adopt(self.inits)
                yield
                if not self.region.ended:
                    builder.jump(self.continues, builder.nothing)
        finally:
            builder.variables = self.before

    def close_while(self, is_live: IsLive) -> None:
        builder, span, results = self.builder, self.builder.span, tuple[Value, ...]()
        self.continues.finish([self.passed_by(edge) for edge in self.continues.edges])
        if self.breaks.edges:
            join = builder.join(self.breaks.edges)
            builder.variables, results = join.merge_variables(self.before, is_live), tuple(join.results)
            self.breaks.finish(join.passed)
        params, inits = tuple(self.inits), tuple(self.inits.values())
        builder.add_later(lambda: n.Loop(span, results, self.label, params, inits, self.region.finish()), results)
        if not self.breaks.edges:
            builder.end(n.Unreachable(span))

    def close_for(self, index: Value, start: Operand, stop: Operand, step: Operand) -> None:
        span, count = self.builder.span, len(self.continues.edges)
        edges = [*self.continues.edges, *self.breaks.edges]
        passed = [self.passed_by(edge) for edge in edges]
        self.builder.variables = self.variables_after(edges, passed)
        self.continues.finish(passed[:count])
        self.breaks.finish(passed[count:])
        results, params, inits = tuple(self.last.values()), tuple(self.inits), tuple(self.inits.values())
        self.builder.add_later(
            lambda: n.For(span, results, self.label, params, inits, self.region.finish(), index, start, stop, step),
            results,
        )
