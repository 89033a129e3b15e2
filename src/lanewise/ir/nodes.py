"""The operations of a kernel, as one thread performs them.

A value leaves a region only through the results of the operation that owns the region. Arithmetic happens in
`boolean` and the 32- and 64-bit types. The 8- and 16-bit types are only moved: loaded, stored, converted, bit-cast,
selected, printed, and passed into and out of regions.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir.types import Field, Scalar, i64, scalars_of
from lanewise.ir.values import TRUE, Buffer, Constant, Group, Operand, Value
from lanewise.logic.poly import Poly

MAX_MESSAGE_VALUES = 16
"""The most values in the message of a `Check`."""

LOOP_CUT_PERIOD = 256
"""A failed `Check` does not stop its thread, so a loop could then run for ever. Targets therefore *cut* loops: after
a failure, a thread may leave the kernel at any back edge. Or it may break out of the loop and go on, but only at
every 256th back edge, and together with the group over which the loop is uniform. So a proof may rely on what holds
at every back edge, and on loops with fewer iterations than this, but not on why a longer loop ended."""


@dataclass(frozen=True, slots=True)
class _Node:
    """Every operation and exit has the place in the source that it comes from, as its first field."""

    span: Span


@dataclass(frozen=True, slots=True)
class Prim(_Node):
    """A pure and total function from `ir.intrinsics`."""

    result: Value
    op: str
    args: tuple[Operand, ...]
    exact: bool = False
    """Integer arithmetic that is known not to wrap in any thread that reaches it."""
    relaxed: bool = False
    """A `convert` that rounds a Python float, which may be computed in f32 instead. Only the front end reads it."""


@dataclass(frozen=True, slots=True)
class Coordinate(_Node):
    """An i64, or an i32 once narrowed. `global_idx`, `lane_idx` and `warp_idx` are arithmetic on these.

    Only the last pass for OpenCL makes a `sub_group_lane`.
    """

    result: Value
    kind: Literal["thread_idx", "block_idx", "grid_dim", "sub_group_lane"]
    axis: int


@dataclass(frozen=True, slots=True)
class Formatted:
    """A value in a message. `spec` is a Python format specification, which the host applies."""

    value: Operand
    spec: str = ""


Message: TypeAlias = tuple[str | Formatted, ...]
CheckCode: TypeAlias = Literal[
    "out-of-bounds", "division-by-zero", "overflow", "assertion", "size-mismatch", "unmet-requirement",
    "data-race", "deadlock",
]  # fmt: skip
"""Only lowering makes the last two."""


@dataclass(frozen=True, slots=True)
class Check(_Node):
    """`result` is whether all `conditions` hold. If not, the failure is recorded, and the thread goes on.

    An access has one condition for each index, and `result` in its guard. A proof deletes conditions, and the
    check with the last of them. `message` continues "thread 3 ...", as in "writes y[3], but y has 2 elements".
    """

    result: Value
    code: CheckCode
    conditions: tuple[Operand, ...]
    message: Message
    demanded: bool = False
    """The program asks for this check, as `lw.Index[n](v)` does. `strict` accepts it, and `check_bounds=False` keeps
    it."""
    thread: Operand | None = None
    """The thread to report, counted from this block's first, where lowering has one thread do another's work."""


@dataclass(frozen=True, slots=True)
class Place:
    """One scalar in memory, with an i64 (or, once narrowed, i32) index for each axis of the buffer and the field.

    Where `guard` is false nothing is touched, and a read gives zero. Where it is true the indices are in bounds.
    """

    buffer: Buffer
    indices: tuple[Operand, ...]
    field: Field
    guard: Operand = TRUE

    @property
    def shape(self) -> tuple[Poly, ...]:
        """The extent for each index."""
        return (*self.buffer.shape, *(Poly.of(axis.extent) for axis in self.field.axes))

    @property
    def constant_shape(self) -> tuple[int, ...]:
        return tuple(extent.evaluate({}) for extent in self.shape)

    @property
    def index_bound(self) -> Poly | None:
        return self.buffer.trusted_bounds.get(self.field.path)


def places_in(buffer: Buffer, indices: tuple[Operand, ...]) -> list[Place]:
    """The place of each scalar of one element, in the order of memory."""
    return [
        Place(buffer, (*indices, *(Constant(i64, index) for index in position)), field)
        for field, position in scalars_of(buffer.element)
    ]


LoadPurpose: TypeAlias = Literal["", "merge", "copy"]


@dataclass(frozen=True, slots=True)
class Load(_Node):
    result: Value
    place: Place
    purpose: LoadPurpose = ""
    """A `merge` only fetches the bits that a store to a bit field must keep, so they may be unwritten. A `copy`
    feeds an asynchronous `Store`, and may read at any time until that store is complete."""


@dataclass(frozen=True, slots=True)
class Store(_Node):
    place: Place
    value: Operand
    is_async: bool = False
    """It is to shared memory, and may happen at any time until a `WaitCopies` completes it. At once is always right."""


@dataclass(frozen=True, slots=True)
class CommitCopies(_Node):
    """Makes a batch of this thread's asynchronous stores that are in none yet. A batch may be empty."""


@dataclass(frozen=True, slots=True)
class WaitCopies(_Node):
    """Completes this thread's batches, except for the latest `pending`. Other threads still need a sync after it."""

    pending: int


@dataclass(frozen=True, slots=True)
class CopyAsync(_Node):
    """Asynchronous stores of `size` adjacent bytes, with their loads from global memory. Only a GPU's lowering has it.

    `size` is 4, 8 or 16. Both places have the same guard, and both addresses are multiples of `alignment`.
    """

    into: Place
    source: Place
    size: int
    alignment: int


@dataclass(frozen=True, slots=True)
class WideAccess(_Node):
    """Loads `results`, or stores `values`, at once. Only the last pass for a GPU makes this.

    The scalars follow each other with no gap, from `before` bytes ahead of `place`. That address is a multiple of their
    total size, which is 4, 8 or 16 bytes.
    """

    results: tuple[Value, ...]
    place: Place
    before: int
    values: tuple[Operand, ...] = ()

    @property
    def size(self) -> int:
        return sum(scalar.type.size for scalar in self.results or self.values)


AtomicOp: TypeAlias = Literal[
    "add", "sub", "min", "max", "exchange", "and", "or", "xor", "inc", "dec", "cas", "load", "store"
]


@dataclass(frozen=True, slots=True)
class Atomic(_Node):
    """On 32- or 64-bit global or shared memory. `result` is the old value, and is unused for `store`.

    A `cas` may also be on 8 or 16 bits, and an `add` on a 16-bit float.

    `load` acquires, `store` releases, and the rest are relaxed. `cas` takes (expected, value) and compares bits.
    `inc` and `dec` wrap at their argument, as in CUDA, comparing as unsigned. Float `min` and `max` pass NaN on.
    """

    result: Value
    op: AtomicOp
    place: Place
    args: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Prefetch(_Node):
    """A hint, which is never checked: an address outside the buffer must do no harm."""

    place: Place
    level: Literal[1, 2]


@dataclass(frozen=True, slots=True)
class Clear(_Node):
    """Zeroes this thread's local buffer. It stands where `lw.local` was written, before every use."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Fence(_Node):
    scope: Literal["block", "device", "system", "stores"]
    """`stores` only keeps later stores behind earlier accesses, on the whole device. Only the CPU's lowering has it."""


@dataclass(frozen=True, slots=True)
class Barrier(_Node):
    """Waits for the whole block and orders memory. With a `vote`, it has one result: an i32 count, or a boolean."""

    results: tuple[Value, ...] = ()
    vote: Literal["count", "and", "or"] | None = None
    predicate: Operand = TRUE


class GridBarrier(Barrier):
    """Also waits for every other block, and orders the whole grid's accesses. No thread may have returned."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Operator:
    """A pure function of two values, each taken apart into scalars: `params` are the left's, then the right's.

    `body` ends in `Yield`, and may read values from around it. It may hold checks, loops and loads of read-only
    memory, so it must be applied only to the values of members.
    """

    params: tuple[Value, ...]
    body: Region


VoteOp: TypeAlias = Literal["any", "all", "ballot", "match_any", "match_all"]
MoveOp: TypeAlias = Literal["broadcast", "shuffle", "shuffle_xor", "shuffle_up", "shuffle_down"]
CombineOp: TypeAlias = Literal["reduce", "inclusive_scan", "exclusive_scan"]
MatrixOp: TypeAlias = Literal[
    "mma", "load_matrix", "store_matrix", "positions", "join",
    "transpose", "spread_rows", "row_sum", "row_min", "row_max",
]  # fmt: skip
TensorCoreOp: TypeAlias = Literal["mma_sync", "ldmatrix", "ldmatrix_trans"]
CollectiveOp: TypeAlias = Literal["sync", VoteOp, MoveOp, CombineOp, "sort", "diverge", "merge", MatrixOp, TensorCoreOp]
NamedOperator: TypeAlias = Literal["add", "min", "max", "and", "or", "xor"]


@dataclass(frozen=True, slots=True)
class Matrix:
    """A matrix that a whole warp works on: a view of memory if it has a `first` element, or else a *fragment*.

    Each lane holds an equal share of a fragment's elements as scalars. Which ones is the same for all fragments of a
    shape, and is otherwise up to the target. A fragment of one column is held as eight equal columns.
    """

    rows: int
    columns: int
    type: Scalar
    first: Place | None = None
    """It is the same in all lanes, and in a buffer of scalars. Its guard stands for all the elements."""
    steps: tuple[tuple[int, int | Operand], ...] = ()
    """For a view's rows and its columns, the buffer's axis and the step along it. That is the same in all lanes too."""


@dataclass(frozen=True, slots=True)
class Collective(_Node):
    """All members of `group` perform this together. `args` are the scalars of one value, in computed types.

    Lanes and mask bits count from the start of the tile or warp; ranks count the members in order.

    - `sync` orders memory within a warp's group; a block's is a `Barrier`. No other collective orders memory.
    - `any` and `all` take a boolean and give one. `ballot` gives a u64 mask.
    - `match_any` gives the u64 mask of members whose value has the same bits, and `match_all` a boolean.
    - `broadcast` gives the value of the member whose rank is `lane` modulo the group's size.
    - `shuffle` reads lane `lane` modulo the width. `shuffle_xor`, `_up` and `_down` read `own ^ lane`, `own - lane`
      and `own + lane`, or give the caller's value if that is outside `[0, width)`.
    - `reduce` and the scans combine by rank with `operator`. A named one has one argument and is the `Prim` of that
      name. `exclusive_scan` gives rank 0 zeros, whatever the operator.
    - `sort` gives rank r the r-th smallest value. Scalars are compared in order, with NaN last.
    - `diverge` and `merge` mark where `group` splits and rejoins. A split that is known only at run time takes the
      condition and gives two masks, as `ballot` would of it and of its negation. Unused, they cost nothing.

    The rest are of a whole warp, and have `matrices`. Their `args` are the scalars of the fragments that they read, in
    any type, and their results are those of a fragment like the last matrix. `ir/matrices.py` builds them.

    - `mma` has a, b and c, and gives `c + a @ b`, summed in c's type in any order.
    - `load_matrix` and `store_matrix` have a view, and read or write it as a fragment.
    - `positions` gives the i64 row of each of a lane's scalars, and then the column of each.
    - `join` has no `args` or results. It marks where a fragment leaves a branch or an iteration, as all lanes must.
    - `transpose`, `spread_rows` (from one column to many) and the `row_` reductions make one fragment of another.
    - `mma_sync` and `ldmatrix` are PTX's instructions, with their registers. Only lowering makes them. The matrix is
      the left factor of the first, and for the second the 16 bytes whose address this lane gives.
    """

    results: tuple[Value, ...]
    op: CollectiveOp
    group: Group
    args: tuple[Operand, ...] = ()
    lane: Operand | None = None
    """An i64, or an i32 once narrowed."""
    operator: NamedOperator | Operator | None = None
    spelling: str = ""
    """The method that the user called, for messages."""
    matrices: tuple[Matrix, ...] = ()


@dataclass(frozen=True, slots=True)
class _Query(_Node):
    """Asks about the state of the running kernel."""

    result: Value


class ActiveLanes(_Query):
    """The u64 mask of the warp's lanes that the source's control flow brings here together."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class DemandUniform(_Node):
    """`value` is the argument for an `lw.Uniform` parameter. Only the checker reads this."""

    value: Operand
    parameter: str
    for_matrix: bool = False
    """It is no argument, but goes into an operation on a warp's matrices. `parameter` is then a phrase."""


@dataclass(frozen=True, slots=True)
class Print(_Node):
    """`message` includes its line end."""

    message: Message


class Clock(_Query):
    """An i64 count of ticks that never falls within a thread."""

    __slots__ = ()


class Failed(_Query):
    """Whether some `Check` of the launch has failed, as far as this thread can see yet. Only lowering makes this."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Sleep(_Node):
    nanoseconds: Operand
    """A u32."""


@dataclass(frozen=True, slots=True)
class Service(_Node):
    """A request from an actor to its runtime, with i64 arguments and results. It orders none of the user's memory.

    In a handler, `op` names a member of `ctx`, or is `result` just before a `Return`. After `lower.resident`, only
    those of `library.mail.device` are left. Each of them calls the host function whose address is its first argument.
    `lower.cpu.stalls` has one more, for any kernel.
    """

    results: tuple[Value, ...]
    op: str
    args: tuple[Operand, ...] = ()
    uniform: bool = True
    """The results are the same throughout the block."""


@dataclass(frozen=True, eq=False, slots=True)
class Label:
    """Names a loop or a scope for the exits that go to it. An exit may cross any number of regions."""

    name: str = ""


class Footprint(Label):
    """Names a loop whose accesses only stand for those of the next operation on a `Matrix`. See `ir/matrices.py`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class If(_Node):
    """`span` is that of the condition. Lanes rejoin after it."""

    results: tuple[Value, ...]
    condition: Operand
    then: Region
    otherwise: Region


@dataclass(frozen=True, slots=True)
class Loop(_Node):
    """Runs `body` until a `Break` gives the results. `params` start as `inits`; each `Continue` gives the next ones."""

    results: tuple[Value, ...]
    label: Label
    params: tuple[Value, ...]
    inits: tuple[Operand, ...]
    body: Region


@dataclass(frozen=True, slots=True)
class For(_Node):
    """A loop with `index` over Python's `range(start, stop, step)`, which is empty if `step` is 0.

    All four are i64, or i32 once narrowed. The results are the last `params`, or what a `Break` gives in their
    place. `span` is that of the range.
    """

    results: tuple[Value, ...]
    label: Label
    params: tuple[Value, ...]
    inits: tuple[Operand, ...]
    body: Region
    index: Value
    start: Operand
    stop: Operand
    step: Operand


@dataclass(frozen=True, slots=True)
class Scope(_Node):
    """Runs `body` once, until a `Leave` gives the results: an inlined call that returns early. Lanes rejoin after."""

    results: tuple[Value, ...]
    label: Label
    body: Region


@dataclass(frozen=True, slots=True)
class Yield(_Node):
    """Gives the results of the `If` or `Operator` that owns this region."""

    values: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class _Jump(_Node):
    """Takes `values` to the loop or scope that has `label`."""

    label: Label
    values: tuple[Operand, ...] = ()


class Break(_Jump):
    __slots__ = ()


class Continue(_Jump):
    __slots__ = ()


class Leave(_Jump):
    __slots__ = ()


class Return(_Node):
    """Ends the thread."""

    __slots__ = ()


class Unreachable(_Node):
    """Follows an operation from which no thread comes back, such as an `If` whose two sides return."""

    __slots__ = ()


Exit: TypeAlias = Yield | Break | Continue | Leave | Return | Unreachable
_MemoryOp: TypeAlias = Load | Store | WideAccess | Atomic | Prefetch | Clear | Fence | Barrier
CopyOp: TypeAlias = CommitCopies | WaitCopies | CopyAsync
_RuntimeOp: TypeAlias = Print | Clock | Failed | Sleep | Service
Leaf: TypeAlias = Prim | Coordinate | Check | _MemoryOp | CopyOp | ActiveLanes | DemandUniform | _RuntimeOp
"""The operations that never hold a region."""
Op: TypeAlias = Leaf | Collective | If | Loop | For | Scope
"""After adding one, run mypy: it names every `match` that must say what to do with it."""


class ArrayOperation:
    """The base of the operations in `ir/arrays/nodes.py`, which only a typed array function has.

    Walks find their parts by name: `result`, `results`, `index` and `params` are defined, `body` is the only region,
    and any other operand is read.
    """

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def parts(self, *names: str) -> tuple[Any, ...]:
        """What the fields of these names hold, if it has them, with tuples flattened."""
        found: tuple[Any, ...] = ()
        for name in names:
            part = getattr(self, name, ())
            found += part if type(part) is tuple else (part,)
        return found


@dataclass(frozen=True, slots=True)
class Region:
    """A list of operations and its exit. Operations compare by content, so a table about them is keyed by `id(op)`."""

    ops: tuple[Op, ...]
    exit: Exit
