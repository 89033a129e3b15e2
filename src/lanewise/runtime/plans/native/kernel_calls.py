"""Lets the interpreter launch a user's kernel for any sizes, where the kernel's own fast paths know only a few shapes.

After one ordinary call, the checks that it made are written as bytecode: solve for the sizes, compare the extents, test
the requirements, and compute the grid. All else that the call depended on, such as constants and captured names, must
stay the same. A guard that fails leads to an ordinary call, which raises any error. If that happens often, or no guard
can stand for some check, the step becomes a plain call of the kernel.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import Any, cast

from lanewise.devices.base import NativeLaunch
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.builder import Builder
from lanewise.ir.comparisons import BY_SYMBOL
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT
from lanewise.ir.types import Record, Scalar, i64, u64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.language import signature as s
from lanewise.logic.poly import Poly
from lanewise.runtime.launching import AcceptedCall
from lanewise.runtime.native.fast_paths import CannotGuard
from lanewise.runtime.plans.native.translation import Code, LaunchOperands, Table

_MOST_MISSES = 6


class KernelCall:
    """One step that calls a kernel. `current` holds the address of the code that runs it."""

    def __init__(
        self,
        step: p.Call,
        call: Callable[[], AcceptedCall],
        new_code: Callable[[], Code],
        keep: Callable[[Table, bytes, NativeLaunch | None], bool],
    ) -> None:
        """`call` makes the ordinary call. `keep` adds a launch to a table, and tells whether it could."""
        self._step, self._call, self._new_code, self._keep = step, call, new_code, keep
        self._misses, self._variant = 0, object()
        (code := new_code()).otherwise(self._guard_failed)
        self.current = ctypes.c_uint64(code.end())

    def _guard_failed(self) -> None:
        self._rewrite(self._call())

    def _launch_is_new(self, table: Table, key: bytes) -> None:
        if (accepted := self._call()).variant != self._variant:
            self._rewrite(accepted)
        elif not self._keep(table, key, accepted.prepared):
            self._call_plainly()

    def _rewrite(self, accepted: AcceptedCall) -> None:
        self._misses, self._variant, code = self._misses + 1, accepted.variant, self._new_code()
        try:
            launch = _Guards(self._step.span, code, accepted).launch(dict(self._step.arguments))
        except CannotGuard:
            return self._call_plainly()
        table = Table()
        if self._misses > _MOST_MISSES or not code.launch(launch, table, partial(self._launch_is_new, table)):
            return self._call_plainly()
        code.otherwise(self._guard_failed)
        self.current.value = code.end()
        return None

    def _call_plainly(self) -> None:
        (code := self._new_code()).call_step(self._step)
        self.current.value = code.end()


class _Guards(Builder):
    """Writes the checks of `Binder`. Arithmetic that is emitted through it becomes bytecode."""

    def __init__(self, span: Span, code: Code, accepted: AcceptedCall) -> None:
        super().__init__(span)
        self.code, self.accepted = code, accepted
        self.sizes: dict[str, Operand] = {}

    def add(self, op: n.Op) -> None:
        assert isinstance(op, n.Prim)
        if op.op in ("floordiv", "mod"):
            self.require("ne", op.args[1], 0)
        if not self.code.compute(p.Compute(op.result, op.op, op.args)):
            raise CannotGuard

    def require(self, op: str, a: Operand | int, b: Operand | int) -> None:
        self.code.guard(self.prim(op, a, b))

    def size(self, poly: Poly) -> Operand:
        return compute_size(cast(Any, self), poly, self.sizes)

    def launch(self, given: dict[str, p.HostValue]) -> LaunchOperands:
        accepted, binding = self.accepted, self.accepted.binding
        if given.keys() != {parameter.name for parameter in accepted.parameters}:
            raise CannotGuard
        self.captures()
        self.solve(list(self.extents(given)))
        for name, value in accepted.special.sizes.items():
            self.require("eq", self.sizes[name], value)
        for required in accepted.special.requires:
            self.require(BY_SYMBOL[required.relation], self.size(required.left), self.size(required.right))
        scalars = list(self.scalars(given))
        assert accepted.special.grid is not None
        grid = [self.prim("max", self.size(extent), 0) for extent in accepted.special.grid]
        for extent, limit in zip(grid, MAX_GRID, strict=True):
            self.require("le", extent, limit)
        threads = [self.prim("mul", *pair) for pair in zip(grid, accepted.special.block, strict=True)]
        arrays = [(cast(Value, given[array.name]), array.element, len(array.shape)) for array in binding.arrays]
        sizes, blocks = [self.sizes[name] for name in accepted.sizes], reduce(partial(self.prim, "mul"), grid)
        return LaunchOperands(blocks, grid, threads, sizes, scalars, arrays, passes_extents=False)

    def captures(self) -> None:
        for namespace, name, seen in self.accepted.captures.globals.values():
            self.code.guard_result(namespace.get, (name, MISSING), seen)
        for owner, name, seen in self.accepted.captures.attributes.values():
            self.code.guard_result(getattr, (owner, name, MISSING), seen)

    def extents(self, given: dict[str, p.HostValue]) -> Iterator[tuple[Poly, Operand]]:
        """Pairs each declared size with the actual one. A plan's arrays keep their types, and do not overlap."""
        for parameter, value in zip(self.accepted.parameters, self.accepted.values, strict=True):
            declared, operand = parameter.type, given[parameter.name]
            if isinstance(declared, s.ArrayType):
                if declared.is_batched or s.index_fields(declared) or not isinstance(operand, Value):
                    raise CannotGuard
                for axis, extent in enumerate(declared.shape):
                    self.code.compute(p.Compute(actual := Value(i64), p.EXTENT, (operand, Constant(i64, axis))))
                    yield extent, actual
            elif isinstance(declared, s.SizeType):
                (count,) = self.leaves(operand, [i64], [int(value)])
                yield declared.size, self.convert(count, i64)
            elif isinstance(declared, s.ConstType | s.StaticType):
                if _has_functions(value):
                    raise CannotGuard
                self.pin(operand)

    def solve(self, extents: Sequence[tuple[Poly, Operand]]) -> None:
        unused = {at: declared for at, (declared, _) in enumerate(extents)}
        while found := next(s.solving_order(unused, frozenset(self.sizes)), None):
            at, name = found
            declared, actual = unused.pop(at), extents[at][1]
            slope, rest = map(self.size, declared.linear_in(name) or ())
            self.require("ne", slope, 0)
            self.sizes[name] = self.prim("floordiv", self.prim("sub", actual, rest), slope)
            self.require("in_range", self.sizes[name], SIZE_LIMIT)
        if self.sizes.keys() != self.accepted.binding.sizes.keys():
            raise CannotGuard
        for declared, actual in extents:
            self.require("eq", self.size(declared), actual)

    def scalars(self, given: dict[str, p.HostValue]) -> Iterator[tuple[Operand, Scalar]]:
        accepted, types = self.accepted, iter(self.accepted.scalars)
        for position, convert in accepted.binding.converters:
            parameter, numbers = accepted.parameters[position], convert(accepted.values[position])
            if isinstance(parameter.type, Record) and parameter.type.bounds:
                raise CannotGuard
            own = [next(types) for _ in numbers]
            leaves = self.leaves(given[parameter.name], own, numbers)
            if isinstance(parameter.type, s.IndexType):
                self.require("in_range", self.convert(leaves[0], i64), self.size(parameter.type.bound))
            yield from zip(leaves, own, strict=True)

    def leaves(self, value: p.HostValue, types: Sequence[Scalar], numbers: Sequence[Any]) -> Sequence[Operand]:
        """The numbers in a value, as these types. If that takes Python, they must stay the `numbers` of this call."""
        leaves = p.contents(value)
        if len(leaves) != len(types) or not all(map(self.is_passed_as_it_is, leaves, types)):
            self.pin(value)
            return list(map(Constant, types, numbers))
        for leaf, scalar in zip(leaves, types, strict=True):
            if leaf.type is not scalar:
                self.require("ge", self.convert(leaf, i64), scalar.lowest)
                self.require("le", self.convert(leaf, i64), scalar.highest)
        return leaves

    def is_passed_as_it_is(self, leaf: Operand, scalar: Scalar) -> bool:
        are_integers = leaf.type.is_integer and scalar.is_integer and u64 not in (leaf.type, scalar)
        return self.code.holds_a_number(leaf) and (leaf.type is scalar or are_integers)

    def pin(self, value: p.HostValue) -> None:
        for leaf in p.contents(value):
            self.code.guard_unchanged(leaf)


def _has_functions(value: object) -> bool:
    """A plain function is compiled for the values that it captures at each call."""
    return isinstance(value, FunctionType) or (isinstance(value, tuple) and any(map(_has_functions, value)))
