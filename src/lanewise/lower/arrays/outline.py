"""Makes kernels of parts of an array function, and the host's steps around them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Function, Number, Tuple
from lanewise.frontend.python.entries.inline import inline
from lanewise.frontend.python.types.data import data_type, to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.plan import Allocate, ArrayProgram, Compute, Read, Run, Step
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.rounding import with_fused_totals
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.types import Record, fields_of, i64
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import results_of
from lanewise.language.definition import Func
from lanewise.library import sweeps
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.accuracy import Known, length_of, rounds
from lanewise.lower.arrays.effects import accesses_in, defined_in, read_in
from lanewise.lower.arrays.schedule import Schedule
from lanewise.lower.simplify.dead_code import remove_dead_code
from lanewise.records import dataclass

ZERO, ONE = Constant(i64, 0), Constant(i64, 1)


@dataclass(frozen=True, eq=False)
class _Spliced(Function):
    """A fragment as a function for a skeleton. It takes scalars in any grouping, and gives a tuple."""

    fragment: Fragment

    def describe(self) -> str:
        return "a part of a sweep"

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        scalars = [leaf for arg in args for leaf in to_scalars(cx, arg, data_type(cx, arg, "a value"), "a value")]
        return Tuple(tuple(map(Number, self.fragment.emit(cx, *scalars))))


class Host(Builder):
    """Collects steps. Arithmetic that is built here becomes steps too."""

    def __init__(self, program: ArrayProgram, schedule: Schedule, span: Span) -> None:
        super().__init__(span)
        self.program, self.schedule = program, schedule
        self.handles = dict(program.handles)
        self.naturals: set[Operand] = set(program.naturals)
        self.steps: list[Step] = []
        self.known: Known = {}

    def apart(self) -> Host:
        """For a version, which has steps of its own."""
        other = Host(self.program, self.schedule, self.span)
        other.handles, other.naturals = self.handles, self.naturals
        return other

    def add(self, op: n.Op) -> None:
        assert isinstance(op, n.Prim)
        self.steps.append(Compute(op.result, op.op, op.args))

    def size(self, op: str, a: Operand | int, b: Operand | int) -> Operand:
        """Arithmetic on sizes, with `cdiv`."""
        if op == "cdiv":
            op, a = "floordiv", self.prim("add", a, self.prim("sub", b, 1))
        self.naturals.add(size := self.prim(op, a, b))
        return size

    def table(self, like: Sequence[Operand], length: Operand, *, zeroed: bool = False) -> Buffer:
        """Memory for `length` rows of scalars."""
        record = Record("Row", tuple((f"_{k}", scalar.type) for k, scalar in enumerate(like)))
        buffer = Buffer(
            "totals", "global", like[0].type if len(like) == 1 else record, (Poly.of("?"),), False, self.span
        )
        handle = self.handles[buffer] = Value(i64, "totals")
        self.steps.append(Allocate(self.span, handle, buffer.element, (length,), zeroed))
        return buffer

    def read_row(self, table: Buffer, row: Operand, results: Sequence[Value]) -> None:
        for result, field in zip(results, fields_of(table.element), strict=True):
            self.steps.append(Read(result, self.handles[table], (row,), field))

    def call(self, builder: Builder, block: int, skeleton: Func, *args: object) -> tuple[Operand, ...]:
        def value(arg: object) -> object:
            return _Spliced(arg) if isinstance(arg, Fragment) else tuple(map(value, arg)) if type(arg) is tuple else arg

        return inline(skeleton, list(map(value, args)), builder, replace(self.program.kernel, block=(block, 1, 1)))

    def launch(self, kind: str, blocks: Operand, block: int, turns: Operand, skeleton: Func, *args: object) -> None:
        """`turns` is about how many elements a block goes through."""
        self.call(body := Builder(self.span), block, skeleton, *args)
        self.run(kind, blocks, block, turns, body.ops)

    def _in_blocks(self, body: n.Region, block: int) -> n.Region:
        """The sweeps that are left in a kernel are each run by one thread."""

        def change(op: n.Op) -> Replacement | None:
            if (sweep := Sweep.of(op)) is None or not rounds(sweep):
                return None
            parts = (sweep.length, sweep.element, sweep.operator, sweep.identity, length_of(sweep, 1, self.known))
            skeleton, sink = (sweeps.scan_alone, [sweep.sink]) if sweep.sink.ops else (sweeps.fold_alone, [])
            totals = self.call(loops := Builder(op.span), block, skeleton, *parts, *sink)
            return loops.ops, totals

        return rewrite(body, change)

    def run(self, kind: str, blocks: Operand, block: int, turns: Operand, ops: Sequence[n.Op]) -> None:
        body = remove_dead_code(with_fused_totals(self._in_blocks(n.Region(tuple(ops), n.Return(self.span)), block)))
        defined = defined_in(body.ops)
        free = [value for value in read_in(body.ops) if value not in defined]
        sizes = [value for value in free if value in self.naturals]
        scalars = tuple(value for value in free if value not in self.naturals)
        names = {f"{_stem(value.name, 'n')}_{k}": value for k, value in enumerate(sizes)}
        written = {buffer for buffer, writes in accesses_in(body.ops) if writes}
        arrays: dict[Buffer, Buffer] = {}
        for k, buffer in enumerate(dict.fromkeys(buffer for buffer, _ in accesses_in(body.ops))):
            name = f"{_stem(buffer.name, 't')}_{len(sizes) + k}"
            extents = {f"{name}_extent{axis}": Value(i64, f"{name}_extent{axis}") for axis in range(len(buffer.shape))}
            names |= extents
            shape = tuple(Poly.of(own) if it.names else it for it, own in zip(buffer.shape, extents, strict=True))
            arrays[buffer] = Buffer(name, "global", buffer.element, shape, buffer in written, buffer.span)

        def with_own_buffers(op: n.Op) -> tuple[list[n.Op], Sequence[Operand]] | None:
            if not isinstance(op, n.Load | n.Store | n.Atomic) or op.place.buffer not in arrays:
                return None
            place = replace(op.place, buffer=arrays[op.place.buffer])
            if isinstance(op, n.Atomic) and op.op == "exchange" and self.schedule.plain_scatter:
                return [n.Store(op.span, place, op.args[0])], op.args
            return [replace(op, place=place)], results_of(op)

        whole = self.program.kernel
        kernel = Kernel(
            f"{whole.name}_{kind}",
            self.span,
            names,
            scalars,
            tuple(arrays.values()),
            (block, 1, 1),
            None,
            whole.warp_size,
            rewrite(body, with_own_buffers),
            settings=whole.settings,
        )
        self.steps.append(
            Run(kernel, blocks, turns, tuple(sizes), scalars, tuple(map(self.handles.__getitem__, arrays)))
        )


def _stem(name: str, otherwise: str) -> str:
    return name if name.isidentifier() else otherwise


def row_writer(span: Span, table: Buffer, row: Operand | None = None, *, ignores_row: bool = False) -> Fragment:
    """Takes a row's number, unless one is fixed here and not `ignores_row`, and then its scalars."""
    number, values = Value(i64), [Value(field.type) for field in fields_of(table.element)]
    places = (n.Place(table, (row or number,), field) for field in fields_of(table.element))
    stores = tuple(n.Store(span, place, value) for place, value in zip(places, values, strict=True))
    return Fragment((*([number] if row is None or ignores_row else []), *values), stores)


def row_reader(span: Span, table: Buffer) -> Fragment:
    number = Value(i64)
    loads = tuple(
        n.Load(span, Value(field.type), n.Place(table, (number,), field)) for field in fields_of(table.element)
    )
    return Fragment((number,), loads, tuple(load.result for load in loads))
