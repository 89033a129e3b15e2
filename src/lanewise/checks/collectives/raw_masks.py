"""Works out a raw mask for each thread, and checks that exactly the lanes that it names make the call.

A mask may depend on data, through ballots and active masks. But bitwise operations keep lanes apart, so a lane's bit
depends only on a few propositions about that lane, such as "it voted yes", and on those about the caller. A *row* gives
each proposition a truth value. The mask is then a table with the axes `[caller's row, lane's row, caller]`, whose
entries have a bit for each lane. Any other set of pairs of a caller and a lane is held in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.control import Divergence
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.checks import findings as f
from lanewise.checks.collectives.bits import bit_test
from lanewise.checks.collectives.membership import connect
from lanewise.checks.collectives.origins import tested_by
from lanewise.checks.collectives.propositions import Propositions
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, Lanes, evaluate
from lanewise.ir.reachability import reachable
from lanewise.ir.types import boolean
from lanewise.ir.values import Block, Operand, RawMask, TileGroup, Value
from lanewise.ir.walk import group_operands, regions_of, walk

_MAX_PROPOSITIONS = 5
_MAX_DEPTH = 100
_NO_LANES = np.uint64(0)

Pairs: TypeAlias = NDArray[np.uint64]
Flags: TypeAlias = NDArray[np.bool_]
"""With the axes `[row, thread]`."""


class _Truth(NamedTuple):
    may_be_false: Flags
    may_be_true: Flags


class _NotWorkedOut(Exception):
    """The mask has a part that is no constant, thread index, active mask or ballot."""


def work_out(op: n.Collective, facts: Uniformity, logic: Propositions) -> MaskTable | None:
    propositions: dict[Hashable, Value] = {}
    try:
        # The first attempt finds the propositions, and so the number of rows.
        while (table := MaskTable(op, facts, logic, propositions)).rows < 1 << len(propositions):
            continue
    except _NotWorkedOut:
        return None
    return table


class MaskTable:
    def __init__(
        self, op: n.Collective, facts: Uniformity, logic: Propositions, propositions: dict[Hashable, Value]
    ) -> None:
        """`propositions` gains a boolean for each one that the mask needs, or the result of an `ActiveLanes`."""
        assert isinstance(op.group, RawMask)
        self._op, self._facts, self._definitions, self._propositions = op, facts, facts.definitions, propositions
        self._logic = logic
        self.rows, self._width = 1 << len(propositions), facts.kernel.warp_size
        self._warps, self._lanes = np.divmod(facts.threads.ranks, self._width)
        self._own_bit = np.uint64(1) << self._lanes.astype(np.uint64)
        self._everyone: Flags = np.ones((self.rows, facts.threads.count), np.bool_)
        self._tables: dict[Operand, Lanes] = {}
        self._truths: dict[tuple[Operand, bool], _Truth] = {}
        self._votes: list[Value] = []
        """The ballots, active masks and halves that the mask is made of."""
        self._mask = self._full_size(self._table(op.group.members, 0))
        self._callers = self._reaching(op)
        self._pairs = np.where(self._callers[:, None], self._mask, _NO_LANES)
        for key, value in propositions.items():
            column = self._column(key)
            if isinstance(made := self._definitions.op.get(value), n.ActiveLanes):
                self._callers = self._callers & column
                # The lanes of an active mask agree by definition, which says nothing of who else may be in it.
                differ = self._may_differ(facts.point(made).split.same, ignoring=facts.subsets.family(value))
            else:
                differ = self._may_differ(logic.same(key))
            self._pairs = self._pairs & (differ | ~self._opposite(_Truth(~column, column)))
        self._pairs = np.where(self._callers[:, None], self._pairs, _NO_LANES)

    def is_full(self) -> bool:
        return bool((self._mask == (1 << self._width) - 1).all(axis=1)[self._callers].all())

    def fault(self) -> f.WrongMask | f.UnprovedMask | Divergence | None:
        op = self._op
        unproved = f.UnprovedMask(op.span, op, "callers")
        for _, thread in np.argwhere(self._callers & ~self._has_own_bit(self._mask))[:1]:
            lane, tests = int(self._lanes[thread]), [test for test, _ in self._facts.point(op).assumed or ()]
            is_certain = not (self._depends_on_votes(tests) or self._may_restate_a_vote(tests))
            return f.WrongMask(op.span, op, "omits-caller", lane, lane) if is_certain else unproved
        if pair := self._first(self._pairs & ~self._lanes_where(self._everyone)):
            return f.WrongMask(op.span, op, "no-such-lane", *pair)
        if partings := list(self._partings()):
            return next((each for each in partings if not self._depends_on_votes(tested_by(each.branch))), unproved)
        # Two masks are equal if their tables are, either as a whole or in the rows that can occur together.
        if pair := self._first(self._with_other_masks(self._with_other_masks(self._pairs, self._mask), self._pairs)):
            return f.WrongMask(op.span, op, "differs", *pair)
        return None

    def alike_members(self) -> NDArray[np.uint64]:
        """For each caller, the lanes that are in its mask if they agree with it on every proposition."""
        alike = np.where(self._callers, _diagonal(self._mask), ~_NO_LANES)
        found: NDArray[np.uint64] = np.bitwise_and.reduce(alike, axis=0)
        return found

    def propositions(self) -> Iterator[tuple[Value, bool | None]]:
        """Each with its truth in the callers, if that is known."""
        for key, value in self._propositions.items():
            affirmed = value.type is not boolean or self._logic.literal(value)[1]
            truths = set(self._column(key)[self._callers].tolist())
            yield value, truths.pop() == affirmed if len(truths) == 1 else None

    def _partings(self) -> Iterator[Divergence]:
        """The tests at which a caller and a lane in its mask may go different ways."""
        facts, vote_loops = self._facts, {loop for vote in self._votes for loop in self._definitions.loops[vote]}
        for test in facts.tests(facts.point(self._op).split):
            branch = test.branch
            there = self._everyone & facts.threads.flags(facts.point(branch).threads)
            parted = self._pairs & self._may_differ(facts.threads.equivalence(test.same.partition, test.subsets))
            # The rows describe this iteration, and say nothing of how a test went in an earlier one.
            if vote_loops.isdisjoint(test.loops):
                there = there & self._reaching(branch)
                parted = parted & self._may_disagree(branch.condition, 0) if isinstance(branch, n.If) else parted
            if (parted & self._pairs_where(there, there)).any():
                yield Divergence(branch, test.exit, test.same)

    def _with_other_masks(self, pairs: Pairs, masks: Pairs) -> Pairs:
        """Those of `pairs` whose lane also calls, but with another table in `masks`."""
        if not pairs.any():
            return pairs
        by_caller = np.ascontiguousarray(masks.transpose(0, 2, 1)[self._callers])
        kinds = np.full(self._callers.shape, -1)
        kinds[self._callers] = np.unique(by_caller.view(f"V{8 * self.rows}").ravel(), return_inverse=True)[1]
        by_lane, found = self._by_lane(kinds), np.zeros_like(pairs)
        rows = np.flatnonzero(self._callers.any(axis=1))
        for row in rows:
            found[row, rows] = _packed((by_lane[rows] != kinds[row, :, None]) & (by_lane[rows] >= 0))
        return pairs & found

    def _table(self, operand: Operand, depth: int) -> Lanes:
        """The value of an integer, in its own type. An axis on which it does not depend may have length 1."""
        if operand not in self._tables:
            if depth > _MAX_DEPTH or operand.type.is_float:
                raise _NotWorkedOut
            self._tables[operand] = self._evaluate(operand, depth + 1)
        return self._tables[operand]

    def _evaluate(self, operand: Operand, depth: int) -> Lanes:
        facts = self._facts
        if not (fact := facts.fact(operand)).step:
            return facts.arithmetic.values(fact, operand.type)[None, None]
        assert isinstance(operand, Value)
        if operand.type is boolean:
            return self._truth(operand, depth, exactly=True).may_be_true[:, None]
        match op := self._definitions.op.get(operand):
            case n.ActiveLanes():
                self._votes.append(operand)
                there = facts.threads.flags(facts.point(op).threads)
                return self._lanes_where(self._proposition(operand, operand) & there)
            case n.Collective(op="ballot" | "diverge", args=(vote,)):
                self._votes.append(operand)
                voted = self._truth(vote, depth, exactly=True)[operand is op.results[0]]
                return self._members(op, depth) & self._lanes_where(voted)
            case n.Prim():
                return self._apply(op.op, op.args, operand, depth)
            case n.If() if self._definitions.prim(operand)[0] and not _takes_active_lanes(op):
                return self._apply("select", self._definitions.prim(operand)[1], operand, depth)
        raise _NotWorkedOut

    def _members(self, op: n.Collective, depth: int) -> Pairs:
        group = op.group
        if isinstance(group, Block) or not (isinstance(group, RawMask) or group.width == self._width):
            raise _NotWorkedOut
        return self._lanes_where(self._everyone) if isinstance(group, TileGroup) else self._table(group.members, depth)

    def _apply(self, op: str, operands: tuple[Operand, ...], result: Value, depth: int) -> Lanes:
        # The condition of a `select` comes last, since it may test a bit of either side.
        args, source = [self._table(operand, depth) for operand in operands[::-1]][::-1], operands[0].type
        keeps_lanes_apart = op in ("and", "or", "xor", "not", "select")
        if op in ("convert", "bitcast"):
            keeps_lanes_apart = not source.is_signed or source.bits >= min(self._width, result.type.bits)
        if not keeps_lanes_apart and any((arg != arg[:, :1]).any() for arg in args):
            raise _NotWorkedOut
        return evaluate(op, np.broadcast_arrays(*args) if op not in OPERATORS else args, result.type)

    def _truth(self, operand: Operand, depth: int, *, exactly: bool = False) -> _Truth:
        """Of a boolean. With `exactly`, each part that is not known becomes a proposition."""
        if (operand, exactly) not in self._truths:
            self._truths[operand, exactly] = self._evaluate_truth(operand, depth + 1, exactly)
        return self._truths[operand, exactly]

    def _evaluate_truth(self, operand: Operand, depth: int, exactly: bool) -> _Truth:
        facts = self._facts
        if not (fact := facts.fact(operand)).step:
            return _exactly(self._everyone & facts.arithmetic.values(fact, boolean))
        assert isinstance(operand, Value)
        op, args = self._definitions.connective(operand) if depth < _MAX_DEPTH else ("", ())
        if connected := connect(op, [self._truth(arg, depth, exactly=exactly) for arg in args]):
            return _Truth(*connected)
        if (own_bit := self._own_bit_test(operand)) is not None:
            return _exactly(own_bit)
        key, affirmed = self._logic.literal(operand)
        if exactly or key in self._propositions:
            return _exactly(self._proposition(key, operand) == affirmed)
        return _Truth(self._everyone, self._everyone)

    def _own_bit_test(self, condition: Value) -> Flags | None:
        """The truth of a test of the thread's own bit, in a part of the mask."""
        test = bit_test(condition, True, self._facts)
        if test is None or (position := self._facts.fact(test.position)).step:
            return None
        canonical, parts = self._definitions.canonical, self._tables.items()
        tested = next((table for part, table in parts if canonical(part) == canonical(test.mask)), None)
        if tested is None or (self._facts.arithmetic.values(position, test.position.type) != self._lanes).any():
            return None
        found: Flags = self._has_own_bit(self._full_size(tested)) == test.is_set
        return found

    def _proposition(self, key: Hashable, value: Value) -> Flags:
        self._propositions.setdefault(key, value)
        if len(self._propositions) > _MAX_PROPOSITIONS:
            raise _NotWorkedOut
        return self._column(key)

    def _column(self, key: Hashable) -> Flags:
        position = list(self._propositions).index(key)
        return self._everyone & (np.arange(self.rows) >> position & 1).astype(np.bool_)[:, None]

    def _reaching(self, op: n.Op) -> Flags:
        """The threads that may reach `op`, in each row."""
        point = self._facts.point(op)
        reaching = self._everyone & self._facts.threads.flags(point.threads)
        return reduce(np.logical_and, (self._truth(test, 0)[truth] for test, truth in point.assumed or ()), reaching)

    def _may_differ(self, same: Equivalence, ignoring: int = 0) -> Pairs:
        """The pairs that `same` does not relate."""
        labels = same.partition.labels
        differ = _packed(labels[:, None] != self._by_lane(labels))
        for vote in self._votes:
            if same.subsets & ~ignoring & self._facts.subsets.bit_of_mask(vote):
                members = self._full_size(self._tables[vote])
                differ = differ & ~np.where(self._has_own_bit(members)[:, None], members, _NO_LANES)
        return differ

    def _may_disagree(self, condition: Operand, depth: int) -> Pairs:
        pairs = self._may_differ(self._facts.fact(condition).same) & self._opposite(self._truth(condition, 0))
        parts = self._definitions.connective(condition)[1] if depth < _MAX_PROPOSITIONS and pairs.any() else ()
        in_parts = (self._may_disagree(part, depth + 1) for part in parts)
        return pairs & reduce(np.bitwise_or, in_parts) if parts else pairs

    def _depends_on_votes(self, operands: Iterable[Operand]) -> bool:
        """Whether these are computed from a part of the mask in a way that the table cannot follow, as by `popc`."""
        return not reachable(operands, self._opaque_inputs).isdisjoint(self._votes)

    def _opaque_inputs(self, value: Operand) -> Iterable[Operand]:
        match op := self._definitions.op.get(value) if isinstance(value, Value) else None:
            case n.Prim() if value.type is not boolean or self._own_bit_test(op.result) is None:
                return op.args
            case n.Collective(op="any" | "all" | "ballot" | "match_any" | "match_all" | "reduce" | "shuffle"):
                return group_operands(op.group)
            case n.If() | n.Loop() | n.For() | n.Scope() if isinstance(value, Value):
                return (*self._definitions.sources[value], *self._definitions.prim(value)[1])
        return ()

    def _may_restate_a_vote(self, tests: list[Operand]) -> bool:
        """Whether a part of `tests` may be another spelling of a proposition that no test is known to decide."""
        undecided = [value for value, truth in self.propositions() if truth is None]
        connective = self._definitions.connective
        atoms = (part for part in reachable(tests, lambda test: connective(test)[1]) if not connective(part)[1])
        return any(self._logic.may_restate(atom, vote) for atom in atoms for vote in undecided)

    def _opposite(self, truth: _Truth) -> Pairs:
        return self._pairs_where(*truth) | self._pairs_where(*reversed(truth))

    def _pairs_where(self, callers: Flags, lanes: Flags) -> Pairs:
        return np.where(callers[:, None], self._lanes_where(lanes), _NO_LANES)

    def _lanes_where(self, flags: Flags) -> Pairs:
        bits = np.where(flags, self._own_bit, _NO_LANES)
        found: Pairs = np.bitwise_or.reduceat(bits, np.flatnonzero(self._lanes == 0), axis=1)[None, :, self._warps]
        return found

    def _by_lane(self, values: Lanes) -> Lanes:
        """Adds an axis with the values of the lanes of each thread's warp. Those that do not exist have any value."""
        found: Lanes = values.take(self._warps[:, None] * self._width + np.arange(self._width), axis=-1, mode="clip")
        return found

    def _has_own_bit(self, mask: Pairs) -> Flags:
        found: Flags = _diagonal(mask) & self._own_bit != 0
        return found

    def _full_size(self, table: Lanes) -> Pairs:
        return np.broadcast_to(table.astype(np.uint64), (self.rows, *self._everyone.shape))

    def _first(self, pairs: Pairs) -> tuple[int, int] | None:
        """The lane numbers of one of the pairs."""
        by_caller = np.bitwise_or.reduce(pairs, axis=(0, 1))
        for thread in np.flatnonzero(by_caller)[:1]:
            bits = int(by_caller[thread])
            return int(self._lanes[thread]), (bits & -bits).bit_length() - 1
        return None


def _exactly(flags: Flags) -> _Truth:
    return _Truth(~flags, flags)


def _diagonal(pairs: Pairs) -> NDArray[np.uint64]:
    """With the axes `[row, caller]`, for a lane in the caller's own row."""
    return pairs.diagonal(axis1=0, axis2=1).T


def _packed(flags: NDArray[np.bool_]) -> Pairs:
    """Turns the last axis, of 32 or 64 lanes, into bits."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=-1, bitorder="little"))
    return packed.view(f"<u{packed.shape[-1]}")[..., 0].astype(np.uint64)


def _takes_active_lanes(op: n.If) -> bool:
    """A caller from the other side would then not be in that active mask, as the table supposes."""
    return any(isinstance(inner, n.ActiveLanes) for region in regions_of(op) for inner in walk(region))
