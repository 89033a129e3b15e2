"""The words of each refusal. A place is reported once for each code, and explained only when it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.control import Divergence
from lanewise.checks.collectives.origins import Origin, tested_by, trace
from lanewise.checks.collectives.repairs import exit_word, handle_of, repair_missed, repair_origin
from lanewise.checks.collectives.shuffles import Stray
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.values import Block, Constant, Group, Operand, Subset, Tile, Value
from lanewise.ir.walk import walk

_MAX_REPEATS = 8


class Reports:
    def __init__(self, facts: Uniformity) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._facts = facts
        self._kernel = facts.kernel
        self._reported: set[tuple[str, Span]] = set()
        self._trace: Callable[[tuple[Operand, ...], Group], Origin] = cache(partial(trace, facts))

    def _is_new(self, kind: str, span: Span) -> bool:
        new = (kind, span) not in self._reported
        self._reported.add((kind, span))
        return new

    def _add(self, code: str, span: Span, message: str, label: str, help: str, notes: Iterable[Note] = ()) -> None:
        self.diagnostics.append(diagnose(code, span, message, label=label, help=help, notes=notes))

    def missed(self, op: n.Collective | n.Barrier, group: Group, divergence: Divergence) -> None:
        """Points at the collective, or at the call that leads to it from the function that splits the group."""
        code = "divergent-barrier" if isinstance(group, Block) else "divergent-collective"
        chain = [op.span, *op.span.callers()]
        place = next((span for span in chain if span.caller == divergence.branch.span.caller), op.span)
        if not self._is_new(code, place):
            return
        what, how = self._parting(group, divergence)
        origin = self._trace(tested_by(divergence.branch), group)
        notes = [*origin.notes, Note(divergence.branch.span, f"so {how}" if origin.notes else how)]
        if place is not op.span:
            notes.append(Note(op.span, f"needs {self._everyone(group)}"))
            notes += (Note(span, "reached through this call") for span in chain[1 : chain.index(place)])
        message = f"`{_name(op)}` needs {self._everyone(group)}, but {what}"
        label = "and miss this" if place is op.span else "and miss this call"
        self._add(code, place, message, label, repair_missed(self._facts, op, group, divergence, origin.op), notes)

    def _everyone(self, group: Group) -> str:
        match group:
            case Block():
                return f"all {self._kernel.block_threads} threads of the block"
            case Tile(width):
                return f"all {width} lanes" + ("" if width == self._kernel.warp_size else " of its tile")
            case Subset(parent=None):
                return "all the lanes that were active at `lw.active_lanes()`"
        return "all the lanes of its half"

    def _parting(self, group: Group, divergence: Divergence) -> tuple[str, str]:
        """What may have become of the missing members, and what the test does to them."""
        some = f"some lanes of {self._kind(group)}"
        if isinstance(group, Block):
            whole_warps = self._facts.widest(divergence.same, self._facts.threads.everyone) == self._kernel.warp_size
            some = f"some {'warps' if whole_warps else 'threads'} of a block"
        word = exit_word(divergence)
        if word == "return" and isinstance(divergence.branch, n.If):
            return "some may have returned", f"{some} can return here"
        if word == "continue":
            return "some may skip this turn of the loop", f"{some} can skip the rest of the turn here"
        if word:
            return "some may have left the loop", f"{some} can leave the loop before the others"
        return "only some may take this branch", f"{some} can go the other way here"

    def _kind(self, group: Group) -> str:
        if isinstance(group, Subset):
            return "the group" if group.parent is None else "the half"
        return "a warp" if group == Tile(self._kernel.warp_size) else "a tile"

    def partial_tile(self, width: int, ops: Sequence[n.Collective]) -> None:
        """One error for them all, since one change repairs them all."""
        threads, first = self._kernel.block_threads, ops[0]
        unit = "warp" if width == self._kernel.warp_size else "tile"
        others = dict.fromkeys(op.span for op in ops if op.span != first.span)
        notes = [Note(span, f"this needs a whole {unit} too") for span in list(others)[:_MAX_REPEATS]]
        help = f"make the block a multiple of {width} threads, such as {threads + -threads % width}"
        if (fitting := threads & -threads) > 1:
            help += f"; or use `lw.warp().tile({fitting})`"
        help += "; `lw.block()` and `lw.active_lanes()` work in a block of any size"
        present = threads % width
        has = f"has only {present}" if threads < width else f"ends in a {unit} of only {present}"
        message = f"`{_name(first)}` needs {unit}s of {width} lanes, but a block of {threads} threads {has}"
        self._add("partial-warp", first.span, message, f"the last {unit} has no lane {present}", help, notes)

    def outsider(self, op: n.Collective, group: Subset) -> None:
        if not self._is_new("inactive-lane", op.span):
            return
        handle = handle_of(op, "half")
        message = f"`{_name(op)}` is only for the lanes of its half, but others may call it"
        label = "lanes outside the half can get here"
        self._add("inactive-lane", op.span, message, label, f"put it under `if {handle}:`", self._made(group))

    def stray_read(self, op: n.Collective, group: Subset, stray: Stray) -> None:
        if not self._is_new("inactive-lane", op.span):
            return
        handle, is_fixed = handle_of(op, "half"), isinstance(group.members, Constant)
        kind = "its half" if group.parent else "the active lanes"
        reads = "reads" if stray.certain else "may read"
        message = f"`{_name(op)}` {'reads' if stray.certain and is_fixed else 'may read'} a lane outside {kind}"
        label = (
            f"lane {stray.reader} {reads} lane {stray.source}, which {'is not' if is_fixed else 'may not be'} a member"
        )
        by_rank = f"`{handle}.broadcast(v, rank)` and `{handle}.reduce(op, v)` count only members"
        if is_fixed:
            help = f"{_staying_within(group)}; {by_rank}"
        else:
            help = f"read from `first()` of this group's own `match_any`, or of a `ballot` that is not empty; {by_rank}"
        self._add("inactive-lane", op.span, message, label, help, self._made(group))

    def _made(self, group: Subset) -> list[Note]:
        """A half that is known at compile time is only a constant, so its split is looked up by its parent."""
        if isinstance(group.members, Value):
            span = self._facts.definitions.op[group.members].span
            return [Note(span, "the members are chosen here, at run time")]
        splits = [
            op.span
            for op in walk(self._kernel.body)
            if isinstance(op, n.Collective) and op.op == "diverge" and not op.args and op.group == group.parent
        ]
        return [Note(splits[0], f"the half is lanes {_listed(group)}")] if len(set(splits)) == 1 else []

    def differing_rank(self, op: n.Collective, rank: Operand) -> None:
        if not self._is_new("rank", op.span):
            return
        origin, handle = self._trace((rank,), op.group), handle_of(op, "group")
        other = "go through `lw.shared`" if isinstance(op.group, Block) else f"use `{handle}.shuffle(v, source)`"
        help = repair_origin(origin.op, handle, op.group) or f"to let each member choose its own source, {other}"
        message = f"`broadcast` needs the same rank in {self._everyone(op.group)}"
        self._add("divergent-collective", op.span, message, "so the rank can differ here", help, origin.notes)

    def differing_capture(self, op: n.Collective, value: Value, use: Span) -> None:
        if not self._is_new("capture", op.span):
            return
        name = f"`{value.name}`" if value.name else "a value"
        notes = [*self._trace((value,), op.group).notes, Note(use, f"the operator uses {name} here")]
        message = f"the operator of `{_name(op)}` captures {name}, which must be the same in {self._everyone(op.group)}"
        self._add("divergent-collective", op.span, message, "any member may apply the operator", _CAPTURE_HELP, notes)

    def captured_local(self, op: n.Collective, access: n.Load | n.Store) -> None:
        if not self._is_new("capture", op.span):
            return
        name = access.place.buffer.name
        message = f"the operator of `{_name(op)}` captures the local array `{name}`"
        notes = [Note(access.span, f"each thread has its own `{name}`")]
        self._add("divergent-collective", op.span, message, "any member may apply the operator", _CAPTURE_HELP, notes)

    def differing_argument(self, op: n.DemandUniform) -> None:
        if not self._is_new(f"argument {op.parameter}", op.span):
            return
        origin = self._trace((op.value,), Tile(self._kernel.warp_size))
        message = f"`{op.parameter}` is an `lw.Uniform`, but its value can differ within a warp"
        help = "pass a value that all lanes share, such as `lw.warp().broadcast(value, 0)`"
        self._add("type-mismatch", op.span, message, f"so `{op.parameter}` can differ here", help, origin.notes)


_CAPTURE_HELP = "apply what differs to the value beforehand, or carry it in a tuple with the value"


def _name(op: n.Collective | n.Barrier) -> str:
    if isinstance(op, n.Collective):
        return op.spelling or op.op
    if op.span.text.replace(" ", "").endswith(".sync()"):
        return "sync"
    return "sync_threads" + (f"_{op.vote}" if op.vote else "")


def _lanes(half: Subset) -> list[int]:
    assert isinstance(half.members, Constant)
    return [lane for lane in range(half.width) if int(half.members.value) >> lane & 1]


def _listed(half: Subset) -> str:
    lanes = _lanes(half)
    return ", ".join(map(str, lanes if len(lanes) <= 4 else [*lanes[:2], "...", lanes[-1]]))


def _staying_within(half: Subset) -> str:
    lanes = _lanes(half)
    stride = lanes[1] - lanes[0] if lanes[1:] else 1
    distances = [stride << bit for bit in range(len(lanes).bit_length() - 1)]
    if not distances:
        return "this half has only one lane"
    listed = ", ".join(map(str, distances[:-1])) + " or " * (len(distances) > 1) + str(distances[-1])
    return f"`shuffle_xor` by {listed} stays within these lanes"
