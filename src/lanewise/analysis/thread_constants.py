"""Evaluates, for all threads of a block at once, the values that depend only on `thread_idx` and constants.

So `t == 0`, `t % 32 < 1` and `64 > t` are known by the threads that they select, however they are spelt.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, evaluate
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant, Operand


class ThreadConstants:
    def __init__(self, block: Dim3, region: n.Region) -> None:
        self.everyone = np.ones(block[0] * block[1] * block[2], bool)
        self._indices = np.unravel_index(np.arange(len(self.everyone)), block, order="F")
        self._values: dict[Operand, Any] = {}
        self._possible: dict[Operand, Any] = {}
        self._visit(region.ops)

    def of(self, operand: Operand) -> Any:
        """The value in each thread, in the order of their ranks, or None if it depends on anything else."""
        if isinstance(operand, Constant) and not operand.type.is_float:
            return np.full(len(self.everyone), operand.value, operand.type.dtype)
        return self._values.get(operand)

    def may_hold(self, condition: Operand) -> Any:
        """For each thread, False if `condition` never holds there."""
        known = self.of(condition)
        return self._possible.get(condition, self.everyone) if known is None else known

    def may_fail(self, condition: Operand) -> Any:
        known = self.of(condition)
        return self.everyone if known is None else ~known

    def _visit(self, ops: Iterable[n.Op]) -> None:
        for op in ops:
            match op:
                case n.Coordinate(kind="thread_idx"):
                    self._values[op.result] = self._indices[op.axis].astype(op.result.type.dtype)
                case n.Prim():
                    self._prim(op)
                case n.If():
                    self._visit((*op.then.ops, *op.otherwise.ops))
                    self._short_circuit(op)
                case n.Loop() | n.For() | n.Scope():
                    self._visit(op.body.ops)

    def _prim(self, op: n.Prim) -> None:
        if op.result.type.is_float:
            return
        is_known = all(arg in self._values or (type(arg) is Constant and not arg.type.is_float) for arg in op.args)
        if is_known and (op.op in OPERATORS or op.op == "convert"):
            self._values[op.result] = evaluate(op.op, list(map(self.of, op.args)), op.result.type)
        elif op.result.type is boolean and op.op == "and":
            self._possible[op.result] = self.may_hold(op.args[0]) & self.may_hold(op.args[1])
        elif op.result.type is boolean and op.op == "select":
            self._choose(op.result, *op.args)

    def _short_circuit(self, op: n.If) -> None:
        if isinstance(op.then.exit, n.Yield) and isinstance(op.otherwise.exit, n.Yield):
            for result, *sides in zip(op.results, op.then.exit.values, op.otherwise.exit.values, strict=True):
                if result.type is boolean:
                    self._choose(result, op.condition, *sides)

    def _choose(self, result: Operand, condition: Operand, then: Operand, otherwise: Operand) -> None:
        holds, fails = self.may_hold(condition), self.may_fail(condition)
        self._possible[result] = (holds & self.may_hold(then)) | (fails & self.may_hold(otherwise))
