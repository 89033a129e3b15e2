"""Writes and checks the header of the envelope in a slot. The reserved bytes start as zero and are never written."""

from typing import Any

from lanewise.language.definition import func
from lanewise.library.mail import layout as at


@func
def write_header(
    mem: Any, own: Any, end: Any, slot: Any, number: Any, cause: Any, priority: Any, tag: Any, size_and_flags: Any
) -> None:
    """`tag` is the type id. The stamp is the sender's clock as it stands, so the caller ticks that first."""
    mem[slot + at.MAGIC_AND_VERSION] = at.SIGNATURE
    mem[slot + at.TYPE_ID] = tag
    mem[slot + at.ENVELOPE_ID] = number
    mem[slot + at.CORRELATION_ID] = cause
    mem[slot + at.SOURCE] = own[at.KERNEL_ID]
    mem[slot + at.TARGET] = own[end + at.PEER_ID]
    mem[slot + at.HLC_WALL] = own[at.WALL]
    mem[slot + at.HLC_LOGICAL] = own[at.LOGICAL]
    mem[slot + at.NODE_AND_PRIORITY] = own[at.NODE] | priority << 32
    mem[slot + at.SIZE_AND_FLAGS] = size_and_flags


@func
def is_intact(mem: Any, own: Any, end: Any, slot: Any) -> Any:
    """Whether the header is well formed and belongs on this link. Unlike `and`, `&` lets a GPU load all at once."""
    return (
        (mem[slot + at.MAGIC_AND_VERSION] == at.SIGNATURE)
        & (mem[slot + at.SOURCE] == own[end + at.PEER_ID])
        & (mem[slot + at.TARGET] == own[at.KERNEL_ID])
        & (mem[slot + at.NODE_AND_PRIORITY] >> 34 == 0)
        & (mem[slot + at.HLC_WALL] | mem[slot + at.HLC_LOGICAL] >= 0)
    )
