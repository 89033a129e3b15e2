"""Initialises objects, from braces and by constructors."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import calls, contents, memory
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.tree import MAX_LEAVES, CType, Leaf, Member, Node
from lanewise.frontend.cuda.translate.values import Cell, Contents, Lvalue, Pointer, Rvalue
from lanewise.ir.types import u64
from lanewise.ir.values import Constant, Value, constant

K = CursorKind


def constructor_of(node: Node) -> Node | None:
    callee = node.referenced if node.kind is K.CALL_EXPR else None
    is_construction = callee is not None and callee.kind is K.CONSTRUCTOR and callee.parent is not None
    return callee if is_construction else None


def initialize(cx: Context, place: Lvalue, node: Node) -> None:
    inner = node
    while inner.type.kind == "record" and (inner.wrapped or inner.kind is K.CXX_FUNCTIONAL_CAST_EXPR):
        inner = inner.wrapped or inner.operands[-1]
    constructor = constructor_of(inner)
    if constructor is not None and constructor.parent is place.type.innermost.layout.declaration:
        with cx.at(inner):
            construct(cx, place, constructor, inner.arguments)
    elif isinstance(value := _value_for(cx, place.type, node), Contents):
        # A new object is already zero, so `= {}` costs nothing however large it is.
        cells = {at: cell for at, cell in value.cells.items() if not _is_zero(cell)}
        leaves = [Leaf(at, u64 if isinstance(cell, Pointer) else cell.type) for at, cell in cells.items()]
        memory.store_cells(cx, place.pointer, place.type.size, leaves, Contents(cells))
    else:
        memory.store(cx, place, value)


def _is_zero(cell: Cell) -> bool:
    return isinstance(cell, Constant) and cell == constant(cell.type, 0)


def _value_for(cx: Context, wanted: CType, node: Node) -> Rvalue:
    if node.bare.kind is K.INIT_LIST_EXPR and wanted.kind != "reference":
        return braced(cx, wanted, node.bare)
    if wanted.kind == "array" and constructor_of(node.bare) is None:
        place = cx.place(node.bare)
        shorter = min(place.type, wanted, key=lambda given: given.size)
        return memory.load_cells(cx, place.pointer, shorter.size, shorter.leaves)
    return calls.passed(cx, node, wanted)


def _parts(whole: CType) -> Iterator[Member]:
    if whole.kind == "record":
        return iter(whole.layout.members)
    if whole.length > MAX_LEAVES and _needs_construction(whole):
        raise Unsupported(f"an initialiser of an object as large as `{whole}`")
    return (Member(at * whole.target.size, whole.target) for at in range(whole.length))


def braced(cx: Context, wanted: CType, node: Node) -> Rvalue:
    """Libclang shows the list as it was written, with braces left out and members missing."""
    items = deque(node.operands)
    if wanted.kind not in ("record", "array"):
        return _value_for(cx, wanted, items[0]) if items else calls.zero(wanted)
    if len(items) == 1 and _is_whole(wanted, items[0]) and items[0].kind is not K.INIT_LIST_EXPR:
        return _value_for(cx, wanted, items[0])
    cells: dict[int, Cell] = {}
    _fill(cx, cells, 0, wanted, items)
    if items:
        raise Unsupported("this kind of initialiser")
    return Contents(cells)


def _is_whole(wanted: CType, item: Node) -> bool:
    """Whether `item` initialises all of an object, and not just its first member."""
    if wanted.kind not in ("record", "array") or item.kind is K.INIT_LIST_EXPR:
        return True
    if wanted.kind == "array":
        return item.bare.kind is K.STRING_LITERAL and wanted.target.kind == "scalar"
    is_same = item.type.kind == "record" and item.type.layout.find(wanted.layout.declaration) is not None
    return is_same or bool(wanted.layout.constructors)


def _fill(cx: Context, cells: dict[int, Cell], offset: int, whole: CType, items: deque[Node]) -> None:
    is_union = whole.kind == "record" and whole.layout.is_union
    for part in _parts(whole):
        item = items[0] if items else None
        if item is not None and item.has(K.MEMBER_REF):
            if len(item.children) != 2:
                raise Unsupported("a nested designator")
            item = item.children[1] if item.children[0].referenced is part.field else None
            if item is None and is_union:
                continue
        if item is None:
            if whole.kind == "array" and not _needs_construction(part.type):
                return
            value = _omitted(cx, part)
        elif item is items[0] and not _is_whole(part.type, item):
            _fill(cx, cells, offset + part.offset, part.type, items)
            value = None
        else:
            items.popleft()
            value = _member_value(cx, part.type, item)
        if part.bits and isinstance(value, Value | Constant):
            word = contents.read(cx, cells, offset + part.offset, part.word)
            contents.write(
                cx, cells, offset + part.offset, part.word.size, memory.with_bit_field(cx, word, part, value)
            )
        elif value is not None and part.type.scalars:
            contents.write(cx, cells, offset + part.offset, part.type.size, value)
        if is_union:
            return


def _member_value(cx: Context, wanted: CType, item: Node) -> Rvalue:
    """In a list, clang keeps no node for the constructor that converts an item to a class."""
    is_list = item.kind is K.INIT_LIST_EXPR
    if wanted.kind != "record" or not wanted.layout.constructors:
        return _value_for(cx, wanted, item)
    if not is_list and item.type.kind == "record" and item.type.layout is wanted.layout:
        return cx.value(item)
    given = item.operands if is_list else [item]
    fitting = [c for c in wanted.layout.constructors if len(c.arguments) == len(given)]
    exact = [c for c in fitting if all(map(_is_same_type, c.arguments, given))]
    numeric = [c for c in fitting if all(node.type.kind == "scalar" for node in (*c.arguments, *given))]
    if len(chosen := exact or numeric) != 1:
        raise Unsupported(f"a conversion to `{wanted}` within braces")
    with cx.at(item):
        place = memory.temporary(cx, wanted, role="item")
        construct(cx, place, chosen[0], given)
        return memory.load(cx, place)


def _is_same_type(parameter: Node, argument: Node) -> bool:
    a, b = parameter.type.target if parameter.type.kind == "reference" else parameter.type, argument.type
    return a.kind == b.kind and a.number is b.number and (a.kind != "record" or a.layout is b.layout)


def _needs_construction(given: CType) -> bool:
    return given.innermost.kind == "record" and given.innermost.layout.needs_construction


def _omitted(cx: Context, part: Member) -> Rvalue:
    if part.field is not None and part.field.initializer is not None:
        return _value_for(cx, part.type, part.field.initializer)
    if not _needs_construction(part.type):
        return None
    place = memory.temporary(cx, part.type, role=f"omitted {part.type}")
    _default_initialize(cx, place)
    return memory.load_cells(cx, place.pointer, part.type.size, part.type.leaves)


def _default_initialize(cx: Context, place: Lvalue) -> None:
    if not _needs_construction(place.type):
        return
    if place.type.kind == "array":
        for part in _parts(place.type):
            _default_initialize(cx, memory.member_of(place, part))
    elif (constructor := place.type.layout.default_constructor) is not None:
        construct(cx, place, constructor, [])
    else:
        outer, cx.frame.this = cx.frame.this, place
        _initialize_members(cx, place, {})
        cx.frame.this = outer


def _initialize_members(cx: Context, place: Lvalue, written: dict[Node | None, Node]) -> None:
    """`written` has the initialisers, by the declaration of the field or the base."""
    layout = place.type.layout
    for member in layout.members:
        part = memory.member_of(place, member)
        node = written.pop(member.field or member.type.layout.declaration, None)
        if node is None and member.field is not None and not (layout.is_union and written):
            node = member.field.initializer
        if node is not None:
            initialize(cx, part, node)
        elif not layout.is_union:
            _default_initialize(cx, part)
    for declaration, node in written.items():
        if (inner := layout.find(declaration)) is not None:
            initialize(cx, memory.member_of(place, inner), node)


def construct(cx: Context, place: Lvalue, constructor: Node, given: Sequence[Node]) -> None:
    if place.type.kind == "array":
        if given or _needs_construction(place.type):
            for part in _parts(place.type):
                construct(cx, memory.member_of(place, part), constructor, given)
        return
    if constructor.cursor.is_default_method():
        if given:
            memory.store(cx, place, plain_copy(cx, place.type, given[0]))
        else:
            _default_initialize(cx, place)
        return

    def initializers() -> None:
        written: dict[Node | None, Node] = {}
        for before, node in pairwise(cx.frame.function.children):
            if node.is_expression and before.kind is K.MEMBER_REF:
                written[before.referenced] = node
            elif node.is_expression and node.type.kind == "record":
                written[node.type.layout.declaration] = node
        if (delegate := written.get(place.type.layout.declaration)) is not None:
            initialize(cx, place, delegate)
        else:
            _initialize_members(cx, place, written)

    if constructor.name != place.type.layout.declaration.name and not constructor.name.startswith(
        place.type.layout.declaration.name + "<"
    ):
        raise Unsupported("an inherited constructor")
    calls.inline(cx, constructor, place, calls.arguments_for(cx, constructor, given), initializers)


def plain_copy(cx: Context, whole: CType, source: Node) -> Rvalue:
    """What a copy that nobody wrote takes from `source`."""
    if any(part.has_own_copy for part in whole.layout.parts):
        raise Unsupported(f"a copy of `{whole}`, in which a member has its own way to be copied")
    return cx.value(source)
