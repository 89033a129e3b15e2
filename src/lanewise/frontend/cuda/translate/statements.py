"""Blocks, declarations, branches and jumps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from clang.cindex import CursorKind

from lanewise.frontend.cuda import cursors
from lanewise.frontend.cuda.translate import calls, memory, objects
from lanewise.frontend.cuda.translate.context import Context, Target
from lanewise.frontend.cuda.translate.expressions import field_of
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.tree import Node, decayed
from lanewise.frontend.cuda.translate.values import Contents
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean
from lanewise.ir.values import FALSE, Operand, Value, constant

K = CursorKind
_CASES = (K.CASE_STMT, K.DEFAULT_STMT)


def sequence(cx: Context, statements: Sequence[Node]) -> None:
    """A `goto` to a later statement leaves a scope that holds those before it."""
    labels = [at for at, statement in enumerate(statements) if statement.kind is K.LABEL_STMT and at]
    if labels:
        earlier, statements = statements[: labels[-1]], statements[labels[-1] :]

        def run(end: Target) -> None:
            cx.frame.labels[statements[0].name] = end
            sequence(cx, earlier)
            del cx.frame.labels[statements[0].name]

        cx.labelled(statements[0].name, run, keeps_all=True)
    for statement in statements:
        if cx.region.ended:
            return
        cx.execute(statement)


def declare(cx: Context, node: Node) -> None:
    if node.kind is K.UNEXPOSED_DECL and node.initializer is not None:
        return _decompose(cx, node, node.initializer)
    if node.kind is not K.VAR_DECL or cursors.has_global_storage(node.cursor) or node.has(K.CUDASHARED_ATTR):
        return None
    declared, initializer = node.type, node.initializer
    if declared.kind == "reference" and initializer is not None:
        return calls.bind(cx, node, calls.passed(cx, initializer, declared))
    if declared.kind == "array" and initializer is not None and not _fills_an_array(initializer):
        declared = decayed(declared)
    with cx.at(node):
        cx.frame.names[node] = place = memory.temporary(cx, declared, node.name)
        if declared.is_const and declared.kind == "scalar" and node.is_constexpr:
            assert isinstance(node.constant, int | float)
            memory.store(cx, place, constant(declared.scalar, node.constant))
        elif initializer is not None:
            before = set(cx.variables)
            cx.initialize(place, initializer)
            if not declared.has_addresses:
                cx.forget_all_but(before)
    held = cx.variables.get(place.pointer.targets[0].key)
    if declared.kind == "scalar" and isinstance(held, Contents) and isinstance(value := held.cells.get(0), Value):
        value.name = value.name or ("" if cx.frame.is_library else node.name)
    return None


def _fills_an_array(initializer: Node) -> bool:
    """If not, this is `auto` for an array parameter, which is a pointer."""
    inner = initializer.bare
    return inner.kind in (K.INIT_LIST_EXPR, K.STRING_LITERAL) or objects.constructor_of(inner) is not None


def _decompose(cx: Context, node: Node, initializer: Node) -> None:
    if node.type.kind == "reference":
        whole = cx.place(initializer)
    else:
        with cx.at(node):
            cx.initialize(whole := memory.temporary(cx, node.type), initializer)
    names = [child for child in node.children if child.kind is K.UNEXPOSED_DECL]
    fields = [member for member in whole.type.layout.members if member.field] if whole.type.kind == "record" else []
    if len(fields) != len(names):
        raise Unsupported(f"a structured binding of `{whole.type}`")
    cx.frame.names.update((name, field_of(cx, whole, member)) for name, member in zip(names, fields, strict=True))


def _declarations(cx: Context, node: Node) -> None:
    for child in node.children:
        declare(cx, child)


def _after_preamble(cx: Context, node: Node) -> list[Node]:
    """Runs what an `if` or a `switch` has before its condition, and gives the children from there on."""
    children = list(node.children)
    variable = children.pop(0) if children[0].kind is K.VAR_DECL else None
    first = children[0]
    is_condition = first.is_expression and (node.kind is K.SWITCH_STMT or first.type.number is boolean)
    if not is_condition or len(children) > (3 if node.kind is K.IF_STMT else 2) or first.is_before(";"):
        cx.execute(children.pop(0))
    if variable is not None:
        declare(cx, variable)
    return children


def _if(cx: Context, node: Node) -> None:
    condition, *sides = _after_preamble(cx, node)
    holds, before = cx.condition(condition), set(cx.variables)
    with cx.at(condition):
        cx.branch(holds, lambda: sequence(cx, sides[:1]), lambda: sequence(cx, sides[1:]), before.__contains__)


def _switch(cx: Context, node: Node) -> None:
    """Each group of labels gets the statements from there to the end, so one that is fallen into is made again."""
    subject, body = _after_preamble(cx, node)
    value = cx.number(subject)
    statements: list[Node] = []
    entries: dict[int, list[Node]] = {}
    for statement in body.children if body.kind is K.COMPOUND_STMT else [body]:
        while statement.kind in _CASES:
            entries.setdefault(len(statements), []).append(statement)
            statement = statement.children[-1]
        statements.append(statement)
    if sum(map(len, entries.values())) != _count_cases(body):
        raise Unsupported("a `case` inside another statement")

    def run_from(start: int, end: Target) -> None:
        for statement in statements[:start]:
            if statement.kind is K.DECL_STMT:
                cx.execute(statement)
        sequence(cx, statements[start:])
        if not cx.region.ended:
            cx.jump(end, None)

    def run(end: Target) -> None:
        outer, cx.frame.breaks, before = cx.frame.breaks, end, set(cx.variables)
        default = next((at for at, labels in entries.items() if any(x.kind is K.DEFAULT_STMT for x in labels)), None)
        for start, labels in entries.items():
            if start != default and not cx.region.ended:
                matches = _matches(cx, value, labels)
                cx.branch(matches, lambda at=start: run_from(at, end), lambda: None, before.__contains__)  # type: ignore[misc]
        if default is not None and not cx.region.ended:
            run_from(default, end)
        cx.frame.breaks = outer

    with cx.at(subject):
        cx.labelled("switch", run)


def _count_cases(node: Node) -> int:
    if node.kind is K.SWITCH_STMT or node.is_expression:
        return 0
    return (node.kind in _CASES) + sum(map(_count_cases, node.children))


def _matches(cx: Context, value: Operand, labels: Sequence[Node]) -> Operand:
    found: Operand = FALSE
    for label in labels:
        ends = [cx.number(end) for end in label.children[:-1]]
        tests = [
            cx.binary(name, value, end) for name, end in zip(("ge", "le") if ends[1:] else ("eq",), ends, strict=True)
        ]
        found = cx.prim("or", found, cx.prim("and", *tests) if tests[1:] else tests[0])
    return found


def _return(cx: Context, node: Node) -> None:
    wanted = cx.frame.function.result_type
    value = calls.passed(cx, node.operands[0], wanted) if node.operands else None
    if cx.frame.returns is None:
        cx.end(n.Return(cx.span))
    else:
        cx.jump(cx.frame.returns, value)


def _jump(cx: Context, target: Target | None) -> None:
    if target is None:
        raise Unsupported("a `goto` that goes back, or into a block")
    cx.jump(target, None)


def _attributed(cx: Context, node: Node) -> None:
    """A statement with `#pragma unroll` or `[[fallthrough]]`. The pragma's count comes before it."""
    if not node.children:
        raise Unsupported("this kind of statement")
    cx.execute(node.children[-1])


STATEMENTS: dict[CursorKind, Callable[[Context, Node], None]] = {
    K.COMPOUND_STMT: lambda cx, node: sequence(cx, node.children),
    K.DECL_STMT: _declarations,
    K.IF_STMT: _if,
    K.SWITCH_STMT: _switch,
    K.RETURN_STMT: _return,
    K.BREAK_STMT: lambda cx, _: _jump(cx, cx.frame.breaks),
    K.CONTINUE_STMT: lambda cx, _: _jump(cx, cx.frame.continues),
    K.GOTO_STMT: lambda cx, node: _jump(cx, cx.frame.labels.get(node.children[0].name)),
    K.LABEL_STMT: lambda cx, node: cx.execute(node.children[-1]),
    K.NULL_STMT: lambda cx, _: None,
    K.UNEXPOSED_STMT: _attributed,
}
