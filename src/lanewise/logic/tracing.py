"""Integers that record what is computed from them, so that ordinary Python can be replayed for other numbers.

A `Traced` behaves as its value. Arithmetic on it is written to a `Tape`. A comparison gives a plain `bool`, and writes
a guard that the outcome is the same. Any other use, such as hashing or conversion, guards the value itself. So wherever
all the guards of a tape hold, the traced code would take the same branches, and give the tape's results.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any, Literal, TypeAlias, cast

Operation: TypeAlias = Literal["add", "sub", "mul", "floordiv", "min", "max"]
Comparison: TypeAlias = Literal["lt", "le", "eq", "ne"]

_OPERATIONS: dict[Operation, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


class Tape(ABC):
    """Where the operations go. Each is written once, however often it is done."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Traced] = {}
        self._guards: set[Hashable] = set()

    @abstractmethod
    def write_operation(self, operation: Operation, a: Traced | int, b: Traced | int) -> int:
        """Returns the register of the result. A replay must give up on overflow, or on a divisor that is below 1."""

    @abstractmethod
    def write_guard(self, comparison: Comparison, a: Traced | int, b: Traced | int) -> None: ...

    def input(self, register: int, value: int) -> int:
        """A number that the replay finds in a register. It is typed as `int`, which it stands in for."""
        return cast(int, Traced(self, register, value))

    def pin(self, *numbers: int) -> None:
        """Guards that they keep their values."""
        for number in numbers:
            _pinned(number)

    def apply(self, operation: Operation, a: Any, b: Any) -> Any:
        if not isinstance(a, int | Traced) or not isinstance(b, int | Traced) or (operation == "floordiv" and b < 1):
            return _OPERATIONS[operation](_pinned(a), _pinned(b))
        if isinstance(a, int) and operation in ("add", "mul"):
            a, b = b, a
        if isinstance(b, int) and b == _RIGHT_IDENTITIES.get(operation):
            return a
        if (key := (operation, _name(a), _name(b))) not in self._results:
            value = _OPERATIONS[operation](value_of(a), value_of(b))
            self._results[key] = Traced(self, self.write_operation(operation, a, b), value)
        return self._results[key]

    def compare(self, comparison: Literal["lt", "eq"], a: Any, b: Any) -> bool:
        relation = getattr(operator, comparison)
        if not isinstance(a, int | Traced) or not isinstance(b, int | Traced):
            return bool(relation(_pinned(a), _pinned(b)))
        holds = bool(relation(value_of(a), value_of(b)))
        if _name(a) != _name(b) and (key := (comparison, _name(a), _name(b))) not in self._guards:
            self._guards.add(key)
            self.write_guard(
                comparison if holds else "le" if comparison == "lt" else "ne", *((a, b) if holds else (b, a))
            )
        return holds


def _pinning(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(_pinned(self), name)(*map(_pinned, others))


class Traced:
    __slots__ = ("register", "tape", "value")

    def __init__(self, tape: Tape, register: int, value: int) -> None:
        self.tape, self.register, self.value = tape, register, value

    def __add__(self, other: Any) -> Any:
        return self.tape.apply("add", self, other)

    def __sub__(self, other: Any) -> Any:
        return self.tape.apply("sub", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.tape.apply("sub", other, self)

    def __mul__(self, other: Any) -> Any:
        return self.tape.apply("mul", self, other)

    def __floordiv__(self, other: Any) -> Any:
        return self.tape.apply("floordiv", self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self.tape.apply("floordiv", other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self.tape.apply("max", self, -self)

    def __lt__(self, other: Any) -> bool:
        return self.tape.compare("lt", self, other)

    def __gt__(self, other: Any) -> bool:
        return self.tape.compare("lt", other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        return other is not None and self.tape.compare("eq", self, other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.tape.compare("eq", self, self.value)
        return self.value

    __radd__, __rmul__ = __add__, __mul__
    __hash__, __float__, __repr__, __format__ = map(_pinning, ("__hash__", "__float__", "__repr__", "__format__"))
    __truediv__, __rtruediv__, __pow__ = map(_pinning, ("__truediv__", "__rtruediv__", "__pow__"))
    __and__, __rand__, __or__, __ror__ = map(_pinning, ("__and__", "__rand__", "__or__", "__ror__"))
    __lshift__, __rlshift__, __rshift__ = map(_pinning, ("__lshift__", "__rlshift__", "__rshift__"))
    bit_length = _pinning("bit_length")


def value_of(number: Any) -> Any:
    """The number's value in this run, with no guard."""
    return number.value if type(number) is Traced else number


def traced_among(numbers: Iterable[Any], start: int = 0) -> tuple[tuple[int, int], ...]:
    """Those that are traced, each with its position."""
    return tuple((at, cast(int, number)) for at, number in enumerate(numbers, start) if type(number) is Traced)


def least(*numbers: int) -> int:
    """As `min`, but a replay does not depend on which of them is least."""
    return _extreme("min", numbers)


def greatest(*numbers: int) -> int:
    return _extreme("max", numbers)


def _extreme(operation: Literal["min", "max"], numbers: tuple[Any, ...]) -> int:
    for first in numbers:
        if type(first) is Traced:
            others = [each for each in numbers if each is not first]
            return cast(int, reduce(lambda a, b: a.tape.apply(operation, a, b), others, first))
    return cast(int, min(numbers) if operation == "min" else max(numbers))


def _pinned(number: Any) -> Any:
    return operator.index(number) if type(number) is Traced else number


def _name(number: Traced | int) -> Hashable:
    return (number.register,) if isinstance(number, Traced) else number
