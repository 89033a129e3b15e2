import lanewise as lw
from lanewise import Array, Out, i32
from lanewise import unsafe as raw

n = lw.size("n")


@lw.kernel(block=32, grid=1)
def constant_masks(x: Array[i32, 32], out: Out[i32, 32]) -> None:
    lane, v = lw.lane_idx, x[lw.lane_idx]
    v += raw.warp_reduce_add(0xFFFF, v)
    if lane < 8:
        v += raw.warp_shfl_xor(0xFFFF, v, 4)
    out[lane] = raw.warp_reduce_max(0xFFFFFFFF if lane < 16 else 0xFFFF0000, v)


@lw.kernel(threads=n)
def sum_under_a_ballot(x: Array[i32, n], out: Out[i32, 1]) -> None:
    i = lw.global_idx.x
    mask = raw.warp_ballot(0xFFFFFFFF, i < n)
    if i < n:
        v = x[i]
        for step in (16, 8, 4, 2, 1):
            v += raw.warp_shfl_down(mask, v, step)
        if lw.lane_idx == 0:
            lw.atomic_add(out, 0, v)
