"""What operations read and define: SSA values, constants, memory and groups of threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir.declared import Declared
from lanewise.ir.types import Element, Field, Path, Scalar, boolean
from lanewise.logic.poly import Poly


@dataclass(eq=False, slots=True)
class Value:
    """A scalar that each thread has. Defined once, compared by identity, and visible only within its region."""

    type: Scalar
    name: str = ""
    """The user's name for it, if any: a hint, neither unique nor a valid identifier in other languages."""


@dataclass(frozen=True, eq=False, slots=True)
class Constant:
    """`value` is exactly representable in `type`. Equality is by bits, so NaN equals NaN and -0.0 is not 0.0."""

    type: Scalar
    value: int | float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.type is other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash((self.type, repr(self.value)))


Operand: TypeAlias = Value | Constant
TRUE = Constant(boolean, True)
FALSE = Constant(boolean, False)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class ArrayType(Scalar):
    """The type of a whole array in `ir/arrays/nodes.py`. It stands where a scalar type does, so regions can pass it.

    Types are equal if their elements and ranks are. That sizes agree is proved while typing.
    """

    element: Element
    shape: tuple[Operand, ...]

    @staticmethod
    def of(element: Element, shape: Sequence[Operand]) -> ArrayType:
        return ArrayType(f"{element}{'[]' * len(shape)}", "array", 64, element, tuple(shape))

    @property
    def row(self) -> ArrayType:
        return ArrayType.of(self.element, self.shape[1:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayType) and (self.element, len(self.shape)) == (other.element, len(other.shape))

    def __hash__(self) -> int:
        return hash(self.name)


def constant(scalar: Scalar, value: int | float) -> Constant:
    """`value` as `scalar`: floats round, and integers wrap."""
    if scalar.is_float:
        return Constant(scalar, float(scalar.dtype.type(value)))
    if scalar is boolean:
        return Constant(boolean, bool(value))
    return Constant(scalar, (int(value) - scalar.lowest) % (1 << scalar.bits) + scalar.lowest)


def bits_of(number: Constant) -> int:
    return int(number.type.dtype.type(number.value).view(number.type.unsigned.dtype))


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A whole array. Rows and slices do not exist in the IR: the frontend folds them into each access's indices.

    Shared and local buffers have constant shapes and are dense, in row-major order. A global buffer's strides come
    with the launch, may be zero or negative, and count units of `element.alignment` bytes: elements, for scalars.
    """

    name: str
    space: Literal["global", "shared", "local"]
    element: Element
    shape: tuple[Poly, ...]
    writable: bool
    span: Span
    index_bound: Poly | None = None
    """For an array of `lw.Index[n]`: every element is in `[0, n)`, which the caller has validated."""
    field_bounds: tuple[tuple[Path, Poly], ...] = ()
    """The same for the fields of records. Those of a writable buffer are checked at each access instead."""
    declared: Buffer | None = None
    """The buffer as the signature has it, if `view` has made the kernel access its memory as another type."""
    c_type: Declared | None = None
    """For an object of C++, which has one axis here."""
    is_opaque: bool = False
    """It stands for what the checks know nothing about, such as a texture. `name` is then a phrase."""

    def element_name(self, field: Field, indices: Sequence[int | None]) -> str:
        """As the source would write it. None is an index that is not known."""
        if self.c_type is not None and indices[0] is not None:
            return self.name + self.c_type.path(indices[0] * self.element.size, self.element.size)
        return self.name + field.text(["..." if index is None else index for index in indices])

    @property
    def trusted_bounds(self) -> dict[Path, Poly]:
        """The bound of each field that is known to hold valid indices."""
        return {(): self.index_bound} if self.index_bound else {} if self.writable else dict(self.field_bounds)

    @property
    def constant_shape(self) -> tuple[int, ...]:
        return tuple(extent.evaluate({}) for extent in self.shape)


@dataclass(frozen=True, slots=True)
class Block:
    """All threads of the block."""


@dataclass(frozen=True, slots=True)
class TileGroup:
    """`width` adjacent lanes, a power of two. The whole warp is the tile of `warp_size` lanes."""

    width: int


@dataclass(frozen=True, slots=True)
class Subset:
    """Some lanes of each tile of `width` lanes: one of the two *halves* that `diverge` gives, or `active_lanes()`.

    `members` is a u64 with bit `l` set for lane `l` of the tile. It is the same in all lanes of `parent`. It is a
    constant where the set is known at compile time, and otherwise the result of a `diverge` or an `ActiveLanes`.
    """

    width: int
    members: Operand
    inside: Operand
    """Whether this thread is a member: what `if half:` tests."""
    parent: TileGroup | Subset | None
    """What was split. None for `active_lanes()`."""


@dataclass(frozen=True, slots=True)
class RawMask:
    """The lanes of the warp in a u64 that the user wrote, through `lw.unsafe`. Only the sanitizer checks it."""

    members: Operand


Group: TypeAlias = Block | TileGroup | Subset | RawMask
