"""The part of `lanewise check` that takes CUDA C++: each file's flags, the progress bar, and one list of findings."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lanewise.cli.compile_commands import CompileCommands
from lanewise.cli.cuda_workers import check_files
from lanewise.cli.findings import Findings
from lanewise.cli.loading import Misuse
from lanewise.definitions.cuda import require_clang
from lanewise.definitions.cuda.outcomes import Request
from lanewise.diagnostics.diagnostic import Diagnostic, in_source_order
from lanewise.diagnostics.errors import ArgumentError

_SAME_FAULT = {"possible-race": "data-race", "warp-lockstep": "data-race", "possible-out-of-bounds": "out-of-bounds"}


def check_cuda_files(files: Sequence[Path], given: Request, commands: Path | None, *, verbose: bool) -> Findings:
    """`given.std` is empty if the command line has none."""
    with _progress(len(files)) as advance:
        results = check_files(dict(zip(map(str, files), _requests_for(files, given, commands), strict=True)), advance)
    outcomes = [outcome for each in results.values() for outcome in each]
    if given.kernel and not outcomes:
        raise Misuse(f"no kernel is called `{given.kernel}`")
    # A header knows less about its kernels than the files that launch them do.
    elsewhere = [each for path, found in results.items() for each in found if each.definition.file != path]
    superseded = {each.definition for each in elsewhere if each.is_checked and each.has_block}
    outcomes = [
        each
        for path, found in results.items()
        for each in found
        if each.has_block or each.definition.file != path or each.definition not in superseded
    ]
    findings = Findings(definitions=len({each.definition for each in outcomes}))
    shown = (found for each in outcomes for found in each.diagnostics if verbose or found.code != "checked")
    findings.diagnostics = _once_each(shown)
    findings.unproved = _once_each(found for each in outcomes for found in each.unproved)
    # The accesses of a kernel are counted once, however many instances and launches it has.
    for counts in {each.definition: each.counts for each in reversed(outcomes) if each.is_checked}.values():
        findings.counts += counts
    return findings


def cuda_source(file: Path, name: str, kind: str, given: Request, commands: Path | None) -> str:
    """What `lanewise show` prints for a C++ kernel."""
    require_clang()
    from lanewise.definitions.cuda.kernel import CudaKernel
    from lanewise.definitions.cuda.module import CudaModule
    from lanewise.frontend.cuda.parsing import Options

    (request,) = _requests_for([file], given, commands)
    try:
        kernel = CudaModule(os.path.abspath(file), None, Options(*request[:4]))[name]
        if not isinstance(kernel, CudaKernel):
            raise Misuse(f"`{name}` is a variable, and not a kernel")
        return kernel.source(kind, block=request.block, grid=request.grid)
    except ArgumentError as error:
        raise Misuse(error.message + "\nhelp: give --block" * (error.parameter == "block")) from None


def _requests_for(files: Sequence[Path], given: Request, commands: Path | None) -> Iterator[Request]:
    database = None if commands is None else CompileCommands(commands)
    for file in files:
        built = Request() if database is None else database.request_for(str(file))
        include = (*map(os.path.abspath, given.include), *built.include)
        yield given._replace(
            include=include, define=(*built.define, *given.define), std=given.std or built.std, flags=built.flags
        )


def _once_each(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Instances, launches and inlined calls repeat a fault. The first is kept, or the first that is an error."""
    kept: dict[object, Diagnostic] = {}
    for found in sorted(diagnostics, key=lambda found: found.severity != "error"):
        place = replace(found.span, caller=None)
        reason = {"checked": found.message, "unchecked": found.message.partition("is not checked")[2]}.get(found.code)
        kept.setdefault((place, _SAME_FAULT.get(found.code, found.code), reason), found)
    return in_source_order(list(kept.values()))


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # With no thread to refresh it, no child can be forked while one holds a lock.
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task("checking", total=total)
        yield lambda: bar.update(task, advance=1, refresh=True)
