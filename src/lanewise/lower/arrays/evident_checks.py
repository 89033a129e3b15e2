"""Removes the checks that follow from the ranges of loops and the branches around them.

A kernel cannot tell that its parameters `n` and `n + 2` are related, so this runs on the whole program. It only
substitutes bounds in linear forms, which is quick enough for every call, and leaves the rest to be checked at run time.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace

from lanewise.analysis.affine import Affine
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import FailureLabel
from lanewise.ir.comparisons import NEGATED
from lanewise.ir.exits import jumps_from
from lanewise.ir.kernel import SIZE_LIMIT, Kernel
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.rewrite import map_operands, map_regions
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import operands_of
from lanewise.logic import ranges
from lanewise.logic.ranges import Range
from lanewise.lower.arrays.dependencies import is_parallel_loop

_MAX_FACTS, _MAX_TERMS, _MAX_DEPTH = 12, 8, 8
"""These keep the time linear in the length of the program."""


def without_evident_checks(program: Kernel, naturals: Set[Operand]) -> n.Region:
    """The values in `naturals` keep their definitions, since the planner knows them as sizes."""
    return _Prover(program, naturals).region(program.body)


class _Prover:
    """Every form equals its value. A result that may wrap is an atom."""

    def __init__(self, program: Kernel, naturals: Set[Operand]) -> None:
        self.naturals = naturals
        self.forms: dict[Operand, Affine] = {}
        self.ranges: dict[Value, Range] = dict.fromkeys(program.sizes.values(), (0, SIZE_LIMIT - 1))
        self.indices: dict[Value, tuple[int, Affine, Affine]] = {}
        """For the index of a loop: its place in the program, and its least and greatest values."""
        self.sources: dict[Operand, n.Prim | n.Check] = {}
        self.facts: list[Affine] = []
        """What is not negative at this point."""
        self.replaced: dict[Value, Operand] = {}
        self.depth = 0
        """The parallel loops around this point. Outside them, a step of the host may read any value."""

    def current(self, value: Value) -> Operand:
        return self.replaced.get(value, value)

    def region(self, region: n.Region, condition: Operand = TRUE, truth: bool = True) -> n.Region:
        mark = len(self.facts)
        self.assume(condition, truth)
        ops = tuple(new for op in region.ops for new in self.op(map_operands(op, self.current)))
        del self.facts[mark:]
        return n.Region(ops, map_operands(region.exit, self.current))

    def op(self, op: n.Op) -> Iterator[n.Op]:
        match op:
            case n.Prim():
                same = self.prim(op)
                if same is not None and self.depth and op.result not in self.naturals:
                    self.replaced[op.result] = same
                else:
                    yield op
            case n.Check():
                if conditions := tuple(it for it in op.conditions if not self.holds(it)):
                    self.sources[op.result] = op = replace(op, conditions=conditions)
                    yield op
                elif op.conditions:
                    self.replaced[op.result] = TRUE
                else:
                    yield op
            case n.If(condition=Constant(value=True), then=n.Region((), n.Yield()), results=()):
                pass
            case n.If():
                then, otherwise = self.region(op.then, op.condition), self.region(op.otherwise, op.condition, False)
                if isinstance(then.exit, n.Yield) != isinstance(otherwise.exit, n.Yield):
                    self.assume(op.condition, isinstance(then.exit, n.Yield))
                yield replace(op, then=then, otherwise=otherwise)
            case n.Scope(label=FailureLabel()):
                body = self.region(op.body)
                if any(it is not body.exit and getattr(it, "label", None) is op.label for it in jumps_from(body)):
                    yield replace(op, body=body)
                else:
                    self.replaced.update(zip(op.results, operands_of(body.exit), strict=True))
                    yield from body.ops
            case _:
                if isinstance(op, n.For):
                    self.define_index(op)
                self.depth += is_parallel_loop(op)
                yield map_regions(op, self.region)
                self.depth -= is_parallel_loop(op)

    def define_index(self, op: n.For) -> None:
        if op.index.type is i64 and isinstance(op.step, Constant) and op.step.value > 0:
            first, last = self.form(op.start), self.form(op.stop) - 1
            self.indices[op.index] = len(self.indices), first, last
            self.ranges[op.index] = self.range_of(first)[0], self.range_of(last)[1]

    def prim(self, op: n.Prim) -> Operand | None:
        """Notes what is known of the result. Gives the argument that it always equals, if there is one."""
        self.sources[op.result] = op
        if op.result.type is not i64 or not op.args or not op.args[0].type.is_integer:
            return None
        a, b = self.form(op.args[0]), self.form(op.args[-1])
        if op.op in ("min", "max"):
            for low, high, gap in ((0, 1, b - a), (1, 0, a - b)):
                if self.least(gap) >= 0:
                    self.forms[op.result] = self.form(same := op.args[low if op.op == "min" else high])
                    return same
            extreme = ranges.minimum if op.op == "min" else ranges.maximum
            self.ranges[op.result] = extreme(self.range_of(a), self.range_of(b))
        elif op.op in ("add", "sub", "convert") or (op.op == "mul" and (a.constant, b.constant) != (None, None)):
            form = a + b if op.op == "add" else a - b if op.op == "sub" else a * b if op.op == "mul" else a
            if len(form.terms) <= _MAX_TERMS and ranges.within(self.range_of(form), full_range(i64)):
                self.forms[op.result] = form
        return None

    def form(self, operand: Operand) -> Affine:
        return self.forms.get(operand) or Affine.of(operand if isinstance(operand, Value) else int(operand.value))

    def range_of(self, form: Affine) -> Range:
        total = form.offset, form.offset
        for atom in form.atoms:
            span, factor = self.ranges.get(atom) or full_range(atom.type), form.terms[atom,]
            total = ranges.add(total, ranges.mul(span, (factor, factor)))
        return total

    def least(self, form: Affine) -> int:
        """Each index is replaced by one end of its range, from the innermost outwards."""
        while indices := [atom for atom in form.atoms if atom in self.indices]:
            index = max(indices, key=lambda it: self.indices[it][0])
            factor, (_, first, last) = form.terms[index,], self.indices[index]
            form += ((first if factor > 0 else last) - Affine.of(index)) * factor
        return self.range_of(form)[0]

    def is_natural(self, form: Affine) -> bool:
        return self.least(form) >= 0 or any(self.least(form - fact) >= 0 for fact in self.facts[-_MAX_FACTS:])

    def gaps(self, relation: str, args: tuple[Operand, ...]) -> list[Affine]:
        """The forms that are all natural exactly if the relation holds. There are none if it is not so simple."""
        if not all(arg.type.is_integer for arg in args):
            return []
        a, b = self.form(args[0]), self.form(args[-1])
        if relation == "ne":
            relation = "gt" if self.is_natural(a - b) else "lt" if self.is_natural(b - a) else ""
        less = {"lt": [b - a - 1], "le": [b - a], "in_range": [a, b - a - 1]}
        return (less | {"gt": [a - b - 1], "ge": [a - b], "eq": [a - b, b - a]}).get(relation, [])

    def holds(self, condition: Operand, depth: int = _MAX_DEPTH) -> bool:
        match self.sources.get(condition) if depth else None:
            case n.Prim(op="and", args=parts):
                return all(self.holds(part, depth - 1) for part in parts)
            case n.Prim(op=relation, args=args) if gaps := self.gaps(relation, args):
                return all(map(self.is_natural, gaps))
        return condition == TRUE

    def assume(self, condition: Operand, truth: bool, depth: int = _MAX_DEPTH) -> None:
        match source := self.sources.get(condition) if depth else None:
            case n.Check(conditions=parts) if truth:
                for part in parts:
                    self.assume(part, True, depth - 1)
            case n.Prim(op="not", args=(inner,)):
                self.assume(inner, not truth, depth - 1)
            case n.Prim(op="and" | "or") if truth == (source.op == "and"):
                for part in source.args:
                    self.assume(part, truth, depth - 1)
            case n.Prim():
                self.facts += self.gaps(source.op if truth else NEGATED.get(source.op, ""), source.args)
