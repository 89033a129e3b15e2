"""Takes tuples and records apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from lanewise.ir.types import Complex, Record, TupleType
from lanewise.language import signature as s
from lanewise.language.struct import Struct, element_type


class Node(NamedTuple):
    kind: type
    """`tuple`, `list`, `dict` or the class of a record."""
    names: tuple[Any, ...]
    """The positions, the keys or the fields."""
    children: tuple[Tree, ...]


Tree: TypeAlias = Node | None
"""None is a leaf."""


def flatten(value: Any, leaves: list[Any]) -> Tree:
    """Appends the leaves of `value`."""
    kind: type
    items: dict[Any, Any]
    if isinstance(value, tuple | list):
        kind, items = list if isinstance(value, list) else tuple, dict(enumerate(value))
    elif type(value) is dict or isinstance(value, Struct):
        kind, items = type(value), value if type(value) is dict else vars(value)
    else:
        leaves.append(value)
        return None
    return Node(kind, tuple(items), tuple([flatten(item, leaves) for item in items.values()]))


def rebuild(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    return assemble(tree.kind, tree.names, [rebuild(child, leaves) for child in tree.children])


def assemble(kind: type, names: Sequence[Any], items: Sequence[Any]) -> Any:
    if kind is tuple or kind is list:
        return kind(items)
    if kind is dict:
        return dict(zip(names, items, strict=True))
    # The constructor is bypassed, since it would refuse a tensor in a scalar field.
    record: Any = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(record, name, item)
    return record


def is_record(declared: object) -> TypeGuard[Record]:
    """A complex type is a record below the front end, but a number to the frameworks."""
    return isinstance(declared, Record) and not isinstance(declared, Complex)


def parts_of(declared: s.ParameterType | None) -> tuple[s.ParameterType, ...] | None:
    """The types of the items of a tuple or the fields of a record. None for any other type."""
    if is_record(declared):
        return tuple(s.fields_as_types(declared).values())
    return declared.items if isinstance(declared, s.TupleOf | TupleType | s.ZippedType | s.BundleType) else None


def typed_leaves(name: str, declared: s.ParameterType, tree: Tree) -> Iterator[tuple[str, s.ParameterType]]:
    """The name and the type of each leaf. Where an argument does not fit its type, the call will say so."""
    while isinstance(declared, s.ConstType | s.UniformType):
        declared = declared.value
    if tree is None:
        yield name, declared
        return
    parts = parts_of(declared) or parts_of(element_type(tree.kind))
    if parts is None or len(parts) != len(tree.children):
        parts = (declared if isinstance(declared, s.StaticType) else s.AnyType(),) * len(tree.children)
    for key, part, child in zip(tree.names, parts, tree.children, strict=True):
        yield from typed_leaves(f"{name}.{key}" if isinstance(key, str) else f"{name}[{key}]", part, child)
