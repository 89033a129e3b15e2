"""Draws a diagnostic as text: the source lines in order, each with its marks."""

from __future__ import annotations

import os
import unicodedata
from itertools import groupby
from typing import NamedTuple

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.notebooks import cell_name
from lanewise.diagnostics.span import Span


class _Mark(NamedTuple):
    span: Span
    stroke: str
    label: str


def render(diagnostic: Diagnostic) -> str:
    marks = [_Mark(note.span, "-", note.message) for note in diagnostic.notes]
    marks.append(_Mark(diagnostic.span, "^", diagnostic.label))
    gutter = max(2, *(len(str(mark.span.line)) for mark in marks))
    lines = [f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"]
    for file in dict.fromkeys([diagnostic.file, *(note.file for note in diagnostic.notes)]):
        in_file = sorted((mark for mark in marks if mark.span.file == file), key=lambda mark: mark.span.line)
        head = diagnostic.span if file == diagnostic.file else in_file[0].span
        lines.append(f"{'':{gutter}}--> {_short_path(file)}:{head.line}:{head.column + 1}")
        if not any(mark.span.source_line or mark.label for mark in in_file):
            continue
        lines.append(f"{'':{gutter}} |")
        for number, group in groupby(in_file, key=lambda mark: mark.span.line):
            on_line = list(group)
            lines.append(f"{number:>{gutter}} | {on_line[0].span.source_line.expandtabs(4)}".rstrip())
            lines.extend(f"{'':{gutter}} | {_underline(mark)}".rstrip() for mark in on_line)
    if diagnostic.help:
        lines.append(f"help: {diagnostic.help}")
    return "\n".join(lines)


def _underline(mark: _Mark) -> str:
    before = mark.span.source_line[: mark.span.column]
    start = _width(before)
    return f"{'':{start}}{mark.stroke * max(1, _width(before + mark.span.text) - start)} {mark.label}"


def _width(text: str) -> int:
    """The width in terminal cells, so that marks stay under accented and East Asian names."""
    visible = (char for char in text.expandtabs(4) if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def _short_path(file: str) -> str:
    return cell_name(file) or file.removeprefix(os.getcwd() + os.sep)
