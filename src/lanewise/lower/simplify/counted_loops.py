"""Turns a `while` loop that counts into a `for` loop, whose index later passes can reason about.

The loop must start with a test of one of its variables against a bound that it does not change, and every iteration
must move that variable towards the bound by the same step, without wrapping.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, map_regions, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in, results_of, walk
from lanewise.logic import ranges

_NEAR = -(1 << 62), 1 << 62


class _Counter(NamedTuple):
    """The loop takes `end` once `test` fails. `update` gives the next value of the parameter at `position`."""

    test: n.Prim
    end: n.Break
    position: int
    update: n.Prim
    bound: Operand
    step: Operand

    @property
    def direction(self) -> int:
        return 1 if self.bound is self.test.args[1] else -1


def count_loops(kernel: Kernel) -> Kernel:
    """`kernel` must be simplified, with its loop invariants hoisted. It is returned itself if nothing changes."""
    intervals = cache(lambda: analyse(kernel))
    counted = {
        op.label
        for op in walk(kernel.body)
        if isinstance(op, n.Loop) and (counter := _counter(op)) and _reaches_its_bound(counter, intervals())
    }
    if not counted:
        return kernel
    body = rewrite(kernel.body, lambda op: _as_for(op) if isinstance(op, n.Loop) and op.label in counted else None)
    return replace(kernel, body=body)


def _counter(loop: n.Loop) -> _Counter | None:
    match loop.body.ops[:2]:
        case n.Prim(op="lt" | "le") as test, n.If(then=n.Region((), n.Yield(values=()))) as header:
            end = header.otherwise.exit
        case _:
            return None
    if header.condition is not test.result or header.otherwise.ops or not test.args[0].type.is_integer:
        return None
    if not isinstance(end, n.Break) or end.label is not loop.label or test.result in end.values:
        return None
    exits = [exit for exit in exits_in(loop.body) if getattr(exit, "label", None) is loop.label and exit is not end]
    ops = list(walk(loop.body))
    if any(isinstance(exit, n.Break) for exit in exits):
        # Only a `Loop` yields while it polls. And a `break` must be able to give its values in place of parameters.
        if any(isinstance(op, n.Atomic) for op in ops) or len(set(end.values) & set(loop.params)) < len(end.values):
            return None
    inside = {*loop.params, *(result for op in ops for result in results_of(op))}
    for variable, bound in (test.args, test.args[::-1]):
        if variable in loop.params and bound not in inside:
            position = loop.params.index(variable)
            following = {exit.values[position] for exit in exits if isinstance(exit, n.Continue)}
            for op in ops:
                if isinstance(op, n.Prim) and following == {op.result} and op.op in ("add", "sub"):
                    own, step = op.args if op.args[0] is variable or op.op == "sub" else op.args[::-1]
                    if own is variable and step not in inside:
                        return _Counter(test, end, position, op, bound, step)
    return None


def _reaches_its_bound(counter: _Counter, intervals: Intervals) -> bool:
    update, step = counter.update, intervals.of(counter.step)
    if update.result not in intervals.exact:
        return False
    if not all(ranges.within(intervals.of(value), _NEAR) for value in (*update.args, counter.bound)):
        return False
    return step[0] > 0 if (update.op == "add") == (counter.direction > 0) else step[1] < 0


def _as_for(loop: n.Loop) -> Replacement | None:
    """The counter stays a parameter, for its value after the loop. The body reads the index instead."""
    if (counter := _counter(loop)) is None:
        return None
    end, span, variable = counter.end, counter.test.span, loop.params[counter.position]
    before = Builder(span)
    start, stop, step = (before.convert(x, i64) for x in (loop.inits[counter.position], counter.bound, counter.step))
    stop = before.prim("add", stop, counter.direction) if counter.test.op == "le" else stop
    step = before.prim("neg", step) if counter.update.op == "sub" else step

    def with_all_params(region: n.Region) -> n.Region:
        exit = region.exit
        if isinstance(exit, n.Break) and exit.label is loop.label:
            given = dict(zip(end.values, exit.values, strict=True))
            exit = replace(exit, values=tuple(given.get(param, param) for param in loop.params))
        return n.Region(tuple(map_regions(op, with_all_params) for op in region.ops), exit)

    index = Value(i64, variable.name)
    head = n.Prim(span, variable, "convert", (index,), exact=True), counter.test
    body = with_all_params(n.Region((*head, *loop.body.ops[2:]), loop.body.exit))
    params = tuple(Value(param.type, param.name) if param is variable else param for param in loop.params)
    results = tuple(Value(param.type, param.name) for param in params)
    last: dict[Operand, Operand] = dict(zip(loop.params, results, strict=True))
    before.add(n.For(span, results, loop.label, params, loop.inits, body, index, start, stop, step))
    return before.ops, [last.get(value, value) for value in end.values]
