"""What the passes for a GPU do with affine forms: bound them, and turn them back into operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce

from lanewise.analysis.affine import Affine
from lanewise.ir.builder import Builder
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.types import Scalar
from lanewise.ir.values import Operand, Value, constant
from lanewise.logic import ranges
from lanewise.logic.ranges import Range


def range_of(form: Affine, of_atom: Callable[[Value], Range]) -> Range:
    products = (reduce(ranges.mul, map(of_atom, atoms), (factor, factor)) for atoms, factor in form.terms.items())
    return reduce(ranges.add, products, (0, 0))


def fits(form: Affine, scalar: Scalar, of_atom: Callable[[Value], Range]) -> bool:
    """If so, a value of this type that equals `form` modulo its size equals it outright."""
    return ranges.within(range_of(form, of_atom), full_range(scalar))


def emit(builder: Builder, form: Affine, scalar: Scalar, given: Mapping[Value, Operand] | None = None) -> Operand:
    """Computes `form` with wrapping, where `given` stands for some atoms. The constant term is added last."""
    total: Operand = constant(scalar, 0)
    for atoms, factor in (form - form.offset).terms.items():
        parts = [builder.convert((given or {}).get(atom, atom), scalar) for atom in atoms]
        total = builder.prim("add", total, builder.fold("mul", *parts, constant(scalar, factor)))
    return builder.prim("add", total, constant(scalar, form.offset))
