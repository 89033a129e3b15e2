"""Adds up the terms of an adjoint.

A term whose indices can be solved for its loops becomes a gather: each element of the adjoint sums what reaches it,
over the loops that are left. So a transpose stays a transpose, and a matrix product a matrix product. Any other term is
a scatter of atomic additions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Literal

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import ONE, ZERO, AnyOp, Code, Indices, edited, free_values, inline, walk_all
from lanewise.ir.arrays.derivatives.dead_code import without_dead_code
from lanewise.ir.arrays.derivatives.nodes import Slot
from lanewise.ir.arrays.derivatives.simplify import is_light, is_small
from lanewise.ir.arrays.derivatives.terms import Term, body_of, levels_of, loops_of, with_write, write_of
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import results_of

Addend = Operand | Term
"""A whole derivative, or a term of one."""
Wrap = Literal["remainder", "once, at the end", "once, at the start"]
_MAX_WASTE = 8
"""A gather may test so many elements for each one that a term's loops reach."""
_MAX_WASTE_WITHOUT_LOOPS = 64


def total(code: Code, slot: Slot, addends: Sequence[Addend]) -> Operand:
    wholes = [addend for addend in addends if isinstance(addend, Value | Constant)]
    terms = [addend for addend in addends if not isinstance(addend, Value | Constant)]
    solved = [Gather.of(code, term, slot.shape) for term in terms]
    gathers = [gather for gather in solved if gather is not None]

    def element(at: Indices) -> Operand:
        parts = [*(code.read(whole, at) for whole in wholes), *(gather.element(code, at) for gather in gathers)]
        return reduce(partial(code.prim, "add"), parts) if parts else constant(slot.scalar, 0)

    for gather in gathers:
        if gather.valid != TRUE and any(isinstance(op, n.Check) for op in walk_all([gather.term])):
            _run_checks(code, gather.term)
    found = wholes[0] if len(wholes) == 1 and not gathers else code.tabulate(slot.shape, element)
    scattered = [term for term, gather in zip(terms, solved, strict=True) if gather is None]
    points = [term for term in scattered if not loops_of(term)]
    for group in [*([term] for term in scattered if loops_of(term)), *[points] * bool(points)]:
        found = _scattered(code, found, slot.shape, group)
    return found


def _run_checks(code: Code, term: Term) -> None:
    """A gather never visits an iteration whose index is out of bounds, which must still be reported."""

    def once(op: AnyOp) -> list[AnyOp]:
        if not isinstance(op, a.Scatter) or op.results or op.index in free_values(op.body.ops):
            return [op]
        with code.nested() as ops:
            code.add_if(code.prim("gt", op.length, 0), op.body.ops)
        return ops

    with code.nested() as copy:
        inline(code, code.yielding(with_write(term, lambda _: ())), {})
    code.ops += edited(without_dead_code(code.yielding(copy)).ops, once)


def _scattered(code: Code, array: Operand, shape: Indices, terms: Sequence[Term]) -> Operand:
    param, result = Value(array.type), Value(array.type)
    ranges = {(loop.index, loop.length) for term in terms for loop in loops_of(term)}

    def aimed(write: a.Write) -> list[AnyOp]:
        with code.nested() as ops:
            # A sum over a loop has left its guards behind.
            axes = (axis for axis in zip(write.indices, shape, strict=True) if axis not in ranges)
            inside = code.fold("and", TRUE, *(code.prim("in_range", *axis) for axis in axes))
            code.add(replace(write, target=param, guard=inside))
        return ops

    ops = [op for term in terms for op in with_write(term, aimed)]
    if len(ops) == 1 and isinstance(ops[0], a.Scatter):
        code.add(replace(ops[0], results=(result,), arrays=(array,), params=(param,)))
    else:
        code.add(a.Scatter(code.span, (result,), ONE, (array,), Value(i64), (param,), code.yielding(ops)))
    return result


@dataclass
class Gather:
    """A term with its indices solved for some of its loops."""

    term: Term
    lengths: dict[Operand, Operand]
    """For the index of each loop."""
    definitions: dict[Operand, AnyOp]
    at: tuple[Value, ...]
    """The indices of an element of the adjoint."""
    solver: Code
    """Computes the solved indices from `at` and the other indices."""
    solved: dict[Value, Operand] = field(default_factory=dict)
    used: set[Operand] = field(default_factory=set)
    """The indices that a solution reads, which must stay loops."""
    valid: Operand = TRUE
    compared: list[tuple[Operand, Operand]] = field(default_factory=list)
    """The equations that are not solved but tested: an index that the term computes, and what it must equal."""
    waste: float = 1

    @staticmethod
    def of(code: Code, term: Term, shape: Indices) -> Gather | None:
        loops, levels = loops_of(term), levels_of(term)
        ops = [op for level in levels[:-1] for op in body_of(level)[:-1]]
        definitions: dict[Operand, AnyOp] = {result: op for op in ops for result in results_of(op)}
        lengths: dict[Operand, Operand] = {loop.index: loop.length for loop in loops}
        # All of the term's code moves into its innermost loop.
        around = levels[: next(k for k, level in enumerate(levels) if level is loops[-1])] if loops else []
        is_ragged = any(length in definitions or length in lengths for length in lengths.values())
        if is_ragged or not is_light(op for level in around for op in body_of(level)[:-1]):
            return None
        gather = Gather(term, lengths, definitions, tuple(Value(i64) for _ in shape), Code(code.span))
        equations: list[Indices] = list(zip(write_of(term).indices, gather.at, shape, strict=True))
        for index, value, extent in sorted(gather.merged(equations), key=lambda it: len(gather.loops_in(it[0]))):
            if not gather.solve(index, value, extent):
                gather.compared.append((index, value))
                gather.waste *= extent.value if isinstance(extent, Constant) else math.inf
        return gather if gather.waste <= (_MAX_WASTE if loops else _MAX_WASTE_WITHOUT_LOOPS) else None

    def prim(self, operand: Operand, *names: str) -> n.Prim | None:
        op = self.definitions.get(operand)
        return op if isinstance(op, n.Prim) and op.op in names else None

    def is_outer(self, operand: Operand) -> bool:
        return operand not in self.definitions and operand not in self.lengths

    def loops_in(self, operand: Operand) -> set[Operand]:
        """The loop indices that `operand` depends on."""
        return {value for value in self.sources(operand) if value in self.lengths}

    def sources(self, operand: Operand) -> list[Operand]:
        found = [operand]
        for value in found:
            if value in self.definitions:
                found += [it for it in free_values([self.definitions[value]]) if it not in found]
        return found

    def merged(self, equations: list[tuple[Operand, ...]]) -> list[tuple[Operand, ...]]:
        """Joins the equations for `k // m` and `k % m`, as a flattened array has them, into one for `k`."""
        for high in equations:
            for low in equations:
                quotient, remainder = self.prim(high[0], "floordiv"), self.prim(low[0], "mod")
                if (
                    quotient
                    and remainder
                    and quotient.args == remainder.args
                    and self.is_outer(width := quotient.args[1])
                ):
                    self.demand(TRUE if width == low[2] else self.solver.prim("lt", low[1], width))
                    value = self.solver.prim("add", self.solver.prim("mul", high[1], width), low[1])
                    joined = (quotient.args[0], value, self.solver.prim("mul", high[2], width))
                    return self.merged([joined, *(it for it in equations if it is not high and it is not low)])
        return equations

    def linear(self, operand: Operand) -> dict[Operand, Operand] | None:
        """`operand` as a sum of loop indices times values from outside the term. The rest is the multiple of `ONE`."""
        solver = self.solver
        if operand in self.lengths:
            return {operand: ONE}
        if (op := self.definitions.get(operand)) is None:
            return {ONE: operand}
        if isinstance(op, a.Size):
            return self.linear(op.value)
        if not self.prim(operand, "add", "sub", "mul", "neg"):
            return None
        left, right = self.linear(ZERO if op.op == "neg" else op.args[0]), self.linear(op.args[-1])
        if left is None or right is None:
            return None
        if op.op != "mul":
            name = "add" if op.op == "add" else "sub"
            return {key: solver.prim(name, left.get(key, ZERO), right.get(key, ZERO)) for key in left | right}
        factor, other = (left, right) if left.keys() == {ONE} else (right, left)
        if factor.keys() != {ONE}:
            return None
        return {key: solver.prim("mul", part, factor[ONE]) for key, part in other.items()}

    def unwrapped(self, index: Operand) -> tuple[Operand, Operand | None, Wrap]:
        """For `i % n`, also as `lw.rotate` computes it with no division, `i`, `n`, and how it wraps."""
        if remainder := self.prim(index, "mod"):
            return remainder.args[0], remainder.args[1], "remainder"
        if (choice := self.prim(index, "select")) and (test := self.prim(choice.args[0], "lt")):
            (moved, limit), (_, below, otherwise) = test.args, choice.args
            if below is moved and (less := self.prim(otherwise, "sub")) and less.args == test.args:
                return moved, limit, "once, at the end"
            if limit == ZERO and otherwise is moved and (more := self.prim(below, "add")) and more.args[0] is moved:
                return moved, more.args[1], "once, at the start"
        return index, None, "remainder"

    def wrapped_once(self, rest: Operand, value: Operand, period: Operand, wrap: Wrap) -> Operand:
        """The iteration that reaches `value` through such an index. `rest` is the one that would with no wrapping."""
        prim = self.solver.prim
        if wrap == "once, at the end":
            low, high = prim("add", rest, period), rest
            is_low = prim("lt", rest, 0)
        else:
            low, high = rest, prim("sub", rest, period)
            is_low = prim("lt", rest, period)
        found = prim("select", is_low, low, high)
        self.demand(prim("and", prim("in_range", found, period), prim("or", is_low, prim("lt", value, period))))
        return found

    def solve(self, index: Operand, value: Operand, extent: Operand) -> bool:
        """Solves `index == value` for a loop, if it can."""
        solver, (index, period, wrap) = self.solver, self.unwrapped(index)
        if (form := self.linear(index)) is None:
            return False
        free = [it for it in self.lengths if form.get(it, ZERO) != ZERO and it not in {*self.solved, *self.used}]
        # With `i * m + j` and `j < m`, one division finds both.
        pairs = [(i, j) for i in free for j in free if i is not j and (form[i], form[j]) == (self.lengths[j], ONE)]
        chosen: Sequence[Operand] = pairs[0] if pairs else ()
        if not chosen:
            free = [it for it in free if isinstance(form[it], Constant)]
            chosen = sorted(free, key=lambda it: -getattr(self.lengths[it], "value", math.inf))[:1]
        if not chosen or (period and (pairs or form[chosen[0]] != ONE or period != self.lengths[chosen[0]])):
            return False
        reach = math.prod(getattr(self.lengths[it], "value", math.inf) for it in chosen)
        if reach < math.inf:
            self.waste *= max(getattr(extent, "value", math.inf) / max(reach, 1), 1)
        shift: Operand = ZERO
        for key, part in form.items():
            if key not in chosen:
                self.used.add(key)
                known = self.solved.get(key, key) if isinstance(key, Value) else key
                shift = solver.prim("add", shift, solver.prim("mul", known, part))
        first, step, rest = chosen[0], form[chosen[0]], solver.prim("sub", value, shift)
        assert isinstance(first, Value)
        # Wrapping once is a remainder only where the period is the extent, so that any other result is out of bounds.
        if period and wrap != "remainder" and extent != period:
            self.solved[first] = self.wrapped_once(rest, value, period, wrap)
            return True
        if period:
            self.demand(TRUE if extent == period else solver.prim("lt", value, period))
            # Only the shift is divided, since it is the same for many elements. The index moves the short way round.
            if wrap == "once, at the start":
                moved = solver.prim("add", value, solver.prim("mod", solver.prim("neg", shift), period))
                choice = solver.prim("lt", moved, period), moved, solver.prim("sub", moved, period)
            else:
                moved = solver.prim("sub", value, solver.prim("mod", shift, period))
                choice = solver.prim("lt", moved, 0), solver.prim("add", moved, period), moved
            self.solved[first] = solver.prim("select", *choice)
            return True
        self.solved[first] = (
            solver.prim("neg", rest) if step == Constant(i64, -1) else solver.prim("floordiv", rest, step)
        )
        if pairs:
            second = chosen[1]
            assert isinstance(second, Value)
            self.solved[second] = solver.prim("mod", rest, step)
            self.demand(solver.prim("gt", step, 0))
        elif step != Constant(i64, -1):
            self.demand(solver.prim("eq", solver.prim("mod", rest, step), 0))
        if self.solved[first] is not value or self.lengths[first] != extent:
            self.demand(solver.prim("in_range", self.solved[first], self.lengths[first]))
        return True

    def demand(self, condition: Operand) -> None:
        self.valid = self.solver.prim("and", self.valid, condition)

    def element(self, code: Code, at: Indices) -> Operand:
        """What the term adds to one element."""
        remaining = [index for index in self.lengths if index not in self.solved and isinstance(index, Value)]
        # The outermost sum is the one that a warp shares, so it gets the loop that most likely runs along memory.
        long = [index for index in remaining if not is_small(self.lengths[index])]
        remaining.sort(key=lambda index: index not in long[-1:])

        def summed(values: dict[Value, Operand], depth: int) -> Operand:
            if depth < len(remaining):
                index = remaining[depth]
                return code.sum(code.map(self.lengths[index], lambda i: [summed(values | {index: i}, depth + 1)])[0])
            wanted = [self.valid, *self.solved.values(), *(value for _, value in self.compared)]
            valid, *found = inline(code, code.yielding(self.solver.ops, wanted), values)
            tests = list(zip((index for index, _ in self.compared), found[len(self.solved) :], strict=True))
            with code.nested() as ops:
                value = value_of(code, self.term, tests)
            bound = values | dict(zip(self.solved, found, strict=False))
            return code.where(valid, lambda: inline(code, code.yielding(ops, [value]), bound)[0])

        return summed(dict(zip(self.at, at, strict=True)), 0)


def value_of(code: Code, term: Term, tests: Sequence[tuple[Operand, Operand]] = ()) -> Operand:
    """Emits one iteration of `term`, and gives what it adds. That is zero unless each pair of `tests` is equal."""
    if isinstance(term, a.Write):
        holds = code.fold("and", TRUE, *(code.prim("eq", *pair) for pair in tests))
        return code.prim("select", holds, term.value, 0.0)

    def inner() -> Operand:
        code.ops += body_of(term)[:-1]
        return value_of(code, body_of(term)[-1], tests)

    return code.where(term.condition, inner) if isinstance(term, n.If) else inner()
