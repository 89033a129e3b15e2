"""Writes diagnostics for people, for programs, for GitHub's annotations, and for code scanning."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from lanewise import __version__
from lanewise.diagnostics.diagnostic import Diagnostic, Note
from lanewise.diagnostics.span import Span

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_GITHUB_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_GITHUB_PROPERTY = _GITHUB_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def write_text(diagnostics: Iterable[Diagnostic], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    for diagnostic in diagnostics:
        if wants_colour(stream):
            _write_in_colour(diagnostic, stream)
        else:
            print(diagnostic, end="\n\n", file=stream)


def _write_in_colour(diagnostic: Diagnostic, stream: TextIO) -> None:
    from rich.console import Console
    from rich.text import Text

    text, colour = Text(str(diagnostic)), _COLOURS[diagnostic.severity]
    text.highlight_regex(r"\A.*|(?m:^help:)", "bold")
    text.highlight_regex(r"\A\w+\[[\w-]+\]|(?m:^ +\| +\^.*)", f"bold {colour}")
    text.highlight_regex(r"(?m)^ +\| +-.*|^ *\d* \||^ +-->", "not bold blue")
    Console(file=stream, soft_wrap=True).print(text, end="\n\n")


def write_json(diagnostics: Iterable[Diagnostic]) -> None:
    entries = [
        {
            "code": diagnostic.code,
            "severity": diagnostic.severity,
            **_place(diagnostic),
            "help": diagnostic.help,
            "notes": [_place(note) for note in diagnostic.notes],
        }
        for diagnostic in diagnostics
    ]
    print(json.dumps(entries, indent=2))


def _place(located: Diagnostic | Note) -> dict[str, str | int]:
    return {"file": located.file, "line": located.line, "column": located.column, "message": located.message}


def write_github(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        place = {"file": os.path.relpath(diagnostic.file), "line": diagnostic.line, "col": diagnostic.column}
        properties = (place | {"title": diagnostic.code}).items()
        listed = ",".join(f"{name}={str(value).translate(_GITHUB_PROPERTY)}" for name, value in properties)
        print(f"::{_GITHUB_LEVELS[diagnostic.severity]} {listed}::{str(diagnostic).translate(_GITHUB_MESSAGE)}")


def write_sarif(diagnostics: Iterable[Diagnostic]) -> None:
    """SARIF 2.1.0, which code scanning takes. A path is relative to the working folder if it lies under it."""
    found = list(diagnostics)
    codes = sorted({diagnostic.code for diagnostic in found})
    rules = [
        {"id": code, "shortDescription": {"text": code}, "help": {"text": f"Run `lanewise explain {code}`."}}
        for code in codes
    ]
    results = [
        {
            "ruleId": each.code,
            "ruleIndex": codes.index(each.code),
            "level": each.severity,
            "message": {"text": each.message + (each.help and f"\nhelp: {each.help}")},
            "locations": [_sarif_location(each.span)],
            "relatedLocations": [
                {"id": at, **_sarif_location(note.span), "message": {"text": note.message}}
                for at, note in enumerate(each.notes)
            ],
        }
        for each in found
    ]
    driver = {"name": "lanewise", "version": __version__, "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    print(json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2))


def _sarif_location(span: Span) -> dict[str, object]:
    path = Path(span.file).absolute()
    uri = quote(os.fsencode(path.relative_to(Path.cwd()))) if path.is_relative_to(Path.cwd()) else path.as_uri()
    region = {"startLine": max(span.line, 1), "startColumn": span.column + 1}
    if (span.end_line, span.end_column) > (span.line, span.column):
        region |= {"endLine": span.end_line, "endColumn": span.end_column + 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


WRITERS = {"text": write_text, "json": write_json, "github": write_github, "sarif": write_sarif}
