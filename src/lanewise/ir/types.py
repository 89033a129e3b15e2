"""The types of data. IR values are always scalars: the frontend takes tuples and records apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np

from lanewise.logic.poly import Poly

_Index = TypeVar("_Index")
_Element = TypeVar("_Element", bound="Element")
Path: TypeAlias = tuple[str, ...]
"""The names that lead from a record to one of its fields, at any depth."""


class Annotation:
    """An object that stands in annotations as a class does, so that `f32 | None` can be written."""

    __slots__ = ()

    def __or__(self, other: object) -> Any:
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Scalar(Annotation):
    """One instance for each type, also after unpickling, so `is` compares them."""

    name: str
    kind: Literal["boolean", "signed", "unsigned", "float", "array"]
    bits: int
    """In memory. A boolean is one byte, and any byte but 0 is true."""

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def alignment(self) -> int:
        return self.size

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def computed(self) -> Scalar:
        """The type in which arithmetic happens: the 8- and 16-bit types are only for storage."""
        if self.bits >= 32 or self is boolean:
            return self
        return f32 if self.is_float else i32

    @property
    def unsigned(self) -> Scalar:
        """The unsigned type of the same size."""
        return SCALARS[f"u{self.bits}"]

    @property
    def lowest(self) -> int:
        """Of an integer or boolean type, like `highest`."""
        return -(1 << (self.bits - 1)) if self.is_signed else 0

    @property
    def highest(self) -> int:
        return 1 if self is boolean else (1 << (self.bits - self.is_signed)) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self)

    @property
    def struct_code(self) -> str:
        """For `struct`, which packs ml_dtypes' floats as their bits. NumPy's code for 64 bits is that of a C `long`."""
        return {"i64": "q", "u64": "Q"}.get(self.name) or (self.unsigned if self in ML_DTYPES else self).dtype.char

    def __call__(self, value: Any) -> Any:
        """Outside compiled code, `f32(x)` is NumPy's scalar of that type."""
        return self.dtype.type(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


boolean = Scalar("boolean", "boolean", 8)
i8, i16, i32, i64 = (Scalar(f"i{bits}", "signed", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (Scalar(f"u{bits}", "unsigned", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (Scalar(f"f{bits}", "float", bits) for bits in (16, 32, 64))
bf16 = Scalar("bf16", "float", 16)
f8e4m3, f8e5m2 = Scalar("f8e4m3", "float", 8), Scalar("f8e5m2", "float", 8)
ML_DTYPES = {bf16: "bfloat16", f8e4m3: "float8_e4m3fn", f8e5m2: "float8_e5m2"}
"""The types that NumPy lacks, with the names that ml_dtypes and PyTorch have for them."""
SCALARS = {each.name: each for each in (boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64, *ML_DTYPES)}


@cache
def _dtype(scalar: Scalar) -> np.dtype[Any]:
    if scalar in ML_DTYPES:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, ML_DTYPES[scalar]))
    else:
        dtype = np.dtype("?" if scalar is boolean else f"{scalar.name[0]}{scalar.size}")
    return dtype


def scalar_of(dtype: np.dtype[Any]) -> Scalar | None:
    return next((scalar for scalar in SCALARS.values() if scalar.dtype == dtype), None)


@dataclass(frozen=True, repr=False)
class FixedArray:
    """The type of a record's field that is an array of constant size, in C order."""

    element: Scalar | Record
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype((self.element.dtype, self.shape))

    @property
    def row(self) -> Member:
        return FixedArray(self.element, self.shape[1:]) if self.shape[1:] else self.element

    def __repr__(self) -> str:
        return f"Array[{', '.join(map(str, (self.element, *self.shape)))}]"


@dataclass(frozen=True, repr=False)
class Record:
    """Named fields in C layout."""

    name: str
    fields: tuple[tuple[str, Member], ...]
    bounds: tuple[tuple[Path, Poly], ...] = field(default=(), compare=False, kw_only=True)
    """The `n` of each `lw.Index[n]` in it, as an annotation names it. The types of values and buffers have none."""
    least_alignment: int = field(default=1, kw_only=True)
    """As C's `alignas`. It divides the size."""
    struct: Any = field(default=None, compare=False, kw_only=True)
    """The class that declares it, which has its methods. A pickle leaves it out."""

    @cached_property
    def layout(self) -> np.dtype[Any]:
        """A structured dtype, which gives each field's offset."""
        return np.dtype([(name, field.dtype) for name, field in self.fields], align=True)

    @cached_property
    def scalar_fields(self) -> tuple[Field, ...]:
        offsets = self.layout.fields
        assert offsets is not None
        found = []
        for name, member in self.fields:
            element, shape = element_and_shape(member)
            axes = [InnerAxis(size, element.size * math.prod(shape[k + 1 :]), 1) for k, size in enumerate(shape)]
            for inner in fields_of(element):
                deeper = (axis._replace(depth=axis.depth + 1) for axis in inner.axes)
                found.append(Field((name, *inner.path), inner.type, offsets[name][1] + inner.offset, (*axes, *deeper)))
        return tuple(found)

    @cached_property
    def has_arrays(self) -> bool:
        return any(field.axes for field in self.scalar_fields)

    def with_bounds(self, change: Callable[[Poly], Poly]) -> Record:
        bounds = tuple((path, change(bound)) for path, bound in self.bounds)
        return replace(self, bounds=bounds) if bounds else self

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def alignment(self) -> int:
        return max(self.dtype.alignment, self.least_alignment)

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("struct", "layout", "scalar_fields")}


@dataclass(frozen=True, repr=False)
class Complex(Record, Annotation):
    """NumPy's complex types. Below the front end, each is just a record of two floats."""

    @property
    def part(self) -> Scalar:
        return self.scalar_fields[0].type

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"c{2 * self.part.size}")

    def __call__(self, value: Any) -> Any:
        """Outside compiled code, `c64(z)` is NumPy's scalar of that type."""
        return self.dtype.type(value)

    def __reduce__(self) -> str:
        return self.name


c64, c128 = (Complex(f"c{2 * part.bits}", (("real", part), ("imag", part))) for part in (f32, f64))


def number_type_of(dtype: np.dtype[Any]) -> Scalar | Complex | None:
    return next((each for each in (c64, c128) if each.dtype == dtype), None) or scalar_of(dtype)


@dataclass(frozen=True, repr=False)
class TupleType:
    items: tuple[DataType, ...]

    def __repr__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"


Element: TypeAlias = Scalar | Record
Member: TypeAlias = Scalar | Record | FixedArray
DataType: TypeAlias = Scalar | Record | TupleType


class InnerAxis(NamedTuple):
    """An axis of an array within a record."""

    extent: int
    stride: int
    """In bytes."""
    depth: int
    """How many names of the field's path come before its index."""


class Field(NamedTuple):
    """One scalar of an array element, or with `axes` one array of them. `path` is empty where the element is that."""

    path: Path
    type: Scalar
    offset: int
    """In bytes."""
    axes: tuple[InnerAxis, ...] = ()

    def offset_of(self, position: Sequence[int]) -> int:
        return self.offset + sum(index * axis.stride for index, axis in zip(position, self.axes, strict=True))

    def spelt(self, indices: Sequence[_Index]) -> list[str | _Index]:
        """The pieces of `[i, j].name[k]`, where `indices` are those of the array and then those of `axes`."""
        depths = [*[0] * (len(indices) - len(self.axes)), *(axis.depth for axis in self.axes)]
        pieces: list[str | _Index] = []
        for depth, name in enumerate(("", *self.path)):
            own = [index for index, at in zip(indices, depths, strict=True) if at == depth]
            pieces += [f".{name}"] * bool(name)
            if own or not depth:
                pieces += ["[", *[piece for index in own for piece in (", ", index)][1:], "]"]
        return pieces

    def text(self, indices: Sequence[object]) -> str:
        return "".join(map(str, self.spelt(indices)))


def element_and_shape(member: Member) -> tuple[Element, tuple[int, ...]]:
    return (member.element, member.shape) if isinstance(member, FixedArray) else (member, ())


def unbounded(element: _Element) -> _Element:
    return replace(element, bounds=()) if isinstance(element, Record) and element.bounds else element


def bounds_of(element: object) -> tuple[tuple[Path, Poly], ...]:
    return element.bounds if isinstance(element, Record) else ()


def fields_of(element: Element) -> tuple[Field, ...]:
    return (Field((), element, 0),) if isinstance(element, Scalar) else element.scalar_fields


def field_at(element: Element, path: Path) -> Field:
    return next(field for field in fields_of(element) if field.path == path)


def positions_in(member: Member) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """For each scalar, in the order of memory: the path of its field, and its indices along that field's axes."""
    if isinstance(member, Scalar):
        yield (), ()
    elif isinstance(member, FixedArray):
        inner = list(positions_in(member.element))
        yield from ((path, (*index, *rest)) for index in np.ndindex(member.shape) for path, rest in inner)
    else:
        yield from (((name, *path), at) for name, inner in member.fields for path, at in positions_in(inner))


def scalars_of(element: Element) -> list[tuple[Field, tuple[int, ...]]]:
    """Each scalar of an element, in the order of memory, as a field and the indices along its axes."""
    fields = {field.path: field for field in fields_of(element)}
    return [(fields[path], position) for path, position in positions_in(element)]


def leaves_of(data: DataType) -> Iterator[Scalar]:
    """The scalars that a value of this type is taken apart into, depth first."""
    if isinstance(data, TupleType):
        return (leaf for item in data.items for leaf in leaves_of(item))
    return (field.type for field, _ in scalars_of(data))
