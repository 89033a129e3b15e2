"""The words for a race between two accesses."""

from __future__ import annotations

from lanewise.checks.findings import DataRace, RaceUnlessEqual, RacingAccess, SuspectedRace, UnprovedRace
from lanewise.checks.wording.phrases import Text, because, coordinates, of_block, with_sizes
from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import block_axes, contains

_FENCE_THE_LOCK = "call `lw.thread_fence()` after taking the lock, and again before releasing it"


def unproved_race_text(race: UnprovedRace) -> Text:
    if isinstance(race, SuspectedRace):
        return _suspected_race_text(race)
    a, b = race.first, race.second
    message = f"cannot prove that no two threads race on `{b.place.buffer.name}`: {because(race.reason)}"
    notes = [] if a.span == b.span else [Note(a.span, f"another thread {_verb(a)} here")]
    return Text(message, "may race", "run it on the `debug` target, which finds races as they happen", notes)


def _suspected_race_text(race: SuspectedRace) -> Text:
    a, b, name = race.first, race.second, race.second.place.buffer.name
    if race.pattern == "read-modify-write":
        message = f"threads may update one element of `{name}` at once and lose an update: {because(race.reason)}"
        help = f"update it in one step with an atomic, such as `lw.atomic_add({name}, index, value)`"
        help += ', or give `allow=["data-race"]` if no two threads ever have the same index'
        notes = [] if a.span.line == b.span.line else [Note(a.span, f"another thread {_verb(a)} here")]
        return Text(message, "not atomic", help, notes)
    if race.pattern == "plain-flag":
        message = f"a loop waits for `{name}` to change, and this access to it is not atomic"
        store, load = f"write `lw.atomic_store({name}, index, value)`", f"write `lw.atomic_load({name}, index)`"
        help = store if isinstance(b, n.Store) else load
        return Text(message, "not atomic", help, [Note(a.span, f"another thread {_verb(a)} here")])
    if race.pattern == "lookup":
        message = f"one thread may read an element of `{name}` that another is overwriting: {because(race.reason)}"
        help = "write to a second array; or, if only one block shares it, call `lw.sync_threads()` between the two"
        return Text(message, f"one thread {_verb(b)} here", help, [Note(a.span, f"another thread {_verb(a)} here")])
    if race.pattern == "warp-sync":
        message = f"a warp's sync orders only its own lanes, and two warps may touch one element of `{name}`"
        help = "call `lw.sync_threads()` between the two, or give each warp a row of its own"
        notes = [Note(a.span, f"another warp {_verb(a)} here")]
        return Text(f"{message}: {because(race.reason)}", f"one warp {_verb(b)} here", help, notes)
    if race.atomic is None:
        message = f"no sync lies between a write and a read of `{name}`, and two threads may touch one element"
        notes = [] if a.span == b.span else [Note(a.span, f"another thread {_verb(a)} here")]
        help = "call `lw.sync_threads()` between the two; a loop also needs one before its next iteration"
        return Text(f"{message}: {because(race.reason)}", f"one thread {_verb(b)} here", help, notes)
    if race.pattern == "loaded-slot":
        message = f"two threads may load the same count, and then write one element of `{name}`"
        counter = race.atomic.place.buffer.name
        help = f"take the slot from the update itself: `slot = lw.atomic_add({counter}, index, 1)`"
        return Text(message, "may race", help, [Note(race.atomic.span, "another thread may get the same value here")])
    message = f"this may read an old value of what another block writes to `{name}`"
    written = f"another block {_verb(a)}"
    if race.pattern == "early-release":
        notes = [Note(a.span, f"{written} here"), Note(race.atomic.span, "only some of its threads get here")]
        help = "call `lw.sync_threads()` after the write, and before the fence and the atomic"
        return Text(f"{message}: the atomic does not wait for the writer", "not ordered after the write", help, notes)
    if race.pattern == "unfenced-lock":
        notes = [Note(a.span, f"{written} here"), Note(race.atomic.span, "this lock orders no other access")]
        return Text(f"{message}: the lock lacks a fence", "not ordered after the write", _FENCE_THE_LOCK, notes)
    if race.pattern == "no-acquire":
        notes = [Note(a.span, f"{written} here"), Note(race.atomic.span, "this atomic orders no other access")]
        help = "call `lw.thread_fence()` after the atomic and before this load, or wait with `lw.atomic_load`"
        return Text(f"{message}: no fence or acquire follows the atomic", "not ordered after the write", help, notes)
    help = "call `lw.thread_fence()` after the write and before the atomic, or publish with `lw.atomic_store`"
    notes = [Note(a.span, f"{written} here, and no release follows")]
    return Text(f"{message}: no fence or release publishes the write", "not ordered after the write", help, notes)


def race_text(race: DataRace, kernel: Kernel) -> Text:
    if race.is_pending:
        return _pending_copy_text(race)
    a, b, ids = race.first.op, race.second.op, (race.first.thread, race.second.thread)
    threads, elements = [coordinates(each.thread) for each in ids], (_element(race.first), _element(race.second))
    if one_block := ids[0].block == ids[1].block:
        who = f"threads {' and '.join(threads if ids[0].rank < ids[1].rank else threads[::-1])}{of_block(ids[0])}"
        why = "with no barrier between " + ("them" if a.span.line == b.span.line else "these lines")
    else:
        threads = [f"{coordinates(each.thread)} of block {coordinates(each.block)}" for each in ids]
        who, why = f"thread {threads[0]} and thread {threads[1]}", "and nothing orders two blocks"
    verb = "write" if _verb(a) == _verb(b) else "touch"
    alias = "" if elements[0] == elements[1] else f", which may be {elements[1]}"
    # In an unrolled loop, only the order of the lines shows that the two are in different iterations.
    wraps = one_block and (race.different_iterations or (a.span.caller == b.span.caller and b.span.line < a.span.line))
    notes = [Note(a.span, f"thread {threads[0]} {_verb(a)} {elements[0]}{' in another iteration' * wraps}")]
    if a.span.caller != b.span.caller:
        notes += [Note(call, "reached through this call") for call in a.span.callers()]
    guard = f", unless a condition keeps one of them away: {because(race.condition)}" if race.condition else ""
    if isinstance(race, RaceUnlessEqual) and race.condition:
        guard = f", unless they write the same value: {because(race.condition)}"
    call = with_sizes({**race.sizes, **dict(race.arguments)})
    message = f"{call}{who} both {verb} {elements[0]}{alias}, {why}{guard}"
    return Text(message, f"thread {threads[1]} {_verb(b)} {elements[1]}", _repair(race, kernel, wraps), notes)


def _pending_copy_text(race: DataRace) -> Text:
    (copy, copier, _), (access, toucher, _) = race.first, race.second
    end = "to" if access_kind(copy).writes else "from"
    whose = "its own" if copier == toucher else f"thread {coordinates(copier.thread)}'s"
    action = f"thread {coordinates(toucher.thread)}{of_block(toucher)} {_verb(access)} {_element(race.second)}"
    guard = f", unless a condition keeps one of them away: {because(race.condition)}" if race.condition else ""
    call = with_sizes({**race.sizes, **dict(race.arguments)})
    message = f"{call}{action} while {whose} copy {end} it may still be running{guard}"
    help = "after the copy, call `lw.commit_copies()` and a `lw.wait_copies()` that does not leave its batch pending"
    help += "" if copier == toucher else ", and then `lw.sync_threads()`"
    notes = [Note(copy.span, f"the copy starts here{', in an earlier iteration' * race.different_iterations}")]
    return Text(message, "before the copy is complete", help, notes)


def _verb(op: n.Load | n.Store | n.Atomic) -> str:
    return ("reads", "writes", "atomically reads", "atomically updates")[access_kind(op)]


def _element(access: RacingAccess) -> str:
    place = access.op.place
    return place.buffer.element_name(place.field, access.indices)


def _repair(race: DataRace, kernel: Kernel, wraps: bool) -> str:
    (a, first, _), (b, second, _) = race.first, race.second
    if a.place.buffer is not b.place.buffer:
        return "take the pair out of `may_alias`, or let each thread touch only the elements that it writes"
    if race.is_locked:
        return _FENCE_THE_LOCK
    apart = [axis for axis, (x, y) in enumerate(zip(first.block, second.block, strict=True)) if x != y]
    if apart and block_axes(kernel.body).isdisjoint(apart) and (apart[0] > 0 or kernel.repeated_axes):
        axis = "xyz"[apart[0]]
        return f"blocks along {axis} repeat the same work: launch only one along {axis}, or use `lw.block_idx.{axis}`"
    one_statement = a.span.line == b.span.line and a.span.caller == b.span.caller
    if one_statement and a is not b and race.same_indices:
        return f"update it in one step with an atomic, such as `lw.atomic_add({b.place.buffer.name}, index, value)`"
    if a is b:
        return "give each thread its own element, let only one thread write, or use an atomic"
    if first.block != second.block:
        if contains(kernel.body, n.GridBarrier):
            return "call `lw.grid().sync()` between the two; a loop also needs one before its next iteration"
        return "no barrier reaches across blocks: write to a second array, use atomics, or launch two kernels"
    barrier = "`lw.sync_threads()`"
    if first.rank // kernel.warp_size == second.rank // kernel.warp_size:
        barrier += " (or `lw.warp().sync()`, if only the lanes of one warp share it)"
    if one_statement and not wraps:
        help = f"read into a variable, call {barrier}, write, and call it again before the next read"
        is_shared_by_blocks = b.place.buffer.space == "global" and not kernel.is_one_block
        return help + "; if other blocks touch it too, write to a second array instead" * is_shared_by_blocks
    return f"call {barrier} " + ("at the end of the loop's body" if wraps else "between the two")
