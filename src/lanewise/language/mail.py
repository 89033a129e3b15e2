"""What handlers and the host share: the envelope's header, addresses, and the type ids of records.

All of this is a stored format. `HEADER` is the one definition of the header, for Python, compiled code and C++.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import FixedArray, Member, Record, Scalar, element_and_shape, i64, u32, u64
from lanewise.language.struct import element_type

HEADER = Record(
    "Header",
    (
        ("magic", u32),
        ("version", u32),
        ("type_id", u64),
        ("envelope_id", u64),
        ("correlation_id", u64),
        ("source_kernel", u64),
        ("target_kernel", u64),
        ("hlc_wall", u64),
        ("hlc_logical", u64),
        ("hlc_node", u32),
        ("priority", u32),
        ("payload_size", u32),
        ("flags", u32),
    ),
)
HEADER_BYTES = 256
"""What follows the fields is reserved, and zero."""
MAGIC, VERSION = 0xCAFEBABE, 1
EXTRA = 1
"""The flag of a response that `ctx.respond` sent ahead of the handler's own result."""
PRIORITIES = 4
MAX_PAYLOAD_BYTES = 4096


def type_id(record: Record) -> int:
    """The first eight bytes, little-endian, of the SHA-256 of a text such as `Hit{x:f32,id:u32}`."""
    return int.from_bytes(hashlib.sha256(_type_text(record).encode()).digest()[:8], "little")


def _type_text(element: Member) -> str:
    if isinstance(element, FixedArray):
        return _type_text(element.element) + "".join(f"[{extent}]" for extent in element.shape)
    if isinstance(element, Scalar):
        return element.name
    return element.name + "{" + ",".join(f"{name}:{_type_text(field)}" for name, field in element.fields) + "}"


def words_of(record: Record) -> int:
    """The record's size in 64-bit words, the unit in which queues copy it."""
    return -(-record.size // 8)


@dataclass(frozen=True, repr=False)
class AddressType(Record):
    """The type of an address. It is a record, so it goes wherever one does. Its field numbers the actor's output."""

    message: Record


def holds_address(element: object) -> bool:
    return isinstance(element, AddressType) or (
        isinstance(element, Record) and any(holds_address(element_and_shape(field)[0]) for _, field in element.fields)
    )


_Message = TypeVar("_Message")


class Address(Generic[_Message]):
    """`lw.Address[Request]`: a handler's parameter that names an actor of its system which takes a `Request`."""

    def __class_getitem__(cls, written: object) -> Any:
        message = element_type(written)
        if not isinstance(message, Record):
            raise ArgumentError("type-mismatch", "lw.Address", "an `lw.Struct`", repr(written))
        return AddressType(f"Address[{message}]", (("_outlet", i64),), message)


class ActorContext:
    """A handler's first parameter. It exists only in compiled code."""

    send: Callable[..., None]
    """`send(address, msg, priority=...)` waits while the queue is full. The default priority is the last message's."""
    try_send: Callable[..., bool]
    respond: Callable[[Any], None]
    """Sends the host an extra response."""
    try_recv: Callable[[], tuple[bool, Any]]
    peek: Callable[[], tuple[bool, Any]]
    stop: Callable[[], None]
    """Ends this actor after the current message."""
    header: Any
    """The header of the last message taken."""
    pending: int
    output_size: int
    processed: int
    """How many messages were taken before the last one."""
    should_stop: bool
    hlc_now: Callable[[], tuple[int, int, int]]
    hlc_tick: Callable[[], tuple[int, int, int]]
    hlc_update: Callable[[tuple[int, int, int]], tuple[int, int, int]]
