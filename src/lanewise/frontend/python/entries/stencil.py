"""Types a stencil as an ordinary kernel, in which each thread finds its cell and does that cell's work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.frontend.python.entries.kernel import KernelInputs, TypedKernel, build, run_definition
from lanewise.frontend.python.entries.positions import GridPosition, GridShape, ShapeFound
from lanewise.frontend.python.types.coordinates import global_index
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import map_regions
from lanewise.ir.stencil import Boundary, StencilFacts
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.specialisation import Specialisation


@dataclass(frozen=True)
class StencilSource:
    definition: Definition
    signature: s.Signature
    position: str
    """The name of the `lw.GridPos` parameter."""
    halo: int
    boundary: Boundary | tuple[Boundary, ...]
    """For all axes, or for each in the order of an array's indices."""

    def boundaries(self, rank: int) -> tuple[Boundary, ...]:
        return self.boundary if isinstance(self.boundary, tuple) else (self.boundary,) * rank


def find_shape(source: StencilSource, fixed: Specialisation) -> tuple[GridShape, Callable[[], bool]]:
    """The shape of the first array that is reached through `pos`, and whether a captured name has changed since.

    With no such array, it is the shape that all arrays share. Raises `CompileError` if there is none.
    """
    captures, rows = Captures(), list[Refusal]()

    def body(inputs: KernelInputs) -> None:
        nonlocal captures
        captures, unknown = inputs.cx.memory.captures, tuple(Value(i64) for _ in "zyx")
        position = GridPosition(source.position, None, source.halo, (), unknown, unknown, Value(boolean), [], rows)
        run_definition(inputs, {source.position: position})

    try:
        typed = build(source.definition, source.signature, fixed, body)
    except ShapeFound as first:
        return _best_reading(source, fixed, first.shape), captures.changed
    causes = {cause.line: cause for row in reversed(rows) if (cause := row.diagnostic)}
    if typed.errors:
        errors = (found if found.code == "undefined-name" else causes.get(found.line, found) for found in typed.errors)
        raise CompileError(dict.fromkeys(errors))
    assert typed.kernel is not None
    arrays = typed.kernel.arrays
    if len({array.shape for array in arrays}) != 1 or len(arrays[0].shape) > 3:
        if causes:
            raise CompileError(reversed(causes.values()))
        message = f"no array is reached through `{source.position}`, so nothing tells the shape of the grid"
        help = f"index an array of the grid's shape with it, as in `out[{source.position}] = ...`"
        raise CompileError([diagnose("unbound-size", source.signature.span, message, help=help)])
    return GridShape(arrays[0].shape, arrays[0].span), captures.changed


def _best_reading(source: StencilSource, fixed: Specialisation, shape: GridShape) -> GridShape:
    """The grid with the most axes on which the body can be typed, or else the one that gives the fewest errors."""

    def count_errors(reading: GridShape) -> int:
        def body(inputs: KernelInputs) -> None:
            cell, inner = tuple(Value(i64) for _ in reading.extents), Value(boolean)
            clamp: Boundary = "clamp"
            position = GridPosition(source.position, reading, source.halo, (clamp,) * len(cell), cell, cell, inner)
            run_definition(inputs, {source.position: position})

        return len(build(source.definition, source.signature, fixed, body).errors)

    readings = shape.readings()
    if isinstance(source.boundary, tuple):
        readings = [each for each in readings if len(each.extents) == len(source.boundary)] or readings
    if len(readings) == 1 or not (errors := count_errors(readings[0])):
        return readings[0]
    return min(readings, key=lambda reading: errors if reading is readings[0] else count_errors(reading))


def build_stencil(source: StencilSource, shape: GridShape, fixed: Specialisation) -> TypedKernel:
    """Along an axis where the launch's grid is a constant that may be too small, each block takes several tiles."""
    passes: list[_Cell] = []

    def body(inputs: KernelInputs) -> None:
        passes.append(cell := _Cell(inputs, source, shape))
        run_definition(inputs, {source.position: cell.position})

    typed = build(source.definition, source.signature, fixed, body)
    return typed if typed.kernel is None else replace(typed, kernel=passes[-1].finish(typed.kernel))


class _Cell:
    """The cell that a thread works on. Making one emits its coordinates, and the test that it is within the grid."""

    def __init__(self, inputs: KernelInputs, source: StencilSource, shape: GridShape) -> None:
        cx, grid = inputs.cx, inputs.fixed.grid
        assert grid is not None
        extents = tuple(compute_size(cx, extent, cx.frame.sizes) for extent in shape.extents)
        self.outside_loops = len(cx.region.items)
        self.strides: list[tuple[Value, Operand, int]] = []
        cell = []
        for axis, poly, extent in zip(reversed(range(len(extents))), shape.extents, extents, strict=True):
            index = global_index(cx, axis)
            if (blocks := grid[axis].constant) is not None and grid[axis] != poly.cdiv(cx.block[axis]):
                self.strides.append((skipped := Value(i64, "skipped"), extent, blocks * cx.block[axis]))
                index = cx.prim("add", skipped, index)
            assert isinstance(index, Value)
            index.name = "xyz"[axis]
            cell.append(index)
        self.inner = _within(cx, cell, extents, [source.halo] * len(cell))
        assert isinstance(self.inner, Value)
        self.inner.name = "inner"
        wanted: Operand = self.inner
        boundaries = source.boundaries(len(cell))
        margins = [source.halo * (boundary == "interior") for boundary in boundaries]
        if min(margins) < source.halo:
            wanted = cx.prim("or", self.inner, _within(cx, cell, extents, margins))
        cx.add(n.If(cx.span, (), wanted, n.Region((), n.Yield(cx.span)), n.Region((), n.Return(cx.span))))
        self.short_axis = shape.span if shape.ends_short and not isinstance(source.boundary, tuple) else None
        self.position = GridPosition(source.position, shape, source.halo, boundaries, tuple(cell), extents, self.inner)

    def finish(self, kernel: Kernel) -> Kernel:
        position, body = self.position, self._looped(kernel.body) if self.strides else kernel.body
        assert isinstance(self.inner, Value)
        # A tap through a `view` is no longer a plain load of an array.
        taps = tuple(tap if tap.whole in kernel.arrays else replace(tap, whole=None) for tap in position.taps)
        stencil = StencilFacts(
            position.halo, position.boundaries, position.cell, position.extents, self.inner, taps, self.short_axis
        )
        return replace(kernel, body=body, stencil=stencil)

    def _looped(self, body: n.Region) -> n.Region:
        span, cell = body.exit.span, n.Label("cell")

        def leaving(region: n.Region) -> n.Region:
            exit = n.Leave(region.exit.span, cell) if isinstance(region.exit, n.Return) else region.exit
            return n.Region(tuple(map_regions(op, leaving) for op in region.ops), exit)

        op: n.Op = n.Scope(span, (), cell, leaving(n.Region(body.ops[self.outside_loops :], body.exit)))
        for skipped, extent, step in reversed(self.strides):
            label = n.Label("tiles")
            iteration = n.Region((op,), n.Continue(span, label))
            op = n.For(span, (), label, (), (), iteration, skipped, Constant(i64, 0), extent, Constant(i64, step))
        return n.Region((*body.ops[: self.outside_loops], op), n.Return(span))


def _within(cx: TypingContext, cell: Sequence[Operand], extents: Sequence[Operand], margins: Sequence[int]) -> Operand:
    axes = list(zip(cell, extents, margins, strict=True))
    conditions = [cx.prim("ge", index, margin) for index, _, margin in axes if margin]
    conditions += [cx.prim("lt", index, cx.prim("sub", end, margin)) for index, end, margin in axes]
    return reduce(partial(cx.prim, "and"), [TRUE, *conditions])
