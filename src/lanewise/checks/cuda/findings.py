"""The findings that only CUDA's rules give, and the level that any finding has under them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lanewise.checks import findings as f
from lanewise.diagnostics.diagnostic import Severity
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n


@dataclass(frozen=True)
class PassedBy:
    """Some threads may wait at `op` while others of their group go past it, because of `branch`."""

    span: Span
    op: n.Barrier | n.Collective
    branch: n.If | n.For
    threads: tuple[f.ThreadId, f.ThreadId] | None = None
    """One that certainly arrives, and one that certainly passes by."""
    goes_on: Span | None = None
    """What the second then does."""


@dataclass(frozen=True)
class AbsentValue:
    """`op` may take the value of a lane that has left at `branch`, or that does not exist."""

    span: Span
    op: n.Collective
    branch: n.If | n.For | None


CudaFinding: TypeAlias = f.Finding | PassedBy | AbsentValue


class Graded(NamedTuple):
    finding: CudaFinding
    code: str
    severity: Severity
