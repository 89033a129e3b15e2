"""The held-out workloads as one writes them for a CPU.

Indices that come from data are made unsigned, which spares Numba its test for negative ones.
"""

import math

import numba
import numpy as np
from numba import float32, int32, prange, uint32, uint64

from benchmarks.workloads.held_out import inference, training
from benchmarks.workloads.held_out.grids import ACROSS, DOWN, OMEGA, OPPOSITE, WEIGHTS
from benchmarks.workloads.held_out.inference import ENTRIES, PRIMES, TILE
from benchmarks.workloads.held_out.irregular import STACK
from benchmarks.workloads.held_out.training import SHIFT, TEMPERATURE, WINDOW
from benchmarks.workloads.numba_tools import from_half, parallel, serial, to_half

PARTS = 16


@parallel
def adaptive_layernorm(x, scale, shift, out):
    batch, length, channels = x.shape
    for t in prange(length):
        for b in range(batch):
            row, into, total, squares = x[b, t], out[b, t], float32(0), float32(0)
            for c in range(channels):
                total += row[c]
            mean = total / float32(channels)
            for c in range(channels):
                squares += (row[c] - mean) * (row[c] - mean)
            rstd = float32(1 / math.sqrt(squares / channels + training.EPSILON))
            for c in range(channels):
                into[c] = (row[c] - mean) * rstd * (float32(1) + scale[b, c]) + shift[b, c]


@parallel
def batchnorm_backward(dout, x, weight, mean, rstd, dx, dweight, dbias):
    batch, channels, pixels = x.shape
    for c in prange(channels):
        centre, scale, total, dot = mean[c], rstd[c], float32(0), float32(0)
        for b in range(batch):
            for s in range(pixels):
                total += dout[b, c, s]
                dot += dout[b, c, s] * (x[b, c, s] - centre)
        count = float32(batch * pixels)
        average, projection, factor = total / count, dot * scale * scale / count, scale * weight[c]
        for b in range(batch):
            for s in range(pixels):
                dx[b, c, s] = (dout[b, c, s] - (x[b, c, s] - centre) * projection - average) * factor
        dweight[c], dbias[c] = dot * scale, total


@serial
def _copy(source, into):
    for i in range(len(source)):
        into[i] = source[i]


@parallel
def shifted_windows(x, out):
    # A row of a window is one run, or two where it wraps.
    batch, height, width, channels = x.shape
    across, run = width // WINDOW, WINDOW * channels
    for b in prange(batch):
        for y in range(height):
            row, first = x[b, (y + SHIFT) % height].reshape(-1), (int32(b) * height + y) // WINDOW * across
            for w in range(across):
                into, start = out[first + w, y % WINDOW].reshape(-1), w * run + SHIFT * channels
                source = row[start : start + run]
                _copy(source, into)
                _copy(row[: run - len(source)], into[len(source) :])


@parallel
def distillation_loss(student, teacher, losses):
    for r in prange(len(losses)):
        ours, theirs, cooling = student[r], teacher[r], float32(1 / TEMPERATURE)
        our_max, their_max, our_sum, their_sum, dot = ours[0], theirs[0], float32(0), float32(0), float32(0)
        for j in range(len(ours)):
            our_max, their_max = max(our_max, ours[j]), max(their_max, theirs[j])
        for j in range(len(ours)):
            logit, p = (ours[j] - our_max) * cooling, math.exp((theirs[j] - their_max) * cooling)
            our_sum += math.exp(logit)
            their_sum += p
            dot += p * logit
        losses[r] = math.log(our_sum) - dot / their_sum


@serial
def _four_rows(a0, a1, a2, a3, b):
    """Four rows times a matrix, whose rows are taken four at a time. Their number is a multiple of that."""
    sums = np.zeros((4, b.shape[1]), np.float32)
    s0, s1, s2, s3 = sums[0], sums[1], sums[2], sums[3]
    for k in range(0, len(b), 4):
        p0, p1, p2, p3 = a0[k], a0[k + 1], a0[k + 2], a0[k + 3]
        q0, q1, q2, q3 = a1[k], a1[k + 1], a1[k + 2], a1[k + 3]
        r0, r1, r2, r3 = a2[k], a2[k + 1], a2[k + 2], a2[k + 3]
        t0, t1, t2, t3 = a3[k], a3[k + 1], a3[k + 2], a3[k + 3]
        b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
        for j in range(b.shape[1]):
            w, x, y, z = b0[j], b1[j], b2[j], b3[j]
            s0[j] += p0 * w + p1 * x + p2 * y + p3 * z
            s1[j] += q0 * w + q1 * x + q2 * y + q3 * z
            s2[j] += r0 * w + r1 * x + r2 * y + r3 * z
            s3[j] += t0 * w + t1 * x + t2 * y + t3 * z
    return sums


@parallel
def attention_backward(q, k, v, dout, log_sums, deltas, dq):
    # Three products for each four queries. The length is a multiple of four.
    heads, length, width = q.shape
    for h in prange(heads):
        keys, values, scale = k[h].T.copy(), v[h].T.copy(), float32(width**-0.5)
        for i in range(0, length, 4):
            s = _four_rows(q[h, i], q[h, i + 1], q[h, i + 2], q[h, i + 3], keys)
            dp = _four_rows(dout[h, i], dout[h, i + 1], dout[h, i + 2], dout[h, i + 3], values)
            for r in range(4):
                log_sum, delta = log_sums[h, i + r], deltas[h, i + r]
                for j in range(length):
                    s[r, j] = math.exp(s[r, j] * scale - log_sum) * (dp[r, j] - delta) * scale
            _copy(_four_rows(s[0], s[1], s[2], s[3], k[h]).reshape(-1), dq[h, i : i + 4].reshape(-1))


@parallel
def hash_grid_embedding(points, resolutions, table, out):
    # A level at a time, so that its table stays in the cache.
    for level in prange(len(table)):
        entries, resolution, one, half = table[level].reshape(-1), resolutions[level], float32(1), float32(0.5)
        for i in range(len(points)):
            x, y, z = (
                points[i, 0] * resolution + half,
                points[i, 1] * resolution + half,
                points[i, 2] * resolution + half,
            )
            cx, cy, cz = int32(x), int32(y), int32(z)
            fx, fy, fz, first, second = x - float32(cx), y - float32(cy), z - float32(cz), float32(0), float32(0)
            for k in range(2):
                for j in range(2):
                    hashed = (cy + j) * PRIMES[1] ^ (cz + k) * PRIMES[2]
                    weight = (fy if j else one - fy) * (fz if k else one - fz)
                    left, right = 2 * ((hashed ^ cx) & ENTRIES - 1), 2 * ((hashed ^ cx + 1) & ENTRIES - 1)
                    first += weight * (entries[left] + fx * (entries[right] - entries[left]))
                    second += weight * (entries[left + 1] + fx * (entries[right + 1] - entries[left + 1]))
            out[level, 0, i], out[level, 1, i] = first, second


@parallel
def _normalised_rotary(x, weight, positions, cos_sin, out):
    half = x.shape[2] // 2
    for t in prange(len(x)):
        cos, sin, upper_weight = cos_sin[positions[t], :half], cos_sin[positions[t], half:], weight[half:]
        for h in range(x.shape[1]):
            head, upper, low, high, squares = x[t, h], x[t, h, half:], out[t, h, :half], out[t, h, half:], float32(0)
            for d in range(len(head)):
                squares += from_half(head[d]) * from_half(head[d])
            scale = float32(1) / math.sqrt(squares / float32(len(head)) + float32(inference.EPSILON))
            for d in range(half):
                a, b = from_half(head[d]) * scale * weight[d], from_half(upper[d]) * scale * upper_weight[d]
                low[d], high[d] = to_half(a * cos[d] - b * sin[d]), to_half(b * cos[d] + a * sin[d])


def normalised_rotary(x, weight, positions, cos_sin, out):
    _normalised_rotary(x.view(np.uint16), np.float32(weight), positions, cos_sin, out.view(np.uint16))


@parallel
def _codebook_matvec(packed, scales, pairs, x, out):
    for part in prange(PARTS):
        decoded = np.empty(packed.shape[1], np.uint64)
        weights = decoded.view(np.float32)
        for r in range(part * len(out) // PARTS, (part + 1) * len(out) // PARTS):
            row, total = packed[r], float32(0)
            for j in range(len(row)):
                decoded[j] = pairs[row[j]]
            for g in range(scales.shape[1]):
                dot = float32(0)
                for j in range(64):
                    dot += weights[uint64(64 * g + j)] * x[uint64(64 * g + j)]
                total += dot * scales[r, g]
            out[r] = total


def codebook_matvec(packed, scales, code, x, out):
    # One look-up gives both weights of a byte.
    _codebook_matvec(packed, scales, np.stack([code.repeat(16), np.tile(code, 16)], 1).view(np.uint64).ravel(), x, out)


@parallel
def expert_gemm(x, weights, tokens, experts, gates, out):
    for four in prange(tokens.size // 4):
        own = tokens.reshape(-1, 4)[four]
        if own[0] >= 0:
            # Padding multiplies the last token, and its sums are dropped.
            sums = _four_rows(x[own[0]], x[own[1]], x[own[2]], x[own[3]], weights[experts[int32(four) // (TILE // 4)]])
            for i in range(4):
                if own[i] >= 0:
                    into, gate = out[own[i]], gates[own[i]]
                    for j in range(len(into)):
                        into[j] = gate * sums[i, j]


@parallel
def sampled_product(rows, columns, a, b, out):
    for e in prange(len(out)):
        row, column, total = uint32(rows[e]), uint32(columns[e]), float32(0)
        for f in range(a.shape[1]):
            total += a[row, f] * b[column, f]
        out[e] = total


@parallel
def _widest_path_step(offsets, targets, capacities, frontier, widths, wider, offers):
    parts = len(offers)
    for part in prange(parts):
        best = offers[part]
        for v in frontier[part * len(frontier) // parts : (part + 1) * len(frontier) // parts]:
            width = widths[v]
            for e in range(uint64(offsets[v]), uint64(offsets[v + 1])):
                u = uint32(targets[e])
                best[u] = max(best[u], min(width, capacities[e]))
    for chunk in prange(PARTS):
        begin, end = uint64(chunk * len(wider) // PARTS), uint64((chunk + 1) * len(wider) // PARTS)
        for part in range(parts):
            for w in range(begin, end):
                wider[w] = max(wider[w], int32(offers[part, w] * (offers[part, w] > widths[w])))


def widest_path_step(offsets, targets, capacities, frontier, widths, wider):
    # Each thread keeps its own best offers, so it needs no atomics.
    offers = np.zeros((numba.get_num_threads(), len(wider)), np.int32)
    _widest_path_step(offsets, targets, capacities, frontier, widths, wider, offers)


@parallel
def colliding_boxes(children, boxes, counts):
    inner = len(children)
    for part in prange(PARTS):
        stack = np.empty(STACK, np.uint32)
        for i in range(part * len(counts) // PARTS, (part + 1) * len(counts) // PARTS):
            x0, y0, z0, x1, y1, z1 = boxes[inner + i]
            stack[0], depth, count = 0, 1, -1
            while depth > 0:
                depth -= 1
                node = stack[uint64(depth)]
                for side in range(2):
                    # No branch depends on a box, since a processor could not predict it.
                    c = uint32(children[node, side])
                    hit = (x0 <= boxes[c, 3]) & (y0 <= boxes[c, 4]) & (z0 <= boxes[c, 5])
                    hit &= (boxes[c, 0] <= x1) & (boxes[c, 1] <= y1) & (boxes[c, 2] <= z1)
                    stack[uint64(depth)] = c
                    depth += hit & (c < inner)
                    count += hit & (c >= inner)
            counts[i] = count


@parallel
def _cloud_in_cell(xs, ys, zs, charges, meshes):
    parts, one = len(meshes), float32(1)
    for part in prange(parts):
        mesh = meshes[part]
        for p in range(uint64(part * len(xs) // parts), uint64((part + 1) * len(xs) // parts)):
            ix, iy, iz = uint32(xs[p]), uint32(ys[p]), uint32(zs[p])
            fx, fy, fz = xs[p] - float32(ix), ys[p] - float32(iy), zs[p] - float32(iz)
            for k in range(2):
                for j in range(2):
                    share = charges[p] * (fy if j else one - fy) * (fz if k else one - fz)
                    mesh[iz + k, iy + j, ix] += share * (one - fx)
                    mesh[iz + k, iy + j, ix + 1] += share * fx


def cloud_in_cell(xs, ys, zs, charges, mesh):
    # Each thread has its own mesh, with a further layer on each axis that is folded back at the end.
    meshes = np.zeros((numba.get_num_threads(), *(side + 1 for side in mesh.shape)), np.float32)
    _cloud_in_cell(xs, ys, zs, charges, meshes)
    total = meshes.sum(0)
    total[0] += total[-1]
    total[:, 0] += total[:, -1]
    total[:, :, 0] += total[:, :, -1]
    mesh += total[:-1, :-1, :-1]


@serial
def _to_byte(sixteenths):
    # The sums fit in 16 bits, and saying so doubles the lanes of a vector.
    return min(max(np.int16(np.int16(sixteenths + 8) >> 4), np.int16(0)), np.int16(255))


@parallel
def _demosaic(padded, out):
    height, width, _ = out.shape
    for y in prange(height):
        top, above, row, below, bottom = padded[y], padded[y + 1], padded[y + 2], padded[y + 3], padded[y + 4]
        into, odd = out[y].reshape(-1), int32(y) & 1
        for x in range(width):
            centre = int32(row[x + 2])
            corners = int32(above[x + 1]) + int32(above[x + 3]) + int32(below[x + 1]) + int32(below[x + 3])
            near_x, near_y = int32(row[x + 1]) + int32(row[x + 3]), int32(above[x + 2]) + int32(below[x + 2])
            far_x, far_y = int32(row[x]) + int32(row[x + 4]), int32(top[x + 2]) + int32(bottom[x + 2])
            cross = _to_byte(8 * centre + 4 * (near_x + near_y) - 2 * (far_x + far_y))
            diagonal = _to_byte(12 * centre + 4 * corners - 3 * (far_x + far_y))
            level = _to_byte(10 * centre + 8 * near_x - 2 * (corners + far_x) + far_y)
            upright = _to_byte(10 * centre + 8 * near_y - 2 * (corners + far_y) + far_x)
            own, is_green = np.int16(centre), (x & 1) != odd
            first, last = level if is_green else own, upright if is_green else diagonal
            into[3 * x] = last if odd else first
            into[3 * x + 1] = own if is_green else cross
            into[3 * x + 2] = first if odd else last


def demosaic(raw, out):
    _demosaic(np.pad(raw, 2, "reflect"), out)


@parallel
def lattice_boltzmann(f, solid, out):
    # A row is pulled into the cache, and each later loop over it writes few arrays, so that it becomes vectors.
    height, width = solid.shape
    for part in prange(PARTS):
        p, moments = np.empty((9, width), np.float32), np.empty((3, width), np.float32)
        densities, us, vs = moments[0], moments[1], moments[2]
        for y in range(part * height // PARTS, (part + 1) * height // PARTS):
            for k in range(9):
                row, turn = f[k, (y - DOWN[k]) % height], ACROSS[k] % width
                _copy(row[: width - turn], p[k, turn:])
                _copy(row[width - turn :], p[k])
            for x in range(width):
                east, west = p[1, x] + p[5, x] + p[8, x], p[3, x] + p[6, x] + p[7, x]
                north, south = p[2, x] + p[5, x] + p[6, x], p[4, x] + p[7, x] + p[8, x]
                density = p[0, x] + p[2, x] + p[4, x] + east + west
                densities[x], us[x], vs[x] = density, (east - west) / density, (north - south) / density
            for k in range(9):
                own, back, into, walls = p[k], p[OPPOSITE[k]], out[k, y], solid[y]
                across, down, weight = float32(3 * ACROSS[k]), float32(3 * DOWN[k]), float32(OMEGA * WEIGHTS[k])
                for x in range(width):
                    u, v, returned = us[x], vs[x], back[x]
                    along = across * u + down * v
                    shape = float32(1) + along + float32(0.5) * along * along - float32(1.5) * (u * u + v * v)
                    relaxed = float32(1 - OMEGA) * own[x] + weight * densities[x] * shape
                    into[x] = returned if walls[x] else relaxed
