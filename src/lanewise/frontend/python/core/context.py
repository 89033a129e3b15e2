"""The state of typing: what lasts from pass to pass, what one pass holds, and what one inlined call holds.

A body is typed by evaluating it: each expression gives a `FrontValue` and emits its operations, and each call is
inlined. A later line can show that an earlier one needed a wider type, so the body is typed in several passes. Only the
last one's code and errors are kept.
"""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.emitter import Emitter, Overridable
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.usage import VariableUsage
from lanewise.frontend.python.core.values import FrontValue, RecordValue
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Dim3
from lanewise.ir.structured import IsLive, JumpTarget, OpenRegion
from lanewise.ir.types import Element, f64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.language.definition import Definition
from lanewise.language.signature import Parameter, ParameterType
from lanewise.language.source import Source
from lanewise.logic.poly import Constraint, Poly

Fact = TypeVar("Fact")


@dataclass(eq=False, repr=False)
class Inferred:
    """What the passes over one body have learnt. The body is typed again until a pass learns nothing new."""

    captures: Captures = field(default_factory=Captures)
    buffers: dict[Hashable, Buffer] = field(default_factory=dict)
    _facts: dict[type, dict[Hashable, Any]] = field(default_factory=dict)

    def facts(self, kind: type[Fact]) -> dict[Hashable, Fact]:
        """Each part of the front end keeps its own kind, under keys that are the same in every pass."""
        return self._facts.setdefault(kind, {})


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """One `diverge` of a group into two halves."""

    span: Span


@dataclass(frozen=True)
class Linearity:
    """On the current path: which splits are not merged yet, and where each consumed handle was consumed."""

    open: tuple[Split, ...] = ()
    taken: Mapping[object, Span] = field(default_factory=dict)


@dataclass(eq=False)
class CallFrame(Overridable):
    """One inlined call, or the kernel itself."""

    definition: Definition
    """The definition whose globals and closure this code sees."""
    source: Source
    names: VariableUsage
    key: Hashable
    """Identifies this call in `Inferred`: the same in every pass, and different for every call."""
    call: Span | None = None
    around: CallFrame | None = None
    """The frame of the function that this one is nested in."""
    variables: dict[str, FrontValue] = field(default_factory=dict)
    declared: dict[str, ParameterType] = field(default_factory=dict)
    sizes: dict[str, Operand] = field(default_factory=dict)
    types: dict[TypeVar, Element] = field(default_factory=dict)
    examples: dict[object, FrontValue] = field(default_factory=dict)
    """The argument that gave each of `types`. If that is a Python float, so is every other value of the type."""
    loop: tuple[JumpTarget[FrontValue], ...] = ()
    """Where `break` and `continue` go."""
    returns: JumpTarget[FrontValue] | None = None
    """None in the kernel itself."""
    result: ParameterType | None = None
    optional_result: bool = False
    deliver: Callable[[FrontValue], None] | None = None
    """In an actor's handler, this is called with the returned value, which becomes the response."""
    sealed: bool = False
    """It has returned from one of several places, so a closure that outlives it cannot read its variables."""


class TypingContext(Emitter):
    """One pass over a body. `Translator` adds calls and joins, which need the packages above this one."""

    state: Linearity
    other_ways: Mapping[type[ast.AST], str] = {}
    """The help for an unsupported expression, where it differs from a kernel's."""

    def __init__(self, span: Span, memory: Inferred, block: Dim3, warp_size: int, *, trusted: bool = False) -> None:
        super().__init__(span, trusted=trusted)
        self.memory = memory
        self.block = block
        self.constant_grid: Sequence[int | None] = (None, None, None)
        """The blocks along each axis, where that is a constant."""
        self.warp_size = warp_size
        self.frames: list[CallFrame] = []
        self.node: ast.AST | None = None
        self.unrolled: tuple[int, ...] = ()
        """Which iteration each enclosing loop over a tuple is at. Such loops are unrolled."""
        self.state = Linearity()
        self.open_outside: list[tuple[Split, ...]] = []
        """For each enclosing region, the splits that were open when it was entered."""
        self.errors: list[Diagnostic] = []
        self.outdated = False
        """This pass relied on something that it has since learnt to be false, so another pass is needed."""
        self.misled = False
        """This pass computed a variable as an i64 before it learnt its true, narrower type.

        Other variables may have become i64 only through that one, so no i64 is recorded for the rest of the pass.
        """
        self.python_float = f64
        """The type in which Python floats are computed."""
        self.rounds_python_floats = self.has_operators = False
        """Most kernels need neither of the passes that these call for, and are spared importing them."""
        self.requires: tuple[Constraint, ...] = ()
        self.polys: dict[Value, Poly] = {}
        self.allocated: dict[Buffer, None] = {}
        self.viewed: dict[Buffer, Buffer] = {}
        """The real buffer behind each that stands for a `view`."""
        self.watchers: list[Callable[[n.Op], bool]] = []
        """Each is shown the operations other than arithmetic that are emitted, until it answers False."""
        self.loops: tuple[object, ...] = ()
        """The `for` and `while` loops around this code, outermost first."""
        self.aliased: set[str] = set()
        """The names of the arrays that may be the same memory as another."""
        # `types/small` tells what these hold.
        self.storages: dict[Hashable, list[Any]] = {}
        self.copies_of: dict[Buffer, dict[Any, None]] = {}
        self.meeting: Any = None
        self.register_indices: set[Operand] = set()
        """The operands from which an index of a small array is computed."""
        self.work_if_unrolled = 0
        """What `work` would gain if the loops over those indices were unrolled."""

    @property
    def frame(self) -> CallFrame:
        return self.frames[-1]

    @property
    def variables(self) -> dict[str, FrontValue]:
        return self.frame.variables

    @variables.setter
    def variables(self, variables: dict[str, FrontValue]) -> None:
        self.frame.variables = variables

    def add(self, op: n.Op) -> None:
        super().add(op)
        if self.watchers and not isinstance(op, n.Prim):
            self.watchers = [watcher for watcher in self.watchers if watcher(op)]

    def may_change(self, buffer: Buffer) -> bool:
        return buffer.writable or buffer.name in self.aliased

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        return self.viewed.get(a, a) is self.viewed.get(b, b) or {a.name, b.name} <= self.aliased

    def live_after(self, statement: ast.stmt) -> IsLive:
        return partial(self.frame.names.read_after, node=statement)

    @abstractmethod
    def call(
        self, callee: FrontValue, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue] | None = None
    ) -> FrontValue: ...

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
    def nested(self) -> Iterator[OpenRegion]:
        with self.overriding(open_outside=[*self.open_outside, self.state.open]), super().nested() as region:
            yield region

    def finish(self) -> n.Region:
        """The code of the outermost region, which has ended."""
        if not self.rounds_python_floats:
            return self.region.finish()
        from lanewise.frontend.roundings import narrow_roundings

        return narrow_roundings(self.region.finish())

    def wants_constant(self, index: Operand) -> None:
        """Notes that registers are chosen by `index`, which is free if the loops that it depends on are unrolled."""
        pending, found = [index], set[Operand]()
        while pending:
            if isinstance(operand := pending.pop(), Value) and operand not in found:
                found.add(operand)
                sources = self.prims[operand].args if operand in self.prims else self.loop_bounds.get(operand)
                if sources and operand in self.prims and self.prims[operand].op == "select":
                    # A slice's length is chosen by its bounds check, which unrolling decides too.
                    sources = sources if sources[0] in self.prims else sources[1:]
                if sources is None:
                    return
                pending += sources
        self.register_indices |= found

    def report(self, refusal: Refusal) -> None:
        found = refusal.diagnostic
        # A fault in a helper is reported once, through the first call that meets it.
        if found is not None and all(_fault(found) != _fault(earlier) for earlier in self.errors):
            self.errors.append(found)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Reports a `Refusal` from within the `with`, and goes on after it."""
        try:
            yield
        except Refusal as refusal:
            self.report(refusal)

    # Array functions extend the language by overriding these. A result of None means that a kernel's rules apply.

    def item_own(self, owner: FrontValue, index: FrontValue) -> FrontValue | None:
        return None

    def conform_own(self, value: FrontValue, wanted: ParameterType, what: str, where: Span | None) -> FrontValue | None:
        return None

    def list_of(self, items: Sequence[FrontValue]) -> FrontValue | None:
        return None

    def binding_parts(self, given: Sequence[tuple[Parameter, FrontValue]]) -> Sequence[tuple[Parameter, FrontValue]]:
        return given

    def field_own(self, array: FrontValue, rank: int) -> FrontValue | None:
        """A record's array as the value that code sees."""
        return None

    def whole_field(self, array: FrontValue, wanted: ParameterType, what: str) -> FrontValue | None:
        """`array` as the field of a new record, if it is to stay a whole array there."""
        return None

    def joinable_own(self, record: RecordValue) -> RecordValue | None:
        """A record that has arrays, in the form in which it passes out of a branch or a loop."""
        return None

    def refuse_chosen_function(self, values: Sequence[FrontValue]) -> None:
        pass

    def assume(self, required: Constraint) -> None:
        """Is told each requirement of a called function, once that has been checked."""

    def demand_unshared(self, name: str, old: FrontValue) -> None:
        """Is told of `name += ...`, which NumPy would do in place."""

    def demand_changeable(self, name: str, old: FrontValue, pending: Sequence[FrontValue]) -> None:
        """Is told of `name[...] = ...` on a whole array. The statement has yet to assign the values in `pending`."""

    def with_item(self, owner: FrontValue, name: str, index: FrontValue, value: FrontValue) -> FrontValue:
        """A whole array as `owner[index] = value` leaves it."""
        raise NotImplementedError


def _fault(diagnostic: Diagnostic) -> tuple[object, ...]:
    return diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.message
