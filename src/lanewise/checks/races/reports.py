"""The diagnostic for each verdict on a pair of accesses."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.checks.races.finder import Race
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.witness import block_name, coordinates, with_sizes
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.ir import nodes as n
from lanewise.logic.model import Model
from lanewise.logic.terms import Term


def race_diagnostic(launch: LaunchFacts, race: Race) -> Diagnostic:
    a, b, model = race.first, race.second, race.model
    if model is None:
        message = f"cannot prove that no two threads race on `{b.op.place.buffer.name}`: {race.reason}"
        notes = [] if a.op.span == b.op.span else [Note(a.op.span, f"another thread {_verb(a)} here")]
        help = "run it on the `debug` target, which finds races as they happen"
        return diagnose("unproved", b.op.span, message, label="may race", help=help, notes=notes, severity="note")

    def other(terms: Sequence[Term]) -> list[Term]:
        return [race.other.term(term) for term in terms]

    blocks = launch.block, other(launch.block)
    one_block = all(model.value(x) == model.value(y) for x, y in zip(*blocks, strict=True))
    threads = [coordinates(axes, model) for axes in (launch.thread, other(launch.thread))]
    elements = _element(a, a.indices, model), _element(b, other(b.indices), model)
    if one_block:
        ranks = model.value(launch.rank), model.value(race.other.term(launch.rank))
        who = f"threads {' and '.join(threads if ranks[0] < ranks[1] else threads[::-1])}{block_name(blocks[0], model)}"
        why = "with no barrier between " + ("them" if a.op.span.line == b.op.span.line else "these lines")
    else:
        threads = [f"{name} of block {coordinates(axes, model)}" for name, axes in zip(threads, blocks, strict=True)]
        who, why = f"thread {threads[0]} and thread {threads[1]}", "and nothing orders two blocks"
    verb = "write" if _verb(a) == _verb(b) else "touch"
    alias = "" if elements[0] == elements[1] else f", which may be {elements[1]}"
    iterations = [(loop.counter, race.other.term(loop.counter)) for loop in a.loops if loop in b.loops]
    wraps = one_block and any(model.value(x) != model.value(y) for x, y in iterations)
    wraps |= one_block and a.op.span.caller == b.op.span.caller and b.op.span.line < a.op.span.line
    notes = [Note(a.op.span, f"thread {threads[0]} {_verb(a)} {elements[0]}{' in another turn' * wraps}")]
    if a.op.span.caller != b.op.span.caller:
        notes += [Note(call, "reached through this call") for call in a.op.span.callers()]
    certain = race.verdict == "certain"
    guard = "" if certain else f", unless a condition keeps one of them away: {race.reason}"
    return diagnose(
        "data-race" if certain else "possible-race",
        b.op.span,
        f"{with_sizes(launch, model)}{who} both {verb} {elements[0]}{alias}, {why}{guard}",
        label=f"thread {threads[1]} {_verb(b)} {elements[1]}",
        help=_repair(launch, race, model, one_block, wraps),
        notes=notes,
        severity="error" if certain else "warning",
    )


def _verb(access: SymbolicAccess) -> str:
    if isinstance(access.op, n.Atomic):
        return "atomically " + ("reads" if access.op.op == "load" else "updates")
    return "reads" if isinstance(access.op, n.Load) else "writes"


def _element(access: SymbolicAccess, indices: Sequence[Term], model: Model) -> str:
    place = access.op.place
    shown = ", ".join("..." if index.doubt else str(model.value(index)) for index in indices)
    return ".".join([f"{place.buffer.name}[{shown}]", *place.field.path])


def _repair(launch: LaunchFacts, race: Race, model: Model, one_block: bool, wraps: bool) -> str:
    a, b = race.first, race.second
    name = b.op.place.buffer.name
    if a.op.place.buffer is not b.op.place.buffer:
        return "take the pair out of `may_alias`, or let each thread touch only the elements that it writes"
    one_statement = a.op.span.line == b.op.span.line and a.op.span.caller == b.op.span.caller
    if one_statement and a.op is not b.op and a.indices == b.indices:
        return f"update it in one step with an atomic, such as `lw.atomic_add({name}, index, value)`"
    if a.op is b.op:
        return "give each thread its own element, let only one thread write, or use an atomic"
    if not one_block:
        return "no barrier reaches across blocks: write to a second array, use atomics, or launch two kernels"
    warps = {model.value(rank) // launch.kernel.warp_size for rank in (launch.rank, race.other.term(launch.rank))}
    barrier = "`lw.sync_threads()`"
    if len(warps) == 1:
        barrier += " (or `lw.warp().sync()`, if only the lanes of one warp share it)"
    if one_statement and not wraps:
        return f"read into a variable, call {barrier}, write, and call it again before the next read"
    return f"call {barrier} " + ("at the end of the loop's body" if wraps else "between the two")
