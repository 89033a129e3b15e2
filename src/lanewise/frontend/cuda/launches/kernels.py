"""Finds a file's kernels and the instances of its kernel templates, and names them as C++ does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.cursors import children, descendants, has_attribute
from lanewise.frontend.cuda.launches.host_tree import kind_of
from lanewise.frontend.cuda.libclang import cindex
from lanewise.frontend.cuda.parsing import Source, is_ours

if TYPE_CHECKING:
    from clang.cindex import Cursor

WANTED = "__lw_wanted"
_SCOPES = ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL", "STRUCT_DECL", "CLASS_DECL")
_FUNCTIONS = ("FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR")


@dataclass(frozen=True, eq=False)
class KernelDefinition:
    """A kernel, an instance of a kernel template, or the template itself."""

    cursor: Cursor
    name: str
    """With its namespaces and its template's arguments."""
    span: Span
    """Its name in its definition, which all the instances of a template share."""
    is_template: bool

    def is_called(self, name: str) -> bool:
        """`name` may leave out the namespaces, or the template's arguments."""
        own, wanted = (re.sub(r"\s+", "", text) for text in (self.name, name.removeprefix("::")))
        own = own if "<" in wanted else own.partition("<")[0]
        return own == wanted or own.endswith(f"::{wanted}")


def declarations(source: Source) -> Iterator[Cursor]:
    """The user's functions and variables. Clang lists the instances of templates among them."""
    pending, seen = children(source.unit.cursor)[::-1], set()
    while pending:
        cursor = pending.pop()
        if (kind := kind_of(cursor)) in (*_SCOPES, *_FUNCTIONS, "VAR_DECL") and not is_ours(cursor):
            if kind in _SCOPES:
                pending += children(cursor)[::-1]
            elif cursor not in seen:
                seen.add(cursor)
                yield cursor


def is_kernel(cursor: Cursor) -> bool:
    return kind_of(cursor) in _FUNCTIONS and has_attribute(cursor, cindex.CursorKind.CUDAGLOBAL_ATTR)


def defined_kernel(source: Source, cursor: Cursor) -> KernelDefinition | None:
    """None if `cursor` is no kernel, or if its body is in another file."""
    definition = cursor.get_definition() or cursor
    if not is_kernel(definition):
        return None
    start, end = definition.location, definition.extent.end
    span = source.span_between(start, start)
    # After an error, clang may drop a body that the text has.
    last = source.span_between(end, end)
    if not definition.is_definition() and not last.source_line[last.column :].lstrip().startswith("{"):
        if not any(each.span.file == span.file and span.line <= each.span.line <= last.line for each in source.errors):
            return None
    width = len(re.match(r"\w*", span.source_line[span.column :])[0])  # type: ignore[index]
    span = Span(span.file, span.line, span.column, span.line, span.column + width, None, span.source_line)
    name = qualified_name(definition) + _template_arguments(definition)
    return KernelDefinition(definition, name, span, kind_of(definition) == "FUNCTION_TEMPLATE")


def instantiation(name: str) -> str:
    """C++ to put after a file, so that it has the instance of this name."""
    return f"void {WANTED}() {{ auto kernel = &{name}; }}"


def wanted_kernel(source: Source) -> KernelDefinition | None:
    """The instance that `instantiation` asked for."""
    for function in (each for each in children(source.unit.cursor) if each.spelling == WANTED):
        for use in (each for each in descendants(function) if kind_of(each) == "DECL_REF_EXPR"):
            if use.referenced is not None and kind_of(use.referenced) == "FUNCTION_DECL":
                return defined_kernel(source, use.referenced)
    return None


def qualified_name(cursor: Cursor) -> str:
    names, scope = [cursor.spelling], cursor.semantic_parent
    while scope is not None and kind_of(scope) != "TRANSLATION_UNIT":
        names += [scope.spelling] if kind_of(scope) != "LINKAGE_SPEC" and scope.spelling.isidentifier() else []
        scope = scope.semantic_parent
    return "::".join(reversed(names))


def _template_arguments(cursor: Cursor) -> str:
    count = cursor.get_num_template_arguments() if kind_of(cursor) == "FUNCTION_DECL" else 0
    if count <= 0:
        return ""
    template = cindex.Cursor.from_cursor_result(cindex.conf.lib.clang_getSpecializedCursorTemplate(cursor), cursor)
    declared = [each for each in (children(template) if template else ()) if kind_of(each).endswith("_PARAMETER")]
    texts = []
    for at in range(count):
        text = "..."
        # The bindings know only some kinds of argument.
        with suppress(ValueError):
            kind = cursor.get_template_argument_kind(at)
            if kind == cindex.TemplateArgumentKind.TYPE:
                text = cursor.get_template_argument_type(at).spelling
            elif kind == cindex.TemplateArgumentKind.INTEGRAL:
                value = cursor.get_template_argument_value(at)
                is_flag = at < len(declared) and declared[at].type.get_canonical().kind == cindex.TypeKind.BOOL
                text = str(bool(value)).lower() if is_flag else str(value)
        texts.append(text)
    return f"<{', '.join(texts)}>"
