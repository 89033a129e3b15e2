"""`lanewise show`: the code, the plan or a picture of one definition."""

from __future__ import annotations

import io
import sys

from lanewise.actors.definition import Actor
from lanewise.cli.naming import named_definition
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.sequences.sequence import Sequence


def show(reference: str, kind: str | None) -> int:
    with named_definition(reference, Kernel | Actor | Parallel | Sequence, "kernel") as found:
        text = found.source(kind or ("plan" if isinstance(found, Sequence) else "ir"))
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # A file of TOML or SVG is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text.rstrip("\n"))
    return 0
