"""The problems of attention.py in Triton."""

import math

import triton
import triton.language as tl

QUERIES, KEYS = tl.constexpr(128), tl.constexpr(64)


@triton.jit
def attention_kernel(q, k, v, out, n, scale, width: tl.constexpr, causal: tl.constexpr):
    top, across = tl.program_id(1) * QUERIES, tl.program_id(0) * n * width + tl.arange(0, width)[None, :]
    rows = top + tl.arange(0, QUERIES)[:, None]
    queries = tl.load(q + rows * width + across, rows < n, 0.0)
    acc, total = tl.zeros((QUERIES, width), tl.float32), tl.zeros((QUERIES,), tl.float32)
    peak, end = total - 1e38, n
    if causal:
        end = tl.minimum(top + QUERIES, n)
    for first in range(0, end, KEYS):
        columns = first + tl.arange(0, KEYS)
        places, inside = columns[:, None] * width + across, columns[:, None] < n
        scores = tl.dot(queries, tl.trans(tl.load(k + places, inside, 0.0))) * scale
        if causal:
            scores = tl.where(columns[None, :] <= rows, scores, float("-inf"))
        else:
            scores = tl.where(columns[None, :] < n, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        total, peak = total * shrink + tl.sum(weights, 1), higher
        acc = tl.dot(weights.to(tl.float16), tl.load(v + places, inside, 0.0), acc * shrink[:, None])
    tl.store(out + rows * width + across, (acc / total[:, None]).to(tl.float16), rows < n)


def attention(q, k, v, causal):
    (heads, n, width), out = q.shape, q.clone()
    grid, scale = (heads, triton.cdiv(n, QUERIES.value)), math.log2(math.e) / math.sqrt(width)

    def run():
        attention_kernel[grid](q, k, v, out, n, scale, width=width, causal=causal, num_warps=8, num_stages=3)
        return out

    return run
