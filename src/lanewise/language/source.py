"""Finds a definition's syntax tree in its file, and turns positions in that tree into spans."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import TypeAlias

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.diagnostics.span import Span
from lanewise.language.definition import Definition

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Positioned: TypeAlias = ast.expr | ast.stmt | ast.arg | ast.keyword


@dataclass(frozen=True)
class Source:
    file: str
    lines: Sequence[str]
    node: FunctionNode

    def span(self, node: Positioned, caller: Span | None = None) -> Span:
        end_line = node.end_lineno or node.lineno
        first, last = self.lines[node.lineno - 1], self.lines[end_line - 1]
        column, end_column = _characters(first, node.col_offset), _characters(last, node.end_col_offset or 0)
        return Span(self.file, node.lineno, column, end_line, end_column, caller, first.rstrip("\r\n"))


def _characters(line: str, utf8_offset: int) -> int:
    return utf8_offset if line.isascii() else len(line.encode()[:utf8_offset].decode())


def source_of(definition: Definition) -> Source:
    code, text = definition.function.__code__, definition.text
    source = "".join(text.lines)
    if (found := code if text.is_original else _same_code_in(source, code)) is None:
        raise _edited(definition)
    candidates = _functions_in(source).get((found.co_name, found.co_firstlineno), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _compiles_to(node, found)][-1:]
    if not candidates:
        help = "define it in a file, IPython or a notebook, not in `exec`, `python -c` or standard input"
        raise _no_source(code, f"the source of `{definition.name}` cannot be found", help)
    # Bytecode does not hold the annotations of local variables, so comparing it would miss an edit to one.
    if text.is_edited and any(isinstance(node, ast.AnnAssign) for node in ast.walk(candidates[0])):
        raise _edited(definition)
    return Source(code.co_filename, text.lines, candidates[0])


def _edited(definition: Definition) -> CompileError:
    what = f"the file of `{definition.name}` has changed since Python read it"
    return _no_source(definition.function.__code__, what, "reload the module, or start the program again")


def _no_source(code: CodeType, what: str, help: str) -> CompileError:
    span = Span(code.co_filename, code.co_firstlineno)
    return CompileError([diagnose("no-source", span, f"{what}, and lanewise compiles from source", help=help)])


def _same_code_in(text: str, code: CodeType) -> CodeType | None:
    """The function of `text` that has the same bytecode. An edit elsewhere may have moved it to another line."""
    wanted, line = _without_positions(code), code.co_firstlineno
    named = _compiled(text, code.co_flags & annotations.compiler_flag).get(code.co_qualname, [])
    same = (each for each in named if _without_positions(each) == wanted)
    return min(same, key=lambda it: (abs(it.co_firstlineno - line), it.co_linetable != code.co_linetable), default=None)


def _without_positions(code: CodeType) -> CodeType:
    constants = tuple(_without_positions(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants)


@lru_cache(maxsize=32)
def _compiled(text: str, flags: int) -> dict[str, list[CodeType]]:
    """Compiles a module's text without running it, and gives its code objects by qualified name."""
    found: dict[str, list[CodeType]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            codes = [compile(text, "<source>", "exec", flags, dont_inherit=True)]
    except (SyntaxError, ValueError):
        return found
    for code in codes:
        found.setdefault(code.co_qualname, []).append(code)
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return found


@lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, int], list[FunctionNode]]:
    """The function nodes of a text, by the name and first line that a code object has. Outer ones come first."""
    found: dict[tuple[str, int], list[FunctionNode]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append(node)
    return found


def _compiles_to(node: FunctionNode, code: CodeType) -> bool:
    """Tells apart lambdas on one line, by where their instructions come from."""
    assert isinstance(node, ast.Lambda)
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    places = [(line or 0, column or 0) for line, _, column, end_column in code.co_positions() if end_column]
    return all(start <= place <= end for place in places)
