"""Decides whether the tests that a thread has passed show that the lane which its shuffle read was a member.

Such a test is an inequality, as `lane + k < 20`, `i + k < n` and `lane + k < group.size` are, or a test of the source's
bit in the group's mask.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.linear import ONE, ZERO, Linear
from lanewise.checks.collectives.bits import bit_test, same_mask
from lanewise.checks.collectives.sources import Members, Need, Read, exact_read
from lanewise.checks.findings import StrayRead
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, Lanes, evaluate
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value

_LARGEST_COUNTER = 1 << 31
_MAX_LANES = 64


@dataclass(frozen=True, eq=False)
class AbsentSource:
    """One way for `shuffle` to give an undefined value."""

    shuffle: n.Collective
    members: Members
    read: Read
    need: Need
    is_certain: bool
    """The lane that is read does not depend on data."""
    origin: StrayRead | None = None
    """Set once the value has left the thread or the iteration that read it. No test can then show it to be defined."""

    def example(self, threads: int) -> StrayRead:
        first, width = (threads & -threads).bit_length() - 1, self.members.width
        return self.origin or StrayRead(first % width, int(self.read.sources[first]) % width, self.is_certain)


class KnownValues:
    """The integers and booleans that are known in every thread, in the iteration that a walk of the kernel is in."""

    def __init__(self, facts: Uniformity) -> None:
        self._facts = facts
        self._values: dict[Operand, Lanes | None] = {}

    def of(self, operand: Operand) -> Lanes | None:
        if not (fact := self._facts.fact(operand)).step and not operand.type.is_float:
            return self._facts.arithmetic.values(fact, operand.type)
        return self._values.get(self._facts.definitions.canonical(operand))

    def may_be(self, condition: Operand, truth: bool) -> int:
        """The threads in which `condition` may be `truth`."""
        threads = self._facts.threads.everyone
        for value, holds in self._facts.definitions.implied(condition, truth):
            # A later operand of `and` is not computed yet, and holds what an earlier iteration left.
            if (value is condition or not self._facts.fact(value).step) and (known := self.of(value)) is not None:
                threads &= self._facts.threads.where(known == holds)
        return threads

    def compute(self, op: n.Prim) -> None:
        is_followed = (op.op in OPERATORS or op.op == "convert") and not op.result.type.is_float
        args = [known for arg in op.args if is_followed and (known := self.of(arg)) is not None]
        result = evaluate(op.op, args, op.result.type) if len(args) == len(op.args) else None
        self._values[self._facts.definitions.canonical(op.result)] = result

    def join(self, target: Value, sources: Sequence[tuple[int, Lanes | None]]) -> None:
        """Each source has the threads that may bring it."""
        joined, covered = sources[0][1] if sources else None, 0
        for threads, known in sources:
            flags = self._facts.threads.flags
            if joined is None or known is None or (joined != known)[flags(threads & covered)].any():
                joined = None
                break
            joined, covered = np.where(flags(threads), known, joined), covered | threads
        self._values[target] = joined

    def forget(self, values: Iterable[Value]) -> None:
        self._values.update(dict.fromkeys(values))

    def begin_iteration(self, loop: n.Loop | n.For, iteration: int) -> tuple[int, int]:
        """Gives the threads whose range may have this iteration, and those whose range may not."""
        threads = self._facts.threads
        if isinstance(loop, n.Loop):
            return threads.everyone, 0
        start, stop, step = map(self.of, (loop.start, loop.stop, loop.step))
        if start is None or step is None or np.abs(np.append(start, step).astype(float)).max() >= _LARGEST_COUNTER:
            self.forget([loop.index])
            return threads.everyone, threads.everyone
        index = self._values[loop.index] = start + iteration * step
        if stop is None:
            bounds = self._facts.linear.exact_fact(loop.stop, loop)
            return threads.where(np.where(step > 0, index < bounds.top, index > bounds.low)), threads.everyone
        staying = threads.where(np.where(step > 0, index < stop, (step < 0) & (index > stop)))
        return staying, threads.everyone & ~staying


class Guards:
    def __init__(self, facts: Uniformity, known: KnownValues) -> None:
        self._facts, self._linear, self._known = facts, facts.linear, known

    def left(self, cause: AbsentSource, threads: int, assumed: Iterable[tuple[Operand, bool]]) -> int:
        """Those of `threads` in which `cause` may still hold, though the conditions in `assumed` do."""
        if cause.origin or not threads or not assumed:
            return threads
        assert cause.shuffle.lane is not None
        given = cause.read.given
        zero = ZERO if given is None else self._linear.of(cause.shuffle.lane).plus(ONE, -given)
        lanes, bounds = cause.read.sources % cause.members.width, self._bounds(assumed)
        cleared = self._follows(cause.need.form, cause.need.offsets, bounds, zero)
        for size in {term for bound in bounds for term in bound.terms if self._is_size(term, cause.members)}:
            if self.has_no_gaps(cause.members, cause.shuffle):
                cleared = cleared | self._follows(Linear({size: -1}, 1), lanes, bounds, zero)
        for condition, truth in assumed:
            for value, holds in self._facts.definitions.implied(condition, truth):
                test = bit_test(value, holds, self._facts)
                if test and test.is_set and cause.members.has_all_of(test.mask):
                    cleared = cleared | self._equals(test.position, lanes, zero)
        return threads & ~self._facts.threads.where(cleared)

    def has_no_gaps(self, members: Members, at: n.Collective) -> bool:
        """Whether the members are always the first few lanes."""
        point = self._facts.point(at)
        below = exact_read("shuffle_up", np.array([1]), members.width, self._facts.threads.flags(point.threads))
        bounds = self._bounds(point.assumed or ())
        needs = members.needs(below)
        return all(self._follows(need.form, need.offsets, bounds, ZERO)[need.readers].all() for need in needs)

    def _bounds(self, assumed: Iterable[tuple[Operand, bool]]) -> list[Linear]:
        """Forms that are at most zero."""
        tests = (test for condition, truth in assumed for test in self._linear.comparisons(condition, truth))
        bounds = [self._linear.excess(*bound) for test in tests for bound in test.upper_bounds()]
        return [ZERO, *bounds, *(weaker for bound in bounds for weaker in self._without_extremes(bound))]

    def _without_extremes(self, bound: Linear) -> Iterator[Linear]:
        """What is below a `min` is below both of its arguments, as in `lane + k < min(32, n - first)`."""
        for term, factor in bound.terms.items():
            op, args = self._facts.definitions.prim(term)
            if op == ("min" if factor < 0 else "max"):
                rest = bound.plus(Linear({term: factor}), -1)
                yield from (rest.plus(self._linear.of(arg), factor) for arg in args)

    def _is_size(self, term: Value, members: Members) -> bool:
        op, args = self._facts.definitions.prim(term)
        return op == "popc" and same_mask(args[0], members.group.members, self._facts)

    def _equals(self, operand: Operand, lanes: Lanes, zero: Linear) -> NDArray[np.bool_]:
        form = self._linear.of(operand)
        return self._follows(form, -lanes, [ZERO], zero) & self._follows(ZERO.plus(form, -1), lanes, [ZERO], zero)

    def _follows(self, form: Linear, offsets: Lanes | int, bounds: Sequence[Linear], zero: Linear) -> NDArray[np.bool_]:
        """The threads in which `form + offsets <= 0`, given that each of `bounds` is at most `zero`, which is 0."""
        found = np.zeros(self._facts.threads.count, np.bool_)
        for bound in bounds:
            for factor in (0, 1, -1) if zero.terms else (0,):
                found |= self._highest(form.plus(bound, -1).plus(zero, factor)) + offsets <= 0
        return found

    def _highest(self, form: Linear) -> Lanes:
        """In each thread, as Python integers, which cannot overflow."""
        total = np.full(self._facts.threads.count, form.constant, object)
        for term, factor in form.terms.items():
            if (partner := self._partner(term)) is not None:
                form = form.plus(Linear({term: factor}), -1).plus(partner[0]._replace(constant=0), factor)
                total += (partner[1].astype(object) + partner[0].constant) * factor
        for term, factor in form.terms.items():
            if (known := self._known.of(term)) is not None:
                total += known.astype(object) * factor
            else:
                fact = self._facts.arithmetic.unwrapped(self._facts.fact(term), term.type)
                total += max(factor * fact.low, factor * fact.top)
        return total

    def _partner(self, term: Value) -> tuple[Linear, Lanes] | None:
        """`term` as a form plus a number in each thread, if it is `i ^ bits` and those bits of `i` are known."""
        op, args = self._facts.definitions.prim(term)
        arithmetic = self._facts.arithmetic
        for index, flipped in (args, args[::-1]) if op == "xor" and self._known.of(term) is None else ():
            if (bits := self._known.of(flipped)) is not None and bits.min() >= 0 and bits.max() < _MAX_LANES:
                unit = 1 << int(bits.max()).bit_length()
                _, remainder, factor = arithmetic.split(self._facts.fact(index), unit)
                if factor == unit:
                    low = arithmetic.values(remainder, i64)
                    return self._linear.of(index), (low ^ bits.astype(np.int64)) - low
        return None
