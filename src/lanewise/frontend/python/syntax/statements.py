"""Types statements. A refused one is reported and left out, and its targets are poisoned to avoid further errors."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from lanewise.frontend.python.builtins.iteration import unpacked
from lanewise.frontend.python.builtins.messages import formatted
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.methods import NOT_IMPLEMENTED, call_special, special_name
from lanewise.frontend.python.core.usage import always_returns, assigned_in, indexed_variable
from lanewise.frontend.python.core.values import NONE, POISON, FrontValue, Number, RecordValue, Tuple, WholeArray
from lanewise.frontend.python.numbers.arithmetic import OPERATOR_NODES, apply
from lanewise.frontend.python.syntax import calls, expressions, loops
from lanewise.frontend.python.types.annotations import RESULT, conform
from lanewise.frontend.python.types.handles import demand_merged, restore_parent
from lanewise.frontend.python.types.small.arrays import KernelArray
from lanewise.frontend.python.types.small.gathers import Gather, is_gather, store_at
from lanewise.frontend.python.types.tuples import tuple_item
from lanewise.frontend.python.types.variables import assign
from lanewise.frontend.python.types.views import ArrayView
from lanewise.frontend.python.warps.groups import Diverged
from lanewise.ir import nodes as n
from lanewise.ir.structured import JumpTarget
from lanewise.ir.types import Record, i64
from lanewise.ir.values import FALSE, TRUE, Operand

_OUTSIDE: dict[type[ast.stmt], tuple[str, str]] = {
    ast.Try: ("`try`", "test the condition with `if`"),
    ast.TryStar: ("`try`", "test the condition with `if`"),
    ast.Raise: ("`raise`", "use `assert`, which raises `lw.KernelError` in the caller"),
    ast.Import: ("`import`", "import it outside the function"),
    ast.ImportFrom: ("`import`", "import it outside the function"),
    ast.Global: ("`global`", "captured names are constants: write results to a `Mut` or `Out` array"),
    ast.Nonlocal: ("`nonlocal`", "return the new value, and assign it in the caller"),
    ast.Delete: ("`del`", "leave it out"),
    ast.ClassDef: ("`class`", "define an `lw.Struct` outside the function"),
    ast.Match: ("`match`", "write `if` and `elif`"),
    ast.For: ("a loop with `else`", "set a flag before `break`, and test it after the loop"),
    ast.While: ("a loop with `else`", "set a flag before `break`, and test it after the loop"),
    ast.With: ("this `with`", "only `with warp.diverged(condition) as (a, b):` is compiled"),
}


def run(cx: TypingContext, body: Sequence[ast.stmt]) -> None:
    for node in body:
        if cx.region.ended:
            return
        with cx.at(node):
            try:
                _statement(cx, node)
            except Refusal as refusal:
                cx.report(refusal)
                poison(cx, [node])
                if isinstance(node, ast.Return):
                    give_result(cx, POISON)


def poison(cx: TypingContext, nodes: Iterable[ast.AST]) -> None:
    cx.frame.variables.update(dict.fromkeys(assigned_in(nodes), POISON))


def _statement(cx: TypingContext, node: ast.stmt) -> None:
    match node:
        case ast.Assign(targets, value):
            given = expressions.evaluate(cx, value)
            for target in targets:
                store(cx, target, given, pending=() if target is targets[-1] else (given,))
        case ast.AugAssign(target, op, value) if type(op) in OPERATOR_NODES:
            _update(cx, target, OPERATOR_NODES[type(op)], value)
        case ast.AnnAssign(target, _, value):
            if value is not None:
                store(cx, target, expressions.evaluate(cx, value))
        case ast.Expr(ast.Constant()) | ast.Pass():
            pass
        case ast.Expr(value):
            expressions.evaluate(cx, value)
        case ast.If(test, then, otherwise):
            holds = condition_or_unknown(cx, test)
            with cx.at(test):
                cx.branch(holds, lambda: _side(cx, then), lambda: _side(cx, otherwise), cx.live_after(node))
        case ast.For(orelse=[]):
            loops.run_for(cx, node)
        case ast.While(orelse=[]):
            loops.run_while(cx, node)
        case ast.Break() | ast.Continue():
            cx.jump(cx.frame.loop[isinstance(node, ast.Continue)], NONE)
        case ast.Return(value):
            give_result(cx, NONE if value is None else expressions.evaluate(cx, value))
        case ast.Assert():
            _assert(cx, node)
        case ast.FunctionDef(name):
            assign(cx, name, calls.make_closure(cx, node))
        case ast.With([item]) if isinstance(split := expressions.evaluate(cx, item.context_expr), Diverged):
            _with_diverged(cx, split, item, node)
        case _:
            what, help = _OUTSIDE.get(type(node), ("this statement", ""))
            raise cx.refuse("unsupported", f"compiled code cannot use {what}", help)


def _side(cx: TypingContext, body: Sequence[ast.stmt]) -> FrontValue:
    run(cx, body)
    return NONE


def condition_or_unknown(cx: TypingContext, node: ast.expr) -> Operand:
    """A refused condition is replaced by an unknown, uniform one, so that the statements under it are still checked."""
    with cx.reporting():
        return expressions.condition(cx, node)
    return cx.prim("gt", cx.add_value(n.Coordinate, i64, "grid_dim", 0), 1)


def store(
    cx: TypingContext,
    target: ast.expr,
    value: FrontValue,
    *,
    keep_literal: bool = False,
    pending: Sequence[FrontValue] = (),
) -> None:
    """`pending` are the values that the same statement assigns after this one."""
    match target:
        case ast.Name(name):
            assign(cx, name, value, keep_literal=keep_literal)
        case ast.Tuple(targets) | ast.List(targets):
            if any(isinstance(part, ast.Starred) for part in targets):
                raise cx.refuse("unsupported", "compiled code cannot assign to `*name`", "name each item, or slice")
            value = unpacked(cx, value, len(targets))
            if not isinstance(value, Tuple) or len(value.items) != len(targets):
                raise cx.refuse("type-mismatch", f"{value.describe()} cannot be unpacked into {len(targets)} places")
            for done, (part, item) in enumerate(zip(targets, value.items, strict=True), 1):
                store(cx, part, item, keep_literal=keep_literal, pending=(*value.items[done:], *pending))
        case ast.Subscript() if name := _whole_array_variable(cx, target):
            with cx.at(target):
                cx.demand_changeable(name, cx.frame.variables[name], pending)
                _rebind(cx, name, target, value)
        case ast.Subscript(owner, index):
            with cx.at(target):
                array, at = expressions.evaluate(cx, owner), expressions.evaluate_index(cx, index)
                store_at(cx, array, at, value)
        case ast.Attribute(owner, name):
            with cx.at(target):
                _stored_field(cx, expressions.locate(cx, owner, "writes"), name).assign(cx, value)


def _whole_array_variable(cx: TypingContext, target: ast.Subscript) -> str:
    name = indexed_variable(target)
    return name if name and isinstance(cx.frame.variables.get(name), WholeArray) else ""


def _rebind(cx: TypingContext, name: str, target: ast.expr, value: FrontValue) -> None:
    """Binds `name` to an array in which `target`, a part of the old one, is `value`."""
    if not isinstance(target, ast.Subscript):
        return assign(cx, name, value)
    owner, index = expressions.evaluate(cx, target.value), expressions.evaluate_index(cx, target.slice)
    if not isinstance(owner, WholeArray):
        return store_at(cx, owner, index, value)
    if isinstance(inner := target.value, ast.Subscript) and expressions.evaluate_index(cx, inner.slice).holds_arrays:
        message = "indexing by an array gives a copy, so this would change nothing"
        raise cx.refuse("unsupported", message, f"assign to `{name}[...]` with one subscript")
    return _rebind(cx, name, target.value, cx.with_item(owner, name, index, value))


def _stored_field(cx: TypingContext, owner: FrontValue, name: str) -> ArrayView:
    if isinstance(owner, ArrayView) and owner.has_field(name):
        return owner.field(name)
    if isinstance(owner, ArrayView) and isinstance(owner.element, Record):
        known = ", ".join(dict(owner.element.fields))
        raise cx.refuse("undefined-name", f"`{owner.element}` has no field `{name}`", f"it has {known}")
    message = "a field cannot be assigned, because a record's value and captured objects are immutable"
    help = "build a new record, or change a stored one, as in `hits[i].x = ...`"
    if isinstance(owner, RecordValue) and len(cx.frames) > 1:
        help = "a method or a helper gets a copy of the record, so return a new one: `p[i] = p[i].moved(dt)`"
    raise cx.refuse("unsupported", message, help)


def _update(cx: TypingContext, target: ast.expr, op: str, value: ast.expr) -> None:
    if isinstance(target, ast.Subscript) and _whole_array_variable(cx, target):
        with cx.at(target):
            old = expressions.evaluate(cx, target)
        store(cx, target, _updated(cx, op, old, expressions.evaluate(cx, value)))
    elif isinstance(target, ast.Subscript):
        with cx.at(target):
            owner, index = expressions.evaluate(cx, target.value), expressions.evaluate_index(cx, target.slice)
            if gather := is_gather(owner, index) and Gather(cx, owner, index):
                old = gather.read()
            else:
                old = tuple_item(cx, owner, index) if isinstance(owner, Tuple) else owner.item(cx, index)
        new = _updated(cx, op, old, expressions.evaluate(cx, value))
        with cx.at(target):
            _in_place(cx, old, new) if isinstance(old, KernelArray) else owner.set_item(cx, index, new)
            if gather:
                gather.write(old)
    elif isinstance(target, ast.Attribute):
        with cx.at(target):
            owner, name = expressions.locate(cx, target.value), target.attr
            is_stored = isinstance(owner, ArrayView)
            old = (
                expressions.contents(cx, _stored_field(cx, owner, name))
                if is_stored
                else expressions.attribute(cx, owner, name)
            )
        new = _updated(cx, op, old, expressions.evaluate(cx, value))
        with cx.at(target):
            _in_place(cx, old, new) if isinstance(old, KernelArray) else _stored_field(cx, owner, name).assign(cx, new)
    else:
        with cx.at(target):
            old = expressions.evaluate(cx, target)
        new = _updated(cx, op, old, expressions.evaluate(cx, value))
        cx.demand_unshared(ast.unparse(target), old)
        _in_place(cx, old, new) if isinstance(old, KernelArray) else store(cx, target, new)


def _in_place(cx: TypingContext, array: KernelArray, new: FrontValue) -> None:
    """As in NumPy, `a += b` changes the array itself, so every name for it sees the change."""
    if isinstance(new, KernelArray) and new.extents(cx) != array.extents(cx):
        message = f"`{array.name}` has shape {array.extents(cx)}, but this would give it shape {new.extents(cx)}"
        raise cx.refuse("size-mismatch", message, "make a new array, as `a = a + b` does")
    array.assign(cx, new)


def _updated(cx: TypingContext, op: str, old: FrontValue, given: FrontValue) -> FrontValue:
    return call_special(cx, f"i{special_name(op)}", old, given) or apply(cx, op, old, given)


def give_result(cx: TypingContext, value: FrontValue) -> None:
    frame = cx.frame
    try:
        if value is not POISON and frame.deliver is not None:
            frame.deliver(value)
        elif value is not POISON and frame.result is not None and not (frame.optional_result and value == NONE):
            value = value if value == NOT_IMPLEMENTED else conform(cx, value, frame.result, RESULT)
        elif value not in (POISON, NONE):
            help = "write it to an `Out` array" if frame.returns is None else "annotate the result's type, or nothing"
            raise cx.refuse("type-mismatch", f"this function returns `None`, not {value.describe()}", help)
    except Refusal as refusal:
        cx.report(refusal)
        value = POISON
    if frame.returns is None:
        demand_merged(cx, (), cx.state, cx.span if isinstance(cx.node, ast.Return) else None)
        cx.end(n.Return(cx.span))
    else:
        cx.jump(frame.returns, value)


def run_to_result(cx: TypingContext, name: str) -> FrontValue:
    """Runs the body of the current frame's function in a scope that each `return` leaves."""
    frame = cx.frame

    def body(returns: JumpTarget[FrontValue]) -> None:
        frame.returns = returns
        run(cx, frame.names.body)
        if not cx.region.ended:
            with cx.at(frame.source.node):
                give_result(cx, NONE)

    return cx.scope(name, body)


def _assert(cx: TypingContext, node: ast.Assert) -> None:
    holds = expressions.condition(cx, node.test)
    claim = f"fails `assert {ast.unparse(node.test)}`"
    if (written := node.msg) is None:
        cx.check("assertion", [holds], (claim,))
    elif isinstance(written, ast.Constant) and isinstance(written.value, str):
        cx.check("assertion", [holds], (f"{claim}: {written.value}",))
    else:
        # As in Python, a message is evaluated only for a failure.
        def fail() -> FrontValue:
            cx.check("assertion", [FALSE], (f"{claim}: ", *formatted(cx, expressions.evaluate(cx, written)).message))
            return Number(TRUE)

        cx.branch(holds, lambda: Number(TRUE), fail)


def _with_diverged(cx: TypingContext, split: Diverged, item: ast.withitem, node: ast.With) -> None:
    with cx.at(item.context_expr):
        halves = split.enter(cx)
    if item.optional_vars is not None:
        store(cx, item.optional_vars, Tuple(tuple(halves)))
    frame, outer = cx.frame, cx.frame.returns
    if outer is None or not always_returns(node.body):
        run(cx, node.body)
        if not cx.region.ended:
            restore_parent(cx, *halves)
        return

    def until_return(returns: JumpTarget[FrontValue]) -> None:
        with frame.overriding(returns=returns):
            run(cx, node.body)

    # As in Python, the block is left before the function is, so the lanes meet and merge first.
    result = cx.scope("with", until_return, cx.live_after(node))
    if not cx.region.ended:
        restore_parent(cx, *halves)
        cx.jump(outer, result)
