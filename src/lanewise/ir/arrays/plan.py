"""A plan is the host's program for an array function or a sequence: a flat list of steps over numbers and arrays.

It is not in SSA form: control flow is by labels and jumps, and a value may be assigned in several places. An array is
represented by a `Value` too, called its handle, whose type is ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, assert_never

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.reachability import reachable
from lanewise.ir.sites import Site
from lanewise.ir.types import Element, Field, Record, Scalar
from lanewise.ir.values import FALSE, Buffer, Operand, Value


@dataclass(frozen=True, eq=False)
class PythonObject:
    """The `kind` of a `Packed` with no parts that stands for a fixed object, such as an enum's member."""

    value: object
    text: str

    def __call__(self) -> object:
        return self.value


@dataclass(frozen=True)
class Packed:
    """A compound value for Python. `kind` is a record type or a class to call with the parts, or None for a tuple."""

    kind: Record | type | PythonObject | None
    parts: tuple[HostValue, ...]


HostValue: TypeAlias = Operand | Packed
"""A number, an array or a compound of them, which the plan passes to Python."""


def contents(value: HostValue) -> tuple[Operand, ...]:
    """The numbers and arrays in `value`, in order."""
    return tuple(leaf for part in value.parts for leaf in contents(part)) if isinstance(value, Packed) else (value,)


def with_contents(form: HostValue, operands: Iterator[Operand]) -> HostValue:
    """A value of this form, made of the next operands."""
    if isinstance(form, Packed):
        return Packed(form.kind, tuple(with_contents(part, operands) for part in form.parts))
    return next(operands)


EXTENT = "extent"
"""An operation for `Compute` that only the host has: the length of an array along an axis."""


@dataclass(frozen=True)
class Compute:
    result: Value
    op: str
    args: tuple[Operand, ...]


@dataclass(frozen=True)
class CheckOrPrint:
    """A `print`, or a check, which raises `KernelError` unless all `conditions` hold."""

    site: Site
    conditions: tuple[Operand, ...]
    values: tuple[Operand, ...]


@dataclass(frozen=True)
class Assign:
    """Assigns all targets simultaneously."""

    targets: tuple[Value, ...]
    sources: tuple[Operand, ...]


@dataclass(frozen=True)
class Jump:
    """Continues at the label `to`, which is itself a step, unless a condition holds."""

    to: n.Label
    unless: Operand = FALSE


@dataclass(frozen=True)
class Allocate:
    """Allocates a dense array. Unless it may become a result, it has a place in an arena for as long as it is live."""

    span: Span
    result: Value
    element: Element
    shape: tuple[Operand, ...]
    zeroed: bool = False
    on_host: bool = False
    """Whether it is in host memory even when the plan runs on a GPU."""


@dataclass(frozen=True)
class Trim:
    """Takes the first `length` rows of an array, without copying. The original is not used again."""

    result: Value
    array: Value
    length: Operand


@dataclass(frozen=True)
class ReadScalar:
    """Waits for the device, and brings one scalar to the host."""

    result: Value
    array: Value
    indices: tuple[Operand, ...]
    field: Field


@dataclass(frozen=True)
class LaunchKernel:
    """Launches a kernel that the planner made.

    Its size arguments are `sizes`, followed by the extents of each array.
    """

    kernel: Kernel
    blocks: Operand
    iterations: Operand
    """An estimate of how many elements each block processes. A CPU decides from it how many workers to wake."""
    sizes: tuple[Operand, ...]
    scalars: tuple[Operand, ...]
    arrays: tuple[Value, ...]


@dataclass(frozen=True)
class Call:
    """Calls a Python object: a user's kernel, stencil or algorithm, or a check that runs on the host."""

    span: Span
    callee: Any
    arguments: tuple[tuple[str, HostValue], ...]
    results: tuple[Value, ...] = ()
    """If there are any, the callee returns a number or a `View` for each."""
    by_position: bool = False
    is_launch: bool = True
    shape: HostValue | None = None
    """The grid and the block, for `kernel[grid, block]`."""


@dataclass(frozen=True)
class Copy:
    """Copies an array between the host and the device, into a dense array of the same shape."""

    source: Value
    target: Value


@dataclass(frozen=True)
class SortedCopy(Copy):
    """Stands for a `Sort` of a vector of `scalar`s, until the planner replaces it by launches."""

    scalar: Scalar


@dataclass(frozen=True)
class Stage:
    """Marks where a named step of a sequence begins, for errors, timings and pictures."""

    name: str


@dataclass(frozen=True)
class Choose:
    """Runs one of several versions of a nest, which all fill the same arrays. Each is planned when first needed."""

    span: Span
    measures: tuple[Operand, ...]
    """The sizes that decide: the lengths of the nest, outermost first, then those of inner loops or a table."""
    versions: Mapping[str, Callable[[], tuple[Step, ...]]]
    ranked: Callable[..., Sequence[str]]
    """Gives the versions worth trying for these measures. The first is used unless tuning has found a better one."""
    reads: tuple[Value, ...]


Step: TypeAlias = (
    Compute
    | CheckOrPrint
    | Assign
    | Jump
    | n.Label
    | Allocate
    | Trim
    | ReadScalar
    | LaunchKernel
    | Call
    | Copy
    | Stage
    | Choose
)


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class HostStep(n.Label):
    """Labels an empty `Scope` that stands in for a step of the plan, while an array function is still IR."""

    step: Allocate | Trim | Call | SortedCopy
    written: tuple[Value, ...] = ()


@dataclass(frozen=True)
class ArrayProgram:
    """A lowered array function: a kernel for one thread, in which the parallel loops are marked."""

    kernel: Kernel
    handles: Mapping[Buffer, Value]
    """For each buffer, the value that stands for its array in the plan."""
    naturals: frozenset[Value]
    """The values that are known to be from 0 to 2^48 - 1, and so may be passed to a kernel as sizes."""
    result: HostValue
    overwritten: frozenset[Buffer]
    """The buffers that are updated in place. Earlier code may have read the same memory through another handle."""


@dataclass(frozen=True)
class Plan:
    name: str
    sizes: Mapping[str, Value]
    scalars: tuple[Value, ...]
    arrays: tuple[Value, ...]
    steps: tuple[Step, ...]
    result: HostValue


def reads_of(step: Step) -> tuple[Operand, ...]:
    """The operands that a step needs. They include the arrays that it fills, whose memory must exist."""
    match step:
        case Compute(args=operands) | Assign(sources=operands) | Allocate(shape=operands):
            return operands
        case CheckOrPrint():
            return (*step.conditions, *step.values)
        case Jump():
            return (step.unless,)
        case Trim():
            return step.array, step.length
        case ReadScalar():
            return (step.array, *step.indices)
        case LaunchKernel():
            return (step.blocks, step.iterations, *step.sizes, *step.scalars, *step.arrays)
        case Call():
            values = [*(value for _, value in step.arguments), *([step.shape] if step.shape else [])]
            return tuple(leaf for value in values for leaf in contents(value))
        case Copy():
            return step.source, step.target
        case Choose():
            return (*step.measures, *step.reads)
        case n.Label() | Stage():
            return ()
    assert_never(step)


def defined_by(step: Step) -> tuple[Value, ...]:
    match step:
        case Compute() | Allocate() | Trim() | ReadScalar():
            return (step.result,)
        case Assign(targets=values) | Call(results=values):
            return values
        case CheckOrPrint() | Jump() | n.Label() | LaunchKernel() | Copy() | Stage() | Choose():
            return ()
    assert_never(step)


def aliases_of(step: Step) -> tuple[tuple[Operand, Value], ...]:
    """Pairs of an operand, and a value that may refer to the same memory after the step."""
    match step:
        case Trim():
            return ((step.array, step.result),)
        case Assign():
            return tuple(zip(step.sources, step.targets, strict=True))
        case Compute() | CheckOrPrint() | Jump() | n.Label() | Allocate() | ReadScalar() | LaunchKernel() | Call():
            return ()
        case Copy() | Stage() | Choose():
            return ()
    assert_never(step)


def kernels_in(steps: Sequence[Step]) -> Iterator[Kernel]:
    """The kernels that a plan may launch, including those of every version of each nest."""
    for step in steps:
        if isinstance(step, LaunchKernel):
            yield step.kernel
        for version in step.versions.values() if isinstance(step, Choose) else ():
            yield from kernels_in(version())


def without_unused(steps: Sequence[Step], results: Iterable[Operand]) -> tuple[Step, ...]:
    """Removes dead values, jumps to the next step, and unused labels. A dead read would wait for the GPU in vain."""
    sources: dict[Operand, list[Operand]] = {}
    roots = list(results)
    for step in steps:
        if isinstance(step, Assign):
            for target, source in zip(step.targets, step.sources, strict=True):
                sources.setdefault(target, []).append(source)
        elif isinstance(step, Compute | ReadScalar | Trim):
            sources.setdefault(step.result, []).extend(reads_of(step))
        else:
            roots += reads_of(step)
    needed = reachable(roots, lambda operand: sources.get(operand, ()))
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Assign):
            pairs = [pair for pair in zip(step.targets, step.sources, strict=True) if pair[0] in needed]
            kept += [Assign(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs))] * bool(pairs)
        elif isinstance(step, n.Label) and kept and isinstance(kept[-1], Jump) and kept[-1].to is step:
            kept[-1] = step
        elif not isinstance(step, Compute | ReadScalar | Trim) or step.result in needed:
            kept.append(step)
    jump_targets = {step.to for step in kept if isinstance(step, Jump)}
    return tuple(step for step in kept if not isinstance(step, n.Label) or step in jump_targets)
