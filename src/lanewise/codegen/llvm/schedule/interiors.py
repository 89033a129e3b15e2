"""Index-set splitting: finds the stretch of a row in which the tests for its borders all have a known outcome.

A filter asks whether `0 <= x + k < width`, or clamps, reflects or wraps that index. Only a few threads at each end of a
row get an answer of their own. For the interior between them, a copy of the code has no such tests, and its indices are
contiguous. Which outcome is the usual one is a guess. A wrong guess makes the interior short, and changes no result.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import boolean
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value
from lanewise.ir.walk import walk
from lanewise.lower.simplify import simplify

_MAX_BORDER = 32
"""A constant beyond this is taken for the length of a row, and not for the width of its first border."""
_MAX_BOUNDS, _MAX_BITS = 12, 58


class Bound(NamedTuple):
    """Says that `form` is not negative. It grows by `slope` from each thread of a row to the next."""

    form: Affine
    slope: int


class Borders:
    """Collects outcomes for some operations, and the bounds within which they hold."""

    def __init__(self, structure: KernelStructure, columns: Collection[Operand], fixed: Container[Operand]) -> None:
        """`columns` grow by one from thread to thread, and `fixed` values are the same in all."""
        self.structure, self.columns, self.fixed = structure, columns, fixed
        self.affine = AffineAnalysis(op for op in structure.ops if not (type(op) is n.Prim and op.result in columns))
        self.outcomes: dict[Operand, Operand | n.Prim] = {}
        """What replaces each value: another one, or a cheaper operation."""
        self._forms: dict[Operand, Affine] = {}
        self._offsets: dict[Bound, int] = {}
        kernel = structure.kernel
        places = (op.place for op in structure.ops if isinstance(op, n.Load | n.Store | n.Atomic))
        extents = {
            extent
            for place in places
            for index, extent in zip(place.indices, place.shape, strict=True)
            if structure.affine.depends_on(index, columns)
        }
        names = {atom for extent in extents for monomial, _ in extent.terms for atom in monomial}
        # A size that is no array's extent may be any length, as a scalar may. An array function's sizes are all such.
        others = {name for array in kernel.arrays for extent in array.shape for name in extent.names} - names
        self._lengths = {*kernel.scalars, *(size for name, size in kernel.sizes.items() if name not in others)}

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return tuple(Bound(form + offset, slope) for (form, slope), offset in self._offsets.items())

    def assume(self, condition: Operand, *, only_ends: bool) -> None:
        """Takes the comparisons that `condition` needs for true. With `only_ends`, it skips those that start a row."""
        match op := self.affine.definitions.get(condition):
            case n.Prim(op="and", args=args):
                for arg in args:
                    self.assume(arg, only_ends=only_ends)
            case n.Prim(op="lt" | "le" | "in_range") if _compares_indices(op):
                forms = list(self._if_true(op))
                if not (only_ends and any(self._slope(form) > 0 for form in forms)) and self._require(*forms):
                    self.outcomes[condition] = TRUE

    def guess(self, region: n.Region) -> None:
        for op in walk(region):
            if not isinstance(op, n.Prim) or op.result in self.columns or op.result in self.outcomes:
                continue
            if (outcome := self._outcome(op)) is not None:
                self.outcomes[op.result] = outcome
                if not isinstance(outcome, n.Prim) and outcome.type.is_integer:
                    self._forms[op.result] = self._form(outcome)

    def applied(self, region: n.Region) -> n.Region:
        """A simplified copy of `region`, for the threads within the bounds."""
        replaced: dict[Value, Operand] = {}

        def change(op: n.Op) -> Replacement | None:
            if not isinstance(op, n.Prim) or (outcome := self.outcomes.get(op.result)) is None:
                return None
            if isinstance(outcome, n.Prim):
                return [replace(outcome, args=op.args[: len(outcome.args)])], [op.result]
            replaced[op.result] = replaced.get(outcome, outcome) if isinstance(outcome, Value) else outcome
            return [], [replaced[op.result]]

        kernel = replace(self.structure.kernel, body=rewrite(region, change))
        return simplify(kernel, tune_loops=True).body

    def _outcome(self, op: n.Prim) -> Operand | n.Prim | None:
        if op.result.type is boolean and op.op in ("and", "or", "not"):
            known = Builder(op.span).prim(op.op, *map(self._truth, op.args))
            return known if isinstance(known, Constant) else None
        if op.op == "select" and isinstance(condition := self._truth(op.args[0]), Constant):
            return op.args[1 if condition.value else 2]
        if not _compares_indices(op):
            return None
        a, b = op.args[0], op.args[-1]
        match op.op:
            case "in_range":
                return TRUE if self._require(*self._if_true(op)) else None
            case "lt" | "le" | "eq" | "ne":
                is_less = self._is_usually_less(a, b)
                gap = self._form(b) - self._form(a) if is_less else self._form(a) - self._form(b)
                if self._require(gap if op.op == ("le" if is_less else "lt") else gap - 1):
                    return TRUE if op.op == "ne" or (is_less and op.op != "eq") else FALSE
            case "min" | "max":
                low, high = (a, b) if self._is_usually_less(a, b) else (b, a)
                if self._require(self._form(high) - self._form(low)):
                    return low if op.op == "min" else high
            case "abs" if self._slope(self._form(a)) > 0 and self._require(self._form(a)):
                return a
            case "mod" if not isinstance(b, Constant) or b.value > _MAX_BORDER:
                return self._unwrapped(op)
        return None

    def _unwrapped(self, op: n.Prim) -> Operand | n.Prim | None:
        """The usual value of `(x + k) % n`, or of `(x + k + n) % n`."""
        dividend, divisor = map(self._form, op.args)
        is_raised = all(dividend.terms.get(term) == factor for term, factor in divisor.terms.items() if term)
        is_raised &= divisor.constant is None or 2 * dividend.offset > divisor.constant
        form = dividend - divisor if is_raised else dividend
        if self._slope(divisor) or abs(self._slope(form)) != 1 or not self._require(form, divisor - form - 1):
            return None
        self._forms[op.result] = form
        return replace(op, op="sub", exact=True) if is_raised else op.args[0]

    def _truth(self, condition: Operand) -> Operand:
        outcome = self.outcomes.get(condition)
        return outcome if isinstance(outcome, Constant) else condition

    def _if_true(self, op: n.Prim) -> Iterator[Affine]:
        a, b = map(self._form, op.args)
        if op.op == "in_range":
            yield a
        yield b - a if op.op == "le" else b - a - 1

    def _is_usually_less(self, a: Operand, b: Operand) -> bool:
        gap = self._form(a) - self._form(b)
        is_rising = self._slope(gap) > 0
        moving, still = (a, b) if self._slope(self._form(a)) else (b, a)
        if isinstance(still, Constant) and abs(still.value) <= _MAX_BORDER:
            return moving is b
        # The outcome changes at the column that equals these terms.
        terms = (gap * (-1 if is_rising else 1)).terms
        is_far = terms.get((), 0) > _MAX_BORDER or any(
            factor > 0 and not self._lengths.isdisjoint(term) for term, factor in terms.items()
        )
        return is_far == is_rising

    def _form(self, operand: Operand) -> Affine:
        form = self.affine.of(operand)
        for term, factor in list(form.terms.items()):
            if len(term) == 1 and term[0] in self._forms:
                form += (self._forms[term[0]] - Affine.of(term[0])) * factor
        return form

    def _slope(self, form: Affine) -> int:
        return sum(factor for term, factor in form.terms.items() if len(term) == 1 and term[0] in self.columns)

    def _require(self, *forms: Affine) -> bool:
        """Adds bounds which imply that none of `forms` is negative, if that can be done."""
        bounds = [bound for form in forms if (bound := self._bound(form))]
        keys = [Bound(form - form.offset, slope) for form, slope in bounds]
        if len(bounds) < len(forms) or len({*self._offsets, *keys}) > _MAX_BOUNDS:
            return False
        for key, (form, _) in zip(keys, bounds, strict=True):
            self._offsets[key] = min(form.offset, self._offsets.get(key, form.offset))
        return True

    def _bound(self, form: Affine) -> Bound | None:
        """A loop's index is replaced by the end of its range at which `form` is least."""
        if not self._slope(form):
            return None
        for term, factor in list(form.terms.items()):
            loop = self.structure.counted_by.get(term[0]) if len(term) == 1 and term[0] not in self.columns else None
            if loop and term[0] not in self.fixed and self.affine.is_positive(loop.step):
                end = self._form(loop.start) if factor > 0 else self._form(loop.stop) - 1
                form += (end - Affine.of(term[0])) * factor
        for term, factor in form.terms.items():
            is_known = all(atom in self.fixed or (len(term) == 1 and atom in self.columns) for atom in term)
            if not is_known or factor.bit_length() + sum(map(self._bits, term)) > _MAX_BITS:
                return None
        return Bound(form, slope) if (slope := self._slope(form)) else None

    def _bits(self, atom: Value) -> int:
        kernel = self.structure.kernel
        return 32 if kernel.layout.small and atom in kernel.sizes.values() else atom.type.bits


def _compares_indices(op: n.Prim) -> bool:
    return all(arg.type.is_integer and arg.type.bits >= 32 for arg in op.args)
