"""A call, taken apart into the operands that a framework sees, and the rest, which is fixed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.language import signature as s
from lanewise.operators.interface import Interface
from lanewise.operators.trees import Node, Tree, flatten, rebuild, typed_leaves
from lanewise.runtime.arguments.functions import compiled_function, static_key
from lanewise.runtime.arrays import DeviceArray, transfer, view_of
from lanewise.runtime.bounded import remember
from lanewise.runtime.targets import current_stream

Kind: TypeAlias = Literal["array", "int", "float", "fixed"]
"""An `array` is the framework's, and stands for a number if it has no axes and the signature asks for no array."""


class Leaf(NamedTuple):
    name: str
    declared: s.ParameterType
    parameter: int
    """The position of the parameter that it is a part of. The grid and the block come after all parameters."""
    is_written: bool
    is_out: bool


class Call:
    """It holds no operand, so a framework may keep it for as long as it likes.

    Its *results* are the new arrays and numbers that it gives: an array function's leaves, or the `Out`s that are left
    out. Its *outputs* are the results, and then the operands that it writes.
    """

    def __init__(self, interface: Interface, arguments: Node, values: Sequence[Any], kinds: Sequence[Kind]) -> None:
        self.interface, self.kinds, self.tree = interface, tuple(kinds), arguments
        self.leaves = _leaves(interface, arguments)
        self.fixed = [value if kind == "fixed" else None for value, kind in zip(values, kinds, strict=True)]
        for at, value in enumerate(self.fixed):
            # This keeps the values of its closure, such as a loop's variable, as they are now.
            if isinstance(value, FunctionType) and isinstance(self.leaves[at].declared, s.AnyType | s.StaticType):
                self.fixed[at] = compiled_function(self.leaves[at].name, value)
        self.operands = [at for at, kind in enumerate(kinds) if kind != "fixed"]
        """The position of each operand among the leaves."""
        self.written = [k for k, at in enumerate(self.operands) if kinds[at] == "array" and self.leaves[at].is_written]
        """Positions among the operands."""
        optional = [each.is_optional for each in interface.signature.parameters]
        self.outs = [
            at
            for at, leaf in enumerate(self.leaves)
            if leaf.is_out and not (values[at] is None and optional[leaf.parameter])
        ]
        self.left_out = [at for at in self.outs if values[at] is None]
        self.result_tree: Tree = None
        """That of an array function or a sequence, once it has been run or its types have been worked out."""

    @property
    def name(self) -> str:
        return self.interface.name

    @property
    def is_kernel(self) -> bool:
        return self.interface.signature.result is None

    def key(self) -> Hashable:
        """It is equal for calls of one interface that differ only in their operands."""
        return self.tree, self.kinds, static_key(tuple(self.fixed))

    def replaced(self, fixed: list[Any], interface: Interface | None = None) -> Call:
        other = copy(self)
        other.fixed, other.interface = fixed, interface or self.interface
        return other

    def with_own_arrays(self) -> Call:
        """Copies the arrays that are not the framework's, since it would not notice a later change to them."""
        if not any(isinstance(each, np.ndarray | DeviceArray) for each in self.fixed):
            return self
        return self.replaced([_own(each) for each in self.fixed])

    def values(self, operands: Sequence[Any]) -> list[Any]:
        """The value of each leaf."""
        values = self.fixed[:]
        for at, operand in zip(self.operands, operands, strict=True):
            values[at] = operand
        return values

    def arguments(self, values: Sequence[Any]) -> tuple[list[Any], Any]:
        """An argument for each parameter, and the grid and the block if they are given."""
        *arguments, shape = rebuild(self.tree, iter(values))
        return arguments, shape

    def is_number(self, at: int, operand: Any) -> bool:
        """Whether this operand is an array that stands for a number."""
        leaf = self.leaves[at]
        return self.kinds[at] == "array" and not (
            operand.ndim or leaf.is_written or isinstance(leaf.declared, s.ArrayType)
        )

    def run(self, values: Sequence[Any]) -> Any:
        """Makes the call on arrays that have memory, and gives what it returns."""
        return self.interface.run(*self.arguments(values))

    def results_in(self, returned: Any) -> list[Any]:
        if self.is_kernel:
            arrays = returned if len(self.outs) > 1 else [returned] * len(self.outs)
            return [array for at, array in zip(self.outs, arrays, strict=True) if at in self.left_out]
        results: list[Any] = []
        self.result_tree = flatten(returned, results)
        return results

    def returned(self, results: Sequence[Any], operands: Sequence[Any]) -> Any:
        """What the caller gets: the inverse of `results_in`."""
        if not self.is_kernel:
            return rebuild(self.result_tree, iter(results))
        values = dict(enumerate(self.values(operands))) | dict(zip(self.left_out, results, strict=True))
        outs = tuple(values[at] for at in self.outs)
        return outs if len(outs) > 1 else outs[0] if outs else None

    def refuse_unseen_writes(self, framework: str) -> None:
        """A graph records no write to an array of another library, and might drop the call or repeat it."""
        for leaf, value in zip(self.leaves, self.fixed, strict=True):
            if leaf.is_written and hasattr(value, "shape") and not isinstance(value, np.generic):
                expected = f"an array of {framework}, which is recording the call"
                raise ArgumentError("unsupported", leaf.name, expected, f"a {type(value).__name__}")


def take_apart(
    interface: Interface, arguments: Sequence[Any], shape: Any, kind_of: Callable[[Any], Kind]
) -> tuple[Call, list[Any]]:
    """The call and its operands. `arguments` has one for each parameter."""
    values: list[Any] = []
    tree = flatten((*arguments, shape), values)
    assert tree is not None
    call = Call(interface, tree, values, list(map(kind_of, values)))
    return call, [values[at] for at in call.operands]


def number_for(leaf: Leaf, number: Any, dtype: np.dtype[Any]) -> Any:
    """The argument for the one element of an array. It keeps its type where that may decide a `TypeVar`."""
    return dtype.type(number) if isinstance(leaf.declared, TypeVar) else number


def _own(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        view = view_of("array", value)
        own = transfer.allocate(view.form.dense(view.form.shape), current_stream(), zeroed=False)
        transfer.copy(own, view, current_stream())
        return DeviceArray(own)
    return value.copy() if isinstance(value, np.ndarray) else value


def _leaves(interface: Interface, arguments: Node) -> tuple[Leaf, ...]:
    if (found := interface.operators.get(arguments)) is not None:
        return found  # type: ignore[no-any-return]
    declared = [(each.name, each.type) for each in interface.signature.parameters]
    leaves = []
    for at, ((root, whole), tree) in enumerate(
        zip([*declared, ("grid", s.AnyType())], arguments.children, strict=True)
    ):
        for name, part in typed_leaves(root, whole, tree):
            mode = part.mode if isinstance(part, s.ArrayType) else "Array"
            is_written = mode != "Array" or (at < len(declared) and root in interface.written)
            leaves.append(Leaf(name, part, at, is_written, mode == "Out"))
    return remember(interface.operators, arguments, tuple(leaves))
