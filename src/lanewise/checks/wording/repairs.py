"""Suggests how to bring a whole group to its collective, quoting the user's own Python where it can be parsed."""

from __future__ import annotations

import ast
import re

from lanewise.checks.findings import MissingMembers, Origin
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import boolean
from lanewise.ir.values import Block, Buffer, Group, RawMask, Subset, TileGroup
from lanewise.ir.walk import buffers_in, exits_in, walk

_OPPOSITE: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.GtE, ast.Gt: ast.LtE, ast.Eq: ast.NotEq}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}
_SOURCES = {"shuffle_down": ast.Add(), "shuffle_up": ast.Sub(), "shuffle_xor": ast.BitXor()}
_FUNCTIONS = ("merge", "with_diverged")


def expression(span: Span) -> ast.expr | None:
    """What `span` covers, if that is a whole expression on one line."""
    try:
        return ast.parse(span.text, mode="eval").body if span.end_line == span.line else None
    except (SyntaxError, ValueError):
        return None


def handle_of(op: n.Op, group: Group, kernel: Kernel, at: Span | None = None) -> str:
    """A way to write `group` at `op`, or at another place: what the user wrote before the dot, if that is in scope."""
    is_method = isinstance(op, n.Collective) and not isinstance(op.group, RawMask) and "." not in op.spelling
    match expression(op.span), group:
        case ast.Call(ast.Attribute(owner, method)), _ if is_method and method not in _FUNCTIONS:
            if at is None or at.caller == op.span.caller or isinstance(group, Subset):
                return ast.unparse(owner)
        case ast.Call(_, [first, *_]), _ if isinstance(group, Subset) and getattr(op, "op", "") == "diverge":
            return ast.unparse(first)
    if isinstance(group, Subset):
        return "half" if group.parent else "lw.active_lanes()"
    if isinstance(group, TileGroup) and group.width < kernel.warp_size:
        return f"lw.warp().tile({group.width})"
    return "lw.block()" if isinstance(group, Block) else "lw.warp()"


def unit_of(group: Group) -> str:
    return "thread" if isinstance(group, Block) else "lane"


def repair_missed(found: MissingMembers, kernel: Kernel) -> str:
    op, group = found.op, found.group
    handle = handle_of(op, group, kernel, found.branch.span)
    if isinstance(group, RawMask):
        return "name only the lanes that get here: pass `lw.unsafe.warp_active_mask()`, taken after the last test"
    if group == TileGroup(64) and found.tile == 32:
        return "a warp has 64 lanes here: write `lw.warp_size` in place of 32, or use `lw.warp().tile(32)`"
    if agreement := repair_origin(found.origin, op, group, kernel):
        return agreement
    if isinstance(op, n.Collective) and op.matrices:
        return "a warp works on a matrix as one: test what all its lanes share, or choose for each element with `.map`"
    if isinstance(found.branch, n.For):
        rewritten = _same_iterations(found, found.branch, handle, kernel)
        return f"give every {unit_of(group)} the same iterations: {rewritten}"
    kept = _condition_to_reach(found)
    if exit_word(found) == "while":
        vote = f"lw.sync_threads_or({kept})" if isinstance(group, Block) else f"{handle}.any({kept})"
        return f"loop until all are done, with `while {vote}:`, and guard the work with `if {kept}:`"
    if exit_word(found) == "break":
        vote = "lw.sync_threads_and(done)" if isinstance(group, Block) else f"{handle}.all(done)"
        return f"leave together: set a flag `done` here, guard the work with `if not done:`, and break on `{vote}`"
    if isinstance(op, n.Collective) and found.span != op.span:
        return _repair_call(found, op, kept, kernel)
    if isinstance(op, n.Collective):
        return _repair_branch(found, op, kept)
    if found.exit is not None:
        return f"keep every thread: guard the work with `if {kept}:`, and leave the barrier outside it"
    return "move the barrier out of the branch: end the branch before it, and test again after it"


def exit_word(found: MissingMembers) -> str:
    """How members go: `return`, `break`, `continue`, `for`, `while`, or nothing for the other side of a branch."""
    if found.exit is None:
        return "for" if isinstance(found.branch, n.For) else ""
    # In a loop over a tuple, and in a helper, all three statements become a `Leave`.
    written = re.match(r"(return|break|continue)\b", found.exit.span.text)
    if isinstance(found.branch, n.For) and not written:
        return "for"
    keywords: dict[type, str] = {n.Break: "while", n.Continue: "continue"}
    return written[1] if written else keywords.get(type(found.exit), "return")


def repair_origin(origin: Origin | None, op: n.Op, group: Group, kernel: Kernel) -> str:
    """For a value that was meant to be the same, and is only not known to be."""
    if origin is None:
        return ""
    handle = handle_of(op, group, kernel, origin.op.span)
    match origin.op:
        case n.Load(place=n.Place(Buffer(space="shared"))):
            return "put `lw.sync_threads()` between this read and every write, also a write in a loop's next iteration"
        case n.Load(place=n.Place(Buffer(space="global"))) | n.Atomic() | n.Clock():
            return f"take one {unit_of(group)}'s value and give it to all: `{handle}.broadcast(value, 0)`"
    return ""


def _same_iterations(found: MissingMembers, loop: n.For, handle: str, kernel: Kernel) -> str:
    rank = "lw.lane_idx" if found.group == TileGroup(kernel.warp_size) else f"{handle}.rank"
    if isinstance(found.group, Block) and kernel.block[0] == kernel.block_threads:
        rank = "lw.thread_idx.x"
    match expression(loop.span):
        case ast.Call(ast.Name("range"), [start, stop, step]) if found.start:
            first = ast.Constant(0) if found.start == "rank" else ast.BinOp(start, ast.Sub(), ast.Name(rank))
            bounds = ", ".join(map(ast.unparse, (first, stop, step)))
            guard = ast.unparse(ast.Compare(ast.Name(f"base + {rank}"), [ast.Lt()], [stop]))
            return f"`for base in range({bounds}):`, and guard the work with `if {guard}:`"
        case ast.Call(ast.Name("range"), [stop]):
            index = loop.index.name if loop.index.name.strip("_") else "iteration"
            guard = ast.unparse(ast.Compare(ast.Name(index), [ast.Lt()], [stop]))
            most = f"{handle}.reduce_max({ast.unparse(stop)})"
            return f"`for {index} in range({most}):`, and guard the work with `if {guard}:`"
    return f"loop to `{handle}.reduce_max(count)`, and guard the work with `if iteration < count:`"


def _repair_call(found: MissingMembers, op: n.Collective, kept: str, kernel: Kernel) -> str:
    """The collective is in a helper, whose names mean nothing where the branch is."""
    first = f"keep every {unit_of(found.group)}" if found.exit else "move the call out of the branch"
    repair = f"{first}, and pass it a value that changes nothing unless `{kept}`"
    match expression(found.span):
        case ast.Call(helper, [value], []) if op.args and op.args[0].type is not boolean and _is_number(value, kernel):
            neutral = ast.IfExp(ast.parse(kept, mode="eval").body, value, ast.Constant(0))
            return f"{repair}; for a sum, that is `{ast.unparse(ast.Call(helper, [neutral], []))}`"
    return repair


def _is_number(value: ast.expr, kernel: Kernel) -> bool:
    """As far as its spelling shows: it is not an array, a row or a slice."""
    ranks = {buffer.name: len(buffer.shape) for buffer in (*kernel.arrays, *buffers_in(kernel.body))}
    match value:
        case ast.Subscript(ast.Name(name), index):
            indices = index.elts if isinstance(index, ast.Tuple) else [index]
            return ranks.get(name) == len(indices) and not any(isinstance(each, ast.Slice) for each in indices)
        case ast.Name(name):
            return name not in ranks
    return isinstance(value, ast.BinOp)


def shuffle_source(op: n.Collective, kernel: Kernel) -> ast.expr:
    """The lane that a shuffle reads, in the user's own names where the call shows them."""
    group, call = op.group, expression(op.span)
    is_raw = isinstance(group, RawMask)
    if not isinstance(call, ast.Call) or len(call.args) != 2 + is_raw:
        return ast.Name("source")
    lane: ast.expr = ast.Name("lw.lane_idx")
    if isinstance(group, Subset) and group.width < kernel.warp_size:
        lane = ast.BinOp(lane, ast.Mod(), ast.Constant(group.width))
    return ast.BinOp(lane, _SOURCES[op.op], call.args[-1]) if op.op in _SOURCES else call.args[-1]


def _repair_branch(found: MissingMembers, op: n.Collective, kept: str) -> str:
    if op.op in ("diverge", "merge"):
        return "split and merge where every lane of the parent is: outside the branch, and before any `return`"
    unit = unit_of(op.group)
    first, idle = (f"keep every {unit}", "ones") if found.exit else ("move the call out of the branch", f"{unit}s")
    if neutral := _with_neutral_value(op, kept):
        repair = f"{first} and give the idle {idle} a neutral value: `{neutral}`"
    else:
        repair = f"{first}, and guard only the work around it with `if {kept}:`"
    if isinstance(op.group, Block) or found.exit is not None:
        return repair
    if isinstance(op.group, RawMask):
        return f"{repair}; or, for only the lanes that get here, pass the mask `lw.unsafe.warp_active_mask()`"
    if found.tile:
        return f"{repair}; or call it on `lw.warp().tile({found.tile})`, whose lanes do come together"
    if op.op.startswith("shuffle"):
        return repair
    return f"{repair}; or, for only the lanes that get here, write `lw.active_lanes().{op.spelling}(...)`"


def _condition_to_reach(found: MissingMembers) -> str:
    op, test = found.op, expression(found.branch.span)
    if test is None or not isinstance(found.branch, n.If):
        return "active"
    then = found.branch.then
    if found.exit is None:
        holds = any(inner is op for inner in walk(then))
    else:
        holds = not any(exit is found.exit for exit in exits_in(then))
    # The span of `a and f()`, or of a conditional expression, covers the collective itself.
    if _covers(found.branch.span, op.span):
        match test:
            case ast.IfExp(first) | ast.BoolOp(_, [first, _]):
                test = first
            case _:
                return "active"
    return ast.unparse(test if holds else _negated(test))


def _covers(outer: Span, inner: Span) -> bool:
    return any(
        (span.file, span.line) == (outer.file, outer.line) and outer.column <= span.column < outer.end_column
        for span in (inner, *inner.callers())
    )


def _negated(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Compare(left, [relation], [right]) if type(relation) in _OPPOSITE:
            return ast.Compare(left, [_OPPOSITE[type(relation)]()], [right])
        case ast.BoolOp(both, values):
            return ast.BoolOp(ast.Or() if isinstance(both, ast.And) else ast.And(), list(map(_negated, values)))
    return ast.UnaryOp(ast.Not(), test)


def _with_neutral_value(op: n.Collective, kept: str) -> str:
    """The argument, changed so that a member for which `kept` is false does not change the result."""
    call = expression(op.span)
    given = call.args[isinstance(op.group, RawMask) :] if isinstance(call, ast.Call) else []
    is_one_value = len(given) == 1 and op.args and not isinstance(given[0], ast.Tuple | ast.Starred)
    if not is_one_value or op.spelling.startswith("ctx."):
        return ""
    scalar = op.args[0].type
    least, most = ("-math.inf", "math.inf") if scalar.is_float else (str(scalar.lowest), str(scalar.highest))
    zero, ones = "0.0" if scalar.is_float else "0", "-1" if scalar.is_signed else most
    if scalar is boolean:
        zero, ones = "False", "True"
    neutrals = {"add": zero, "or": zero, "xor": zero, "and": ones, "min": most, "max": least}
    neutrals |= {"any": zero, "ballot": zero, "all": ones}
    neutral = neutrals.get(op.operator if isinstance(op.operator, str) else op.op)
    if neutral is None:
        return ""
    condition = ast.parse(kept, mode="eval").body
    if neutral == "False":
        return ast.unparse(ast.BoolOp(ast.And(), [condition, given[0]]))
    return ast.unparse(ast.IfExp(condition, given[0], ast.Name(neutral)))
