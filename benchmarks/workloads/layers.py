"""Layers of a network that work on rows or single elements: norms, the loss and activations."""

import math

import numpy as np
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, flattened, normal
from lanewise import Array, Mut, f16, f32, i32

N, C, B, G, S, V = lw.sizes("N C B G S V")
EPSILON = 1e-5
GELU_SCALE = math.sqrt(2 / math.pi)


@lw.kernel(block=128, threads=N * 32)
def layernorm_rows(
    x: Array[f32, N, C], weight: Array[f32, C], bias: Array[f32, C], out: Mut[f32, N, C], rstd: Mut[f32, N]
) -> None:
    warp, lane, row = lw.warp(), lw.lane_idx, lw.block_idx.x * 4 + lw.warp_idx
    if row >= N:
        return
    total = 0.0
    for j in range(lane, C, 32):
        total += x[row, j]
    mean = warp.reduce_sum(total) / C
    squares = 0.0
    for j in range(lane, C, 32):
        squares += (x[row, j] - mean) * (x[row, j] - mean)
    scale = lw.rsqrt(warp.reduce_sum(squares) / C + EPSILON)
    if lane == 0:
        rstd[row] = scale
    for j in range(lane, C, 32):
        out[row, j] = (x[row, j] - mean) * scale * weight[j] + bias[j]


@lw.kernel(block=128, threads=N * 32)
def layernorm_flat(
    x: Array[f32, N * C], weight: Array[f32, C], bias: Array[f32, C], out: Mut[f32, N * C], rstd: Mut[f32, N]
) -> None:
    warp, lane, row = lw.warp(), lw.thread_idx.x % 32, lw.global_idx.x // 32
    if row < N:
        total = 0.0
        for j in range(lane, C, 32):
            total += x[row * C + j]
        mean = warp.reduce_sum(total) / C
        squares = 0.0
        for j in range(lane, C, 32):
            squares += (x[row * C + j] - mean) * (x[row * C + j] - mean)
        scale = lw.rsqrt(warp.reduce_sum(squares) / C + EPSILON)
        if lane == 0:
            rstd[row] = scale
        for j in range(lane, C, 32):
            out[row * C + j] = (x[row * C + j] - mean) * scale * weight[j] + bias[j]


def layernorm_forward(random, rows, channels):
    x, weight, bias = normal(random, rows, channels), normal(random, channels), normal(random, channels)
    rstd = 1 / np.sqrt(x.var(1) + EPSILON)
    return (x, weight, bias), ((x - x.mean(1, keepdims=True)) * rstd[:, None] * weight + bias, rstd)


@lw.kernel(block=128, threads=N * 32)
def layernorm_gradients(
    dout: Array[f32, N, C],
    x: Array[f32, N, C],
    weight: Array[f32, C],
    mean: Array[f32, N],
    rstd: Array[f32, N],
    dx: Mut[f32, N, C],
    dweight: Mut[f32, C],
    dbias: Mut[f32, C],
) -> None:
    warp, lane, row = lw.warp(), lw.lane_idx, lw.global_idx.x // 32
    if row >= N:
        return
    centre, scale = mean[row], rstd[row]
    plain, weighted = 0.0, 0.0
    for j in range(lane, C, 32):
        dnorm = weight[j] * dout[row, j]
        plain += dnorm
        weighted += dnorm * (x[row, j] - centre) * scale
    plain, weighted = warp.reduce_sum(plain) / C, warp.reduce_sum(weighted) / C
    for j in range(lane, C, 32):
        norm = (x[row, j] - centre) * scale
        lw.atomic_add(dbias, j, dout[row, j])
        lw.atomic_add(dweight, j, norm * dout[row, j])
        dx[row, j] = (weight[j] * dout[row, j] - plain - norm * weighted) * scale


def layernorm_backward(random, rows, channels):
    dout, x, weight = normal(random, rows, channels), normal(random, rows, channels), normal(random, channels)
    mean, rstd = x.mean(1), 1 / np.sqrt(x.var(1) + EPSILON)
    norm, dnorm = (x - mean[:, None]) * rstd[:, None], dout * weight
    dx = (dnorm - dnorm.mean(1, keepdims=True) - norm * (dnorm * norm).mean(1, keepdims=True)) * rstd[:, None]
    return (dout, x, weight, mean, rstd), (dx, (norm * dout).sum(0), dout.sum(0))


@lw.kernel(block=256, grid=N)
def losses_thread_on_left(logits: Array[f32, N, C], targets: Array[i32, N], losses: Mut[f32, N]) -> None:
    t, row, warp = lw.thread_idx.x, lw.block_idx.x, lw.warp()
    maxima, sums, row_max = lw.shared(f32, 8), lw.shared(f32, 8), lw.shared(f32, 1)
    largest = -math.inf
    for j in range(t, C, 256):
        largest = lw.fmax(largest, logits[row, j])
    largest = warp.reduce_max(largest)
    if t % 32 == 0:
        maxima[t // 32] = largest
    lw.sync_threads()
    if t < 32:
        largest = warp.reduce_max(maxima[t] if t < 8 else -math.inf)
        if t == 0:
            row_max[0] = largest
    lw.sync_threads()
    largest, total = row_max[0], 0.0
    for j in range(t, C, 256):
        total += lw.exp(logits[row, j] - largest)
    total = warp.reduce_sum(total)
    if t % 32 == 0:
        sums[t // 32] = total
    lw.sync_threads()
    if t < 32:
        total = warp.reduce_sum(sums[t] if t < 8 else 0.0)
        if t == 0:
            losses[row] = lw.log(total) + largest - logits[row, targets[row]]


@lw.kernel(block=256, grid=N)
def losses_thread_on_right(logits: Array[f32, N, C], targets: Array[i32, N], losses: Mut[f32, N]) -> None:
    t, row, warp = lw.thread_idx.x, lw.block_idx.x, lw.warp()
    maxima, sums, row_max = lw.shared(f32, 8), lw.shared(f32, 8), lw.shared(f32, 1)
    largest, j = -math.inf, t
    while C > j:
        largest = lw.fmax(largest, logits[row, j])
        j += lw.block_dim.x
    largest = warp.reduce_max(largest)
    if 0 == t & 31:
        maxima[t >> 5] = largest
    lw.sync_threads()
    if 32 > t:
        largest = warp.reduce_max(maxima[t] if 8 > t else -math.inf)
        if 0 == t:
            row_max[0] = largest
    lw.sync_threads()
    largest, total, j = row_max[0], 0.0, t
    while C > j:
        total += lw.exp(logits[row, j] - largest)
        j += lw.block_dim.x
    total = warp.reduce_sum(total)
    if 0 == t & 31:
        sums[t >> 5] = total
    lw.sync_threads()
    if 32 > t:
        total = warp.reduce_sum(sums[t] if 8 > t else 0.0)
        if 0 == t:
            losses[row] = lw.log(total) + largest - logits[row, targets[row]]


def cross_entropy(random, rows, classes):
    logits, targets = normal(random, rows, classes), random.integers(0, classes, rows, np.int32)
    return (logits, targets), (special.logsumexp(logits, 1) - logits[np.arange(rows), targets],)


@lw.func
def gelu(x):
    return 0.5 * x * (1.0 + lw.tanh(GELU_SCALE * (x + 0.044715 * x * x * x)))


@lw.kernel(threads=N)
def gelu_in_loop(x: Array[f32, 4 * N], out: Mut[f32, 4 * N]) -> None:
    i = lw.global_idx.x
    if i < N:
        for k in range(4):
            out[4 * i + k] = gelu(x[4 * i + k])


@lw.kernel(threads=N)
def gelu_unpacked(x: Array[f32, N, 4], out: Mut[f32, N, 4]) -> None:
    i = lw.global_idx.x
    if i < N:
        a, b, c, d = x[i]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = gelu(a), gelu(b), gelu(c), gelu(d)


def gelu_four_floats(random, threads):
    x = normal(random, threads, 4)
    return (x,), (0.5 * x * (1 + np.tanh(GELU_SCALE * (x + 0.044715 * x * x * x))),)


@lw.kernel(threads=lw.cdiv(N, 8), requires=[N % 8 == 0])
def add_halves(a: Array[f16, N], b: Array[f16, N], out: Mut[f16, N]) -> None:
    first = lw.global_idx.x * 8
    if first >= N:
        return
    packed = lw.local(f16, 8)
    for k in range(8):
        packed[k] = f16(f32(a[first + k]) + f32(b[first + k]))
    for k in range(8):
        out[first + k] = packed[k]


def residual_eight_halves(random, length):
    a, b = normal(random, 2, length).astype(np.float16)
    return (a, b), (a + b,)


@lw.kernel(block=256, grid=N)
def rmsnorm_rows(
    dout: Array[f32, N, C], x: Array[f32, N, C], weight: Array[f32, C], rstd: Array[f32, N], dx: Mut[f32, N, C]
) -> None:
    t, row = lw.thread_idx.x, lw.block_idx.x
    scale, dot = rstd[row], 0.0
    for j in range(t, C, lw.block_dim.x):
        dot += dout[row, j] * weight[j] * x[row, j]
    correction = lw.block().reduce_sum(dot) * scale * scale / C
    for j in range(t, C, lw.block_dim.x):
        dx[row, j] = scale * (dout[row, j] * weight[j] - x[row, j] * correction)


@lw.kernel(block=256, grid=N)
def rmsnorm_flat(
    dout: Array[f32, N * C], x: Array[f32, N * C], weight: Array[f32, C], rstd: Array[f32, N], dx: Mut[f32, N * C]
) -> None:
    t, base = lw.thread_idx.x, lw.block_idx.x * C
    scale, dot = rstd[lw.block_idx.x], 0.0
    for j in range(t, C, lw.block_dim.x):
        dot += dout[base + j] * weight[j] * x[base + j]
    correction = lw.block().reduce_sum(dot) * scale * scale / C
    for j in range(t, C, lw.block_dim.x):
        dx[base + j] = scale * (dout[base + j] * weight[j] - x[base + j] * correction)


def rmsnorm_backward(random, rows, channels):
    (dout, x), weight = normal(random, 2, rows, channels), normal(random, channels)
    rstd = 1 / np.sqrt((x * x).mean(1) + EPSILON)
    norm, dnorm = x * rstd[:, None], dout * weight
    return (dout, x, weight, rstd), (rstd[:, None] * (dnorm - norm * (dnorm * norm).mean(1, keepdims=True)),)


@lw.kernel(block=128, grid=N)
def gate_halves(x: Array[f16, N, 16 * C], out: Mut[f16, N, 8 * C]) -> None:
    token = lw.block_idx.x
    for group in range(lw.thread_idx.x, C, lw.block_dim.x):
        for k in range(8):
            gate, up = f32(x[token, 8 * group + k]), f32(x[token, 8 * (C + group) + k])
            out[token, 8 * group + k] = f16(gate / (1.0 + lw.exp(-gate)) * up)


def silu_and_mul(random, tokens, groups):
    x = normal(random, tokens, 16 * groups).astype(np.float16)
    gate, up = np.split(np.float32(x), 2, 1)
    return (x,), (np.float16(gate * special.expit(gate) * up),)


@lw.kernel(block=512, grid=(G, B))
def normalise_groups(
    x: Array[f32, B, G, C, S], weight: Array[f32, G, C], bias: Array[f32, G, C], out: Mut[f32, B, G, C, S]
) -> None:
    """A block for each group of C channels, each of S pixels."""
    t, g, b = lw.thread_idx.x, lw.block_idx.x, lw.block_idx.y
    total, squares = 0.0, 0.0
    for i in range(t, C * S, lw.block_dim.x):
        v = x[b, g, i // S, i % S]
        total += v
        squares += v * v
    mean = lw.block().reduce_sum(total) / (C * S)
    rstd = lw.rsqrt(lw.block().reduce_sum(squares) / (C * S) - mean * mean + EPSILON)
    for i in range(t, C * S, lw.block_dim.x):
        c, s = i // S, i % S
        out[b, g, c, s] = (x[b, g, c, s] - mean) * rstd * weight[g, c] + bias[g, c]


def group_norm(random, batch, groups, channels, pixels):
    x, (weight, bias) = 1 + normal(random, batch, groups, channels, pixels), normal(random, 2, groups, channels)
    mean, variance = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
    return (x, weight, bias), ((x - mean) / np.sqrt(variance + EPSILON) * weight[..., None] + bias[..., None],)


@lw.kernel(block=1024, grid=N)
def classify(logits: Array[f32, N, V], targets: Array[i32, N], losses: Mut[f32, N], dlogits: Mut[f32, N, V]) -> None:
    """One pass finds the maximum and the sum together, and a second writes the gradient of the mean loss."""
    t, row, block = lw.thread_idx.x, lw.block_idx.x, lw.block()
    largest, total = -math.inf, 0.0
    for j in range(t, V, lw.block_dim.x):
        v, before = logits[row, j], largest
        largest = lw.fmax(largest, v)
        total = total * lw.exp(before - largest) + lw.exp(v - largest)
    offset = block.reduce_max(largest)
    scale = 1.0 / block.reduce_sum(total * lw.exp(largest - offset))
    target = targets[row]
    if t == 0:
        losses[row] = -lw.log(lw.exp(logits[row, target] - offset) * scale)
    for j in range(t, V, lw.block_dim.x):
        probability = lw.exp(logits[row, j] - offset) * scale
        dlogits[row, j] = (probability - (1.0 if j == target else 0.0)) / f32(N)


def fused_classifier(random, rows, classes):
    logits, targets = 3 * normal(random, rows, classes), random.integers(0, classes, rows, np.int32)
    logs, is_target = special.log_softmax(logits, 1), np.arange(classes) == targets[:, None]
    return (logits, targets), (-logs[is_target], (np.exp(logs) - is_target) / rows)


WORKLOADS = [
    Workload(
        layernorm_forward, {"x[r, j]": layernorm_rows, "x[r * n + j]": flattened(layernorm_flat)}, (4096, 768), (5, 70)
    ),
    Workload(layernorm_backward, {"": layernorm_gradients}, (2048, 768), (5, 70)),
    Workload(cross_entropy, {"t < 32": losses_thread_on_left, "32 > t": losses_thread_on_right}, (64, 32003), (2, 300)),
    Workload(gelu_four_floats, {"loop": flattened(gelu_in_loop), "unpacked": gelu_unpacked}, (1 << 18,), (70,)),
    Workload(residual_eight_halves, {"": add_halves}, (1 << 23,), (560,), 2e-3),
    Workload(
        rmsnorm_backward, {"x[r, j]": rmsnorm_rows, "x[r * n + j]": flattened(rmsnorm_flat)}, (1024, 2048), (2, 300)
    ),
    Workload(silu_and_mul, {"": gate_halves}, (256, 512), (2, 37), 2e-3),
    Workload(group_norm, {"": normalise_groups}, (16, 32, 10, 1024), (2, 2, 3, 190)),
    Workload(fused_classifier, {"": classify}, (24, 50257), (2, 1100)),
]
