"""A definition's signature and the types of its parameters, which both the frontend and argument binding work from."""

from __future__ import annotations

import inspect
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, TypeAlias, TypeVar

from lanewise.diagnostics.span import Span
from lanewise.ir.types import (
    DataType,
    Element,
    Path,
    Record,
    Scalar,
    TupleType,
    bounds_of,
    element_and_shape,
    i64,
)
from lanewise.language.mail import AddressType
from lanewise.language.spellings import LaneSet, Mode
from lanewise.language.struct import Struct, class_of, element_type
from lanewise.logic.poly import Poly


@dataclass(frozen=True)
class ArrayType:
    mode: Mode
    element: Element | TypeVar
    shape: tuple[Poly, ...]
    index_bound: Poly | None = None
    """For elements of type `lw.Index[n]`, which are stored as `element`."""
    is_batched: bool = False
    """Whether the first axis stands for any number of an argument's leading axes."""
    on_device: bool = False
    """Whether an algorithm receives it on the target's device."""

    def __str__(self) -> str:
        element = getattr(self.element, "__name__", self.element)
        shown = (
            element if self.index_bound is None else f"Index[{self.index_bound}{f', {element}' * (element is not i64)}]"
        )
        first = f"batch({self.shape[0]})" if self.is_batched else self.shape[0]
        return f"{self.mode}[{', '.join(map(str, (shown, first, *self.shape[1:])))}]"


@dataclass(frozen=True)
class ZippedType:
    """An array of tuples, stored as one array for each item. The arrays share their first `rank` axes."""

    items: tuple[ArrayType | ZippedType, ...]
    rank: int

    def __str__(self) -> str:
        return f"zip({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class BundleType:
    """A record that holds arrays or functions, with its sizes filled in."""

    struct: type[Struct]
    names: tuple[str, ...]
    items: tuple[ParameterType, ...]

    def __str__(self) -> str:
        return self.struct.__name__


@dataclass(frozen=True)
class IndexType:
    bound: Poly
    scalar: Scalar = i64


@dataclass(frozen=True)
class SizeType:
    """`lw.Size[k]`."""

    size: Poly


@dataclass(frozen=True)
class ConstType:
    value: DataType | TypeVar


@dataclass(frozen=True)
class StaticType:
    """An `lw.Const` of what exists only while compiling: an enum's member, a string, a type or a function."""

    kind: type
    """The class of its values. That of functions is `Callable`."""
    choices: tuple[object, ...] = ()
    """The values that can be listed: an enum's members, or the items of a `Literal`, which allows no others."""
    variable: TypeVar | None = None
    """The `T` of `type[T]`."""


ABSENT = StaticType(NoneType, (None,))
"""The type of an optional parameter where its argument is None."""


@dataclass(frozen=True)
class UniformType:
    value: ParameterType


@dataclass(frozen=True)
class TupleOf:
    """A tuple that holds something other than plain data, such as a `TypeVar` or a handle."""

    items: tuple[ParameterType, ...]


@dataclass(frozen=True)
class GroupType:
    """`lw.Warp[lanes]` or `lw.Tile[width]`. With neither argument, any such group."""

    is_tile: bool
    lanes: LaneSet | None = None
    width: int | None = None


@dataclass(frozen=True)
class MaskType:
    """`lw.LaneMask`."""


@dataclass(frozen=True)
class PositionType:
    """`lw.GridPos`."""


@dataclass(frozen=True)
class AnyType:
    """No annotation, `Any` or `Callable`. The parameter takes its argument's type."""


_ArraysType: TypeAlias = ArrayType | ZippedType | BundleType
_RestrictedType: TypeAlias = IndexType | SizeType | ConstType | StaticType | UniformType
"""A value of which more is known than its type."""
_HandleType: TypeAlias = GroupType | MaskType | PositionType
ParameterType: TypeAlias = DataType | TypeVar | TupleOf | _ArraysType | _RestrictedType | _HandleType | AnyType
NO_DEFAULT: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    type: ParameterType
    span: Span
    default: Any = NO_DEFAULT
    keyword_only: bool = False
    is_optional: bool = False
    """It was written `Type | None`. `type` is that of an argument that is not None."""

    @property
    def is_out(self) -> bool:
        return isinstance(self.type, ArrayType) and self.type.mode == "Out"


@dataclass(frozen=True)
class Signature:
    name: str
    span: Span
    parameters: tuple[Parameter, ...]
    result: ParameterType | None
    """None for `-> None`."""
    optional_result: bool = False
    """It was written `-> Result | None`."""


class BadAnnotation(Exception):
    def __init__(self, message: str, help: str = "", code: str = "type-mismatch") -> None:
        self.message, self.help, self.code = message, help, code


def root_name(name: str) -> str:
    """The name of the written parameter that a flattened one is a part of."""
    return name.partition("[")[0].partition(".")[0]


def with_absent(signature: Signature, absent: Container[str]) -> Signature:
    """The signature of the calls that give None for the parameters in `absent`, and for no other optional one."""
    parameters = (
        replace(each, type=ABSENT if root_name(each.name) in absent else each.type, is_optional=False)
        if each.is_optional
        else each
        for each in signature.parameters
    )
    return replace(signature, parameters=tuple(parameters))


def fields_as_types(record: Record) -> dict[str, ParameterType]:
    """The type of each field, as an annotation would spell it."""
    found: dict[str, ParameterType] = {}
    for name, member in record.fields:
        (element, shape), bounds = element_and_shape(member), {p[1:]: b for p, b in record.bounds if p[0] == name}
        if isinstance(element, Record) and bounds:
            element = replace(element, bounds=tuple(bounds.items()))
        if shape:
            found[name] = ArrayType("Array", element, tuple(map(Poly.of, shape)), bounds.get(()))
        else:
            found[name] = IndexType(bounds[()], element) if isinstance(element, Scalar) and bounds else element
    return found


def by_reference(declared: ParameterType, most_by_value: int = 0) -> ParameterType:
    """Makes a bundle of each record that has arrays and more than `most_by_value` bytes, so that none is copied."""
    match declared:
        case Record() if declared.has_arrays and declared.size > most_by_value:
            fields = fields_as_types(declared)
            return BundleType(class_of(declared), tuple(fields), tuple(map(by_reference, fields.values())))
        case BundleType(items=items):
            return replace(declared, items=tuple(by_reference(item, most_by_value) for item in items))
        case TupleType() | TupleOf():
            parts = tuple(by_reference(item, most_by_value) for item in declared.items)
            return declared if parts == declared.items else TupleOf(parts)
    return declared


def size_names(declared: ParameterType) -> frozenset[str]:
    match declared:
        case ArrayType(element=element, shape=shape, index_bound=bound):
            return size_names(element).union(*(extent.names for extent in (*shape, bound) if extent))
        case Record():
            return frozenset().union(*(bound.names for _, bound in declared.bounds))
        case IndexType(size) | SizeType(size):
            return size.names
        case TupleOf(items) | ZippedType(items) | BundleType(items=items):
            return frozenset().union(*map(size_names, items))
    return frozenset()


def types_within(declared: ParameterType) -> Iterator[ParameterType]:
    """`declared`, and every type that its arrays, tuples and records hold."""
    yield declared
    inner: Iterable[ParameterType] = ()
    match declared:
        case ArrayType(element=only) | ConstType(only) | UniformType(only) | AddressType(message=only):
            inner = (only,)
        case StaticType(variable=TypeVar() as variable):
            inner = (variable,)
        case TupleOf() | TupleType():
            inner = declared.items
        case Record():
            inner = (element_and_shape(field)[0] for _, field in declared.fields)
    for each in inner:
        yield from types_within(each)


def variables_in(declared: ParameterType) -> list[TypeVar]:
    return [each for each in types_within(declared) if isinstance(each, TypeVar)]


def concrete_type(declared: ParameterType, types: Mapping[TypeVar, Element]) -> DataType | None:
    """The concrete type of a parameter that is a scalar, a tuple or a record. None for any other."""
    match declared:
        case TypeVar():
            return types[declared]
        case ConstType(inner) | UniformType(inner):
            return concrete_type(inner, types)
        case TupleOf(items):
            plain = tuple(data for item in items if (data := concrete_type(item, types)) is not None)
            return TupleType(plain) if len(plain) == len(items) else None
    return declared if isinstance(declared, DataType) else None


def passed_type(declared: ParameterType, types: Mapping[TypeVar, Element]) -> DataType | None:
    """As `concrete_type`, but also for an `lw.Size` and an `lw.Index`."""
    if isinstance(declared, SizeType | IndexType):
        return declared.scalar if isinstance(declared, IndexType) else i64
    return concrete_type(declared, types)


def with_sizes(declared: ParameterType, sizes: Mapping[str, Poly]) -> ParameterType:
    match declared:
        case ArrayType(shape=shape, index_bound=bound):
            shape = tuple(extent.substitute(sizes) for extent in shape)
            element: Any = with_sizes(declared.element, sizes)
            return replace(declared, element=element, shape=shape, index_bound=bound and bound.substitute(sizes))
        case Record():
            return declared.with_bounds(lambda bound: bound.substitute(sizes))
        case IndexType(bound, scalar):
            return IndexType(bound.substitute(sizes), scalar)
        case SizeType(size):
            return SizeType(size.substitute(sizes))
        case TupleOf(items) | ZippedType(items) | BundleType(items=items):
            parts: Any = tuple(with_sizes(item, sizes) for item in items)
            return replace(declared, items=parts)
    return declared


def allowed_types(variable: TypeVar) -> list[Scalar | Element]:
    """The types that a constrained `TypeVar` may be. Empty if it may be any."""
    return [element for written in variable.__constraints__ if (element := element_type(written)) is not None]


def binding_dimensions(parameter: Parameter) -> tuple[Poly, ...]:
    """The size expressions whose values can be read from an argument for `parameter`."""
    match parameter.type:
        case ArrayType(shape=shape):
            return shape
        case SizeType(size):
            return (size,)
    return ()


def bound_sizes(signature: Signature) -> frozenset[str]:
    """The sizes that a call's arguments tell."""
    dimensions = [extent for parameter in signature.parameters for extent in binding_dimensions(parameter)]
    return frozenset(name for _, name in solving_order(dict(enumerate(dimensions))))


def solving_order(dimensions: Mapping[Any, Poly], known: frozenset[str] = frozenset()) -> Iterator[tuple[Any, str]]:
    """Gives pairs of a dimension's key and the size name to solve from it, in an order that works.

    Each dimension is linear in its name, and its other names are solved before it. A dimension that is just a name goes
    first, so that division is used only where it has to be.
    """
    solved = set(known)
    ordered = sorted(dimensions.items(), key=lambda item: item[1].name is None)
    while True:
        for key, poly in ordered:
            unknown = poly.names - solved
            if len(unknown) == 1 and poly.linear_in(name := next(iter(unknown))) is not None:
                solved.add(name)
                yield key, name
                break
        else:
            return


def index_fields(declared: ParameterType) -> tuple[tuple[Path, Poly], ...]:
    """The path and the bound of each `lw.Index` in an array's elements that must be validated before a launch."""
    if not isinstance(declared, ArrayType) or declared.mode != "Array":
        return ()
    return (((), declared.index_bound),) if declared.index_bound else bounds_of(declared.element)
