"""A call under `torch.compile`. Dynamo, which interprets Python's bytecode, traces `call` and its helpers.

Dynamo puts one node in its graph, `_in_graph`, whose arguments can only be tensors, numbers, strings and containers of
them. So any other object is replaced by a name. The later stages run that node as a plain call on their own tensors.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch._dynamo.comptime import comptime
from torch.fx.experimental.symbolic_shapes import has_static_value

from lanewise.ir.types import SCALARS, Scalar
from lanewise.language.derivatives import derive
from lanewise.language.dynamo import Opaque, constant_when_traced
from lanewise.language.struct import Struct
from lanewise.operators.calls import take_apart
from lanewise.operators.interface import interface_of
from lanewise.operators.pytorch import calls, guards, tensors
from lanewise.operators.shapes import declared_results, why_no_operator
from lanewise.operators.snapshots import Snapshot
from lanewise.operators.trees import Tree, assemble, is_record
from lanewise.runtime.arguments.functions import compiled_function, static_key

_objects = ModuleType("objects")
"""Each object under its name. Graphs refer to them, so they are kept for good."""
_names: dict[Hashable, str] = {}


def call(callee: Any, shape: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found: list[str] = []
    encoded, name = _encode((args, kwargs, shape), found), _name_of(callee)
    tree = _result_tree(name)
    if tree == "no graph" or "tensor" not in found or "foreign" in found:
        return _outside_the_graph(callee, shape, args, kwargs)
    if not _guard_captures(name, _objects_in(encoded)):
        return _after_rebinding(callee, shape, args, kwargs)
    returned = _in_graph(name, encoded)
    return returned if tree == "as it is" else _decode_result(tree, iter(returned))


def made_by(owner: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found: list[str] = []
    encoded = _encode((args, kwargs), found)
    if found:
        return _made_outside_the_graph(owner, method, args, kwargs)
    return getattr(_objects, _make(_name_of(owner), method, encoded))


def _made(owner: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return derive(args[0], owner, args[1]) if method == "derive" else getattr(owner, method)(*args, **kwargs)


_made_outside_the_graph = torch.compiler.disable(_made, reason="make this definition outside the compiled function")


def initialise(record: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
    """Stands for a record's constructor. The call that takes the record converts and checks its fields."""
    kind = type(record)
    given = {name: value for name, value in zip(kind._field_types, args, strict=False)} | named  # noqa: C416
    fields = {name: given[name] if name in given else getattr(kind, name, None) for name in kind._field_types}
    is_plain = all(value is not None and not isinstance(value, (tuple, list)) for value in fields.values())
    if not is_plain or len(args) + len(named) != len([name for name in fields if name in given]):
        torch._dynamo.graph_break()
    for name, value in fields.items():
        object.__setattr__(record, name, value)


@constant_when_traced
def _make(owner: str, method: str, encoded: Any) -> str:
    if (key := (owner, method, repr(encoded))) not in _names:
        _names[key] = register(_made(getattr(_objects, owner), method, *_decode(encoded)))
    return _names[key]


def _encode(value: Any, found: list[str]) -> Any:
    """Notes in `found` whether it meets a tensor, and anything that a graph cannot hold."""
    if isinstance(value, torch.Tensor):
        found.append("tensor")
        return value
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, (Enum, Opaque, type, BuiltinFunctionType)) or _is_closed(value):
        return {"object": _name_of(value)}
    if isinstance(value, (float, torch.SymFloat)) and not has_static_value(value):
        # A graph is compiled anew for each float that an operator gets, but not for each tensor.
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    if value is None or isinstance(value, (int, float, complex, str, torch.SymInt)):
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
    found.append("foreign")
    return None


def _objects_in(encoded: Any) -> tuple[str, ...]:
    if isinstance(encoded, dict) and "object" in encoded:
        return (encoded["object"],)
    if isinstance(encoded, dict) and "items" in encoded:
        inner = _objects_in(tuple(encoded["items"].values()))
        return (encoded["record"], *inner) if "record" in encoded else inner
    return tuple([name for item in encoded for name in _objects_in(item)]) if isinstance(encoded, tuple) else ()


@constant_when_traced
def _guard_captures(callee: str, arguments: tuple[str, ...]) -> bool:
    """Gives False if the graph cannot know what the call captures."""
    objects = [getattr(_objects, name) for name in arguments]
    compiled = [compiled_function("", each) if isinstance(each, FunctionType) else each for each in objects]
    snapshot = Snapshot(getattr(_objects, callee), tuple(compiled))
    if guards.has_pending_write(snapshot.captures):
        return False
    guards.require_current(snapshot)
    return True


def _is_closed(value: Any) -> bool:
    """Whether it is a function that its code alone defines. Dynamo's guard tests nothing but the code."""
    if not isinstance(value, FunctionType) or value.__code__.co_freevars or value.__code__.co_kwonlyargcount:
        return False
    comptime(_break_unless_constant)
    return not _has_defaults(value)


def _break_unless_constant(tracer: Any) -> None:
    if not tracer.get_local("value").is_python_constant():
        tracer.graph_break("a function that a lanewise call takes has a default that varies")


@constant_when_traced
def _has_defaults(function: FunctionType) -> bool:
    """Dynamo crashes if it traces this for a function that was made within the compiled one."""
    return bool(function.__defaults__)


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
    if isinstance(value, (Opaque, FunctionType)):
        # This makes the graph's guards test that a later call has the same object.
        id(value)
    return value._name_in_graph() if isinstance(value, Opaque) else register(value)


@constant_when_traced
def register(value: Any) -> str:
    name = _names.setdefault(static_key(value), f"object_{len(_names)}")
    vars(_objects).setdefault(name, value)
    return name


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


def _plain_call(callee: Any, shape: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (callee if shape is None else callee[shape])(*args, **kwargs)


_outside_the_graph = torch.compiler.disable(
    _plain_call,
    reason="a graph holds a lanewise call only if its arrays are tensors, its result is annotated, and each function "
    "among its arguments is an `lw.func` or captures nothing",
)
_after_rebinding = torch.compiler.disable(
    _plain_call,
    reason="the compiled function rebinds a name that this lanewise call captures: rebind it outside, or pass the "
    "value as an argument",
)
