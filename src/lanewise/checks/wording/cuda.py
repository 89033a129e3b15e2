"""Words the checks' findings for a kernel that was written in CUDA C++."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import dropwhile

from lanewise.checks import findings as f
from lanewise.checks.cuda.findings import AbsentValue, CudaFinding, Graded, PassedBy
from lanewise.checks.cuda.launch import BLOCK_SIZES, GRID_SIZES
from lanewise.checks.wording.bounds import half_guarded_clause
from lanewise.checks.wording.collectives import collective_text
from lanewise.checks.wording.deadlock import deadlock_text
from lanewise.checks.wording.phrases import Text, because, coordinates, number, of_block
from lanewise.checks.wording.races import race_text, unproved_race_text
from lanewise.checks.wording.uninitialized import uninitialized_text
from lanewise.diagnostics.cuda_words import in_cuda_words
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Block, RawMask
from lanewise.ir.walk import walk

_LOCKSTEP_HELP = (
    "since Volta, `volatile` does not keep a warp in step: read into a variable, call `__syncwarp()`, write, and call "
    "it again, or use `__shfl_down_sync`"
)


def word(graded: Graded, kernel: Kernel) -> Diagnostic:
    message, label, help, notes = _text(graded.finding, kernel)
    if graded.code == "warp-lockstep":
        message, help = f"this takes a warp to run in lockstep: {message}", _LOCKSTEP_HELP
    span, help = graded.finding.span, in_cuda_words(help)
    found = diagnose(graded.code, span, message, label=label, help=help, notes=notes, severity=graded.severity)
    # A recursive template reaches a line through the same call many times.
    once_each = {(str(note.span), note.message): note for note in reversed(found.notes)}
    return replace(found, notes=tuple(note for note in found.notes if once_each[str(note.span), note.message] is note))


def _text(found: CudaFinding, kernel: Kernel) -> Text:
    match found:
        case PassedBy():
            return _passed_by(found)
        case AbsentValue(_, op, None):
            message = f"{_name(op)} uses the value of a lane that does not exist, in a block of {kernel.block_threads}"
            return Text(message, "gives an undefined value", "launch whole warps, or drop the value of such a lane")
        case AbsentValue(_, op, branch) if branch:
            help = "do not return early: give the idle threads a neutral value, and guard only their accesses"
            notes = [Note(branch.span, "some threads may return here, and others not")]
            message = f"{_name(op)} may use the value of a thread that has returned"
            return Text(message, "may give an undefined value", help, notes)
        case f.WrongMask(_, op, "omits-caller", caller):
            message = f"lane {caller} calls {_name(op)} with a mask that leaves it out"
            return Text(message, "the result is undefined", "call it only from the lanes that the mask names")
        case f.WrongMask(_, op, _, caller, lane):
            message = f"lane {caller} names lane {lane} in the mask of {_name(op)}, but lane {lane} gives another mask"
            return Text(message, "the result is undefined", "give the same mask in every lane that it names")
        case f.NonMember(op=op, read=f.StrayRead(reader, source), use=use):
            message = (
                f"lane {reader} uses the value that {_name(op)} reads from lane {source}, which is not in the mask"
            )
            help = "name that lane in the mask and bring it here, or drop the value where its source is not in the mask"
            notes = [Note(use, "the undefined value is used here")] if use and use != op.span else []
            return Text(message, "gives an undefined value", help, notes)
        case f.UnprovedMask(_, op):
            message = f"cannot prove that exactly the lanes in the mask of {_name(op)} call it"
            return Text(
                message, "not proved", "make the mask with `__ballot_sync` of the condition that guards the call"
            )
        case f.OutOfBounds():
            event = _access_outside(found, kernel)
            if isinstance(found, f.HalfGuarded):
                event += half_guarded_clause(found)
            elif isinstance(found, f.PossibleOutOfBounds) and found.condition:
                event += f", unless a condition keeps its whole block away: {because(found.condition)}"
            help = "make the array larger, launch a smaller block, or guard the access with an `if`"
            if "not a multiple of" in event:
                help = "move the pointer by whole vectors, or access its elements one by one"
            return Text(
                f"thread {coordinates(found.thread.thread)}{of_block(found.thread)} {event}", "out of bounds", help
            )
        case f.UnprovedBounds():
            message = f"cannot prove that `{found.span.text}` is in bounds: {because(found.reason)}"
            return Text(message, "not proved", "run it on the `cpu` or `debug` target, where every access is checked")
        case f.DataRace():
            return race_text(_with_launch_sizes(found), kernel)
        case f.UnprovedRace():
            return unproved_race_text(found)
        case f.UninitializedRead():
            return uninitialized_text(replace(found, sizes={}))
        case f.MissingBlocks():
            return collective_text(found, kernel)
        case f.UnsafeWait():
            return deadlock_text(found)
    raise AssertionError(f"a C++ kernel cannot give {type(found).__name__}")


def _access_outside(found: f.OutOfBounds, kernel: Kernel) -> str:
    """The check's message counts scalars. Where the source has rows or structs, this counts those."""
    values = map(number, found.values)
    flat = "".join(part if isinstance(part, str) else next(values) for part in found.check.message)
    following = dropwhile(lambda op: op is not found.check, walk(kernel.body))
    buffer = next((op.place.buffer for op in following if isinstance(op, n.Load | n.Store | n.Atomic)), None)
    known = [value for value in found.values if value is not None]
    if not buffer or not buffer.c_type or f" {buffer.name}[" not in flat or len(known) < max(2, len(found.values)):
        return flat
    (*ends, length), row, unit = known, buffer.c_type.element, buffer.element.size
    if row is None or row.size == unit or length * unit % row.size:
        return flat
    size = (ends[-1] - ends[0] + 1) * unit
    parts = [(ends[0], size)] if size <= buffer.c_type.innermost.size else [(at, unit) for at in ends]
    names = [buffer.name + buffer.c_type.path(at * unit, width) for at, width in parts]
    shape = " by ".join(map(str, (length * unit // row.size, *buffer.c_type.lengths)))
    extent = f"is {shape}" if buffer.c_type.lengths else f"has length {shape}"
    return f"{flat.split()[0]} {' to '.join(names)}, but {buffer.name} {extent}"


def _with_launch_sizes(race: f.DataRace) -> f.DataRace:
    """The lengths of pointers are no part of a witness, and an extent of 1 goes without saying."""
    sizes = race.sizes
    return replace(race, sizes={name: sizes[name] for name in (*GRID_SIZES, *BLOCK_SIZES) if sizes.get(name, 1) > 1})


def _name(op: n.Barrier | n.Collective) -> str:
    """As the source calls it."""
    if called := re.match(r"[\w:.]+(?=[<(]|$)", op.span.text):
        return f"`{called[0]}`"
    return "a barrier" if isinstance(op, n.Barrier) else "a collective"


def _passed_by(found: PassedBy) -> Text:
    op, is_loop = found.op, isinstance(found.branch, n.For)
    is_block = isinstance(op, n.Barrier) or isinstance(op.group, Block)
    members = "threads of a block" if is_block else "lanes of a warp"
    split = "may take different numbers of iterations" if is_loop else "may go different ways"
    notes = [Note(found.branch.span, f"the {members} {split} here")]
    if found.span != op.span:
        notes.append(Note(op.span, "they wait here"))
    help = "move it out of the branch, and guard only the work around it"
    if is_loop:
        help = "give the loop bounds that all threads share, and guard the work inside it with an `if`"
    if isinstance(op, n.Collective) and isinstance(op.group, RawMask):
        help += ", or make the mask with `__ballot_sync` of the same condition"
    if not found.threads or not found.goes_on:
        return Text(
            f"some {members} may wait at {_name(op)} while others pass it by", "not reached by all", help, notes
        )
    arrives, passes = (coordinates(thread.thread) for thread in found.threads)
    notes[0] = Note(found.branch.span, f"threads {arrives} and {passes} go different ways here")
    notes.append(Note(found.goes_on, f"thread {passes} goes on to here"))
    message = f"thread {arrives}{of_block(found.threads[0])} waits at {_name(op)}, while thread {passes} passes it by"
    return Text(message, "not reached by all", help, notes)
