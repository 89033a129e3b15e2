"""Compiles a C++ kernel without the checks that a call's own numbers prove.

The source does not say that `n` is at most the length of `x`, so the prover must leave most bounds checks in. A call
knows both numbers, and interval analysis then settles the checks in about a millisecond. The code depends only on what
was proved, and not on the numbers, so calls of many sizes share one version.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from lanewise.analysis.intervals import Intervals, analyse
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from lanewise.ir import nodes as n
from lanewise.ir.builder import simplified
from lanewise.ir.kernel import SMALL_LIMIT, Kernel
from lanewise.ir.prim_ranges import MAY_WRAP, SAME_IN_ANY_WIDTH, full_range
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import boolean, i32, i64, u32, u64
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import walk
from lanewise.logic import ranges
from lanewise.logic.poly import Poly
from lanewise.logic.ranges import Range
from lanewise.runtime import cache
from lanewise.runtime.bounded import remember

Bounds: TypeAlias = Mapping[Value, Range]
"""The ranges of some integer arguments. Any other may have any value."""

MIN_WORK = 4096
"""A launch with fewer threads and elements than this takes microseconds, with its checks or without."""
_FREE_ANALYSES, _WORK_PER_ANALYSIS = 16, 1 << 22
"""After the first few, calls must earn each analysis, so that they never take most of the time."""
_MAX_VERSIONS = 4
_NATURAL: Range = (0, SMALL_LIMIT - 1)


class _Facts(NamedTuple):
    passed: frozenset[Value]
    """The results of the checks that cannot fail, and of the tests for a negative number that find none."""
    exact: frozenset[Value]
    """Those of the arithmetic that cannot wrap."""
    small: frozenset[Value]
    """Those of the unsigned or 64-bit arithmetic that may as well be done in i32."""
    natural: frozenset[Value]
    """The arguments that are within `_NATURAL`."""

    def implies(self, other: _Facts) -> bool:
        return all(map(frozenset.issuperset, self, other))


class _Version(Compilation):
    def __init__(self, general: Compilation, facts: _Facts) -> None:
        super().__init__(general.kernel)
        self._general, self._facts = general, facts

    @cached_property
    def _key(self) -> str:
        results = (op.result for op in walk(self.kernel.body) if isinstance(op, n.Prim | n.Check))
        values = [*self.kernel.scalars, *results]
        return cache.key_of(self._general._key, *("".join("01"[x in each] for x in values) for each in self._facts))

    def _check(self) -> tuple[Kernel, Report]:
        checked, (passed, exact, small, natural) = self._general.checked(), self._facts
        bounds = dict.fromkeys(natural, Poly.of(SMALL_LIMIT))
        self._checked = replace(checked, body=_assuming(checked.body, passed, exact, small), index_bounds=bounds)
        return self._checked, self._general.report()


def _is_sign_test(op: n.Op) -> bool:
    """C's division needs these, to round towards zero."""
    return (
        isinstance(op, n.Prim)
        and op.op == "lt"
        and isinstance(op.args[1], Constant)
        and op.args[1].value == 0
        and op.args[1].type.is_integer
    )


def _assuming(
    body: n.Region, passed: Container[Value], exact: Container[Value] = (), small: Container[Value] = ()
) -> n.Region:
    """A sign test stays, unused, so that an analysis can confirm it."""

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Check) and op.result in passed:
            return (), [TRUE]
        if not isinstance(op, n.Prim):
            return None
        if op.result in passed:
            return [op], [FALSE]
        if (known := simplified(op.op, op.args, op.result.type)) is not None:
            return (), [known]
        if op.result in small:
            return _in_i32(op), [op.result]
        return ([replace(op, exact=True)], [op.result]) if op.result in exact else None

    return rewrite(body, change)


def _is_small(op: n.Prim, found: Intervals) -> bool:
    if op.op not in SAME_IN_ANY_WIDTH or op.args[-1].type not in (u32, i64, u64) or op.result not in found.exact:
        return False
    spans = found.of(op.result), *found.arguments[op.result]
    is_shift = op.op in ("shl", "shr")
    return all(ranges.within(span, full_range(i32)) for span in spans) and not (is_shift and spans[-1][1] >= i32.bits)


def _in_i32(op: n.Prim) -> list[n.Op]:
    """Passes and schedules look for the indices of a Python kernel, with no conversions between their steps."""
    ops: list[n.Op] = []

    def narrowed(arg: Operand) -> Operand:
        if arg.type is boolean or isinstance(arg, Constant):
            return constant(i32, arg.value) if isinstance(arg, Constant) and arg.type is not boolean else arg
        ops.append(n.Prim(op.span, result := Value(i32, arg.name), "convert", (arg,), exact=True))
        return result

    args = tuple(map(narrowed, op.args))
    if op.result.type is boolean:
        return [*ops, replace(op, args=args)]
    ops.append(n.Prim(op.span, result := Value(i32, op.result.name), op.op, args, exact=op.op in MAY_WRAP))
    return [*ops, n.Prim(op.span, op.result, "convert", (result,), exact=True)]


class Versions:
    def __init__(self, general: Compilation) -> None:
        self.general = general
        self._ops = [op for op in walk(general.kernel.body) if isinstance(op, n.Prim | n.Check)]
        self._made: dict[_Facts, Compilation] = {}
        self._optimistic: dict[Hashable, Kernel] = {}
        self._credit = float(_FREE_ANALYSES)

    def for_call(self, sizes: Bounds, scalars: Bounds, earlier: Bounds, work: int) -> tuple[Compilation, Bounds]:
        """A version that is right for this call, and the bounds within which it stays so for these sizes.

        `earlier` are the bounds from the last call with these sizes. An argument that has left them, such as the number
        of a time step, is left open if no proof needs it.
        """
        self._credit += work / _WORK_PER_ANALYSIS
        if work < MIN_WORK or self._credit < 1:
            return self.general, {}
        facts = self._facts({**sizes, **scalars})
        opened = {
            value: ranges.intersect(full_range(value.type), _NATURAL)
            for value, span in scalars.items()
            if earlier.get(value, span) != span and ranges.within(span, _NATURAL)
        }
        if opened and (wider := self._facts({**sizes, **scalars, **opened})).passed == facts.passed:
            facts, scalars = wider, {**scalars, **opened}
        version = self._version(facts)
        return version, {} if version is self.general else scalars

    def _facts(self, bounds: Bounds) -> _Facts:
        self._credit -= 1
        kernel = self.general.kernel
        signs, found = self._analysed(bounds)
        passed = (op.result for op in self._ops if isinstance(op, n.Check) and found.of(op.result) == (1, 1))
        may_wrap = (op.result for op in self._ops if isinstance(op, n.Prim) and op.op in MAY_WRAP and not op.exact)
        # A sum with data is exact only by chance, when the argument is 0.
        exact = (each for each in may_wrap if each in found.exact and found.of(each) != full_range(each.type))
        small = (op.result for op in self._ops if isinstance(op, n.Prim) and _is_small(op, found))
        wide = (each for each in kernel.scalars if each in bounds and each.type.bits >= 32)
        natural = (each for each in wide if ranges.within(bounds[each], _NATURAL))
        return _Facts(signs.union(passed), frozenset(exact), frozenset(small), frozenset(natural))

    def _analysed(self, bounds: Bounds) -> tuple[frozenset[Value], Intervals]:
        """Assumes that no sign test holds, and confirms it. The first one to hold in a run would not be confirmed."""
        kernel = self.general.kernel
        signs = frozenset(op.result for op in self._ops if _is_sign_test(op))
        while True:
            assumed = self._optimistic.get(signs) or replace(kernel, body=_assuming(kernel.body, signs))
            found = analyse(remember(self._optimistic, signs, assumed, _MAX_VERSIONS), bounds)
            if (confirmed := frozenset(each for each in signs if found.of(each) == (0, 0))) == signs:
                return signs, found
            signs = confirmed

    def _version(self, facts: _Facts) -> Compilation:
        """Only a check that can go is worth another compilation."""
        best = max(filter(facts.implies, self._made), key=lambda each: tuple(map(len, each)), default=None)
        if (best is None or best.passed != facts.passed) and len(self._made) < _MAX_VERSIONS and any(facts):
            self._made[best := facts] = _Version(self.general, facts)
        return self.general if best is None else self._made[best]
