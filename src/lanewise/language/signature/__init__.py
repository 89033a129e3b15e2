"""Reads a definition's annotations into a signature, which both the frontend and argument binding work from."""

from __future__ import annotations

import ast
import inspect
import typing
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.errors import CompileError, Error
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
from lanewise.language import spellings
from lanewise.language.definition import Definition, Func, func
from lanewise.language.mail import ActorContext, AddressType
from lanewise.language.sizes import Batch, SizeSpelling, as_size
from lanewise.language.source import source_of
from lanewise.language.spellings import ArraySpelling, LaneSet, Mode, Spelling
from lanewise.language.struct import Struct, class_of, element_type, is_bundle, unaliased, why_no_layout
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


def read_signature(
    definition: Definition, *, allow_optional: bool = False, read_one: Callable[[object], ParameterType] | None = None
) -> Signature:
    """Raises `CompileError` with every annotation that is not a lanewise type."""
    if definition.derivative is not None:
        of = read_signature(definition.derivative.of)
        try:
            return definition.derivative.signature(definition.derivative, definition.name, of)
        except BadAnnotation as bad:
            raise CompileError([diagnose(bad.code, of.span, bad.message, help=bad.help)]) from None
    source, function = source_of(definition), definition.function
    arguments = source.node.args
    problems: list[Diagnostic] = []
    optional: set[str] = set()

    def read(name: str, span: Span) -> ParameterType | None:
        try:
            written = _evaluated(function.__annotations__.get(name, Any), definition)
            if (allow_optional or name != "return") and (inner := without_none(written)) is not None:
                # To plain Python, which `read_one` serves, `float | None` is just a type that is not lanewise's.
                if not read_one or isinstance(inner, ArraySpelling | Spelling):
                    optional.add(name)
                    written = inner
            return None if written is None and name == "return" else (read_one or read_type)(written)
        except BadAnnotation as bad:
            problems.append(diagnose(bad.code, span, bad.message, help=bad.help))
            return None

    for starred in filter(None, (arguments.vararg, arguments.kwarg)):
        message = "a definition cannot take `*args` or `**kwargs`"
        problems.append(diagnose("unsupported", source.span(starred), message, help="name each parameter"))
    declared = inspect.signature(function, follow_wrapped=False).parameters
    parameters, defaults = [], definition.settings.get("defaults")
    for node in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
        name, span, keyword_only = node.arg, source.span(node), node in arguments.kwonlyargs
        annotated = read(name, span) or AnyType()
        default = (
            defaults.get(name, declared[name].default) if isinstance(defaults, Mapping) else declared[name].default
        )
        parameters.append(Parameter(name, annotated, span, default, keyword_only, name in optional))
    returns: ast.expr | None = getattr(source.node, "returns", None)
    result = read("return", source.span(returns or source.node))
    if problems:
        raise CompileError(problems)
    return Signature(definition.name, source.span(source.node), tuple(parameters), result, "return" in optional)


def without_none(written: object) -> object | None:
    """`X` for `X | None`, and `lw.Const[X]` for `lw.Const[X | None]`. None for an annotation that is not optional."""
    written = unaliased(written)
    if isinstance(written, Spelling) and written.head is spellings.Const:
        return None if (inner := without_none(written.argument)) is None else Spelling(spellings.Const, inner)
    options = typing.get_args(written) if typing.get_origin(written) in (typing.Union, UnionType) else ()
    return options[options[0] is NoneType] if len(options) == 2 and NoneType in options else None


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


def annotation_of(definition: Definition, name: str) -> object:
    """An annotation as a Python object. Call it only once `read_signature` has accepted the definition."""
    return _evaluated(definition.function.__annotations__[name], definition)


def _evaluated(written: object, definition: Definition) -> object:
    while isinstance(written, str):
        try:
            written = eval(written, definition.function.__globals__, dict(definition.enclosing))
        except NameError as error:
            message = f"this annotation names `{error.name}`, which is not defined"
            raise BadAnnotation(message, code="undefined-name") from None
        except Exception as error:
            reason = error.message if isinstance(error, Error) else error
            raise BadAnnotation(f"this annotation cannot be evaluated: {reason}") from None
    return written


def read_type(written: object) -> ParameterType:
    """The type that an evaluated annotation stands for. Raises `BadAnnotation`."""
    written = unaliased(written)
    if (element := element_type(written)) is not None:
        return element
    match written:
        case TypeVar():
            return written
        case ArraySpelling():
            return _read_zipped(written)
        case Spelling(head, sizes) if issubclass(head, Struct):
            return _read_bundle(head, sizes if isinstance(sizes, tuple) else (sizes,))
        case type() if is_bundle(written):
            return _read_bundle(written, written._sizes)
        case SizeSpelling(size):
            return SizeType(_read_size(size))
        case Spelling(spellings.Index, (bound, stored)):
            if not isinstance(scalar := element_type(stored), Scalar) or not scalar.is_integer:
                raise BadAnnotation(f"`{written}` must name an integer type, as in `lw.Index[n, i32]`")
            return IndexType(_read_size(bound), scalar)
        case Spelling(spellings.Index, bound):
            return IndexType(_read_size(bound))
        case Spelling(spellings.Const, inner):
            if (static := _read_static(unaliased(inner))) is not None:
                return static
            if inner is tuple or (typing.get_origin(inner) is tuple and ... in typing.get_args(inner)):
                help = "write `lw.Const[object]` for a tuple of any length, or list its types: `tuple[i32, i32]`"
                raise BadAnnotation(f"`{written}` does not say what the tuple holds", help)
            if not isinstance(value := read_type(inner), DataType | TypeVar):
                held = "a scalar, a tuple, a record, an enum, `str`, `type` or `Callable`"
                raise BadAnnotation(f"`{written}` must hold {held}")
            return ConstType(value)
        case spellings.Const:
            return StaticType(object)
        case Spelling(spellings.OnDevice, inner):
            if not isinstance(array := read_type(inner), ArrayType):
                raise BadAnnotation(f"`{written}` must hold an array, as in `lw.OnDevice[Array[f32, n]]`")
            return replace(array, on_device=True)
        case Spelling(spellings.Uniform, inner):
            return UniformType(read_type(inner))
        case Spelling(spellings.Warp, LaneSet() as lanes):
            return GroupType(is_tile=False, lanes=lanes)
        case Spelling(spellings.Tile, int(width)):
            return GroupType(is_tile=True, width=width)
        case spellings.Warp | spellings.Tile:
            return GroupType(is_tile=written is spellings.Tile)
        case spellings.LaneMask:
            return MaskType()
        case spellings.GridPos:
            return PositionType()
    origin = typing.get_origin(written)
    if (
        written is Any
        or written is typing.Self
        or written is ActorContext
        or getattr(origin or written, "__name__", "") == "Callable"
    ):
        return AnyType()
    if origin is tuple and ... not in typing.get_args(written):
        items = tuple(read_type(item) for item in typing.get_args(written))
        plain = tuple(item for item in items if isinstance(item, DataType))
        return TupleType(plain) if len(plain) == len(items) else TupleOf(items)
    if origin in (typing.Union, UnionType):
        help = "write `X | None` for a whole parameter, or a `TypeVar` for one of several types"
        message = (
            "only a whole parameter can be optional" if without_none(written) else "a union is not a lanewise type"
        )
        raise BadAnnotation(message, help)
    if _read_static(written) is not None and written is not object:
        shown = getattr(written, "__name__", "") if origin is None else str(written).removeprefix("typing.")
        raise BadAnnotation(f"values of `{shown}` exist only while compiling", f"write `lw.Const[{shown}]`")
    help = "write a scalar type such as `f32`, an `lw.Struct`, a tuple of those, or an array such as `Array[f32, n]`"
    raise BadAnnotation(f"`{getattr(written, '__name__', written)}` is not a lanewise type", help)


def _read_static(written: object) -> StaticType | None:
    head, arguments = typing.get_origin(written) or written, typing.get_args(written)
    if head is typing.Literal:
        return StaticType(object, arguments)
    if isinstance(written, type) and issubclass(written, Enum):
        return StaticType(written, tuple(dict.fromkeys(written.__members__.values())))
    if head is type or head is Scalar:
        return StaticType(type, (), next((each for each in arguments if isinstance(each, TypeVar)), None))
    if head is Callable or head is func or head is Func:
        return StaticType(Callable)  # type: ignore[arg-type]
    if head is str:
        return StaticType(str)
    return StaticType(object) if head is object or head is Any else None


def _read_zipped(written: ArraySpelling) -> ArrayType | ZippedType:
    items = typing.get_args(written.element) if typing.get_origin(written.element) is tuple else ()
    if not items or written.mode != "Array":
        return _read_array(written)
    return ZippedType(tuple(_read_zipped(replace(written, element=item)) for item in items), len(written.shape))


def _read_bundle(struct: type[Struct], sizes: tuple[object, ...]) -> BundleType:
    if len(sizes) != len(struct._sizes):
        message = f"`{struct.__name__}` takes {len(struct._sizes)} sizes, not {len(sizes)}"
        raise BadAnnotation(message, f"its class lists them: `sizes={struct._sizes}`", "size-mismatch")
    items = tuple(map(read_type, struct._field_types.values()))
    given = {str(size): _read_size(written) for size, written in zip(struct._sizes, sizes, strict=True)}
    if free := sorted(size_names(TupleOf(items)) - given.keys()):
        message = f"a field of `{struct.__name__}` has the size `{free[0]}`, which the class does not take"
        help = f"write `class {struct.__name__}(lw.Struct, sizes=({free[0]}, ...))`"
        raise BadAnnotation(message, help, "unbound-size")
    return BundleType(struct, tuple(struct._field_types), tuple(with_sizes(item, given) for item in items))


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


def _read_array(written: ArraySpelling) -> ArrayType:
    if not written.shape:
        raise BadAnnotation(f"`{written}` has no size", f"give one for each axis: `{written.mode}[f32, n]`")
    first, *others = written.shape
    is_batched = isinstance(first, Batch)
    shape = tuple(map(_read_size, (first.size if isinstance(first, Batch) else first, *others)))
    element = read_type(written.element)
    if isinstance(element, IndexType):
        if written.mode != "Array":
            help = f"store `{element.scalar}`, and validate it with `lw.Index[n](v)` where it is read"
            raise BadAnnotation("`lw.Index` cannot be an element of writable memory", help)
        return ArrayType(written.mode, element.scalar, shape, element.bound, is_batched)
    if isinstance(element, BundleType):
        message = f"`{element}` cannot be an array's element, since {why_no_layout(element.struct)}"
        raise BadAnnotation(message, "give each array in it a constant size, or pass one record of whole arrays")
    if not isinstance(element, Element | TypeVar):
        help = "give a vector an axis of its own, as in `Mut[f32, n, 3]`" if isinstance(element, ArrayType) else ""
        raise BadAnnotation(f"an array's element must be a scalar or a record, not `{written.element}`", help)
    return ArrayType(written.mode, element, shape, None, is_batched)


def _read_size(written: object) -> Poly:
    if isinstance(written, Batch):
        raise BadAnnotation("`lw.batch` can only be an array's first axis")
    size = as_size(written)
    if size is None or (size.poly.constant or 0) < 0:
        raise BadAnnotation(f"`{written!r}` is not a size", 'write a whole number, or a name from `lw.size("n")`')
    return size.poly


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
