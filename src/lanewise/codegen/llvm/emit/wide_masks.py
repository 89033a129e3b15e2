"""Keeps masks at 32 bits for each lane, which is the form in which AVX2 compares and blends.

By default, LLVM packs a long mask into bytes and unpacks it at each use. In a loop that lanes leave one by one, that
takes half of every iteration.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.codegen.llvm.emit.writer import Reg, Type, Variable, Writer

_LANES_IN_A_REGISTER = 8


class WideMaskWriter(Writer):
    """A writer that, within `widening`, holds each mask as the sign bits of an i32 vector and does its logic there."""

    def __init__(self) -> None:
        super().__init__()
        self._widens = False
        self._wide: dict[Reg, Reg] = {}
        self._wide_variables: dict[Variable, Variable] = {}

    @contextmanager
    def widening(self) -> Iterator[None]:
        before, self._widens = self._widens, True
        yield
        self._widens = before

    def _is_mask(self, type: Type) -> bool:
        return self._widens and type.element == "i1" and type.lanes > _LANES_IN_A_REGISTER

    def _signs(self, wide: Reg) -> Reg:
        mask = super().binary("icmp slt", wide, 0)
        self._wide[mask] = wide
        return mask

    def _widened(self, mask: Reg) -> Reg:
        if mask in self._wide:
            return self._wide[mask]
        wide = self.cast("sext", mask, "i32")
        if not mask.name.startswith("%"):
            return wide
        # The fence compiles to nothing. It only stops LLVM from narrowing the operations that follow.
        floats = self.cast("bitcast", wide, "float")
        return self.cast("bitcast", self.call(floats.type, "llvm.arithmetic.fence", floats), "i32")

    def binary(self, opcode: str, a: Reg, b: Reg | int | float) -> Reg:
        if opcode in ("and", "or", "xor") and self._is_mask(a.type):
            other = self._widened(b) if isinstance(b, Reg) else -1 if b else 0
            return self._signs(super().binary(opcode, self._widened(a), other))
        return super().binary(opcode, a, b)

    def any(self, mask: Reg) -> Reg:
        return super().any(self._folded("or", mask))

    def all(self, mask: Reg) -> Reg:
        return super().all(self._folded("and", mask))

    def _folded(self, opcode: str, mask: Reg) -> Reg:
        """Combines the halves of a wide mask with `opcode` until it fits in one machine register."""
        if (wide := self._wide.get(mask)) is None:
            return mask
        while (lanes := wide.type.lanes) > _LANES_IN_A_REGISTER:
            low, high = self.shuffle(wide, range(lanes // 2)), self.shuffle(wide, range(lanes // 2, lanes))
            wide = self.binary(opcode, low, high)
        return self.binary("icmp slt", wide, 0)

    def variable(self, type: Type, *, persistent: bool = False) -> Variable:
        if not self._is_mask(type):
            return super().variable(type, persistent=persistent)
        wide = super().variable(type.of("i32"), persistent=persistent)
        variable = wide._replace(type=type)
        self._wide_variables[variable] = wide
        return variable

    def get(self, variable: Variable) -> Reg:
        wide = self._wide_variables.get(variable)
        return self._signs(super().get(wide)) if wide else super().get(variable)

    def put(self, variable: Variable, value: Reg) -> None:
        wide = self._wide_variables.get(variable)
        super().put(wide or variable, self._widened(value) if wide else value)
