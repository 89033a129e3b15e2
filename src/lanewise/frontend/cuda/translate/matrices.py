"""The operations on a warp's matrices, over which `include/mma.h` writes `nvcuda::wmma`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.frontend.cuda.translate import contents, memory
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.pointers import advanced
from lanewise.frontend.cuda.translate.tree import Leaf, Node, decayed
from lanewise.frontend.cuda.translate.values import Contents, Rvalue, Storage
from lanewise.ir import nodes as n
from lanewise.ir.matrices import ACCUMULATORS, add_collective, add_footprint, scalar_count
from lanewise.ir.types import Scalar, f16, i64, u8
from lanewise.ir.values import Constant, Operand

_LANES = 32


def _scalar(pointer: Node) -> Scalar:
    return decayed(pointer.type).target.leaves[0].scalar


def _shape(cx: Context, nodes: Sequence[Node]) -> list[int]:
    if cx.launch.warp_size != _LANES:
        raise Unsupported(f"`wmma` in a warp of {cx.launch.warp_size} lanes")
    return [int(extent.value) for extent in map(cx.number, nodes) if isinstance(extent, Constant)]


def _leaves(pointer: Node, matrix: n.Matrix) -> list[Leaf]:
    scalar = _scalar(pointer)
    return [Leaf(at * scalar.size, scalar) for at in range(scalar_count(matrix, _LANES))]


def _held(cx: Context, pointer: Node, matrix: n.Matrix) -> list[Operand]:
    """This lane's scalars of a fragment."""
    leaves = _leaves(pointer, matrix)
    found = memory.load_cells(cx, cx.pointer(pointer), len(leaves) * _scalar(pointer).size, leaves)
    return [contents.read(cx, found.cells, leaf.offset, leaf.scalar) for leaf in leaves]


def _hold(cx: Context, pointer: Node, matrix: n.Matrix, value: Rvalue) -> None:
    leaves = _leaves(pointer, matrix)
    memory.store_cells(cx, cx.pointer(pointer), len(leaves) * _scalar(pointer).size, leaves, value)


class _View:
    """The arguments of a load or a store."""

    def __init__(self, cx: Context, call: Node) -> None:
        self.cx, self.first = cx, cx.pointer(call.arguments[1])
        rows, columns = _shape(cx, call.arguments[2:4])
        self.matrix = n.Matrix(rows, columns, _scalar(call.arguments[0]))
        self.steps = [cx.convert(cx.number(node), i64) for node in call.arguments[4:]]

    def parts(self, storage: Storage, verb: str) -> Iterator[tuple[int, n.Matrix]]:
        """A buffer of narrower elements has a view for each part of an element. Gives each with its offset in bytes."""
        cx, matrix, size = self.cx, self.matrix, self.matrix.type.size
        if storage.space not in ("global", "shared"):
            raise Unsupported("a `wmma` matrix outside global and shared memory")
        ends = (
            cx.prim("mul", step, count - 1)
            for step, count in zip(self.steps, (matrix.rows, matrix.columns), strict=True)
        )
        # No step is negative, so the first and the last element bound the rest.
        corners = self.first, advanced(cx, self.first, cx.prim("add", *ends), size)
        first, last = (memory.Access(cx, storage, corner, [Leaf(0, matrix.type)], verb) for corner in corners)
        steps = (cx.prim("mul", step, size // first.unit.size) for step in self.steps)
        along = tuple((0, int(step.value) if isinstance(step, Constant) else step) for step in steps)
        for offset in first.offsets:
            place, guard = first.place(offset), cx.prim("and", first.guard, last.guard)
            place = replace(place, indices=(cx.convert(place.indices[0], i64),), guard=guard)
            yield offset, replace(matrix, type=first.unit, first=place, steps=along)


def _access(cx: Context, op: n.MatrixOp, view: n.Matrix, args: Sequence[Operand], lane: Operand) -> Sequence[Operand]:
    add_footprint(cx, cx.convert(lane, i64), _LANES, op, view, args)
    return add_collective(cx, _LANES, op, [view], args, cx.frame.entry)


def load(cx: Context, call: Node, lane: Operand) -> None:
    view = _View(cx, call)

    def read(storage: Storage) -> Rvalue:
        cells = {
            slot * view.matrix.type.size + offset: value
            for offset, part in view.parts(storage, "reads")
            for slot, value in enumerate(_access(cx, "load_matrix", part, (), lane))
        }
        leaves = _leaves(call.arguments[0], view.matrix)
        return Contents({leaf.offset: contents.read(cx, cells, leaf.offset, leaf.scalar) for leaf in leaves})

    _hold(cx, call.arguments[0], view.matrix, memory.for_each_target(cx, view.first, "reads", read))


def store(cx: Context, call: Node, lane: Operand) -> None:
    view = _View(cx, call)
    held = _held(cx, call.arguments[0], view.matrix)

    def write(storage: Storage) -> Rvalue:
        for offset, part in view.parts(storage, "writes"):
            _access(cx, "store_matrix", part, [contents.read(cx, {0: it}, offset, part.type) for it in held], lane)
        return None

    memory.for_each_target(cx, view.first, "writes", write)


def multiply(cx: Context, call: Node) -> None:
    d, a, b, c = call.arguments[:4]
    rows, columns, depth = _shape(cx, call.arguments[4:])
    # An `f16` holds any unsigned byte, and an `f32` the sum of sixteen of their products.
    factor = f16 if _scalar(a) is u8 else _scalar(a)
    made = n.Matrix(rows, columns, ACCUMULATORS[factor])
    matrices = n.Matrix(rows, depth, factor), n.Matrix(depth, columns, factor), made
    args = [
        cx.convert(it, factor) for node, matrix in zip((a, b), matrices, strict=False) for it in _held(cx, node, matrix)
    ]
    totals, result = _held(cx, c, made), _scalar(d)
    adds_after = _scalar(a) is u8
    args += [Constant(made.type, 0.0) if adds_after else cx.convert(total, made.type) for total in totals]
    sums = [cx.convert(it, result) for it in add_collective(cx, _LANES, "mma", matrices, args, cx.frame.entry)]
    if adds_after:
        sums = [cx.prim("add", *pair) for pair in zip(totals, sums, strict=True)]
    _hold(cx, d, made, Contents({slot * result.size: value for slot, value in enumerate(sums)}))
