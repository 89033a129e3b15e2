"""Finds which functions the compiler's errors touch.

Clang recovers from an error by dropping a statement, by putting a placeholder in the tree, or by taking an unknown
type for `int`, and it says nothing more where the damaged declaration is used. A lost barrier looks like a race, so a
function is trusted only if no declaration that it reaches holds an error, is marked invalid, or has a placeholder.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.cursors import children, descendants, is_invalid
from lanewise.frontend.cuda.libclang import cindex

if TYPE_CHECKING:
    from clang.cindex import Cursor


def _kinds(names: str) -> frozenset[int]:
    return frozenset(getattr(cindex.CursorKind, name).value for name in names.split())


_USES = _kinds("DECL_REF_EXPR MEMBER_REF_EXPR CALL_EXPR TYPE_REF MEMBER_REF")
_RECORDS = _kinds("STRUCT_DECL CLASS_DECL UNION_DECL CLASS_TEMPLATE CLASS_TEMPLATE_PARTIAL_SPECIALIZATION")
_UNNAMED_PARTS = _kinds("FIELD_DECL CXX_BASE_SPECIFIER DESTRUCTOR")
_PARAMETERS = _kinds("PARM_DECL TEMPLATE_TYPE_PARAMETER TEMPLATE_NON_TYPE_PARAMETER")
_LOCALS = _kinds("VAR_DECL PARM_DECL")
_PLACEHOLDER = cindex.CursorKind.UNEXPOSED_EXPR.value
_LAMBDA = cindex.CursorKind.LAMBDA_EXPR.value


@dataclass(frozen=True)
class SourceError:
    """One of clang's errors."""

    message: str
    span: Span


class ErrorIndex:
    def __init__(self, errors: list[SourceError], span_of: Callable[[Cursor], Span]) -> None:
        self._span_of = span_of
        self._by_file: dict[str, list[SourceError]] = defaultdict(list)
        for error in errors:
            self._by_file[error.span.file].append(error)
        self._examined: dict[Cursor, SourceError | list[Cursor]] = {}

    def first_error(self, function: Cursor) -> SourceError | None:
        if not self._by_file:
            return None
        pending, seen = deque([function]), {function}
        while pending:
            declaration = pending.popleft()
            if (found := self._examined.get(declaration)) is None:
                found = self._examined[declaration] = self._examine(declaration)
            if isinstance(found, SourceError):
                return found
            pending += (used for used in found if used not in seen)
            seen.update(found)
        return None

    def _examine(self, declaration: Cursor) -> SourceError | list[Cursor]:
        """The declaration's own error, or else the declarations that it uses."""
        declaration = declaration.get_definition() or declaration
        if declaration.kind == cindex.CursorKind.ENUM_CONSTANT_DECL:
            declaration = declaration.semantic_parent
        parts, others = [declaration], []
        if declaration._kind_id in _RECORDS:
            # Another member with an error spoils only what names it.
            members = children(declaration)
            parts = [each for each in members if each._kind_id in _UNNAMED_PARTS]
            others = [each for each in members if each._kind_id not in _UNNAMED_PARTS]
        if error := self._error_within(declaration, others):
            return error
        if is_invalid(declaration):
            return self._error_within(declaration) or self._unexplained(declaration)

        used: dict[Cursor, None] = {}
        damaged = None
        nodes = [node for part in parts for node in descendants(part)]
        # The body of a generic lambda is a template, in which types are unknown with no error.
        is_template = any(node._kind_id == _LAMBDA for node in nodes)
        for node in nodes:
            kind = node._kind_id
            if kind in _USES:
                if (target := node.referenced) is not None and target._kind_id not in _PARAMETERS:
                    used[target] = None
            elif kind in _LOCALS and is_invalid(node):
                damaged = damaged or node
            elif kind == _PLACEHOLDER and not is_template and node.type.kind == cindex.TypeKind.DEPENDENT:
                damaged = damaged or node
        if damaged is not None:
            # The declaration that caused it has the better message.
            causes = (self._error_within(target) for target in used)
            return next(filter(None, causes), None) or self._unexplained(damaged)
        return list(used)

    def _error_within(self, cursor: Cursor, excepted: Sequence[Cursor] = ()) -> SourceError | None:
        span = self._span_of(cursor)
        for error in self._by_file.get(span.file, ()):
            if _holds(span, error) and not any(_holds(self._span_of(each), error) for each in excepted):
                return error
        return None

    def _unexplained(self, cursor: Cursor) -> SourceError:
        span = self._span_of(cursor)
        return SourceError(f"`{cursor.spelling or span.text}` depends on a declaration that has an error", span)


def _holds(span: Span, error: SourceError) -> bool:
    return (span.line, span.column) <= (error.span.line, error.span.column) <= (span.end_line, span.end_column)
