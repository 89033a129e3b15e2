"""Steps of training a network: two norms, a permute, a loss, and a gradient of attention."""

import math

import numpy as np
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32

B, C, H, N, S, T, V, X, Y = lw.sizes("B C H N S T V X Y")
EPSILON, TEMPERATURE = 1e-5, 2.0
WINDOW, SHIFT = 7, 3
HEAD, KEYS, QUERIES = 64, 32, 8


@lw.kernel(block=(32, 4), grid=(lw.cdiv(T, 4), B))
def normalise_and_modulate(
    x: Array[f32, B, T, C], scale: Array[f32, B, C], shift: Array[f32, B, C], out: Mut[f32, B, T, C]
) -> None:
    """A warp for each token finds the mean and the variance in one pass, by Welford's method."""
    warp, lane, t, b = lw.warp(), lw.thread_idx.x, lw.block_idx.x * 4 + lw.thread_idx.y, lw.block_idx.y
    if t >= T:
        return
    count, mean, squares = f32(0), f32(0), f32(0)
    for c in range(lane, C, 32):
        v = x[b, t, c]
        count += 1.0
        delta = v - mean
        mean += delta / count
        squares += delta * (v - mean)
    for step in (16, 8, 4, 2, 1):
        other_count = warp.shuffle_down(count, step)
        other_mean, other_squares = warp.shuffle_down(mean, step), warp.shuffle_down(squares, step)
        if other_count > 0.0:
            delta, share = other_mean - mean, other_count / (count + other_count)
            mean += delta * share
            squares += other_squares + delta * delta * count * share
            count += other_count
    mean, rstd = warp.shuffle(mean, 0), lw.rsqrt(warp.shuffle(squares, 0) / C + EPSILON)
    for c in range(lane, C, 32):
        out[b, t, c] = (x[b, t, c] - mean) * rstd * (1.0 + scale[b, c]) + shift[b, c]


def adaptive_layernorm(random, batch, length, channels):
    x, (scale, shift) = 1 + normal(random, batch, length, channels), normal(random, 2, batch, channels)
    norm = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + EPSILON)
    return (x, scale, shift), (norm * (1 + scale[:, None]) + shift[:, None],)


@lw.kernel(block=(64, 8), grid=C)
def channel_gradients(
    dout: Array[f32, B, C, S],
    x: Array[f32, B, C, S],
    weight: Array[f32, C],
    mean: Array[f32, C],
    rstd: Array[f32, C],
    dx: Mut[f32, B, C, S],
    dweight: Mut[f32, C],
    dbias: Mut[f32, C],
) -> None:
    """A block for each channel. Its rows of threads take pictures, and its columns take pixels."""
    tx, ty, c = lw.thread_idx.x, lw.thread_idx.y, lw.block_idx.x
    centre, scale, total, dot = mean[c], rstd[c], 0.0, 0.0
    for b in range(ty, B, lw.block_dim.y):
        for s in range(tx, S, lw.block_dim.x):
            total += dout[b, c, s]
            dot += dout[b, c, s] * (x[b, c, s] - centre)
    total, dot = lw.block().reduce_sum((total, dot))
    average, projection, factor = total / (B * S), dot * scale * scale / (B * S), scale * weight[c]
    for b in range(ty, B, lw.block_dim.y):
        for s in range(tx, S, lw.block_dim.x):
            dx[b, c, s] = (dout[b, c, s] - (x[b, c, s] - centre) * projection - average) * factor
    if tx == 0 and ty == 0:
        dweight[c], dbias[c] = dot * scale, total


def batchnorm_backward(random, batch, channels, pixels):
    (dout, x), weight = normal(random, 2, batch, channels, pixels), normal(random, channels)
    mean, rstd = x.mean((0, 2)), 1 / np.sqrt(x.var((0, 2)) + EPSILON)
    norm = (x - mean[:, None]) * rstd[:, None]
    dweight, dbias = (dout * norm).sum((0, 2)), dout.sum((0, 2))
    dx = (dout - (dbias[:, None] + norm * dweight[:, None]) / (batch * pixels)) * (rstd * weight)[:, None]
    return (dout, x, weight, mean, rstd), (dx, dweight, dbias)


@lw.kernel(block=64, grid=(WINDOW, WINDOW, B * Y * X))
def roll_and_partition(
    x: Array[f32, B, WINDOW * Y, WINDOW * X, C], out: Mut[f32, B * Y * X, WINDOW, WINDOW, C]
) -> None:
    """A block for each pixel of each window."""
    j, i, window = lw.block_idx.x, lw.block_idx.y, lw.block_idx.z
    b = window // (Y * X)
    row = (window % (Y * X) // X * WINDOW + i + SHIFT) % (WINDOW * Y)
    column = (window % X * WINDOW + j + SHIFT) % (WINDOW * X)
    for c in range(lw.thread_idx.x, C, lw.block_dim.x):
        out[window, i, j, c] = x[b, row, column, c]


@lw.kernel(block=64, grid=(WINDOW, WINDOW, B * Y * X))
def roll_and_partition_flat(
    x: Array[f32, B * Y * X * WINDOW * WINDOW * C],
    out: Mut[f32, B * Y * X * WINDOW * WINDOW * C],
    batch: lw.Size[B],
    down: lw.Size[Y],
    across: lw.Size[X],
    channels: lw.Size[C],
) -> None:
    j, i, window = lw.block_idx.x, lw.block_idx.y, lw.block_idx.z
    height, width = WINDOW * Y, WINDOW * X
    for c in range(lw.thread_idx.x, C, lw.block_dim.x):
        target = ((window * lw.grid_dim.y + i) * lw.grid_dim.x + j) * C + c
        source = (
            window // (Y * X) * height * width * C
            + (window % (Y * X) // X * WINDOW + i + SHIFT) % height * width * C
            + (window % X * WINDOW + j + SHIFT) % width * C
            + c
        )
        out[target] = lw.ldg(x, source)


def call_roll_and_partition_flat(x, out):
    batch, height, width, channels = x.shape
    roll_and_partition_flat(x.ravel(), out.ravel(), batch, height // WINDOW, width // WINDOW, channels)


def shifted_windows(random, batch, down, across, channels):
    x = normal(random, batch, WINDOW * down, WINDOW * across, channels)
    rolled = np.roll(x, (-SHIFT, -SHIFT), (1, 2)).reshape(batch, down, WINDOW, across, WINDOW, channels)
    return (x,), (rolled.swapaxes(2, 3).reshape(-1, WINDOW, WINDOW, channels),)


@lw.func
def tree_reduce(op, v):
    t, partial = lw.thread_idx.x, lw.shared(f32, lw.block_dim.x)
    partial[t] = v
    lw.sync_threads()
    stride = lw.block_dim.x // 2
    while stride > 0:
        if t < stride:
            partial[t] = op(partial[t], partial[t + stride])
        lw.sync_threads()
        stride //= 2
    return partial[0]


@lw.func
def add(a, b):
    return a + b


@lw.kernel(block=256, grid=N)
def soft_losses(student: Array[f32, N, V], teacher: Array[f32, N, V], losses: Mut[f32, N]) -> None:
    """The cross-entropy of the student's distribution against the teacher's, both softened by a temperature."""
    t, row = lw.thread_idx.x, lw.block_idx.x
    student_max, teacher_max = -math.inf, -math.inf
    for j in range(t, V, lw.block_dim.x):
        student_max, teacher_max = lw.fmax(student_max, student[row, j]), lw.fmax(teacher_max, teacher[row, j])
    student_max, teacher_max = tree_reduce(lw.fmax, student_max), tree_reduce(lw.fmax, teacher_max)
    student_sum, teacher_sum, dot = 0.0, 0.0, 0.0
    for j in range(t, V, lw.block_dim.x):
        logit = (student[row, j] - student_max) / TEMPERATURE
        p = lw.exp((teacher[row, j] - teacher_max) / TEMPERATURE)
        student_sum += lw.exp(logit)
        teacher_sum += p
        dot += p * logit
    student_sum, teacher_sum, dot = tree_reduce(add, student_sum), tree_reduce(add, teacher_sum), tree_reduce(add, dot)
    if t == 0:
        losses[row] = lw.log(student_sum) - dot / teacher_sum


def distillation_loss(random, rows, classes):
    student, teacher = logits = 3 * normal(random, 2, rows, classes)
    ours, theirs = special.log_softmax(np.float64(logits) / TEMPERATURE, 2)
    return (student, teacher), (-(np.exp(theirs) * ours).sum(1),)


@lw.kernel(block=32 * QUERIES, grid=(lw.cdiv(T, QUERIES), H))
def query_gradients(
    q: Array[f32, H, T, HEAD],
    k: Array[f32, H, T, HEAD],
    v: Array[f32, H, T, HEAD],
    dout: Array[f32, H, T, HEAD],
    log_sums: Array[f32, H, T],
    deltas: Array[f32, H, T],
    dq: Mut[f32, H, T, HEAD],
) -> None:
    """A warp for each query. A lane recomputes the score of one key of a tile, and then sums two channels."""
    warp, lane, w, h = lw.warp(), lw.lane_idx, lw.warp_idx, lw.block_idx.y
    i = min(lw.block_idx.x * QUERIES + w, T - 1)
    qs, douts = lw.shared(f32, QUERIES, HEAD), lw.shared(f32, QUERIES, HEAD)
    keys, values = lw.shared(f32, KEYS, HEAD + 1), lw.shared(f32, KEYS, HEAD + 1)
    for d in range(lane, HEAD, 32):
        qs[w, d], douts[w, d] = q[h, i, d], dout[h, i, d]
    log_sum, delta, low, high = log_sums[h, i], deltas[h, i], 0.0, 0.0
    for first in range(0, T, KEYS):
        for e in range(lw.thread_idx.x, KEYS * HEAD, lw.block_dim.x):
            j, d = e // HEAD, e % HEAD
            keys[j, d] = k[h, first + j, d] if first + j < T else 0.0
            values[j, d] = v[h, first + j, d] if first + j < T else 0.0
        lw.sync_threads()
        score, dp = 0.0, 0.0
        for d in range(HEAD):
            score += qs[w, d] * keys[lane, d]
            dp += douts[w, d] * values[lane, d]
        dscore = lw.exp(score * HEAD**-0.5 - log_sum) * (dp - delta) if first + lane < T else 0.0
        for j in range(KEYS):
            weight = warp.shuffle(dscore, j)
            low += weight * keys[j, lane]
            high += weight * keys[j, lane + 32]
        lw.sync_threads()
    if lw.block_idx.x * QUERIES + w < T:
        dq[h, i, lane], dq[h, i, lane + 32] = low * HEAD**-0.5, high * HEAD**-0.5


def attention_backward(random, heads, length):
    q, k, v, dout = normal(random, 4, heads, length, HEAD)
    scores = q @ k.swapaxes(1, 2) * HEAD**-0.5
    p, log_sums = special.softmax(scores, 2), special.logsumexp(scores, 2)
    deltas = (dout * (p @ v)).sum(2)
    dscores = p * (dout @ v.swapaxes(1, 2) - deltas[..., None])
    return (q, k, v, dout, log_sums, deltas), (dscores @ k * HEAD**-0.5,)


WORKLOADS = [
    Workload(adaptive_layernorm, {"": normalise_and_modulate}, (4, 768, 1152), (2, 3, 70)),
    Workload(batchnorm_backward, {"": channel_gradients}, (32, 128, 784), (9, 2, 70)),
    Workload(
        shifted_windows,
        {"axes": roll_and_partition, "flat": call_roll_and_partition_flat},
        (16, 8, 8, 96),
        (2, 1, 2, 5),
    ),
    Workload(distillation_loss, {"": soft_losses}, (24, 32000), (2, 300)),
    Workload(attention_backward, {"": query_gradients}, (4, 256), (1, 35)),
]
