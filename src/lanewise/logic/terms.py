"""Integer terms for proofs: polynomials over atoms, in unbounded arithmetic.

An atom is whatever a polynomial cannot express: a symbol, an unknown function's result, a quotient, a remainder, a
value wrapped into a machine type, or a choice. Atoms are interned, so they compare by identity, and a term compares by
content. Every term knows its `bounds`, a range that holds its value whatever the symbols are; its `leaves`, the symbols
and functions that it depends on; and whether any of those is inexact.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Literal, Protocol, TypeAlias
from weakref import WeakValueDictionary

from lanewise.logic import ranges
from lanewise.logic.ranges import Range

MAX_DEGREE = 6
"""The highest degree of a product that is multiplied out. The number of its lemmas grows exponentially with that."""


class Inexactness(enum.IntEnum):
    """How far a term is from an exact function of the launch. A term takes the highest level among its parts.

    A proof may use any term. An error needs a witness that is sure to happen, so it may use only exact ones.
    """

    NONE = 0
    DATA = 1
    """It depends on the caller's data, which may never take the value that a model gives it."""
    APPROXIMATE = 2
    """It stands for something that is not modelled, so a model's value may be one that cannot occur at all."""


Leaves: TypeAlias = frozenset["Atom | Function"]


class Node(Protocol):
    """A term or a formula."""

    @property
    def inexactness(self) -> Inexactness: ...
    @property
    def leaves(self) -> Leaves: ...
    @property
    def depth(self) -> int: ...
    @property
    def has_products(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Function:
    """An uninterpreted function, such as an array's contents: equal arguments give equal results, within `bounds`."""

    name: Hashable
    """Tells a message what this stands for. The solver does not read it."""
    bounds: Range
    inexactness: Inexactness
    bound: Term | None = None
    """For a load from an array of indices, whose last argument is the load's guard.

    A result other than 0 implies that the guard is 1, and is below this bound.
    """


AtomKind: TypeAlias = Literal["symbol", "apply", "quotient", "remainder", "wrapped", "choice"]
_serials = itertools.count()
_by_serial = attrgetter("serial")


class Atom:
    """A factor of a monomial. `args` depends on `kind`:

    - `symbol`: none. It is any value in `bounds`.
    - `apply`: the arguments of `function`.
    - `quotient`, `remainder`: the dividend and the divisor. They are Python's `//` and `%`, but 0 for a divisor of 0.
    - `wrapped`: one term, which is wrapped around into `bounds` as a machine integer is on overflow.
    - `choice`: its value where the condition holds, and its value where it does not.
    """

    __slots__ = (
        "__weakref__",
        "args",
        "bounds",
        "depth",
        "has_products",
        "head",
        "inexactness",
        "kind",
        "leaves",
        "serial",
    )

    def __init__(self, kind: AtomKind, head: Hashable, args: tuple[Term, ...], bounds: Range, parts: Iterable[Node]):
        self.kind, self.head, self.args, self.bounds = kind, head, args, bounds
        """`head` is a symbol's name, an application's `Function`, or a choice's condition."""
        self.serial = next(_serials)
        nodes = [*args, *parts]
        self.inexactness: Inexactness = max((node.inexactness for node in nodes), default=Inexactness.NONE)
        self.leaves: Leaves = frozenset().union(*(node.leaves for node in nodes))
        self.depth: int = 1 + max((node.depth for node in nodes), default=0)
        self.has_products: bool = kind != "apply" and any(node.has_products for node in nodes)
        if kind in ("quotient", "remainder") and args[1].atoms:
            # Its definition multiplies the quotient by the divisor.
            self.has_products = True

    @property
    def function(self) -> Function:
        assert isinstance(self.head, Function)
        return self.head

    def __repr__(self) -> str:
        return str(self.head) if self.kind == "symbol" else f"{self.kind}{self.serial}{list(self.args)}"


Monomial: TypeAlias = tuple[Atom, ...]
_interned: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()


def atom_term(kind: AtomKind, head: Hashable, args: tuple[Term, ...], bounds: Range, *parts: Node) -> Term:
    """The interned atom as a term, or a constant if `bounds` has one value. It depends on `parts` as well as `args`."""
    if bounds[0] == bounds[1]:
        return number(bounds[0])
    key = (kind, head, args, bounds)
    if (atom := _interned.get(key)) is None:
        atom = Atom(kind, head, args, bounds, parts)
        if isinstance(head, Function):
            atom.inexactness = max(atom.inexactness, head.inexactness)
            atom.leaves = atom.leaves.union([head], head.bound.leaves if head.bound else ())
        _interned[key] = atom
    return Term({(atom,): 1})


def product(left: Monomial, right: Monomial) -> Monomial:
    return tuple(sorted(left + right, key=_by_serial)) if left and right else left or right


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial / factors`, if that is a monomial."""
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _graded_order(monomial: Monomial) -> tuple[int, list[int]]:
    """An order of monomials that multiplication keeps, so that long division ends."""
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def bounds_of(monomial: Monomial) -> Range:
    bounds = monomial[0].bounds if monomial else (1, 1)
    for atom in monomial[1:]:
        bounds = ranges.mul(bounds, atom.bounds)
    return bounds


class Term:
    """`items` maps monomials to nonzero coefficients, and is never changed. The constant's monomial is empty."""

    def __init__(self, items: dict[Monomial, int]) -> None:
        self.items = items

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.items.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Term) and self.items == other.items)

    def __repr__(self) -> str:
        shown = ("*".join(map(repr, (factor, *monomial))) for monomial, factor in self.items.items())
        return " + ".join(shown) or "0"

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple({atom: None for monomial in self.items for atom in monomial})

    @cached_property
    def bounds(self) -> Range:
        low = high = 0
        for monomial, factor in self.items.items():
            least, most = bounds_of(monomial)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return low, high

    @cached_property
    def inexactness(self) -> Inexactness:
        return max((atom.inexactness for atom in self.atoms), default=Inexactness.NONE)

    @cached_property
    def leaves(self) -> Leaves:
        return frozenset().union(*(atom.leaves for atom in self.atoms))

    @cached_property
    def depth(self) -> int:
        return max((atom.depth for atom in self.atoms), default=0)

    @cached_property
    def has_products(self) -> bool:
        return self.degree > 1 or any(atom.has_products for atom in self.atoms)

    @property
    def degree(self) -> int:
        return max(map(len, self.items), default=0)

    @property
    def offset(self) -> int:
        """The constant part."""
        return self.items.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if the term has no atoms."""
        return self.offset if len(self.items) == (() in self.items) else None

    @property
    def atom(self) -> Atom:
        """The only atom of a term that has just one."""
        (atom,) = self.atoms
        return atom

    def plus(self, other: Term | int, times: int) -> Term:
        items = dict(self.items)
        for monomial, factor in other.items.items() if isinstance(other, Term) else [((), other)]:
            if total := items.get(monomial, 0) + factor * times:
                items[monomial] = total
            else:
                items.pop(monomial, None)
        return Term(items)

    def __add__(self, other: Term | int) -> Term:
        return self.plus(other, 1)

    def __sub__(self, other: Term | int) -> Term:
        return self.plus(other, -1)

    def __neg__(self) -> Term:
        return self * -1

    def __mul__(self, other: Term | int) -> Term:
        if isinstance(other, int):
            return Term({monomial: factor * other for monomial, factor in self.items.items()} if other else {})
        items: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.items.items(), other.items.items()):
            monomial = product(left, right)
            items[monomial] = items.get(monomial, 0) + a * b
        return Term({monomial: factor for monomial, factor in items.items() if factor})

    def __floordiv__(self, other: Term | int) -> Term:
        return _divmod(self, number(other) if isinstance(other, int) else other)[0]

    def __mod__(self, other: Term | int) -> Term:
        return _divmod(self, number(other) if isinstance(other, int) else other)[1]

    def factored(self, atom: Atom) -> tuple[Term, Term]:
        """`(a, b)` such that this is `a * atom + b`, and no monomial of `b` has `atom`."""
        slope, rest = {}, {}
        for monomial, factor in self.items.items():
            if atom in monomial:
                at = monomial.index(atom)
                slope[monomial[:at] + monomial[at + 1 :]] = factor
            else:
                rest[monomial] = factor
        return Term(slope), Term(rest)

    def divided(self, divisor: Term) -> tuple[Term, Term]:
        """Long division of polynomials: `(a, b)` such that this is `a * divisor + b`. The divisor is not `ZERO`."""
        leading = max(divisor.items, key=_graded_order)
        quotient, rest, left = {}, {}, self
        while left.items:
            monomial = max(left.items, key=_graded_order)
            factor, others = left.items[monomial], _without(monomial, leading)
            if others is None or factor % divisor.items[leading]:
                rest[monomial] = factor
                left -= Term({monomial: factor})
            else:
                quotient[others] = factor // divisor.items[leading]
                left -= Term({others: quotient[others]}) * divisor
        return Term(quotient), Term(rest)

    def scaled_down(self, divisor: int) -> Term:
        """Divides each coefficient, rounding down."""
        return Term({monomial: part for monomial, factor in self.items.items() if (part := factor // divisor)})

    @property
    def common_factor(self) -> int:
        """The greatest common divisor of the coefficients, leaving out the constant."""
        return math.gcd(*(factor for monomial, factor in self.items.items() if monomial))


def number(value: int) -> Term:
    return Term({(): value} if value else {})


ZERO, ONE = number(0), number(1)


def term_of(atom: Atom) -> Term:
    return Term({(atom,): 1})


def symbol(name: Hashable, bounds: Range, inexactness: Inexactness = Inexactness.NONE) -> Term:
    """A new unknown, distinct from all others. `name` only tells a message what it stands for."""
    if bounds[0] == bounds[1]:
        return number(bounds[0])
    atom = Atom("symbol", name, (), bounds, ())
    atom.inexactness, atom.leaves = inexactness, frozenset([atom])
    return term_of(atom)


def apply(function: Function, args: Iterable[Term]) -> Term:
    return atom_term("apply", function, tuple(args), function.bounds)


def wrapped(term: Term, bounds: Range) -> Term:
    """`term` wrapped around into the integer type whose values are `bounds`."""
    length = bounds[1] - bounds[0] + 1
    if ranges.within(term.bounds, bounds):
        return term
    # An inner wrap to a type that is at least as wide makes no difference, as the arithmetic is modular.
    for atom in term.atoms:
        if atom.kind == "wrapped" and (atom.bounds[1] - atom.bounds[0] + 1) % length == 0:
            slope, rest = term.factored(atom)
            if slope.degree + atom.args[0].degree <= MAX_DEGREE:
                term = slope * atom.args[0] + rest
    wraps = ranges.floordiv(ranges.sub(term.bounds, (bounds[0], bounds[0])), (length, length))
    return term - wraps[0] * length if wraps[0] == wraps[1] else atom_term("wrapped", None, (term,), bounds)


def _divmod(dividend: Term, divisor: Term) -> tuple[Term, Term]:
    """The quotient and the remainder. Multiples of a constant divisor move out, so that they stay linear."""
    size = divisor.constant
    if size == 0 or not dividend.items:
        return ZERO, ZERO
    if size is None:
        return _divmod_atoms(dividend, divisor)
    if size < 0:
        quotient, remainder = _divmod(-dividend, -divisor)
        return quotient, -remainder
    whole = Term({m: factor for m, factor in dividend.items.items() if not m or factor % size == 0}).scaled_down(size)
    rest = dividend.plus(whole, -size)
    if (low := rest.bounds[0] // size) == rest.bounds[1] // size:
        return whole + low, rest - low * size
    common = math.gcd(size, rest.common_factor)
    quotient, remainder = _divmod_atoms(rest.scaled_down(common), number(size // common))
    return whole + quotient, remainder * common + rest.offset % common


def _divmod_atoms(dividend: Term, divisor: Term) -> tuple[Term, Term]:
    args = dividend, divisor
    return (
        atom_term("quotient", None, args, ranges.floordiv(dividend.bounds, divisor.bounds)),
        atom_term("remainder", None, args, ranges.mod(dividend.bounds, divisor.bounds)),
    )
