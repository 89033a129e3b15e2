"""Where a function's variables are assigned and read, from its syntax tree alone."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.frontend.python.core.errors import Fatal
from lanewise.frontend.python.core.limits import MAX_EXPRESSION_DEPTH, MAX_LINES
from lanewise.language.source import FunctionNode, Source

_Position = tuple[float, int]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def assigned_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Each name once for each place that binds it, leaving out the variables of nested functions."""
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias(name, other_name):
                yield other_name or name.partition(".")[0]
            case ast.Lambda() | ast.comprehension():
                pass
            case _:
                yield from assigned_in(ast.iter_child_nodes(node))


def indexed_variable(target: ast.expr) -> str | None:
    """The `a` of `a[i]` or `a[i][j]`."""
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


def items_assigned_in(node: ast.stmt) -> Iterator[str]:
    """The variables of which an element or a slice is assigned."""
    for inner in ast.walk(node):
        if isinstance(inner, ast.Subscript) and isinstance(inner.ctx, ast.Store) and (name := indexed_variable(inner)):
            yield name


def rebound_in(node: ast.stmt) -> Counter[str]:
    """As `assigned_in`, but without `a += b`, which changes an array in place."""
    updates = (inner for inner in _own_statements(node) if isinstance(inner, ast.AugAssign))
    return Counter(assigned_in([node])) - Counter(assigned_in(updates))


def _own_statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and not isinstance(child, _FUNCTIONS):
            yield from _own_statements(child)


def always_returns(body: Sequence[ast.stmt]) -> bool:
    match body:
        case [*_, ast.If(_, then, otherwise)]:
            return always_returns(then) and always_returns(otherwise)
        case [*_, ast.With(_, inner)]:
            return always_returns(inner)
    return bool(body) and isinstance(body[-1], ast.Return)


def body_of(node: FunctionNode) -> list[ast.stmt]:
    return [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body


def parameters_of(node: FunctionNode) -> list[ast.arg]:
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]


class VariableUsage:
    def __init__(self, node: FunctionNode) -> None:
        self.body = body_of(node)
        bindings = Counter([*(parameter.arg for parameter in parameters_of(node)), *assigned_in(self.body)])
        self.local = frozenset(bindings)
        self.names_given: dict[ast.AST | None, str] = {}
        """The variable that an expression is assigned to."""
        self.annotations: dict[str, ast.expr] = {}
        self._loop_targets: Counter[str] = Counter()
        self._last_read: dict[str, _Position] = {}
        for statement in self.body:
            self._scan(statement, None)
        self.reassigned = frozenset(name for name, count in bindings.items() if 1 < count > self._loop_targets[name])
        """The variables that are assigned more than once, and so need one type. Any other only names its value."""

    def read_after(self, name: str, node: ast.stmt) -> bool:
        return self._last_read.get(name, (0, 0)) >= _end(node)

    def _scan(self, node: ast.AST, repeats_until: _Position | None) -> None:
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(target=ast.Name(name)):
                here = repeats_until or (node.lineno, node.col_offset)
                self._last_read[name] = max(here, self._last_read.get(name, here))
            case ast.Assign([target], value):
                self._note_name(target, value)
            case ast.AnnAssign(ast.Name(name), annotation) if repeats_until != (math.inf, 0):
                self.annotations.setdefault(name, annotation)
            case ast.For() | ast.While():
                repeats_until = repeats_until or _end(node)
                if isinstance(node, ast.For) and repeats_until != (math.inf, 0):
                    self._loop_targets.update(assigned_in([node.target]))
        for child in ast.iter_child_nodes(node):
            # A nested function may read a variable at any time.
            self._scan(child, (math.inf, 0) if isinstance(node, _FUNCTIONS) else repeats_until)

    def _note_name(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.names_given[value] = target.id
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._note_name(*pair)


def _end(node: ast.stmt | ast.expr) -> _Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def usage_of(source: Source) -> VariableUsage:
    """Raises `Fatal` for a function that is too large to look into."""
    node = source.node
    if (lines := _end(node)[0] - node.lineno + 1) > MAX_LINES:
        message = f"this function has {lines:,.0f} lines, and may have {MAX_LINES:,}"
        raise Fatal(diagnose("unsupported", source.span(node), message, help="turn what repeats into loops"))
    if (deepest := _too_deep(node)) is not None:
        message = f"this is nested more than {MAX_EXPRESSION_DEPTH:,} deep, counting each operator of a chain"
        raise Fatal(diagnose("unsupported", source.span(deepest), message, help="split it into several statements"))
    return _variables_in(node)


@lru_cache(maxsize=512)
def _too_deep(function: FunctionNode) -> ast.expr | ast.stmt | None:
    level: list[ast.AST] = [function]
    for _ in range(MAX_EXPRESSION_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            break
    return next((node for node in level if isinstance(node, ast.expr | ast.stmt)), None)


_variables_in = lru_cache(maxsize=512)(VariableUsage)
