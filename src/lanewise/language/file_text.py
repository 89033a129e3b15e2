"""The text of a function's file, and whether it is still the text that Python compiled.

lanewise compiles from source, and a file can be saved while the process runs. So the text that is first read for a
module is kept for all its functions. If even that text may be newer than the module, `language.source` compares it with
the function's bytecode.
"""

from __future__ import annotations

import inspect
import linecache
import os
import struct
import sys
import time
from importlib.machinery import SourceFileLoader
from types import FunctionType
from typing import Any, NamedTuple

_IMPORTED_AT = time.time()
_PYC_HEADER = struct.Struct("<4xIII")
"""The flags, which are 0 unless the source is identified by a hash, and then the source's time and size."""


class FileText(NamedTuple):
    lines: list[str]
    is_original: bool = True
    """Python certainly compiled this text."""
    is_edited: bool = False
    """Python certainly compiled a different text. If neither flag is set, it is not known."""


_first_read: dict[str, tuple[object, FileText]] = {}
"""The text of each file, with the import that it was read for."""


def file_text_of(function: FunctionType) -> FileText:
    file, module = function.__code__.co_filename, function.__globals__
    # Each import or reload makes a new spec. A script has none, but it has a loader of its own.
    this_import = module.get("__spec__") or _plain_loader(module)
    if this_import is not None and file in _first_read and _first_read[file][0] is this_import:
        return _first_read[file][1]
    text = _read(function)
    if this_import is not None and text.lines and not text.is_edited:
        _first_read[file] = this_import, text
    return text


def _plain_loader(module: dict[str, Any]) -> object:
    """The module's loader, if it is Python's standard one. Others, such as pytest's, may rewrite the code."""
    return loader if type(loader := module.get("__loader__")) is SourceFileLoader else None


def _read(function: FunctionType) -> FileText:
    file, module = function.__code__.co_filename, function.__globals__
    linecache.checkcache(file)
    try:
        # Only `inspect` finds what was typed at the prompt of Python 3.13, but it is slower.
        lines = linecache.getlines(file, module) or inspect.findsource(function)[0]
    except OSError:
        return FileText([])
    # A notebook's cell, a doctest and a file in an archive have no time, and never change.
    if linecache.cache.get(file, ())[1:2] == (None,) or str(module.get("__name__")).startswith("lanewise."):
        return FileText(lines)
    try:
        status = os.stat(file)
    except OSError:
        return FileText(lines, is_original=False)
    is_plain = _plain_loader(module) is not None
    agrees = _agrees_with_pyc(module.get("__cached__"), status) if is_plain else None
    if status.st_ctime < _IMPORTED_AT:
        return FileText(lines, is_original=agrees or not is_plain)
    return FileText(lines, is_original=False, is_edited=agrees is False and not sys.dont_write_bytecode)


def _agrees_with_pyc(pyc: str | None, source: os.stat_result) -> bool | None:
    """Whether the .pyc file was compiled from a source of this time and size. None if there is no such file."""
    try:
        with open(pyc or "", "rb") as file:
            flags, *stamp = _PYC_HEADER.unpack(file.read(_PYC_HEADER.size))
    except (OSError, struct.error):
        return None
    return bool(flags) or stamp == [int(source.st_mtime) & 0xFFFFFFFF, source.st_size]
