"""Builds the steps of a plan, and outlines parts of an array function into kernels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Number, Tuple
from lanewise.frontend.python.entries.inline import inline
from lanewise.frontend.python.types.data import data_type, to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import EXTENT, Allocate, ArrayProgram, Compute, LaunchKernel, ReadScalar, Step
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite, with_buffers
from lanewise.ir.rounding import with_fused_totals
from lanewise.ir.types import Record, fields_of, i64
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import defined_in
from lanewise.language.definition import Func
from lanewise.library import skeletons
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.accuracy import KnownLengths, length_class_of, rounds
from lanewise.lower.arrays.dependencies import accesses_in, read_in
from lanewise.lower.arrays.schedule import Schedule
from lanewise.lower.arrays.similar import Pattern, with_constants_lifted
from lanewise.lower.simplify.dead_code import remove_dead_code

ZERO, ONE = Constant(i64, 0), Constant(i64, 1)
_MAX_LIFTED = 32
"""The most constants that become parameters of a kernel."""


def _call_fragment(fragment: Fragment, cx: TypingContext, *args: FrontValue) -> FrontValue:
    """A fragment as a function that a skeleton can call. It flattens its arguments, and returns a tuple."""
    scalars = [leaf for arg in args for leaf in to_scalars(cx, arg, data_type(cx, arg, "a value"), "a value")]
    return Tuple(tuple(map(Number, fragment.emit(cx, *scalars))))


class PlanBuilder(Builder):
    """Collects the steps of a plan. Arithmetic that is emitted through it becomes `Compute` steps."""

    def __init__(self, program: ArrayProgram, schedule: Schedule, span: Span) -> None:
        super().__init__(span)
        self.program, self.schedule = program, schedule
        self.handles = dict(program.handles)
        self.naturals: set[Operand] = set(program.naturals)
        self.steps: list[Step] = []
        self.length_classes: KnownLengths = {}
        self.first_constants: dict[Hashable, tuple[Constant, ...]] = {}
        self.launches: dict[tuple[Hashable, bool], tuple[LaunchKernel, Pattern]] = {}
        """The first launch of each pattern, with its constants as they are, and with parameters for them."""
        self.originals: dict[Buffer, Buffer] = {}
        """The program's buffer for each array of a kernel."""

    def fork(self) -> PlanBuilder:
        """Gives a builder with the same arrays and no steps, for one version of a nest."""
        other = PlanBuilder(self.program, self.schedule, self.span)
        other.handles, other.naturals = self.handles, self.naturals
        other.first_constants, other.launches, other.originals = self.first_constants, self.launches, self.originals
        return other

    def add(self, op: n.Op) -> None:
        assert isinstance(op, n.Prim)
        self.steps.append(Compute(op.result, op.op, op.args))

    def size(self, op: str, a: Operand | int, b: Operand | int) -> Operand:
        """Computes a size from two others. `op` is an intrinsic, or `cdiv` for division that rounds up."""
        if op == "cdiv":
            op, a = "floordiv", self.prim("add", a, self.prim("sub", b, 1))
        self.naturals.add(size := self.prim(op, a, b))
        return size

    def extent(self, buffer: Buffer, axis: int) -> Operand:
        self.naturals.add(size := Value(i64, "extent"))
        self.steps.append(Compute(size, EXTENT, (self.handles[buffer], Constant(i64, axis))))
        return size

    def table(self, like: Sequence[Operand], length: Operand, *, zeroed: bool = False) -> Buffer:
        """Allocates `length` rows, each of which holds scalars with the types of `like`."""
        record = Record("Row", tuple((f"_{k}", scalar.type) for k, scalar in enumerate(like)))
        element = like[0].type if len(like) == 1 else record
        buffer = Buffer("totals", "global", element, (Poly.of("?"),), False, self.span)
        handle = self.handles[buffer] = Value(i64, "totals")
        self.steps.append(Allocate(self.span, handle, buffer.element, (length,), zeroed))
        return buffer

    def read_row(self, table: Buffer, row: Operand, results: Sequence[Value]) -> None:
        for result, field in zip(results, fields_of(table.element), strict=True):
            self.steps.append(ReadScalar(result, self.handles[table], (row,), field))

    def call(self, builder: Builder, block: int, skeleton: Func, *args: object) -> tuple[Operand, ...]:
        """Inlines a skeleton into `builder`, for blocks of `block` threads."""

        def value(arg: object) -> object:
            if type(arg) is tuple:
                return tuple(map(value, arg))
            return Builtin("fragment", partial(_call_fragment, arg)) if isinstance(arg, Fragment) else arg

        return inline(skeleton, list(map(value, args)), builder, replace(self.program.kernel, block=(block, 1, 1)))

    def launch(
        self, kind: str, blocks: Operand, block: int, iterations: Operand, skeleton: Func, *args: object
    ) -> None:
        """Adds a launch of a skeleton. `iterations` estimates how many elements one block processes."""
        constants: dict[Value, Constant] = {}
        general = args if self.program.kernel.settings.fast_math else with_constants_lifted(args, constants, self.span)
        if len(constants) > _MAX_LIFTED:
            general, constants = args, {}
        pattern = Pattern((kind, block, skeleton, general, tuple(self.length_classes.items())), self.naturals)
        # The first launch of a pattern keeps its constants. Those with other constants share a general kernel.
        given = tuple(constants.values())
        is_general = self.first_constants.setdefault(pattern.key, given) != given
        self.steps += [Compute(value, "convert", (it,)) for value, it in constants.items() if is_general]
        if found := self.launches.get((pattern.key, is_general)):
            self.steps.append(replace(self._renamed(*found, pattern), blocks=blocks, iterations=iterations))
            return
        self.call(body := Builder(self.span), block, skeleton, *(general if is_general else args))
        if step := self.run(kind, blocks, block, iterations, body.ops):
            self.launches[pattern.key, is_general] = step, pattern

    def _renamed(self, step: LaunchKernel, old: Pattern, new: Pattern) -> LaunchKernel:
        pairs = list(zip(old.names, new.names, strict=True))
        values = {a: b for a, b in pairs if isinstance(a, Value) and isinstance(b, Value)}
        buffers = {a: b for a, b in pairs if isinstance(a, Buffer) and isinstance(b, Buffer)}
        kernel = step.kernel
        sizes = {name: values.get(size, size) for name, size in kernel.sizes.items()}
        scalars = tuple(values[scalar] for scalar in kernel.scalars)
        kernel = replace(kernel, span=self.span, sizes=sizes, scalars=scalars, body=clone(kernel.body, values))
        arrays = tuple(self.handles[buffers[self.originals[array]]] for array in kernel.arrays)
        return replace(step, kernel=kernel, sizes=(*sizes.values(),)[: len(step.sizes)], scalars=scalars, arrays=arrays)

    def _with_blocked_sums(self, body: n.Region, block: int) -> n.Region:
        """Applies blocked summation to the parallel loops that are left in a kernel, which each run on one thread."""

        def change(op: n.Op) -> Replacement | None:
            if (loop := ParallelLoop.of(op)) is None or not rounds(loop):
                return None
            length_class = length_class_of(loop, 1, self.length_classes)
            parts = (loop.length, loop.element, loop.operator, loop.identity, length_class)
            skeleton = skeletons.scan_sequential if loop.sink.ops else skeletons.fold_sequential
            sink = [loop.sink] if loop.sink.ops else []
            totals = self.call(loops := Builder(op.span), block, skeleton, *parts, *sink)
            return loops.ops, totals

        return rewrite(body, change)

    def run(
        self, kind: str, blocks: Operand, block: int, iterations: Operand, ops: Sequence[n.Op]
    ) -> LaunchKernel | None:
        """Adds a launch of `ops`, as a kernel whose parameters are the values and buffers that they use."""
        body = self._with_blocked_sums(n.Region(tuple(ops), n.Return(self.span)), block)
        body = remove_dead_code(with_fused_totals(body))
        if not body.ops:
            return None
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

        if self.schedule.plain_scatter:
            body = rewrite(body, _exchange_as_store)
        whole = self.program.kernel
        body, buffers = with_buffers(body, arrays), tuple(arrays.values())
        signature = (f"{whole.name}_{kind}", self.span, names, scalars, buffers)
        kernel = Kernel(*signature, (block, 1, 1), None, whole.warp_size, body, settings=whole.settings)
        handles = tuple(self.handles[buffer] for buffer in arrays)
        self.originals.update((own, buffer) for buffer, own in arrays.items())
        self.steps.append(step := LaunchKernel(kernel, blocks, iterations, tuple(sizes), scalars, handles))
        return step


def _exchange_as_store(op: n.Op) -> Replacement | None:
    if isinstance(op, n.Atomic) and op.op == "exchange" and op.place.buffer.space == "global":
        return [n.Store(op.span, op.place, op.args[0])], op.args
    return None


def _stem(name: str, otherwise: str) -> str:
    return name if name.isidentifier() else otherwise


def row_writer(span: Span, table: Buffer, row: Operand | None = None, *, ignores_row: bool = False) -> Fragment:
    """Gives a fragment that takes a row's index and its scalars, and stores them in `table`.

    If `row` is given, that row is always written, and the fragment takes an index only if `ignores_row`.
    """
    number, values = Value(i64), [Value(field.type) for field in fields_of(table.element)]
    places = (n.Place(table, (row or number,), field) for field in fields_of(table.element))
    stores = tuple(n.Store(span, place, value) for place, value in zip(places, values, strict=True))
    return Fragment((*([number] if row is None or ignores_row else []), *values), stores)


def row_reader(span: Span, table: Buffer) -> Fragment:
    number = Value(i64)
    places = (n.Place(table, (number,), field) for field in fields_of(table.element))
    loads = tuple(n.Load(span, Value(place.field.type), place) for place in places)
    return Fragment((number,), loads, tuple(load.result for load in loads))
