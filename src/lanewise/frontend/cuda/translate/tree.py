"""Clang's cursors and types, with each answer kept: a function is walked once for each call that inlines it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from clang.cindex import Cursor, CursorKind, SourceLocation, SourceRange, Type, TypeKind

from lanewise.frontend.cuda import cursors
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.ir.declared import Declared
from lanewise.ir.types import SCALARS, Scalar, bf16, boolean, f16, f32, f64, u8, u64

MAX_LEAVES = 1 << 14

_SIGNED = frozenset({"CHAR_S", "SCHAR", "WCHAR", "SHORT", "INT", "LONG", "LONGLONG"})
_UNSIGNED = frozenset({"CHAR_U", "UCHAR", "CHAR16", "CHAR32", "USHORT", "UINT", "ULONG", "ULONGLONG"})
_OTHER_SCALARS = {
    "BOOL": boolean, "HALF": f16, "FLOAT16": f16, "BFLOAT16": bf16, "FLOAT": f32, "DOUBLE": f64, "LONGDOUBLE": f64,
}  # fmt: skip
Kind = Literal["void", "scalar", "pointer", "reference", "array", "record", "function", "other"]
_KINDS: dict[str, Kind] = {
    "VOID": "void", "POINTER": "pointer", "NULLPTR": "pointer", "LVALUEREFERENCE": "reference",
    "RVALUEREFERENCE": "reference", "CONSTANTARRAY": "array", "INCOMPLETEARRAY": "array", "RECORD": "record",
    "FUNCTIONPROTO": "function",
}  # fmt: skip


class Tree:
    """Gives one `Node` for each declaration, and one `CType` for each type."""

    def __init__(self) -> None:
        self._declarations: dict[int, Node] = {}
        self._types: dict[int, CType] = {}
        self.layouts: dict[Node, RecordLayout] = {}

    def node(self, cursor: Cursor) -> Node:
        if not cursor.kind.is_declaration():
            return Node(self, cursor)
        if (known := self._declarations.get(cursor.data[0])) is None:
            known = self._declarations[cursor.data[0]] = Node(self, cursor)
        return known

    def optional(self, cursor: Cursor | None) -> Node | None:
        return None if cursor is None else self.node(cursor)

    def type(self, given: Type) -> CType:
        if (known := self._types.get(given.data[0])) is None:
            canonical = given.get_canonical()
            known = self._types.get(canonical.data[0]) or CType(self, canonical)
            self._types[given.data[0]] = self._types[canonical.data[0]] = known
        return known


class Node:
    def __init__(self, tree: Tree, cursor: Cursor) -> None:
        self.tree, self.cursor = tree, cursor
        self.kind: CursorKind = cursor.kind

    @cached_property
    def children(self) -> list[Node]:
        return [self.tree.node(child) for child in cursors.children(self.cursor)]

    @cached_property
    def is_expression(self) -> bool:
        return 100 <= self.kind.value < 200 or self.kind is CursorKind.BUILTIN_BIT_CAST_EXPR

    @cached_property
    def operands(self) -> list[Node]:
        return [child for child in self.children if child.is_expression]

    @cached_property
    def arguments(self) -> list[Node]:
        """Of a call, or the parameters of a function."""
        return [self.tree.node(child) for child in self.cursor.get_arguments() if child is not None]

    @cached_property
    def type(self) -> CType:
        """Where an array parameter has decayed to a pointer, libclang still gives the array."""
        return self.tree.type(self.cursor.type)

    @cached_property
    def result_type(self) -> CType:
        return self.tree.type(self.cursor.result_type)

    @cached_property
    def name(self) -> str:
        return str(self.cursor.spelling)

    @cached_property
    def referenced(self) -> Node | None:
        return self.tree.optional(self.cursor.referenced)

    @cached_property
    def definition(self) -> Node | None:
        return self.tree.optional(self.cursor.get_definition())

    @cached_property
    def parent(self) -> Node | None:
        return self.tree.optional(self.cursor.semantic_parent)

    @cached_property
    def initializer(self) -> Node | None:
        if self.kind is not CursorKind.FIELD_DECL:
            return self.tree.optional(cursors.initializer(self.cursor))
        # A field's other operands are the lengths and template arguments in its type.
        last = self.operands[-1] if self.operands and not self.cursor.is_bitfield() else None
        if last is None or last.cursor.extent.end.offset < self.cursor.location.offset:
            return None
        return last if (last.type.kind == "array") == (self.type.kind == "array") else None

    @cached_property
    def body(self) -> Node | None:
        return next((child for child in self.children if child.kind is CursorKind.COMPOUND_STMT), None)

    @cached_property
    def operator(self) -> str:
        spell = cursors.unary_operator if self.kind is CursorKind.UNARY_OPERATOR else cursors.binary_operator
        return spell(self.cursor)

    @cached_property
    def constant(self) -> int | float | str | None:
        """What clang folds this to. It drops side effects, so ask only of expressions that have none."""
        return cursors.evaluate(self.cursor)

    @cached_property
    def extent(self) -> tuple[int, int]:
        """Clang's own numbers for both ends, which are only good for comparing. They are 0 for what is not written."""
        extent = self.cursor.extent
        return extent.begin_int_data, extent.end_int_data

    @cached_property
    def wrapped(self) -> Node | None:
        """The operand, if this is an implicit cast or another node that stands for no text."""
        if self.kind is not CursorKind.UNEXPOSED_EXPR or len(self.operands) != 1:
            return None
        return self.operands[0] if self.operands[0].extent == self.extent else None

    @cached_property
    def bare(self) -> Node:
        """Without parentheses and implicit casts."""
        inner = self.operands[0] if self.kind is CursorKind.PAREN_EXPR else self.wrapped
        return self if inner is None else inner.bare

    @cached_property
    def is_constexpr(self) -> bool:
        """Whether this variable's initialiser calls a function, and clang folds it with no effect lost."""
        inside = list(self.initializer.descendants()) if self.initializer else []
        if not any(node.kind is CursorKind.CALL_EXPR for node in inside):
            return False
        names = (node.referenced for node in inside if node.kind is CursorKind.DECL_REF_EXPR)
        variables = [name for name in names if name and name.kind in (CursorKind.VAR_DECL, CursorKind.PARM_DECL)]
        has_comma = any(node.kind is CursorKind.BINARY_OPERATOR and node.operator == "," for node in inside)
        return not has_comma and all(v.type.is_const for v in variables) and isinstance(self.constant, int | float)

    @cached_property
    def token(self) -> str:
        """The one at its location. For a field of a closure, which has no name, it is that of the variable."""
        place = SourceRange.from_locations(self.cursor.location, self.cursor.location)
        return next((str(token.spelling) for token in self.cursor.translation_unit.get_tokens(extent=place)), "")

    def is_before(self, punctuation: str) -> bool:
        """Whether this is an assignment or a call, and the next token is `punctuation`."""
        inner = self.bare
        if inner.kind is not CursorKind.CALL_EXPR and (
            inner.kind is not CursorKind.BINARY_OPERATOR or inner.operator != "="
        ):
            return False
        unit, end = self.cursor.translation_unit, self.cursor.extent.end
        if end.file is None:
            return False
        ends = (SourceLocation.from_offset(unit, end.file, end.offset + more) for more in (0, 1))
        following = next(unit.get_tokens(extent=SourceRange.from_locations(*ends)), None)
        is_written = SourceLocation.from_offset(unit, end.file, end.offset).int_data == self.extent[1]
        return is_written and following is not None and following.spelling == punctuation

    @property
    def is_explicit_cast(self) -> bool:
        return str(self.kind.name).endswith("_CAST_EXPR")

    def has(self, attribute: CursorKind) -> bool:
        return any(child.kind is attribute for child in self.children)

    def descendants(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)


class Leaf(NamedTuple):
    """A scalar or a pointer within an object. `path` is how C++ reaches it, as in `.sizes[1]`."""

    offset: int
    scalar: Scalar
    pointer: CType | None = None
    path: str = ""


class Member(NamedTuple):
    """A field, or a base if it has no `field`. A bit field has its first bit and width, in a word of type `word`."""

    offset: int
    type: CType
    field: Node | None = None
    bits: tuple[int, int] | None = None
    word: Scalar = u8


class CType:
    def __init__(self, tree: Tree, clang: Type) -> None:
        self.tree, self.clang = tree, clang
        name = clang.kind.name
        self.number: Scalar | None = _OTHER_SCALARS.get(name)
        if name in _SIGNED or name in _UNSIGNED:
            self.number = SCALARS[f"{'i' if name in _SIGNED else 'u'}{8 * clang.get_size()}"]
        elif clang.kind is TypeKind.UNEXPOSED and clang.spelling.endswith("__bf16"):
            self.number = bf16
        elif clang.kind is TypeKind.ENUM:
            self.number = tree.type(clang.get_declaration().enum_type).number
        self.kind: Kind = "scalar" if self.number else _KINDS.get(name, "other")

    def __str__(self) -> str:
        return str(self.clang.spelling)

    @property
    def scalar(self) -> Scalar:
        if self.number is None:
            raise Unsupported(f"a value of type `{self}`")
        return self.number

    @property
    def is_address(self) -> bool:
        return self.kind in ("pointer", "reference")

    @cached_property
    def size(self) -> int:
        """It is 0 where the type is incomplete."""
        if self.kind in ("void", "function"):
            return 1
        return 8 if self.is_address else max(0, int(self.clang.get_size()))

    @cached_property
    def alignment(self) -> int:
        return int(self.clang.get_align())

    @cached_property
    def is_const(self) -> bool:
        return bool(self.clang.is_const_qualified())

    @cached_property
    def is_volatile(self) -> bool:
        return bool(self.clang.is_volatile_qualified())

    @cached_property
    def target(self) -> CType:
        """What a pointer points to, or an array's element."""
        if self.kind == "array":
            return self.tree.type(self.clang.get_array_element_type())
        has_none = self.kind == "function" or self.clang.kind is TypeKind.NULLPTR
        return self if has_none else self.tree.type(self.clang.get_pointee())

    @cached_property
    def length(self) -> int:
        return max(0, int(self.clang.get_array_size()))

    @property
    def innermost(self) -> CType:
        return self.target.innermost if self.kind == "array" else self

    @cached_property
    def layout(self) -> RecordLayout:
        declaration = self.tree.node(self.clang.get_declaration())
        if declaration not in self.tree.layouts:
            self.tree.layouts[declaration] = RecordLayout(declaration, self)
        return self.tree.layouts[declaration]

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        if self.is_address:
            return (Leaf(0, u64, self),)
        if self.kind == "record":
            return self.layout.leaves
        if self.kind != "array":
            return (Leaf(0, self.scalar),)
        each, size = self.target.leaves, self.target.size
        if len(each) * self.length > MAX_LEAVES:
            raise Unsupported(f"a copy of an object as large as `{self}`")
        return tuple(leaf for at in range(self.length) for leaf in _moved(each, at * size, f"[{at}]"))

    @cached_property
    def scalars(self) -> frozenset[Scalar]:
        """The types of the leaves, which this finds however many there are."""
        if self.kind == "record":
            parts = ({member.word} if member.bits else member.type.scalars for member in self.layout.members)
            return frozenset[Scalar]().union(*parts)
        if self.kind == "array":
            return self.target.scalars
        return frozenset({u64} if self.is_address else {self.number} if self.number else ())

    @cached_property
    def declared(self) -> Declared:
        if self.kind == "array" and self.target.size:
            return Declared(self.size, self.target.declared)
        members = self.layout.members if self.kind == "record" and self.size else ()
        named = ((each.offset, each.field.name if each.field else "", each.type.declared) for each in members)
        return Declared(
            self.size, None, tuple((at, f".{name}" * name.isidentifier(), part) for at, name, part in named)
        )

    @cached_property
    def has_addresses(self) -> bool:
        if self.kind == "record":
            return any(member.type.has_addresses for member in self.layout.members)
        return self.target.has_addresses if self.kind == "array" else self.is_address


class DecayedType(CType):
    """The pointer that an array or a function becomes."""

    def __init__(self, original: CType) -> None:
        self.tree, self.clang, self.number, self.kind = original.tree, original.clang, None, "pointer"
        self.target, self.is_const, self.is_volatile = original.target, False, False


def decayed(given: CType) -> CType:
    return DecayedType(given) if given.kind in ("array", "function") else given


def _moved(leaves: tuple[Leaf, ...], offset: int, path: str) -> Iterator[Leaf]:
    return (leaf._replace(offset=offset + leaf.offset, path=path + leaf.path) for leaf in leaves)


class RecordLayout:
    def __init__(self, declaration: Node, record: CType) -> None:
        self.declaration, self.record = declaration, record
        self.is_union = declaration.kind is CursorKind.UNION_DECL

    @cached_property
    def members(self) -> list[Member]:
        """The bases and then the fields, which is the order in which they are initialised."""
        tree, found = self.record.tree, []
        if not self.record.size:
            return []
        for base in self.record.clang.get_bases():
            if base.is_virtual_base():
                raise Unsupported("a virtual base class")
            found.append(Member(base.get_base_offsetof(self.declaration.cursor) // 8, tree.type(base.type)))
        for cursor in self.record.clang.get_fields():
            field, first = tree.node(cursor), cursor.get_field_offsetof()
            if first < 0:
                raise Unsupported(f"`{self.record}`, whose layout is unknown")
            if not cursor.is_bitfield():
                found.append(Member(first // 8, field.type, field))
            elif field.name:
                width = cursor.get_bitfield_width()
                bits = next((b for b in (8, 16, 32, 64) if first // b == (first + width - 1) // b), None)
                if bits is None:
                    raise Unsupported("a bit field that straddles two words")
                place = first // bits * bits // 8
                found.append(Member(place, field.type, field, (first % bits, width), SCALARS[f"u{bits}"]))
        return found

    @cached_property
    def is_closure(self) -> bool:
        return self.declaration.name.startswith("(lambda")

    @cached_property
    def methods(self) -> list[Node]:
        return [self.record.tree.node(method) for method in self.record.clang.get_methods()]

    @cached_property
    def parts(self) -> list[RecordLayout]:
        """The layouts of the members that are records, or arrays of them."""
        return [inner.layout for member in self.members if (inner := member.type.innermost).kind == "record"]

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        every: list[Leaf] = []
        for member in self.members:
            inner = (Leaf(0, member.word),) if member.bits else member.type.leaves
            every += _moved(inner, member.offset, _path(member))
        # Members of a union overlap, and so do the words of bit fields. The widest scalars cover the others.
        kept, covered = [], set[int]()
        for leaf in sorted(every, key=lambda leaf: -leaf.scalar.size):
            own = range(leaf.offset, leaf.offset + leaf.scalar.size)
            kept += [leaf] if covered.isdisjoint(own) else [Leaf(at, u8) for at in own if at not in covered]
            covered.update(own)
        return tuple(sorted(kept, key=lambda leaf: leaf.offset))

    @cached_property
    def _reachable(self) -> dict[Node, Member]:
        """Every field that a name can reach, and every base by its declaration."""
        found = {self.declaration: Member(0, self.record)}
        for member in self.members:
            if member.field is not None:
                found[member.field] = member
            if member.type.kind == "record" and not _is_named(member):
                for key, inner in member.type.layout._reachable.items():
                    found.setdefault(key, inner._replace(offset=member.offset + inner.offset))
        return found

    def find(self, declaration: Node | None) -> Member | None:
        return None if declaration is None else self._reachable.get(declaration)

    @cached_property
    def constructors(self) -> list[Node]:
        """Those that someone wrote."""
        return [m for m in self.methods if m.kind is CursorKind.CONSTRUCTOR and not m.cursor.is_default_method()]

    @cached_property
    def default_constructor(self) -> Node | None:
        return next((method for method in self.constructors if method.cursor.is_default_constructor()), None)

    @cached_property
    def has_own_copy(self) -> bool:
        written = (m.cursor for m in self.methods if m.definition and not m.cursor.is_default_method())
        own = any(cursor.is_copy_constructor() or cursor.is_copy_assignment_operator_method() for cursor in written)
        return own or any(part.has_own_copy for part in self.parts)

    @cached_property
    def needs_construction(self) -> bool:
        has_defaults = any(member.field and member.field.initializer for member in self.members)
        return bool(has_defaults or self.default_constructor or any(part.needs_construction for part in self.parts))

    @cached_property
    def has_destructor(self) -> bool:
        own = (m.definition for m in self.methods if m.kind is CursorKind.DESTRUCTOR)
        return any(d and d.body and d.body.children for d in own) or any(part.has_destructor for part in self.parts)


def _path(member: Member) -> str:
    if member.field is None or not _is_named(member):
        return ""
    return f".{member.field.name or member.field.token}"


def _is_named(member: Member) -> bool:
    if member.field is None:
        return False
    return member.type.kind != "record" or not member.type.layout.declaration.cursor.is_anonymous_record_decl()
