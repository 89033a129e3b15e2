"""What the translation assumes when it is only for checking gives no false error, and hides no true one."""

import pytest

import lanewise as lw
from lanewise.cli.main import main

HEAD = """struct Flags { unsigned a : 4, b : 4; };
__global__ void k(float* x, float** rows, int n) {
const unsigned t = threadIdx.x;
"""
CARVED = "extern __shared__ char b[]; ((float*)b)[t] = 1; b[{} + t] = 2;"
PARTLY_WRITTEN = "__shared__ float4 s[64]; s[t].x = 1; __syncthreads(); float4 p = s[t ^ 1]; x[t] = p.{};"
CORRECT = {
    "a copy of a struct that is partly written": PARTLY_WRITTEN.format("x"),
    "the first write of a bit field": "__shared__ Flags s[64]; s[t].a = 1; x[t] = s[t].a;",
    "a hash that wraps": "if (t * 65599u * 65599u > 0xfffffff0u) x[0] = t;",
    "a test that wraps": "__shared__ float s[62]; if (t - 1 < 62) s[t - 1] = 1;",
    "bytes after floats": CARVED.format(256),
    "pointers from memory": "rows[0][t] = 1; rows[t][64] = 2;",
}
FAULTY = {
    "a member that is not written": (PARTLY_WRITTEN.format("y"), "uninitialized-read"),
    "neighbouring bit fields": ("__shared__ Flags s; if (t == 0) s.a = 1; if (t == 1) s.b = 1;", "data-race"),
    "bytes among floats": (CARVED.format(64), "data-race"),
    "an unsigned index below zero": ("__shared__ float s[64]; s[t - 1] = 1;", "out-of-bounds"),
}


def check(body):
    return lw.check(lw.load_cuda(source=f"{HEAD}{body}\n}}").k, block=64, grid=1, shared_bytes=320)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_is_left_alone(name):
    assert not check(CORRECT[name]).warnings


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found(name):
    body, code = FAULTY[name]
    with pytest.raises(lw.CompileError) as caught:
        check(body)
    assert caught.value.code == code


@pytest.mark.parametrize("captures", ["=", "n, x"])
def test_a_lambda_from_the_host_is_followed(captures, tmp_path, capsys):
    source = f"""template <class F> __global__ void each(F f) {{ f(threadIdx.x); }}
    void run(int* x, int n) {{ each<<<1, 64>>>([{captures}] __device__ (int t) {{ x[t / 2] = t + 0 * n; }}); }}"""
    (tmp_path / "each.cu").write_text(source)
    assert main(["check", str(tmp_path / "each.cu")]) == 1
    assert "both write f.x[0]" in "".join(capsys.readouterr())
