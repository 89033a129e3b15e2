"""Inner cells pay nothing for the boundary, and CUDA stages only what is read often enough."""

from collections import Counter

import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE
from lanewise.ir.walk import buffers_in, walk

h, w = lw.sizes("h w")


@lw.stencil
def cross(a: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos) -> None:
    out[pos] = pos.north(a) + pos.south(a) + pos.east(a) + pos.west(a) + a[pos]


@lw.stencil(halo=4, boundary="wrap", tile=(32, 8))
def along_rows(a: Array[f32, h, w], b: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos) -> None:
    total = b[pos]
    for dx in range(-4, 5):
        total += pos.at(a, dx, 0)
    out[pos] = total


def tiles(stencil, name):
    found = buffers_in(lowered_ir(stencil, name).body)
    return {buffer.name: buffer.constant_shape for buffer in found if buffer.space == "shared"}


@pytest.mark.parametrize("name", ["cpu", "cuda"])
@pytest.mark.parametrize("boundary", ["zero", "clamp", "wrap", "reflect"])
def test_inner_cells_only_add_load_and_store(name, boundary):
    (split,) = (op for op in lowered_ir(cross.options(boundary=boundary), name).body.ops if isinstance(op, n.If))
    ops = list(walk(split.then))
    assert {op.op if isinstance(op, n.Prim) else type(op) for op in ops} - {"convert"} == {"add", n.Load, n.Store}
    assert [op.place.guard for op in ops if isinstance(op, n.Load)] == [TRUE] * 5


def test_the_cpu_prefetches_the_row_that_is_read_first_and_the_one_that_is_written():
    kernel = lowered_ir(cross.options(tile=(16, 16)), "cpu")
    fetched = [op.place for op in walk(kernel.body) if isinstance(op, n.Prefetch)]
    loads = [op.place for op in walk(kernel.body) if isinstance(op, n.Load)]
    rows = {"a": loads[1].indices[0], "out": loads[4].indices[0]}
    assert kernel.block == (256, 1, 1)
    assert Counter((place.buffer.name, place.indices[0]) for place in fetched) == dict.fromkeys(rows.items(), 2)


def test_cuda_stages_a_wide_window_with_a_margin_only_where_it_is_read():
    assert tiles(along_rows, "cuda") == {"a_tile": (8, 40)}
    assert sum(isinstance(op, n.Store) for op in walk(lowered_ir(along_rows, "cuda").body)) == 2


def test_five_points_a_huge_halo_and_the_cpu_are_not_staged():
    assert tiles(cross, "cuda") == tiles(along_rows.options(halo=600), "cuda") == tiles(along_rows, "cpu") == {}
