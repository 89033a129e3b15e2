"""Checks a value against an annotation and converts it, and infers the sizes and type variables that it names."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import Error
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import (
    compute_size,
    equal_sizes,
    poly_of,
    resolve_size,
    show_size,
    visible_sizes,
)
from lanewise.frontend.python.core.values import (
    NONE,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    Tuple,
    WholeArray,
)
from lanewise.frontend.python.numbers.conversions import implicitly, integer, natural
from lanewise.frontend.python.types import names
from lanewise.frontend.python.types.data import as_untyped_as, data_type, from_scalars, to_scalars
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.indices import validated_fields, validated_index
from lanewise.frontend.python.types.join_types import join_type
from lanewise.frontend.python.types.masks import Mask
from lanewise.frontend.python.types.small.arrays import (
    ComplexArray,
    KernelArray,
    SmallArray,
    elements_of,
    from_elements,
)
from lanewise.frontend.python.types.small.joins import aliasing_copy
from lanewise.frontend.python.types.statics import conform_static, python_value
from lanewise.frontend.python.types.views import ArrayView, MultiIndex
from lanewise.ir import nodes as n
from lanewise.ir.types import Complex, DataType, Element, Record, Scalar, TupleType, c128, f64, i64, unbounded
from lanewise.ir.values import Block, Constant, Operand, TileGroup, Value
from lanewise.language import signature as s
from lanewise.language.signature.flattening import holds_arrays, part_names
from lanewise.language.signature.reading import read_type, without_none
from lanewise.language.spellings import All
from lanewise.language.struct import element_type
from lanewise.logic.poly import Poly

RESULT = "the result"
"""What `conform` is told when it is given a function's result."""
_Read = TypeVar("_Read")


class _Namespace(dict[str, Any]):
    """The names that an annotation within a body can use."""

    def __init__(self, cx: TypingContext) -> None:
        self.cx = cx

    def __missing__(self, name: str) -> object:
        if names.owner_of(self.cx, name) is None:
            definition = self.cx.frame.definition
            if name in definition.enclosing and name not in definition.function.__code__.co_freevars:
                return definition.enclosing[name]
            return names.captured(self.cx, name)
        match names.read(self.cx, name):
            case Static(found) | Literal(found) | Number(Constant(value=found)):
                return found
        raise self.cx.refuse("unsupported", f"an annotation cannot name `{name}`, which is known only at run time")


def local_annotation(cx: TypingContext, node: ast.expr) -> s.ParameterType:
    return _read_annotation(cx, node, read_type)


def parameter_annotation(cx: TypingContext, node: ast.expr) -> tuple[s.ParameterType, bool]:
    """The type of a nested function's parameter, and whether it is optional."""

    def read(written: object) -> tuple[s.ParameterType, bool]:
        inner = without_none(written)
        return read_type(written if inner is None else inner), inner is not None

    return _read_annotation(cx, node, read)


def _read_annotation(cx: TypingContext, node: ast.expr, read: Callable[[object], _Read]) -> _Read:
    with cx.at(node):
        text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.unparse(node)
        try:
            return read(eval(text, {}, _Namespace(cx)))
        except s.BadAnnotation as bad:
            raise cx.refuse(bad.code, bad.message, bad.help) from None
        except Refusal:
            raise
        except Exception as error:
            reason = error.message if isinstance(error, Error) else error
            raise cx.refuse("type-mismatch", f"this annotation cannot be evaluated: {reason}") from None


def bind_generics(cx: TypingContext, parameters: Sequence[tuple[s.Parameter, FrontValue]]) -> None:
    """Infers the current frame's sizes and type variables from its arguments. `conform` then checks each argument."""
    frame, parameters = cx.frame, _leaves(cx.binding_parts(parameters))
    dimensions: dict[tuple[str, int], Poly] = {}
    given: dict[tuple[str, int], Operand] = {}
    for parameter, value in parameters:
        wanted = s.binding_dimensions(parameter)
        if isinstance(value, KernelArray | WholeArray) and isinstance(parameter.type, s.ArrayType):
            found = value.shape
        elif isinstance(parameter.type, s.SizeType):
            found = (implicitly(cx, value, i64, f"`{parameter.name}`"),)
        else:
            found = ()
        if len(found) != len(wanted):
            conform(cx, value, parameter.type, f"`{parameter.name}`")
        for axis, (poly, operand) in enumerate(zip(wanted, found, strict=False)):
            dimensions[parameter.name, axis], given[parameter.name, axis] = poly, operand
    for key, name in s.solving_order(dimensions):
        line = dimensions[key].linear_in(name)
        assert line is not None
        slope, offset = (compute_size(cx, poly, frame.sizes) for poly in line)
        frame.sizes[name] = cx.prim("floordiv", cx.prim("sub", given[key], offset), slope)
    # Arrays decide a type variable first, then the widest number, and literals last.
    for parameter, value in sorted(parameters, key=lambda item: _inference_order(item[1])):
        _bind_types(cx, parameter.type, value)


def _leaves(given: Sequence[tuple[s.Parameter, FrontValue]]) -> list[tuple[s.Parameter, FrontValue]]:
    """Takes the records and tuples of arrays apart."""
    found = []
    for parameter, value in given:
        declared = parameter.type
        if (
            isinstance(declared, s.BundleType | s.TupleOf)
            and holds_arrays(declared)
            and len(value.parts) == len(declared.items)
        ):
            named = zip(part_names(parameter.name, declared), declared.items, value.parts, strict=True)
            found += _leaves([(replace(parameter, name=name, type=item), part) for name, item, part in named])
        else:
            found.append((parameter, value))
    return found


def _inference_order(value: FrontValue) -> tuple[int, ...]:
    if isinstance(value, WholeArray) and value.element is None:
        return _inference_order(value.innermost)
    if isinstance(value, SmallArray) and value.element is None:
        return _inference_order(value.storage.like)
    if isinstance(value, Number) and value.is_typed:
        return 1, -value.type.is_float, -value.type.bits
    return (2, -value.is_float) if isinstance(value, Numeric) else (0,)


def _bind_types(cx: TypingContext, wanted: s.ParameterType, value: FrontValue) -> None:
    match wanted, value:
        case s.ArrayType(element=TypeVar() as variable), ArrayView():
            _bind_type(cx, variable, value.element)
        case s.ArrayType(element=TypeVar() as variable), ComplexArray():
            _bind_type(cx, variable, value.element or c128)
        case s.ArrayType(element=TypeVar() as variable), SmallArray():
            _bind_types(cx, variable, value.storage.like)
        case s.ArrayType(element=TypeVar() as variable), WholeArray():
            _bind_types(cx, variable, value.innermost)
        case TypeVar() as variable, _ if isinstance(value, Numeric | RecordValue) and variable not in cx.frame.types:
            found = data_type(cx, value, f"`{variable.__name__}`")
            assert not isinstance(found, TupleType)
            floats = [each for each in s.allowed_types(variable) or () if isinstance(each, Scalar) and each.is_float]
            if floats and f64 not in floats and isinstance(value, Numeric) and value.is_float and not value.is_typed:
                found = max(floats, key=lambda scalar: scalar.bits)
            else:
                cx.frame.examples[variable] = value
            _bind_type(cx, variable, found)
        case s.ConstType(inner) | s.UniformType(inner), _:
            _bind_types(cx, inner, value)
        case s.StaticType(variable=TypeVar() as variable), Static(named) if element := element_type(named):
            _bind_type(cx, variable, element)
        case s.TupleOf(items), Tuple():
            for item, part in zip(items, value.items, strict=False):
                _bind_types(cx, item, part)


def _bind_type(cx: TypingContext, variable: TypeVar, found: Element) -> None:
    if variable in cx.frame.types:
        return
    if (allowed := s.allowed_types(variable)) and found not in allowed:
        listed = ", ".join(map(str, allowed))
        raise cx.refuse("type-mismatch", f"`{variable.__name__}` is one of {listed}, but this call makes it {found}")
    cx.frame.types[variable] = found


def conform(
    cx: TypingContext, value: FrontValue, wanted: s.ParameterType, what: str, where: Span | None = None, name: str = ""
) -> FrontValue:
    """`value` as a value of the type `wanted`, which was written at `where`.

    `what` describes the annotated place for messages, and `name` is its name, if it is a parameter or a variable.
    """
    if (own := cx.conform_own(value, wanted, what, where)) is not None:
        return own
    match wanted, value:
        case s.AnyType(), _:
            return value
        case TypeVar(), _:
            if not isinstance(value, Numeric | RecordValue):
                return value
            frame = names.binding_frame(cx, wanted)
            return as_untyped_as(
                frame.examples.get(wanted, NONE), conform(cx, value, unbounded(frame.types[wanted]), what)
            )
        case Scalar(), Number() if value.type is wanted and not value.adapts:
            return value
        case Record(), RecordValue() if value.record == wanted and not isinstance(wanted, Complex):
            return validated_fields(cx, value, dict(wanted.bounds), visible_sizes(cx.frame))
        case s.ArrayType(), ArrayView():
            return _conform_array(cx, value, wanted, what, where or cx.span)
        case s.IndexType(), _:
            return validated_index(cx, value, wanted)
        case s.ArrayType(), ComplexArray():
            return _conform_complex(cx, value, wanted, what, where)
        case s.ArrayType(), SmallArray():
            return _conform_small(cx, value, wanted, what, where)
        case s.ArrayType(mode="Array", element=Scalar() | Complex()), Tuple():
            return conform(cx, from_elements(cx, elements_of(cx, value)), wanted, what, where, name)
        case s.StaticType(variable=variable), _:
            conform_static(cx, value, wanted, what)
            if variable is not None and element_type(python_value(value)) != (bound := names.bound_type(cx, variable)):
                raise cx.refuse("type-mismatch", f"{what} must be `{bound}` here, but this is {value.describe()}")
            return value
        case s.SizeType(size), _:
            return _conform_size(cx, value, size, what)
        case s.ConstType(inner) | s.UniformType(inner), _:
            conformed = conform(cx, value, inner, what, where)
            for leaf in join_type(cx, [conformed]).leaves(cx, conformed):
                if isinstance(leaf, Value) and isinstance(wanted, s.ConstType):
                    raise cx.refuse("type-mismatch", f"{what} is an `lw.Const`, but this is known only at run time")
                if isinstance(leaf, Value):
                    cx.add(n.DemandUniform(cx.span, leaf, name or what))
            return conformed
        case s.TupleOf(items), Tuple() if len(items) == len(value.items):
            return Tuple(tuple(conform(cx, *pair, what, where, name) for pair in zip(value.items, items, strict=True)))
        case TupleType(items), Tuple() if len(items) == len(value.items):
            pairs = enumerate(zip(value.items, items, strict=True))
            return Tuple(tuple(_conform_item(cx, *pair, f"item {k} of {what}") for k, pair in pairs))
        case s.BundleType(struct, fields, items), RecordValue() if value.record == struct._record:
            named = zip(fields, value.parts, items, strict=True)
            return value.with_parts(conform(cx, part, item, f"`{it}` of {what}", where) for it, part, item in named)
        case s.GroupType(), Handle() if _is_such_a_group(cx, value, wanted):
            return value
        case (s.MaskType(), Mask()) | (s.PositionType(), MultiIndex()):
            return value
    if isinstance(wanted, DataType):
        return from_scalars(cx, wanted, iter(to_scalars(cx, value, wanted, what)))
    raise cx.refuse("type-mismatch", f"{what} must be {_spelt(wanted)}, but this is {value.describe()}")


def _conform_item(cx: TypingContext, value: FrontValue, wanted: DataType, what: str) -> FrontValue:
    return (
        Number(implicitly(cx, value, wanted, what)) if isinstance(wanted, Scalar) else conform(cx, value, wanted, what)
    )


def _spelt(wanted: s.ParameterType) -> str:
    match wanted:
        case s.GroupType(True, _, width):
            return f"a `Tile[{width}]`" if width else "a tile"
        case s.GroupType(False, lanes):
            return f"a `Warp[{lanes}]`" if lanes else "a handle to a warp's lanes"
        case s.TupleOf(items):
            return f"a tuple of {len(items)}"
        case s.PositionType():
            return "an `lw.GridPos`"
    return "a `LaneMask`" if isinstance(wanted, s.MaskType) else f"`{wanted}`"


def _is_such_a_group(cx: TypingContext, handle: Handle, wanted: s.GroupType) -> bool:
    group = handle.group
    if wanted.is_tile:
        return isinstance(group, TileGroup) and wanted.width in (None, group.width)
    if isinstance(group, Block) or getattr(group, "width", None) != cx.warp_size:
        return False
    return wanted.lanes in (None, All if isinstance(group, TileGroup) else handle.lanes)


def _conform_array(cx: TypingContext, view: ArrayView, wanted: s.ArrayType, what: str, where: Span) -> ArrayView:
    element = wanted.element
    if isinstance(element, TypeVar):
        element = cx.frame.types.setdefault(element, view.element)
    if element != view.element or len(wanted.shape) != len(view.shape):
        raise cx.refuse("type-mismatch", f"{what} must be `{wanted}`, but this is {view.describe()}")
    _demand_shape(cx, view, wanted, what, where)
    sizes = visible_sizes(cx.frame)
    if wanted.index_bound is not None:
        bound = resolve_size(cx, wanted.index_bound, sizes) if wanted.index_bound.names <= sizes.keys() else None
        if (own := view.index_bound) is None or not (bound is None or equal_sizes(cx, bound, own)):
            raise cx.refuse("type-mismatch", f"{what} must be `{wanted}`, but `{view.name}` holds other numbers")
    if wanted.mode == "Array":
        return replace(view, read_only_by=view.read_only_by or replace(where, caller=None))
    view.demand_writable(cx)
    return view


def _conform_small(
    cx: TypingContext, array: SmallArray, wanted: s.ArrayType, what: str, parameter: Span | None
) -> SmallArray:
    element = wanted.element
    if isinstance(element, TypeVar):
        _bind_types(cx, element, array.storage.like)
        element = cx.frame.types[element]
    adapts = array.element is None and isinstance(element, Scalar)
    if (element != array.element and not adapts) or len(wanted.shape) != len(array.shape) or wanted.index_bound:
        raise cx.refuse("type-mismatch", f"{what} must be `{wanted}`, but this is {array.describe()}")
    _demand_shape(cx, array, wanted, what, parameter or cx.span)
    if isinstance(element, Scalar) and adapts:
        items = [Number(implicitly(cx, item, element, f"an element of {what}")) for item in array.elements(cx).flat]
        if wanted.mode != "Array" and element.is_float and array.storage.like.is_float:
            array.storage.widen(element)
        else:
            array = cast(SmallArray, aliasing_copy(cx, array, items, array.extents(cx), f"the annotation `{wanted}`"))
    if wanted.mode == "Array" and parameter is not None:
        return replace(array, read_only=array.read_only or f"{what} is an `Array`")
    return array


def _conform_complex(
    cx: TypingContext, array: ComplexArray, wanted: s.ArrayType, what: str, parameter: Span | None
) -> FrontValue:
    element = wanted.element
    if isinstance(element, TypeVar):
        _bind_type(cx, element, array.element or c128)
        element = cx.frame.types[element]
    if (
        not isinstance(element, Complex)
        or array.element not in (element, None)
        or len(wanted.shape) != len(array.shape)
    ):
        raise cx.refuse("type-mismatch", f"{what} must be `{wanted}`, but this is {array.describe()}")
    return array.with_parts(
        conform(cx, it, replace(wanted, element=element.part), what, parameter) for it in array.parts
    )


def _demand_shape(cx: TypingContext, view: KernelArray, wanted: s.ArrayType, what: str, where: Span) -> None:
    sizes = visible_sizes(cx.frame)
    for axis, (poly, length) in enumerate(zip(wanted.shape, view.shape, strict=True)):
        expected, found = resolve_size(cx, poly, sizes), poly_of(cx, length)
        if not equal_sizes(cx, expected, found):
            named = f"`{poly}`" + f", which here is `{show_size(expected)}`" * (str(poly) != show_size(expected))
            message = f"axis {axis} of {what} must have size {named}, but `{view.name}` has size `{show_size(found)}`"
            help = "use one size for both, state their equality in `requires=`, or pass a slice"
            raise cx.refuse("size-mismatch", message, help, [Note(where, "declared here")] if where != cx.span else [])


def _conform_size(cx: TypingContext, value: FrontValue, size: Poly, what: str) -> FrontValue:
    whole = integer(cx, value, what)
    operand = implicitly(cx, whole, i64, what)
    expected, found = resolve_size(cx, size, visible_sizes(cx.frame)), poly_of(cx, operand)
    if not equal_sizes(cx, expected, found):
        raise cx.refuse("size-mismatch", f"{what} must be `{show_size(expected)}`, but this is `{show_size(found)}`")
    if not whole.is_natural:
        message = ("gives ", n.Formatted(operand), f" as the size {what}")
        cx.check("size-mismatch", [cx.prim("ge", operand, 0)], message, demanded=True)
    return natural(operand)
