"""What one pass over an array function knows beyond a kernel's: where it is in the nest of sweeps, and its sizes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from types import MappingProxyType
from typing import Any

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import Inferred
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue, JoinedArray
from lanewise.frontend.python.syntax.translator import Translator
from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.kernel import Dim3
from lanewise.ir.plan import Allocate, Call, Errand, Trim, defined_by
from lanewise.ir.sweeps import Escape
from lanewise.ir.types import Record, Scalar, i64
from lanewise.ir.values import TRUE, Buffer, Operand, Value, constant
from lanewise.language.definition import Func
from lanewise.language.specialisation import Specialisation
from lanewise.language.struct import Struct
from lanewise.logic.poly import Poly
from lanewise.records import dataclass

# Costs count simple operations. These two are so far apart that a total also tells what it includes.
LOOP_COST = 10**3
SWEEP_COST = 10**9
_MATHS_COST = 10
NO_THREADS = "an array function has no threads, warps or blocks"
NO_THREADS_HELP = "put this in an `@lw.kernel`, and call that"


@dataclass
class ArrayMemory(Inferred):
    stored: set[Hashable] = field(default_factory=set)
    """The places in the source whose arrays cost more to compute again than to keep."""
    serial: set[Hashable] = field(default_factory=set)
    """The places whose elements need the host, which therefore makes them one after another."""


@dataclass(frozen=True)
class Level:
    """One sweep around the code being typed. An operator has no `index`, since it does not run once for each."""

    index: Value | None
    length: Operand


@dataclass
class Ties:
    """The sizes of one loop that start equal. They stay one size until a turn shows that they part."""

    leaders: dict[Hashable, Operand] = field(default_factory=dict)
    given: dict[Hashable, list[Poly]] = field(default_factory=dict)


@dataclass
class WayOut:
    """Where a turn of a sweep goes once its sizes have proved wrong."""

    label: Escape = field(default_factory=Escape)
    values: tuple[Operand, ...] = ()
    is_used: bool = False


class ArrayContext(Translator):
    memory: ArrayMemory
    # Syntax on whole arrays needs the combinators, which need this class. The subclass that imports them sets these.
    array_attribute: Callable[..., FrontValue]
    array_item: Callable[..., FrontValue]
    array_operation: Callable[..., FrontValue]
    array_join_type: Callable[..., JoinedArray]
    other_ways = MappingProxyType(
        {
            ast.ListComp: "write `lw.map(f, x)`, and `lw.filter(p, x)` for a condition",
            ast.GeneratorExp: "write `lw.map(f, x)`, which makes no array where it is read only once",
            ast.BinOp: "write `lw.sum(x * y)` for vectors, and `lw.map` that over the rows of a matrix",
        }
    )

    def __init__(self, span: Span, memory: ArrayMemory, fixed: Specialisation, library: Mapping[str, Func]) -> None:
        super().__init__(span, memory, (1, 1, 1), fixed.warp_size)
        self.library = library
        self.checks_bounds = fixed.settings.check_bounds
        self.nest: tuple[Level, ...] = ()
        self.host = self.region
        """Where the outermost sweep of `nest` will stand."""
        self.way_out: WayOut | None = None
        self.maker: Hashable = None
        """The place of the outermost map to whose elements the code being typed belongs."""
        self.depth = 0
        """How many loops and sweeps are around here."""
        self.cost = 0
        self.is_probing = False
        """The code being typed is thrown away: only the form and the cost of its result are wanted."""
        self.replays = 0
        self.levels: dict[Value, int] = {}
        """The length of `nest` where a value is defined."""
        self.handles: dict[Buffer, Value] = {}
        self.inputs: set[Buffer] = set()
        self.naturals: set[Operand] = set()
        """What is known to be a size: from 0 to 2^48 - 1."""
        self.limits: dict[Operand, tuple[str, Sequence[Operand]]] = {}
        """A length is at most the `max`, `add` or `mul` of these others."""
        self.origins: dict[str, Note] = {}
        self.bundles: dict[Record, type[Struct]] = {}
        self.ties: dict[Hashable, Ties] = {}
        self.spellings: dict[Poly, list[Operand]] = {}
        self._integers: dict[Hashable, Operand] = {}

    @property
    def block(self) -> Dim3:
        raise self.refuse("unsupported", NO_THREADS, NO_THREADS_HELP)

    @block.setter
    def block(self, _: Dim3) -> None:
        pass

    def add(self, op: n.Op) -> None:
        super().add(op)
        self.cost += _MATHS_COST if isinstance(op, n.Prim) and INTRINSICS[op.op].family != "operator" else 1

    def adopt(self, values: Any) -> None:
        for value in values:
            self.homes[value], self.levels[value] = self.region, len(self.nest)

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        """An integer is computed once, so that a size that is written twice is one size."""
        known = self._integers.get(key := (op, args, to))
        if known is None or not self.visible(known) or self.level_of(known) > len(self.nest):
            known = super().prim(op, *args, to=to)
            if known.type.is_integer:
                self._integers[key] = known
        return known

    def level_of(self, operand: Operand) -> int:
        return self.levels.get(operand, 0) if isinstance(operand, Value) else 0

    def check(self, code: Any, conditions: Sequence[Operand], message: n.Message, *, demanded: bool = False) -> Operand:
        if all(condition == TRUE for condition in conditions):
            return TRUE
        if code == "out-of-bounds" and not demanded and not self.checks_bounds:
            return TRUE
        passed = super().check(code, conditions, message, demanded=demanded)
        return self.insist(passed) if code in ("size-mismatch", "unmet-requirement") else passed

    def insist(self, passed: Operand) -> Operand:
        """Gives up this turn of the sweep unless a check has `passed`, so that sizes never disagree further on."""
        if passed != TRUE:
            span, way_out = self.span, self.way_out

            def make() -> n.Op:
                exit = n.Return(span) if way_out is None else n.Leave(span, way_out.label, way_out.values)
                return n.If(span, (), passed, n.Region((), n.Yield(span)), n.Region((), exit))

            self.add_later(make, ())
            if way_out is not None:
                way_out.is_used = True
        return TRUE

    @contextmanager
    def repeating(self) -> Iterator[None]:
        self.depth += 1
        self.cost += LOOP_COST
        try:
            yield
        finally:
            self.depth -= 1

    @contextmanager
    def changed(self, **state: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    def on_host(self) -> Any:
        """Code goes before the outermost sweep within this `with`."""
        return self.changed(region=self.host if self.nest else self.region, nest=(), way_out=None, cost=self.cost)

    def needs_host(self, refusal: Refusal) -> None:
        """For what no thread can do. If a map is in the way, the next pass has the host go through its elements."""
        if self.nest and not self.is_probing:
            if self.maker is not None and self.maker not in self.memory.serial:
                self.memory.serial.add(self.maker)
                self.outdated = True
            if not self.outdated:
                raise refusal

    def errand(self, step: Allocate | Trim | Call, written: Sequence[Value] = ()) -> None:
        label, results = Errand(step=step, written=tuple(written)), defined_by(step)
        exit = n.Leave(self.span, label, tuple(constant(i64, 0) for _ in results))
        self.add(n.Scope(self.span, results, label, n.Region((), exit)))

    def unknown_size(self, size: Operand, why: str) -> None:
        """Names a length that equals no other, unless it is known already."""
        self.naturals.add(size)
        if isinstance(size, Value) and size not in self.polys:
            name = f"?{1 + sum(name.startswith('?') for name in self.origins)}"
            self.polys[size], self.origins[name] = Poly.of(name), Note(self.span, f"`{name}` is {why}")

    def remembered(self, action: Callable[[Operand], Any], maker: Hashable) -> Callable[[Operand], Any]:
        """`action` as it would run now, however the variables that it reads are assigned afterwards."""
        place = {
            "span": self.span,
            "node": self.node,
            "unrolled": self.unrolled,
            "requires": self.requires,
            "maker": maker,
        }
        frames = list(self.frames)
        states = [(dict(frame.variables), frame.sizes, frame.sealed) for frame in frames]

        def exchange(wanted: Sequence[Any]) -> list[Any]:
            found = [(frame.variables, frame.sizes, frame.sealed) for frame in frames]
            for frame, state in zip(frames, wanted, strict=True):
                frame.variables, frame.sizes, frame.sealed = state
            return found

        def replay(index: Operand) -> Any:
            later = exchange(states)
            try:
                with self.changed(**place, frames=list(frames), replays=self.replays + 1):
                    return action(index)
            finally:
                exchange(later)

        return replay
