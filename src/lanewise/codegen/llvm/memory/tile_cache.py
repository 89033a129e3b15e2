"""Keeps transposed tiles of a read-only array for later warps that walk the same rows, as in a naive matrix product.

The cache is direct-mapped, and a tile's key is the address of each of its rows. A worker makes its cache only after it
has transposed many tiles, and stops using it if most lookups miss.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, PTR, Reg, Type, Variable, literal
from lanewise.codegen.llvm.values.warp import WarpState

_SLOTS = 251
"""A prime, so that rows a power of two apart spread over all slots. They fit in an L2 cache."""
_TILES_BEFORE_CACHING = 1024
_MAX_CREDIT = 4 * _SLOTS
_NULL = Reg(PTR, "null")


class TileCache:
    def __init__(self, warp: WarpState, tile_bytes: int) -> None:
        self.warp, self.out, self.tile_bytes = warp, warp.out, tile_bytes
        out, self.key = warp.out, Type("ptr", warp.width)
        out.declarations |= {"declare noalias ptr @aligned_alloc(i64, i64)", "declare void @free(ptr)"}
        with out.writing_to(out.prologue):
            self.start = out.temporary(_NULL)
            """The keys, and then the tiles."""
            self.uncached = out.temporary(literal(I64, 0))
            self.credit = out.temporary(literal(I64, 0))
            """A hit adds two and a miss takes one. The cache is in use while this is positive."""
        with out.writing_to(out.exit):
            out.call_void("free", out.get(self.start))

    @contextmanager
    def unless_found(self, rows: Reg, number: Reg, tile: Variable, spare: Reg) -> Iterator[None]:
        """Points `tile` at the tile of `rows`, which is the loop's `number`th. The `with` body emits how to fill it.

        `spare` is the memory for a tile that is not kept.
        """
        out, found, fill = self.out, self.out.fresh("tile_found"), self.out.fresh("fill_tile")
        with out.when(out.binary("icmp sgt", credit := out.get(self.credit), 0), then=fill):
            slot, start = self._slot(rows, number), out.get(self.start)
            key = Variable(self.key, out.gep(start, slot, str(self.key)), f"align {CACHE_LINE}")
            out.put(tile, out.gep(out.gep(start, _SLOTS, str(self.key)), slot, f"[{self.tile_bytes} x i8]"))
            differs = out.binary("and", out.binary("icmp ne", out.get(key), rows), self.warp.mask.reg)
            with out.when(out.invert(out.any(differs)), then=found):
                out.put(
                    self.credit, out.call(I64, "llvm.smin", out.binary("add", credit, 2), literal(I64, _MAX_CREDIT))
                )
            out.put(self.credit, out.binary("sub", credit, 1))
            out.put(key, rows)
        out.put(tile, spare)
        self._make_if_due()
        out.fall_into(fill)
        yield
        out.fall_into(found)

    def _slot(self, rows: Reg, number: Reg) -> Reg:
        """The tiles of a dense matrix get consecutive slots."""
        out, address = self.out, self.out.cast("ptrtoint", self.out.extract(rows, 0), "i64")
        row = out.binary("sub", address, out.binary("mul", number, self.tile_bytes // self.warp.width))
        return out.binary("urem", out.binary("add", out.binary("udiv", row, self.tile_bytes), number), _SLOTS)

    def _make_if_due(self) -> None:
        out, keys = self.out, _SLOTS * 8 * self.warp.width
        out.put(self.uncached, count := out.binary("add", out.get(self.uncached), 1))
        with out.when(out.binary("icmp eq", count, _TILES_BEFORE_CACHING), likely=False):
            size = literal(I64, keys + _SLOTS * self.tile_bytes)
            out.put(self.start, start := out.call(PTR, "aligned_alloc", literal(I64, CACHE_LINE), size))
            with out.when(out.binary("icmp ne", start, _NULL)):
                out.call_void("llvm.memset", start, "i8 0", literal(I64, keys), "i1 false")
                out.put(self.credit, literal(I64, _MAX_CREDIT))
