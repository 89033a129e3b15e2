"""What a translation is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lanewise.diagnostics.span import Span
from lanewise.ir.kernel import Dim3, Kernel
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer, Value

if TYPE_CHECKING:
    from lanewise.frontend.cuda.translate.tree import CType


@dataclass(frozen=True)
class Launch:
    """Parameters are named as `Parameter.name` is."""

    block: Dim3 | None
    """If it is unknown, the kernel's last three scalars are `blockDim.x`, `.y` and `.z`."""
    grid: tuple[int | None, int | None, int | None] = (None, None, None)
    """`Kernel.grid` is None unless all three are known."""
    constants: Mapping[str, int | float] = field(default_factory=dict)
    shared_bytes: int | None = None
    """The size of `extern __shared__` memory. If it is unknown, accesses to it have no bounds check."""
    running: bool = False
    """When only checking, pointer parameters have no lengths, and index arithmetic is taken not to overflow."""
    null: frozenset[str] = frozenset()
    """The pointers that are null. When only checking, the others may be null too."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For a pointer that equals an earlier one, that one. They share its buffer."""
    small_grid: bool = True
    """Each axis has at most `SMALL_LIMIT` threads."""
    empty: frozenset[str] = frozenset()
    """The pointers to arrays of no elements. When running, an access to the first scalar of another needs no check."""
    small_arrays: bool = True
    """Each array has fewer than 2^31 of its buffer's elements, so that a 32-bit index reaches them all."""
    warp_size: int = 32


@dataclass(frozen=True)
class Parameter:
    """A scalar or a pointer among the arguments. Structs are taken apart, into names such as `a.sizes[1]`."""

    name: str
    position: int
    """Of the C++ parameter that holds it."""
    offset: int
    """In bytes, within that parameter."""
    scalar: Scalar | None
    """Its type, or for a pointer that of every scalar in what it points to. None for `void` and for mixed structs."""
    is_pointer: bool = False
    pointee_size: int = 1
    is_restrict: bool = False
    value: Value | None = None
    """The one of `Kernel.scalars` that takes it, unless it is a pointer or a constant."""
    buffer: Buffer | None = None
    """The one of `Kernel.arrays` that takes it, unless it is never accessed. It has one axis, and the array must be
    viewed as its element type, which casts may make other than `scalar`. When running, its length is a size."""
    is_written: bool = False


@dataclass(frozen=True)
class Variable:
    """A `__device__` or `__constant__` variable, or a table of constants. Whoever launches the kernel allocates it."""

    name: str
    """With its namespaces."""
    buffer: Buffer
    initial: bytes
    declared: CType


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    """Its arrays are those of `parameters` and then of `variables`. When only checking, it has further arrays and
    scalars, which stand for what is unknown."""
    parameters: tuple[Parameter, ...]
    variables: tuple[Variable, ...]
    volatile: frozenset[Span]
    """The spans of the accesses through `volatile`."""
    axes: frozenset[int]
    """The axes on which the kernel reads `blockIdx` or `gridDim`."""
    thread_axes: frozenset[int]
    """The axes on which it reads `threadIdx` or `blockDim`, other than for a thread's rank in a group."""


class Unsupported(Exception):
    """`construct` is a noun phrase, such as "a virtual call"."""

    def __init__(self, construct: str, span: Span | None = None) -> None:
        super().__init__(construct)
        self.construct, self.span = construct, span
