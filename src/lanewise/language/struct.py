"""`lw.Struct`: immutable records with C layout, built alike in Python and in compiled code."""

from __future__ import annotations

import copyreg
import math
import struct
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import EnumType
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard, cast, dataclass_transform, get_args, get_origin
from weakref import WeakValueDictionary

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import (
    Complex,
    Element,
    FixedArray,
    Member,
    Path,
    Record,
    Scalar,
    boolean,
    bounds_of,
    c128,
    f32,
    f64,
    i64,
    unbounded,
)
from lanewise.language.definition import Func
from lanewise.language.dynamo import traced_as, traced_constructor
from lanewise.language.functions import function_in
from lanewise.language.host_values import check_index, host_complex, host_scalar
from lanewise.language.sizes import Size, as_size
from lanewise.language.spellings import ArraySpelling, Index, Spelling
from lanewise.logic.poly import Poly

_CLASSES: WeakValueDictionary[Record, type[Struct]] = WeakValueDictionary()
_PYTHON_TYPES: dict[object, Element] = {bool: boolean, int: i64, float: f64, complex: c128}
MAX_RECORD_BYTES = 1 << 20
"""A record with a larger array has no layout."""
_Bounds = tuple[tuple[Path, Poly], ...]
_SINGLE = struct.Struct("f")
_FastPath = tuple[type, Any, Any, bool]
"""The Python type and the range of the values that a field takes without conversion, and whether it rounds to `f32`."""


def _fast_path(element: Member | None) -> _FastPath:
    if element is f32 or element is f64:
        largest = float(np.finfo(element.dtype).max)
        return float, -largest, largest, element is f32
    if isinstance(element, Scalar) and element.is_integer:
        return int, element.lowest, element.highest, False
    return (bool, False, True, False) if element is boolean else (int, 1, 0, False)


def _helpers_of(cls: type) -> Iterator[tuple[types.FunctionType, Func]]:
    """A helper for each function of `cls`. It is made with the class, while the source and the names are at hand."""
    for member in vars(cls).values():
        if isinstance(function := function_in(member), types.FunctionType):
            helper = Func(function, {})
            # Annotations may name the class, which did not exist when they were written.
            helper.enclosing[cls.__name__] = cls
            yield function, helper


class _StructType(type):
    def __setattr__(cls, name: str, value: Any) -> None:
        if name == "_record" and value.fields:
            _CLASSES[replace(value, struct=None)] = cast(Any, cls)
        super().__setattr__(name, replace(value, struct=cls) if name == "_record" else value)
        if isinstance(function_in(value), types.FunctionType | Func):
            # Compiled code captures this table, so a new one makes it compile again.
            cls._helpers = dict(_helpers_of(cls)) | vars(cls).get("_helpers", {})

    def _reduce(cls) -> str | tuple[Any, ...]:
        from lanewise.language.pickling import reduce_class

        return reduce_class(cls)


copyreg.pickle(_StructType, _StructType._reduce)


class _NoDtype:
    def __get__(self, instance: object, owner: type[Struct]) -> None:
        raise AttributeError(f"`{owner.__name__}` has no dtype, since {why_no_layout(owner)}")


@dataclass_transform(frozen_default=True)
class Struct(metaclass=_StructType):
    """Subclass this and annotate the fields. Arrays of a record are NumPy structured arrays of its `dtype`."""

    dtype: ClassVar[np.dtype[Any]]
    _record: ClassVar[Record]
    _field_types: ClassVar[dict[str, Any]]
    _sizes: ClassVar[tuple[Size, ...]] = ()
    _ready: ClassVar[dict[str, _FastPath]]
    _helpers: ClassVar[dict[types.FunctionType, Func]] = {}
    """The helper for each function of this class itself, and of its bases that are no records."""

    def __init_subclass__(cls, sizes: Any = None) -> None:
        frame = sys._getframe(1)
        cls._field_types = dict(getattr(cls, "_field_types", {}))
        for name, written in cls.__annotations__.items():
            cls._field_types[name] = eval(written, frame.f_globals, frame.f_locals) if type(written) is str else written
        cls._field_types = {name: it for name, it in cls._field_types.items() if ClassVar not in (it, get_origin(it))}
        plain_bases = (base for base in cls.__mro__ if not isinstance(base, _StructType))
        cls._helpers = dict(helper for owner in (cls, *plain_bases) for helper in _helpers_of(owner))
        if sizes is not None:
            cls._sizes = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
            if not all(isinstance(size, Size) and size.poly.name for size in cls._sizes):
                raise ArgumentError("bad-setting", "sizes", "names from `lw.sizes`", repr(sizes))
        fields: dict[str, Member] = {}
        bounds: _Bounds = ()
        for name, written in cls._field_types.items():
            if (found := _member_type(written)) is not None:
                fields[name] = found[0]
                bounds += tuple(((name, *path), bound) for path, bound in found[1])
            elif not _makes_a_bundle(written):
                expected = "a number type, a record, an `lw.Index` or an array"
                help = "declare it as `i32`, and store an `IntEnum` in it" if isinstance(written, EnumType) else ""
                if type(None) in get_args(written):
                    help = "only a whole parameter can be optional, so pass this one beside the record"
                raise ArgumentError("type-mismatch", f"{cls.__name__}.{name}", expected, repr(written), help)
        # cloudpickle makes an empty class through `types.new_class`, and then sets its attributes.
        if not cls._field_types and frame.f_code is not types.new_class.__code__:
            raise ArgumentError("type-mismatch", cls.__name__, "at least one annotated field", "none")
        is_plain = len(fields) == len(cls._field_types)
        cls._record = (
            Record(cls.__name__, tuple(fields.items()), bounds=bounds) if is_plain else Record(cls.__name__, ())
        )
        checked = {path[0] for path, bound in bounds if bound.constant is not None}
        cls._ready = {name: _fast_path(None if name in checked else fields.get(name)) for name in cls._field_types}
        if is_plain:
            cls.dtype = cls._record.dtype
            if sizes is None:
                names = dict.fromkeys([*map(str, cls._sizes), *(x for _, bound in bounds for x in sorted(bound.names))])
                cls._sizes = tuple(Size(Poly.of(name), name) for name in names)
        elif "dtype" not in cls._field_types:
            cls.dtype = cast(Any, _NoDtype())

    def __class_getitem__(cls, sizes: object) -> Any:
        return Spelling(cls, sizes)

    @traced_as(traced_constructor)
    def __init__(self, /, *args: Any, **named: Any) -> None:
        # The fast path, since messages are built one by one: every field is given, in range and as a plain Python
        # number.
        ready, fields = self._ready, self.__dict__
        if len(args) + len(named) == len(ready):
            given = dict(zip(ready, args, strict=False), **named) if args else named
            for name, (kind, low, high, is_single) in ready.items():
                if type(value := given.get(name)) is not kind or not low <= value <= high:
                    break
                fields[name] = _SINGLE.unpack(_SINGLE.pack(value))[0] if is_single else value
            else:
                return
        self._convert(args, named)

    def _convert(self, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        cls, names = type(self), list(self._field_types)
        given = cls._defaults() | dict(zip(names, args, strict=False)) | named
        if len(args) > len(names) or given.keys() != set(names) or named.keys() & names[: len(args)]:
            got = ", ".join([*map(repr, args), *named]) or "none"
            raise ArgumentError("type-mismatch", cls.__name__, f"the fields {', '.join(names)}", got)
        for name, element in self._record.fields:
            given[name] = _field_value(f"{cls.__name__}.{name}", given[name], element)
        for (name, *deeper), bound in self._record.bounds:
            if bound.constant is not None and not deeper and isinstance(given[name], int | np.ndarray):
                for index in (np.min(given[name]), np.max(given[name])):
                    check_index(f"{cls.__name__}.{name}", int(index), bound.constant)
        self.__dict__.update({name: given[name] for name in names})

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: getattr(cls, name) for name in cls._field_types if name != "dtype" and hasattr(cls, name)}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _comparable(other) == _comparable(self)

    if TYPE_CHECKING:
        # To a type checker, `Array[Hit, n]` is a `Hit`.
        shape: ClassVar[Any]

        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Any: ...

    def __hash__(self) -> int:
        return hash(_comparable(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _comparable(value: Any) -> Any:
    if isinstance(value, Struct):
        return tuple(map(_comparable, vars(value).values()))
    if isinstance(value, np.ndarray | np.void):
        return _comparable(value.tolist())
    return tuple(map(_comparable, value)) if isinstance(value, list | tuple) else value


def _field_value(label: str, value: Any, member: Member) -> Any:
    if isinstance(member, Scalar):
        return host_scalar(label, value, member)
    if isinstance(member, Complex):
        return complex(*host_complex(label, value, member))
    if isinstance(member, FixedArray):
        return _array_value(label, value, member)
    if isinstance(value, np.void) and value.dtype == member.dtype:
        return class_of(member)(*(value[name] for name, _ in member.fields))
    if element_type(type(value)) != member:
        raise ArgumentError("type-mismatch", label, f"a {member}", repr(value))
    return value


def _array_value(label: str, value: Any, declared: FixedArray) -> Any:
    """An array of the right type is kept as it is, wherever it is. Other sequences become a read-only NumPy array."""
    shape = tuple(value.shape) if hasattr(value, "shape") else (len(value),) if isinstance(value, Sequence) else None
    if shape != (declared.shape if hasattr(value, "shape") else declared.shape[:1]):
        code, got = ("size-mismatch", f"shape {shape}") if shape else ("type-mismatch", repr(value))
        raise ArgumentError(code, label, f"an array of shape {declared.shape}", got)
    if not isinstance(value, Sequence) and (not isinstance(value, np.ndarray) or value.dtype == declared.element.dtype):
        return value
    rows = [as_tuple(_field_value(f"{label}[{k}]", row, declared.row)) for k, row in enumerate(value)]
    array = np.array(rows, declared.element.dtype)
    array.flags.writeable = False
    return array


def unaliased(written: Any) -> Any:
    """What an alias made by a `type` statement stands for. Anything else is returned as it is."""
    while type(written).__name__ == "TypeAliasType":
        written = written.__value__
    return written


def element_type(written: object) -> Element | None:
    """The scalar or record type that `written` spells, if it spells one."""
    written = unaliased(written)
    if isinstance(written, Scalar | Record):
        return written
    if isinstance(written, Spelling) and isinstance(record := element_type(written.head), Record):
        given = list(map(as_size, written.argument if isinstance(written.argument, tuple) else (written.argument,)))
        if None in given or len(given) != len(names := record.struct._sizes):
            return None
        sizes = {str(name): size.poly for name, size in zip(names, filter(None, given), strict=True)}
        return record.with_bounds(lambda bound: bound.substitute(sizes))
    if not isinstance(written, type):
        return None
    if issubclass(written, Struct) and written is not Struct:
        return None if is_bundle(written) else written._record
    return _PYTHON_TYPES.get(written)


def _member_type(written: object) -> tuple[Member, _Bounds] | None:
    """The type of a field that has a fixed layout, and the bounds of the indices in it."""
    match written := unaliased(written):
        case ArraySpelling("Array", element, sizes):
            shape = tuple((size and size.poly.constant) or 0 for size in map(as_size, sizes))
            inner, bounds = _member_type(element) or (None, ())
            if inner is None or isinstance(inner, FixedArray) or min(shape, default=0) < 1:
                return None
            return (FixedArray(inner, shape), bounds) if math.prod(shape) * inner.size <= MAX_RECORD_BYTES else None
        case Spelling(head, argument) if head is Index:
            bound, stored = argument if isinstance(argument, tuple) and len(argument) == 2 else (argument, i64)
            size, scalar = as_size(bound), element_type(stored)
            return (scalar, (((), size.poly),)) if size and isinstance(scalar, Scalar) and scalar.is_integer else None
    found = element_type(written)
    return None if found is None else (unbounded(found), bounds_of(found))


def why_no_layout(cls: type[Struct]) -> str:
    """Names the field that makes this a bundle."""
    name, written = next((name, unaliased(it)) for name, it in cls._field_types.items() if _member_type(it) is None)
    if not isinstance(written, ArraySpelling):
        return f"its field `{name}` holds a function, or arrays of no fixed layout"
    if written.mode != "Array":
        return f"its field `{name}` is `{written.mode}[...]` and not `Array[...]`"
    if not all(size and size.poly.constant for size in map(as_size, written.shape)):
        return f"the size of its field `{name}` is no constant above 0"
    if _member_type(written.element) is None:
        return f"the elements of its field `{name}` have no fixed type"
    return f"its field `{name}` has more than {MAX_RECORD_BYTES:,} bytes"


def is_bundle(written: object) -> TypeGuard[type[Struct]]:
    """Whether this is a record of functions, or of arrays of any size. With no layout, its `_record` has no fields."""
    return isinstance(written, type) and Struct in written.__mro__[1:] and not written._record.fields  # type: ignore[attr-defined]


def has_arrays(value: object) -> TypeGuard[Struct]:
    """Whether this is a record's value that may hold arrays."""
    return isinstance(value, Struct) and (not value._record.fields or value._record.has_arrays)


def _makes_a_bundle(written: object) -> bool:
    head = written.head if isinstance(written, Spelling) else get_origin(written) or written
    if head is tuple:
        return any(map(_makes_a_bundle, get_args(written)))
    return isinstance(head, ArraySpelling) or is_bundle(head) or head is Callable


def class_of(record: Record) -> type[Struct]:
    """Its own class, or the latest with its name and fields. For a record that came from a dtype, it makes one."""
    if found := record.struct or _CLASSES.get(record):
        return cast("type[Struct]", found)
    return type(record.name, (Struct,), {"__annotations__": {name: _spelling(it) for name, it in record.fields}})


def _spelling(member: Member) -> object:
    return ArraySpelling("Array", member.element, member.shape) if isinstance(member, FixedArray) else member


def as_tuple(value: Any) -> Any:
    """A record as the nested tuples from which NumPy makes one. Anything else is returned as it is."""
    return tuple(map(as_tuple, vars(value).values())) if isinstance(value, Struct) else value
