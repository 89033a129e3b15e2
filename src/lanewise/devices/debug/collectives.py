"""The steps that threads take together: barriers, and every collective on every group."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.devices.debug.atomics import bits_of
from lanewise.devices.debug.group_layout import GroupLayout
from lanewise.devices.debug.groups import GroupCheck, present_lanes
from lanewise.devices.debug.matrices import MatrixStep
from lanewise.devices.debug.state import LaunchState, Mask, Slots, Step
from lanewise.devices.debug.undefined import mark_of_read, using
from lanewise.ir import nodes as n
from lanewise.ir.effects import needs_every_member
from lanewise.ir.evaluate import OPERATORS, Lanes
from lanewise.ir.values import Block

_SOURCES: dict[str, np.ufunc] = {"shuffle_xor": np.bitwise_xor, "shuffle_up": np.subtract, "shuffle_down": np.add}
_VOTES: dict[str, Callable[[Lanes], object]] = {"count": np.count_nonzero, "and": np.all, "or": np.any}


def step(op: n.Collective | n.Barrier | n.ActiveLanes, slots: Slots, region: Callable[[n.Region], Step]) -> Step:
    if isinstance(op, n.Collective):
        return _Collective(op, slots, region).run
    if isinstance(op, n.Barrier):
        return _barrier(op, slots)
    result = slots(op.result)

    def active_lanes(state: LaunchState, mask: Mask) -> Mask:
        state.values[result] = present_lanes(mask, state.kernel.warp_size)
        return mask

    return active_lanes


def _barrier(op: n.Barrier, slots: Slots) -> Step:
    spelling = ("__syncthreads" if slots.returns_leave else "sync_threads") + (f"_{op.vote}" if op.vote else "")
    group_check = GroupCheck(Block(), op.span, spelling, slots, may_leave=slots.returns_leave)
    predicate, results = slots(op.predicate), slots.all(op.results)

    def run(state: LaunchState, mask: Mask) -> Mask:
        here = group_check.assemble(state, mask)
        state.happens_before.barrier()
        if op.vote is not None:
            outcome = _VOTES[op.vote](state.gather(predicate, here.threads))
            state.values[results[0]] = np.array([outcome], op.results[0].type.dtype)
        return mask

    return run


class _Collective:
    def __init__(self, op: n.Collective, slots: Slots, region: Callable[[n.Region], Step]) -> None:
        self.op = op
        may_leave = slots.returns_leave and not needs_every_member(op)
        self.group_check = GroupCheck(op.group, op.span, op.spelling or op.op, slots, may_leave=may_leave)
        self.args, self.results = slots.all(op.args), slots.all(op.results)
        self.matrices = MatrixStep(op, slots) if op.matrices else None
        self.lane = -1 if op.lane is None else slots(op.lane)
        self.number = next((at for at, each in enumerate(slots.partial_shuffles) if each is op), 0)
        moved = zip(op.args, op.results, strict=True) if slots.partial_shuffles and op.lane else ()
        self.marks = [(slots.mark(arg), slots.mark(result)) for arg, result in moved]
        if isinstance(op.operator, n.Operator):
            assert isinstance(op.operator.body.exit, n.Yield)
            self.params, self.yielded = slots.all(op.operator.params), slots.all(op.operator.body.exit.values)
            self.body = region(op.operator.body)
            self.use_results = using(op, op.operator.body.exit.values, lambda state, mask: mask, slots)

    def run(self, state: LaunchState, mask: Mask) -> Mask:
        here = self.group_check.assemble(state, mask)
        args = [state.gather(slot, here.threads) for slot in self.args]
        for slot, result in zip(self.results, self.perform(state, here, args), strict=True):
            state.values[slot] = state.scatter(result, here.threads)
        return mask

    def perform(self, state: LaunchState, here: GroupLayout, args: list[Lanes]) -> list[Lanes]:
        if self.matrices:
            return self.matrices.perform(state, here.threads, args)
        match self.op.op:
            case "sync":
                state.happens_before.sync(here.threads, here.starts, here.groups)
                return []
            case "any" | "all":
                return [here.total(np.logical_or if self.op.op == "any" else np.logical_and, args[0])]
            case "ballot":
                return [here.ballot(args[0])]
            case "diverge" | "merge":
                return [here.ballot(side) for condition in args for side in (condition, ~condition)]
            case "match_any":
                return [_peers(here, args)]
            case "match_all":
                return [np.bitwise_count(_peers(here, args)) == here.sizes]
            case "reduce":
                return [value[here.firsts + here.sizes - 1] for value in self.scan(state, here, args)]
            case "inclusive_scan":
                return self.scan(state, here, args)
            case "exclusive_scan":
                scanned = self.scan(state, here, args)
                return [np.where(here.ranks > 0, np.roll(value, 1), np.zeros_like(value)) for value in scanned]
            case "sort":
                sources = np.lexsort((*reversed(args), here.groups))
                return [value[sources] for value in args]
        sources, absent = self.sources(state, here)
        for arg, result in self.marks:
            marks = np.where(absent, absent, state.gather(arg, here.threads)[sources])
            state.values[result] = state.scatter(marks, here.threads)
        return [np.where(absent, np.zeros((), value.dtype), value[sources]) for value in args]

    def sources(self, state: LaunchState, here: GroupLayout) -> tuple[Lanes, Lanes]:
        """The position that each thread of a shuffle or broadcast reads, and a mark where that lane is absent."""
        given = state.gather(self.lane, here.threads)
        if self.op.op == "broadcast":
            return here.firsts + given % here.sizes, np.zeros(len(given), np.int64)
        if self.op.op == "shuffle":
            lanes = given % here.width
        else:
            lanes = _SOURCES[self.op.op](here.lanes, given)
            lanes = np.where((lanes >= 0) & (lanes < here.width), lanes, here.lanes)
        positions = np.full(len(state.threads) + here.width, -1)
        positions[here.threads] = np.arange(len(here.threads))
        sources: Lanes = positions[here.threads - here.lanes + lanes]
        absent = (sources < 0) | (here.groups[sources] != here.groups)
        return sources, np.where(absent, mark_of_read(self.number, lanes), 0)

    def scan(self, state: LaunchState, here: GroupLayout, values: list[Lanes]) -> list[Lanes]:
        """Each round joins two adjacent runs of ranks, so an operator needs only to be associative."""
        values, distance = [value.copy() for value in values], 1
        while len(later := (here.ranks >= distance).nonzero()[0]):
            operands = [value[later - distance] for value in values] + [value[later] for value in values]
            for value, joined in zip(values, self.combine(state, here.threads[later], operands), strict=True):
                value[later] = joined
            distance *= 2
        return values

    def combine(self, state: LaunchState, threads: Lanes, operands: list[Lanes]) -> list[Lanes]:
        if isinstance(self.op.operator, str):
            return [OPERATORS[self.op.operator](*operands)]
        for slot, operand in zip(self.params, operands, strict=True):
            state.values[slot] = state.scatter(operand, threads)
        applying = state.scatter(np.ones(len(threads), np.bool_), threads)
        self.body(state, applying)
        self.use_results(state, applying)
        return [state.gather(slot, threads) for slot in self.yielded]


def _peers(here: GroupLayout, args: list[Lanes]) -> Lanes:
    """For each member, the bits of the members whose value has the same bits."""
    keys = np.stack([here.groups.astype(np.uint64), *(bits_of(value).astype(np.uint64) for value in args)])
    order = np.lexsort(keys)
    begins = np.append(True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0))
    bits = np.uint64(1) << here.lanes[order].astype(np.uint64)
    peers = np.empty(len(order), np.uint64)
    peers[order] = np.bitwise_or.reduceat(bits, begins.nonzero()[0])[begins.cumsum() - 1]
    return peers
