"""Finds what `FILE` or `FILE:NAME` stands for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from lanewise.cli.discovery import definitions_in
from lanewise.cli.findings import import_failure
from lanewise.cli.loading import Misuse, imported
from lanewise.diagnostics.errors import CompileError


@contextmanager
def named_module(file: str | Path) -> Iterator[ModuleType]:
    """Imports a file for the length of the `with`. A failure to do so is a `CompileError`."""
    if not Path(file).is_file():
        raise Misuse(f"{file} is not a file")
    with ExitStack() as stack:
        try:
            module = stack.enter_context(imported(Path(file)))
        except (Exception, SystemExit) as error:
            raise CompileError(import_failure(Path(file), error)) from None
        yield module


@contextmanager
def named_definition(reference: str, kinds: Any, what: str) -> Iterator[Any]:
    """Gives the object, which must be of one of `kinds`. The file stays imported within the `with`."""
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise Misuse(f"expected FILE:NAME, as in kernels.py:saxpy, got {reference}")
    with named_module(file) as module:
        named = vars(module) | {path: definition for definition, path in definitions_in(module).items()}
        found = {key: value for key, value in named.items() if isinstance(value, kinds)}
        if name not in found:
            raise Misuse(f"{file} has no {what} `{name}`; it has {', '.join(found) or 'none'}")
        yield found[name]
