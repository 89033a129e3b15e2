"""Parses a CUDA C++ file with libclang, and says where its parts were written."""

from __future__ import annotations

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda import headers
from lanewise.frontend.cuda.cursors import file_position
from lanewise.frontend.cuda.libclang import NATIVE, cindex
from lanewise.frontend.cuda.source_errors import ErrorIndex, SourceError
from lanewise.frontend.cuda.translate.tree import Tree

if TYPE_CHECKING:
    from clang.cindex import Cursor, SourceLocation, TranslationUnit

# Without it, one missing header stops the instantiation of templates.
_KEEP_GOING = 0x200
_OUR_FOLDERS = (os.path.join(headers.INCLUDE, ""), os.path.join(NATIVE, ""))
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\r\n\0]+)', re.MULTILINE)
_SPACED_LAUNCH = re.compile(rb"(?<=[\w>])(?<!operator)(\s*)(< *< *<)([^;]{1,1000}?)(> *> *>)(?=\s*\()")
_MISSING = re.compile(r"'(.*)' file not found")
_NAME_CLASH = re.compile(r"reference to .* is ambiguous|redefinition of|.* conflicts with")
_OLD_STANDARD = re.compile(r"(c|gnu)\+\+(98|03|0x|11|1y|14)")
_WITH_HALVES = (b"cuda_fp16.h", b"cuda_bf16.h", b"cublas", b"mma.h", b"cub/", b"torch/", b"ATen/", b"c10/")
_MOST_SCANNED = 64


class ParseFailure(Exception):
    """Clang gave no syntax tree at all."""


@dataclass(frozen=True)
class Options:
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()
    """Each is `NAME` or `NAME=VALUE`."""
    std: str = "c++17"
    flags: tuple[str, ...] = ()
    """Further arguments for clang, such as `-U` and `-include`."""


class Source:
    """A parsed file. The children of `unit.cursor` leave out what was precompiled."""

    def __init__(self, path: str, content: bytes, unit: TranslationUnit) -> None:
        self.path, self.unit, self.tree = path, unit, Tree()
        self._lines = {os.path.normpath(path): content.splitlines()}
        self._spans: dict[bytes, Span] = {}
        self.lines = cache(self._decoded_lines)

    def _decoded_lines(self, file: str) -> list[str]:
        return [_decode(line) for line in self._raw_lines(file)]

    def span(self, cursor: Cursor, caller: Span | None = None) -> Span:
        if (span := self._spans.get(key := bytes(cursor))) is None:
            extent = cursor.extent
            span = self._spans[key] = self.span_between(extent.start, extent.end)
        return span if caller is None else replace(span, caller=caller)

    def span_between(self, start: SourceLocation, end: SourceLocation) -> Span:
        file, line, column = file_position(start)
        end_file, end_line, end_column = file_position(end)
        # The two ends can lie in different arguments of a macro.
        if end_file != file or (end_line, end_column) <= (line, column):
            end_line, end_column = line, column + 1
        file = os.path.normpath(file or self.path)
        text, start_column = self._locate(file, line, column)
        return Span(file, line, start_column, end_line, self._locate(file, end_line, end_column)[1], None, text)

    @cached_property
    def errors(self) -> list[SourceError]:
        found = []
        for each in self.unit.diagnostics:
            if each.severity >= cindex.Diagnostic.Error:
                try:
                    message = each.spelling
                except UnicodeDecodeError:
                    message = "the text is not UTF-8"
                found.append(SourceError(message, self.span_between(each.location, each.location)))
        return found

    @cached_property
    def missing_headers(self) -> list[str]:
        return list(dict.fromkeys(match[1] for each in self.errors if (match := _MISSING.match(each.message))))

    @cached_property
    def files(self) -> list[str]:
        """The file, and the user's headers that it read."""
        included = (os.path.normpath(each.include.name) for each in self.unit.get_includes())
        return list(dict.fromkeys([self.path, *(name for name in included if not name.startswith(_OUR_FOLDERS))]))

    def first_error(self, function: Cursor) -> SourceError | None:
        """An error in the function or in anything that it uses. With one, its syntax tree cannot be trusted."""
        return self._error_index.first_error(function)

    @cached_property
    def _error_index(self) -> ErrorIndex:
        return ErrorIndex([each for each in self.errors if not _MISSING.match(each.message)], self.span)

    def _raw_lines(self, file: str) -> list[bytes]:
        file = os.path.normpath(file)
        if file not in self._lines:
            self._lines[file] = []
            with suppress(OSError):
                self._lines[file] = Path(file).read_bytes().splitlines()
        return self._lines[file]

    def _locate(self, file: str, line: int, byte_column: int) -> tuple[str, int]:
        """The text of a line, and the column in characters from 0."""
        lines = self._raw_lines(file)
        raw = lines[line - 1] if 0 < line <= len(lines) else b""
        return _decode(raw), len(_decode(raw[: max(byte_column - 1, 0)]))


def parse(
    path: str | os.PathLike[str],
    options: Options | None = None,
    *,
    text: str | None = None,
    appended: str = "",
    cache: Path | None = None,
) -> Source:
    """`text` stands in for the file's, and `appended` follows it. Precompiled headers are kept under `cache`."""
    path, options = os.fspath(path), options or Options()
    content = _read(path) if text is None else text.encode(errors="replace")
    if appended:
        content += f"\n\n{appended}\n".encode()
    if cache is not None and (prelude := _larger_prelude(path, content, options)):
        source = _parse(path, content, options, prelude, cache)
        # The larger prelude declares names that the file did not ask for, and may use for itself.
        if not any(_NAME_CLASH.match(each.message) for each in source.errors):
            return source
    return _parse(path, content, options, headers.RUNTIME_PRELUDE, cache)


def is_ours(cursor: Cursor) -> bool:
    """Whether it was written in our headers or in libc++."""
    file = cursor.location.file
    return file is not None and bool(file.name.startswith(_OUR_FOLDERS))


def _parse(path: str, content: bytes, options: Options, prelude: Path, cache: Path | None) -> Source:
    # Our headers need C++17, which takes nearly all that the earlier standards did.
    standard = "c++17" if _OLD_STANDARD.fullmatch(options.std) else options.std
    flags = [f"-D{each}" for each in options.define]
    for folder in options.include:
        if not _is_replaced(folder):
            flags += ["-iquote", folder, "-I", folder]
    name = os.path.join(os.curdir, path) if path.startswith("-") else path
    files = [(name, _SPACED_LAUNCH.sub(_closed_up, content)), *headers.forwarding_headers()]

    def attempt(*first: str) -> Source:
        arguments = [*headers.base_flags(standard), *first, *flags, *options.flags]
        index = cindex.Index.create(excludeDecls=True)
        return Source(path, content, cindex.TranslationUnit.from_source(name, arguments, files, _KEEP_GOING, index))

    if cache is not None and (compiled := headers.precompiled(prelude, standard, cache)):
        with suppress(cindex.TranslationUnitLoadError):
            return attempt("-include-pch", str(compiled))
    else:
        compiled = None
    try:
        source = attempt("-include", str(headers.RUNTIME_PRELUDE))
    except cindex.TranslationUnitLoadError:
        raise ParseFailure(f"clang could not parse {path} as {standard}") from None
    if compiled is not None:
        # The file parses without it, so it is damaged. The next run makes it anew.
        with suppress(OSError):
            compiled.unlink()
    return source


def _is_replaced(folder: str) -> bool:
    """Whether it holds the toolkit's or PyTorch's own headers, which do not mix with ours."""
    marks = ("cuda_runtime.h", "cub/cub.cuh", "ATen/ATen.h", "torch/all.h")
    return any(os.path.exists(os.path.join(folder, mark)) for mark in marks)


def _larger_prelude(path: str, content: bytes, options: Options) -> Path | None:
    """A guess from the `#include` lines, which decides only how fast the file is parsed."""
    large = set(_INCLUDE.findall(headers.LIBRARY_PRELUDE.read_bytes())) - {b"cuda_runtime.h"}
    pending, seen, names = [(path, content)], {path}, set[bytes]()
    # Such a macro changes the headers of the 16-bit floats, which it cannot do once they are precompiled.
    is_configured = "__CUDA_NO_" in repr(options)
    while pending and len(seen) < _MOST_SCANNED:
        file, text = pending.pop()
        is_configured |= b"__CUDA_NO_" in text
        for name in _INCLUDE.findall(text):
            names.add(name)
            for folder in (os.path.dirname(file), *options.include):
                header = os.path.normpath(os.path.join(folder, os.fsdecode(name)))
                if header not in seen and os.path.isfile(header):
                    seen.add(header)
                    with suppress(OSError):
                        pending.append((header, Path(header).read_bytes()))
    if not any(name.startswith(_WITH_HALVES) for name in names):
        return headers.LIBRARY_PRELUDE if any(x in large or x.startswith(b"thrust/") for x in names) else None
    return headers.LIBRARY_PRELUDE if is_configured or pending else headers.HALVES_PRELUDE


def _closed_up(launch: re.Match[bytes]) -> bytes:
    """Visual Studio formats a launch as `k << <1, 2 >> > ()`, which nvcc takes and clang does not. No column moves."""
    return launch[1] + b"<<<".ljust(len(launch[2])) + launch[3] + b">>>".rjust(len(launch[4]))


def _read(path: str) -> bytes:
    content = Path(path).read_bytes()
    # Visual Studio can save UTF-16, which clang refuses.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content


def _decode(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode("latin-1")
