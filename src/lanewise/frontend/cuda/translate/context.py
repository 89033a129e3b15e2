"""The state of one attempt at translating a kernel, and what one attempt teaches the next."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from clang.cindex import Cursor

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.translate.arithmetic import Arithmetic
from lanewise.frontend.cuda.translate.interface import Launch, Unsupported
from lanewise.frontend.cuda.translate.tree import CType, Member, Node, RecordLayout
from lanewise.frontend.cuda.translate.values import Lvalue, Pointer, Result, Rvalue, Space, Storage
from lanewise.ir.structured import JumpTarget
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import Buffer, Constant, Operand, Value

SpanOf: TypeAlias = Callable[[Cursor, Span | None], Span]
Target: TypeAlias = JumpTarget[Result]


@dataclass(frozen=True)
class PointerShape:
    """What stays the same about a pointer that a loop changes. It moves in steps of `stride` bytes from `offset`."""

    targets: tuple[Storage, ...]
    stride: int
    offset: int
    may_be_null: bool


@dataclass
class Knowledge:
    """It only grows, so the attempts come to an end."""

    storages: dict[Hashable, Storage] = field(default_factory=dict)
    paths: dict[tuple[int, Node, Node], int] = field(default_factory=dict)
    """Numbers each chain of calls."""
    carried: dict[tuple[int, Node], dict[tuple[Storage, int, Scalar | None], PointerShape | None]] = field(
        default_factory=dict
    )
    """For each loop, the cells that it changes. A pointer has no scalar type, but a shape."""
    captures: dict[RecordLayout, dict[Node | None, Member]] = field(default_factory=dict)
    """For each lambda, the member that holds each variable, or `this` for None."""
    in_library: dict[Node, bool] = field(default_factory=dict)
    clauses: dict[Node, list[Node | None]] = field(default_factory=dict)
    by_key: dict[str, Storage] = field(default_factory=dict)
    shared_addresses: dict[Storage, int] = field(default_factory=dict)
    """Where each object starts whose 32-bit address in shared memory has been taken."""


@dataclass
class Frame:
    """One inlined call."""

    function: Node
    path: int = 0
    depth: int = 0
    caller: Span | None = None
    is_library: bool = False
    """The function is in lanewise's headers, so its operations get the span of the user's call."""
    this: Lvalue | None = None
    entry: str = ""
    """The function of those headers that the user called."""
    names: dict[Node, Lvalue] = field(default_factory=dict)
    returns: Target | None = None
    breaks: Target | None = None
    continues: Target | None = None
    labels: dict[str, Target] = field(default_factory=dict)


class Context(Arithmetic):
    nothing = None

    def __init__(self, kernel: Node, launch: Launch, span_of: SpanOf, knowledge: Knowledge) -> None:
        self.launch, self.span_of, self.knowledge = launch, span_of, knowledge
        self.frame, self.node = Frame(kernel), kernel
        self._spans: dict[tuple[int, Node], Span] = {}
        super().__init__(self.span, launch.running)
        self.variables = {}
        self.is_outdated = False
        """Code that was already made rests on a guess that has since proved wrong."""
        self.buffers: dict[Storage, Buffer] = {}
        self.sizes: dict[str, Value] = {}
        self.scalars: list[Value] = []
        self.block_dim: list[Operand] = []
        self.null_flags: dict[Storage, Value] = {}
        self.pointer_loads: dict[Storage, int] = {}
        """For each buffer from which a pointer was loaded, how many pointees it was then known to have."""
        self.members: set[Operand] = set()
        """The loads that are part of copying a struct. They count as reads only where their values are used."""
        self.taken_as_unwritten: set[Storage] = set()
        self.volatile: set[Span] = set()
        self.axes: set[int] = set()
        self.thread_axes: set[int] = set()
        self.coordinates: dict[tuple[str, int], Operand] = {}
        self.open_targets: list[Target] = []

    @property
    def span(self) -> Span:
        """That of `node`. Most nodes make no operation, so it is only worked out on demand."""
        frame = self.frame
        if frame.is_library and frame.caller is not None:
            return frame.caller
        if (span := self._spans.get((frame.path, self.node))) is None:
            span = self._spans[frame.path, self.node] = self.span_of(self.node.cursor, frame.caller)
        return span

    @span.setter
    def span(self, _: Span) -> None:
        pass

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        # After an exception, `node` is left where it happened.
        outer, self.node = self.node, node
        yield
        self.node = outer

    @abstractmethod
    def evaluate(self, node: Node, as_place: bool = False) -> Result:
        """An lvalue is not loaded, but without `as_place` a conditional expression loads its own."""

    @abstractmethod
    def value(self, node: Node) -> Rvalue: ...

    @abstractmethod
    def place(self, node: Node) -> Lvalue:
        """A value that has no place gets a temporary one."""

    @abstractmethod
    def execute(self, node: Node) -> None: ...

    @abstractmethod
    def initialize(self, place: Lvalue, node: Node) -> None: ...

    def number(self, node: Node) -> Operand:
        found = self.value(node)
        if not isinstance(found, Value | Constant):
            raise Unsupported(f"a value of type `{node.type}`")
        return found

    def pointer(self, node: Node) -> Pointer:
        found = self.value(node)
        if not isinstance(found, Pointer):
            raise Unsupported(f"a value of type `{node.type}`")
        return found

    def condition(self, node: Node) -> Operand:
        return self.convert(self.number(node), boolean)

    def storage(self, key: Hashable, name: str, space: Space, declared: CType, size: int | None) -> Storage:
        """The same one in each attempt."""
        known = self.knowledge
        if (storage := known.storages.get(key)) is None:
            storage = known.storages[key] = Storage(len(known.storages) + 1, name, space, declared, size, self.node)
            known.by_key[storage.key] = storage
        if storage.span is None and storage.space != "register":
            storage.span = self.span
        return storage

    def labelled(self, name: str, body: Callable[[Target], None], keeps_all: bool = False) -> Result:
        """A scope, after which only the variables from before it are left, unless it `keeps_all`."""

        def tracked(end: Target) -> None:
            self.open_targets.append(end)
            body(end)
            self.open_targets.pop()

        before = set(self.variables)
        result = self.scope(name, tracked, lambda key: keeps_all or key in before)
        if not keeps_all:
            self.forget_all_but(before)
        return result

    def forget_all_but(self, kept: set[str]) -> None:
        if not kept.issuperset(self.variables):
            self.variables = {key: held for key, held in self.variables.items() if key in kept}
