"""Handles to groups of threads. They are linear: `diverge` consumes a handle, and `merge` consumes both halves.

Which group a handle stands for is known at compile time, so handles never pass through the IR.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import Linearity, Split, TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue
from lanewise.ir import nodes as n
from lanewise.ir.structured import Edge
from lanewise.ir.types import u64
from lanewise.ir.values import TRUE, Block, Constant, Group, Operand, Subset, TileGroup, Value
from lanewise.ir.walk import group_operands
from lanewise.language.spellings import All, LaneSet


@dataclass(frozen=True, eq=False, repr=False)
class GroupSplit(Split):
    parent: Handle
    halves: list[Handle] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Handle(FrontValue):
    group: Group
    lanes: LaneSet | None = None
    """Its members, where they are known at compile time."""
    half_of: GroupSplit | None = None
    cut_from: Handle | None = None
    """If this is a tile of one half of a split, that half."""
    token: object = field(default_factory=object)
    """Its identity, which consuming it uses up. All names for this handle share it, and `merge` gives a new one."""

    def describe(self) -> str:
        match self.group:
            case Block():
                return "the block's handle"
            case TileGroup(width):
                return f"a handle to {width} adjacent lanes"
        return "a handle to some lanes" if self.lanes is None else f"a `Warp[{self.lanes}]`"

    def truth(self, cx: TypingContext) -> Operand:
        self.demand_usable(cx)
        return self.group.inside if isinstance(self.group, Subset) else TRUE

    def is_like(self, other: Handle) -> bool:
        return self.group == other.group and self.half_of is other.half_of and self.cut_from is other.cut_from

    def renewed(self) -> Handle:
        return replace(self, token=object())

    def demand_usable(self, cx: TypingContext) -> None:
        if (taken := cx.state.taken.get(self.token)) is not None:
            help = "use the handle that `lw.merge` gives back: `warp = lw.merge(a, b)`"
            notes = [Note(taken, "taken here")]
            raise cx.refuse("consumed-handle", "this handle has been consumed", help, notes, label="and used here")
        # After an error, the paths may have disagreed on what is open.
        if self.half_of is not None and self.half_of not in cx.state.open and not cx.errors:
            note = Note(self.half_of.span, "split here, and merged since")
            raise cx.refuse("consumed-handle", "this half has been merged", "use the handle of the whole", [note])
        if not all(map(cx.visible, group_operands(self.group))):
            message = "this handle was made inside a loop or a branch, and cannot be used outside it"
            raise cx.refuse("unsupported", message, "make it before the loop or the branch")
        if self.cut_from is not None:
            self.cut_from.demand_usable(cx)
        if isinstance(self.group, TileGroup) and not cx.trusted:
            own = self.cut_from.half_of if self.cut_from else None
            later = cx.state.open[cx.state.open.index(own) + 1 :] if own in cx.state.open else cx.state.open
            if later:
                message = "the warp is split here, so neither it nor its tiles can be used"
                help = "use one of the halves, or call `lw.merge` first"
                raise cx.refuse("consumed-handle", message, help, [Note(later[-1].span, "split here")])


def whole_warp(width: int) -> Handle:
    return Handle(TileGroup(width), All)


def diverge(
    cx: TypingContext, parent: Handle, condition: Operand, sides: tuple[LaneSet, LaneSet] | None
) -> list[Handle]:
    """The half where `condition` holds, and the other. `sides` are their lanes, if they are known."""
    group = parent.group
    assert isinstance(group, TileGroup | Subset)
    parent.demand_usable(cx)
    members: Sequence[Operand]
    if sides is None:
        members = masks = (Value(u64), Value(u64))
        cx.add(n.Collective(cx.span, masks, "diverge", group, (condition,), spelling="diverge"))
    else:
        members = [Constant(u64, sum(1 << lane for lane in side.lanes(group.width))) for side in sides]
        cx.add(n.Collective(cx.span, (), "diverge", group, spelling="diverge"))
    if (split := _split_to_resume(cx, parent, sides)) is None:
        inside, split = parent.truth(cx), GroupSplit(cx.span, parent)
        conditions = (condition, cx.prim("not", condition))
        halves = (Subset(group.width, members[k], cx.prim("and", inside, conditions[k]), group) for k in (0, 1))
        split.halves.extend(Handle(half, sides[k] if sides else None, split) for k, half in enumerate(halves))
    cx.state = Linearity((*cx.state.open, split), {**cx.state.taken, parent.token: cx.span})
    return [half.renewed() for half in split.halves]


def _split_to_resume(cx: TypingContext, parent: Handle, sides: tuple[LaneSet, LaneSet] | None) -> GroupSplit | None:
    """A loop or a branch may merge the halves that enter it, and split the same lanes again for what follows."""
    for split in (split for outside in cx.open_outside for split in outside if split not in cx.state.open):
        assert isinstance(split, GroupSplit)
        if split.parent.is_like(parent) and tuple(half.lanes for half in split.halves) == sides:
            return split
    return None


def merge(cx: TypingContext, a: FrontValue, b: FrontValue) -> Handle:
    for half in (a, b):
        if not isinstance(half, Handle):
            raise cx.refuse("type-mismatch", f"`lw.merge` takes two handles, not {half.describe()}")
        half.demand_usable(cx)
    assert isinstance(a, Handle) and isinstance(b, Handle)
    if a.half_of is None or a.half_of is not b.half_of or a.group is b.group:
        origins = (("first", a.half_of), ("second", b.half_of))
        message = "these two handles are not the halves of one split"
        help = "merge the two results of one `diverge`, innermost split first"
        notes = [Note(split.span, f"the {which} comes from this split") for which, split in origins if split]
        raise cx.refuse("merge-mismatch", message, help, notes)
    close(cx, a, b)
    return a.half_of.parent.renewed()


def close(cx: TypingContext, a: Handle, b: Handle) -> None:
    split = a.half_of
    assert split is not None
    cx.add(n.Collective(cx.span, (), "merge", split.parent.group, spelling="merge"))
    still_open = tuple(other for other in cx.state.open if other is not split)
    cx.state = Linearity(still_open, {**cx.state.taken, a.token: cx.span, b.token: cx.span})


def restore_parent(cx: TypingContext, a: Handle, b: Handle) -> None:
    """Ends `diverged` and `with_diverged`: merges the halves, and makes their parent's own handle usable again."""
    split = a.half_of
    assert split is not None
    if split not in cx.state.open:
        message = "these halves have been merged already"
        help = "leave out `lw.merge`: the halves are merged at the end"
        notes = [Note(cx.state.taken.get(a.token, split.span), "merged here")]
        raise cx.refuse("consumed-handle", message, help, notes)
    demand_merged(cx, cx.state.open[: cx.state.open.index(split) + 1], cx.state, cx.span)
    close(cx, a, b)
    taken = {token: span for token, span in cx.state.taken.items() if token is not split.parent.token}
    cx.state = Linearity(cx.state.open, taken)


def demand_merged(cx: TypingContext, allowed: Sequence[Split], linearity: Linearity, leaving: Span | None) -> None:
    """Reports each split that is open, beyond those that are `allowed` to be."""
    for split in linearity.open:
        # A refused statement may have been the merge.
        if split not in allowed and all(error.code == "unmerged-warp" for error in cx.errors):
            notes = [] if leaving is None or leaving == split.span else [Note(leaving, "still split on this path")]
            help = "call `lw.merge(a, b)` on every path, or write `with warp.diverged(condition) as (a, b):`"
            message = "the halves of this split are not merged on every path"
            cx.report(Refusal(diagnose("unmerged-warp", split.span, message, help=help, notes=notes)))


def join_linearity(cx: TypingContext, edges: Sequence[Edge[FrontValue]]) -> Linearity:
    everywhere = tuple(s for s in edges[0].state.open if all(s in edge.state.open for edge in edges))
    taken: dict[object, Span] = {}
    for edge in edges:
        demand_merged(cx, everywhere, edge.state, edge.span)
        taken |= edge.state.taken
    return Linearity(everywhere, taken)
