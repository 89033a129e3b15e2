"""Reads a definition's annotations into a signature."""

from __future__ import annotations

import ast
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.errors import CompileError, Error
from lanewise.diagnostics.span import Span
from lanewise.ir.types import (
    DataType,
    Element,
    Scalar,
    TupleType,
)
from lanewise.language import spellings
from lanewise.language.definition import Definition, Func, func
from lanewise.language.mail import ActorContext
from lanewise.language.signature import (
    AnyType,
    ArrayType,
    BadAnnotation,
    BundleType,
    ConstType,
    GroupType,
    IndexType,
    MaskType,
    Parameter,
    ParameterType,
    PositionType,
    Signature,
    SizeType,
    StaticType,
    TupleOf,
    UniformType,
    ZippedType,
    size_names,
    with_sizes,
)
from lanewise.language.sizes import Batch, SizeSpelling, as_size
from lanewise.language.source import source_of
from lanewise.language.spellings import ArraySpelling, LaneSet, Spelling
from lanewise.language.struct import Struct, element_type, is_bundle, unaliased, why_no_layout
from lanewise.logic.poly import Poly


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
