import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

n = lw.size("n")


@pytest.mark.parametrize("fast_math", [False, True])
def test_a_division_by_a_root(target, fast_math):
    @lw.kernel(threads=n, fast_math=fast_math)
    def pull(x: Array[f32, n], out: Out[f32, n]):
        i = lw.global_idx.x
        if i < n:
            out[i] = 3.0 / lw.sqrt(x[i])

    x = np.float32([0, -0.0, np.inf, -1, np.nan, 1e-30, 2, 7, 1e30])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(pull(x), 3 / np.sqrt(x), 4e-7)
    names = {op.op for op in walk(lowered_ir(pull, "cpu").body) if isinstance(op, nodes.Prim)}
    assert names & {"rsqrt", "sqrt", "div"} == ({"rsqrt"} if fast_math else {"sqrt", "div"})
