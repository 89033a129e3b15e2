"""Finds the classes of a call's records, and those of their members that its compiled code may use."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from lanewise.frontend.python.core.captures import Captures
from lanewise.language.functions import function_in
from lanewise.language.struct import Struct
from lanewise.operators.trees import Tree, is_record

_ONLY_FOR_PYTHON = {"__init__", "__repr__", "__str__", "__format__", "__hash__"}


def classes_in_tree(tree: Tree) -> Iterator[type[Struct]]:
    if tree is not None:
        if issubclass(tree.kind, Struct):
            yield tree.kind
        for child in tree.children:
            yield from classes_in_tree(child)


def classes_in_type(declared: object) -> Iterator[type[Struct]]:
    """Those of a record, or of an array's elements, and of their fields."""
    if is_record(element := getattr(declared, "element", declared)):
        if element.struct is not None:
            yield element.struct
        for _, member in element.fields:
            yield from classes_in_type(member)


def members(cls: type[Struct], attributes: Collection[str], captures: Captures) -> Iterator[Any]:
    """Its operators, and its methods and constants that are among `attributes`. A method is given as its helper."""
    bases = [base for base in cls.__mro__ if base is not Struct and base is not object]
    helpers = {key: it for base in bases for key, it in vars(base).get("_helpers", {}).items()}
    for base in bases:
        for name, member in list(vars(base).items()):
            function = function_in(member)
            is_operator = name.startswith("__") and callable(function) and name not in _ONLY_FOR_PYTHON
            if is_operator or (name in attributes and name not in cls._field_types):
                # A class method is a new object at each read, but replacing any method replaces this table.
                captures.attribute(base, "_helpers" if callable(function) else name)
                yield helpers.get(function, function) if callable(function) else member
