"""Names, literals and operators. Clang has already made every conversion explicit, but for compound assignments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import calls, contents, memory, pointers, statics
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.conversions import converted, explicit_cast, implicit_cast
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.tree import CType, Member, Node, RecordLayout, decayed
from lanewise.frontend.cuda.translate.values import EMPTY, NULL, Cell, Contents, Lvalue, Pointer, Result, Rvalue
from lanewise.ir.types import Scalar, boolean, i32
from lanewise.ir.values import FALSE, TRUE, Constant, Value, constant

K = CursorKind
FUNCTIONS = (K.FUNCTION_DECL, K.CXX_METHOD, K.CONVERSION_FUNCTION)
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod", "&": "and", "|": "or", "^": "xor", "<<": "shl",
    ">>": "shr",
}  # fmt: skip


def folded(cx: Context, node: Node, as_place: bool = False) -> Rvalue:
    if node.type.kind == "pointer":
        return NULL
    if not isinstance(node.constant, int | float):
        raise Unsupported("this kind of expression")
    return constant(node.type.scalar, node.constant)


def _unexposed(cx: Context, node: Node, as_place: bool) -> Result:
    if node.wrapped is not None:
        return implicit_cast(cx, node, node.wrapped, as_place)
    if node.type.kind == "void" and not node.operands:
        return None
    if len(node.operands) > 1:
        raise Unsupported("this kind of expression")
    return folded(cx, node)


def field_of(cx: Context, whole: Lvalue, member: Member) -> Lvalue:
    place = memory.member_of(whole, member)
    if member.type.kind != "reference":
        return place
    address = memory.load(cx, place)
    assert isinstance(address, Pointer)
    return memory.dereferenced(address, member.type.target)


def _captures(cx: Context, closure: RecordLayout, written: Node) -> dict[Node | None, Member]:
    """A field of a closure has the location of the variable's first mention. One that has no variable holds `this`."""
    if closure not in cx.knowledge.captures:
        mentions: dict[int, dict[Node, None]] = {}
        for part in written.descendants():
            if part.kind in (K.DECL_REF_EXPR, K.VARIABLE_REF) and part.referenced is not None:
                mentions.setdefault(part.cursor.location.int_data, {})[part.referenced] = None
        # The members of a pack share one location.
        waiting = {location: iter(variables) for location, variables in mentions.items()}
        # Of a lambda from the host, only the body is seen. It does not hold the brackets.
        by_name = {v.name: v for each in mentions.values() for v in each if v.parent is not written}
        found = cx.knowledge.captures[closure] = {}
        for member in closure.members:
            assert member.field is not None
            variable = next(waiting.get(member.field.cursor.location.int_data, iter(())), None)
            found[variable or (None if written.kind is K.LAMBDA_EXPR else by_name.get(member.field.token))] = member
    return cx.knowledge.captures[closure]


def _closure(cx: Context, node: Node, as_place: bool) -> Result:
    cells: dict[int, Cell] = {}
    for variable, member in _captures(cx, node.type.layout, node).items():
        assert member.field is not None
        wanted = member.type
        if variable is not None and variable.cursor.location == member.field.cursor.location and variable.initializer:
            value = calls.passed(cx, variable.initializer, wanted)
        else:
            place = this(cx) if variable is None else _variable(cx, variable)
            value = place.pointer
            if wanted.innermost.kind == "record" and wanted.innermost.layout.has_own_copy:
                raise Unsupported(f"a capture of `{wanted}`, which has its own way to be copied")
            if wanted.kind != "reference" and not (variable is None and wanted.kind == "pointer"):
                value = memory.load_cells(cx, place.pointer, place.type.size, place.type.leaves)
        contents.write(cx, cells, member.offset, wanted.size, value)
    return Contents(cells)


def _captured(cx: Context, variable: Node | None) -> Lvalue | None:
    closure = cx.frame.this
    if closure is None or not closure.type.layout.is_closure:
        return None
    member = _captures(cx, closure.type.layout, cx.frame.function).get(variable)
    return None if member is None else field_of(cx, closure, member)


def _variable(cx: Context, declaration: Node) -> Lvalue:
    return cx.frame.names.get(declaration) or _captured(cx, declaration) or statics.variable(cx, declaration)


def this(cx: Context) -> Lvalue:
    if (captured := _captured(cx, None)) is None:
        if cx.frame.this is None:
            raise Unsupported("a member with no object")
        return cx.frame.this
    if captured.type.kind == "record":
        return captured
    address = memory.load(cx, captured)
    assert isinstance(address, Pointer)
    return memory.dereferenced(address, captured.type.target)


def _name(cx: Context, node: Node, as_place: bool) -> Result:
    declaration = node.referenced
    if declaration is None or declaration is node or not declaration.kind.is_declaration():
        # A template's parameter, whose operand is the argument.
        return cx.evaluate(node.operands[-1], as_place) if node.operands else folded(cx, node)
    if (found := cx.frame.names.get(declaration) or _captured(cx, declaration)) is not None:
        return found
    if declaration.kind in FUNCTIONS:
        return statics.function(cx, declaration)
    if declaration.kind is not K.VAR_DECL:
        if declaration.kind is K.PARM_DECL and node.type.kind == "record" and not node.type.leaves:
            return EMPTY
        return folded(cx, node)
    if statics.is_coordinate(declaration):
        return Contents({4 * axis: statics.coordinate(cx, declaration.name, axis) for axis in range(3)})
    return statics.variable(cx, declaration)


def object_of(cx: Context, access: Node) -> Lvalue:
    """What stands before the `.` or `->` of a member. An implicit `this` has no node."""
    base = access.operands[0] if access.operands else None
    if base is None or base.type.kind == "scalar":
        return this(cx)
    return cx.place(base) if base.type.kind == "record" else memory.dereferenced(cx.pointer(base), base.type.target)


def _member(cx: Context, node: Node, as_place: bool) -> Result:
    field = node.referenced
    if field is None:
        raise Unsupported("this kind of member")
    if field.kind is not K.FIELD_DECL:
        return _name(cx, node, as_place)
    base = node.operands[0].bare if node.operands else None
    if base and base.kind is K.DECL_REF_EXPR and base.referenced and statics.is_coordinate(base.referenced):
        return statics.coordinate(cx, base.referenced.name, "xyz".index(field.name))
    whole = object_of(cx, node)
    if whole.type.kind != "record" or (member := whole.type.layout.find(field)) is None:
        raise Unsupported(f"the member `{field.name}` of `{whole.type}`")
    return field_of(cx, whole, member)


def _subscript(cx: Context, node: Node, as_place: bool) -> Result:
    left, right = node.operands
    if left.type.kind == "other":
        raise Unsupported(f"a value of type `{left.type}`")
    element = (right if left.type.kind == "scalar" else left).type.target
    address = _operate(cx, "+", cx.value(left), cx.value(right), element)
    assert isinstance(address, Pointer)
    return Lvalue(address, element, element.is_volatile or node.type.is_volatile)


def _operate(cx: Context, operator: str, a: Rvalue, b: Rvalue, element: CType | None) -> Rvalue:
    """`element` is what the pointers among the operands point to."""
    if isinstance(a, Value | Constant) and isinstance(b, Value | Constant):
        return cx.binary(COMPARISONS.get(operator) or _ARITHMETIC[operator], a, b)
    if isinstance(a, Pointer) and isinstance(b, Pointer) and operator in COMPARISONS:
        return pointers.compared(cx, COMPARISONS[operator], a, b)
    if element is not None and element.size:
        if isinstance(a, Pointer) and isinstance(b, Pointer):
            return pointers.distance(cx, a, b, element.size)
        pointer, count = (a, b) if isinstance(a, Pointer) else (b, a)
        if isinstance(pointer, Pointer) and isinstance(count, Value | Constant):
            index = cx.index(count)
            return pointers.advanced(cx, pointer, cx.prim("neg", index) if operator == "-" else index, element.size)
    raise Unsupported(f"`{operator}` on these operands")


def _element(*types: CType) -> CType | None:
    return next((given.target for given in types if given.kind in ("pointer", "array")), None)


def _binary(cx: Context, node: Node, as_place: bool) -> Result:
    (left, right), operator = node.operands, node.operator
    match operator:
        case ",":
            cx.evaluate(left)
            return cx.evaluate(right, as_place)
        case "&&":
            return cx.branch(cx.condition(left), lambda: cx.condition(right), lambda: FALSE)
        case "||":
            return cx.branch(cx.condition(left), lambda: TRUE, lambda: cx.condition(right))
        case "=":
            value = cx.value(right)
            place = cx.place(left)
            with cx.at(left):
                return memory.store(cx, place, converted(cx, value, place.type))
    if operator not in COMPARISONS and operator not in _ARITHMETIC:
        raise Unsupported(f"the operator `{operator}`")
    return _operate(cx, operator, cx.value(left), cx.value(right), _element(left.type, right.type))


def _updated(cx: Context, target: Node, operator: str, by: Rvalue) -> tuple[Rvalue, Lvalue]:
    """Gives the old value, and the place. Clang has converted `by` to the type in which this is computed."""
    place = cx.place(target)
    with cx.at(target):
        old = left = memory.load(cx, place)
    if isinstance(old, Value | Constant) and isinstance(by, Value | Constant):
        own = i32 if old.type is boolean else old.type.computed
        left = cx.convert(old, own if operator in ("<<", ">>") else _common(own, by.type))
    new = converted(cx, _operate(cx, operator, left, by, _element(place.type)), place.type)
    with cx.at(target):
        return old, memory.store(cx, place, new)


def _common(a: Scalar, b: Scalar) -> Scalar:
    return max(a, b.computed, key=lambda scalar: (scalar.is_float, scalar.bits, scalar.kind == "unsigned"))


def _compound_assignment(cx: Context, node: Node, as_place: bool) -> Result:
    return _updated(cx, node.operands[0], node.operator[:-1], cx.value(node.operands[1]))[1]


def _unary(cx: Context, node: Node, as_place: bool) -> Result:
    operand, operator = node.operands[0], node.operator
    match operator:
        case "&":
            return cx.place(operand).pointer
        case "*":
            return memory.dereferenced(cx.pointer(operand), decayed(operand.type).target)
        case "++x" | "--x" | "x++" | "x--":
            old, place = _updated(cx, operand, operator[1], Constant(i32, 1))
            return old if operator[0] == "x" else place
        case "!":
            return cx.prim("not", cx.condition(operand))
        case "-" | "~":
            value = cx.number(operand)
            result = cx.prim("neg" if operator == "-" else "not", cx.convert(value, value.type.computed))
            return cx.convert(result, value.type)
        case "+" | "__extension__":
            return cx.value(operand)
    raise Unsupported(f"the operator `{operator}`")


def _conditional(cx: Context, node: Node, as_place: bool) -> Result:
    condition, then, otherwise = node.operands

    def side(operand: Node) -> Result:
        if not as_place:
            return cx.value(operand)
        found = cx.evaluate(operand, True)
        return replace(found, known=None) if isinstance(found, Lvalue) else found

    with cx.at(condition):
        return cx.branch(cx.condition(condition), lambda: side(then), lambda: side(otherwise))


def _statement_expression(cx: Context, node: Node, as_place: bool) -> Result:
    statements = node.children[0].children
    for statement in statements[:-1]:
        cx.execute(statement)
    if cx.region.ended:
        raise Unsupported("a jump out of an expression")
    if statements and statements[-1].is_expression:
        return cx.value(statements[-1])
    for statement in statements[-1:]:
        cx.execute(statement)
    return None


EXPRESSIONS: dict[CursorKind, Callable[[Context, Node, bool], Result]] = {
    K.UNEXPOSED_EXPR: _unexposed,
    K.DECL_REF_EXPR: _name,
    K.MEMBER_REF_EXPR: _member,
    K.ARRAY_SUBSCRIPT_EXPR: _subscript,
    K.BINARY_OPERATOR: _binary,
    K.COMPOUND_ASSIGNMENT_OPERATOR: _compound_assignment,
    K.UNARY_OPERATOR: _unary,
    K.CONDITIONAL_OPERATOR: _conditional,
    K.LAMBDA_EXPR: _closure,
    K.StmtExpr: _statement_expression,
    K.PAREN_EXPR: lambda cx, node, as_place: cx.evaluate(node.operands[0], as_place),
    K.COMPOUND_LITERAL_EXPR: lambda cx, node, _: cx.evaluate(node.operands[-1]),
    K.STRING_LITERAL: lambda cx, node, _: statics.string(cx, node),
    K.CXX_THIS_EXPR: lambda cx, node, _: this(cx).pointer,
    K.GNU_NULL_EXPR: lambda cx, node, _: constant(node.type.scalar, 0),
    **dict.fromkeys(
        (K.INTEGER_LITERAL, K.FLOATING_LITERAL, K.CHARACTER_LITERAL, K.CXX_BOOL_LITERAL_EXPR, K.CXX_UNARY_EXPR),
        folded,
    ),
    **dict.fromkeys(
        (K.CXX_NULL_PTR_LITERAL_EXPR, K.SIZE_OF_PACK_EXPR, K.CONCEPT_SPECIALIZATION_EXPR, K.REQUIRES_EXPR), folded
    ),
    **dict.fromkeys(
        (K.CSTYLE_CAST_EXPR, K.CXX_STATIC_CAST_EXPR, K.CXX_REINTERPRET_CAST_EXPR, K.CXX_CONST_CAST_EXPR),
        explicit_cast,
    ),
    K.CXX_FUNCTIONAL_CAST_EXPR: explicit_cast,
}
