"""Replaces gathers and scatters with transposed tiles, in loops where each lane walks along its own row.

A tile holds up to 16 consecutive elements of each lane's row. It is loaded with one vector access for each row and then
transposed, so that each of its columns is the vector for one iteration. Stores work the other way round. A term such as
`a[i, k] * b[j, k]` is computed along the rows, so that only its result is transposed.

A load may read beyond where the loop ends, but never outside its row. A store writes only what the loop has stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, PTR, Reg, Type, Variable, Writer, literal, zero
from lanewise.codegen.llvm.memory.addresses import Addresses, stored_type
from lanewise.codegen.llvm.memory.interleaved.shuffles import SEGMENT_BYTES, deinterleave
from lanewise.codegen.llvm.memory.tile_cache import TileCache
from lanewise.codegen.llvm.schedule.record import LoopSchedule
from lanewise.codegen.llvm.schedule.row_walks import MAX_TILE_LENGTH, is_scattered
from lanewise.codegen.llvm.values.arithmetic import compute
from lanewise.codegen.llvm.values.warp import UniformValue
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand

_AHEAD = 8 * CACHE_LINE
_MAX_ROW_TO_PREFETCH = 2048
_MIN_LEFT_TO_ALIGN = 64


def row_tiles_for(
    addresses: Addresses, loop: n.For, schedule: LoopSchedule, caches: dict[int, TileCache]
) -> dict[int, RowTile]:
    """Sets up the tiles that the schedule asks for, by the id of each access and of each operation of a term.

    Call it just before emitting the loop. All versions of the loop share `caches`.
    """
    warp = addresses.warp
    if (warp.mask.may & warp.all_lanes).bit_count() < MAX_TILE_LENGTH:
        return {}
    # In this version of the code, the lanes may be known to share a row.
    walks = (op for op in schedule.transposed if is_scattered(warp.lockstep, op.place))
    # And where they lie in several rows, they may not share the loop's range.
    may_store = warp.lockstep.is_uniform(loop.start, loop.stop)
    tiles = {id(op): RowTile(addresses, loop, op.place) for op in walks if may_store or isinstance(op, n.Load)}
    for key in filter(tiles.__contains__, map(id, schedule.cached)):
        if key not in caches:
            caches[key] = TileCache(warp, tiles[key].bytes)
        tiles[key].cache = caches[key]
    loads = [op for op in schedule.term if isinstance(op, n.Load)]
    if loads and all(id(op) in tiles for op in loads):
        joint = TermTile(addresses, loop, schedule.term, [tiles[id(op)] for op in loads])
        tiles.update(dict.fromkeys(map(id, schedule.term), joint))
    return tiles


class RowTile:
    def __init__(self, addresses: Addresses, loop: n.For, place: n.Place) -> None:
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out
        self.loop, self.place = loop, place
        self.element, self.size, width = stored_type(place.field).element, place.field.type.size, self.warp.width
        self.length = min(CACHE_LINE // self.size, MAX_TILE_LENGTH)
        self.bytes = self.length * width * self.size
        self.own = self.out.allocate(self.bytes, persistent=False)
        self.columns = self.out.temporary(self.own)
        """The tile's address, which may be in the cache."""
        self.cache: TileCache | None = None
        self.rows = self.out.variable(Type("ptr", width))
        self.dummy = self._in_row(self.out.allocate(CACHE_LINE, persistent=False))
        """Stands in for the row of each inactive lane."""
        self.out.put(self.dummy, zero(self.dummy.type))
        self.count, self.upcoming = self.out.temporary(literal(I64, 0)), self.out.variable(PTR)
        """`upcoming` points into the next warp's rows.

        Each tile prefetches a tile's worth of them, in address order.
        """
        self.position = self.out.temporary(literal(I64, self.length))
        """The column for the current iteration, or `length` when a new tile is needed."""

    def load(self, gather: Callable[[], Reg]) -> Reg:
        out = self.out
        loaded, done = out.variable(Type(self.element, self.warp.width)), out.fresh("loaded")
        with out.when(self._is_used_up()):
            fits, first = self._window()
            with out.when(out.invert(fits), then=done):
                out.put(loaded, gather())
            cache, number = self.cache, out.get(self.count)
            self._begin(first)
            with cache.unless_found(out.get(self.rows), number, self.columns, self.own) if cache else nullcontext():
                if self.size < 4:
                    self._fill_by_segments()
                else:
                    self._fill_by_squares()
        out.put(loaded, out.get(self._next_column()))
        out.fall_into(done)
        return out.get(loaded)

    def _fill_by_squares(self) -> None:
        out, squares, distinct = self.out, self.warp.width // self.length, max(self._period() // self.length, 1)
        with out.for_range(distinct) as square:
            rows = self._swapped_rows(square)
            copies = [out.binary("add", square, first) for first in range(0, squares, distinct)]
            for column, vector in enumerate(_transposed(out, rows, self.length // 4)):
                for copy in copies:
                    out.put(self._part(column, copy), vector)

    def _period(self) -> int:
        return self.addresses.period(self.place)

    def _swapped_rows(self, square: Reg) -> list[Reg]:
        """The rows of a square, with its off-diagonal quadrants swapped. Loads of half a row do that for nothing."""
        out, half = self.out, self.length // 2
        rows, type = [self._row(square, lane) for lane in range(self.length)], Type(self.element, half)

        def load(row: Variable, first: int) -> Reg:
            return out.get(Variable(type, out.gep(row.address, first * self.size), row.suffix))

        pairs = list(zip(rows[:half], rows[half:], strict=True))
        return [out.concatenate([load(row, first) for row in pair]) for first in (0, half) for pair in pairs]

    def _fill_by_segments(self) -> None:
        """A square of bytes or shorts would leave most of each register empty, so this takes all lanes at once."""
        out, width, count = self.out, self.warp.width, SEGMENT_BYTES // self.size
        rows = [self._row(literal(I64, lane // self.length), lane % self.length) for lane in range(width)]
        for first in range(0, self.length, count):
            segments = [
                out.get(Variable(Type(self.element, count), out.gep(row.address, first * self.size), row.suffix))
                for row in rows
            ]
            for column, vector in enumerate(deinterleave(out, segments, count), first):
                out.put(self._column(column), vector)

    def store(self, value: Reg, scatter: Callable[[Reg], None]) -> None:
        warp, out, done = self.warp, self.out, self.out.fresh("stored")
        with out.when(self._is_used_up()):
            remaining = out.binary("sub", warp.scalar(self.loop.stop), warp.scalar(self.loop.index))
            with out.when(out.binary("icmp ult", remaining, self.length), then=done):
                scatter(value)
            self._begin(literal(I64, 0))
        out.put(self._next_column(), value)
        with out.when(self._is_used_up()), out.for_range(warp.width // self.length) as square:
            columns = [out.get(self._part(column, square)) for column in range(self.length)]
            for lane, vector in enumerate(_transposed(out, columns, self.length // 2)):
                out.put(self._row(square, lane), vector)
        out.fall_into(done)

    def _is_used_up(self) -> Reg:
        return self.out.binary("icmp eq", self.out.get(self.position), self.length)

    def _window(self, may_start_before: bool = True) -> tuple[Reg, Reg]:
        """Emits a test that a whole tile fits in the rows. Also returns the current iteration's column in that tile.

        A tile may start before the current element: at the end of a row so that it fits, and in a long row so that it
        is aligned to a cache line.
        """
        warp, out, index = self.warp, self.out, self.place.indices[-1]
        extent = self.addresses.extent(self.place.shape[-1])
        last_start = out.binary("sub", extent, self.length)
        is_long = out.binary("icmp sge", last_start, 0)
        if may_start_before and isinstance(warp[index], UniformValue):
            column = out.resize(warp.scalar(index), "i64")
            fits = out.binary("and", is_long, out.binary("icmp ult", column, extent))
            address = out.cast("ptrtoint", self.addresses.of_lane(self.place, 0), "i64")
            into_line = out.binary("urem", out.binary("udiv", address, self.size), self.length)
            is_inside = out.binary("icmp sgt", out.binary("sub", last_start, column), _MIN_LEFT_TO_ALIGN)
            aligns = out.binary("and", is_inside, out.binary("icmp ule", into_line, column))
            return fits, out.select(aligns, into_line, out.call(I64, "llvm.usub.sat", column, last_start))
        beyond = out.binary("icmp ugt", out.resize(warp.vector(index), "i64"), out.splat(last_start, warp.width))
        all_inside = out.invert(out.any(out.binary("and", beyond, warp.mask.reg)))
        return out.binary("and", is_long, all_inside), literal(I64, 0)

    def _begin(self, position: Reg) -> None:
        warp, out = self.warp, self.out
        here = self.addresses.pointers(self.addresses.of(self.place))
        starts = out.op(here.type, f"getelementptr {self.element}, ", here, ", ", out.binary("mul", position, -1))
        out.put(self.rows, out.select(warp.mask.reg, starts, out.splat(self.dummy.address, warp.width)))
        out.put(self.position, position)
        last, before = (out.cast("ptrtoint", out.extract(starts, warp.width - back), "i64") for back in (1, 2))
        done, step = out.get(self.count), self.length * self.size
        out.put(self.count, out.binary("add", done, 1))
        beyond = out.binary("add", out.binary("sub", last, before), out.binary("mul", done, (warp.width - 1) * step))
        upcoming = out.gep(out.extract(starts, warp.width - 1), beyond)
        if not warp.machine.is_zen:
            # Intel's hardware follows a stream in each page. And rows that the data picks say nothing of the next ones.
            is_near = out.binary("icmp ule", out.binary("sub", last, before), _MAX_ROW_TO_PREFETCH)
            upcoming = out.select(is_near, upcoming, self.own)
        out.put(self.upcoming, upcoming)

    def _next_column(self) -> Variable:
        position = self.out.get(self.position)
        self.out.put(self.position, self.out.binary("add", position, 1))
        return self._column(position)

    def _column(self, position: Reg | int) -> Variable:
        type = Type(self.element, self.warp.width)
        return Variable(type, self.out.gep(self.out.get(self.columns), position, str(type)), f"align {self.size}")

    def _row(self, square: Reg, lane: int) -> Variable:
        """One lane's row of the tile, in the array.

        It also prefetches, as hardware follows only a few streams at once.
        """
        out = self.out
        pointer = out.gep(out.gep(self.rows.address, lane, "ptr"), square, f"[{self.length} x ptr]")
        start = out.op(PTR, "load ptr, ", pointer)
        step = self.length * self.size
        upcoming = out.gep(out.get(self.upcoming), square, f"[{step * self.length} x i8]")
        if self.warp.machine.is_zen:
            out.prefetch(out.gep(start, _AHEAD), level=2)
        out.prefetch(out.gep(upcoming, lane * step), level=2)
        return self._in_row(start)

    def _in_row(self, address: Reg) -> Variable:
        tag = self.addresses.storage(self.place.buffer).tag
        return Variable(Type(self.element, self.length), address, f"align {self.size}{tag}")

    def _part(self, column: int, square: Reg) -> Variable:
        """The piece of a column that belongs to one square of `length` lanes."""
        out, type = self.out, Type(self.element, self.length)
        start = out.gep(self.out.get(self.columns), column * self.warp.width, self.element)
        return Variable(type, out.gep(start, square, str(type)), f"align {self.size}")


class TermTile(RowTile):
    """A tile of a term's values, computed from the rows of `sources`. The term's last operation gives its result."""

    def __init__(
        self, addresses: Addresses, loop: n.For, term: Sequence[n.Load | n.Prim], sources: Sequence[RowTile]
    ) -> None:
        super().__init__(addresses, loop, sources[0].place)
        self.term, self.sources = term, sources

    def _window(self, may_start_before: bool = True) -> tuple[Reg, Reg]:
        if len({(source.place.indices[-1], source.place.shape[-1]) for source in self.sources}) == 1:
            return super()._window(may_start_before)
        fits = [source._window(may_start_before=False)[0] for source in self.sources]
        return self.out.conjunction(fits), literal(I64, 0)

    def _begin(self, position: Reg) -> None:
        for source in self.sources:
            source._begin(position)
        self.out.put(self.position, position)

    def _period(self) -> int:
        return max(source._period() for source in self.sources)

    def _swapped_rows(self, square: Reg) -> list[Reg]:
        warp, sources = self.warp, iter(self.sources)
        rows: dict[Operand, list[Reg]] = {}
        for op in self.term:
            if isinstance(op, n.Load):
                rows[op.result] = next(sources)._swapped_rows(square)
                continue
            args = (rows.get(arg) or [self.out.splat(warp.scalar(arg), self.length)] * self.length for arg in op.args)
            scalar = op.result.type
            rows[op.result] = [compute(warp, op.op, each, scalar, scalar) for each in zip(*args, strict=True)]
        return rows[self.term[-1].result]


def _transposed(out: Writer, vectors: list[Reg], largest: int) -> list[Reg]:
    """Transposes a square matrix by swapping off-diagonal quadrants, from those with the side `largest` down."""
    count = len(vectors)
    for side in (largest >> shift for shift in range(largest.bit_length())):
        upper = [count + at - side if at & side else at for at in range(count)]
        lower = [count + at if at & side else at + side for at in range(count)]
        picks = [lower if row & side else upper for row in range(count)]
        vectors = [out.shuffle(vectors[row & ~side], picks[row], vectors[row | side]) for row in range(count)]
    return vectors
