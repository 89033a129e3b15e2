"""Makes the mutants of a function's syntax tree. Each has one barrier, fence, guard or atomic less."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

BARRIER, GUARD, ATOMIC = "barrier or fence deleted", "guard dropped", "atomic made plain"
HELPERS = """
@lw.func
def plain_add(array, index, value):
    old = array[index]
    array[index] = old + value
    return old
"""
"""For an `atomic_add` whose result is used. A mutant's file starts with this."""
_SYNCS = ("sync_threads", "sync", "thread_fence")
_VOTES = ("sync_threads_or", "sync_threads_and", "sync_threads_count")


class Mutation(NamedTuple):
    kind: str
    removed: ast.AST
    """What the mutant lacks."""
    old: ast.AST
    new: ast.AST

    def applied_to(self, function: ast.FunctionDef) -> ast.FunctionDef:
        return copy.deepcopy(function, {id(self.old): self.new})


def mutations(function: ast.FunctionDef) -> list[Mutation]:
    statements = {id(node.value) for node in ast.walk(function) if isinstance(node, ast.Expr)}
    nodes = (node for statement in function.body for node in ast.walk(statement) if id(node) not in statements)
    found = [mutation for node in nodes for mutation in (*_calls(node), *_guards(node))]
    return sorted(found, key=lambda mutation: (mutation.old.lineno, mutation.old.col_offset))


def _calls(node: ast.AST) -> Iterator[Mutation]:
    is_statement = isinstance(node, ast.Expr)
    call = node.value if is_statement else node
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return
    name, args = call.func.attr, [f"({ast.unparse(arg)})" for arg in call.args]
    if name in _SYNCS or name in _VOTES:
        kind, text = BARRIER, "pass" if is_statement else args[0]
    elif name.startswith("atomic_"):
        kind, text = ATOMIC, _plain(name, *args, is_statement=is_statement)
    else:
        return
    (new,) = ast.parse(text).body
    yield Mutation(kind, call, node, new if is_statement else new.value)


def _plain(name: str, array: str, index: str, value: str = "", *, is_statement: bool) -> str:
    spellings = {
        "atomic_load": f"{array}[{index}]",
        "atomic_store": f"{array}[{index}] = {value}",
        "atomic_add": f"{array}[{index}] += {value}" if is_statement else f"plain_add({array}, {index}, {value})",
        "atomic_max": f"{array}[{index}] = max({array}[{index}], {value})",
    }
    return spellings[name]


def _guards(node: ast.AST) -> Iterator[Mutation]:
    """A guard is one test that keeps a thread from some code. An `else` makes a choice, and `break` ends a loop."""
    match node:
        case ast.If(test, [ast.Return() | ast.Continue()], []):
            yield from _without_a_part(test, ast.Or)
        case ast.If(test, body, []) if not isinstance(body[-1], ast.Break):
            yield from _without_a_part(test, ast.And)
        case ast.IfExp(test, body, other) if _touches_memory(body) != _touches_memory(other):
            yield from _without_a_part(test, ast.And if _touches_memory(body) else ast.Or)
        case ast.Assign(value=ast.BoolOp(ast.And()) as test) | ast.Call(args=[ast.BoolOp(ast.And()) as test]):
            # In `i < n and x[i] > 0`, only the first part is a guard.
            yield from (each for each in _without_a_part(test, ast.And) if not _touches_memory(each.removed))


def _touches_memory(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Subscript) or "atomic_" in getattr(part, "attr", "") for part in ast.walk(node))


def _without_a_part(test: ast.expr, joint: type[ast.And | ast.Or]) -> Iterator[Mutation]:
    parts = _parts(test, joint)
    for part in parts:
        rest = [other for other in parts if other is not part] or [ast.Constant(joint is ast.And)]
        yield Mutation(GUARD, part, test, ast.BoolOp(joint(), rest) if len(rest) > 1 else rest[0])


def _parts(test: ast.expr, joint: type[ast.And | ast.Or]) -> list[ast.expr]:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, joint):
        return [part for value in test.values for part in _parts(value, joint)]
    if isinstance(test, ast.Compare) and joint is ast.And:
        links = zip([test.left, *test.comparators], test.ops, test.comparators, strict=False)
        return [ast.Compare(left, [op], [right]) for left, op, right in links]
    return [test]
