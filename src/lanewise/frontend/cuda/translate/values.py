"""What C++ expressions give: numbers, pointers, the contents of structs, and places."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.translate.tree import CType, Member, Node
from lanewise.ir.types import Scalar, i32
from lanewise.ir.values import Constant, Operand

Space: TypeAlias = Literal["register", "local", "shared", "global", "function"]


@dataclass(eq=False)
class Storage:
    """A whole object that a pointer can point into. It keeps what one attempt at translating learns, for the next."""

    number: int
    name: str
    space: Space
    type: CType
    """What it was declared as, or for a pointer parameter what that points to."""
    size: int | None
    """In bytes. None if it is not known when compiling."""
    node: Node
    span: Span | None = None
    unit: Scalar | None = None
    """The element type of its buffer, which is the narrowest type with which it is accessed."""
    has_atomics: bool = False
    atomic_size: int = 0
    """The bytes of its widest atomic, when running."""
    is_writable: bool = True
    is_written: bool = False
    is_argument: bool = False
    """It holds a parameter of the kernel, or a pointer parameter points to it."""
    is_opaque: bool = False
    is_constant: bool = False
    initial: Contents | None = None
    text: str | None = None
    """Of a string literal."""
    pointees: dict[Storage, None] = field(default_factory=dict)
    """What the pointers that are stored in its buffer point to."""

    @property
    def key(self) -> str:
        """Its name among the builder's variables, while it is in registers."""
        return str(self.number)


@dataclass(frozen=True, slots=True)
class Pointer:
    """Points into one of `targets`, at `offset` bytes plus the sum of `terms`."""

    targets: tuple[Storage, ...]
    which: Operand
    """The number of the target, or 0 for null."""
    offset: int = 0
    terms: tuple[tuple[int, Operand], ...] = ()
    """Each is a number of bytes, and the i64 by which it is multiplied."""
    may_be_null: bool = False

    @staticmethod
    def to(storage: Storage) -> Pointer:
        return Pointer((storage,), Constant(i32, storage.number))

    def moved(self, by: int) -> Pointer:
        return replace(self, offset=self.offset + by) if by else self


NULL = Pointer((), Constant(i32, 0), may_be_null=True)
Cell: TypeAlias = Operand | Pointer


@dataclass(frozen=True, slots=True, eq=False)
class Contents:
    """The bytes of an object, as cells that do not overlap, each by its offset. Other bytes read as zero."""

    cells: Mapping[int, Cell]


EMPTY = Contents({})
Rvalue: TypeAlias = Cell | Contents | None


@dataclass(frozen=True, slots=True)
class Lvalue:
    pointer: Pointer
    type: CType
    is_volatile: bool = False
    bit_field: Member | None = None
    known: Rvalue = None
    """What an assignment has just stored here. Its value is not loaded again."""


Result: TypeAlias = Rvalue | Lvalue


def size_of(cell: Cell) -> int:
    return 8 if isinstance(cell, Pointer) else cell.type.size
