"""Evaluates Python expressions, in Python's order."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from enum import Flag
from functools import partial
from types import ModuleType

from lanewise.diagnostics.diagnostic import did_you_mean
from lanewise.frontend.python.builtins.fragments import fragment_attribute
from lanewise.frontend.python.builtins.iteration import unpacked
from lanewise.frontend.python.builtins.messages import formatted
from lanewise.frontend.python.builtins.small_arrays import array_attribute
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import call_special, class_member
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Slice,
    Static,
    StringValue,
    Tuple,
)
from lanewise.frontend.python.numbers.arithmetic import OPERATOR_NODES, apply, truth
from lanewise.frontend.python.numbers.conversions import numeric, with_default_type
from lanewise.frontend.python.syntax import calls, lists
from lanewise.frontend.python.types import names
from lanewise.frontend.python.types.annotations import local_annotation
from lanewise.frontend.python.types.fragments import Fragment, on_elements
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.members import member
from lanewise.frontend.python.types.small.arrays import KernelArray, elementwise
from lanewise.frontend.python.types.small.gathers import Gather, is_gather
from lanewise.frontend.python.types.statics import as_object
from lanewise.frontend.python.types.subscripts import ELLIPSIS
from lanewise.frontend.python.types.tuples import tuple_item
from lanewise.frontend.python.types.views import ArrayView
from lanewise.frontend.python.warps.groups import group_attribute
from lanewise.ir.types import Record
from lanewise.ir.values import FALSE, TRUE, Operand
from lanewise.language.signature import IndexType
from lanewise.language.sizes import Size
from lanewise.language.spellings import Index, Spelling
from lanewise.language.struct import Struct

_LOOP_INSTEAD = "write a `for` loop, with `lw.local` for its results"
_OUTSIDE: dict[type[ast.AST], tuple[str, str]] = {
    ast.SetComp: ("a comprehension", _LOOP_INSTEAD),
    ast.DictComp: ("a comprehension", _LOOP_INSTEAD),
    ast.GeneratorExp: ("a generator", "write a `for` loop, or a list comprehension of constant length"),
    ast.Dict: ("a dictionary", "use an `lw.Struct` or a tuple"),
    ast.Set: ("a set", "write a tuple"),
    ast.NamedExpr: ("`:=`", "assign it in a statement of its own"),
    ast.Yield: ("`yield`", ""),
    ast.YieldFrom: ("`yield`", ""),
    ast.Await: ("`await`", ""),
    ast.Starred: ("`*` here", ""),
    ast.Constant: ("this kind of constant", ""),
}


def evaluate(cx: TypingContext, node: ast.expr) -> FrontValue:
    with cx.at(node):
        match node:
            case ast.Name(name):
                return names.read(cx, name)
            case ast.Constant(None | bool() | int() | float() | complex() | str() as value):
                return names.lift(cx, value)
            case ast.Constant(value) if value is ...:
                return ELLIPSIS
            case ast.Attribute():
                return contents(cx, locate(cx, node))
            case ast.BinOp(left, op, right) if type(op) in OPERATOR_NODES:
                sides = evaluate(cx, left), evaluate(cx, right)
                lists.refuse_repetition(cx, node, *sides)
                return apply(cx, OPERATOR_NODES[type(op)], *sides)
            case ast.Call():
                return _call(cx, node)
            case ast.Subscript(owner):
                return _subscript(cx, evaluate(cx, owner), node)
            case ast.Compare(left, ops, rights):
                return _compare(cx, evaluate(cx, left), ops, rights)
            case ast.UnaryOp(ast.Not(), operand):
                return Number(cx.prim("not", condition(cx, operand)))
            case ast.UnaryOp(ast.UAdd(), operand):
                return _positive(cx, evaluate(cx, operand))
            case ast.UnaryOp(op, operand):
                return apply(cx, OPERATOR_NODES[type(op)], evaluate(cx, operand))
            case ast.BoolOp(op, operands):
                return _short_circuit(cx, isinstance(op, ast.And), operands, only_truth=False)
            case ast.IfExp(test, then, otherwise):
                holds = condition(cx, test)
                with cx.at(test):
                    return cx.branch(holds, lambda: evaluate(cx, then), lambda: evaluate(cx, otherwise))
            case ast.Tuple(items):
                return names.within_limit(cx, Tuple(tuple(_spread(cx, items))))
            case ast.List(items):
                return lists.make_list(cx, _spread(cx, items))
            case ast.ListComp():
                return lists.comprehension(cx, node, evaluate)
            case ast.Slice(start, stop, step):
                return Slice(*(None if part is None else evaluate_index(cx, part) for part in (start, stop, step)))
            case ast.Lambda():
                return calls.make_closure(cx, node)
            case ast.JoinedStr(parts):
                pieces = tuple(piece for part in parts for piece in _interpolated(cx, part).message)
                cx.spend(len(pieces))
                return StringValue(pieces)
        what, help = _OUTSIDE.get(type(node), ("this expression", ""))
        raise cx.refuse("unsupported", f"compiled code cannot use {what}", cx.other_ways.get(type(node), help))


def _positive(cx: TypingContext, value: FrontValue) -> FrontValue:
    if isinstance(value, KernelArray):
        return elementwise(cx, partial(_positive, cx), value)
    if isinstance(value, Fragment):
        return on_elements(cx, partial(_positive, cx), value)
    return value if isinstance(value, ComplexValue) else call_special(cx, "pos", value) or numeric(cx, value, "`+`")


def condition(cx: TypingContext, node: ast.expr) -> Operand:
    with cx.at(node):
        if isinstance(node, ast.BoolOp):
            return truth(cx, _short_circuit(cx, isinstance(node.op, ast.And), node.values, only_truth=True))
        return truth(cx, evaluate(cx, node))


def _short_circuit(cx: TypingContext, is_and: bool, operands: Sequence[ast.expr], *, only_truth: bool) -> FrontValue:
    first = Number(condition(cx, operands[0])) if only_truth else evaluate(cx, operands[0])
    if len(operands) == 1:
        return first
    decided = Number(FALSE if is_and else TRUE) if isinstance(first, Number) and first.is_boolean else first
    sides = (lambda: _short_circuit(cx, is_and, operands[1:], only_truth=only_truth), lambda: decided)
    with cx.at(operands[0]):
        return cx.branch(truth(cx, first), sides[not is_and], sides[is_and])


def _compare(cx: TypingContext, left: FrontValue, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> FrontValue:
    op, right = ops[0], evaluate(cx, rights[0])
    a, b = as_object(left), as_object(right)
    if isinstance(op, ast.Is | ast.IsNot):
        # A number that was made from an enum's member may still equal it, so `is` has no answer.
        if not any(isinstance(side, Static) for side in (left, right)) and not all(
            isinstance(it, Static) for it in (a, b)
        ):
            raise cx.refuse("unsupported", "`is` works only on types, enums and `None`", "compare numbers with `==`")
        result: FrontValue = Number(TRUE if (a == b) == isinstance(op, ast.Is) else FALSE)
    elif isinstance(op, ast.In | ast.NotIn) and isinstance(b, Static) and isinstance(b.object, Flag):
        result = apply(cx, "eq" if isinstance(op, ast.In) else "ne", apply(cx, "and", left, right), left)
    elif isinstance(op, ast.In | ast.NotIn) and (answer := call_special(cx, "contains", right, left)):
        result = Number(truth(cx, answer) if isinstance(op, ast.In) else cx.prim("not", truth(cx, answer)))
    elif isinstance(op, ast.In | ast.NotIn):
        if isinstance(right, KernelArray) and isinstance(left, Literal | Number):
            right = Tuple(tuple(right.elements(cx).flat))
        if not isinstance(right, Tuple):
            raise cx.refuse("unsupported", f"`in` works only on tuples and small arrays, not on {right.describe()}")
        found: Operand = FALSE
        for item in right.items:
            found = cx.prim("or", found, truth(cx, apply(cx, "eq", left, item)))
        result = Number(found if isinstance(op, ast.In) else cx.prim("not", found))
    else:
        result = apply(cx, OPERATOR_NODES[type(op)], left, right)
    if len(ops) == 1:
        return result
    return cx.branch(truth(cx, result), lambda: _compare(cx, right, ops[1:], rights[1:]), lambda: Number(FALSE))


def _spread(cx: TypingContext, nodes: Sequence[ast.expr]) -> list[FrontValue]:
    values: list[FrontValue] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(evaluate(cx, node))
        elif isinstance(spread := evaluate(cx, node.value), Tuple):
            values.extend(spread.items)
        elif isinstance(spread, KernelArray):
            values.extend(unpacked(cx, spread, spread.extents(cx)[0]).parts)
        else:
            raise cx.refuse("unsupported", f"`*` spreads tuples and small arrays, not {spread.describe()}")
    return values


def _call(cx: TypingContext, node: ast.Call) -> FrontValue:
    callee, args = evaluate(cx, node.func), _spread(cx, node.args)
    keywords = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            raise cx.refuse("unsupported", "compiled code cannot use `**` in a call", "name each argument")
        keywords[keyword.arg] = evaluate(cx, keyword.value)
    return cx.call(callee, args, keywords)


def locate(cx: TypingContext, node: ast.expr, verb: str = "reads") -> FrontValue:
    """As `evaluate`, but a stored record or a field of one stays a view, so that only what is named is accessed."""
    with cx.at(node):
        match node:
            case ast.Subscript(written):
                owner = evaluate(cx, written)
                if not (isinstance(owner, ArrayView) and isinstance(owner.element, Record)):
                    return _subscript(cx, owner, node)
                index = evaluate_index(cx, node.slice)
                return owner.cell(cx, index, verb) if owner.selects_element(index) else owner.item(cx, index)
            case ast.Attribute(written, name):
                owner = locate(cx, written, verb)
                if isinstance(owner, ArrayView) and owner.has_field(name):
                    # As in NumPy's record arrays, a field does not hide these attributes of the array.
                    is_hidden = owner.shape and name in ("shape", "size", "ndim", "dtype")
                    return owner.attribute(cx, name) if is_hidden else owner.field(name)
                with cx.at(written):
                    owner = as_object(contents(cx, owner))
                return attribute(cx, owner, name)
        return evaluate(cx, node)


def contents(cx: TypingContext, located: FrontValue) -> FrontValue:
    return located.contents(cx) if isinstance(located, ArrayView) and not located.shape else located


def attribute(cx: TypingContext, owner: FrontValue, name: str) -> FrontValue:
    if isinstance(owner, KernelArray):
        return array_attribute(cx, owner, name)
    if isinstance(owner, RecordValue | Numeric):
        return member(cx, owner, name)
    if isinstance(owner, Fragment):
        return fragment_attribute(cx, owner, name)
    if isinstance(owner, Handle):
        return group_attribute(cx, owner, name)
    if not isinstance(owner, Static):
        return owner.attribute(cx, name)
    if (method := class_member(cx, owner, name)) is not None:
        return method
    found = cx.memory.captures.attribute(owner.object, name)
    if found is MISSING:
        help = did_you_mean(name, dir(owner.object)) if isinstance(owner.object, ModuleType) else ""
        raise cx.refuse("undefined-name", f"{owner.describe()} has no `{name}`", help)
    return names.lift(cx, found)


def evaluate_index(cx: TypingContext, node: ast.expr) -> FrontValue:
    """Only a negative number that is written so counts from the end, not one that a variable happens to give."""
    index = evaluate(cx, node)
    if isinstance(node, ast.Tuple) and isinstance(index, Tuple) and len(node.elts) == len(index.items):
        return Tuple(tuple(_as_written(cx, *pair) for pair in zip(node.elts, index.items, strict=True)))
    return _as_written(cx, node, index)


def _as_written(cx: TypingContext, node: ast.expr, index: FrontValue) -> FrontValue:
    if isinstance(index, Literal) and isinstance(index.value, int) and index.value < 0:
        if any(isinstance(part, ast.Name) and names.owner_of(cx, part.id) for part in ast.walk(node)):
            return with_default_type(cx, index)
    return index


def _subscript(cx: TypingContext, owner: FrontValue, node: ast.Subscript) -> FrontValue:
    if owner == Static(Index):
        written = local_annotation(cx, node)
        assert isinstance(written, IndexType)
        return Static(Spelling(Index, (Size(written.bound, str(written.bound)), written.scalar)))
    if isinstance(owner, Static) and isinstance(owner.object, type) and issubclass(owner.object, Struct):
        sized = local_annotation(cx, node)
        return Static(sized) if isinstance(sized, Record) else owner
    if isinstance(owner, Tuple):
        return tuple_item(cx, owner, evaluate_index(cx, node.slice))
    index = evaluate_index(cx, node.slice)
    if is_gather(owner, index):
        return Gather(cx, owner, index).read()
    return call_special(cx, "getitem", owner, index) or cx.item_own(owner, index) or owner.item(cx, index)


def _interpolated(cx: TypingContext, node: ast.expr) -> StringValue:
    if not isinstance(node, ast.FormattedValue):
        return formatted(cx, evaluate(cx, node))
    spec = _interpolated(cx, node.format_spec).message if node.format_spec else ()
    if not all(isinstance(part, str) for part in spec):
        raise cx.refuse("unsupported", "a format must be known at compile time")
    return formatted(cx, evaluate(cx, node.value), "".join(map(str, spec)))
