"""The compile-time values of Python expressions. Only the operands within them reach the IR."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n
from lanewise.ir.types import Element, Record, Scalar, boolean, c64, c128, f32
from lanewise.ir.values import TRUE, Constant, Operand
from lanewise.logic.poly import Poly

if TYPE_CHECKING:
    from lanewise.frontend.python.core.context import TypingContext


class FrontValue:
    """The value of an expression. A subclass supports attributes, calls or indexing by overriding these methods."""

    description: ClassVar[str]

    def describe(self) -> str:
        """For messages, with its article: "an f32", "a tuple". If that is fixed, a subclass gives `description`."""
        return self.description

    @property
    def parts(self) -> tuple[FrontValue, ...]:
        """The items of a tuple, or the fields of a record."""
        return ()

    def with_parts(self, parts: Iterable[FrontValue]) -> FrontValue:
        return self

    @property
    def holds_arrays(self) -> bool:
        """Whether it is a `WholeArray`, or has one among its parts."""
        return isinstance(self, WholeArray) or any(part.holds_arrays for part in self.parts)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        raise cx.refuse("unsupported", f"{self.describe()} has no `{name}` in compiled code")

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        raise cx.refuse("type-mismatch", f"{self.describe()} cannot be called")

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        raise cx.refuse("type-mismatch", f"{self.describe()} cannot be indexed")

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        raise cx.refuse("type-mismatch", f"{self.describe()} has no elements that can be assigned")

    def truth(self, cx: TypingContext) -> Operand:
        raise cx.refuse("type-mismatch", f"{self.describe()} is neither true nor false")

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
        """The result of the intrinsic `op`, of which this is an operand. None if it has no such meaning."""
        return None


def with_article(name: object) -> str:
    return f"{'an' if str(name)[0] in 'aefioAEIO' else 'a'} {name}"


@dataclass(frozen=True, eq=False, repr=False)
class Literal(FrontValue):
    """A Python number, which takes the type of what it meets."""

    value: int | float

    is_typed = is_boolean = False

    @property
    def is_float(self) -> bool:
        return isinstance(self.value, float)

    @property
    def known_range(self) -> tuple[int, int] | None:
        return (self.value, self.value) if isinstance(self.value, int) else None

    @property
    def is_natural(self) -> bool:
        return not self.is_float and self.value >= 0

    def describe(self) -> str:
        return f"the number {self.value}" if abs(self.value) < 1e40 else "this number"


@dataclass(frozen=True, eq=False, repr=False)
class Number(FrontValue):
    operand: Operand
    natural: bool = False
    """A size, a thread index or the like: never negative, so it may meet an unsigned type."""
    within: tuple[int, int] | None = None
    """A range that it is known to lie in. It narrows without a conversion to a type that holds the range."""
    adapts: bool = False
    """It has no written type, and takes the type of what it meets, as a literal does.

    That is a Python float, such as `i / n`, or an integer made of literals and booleans, such as `1 if c else 0`.
    """
    index_bound: Poly | None = None
    """The `n` of an `lw.Index[n]`. It is in `[0, n)` wherever `valid` is true."""
    valid: Operand = TRUE
    narrows: bool = False
    """It is computed from booleans or from a sum of 32-bit integers, so it is an i64 only for safety's sake.

    It goes into a narrower integer with no conversion, after a run-time check that it fits.
    """

    @property
    def type(self) -> Scalar:
        return self.operand.type

    @property
    def is_typed(self) -> bool:
        return not self.adapts

    @property
    def is_boolean(self) -> bool:
        return self.type is boolean

    @property
    def is_float(self) -> bool:
        return self.type.is_float

    @property
    def known_range(self) -> tuple[int, int] | None:
        if isinstance(self.operand, Constant) and isinstance(known := self.operand.value, int):
            return known, known
        return (0, 1) if self.is_boolean else self.within

    @property
    def is_natural(self) -> bool:
        return self.natural or ((known := self.known_range) is not None and known[0] >= 0)

    def describe(self) -> str:
        if self.adapts:
            return "a float" if self.type.is_float else "an integer"
        return with_article(self.type)


Numeric: TypeAlias = Literal | Number


@dataclass(frozen=True, eq=False, repr=False)
class Tuple(FrontValue):
    items: tuple[FrontValue, ...]
    names: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the items, if this is a captured `NamedTuple`."""

    def describe(self) -> str:
        return f"a tuple of {len(self.items)}"

    @property
    def parts(self) -> tuple[FrontValue, ...]:
        return self.items

    def with_parts(self, parts: Iterable[FrontValue]) -> Tuple:
        return Tuple(tuple(parts))

    @cached_property
    def weight(self) -> int:
        """How many values it holds, at any depth."""
        return sum(1 + item.weight if isinstance(item, Tuple) else 1 for item in self.items)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        return self.items[self.names.index(name)] if name in self.names else super().attribute(cx, name)


@dataclass(frozen=True, eq=False, repr=False)
class RecordValue(FrontValue):
    record: Record
    fields: Mapping[str, FrontValue]

    def describe(self) -> str:
        return with_article(self.record)

    @property
    def parts(self) -> tuple[FrontValue, ...]:
        return tuple(self.fields.values())

    def with_parts(self, parts: Iterable[FrontValue]) -> RecordValue:
        return RecordValue(self.record, dict(zip(self.fields, parts, strict=True)))


class ComplexValue(RecordValue):
    """A complex number. Its parts have one float type, or are both Python floats, and its own type follows theirs."""

    @staticmethod
    def of(real: FrontValue, imag: FrontValue) -> ComplexValue:
        is_single = any(isinstance(part, Number) and part.type is f32 for part in (real, imag))
        return ComplexValue(c64 if is_single else c128, {"real": real, "imag": imag})

    @property
    def adapts(self) -> bool:
        """Whether it is a Python complex number, which takes the type of what it meets."""
        return not any(isinstance(part, Number) and part.is_typed for part in self.parts)

    def describe(self) -> str:
        return "a complex number" if self.adapts else super().describe()

    def with_parts(self, parts: Iterable[FrontValue]) -> ComplexValue:
        return ComplexValue.of(*parts)


def have_same_parts(a: FrontValue, b: FrontValue) -> bool:
    """Whether they are tuples of one length, records of one type, or complex numbers."""
    if isinstance(a, RecordValue) and isinstance(b, RecordValue):
        return a.record == b.record or (isinstance(a, ComplexValue) and isinstance(b, ComplexValue))
    return isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items)


@dataclass(frozen=True, eq=False, repr=False)
class StringValue(FrontValue):
    """A string or an f-string."""

    message: n.Message

    description = "a string"


@dataclass(frozen=True, eq=False, repr=False)
class Slice(FrontValue):
    start: FrontValue | None
    stop: FrontValue | None
    step: FrontValue | None

    description = "a slice"


@dataclass(frozen=True, eq=False, repr=False)
class Range(FrontValue):
    start: Number | Literal
    stop: Number | Literal
    step: Number | Literal

    description = "a range"


@dataclass(frozen=True)
class Static(FrontValue):
    """A Python object that is known at compile time: a module, a type, a function or None."""

    object: Any

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Static) and other.object is self.object

    def __hash__(self) -> int:
        return id(self.object)

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        help = "if this is an optional parameter, use it under `if ... is not None:`" if self.object is None else ""
        raise cx.refuse("type-mismatch", f"{self.describe()} cannot be indexed", help)

    def describe(self) -> str:
        if self.object is None or isinstance(self.object, Scalar) or type(self.object).__name__ == "Stub":
            return f"`{self.object}`"
        name = str(self.object) if isinstance(self.object, Enum) else getattr(self.object, "__name__", None)
        return f"`{name}`" if isinstance(name, str) else f"a Python `{type(self.object).__name__}`"


NONE = Static(None)


class WholeArray(FrontValue):
    """An array of an array function. It is an immutable value, with its own rules for joins and annotations."""

    length: Operand

    @property
    def shape(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    @property
    def element(self) -> Element | None:
        """The element type. None for tuples, and for numbers that have no written type."""
        raise NotImplementedError

    @property
    def innermost(self) -> FrontValue:
        """An example of an element, or of an element of a row."""
        raise NotImplementedError

    def join_type(self, cx: TypingContext, values: Sequence[FrontValue]) -> JoinedArray:
        raise NotImplementedError


class JoinType(ABC):
    """The type that values share where their paths meet. `types/join_types.py` has those of a kernel's values."""

    leaf_count: int
    is_in_place = True
    """Whether taking the leaves of what `rebuild` gave emits nothing."""

    @abstractmethod
    def leaves(self, cx: TypingContext, value: FrontValue, /) -> list[Operand]:
        """The scalars of `value`, converted to this type."""

    @abstractmethod
    def rebuild(self, operands: Iterator[Operand]) -> FrontValue: ...


class JoinedArray(JoinType):
    """The common type of `WholeArray`s."""

    @abstractmethod
    def loosened(self, learnt: dict[object, Any]) -> JoinedArray:
        """The type at the start of a loop's iteration, given what earlier passes have put in `learnt`."""

    @abstractmethod
    def learn(self, needed: object) -> bool:
        """Notes what the type that an iteration ends with needs beyond this one. Tells whether that is anything."""


class FunctionValue(FrontValue):
    """A function that holds no operands itself, so it can leave any region."""


@dataclass(frozen=True, eq=False, repr=False)
class Unusable(FrontValue):
    """What a variable holds where reading it is an error. With no message, that error has been reported already."""

    code: str = ""
    message: str = ""
    help: str = ""
    notes: tuple[Note, ...] = ()

    description = "a refused value"


POISON = Unusable()
