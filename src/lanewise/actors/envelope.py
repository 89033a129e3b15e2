"""The envelope of a message, as a Python class. It follows `language.mail.HEADER`."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from lanewise.actors.payloads import Codec
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Record, fields_of
from lanewise.language.mail import HEADER, HEADER_BYTES, MAGIC, VERSION
from lanewise.language.struct import Struct, element_type

_FIELDS = {field.path[0]: field.type for field in fields_of(HEADER)}
_RESERVED = HEADER_BYTES - HEADER.size
_PACKED = struct.Struct("<" + "".join({32: "I", 64: "Q"}[scalar.bits] for scalar in _FIELDS.values()))

HEADER_DTYPE = np.dtype(
    [*((name, scalar.dtype.newbyteorder("<")) for name, scalar in _FIELDS.items()), ("reserved", np.uint8, _RESERVED)]
)


class Envelope:
    """A response and its header. It cannot be changed."""

    magic: int
    version: int
    type_id: int
    envelope_id: int
    correlation_id: int
    """The id of the host's request that caused it."""
    source_kernel: int
    target_kernel: int
    hlc_wall: int
    hlc_logical: int
    hlc_node: int
    priority: int
    payload_size: int
    flags: int
    payload: Any

    @property
    def hlc(self) -> tuple[int, int, int]:
        """`(wall microseconds, logical, node)`. A later stamp compares greater."""
        return self.hlc_wall, self.hlc_logical, self.hlc_node

    @property
    def reserved(self) -> bytes:
        return bytes(_RESERVED)

    def to_bytes(self) -> bytes:
        """The 256-byte header, then the payload."""
        codec = Codec(type(self.payload))
        raw = bytearray(HEADER_BYTES + 8 * codec.words)
        _PACKED.pack_into(raw, 0, *(getattr(self, name) for name in _FIELDS))
        codec.pack_into(raw, HEADER_BYTES, self.payload)
        return bytes(raw[: HEADER_BYTES + self.payload_size])

    @staticmethod
    def from_bytes(raw: bytes, payload_type: type[Struct]) -> Envelope:
        """Reads what `to_bytes` wrote. Raises `ArgumentError` unless it is whole, and holds a `payload_type`."""
        if not isinstance(payload_type, type) or not isinstance(record := element_type(payload_type), Record):
            raise ArgumentError("type-mismatch", "payload_type", "an `lw.Struct`", repr(payload_type))
        codec, size = Codec(payload_type), len(raw)
        if size >= HEADER_BYTES:
            found = dict(zip(_FIELDS, _PACKED.unpack_from(raw), strict=True))
            wanted = {"magic": MAGIC, "version": VERSION, "type_id": codec.type_id, "payload_size": record.size}
            for name, value in wanted.items():
                if found[name] != value:
                    expected = f"the envelope of a {record}, whose `{name}` is {value:#x}"
                    raise ArgumentError("type-mismatch", "raw", expected, f"{found[name]:#x}")
        if size != HEADER_BYTES + record.size:
            raise ArgumentError("size-mismatch", "raw", f"{HEADER_BYTES + record.size} bytes", str(size))
        return read_envelope(bytes(raw) + bytes(7), 0, HEADER_BYTES, codec)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an Envelope is immutable")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Envelope) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.envelope_id, self.hlc))

    def __repr__(self) -> str:
        shown = ("payload", "envelope_id", "correlation_id", "source_kernel", "priority", "hlc")
        return f"Envelope({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def read_envelope(buffer: Any, header: int, payload: int, codec: Codec) -> Envelope:
    """`header` and `payload` are offsets in `buffer`, in bytes."""
    envelope = Envelope()
    envelope.__dict__.update(zip(_FIELDS, _PACKED.unpack_from(buffer, header), strict=False))
    envelope.__dict__["payload"] = codec.unpack_from(buffer, payload)
    return envelope
