"""Normalised integer polynomials over named sizes, with floor division, minima and maxima.

`==` is structural. Normalising makes it agree with arithmetic for `+ - *`, and for the usual uses of `//` and `%`;
two polynomials that differ may still be equal in value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias, TypeVar

from lanewise.diagnostics.stored import StoredRecord


@dataclass(frozen=True)
class Quotient(StoredRecord):
    """`numerator // denominator`, rounding down. It is 0 if the denominator is 0."""

    numerator: Poly
    denominator: Poly

    def __str__(self) -> str:
        return f"({self.numerator.grouped()} // {self.denominator.grouped()})"


@dataclass(frozen=True)
class Extreme(StoredRecord):
    """`min(left, right)` or `max(left, right)`."""

    op: Literal["min", "max"]
    left: Poly
    right: Poly

    def __str__(self) -> str:
        return f"{self.op}({self.left}, {self.right})"


Atom: TypeAlias = str | Quotient | Extreme
Monomial: TypeAlias = tuple[Atom, ...]
Number = TypeVar("Number")


@dataclass(frozen=True)
class Poly(StoredRecord):
    terms: tuple[tuple[Monomial, int], ...]
    """Sorted, with no zero coefficient. The constant term has the empty monomial and comes last."""

    @staticmethod
    def of(value: Poly | Atom | int) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return Poly((((), value),) if value else ())
        return Poly((((value,), 1),))

    @staticmethod
    def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        summed: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0) + coefficient
        kept = (term for term in summed.items() if term[1])
        return Poly(tuple(sorted(kept, key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))))

    @property
    def constant(self) -> int | None:
        """The value, if it depends on no size."""
        if not self.terms:
            return 0
        monomial, coefficient = self.terms[0]
        return None if monomial else coefficient

    @property
    def name(self) -> str | None:
        """The size's name, if this is one size and nothing else."""
        match self.terms:
            case (((str(name),), 1),):
                return name
        return None

    @property
    def names(self) -> frozenset[str]:
        found: set[str] = set()
        for monomial, _ in self.terms:
            for atom in monomial:
                if isinstance(atom, Quotient):
                    found |= atom.numerator.names | atom.denominator.names
                else:
                    found |= {atom} if isinstance(atom, str) else atom.left.names | atom.right.names
        return frozenset(found)

    def __add__(self, other: Poly | int) -> Poly:
        return Poly.from_terms(self.terms + Poly.of(other).terms)

    def __neg__(self) -> Poly:
        return Poly(tuple((monomial, -coefficient) for monomial, coefficient in self.terms))

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly.from_terms(
            (tuple(sorted(left + right, key=str)), a * b) for left, a in self.terms for right, b in Poly.of(other).terms
        )

    def __floordiv__(self, other: Poly | int) -> Poly:
        denominator = Poly.of(other)
        divisor = denominator.constant
        if divisor == 0 or not self.terms:
            return Poly.of(0)
        if divisor is None:
            return Poly.of(Quotient(self, denominator))
        if divisor < 0:
            return -self // -divisor
        # Multiples of the divisor move out of the quotient: `(4 * n + m + 7) // 2` is `2 * n + 3 + (m + 1) // 2`.
        whole = Poly.from_terms(term for term in self.terms if term[1] % divisor == 0)
        rest = self - whole
        carry = dict(rest.terms).get((), 0) // divisor
        rest -= carry * divisor
        exact = whole._scaled_down(divisor) + carry
        if rest.constant is not None:
            return exact
        common = math.gcd(divisor, *(coefficient for monomial, coefficient in rest.terms if monomial))
        return exact + Poly.of(Quotient(rest._scaled_down(common), Poly.of(divisor // common)))

    def __mod__(self, other: Poly | int) -> Poly:
        """`a - a // b * b`, so it is `a` if `b` is 0."""
        return self - self // other * other

    def cdiv(self, other: Poly | int) -> Poly:
        return (self + other - 1) // other

    def minimum(self, other: Poly) -> Poly:
        return self._extreme("min", other)

    def maximum(self, other: Poly) -> Poly:
        return self._extreme("max", other)

    def _extreme(self, op: Literal["min", "max"], other: Poly) -> Poly:
        if (excess := (self - other).constant) is not None:
            return self if (excess < 0) == (op == "min") else other
        return Poly.of(Extreme(op, *sorted((self, other), key=lambda side: (side.constant is not None, str(side)))))

    def _scaled_down(self, divisor: int) -> Poly:
        return Poly.from_terms((monomial, coefficient // divisor) for monomial, coefficient in self.terms)

    def interpreted(
        self,
        number: Callable[[int], Number],
        size: Callable[[str], Number],
        minimum: Callable[[Number, Number], Number],
        maximum: Callable[[Number, Number], Number],
        add: Callable[[Number, Number], Number] = operator.add,
        mul: Callable[[Number, Number], Number] = operator.mul,
        floordiv: Callable[[Number, Number], Number] = operator.floordiv,
    ) -> Number:
        """The value in another arithmetic, such as that of ranges."""

        def of(part: Poly | Atom) -> Number:
            if isinstance(part, Poly):
                products = (reduce(mul, map(of, monomial), number(factor)) for monomial, factor in part.terms)
                return reduce(add, products, number(0))
            if isinstance(part, Extreme):
                return (minimum if part.op == "min" else maximum)(of(part.left), of(part.right))
            return size(part) if isinstance(part, str) else floordiv(of(part.numerator), of(part.denominator))

        return of(self)

    def substitute(self, sizes: Mapping[str, Poly | int]) -> Poly:
        return self.interpreted(Poly.of, lambda name: Poly.of(sizes.get(name, name)), Poly.minimum, Poly.maximum)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        total = 0
        for monomial, product in self.terms:
            for atom in monomial:
                if isinstance(atom, str):
                    product *= sizes[atom]
                elif isinstance(atom, Extreme):
                    product *= (min if atom.op == "min" else max)(atom.left.evaluate(sizes), atom.right.evaluate(sizes))
                else:
                    divisor = atom.denominator.evaluate(sizes)
                    product *= atom.numerator.evaluate(sizes) // divisor if divisor else 0
            total += product
        return total

    def linear_in(self, name: str) -> tuple[Poly, Poly] | None:
        """`(a, b)` such that this is `a * name + b` and neither depends on `name`. Otherwise None."""
        slope, rest = [], []
        for monomial, coefficient in self.terms:
            if name in monomial:
                at = monomial.index(name)
                slope.append((monomial[:at] + monomial[at + 1 :], coefficient))
            else:
                rest.append((monomial, coefficient))
        a, b = Poly.from_terms(slope), Poly.from_terms(rest)
        return None if not slope or name in a.names | b.names else (a, b)

    def grouped(self) -> str:
        """As text, in parentheses unless it is a name or a number."""
        return str(self) if self.name or self.constant is not None else f"({self})"

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            product = " * ".join([*factors, *map(str, monomial)])
            sign = "-" if coefficient < 0 else "+"
            text += f" {sign} {product}" if text else sign.strip("+") + product
        match self.terms:
            case (((Quotient(),), 1),):
                return text[1:-1]
        return text or "0"


Relation: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]
RELATIONS: dict[Relation, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Constraint(StoredRecord):
    """One entry of `requires`. `a % b` is held as `a - b * (a // b)`; `text` is how the user wrote it."""

    left: Poly
    relation: Relation
    right: Poly
    text: str

    @property
    def names(self) -> frozenset[str]:
        return self.left.names | self.right.names

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return RELATIONS[self.relation](self.left.evaluate(sizes), self.right.evaluate(sizes))

    def substitute(self, sizes: Mapping[str, Poly | int]) -> Constraint:
        return Constraint(self.left.substitute(sizes), self.relation, self.right.substitute(sizes), self.text)

    def __str__(self) -> str:
        return self.text
