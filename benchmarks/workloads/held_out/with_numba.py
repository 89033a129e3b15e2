"""The held-out workloads as one writes them for a CPU."""

import math

import numpy as np
from numba import float32, int32, prange, uint32, uint64

from benchmarks.workloads.held_out.dense import PAGE
from benchmarks.workloads.numba_tools import from_half, halves_as_bits, parallel, to_half


@parallel
def rmsnorm_backward(dout, x, weight, rstd, dx):
    for r in prange(len(x)):
        scale, dot = rstd[r], float32(0)
        for j in range(len(weight)):
            dot += dout[r, j] * weight[j] * x[r, j]
        correction = dot * scale * scale / float32(len(weight))
        for j in range(len(weight)):
            dx[r, j] = scale * (dout[r, j] * weight[j] - x[r, j] * correction)


@halves_as_bits
@parallel
def silu_and_mul(x, out):
    for t in prange(len(x)):
        ups = x[t, out.shape[1] :]
        for j in range(out.shape[1]):
            gate = from_half(x[t, j])
            out[t, j] = to_half(gate / (float32(1) + math.exp(-gate)) * from_half(ups[j]))


@parallel
def embedding_bag(offsets, ids, table, out):
    for bag in prange(len(out)):
        into, share = out[bag], float32(1) / float32(offsets[bag + 1] - offsets[bag])
        for c in range(len(into)):
            into[c] = 0
        for e in range(offsets[bag], offsets[bag + 1]):
            row = table[ids[e]]
            for c in range(len(into)):
                into[c] += row[c] * share


@parallel
def pixel_shuffle(x, out):
    for c in prange(len(out)):
        for row in range(out.shape[1]):
            plane, into = 4 * c + 2 * (row & 1), out[c, row]
            even, odd = x[plane, row >> 1], x[plane + 1, row >> 1]
            for j in range(len(even)):
                into[uint64(2 * j)], into[uint64(2 * j + 1)] = even[j], odd[j]


@parallel
def paged_attention(q, keys, values, pages, lengths, out):
    sequences, heads, width = q.shape
    for h in prange(heads):
        scores = np.empty(pages.shape[1] * PAGE, np.float32)
        for s in range(sequences):
            query, into, largest, total = q[s, h], out[s, h], float32(-1e30), float32(0)
            for t in range(lengths[s]):
                key, score = keys[pages[s, t // PAGE], h, t % PAGE], float32(0)
                for d in range(width):
                    score += query[d] * key[d]
                scores[t] = score * float32(width**-0.5)
                largest = max(largest, scores[t])
            for t in range(lengths[s]):
                scores[t] = math.exp(scores[t] - largest)
                total += scores[t]
            for d in range(width):
                into[d] = 0
            for t in range(lengths[s]):
                value, p = values[pages[s, t // PAGE], h, t % PAGE], scores[t] / total
                for d in range(width):
                    into[d] += p * value[d]


@parallel
def int8_gemm(a, b, scales, c):
    for i in prange(len(a)):
        for j in range(len(b)):
            total = int32(0)
            for k in range(a.shape[1]):
                total = int32(total + int32(a[i, k]) * int32(b[j, k]))
            c[i, j] = float32(total) * scales[j]


@parallel
def depthwise_convolution(image, filters, out):
    channels, height, width = image.shape
    for c in prange(channels):
        padded = np.zeros((height + 4, width + 4), np.float32)
        for y in range(height):
            for x in range(width):
                padded[y + 2, x + 2] = image[c, y, x]
        for y in range(height):
            into = out[c, y]
            for x in range(width):
                into[x] = 0
            for i in range(5):
                row, taps = padded[y + i], filters[c, i]
                w0, w1, w2, w3, w4 = taps[0], taps[1], taps[2], taps[3], taps[4]
                for x in range(width):
                    into[x] += w0 * row[x] + w1 * row[x + 1] + w2 * row[x + 2] + w3 * row[x + 3] + w4 * row[x + 4]


@parallel
def sparse_matvec_by_warps(offsets, columns, values, x, out):
    for r in prange(len(out)):
        total = float32(0)
        for e in range(uint64(offsets[r]), uint64(offsets[r + 1])):
            total += values[e] * x[uint32(columns[e])]
        out[r] = total


@parallel
def hash_lookup(slots, keys, out):
    capacity = uint32(len(slots))
    for i in prange(len(keys)):
        key = keys[i]
        slot = uint32(uint32(key) % capacity)
        while slots[slot] != key and slots[slot] >= 0:
            slot = uint32(slot + 1) if slot + 1 < capacity else uint32(0)
        out[i] = int32(slot) if slots[slot] == key else int32(-1)


@parallel
def _coulomb_grid(xs, ys, zs, charges, spacing, out):
    for row in prange(len(out)):
        for column in range(out.shape[1]):
            x, y, energy = spacing * float32(column), spacing * float32(row), float32(0)
            for a in range(len(xs)):
                dx, dy = x - xs[a], y - ys[a]
                energy += charges[a] / math.sqrt(dx * dx + dy * dy + zs[a] * zs[a])
            out[row, column] = energy


def coulomb_grid(atoms, spacing, out):
    _coulomb_grid(*atoms.T.copy(), np.float32(spacing), out)
