"""Phrases that several diagnostics share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.checks.findings import Reason, ThreadId, Unknown
from lanewise.diagnostics.diagnostic import Note

_UNKNOWNS = {
    "argument": "the argument `{}`",
    "grid": "the grid given at the call",
    "load": "the contents of `{}`",
    "opaque": "the value of {}",
    "atomic": "the result of an atomic on `{}`",
    "vote": "the result of a vote",
    "service": "the result of `ctx.{}`",
    "collective": "the result of `{}`",
    "active-lanes": "the active lanes",
    "clock": "the clock",
    "operator": "an operator's argument",
    "loop-variable": "`{}`, which changes in a loop",
    "loop-exit": "how a loop ends",
    "loop-history": "how earlier iterations of a loop went",
    "too-long": "a long computation",
    "float": "floating-point arithmetic",
    "unmodelled": "the result of `{}`, which is not followed",
}
_REASONS = {
    "gave-up": "the prover gave up",
    "unknowns": "it depends on {unknowns}",
    "grid": "it depends on the grid given at the call",
    "launch": "it depends on the launch",
    "some-sizes": "it fails for some sizes",
    "empty-size": "it fails where `{size}` is 0",
    "overflow": "it fails only for sizes at which a product overflows 64 bits",
    "atomics": "it may be ordered by atomics and fences",
}


class Text(NamedTuple):
    """The words of a diagnostic. Its code, place and severity come from the finding."""

    message: str
    label: str
    help: str
    notes: Sequence[Note] = ()


def because(reason: Reason) -> str:
    unknowns = " and on ".join(sorted(set(map(_unknown, reason.unknowns)))[:2])
    return _REASONS[reason.kind].format(unknowns=unknowns, size=reason.size)


def _unknown(unknown: Unknown) -> str:
    return "a loop's result" if unknown == Unknown("loop-variable") else _UNKNOWNS[unknown.kind].format(unknown.name)


def with_sizes(sizes: Mapping[str, int]) -> str:
    """As "with n = 1, ", or nothing if the kernel has no sizes."""
    given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return given and f"with {given}, "


def coordinates(axes: tuple[int, ...]) -> str:
    return str(axes if len(axes) > 1 else axes[0])


def of_block(thread: ThreadId) -> str:
    """As " of block 2", or nothing for the first block."""
    return f" of block {coordinates(thread.block)}" if any(thread.block) else ""


def number(value: int | None) -> str:
    return "..." if value is None else str(value)
