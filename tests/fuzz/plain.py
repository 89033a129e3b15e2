"""Runs a kernel without collectives as ordinary Python on NumPy scalars: an oracle that shares no frontend."""

import ast
from types import SimpleNamespace

import numpy as np


def _conversion(name):
    dtype = np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    return lambda value: np.array(value).astype(dtype)[()]


def _axes(xyz):
    return SimpleNamespace(**dict(zip("xyz", map(np.int64, xyz), strict=True)))


def _atomic_add(array, index, value):
    array[index] += value


def run_as_python(source, warp_size, x, y, k):
    function = ast.parse(source).body[-1]
    block, grid = (ast.literal_eval(setting.value) for setting in function.decorator_list.pop().keywords[:2])
    for parameter in function.args.args:
        parameter.annotation = None
    lw = SimpleNamespace(local=lambda scalar, *shape: np.zeros(shape, scalar(0).dtype), atomic_add=_atomic_add)
    lw.block_dim, lw.grid_dim, lw.warp_size = _axes(block), _axes(grid), np.int64(warp_size)
    names = {name: _conversion(name) for name in "f32 f64 i8 i16 i32 i64 u8 u16 u32 u64".split()}
    names.update(lw=lw, n=np.int64(len(x)))
    exec(compile(ast.Module([function], []), "<plain>", "exec"), names)
    out, sums = np.zeros((8, np.prod(block) * np.prod(grid)), np.int64), np.zeros(4, np.int32)
    with np.errstate(all="ignore"):
        for block_idx in np.ndindex(grid):
            for rank, zyx in enumerate(np.ndindex(block[::-1])):
                lw.block_idx, lw.thread_idx = _axes(block_idx), _axes(zyx[::-1])
                lw.global_idx = _axes(np.multiply(block_idx, block) + zyx[::-1])
                lw.warp_idx, lw.lane_idx = divmod(np.int64(rank), warp_size)
                names["kernel"](x, y, np.int64(k), out, sums)
    return out, sums
