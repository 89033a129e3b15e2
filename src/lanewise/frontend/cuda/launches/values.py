"""What is known of the host's variables along one path, and C's arithmetic on it."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

_MAX_DEPTH = 6
_MAX_BOUNDS = 96
_ANY = (-math.inf, math.inf)
_COMPARISONS = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
"""Each with its mirror image."""
_NEGATIONS = {"<": ">=", ">": "<=", "<=": ">", ">=": "<", "==": "!=", "!=": "=="}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": operator.lshift, ">>": operator.rshift, "<": operator.lt, ">": operator.gt, "<=": operator.le,
    ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Term(NamedTuple):
    """An unknown. Equal terms have equal values, so a test of one tells about the others."""

    head: Hashable
    args: tuple[HostValue, ...] = ()
    depth: int = 0


@dataclass(frozen=True)
class Record:
    """A struct or an array. A missing item is unknown."""

    items: tuple[tuple[str | int, HostValue], ...]

    def with_item(self, key: str | int, value: HostValue) -> Record:
        return Record(tuple({**dict(self.items), key: value}.items()))


@dataclass(frozen=True)
class Function:
    cursor: Hashable


HostValue: TypeAlias = int | float | Term | Record | Function
Bounds: TypeAlias = tuple[float, float]


def fresh() -> Term:
    return Term(object())


def derived(head: str, *args: HostValue) -> Term:
    depth = 1 + max(arg.depth if isinstance(arg, Term) else 0 for arg in args)
    return Term(head, args, depth) if depth <= _MAX_DEPTH else fresh()


def item_of(value: HostValue, key: HostValue | str) -> HostValue:
    if isinstance(value, Term) and isinstance(key, str | int):
        return derived(f".{key}", value)
    found = dict[object, HostValue](value.items).get(key) if isinstance(value, Record) else None
    return fresh() if found is None else found


def converted(value: HostValue, number: tuple[str, int] | None) -> HostValue:
    """An unknown integer is taken to fit, so that a test of it still tells about its copies."""
    kind, bits = number or ("", 0)
    if isinstance(value, Term) and kind == "bool":
        return value if value.head in _COMPARISONS else derived("!=", value, 0)
    if isinstance(value, Term) and kind == "float":
        return fresh()
    if not isinstance(value, int | float) or not kind:
        return value
    if not abs(value) < 1e38:
        return fresh()
    if kind == "float":
        return float(struct.unpack("f", struct.pack("f", value))[0] if bits == 32 else value)
    lowest = -(1 << bits - 1) if kind == "signed" else 0
    return int(bool(value)) if kind == "bool" else (int(value) - lowest) % (1 << bits) + lowest


def applied(name: str, a: HostValue, b: HostValue) -> HostValue:
    if isinstance(a, int | float) and isinstance(b, int | float):
        if name in ("/", "%") and b and isinstance(a, int) and isinstance(b, int):
            quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
            return quotient if name == "/" else a - quotient * b
        if name == "/" and b:
            return a / b
        if name not in _OPERATORS or (name in ("<<", ">>") and not 0 <= b < 64):
            return fresh()
        result: int | float = _OPERATORS[name](a, b)
        return int(result) if name in _COMPARISONS else result
    if not isinstance(a, int | Term) or not isinstance(b, int | Term):
        return fresh()
    if isinstance(a, int) and name in _COMPARISONS:
        name, a, b = _COMPARISONS[name], b, a
    if isinstance(a, Term) and a.head in _COMPARISONS and b == 0 and name in ("==", "!="):
        return a if name == "!=" else a._replace(head=_NEGATIONS[str(a.head)])
    return derived(name, a, b)


@dataclass(frozen=True)
class HostPath:
    variables: Mapping[int, HostValue]
    bounds: Mapping[Term, Bounds]
    """What the tests so far have shown. A comparison that has been decided is bounded by 0 or by 1."""

    def assign(self, variable: int, value: HostValue) -> HostPath:
        return HostPath({**self.variables, variable: value}, self.bounds)

    def without_stale_bounds(self) -> HostPath:
        """Once there are many, drops the bounds on unknowns that no variable holds any more, and then the oldest."""
        if len(self.bounds) <= _MAX_BOUNDS:
            return self
        held = {unknown for value in self.variables.values() for unknown in _unknowns_in(value)}
        kept = [(term, bounds) for term, bounds in self.bounds.items() if held.issuperset(_unknowns_in(term))]
        return HostPath(self.variables, dict(kept[-_MAX_BOUNDS * 3 // 4 :]))

    def bounds_of(self, value: HostValue) -> Bounds:
        if isinstance(value, int | float):
            return value, value
        return self.bounds.get(value, _ANY) if isinstance(value, Term) else _ANY

    def resolved(self, value: HostValue) -> HostValue:
        """With a number for each unknown that the tests have pinned down."""
        if isinstance(value, Record):
            return Record(tuple((key, self.resolved(item)) for key, item in value.items))
        if not isinstance(value, Term) or not self.bounds:
            return value
        low, high = self.bounds_of(value)
        if low == high:
            return int(low)
        if len(value.args) == 2 and all(isinstance(arg, int) for arg in map(self.resolved, value.args)):
            result = applied(str(value.head), *map(self.resolved, value.args))
            # The term does not record its type, so only what fits them all is sure.
            return result if isinstance(result, int) and 0 <= result < 1 << 31 else value
        return value

    def assume(self, condition: HostValue, truth: bool) -> HostPath | None:
        """None if that is impossible."""
        condition = converted(self.resolved(condition), ("bool", 1))
        if not isinstance(condition, Term):
            return self if bool(condition) == truth else None
        if condition.head not in _COMPARISONS:
            return self
        name, (a, b) = str(condition.head) if truth else _NEGATIONS[str(condition.head)], condition.args
        bounds = dict(self.bounds)
        for relation, x, y in ((name, a, b), (_COMPARISONS[name], b, a)):
            (low, high), (least, most) = self.bounds_of(x), self.bounds_of(y)
            if relation in ("<", "<=", "=="):
                high = min(high, most - (relation == "<"))
            if relation in (">", ">=", "=="):
                low = max(low, least + (relation == ">"))
            if relation == "!=" and least == most:
                low, high = low + (low == least), high - (high == least)
            if low > high or bounds.get(Term(relation, (x, y), condition.depth)) == (0, 0):
                return None
            if isinstance(x, Term):
                bounds[x] = low, high
                bounds[Term(relation, (x, y), condition.depth)] = 1, 1
                bounds[Term(_NEGATIONS[relation], (x, y), condition.depth)] = 0, 0
        return HostPath(self.variables, bounds)


def _unknowns_in(value: HostValue) -> list[Term]:
    if isinstance(value, Term) and not value.args:
        return [value]
    parts = value.args if isinstance(value, Term) else dict(value.items).values() if isinstance(value, Record) else ()
    return [unknown for part in parts for unknown in _unknowns_in(part)]


def known_part(value: HostValue | None) -> Hashable:
    """`value` with None for each unknown."""
    if isinstance(value, Record):
        return tuple((key, known_part(item)) for key, item in value.items)
    return None if isinstance(value, Term) else value


def joined(paths: Sequence[HostPath]) -> HostPath:
    """What holds on all of `paths`."""
    first, *others = paths
    if not others:
        return first
    bounds = dict(first.bounds)
    for path in others:
        for term, own in bounds.items() - path.bounds.items():
            bounds[term] = _hull([own, path.bounds.get(term, _ANY)])
            if bounds[term] == (_ANY if term.head not in _COMPARISONS else (0, 1)) or term not in path.bounds:
                del bounds[term]

    def either(values: Sequence[HostValue]) -> HostValue:
        if all(value is values[0] or value == values[0] for value in values):
            return values[0]
        values = [path.resolved(value) for path, value in zip(paths, values, strict=True)]
        if isinstance(values[0], Record):
            return Record(tuple((key, either([item_of(each, key) for each in values])) for key, _ in values[0].items))
        if len(set(values)) == 1:
            return values[0]
        if (hull := _hull(map(HostPath.bounds_of, paths, values))) != _ANY and not any(
            type(x) is float for x in values
        ):
            bounds[term := fresh()] = hull
            return term
        return fresh()

    kept = (variable for variable in first.variables if all(variable in path.variables for path in others))
    return HostPath({variable: either([path.variables[variable] for path in paths]) for variable in kept}, bounds)


def _hull(ranges: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)
