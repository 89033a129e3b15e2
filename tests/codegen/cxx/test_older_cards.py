"""sm_75 lacks the reduction and bf16 instructions, so its source takes other paths."""

from unittest import mock

import numpy as np
import pytest
from support.cuda.target import cuda_target
from support.expect import floats, ints, same

import lanewise as lw
from lanewise import Array, Out, bf16, f32, i32
from lanewise.devices.cuda.device import CudaDevice


def test_reductions_and_bf16_on_sm_75():
    @lw.kernel(block=32, grid=1)
    def turing(x: Array[i32, 32], real: Array[f32, 32], out: Out[i32, 7, 32], rounded: Out[bf16, 32]) -> None:
        t, warp = lw.thread_idx.x, lw.warp()
        v, rounded[t] = x[t], bf16(real[t])
        out[6, t] = warp.reduce_sum(v)
        with warp.diverged(t % 3 == 0) as (some, _):
            if some:
                out[0, t], out[1, t], out[2, t] = some.reduce_sum(v), some.reduce_min(v), some.reduce_max(v)
                out[3, t], out[4, t], out[5, t] = some.reduce_and(v), some.reduce_or(v), some.reduce_xor(v)

    x, real = ints(32), floats(32)
    real[:6] = np.nan, np.inf, 1 + 2**-8, 1 + 3 * 2**-8, np.finfo(np.float32).max, 1e-40
    with cuda_target() as driver, lw.target("cuda"):
        if driver is None:
            pytest.skip("a real card cannot pass for an older one")
        with mock.patch.object(CudaDevice(0).queue.context, "arch", 75), mock.patch.object(driver, "arch", 75):
            out, rounded = turing(x, real)
    operators = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    same(out[:6, ::3], [[operator.reduce(x[::3])] * 11 for operator in operators])
    same(out[6], np.full(32, x.sum()))
    same(rounded.astype(np.float32), real.astype(bf16.dtype).astype(np.float32))
