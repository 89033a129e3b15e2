"""Executes `Compute` steps. Common operations use Python's operators, and the rest use the slower constant folder."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lanewise.ir.arrays.plan import EXTENT, Compute
from lanewise.ir.evaluate import fold
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant

_LOWEST, _COUNT = i64.lowest, 1 << 64
_ON_ANY_TYPE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "select": lambda condition, a, b: a if condition else b,
    EXTENT: lambda array, axis: array.shape[axis],
}
_ON_BOOLEANS: dict[str, Callable[..., Any]] = {"and": operator.and_, "or": operator.or_, "not": operator.not_}
_ON_I64: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: (a + b - _LOWEST) % _COUNT + _LOWEST,
    "sub": lambda a, b: (a - b - _LOWEST) % _COUNT + _LOWEST,
    "mul": lambda a, b: (a * b - _LOWEST) % _COUNT + _LOWEST,
    "floordiv": lambda a, b: (a // b - _LOWEST) % _COUNT + _LOWEST if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "in_range": lambda a, b: 0 <= a < b,
}


def function_for(step: Compute) -> Callable[..., Any]:
    types = [arg.type for arg in step.args]
    quick = _ON_ANY_TYPE | (_ON_I64 if types[0] is i64 else _ON_BOOLEANS if types[0] is boolean else {})
    return quick.get(step.op) or (lambda *args: fold(step.op, list(map(Constant, types, args)), step.result.type).value)
