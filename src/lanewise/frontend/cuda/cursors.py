"""The parts of libclang that its Python bindings lack, or that they make slow."""

from __future__ import annotations

from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_char_p, c_double, c_int, c_longlong, c_uint, c_void_p, py_object
from functools import cache
from typing import TYPE_CHECKING, Any

from lanewise.frontend.cuda.libclang import cindex

if TYPE_CHECKING:
    from clang.cindex import Cursor, CursorKind, SourceLocation

_Visitor = CFUNCTYPE(c_int, cindex.Cursor, cindex.Cursor, py_object)
_CONTINUE, _RECURSE = 1, 2
_INTEGER, _FLOAT, _STRING = 1, 2, 4
_UNARY = ("", "x++", "x--", "++x", "--x", "&", "*", "+", "-", "~", "!", "__real", "__imag", "__extension__", "co_await")
_BINARY = ["", *".* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,".split()]


@cache
def _library() -> Any:
    """A handle of our own, so that the signatures that the bindings have set stay as they are."""
    library = CDLL(cindex.conf.get_filename())
    cursor, number = cindex.Cursor, POINTER(c_uint)
    signatures: dict[str, tuple[Any, ...]] = {
        "visitChildren": (c_uint, cursor, _Visitor, py_object),
        "Cursor_Evaluate": (c_void_p, cursor),
        "EvalResult_getKind": (c_int, c_void_p),
        "EvalResult_isUnsignedInt": (c_uint, c_void_p),
        "EvalResult_getAsLongLong": (c_longlong, c_void_p),
        "EvalResult_getAsDouble": (c_double, c_void_p),
        "EvalResult_getAsStr": (c_char_p, c_void_p),
        "EvalResult_dispose": (None, c_void_p),
        "getCursorUnaryOperatorKind": (c_int, cursor),
        "getCursorBinaryOperatorKind": (c_int, cursor),
        "Cursor_getVarDeclInitializer": (cursor, cursor),
        "Cursor_hasVarDeclGlobalStorage": (c_int, cursor),
        "Cursor_hasVarDeclExternalStorage": (c_int, cursor),
        "Cursor_getGCCAssemblyTemplate": (cindex._CXString, cursor),
        "Cursor_getGCCAssemblyNumOutputs": (c_uint, cursor),
        "Cursor_getGCCAssemblyOutput": (c_uint, cursor, c_uint, POINTER(cindex._CXString), POINTER(cursor)),
        "isInvalidDeclaration": (c_uint, cursor),
        "getFileLocation": (None, cindex.SourceLocation, POINTER(cindex.c_object_p), number, number, number),
    }
    for name, (result, *parameters) in signatures.items():
        function = getattr(library, f"clang_{name}")
        function.restype, function.argtypes = result, parameters
    return library


@_Visitor  # type: ignore[untyped-decorator, unused-ignore]
def _collect_children(child: Cursor, _parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return _CONTINUE


@_Visitor  # type: ignore[untyped-decorator, unused-ignore]
def _collect_descendants(child: Cursor, _parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return _RECURSE


def _visit(cursor: Cursor, visitor: Any) -> list[Cursor]:
    found: list[Cursor] = []
    _library().clang_visitChildren(cursor, visitor, found)
    for each in found:
        each._tu = cursor._tu
    return found


def children(cursor: Cursor) -> list[Cursor]:
    return _visit(cursor, _collect_children)


def descendants(cursor: Cursor) -> list[Cursor]:
    """In preorder, without the cursor itself."""
    return _visit(cursor, _collect_descendants)


def evaluate(cursor: Cursor) -> int | float | str | None:
    """The value of a constant expression, or of a variable's initializer. Side effects are ignored."""
    library = _library()
    if not (result := library.clang_Cursor_Evaluate(cursor)):
        return None
    try:
        kind = library.clang_EvalResult_getKind(result)
        if kind == _INTEGER:
            value = int(library.clang_EvalResult_getAsLongLong(result))
            return value % 2**64 if library.clang_EvalResult_isUnsignedInt(result) else value
        if kind == _FLOAT:
            return float(library.clang_EvalResult_getAsDouble(result))
        if kind == _STRING:
            return str(library.clang_EvalResult_getAsStr(result), errors="replace")
        return None
    finally:
        library.clang_EvalResult_dispose(result)


def unary_operator(cursor: Cursor) -> str:
    """As it is written, but for `++x`, `x++`, `--x` and `x--`."""
    return _UNARY[int(_library().clang_getCursorUnaryOperatorKind(cursor))]


def binary_operator(cursor: Cursor) -> str:
    return _BINARY[int(_library().clang_getCursorBinaryOperatorKind(cursor))]


def initializer(variable: Cursor) -> Cursor | None:
    return cindex.Cursor.from_cursor_result(_library().clang_Cursor_getVarDeclInitializer(variable), variable)


def has_global_storage(variable: Cursor) -> bool:
    return bool(_library().clang_Cursor_hasVarDeclGlobalStorage(variable) == 1)


def is_extern(variable: Cursor) -> bool:
    return bool(_library().clang_Cursor_hasVarDeclExternalStorage(variable) == 1)


def assembly(statement: Cursor) -> tuple[str, int]:
    """The text of an `asm`, and how many of its operands are outputs."""
    text = cindex._CXString.from_result(_library().clang_Cursor_getGCCAssemblyTemplate(statement))
    return text, int(_library().clang_Cursor_getGCCAssemblyNumOutputs(statement))


def updates_output(statement: Cursor) -> bool:
    """Whether the first output of an `asm` is an input too."""
    constraint = cindex._CXString()
    _library().clang_Cursor_getGCCAssemblyOutput(statement, 0, byref(constraint), byref(cindex.Cursor()))
    return "+" in cindex._CXString.from_result(constraint)


def is_invalid(declaration: Cursor) -> bool:
    return bool(_library().clang_isInvalidDeclaration(declaration))


def has_attribute(declaration: Cursor, kind: CursorKind) -> bool:
    return any(child._kind_id == kind.value for child in children(declaration))


def file_position(location: SourceLocation) -> tuple[str, int, int]:
    """The file, line and byte column: for a macro's argument where it is written, and else where the macro is used."""
    file, line, column = cindex.c_object_p(), c_uint(), c_uint()
    _library().clang_getFileLocation(location, byref(file), byref(line), byref(column), None)
    return cindex.File(file).name if file else "", line.value, column.value
