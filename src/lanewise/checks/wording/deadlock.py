"""The words for a wait for a block that may not have started."""

from __future__ import annotations

from lanewise.checks.findings import UnsafeWait
from lanewise.checks.wording.phrases import Text
from lanewise.diagnostics.diagnostic import Note


def deadlock_text(wait: UnsafeWait) -> Text:
    message = f"this waits for `{wait.array}` to be written by a block that may not have started"
    help = (
        "split the kernel in two where all blocks must meet; to wait only for earlier blocks, number them with "
        "`lw.atomic_add` on a counter, since blocks start in no fixed order"
    )
    return Text(message, "may wait for ever", help, [Note(span, "the write that it waits for") for span in wait.writes])
