"""`lanewise check`: the diagnostics of files and folders, and a summary."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lanewise.cli.findings import PERFORMANCE_CODES, Findings, check_file
from lanewise.cli.formats import WRITERS
from lanewise.cli.loading import Misuse, is_cuda, source_files
from lanewise.cli.sizes import GivenSizes, SizeOption
from lanewise.definitions.cuda.outcomes import Request


def check(
    paths: Iterable[Path],
    style: str,
    *,
    unproved: bool,
    performance: bool,
    gathers: bool,
    deny_warnings: bool,
    skip_unrelated: bool,
    verbose: bool,
    commands: Path | None,
    sizes: Iterable[SizeOption],
    **cuda_options: Any,
) -> int:
    paths, request = list(paths), Request(**cuda_options)
    files = source_files(paths)
    cuda_files = [file for file in files if is_cuda(file)]
    # Importing runs a file. The scripts that lie in a folder of C++ were not written with that in mind.
    named = {path.resolve() for path in paths}
    scripts = [file for file in files if not is_cuda(file) and not request.kernel]
    scripts = [
        x for x in scripts if not (skip_unrelated or (cuda_files and x.resolve() not in named)) or _may_use_lanewise(x)
    ]
    files, findings = [*scripts, *cuda_files], Findings()
    if cuda_files:
        from lanewise.cli.cuda_files import check_cuda_files

        findings.add(check_cuda_files(cuda_files, request, commands, verbose=verbose))
    elif request.kernel or request.block or request.grid:
        raise Misuse("--kernel, --block and --grid are for .cu and .cuh files, and there are none")
    given = GivenSizes(sizes)
    for file in scripts:
        notes = PERFORMANCE_CODES if performance else ["gather"] * gathers
        findings.add(check_file(file, performance=notes, sizes=given))
    if not findings.count("error"):
        given.demand_used()
    WRITERS[style](findings.diagnostics + findings.unproved * unproved)
    errors, warnings, counts = findings.count("error"), findings.count("warning"), findings.counts
    summary = (
        f"{_counted(findings.definitions, 'definition' if scripts or not cuda_files else 'kernel')} "
        f"in {_counted(len(files), 'file')}: {_counted(errors, 'error')}, {_counted(warnings, 'warning')}"
    )
    unchecked = {each.span for each in findings.diagnostics if (each.code, each.severity) == ("unchecked", "note")}
    summary += f", {len(unchecked)} unchecked" * bool(unchecked)
    if scripts or not cuda_files:
        summary += f"\naccesses: {counts['proved']} proved, {counts['checked']} checked at run time, "
        summary += f"{counts['unproved']} unproved"
    elif unproved:
        summary += f"\naccesses: {counts['proved']} proved, {counts['checked'] + counts['unproved']} unproved"
    if findings.unproved and not unproved:
        summary += " (--unproved lists what is not proved, and why)"
    if is_denied := deny_warnings and (warnings or unchecked):
        summary += f"\nfailed, because --deny-warnings allows no {'warning' if warnings else 'unchecked kernel'}"
    print(summary, file=sys.stderr if style in ("json", "sarif") else sys.stdout)
    return 1 if errors or is_denied else 0


def _may_use_lanewise(file: Path) -> bool:
    try:
        return b"lanewise" in file.read_bytes()
    except OSError:
        return True


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
