"""What the checks find, as records of places and facts.

Nothing here is a sentence, or belongs to one source language. `checks.wording` turns a finding into a diagnostic about
Python, and another front end can word the same finding in its own terms.

Every first call imports these classes, so they have only a constructor: each further method takes time to generate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from lanewise.diagnostics.diagnostic import Severity
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.values import Group, RawMask, Subset, Value
from lanewise.logic.poly import Poly


class Unknown(NamedTuple):
    """What a symbol stands for, where the prover has no exact term. `name` is of an array, variable or operation."""

    kind: Literal[
        "argument", "grid", "load", "atomic", "vote", "service", "collective", "active-lanes", "clock", "operator",
        "loop-variable", "loop-exit", "loop-history", "too-long", "float", "unmodelled", "opaque",
    ]  # fmt: skip
    name: str = ""


class SizeCondition(NamedTuple):
    """A promise about the sizes."""

    size: Poly
    relation: Literal["multiple", "at-least", "below"]
    limit: Poly


class Reason(NamedTuple):
    """Why something is neither proved nor refuted."""

    kind: Literal["gave-up", "unknowns", "grid", "launch", "some-sizes", "empty-size", "overflow", "atomics"]
    unknowns: frozenset[Unknown] = frozenset()
    size: str = ""
    remedy: tuple[SizeCondition, ...] = ()
    """If there are any, they are proved to make the proof succeed."""


class ThreadId(NamedTuple):
    """A thread of a witness. The coordinates omit the last axes if the launch does not use them."""

    thread: tuple[int, ...]
    block: tuple[int, ...]
    rank: int


class Propagation(NamedTuple):
    """The variable `name` differs between threads because a load's index, a branch or a loop's length does."""

    span: Span
    kind: Literal["load", "branch", "loop"]
    name: str


class Origin(NamedTuple):
    """`op` is the first operation whose result differs within a group, and `steps` lead from it to the fault."""

    op: n.Op
    width: int
    """The result is still the same over aligned runs of this many lanes."""
    writer: Span | None
    """For a load, a write that may run at the same time."""
    steps: tuple[Propagation, ...]


@dataclass(eq=False, repr=False)
class _Finding:
    span: Span
    code: ClassVar[str]
    severity: ClassVar[Severity] = "error"


@dataclass(eq=False, repr=False)
class MissingMembers(_Finding):
    """Some of `group` may miss `op`, because of `branch`. `span` is that of `op`, or of the call that leads to it."""

    code = "divergent-collective"
    op: n.Collective | n.Barrier
    group: Group
    branch: n.If | n.For
    exit: n.Exit | None
    """How they leave, unless they only take the other side of the branch."""
    origin: Origin | None
    whole_warps: bool
    """The lanes of each warp go the same way."""
    tile: int | None
    """The width of the widest tile, up to 32, whose lanes do arrive together."""
    start: Literal["rank", "offset-rank"] | None
    """Where a rising loop with a uniform stop and step starts: at each member's rank, or that plus a uniform value."""


class MissingThreads(MissingMembers):
    """The same, where the group is the block."""

    code = "divergent-barrier"


@dataclass(eq=False, repr=False)
class MissingBlocks(_Finding):
    """Some blocks may miss a grid barrier because of `branch`, whose test comes from the result of `origin`."""

    code = "divergent-barrier"
    branch: n.Op
    origin: n.Op


@dataclass(eq=False, repr=False)
class PartialTile(_Finding):
    """The block is no multiple of `width`, which each of `ops` needs."""

    code = "partial-warp"
    width: int
    ops: tuple[n.Collective, ...]


@dataclass(eq=False, repr=False)
class NonMember(_Finding):
    """A lane outside `group` may call `op`. Or `op` may read such a lane, and the undefined result reach `use`."""

    code = "inactive-lane"
    op: n.Collective
    group: Subset | RawMask
    split: Span | None
    """Where the group was made."""
    read: StrayRead | None = None
    use: Span | None = None


@dataclass(eq=False, repr=False)
class WrongMask(_Finding):
    """The raw mask that lane `caller` gives leaves that lane out, or names `lane`, which does not exist or differs."""

    code = "inactive-lane"
    op: n.Collective
    fault: Literal["omits-caller", "no-such-lane", "differs"]
    caller: int
    lane: int


@dataclass(eq=False, repr=False)
class UnprovedMask(_Finding):
    """`unknown` is what could not be worked out: the raw mask, who calls with it, the lane that a shuffle reads, or
    whether a value from an absent lane is used."""

    code, severity = "unproved", "note"
    op: n.Collective
    unknown: Literal["mask", "callers", "source", "use"]


class StrayRead(NamedTuple):
    """Lane `reader` may read lane `source`. It is `certain` if the source does not depend on data."""

    reader: int
    source: int
    certain: bool


@dataclass(eq=False, repr=False)
class DivergentRank(_Finding):
    """The members of a `broadcast` may name different ranks."""

    code = "divergent-collective"
    op: n.Collective
    origin: Origin | None


@dataclass(eq=False, repr=False)
class DivergentCapture(_Finding):
    """At `use`, the operator of `op` reads a value that differs between members, or the local array of this name."""

    code = "divergent-collective"
    op: n.Collective
    captured: Value | str
    use: Span
    origin: Origin | None = None


@dataclass(eq=False, repr=False)
class DivergentArgument(_Finding):
    """The argument for a parameter that is declared uniform may differ within a warp."""

    code = "type-mismatch"
    parameter: str
    origin: Origin | None


class DivergentMatrix(DivergentArgument):
    """What goes into an operation on a warp's matrices may differ within the warp. `parameter` is a phrase for it."""

    code = "divergent-collective"


@dataclass(eq=False, repr=False)
class ScratchOverflow(_Finding):
    """`op` needs `extra` bytes of shared memory, which do not fit beside the kernel's `own`."""

    code = "too-much-memory"
    op: n.Collective
    extra: int
    own: int


@dataclass(eq=False, repr=False)
class OutOfBounds(_Finding):
    """With these sizes, this thread fails `check`. `values` fill its message, with None for those not known."""

    code: ClassVar[str] = "out-of-bounds"
    check: n.Check
    sizes: Mapping[str, int]
    thread: ThreadId
    values: tuple[int | None, ...]
    remedy: tuple[SizeCondition, ...]
    """If there are any, they are proved to rule out every such failure on this line."""


@dataclass(eq=False, repr=False)
class PossibleOutOfBounds(OutOfBounds):
    """Data has a part in the index or in the way to it, but no data lets this thread pass `check`."""

    code, severity = "possible-out-of-bounds", "warning"
    condition: Reason | None
    """What may yet keep the whole block away."""


@dataclass(eq=False, repr=False)
class HalfGuarded(PossibleOutOfBounds):
    """The neighbours of an index from data are guarded at one end of an axis, and this thread can pass the other."""

    lacks_lower: bool


@dataclass(eq=False, repr=False)
class UnprovedBounds(_Finding):
    code, severity = "unproved", "note"
    reason: Reason
    in_array_function: bool = False


@dataclass(eq=False, repr=False)
class ShortGrid(_Finding):
    """With these sizes the grid has `blocks`, and nothing writes `element`. `thread`, beyond it along `axis`, would.

    If `op` is a load, nothing reads the element, which is then missing from what the kernel's atomics accumulate.
    """

    code, severity = "short-grid", "warning"
    op: n.Load | n.Store | n.Atomic
    sizes: Mapping[str, int]
    element: tuple[int, ...]
    thread: ThreadId
    blocks: tuple[int, ...]
    axis: int
    is_flat: bool
    """The grid has one block along `axis`, whatever the sizes."""
    remedy: tuple[SizeCondition, ...]


class RacingAccess(NamedTuple):
    op: n.Load | n.Store | n.Atomic
    thread: ThreadId
    indices: tuple[int | None, ...]


@dataclass(eq=False, repr=False)
class DataRace(_Finding):
    """With these sizes, nothing orders the two accesses. `first` is no later in the source than `second`."""

    code = "data-race"
    sizes: Mapping[str, int]
    first: RacingAccess
    second: RacingAccess
    same_indices: bool
    """In any one thread, the two operations have equal indices."""
    different_iterations: bool
    condition: Reason | None
    """What may yet keep one of the threads away, in a `PossibleRace`."""
    arguments: tuple[tuple[str, int], ...] = ()
    """The integer and boolean arguments that the witness of a `PossibleRace` chooses, with their values."""
    is_locked: bool = False
    """Both accesses are made under a lock, which lacks its fences."""
    is_pending: bool = False
    """`first` is one end of an asynchronous copy, which `second` follows before it is known to be complete."""


class PossibleRace(DataRace):
    code, severity = "possible-race", "warning"


class RaceUnlessEqual(PossibleRace):
    """Both stores happen, but they may write the same value. `condition` says what the values depend on."""


@dataclass(eq=False, repr=False)
class UnprovedRace(_Finding):
    code = "unproved"
    severity: ClassVar[Severity] = "note"
    first: n.Load | n.Store | n.Atomic
    second: n.Load | n.Store | n.Atomic
    reason: Reason


RacePattern: TypeAlias = Literal[
    "no-sync", "warp-sync", "read-modify-write", "lookup", "loaded-slot", "no-acquire", "no-release", "early-release",
    "unfenced-lock", "plain-flag",
]  # fmt: skip


@dataclass(eq=False, repr=False)
class SuspectedRace(UnprovedRace):
    """There is no witness, but the pair has the form of a common mistake."""

    code, severity = "possible-race", "warning"
    pattern: RacePattern
    atomic: n.Atomic | None = None
    """For a missing acquire or release, the atomic that the load follows. For a slot, the load of the counter."""


@dataclass(eq=False, repr=False)
class UninitializedRead(_Finding):
    """With these sizes, this thread reads an element of shared memory that no store can have written before."""

    code = "uninitialized-read"
    op: n.Load | n.Atomic
    sizes: Mapping[str, int]
    thread: ThreadId
    indices: tuple[int | None, ...]
    arguments: tuple[tuple[str, int], ...] = ()


class PossibleUninitializedRead(UninitializedRead):
    """The same, but only for some values of the integer `arguments`."""

    severity = "warning"


@dataclass(eq=False, repr=False)
class WrittenNeighbour(_Finding):
    """A stencil reads a neighbour in an array that it also writes. `sizes` are those of a witness, if there is one."""

    code = "data-race"
    array: str
    write: Span
    sizes: tuple[tuple[str, int], ...] = ()


@dataclass(eq=False, repr=False)
class UnsafeWait(_Finding):
    """A loop polls `array` until one of `writes` is made, by a block that may not have started."""

    code, severity = "deadlock", "warning"
    array: str
    writes: tuple[Span, ...]


@dataclass(eq=False, repr=False)
class AmbiguousGrid(_Finding):
    """The last of a stencil's `rank` axes is so short that it may have been meant as a vector in each cell."""

    code, severity = "ambiguous-grid", "warning"
    rank: int


@dataclass(eq=False, repr=False)
class HaloExceeded(_Finding):
    """A stencil's offset along `axis` (0 for x) is only known to be from `low` to `high`."""

    code = "halo-exceeded"
    axis: int
    low: int
    high: int
    halo: int


@dataclass(eq=False, repr=False)
class Allowed(_Finding):
    """The kernel's `allow` setting names the code of `finding`."""

    code, severity = "unproved", "note"
    finding: Finding


@dataclass(eq=False, repr=False)
class Strict(_Finding):
    """The kernel's `strict` setting makes an error of `finding`."""

    code = "unproved"
    finding: Finding


CollectiveFinding: TypeAlias = (
    MissingMembers
    | MissingBlocks
    | PartialTile
    | NonMember
    | WrongMask
    | UnprovedMask
    | DivergentRank
    | DivergentCapture
    | DivergentArgument
)
Finding: TypeAlias = (
    CollectiveFinding
    | ScratchOverflow
    | OutOfBounds
    | UnprovedBounds
    | ShortGrid
    | DataRace
    | UnprovedRace
    | UninitializedRead
    | WrittenNeighbour
    | UnsafeWait
    | HaloExceeded
    | AmbiguousGrid
    | Allowed
    | Strict
)
