"""The words for each fault in the use of a collective or a barrier."""

from __future__ import annotations

import ast
from typing import assert_never

from lanewise.checks import findings as f
from lanewise.checks.wording import repairs
from lanewise.checks.wording.phrases import Text
from lanewise.checks.wording.repairs import handle_of, shuffle_source
from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, Constant, Group, RawMask, Subset, TileGroup

_MAX_REPEATS = 8
_STEPS = {
    "load": "so {} can differ too",
    "branch": "so {} can differ, since it depends on this test",
    "loop": "so the number of iterations can differ, and {} with it",
}
_UNPROVED_MASKS = {
    "mask": "cannot work out the mask of `{}`: it is not made of constants, thread indices, active masks and ballots",
    "callers": "cannot prove that exactly the lanes in its mask call `{}`: a test on the way is not comparable to it",
    "source": "cannot prove that `{}` reads a lane in its mask: the source depends on data",
    "use": "cannot prove that what `{}` reads from an absent lane is dropped: no test on the way shows it",
}


def collective_text(found: f.CollectiveFinding, kernel: Kernel) -> Text:
    match found:
        case f.MissingMembers():
            return _missing_members(found, kernel)
        case f.MissingBlocks(_, branch, origin):
            notes = [Note(branch.span, "blocks can go different ways here")]
            notes += [Note(origin.span, "this can differ between blocks")] * (origin.span != branch.span)
            help = "loop over the same range in every block, and test the block's own index inside the loop"
            if not isinstance(origin, n.Coordinate):
                help = "test what all blocks share, such as a plain load of what was written before a grid barrier"
            return Text("every block must reach a barrier of the grid", "so some blocks may not get here", help, notes)
        case f.PartialTile():
            return _partial_tile(found, kernel)
        case f.NonMember():
            return _non_member(found, kernel)
        case f.WrongMask():
            return _wrong_mask(found, kernel)
        case f.UnprovedMask(_, op, unknown):
            help = "use a group, such as a half of `lw.warp().diverged(p)`, or run the kernel on the `debug` target"
            if unknown == "use":
                help = "use the value only under a test of the source's bit in the mask, or run the kernel on `debug`"
            return Text(_UNPROVED_MASKS[unknown].format(_name(op)), "only `debug` checks this", help)
        case f.DivergentRank(_, op, origin):
            handle = handle_of(op, op.group, kernel)
            other = "go through `lw.shared`" if isinstance(op.group, Block) else f"use `{handle}.shuffle(v, source)`"
            help = (
                repairs.repair_origin(origin, op, op.group, kernel)
                or f"to let each member choose its own source, {other}"
            )
            message = f"`broadcast` needs the same rank in {_everyone(op.group, kernel)}"
            return Text(message, "so the rank can differ here", help, _origin_notes(origin, op.group, kernel))
        case f.DivergentCapture(_, op, captured, use, origin):
            if isinstance(captured, str):
                what, notes = f"the local array `{captured}`", [Note(use, f"each thread has its own `{captured}`")]
            else:
                name = f"`{captured.name}`" if captured.name else "a value"
                what = f"{name}, which must be the same in {_everyone(op.group, kernel)}"
                notes = [*_origin_notes(origin, op.group, kernel), Note(use, f"the operator uses {name} here")]
            help = "apply what differs to the value beforehand, or carry it in a tuple with the value"
            message = f"the operator of `{_name(op)}` captures {what}"
            return Text(message, "any member may apply the operator", help, notes)
        case f.DivergentMatrix(_, what, origin):
            message = f"{what} must be the same in all lanes of a warp, but it can differ"
            help = "compute it from `lw.warp_idx` and `lw.block_idx`, or take one lane's: `lw.warp().broadcast(v, 0)`"
            notes = _origin_notes(origin, TileGroup(kernel.warp_size), kernel)
            return Text(message, "the whole warp works on one matrix", help, notes)
        case f.DivergentArgument(_, parameter, origin):
            message = f"`{parameter}` is an `lw.Uniform`, but its value can differ within a warp"
            help = "pass a value that all lanes share, such as `lw.warp().broadcast(value, 0)`"
            notes = _origin_notes(origin, TileGroup(kernel.warp_size), kernel)
            return Text(message, f"so `{parameter}` can differ here", help, notes)
    assert_never(found)


def _missing_members(found: f.MissingMembers, kernel: Kernel) -> Text:
    op, everyone, (what, how) = found.op, _everyone(found.group, kernel), _parting(found, kernel)
    notes = _origin_notes(found.origin, found.group, kernel)
    notes.append(Note(found.branch.span, f"so {how}" if notes else how))
    if is_call := found.span != op.span:
        calls = list(op.span.callers())
        notes.append(Note(op.span, f"needs {everyone}"))
        notes += (Note(span, "reached through this call") for span in calls[: calls.index(found.span)])
    label = "and miss this call" if is_call else "and miss this"
    return Text(f"`{_name(op)}` needs {everyone}, but {what}", label, repairs.repair_missed(found, kernel), notes)


def _everyone(group: Group, kernel: Kernel) -> str:
    match group:
        case Block():
            return f"all {kernel.block_threads} threads of the block"
        case TileGroup(width):
            return f"all {width} lanes" + ("" if width == kernel.warp_size else " of its tile")
        case RawMask():
            return "all the lanes in its mask"
        case Subset(parent=None):
            return "all the lanes that were active at `lw.active_lanes()`"
    return "all the lanes of its half"


def _parting(found: f.MissingMembers, kernel: Kernel) -> tuple[str, str]:
    """What may have become of the missing members, and what the test does to them."""
    some = "some lanes of a warp" if found.group == TileGroup(kernel.warp_size) else "some lanes of a tile"
    if isinstance(found.group, Subset):
        some = "some lanes of the group" if found.group.parent is None else "some lanes of the half"
    elif isinstance(found.group, RawMask):
        some = "some lanes in the mask"
    elif isinstance(found.group, Block):
        some = f"some {'warps' if found.whole_warps else 'threads'} of a block"
    word = repairs.exit_word(found)
    if word == "return" and isinstance(found.branch, n.If):
        return "some may have returned", f"{some} can return here"
    if word == "continue":
        return "some may skip this iteration of the loop", f"{some} can skip the rest of the iteration here"
    if word:
        return "some may have left the loop", f"{some} can leave the loop before the others"
    return "only some may take this branch", f"{some} can go the other way here"


def _partial_tile(found: f.PartialTile, kernel: Kernel) -> Text:
    threads, width = kernel.block_threads, found.width
    unit = "warp" if width == kernel.warp_size else "tile"
    others = dict.fromkeys(op.span for op in found.ops if op.span != found.span)
    notes = [Note(span, f"this needs a whole {unit} too") for span in list(others)[:_MAX_REPEATS]]
    help = f"make the block a multiple of {width} threads, such as {threads + -threads % width}"
    if isinstance(found.ops[0].group, RawMask):
        help += "; or name only the lanes that exist, with the mask `lw.unsafe.warp_active_mask()`"
    elif (fitting := threads & -threads) > 1:
        help += f"; or use `lw.warp().tile({fitting})`"
    help += "; `lw.block()` and `lw.active_lanes()` work in a block of any size"
    present = threads % width
    has = f"has only {present}" if threads < width else f"ends in a {unit} of only {present}"
    message = f"`{_name(found.ops[0])}` needs {unit}s of {width} lanes, but a block of {threads} threads {has}"
    return Text(message, f"the last {unit} has no lane {present}", help, notes)


def _wrong_mask(found: f.WrongMask, kernel: Kernel) -> Text:
    name, caller, lane = _name(found.op), found.caller, found.lane
    active = "`lw.unsafe.warp_active_mask()` has exactly the lanes that get here"
    if found.fault == "omits-caller":
        help = f"call it only from the lanes that the mask names; {active}"
        if kernel.warp_size == 64 and caller >= 32:
            help = f"a warp has 64 lanes here, so a full mask is `~lw.u64(0)`; {active}"
        return Text(f"lane {caller} may call `{name}` with a mask that leaves it out", f"needs bit {caller}", help)
    if found.fault == "no-such-lane":
        ends = f"a block of {kernel.block_threads} threads ends before it"
        message = f"the mask of `{name}` names lane {lane}, but {ends}"
        return Text(message, f"the last warp has no lane {lane}", f"name only the lanes that exist; {active}")
    message = f"lane {caller} names lane {lane} in the mask of `{name}`, but that lane may call with another mask"
    return Text(message, "the masks differ", "give the same mask in every lane that it names")


def _non_member(found: f.NonMember, kernel: Kernel) -> Text:
    op, group, read = found.op, found.group, found.read
    used = [Note(found.use, "the undefined value is used here")] if found.use else []
    if isinstance(group, RawMask):
        assert read is not None
        label = f"lane {read.reader} reads lane {read.source}, which may not be in the mask"
        call = repairs.expression(op.span)
        mask, value = call.args[:2] if isinstance(call, ast.Call) and call.args[1:] else map(ast.Name, ("mask", "v"))
        help = f"use the value only under `if {_bracketed(mask)} >> {_bracketed(shuffle_source(op, kernel))} & 1:`"
        total = f"lw.unsafe.warp_reduce_add({ast.unparse(mask)}, {ast.unparse(value)})"
        help += f"; `{total}` and its like count only the lanes in the mask"
        return Text(f"`{_name(op)}` may read a lane outside its mask", label, help, used)
    handle, is_fixed = handle_of(op, group, kernel), isinstance(group.members, Constant)
    made = f"the half is lanes {_listed(group)}" if is_fixed else "the members are chosen here, at run time"
    notes = [Note(found.split, made)] if found.split else []
    if read is None:
        message = f"`{_name(op)}` is only for the lanes of its half, but others may call it"
        return Text(message, "lanes outside the half can get here", f"put it under `if {handle}:`", notes)
    reads, kind = "reads" if read.certain else "may read", "its half" if group.parent else "the active lanes"
    message = f"`{_name(op)}` {reads if is_fixed else 'may read'} a lane outside {kind}"
    label = f"lane {read.reader} {reads} lane {read.source}, which {'is not' if is_fixed else 'may not be'} a member"
    help = f"use the value only under `if {handle}.ballot(True).has({ast.unparse(shuffle_source(op, kernel))}):`"
    by_rank = f"`{handle}.broadcast(v, rank)` and `{handle}.reduce(op, v)` count only members"
    return Text(message, label, f"{_staying_within(group) if is_fixed else help}; {by_rank}", notes + used)


def _bracketed(operand: ast.expr) -> str:
    is_plain = isinstance(operand, ast.Name | ast.Constant | ast.Attribute | ast.Call | ast.Subscript)
    return ast.unparse(operand) if is_plain else f"({ast.unparse(operand)})"


def _origin_notes(origin: f.Origin | None, group: Group, kernel: Kernel) -> list[Note]:
    if origin is None:
        return []
    op, width, unit = origin.op, origin.width, repairs.unit_of(group)
    notes = [
        Note(span, _STEPS[kind].format(f"`{name}`" if name else "the result")) for span, kind, name in origin.steps
    ]
    spread = f"from {unit} to {unit}" if width == 1 else f"between runs of {width} lanes"
    if width == kernel.warp_size:
        spread = "from warp to warp"
    elif isinstance(op, n.Collective) and op.group == TileGroup(width) and width > 1:
        spread = "from tile to tile"
    match op:
        case n.Atomic():
            why = f"an atomic can give each {unit} a different value"
        case n.Clock():
            why = f"each {unit} reads the clock at its own time"
        case n.Load(place=place) if origin.writer:
            when = "with no barrier between this and the read" if place.buffer.space == "shared" else "by this kernel"
            why = f"can change while the {unit}s read it"
            notes.insert(0, Note(origin.writer, f"`{place.buffer.name}` is written here, {when}"))
        case _:
            why = f"differs {spread}" if isinstance(op, n.Coordinate) else f"can differ {spread}"
    return [Note(op.span, why), *notes]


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
