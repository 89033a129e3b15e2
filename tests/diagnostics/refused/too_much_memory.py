import lanewise as lw
from lanewise import Out, f32


@lw.kernel(block=(16, 16), grid=1)
def corner(out: Out[f32, 16, 16]) -> None:
    tile = lw.shared(f32, 256, 256)
    x, y = lw.thread_idx.x, lw.thread_idx.y
    tile[y, x] = f32(x)
    lw.sync_threads()
    out[y, x] = tile[x, y]
