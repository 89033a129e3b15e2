"""The versions of a nest, which are the ways to map it to threads, and the heuristic that picks one by its sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import Choose, Jump, Step
from lanewise.ir.builder import Builder
from lanewise.ir.types import i64
from lanewise.ir.values import Block, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import walk_ops
from lanewise.library import adjacent, skeletons, tiling
from lanewise.library.blocked import LONG, PIECE, SHORT
from lanewise.lower.arrays.accuracy import rounds
from lanewise.lower.arrays.adjacent import adjacent_items
from lanewise.lower.arrays.dependencies import accesses_in, read_in
from lanewise.lower.arrays.fusion import fuse
from lanewise.lower.arrays.gpu_nests import GpuVersions, items_for
from lanewise.lower.arrays.groups import distribute_row
from lanewise.lower.arrays.nests import Nest, unravelled
from lanewise.lower.arrays.outline import ONE, ZERO, PlanBuilder
from lanewise.lower.arrays.owners import RowUpdate
from lanewise.lower.arrays.packing import packed, transpositions
from lanewise.lower.arrays.products import Product
from lanewise.lower.arrays.row_reductions import Reduction, distributed, split
from lanewise.lower.arrays.schedule import BLOCK

PlanOps = Callable[[PlanBuilder, Sequence[n.Op]], None]
_GUESSED_LENGTH = Constant(i64, 6)
"""The length that is assumed for an inner loop whose length depends on the data, and has no known mean."""
_LONG_ROW, _SHORTEST_SPLIT = 1 << 15, 256
_LONGEST_BATCHED_ROW = 1024
"""Beside a longer reduction, the rest of a row costs nothing."""
_MAX_SEQUENTIAL_ROWS = 256
_MAX_BLOCKS = 1 << 20
_MAX_DISTRIBUTED = 1 << 20
"""The most elements of inner reductions that are stored, to give each a warp of its own."""
_OWNERS, _MIN_OWNED_ROWS = 32, 1024
_MAX_TILED_OPS = 128
"""A stack of longer rows runs out of registers, and takes long to compile."""
_REUSES_FOR_A_COPY = 32
"""How often each element must be read before a transposed copy of it pays."""
_WIDE_OPERAND = 512
"""From this width on, walking down an operand's columns misses the cache, even if all threads read the same."""


def plan_map(host: PlanBuilder, loop: ParallelLoop, plan_ops: PlanOps) -> None:
    _plan_nest(host, Nest.of(loop), plan_ops)


def _plan_nest(host: PlanBuilder, nest: Nest, plan_ops: PlanOps) -> None:
    versions = _Versions(host, nest, plan_ops)
    if len(versions.names) == 1:
        host.steps += versions.steps(versions.names[0])
        return
    arrays = [host.handles[buffer] for buffer, _ in accesses_in(nest.row.ops)]
    sizes = [it for it in (*nest.lengths, versions.rows) if isinstance(it, Value)]
    reads = tuple(dict.fromkeys([*read_in(nest.row.ops), *arrays, *sizes]))
    makers = {name: partial(versions.steps, name) for name in versions.names}
    host.steps.append(Choose(host.span, versions.measures, makers, versions.ranked, reads))


class _Versions:
    """Plans each version of one nest.

    - `flat`: one thread for each row, with all the nest's axes flattened into one.
    - `thread`: one thread for each row, and a warp's threads differ only in the last index.
    - `tiled`: as `thread`, but each thread computes a stack of neighbouring rows, which share their loads.
    - `packed`: as `tiled`, after operands that would be read across their rows have been transposed.
    - `warp`, `block`: a group of threads for each row.
    - `grid`: the host loops over the rows, and all threads work on each.
    - `batched`: as `warp`, but a warp reduces a row for each lane, and the lanes then finish them side by side.
    - `split`: a row's reduction is cut into parts, and neighbouring threads take neighbouring rows, as in column sums.
    - `distributed`: the elements of a row's reduction hold loops, and are computed first, as a deeper nest.
    - `owned`: see `owners.py`.
    - `transposed`, `staged`: see `gpu_nests.py`.
    - `mma`, `large_mma`: see `products.py`.
    """

    def __init__(self, host: PlanBuilder, nest: Nest, plan_ops: PlanOps) -> None:
        self.host, self.span, self.nest, self.plan_ops = host, host.span, nest, plan_ops
        self.schedule, inner = host.schedule, nest.inner_loops
        self.rows = reduce(partial(host.size, "mul"), nest.lengths)
        lengths = [loop.length if nest.is_known(loop.length) else self._mean_length(loop) for loop in inner]
        self.inner = reduce(partial(host.size, "max"), dict.fromkeys(lengths or [ONE]))
        self.names = ["flat"] + ["thread"] * (len(nest.lengths) > 1)
        self.block = self.schedule.block_size if inner else BLOCK
        if inner:
            self.thread_gathers, self.group_gathers = nest.gathers()
            self.is_ragged = not all(nest.is_known(loop.length) for loop in inner)
            self.is_guessed = any(length is _GUESSED_LENGTH for length in lengths)
            self.names += ["tiled"] * (len(nest.lengths) > 1 and nest.only_reduces)
            self.copies = transpositions(nest, self.schedule).values() if "tiled" in self.names else ()
            self.names += ["packed"] * bool(self.copies)
            self.names += ["warp", "block"] + ["grid"] * (not nest.has_local_arrays)
        self.reduction = Reduction.of(nest)
        if self.reduction is not None:
            self.names += ["batched"] * (self.schedule.batched_rows is not None)
            self.names += ["split"] * (self.thread_gathers < self.group_gathers)
        self.deepest = nest.deepest_length if self.reduction is not None else None
        self.names += ["distributed"] * (self.deepest is not None)
        self.row_update = None if self.schedule.coalesces else RowUpdate.of(nest)
        self.names += ["owned"] * (self.row_update is not None)
        self.further = self.deepest if self.row_update is None else host.extent(self.row_update.table, 0)
        self.on_gpu = GpuVersions(self.schedule, nest)
        self.product = Product.of(self.schedule, nest, self.reduction)
        self.names += self.on_gpu.names + (self.product.names if self.product else [])

    @property
    def measures(self) -> tuple[Operand, ...]:
        return *self.nest.lengths, self.inner, *([] if self.further is None else [self.further])

    def _mean_length(self, loop: ParallelLoop) -> Operand:
        """Segments are taken to cover their array, which spares a read of the offsets."""
        if (segments := self.nest.segmented(loop)) is None:
            return _GUESSED_LENGTH
        host = self.host
        count = host.size("max", reduce(partial(host.size, "mul"), segments.counts), 1)
        return host.size("cdiv", host.extent(segments.buffer, segments.axis), count)

    def ranked(self, *measures: int) -> list[str]:
        """The versions worth trying for these lengths, with the likely best first."""
        lengths, (inner, *further) = measures[: len(self.nest.lengths)], measures[len(self.nest.lengths) :]
        rows = reduce(int.__mul__, lengths)
        hopeless = {"grid": rows > _MAX_SEQUENTIAL_ROWS, "block": rows > _MAX_BLOCKS}
        hopeless["distributed"] = rows * inner > _MAX_DISTRIBUTED
        best = self.product.best(lengths, rows, inner) if self.product else None
        best = best or self.on_gpu.best(lengths, rows, inner) or self._best(lengths, rows, inner)
        # Neither a thread nor a warp for each row reads along the deepest loop.
        if "distributed" in self.names and further[0] >= self.schedule.warp_size and best != "grid":
            best = "distributed" if self.thread_gathers and self.group_gathers and not hopeless["distributed"] else best
        # Each worker can keep a copy of a small table.
        if "owned" in self.names and lengths[-1] >= self.schedule.warp_size and further[0] >= _MIN_OWNED_ROWS:
            best = "owned"
        return [best, *(name for name in self.names if name != best and not hopeless.get(name))]

    def _best(self, lengths: Sequence[int], rows: int, inner: int) -> str:
        schedule, fills_warps = self.schedule, lengths[-1] >= self.schedule.warp_size // 2
        # A CPU runs a flat index by rows, with no tests in the interior of each.
        by_rows = not schedule.coalesces and self.nest.has_borders
        by_thread = "thread" if len(lengths) > 1 and fills_warps and not by_rows else "flat"
        if "warp" not in self.names:
            return by_thread
        if "split" in self.names and self._suits_split(lengths, rows, inner):
            return "split"
        if rows <= schedule.few_rows and inner >= _LONG_ROW and "grid" in self.names:
            return "grid"
        if self.is_ragged and not self.is_guessed and schedule.short_segments:
            is_short = inner < schedule.short_segments[self.group_gathers > 0]
            return by_thread if is_short or (fills_warps and not self.thread_gathers) else "warp"
        if self.is_ragged and inner < schedule.short_row:
            return by_thread if rows >= schedule.many_ragged_rows else "warp"
        # A row that leaves lanes idle would leave them idle throughout the loops within it.
        leaves_lanes = self.nest.is_deep and inner < schedule.warp_size and rows >= schedule.enough_threads
        if inner < schedule.short_row or leaves_lanes:
            return by_thread
        if "tiled" in self.names and (tiled := self._best_tiled(lengths[-2], lengths[-1], rows)):
            return tiled
        if self.thread_gathers < max(self.group_gathers, 1) and rows >= schedule.enough_threads and fills_warps:
            return by_thread
        if "batched" in self.names and rows >= (schedule.batched_rows or 0) and inner <= _LONGEST_BATCHED_ROW:
            return "batched"
        needs_blocks = rows * schedule.warp_size < 4 * schedule.enough_threads and inner >= 2 * BLOCK
        return "block" if needs_blocks and schedule.block_size == BLOCK else "warp"

    def _suits_split(self, lengths: Sequence[int], rows: int, inner: int) -> bool:
        schedule = self.schedule
        if not 0 < rows < schedule.split_rows or inner < _SHORTEST_SPLIT:
            return False
        if schedule.coalesces:
            return True
        is_tiled = "tiled" in self.names and self._best_tiled(lengths[-2], lengths[-1], rows)
        return not is_tiled and lengths[-1] >= schedule.warp_size // 4 and inner >= 16 * PIECE

    def _best_tiled(self, height: int, columns: int, rows: int) -> str | None:
        schedule, cured = self.schedule, sum(it.spans_columns for it in self.copies)
        if height < schedule.stacked_rows or rows < schedule.stacked_rows * schedule.enough_threads:
            return None
        if sum(1 for _ in walk_ops(self.nest.row.ops)) > _MAX_TILED_OPS:
            return None
        # Shared loads are worth some idle lanes.
        if columns < schedule.warp_size // 4:
            return None
        if cured and cured == self.thread_gathers and height >= _REUSES_FOR_A_COPY:
            return "packed"
        if self.thread_gathers >= max(self.group_gathers, 1):
            return None
        return "packed" if self.copies and min(height, columns) >= _WIDE_OPERAND else "tiled"

    def steps(self, name: str) -> tuple[Step, ...]:
        host = self.host.fork()
        host.span = self.span
        if name == "packed":
            tiled = _Versions(host, packed(host, self.nest), self.plan_ops)
            return (*host.steps, *tiled.steps("tiled"))
        if self.product and name in self.product.names:
            self.product.plan(name, host)
            return tuple(host.steps)
        width = self.schedule.warp_size
        sharing = {"warp": width, "batched": width, "block": BLOCK, "staged": tiling.DEPTH}
        plan, threads = getattr(self, f"_{name}"), sharing.get(name, 1)
        known = [loop.length for loop in self.nest.inner_loops if rounds(loop) and self.nest.is_known(loop.length)]
        lengths: list[Operand] = [length for length in dict.fromkeys(known) if isinstance(length, Value)]
        if lengths and name not in ("grid", "split", "distributed"):
            # Short rows get a separate kernel, because the blocked loops for long ones need many more registers.
            are_long, end = n.Label(), n.Label()
            longest = reduce(partial(host.size, "max"), lengths)
            host.steps.append(Jump(are_long, host.prim("le", longest, PIECE * threads)))
            host.length_classes = {(length, threads): SHORT for length in lengths}
            plan(host)
            host.steps += [Jump(end), are_long]
            host.length_classes = {(longest, threads): LONG}
            plan(host)
            host.steps.append(end)
        else:
            plan(host)
        return tuple(host.steps)

    def _by_number(self, row: Fragment) -> Fragment:
        number, body = Value(i64, "row"), Builder(self.span)
        further = row.params[len(self.nest.lengths) :]
        results = row.emit(body, *unravelled(body, number, self.nest.lengths), *further)
        return Fragment((number, *further), tuple(body.ops), results)

    def _flat(self, host: PlanBuilder) -> None:
        work = self._by_number(self.nest.row)
        items = adjacent_items(self.schedule, work)
        if items * (runs := max(items_for(self.schedule, self.nest) // items, 1)) > 1:
            parts, tile = (Block(), self.rows, items, runs, work), Constant(i64, runs * items * BLOCK)
            host.launch("map", host.size("cdiv", self.rows, tile), BLOCK, tile, adjacent.map_tile, *parts)
            return
        blocks, iterations = host.size("cdiv", self.rows, self.block), host.size("mul", self.inner, self.block)
        host.launch("map", blocks, self.block, iterations, skeletons.thread_for_each, self.rows, work)

    def _by_stack(self, host: PlanBuilder, stacked: int) -> tuple[Operand, Fragment]:
        """Stacks rows along the last axis but one. Gives the number of stacks, and the code for one column of one."""
        *outer, second, _ = self.nest.lengths
        stacks = host.size("cdiv", second, stacked)
        line, column, body = Value(i64, "row"), Value(i64, "column"), Builder(self.span)
        *indices, stack = unravelled(body, line, [*outer, stacks])
        for k in range(stacked):
            index = body.prim("add", body.prim("mul", stack, stacked), k)
            # An incomplete stack repeats its last row, which needs no branch.
            clamped = body.prim("min", index, body.prim("sub", second, 1)) if k else index
            self.nest.row.emit(body, *indices, clamped, column)
        work = Fragment((line, column), fuse(body.ops, host.handles) if stacked > 1 else tuple(body.ops))
        return reduce(partial(host.size, "mul"), outer, stacks), work

    def _thread(self, host: PlanBuilder) -> None:
        (lines, work), columns, width = self._by_stack(host, 1), self.nest.lengths[-1], self.schedule.warp_size
        reach, block = width if self.nest.inner_loops else self.schedule.reach, self.schedule.block_size
        items = adjacent_items(self.schedule, work)
        pieces = host.size("cdiv", columns, reach := max(reach, items * width))
        blocks = host.size("cdiv", host.size("mul", lines, pieces), block // width)
        iterations = host.size("mul", host.size("min", columns, reach), host.size("mul", self.inner, block // width))
        skeleton, parts = (adjacent.along_rows, (items, work)) if items > 1 else (skeletons.along_rows, (work,))
        host.launch("rows", blocks, block, iterations, skeleton, lines, columns, pieces, reach, *parts)

    def _tiled(self, host: PlanBuilder) -> None:
        schedule, block, columns = self.schedule, self.schedule.block_size, self.nest.lengths[-1]
        lines, work = self._by_stack(host, schedule.stacked_rows)
        width = schedule.warp_size // schedule.stacks_in_a_warp
        bands = host.size("cdiv", lines, schedule.stacks_in_a_warp)
        warps = host.size("mul", bands, host.size("cdiv", columns, width))
        blocks = host.size("cdiv", warps, block // schedule.warp_size)
        iterations = host.size("mul", self.inner, schedule.stacked_rows * block)
        host.launch("tiled", blocks, block, iterations, skeletons.in_patches, lines, columns, bands, width, work)

    def _warp(self, host: PlanBuilder) -> None:
        work = self._by_number(distribute_row(host, self.nest.row, TileGroup(self.schedule.warp_size), self.block))
        warps = self.block // self.schedule.warp_size
        blocks, iterations = host.size("cdiv", self.rows, warps), host.size("mul", self.inner, warps)
        host.launch("warps", blocks, self.block, iterations, skeletons.warp_for_each, self.rows, work)

    def _batched(self, host: PlanBuilder) -> None:
        assert self.reduction is not None
        (before, loop, after), params, width = self.reduction, self.nest.row.params, self.schedule.warp_size
        reducing = Fragment(params, (*before, loop.to_op()), loop.results)
        reduce_row = self._by_number(distribute_row(host, reducing, TileGroup(width), self.block))
        finish_row = self._by_number(Fragment((*params, *loop.results), (*before, *after)))
        blocks, iterations = host.size("cdiv", self.rows, self.block), host.size("mul", self.inner, self.block)
        parts = self.rows, reduce_row, loop.identity, finish_row
        host.launch("batches", blocks, self.block, iterations, skeletons.warp_for_several, *parts)

    def _block(self, host: PlanBuilder) -> None:
        work = self._by_number(distribute_row(host, self.nest.row, Block(), BLOCK))
        host.launch("blocks", self.rows, BLOCK, self.inner, skeletons.block_for_each, work)

    def _transposed(self, host: PlanBuilder) -> None:
        self.on_gpu.transposed(host)

    def _staged(self, host: PlanBuilder) -> None:
        self.on_gpu.staged(host)

    def _split(self, host: PlanBuilder) -> None:
        assert self.reduction is not None
        first, second, parts = split(host, self.nest, self.reduction, self.rows)
        host.steps += _Versions(host, first, self.plan_ops).steps("flat" if self.schedule.coalesces else "thread")
        last, are_many, end = _Versions(host, second, self.plan_ops), n.Label(), n.Label()
        host.steps.append(Jump(are_many, host.prim("le", parts, 2 * BLOCK)))
        host.steps += [*last.steps("warp"), Jump(end), are_many, *last.steps("block"), end]

    def _distributed(self, host: PlanBuilder) -> None:
        assert self.reduction is not None
        for nest in distributed(host, self.nest, self.reduction, self.rows):
            _plan_nest(host, nest, self.plan_ops)

    def _owned(self, host: PlanBuilder) -> None:
        assert self.row_update is not None
        *outer, columns = self.nest.lengths
        line, column, finding, updating = (
            Value(i64, "row"),
            Value(i64, "column"),
            Builder(self.span),
            Builder(self.span),
        )
        found = self.row_update.target.emit(finding, *unravelled(finding, line, outer))
        self.row_update.update.emit(updating, *unravelled(updating, line, outer), column)
        target, work = Fragment((line,), tuple(finding.ops), found), Fragment((line, column), tuple(updating.ops))
        parts = reduce(partial(host.size, "mul"), outer), columns, _OWNERS, target, work
        blocks, iterations = Constant(i64, _OWNERS), host.size("cdiv", self.rows, _OWNERS)
        host.launch("owned", blocks, self.schedule.warp_size, iterations, skeletons.by_owners, *parts)

    def _grid(self, host: PlanBuilder) -> None:
        work, label = self._by_number(self.nest.row), n.Label()
        host.naturals.add(work.params[0])
        body = n.Region(work.ops, n.Continue(self.span, label))
        self.plan_ops(host, [n.For(self.span, (), label, (), (), body, work.params[0], ZERO, self.rows, ONE)])
