"""`lanewise check`: the diagnostics of files and folders, and a summary."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

from lanewise.cli.findings import PERFORMANCE_CODES, Findings, check_file
from lanewise.cli.formats import WRITERS
from lanewise.cli.loading import python_files


def check(
    paths: Iterable[Path],
    style: str,
    *,
    unproved: bool,
    performance: bool,
    gathers: bool,
    deny_warnings: bool,
    skip_unrelated: bool,
) -> int:
    files = [file for file in python_files(paths) if not skip_unrelated or _may_use_lanewise(file)]
    findings = Findings()
    for file in files:
        findings.add(check_file(file, performance=PERFORMANCE_CODES if performance else ["gather"] * gathers))
    WRITERS[style](findings.diagnostics + findings.unproved * unproved)
    errors, warnings, counts = findings.count("error"), findings.count("warning"), findings.counts
    summary = (
        f"{_counted(findings.definitions, 'definition')} in {_counted(len(files), 'file')}: "
        f"{_counted(errors, 'error')}, {_counted(warnings, 'warning')}\n"
        f"accesses: {counts['proved']} proved, {counts['checked']} checked at run time, {counts['unproved']} unproved"
    )
    if findings.unproved and not unproved:
        summary += " (--unproved lists what is not proved, and why)"
    if deny_warnings and warnings:
        summary += "\nfailed, because --deny-warnings allows no warning"
    print(summary, file=sys.stderr if style == "json" else sys.stdout)
    return 1 if errors or (deny_warnings and warnings) else 0


def _may_use_lanewise(file: Path) -> bool:
    try:
        return b"lanewise" in file.read_bytes()
    except OSError:
        return True


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
