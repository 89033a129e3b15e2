"""The words for a read of shared memory that nothing has written."""

from __future__ import annotations

from lanewise.checks.findings import UninitializedRead
from lanewise.checks.wording.phrases import Text, coordinates, of_block, with_sizes
from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n


def uninitialized_text(read: UninitializedRead) -> Text:
    buffer, field = read.op.place.buffer, read.op.place.field
    element = buffer.element_name(field, read.indices)
    verb = "reads" if isinstance(read.op, n.Load) else "uses the old value of"
    thread = f"thread {coordinates(read.thread.thread)}{of_block(read.thread)}"
    call = with_sizes({**read.sizes, **dict(read.arguments)})
    message = f"{call}{thread} {verb} {element}, which no thread of its block has written"
    help = f"write every element of `{buffer.name}` that is read, then call `lw.sync_threads()`"
    notes = [Note(buffer.span, "shared memory starts unwritten in every block")]
    return Text(message, "may hold anything", help, notes)
