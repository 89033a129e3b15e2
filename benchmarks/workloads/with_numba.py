"""The workloads as one writes them for a CPU: threads take rows, and inner loops are contiguous and free of atomics.

Indices that come from data are made unsigned, which spares Numba its test for negative ones.
"""

import math

import numpy as np
from numba import float32, int32, prange, uint32, uint64

from benchmarks.workloads import serving
from benchmarks.workloads.graphs import DAMPING, NEAREST
from benchmarks.workloads.images import BORDER, RADIUS, TAPS
from benchmarks.workloads.layers import EPSILON, GELU_SCALE
from benchmarks.workloads.numba_tools import from_half, halves_as_bits, parallel, to_half
from benchmarks.workloads.particles import CUTOFF_SQUARED, POLY6, SOFTENING
from benchmarks.workloads.serving import GROUP, PACK, WINDOW
from benchmarks.workloads.tokens import PAGE

PARTS = 16


@parallel
def layernorm_forward(x, weight, bias, out, rstd):
    rows, channels = x.shape
    for r in prange(rows):
        total, squares = float32(0), float32(0)
        for j in range(channels):
            total += x[r, j]
        mean = total / float32(channels)
        for j in range(channels):
            squares += (x[r, j] - mean) * (x[r, j] - mean)
        rstd[r] = scale = float32(1 / math.sqrt(squares / channels + EPSILON))
        for j in range(channels):
            out[r, j] = (x[r, j] - mean) * scale * weight[j] + bias[j]


@parallel
def _layernorm_backward(dout, x, weight, mean, rstd, dx, dweights, dbiases):
    rows, channels = x.shape
    for part in prange(PARTS):
        dweight, dbias = dweights[part], dbiases[part]
        for r in range(part * rows // PARTS, (part + 1) * rows // PARTS):
            upstream, row, into, centre, scale = dout[r], x[r], dx[r], mean[r], rstd[r]
            plain, weighted = float32(0), float32(0)
            for j in range(channels):
                plain += weight[j] * upstream[j]
                weighted += weight[j] * upstream[j] * (row[j] - centre) * scale
            plain, weighted = plain / float32(channels), weighted / float32(channels)
            for j in range(channels):
                into[j] = (weight[j] * upstream[j] - plain - (row[j] - centre) * scale * weighted) * scale
            for j in range(channels):
                dbias[j] += upstream[j]
                dweight[j] += (row[j] - centre) * scale * upstream[j]


def layernorm_backward(dout, x, weight, mean, rstd, dx, dweight, dbias):
    dweights, dbiases = np.zeros((2, PARTS, len(weight)), np.float32)
    _layernorm_backward(dout, x, weight, mean, rstd, dx, dweights, dbiases)
    dweight += dweights.sum(0)
    dbias += dbiases.sum(0)


@parallel
def cross_entropy(logits, targets, losses):
    for r in prange(len(logits)):
        row, largest, total = logits[r], logits[r, 0], float32(0)
        for j in range(len(row)):
            largest = max(largest, row[j])
        for j in range(len(row)):
            total += math.exp(row[j] - largest)
        losses[r] = math.log(total) + largest - row[targets[r]]


@parallel
def gelu_four_floats(x, out):
    source, into = x.reshape(-1), out.reshape(-1)
    for i in prange(len(source)):
        # The same function through `exp`, which the C library computes several times faster than `tanh`.
        v = source[i]
        into[i] = v / (float32(1) + math.exp(float32(-2 * GELU_SCALE) * (v + float32(0.044715) * v * v * v)))


@halves_as_bits
@parallel
def residual_eight_halves(a, b, out):
    for i in prange(len(a)):
        out[i] = to_half(from_half(a[i]) + from_half(b[i]))


@parallel
def embedding_forward(tokens, wte, wpe, out):
    for t in prange(tokens.shape[1]):
        for b in range(len(tokens)):
            word, position, into = wte[tokens[b, t]], wpe[t], out[b, t]
            for c in range(len(into)):
                into[c] = word[c] + position[c]


@parallel
def embedding_backward(tokens, dout, dwte, dwpe):
    # Each row of either gradient belongs to one part.
    for part in prange(PARTS):
        for b in range(len(tokens)):
            for t in range(tokens.shape[1]):
                token = tokens[b, t]
                if token % PARTS == part:
                    for c in range(dout.shape[2]):
                        dwte[uint32(token), c] += dout[b, t, c]
    for t in prange(tokens.shape[1]):
        for b in range(len(tokens)):
            for c in range(dout.shape[2]):
                dwpe[t, c] += dout[b, t, c]


@parallel
def rotary(positions, x, cos_sin, out):
    half = x.shape[2] // 2
    for t in prange(len(x)):
        cos, sin = cos_sin[positions[t], :half], cos_sin[positions[t], half:]
        for h in range(x.shape[1]):
            a, b, low, high = x[t, h, :half], x[t, h, half:], out[t, h, :half], out[t, h, half:]
            for d in range(half):
                low[d] = a[d] * cos[d] - b[d] * sin[d]
            for d in range(half):
                high[d] = b[d] * cos[d] + a[d] * sin[d]


@parallel
def permute_qkv(qkv, q, k, v):
    batch, heads, length, width = q.shape
    for t in prange(length):
        for b in range(batch):
            for h in range(heads):
                for d in range(width):
                    q[b, h, t, d] = qkv[b, t, 0, h, d]
                for d in range(width):
                    k[b, h, t, d] = qkv[b, t, 1, h, d]
                for d in range(width):
                    v[b, h, t, d] = qkv[b, t, 2, h, d]


@parallel
def causal_attention(q, k, v, out):
    heads, length, width = q.shape
    for h in prange(heads):
        scores = np.empty(length, np.float32)
        for i in range(length):
            largest, total, into = float32(-1e30), float32(0), out[h, i]
            for j in range(i + 1):
                score = float32(0)
                for d in range(width):
                    score += q[h, i, d] * k[h, j, d]
                scores[j] = score * float32(width**-0.5)
                largest = max(largest, scores[j])
            for j in range(i + 1):
                scores[j] = math.exp(scores[j] - largest)
                total += scores[j]
            for d in range(width):
                into[d] = 0
            for j in range(i + 1):
                p = scores[j] / total
                for d in range(width):
                    into[d] += p * v[h, j, d]


@parallel
def _quantised_matvec(packed, scales, even, odd, out):
    for r in prange(len(packed)):
        row, total, products = packed[r], float32(0), np.empty(packed.shape[1], np.float32)
        for j in range(len(row)):
            low, high = int32(int32(row[j] & 15) - 8), int32(int32(row[j] >> 4) - 8)
            products[j] = float32(low) * even[j] + float32(high) * odd[j]
        for g in range(scales.shape[1]):
            part = float32(0)
            for j in range(16):
                part += products[uint64(16 * g + j)]
            total += part * scales[r, g]
        out[r] = total


def quantised_matvec(packed, scales, x, out):
    _quantised_matvec(packed, scales, x[::2].copy(), x[1::2].copy(), out)


@parallel
def register_tiled_gemm(a, b, c):
    # Each pass over two rows of `c` takes four rows of `b`. The sizes are multiples of those.
    for pair in prange(len(a) // 2):
        upper, lower, p, q = c[2 * pair], c[2 * pair + 1], a[2 * pair], a[2 * pair + 1]
        for j in range(len(upper)):
            upper[j] = lower[j] = 0
        for k in range(0, len(b), 4):
            p0, p1, p2, p3, q0, q1, q2, q3 = p[k], p[k + 1], p[k + 2], p[k + 3], q[k], q[k + 1], q[k + 2], q[k + 3]
            b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
            for j in range(len(upper)):
                w, x, y, z = b0[j], b1[j], b2[j], b3[j]
                upper[j] += p0 * w + p1 * x + p2 * y + p3 * z
                lower[j] += q0 * w + q1 * x + q2 * y + q3 * z


@parallel
def pagerank_step(offsets, sources, shares, ranks):
    for v in prange(len(ranks)):
        total = float32(0)
        for e in range(uint64(offsets[v]), uint64(offsets[v + 1])):
            total += shares[uint32(sources[e])]
        ranks[v] = float32(1 - DAMPING) + float32(DAMPING) * total


@parallel
def breadth_first_step(offsets, targets, levels, level, reached):
    for v in prange(len(levels)):
        if levels[v] == level:
            for e in range(uint64(offsets[v]), uint64(offsets[v + 1])):
                u = uint32(targets[e])
                if levels[u] < 0:
                    reached[u] = 1


@parallel
def binary_search(table, keys, out):
    for i in prange(len(keys)):
        key, low, count = keys[i], 0, len(table)
        while count > 1:
            half = count >> 1
            low += half * (table[uint64(low + half - 1)] < key)
            count -= half
        out[i] = low + (table[uint64(low)] < key)


@parallel
def nearest_centre(points, centres, out):
    for i in prange(len(points)):
        least, nearest = float32(1e30), 0
        for k in range(len(centres)):
            squares = float32(0)
            for d in range(points.shape[1]):
                difference = points[i, d] - centres[k, d]
                squares += difference * difference
            if squares < least:
                least, nearest = squares, k
        out[i] = nearest


@parallel
def _tiled_gravity(x, y, z, mass, out):
    for i in prange(len(x)):
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            pull = mass[j] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def tiled_gravity(bodies, out):
    _tiled_gravity(*bodies.T.copy(), out)


@parallel
def lennard_jones(positions, neighbours, out):
    for i in prange(len(positions)):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        fx, fy, fz = float32(0), float32(0), float32(0)
        for k in range(len(neighbours)):
            j = uint32(neighbours[k, i])
            dx, dy, dz = x - positions[j, 0], y - positions[j, 1], z - positions[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            r2 = float32(squared < float32(CUTOFF_SQUARED)) / squared
            r6 = r2 * r2 * r2
            force = r2 * r6 * (float32(48) * r6 - float32(24))
            fx += dx * force
            fy += dy * force
            fz += dz * force
        out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz


@parallel
def _convolution(padded, filters, out):
    features, height, width = out.shape
    for f in prange(features):
        for y in range(height):
            for x in range(width):
                out[f, y, x] = 0
        for c in range(len(padded)):
            for i in range(3):
                left, middle, right = filters[f, c, i, 0], filters[f, c, i, 1], filters[f, c, i, 2]
                for y in range(height):
                    row, into = padded[c, y + i], out[f, y]
                    for x in range(width):
                        into[x] += left * row[x] + middle * row[x + 1] + right * row[x + 2]


def convolution(image, filters, out):
    _convolution(np.pad(image, ((0, 0), (1, 1), (1, 1))), filters, out)


@parallel
def max_pool(image, out):
    for c in prange(len(image)):
        tallest = np.empty(image.shape[2], np.float32)
        for y in range(out.shape[1]):
            above, row, below, into = image[c, max(2 * y - 1, 0)], image[c, 2 * y], image[c, 2 * y + 1], out[c, y]
            for x in range(len(row)):
                tallest[x] = max(above[x], row[x], below[x])
            into[0] = max(tallest[0], tallest[1])
            for x in range(len(into) - 1):
                into[x + 1] = max(tallest[2 * x + 1], tallest[2 * x + 2], tallest[2 * x + 3])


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
            rstd = 1 / math.sqrt(squares / (channels * pixels) - mean * mean + EPSILON)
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
            page, place = uint64(slots[t] // serving.PAGE), uint64(slots[t] % serving.PAGE)
            for h in range(keys.shape[1]):
                for d in range(key_cache.shape[2]):
                    for k in range(PACK // 4):
                        key_cache[page, h, d, place, k] = keys[t, h, uint64(PACK // 4 * d + k)]
                value, into = values[t, h], value_cache[page, h].reshape(-1)
                for d in range(len(value)):
                    into[uint64(serving.PAGE * d) + place] = value[d]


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
