"""What the host does for an array function or a sequence: a flat list of steps over numbers and arrays.

An array is a `Value` too, whose type means nothing. A value may be defined in several places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, assert_never

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import Site
from lanewise.ir.types import Element, Field, Record
from lanewise.ir.values import FALSE, Buffer, Operand, Value
from lanewise.records import dataclass


@dataclass(frozen=True)
class Packed:
    """A tuple, or an instance of a record or of a class of records that hold arrays."""

    kind: Record | type | None
    parts: tuple[Parcel, ...]


Parcel: TypeAlias = Operand | Packed
"""A number, an array or a tuple of them, as it is passed to Python code or returned to the caller."""


def contents(parcel: Parcel) -> tuple[Operand, ...]:
    return tuple(leaf for part in parcel.parts for leaf in contents(part)) if isinstance(parcel, Packed) else (parcel,)


EXTENT = "extent"
"""An operation of the host alone: the length of an array along an axis."""


@dataclass(frozen=True)
class Compute:
    result: Value
    op: str
    args: tuple[Operand, ...]


@dataclass(frozen=True)
class Report:
    """A `print`, or a check, which raises `KernelError` unless all `conditions` hold."""

    site: Site
    conditions: tuple[Operand, ...]
    values: tuple[Operand, ...]


@dataclass(frozen=True)
class Assign:
    """Reads all the sources before it writes any target."""

    targets: tuple[Value, ...]
    sources: tuple[Operand, ...]


@dataclass(frozen=True)
class Jump:
    """Continues at the label, which is itself one of the steps."""

    to: n.Label
    unless: Operand = FALSE


@dataclass(frozen=True)
class Allocate:
    """A dense array. Unless it may become a result, it lives in an arena for as long as a later step may use it."""

    span: Span
    result: Value
    element: Element
    shape: tuple[Operand, ...]
    zeroed: bool = False
    on_host: bool = False
    """It is in the host's memory, even if the plan runs on a GPU."""


@dataclass(frozen=True)
class Trim:
    """The first `length` rows of an array, which is not used again."""

    result: Value
    array: Value
    length: Operand


@dataclass(frozen=True)
class Read:
    """Waits for the device, and brings one scalar to the host."""

    result: Value
    array: Value
    indices: tuple[Operand, ...]
    field: Field


@dataclass(frozen=True)
class Run:
    """Launches a kernel that lanewise made. Its sizes are `sizes`, and then the extents of each array."""

    kernel: Kernel
    blocks: Operand
    turns: Operand
    """About how many elements each block goes through, which tells a CPU how many threads to wake."""
    sizes: tuple[Operand, ...]
    scalars: tuple[Operand, ...]
    arrays: tuple[Value, ...]


@dataclass(frozen=True)
class Call:
    """Calls a user's kernel, stencil or algorithm, or a check that runs on the host."""

    span: Span
    callee: Any
    arguments: tuple[tuple[str, Parcel], ...]
    results: tuple[Value, ...] = ()
    """If there are any, the callee gives a number or a `View` for each."""
    by_position: bool = False
    is_launch: bool = True
    shape: Parcel | None = None
    """The grid and the block, for `kernel[grid, block]`."""


@dataclass(frozen=True)
class Copy:
    """Between the host and the device, into a dense array of the same shape."""

    source: Value
    target: Value


@dataclass(frozen=True)
class Stage:
    """Starts a step of a sequence."""

    name: str


@dataclass(frozen=True)
class Choose:
    """Takes one of several ways to fill the same arrays. A version's steps are made when they are first needed."""

    span: Span
    measures: tuple[Operand, ...]
    """The length of each nested map, outermost first, and then the length of the innermost loop."""
    versions: Mapping[str, Callable[[], tuple[Step, ...]]]
    ranked: Callable[..., Sequence[str]]
    """The versions that are worth trying for these measures. The first is taken until tuning finds a better one."""
    reads: tuple[Value, ...]


Step: TypeAlias = (
    Compute | Report | Assign | Jump | n.Label | Allocate | Trim | Read | Run | Call | Copy | Stage | Choose
)


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Errand(n.Label):
    """Labels an empty `Scope` that is a placeholder for a step of the host, while an array function is still IR."""

    step: Allocate | Trim | Call
    written: tuple[Value, ...] = ()


@dataclass(frozen=True)
class ArrayProgram:
    """An array function as one thread would run it, with a sweep for each parallel loop."""

    kernel: Kernel
    handles: Mapping[Buffer, Value]
    """Which array of the plan each buffer stands for."""
    naturals: frozenset[Value]
    """The values that are from 0 to 2^48 - 1, and so may be a kernel's sizes."""
    result: Parcel


@dataclass(frozen=True)
class Plan:
    name: str
    sizes: Mapping[str, Value]
    scalars: tuple[Value, ...]
    arrays: tuple[Value, ...]
    steps: tuple[Step, ...]
    result: Parcel


def reads_of(step: Step) -> tuple[Operand, ...]:
    """An array that a step fills counts as read, since the step needs its memory."""
    match step:
        case Compute(args=operands) | Assign(sources=operands) | Allocate(shape=operands):
            return operands
        case Report():
            return (*step.conditions, *step.values)
        case Jump():
            return (step.unless,)
        case Trim():
            return step.array, step.length
        case Read():
            return (step.array, *step.indices)
        case Run():
            return (step.blocks, step.turns, *step.sizes, *step.scalars, *step.arrays)
        case Call():
            parcels = [*(parcel for _, parcel in step.arguments), *([step.shape] if step.shape else [])]
            return tuple(leaf for parcel in parcels for leaf in contents(parcel))
        case Copy():
            return step.source, step.target
        case Choose():
            return (*step.measures, *step.reads)
        case n.Label() | Stage():
            return ()
    assert_never(step)


def defined_by(step: Step) -> tuple[Value, ...]:
    match step:
        case Compute() | Allocate() | Trim() | Read():
            return (step.result,)
        case Assign(targets=values) | Call(results=values):
            return values
        case Report() | Jump() | n.Label() | Run() | Copy() | Stage() | Choose():
            return ()
    assert_never(step)


def without_unused(steps: Sequence[Step], results: Iterable[Operand]) -> tuple[Step, ...]:
    """Drops the numbers that nothing needs, and the jumps that go nowhere. An unused `Read` would wait for a GPU."""
    sources: dict[Operand, list[Operand]] = {}
    pending = list(results)
    for step in steps:
        if isinstance(step, Assign):
            for target, source in zip(step.targets, step.sources, strict=True):
                sources.setdefault(target, []).append(source)
        elif isinstance(step, Compute | Read | Trim):
            sources.setdefault(step.result, []).extend(reads_of(step))
        else:
            pending += reads_of(step)
    needed: set[Operand] = set()
    while pending:
        if (operand := pending.pop()) not in needed:
            needed.add(operand)
            pending += sources.get(operand, ())
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Assign):
            pairs = [pair for pair in zip(step.targets, step.sources, strict=True) if pair[0] in needed]
            kept += [Assign(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs))] * bool(pairs)
        elif isinstance(step, n.Label) and kept and isinstance(kept[-1], Jump) and kept[-1].to is step:
            kept[-1] = step
        elif not isinstance(step, Compute | Read | Trim) or step.result in needed:
            kept.append(step)
    goals = {step.to for step in kept if isinstance(step, Jump)}
    return tuple(step for step in kept if not isinstance(step, n.Label) or step in goals)
