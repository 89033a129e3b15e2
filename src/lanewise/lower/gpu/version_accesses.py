"""Versions straight code whose adjacent accesses are kept apart by guards, so that they can be merged.

In four copies of `if i + j < n: y[i + j] = x[i + j]`, only the thread at the array's end skips any. So the guards are
tested together first. A thread that passes runs a copy without them, and any other runs the original. A guard is a
branch or a run-time check whose condition is known before the first of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from lanewise.analysis.addresses import Addresses
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import SMALL_LIMIT, Kernel
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.rewrite import Node, clone, map_operands, map_regions
from lanewise.ir.values import FALSE, TRUE, Operand, Value
from lanewise.ir.walk import defined_in, operands_of, results_of, walk, walk_ops
from lanewise.logic.ranges import Range
from lanewise.lower.gpu import forms
from lanewise.lower.gpu.merge_accesses import groups_in
from lanewise.lower.simplify import simplify

_PLAIN = n.Prim | n.Coordinate | n.Load | n.Store | n.Atomic | n.Clear | n.Check | n.If
_MANY_CHECKS = 8
"""So many are worth one test, even if nothing is merged."""
_MAX_ATTEMPTS = 4
_Literal = tuple[Operand, bool]
"""A condition, and the outcome that it must have."""


def version_accesses(kernel: Kernel) -> Kernel:
    if sum(isinstance(op, n.If | n.Check) for op in walk(kernel.body)) < 2:
        return kernel
    versioner = _Versioner(kernel)
    body = versioner.region(kernel.body)
    return simplify(replace(kernel, body=body)) if versioner.has_changed else kernel


class _Versioner:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.addresses, self.has_changed = kernel, Addresses(kernel), False

    @cached_property
    def intervals(self) -> Intervals:
        return analyse(self.kernel)

    def region(self, region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        inner = (map_regions(op, self.region) for op in region.ops)
        for is_plain, run in groupby(inner, lambda op: all(isinstance(it, _PLAIN) for it in walk_ops([op]))):
            ops += self.run(list(run), _MAX_ATTEMPTS if is_plain else 0)
        return n.Region(tuple(ops), region.exit)

    def run(self, ops: list[n.Op], attempts: int) -> list[n.Op]:
        """A guard that depends on a load within `ops` gets its turn in a later attempt, which starts after that."""
        guards = [at for at, op in enumerate(ops) if isinstance(op, n.If | n.Check)]
        if len(guards) < 2 or not attempts:
            return ops
        # The first access of a group often needs no guard of its own.
        guarded = {op.place.buffer for op in walk_ops(ops[at] for at in guards) if isinstance(op, n.Load | n.Store)}
        leading = (at for at, op in enumerate(ops) if isinstance(op, n.Load | n.Store) and op.place.buffer in guarded)
        first = min(guards[0], next(leading, len(ops)))
        before, ops = ops[:first], ops[first:]
        trial = _Path(self, ops, None)
        if not (needed := trial.needed()):
            later = min((at for at in trial.unpredictable if at), default=len(ops))
            return [*before, *ops[:later], *self.run(ops[later:], attempts - 1)]
        start, stop = min(needed.values()), max(needed.values()) + 1
        path = _Path(self, ops[start:stop], set(needed))
        self.has_changed = True
        return [*before, *ops[:start], *self.versions(ops[start:stop], path), *self.run(ops[stop:], attempts)]

    def versions(self, ops: list[n.Op], path: _Path) -> list[n.Op]:
        span, head = ops[0].span, Builder(ops[0].span)
        # What is known in advance stays outside, so that later accesses can still be told to be adjacent.
        rest: list[n.Op] = []
        inside: set[Operand] = set()
        for op in ops:
            if isinstance(op, n.Prim) and inside.isdisjoint(op.args):
                head.add(replace(op, exact=False))
            else:
                rest.append(op)
                inside.update(results_of(op))
        outside = defined_in(head.ops)
        nested = [replace(op, exact=False) for op in path.predictable if op.result not in outside]
        literals = path.strongest()
        conditions = n.Region(tuple(nested), n.Yield(span, tuple(condition for condition, _ in literals)))
        tested = zip(head.splice(clone(conditions, {})), literals, strict=True)
        is_common = head.fold("and", TRUE, *(it if outcome else head.prim("not", it) for it, (_, outcome) in tested))
        results = tuple(result for op in rest for result in results_of(op))
        kept = tuple(op for op in path.ops if outside.isdisjoint(results_of(op)))
        common = clone(n.Region(kept, path.current(n.Yield(span, results))), {})
        if path.guards_agree:
            rest = [path.failing(op) for op in rest]
        general = clone(n.Region(tuple(rest), n.Yield(span, results)), {})
        return [*head.ops, n.If(span, results, is_common, common, general)]


class _Path:
    """The code that runs if some guards pass: those in `chosen`, by `id`, or else all that are predictable."""

    def __init__(self, versioner: _Versioner, ops: Sequence[n.Op], chosen: set[int] | None) -> None:
        self.versioner, self.chosen = versioner, chosen
        self.ops: list[n.Op] = []
        self.predictable: list[n.Prim] = []
        self._unknown: set[Operand] = set()
        self.unpredictable: list[int] = []
        """The positions of the operations that hold a guard which is not."""
        self.literals: dict[int, list[_Literal]] = {}
        self._definitions: dict[Operand, n.Prim] = {}
        self._replaced: dict[Value, Operand] = {}
        self._known: dict[Hashable, Value] = {}
        self._contexts: list[tuple[int, tuple[int, ...]]] = []
        """For each of `ops`, the position of the operation that it came from, and the guards around it."""
        self._positions: dict[int, int] = {}
        self._checks: dict[Operand, int] = {}
        self._exits: list[int] = []
        self._taken: dict[int, bool] = {}
        self._conditional: set[Value] = set()
        """The values whose ranges hold only once some guard has passed."""
        has_exited = False
        for position, op in enumerate(ops):
            self._follow(op, position, ())
            if has_exited or isinstance(op, n.If):
                self._conditional |= defined_in([op])
            has_exited = has_exited or bool(jumps_out_of(op))

    def current(self, op: Node) -> Node:
        return map_operands(op, lambda value: self._replaced.get(value, value))

    def _follow(self, original: n.Op, position: int, around: tuple[int, ...]) -> None:
        op, key = self.current(original), id(original)
        if isinstance(op, n.If | n.Check) and (self.chosen is None or key in self.chosen or type(op) is n.Check):
            side = _usual_side(op) if isinstance(op, n.If) else None
            parts = op.conditions if isinstance(op, n.Check) else [op.condition]
            literals = [it for part in parts for it in self._split(part, isinstance(op, n.Check) or side is op.then)]
            if (side or isinstance(op, n.Check)) and all(map(self._is_likely, literals)):
                self.literals[key], self._positions[key] = literals, position
                if isinstance(op, n.Check):
                    self._replaced[op.result], self._checks[op.result] = TRUE, key
                elif side is not None:
                    self._taken[key] = side is op.then
                    self._exits += [key] * bool(jumps_out_of(op))
                    for inner in side.ops:
                        self._follow(inner, position, (*around, key))
                    self._replaced.update(zip(op.results, operands_of(self.current(side.exit)), strict=True))
                return
            self.unpredictable.append(position)
        if isinstance(op, n.Prim) or (isinstance(op, n.Load) and self._is_constant(op.place)):
            # Each branch may have computed the same index for itself.
            same = (op.op, op.args, op.result.type) if isinstance(op, n.Prim) else op.place
            if self._known.setdefault(same, op.result) is not op.result:
                self._replaced[op.result] = self._known[same]
                return
        if isinstance(op, n.Prim):
            self._definitions[op.result] = op
        if isinstance(op, n.Prim) and self._unknown.isdisjoint(op.args):
            self.predictable.append(op)
        else:
            self._unknown.update(results_of(op))
        if isinstance(original, n.Load | n.Store) and original.place.guard in self._checks:
            around = (*around, self._checks[original.place.guard])
        self.ops.append(map_regions(op, self._rewritten))
        self._contexts.append((position, around))

    def _rewritten(self, region: n.Region) -> n.Region:
        ops = tuple(map_regions(self.current(op), self._rewritten) for op in region.ops)
        return n.Region(ops, self.current(region.exit))

    def _is_constant(self, place: n.Place) -> bool:
        return not place.buffer.writable and place.buffer.name not in self.versioner.kernel.settings.aliased

    def _definition(self, value: Operand) -> n.Prim | None:
        return self._definitions.get(value) or self.versioner.addresses.affine.definitions.get(value)

    def _split(self, condition: Operand, outcome: bool) -> Iterator[_Literal]:
        pending, seen = [(condition, outcome)], set[_Literal]()
        while pending:
            condition, outcome = literal = pending.pop()
            op = self._definition(condition)
            if literal in seen:
                continue
            seen.add(literal)
            if op and op.op in ("not", "and" if outcome else "or"):
                pending += [(arg, outcome ^ (op.op == "not")) for arg in op.args]
            else:
                yield literal

    def _is_likely(self, literal: _Literal) -> bool:
        """A test for equality picks out one thread or one element."""
        op = self._definition(literal[0])
        return literal[0] not in self._unknown and not (op and op.op == ("eq" if literal[1] else "ne"))

    def needed(self) -> dict[int, int]:
        """The guards that are worth passing, and the accesses that gain, each by `id` with its position."""
        if len(self.literals) < 2:
            return {}
        addresses, found = self.versioner.addresses.after(self.ops), dict[int, int]()
        unguarded: list[dict[int, int]] = []
        for members in (group for kind in (n.Load, n.Store) for group in groups_in(self.ops, kind, addresses)):
            positions, contexts = zip(*(self._contexts[member.position] for member in members), strict=True)
            exits = [key for key in self._exits if min(positions) <= self._positions[key] <= max(positions)]
            own = {id(member.op): position for member, position in zip(members, positions, strict=True)}
            if len(set(contexts)) == 1 and not exits:
                unguarded.append(own)
            else:
                found |= {key: self._positions[key] for keys in (*contexts, exits) for key in keys}
                found |= own
        # A group that reaches into the versions must not be cut in two by their ends.
        span = range(min(found.values(), default=0), max(found.values(), default=-1) + 1)
        for own in unguarded:
            found |= own if any(position in span for position in own.values()) else {}
        if not found and len(self._checks) >= _MANY_CHECKS:
            checked = [(at, keys[0]) for at, keys in self._contexts if keys and keys[0] in self._checks.values()]
            if len({key for _, key in checked}) >= _MANY_CHECKS:
                found = {key: self._positions[key] for _, key in checked} | {0: checked[-1][0]}
        return found

    @property
    def guards_agree(self) -> bool:
        """Whether all are branches on one condition, so that where the test fails, each of them does."""
        return not self._checks and len({frozenset(literals) for literals in self.literals.values()}) == 1

    def failing(self, op: n.Op) -> n.Op:
        if isinstance(op, n.If) and id(op) in self._taken:
            return replace(op, condition=FALSE if self._taken[id(op)] else TRUE)
        return op

    def strongest(self) -> list[_Literal]:
        """Literals that imply all the others: `i + 3 < n` stands for `i < n` too."""
        affine, intervals = self.versioner.addresses.after(self.ops).affine, self.versioner.intervals
        best: dict[Hashable, tuple[int, _Literal]] = {}

        def keep(key: Hashable, strength: int, literal: _Literal) -> None:
            if key not in best or strength > best[key][0]:
                best[key] = strength, literal

        def range_of(atom: Value) -> Range:
            return full_range(atom.type) if atom in self._conditional else intervals.of(atom)

        for literal in (literal for literals in self.literals.values() for literal in literals):
            op, outcome = self._definition(literal[0]), literal[1]
            if op and op.op in ("lt", "le", "gt", "ge", "in_range") and op.args[0].type.is_integer:
                a, b = map(affine.of_index, op.args)
                if op.op == "in_range":
                    if outcome and abs(a.offset) < SMALL_LIMIT // 2 and forms.range_of(b, range_of)[0] >= 0:
                        if forms.fits(b, op.args[1].type, range_of) and op.args[0].type.is_signed:
                            keep(("least", a - a.offset, op.args[1]), -a.offset, literal)
                            keep(("greatest", a - a.offset, op.args[1]), a.offset, literal)
                            continue
                elif all(forms.fits(form, op.args[0].type, range_of) for form in (a, b)):
                    is_less, is_strict = (op.op in ("lt", "le")) == outcome, (op.op in ("lt", "gt")) == outcome
                    negative = (a - b if is_less else b - a) - (not is_strict)
                    keep(negative - negative.offset, negative.offset, literal)
                    continue
            keep(literal, 0, literal)
        return list(dict.fromkeys(literal for _, literal in best.values()))


def _usual_side(branch: n.If) -> n.Region | None:
    """The one that goes on, or that has more accesses."""

    def weight(side: n.Region) -> int:
        accesses = (isinstance(op, n.Load | n.Store) and op.place.buffer.space != "local" for op in walk(side))
        return sum(accesses) if isinstance(side.exit, n.Yield) else -1

    then, otherwise = weight(branch.then), weight(branch.otherwise)
    return None if then == otherwise else branch.then if then > otherwise else branch.otherwise
