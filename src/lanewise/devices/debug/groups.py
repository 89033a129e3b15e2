"""Sorts the threads that reach a collective into their groups, and reports a group that is not whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from lanewise.devices.debug.group_layout import GroupLayout
from lanewise.devices.debug.state import LaunchState, Mask, Slots, Step
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import KernelError
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.values import Block, Group, RawMask, Subset

ONE = np.uint64(1)


def present_lanes(mask: Mask, width: int) -> Lanes:
    """For each thread, the bits of the lanes of its tile or warp that are in `mask`."""
    threads = np.arange(len(mask))
    bits = mask.astype(np.uint64) << (threads % width).astype(np.uint64)
    present: Lanes = np.bitwise_or.reduceat(bits, threads[::width])[threads // width]
    return present


class GroupCheck:
    """Checks that exactly the members of a collective's group have reached it."""

    def __init__(self, group: Group, span: Span, spelling: str, slots: Slots, *, may_leave: bool = False) -> None:
        self.may_leave = may_leave
        """Whether members may be absent, if they do nothing more."""
        self.group = group
        self.span = span
        self.spelling = spelling
        self.members = slots(group.members) if isinstance(group, Subset | RawMask) else None

    def assemble(self, state: LaunchState, mask: Mask) -> GroupLayout:
        count = len(mask)
        if isinstance(self.group, Block):
            if mask is state.everyone or mask.all():
                return self.whole(state, count)
            if not self.may_leave:
                self.absent(state, int(mask.argmax()), int(mask.argmin()))
            self.excuse(state, ~mask, mask, count)
            return GroupLayout(threads := state.active(mask), np.zeros_like(threads), count)
        width = state.kernel.warp_size if isinstance(self.group, RawMask) else self.group.width
        if self.members is None and mask is state.everyone and count % width == 0:
            return self.whole(state, width)
        threads = state.active(mask)
        lanes = threads % width
        members = np.full(len(threads), (1 << width) - 1, np.uint64)
        if self.members is not None:
            members &= state.gather(self.members, threads)
        if (outside := (members >> lanes.astype(np.uint64)) & ONE == 0).any():
            at = outside.argmax()
            text = f"calls `{self.spelling}` as lane {lanes[at]}, which is not in {self.describe(members[at])}"
            self.report(state, threads[at], text, "call it only from the lanes that it names")
        if (missing := members & ~present_lanes(mask, width)[threads]).any():
            if not self.may_leave:
                at = (missing != 0).argmax()
                self.absent(state, threads[at], threads[at] - lanes[at] + _lowest_lane(missing)[at])
            tiles, all_lanes = np.divmod(state.threads, width)
            by_tile = np.zeros(tiles[-1] + 1, np.uint64)
            np.bitwise_or.at(by_tile, threads // width, missing)
            self.excuse(state, by_tile[tiles] >> all_lanes.astype(np.uint64) & ONE != 0, mask, width)
            members &= ~missing
        leaders = threads - lanes + _lowest_lane(members)
        order = leaders.argsort(kind="stable")
        if self.members is not None:
            self.expect_agreement(state, threads, members, width)
        return GroupLayout(threads[order], leaders[order], width)

    def excuse(self, state: LaunchState, absent: Mask, present: Mask, width: int) -> None:
        """In lockstep, a thread that is about to return may not have done so yet. So the verdict is put off."""
        notes = [] if state.last_split is None else [Note(state.last_split, "threads last went different ways here")]

        def error(other: int) -> KernelError:
            first = other // width * width
            thread = first + int(present[first:].argmax())
            text = f"waits at `{self.spelling}` for {state.name(other)}, which passes by and goes on"
            code = "divergent-barrier" if isinstance(self.group, Block) else "divergent-collective"
            return state.finding(code, thread, self.span, text, notes, "bring every thread that has not returned here")

        state.excused.setdefault(absent.tobytes(), (absent, error))

    def whole(self, state: LaunchState, width: int) -> GroupLayout:
        if width not in state.whole_groups:
            state.whole_groups[width] = GroupLayout(state.threads, state.threads // width * width, width)
        return state.whole_groups[width]

    def expect_agreement(self, state: LaunchState, threads: Lanes, members: Lanes, width: int) -> None:
        given = state.scatter(members, threads)
        named = (members[:, None] >> np.arange(width, dtype=np.uint64)) & ONE != 0
        others = (threads // width * width)[:, None] + np.arange(width)
        if (disagrees := named & (given.take(others, mode="clip") != members[:, None])).any():
            at, lane = np.argwhere(disagrees)[0]
            other = others[at, lane]
            mine, theirs = self.describe(members[at]), self.describe(given[other])
            text = f"calls `{self.spelling}` with {mine}, but {state.name(other)}, which is in it, calls with {theirs}"
            self.report(state, threads[at], text, "give the same mask in every lane that it names")

    def describe(self, members: int) -> str:
        return f"{'the mask' if isinstance(self.group, RawMask) else 'the group'} {int(members):#x}"

    def absent(self, state: LaunchState, thread: int, other: int) -> NoReturn:
        if other >= len(state.threads):
            text = f"waits at `{self.spelling}` for lane {other % state.kernel.warp_size}, but the block ends before it"
            self.report(state, thread, text, "name only lanes that exist, or make the block a whole number of warps")
        notes = [] if state.last_split is None else [Note(state.last_split, "threads last went different ways here")]
        text = f"waits at `{self.spelling}` for {state.name(other)}, which does not come"
        self.report(state, thread, text, "bring every member here, or leave the absent ones out of the group", notes)

    def report(self, state: LaunchState, thread: int, text: str, help: str, notes: Sequence[Note] = ()) -> NoReturn:
        raise state.finding("inactive-lane", thread, self.span, text, notes, help)


def only_before_leaving(op: n.Store | n.Atomic | n.Barrier | n.Collective, step: Step) -> Step:
    """`step`, after it has made sure that no group has gone on without one of the threads that are here."""
    if isinstance(op, n.Store) and op.place.buffer.space == "local":
        return step

    def run(state: LaunchState, mask: Mask) -> Mask | None:
        for absent, error in state.excused.values():
            if np.count_nonzero(late := absent & mask):
                raise error(int(late.argmax()))
        return step(state, mask)

    return run


def _lowest_lane(bits: Lanes) -> Lanes:
    lowest: Lanes = np.bitwise_count(~bits & (bits - ONE)).astype(np.int64)
    return lowest
