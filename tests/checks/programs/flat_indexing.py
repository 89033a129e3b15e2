"""Flat indices that are split into coordinates or built from them. Each kernel is proved, and none is warned about."""

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m, k, b, h, t, d, w, hk = lw.sizes("n m k b h t d w hk")


@lw.kernel(threads=b * h * t * d)
def from_the_outside(x: Array[f32, b, t, h * d], q: Out[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        batch, rest = divmod(i, h * t * d)
        head, rest = divmod(rest, t * d)
        token, at = divmod(rest, d)
        q[batch, head, token, at] = x[batch, token, head * d + at]


@lw.kernel(threads=b * h * t * d)
def from_the_inside(x: Array[f32, b, t, h * d], q: Out[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        rest, at = divmod(i, d)
        rest, token = divmod(rest, t)
        batch, head = divmod(rest, h)
        q[batch, head, token, at] = x[batch, token, head * d + at]


@lw.kernel(threads=b * h * t * d)
def each_from_the_whole(x: Array[f32, b, t, h * d], q: Out[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i >= b * h * t * d:
        return
    batch, head, token, at = i // (h * t * d), i // (t * d) % h, i // d % t, i % d
    q[batch, head, token, at] = x[batch, token, head * d + at]


@lw.kernel(threads=b * h * t * d)
def remainders_first(x: Array[f32, b, t, h * d], q: Out[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        batch, head, token, at = i // (h * t * d), i % (h * t * d) // (t * d), i % (t * d) // d, i % d
        q[batch, head, token, at] = x[batch, token, head * d + at]


@lw.kernel(threads=b * t * d)
def by_subtraction(x: Array[f32, b, t, d], y: Out[f32, t, b, d]) -> None:
    i = lw.global_idx.x
    if i < b * t * d:
        batch = i // (t * d)
        rest = i - batch * t * d
        token = rest // d
        at = rest - token * d
        y[token, batch, at] = x[batch, token, at]


@lw.kernel(threads=b * h * t * d)
def flat_to_flat(x: Array[f32, b * t * h * d], q: Out[f32, b * h * t * d], like: Array[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        batch, rest = divmod(i, h * t * d)
        head, rest = divmod(rest, t * d)
        token, at = divmod(rest, d)
        q[i] = x[batch * t * h * d + token * h * d + head * d + at]


@lw.kernel(threads=b * h * t * d)
def scattered_flat(x: Array[f32, b * t * h * d], q: Out[f32, b * h * t * d], like: Array[f32, b, h, t, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        batch, rest = divmod(i, h * t * d)
        head, rest = divmod(rest, t * d)
        token, at = divmod(rest, d)
        q[((batch * t + token) * h + head) * d + at] = x[i]


@lw.kernel(threads=b * h * t * d)
def three_packed(
    x: Array[f32, b * t * 3 * h * d],
    q: Out[f32, b * h * t * d],
    v: Out[f32, b * h * t * d],
    like: Array[f32, b, h, t, d],
) -> None:
    i = lw.global_idx.x
    if i < b * h * t * d:
        batch, rest = divmod(i, h * t * d)
        head, rest = divmod(rest, t * d)
        token, at = divmod(rest, d)
        source = batch * t * 3 * h * d + token * 3 * h * d + head * d + at
        q[i], v[i] = x[source], x[source + 2 * h * d]


@lw.kernel(threads=n * m)
def transposed(x: Array[f32, n * m], y: Out[f32, m * n], rows: lw.Size[n], columns: lw.Size[m]) -> None:
    i = lw.global_idx.x
    if i < n * m:
        y[i % m * n + i // m] = x[i]


@lw.kernel(threads=n * m)
def guarded_by_row(x: Array[f32, n, m], y: Out[f32, m, n]) -> None:
    row, column = divmod(lw.global_idx.x, m)
    if row < n:
        y[column, row] = x[row, column]


@lw.kernel(grid=64)
def in_a_grid_stride_loop(x: Array[f32, n, m, k], y: Out[f32, k, m, n]) -> None:
    for i in range(lw.global_idx.x, n * m * k, lw.grid_dim.x * lw.block_dim.x):
        plane, rest = divmod(i, m * k)
        y[rest % k, rest // k, plane] = x[plane, rest // k, rest % k]


@lw.kernel(block=64, grid=b * h)
def a_block_for_each_head(x: Array[f32, b, h, d], y: Out[f32, b, h, d]) -> None:
    batch, head = divmod(lw.block_idx.x, h)
    for j in range(lw.thread_idx.x, d, 64):
        y[batch, head, j] = x[batch, head, j]


@lw.kernel(threads=b * (n - 2) * (m - 2), requires=[n >= 3, m >= 3])
def a_valid_convolution(x: Array[f32, b, n, m], y: Out[f32, b, n - 2, m - 2]) -> None:
    i = lw.global_idx.x
    if i < b * (n - 2) * (m - 2):
        image, rest = divmod(i, (n - 2) * (m - 2))
        row, column = divmod(rest, m - 2)
        y[image, row, column] = x[image, row, column] + x[image, row + 2, column + 2]


@lw.kernel(threads=b * (n // 2) * (m // 2))
def pooling(x: Array[f32, b, n, m], y: Out[f32, b, n // 2, m // 2]) -> None:
    i, rows, columns = lw.global_idx.x, n // 2, m // 2
    if i < b * rows * columns:
        image, row, column = i // columns // rows, i // columns % rows, i % columns
        y[image, row, column] = max(x[image, 2 * row, 2 * column], x[image, 2 * row + 1, 2 * column + 1])


@lw.kernel(threads=n * m * 3)
def with_a_constant_axis(x: Array[f32, n, m, 3], y: Out[f32, 3, n, m]) -> None:
    i = lw.global_idx.x
    if i < n * m * 3:
        row, rest = divmod(i, m * 3)
        column, colour = divmod(rest, 3)
        y[colour, row, column] = x[row, column, colour]


@lw.kernel(threads=n * m * 3)
def constant_axis_first(x: Array[f32, n, m, 3], y: Out[f32, 3, n, m]) -> None:
    i = lw.global_idx.x
    if i < n * m * 3:
        y[i % 3, i // 3 // m, i // 3 % m] = x[i // (3 * m), i // 3 % m, i % 3]


@lw.kernel(block=64, grid=lw.cdiv(n, 4))
def four_rows_a_block(x: Array[f32, n * w], y: Out[f32, n * w], rows: lw.Size[n], width: lw.Size[w]) -> None:
    block, me = lw.block_idx.x, lw.thread_idx.x
    if block * 4 + me // 16 < n:
        for j in range(me % 16, w, 16):
            y[(block * 4 + me // 16) * w + j] = x[(block * 4 + me // 16) * w + j]


@lw.kernel(block=64, grid=n // 4, requires=[n % 4 == 0])
def four_whole_rows(x: Array[f32, n, w], y: Out[f32, n * w]) -> None:
    block, me = lw.block_idx.x, lw.thread_idx.x
    for j in range(me % 16, w, 16):
        y[(block * 4 + me // 16) * w + j] = x[block * 4 + me // 16, j]


@lw.kernel(block=64, grid=(h, b), requires=[h % hk == 0, hk >= 1])
def grouped_heads(keys: Array[f32, b, hk, d], y: Out[f32, b, h, d]) -> None:
    head, batch = lw.block_idx.x, lw.block_idx.y
    for j in range(lw.thread_idx.x, d, 64):
        y[batch, head, j] = keys[batch, head * hk // h, j]


@lw.kernel(block=64, grid=(h, b), requires=[hk >= 1, h % hk == 0])
def heads_by_group_size(keys: Array[f32, b, hk, d], y: Out[f32, b, h, d]) -> None:
    head, batch = lw.block_idx.x, lw.block_idx.y
    for j in range(lw.thread_idx.x, d, 64):
        y[batch, head, j] = keys[batch, head // (h // hk), j]


@lw.kernel(block=64, grid=b * h, requires=[hk >= 1, hk <= h])
def grouped_heads_flat(keys: Array[f32, b * hk * d], y: Out[f32, b, h, d], count: lw.Size[hk]) -> None:
    batch, head = divmod(lw.block_idx.x, h)
    for j in range(lw.thread_idx.x, d, 64):
        y[batch, head, j] = keys[(batch * hk + head * hk // h) * d + j]


@lw.kernel(threads=b * h * d, requires=[hk >= 1, h * hk < 2**63])
def repeated_heads(keys: Array[f32, b, hk, d], y: Out[f32, b, h, d]) -> None:
    i = lw.global_idx.x
    if i < b * h * d:
        y[i // (h * d), i // d % h, i % d] = keys[i // (h * d), i // d % h * hk // h, i % d]


@lw.kernel(threads=n * m, requires=[n * m < 2**30])
def in_32_bits(x: Array[f32, n, m], y: Mut[f32, m, n]) -> None:
    i = i32(lw.global_idx.x)
    if i < n * m:
        y[i % i32(m), i // i32(m)] += x[i // i32(m), i % i32(m)]
