"""The state of typing: what lasts from pass to pass, what one pass holds, and what one inlined call holds."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import field
from typing import TYPE_CHECKING, TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.frontend.captures import Captures
from lanewise.frontend.emitter import Draft, Emitter
from lanewise.frontend.problems import Refusal
from lanewise.frontend.syntax import Variables
from lanewise.frontend.values import Thing
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Element, f64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.language.definition import Definition
from lanewise.language.signature import Parameter, ParameterType
from lanewise.language.source import Source
from lanewise.logic.poly import Constraint, Poly
from lanewise.records import dataclass

if TYPE_CHECKING:
    from lanewise.frontend.handles import Handle, Split
    from lanewise.frontend.loops import Carried
    from lanewise.frontend.variables import VariableType


@dataclass
class Memory:
    """A body is typed again and again until a pass has learnt nothing that it needed earlier."""

    captures: Captures = field(default_factory=Captures)
    integer_variables: dict[Hashable, VariableType] = field(default_factory=dict)
    float_variables: dict[Hashable, VariableType] = field(default_factory=dict)
    carried: dict[Hashable, Carried] = field(default_factory=dict)
    buffers: dict[Hashable, Buffer] = field(default_factory=dict)


@dataclass(frozen=True)
class Linearity:
    """On the current path: which splits are open, and where each handle was taken."""

    open: tuple[Split, ...] = ()
    taken: Mapping[object, Span] = field(default_factory=dict)


@dataclass
class Edge:
    """One path into a join."""

    draft: Draft
    span: Span
    variables: dict[str, Thing]
    linearity: Linearity
    value: Thing


@dataclass
class Junction:
    """Where `break`, `continue` or `return` goes. Each edge gets its exit once all of them are known."""

    exit: type[n.Break] | type[n.Continue] | type[n.Leave]
    label: n.Label
    edges: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """One inlined call, or the kernel itself."""

    definition: Definition
    """Whose globals and closure this code sees."""
    source: Source
    names: Variables
    key: Hashable
    """The same in every pass, and different for every call."""
    call: Span | None = None
    around: Frame | None = None
    """The frame of the function that this one is nested in."""
    variables: dict[str, Thing] = field(default_factory=dict)
    declared: dict[str, ParameterType] = field(default_factory=dict)
    sizes: dict[str, Operand] = field(default_factory=dict)
    types: dict[TypeVar, Element] = field(default_factory=dict)
    examples: dict[object, Thing] = field(default_factory=dict)
    """The argument that gave each of `types`. Where that has no written type, nor has any other value of the type."""
    loops: list[tuple[Junction, Junction]] = field(default_factory=list)
    """Where `break` and `continue` go, innermost last."""
    returns: Junction | None = None
    """None in the kernel itself."""
    result: ParameterType | None = None
    deliver: Callable[[Thing], None] | None = None
    """In an actor's handler, takes what it returns."""
    sealed: bool = False
    """It returned from several places, so its variables have no single value."""


class Context(Emitter):
    """One pass over a body."""

    other_ways: Mapping[type[ast.AST], str] = {}
    """The help for an unsupported expression, where it differs from a kernel's."""

    def __init__(self, span: Span, memory: Memory, block: Dim3, warp_size: int, *, trusted: bool = False) -> None:
        super().__init__(span, trusted=trusted)
        self.memory = memory
        self.block = block
        self.warp_size = warp_size
        self.frames: list[Frame] = []
        self.node: ast.AST | None = None
        self.turns: tuple[int, ...] = ()
        """Which turn each loop over a tuple is at."""
        self.linearity = Linearity()
        self.halves: dict[Split, list[Handle]] = {}
        self.open_outside: list[tuple[Split, ...]] = []
        """The splits that were open on entering each region around here."""
        self.errors: list[Diagnostic] = []
        self.outdated = False
        """This pass used something that it has since learnt to be too narrow."""
        self.misled = False
        """This pass has taken a variable for an i64 that is none, so each i64 that it finds later is in doubt."""
        self.python_float = f64
        """The type in which Python floats are computed."""
        self.rounds_python_floats = False
        self.requires: tuple[Constraint, ...] = ()
        self.polys: dict[Value, Poly] = {}
        self.allocated: dict[Buffer, None] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @contextmanager
    def at(self, place: ast.expr | ast.stmt | ast.arg | Span) -> Iterator[None]:
        outer = self.span, self.node
        if isinstance(place, Span):
            self.span = place
        else:
            self.span, self.node = self.frame.source.span(place, self.frame.call), place
        try:
            yield
        finally:
            self.span, self.node = outer

    @contextmanager
    def nested(self) -> Iterator[Draft]:
        self.open_outside.append(self.linearity.open)
        try:
            with super().nested() as draft:
                yield draft
        finally:
            self.open_outside.pop()

    def report(self, refusal: Refusal) -> None:
        found = refusal.diagnostic
        # A fault in a helper is reported once, through the first call that meets it.
        if found is not None and all(_fault(found) != _fault(earlier) for earlier in self.errors):
            self.errors.append(found)

    # Array functions widen the language through these. None leaves the matter to the rules of kernels.

    def call_own(self, callee: Thing, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing | None:
        return None

    def item_own(self, owner: Thing, index: Thing) -> Thing | None:
        return None

    def conform_own(self, thing: Thing, wanted: ParameterType, what: str, where: Span | None) -> Thing | None:
        return None

    def list_of(self, items: Callable[[], Sequence[Thing]]) -> Thing | None:
        return None

    def binding_parts(self, given: Sequence[tuple[Parameter, Thing]]) -> Sequence[tuple[Parameter, Thing]]:
        return given

    def refuse_chosen_function(self, things: Sequence[Thing]) -> None:
        pass

    def assume(self, required: Constraint) -> None:
        """The called function's requirement has been checked."""

    def repeating(self) -> AbstractContextManager[None]:
        """Holds the body of a loop."""
        return nullcontext()

    def edge(self, value: Thing) -> Edge:
        return Edge(self.draft, self.span, dict(self.frame.variables), self.linearity, value)

    def jump(self, junction: Junction, value: Thing) -> None:
        junction.edges.append(self.edge(value))
        self.end(None)


def _fault(diagnostic: Diagnostic) -> tuple[object, ...]:
    return diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.message
