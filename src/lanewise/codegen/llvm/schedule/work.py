"""Estimates a warp's work as a polynomial in the kernel's arguments, from which a launch chooses how many workers."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from lanewise.codegen.llvm.structure import trip_count
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import regions_of

Term: TypeAlias = tuple[float, tuple[int, ...]]
"""A coefficient, and the positions of its factors among the sizes and then the scalars."""
_MAX_DEGREE = 6
_MAX_COEFFICIENT = 2.0**60


def work_terms(kernel: Kernel, warps: int) -> tuple[Term, ...]:
    """Terms whose sum is about the number of vector operations that `warps` warps perform.

    A repeated launch keeps its workers when its scalars change, so those only ever add to the estimate.
    """
    sizes = list(kernel.sizes.values())
    with_scalars = _terms(kernel, warps, [*sizes, *kernel.scalars]) if kernel.scalars else ()
    return *_terms(kernel, warps, sizes), *(term for term in with_scalars if max(term[1], default=-1) >= len(sizes))


def _terms(kernel: Kernel, warps: int, known: list[Value]) -> tuple[Term, ...]:
    products: dict[Operand, Term] = {value: (1, (at,)) for at, value in enumerate(known) if value.type.is_integer}
    """The values that are close to one term."""
    totals: defaultdict[tuple[int, ...], float] = defaultdict(float)

    def note(op: n.Prim) -> None:
        match op.op, [products.get(arg, arg) for arg in op.args]:
            case ("convert", [tuple() as term]) | ("add" | "sub", [tuple() as term, Constant()]):
                products[op.result] = term
            case "mul", [tuple() as left, tuple() as right]:
                products[op.result] = _product(left, right)
            case "mul", [tuple() as term, Constant(value=by)] | [Constant(value=by), tuple() as term] if by > 0:
                products[op.result] = _product(term, (by, ()))
            case "floordiv" | "shr", [tuple() as term, Constant(value=int(by))] if 0 < by and (
                op.op != "shr" or by < 64
            ):
                products[op.result] = _product(term, (1 / (by if op.op == "floordiv" else 1 << by), ()))

    def iterations(op: n.Op) -> Term:
        if isinstance(op, n.For) and op.stop in products and isinstance(op.step, Constant) and op.step.value > 0:
            return _product(products[op.stop], (1 / op.step.value, ()))
        return trip_count(op), ()

    def visit(region: n.Region, times: Term) -> None:
        totals[times[1]] += times[0] * (len(region.ops) + 1)
        for op in region.ops:
            if isinstance(op, n.Prim) and op.result.type.is_integer:
                note(op)
            for inner in regions_of(op):
                visit(inner, _product(times, iterations(op)))

    visit(kernel.body, (warps, ()))
    return tuple((coefficient, sizes) for sizes, coefficient in totals.items())


def _product(a: Term, b: Term) -> Term:
    return min(a[0] * b[0], _MAX_COEFFICIENT), tuple(sorted(a[1] + b[1]))[:_MAX_DEGREE]
