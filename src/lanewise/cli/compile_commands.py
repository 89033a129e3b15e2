"""Reads the flags of each file from a build's `compile_commands.json`."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanewise.cli.loading import Misuse
from lanewise.definitions.cuda.outcomes import Request

_FLAG = re.compile(
    r"(-I|--include-path|-isystem|--system-include|-iquote|-D|--define-macro|-U|--undefine-macro|--?std|-include"
    r"|--pre-include|--options-file|-optf|@)=?(.*)",
    re.DOTALL,
)
_MAX_NESTING = 4


class CompileCommands:
    def __init__(self, path: Path) -> None:
        path = path / "compile_commands.json" if path.is_dir() else path
        self._commands: dict[str, tuple[str, Sequence[str]]] = {}
        try:
            for entry in json.loads(path.read_bytes()):
                folder = os.path.join(path.absolute().parent, entry.get("directory", ""))
                words = entry.get("arguments") or entry["command"]
                self._commands.setdefault(os.path.realpath(os.path.join(folder, entry["file"])), (folder, words))
        except OSError as error:
            raise Misuse(f"{path} cannot be read: {error.strerror}") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise Misuse(f"{path} is not a list of compile commands, each with a `file` and a `command`") from None

    def request_for(self, file: str) -> Request:
        """A file with no entry, such as a header, takes the flags of the nearest CUDA file."""
        file = os.path.realpath(file)
        candidates = [file] if file in self._commands else [each for each in self._commands if each.endswith(".cu")]
        if not candidates:
            return Request()
        folder, words = self._commands[max(candidates, key=lambda each: len(os.path.commonpath([each, file])))]
        include, define, flags, std = list[str](), list[str](), list[str](), Request().std
        for flag, value in _flags(words, folder, 0):
            if flag in ("-I", "--include-path", "-isystem", "--system-include", "-iquote"):
                include.append(os.path.normpath(os.path.join(folder, value)))
            elif flag in ("-D", "--define-macro"):
                define.append(value)
            elif flag in ("-U", "--undefine-macro"):
                flags.append(f"-U{value}")
            elif flag.endswith("std"):
                std = value
            else:
                flags += ["-include", beside if os.path.isfile(beside := os.path.join(folder, value)) else value]
        return Request(tuple(include), tuple(define), std, tuple(flags))


def _flags(command: str | Sequence[str], folder: str, depth: int) -> Iterator[tuple[str, str]]:
    """CMake gives nvcc its folders in a file of options."""
    try:
        words = iter(shlex.split(command) if isinstance(command, str) else map(str, command))
    except (ValueError, TypeError):
        raise Misuse(f"a compile command cannot be split into words: {command}") from None
    for word in words:
        if match := _FLAG.fullmatch(word):
            flag, value = match[1], match[2] or next(words, "")
            if flag not in ("--options-file", "-optf", "@"):
                yield from [] if word.startswith(("-include-", "-stdlib")) else [(flag, value)]
            elif depth < _MAX_NESTING and (file := Path(folder, value)).is_file():
                yield from _flags(file.read_text(errors="replace"), folder, depth + 1)
