"""Registers calls with PyTorch's dispatcher, as operators in the namespace `lanewise`.

An operator's name holds a digest of all that decides its schema and its results' shapes. PyTorch keeps compiled graphs
on disk under their operators' names, so a changed signature must give another name.

An operator keeps the values that its call captured, so every graph that holds it, forward or backward, uses the same.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from itertools import count
from numbers import Number
from types import FunctionType
from typing import Any

import torch

from lanewise.language.definition import Definition
from lanewise.language.functions import closure_of
from lanewise.language.struct import Struct
from lanewise.operators.calls import Call
from lanewise.operators.derivatives import not_differentiable
from lanewise.operators.pytorch import tensors
from lanewise.operators.shapes import declared_results, why_no_operator
from lanewise.operators.snapshots import Snapshot, snapshot_of
from lanewise.runtime.arguments.functions import static_key

_SCHEMA_TYPES = {"array": "Tensor", "int": "SymInt", "float": "Scalar"}
_library = torch.library.Library("lanewise", "FRAGMENT")
_lock = threading.Lock()
_operators: dict[Hashable, Operator] = {}
"""PyTorch never forgets an operator, so neither does this."""
_names: set[str] = set()

Differentiate = Callable[[Call, Sequence[Any], bool], list[Any] | None]
"""Gives the outputs of a call as a part of autograd's graph, or None if no operand needs a derivative."""


class Operator:
    """A functional one returns copies of the operands that the call writes. The other kind writes them in place."""

    def __init__(
        self,
        call: Call,
        snapshot: Snapshot,
        is_functional: bool,
        aliases: tuple[int, ...],
        differentiate: Differentiate,
    ) -> None:
        call.refuse_unseen_writes("PyTorch")
        declared = [call.leaves[at].declared for at in call.left_out]
        if not call.is_kernel:
            call.result_tree, declared = declared_results(call.interface)
        if error := why_no_operator(call.interface, declared):
            raise error
        self.call, self._is_functional, self._differentiate = call, is_functional, differentiate
        self._snapshot = snapshot
        self._count = len(declared) + len(call.written) * is_functional
        parameters = []
        for k, at in enumerate(call.operands):
            # Unless an alias counts as written, a compiler may give the call a copy of one view and not of the other.
            mutation = f"(a{k}!)" if k in (*call.written, *aliases) and not is_functional else ""
            parameters.append(f"{_SCHEMA_TYPES[call.kinds[at]]}{mutation} {_identifier(call.leaves[at].name)}_{k}")
        schema = f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * self._count)})"
        name = _name_for(call, snapshot, schema)
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
        _library.impl(name, self._run, "CompositeExplicitAutograd")
        _library.impl(name, self._under_autograd, "Autograd")
        torch.library.register_fake(f"lanewise::{name}", self._fake, lib=_library)
        self._overload = getattr(torch.ops.lanewise, name).default
        if not self._count and not call.written:
            # It is called for its prints and its checks.
            torch.fx.node.has_side_effect(self._overload)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        returned = self._overload(*operands)
        return list(returned) if self._count > 1 else [returned] * self._count

    def _packed(self, outputs: Sequence[Any]) -> Any:
        return tuple(outputs) if self._count > 1 else outputs[0] if outputs else None

    def _run(self, *operands: Any) -> Any:
        return self._packed(tensors.outputs(self._snapshot.restore(self.call), operands, self._is_functional))

    def _fake(self, *operands: Any) -> Any:
        return self._packed(tensors.empty_outputs(self.call, operands, self._is_functional))

    def _under_autograd(self, *operands: Any) -> Any:
        call = self._snapshot.restore(self.call)
        if (outputs := self._differentiate(call, operands, self._is_functional)) is not None:
            return self._packed(outputs)
        with torch._C._AutoDispatchBelowAutograd():
            return self._overload(*operands)


def operator_for(call: Call, operands: Sequence[Any], is_functional: bool, differentiate: Differentiate) -> Operator:
    is_functional = is_functional and bool(call.written)
    aliases = () if is_functional else tensors.aliases(call, operands)
    snapshot = snapshot_of(call)
    key = call.interface, call.key(), static_key(snapshot.values()), is_functional, aliases
    with _lock:
        if key not in _operators:
            _operators[key] = Operator(call, snapshot, is_functional, aliases, differentiate)
    call.result_tree = _operators[key].call.result_tree
    return _operators[key]


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_0123456789") or "x"


def _name_for(call: Call, snapshot: Snapshot, schema: str) -> str:
    signature = call.interface.signature
    fixed = [_described(each) for each in (call.interface.definition, *call.fixed)]
    types = [(each.name, each.type) for each in signature.parameters], signature.result
    captured = [each for each in snapshot.values() if isinstance(each, Number | str | tuple | Enum | Struct)]
    text = re.sub(r" at 0x[0-9a-f]+", "", repr((schema, types, fixed, captured)))
    stem = f"{_identifier(call.name)}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    name = next(name for k in count() if (name := f"{stem}_{k}" if k else stem) not in _names)
    _names.add(name)
    return name


def _described(value: Any) -> Any:
    """What tells a value from its like in any process, so that an exported graph finds the same operator there."""
    if isinstance(value, Definition):
        return _described(value.function), sorted(value.settings.items()), _described(value.backward)
    if isinstance(value, FunctionType):
        captured = (*closure_of(value).values(), *value.__code__.co_consts)
        return value.__qualname__, value.__code__.co_names, [it for it in captured if isinstance(it, Number | str)]
    return (value.shape, value.dtype) if getattr(value, "shape", None) and hasattr(value, "dtype") else value


def _missing(reason: str, like: Any, cotangents: Sequence[Any]) -> Any:
    """A compiled backward pass also visits results that the loss does not use, with zeros for their cotangents."""
    if any(each.any() for each in cotangents):
        raise not_differentiable(reason)
    return like.new_zeros(like.shape)


# `torch.compile` traces the backward pass with the forward one. So that only running it fails, this stands in for the
# gradient. It takes the cotangents, which keeps it out of the forward graph.
_library.define("not_differentiable(str reason, Tensor like, Tensor[] cotangents) -> Tensor")
_library.impl("not_differentiable", _missing, "CompositeExplicitAutograd")
torch.library.register_fake(
    "lanewise::not_differentiable", lambda _, like, __: like.new_empty(like.shape), lib=_library
)
missing_gradient = torch.ops.lanewise.not_differentiable.default
