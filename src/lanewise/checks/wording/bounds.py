"""The words for indices that may be out of bounds, and for grids that are too short."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanewise.checks.findings import (
    HalfGuarded,
    OutOfBounds,
    PossibleOutOfBounds,
    ShortGrid,
    SizeCondition,
    UnprovedBounds,
)
from lanewise.checks.wording.phrases import Text, because, coordinates, number, of_block, with_sizes
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel

_LEAST_POWER_SHOWN = 15
_OTHER_REPAIRS = ", state what is known in `requires`, or index with an `lw.Index`"


def out_of_bounds_text(found: OutOfBounds, kernel: Kernel) -> Text:
    values = map(number, found.values)
    event = "".join(part if isinstance(part, str) else next(values) for part in found.check.message)
    thread = f"thread {coordinates(found.thread.thread)}{of_block(found.thread)}"
    help = "guard the access with an `if` that keeps its index in range" + _or_promise(found.remedy, kernel)
    if isinstance(found, HalfGuarded):
        event += half_guarded_clause(found)
    elif isinstance(found, PossibleOutOfBounds) and found.condition:
        event += f", unless a condition keeps its whole block away: {because(found.condition)}"
    elif isinstance(found, PossibleOutOfBounds):
        event += ", whatever data the index is computed from"
    return Text(f"{with_sizes(found.sizes)}{thread} {event}", "out of bounds", help)


def half_guarded_clause(found: HalfGuarded) -> str:
    bare, guarded = ("lower", "upper") if found.lacks_lower else ("upper", "lower")
    return f", unless the data stays away from the {bare} edge: only the {guarded} edge is guarded"


def unproved_bounds_text(found: UnprovedBounds, kernel: Kernel) -> Text:
    is_checked = (kernel.settings.check_bounds or found.in_array_function) and not kernel.settings.strict
    message = f"cannot prove that `{found.span.text}` is in bounds: {because(found.reason)}"
    help = f"guard {'it' if found.in_array_function else 'the access'} with an `if`"
    help += _or_promise(found.reason.remedy, kernel) or _OTHER_REPAIRS
    return Text(message, "checked at run time" if is_checked else "not proved", help)


def short_grid_text(found: ShortGrid, kernel: Kernel) -> Text:
    axis, count = "xyz"[found.axis], found.blocks[found.axis]
    element = f"{found.op.place.buffer.name}[{', '.join(map(str, found.element))}]"
    blocks = f"{count} block{'s' * (count != 1)} along {axis}"
    verb = "read" if isinstance(found.op, n.Load) else "write"
    message = f"{with_sizes(found.sizes)}no thread {verb}s {element}, since the grid has {blocks}"
    label = f"thread {coordinates(found.thread.thread)} of block {coordinates(found.thread.block)} would {verb} it"
    help = f"launch enough blocks along {axis}: round up with `lw.cdiv`, and guard the accesses with an `if`"
    if found.is_flat:
        help = f"the kernel reads its block's place along {axis}, so give `threads` or `grid` a length for that axis"
    return Text(message, label, help + _or_promise(found.remedy, kernel))


def _or_promise(remedy: Sequence[SizeCondition], kernel: Kernel) -> str:
    """The whole setting, so that it can take the place of the one that the kernel has."""
    kept = (re.sub(r"\bcdiv\(", "lw.cdiv(", required.text) for required in kernel.requires)
    return f", or promise `requires=[{', '.join([*kept, *map(_promise, remedy)])}]`" if remedy else ""


def _promise(condition: SizeCondition) -> str:
    size, relation, limit = condition
    if relation == "multiple":
        return f"{size} % {limit} == 0"
    if relation == "at-least":
        return f"{size} >= {limit}"
    most = limit.evaluate({}) - 1
    for sign, value in (("<=", most), ("<", most + 1)):
        if value.bit_count() == 1 and value >> _LEAST_POWER_SHOWN:
            return f"{size} {sign} 2**{value.bit_length() - 1}"
    return f"{size} <= {most}"
