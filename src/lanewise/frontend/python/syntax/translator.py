"""Completes `TypingContext` with calls and joins, and runs the passes over a body until its types are stable."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Fatal
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.syntax import calls
from lanewise.frontend.python.types.joins import ValueJoin, choose
from lanewise.frontend.python.types.variables import decide_literal_variables
from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.structured import Edge
from lanewise.ir.values import Operand

Result = TypeVar("Result")
_MAX_PASSES = 100
_MAX_SPECULATED = 24


class Translator(TypingContext):
    def call(
        self, callee: FrontValue, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue] | None = None
    ) -> FrontValue:
        return calls.call(self, callee, args, keywords or {})

    def join(self, edges: Sequence[Edge[FrontValue]]) -> ValueJoin:
        return ValueJoin(self, edges)

    def without_branching(
        self, condition: Operand, then: Edge[FrontValue], otherwise: Edge[FrontValue]
    ) -> FrontValue | None:
        if not (_is_cheap(then) and _is_cheap(otherwise)):
            return None
        self.absorb(then.region)
        self.absorb(otherwise.region)
        return choose(self, condition, then.value, otherwise.value)


def _is_cheap(side: Edge[FrontValue]) -> bool:
    """Whether threads that do not take this side may as well compute it."""
    items = side.region.items
    return len(items) <= _MAX_SPECULATED and not side.value.holds_arrays and all(map(_is_operator_or_coordinate, items))


def _is_operator_or_coordinate(item: object) -> bool:
    return isinstance(item, n.Coordinate) or (isinstance(item, n.Prim) and INTRINSICS[item.op].family == "operator")


def until_stable(
    new_context: Callable[[], TypingContext], run: Callable[[TypingContext], Result]
) -> tuple[TypingContext, Result | None]:
    """Gives the last pass: the first in which no variable or loop turned out to need more than it had assumed.

    The contexts share one `Inferred`, and only the last one's errors count. After a `Fatal` there is no result, and
    that is the only error.
    """
    try:
        for _ in range(_MAX_PASSES):
            result = run(cx := new_context())
            if not cx.outdated and not decide_literal_variables(cx.memory):
                return cx, result
        message = "the variables of this function keep changing their form from one iteration to the next"
        raise cx.too_large(message, "index an array, in place of slicing it with a step")
    except RecursionError:
        cx.errors = [cx.too_large("this is nested too deeply to compile", "split its longest expression").diagnostic]
    except Fatal as fatal:
        cx.errors = [fatal.diagnostic]
    return cx, None
