"""Terms: additions to the adjoint of an array that have not been made yet.

A term is one operation. It is a `Write` that adds one number, or a `Scatter` or an `If` whose body ends in a term. So
it is a nest with a level for each map, loop and branch that lay between the array and a read of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import AnyOp, Code, Indices, edited, free_values
from lanewise.ir.arrays.derivatives.dead_code import without_dead_code
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.arrays.derivatives.simplify import Simplifier, is_light, is_view
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.types import fields_of
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value
from lanewise.ir.walk import regions_of, results_of, walk, walk_ops

Term: TypeAlias = a.Write | a.Scatter | n.If
TARGET = FALSE
"""Stands for the adjoint in a term's `Write`."""
_MAX_REPEATS = 4
"""How many times an element may be computed, to save storing it."""
_MAX_INLINED_OPS = 600
_MAX_REPEATED_PRIMS = 3


def point(code: Code, indices: Indices, value: Operand) -> Term:
    return a.Write(code.span, "add", TARGET, indices, fields_of(value.type)[0], value)


def over(code: Code, index: Value, length: Operand, ops: Iterable[AnyOp]) -> Term:
    return a.Scatter(code.span, (), length, (), index, (), code.yielding(ops))


def guarded(code: Code, condition: Operand, ops: Sequence[AnyOp]) -> Term:
    if condition == TRUE and len(ops) == 1:
        only: Term = ops[0]
        return only
    return n.If(code.span, (), condition, code.yielding(ops), code.yielding(()))


def everywhere(code: Code, shape: Sequence[Operand], element: Callable[[Indices], Operand]) -> Term:
    """A term that adds to each element."""

    def level(at: Indices) -> None:
        if len(at) == len(shape):
            return code.add(point(code, at, element(at)))
        return code.each(shape[len(at)], lambda i: level((*at, i)))

    with code.nested() as ops:
        level(())
    return guarded(code, TRUE, ops)


def levels_of(term: Term) -> list[Term]:
    """From the outermost to the `Write`."""
    return [term] if isinstance(term, a.Write) else [term, *levels_of(body_of(term)[-1])]


def body_of(level: AnyOp) -> Sequence[AnyOp]:
    return regions_of(level)[0].ops


def write_of(term: Term) -> a.Write:
    write = levels_of(term)[-1]
    assert isinstance(write, a.Write)
    return write


def loops_of(term: Term) -> list[a.Scatter]:
    return [level for level in levels_of(term) if isinstance(level, a.Scatter)]


def with_write(term: Term, change: Callable[[a.Write], Iterable[AnyOp]]) -> tuple[AnyOp, ...]:
    return edited([term], lambda op: change(op) if isinstance(op, a.Write) and op.target is TARGET else [op])


def in_row(code: Code, term: Term, row: a.Index) -> Term:
    """A term for a row, as one for the row's array."""
    return guarded(code, row.guard, with_write(term, lambda it: [replace(it, indices=(*row.indices, *it.indices))]))


def _volume(lengths: Iterable[Operand]) -> tuple[int, float]:
    """For comparing products of lengths: how many are unknown, and the product of the others."""
    known = [length.value if isinstance(length, Constant) else None for length in lengths]
    return known.count(None), math.prod(length for length in known if length is not None)


class Body:
    """The code of a body, out of which terms are being moved.

    A term takes along the cheap operations that it needs. Any other value is `exported`: the caller stores it for
    each iteration, and the term reads it there. `roots` are the values that no operation of the body defines.
    """

    def __init__(self, code: Code, naturals: set[Operand], roots: Iterable[Value] = ()) -> None:
        self.code, self.naturals, self.roots = code, naturals, set(roots)
        self.exported: dict[Value, None] = {}
        self._definitions: dict[Operand, int] = {}
        self._effects: list[int] = []
        self._ops, self._seen = code.ops, 0

    def _definition(self, value: Operand) -> AnyOp | None:
        for position, op in enumerate(self._ops[self._seen :], self._seen):
            self._definitions.update(dict.fromkeys(results_of(op), position))
            if isinstance(op, a.Require) or any(isinstance(it, n.Store | n.Clear) for it in walk_ops([op])):
                self._effects.append(position)
        self._seen = len(self._ops)
        return self._ops[self._definitions[value]] if value in self._definitions else None

    def defines(self, value: Operand) -> bool:
        return value in self.roots or self._definition(value) is not None

    def with_maps_inlined(self, term: Term, *, is_alone: bool) -> Term:
        """Inlines the body's maps if `term` reads each element about once. Stored, they might not fit in memory.

        Several terms share the maps that are no larger than an adjoint, as those of a stencil are.
        """
        is_shared = not is_alone and len(loops_of(term)) < len(write_of(term).indices)
        wanted, budget = _volume(loop.length for loop in loops_of(term)), _MAX_INLINED_OPS

        def inlines(op: a.Map) -> bool:
            nonlocal budget
            unknown, known = max(_volume(shape_of(result)) for result in op.results)
            if not is_view(op) and (is_shared or wanted > (unknown, known * _MAX_REPEATS) or not is_light([op])):
                return False
            budget -= sum(1 for _ in walk(op.body))
            return budget > 0

        simplifier = Simplifier(self.code.span, self.naturals, lambda op: is_light([op]))
        pending, seen = free_values([term]), set[Operand]()
        for value in pending:
            if value not in seen and isinstance(op := self._definition(value), a.Map) and inlines(op):
                seen.update(op.results)
                simplifier.maps.update(dict.fromkeys(op.results, op))
                simplifier.note_lengths([op])
                pending += free_values([op])
        if not seen:
            return term
        simplifier.note_lengths([term])
        simplifier.op(term)
        *before, last = simplifier.ops
        self._ops += before
        found: AnyOp = without_dead_code(self.code.yielding([last])).ops[0]
        return guarded(self.code, TRUE, [found])

    def needed_by(self, term: Term) -> list[AnyOp]:
        """The operations that `term` takes along, in order, with an exported value in place of each other one."""
        limit = 0 if loops_of(term) else _MAX_REPEATED_PRIMS
        self._definition(TARGET)
        kept = set(self._effects)
        read: dict[Value, None] = {}
        pending = free_values([term, *(self._ops[position] for position in kept)])
        for value in pending:
            if value in read or not self.defines(value) or self._definitions.get(value) in kept:
                continue
            op = self._definition(value)
            is_regular = not any(map(self.defines, shape_of(value)))
            if op is None or (is_regular and not self._is_cheap(op, limit)):
                read[value] = None
            else:
                kept.add(self._definitions[value])
                pending += free_values([op])
        read = {value: None for value in read if self._definitions.get(value) not in kept}
        self.exported |= read
        return [*read, *(self._ops[position] for position in sorted(kept))]

    def _is_cheap(self, op: AnyOp, limit: int) -> bool:
        """Whether `op` is index arithmetic, or makes its value from outer arrays with up to `limit` float operators."""
        if isinstance(op, a.Size | n.Check) or (isinstance(op, n.Prim) and not op.args[-1].type.is_float):
            return True
        pending = [op]
        for each in pending:
            if isinstance(each, n.Prim) and INTRINSICS[each.op].family == "operator":
                limit -= 1
                sources = [arg for arg in each.args if arg.type.is_float]
            elif isinstance(each, a.Index):
                sources = [each.array]
            else:
                return False
            if limit < 0:
                return False
            pending += [self._definition(source) for source in sources if self.defines(source)]
        return True
