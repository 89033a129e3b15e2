"""The held-out workloads as one writes them for a CPU.

Indices that come from data are made unsigned, which spares Numba its test for negative ones.
"""

import math

import numpy as np
from numba import float32, int32, prange, uint32, uint64

from benchmarks.workloads.held_out import serving, training
from benchmarks.workloads.held_out.irregular import NEAREST, POLY6
from benchmarks.workloads.held_out.pictures import BORDER, RADIUS, TAPS
from benchmarks.workloads.held_out.serving import GROUP, PACK, PAGE, WINDOW
from benchmarks.workloads.numba_tools import from_half, halves_as_bits, parallel, to_half

PARTS = 16


@parallel
def group_norm(x, weight, bias, out):
    batch, groups, channels, pixels = x.shape
    for b in prange(batch):
        for g in range(groups):
            total, squares = float32(0), float32(0)
            for c in range(channels):
                for s in range(pixels):
                    total += x[b, g, c, s]
                    squares += x[b, g, c, s] * x[b, g, c, s]
            mean = total / (channels * pixels)
            rstd = 1 / math.sqrt(squares / (channels * pixels) - mean * mean + training.EPSILON)
            for c in range(channels):
                scale, shift = float32(rstd * weight[g, c]), float32(bias[g, c] - mean * rstd * weight[g, c])
                for s in range(pixels):
                    out[b, g, c, s] = x[b, g, c, s] * scale + shift


@parallel
def interleaved_rotary(x, frequencies, out):
    batch, length, heads, width = x.shape
    for t in prange(length):
        # The pairs that are only copied turn by an angle of zero, which leaves one loop over a head.
        sin, cos = np.zeros(width // 2, np.float32), np.ones(width // 2, np.float32)
        for p in range(len(frequencies)):
            angle = float32(t) * frequencies[p]
            sin[p], cos[p] = math.sin(angle), math.cos(angle)
        for b in range(batch):
            for h in range(heads):
                head, into = x[b, t, h], out[b, t, h]
                for p in range(width // 2):
                    even, odd = head[uint64(2 * p)], head[uint64(2 * p + 1)]
                    into[uint64(2 * p)] = even * cos[p] - odd * sin[p]
                    into[uint64(2 * p + 1)] = even * sin[p] + odd * cos[p]


@parallel
def fused_classifier(logits, targets, losses, dlogits):
    rows, classes = logits.shape
    for r in prange(rows):
        row, into, largest, total = logits[r], dlogits[r], logits[r, 0], float32(0)
        for j in range(classes):
            largest = max(largest, row[j])
        for j in range(classes):
            into[j] = math.exp(row[j] - largest)
        for j in range(classes):
            total += into[j]
        scale = float32(1 / (total * rows))
        for j in range(classes):
            into[j] *= scale
        into[targets[r]] -= float32(1 / rows)
        losses[r] = math.log(total) + largest - row[targets[r]]


@parallel
def weight_gradient(dout, x, dweight):
    # Each pass over four rows of the result takes four tokens. The sizes are multiples of those.
    columns = x.shape[1]
    for four in prange(len(dweight) // 4):
        m, sums = 4 * four, np.zeros((4, columns), np.float32)
        s0, s1, s2, s3 = sums[0], sums[1], sums[2], sums[3]
        for t in range(0, len(x), 4):
            a0, a1, a2, a3 = dout[t, m], dout[t + 1, m], dout[t + 2, m], dout[t + 3, m]
            b0, b1, b2, b3 = dout[t, m + 1], dout[t + 1, m + 1], dout[t + 2, m + 1], dout[t + 3, m + 1]
            c0, c1, c2, c3 = dout[t, m + 2], dout[t + 1, m + 2], dout[t + 2, m + 2], dout[t + 3, m + 2]
            d0, d1, d2, d3 = dout[t, m + 3], dout[t + 1, m + 3], dout[t + 2, m + 3], dout[t + 3, m + 3]
            x0, x1, x2, x3 = x[t], x[t + 1], x[t + 2], x[t + 3]
            for j in range(columns):
                p, q, r, s = x0[j], x1[j], x2[j], x3[j]
                s0[j] += a0 * p + a1 * q + a2 * r + a3 * s
                s1[j] += b0 * p + b1 * q + b2 * r + b3 * s
                s2[j] += c0 * p + c1 * q + c2 * r + c3 * s
                s3[j] += d0 * p + d1 * q + d2 * r + d3 * s
        for i in range(4):
            for j in range(columns):
                dweight[m + i, j] = sums[i, j]


@halves_as_bits
@parallel
def fused_add_rmsnorm(x, residual, weight, added, out):
    for t in prange(len(x)):
        squares = float32(0)
        for j in range(len(weight)):
            added[t, j] = z = to_half(from_half(x[t, j]) + from_half(residual[t, j]))
            squares += from_half(z) * from_half(z)
        scale = float32(1 / math.sqrt(squares / len(weight) + serving.EPSILON))
        for j in range(len(weight)):
            out[t, j] = to_half(from_half(added[t, j]) * scale * from_half(weight[j]))


@parallel
def _quantised_embedding(tokens, table, scales, out):
    for t in prange(len(tokens)):
        row, factors, into = table[tokens[t]], scales[tokens[t]], out[t]
        for g in range(len(factors)):
            scale = from_half(factors[g])
            for j in range(32):
                into[uint64(32 * g + j)] = float32(row[uint64(32 * g + j)]) * scale


def quantised_embedding(tokens, table, scales, out):
    _quantised_embedding(tokens, table, scales.view(np.uint16), out)


@parallel
def _reshape_and_cache(keys, values, slots, key_cache, value_cache):
    for t in prange(len(slots)):
        if slots[t] >= 0:
            page, place = uint64(slots[t] // PAGE), uint64(slots[t] % PAGE)
            for h in range(keys.shape[1]):
                for d in range(key_cache.shape[2]):
                    for k in range(PACK // 4):
                        key_cache[page, h, d, place, k] = keys[t, h, uint64(PACK // 4 * d + k)]
                value, into = values[t, h], value_cache[page, h].reshape(-1)
                for d in range(len(value)):
                    into[uint64(PAGE * d) + place] = value[d]


def reshape_and_cache(keys, values, slots, key_cache, value_cache):
    # Keys move four halves at a time.
    _reshape_and_cache(
        keys.view(np.uint64), values.view(np.uint16), slots, key_cache.view(np.uint64), value_cache.view(np.uint16)
    )


@parallel
def sliding_window_attention(q, k, v, out):
    # Four queries share each load of a key or a value. A head has a multiple of four.
    length, heads, queries, width = q.shape
    for part in prange(PARTS):
        scores = np.empty((4, WINDOW), np.float32)
        for h in range(heads):
            for i in range(part, length, PARTS):
                first = max(i - WINDOW + 1, 0)
                keys, values = k[h, first : i + 1], v[h, first : i + 1]
                for g in range(0, queries, 4):
                    q0, q1, q2, q3 = q[i, h, g], q[i, h, g + 1], q[i, h, g + 2], q[i, h, g + 3]
                    for j in range(len(keys)):
                        s0, s1, s2, s3 = float32(0), float32(0), float32(0), float32(0)
                        for d in range(width):
                            key = keys[j, d]
                            s0, s1, s2, s3 = s0 + q0[d] * key, s1 + q1[d] * key, s2 + q2[d] * key, s3 + q3[d] * key
                        scores[0, j], scores[1, j], scores[2, j], scores[3, j] = s0, s1, s2, s3
                    for r in range(4):
                        p, into, largest, total = scores[r], out[i, h, g + r], scores[r, 0], float32(0)
                        for j in range(len(keys)):
                            largest = max(largest, p[j])
                        for j in range(len(keys)):
                            p[j] = math.exp((p[j] - largest) * float32(width**-0.5))
                            total += p[j]
                        for d in range(width):
                            into[d] = 0
                        for j in range(0, len(keys) - 3, 4):
                            p0, p1, p2, p3 = p[j], p[j + 1], p[j + 2], p[j + 3]
                            v0, v1, v2, v3 = values[j], values[j + 1], values[j + 2], values[j + 3]
                            for d in range(width):
                                into[d] += p0 * v0[d] + p1 * v1[d] + p2 * v2[d] + p3 * v3[d]
                        for j in range(len(keys) // 4 * 4, len(keys)):
                            for d in range(width):
                                into[d] += p[j] * values[j, d]
                        for d in range(width):
                            into[d] /= total


@parallel
def _split_4_bit_matvec(x, packed, scales, zeros, parts):
    columns = packed.shape[1]
    for part in prange(PARTS):
        into, sums = parts[part], np.empty(columns, np.float32)
        for g in range(part, len(scales), PARTS):
            total = float32(0)
            for j in range(columns):
                sums[j] = 0
            for w in range(GROUP // 8 * g, GROUP // 8 * (g + 1)):
                words, xs = packed[w], x[8 * w : 8 * w + 8]
                eight = xs[0], xs[1], xs[2], xs[3], xs[4], xs[5], xs[6], xs[7]
                for k in range(8):
                    total += xs[k]
                for j in range(columns):
                    dot = sums[j]
                    for k in range(8):
                        dot += float32(int32(words[j] >> 4 * k & 15)) * eight[k]
                    sums[j] = dot
            for j in range(columns):
                into[j] += scales[g, j] * sums[j] - zeros[g, j] * total


def split_4_bit_matvec(x, packed, scales, zeros, out):
    parts = np.zeros((PARTS, len(out)), np.float32)
    _split_4_bit_matvec(x, packed, scales, zeros, parts)
    out += parts.sum(0)


@parallel
def sparse_times_dense(offsets, columns, values, x, out):
    for r in prange(len(out)):
        into = out[r]
        for f in range(len(into)):
            into[f] = 0
        for e in range(uint64(offsets[r]), uint64(offsets[r + 1])):
            row, weight = x[uint32(columns[e])], values[e]
            for f in range(len(into)):
                into[f] += weight * row[f]


@parallel
def triangle_counts(offsets, sources, targets, counts):
    # A vertex marks its neighbours once for all of its edges, which is faster on a CPU than a merge for each.
    vertices = len(offsets) - 1
    for part in prange(PARTS):
        marked = np.zeros(vertices, np.uint8)
        for u in range(part * vertices // PARTS, (part + 1) * vertices // PARTS):
            begin, end = uint64(offsets[u]), uint64(offsets[u + 1])
            for e in range(begin, end):
                marked[uint32(targets[e])] = 1
            for e in range(begin, end):
                v, count = uint32(targets[e]), 0
                for j in range(uint64(offsets[v]), uint64(offsets[v + 1])):
                    count += marked[uint32(targets[j])]
                counts[e] = count
            for e in range(begin, end):
                marked[uint32(targets[e])] = 0


@parallel
def _nearest_neighbours(queries, xs, ys, zs, out):
    for part in prange(PARTS):
        squares, best = np.empty(len(xs), np.float32), np.empty(NEAREST, np.float32)
        for q in range(part * len(out) // PARTS, (part + 1) * len(out) // PARTS):
            x, y, z, found, worst = queries[q, 0], queries[q, 1], queries[q, 2], out[q], float32(1e30)
            for p in range(len(xs)):
                dx, dy, dz = xs[p] - x, ys[p] - y, zs[p] - z
                squares[p] = dx * dx + dy * dy + dz * dz
            for k in range(NEAREST):
                best[k] = worst
            for p in range(len(xs)):
                if squares[p] < worst:
                    k = NEAREST - 1
                    while k > 0 and best[k - 1] > squares[p]:
                        best[k], found[k] = best[k - 1], found[k - 1]
                        k -= 1
                    best[k], found[k] = squares[p], p
                    worst = best[NEAREST - 1]


def nearest_neighbours(queries, points, out):
    _nearest_neighbours(queries, *points.T.copy(), out)


@parallel
def fluid_density(particles, starts, ends, densities):
    # A cell gathers its neighbours once, for all of its particles. Three cells along x are one run.
    side = len(starts)
    for cz in prange(side):
        near = np.empty((4, len(particles)), np.float32)
        xs, ys, zs, masses = near[0], near[1], near[2], near[3]
        for cy in range(side):
            for cx in range(side):
                count = 0
                for nz in range(max(int32(cz) - 1, 0), min(int32(cz) + 2, side)):
                    for ny in range(max(cy - 1, 0), min(cy + 2, side)):
                        run = particles[starts[nz, ny, max(cx - 1, 0)] : ends[nz, ny, min(cx + 1, side - 1)]]
                        for j in range(len(run)):
                            at = uint64(count + j)
                            xs[at], ys[at], zs[at], masses[at] = run[j, 0], run[j, 1], run[j, 2], run[j, 3]
                        count += len(run)
                for i in range(starts[cz, cy, cx], ends[cz, cy, cx]):
                    x, y, z, density = particles[i, 0], particles[i, 1], particles[i, 2], float32(0)
                    for j in range(count):
                        dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
                        gap = max(float32(1) - (dx * dx + dy * dy + dz * dz), float32(0))
                        density += masses[j] * gap * gap * gap
                    densities[i] = float32(POLY6) * density


@parallel
def tiled_filter(image, taps, out):
    height, width = image.shape
    for y in prange(height):
        into = out[y]
        for x in range(width):
            into[x] = 0
        for i in range(TAPS):
            row, t = image[min(max(int32(y) + i - RADIUS, 0), height - 1)], taps[i]
            weights, inner = (t[0], t[1], t[2], t[3], t[4], t[5], t[6]), into[RADIUS:]
            for x in range(width - 2 * RADIUS):
                total = inner[x]
                for j in range(TAPS):
                    total += row[uint64(x + j)] * weights[j]
                inner[x] = total
            for x in range(RADIUS):
                for j in range(TAPS):
                    into[x] += row[max(x + j - RADIUS, 0)] * t[j]
                    into[width - 1 - x] += row[min(width - 1 - x + j - RADIUS, width - 1)] * t[j]


@parallel
def affine_warp(image, matrix, out):
    height, width, _ = image.shape
    flat, one, border = image.reshape(-1), float32(1), float32(BORDER)
    for y in prange(out.shape[1]):
        u0, du = matrix[0, 1] * float32(y) + matrix[0, 2], matrix[0, 0]
        v0, dv = matrix[1, 1] * float32(y) + matrix[1, 2], matrix[1, 0]
        for x in range(out.shape[2]):
            u, v = u0 + du * float32(x), v0 + dv * float32(x)
            left, top = int32(np.floor(u)), int32(np.floor(v))
            across, down = u - np.floor(u), v - np.floor(v)
            if 0 <= left < width - 1 and 0 <= top < height - 1:
                for c in range(3):
                    at = 3 * (top * width + left) + c
                    a, b = float32(flat[uint64(at)]), float32(flat[uint64(at + 3)])
                    d, e = float32(flat[uint64(at + 3 * width)]), float32(flat[uint64(at + 3 * width + 3)])
                    upper, lower = a + across * (b - a), d + across * (e - d)
                    out[c, y, x] = (upper + down * (lower - upper)) * float32(1 / 255)
            elif left < -1 or left >= width or top < -1 or top >= height:
                for c in range(3):
                    out[c, y, x] = float32(BORDER / 255)
            else:
                for c in range(3):
                    total = float32(0)
                    for i in range(2):
                        for j in range(2):
                            inside = 0 <= top + i < height and 0 <= left + j < width
                            texel = float32(image[top + i, left + j, c]) if inside else border
                            total += texel * (down if i else one - down) * (across if j else one - across)
                    out[c, y, x] = total * float32(1 / 255)
