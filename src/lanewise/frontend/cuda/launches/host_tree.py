"""Reduces a host function to the small tree that `interpreter` runs.

The tree keeps integers, structs and arrays of them, and pointers to functions. Any other expression is `unknown`, and
keeps only its effects. A variable that could change unseen, through a pointer, a reference or a statement that clang
dropped after an error, is *escaped*, and is never trusted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from lanewise.frontend.cuda.cursors import (
    binary_operator,
    children,
    descendants,
    evaluate,
    has_global_storage,
    initializer,
    unary_operator,
)
from lanewise.frontend.cuda.libclang import cindex
from lanewise.frontend.cuda.parsing import Source, is_ours

if TYPE_CHECKING:
    from clang.cindex import Cursor, Type

_MAX_DEPTH = 150
_T = cindex.TypeKind
_SIGNED = (_T.CHAR_S, _T.SCHAR, _T.SHORT, _T.INT, _T.LONG, _T.LONGLONG, _T.ENUM)
_UNSIGNED = (_T.CHAR_U, _T.UCHAR, _T.USHORT, _T.UINT, _T.ULONG, _T.ULONGLONG)
_REFERENCES = (_T.LVALUEREFERENCE, _T.RVALUEREFERENCE)
_KINDS = {kind.value: kind.name for kind in cindex.CursorKind}
_CONFIGURE = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_LAUNCH_WITH_LIST = ("cudaLaunchKernel", "cudaLaunchCooperativeKernel")
_LAUNCHES = {*_CONFIGURE, *_LAUNCH_WITH_LIST, "cudaLaunchKernelEx", "cudaGraphAddKernelNode", "operator%"}
_NO_RETURN = ("exit", "_Exit", "abort", "terminate", "__assert_fail", "__builtin_unreachable", "__builtin_trap")
_FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION")
_JUMPS = {"BREAK_STMT": "break", "CONTINUE_STMT": "continue", "GOTO_STMT": "goto", "CXX_THROW_EXPR": "stop"}
_CASTS = ("CSTYLE_CAST_EXPR", "CXX_STATIC_CAST_EXPR", "CXX_FUNCTIONAL_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR")
_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CXX_BOOL_LITERAL_EXPR", "CHARACTER_LITERAL", "CXX_UNARY_EXPR")


class _TooDeep(Exception):
    """The function's launches stay unknown."""


@dataclass(eq=False)
class Node:
    """What `parts` and `detail` hold depends on `kind`; `interpreter` has a method for each."""

    kind: str
    parts: Sequence[Node] = ()
    detail: Any = None

    def walk(self) -> Iterator[Node]:
        pending: list[Node] = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.parts

    @property
    def root(self) -> int | None:
        """The variable of which this is a part, if it is one."""
        node = self
        while node.kind in ("member", "element"):
            node = node.parts[0]
        return node.detail if node.kind == "variable" else None

    @cached_property
    def assigned(self) -> frozenset[int]:
        roots = (node.parts[0].root for node in self.walk() if node.kind in ("assign", "forget", "reference"))
        return frozenset(root for root in roots if root is not None)

    @cached_property
    def mentioned(self) -> frozenset[int]:
        return frozenset(node.detail for node in self.walk() if node.kind == "variable")


@dataclass(eq=False)
class HostFunction:
    parameters: list[int]
    """The first is the variable that holds a method's object."""
    body: Node
    is_lambda: bool
    nodes: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = list(self.body.walk())


def kind_of(cursor: Cursor) -> str:
    return str(_KINDS.get(cursor._kind_id, ""))


def number_type(type_: Type) -> tuple[str, int] | None:
    """As ("signed", 32). The other kinds are "unsigned", "float" and "bool"."""
    plain = type_.get_canonical()
    kind = plain.kind
    if kind in _SIGNED or kind in _UNSIGNED:
        return "signed" if kind in _SIGNED else "unsigned", 8 * plain.get_size()
    return {_T.BOOL: ("bool", 1), _T.FLOAT: ("float", 32), _T.DOUBLE: ("float", 64)}.get(kind)


def callees_of(function: Cursor) -> Iterator[Cursor]:
    """Far quicker than making its tree."""
    calls = (each for each in descendants(function.get_definition() or function) if kind_of(each) == "CALL_EXPR")
    return iter(dict.fromkeys(target for call in calls if (target := call.referenced) is not None))


def is_launcher(function: Cursor) -> bool:
    return function.spelling in _LAUNCHES


def _unknown(*effects: Node) -> Node:
    return Node("unknown", [each for each in effects if each.parts or each.kind == "stop"])


class HostTrees:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.escaped: set[int] = set()
        self._constants: set[int] = set()
        self.escaped_fields: dict[int, set[str]] = {}
        self._numbers: dict[Cursor, int] = {}
        self._functions: dict[Cursor, HostFunction | None] = {}
        self._uses: list[Cursor] = []
        self._this = self._depth = 0

    def function(self, cursor: Cursor) -> HostFunction | None:
        """None if it has no body here, or is nested too deeply."""
        if cursor not in self._functions:
            definition = cursor.get_definition()
            if definition is not None and definition not in self._functions:
                self._functions[definition] = None
                with suppress(_TooDeep):
                    self._depth = 0
                    self._functions[definition] = self._convert(definition)
            self._functions[cursor] = None if definition is None else self._functions[definition]
        return self._functions[cursor]

    def _convert(self, function: Cursor) -> HostFunction | None:
        parts, self._uses, self._this = children(function), [], self._this - 1
        bodies = [each for each in parts if kind_of(each) in ("COMPOUND_STMT", "CXX_TRY_STMT")]
        if not bodies:
            return None
        steps = [
            Node(
                "assign",
                [Node("member", [Node("variable", (), self._this)], member.spelling), self.node(value)],
                ("", None),
            )
            for member, value in pairwise(parts)
            if kind_of(member) == "MEMBER_REF"
        ]
        parameters = [self._this, *(self._variable(each).detail for each in function.get_arguments())]
        body = Node("block", [*steps, self.node(bodies[-1])])
        self._distrust_dropped_writes(function)
        is_lambda = function.spelling == "operator()" and "lambda" in function.semantic_parent.type.spelling
        return HostFunction(parameters, body, is_lambda)

    def _distrust_dropped_writes(self, function: Cursor) -> None:
        """A variable escapes if a line that is missing from the tree may write it."""
        span = self.source.span(function)
        errors = (each.span for each in self.source.errors if each.span.file == span.file)
        if not (broken := {each.line for each in errors if span.line <= each.line <= span.end_line}):
            return
        seen: dict[str, set[int]] = {}
        numbers: dict[str, set[int]] = {}
        for use in self._uses:
            seen.setdefault(use.spelling, set()).add(self.source.span(use).line)
            numbers.setdefault(use.spelling, set()).add(self._numbers[use.referenced])
        lines = self.source.lines(span.file)[span.line - 1 : span.end_line]
        for number, line in enumerate(lines, span.line):
            code = re.sub(r'//.*|"[^"]*"|<<<.*', "", line)
            for word in re.finditer(r"(?<![\w.])[A-Za-z_]\w*", code):
                if word[0] in seen:
                    before, after = code[: word.start()].rstrip(), code[word.end() :]
                    is_written = re.match(r"(\.\w+|\[.*?\])*\s*(([-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)", after)
                    is_passed = number in broken and before.endswith(("(", ",")) and re.match(r"\s*[,)]", after)
                    is_lost = number not in seen[word[0]] and (is_written or before.endswith(("&", "++", "--", ">>")))
                    if is_lost or is_passed:
                        self.escaped |= numbers[word[0]]

    def _variable(self, use: Cursor) -> Node:
        number = self._numbers.setdefault(use.referenced, len(self._numbers) + 1)
        self._uses.append(use)
        declared = use.referenced.type.get_canonical()
        if (declared.get_pointee() if declared.kind in _REFERENCES else declared).is_const_qualified():
            self._constants.add(number)
        return Node("variable", (), number)

    def _escape(self, place: Node) -> Node:
        if place.root in self._constants:
            return _unknown(place)
        whole = place
        while whole.kind in ("member", "element") and whole.parts[0].kind != "variable":
            whole = whole.parts[0]
        if (root := place.root) is not None and whole.kind == "member":
            self.escaped_fields.setdefault(root, set()).add(whole.detail)
        elif root is not None:
            self.escaped.add(root)
        return _unknown(place)

    def nodes(self, cursors: Sequence[Cursor]) -> list[Node]:
        return [self.node(each) for each in cursors if not kind_of(each).endswith(("_REF", "_ATTR"))]

    def node(self, cursor: Cursor) -> Node:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise _TooDeep
        node = self._node(cursor)
        self._depth -= 1
        return node

    def _node(self, cursor: Cursor) -> Node:
        kind, parts = kind_of(cursor), children(cursor)
        if kind.endswith("_STMT") or kind in ("VAR_DECL", "CXX_THROW_EXPR"):
            return self._statement(kind, cursor, parts)
        if kind in _LITERALS or (kind == "UNEXPOSED_EXPR" and not parts):
            return self._constant(cursor) or _unknown()
        match kind:
            case "DECL_REF_EXPR":
                return self._name(cursor)
            case "CALL_EXPR":
                return self._call(cursor, parts)
            case "CXX_THIS_EXPR":
                return Node("variable", (), self._this)
            case "LAMBDA_EXPR":
                return self._lambda(parts)
            case "MEMBER_REF_EXPR":
                return self._member(cursor, parts)
            case "ARRAY_SUBSCRIPT_EXPR":
                array = (children(parts[0]) or parts)[0]
                is_array = array.type.get_canonical().kind == _T.CONSTANTARRAY
                operands = self.nodes([array, parts[1]] if is_array else parts)
                return Node("element", operands) if is_array else _unknown(*operands)
        return _unknown() if kind.endswith(("_DECL", "ASSERT")) else self._operation(kind, cursor, parts)

    def _operation(self, kind: str, cursor: Cursor, parts: list[Cursor]) -> Node:
        operands, type_ = self.nodes(parts), cursor.type.get_canonical()
        number = number_type(type_)
        match kind, operands:
            case "PAREN_EXPR", [inner]:
                return inner
            case "UNEXPOSED_EXPR", _ if type_.kind == _T.DEPENDENT:
                # This stands for an expression with an error, which may have been a call that writes its arguments.
                return _unknown(*(each if each.root is None else Node("forget", [each]) for each in operands))
            case "UNEXPOSED_EXPR", [inner] if parts[0].type.get_canonical().kind == _T.CONSTANTARRAY:
                is_decay = type_.kind == _T.POINTER and not type_.get_pointee().is_const_qualified()
                return self._escape(inner) if is_decay else inner
            case "UNEXPOSED_EXPR", [inner]:
                return Node("cast", operands, number) if number and number != number_type(parts[0].type) else inner
            case _, [*_, inner] if kind in _CASTS:
                return Node("cast", [inner], number) if number else inner
            case "CONDITIONAL_OPERATOR", [_, _, _]:
                return Node("choose", operands)
            case "INIT_LIST_EXPR", _:
                names = [each.spelling for each in type_.get_fields()] or list(range(len(operands)))
                is_designated = any(kind_of(first) == "MEMBER_REF" for part in parts for first in children(part)[:1])
                is_flat = type_.kind == _T.CONSTANTARRAY and number_type(type_.element_type) is None
                if number and operands:
                    return operands[0]
                is_plain = all(number_type(part.type) is None for part in parts) or not is_flat
                return Node("record", operands, names) if is_plain and not is_designated else _unknown(*operands)
            case "UNARY_OPERATOR", [inner]:
                return self._unary(unary_operator(cursor), inner, number)
            case (("BINARY_OPERATOR" | "COMPOUND_ASSIGNMENT_OPERATOR"), [left, right]):
                if (operator := binary_operator(cursor)) == "=" or kind != "BINARY_OPERATOR":
                    return self._assign(left, right, operator[:-1], number)
                if operator in ("&&", "||"):
                    sides = [Node("cast", [right], ("bool", 1)), Node("constant", (), int(operator == "||"))]
                    return Node("choose", [left, *(sides if operator == "&&" else sides[::-1])])
                return (
                    Node("binary", operands, (operator, number)) if number or operator == "," else _unknown(*operands)
                )
        return _unknown(*operands)

    def _assign(self, place: Node, value: Node, operator: str, number: tuple[str, int] | None) -> Node:
        if place.root is None:
            return _unknown(*(map(self._escape, place.parts) if place.kind == "choose" else [place]), value)
        return Node("assign", [place, value], (operator, number))

    def _unary(self, operator: str, inner: Node, number: tuple[str, int] | None) -> Node:
        one = Node("constant", (), 1)
        match operator:
            case "++x" | "--x":
                return self._assign(inner, one, operator[0], number)
            case "x++" | "x--":
                changed = self._assign(inner, one, operator[1], number)
                return Node("binary", [changed, one], ("-" if operator == "x++" else "+", number))
            case "&":
                return inner if inner.kind == "function" else self._escape(inner)
            case "*" if inner.kind == "variable" and inner.detail == self._this:
                return inner
            case "!":
                return Node("binary", [inner, Node("constant", (), 0)], ("==", ("bool", 1)))
            case "-" | "+" | "~":
                first = Node("constant", (), -1 if operator == "~" else 0)
                return Node("binary", [first, inner], ("+" if operator == "+" else "-", number))
        return _unknown(inner)

    def _constant(self, cursor: Cursor) -> Node | None:
        value = evaluate(cursor) if number_type(cursor.type) else None
        return Node("constant", (), value) if isinstance(value, int | float) else None

    def _name(self, cursor: Cursor) -> Node:
        target = cursor.referenced
        kind = "" if target is None else kind_of(target)
        if kind in _FUNCTIONS:
            return Node("function", (), target)
        if kind == "PARM_DECL" or (kind == "VAR_DECL" and not has_global_storage(target)):
            return self._variable(cursor)
        if constant := self._constant(cursor):
            return constant
        if kind == "VAR_DECL" and target.type.get_canonical().spelling.startswith("const "):
            value = initializer(target) if target.type.get_canonical().kind != _T.POINTER else None
            if value is not None and number_type(target.type) is None:
                return self.node(value)
        return _unknown()

    def _member(self, cursor: Cursor, parts: list[Cursor]) -> Node:
        owner = next(iter(self.nodes(parts)), Node("variable", (), self._this))
        target = cursor.referenced
        if target is None or kind_of(target) != "FIELD_DECL":
            return self._constant(cursor) or _unknown(owner if owner.root is None else Node("forget", [owner]))
        is_pointer = parts and parts[-1].type.get_canonical().kind == _T.POINTER and owner.detail != self._this
        is_shared = target.is_bitfield() or kind_of(target.semantic_parent) == "UNION_DECL"
        if is_pointer or is_shared or target.type.get_canonical().kind in _REFERENCES:
            return _unknown(owner)
        return Node("member", [owner], cursor.spelling)

    def _lambda(self, parts: list[Cursor]) -> Node:
        """Its calls that can be seen run its body. It may have others, so what it assigns from outside escapes."""
        first_own = len(self._numbers) + 1
        body = self.node(parts[-1])
        self.escaped.update(number for number in body.assigned if number < first_own)
        return Node("lambda", (), body)

    def _argument(self, cursor: Cursor) -> Node:
        """Only an argument that is bound to a reference which can write it has no cast around it."""
        inner = cursor
        while kind_of(inner) == "UNEXPOSED_EXPR" and len(parts := children(inner)) == 1:
            inner = parts[0]
        if kind_of(inner) == "UNARY_OPERATOR" and unary_operator(inner) == "&":
            place = self.node(children(inner)[0])
            return (
                place
                if place.kind == "function"
                else _unknown(place)
                if place.root is None
                else Node("forget", [place])
            )
        node = self.node(cursor)
        is_writable = kind_of(cursor) != "UNEXPOSED_EXPR" and not cursor.type.get_canonical().is_const_qualified()
        return Node("reference", [node]) if is_writable and node.root is not None else node

    def _call(self, cursor: Cursor, parts: list[Cursor]) -> Node:
        if len(parts) > 1 and kind_of(parts[1]) == "CALL_EXPR" and parts[1].spelling in _CONFIGURE:
            configuration = self.nodes(list(parts[1].get_arguments())[:3])
            return Node("launch", [self.node(parts[0]), *configuration, *self.nodes(parts[2:])], cursor)
        target, name, given = cursor.referenced, cursor.spelling, list(cursor.get_arguments())
        if constant := target is not None and kind_of(target) == "FUNCTION_DECL" and self._constant(cursor):
            return constant
        arguments = [self._argument(each) for each in given]
        if target is None or (kind := kind_of(target)) not in _FUNCTIONS:
            return _unknown(*self.nodes(parts[:1]), *arguments)
        if kind == "CONSTRUCTOR" and (target.is_copy_constructor() or target.is_move_constructor()):
            return arguments[0] if target.is_default_method() and arguments else _unknown(*arguments)
        if name == "operator=" and target.is_default_method() and len(given) == 2:
            return self._assign(self.node(given[0]), arguments[1], "", None)
        if kind == "FUNCTION_DECL" and (special := self._known_call(cursor, target, arguments)):
            return special
        owner = Node("record", (), ()) if kind == "CONSTRUCTOR" else _unknown()
        if kind in ("CXX_METHOD", "CONVERSION_FUNCTION") and parts and not target.is_static_method():
            if kind_of(parts[0]) == "MEMBER_REF_EXPR" and parts[0].referenced == target:
                base = children(parts[0])
                owner = next(iter(self.nodes(base)), Node("variable", (), self._this))
                is_pointer = base and base[-1].type.get_canonical().kind == _T.POINTER and owner.detail != self._this
                owner = _unknown(owner) if is_pointer else owner
                owner = owner if target.is_const_method() or owner.root is None else Node("reference", [owner])
            elif arguments:
                owner = arguments.pop(0)
        return Node("call", [owner, *arguments], target)

    def _known_call(self, cursor: Cursor, target: Cursor, arguments: list[Node]) -> Node | None:
        name = target.spelling
        if name in _NO_RETURN:
            return Node("stop")
        if not is_ours(target):
            return None
        if name in _LAUNCH_WITH_LIST and len(arguments) > 4:
            return Node("launch", [*arguments[:3], arguments[4]], cursor)
        if name == "cudaLaunchKernelEx" and len(arguments) > 1 and arguments[0].kind == "forget":
            fields = (Node("member", arguments[0].parts, each) for each in ("gridDim", "blockDim", "dynamicSmemBytes"))
            return Node("launch", [arguments[1], *fields, *arguments[2:]], cursor)
        if name == "cudaGraphAddKernelNode" and arguments and arguments[-1].kind == "forget":
            names = "func", "gridDim", "blockDim", "sharedMemBytes"
            return Node("launch", [Node("member", arguments[-1].parts, each) for each in names], cursor)
        if name == "__lw_assert":
            return Node("if", [arguments[0], Node("block"), Node("stop")])
        if (
            name == "operator%"
            and len(arguments) == 2
            and (given := list(cursor.get_arguments())[1]).type.spelling == "$"
        ):
            # See `recovery`. The grid and the block are there even if one of them has an error.
            while len(inner := children(given)) == 1:
                given = inner[0]
            shape = self.nodes(inner)
            return Node("launch", [arguments[0], *shape, _unknown()], cursor) if len(shape) == 2 else None
        if name in ("min", "max") and len(arguments) == 2:
            return Node("extreme", arguments, name)
        if name in ("ceil", "ceilf", "floor", "floorf") and len(arguments) == 1:
            return Node("round", arguments, name.rstrip("f"))
        return arguments[0] if name in ("forward", "move") and len(arguments) == 1 else None

    def _statement(self, kind: str, cursor: Cursor, parts: list[Cursor]) -> Node:
        if kind in _JUMPS:
            return Node(_JUMPS[kind])
        if kind == "VAR_DECL":
            return self._declaration(cursor)
        if kind == "CXX_FOR_RANGE_STMT" and len(parts) == 3:
            place = self._variable(parts[0])
            items, body = self.nodes(parts[1:])
            is_written = parts[0].type.get_canonical().kind in _REFERENCES and place.detail in body.assigned
            return Node("each", [place, self._escape(items) if is_written else items, body])
        nodes, always = self.nodes(parts), Node("constant", (), 1)
        if kind in ("IF_STMT", "SWITCH_STMT"):
            start = next((at for at, each in enumerate(parts) if kind_of(each) not in ("DECL_STMT", "VAR_DECL")), 0)
            # An `if` may also begin with an expression and a semicolon.
            start = max(start, len(nodes) - (3 if kind == "IF_STMT" else 2))
            rest = nodes[start:] + [Node("block")] * (kind == "IF_STMT" and len(nodes) - start < 3)
            return Node("block", [*nodes[:start], Node("if" if kind == "IF_STMT" else "switch", rest)])
        match kind, nodes:
            case "FOR_STMT", [first, test, step, body] if kind_of(parts[1]) != "VAR_DECL":
                return Node("block", [first, Node("loop", [test, body, step])])
            case "WHILE_STMT", [test, body]:
                return Node("loop", [test, body, Node("block")])
            case "DO_STMT", [body, test]:
                return Node("loop", [always, body, Node("if", [test, Node("block"), Node("break")])])
            case (("FOR_STMT" | "WHILE_STMT" | "CXX_FOR_RANGE_STMT"), _):
                # The tree does not say which clause is missing, so all that they assign is unknown.
                whole = Node("block", nodes)
                changed = [Node("forget", [Node("variable", (), number)]) for number in sorted(whole.assigned)]
                return Node(
                    "block", [Node("loop", [always, Node("block", [*changed, whole]), Node("break")]), *changed]
                )
            case "RETURN_STMT", _:
                return Node("return", nodes)
            case "CASE_STMT", [_, _]:
                return Node("case", nodes[1:], evaluate(parts[0]))
            case "DEFAULT_STMT", _:
                return Node("case", nodes, "default")
            case "LABEL_STMT", _:
                return Node("label", nodes)
            case "CXX_CATCH_STMT", _:
                return Node("if", [_unknown(), Node("block", nodes), Node("block")])
        return Node("block", nodes)

    def _declaration(self, cursor: Cursor) -> Node:
        if has_global_storage(cursor):
            return Node("block")
        place, given, type_ = self._variable(cursor), initializer(cursor), cursor.type.get_canonical()
        value = _unknown() if given is None else self.node(given)
        if type_.kind in _REFERENCES and not type_.get_pointee().is_const_qualified():
            value = self._escape(value)
            self._escape(place)
        elif type_.kind in _REFERENCES and value.root is not None:
            self.escaped.add(place.detail)
        return Node("declare", [place, value])
