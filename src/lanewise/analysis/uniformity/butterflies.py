"""Finds which threads agree on the result of a butterfly, such as a warp's sum written with `shuffle_xor`.

One step is `op(v, shuffle_xor(v, k))`. If `op` commutes, two threads agree on it when each has the same *pair* of
values, in either order. After a step for each bit of the lane's number, the whole tile agrees. The order of the steps
is the same in all lanes, so `op` need not be associative. A loop whose control is made of constants is followed one
iteration at a time.

With floats, the order of the operands can decide which NaN comes out, and the sign of the zero from a `min` or `max`.
So threads then hold only the same *number*. That is kept apart from the facts, which speak of bits, and becomes one
where an operation cannot tell the difference: at a comparison, or a conversion to an integer. Lowering keeps a step's
sum from being fused with a product, which would round differently in the two lanes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from lanewise.analysis.uniformity.definitions import Definitions
from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.subsets import Subsets
from lanewise.analysis.uniformity.threads import Equivalence, Threads
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import COMPARISONS
from lanewise.ir.evaluate import fold
from lanewise.ir.exits import end_of, jumps_out_of, target_of
from lanewise.ir.values import Constant, Operand, TileGroup, Value
from lanewise.ir.walk import defined_in, operands_of, results_of, walk

_EXTREMES = {"min", "max", "fmin", "fmax"}
_COMMUTATIVE = {"add", "mul", "strict_add", "strict_mul", "and", "or", "xor", *_EXTREMES}
_ON_NUMBERS = {
    *_COMMUTATIVE, *COMPARISONS, "sub", "strict_sub", "neg", "abs", "sqrt", "exp", "log", "fma", "floor", "ceil",
    "select", "convert", "isnan", "isinf", "isfinite",
}  # fmt: skip
"""Their results, as numbers, depend only on their arguments as numbers."""
_ON_SIGNED_NUMBERS = {"div", "strict_div", "rsqrt", "rcp"}
"""The same, if the zeros of the last argument have one sign."""
_MAX_ITERATIONS = 8
_MAX_LOOP_OPS = 256


class Agreement(NamedTuple):
    """Which threads hold the same number. All NaNs count as one."""

    same: Equivalence
    zeros_differ: bool = False


class Butterflies:
    def __init__(
        self, threads: Threads, definitions: Definitions, subsets: Subsets, facts: Mapping[Value, Fact]
    ) -> None:
        self._threads, self._definitions, self._subsets, self._facts = threads, definitions, subsets, facts
        self._agreements: dict[Operand, Agreement] = {}
        """For the values on which more threads agree than their operands' facts show."""
        self._constants: dict[Operand, Constant] = {}
        """What is known only in the iteration that is being followed."""

    def refined(self, value: Value, fact: Fact) -> Fact:
        """`fact`, which has just been found for `value`, with what butterflies add to it."""
        op = self._definitions.op.get(value)
        if isinstance(op, n.Loop | n.For):
            found = self._after_loop(op, value) if value in op.results else None
        else:
            found = self._derived(value, self._agreements)
        self._agreements.pop(value, None)
        if found is None or _classes(found.same) >= _classes(fact.same):
            return fact
        self._agreements[value] = found
        if value.type.is_float or fact.table.span:
            return fact
        same = self._threads.equivalence(found.same.partition, fact.same.subsets)
        return fact._replace(same=same, base_same=same)

    def _of(self, operand: Operand, known: Mapping[Operand, Agreement]) -> Agreement:
        if isinstance(operand, Constant) or operand in self._constants:
            return Agreement(self._threads.block)
        return known.get(operand) or Agreement(self._facts[operand].same)

    def _constant(self, operand: Operand) -> Constant | None:
        if isinstance(operand, Constant) or operand in self._constants:
            return operand if isinstance(operand, Constant) else self._constants[operand]
        number = self._facts[operand].constant if operand in self._facts and not operand.type.is_float else None
        return None if number is None else Constant(operand.type, number)

    def _derived(self, value: Value, known: Mapping[Operand, Agreement]) -> Agreement | None:
        definitions, made = self._definitions, self._definitions.op.get(value)
        if isinstance(made, n.Scope) and len(sources := definitions.sources[value]) == 1:
            (source,) = sources
            is_from_a_loop = isinstance(source, Value) and definitions.loops.get(source) != definitions.loops[value]
            return None if is_from_a_loop else known.get(source)
        op, args = definitions.prim(value)
        if not args or any(isinstance(arg, Value) and arg not in self._facts for arg in args):
            return None
        if op == "select" and (compared := self._extreme_of(*args)):
            op, args = "max", compared
        if op in _COMMUTATIVE and (step := self._step(args[0], args[1], known) or self._step(args[1], args[0], known)):
            return Agreement(step.same, step.zeros_differ or (op in _EXTREMES and value.type.is_float))
        if not any(arg in known for arg in args):
            return None
        parts = [self._of(arg, known) for arg in args]
        is_blind = op in _ON_NUMBERS or (op in _ON_SIGNED_NUMBERS and not parts[-1].zeros_differ)
        if not is_blind and any(arg.type.is_float for arg in args):
            return None
        same = reduce(self._threads.meet, (part.same for part in parts))
        return Agreement(same, value.type.is_float and any(part.zeros_differ for part in parts))

    def _extreme_of(self, test: Operand, a: Operand, b: Operand) -> tuple[Operand, Operand] | None:
        """The integers of `a if a > b else b`. With a NaN, such a choice between floats does not commute."""
        op, args = self._definitions.prim(test)
        return (a, b) if op in ("lt", "le", "gt", "ge") and a.type.is_integer and {*args} == {a, b} else None

    def _step(self, own: Operand, other: Operand, known: Mapping[Operand, Agreement]) -> Agreement | None:
        shuffle = self._definitions.op.get(other) if isinstance(other, Value) else None
        if not (isinstance(shuffle, n.Collective) and shuffle.op == "shuffle_xor" and shuffle.lane is not None):
            return None
        sent, group = shuffle.args[shuffle.results.index(other)], self._subsets.plain(shuffle.group)
        bits = self._constant(shuffle.lane)
        is_own = self._definitions.canonical(sent) == self._definitions.canonical(own)
        if not (is_own and isinstance(group, TileGroup) and bits is not None and 0 < bits.value < group.width):
            return None
        before, threads = self._of(sent, known), self._threads
        labels = before.same.partition.labels
        partners = labels.take(threads.ranks ^ int(bits.value), mode="clip")
        pairs = np.minimum(labels, partners) * threads.count + np.maximum(labels, partners)
        return before._replace(same=threads.classes(pairs))

    def _after_loop(self, loop: n.Loop | n.For, result: Value) -> Agreement | None:
        ops = list(walk(loop.body))
        if len(ops) > _MAX_LOOP_OPS or not any(isinstance(op, n.Collective) and op.op == "shuffle_xor" for op in ops):
            return None
        known = dict(self._agreements)
        try:
            leaving = self._follow_loop(loop, known)
            return None if leaving is None else self._of(leaving[loop.results.index(result)], known)
        finally:
            self._constants.clear()

    def _follow_loop(self, loop: n.Loop | n.For, known: dict[Operand, Agreement]) -> Sequence[Operand] | None:
        """The operands that become the loop's results, if all threads take one known way to its end."""
        indices: range | None = None
        if isinstance(loop, n.For):
            start, stop, step = map(self._constant, (loop.start, loop.stop, loop.step))
            if start is None or stop is None or step is None or not step.value:
                return None
            indices = range(int(start.value), int(stop.value), int(step.value))
        self._copy(loop.params, loop.inits, known)
        for iteration in range(_MAX_ITERATIONS):
            if isinstance(loop, n.For) and indices is not None:
                if not indices[iteration:]:
                    return loop.params
                self._constants[loop.index] = Constant(loop.index.type, indices[iteration])
            exit = self._follow(loop.body, known)
            if exit is None or target_of(exit)[1] is not loop.label:
                return None
            if isinstance(exit, n.Break):
                return exit.values
            self._copy(loop.params, operands_of(exit), known)
        return None

    def _follow(self, region: n.Region, known: dict[Operand, Agreement]) -> n.Exit | None:
        """The exit that all threads take, if constants decide that."""
        for op in region.ops:
            self._forget(op, known)
            if isinstance(op, n.Scope) or (isinstance(op, n.If) and self._constant(op.condition) is not None):
                is_taken = isinstance(op, n.If) and (truth := self._constant(op.condition)) and truth.value
                taken = op.body if isinstance(op, n.Scope) else op.then if is_taken else op.otherwise
                exit = self._follow(taken, known)
                if exit is None or target_of(exit) != end_of(op):
                    return exit
                self._copy(op.results, operands_of(exit), known)
            elif jumps_out_of(op):
                return None
            elif isinstance(op, n.Prim) and (number := self._folded(op)) is not None:
                self._constants[op.result] = number
            elif isinstance(op, n.Prim | n.If):
                known |= {value: found for value in results_of(op) if (found := self._derived(value, known))}
        return region.exit

    def _forget(self, op: n.Op, known: dict[Operand, Agreement]) -> None:
        """Drops what an earlier iteration left."""
        for value in defined_in([op]):
            self._constants.pop(value, None)
            known.pop(value, None)

    def _folded(self, op: n.Prim) -> Constant | None:
        args = [number for arg in op.args if (number := self._constant(arg)) is not None]
        is_exact = not any(x.type.is_float for x in (op.result, *op.args))
        return fold(op.op, args, op.result.type) if is_exact and len(args) == len(op.args) else None

    def _copy(self, targets: Sequence[Value], sources: Sequence[Operand], known: dict[Operand, Agreement]) -> None:
        copies = [(self._constant(source), self._of(source, known)) for source in sources]
        for target, (number, agreement) in zip(targets, copies, strict=True):
            self._constants.pop(target, None)
            known[target] = agreement
            if number is not None:
                self._constants[target] = number


def _classes(same: Equivalence) -> int:
    labels = same.partition.labels
    return int(np.count_nonzero(labels == np.arange(len(labels))))
