"""Moves records between Python's objects and the bytes of a payload. Padding is zero."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import ML_DTYPES, Complex, FixedArray, Record, Scalar
from lanewise.language.definition import Definition
from lanewise.language.mail import type_id, words_of
from lanewise.language.signature.reading import annotation_of
from lanewise.language.struct import Struct, as_tuple, class_of, element_type
from lanewise.runtime.arguments.scalars import brief
from lanewise.runtime.arrays.elements import describe

_new = object.__new__


class Codec:
    """Packs and unpacks one record type. For one flat record, `struct` is several times as quick as NumPy."""

    def __init__(self, struct_class: type[Struct]) -> None:
        self.struct_class, self.record = struct_class, struct_class._record
        self.type_id, self.words = type_id(self.record), words_of(self.record)
        self.type_word = self.type_id - (self.type_id >> 63 << 64)
        """The type id as the signed word that memory holds."""
        self._names = tuple(name for name, _ in self.record.fields)
        fields = struct_class.dtype.fields
        assert fields is not None
        formats, offsets = [fields[name][0] for name in self._names], [fields[name][1] for name in self._names]
        padded: Any = {"names": self._names, "formats": formats, "offsets": offsets, "itemsize": 8 * self.words}
        self._padded = np.dtype(padded)
        self._flat = _flat_layout(self.record, offsets)

    def pack_into(self, buffer: Any, offset: int, message: Any) -> None:
        if type(message) is self.struct_class and self._flat is not None:
            self._flat.pack_into(buffer, offset, *message.__dict__.values())
        else:
            buffer[offset : offset + 8 * self.words] = self._rows([message], "msg").tobytes()

    def unpack_from(self, buffer: Any, offset: int) -> Any:
        if self._flat is None:
            return _from_row(self.struct_class, np.frombuffer(buffer, self.struct_class.dtype, 1, offset)[0])
        message = _new(self.struct_class)
        message.__dict__.update(zip(self._names, self._flat.unpack_from(buffer, offset)))  # noqa: B905 (twice as slow)
        return message

    def batch(self, messages: Any) -> NDArray[Any]:
        """Copies a structured array or a list of messages into an array whose rows are padded to whole words."""
        if isinstance(messages, list | tuple):
            return self._rows(messages, "messages")
        expected = f"an array with `dtype={self.record}.dtype`"
        if not isinstance(messages, np.ndarray):
            raise ArgumentError("type-mismatch", "messages", expected, brief(messages))
        if hasattr(messages, "mask") and isinstance(messages, np.ma.MaskedArray):
            help = "an actor would not see the mask: leave the masked messages out, or pass `.filled(value)`"
            raise ArgumentError("type-mismatch", "messages", expected, "a masked array", help)
        if messages.dtype != self.struct_class.dtype:
            raise ArgumentError("type-mismatch", "messages", expected, describe(messages.dtype))
        if messages.ndim != 1:
            raise ArgumentError("size-mismatch", "messages", "a 1-dimensional array", f"shape {messages.shape}")
        rows = np.zeros(len(messages), self._padded)
        rows[...] = messages
        return rows

    def _rows(self, messages: list[Any] | tuple[Any, ...], parameter: str) -> NDArray[Any]:
        rows = np.zeros(len(messages), self._padded)
        for position, message in enumerate(messages):
            if isinstance(message, Struct) and element_type(type(message)) == self.record:
                rows[position] = as_tuple(message)
            elif isinstance(message, np.void) and message.dtype == self.struct_class.dtype:
                rows[position] = message
            else:
                raise ArgumentError("type-mismatch", parameter, f"a {self.record}", brief(message))
        return rows


def _flat_layout(record: Record, offsets: list[int]) -> struct.Struct | None:
    codes, end = "<", 0
    for (_, element), offset in zip(record.fields, offsets, strict=True):
        if not isinstance(element, Scalar) or element in ML_DTYPES:
            return None
        codes += f"{offset - end}x{element.struct_code}"
        end = offset + element.size
    return struct.Struct(f"{codes}{8 * words_of(record) - end}x")


def _from_row(struct_class: type[Struct], row: Any) -> Struct:
    message = _new(struct_class)
    for name, element in struct_class._record.fields:
        if isinstance(element, FixedArray):
            message.__dict__[name] = array = row[name].copy()
            array.flags.writeable = False
        elif isinstance(element, Complex):
            message.__dict__[name] = complex(row[name])
        elif isinstance(element, Record):
            message.__dict__[name] = _from_row(class_of(element), row[name])
        else:
            message.__dict__[name] = float(row[name]) if element.is_float else row[name].item()
    return message


def codec_finder(definition: Definition) -> Callable[[Record], Codec]:
    """Finds the codec for a record. If two classes have that record, the one that the handler can see wins."""
    classes: dict[Record, type[Struct]] = {}
    for value in _visible_to(definition):
        if isinstance(value, type) and isinstance(record := element_type(value), Record):
            classes.setdefault(record, value)
    return lambda record: Codec(classes.get(record) or class_of(record))


def _visible_to(definition: Definition) -> Iterator[Any]:
    function = definition.function
    for name in reversed(function.__annotations__):
        annotation = annotation_of(definition, name)
        yield from (annotation, *getattr(annotation, "__args__", ()))
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            yield cell.cell_contents
    scope: Mapping[str, Any]
    for scope in (definition.enclosing, function.__globals__):
        yield from list(scope.values())
