"""Casts. Libclang does not say what kind a cast is, so that is worked out from the two types."""

from __future__ import annotations

from dataclasses import replace

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.pointers import address_of, from_address, is_null
from lanewise.frontend.cuda.translate.tree import CType, Node, decayed
from lanewise.frontend.cuda.translate.values import NULL, Contents, Lvalue, Pointer, Result, Rvalue
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant


def converted(cx: Context, value: Rvalue, to: CType) -> Rvalue:
    if value is None or isinstance(value, Contents) or to.kind == "record":
        return value
    if to.kind in ("pointer", "array", "function"):
        if isinstance(value, Pointer):
            return value
        return NULL if isinstance(value, Constant) and not value.value else from_address(cx, value)
    if isinstance(value, Pointer):
        if to.scalar is boolean:
            return cx.prim("not", is_null(cx, value))
        value = address_of(cx, value)
    return cx.convert(value, to.scalar)


def base_offset(given: CType, wanted: CType) -> int | None:
    """How far a pointer moves in a cast between a class and its base."""
    if given.kind != "record" or wanted.kind != "record":
        return None
    if base := given.layout.find(wanted.layout.declaration):
        return base.offset
    base = wanted.layout.find(given.layout.declaration)
    return None if base is None else -base.offset


def _retyped(place: Lvalue, to: CType, offset: int | None = 0) -> Lvalue:
    if place.bit_field:
        return place
    is_same = place.type.kind == to.kind != "record" and place.type.number is to.number
    return Lvalue(place.pointer.moved(offset or 0), to, to.is_volatile, known=place.known if is_same else None)


def implicit_cast(cx: Context, node: Node, operand: Node, as_place: bool) -> Result:
    given, to = operand.type, node.type
    if to.kind == "void":
        cx.evaluate(operand)
        return None
    if to.kind == "record":
        if (offset := base_offset(given, to)) is None:
            raise Unsupported(f"a conversion from `{given}` to `{to}`")
        if given.layout is not to.layout:
            return _retyped(cx.place(operand), to, offset)
        return cx.evaluate(operand, as_place)
    if as_place and given.kind == to.kind and given.number is to.number and not _pointer_offset(given, to):
        # This may only add `const`, or end a full expression. Whoever wants the value still loads it.
        found = cx.evaluate(operand, True)
        return replace(found, is_volatile=True) if isinstance(found, Lvalue) and to.is_volatile else found
    return _by_value(cx, operand, to)


def _pointer_offset(given: CType, to: CType) -> int:
    given, to = decayed(given), decayed(to)
    return (base_offset(given.target, to.target) or 0) if given.kind == to.kind == "pointer" else 0


def _by_value(cx: Context, operand: Node, to: CType, reinterprets: bool = False) -> Rvalue:
    value = cx.value(operand)
    if isinstance(value, Pointer) and value.targets and not reinterprets:
        value = value.moved(_pointer_offset(operand.type, to))
    return converted(cx, value, to)


def explicit_cast(cx: Context, node: Node, as_place: bool) -> Result:
    operand, to = node.operands[-1], node.type
    reinterprets = node.kind is CursorKind.CXX_REINTERPRET_CAST_EXPR
    if to.kind == "void":
        cx.evaluate(operand)
        return None
    inner = operand
    while inner.kind is CursorKind.PAREN_EXPR:
        inner = inner.operands[0]
    # A cast of a value has an implicit one under it, which loads. A cast to a reference has none, or one to `const`.
    is_loaded = inner.wrapped is not None and to.kind != "record" and not (to.is_const or to.is_volatile)
    if is_loaded or (inner.kind is CursorKind.CONDITIONAL_OPERATOR and to.kind != "record" and not reinterprets):
        return _by_value(cx, operand, to, reinterprets)
    if inner.wrapped is not None and to.kind != "record" and (to.number is not operand.type.number or to.is_address):
        return _by_value(cx, operand, to, reinterprets)
    found = cx.evaluate(operand, True)
    if isinstance(found, Lvalue):
        return _retyped(found, to, 0 if reinterprets else base_offset(found.type, to))
    if isinstance(found, Pointer) and found.targets and not reinterprets:
        found = found.moved(_pointer_offset(operand.type, to))
    return converted(cx, found, to)
