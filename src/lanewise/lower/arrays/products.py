"""Plans a nest that is a matrix product with `warp.mma`.

That is a sum of products of two factors, of which one does not depend on the column and the other not on the row. A
factor may be any arithmetic of loads, so transposes, batches and fused maps need no cases of their own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.arrays.plan import Jump
from lanewise.ir.builder import Builder
from lanewise.ir.effects import orders_memory
from lanewise.ir.matrices import ACCUMULATORS, DEPTH, ROWS
from lanewise.ir.reachability import reachable
from lanewise.ir.types import Scalar, bf16, f16, f32, f64, i8, i32, i64
from lanewise.ir.values import Block, Buffer, Constant, Operand, Value
from lanewise.ir.walk import operands_of, walk_ops
from lanewise.library import products
from lanewise.library.blocked import PIECE
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.nests import Nest, unravelled
from lanewise.lower.arrays.outline import PlanBuilder
from lanewise.lower.arrays.row_reductions import Reduction
from lanewise.lower.arrays.schedule import Schedule

_SIDES = {"mma": 64, "large_mma": 128}
"""The side of a block's square of the result, in each version."""
_NARROW = {f16: (f32,), bf16: (f32,), i8: (i32, i64)}
"""The types that tensor cores multiply, and the types of the sums for which they can."""
_SPANS = {f16: PIECE * DEPTH, bf16: PIECE * DEPTH, i8: 1 << 16, f32: PIECE, f64: PIECE}
"""How many terms one accumulator of a GPU takes. That bounds its rounding error, or keeps an `i32` from overflowing."""
_ROW_BYTES, _PIECE_BYTES = 64, 16
_MAX_OPS = 64
"""Of a factor, and of what follows the sum. Each is repeated for all the elements that a thread has."""
_MAX_SPANS = 1024
"""A longer sum of floats needs more levels of totals than the two here."""
_FEW_TERMS = 4096
_MIN_LANES = 32
"""Fewer would each hold too much of a warp's part."""

_Definitions = Mapping[Operand, n.Prim | n.Load]


class _Factor(NamedTuple):
    code: Fragment
    """Takes the nest's indices and that of the sum."""
    runs_along: bool
    """Whether its memory is contiguous along the sum."""


class _Tiling(NamedTuple):
    side: int
    height: int
    width: int
    """A block's square is cut into parts of `height` by `width`, one for each warp."""
    depth: int
    """The terms that are staged at once."""
    piece: int
    """The adjacent elements that one thread stages."""
    padding: int
    """Spare elements in each staged row, which spread a column over the banks."""
    staged: Scalar
    span: int


@dataclass(frozen=True)
class Product:
    schedule: Schedule
    nest: Nest
    reduction: Reduction
    type: Scalar
    factors: tuple[_Factor, ...]

    @staticmethod
    def of(schedule: Schedule, nest: Nest, reduction: Reduction | None) -> Product | None:
        if reduction is None or len(nest.lengths) < 2 or schedule.warp_size < _MIN_LANES:
            return None
        before, loop, after = reduction
        ops = [op for op in (*before, *loop.element.ops) if isinstance(op, n.Prim | n.Load)]
        if len(ops) < len(before) + len(loop.element.ops) or loop.operator.intrinsic_names() != ["add"]:
            return None
        last, (zero,) = list(walk_ops(after)), loop.identity
        if not isinstance(zero, Constant) or zero.value or max(len(ops), len(last)) > _MAX_OPS:
            return None
        written = {buffer for buffer, writes in accesses_in(after) if writes}
        if any(isinstance(op, n.For | n.Loop) or orders_memory(op) for op in last):
            return None
        if any(buffer in written for buffer, _ in accesses_in(ops)):
            return None
        definitions: _Definitions = {op.result: op for op in ops}
        if (pair := _multiplied(loop.element.results[0], definitions)) is None:
            return None
        params = (*nest.row.params, *loop.element.params)
        for sides in (pair, pair[::-1]):
            left, right = (_factor(it, definitions, params, other) for it, other in zip(sides, (-2, -3), strict=True))
            if left and right:
                return Product(schedule, nest, reduction, pair[0].type, (left, right))
        return None

    @property
    def names(self) -> list[str]:
        """A large square of `f64` would not fit a GPU's registers, and a CPU's block is one warp."""
        return list(_SIDES) if self.schedule.coalesces and self.type is not f64 else ["mma"]

    def best(self, lengths: Sequence[int], rows: int, inner: int) -> str | None:
        """The version to take, or None if another is as good."""
        narrowest, enough, side = min(lengths[-2:]), self.schedule.enough_threads, _SIDES["mma"]
        if inner < DEPTH or (self.type.is_float and inner > _MAX_SPANS * self._tiling("mma").span):
            return None
        if not self.schedule.coalesces:
            return "mma" if self._suits_a_cpu(lengths[-2], lengths[-1], inner) else None
        if "large_mma" in self.names and narrowest >= _SIDES["large_mma"] and rows >= 128 * enough:
            return "large_mma"
        if self.type in _NARROW:
            # A few long sums are better split among many blocks.
            return "mma" if narrowest >= ROWS and (rows >= enough or inner <= _FEW_TERMS) else None
        return "mma" if narrowest >= side // 2 and rows >= 4 * enough else None

    def _suits_a_cpu(self, rows: int, columns: int, inner: int) -> bool:
        """Staging converts each element once, and spares the cache. That must pay for it, and for the overhang."""
        side, shortest = _SIDES["mma"], min(rows, columns, inner)
        padded = math.prod(-(-length // side) * side for length in (rows, columns, inner))
        if self.type in _NARROW:
            return shortest >= side and (2 * side) ** 3 <= padded <= 2 * rows * columns * inner
        # The `packed` version is faster for `f32`. It also transposes the right factor once, and not in every block.
        is_large = self.type is f64 and shortest >= self.schedule.large_product and not self.factors[1].runs_along
        return is_large and padded <= 1.25 * rows * columns * inner

    def _tiling(self, name: str) -> _Tiling:
        side, scalar = _SIDES[name], self.type
        if self.schedule.coalesces:
            depth, piece = max(_ROW_BYTES // scalar.size, DEPTH), _PIECE_BYTES // scalar.size
            return _Tiling(side, side // 2, 32, depth, piece, piece, scalar, _SPANS[scalar])
        # A CPU multiplies floats fastest, and an `f32` holds the sum of 1,024 products of bytes exactly.
        return _Tiling(side, side, side, side, 1, 0, f64 if scalar is f64 else f32, 1024 if scalar is i8 else PIECE)

    def plan(self, name: str, host: PlanBuilder) -> None:
        (before, loop, after), span, (*outer, rows, columns) = self.reduction, host.span, self.nest.lengths
        side, height, width, depth, piece, padding, scalar, terms = self._tiling(name)
        plane, i, j, k = (Value(i64, each) for each in ("plane", "row", "column", "k"))

        def planes(builder: Builder) -> list[Operand]:
            return unravelled(builder, plane, outer) if outer else []

        factors = []
        for code, runs_along in self.factors:
            # `ldmatrix` transposes only 16-bit elements.
            lies_along = runs_along or scalar is i8
            shape = (side, depth + padding) if lies_along else (depth, side + padding)
            tile, read = Buffer("staged", "shared", scalar, tuple(map(Poly.of, shape)), True, span), Builder(span)
            value = read.convert(code.emit(read, *planes(read), i, i, k)[0], scalar)
            factors.append((tile, lies_along, Fragment((plane, i, k), tuple(read.ops), (value,)), runs_along))
        total, last = Value(loop.identity[0].type, "total"), Builder(span)
        Fragment((*self.nest.row.params, *loop.results), (*before, *after)).emit(last, *planes(last), i, j, total)
        finish = Fragment((plane, i, j, total), tuple(last.ops))

        squares = (host.size("cdiv", length, side) for length in (rows, columns))
        blocks = reduce(partial(host.size, "mul"), [*outer, *squares])
        launch = blocks, side**2 // (height * width) * self.schedule.warp_size, host.size("mul", loop.length, side**2)
        tiling, types = (side, height, width, depth, piece), (ACCUMULATORS[scalar], total.type)
        parts = Block(), (rows, columns, loop.length), tiling, tuple(factors), types
        is_long, end = n.Label(), n.Label()
        if self.schedule.coalesces:
            # Short sums get a kernel of their own, because a second total doubles the registers.
            host.steps.append(Jump(is_long, host.prim("le", loop.length, terms)))
            host.launch(name, *launch, products.product, *parts, 0, finish)
            host.steps += [Jump(end), is_long]
        host.launch(name, *launch, products.product, *parts, terms, finish)
        host.steps.append(end)


def _multiplied(term: Operand, definitions: _Definitions) -> tuple[Operand, ...] | None:
    """The two numbers of which `term` is the product, in the narrowest type that `mma` takes."""

    def unwidened(operand: Operand) -> Operand:
        op = definitions.get(operand)
        if not isinstance(op, n.Prim) or op.op != "convert":
            return operand
        is_exact = operand.type in {**_NARROW, i32: (i64,)}.get(op.args[0].type, ())
        return unwidened(op.args[0]) if is_exact else operand

    product = definitions.get(term if term.type.is_float else unwidened(term))
    if not isinstance(product, n.Prim) or product.op != "mul":
        return None
    a, b = map(unwidened, product.args)
    if a.type is b.type and term.type in _NARROW.get(a.type, ()):
        return a, b
    return product.args if term.type in (f32, f64) else None


def _factor(value: Operand, definitions: _Definitions, params: Sequence[Value], other: int) -> _Factor | None:
    """None if it depends on `params[other]`."""

    def behind(operands: Sequence[Operand]) -> set[Operand]:
        return set(reachable(operands, lambda it: operands_of(definitions[it]) if it in definitions else ()))

    if params[other] in (used := behind([value])):
        return None
    ops = tuple(op for result, op in definitions.items() if result in used)
    places = [op.place.indices for op in ops if isinstance(op, n.Load)]
    runs_down = any(params[-1] in behind(indices[:-1]) - behind(indices[-1:]) for indices in places)
    return _Factor(Fragment(tuple(params), ops, (value,)), not runs_down)
