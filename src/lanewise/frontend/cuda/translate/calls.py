"""Inlines calls of functions, methods, lambdas and constructors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import contents, memory
from lanewise.frontend.cuda.translate.context import Context, Frame, Target
from lanewise.frontend.cuda.translate.conversions import converted
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.tree import CType, Node, decayed
from lanewise.frontend.cuda.translate.values import EMPTY, NULL, Lvalue, Pointer, Result, Rvalue
from lanewise.ir.values import constant

MAX_CALL_DEPTH = 96
K = CursorKind


def zero(wanted: CType) -> Rvalue:
    if wanted.kind == "scalar":
        return constant(wanted.scalar, 0)
    return NULL if wanted.is_address else None if wanted.kind == "void" else EMPTY


def passed(cx: Context, node: Node, wanted: CType) -> Rvalue:
    """What initialises a parameter or a result. For a reference, that is a pointer."""
    if node.kind is K.BUILTIN_BIT_CAST_EXPR:
        # Libclang gives this cast no type, so it is known only where it needs no conversion.
        return contents.extract(cx, contents.cells_of(cx.value(node.operands[-1])), 0, wanted)
    if wanted.kind != "reference":
        return converted(cx, cx.value(node), wanted)
    place = cx.place(node)
    if place.bit_field:
        with cx.at(node):
            value, place = memory.load(cx, place), memory.temporary(cx, place.type)
            memory.store(cx, place, value)
    return place.pointer


def arguments_for(cx: Context, function: Node, given: Sequence[Node]) -> list[Rvalue]:
    found = []
    for position, parameter in enumerate(function.arguments):
        node = given[position] if position < len(given) else None
        if node is None or (node.kind is K.UNEXPOSED_EXPR and not node.operands and not node.extent[0]):
            # A default argument has no node of its own.
            definition = function.definition or function
            if (node := parameter.initializer or definition.arguments[position].initializer) is None:
                raise Unsupported(f"a default argument of `{function.name}`")
        found.append(passed(cx, node, parameter.type))
    for extra in given[len(found) :]:
        cx.evaluate(extra)
    return found


def bind(cx: Context, declaration: Node, value: Rvalue) -> None:
    """Gives a parameter or a reference its value."""
    declared = decayed(declaration.type)
    if declared.kind == "reference":
        assert isinstance(value, Pointer)
        cx.frame.names[declaration] = memory.dereferenced(value, declared.target)
        return
    with cx.at(declaration):
        cx.frame.names[declaration] = place = memory.temporary(cx, declared, declaration.name)
        memory.store(cx, place, value)


def inline(
    cx: Context, function: Node, this: Lvalue | None, values: Sequence[Rvalue], first: Callable[[], None] | None = None
) -> Result:
    """`first` runs before the body, as a constructor's initialisers do."""
    definition, outer, paths = function.definition, cx.frame, cx.knowledge.paths
    if definition is None or (body := definition.body) is None:
        raise Unsupported(f"a call of `{function.name}`, which has no body here")
    if outer.depth >= MAX_CALL_DEPTH:
        raise Unsupported("recursion")
    if definition not in cx.knowledge.in_library:
        cx.knowledge.in_library[definition] = cx.span_of(definition.cursor, None).is_in_library
    path = paths.setdefault((outer.path, cx.node, definition), len(paths) + 1)
    frame = Frame(definition, path, outer.depth + 1, cx.span, cx.knowledge.in_library[definition], this)
    frame.entry = outer.entry if outer.is_library else function.name

    def run(end: Target) -> None:
        cx.frame, frame.returns = frame, end
        for parameter, value in zip(definition.arguments, values, strict=True):
            bind(cx, parameter, value)
        if first is not None:
            first()
        cx.execute(body)
        cx.frame = outer

    result = cx.labelled(function.name, run)
    if cx.region.ended:
        # No thread comes back, but the expression around the call still needs somewhere to go.
        cx.region.ended, cx.region.exit = False, None
    wanted = definition.result_type
    result = zero(wanted) if result is None else result
    return (
        memory.dereferenced(result, wanted.target)
        if isinstance(result, Pointer) and wanted.kind == "reference"
        else result
    )


def as_object_of(method: Node, whole: Lvalue) -> Lvalue:
    """The part of `whole` that is the method's own class."""
    if method.cursor.is_virtual_method():
        raise Unsupported("a virtual call")
    base = whole.type.layout.find(method.parent) if whole.type.kind == "record" else None
    if base is None:
        raise Unsupported(f"a call of `{method.name}` on `{whole.type}`")
    return replace(memory.member_of(whole, base), is_volatile=whole.is_volatile)
