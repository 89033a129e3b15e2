"""Unrolls the loops in which a thread steps through adjacent elements, so that the accesses can be merged.

A short loop is unrolled whole, also if it is spelt `range(i, i + 4)` or `range(i, min(i + 4, n))`, or ends early with
a `break`. A long one is unrolled by the elements of one wide access, and a second loop takes what is left over.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from lanewise.analysis.addresses import Addresses
from lanewise.analysis.affine import Affine
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_from
from lanewise.ir.kernel import WIDEST_ACCESS, Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import constant_range, contains, operands_of, regions_of, walk
from lanewise.logic import ranges
from lanewise.lower.gpu import forms
from lanewise.lower.gpu.hoist_checks import SHORT
from lanewise.lower.simplify import simplify
from lanewise.lower.simplify.early_returns import with_guards

_MAX_OPS = 12_000
"""In one loop, once it is unrolled."""
_MAX_OPS_OF_A_LONG_LOOP, _MAX_OPS_OF_A_WHILE_LOOP = 600, 64
_NEAR = -(1 << 61), 1 << 61
_SPLITS = ("floordiv", "mod", "shr", "and", "convert")
_PLAIN = n.Prim | n.Coordinate | n.Load | n.Store | n.Atomic | n.Clear | n.Check | n.If | n.For | n.Scope


def unroll_adjacent(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.For | n.Loop):
        return kernel
    unroller = _Unroller(kernel)
    body = rewrite(kernel.body, unroller.changed)
    return simplify(replace(kernel, body=body), unroll=unroller.chosen) if unroller.has_changed else kernel


class _Unroller:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.addresses = kernel, Addresses(kernel)
        self.affine = self.addresses.affine
        self.chosen: set[n.Label] = set()
        self.has_changed = False
        self.short_indices = {op.index for op in walk(kernel.body) if isinstance(op, n.For) and _count(op) <= SHORT}

    @cached_property
    def intervals(self) -> Intervals:
        return analyse(self.kernel)

    def changed(self, loop: n.Op) -> Replacement | None:
        if isinstance(loop, n.Loop) and self.counts_along_a_row(loop):
            self.chosen.add(loop.label)
            self.has_changed = True
        if not isinstance(loop, n.For) or not isinstance(loop.step, Constant) or not loop.step.value:
            return None
        ops = list(walk(loop.body))
        if not all(isinstance(op, _PLAIN) for op in ops) or not (counts := list(self.merged_iterations(loop, ops))):
            return None
        builder, size = Builder(loop.span), _size(loop.body)
        short = loop if constant_range(loop) is not None else self.rebased(loop)
        if short is not None and _count(short) <= SHORT and _count(short) * size <= _MAX_OPS:
            results = self.add_unrolled(builder, short)
        elif max(counts) * size <= _MAX_OPS_OF_A_LONG_LOOP and self.may_split(loop):
            results = self.add_split(builder, loop, max(counts))
        else:
            return None
        self.has_changed = True
        return builder.ops, results

    def counts_along_a_row(self, loop: n.Loop) -> bool:
        """Whether a variable that starts as a constant is added to an aligned address. The simplifier finds the end."""
        counters = {(param,) for param, init in zip(loop.params, loop.inits, strict=True) if isinstance(init, Constant)}
        ops = list(walk(loop.body))
        if not counters or len(ops) > _MAX_OPS_OF_A_WHILE_LOOP or not all(isinstance(op, _PLAIN) for op in ops):
            return False
        for op in ops:
            if isinstance(op, n.Load | n.Store) and op.place.buffer.space != "local":
                terms = self.addresses.of(op.place).indexed.terms
                width = self.addresses.alignment(
                    op.place.buffer, Affine(it for it in terms.items() if it[0] not in counters)
                )
                if any(0 < abs(terms.get(counter, 0)) < width for counter in counters):
                    return True
        return False

    def merged_iterations(self, loop: n.For, ops: list[n.Op]) -> Iterator[int]:
        """For each access that moves by a few bytes from an aligned start, the iterations that one wide access has."""
        assert isinstance(loop.step, Constant)
        step = abs(int(loop.step.value))
        for op in ops:
            if not isinstance(op, n.Load | n.Store) or op.place.buffer.space == "local":
                continue
            form, divisor = self.addresses.of(op.place).indexed, 1
            # Packed numbers are indexed as in `w[(k + j) // 2]`.
            for atom in form.atoms if (loop.index,) not in form.terms else ():
                if (split := self.affine.definitions.get(atom)) and split.op in _SPLITS and (atom,) in form.terms:
                    inner = self.affine.of_index(split.args[0])
                    if (loop.index,) in inner.terms and _count(loop) <= SHORT:
                        form, divisor = inner * form.terms[atom,], 2
            stride = abs(form.terms.get((loop.index,), 0)) * step
            others = Affine(term for term in form.terms.items() if self.short_indices.isdisjoint(term[0]))
            start = self.affine.of_index(loop.start) * form.terms.get((loop.index,), 0)
            first = Affine(term for term in others.terms.items() if loop.index not in term[0]) + start
            width = self.addresses.alignment(op.place.buffer, first - first.offset)
            # Rows of three are merged four at a time.
            is_row = _count(loop) <= SHORT and stride == op.place.buffer.element.size * _row_length(op.place)
            if stride and (stride < width or divisor > 1 or (is_row and stride % width)) and width >= 4:
                yield width // (stride & -stride) if stride % WIDEST_ACCESS else 1

    def rebased(self, loop: n.For) -> n.For | None:
        """The loop over a constant range, if its ends are a constant apart, or the nearer of its two stops is."""
        assert isinstance(loop.step, Constant)
        choices: list[tuple[Operand, Operand | None]] = [(loop.stop, None)]
        if (stop := self.affine.definitions.get(loop.stop)) and stop.op == "min" and loop.step.value > 0:
            choices += [(stop.args[0], stop.args[1]), (stop.args[1], stop.args[0])]
        for end, limit in choices:
            first, last = self.affine.of_index(loop.start), self.affine.of_index(end)
            if (length := (last - first).constant) is None or (limit is not None and jumps_from(loop.body)[1:]):
                continue
            if all(forms.fits(form, i64, self.intervals.of) for form in (first, last)):
                body, offset = Builder(loop.span), Value(i64, loop.index.name)
                body.add(n.Prim(loop.span, loop.index, "add", (loop.start, offset)))
                region = _only_if(body, TRUE if limit is None else body.prim("lt", loop.index, limit), loop)
                if region is not None:
                    return replace(loop, body=region, index=offset, start=Constant(i64, 0), stop=Constant(i64, length))
        return None

    def add_unrolled(self, builder: Builder, loop: n.For) -> tuple[Value, ...]:
        count, loop = len(loop.results), _without_break(replace(loop, body=with_guards(loop.body, loop.params)))
        self.chosen |= {loop.label, *(op.label for op in walk(loop.body) if isinstance(op, n.For))}
        builder.add(loop)
        return loop.results[:count]

    def may_split(self, loop: n.For) -> bool:
        start, stop, step = self.intervals.arguments[loop.index]
        is_near = ranges.within(start, _NEAR) and ranges.within(stop, _NEAR)
        return step[0] > 0 and is_near and jumps_from(loop.body) == [loop.body.exit] and _goes_on(loop)

    def add_split(self, builder: Builder, loop: n.For, count: int) -> tuple[Value, ...]:
        assert isinstance(loop.step, Constant)
        span, step, prim = loop.span, int(loop.step.value), builder.prim
        length = prim("max", prim("sub", loop.stop, loop.start), 0)
        middle = prim("add", loop.start, prim("mul", prim("floordiv", length, count * step), count * step))
        index, label, body = Value(i64, loop.index.name), n.Label(loop.label.name), Builder(span)
        params, results = (tuple(Value(it.type, it.name) for it in loop.params) for _ in range(2))
        carried: tuple[Operand, ...] = params
        for k in range(count):
            bound = {loop.index: body.prim("add", index, k * step), **dict(zip(loop.params, carried, strict=True))}
            carried = body.splice(clone(loop.body, bound))
        region, stride = n.Region(tuple(body.ops), n.Continue(span, label, carried)), Constant(i64, count * step)
        builder.add(n.For(span, results, label, params, loop.inits, region, index, loop.start, middle, stride))
        builder.add(replace(loop, inits=results, start=middle))
        self.chosen |= {op.label for op in walk(region) if isinstance(op, n.For)}
        return loop.results


def _count(loop: n.For) -> int:
    """The iterations, or more than are ever unrolled."""
    indices = constant_range(loop)
    return _MAX_OPS if indices is None else len(indices[:_MAX_OPS])


def _size(region: n.Region) -> int:
    """The operations once every loop is unrolled."""
    inside = ((op, sum(map(_size, regions_of(op)))) for op in region.ops)
    return sum(size * _count(op) if isinstance(op, n.For) else 1 + size for op, size in inside)


def _row_length(place: n.Place) -> int:
    return (place.buffer.shape[-1].constant or 1) if place.buffer.shape[1:] else 1


def _goes_on(loop: n.For) -> bool:
    return isinstance(exit := loop.body.exit, n.Continue) and exit.label is loop.label


def _only_if(builder: Builder, condition: Operand, loop: n.For, skip: int = 0) -> n.Region | None:
    """What `builder` has, and then the loop's body from this position on, wherever `condition` holds."""
    span, ops, exit = loop.span, loop.body.ops[skip:], loop.body.exit
    if condition == TRUE:
        return n.Region((*builder.ops, *ops), exit)
    if not _goes_on(loop):
        return None
    results = tuple(Value(param.type, param.name) for param in loop.params)
    then, otherwise = n.Region(ops, n.Yield(span, operands_of(exit))), n.Region((), n.Yield(span, loop.params))
    builder.add(n.If(span, results, condition, then, otherwise))
    return n.Region(tuple(builder.ops), n.Continue(span, loop.label, results))


def _without_break(loop: n.For) -> n.For:
    """A loop that starts with `if ...: break` as one that goes on, and does nothing. It has one more result."""
    position = next((at for at, op in enumerate(loop.body.ops) if not isinstance(op, n.Prim)), 0)
    if not (loop.body.ops and isinstance(test := loop.body.ops[position], n.If)) or test.results:
        return loop
    leaves = isinstance(exit := test.then.exit, n.Break) and exit.label is loop.label and exit.values == loop.params
    stays = isinstance(test.otherwise.exit, n.Yield) and not (test.then.ops or test.otherwise.ops)
    if not (leaves and stays) or jumps_from(loop.body)[2:]:
        return loop
    body, running = Builder(loop.span), Value(boolean, "running")
    body.ops += loop.body.ops[:position]
    still = body.prim("and", running, body.prim("not", test.condition))
    if (region := _only_if(body, still, loop, position + 1)) is None:
        return loop
    region = n.Region(region.ops, n.Continue(loop.span, loop.label, (*operands_of(region.exit), still)))
    results, params = (*loop.results, Value(boolean)), (*loop.params, running)
    return replace(loop, results=results, params=params, inits=(*loop.inits, TRUE), body=region)
