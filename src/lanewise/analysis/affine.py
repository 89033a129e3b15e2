"""Affine analysis: writes an integer as a sum of terms, so that different spellings of one index compare equal.

An *atom* is a value that is not taken apart: a thread, block or loop index, a size, a loaded value, a quotient. A term
is an integer times a product of atoms. Products are kept because the coefficient of an index is often a size: in
`r * n + j`, `r` has the coefficient `n`. So a flat index tells as much as `[r, j]` does.

Machine arithmetic wraps, so there are two readings. `of` takes apart only operations that are known not to wrap, and
its form equals the value. `of_index` takes apart all of them, and its form is right modulo the size of the type. That
is enough for indices that are in bounds: none is negative, so a small difference between two forms is the true one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand, Value

Monomial: TypeAlias = tuple[Value, ...]

_MAX_TERMS, _MAX_DEGREE, _MAX_COEFFICIENT = 16, 6, 1 << 64
"""A value with a larger form is an atom, which keeps the analysis linear in the size of the kernel."""
_MAX_SEARCH = 256


class Affine:
    """`terms` has the coefficient of each product of atoms, and none is 0. The empty product is the constant term."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        self.terms = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}

    @staticmethod
    def of(part: Affine | Value | int) -> Affine:
        if isinstance(part, Affine):
            return part
        return Affine([((part,), 1) if isinstance(part, Value) else ((), part)])

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if it has no atoms."""
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> list[Value]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def __add__(self, other: Affine | int) -> Affine:
        return Affine([*self.terms.items(), *Affine.of(other).terms.items()])

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, other: Affine | int) -> Affine:
        pairs = ((a, b) for a in self.terms.items() for b in Affine.of(other).terms.items())
        return Affine((tuple(sorted(a + b, key=id)), x * y) for (a, x), (b, y) in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        products = ([str(factor), *(atom.name or "_" for atom in monomial)] for monomial, factor in self.terms.items())
        return " + ".join(map("*".join, products)) or "0"


ZERO, ONE = Affine(), Affine.of(1)
Steps: TypeAlias = Mapping[Value, Affine | None]
"""How much some values grow, none of them a `Prim`'s result. A missing value stays the same, and None means unknown."""


class AffineAnalysis:
    def __init__(self, ops: Iterable[n.Op], exact: Container[Value] = ()) -> None:
        """`exact` holds the results that cannot wrap, besides those of the operations that are marked so."""
        self.definitions: dict[Operand, n.Prim] = {}
        self._coordinates: defaultdict[tuple[str, int], list[Value]] = defaultdict(list)
        for op in ops:
            if type(op) is n.Prim:
                self.definitions[op.result] = op
            elif type(op) is n.Coordinate:
                self._coordinates[op.kind, op.axis].append(op.result)
        self._exact = exact
        self._forms: dict[tuple[Operand, bool], Affine] = {}

    def of(self, operand: Operand) -> Affine:
        """A form that equals the integer `operand`."""
        return self._form(operand, False)

    def of_index(self, operand: Operand) -> Affine:
        """A form that equals the integer `operand` modulo the size of its type."""
        return self._form(operand, True)

    def coordinates(self, kind: str, axes: Iterable[int] = range(3)) -> list[Value]:
        return [value for axis in axes for value in self._coordinates[kind, axis]]

    def is_positive(self, operand: Operand) -> bool:
        """Whether `operand` is plainly above zero, as a grid's stride is."""
        form, extents = self.of(operand), self.coordinates("grid_dim")
        return min(form.terms.values(), default=0) > 0 and all(atom in extents for atom in form.atoms)

    def depends_on(self, operand: Operand, sources: Container[Operand]) -> bool:
        """Whether `operand` may be computed from any of `sources`, by `Prim`s alone."""
        pending, seen = [operand], {operand}
        while pending:
            if (value := pending.pop()) in sources or len(seen) > _MAX_SEARCH:
                return True
            args = self.definitions[value].args if value in self.definitions else ()
            pending += [arg for arg in args if arg not in seen]
            seen.update(args)
        return False

    def step(self, index: Operand, steps: Steps) -> Affine | None:
        """How much `index` grows when the values in `steps` do, if that is always the same. It is read as `of_index`.

        For `r * n + j`, that is `n` when `r` grows by one, and 1 when `j` does.
        """
        total, moving = ZERO, _Moving(steps)
        for monomial, coefficient in self.of_index(index).terms.items():
            if not (moved := [atom for atom in monomial if self.depends_on(atom, moving)]):
                continue
            if len(moved) > 1 or (growth := steps.get(moved[0])) is None:
                return None
            total += Affine([(tuple(atom for atom in monomial if atom is not moved[0]), coefficient)]) * growth
        return total

    def _form(self, operand: Operand, may_wrap: bool) -> Affine:
        # A chain of sums may be thousands long, so this does not recurse.
        pending = [(operand, may_wrap)]
        while pending:
            key = value, _ = pending[-1]
            parts = [] if key in self._forms else self._parts(*key)
            if missing := [part for part in parts if part not in self._forms]:
                pending += missing
            elif pending.pop() not in self._forms:
                self._forms[key] = self._combined(value, [self._forms[part] for part in parts])
        return self._forms[operand, may_wrap]

    def _parts(self, value: Operand, may_wrap: bool) -> list[tuple[Operand, bool]]:
        """The operands that `value` is taken apart into, each with whether it may be read modulo its type."""
        op = self.definitions.get(value)
        if op is None or op.op not in ("add", "sub", "mul", "neg", "shl", "convert"):
            return []
        source, result = op.args[0].type, value.type
        if not (source.is_integer and result.is_integer):
            return []
        widens = op.op == "convert" and result.lowest <= source.lowest and source.highest <= result.highest
        if not (may_wrap or widens or op.exact or value in self._exact):
            return []
        return [(arg, may_wrap and arg.type.bits >= result.bits) for arg in op.args]

    def _combined(self, value: Operand, parts: list[Affine]) -> Affine:
        if isinstance(value, Constant):
            return Affine.of(int(value.value))
        match parts and self.definitions[value].op, parts:
            case "convert", [only]:
                return only
            case "neg", [only]:
                return only * -1
            case "add", [a, b]:
                form = a + b
            case "sub", [a, b]:
                form = a - b
            case "mul", [a, b]:
                form = a * b
            case "shl", [a, b] if b.constant is not None and 0 <= b.constant < value.type.bits:
                form = a * (1 << b.constant)
            case _:
                return Affine.of(value)
        fits = all(len(atoms) <= _MAX_DEGREE and abs(factor) < _MAX_COEFFICIENT for atoms, factor in form.terms.items())
        return form if fits and len(form.terms) <= _MAX_TERMS else Affine.of(value)


class _Moving:
    """The values in `steps` that may change."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self._steps.get(value, ZERO) != ZERO
