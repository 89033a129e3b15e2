"""Finds what a record's class defines. Its functions are helpers, which are inlined like any other."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import NoReturn

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, RecordValue, Static, WholeArray
from lanewise.ir.comparisons import MIRRORED
from lanewise.language.definition import Definition
from lanewise.language.functions import function_in, is_property
from lanewise.language.struct import Struct

NOT_IMPLEMENTED = Static(NotImplemented)
_SPECIAL_NAMES = {"div": "truediv", "shl": "lshift", "shr": "rshift", "not": "invert"}


@dataclass(frozen=True, eq=False, repr=False)
class BoundMethod(FrontValue):
    function: Definition
    receiver: FrontValue

    def describe(self) -> str:
        return f"the method `{self.function.name}`"

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        return cx.call(Static(self.function), [self.receiver, *args], keywords)

    def truth(self, cx: TypingContext) -> NoReturn:
        help = f"call it: `.{self.function.name}()`"
        raise cx.refuse("type-mismatch", f"{self.describe()} is neither true nor false", help)


@dataclass(frozen=True, eq=False, repr=False)
class Super(FrontValue):
    """What `super()` gives in a method of the class `after`."""

    receiver: FrontValue
    after: object

    description = "`super()`"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        return class_member(cx, self.receiver, name, self.after) or super().attribute(cx, name)


def has_property(record: RecordValue, name: str) -> bool:
    return is_property(inspect.getattr_static(record.record.struct, name, None))


def class_member(cx: TypingContext, owner: FrontValue, name: str, after: object = None) -> FrontValue | None:
    """The method, or the property's value, of a record or of its class. None if `name` is no function there."""
    cls = owner.record.struct if isinstance(owner, RecordValue) else owner.object if isinstance(owner, Static) else None
    if not (isinstance(cls, type) and issubclass(cls, Struct)):
        return None
    tables = [cx.memory.captures.attribute(base, "_helpers") for base in cls.__mro__ if "_record" in vars(base)]
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after in cls.__mro__ else cls.__mro__
    member = next((vars(base)[name] for base in bases if name in vars(base)), None)
    function = function_in(member)
    if isinstance(function, FunctionType):
        function = next((table[function] for table in tables if isinstance(table, dict) and function in table), None)
    elif callable(function) and isinstance(wrapped := inspect.unwrap(function), FunctionType):
        _refuse_wrapper(cx, function, wrapped)
    if not isinstance(function, Definition):
        return None
    _refuse_wrapper(cx, function.function, inspect.unwrap(function.function))
    if isinstance(member, classmethod):
        return BoundMethod(function, Static(cls))
    if isinstance(member, staticmethod) or isinstance(owner, Static):
        return Static(function)
    return cx.call(Static(function), [owner]) if is_property(member) else BoundMethod(function, owner)


def _refuse_wrapper(cx: TypingContext, function: object, wrapped: FunctionType) -> None:
    if function is not wrapped and not isinstance(function, Definition):
        message = f"`{wrapped.__qualname__}` has a decorator that compiled code cannot apply"
        raise cx.refuse("unsupported", message, "a method may have `@property`, `@staticmethod` or `@classmethod`")


def call_special(cx: TypingContext, name: str, owner: FrontValue, *args: FrontValue) -> FrontValue | None:
    """The result of `owner.__name__(*args)`. None if `owner` is no record that has it, or if it declines."""
    method = class_member(cx, owner, f"__{name}__") if isinstance(owner, RecordValue) else None
    result = None if method is None else cx.call(method, args)
    return None if result == NOT_IMPLEMENTED else result


def special_name(op: str) -> str:
    """The name, without its underscores, of the method that Python calls for an intrinsic."""
    return _SPECIAL_NAMES.get(op, op)


def overloaded(cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
    """The result of an operator that a record among its operands defines, by Python's rules."""
    records = [operand for operand in operands if isinstance(operand, RecordValue)]
    if not records or len(operands) > 2:
        return None
    name = special_name(op)
    if len(operands) == 1:
        return call_special(cx, name, *operands)
    # Beside an array function's array, a record stands for one element, unless it is an array of some kind itself.
    if any(isinstance(operand, WholeArray) for operand in operands) and op != "matmul" and not records[0].holds_arrays:
        return None
    left, right = operands
    reflected = MIRRORED.get(op, f"r{name}")
    if _goes_first(right, left, f"__{reflected}__", is_comparison=op in MIRRORED):
        return call_special(cx, reflected, right, left) or call_special(cx, name, left, right)
    return call_special(cx, name, left, right) or call_special(cx, reflected, right, left)


def _goes_first(right: FrontValue, left: FrontValue, method: str, *, is_comparison: bool) -> bool:
    """Python asks a subclass on the right first: for arithmetic, only if it overrides the reflected method."""
    child, parent = (it.record.struct if isinstance(it, RecordValue) else None for it in (right, left))
    if child is None or parent is None or child is parent or not issubclass(child, parent):
        return False
    return is_comparison or getattr(child, method, None) is not getattr(parent, method, None)
