"""`lanewise show`: the code, the plan or a picture of one definition."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lanewise.actors.definition import Actor
from lanewise.cli.naming import named_definition
from lanewise.cli.sizes import GivenSizes, SizeOption
from lanewise.definitions.cuda.outcomes import Request
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.sequences.sequence import Sequence


def show(
    reference: str, kind: str | None, commands: Path | None, sizes: Iterable[SizeOption], **cuda_options: Any
) -> int:
    # The name of a C++ kernel may have colons of its own.
    if in_cuda := re.fullmatch(r"(.*?\.cuh?):(.+)", reference, re.IGNORECASE):
        from lanewise.cli.cuda_files import cuda_source

        text = cuda_source(Path(in_cuda[1]), in_cuda[2], kind or "ir", Request(**cuda_options), commands)
    else:
        with named_definition(reference, Kernel | Actor | Parallel | Sequence, "kernel") as found:
            found = (given := GivenSizes(sizes)).applied(found)
            given.demand_used()
            text = found.source(kind or ("plan" if isinstance(found, Sequence) else "ir"))
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # A file of TOML or SVG is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text.rstrip("\n"))
    return 0
