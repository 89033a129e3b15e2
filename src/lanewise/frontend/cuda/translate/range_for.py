"""The range-based `for`, over an array or over an object with iterators."""

from __future__ import annotations

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import calls, memory, statements
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.loops import CellLoop, Clauses, repeat, run_iteration
from lanewise.frontend.cuda.translate.pointers import advanced, distance
from lanewise.frontend.cuda.translate.tree import CType, Node
from lanewise.frontend.cuda.translate.values import (
    Lvalue,
    Pointer,
    Result,
    Rvalue,
)
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant, Operand, Value


def _used_method(owner: CType, name: str, arguments: int) -> Node | None:
    """Clang makes a template's methods only if they are used, which tells the overloads apart."""
    methods = owner.layout.methods if owner.kind == "record" else []
    return next((m for m in methods if m.name == name and m.definition and len(m.arguments) == arguments), None)


def _iterate(cx: Context, node: Node, whole: Lvalue, iterator: Node) -> None:
    """A range-based `for` whose iterators are objects. Libclang does not show the calls that it makes."""
    variable, _, body = node.children
    begin, end = (_used_method(whole.type, name, 0) for name in ("begin", "end"))
    differs, advance = _used_method(iterator.type, "operator!=", 1), _used_method(iterator.type, "operator++", 0)
    if not (begin and end and differs and advance) or end.result_type.kind != "record":
        raise Unsupported(f"a range-based `for` over `{whole.type}`")
    calls.bind(cx, iterator, _returned(calls.inline(cx, begin, whole, [])))
    current, last = cx.frame.names[iterator], memory.temporary(cx, end.result_type, role="end")
    memory.store(cx, last, _returned(calls.inline(cx, end, whole, [])))

    def test() -> Operand:
        is_reference = differs.arguments[0].type.kind == "reference"
        holds = calls.inline(cx, differs, current, [last.pointer if is_reference else memory.load(cx, last)])
        assert isinstance(holds, Value | Constant)
        return cx.convert(holds, boolean)

    def element() -> None:
        statements.declare(cx, variable)
        cx.execute(body)

    repeat(cx, node, Clauses(element, test=test, step=lambda: calls.inline(cx, advance, current, [])))


def _returned(result: Result) -> Rvalue:
    if isinstance(result, Lvalue):
        raise Unsupported("a range whose `begin` or `end` gives a reference")
    return result


def _elements(cx: Context, whole: Lvalue) -> tuple[Pointer, Operand, int]:
    """The first element of a range, the number of its elements, and their size. Its iterators must be pointers."""
    if whole.type.kind == "array":
        return whole.pointer, Constant(i64, whole.type.length), whole.type.target.size
    methods = whole.type.layout.methods if whole.type.kind == "record" else []
    # Clang has made a body only for the overloads that are used.
    used = {m.name: m for m in methods if m.definition and not m.arguments and m.result_type.kind == "pointer"}
    if "begin" in used and "end" in used:
        begin, end = (calls.inline(cx, used[name], whole, []) for name in ("begin", "end"))
        if isinstance(begin, Pointer) and isinstance(end, Pointer):
            size = used["begin"].result_type.target.size
            return begin, distance(cx, end, begin, size), size
    raise Unsupported(f"a range-based `for` over `{whole.type}`")


def range_for(cx: Context, node: Node) -> None:
    variable, source, body = node.children[-3:]
    if len(node.children) != 3 or variable.kind is not CursorKind.VAR_DECL:
        raise Unsupported("this kind of range-based `for`")
    # The variable's initialiser reads an iterator that clang has declared.
    names = (part.referenced for part in variable.descendants() if part.kind is CursorKind.DECL_REF_EXPR)
    iterator = next(name for name in names if name is not None and name.name.startswith("__begin"))
    if iterator.type.kind == "record":
        return _iterate(cx, node, cx.place(source), iterator)
    first, length, size = _elements(cx, cx.place(source))
    carried, before = cx.knowledge.carried.setdefault((cx.frame.path, node), {}), cx.variables

    def element() -> None:
        calls.bind(cx, iterator, advanced(cx, first, index, size))
        statements.declare(cx, variable)
        cx.execute(body)

    while True:
        marks, index = [(target, len(target.edges)) for target in cx.open_targets], Value(i64)
        cx.ranges[index] = 0, max(1, cx.range_of(length)[1] - 1)
        loop = CellLoop(cx, carried)
        with loop.body():
            cx.adopt([index])
            run_iteration(cx, Clauses(element), loop.breaks)
        if not loop.learns_from([*loop.continues.edges, *loop.breaks.edges]):
            break
        cx.variables = before
        for target, count in marks:
            del target.edges[count:]
    loop.close_for(index, Constant(i64, 0), length, Constant(i64, 1))
    cx.variables = loop.after_for()
    return None
