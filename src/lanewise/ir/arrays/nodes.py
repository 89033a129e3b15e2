"""The array IR: an array function as the front end types it, before anything is fused or stored.

It is the IR of `ir/nodes.py` with one more type and a few more operations. An array is an immutable SSA `Value` whose
type is an `ArrayType`. It passes through `If`, `Loop`, `For` and `Scope` as a number does, and the shape in its type
names values that are in scope wherever the array is. An array of tuples is one array for each item. An array of records
is one array, whose elements are taken apart into scalars as they are read and written.

The set is small because every pass, and differentiation above all, must handle each member.

- `Map` makes an array from a function of the index, and `Index` reads one. So `x * y`, `lw.iota`, `lw.replicate`,
  a transpose, a slice and a gather are all maps, and there is no node for views. Fusion is the inlining of a `Map` at
  an `Index`, and that makes a view free.
- `Reduce`, `Scan` and `Filter` work on vectors. The front end folds rows column by column, or with library code.
- `Scatter` is a parallel loop whose body may `Write` anywhere in some arrays, as with Futhark's accumulators.
  `lw.scatter`, `lw.hist`, `x.at[i].set(v)` and the passes of a sort are all this. It is also the transpose of a `Map`
  that reads arrays from around it: each `Index` becomes a `Write` that adds.
- `Rank` and `HasRanks` serve only a GPU's radix sort, and `Sort` and `HasSort` a CPU's sort of bare numbers.
- `Launch` calls a kernel. `Empty` is an array to scatter into. `Size` and `Require` state what is known of scalars.

Nothing here says where an array lives, or whether it exists at all. An element that nobody reads need not be computed,
so the checks in a `Map` may run never, or twice. A `Scatter` gives new arrays, and it is for `lower/arrays/` to see
that the old ones are dead. Each body ends in `Yield`, may read any value from around it, and has no other way out.

`ir/walk.py` and `ir/rewrite.py` handle these operations too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, TypeAlias, TypeVar, cast

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays.plan import Call, HostValue, with_contents
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Element, Field, scalars_of
from lanewise.ir.values import TRUE, ArrayType, Operand, Value

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Map(n.ArrayOperation):
    """Element `index` of each result is what `body` yields for it: a row, or else the scalars of an element.

    The rows have the shape that the result's type gives, whatever the index.
    """

    span: Span
    results: tuple[Value, ...]
    length: Operand
    index: Value
    body: n.Region
    in_registers: bool = False
    """A hint that the body only chooses among scalars that are already computed, so that it is best unrolled."""


@dataclass(frozen=True, slots=True)
class Index(n.ArrayOperation):
    """A row of `array`, or one scalar of an element if it is a vector.

    `indices` has one index for the first axis, and then one for each axis of `field`. They are in bounds where `guard`
    holds. Elsewhere nothing is read, and the result is zero, or a row of zeros.
    """

    span: Span
    result: Value
    array: Operand
    indices: tuple[Operand, ...]
    field: Field | None = None
    """None for a row."""
    guard: Operand = TRUE


@dataclass(frozen=True, slots=True)
class Reduce(n.ArrayOperation):
    """Combines the elements of vectors of scalars, in order and in any grouping, starting from `identity`.

    `body` is the associative operator. Its `params` are a scalar for each vector on the left, and then on the right.
    """

    span: Span
    results: tuple[Value, ...]
    length: Operand
    arrays: tuple[Operand, ...]
    identity: tuple[Operand, ...]
    params: tuple[Value, ...]
    body: n.Region
    commutes: bool


@dataclass(frozen=True, slots=True)
class Scan(n.ArrayOperation):
    """As `Reduce`, but gives vectors of the running totals.

    A total's scalars are dealt out to the elements of the results in order, and each is converted to its field's type.
    """

    span: Span
    results: tuple[Value, ...]
    length: Operand
    arrays: tuple[Operand, ...]
    identity: tuple[Operand, ...]
    params: tuple[Value, ...]
    body: n.Region
    commutes: bool
    is_exclusive: bool = False


@dataclass(frozen=True, slots=True)
class Filter(n.ArrayOperation):
    """Keeps the elements of vectors whose `flags` are true, in order.

    The results are their number and then a vector for each of `arrays`. A partition gives the same again, for the rest.
    """

    span: Span
    results: tuple[Value, ...]
    length: Operand
    flags: Operand
    arrays: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Scatter(n.ArrayOperation):
    """Runs `body` for each `index` below `length`, in any order. The results are `arrays`, changed by its `Write`s.

    `params` stand for the arrays while they change, and only a `Write` may use one. It may lie within branches, loops
    and further `Scatter`s, which need no arrays of their own, but not within a `Map` or an operator.
    """

    span: Span
    results: tuple[Value, ...]
    length: Operand
    arrays: tuple[Operand, ...]
    index: Value
    params: tuple[Value, ...]
    body: n.Region


WriteOp: TypeAlias = Literal["store", "exchange", "add", "min", "max", "and", "or", "xor"]


@dataclass(frozen=True, slots=True)
class Write(n.ArrayOperation):
    """Changes one scalar of a `Scatter`'s parameter, where `guard` holds. The indices are as for a `Place`.

    No other `Write` touches the scalar of a `store`. The others are atomic, on 32 or 64 bits, and of several
    `exchange`s one wins.
    """

    span: Span
    op: WriteOp
    target: Operand
    indices: tuple[Operand, ...]
    field: Field
    value: Operand
    guard: Operand = TRUE


@dataclass(frozen=True, slots=True)
class Empty(n.ArrayOperation):
    """An array whose elements are undefined."""

    span: Span
    result: Value


@dataclass(frozen=True, slots=True)
class Launch(n.ArrayOperation):
    """Calls a kernel or a stencil. The results are the parameters named in `outputs`, which start as zeros.

    `call` gives the form of the other arguments and of the grid. Its own operands mean nothing: `args` replace them.
    """

    span: Span
    results: tuple[Value, ...]
    args: tuple[Operand, ...]
    call: Call
    outputs: tuple[str, ...]

    def step(self, args: Sequence[Operand], results: Sequence[Operand]) -> Call:
        """The call, with these in place of the operation's arguments and results."""
        given, made, call = iter(args), dict(zip(self.outputs, results, strict=True)), self.call
        arguments = tuple((name, made.get(name) or with_contents(form, given)) for name, form in call.arguments)
        return replace(call, arguments=arguments, shape=call.shape and with_contents(call.shape, given))


@dataclass(frozen=True, slots=True)
class Size(n.ArrayOperation):
    """A copy of an i64 that is known to be a valid length here: from 0 to 2^48 - 1, and no more than `at_most`."""

    span: Span
    result: Value
    value: Operand
    at_most: Operand


@dataclass(frozen=True, slots=True)
class Require(n.ArrayOperation):
    """Later code may rely on `condition`. It is false only after a failed `Check`, and the element is then given up."""

    span: Span
    condition: Operand


DIGITS, MOST_RANKED = 256, 1 << 30
"""Up to `MOST_RANKED` elements, a count and its state fit one word of 32 bits."""


@dataclass(frozen=True, slots=True)
class Rank(n.ArrayOperation):
    """`starts[digit]`, plus the number of lower indices of the `Scatter` that have the same `digit`.

    `starts` is the result of a `Scan`, with `DIGITS` i64s.
    It lies directly in the body of an outermost `Scatter`, after no side effect, where `HasRanks` holds for the length.
    """

    span: Span
    result: Value
    digit: Operand
    starts: Operand


@dataclass(frozen=True, slots=True)
class HasRanks(n.ArrayOperation):
    """Whether the target can run a `Rank` over so many indices. It is only the condition of a branch."""

    span: Span
    result: Value
    length: Operand


@dataclass(frozen=True, slots=True)
class Sort(n.ArrayOperation):
    """A vector of numbers in rising order, with -0.0 before 0.0, and NaNs last. A NaN may lose its sign and payload.

    It lies in no body, where `HasSort` holds, and has no derivative.
    """

    span: Span
    result: Value
    array: Operand


@dataclass(frozen=True, slots=True)
class HasSort(n.ArrayOperation):
    """Whether the target can run a `Sort`. It is only the condition of a branch."""

    span: Span
    result: Value


_Sorting: TypeAlias = Rank | HasRanks | Sort | HasSort
ArrayOp: TypeAlias = _Sorting | Map | Index | Reduce | Scan | Filter | Scatter | Write | Empty | Launch | Size | Require


@dataclass(frozen=True)
class ArrayFunction:
    kernel: Kernel
    """The signature and the body, which yields the numbers and arrays of the result."""
    arrays: tuple[Value, ...]
    """The value of each of `kernel.arrays`. An extent such as `n + 1` is computed by the body's first operations."""
    result: HostValue
    """The form in which Python gets what the body yields. Its own operands mean nothing."""


def as_op(op: n.Op | ArrayOp) -> n.Op:
    """`op`, as a region holds it. A kernel never has one, so `n.Op` leaves these out."""
    return cast(n.Op, op)


def ops_in(region: n.Region) -> Sequence[n.Op | ArrayOp]:
    return region.ops


def new_array(element: Element, shape: Sequence[Operand], name: str = "") -> Value:
    return Value(ArrayType.of(element, shape), name)


def is_array(operand: Operand) -> bool:
    return isinstance(operand.type, ArrayType)


def type_of(array: Operand) -> ArrayType:
    assert isinstance(array.type, ArrayType)
    return array.type


def by_result(results: Sequence[Value], yielded: Sequence[Item]) -> Iterator[tuple[Item, ...]]:
    """Deals out what a `Map`'s body yields: one row to a matrix, and the scalars of an element to a vector."""
    items = iter(yielded)
    for result in map(type_of, results):
        yield tuple(islice(items, 1 if len(result.shape) > 1 else len(scalars_of(result.element))))
