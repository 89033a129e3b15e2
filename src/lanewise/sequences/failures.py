"""Adds the step and the batch to an error's message, and as `.step` and `.batch`. Its class and code stay."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lanewise.diagnostics.errors import CompileError, Error, KernelError
from lanewise.language.source import source_of
from lanewise.sequences.wiring import Wiring


def name_the_step(error: Any, latest: str, wiring: Wiring, *, is_certain: bool) -> None:
    """Adds the name of the step that failed, which is normally `latest`, the one that was running.

    A GPU reports a failed check late, so unless `is_certain`, the step is found from the line that failed.
    """
    names = [latest]
    if isinstance(error, KernelError) and not is_certain:
        *_, place = error.diagnostic.span, *error.diagnostic.span.callers()
        reached = wiring.steps[: 1 + [wired.name for wired in wiring.steps].index(latest)]
        sources = {wired.name: source_of(wired.step.definition) for wired in reached}
        lines = {name: range(it.node.lineno, 1 + (it.node.end_lineno or 0)) for name, it in sources.items()}
        names = [name for name, it in sources.items() if it.file == place.file and place.line in lines[name]] or names
    where = f"step {' or '.join(f'`{name}`' for name in names)}"
    if isinstance(error, Error):
        _prefix(error, f"{where}: ")
    else:
        error.add_note(f"in the sequence's {where}")
    error.step = names[0]


def name_the_batch(error: Exception, number: int) -> Error:
    """Adds the batch's number. An exception that is not an `lw.Error` becomes the cause of one."""
    step, named = getattr(error, "step", None), error
    if not isinstance(named, Error):
        where = f"step `{step}`: " if isinstance(step, str) else ""
        named = Error("batch-failed", f"{where}{type(error).__name__}: {error}")
        named.__cause__ = error
    _prefix(named, f"batch {number}{', ' if isinstance(step, str) else ': '}")
    vars(named).update(batch=number, step=step)
    return named


def _prefix(error: Error, text: str) -> None:
    error.message = text + error.message
    error.args = (error.message,)
    if isinstance(error, KernelError):
        error.diagnostic = replace(error.diagnostic, message=text + error.diagnostic.message)
    elif isinstance(error, CompileError):
        error.diagnostics = [replace(found, message=text + found.message) for found in error.diagnostics]
