"""Makes a program smaller, for as long as it shows the same fault."""

import ast
import time
from itertools import accumulate


def shrink(source, still_fails, seconds):
    deadline, tree, smaller = time.monotonic() + seconds, ast.parse(source), True

    def attempt(owner, field, new):
        old = getattr(owner, field)
        setattr(owner, field, new)
        if time.monotonic() < deadline and still_fails(ast.unparse(tree)):
            return True
        setattr(owner, field, old)
        return False

    while smaller:
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        smaller = any([_drop_statements(function, attempt) for function in functions])  # noqa: C419
        smaller = smaller or any([_simplify(each, attempt) for function in functions for each in function.body])  # noqa: C419
    return ast.unparse(tree) + "\n"


def shrink_lines(source, still_fails, seconds):
    """For C++: drops one line at a time, with the block that it opens."""
    deadline, lines = time.monotonic() + seconds, source.splitlines(keepends=True)
    for at in reversed(range(len(lines))):
        depths = accumulate(line.count("{") - line.count("}") for line in lines[at:])
        end = next((at + count for count, depth in enumerate(depths, 1) if depth <= 0), at)
        if "}" not in lines[at][:1] and time.monotonic() < deadline and still_fails("".join(lines[:at] + lines[end:])):
            del lines[at:end]
    return "".join(lines)


def _drop_statements(owner, attempt):
    progress = False
    for field in ("body", "orelse"):
        for at in reversed(range(len(getattr(owner, field, ())))):
            block = getattr(owner, field)
            node = block[at]
            options = [[]] if len(block) > 1 or field == "orelse" else [] if type(node) is ast.Pass else [[ast.Pass()]]
            options += [node.body, node.orelse] if isinstance(node, ast.If) else []
            replaced = any(attempt(owner, field, block[:at] + option + block[at + 1 :]) for option in options)
            progress |= replaced or _drop_statements(node, attempt)
    return progress


def _simplify(owner, attempt):
    """Puts one of its own operands in the place of an expression."""
    progress = False
    for field, value in ast.iter_fields(owner):
        for at, node in enumerate(value if isinstance(value, list) else [value]):
            for part in _operands(node):
                now = getattr(owner, field)
                if attempt(owner, field, [*now[:at], part, *now[at + 1 :]] if isinstance(now, list) else part):
                    node, progress = part, True
                    break
            progress |= isinstance(node, ast.AST) and _simplify(node, attempt)
    return progress


def _operands(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.BoolOp(_, parts) | ast.Call(_, parts):
            return parts
        case ast.UnaryOp(_, operand):
            return [operand]
    return []
