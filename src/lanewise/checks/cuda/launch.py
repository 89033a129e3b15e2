"""Gives a translated kernel its launch, for the checks. What the source does not tell becomes a bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import MAX_BLOCK_THREADS, MAX_GRID, Dim3, Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import exits_in, operands_of, results_of, walk
from lanewise.logic.poly import Constraint, Poly

GRID_SIZES = tuple(f"gridDim.{axis}" for axis in "xyz")
BLOCK_SIZES = tuple(f"blockDim.{axis}" for axis in "xyz")
_MAX_THREADS = 1 << 31
"""Along one axis. Beyond it, the usual `int` index of a thread overflows, and almost nothing could be proved."""
_LARGEST_BLOCKS: dict[int, tuple[int, ...]] = {0: (), 1: (MAX_BLOCK_THREADS,), 2: (32, 32), 3: (32, 8, 4)}


def axes_read(kernel: Kernel, *kinds: str) -> set[int]:
    ops = list(walk(kernel.body))
    used = {operand for op in (*ops, *exits_in(kernel.body)) for operand in operands_of(op)}
    return {op.axis for op in ops if isinstance(op, n.Coordinate) and op.kind in kinds and op.result in used}


def assumed_grid(kernel: Kernel, grid: Sequence[int | None]) -> list[int | None]:
    """An unknown extent is 1 along an axis that the kernel never reads, where more blocks would only repeat work."""
    read = axes_read(kernel, "block_idx", "grid_dim")
    return [1 if extent is None and axis not in read else extent for axis, extent in enumerate(grid)]


def most_blocks(block: Dim3, axis: int) -> int:
    return min(MAX_GRID[axis], (_MAX_THREADS - 1) // block[axis])


def with_grid(kernel: Kernel, grid: Sequence[int | None], *, bounded: bool = True) -> Kernel:
    """Each unknown extent becomes a size, with its name from `GRID_SIZES`."""
    sizes, requires = dict(kernel.sizes), list(kernel.requires)
    for axis, name in enumerate(GRID_SIZES):
        if grid[axis] is None:
            sizes[name] = Value(i64, name)
            requires += _between(name, 1, most_blocks(kernel.block, axis) if bounded else MAX_GRID[axis])
    x, y, z = (Poly.of(name if extent is None else extent) for name, extent in zip(GRID_SIZES, grid, strict=True))
    return replace(kernel, sizes=sizes, requires=tuple(requires), grid=(x, y, z))


def with_any_block(kernel: Kernel, named_axes: frozenset[int]) -> Kernel:
    """For a kernel that takes `blockDim` as scalars. They become sizes, and the threads beyond them return at once.

    A kernel with collectives is taken to have whole warps, and rows of 32 threads if it has several rows. An axis
    that the source never names has one thread.
    """
    read = sorted(axes_read(kernel, "thread_idx") & {0, *named_axes})
    largest = dict(zip(read, _LARGEST_BLOCKS[len(read)], strict=True))
    x, y, z = (largest.get(axis, 1) for axis in range(3))
    has_warps = any(isinstance(op, n.Collective | n.ActiveLanes) for op in walk(kernel.body))
    unit = math.gcd(x, kernel.warp_size) if has_warps else 1
    sizes, requires, head = dict(kernel.sizes), list(kernel.requires), Builder(kernel.span)
    extents: dict[str, Operand] = dict.fromkeys(BLOCK_SIZES, constant(i64, 1))
    for axis, most in largest.items():
        name, step = BLOCK_SIZES[axis], unit if axis == 0 else 1
        if most == step:
            extents[name] = constant(i64, most)
            continue
        sizes[name] = extents[name] = Value(i64, name)
        requires += _between(name, step, most)
        requires += [Constraint(Poly.of(name) % step, "==", Poly.of(0), f"{name} % {step} == 0")] * (step > 1)
        beyond = head.prim("ge", head.thread_index((x, y, z), axis), sizes[name])
        sides = n.Region((), n.Return(kernel.span)), n.Region((), n.Yield(kernel.span))
        head.add(n.If(kernel.span, (), beyond, *sides))
    given = {value: head.convert(extents[value.name], value.type) for value in kernel.scalars if value.name in extents}

    def on_unread_axis(op: n.Op) -> Replacement | None:
        is_unread = isinstance(op, n.Coordinate) and op.kind == "thread_idx" and op.axis not in largest
        return ((), [Constant(results_of(op)[0].type, 0)]) if is_unread else None

    body = rewrite(clone(kernel.body, given), on_unread_axis)
    return replace(
        kernel,
        block=(x, y, z),
        sizes=sizes,
        requires=tuple(requires),
        scalars=tuple(value for value in kernel.scalars if value not in given),
        body=n.Region((*head.ops, *body.ops), body.exit),
    )


def with_promises(kernel: Kernel, promises: Iterable[tuple[str, str, int]]) -> Kernel:
    """All threads return at once unless each scalar of this name is `ge`, `le` or a `multiple` of this number."""
    scalars, head = {value.name: value for value in kernel.scalars if value.type.is_integer}, Builder(kernel.span)
    for name, relation, number in promises:
        if (
            (value := scalars.get(name)) is not None
            and value.type.bits >= 32
            and value.type.lowest <= number <= value.type.highest
        ):
            is_multiple = relation == "multiple"
            holds = (
                head.prim("eq", head.prim("mod", value, number), 0)
                if is_multiple
                else head.prim(relation, value, number)
            )
            sides = n.Region((), n.Yield(kernel.span)), n.Region((), n.Return(kernel.span))
            head.add(n.If(kernel.span, (), holds, *sides))
    return replace(kernel, body=n.Region((*head.ops, *kernel.body.ops), kernel.body.exit))


def _between(name: str, least: int, most: int) -> list[Constraint]:
    return [
        Constraint(Poly.of(name), ">=", Poly.of(least), f"{name} >= {least}"),
        Constraint(Poly.of(name), "<=", Poly.of(most), f"{name} <= {most}"),
    ]
