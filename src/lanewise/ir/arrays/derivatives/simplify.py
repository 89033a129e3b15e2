"""Simplifies the array IR for differentiation.

Views are inlined, so that a read costs no more in reverse than it did. A map is inlined if only one other reads it, an
element at a time. Integer arithmetic moves out of the bodies that it does not depend on, which shows the lengths that
are the same in every iteration.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress, islice

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import ZERO, AnyOp, Copier, constants, free_values, walk_all
from lanewise.ir.arrays.derivatives.dead_code import without_dead_code
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.builder import simplified
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import i64, scalars_of
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import exits_in, operands_of, regions_of, results_of, walk, walk_ops

SMALL = 16
"""A loop of a constant length up to this counts as straight code."""
_MAX_LIGHT_SUM = 8
_MAX_VIEW_OPS = 40
_MAX_CHAINED_OPS = 200
"""Each map of a chain is copied into the next, so the time is quadratic in this."""
_MAX_ROUNDS = 6


def simplify(region: n.Region, naturals: set[Operand]) -> n.Region:
    """`naturals` are the values that are known to be valid lengths. A value may be defined in several bodies."""
    chained: set[Value] = set()
    for _ in range(_MAX_ROUNDS):
        simplifier = Simplifier(region.exit.span, naturals, is_view, chained)
        simplifier.note_lengths(region.ops)
        region = without_dead_code(simplifier.region(region))
        # Inlining the maps of matrices brings the maps of their rows together, for the next round.
        if not (chained := _chained(region)):
            break
    return region


def is_small(length: Operand) -> bool:
    return isinstance(length, Constant) and length.value <= SMALL


def is_light(ops: Iterable[AnyOp]) -> bool:
    """Whether any one element of what `ops` give takes only a few steps."""
    everything = list(walk_all(ops))
    maps: dict[Operand, a.Map] = {result: op for op in everything if isinstance(op, a.Map) for result in op.results}

    def summed(op: a.Reduce) -> float:
        inner = (it for array in op.arrays if array in maps for it in walk_all(maps[array].body.ops))
        length = op.length.value if isinstance(op.length, Constant) else math.inf
        return length * max((summed(it) for it in inner if isinstance(it, a.Reduce)), default=1)

    return not any(
        isinstance(op, n.Loop | n.For | a.Launch | a.Scatter | a.Filter | a.Scan)
        or (isinstance(op, a.Reduce) and summed(op) > _MAX_LIGHT_SUM)
        for op in everything
    )


def is_view(op: a.Map) -> bool:
    """Whether the map only moves elements, to places that no data decide."""
    ops: list[AnyOp] = list(islice(walk(op.body), _MAX_VIEW_OPS + 1))
    return len(ops) <= _MAX_VIEW_OPS and all(
        (isinstance(it, n.Prim) and (it.op == "select" or not any(v.type.is_float for v in (it.result, *it.args))))
        or (isinstance(it, a.Index) and (not it.result.type.is_integer or len(op.body.ops) == 1))
        or isinstance(it, a.Map | n.If | n.Check | a.Require | a.Size)
        for it in ops
    )


def _chained(region: n.Region) -> set[Value]:
    """The index of each light map whose elements are read only by one later map, each at that map's own index."""
    found: set[Value] = set()
    sizes: Counter[Value] = Counter()
    readers: dict[Operand, set[Value | None]] = {operand: {None} for operand in operands_of(region.exit)}
    for op in reversed(a.ops_in(region)):
        plain: AnyOp = op
        found.update(*map(_chained, regions_of(plain)))
        others = free_values([op])
        if isinstance(op, a.Map):
            reader, *more = set[Value | None]().union(*(readers.get(result, ()) for result in op.results)) or [None]
            size = sum(1 for _ in walk(op.body))
            if reader is None or more or not is_light([op]) or sizes[reader] + size > _MAX_CHAINED_OPS:
                reader = op.index
            else:
                found.add(op.index)
            sizes[reader] += size
            rest = []
            for inner in a.ops_in(op.body):
                if isinstance(inner, a.Index) and inner.indices[0] is op.index and _is_plain(inner):
                    readers.setdefault(inner.array, set()).add(reader)
                else:
                    rest.append(inner)
            others = free_values([replace(op, body=n.Region(tuple(rest), op.body.exit))])  # type: ignore[arg-type]
        for value in others:
            readers.setdefault(value, set()).add(None)
    return found


def _is_plain(op: a.Index) -> bool:
    return op.guard == TRUE and all(isinstance(index, Constant) for index in op.indices[1:])


class Simplifier(Copier):
    """Inlines the maps that `inlines` accepts, and those whose index is in `chained`."""

    def __init__(
        self, span: Span, naturals: set[Operand], inlines: Callable[[a.Map], bool], chained: Iterable[Value] = ()
    ) -> None:
        super().__init__(span)
        self.naturals, self.inlines, self.chained = naturals, inlines, set(chained)
        self.maps: dict[Operand, a.Map] = {}
        self.outer: list[list[AnyOp]] = []
        """The operations of each region around the current one."""
        self.known: list[dict[Hashable, tuple[Operand, ...]]] = [{}]
        self.depths: dict[Operand, int] = {}
        self.indices: set[Operand] = set()
        self.lengths: set[Operand] = set()

    def note_lengths(self, ops: Iterable[AnyOp]) -> None:
        for op in walk_ops(ops):
            self.lengths.update(extent for value in results_of(op) for extent in shape_of(value))
            self.lengths.update(getattr(op, name) for name in ("length", "stop") if hasattr(op, name))

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        made = super().fresh(values)
        self.indices.update(new for old, new in zip(values, made, strict=True) if old in self.indices)
        return made

    def region(self, region: n.Region, params: Sequence[Value] = ()) -> n.Region:
        self.outer.append(self.ops)
        self.known.append({})
        self.depths.update(dict.fromkeys(params, len(self.outer)))
        copy = super().region(region)
        self.outer.pop()
        self.known.pop()
        return copy

    def add(self, op: AnyOp) -> None:
        super().add(op)
        self.depths.update(dict.fromkeys(results_of(op), len(self.outer)))

    def recall(self, key: Hashable) -> tuple[Operand, ...] | None:
        return next((known[key] for known in self.known if key in known), None)

    def depth(self, *operands: Operand) -> int:
        return max(min(len(self.outer), 1), *(self.depths.get(operand, 0) for operand in operands))

    def once(self, op: n.Prim | a.Size | a.Index | n.Check, key: Hashable, depth: int) -> Operand:
        """Adds `op`, whose operands are final, to the region at this depth, unless its like is visible."""
        if (found := self.recall(key)) is None:
            found = self.known[depth][key] = (op.result,)
            [*self.outer, self.ops][depth].append(op)
            self.depths[op.result] = depth
        return found[0]

    def pure(self, op: n.Prim) -> Operand:
        if (known := simplified(op.op, op.args, op.result.type)) is not None:
            return known
        if op.op == "max" and op.args[1] == ZERO and op.args[0] in self.naturals:
            return op.args[0]
        if op.op == "mul" and (one := constant(op.result.type, 1)) in op.args:
            return op.args[op.args[0] == one]
        moves = not any(value.type.is_float for value in (op.result, *op.args))
        depth = self.depth(*op.args) if moves else len(self.outer)
        return self.once(replace(op, exact=False), (op.op, op.args, op.result.type, op.relaxed), depth)

    def op(self, op: AnyOp) -> None:
        if isinstance(op, a.Map | a.Scatter):
            self.indices.add(op.index)
        match op:
            case n.Prim():
                self.values[op.result] = self.pure(self.copy(op))
            case a.Size():
                self.values[op.result] = self.size(self.copy(op), is_length=op.result in self.lengths)
            case a.Index():
                self.values[op.result] = self.index(self.copy(op))
            case n.Check():
                new = self.copy(op)
                self.values[op.result] = self.once(new, (new.code, new.conditions), len(self.outer))
            case n.Loop() | n.For():
                self.add(self.copy(self.without_invariants(op)))
            case a.Map():
                self.add(new := self.copy(op))
                if op.index in self.chained or self.inlines(new):
                    self.maps.update(dict.fromkeys(new.results, new))
            case _:
                self.add(self.copy(op))

    def size(self, op: a.Size, *, is_length: bool) -> Operand:
        value, at_most = op.value, op.at_most
        if isinstance(value, Constant) and 0 <= value.value < SIZE_LIMIT:
            return value
        if value in self.naturals or (value in self.indices and not is_length):
            return value
        if (depth := self.depth(value) if is_length else len(self.outer)) < len(self.outer):
            # It leaves behind the check that made it valid.
            is_bounded = at_most in self.naturals and self.depth(at_most) <= depth
            for name, bound in (("max", ZERO), ("min", at_most if is_bounded else Constant(i64, SIZE_LIMIT - 1))):
                value = self.pure(n.Prim(op.span, Value(i64), name, (value, bound)))
            at_most = at_most if is_bounded else value
        result = self.once(a.Size(op.span, op.result, value, at_most), (a.Size, op.value, is_length), depth)
        self.lengths.update([result] * is_length)
        self.naturals.add(result)
        return result

    def index(self, op: a.Index) -> Operand:
        source = self.maps.get(op.array)
        if source is None or not _is_plain(replace(op, guard=TRUE)) or (op.guard != TRUE and op.field is None):
            return self.once(op, (op.array, op.indices, op.field, op.guard), len(self.outer))
        if op.guard != TRUE:
            sides = (
                self.yielding([replace(op, guard=TRUE)], [op.result]),
                self.yielding((), [constant(op.result.type, 0)]),
            )
            self.add(branch := self.copy(n.If(op.span, (Value(op.result.type),), op.guard, *sides)))
            return results_of(branch)[0]
        if (yielded := self.recall(key := (source.results, op.indices[0]))) is None:
            values, self.values = self.values, {source.index: op.indices[0]}
            yielded = self.known[-1][key] = self.run(source.body)
            self.values = values
        own = list(a.by_result(source.results, yielded))[source.results.index(op.array)]
        if op.field is None:
            return own[0]
        parts = [(field, constants(position)) for field, position in scalars_of(a.type_of(op.array).element)]
        return own[parts.index((op.field, op.indices[1:]))]

    def without_invariants(self, loop: n.Loop | n.For) -> n.Loop | n.For:
        """`loop` without the parameters that it never changes."""
        kinds = (n.Continue, n.Break) if isinstance(loop, n.For) else (n.Continue,)

        def sets_params(exit: n.Exit) -> bool:
            return isinstance(exit, kinds) and getattr(exit, "label", None) is loop.label

        passed = [operands_of(exit) for exit in exits_in(loop.body) if sets_params(exit)]
        changes = [any(values[k] is not param for values in passed) for k, param in enumerate(loop.params)]
        if all(changes):
            return loop
        for k in (k for k, changed in enumerate(changes) if not changed):
            self.values[loop.params[k]] = self.get(loop.inits[k])
            if isinstance(loop, n.For):
                self.values[loop.results[k]] = self.get(loop.inits[k])

        def shortened(region: n.Region) -> n.Region:
            exit: AnyOp = region.exit
            exit = replace(exit, values=tuple(compress(exit.values, changes))) if sets_params(exit) else exit
            return n.Region(tuple(map_regions(op, shortened) for op in region.ops), exit)

        results = tuple(compress(loop.results, changes)) if isinstance(loop, n.For) else loop.results
        params, inits = tuple(compress(loop.params, changes)), tuple(compress(loop.inits, changes))
        return replace(loop, results=results, params=params, inits=inits, body=shortened(loop.body))
