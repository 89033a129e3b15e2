"""A call under `torch.compile`. Dynamo, which interprets Python's bytecode, traces `call` and its helpers.

Dynamo puts one node in its graph, `_in_graph`, whose arguments can only be tensors, numbers, strings and containers of
them. So any other object is replaced by a name. The later stages run that node as a plain call on their own tensors.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from lanewise.ir.types import SCALARS, Scalar
from lanewise.language.derivatives import derive
from lanewise.language.dynamo import Opaque, constant_when_traced
from lanewise.language.struct import Struct
from lanewise.operators.calls import take_apart
from lanewise.operators.interface import interface_of
from lanewise.operators.pytorch import calls, tensors
from lanewise.operators.shapes import declared_results, why_no_operator
from lanewise.operators.trees import Tree, assemble, is_record
from lanewise.runtime.arguments.functions import static_key

_NAME = "_lanewise_name"
_objects = SimpleNamespace()
"""Each object under its name. Graphs refer to them, so they are kept for good."""
_names: dict[Hashable, str] = {}


def call(callee: Any, shape: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found: list[str] = []
    encoded, name = _encode((args, kwargs, shape), found), _name_of(callee)
    tree = _result_tree(name)
    if tree == "no graph" or "tensor" not in found or "foreign" in found:
        return _outside_the_graph(callee, shape, args, kwargs)
    returned = _in_graph(name, encoded)
    return returned if tree == "as it is" else _decode_result(tree, iter(returned))


def made_by(owner: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return getattr(_objects, _make(_name_of(owner), method, _encode((args, kwargs), [])))


@constant_when_traced
def _make(owner: str, method: str, encoded: Any) -> str:
    if (key := (owner, method, repr(encoded))) not in _names:
        target, (args, kwargs) = getattr(_objects, owner), _decode(encoded)
        made = derive(args[0], target, args[1]) if method == "derive" else getattr(target, method)(*args, **kwargs)
        _names[key] = register(made)
    return _names[key]


def _encode(value: Any, found: list[str]) -> Any:
    """Notes in `found` the kinds of array that it meets."""
    if isinstance(value, torch.Tensor):
        found.append("tensor")
        return value
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if value is None or (
        isinstance(value, (int, float, str, torch.SymInt, torch.SymFloat)) and not isinstance(value, Enum)
    ):
        return value
    if isinstance(value, (tuple, list)):
        return tuple([_encode(item, found) for item in value])
    if isinstance(value, dict):
        return {"items": {key: _encode(item, found) for key, item in value.items()}}
    if isinstance(value, Struct):
        fields = {name: _encode(getattr(value, name), found) for name in type(value)._field_types}
        return {"record": _name_of(type(value)), "items": fields}
    if isinstance(value, Scalar):
        return {"scalar": value.name}
    name = _name_of(value)
    if _is_an_array(name):
        found.append("foreign")
    return {"object": name}


def _decode(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    if "scalar" in value:
        return SCALARS[value["scalar"]]
    if "object" in value:
        return getattr(_objects, value["object"])
    items = value["items"]
    return assemble(
        getattr(_objects, value["record"]) if "record" in value else dict, list(items), [*map(_decode, items.values())]
    )


def _name_of(value: Any) -> str:
    """Also makes the graph's guards test that a later call has the same object."""
    if isinstance(value, Opaque):
        id(value)
        return value._name_in_graph()
    name = register(value)
    if isinstance(value, FunctionType):
        # Dynamo's own guard tests only the code, which closures over other values share. Reading this adds one.
        return getattr(value, _NAME, name)
    return name


@constant_when_traced
def register(value: Any) -> str:
    name = _names.setdefault(static_key(value), f"object_{len(_names)}")
    vars(_objects).setdefault(name, value)
    if isinstance(value, FunctionType):
        setattr(value, _NAME, name)
    return name


@constant_when_traced
def _is_an_array(name: str) -> bool:
    return any(hasattr(type(getattr(_objects, name)), each) for each in ("__dlpack__", "__cuda_array_interface__"))


@constant_when_traced
def _result_tree(name: str) -> Any:
    if hasattr(callee := getattr(_objects, name), "signature_for"):
        return "as it is"
    interface = interface_of(callee)[0]
    tree, leaves = declared_results(interface)
    elements = (getattr(each.type, "element", None) for each in interface.signature.parameters)
    if why_no_operator(interface, leaves) or any(map(is_record, elements)):
        return "no graph"
    return "as it is" if interface.signature.result is None else _as_tuples(tree)


def _as_tuples(tree: Tree) -> Any:
    return "leaf" if tree is None else (register(tree.kind), tree.names, tuple(map(_as_tuples, tree.children)))


def _decode_result(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, str):
        return next(leaves)
    return assemble(getattr(_objects, tree[0]), tree[1], [_decode_result(child, leaves) for child in tree[2]])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(name: str, encoded: Any) -> Any:
    """Gives a kernel's `Out`s as a call does, and the leaves of any other result."""
    args, kwargs, shape = _decode(encoded)
    interface, shape = interface_of(getattr(_objects, name), shape)
    made, operands = take_apart(interface, interface.arrange(args, kwargs), shape, tensors.kind_of)
    results = calls.traced_results(made, operands)
    return made.returned(results, operands) if made.is_kernel else tuple(results)


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="a graph holds a lanewise call only if its arrays are tensors and its result is annotated"
)
def _outside_the_graph(callee: Any, shape: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (callee if shape is None else callee[shape])(*args, **kwargs)
