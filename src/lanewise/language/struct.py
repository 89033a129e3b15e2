"""`lw.Struct`: immutable records with C layout, built alike in Python and in compiled code."""

from __future__ import annotations

import copyreg
import struct
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral, Number, Real
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard, cast, dataclass_transform, get_args, get_origin
from weakref import WeakValueDictionary

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Complex, Element, Record, Scalar, boolean, c128, f32, f64, i64
from lanewise.language.definition import Func
from lanewise.language.functions import function_in
from lanewise.language.sizes import Size
from lanewise.language.spellings import ArraySpelling, Spelling

_CLASSES: WeakValueDictionary[Record, type[Struct]] = WeakValueDictionary()
_PYTHON_TYPES: dict[object, Element] = {bool: boolean, int: i64, float: f64, complex: c128}
_SINGLE = struct.Struct("f")
_FastPath = tuple[type, Any, Any, bool]
"""The Python type and the range of the values that a field takes without conversion, and whether it rounds to `f32`."""


def _fast_path(element: Element | None) -> _FastPath:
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
        fields = []
        for name, written in cls._field_types.items():
            if (element := element_type(written)) is not None:
                fields.append((name, element))
            elif not _makes_a_bundle(written):
                raise ArgumentError("type-mismatch", f"{cls.__name__}.{name}", "a scalar or record type", repr(written))
        # cloudpickle makes an empty class through `types.new_class`, and then sets its attributes.
        if not cls._field_types and frame.f_code is not types.new_class.__code__:
            raise ArgumentError("type-mismatch", cls.__name__, "at least one annotated field", "none")
        is_plain = len(fields) == len(cls._field_types)
        cls._record = Record(cls.__name__, tuple(fields) if is_plain else ())
        cls._ready = {name: _fast_path(element_type(written)) for name, written in cls._field_types.items()}
        if is_plain:
            cls.dtype = cls._record.dtype

    def __class_getitem__(cls, sizes: object) -> Any:
        return Spelling(cls, sizes)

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
            label, value = f"{cls.__name__}.{name}", given[name]
            if isinstance(element, Scalar):
                value = host_scalar(label, value, element)
            elif isinstance(element, Complex):
                value = complex(*host_complex(label, value, element))
            elif element_type(type(value)) != element:
                raise ArgumentError("type-mismatch", label, f"a {element}", repr(value))
            given[name] = value
        self.__dict__.update({name: given[name] for name in names})

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: getattr(cls, name) for name in cls._field_types if name != "dtype" and hasattr(cls, name)}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    if TYPE_CHECKING:
        # To a type checker, `Array[Hit, n]` is a `Hit`.
        shape: ClassVar[Any]

        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Any: ...

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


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
    if not isinstance(written, type):
        return None
    if issubclass(written, Struct) and written is not Struct:
        return None if is_bundle(written) else written._record
    return _PYTHON_TYPES.get(written)


def is_bundle(written: object) -> TypeGuard[type[Struct]]:
    """Whether this is a record that holds arrays or functions. It has no layout, so its `_record` has no fields."""
    return isinstance(written, type) and Struct in written.__mro__[1:] and not written._record.fields  # type: ignore[attr-defined]


def _makes_a_bundle(written: object) -> bool:
    head = written.head if isinstance(written, Spelling) else get_origin(written) or written
    if head is tuple:
        return any(map(_makes_a_bundle, get_args(written)))
    return isinstance(head, ArraySpelling) or is_bundle(head) or head is Callable


def class_of(record: Record) -> type[Struct]:
    """Its own class, or the latest with its name and fields. For a record that came from a dtype, it makes one."""
    if found := record.struct or _CLASSES.get(record):
        return cast("type[Struct]", found)
    return type(record.name, (Struct,), {"__annotations__": dict(record.fields)})


def as_tuple(value: Any) -> Any:
    """A record as the nested tuples from which NumPy makes one. Anything else is returned as it is."""
    return tuple(map(as_tuple, vars(value).values())) if isinstance(value, Struct) else value


def host_scalar(parameter: str, value: object, scalar: Scalar) -> int | float:
    """A Python or NumPy number as `scalar`. A float rounds; an integer has to fit, and a float is never one."""
    if isinstance(value, bool | np.bool_):
        return bool(value) if scalar is boolean else float(value) if scalar.is_float else int(value)
    if scalar.is_integer and isinstance(value, Integral):
        if scalar.lowest <= int(value) <= scalar.highest:
            return int(value)
        raise ArgumentError("type-mismatch", parameter, f"{scalar}, {scalar.lowest} to {scalar.highest}", repr(value))
    if scalar.is_float and (isinstance(value, Real) or type(value) is scalar.dtype.type):
        try:
            with np.errstate(over="raise"):
                return float(scalar.dtype.type(value))
        except (FloatingPointError, OverflowError):
            raise ArgumentError("type-mismatch", parameter, f"a number that fits {scalar}", repr(value)) from None
    raise ArgumentError("type-mismatch", parameter, str(scalar), f"{value!r} ({type(value).__name__})")


def host_complex(parameter: str, value: object, declared: Complex) -> tuple[float, float]:
    """The parts of a Python or NumPy number, rounded to those of `declared`."""
    if not isinstance(value, Number):
        raise ArgumentError("type-mismatch", parameter, str(declared), f"{value!r} ({type(value).__name__})")
    number: Any = value
    return host_scalar(parameter, number.real, declared.part), host_scalar(parameter, number.imag, declared.part)
