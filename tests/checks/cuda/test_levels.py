"""What is an error, a warning or nothing in a C++ kernel. `// here` marks a line that the finding must point at."""

import pytest

import lanewise as lw

I = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t; __shared__ float s[64];"  # noqa: E741
SUM = "float v = x[i]; for (int o = 16; o > 0; o >>= 1) v += __shfl_{}_sync(~0u, v, o);"
SORT = """__shared__ float k[128]; k[t] = k[t + 64] = x[i];
    for (unsigned size = 2; size < n; size <<= 1) for (unsigned stride = {start}; stride > 0; stride >>= 1) {{ {sync}
        unsigned p = 2 * t - (t & (stride - 1));
        float a = k[p], b = k[p + stride]; k[p] = min(a, b); k[p + stride] = max(a, b); }} // here"""
PARTS = """extern __shared__ float4 parts[]; float4 *a = parts, *b = parts + n / 4; float v = 0;
    for (int j = t; j * 4 < n; j += 64) a[j].x = x[j];
    __syncthreads();
    for (int j = t; j * 4 < n; j += 64) b[j].x = t; {sync}
    for (int j = t; j * 4 < n; j += 64) v += a[j].x + b[j ^ 1].x; // here
    x[n + i] = v;"""

FAULTS = {
    "a missing barrier": ("error data-race", "s[t] = x[i];\n x[i] = s[63 - t]; // here"),
    "one value stored by all, after a load": (
        "error data-race",
        "s[0] = 0; __syncthreads(); x[i] = s[0];\n s[0] = 1; // here",
    ),
    "lockstep": (
        "error warp-lockstep",
        "volatile float* v = s; v[t] = 1; __syncthreads();\n if (t < 16) v[t] += v[t + 1]; // here",
    ),
    "past a shared array": ("error out-of-bounds", "s[t + 1] = 0; // here"),
    "past a local array": ("error out-of-bounds", "float a[8] = {};\n x[i] = a[t % 9]; // here"),
    "unwritten": ("error uninitialized-read", "if (t < 32) s[t] = 0; __syncthreads();\n x[i] = s[t]; // here"),
    "a barrier in a branch": ("error divergent-barrier", "if (t < 32) __syncthreads(); // here\n x[i] = 0;"),
    "a barrier in an uneven loop": (
        "error divergent-barrier",
        "for (int j = t; j < 100; j += 64) __syncthreads(); // here\n x[i] = 0;",
    ),
    "a shuffle in a branch": (
        "error divergent-collective",
        "float v = 0;\n if (t < 16) v = __shfl_sync(~0u, x[i], 0); // here\n x[i] = v;",
    ),
    "a caller outside its mask": ("error inactive-lane", "x[i] = __shfl_sync(0xffff, x[i], 0); // here"),
    "a source outside the mask": (
        "error inactive-lane",
        "if (t < 16) x[i] = __shfl_down_sync(0xffff, x[i], 8); // here",
    ),
    "a barrier under an argument": ("warning divergent-barrier", "if (i < n) __syncthreads(); // here\n x[i] = 0;"),
    "a race under an argument": ("warning possible-race", "if (i < n) { s[t] = x[i];\n x[i] = s[t ^ 1]; } // here"),
    "a race between blocks": ("warning possible-race", "if (t == 0) x[0] += i; // here"),
    "a race whatever the stride": ("warning possible-race", "if (i < n) x[blockIdx.x * n] += t; // here"),
    "a sort with no barrier": ("warning possible-race", SORT.format(start="size / 2", sync="")),
    "a sort of an argument with no barrier": ("warning possible-race", SORT.format(start="n", sync="")),
    "a barrier in a loop that others leave for more": (
        "warning divergent-barrier",
        "for (int j = t; j < n; j += 64) __syncthreads(); // here\n x[i] = 0;",
    ),
    "counts that a block shares": ("warning possible-race", "x[blockIdx.x * 8 + lengths[i]] += 1; // here"),
    "parts of shared memory with no barrier": ("warning possible-race", PARTS.format(sync="")),
    "a returned lane's value": (
        "warning divergent-collective",
        "if (i >= n) return;\n" + SUM.format("down") + " // here\n x[i] = v;",
    ),
    "a sum that only one lane has": (
        "warning divergent-collective",
        SUM.format("down") + "\n if (v > 0) __syncwarp(); // here\n x[i] = v;",
    ),
}

CORRECT = {
    "a warp's sum that passes through a local array": "float a[2] = {}; a[n & 1] = x[i];"
    "for (int j = 0; j < 2; j++) { float v = a[j]; for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(~0u, v, o);"
    "a[j] = v; s[2 * (t / 32) + j] = a[j]; }",
    "a tree of any height": "s[t] = x[i]; for (int k = 2; k <= n; k *= 2) { __syncthreads();"
    "if ((t + 1) % k == 0) s[t] += s[t - k / 2]; }",
    "parts of shared memory": PARTS.format(sync="__syncwarp();").replace("j ^ 1", "j"),
    "a bitonic sort": SORT.format(start="size / 2", sync="__syncthreads();"),
    "a bitonic merge from an argument": SORT.format(start="n", sync="__syncthreads();"),
    "a scan's sweep": "s[t] = x[i]; int offset = 1; for (int d = n; d > 0; d >>= 1) { __syncthreads();"
    "if (t < d) s[offset * (2 * t + 2) - 1] += s[offset * (2 * t + 1) - 1]; offset *= 2; }",
    "a barrier in the loop that a kernel ends with": "for (int j = i; j < n; j += blockDim.x * gridDim.x) {"
    "s[t] = x[j]; __syncthreads(); x[j] = s[t]; }",
    "counts of a thread's own": "x[i * 8 + lengths[i]] += 1;",
    "a row whose length is in memory": "for (int j = 0; j < lengths[i]; j++) x[i * 9 + j] = j + i;",
    "a barrier under an asm of an argument": 'int r; asm("bfind.s32 %0, %1;" : "=r"(r) : "r"(n));'
    "if (r > 2) __syncthreads(); x[i] = 0;",
    "one value stored by all": "s[0] = n; x[i] = s[0];",
    "a scan whose last lanes hold anything": "if (t < 2) s[t] = x[i]; __syncthreads(); float v = s[t];"
    "for (int o = 1; o < 32; o *= 2) { float u = __shfl_up_sync(~0u, v, o); if (t % 32 >= o) v += u; }"
    "if (t < 2) x[i] = v;",
    "either half of a ballot": "bool p = x[i] > 0; unsigned m = __ballot_sync(~0u, p);"
    "x[i] = __reduce_add_sync(p ? m : ~m, t);",
    "a return before a barrier": "if (i >= n) return; s[t] = x[i]; __syncthreads(); x[i] = s[0];",
    "a return in the last call": "[&] { if (t >= 32) return; s[t] = x[i]; __syncthreads(); x[i] = s[31 - t]; }();",
    "a return before a vote": "if (i >= n) return; x[i] = __popc(__ballot_sync(~0u, x[i] > 0));",
    "a source that cannot have returned": "if (i >= n) return; x[i] = __shfl_up_sync(~0u, x[i], 1);",
    "an unused value": "if (t >= 20) return; float v = __shfl_down_sync(~0u, x[i], 4); if (t < 16) x[i] = v;",
    "a mask from a ballot": "unsigned m = __ballot_sync(~0u, i < n); if (i < n) x[i] = __shfl_sync(m, x[i], 0);",
    "a butterfly is uniform": SUM.format("xor") + " if (v > 0) v = __shfl_sync(~0u, v, 3); x[i] = v;",
    "every lane stores a butterfly's sum": SUM.format("xor") + " s[t / 32] = v; __syncthreads(); x[i] = s[0];",
    "an atomic from a compare-and-swap": "int* p = (int*)x; int old = *p, seen;"
    "do { seen = old; old = atomicCAS(p, seen, seen * 3 + t); } while (old != seen);",
    "a test before an atomic": "int* p = (int*)x; if (t > *p) atomicMax(p, t);",
    "columns at an unknown stride": "for (int j = 0; j < n; j++) x[j * n + i] = x[j * n + i] + 1;",
    "a warp's sync": "s[t] = x[i]; __syncwarp(); x[i] = s[t ^ 1];",
    "rows at an unknown stride": "x[blockIdx.x * n + t] = t;",
    "any index of a pointer": "x[i + 1000000] = 0;",
    "an index from the grid": "if (t == 0) s[blockIdx.x] = 0;",
    "allowed on its line": "s[t] = x[i]; // lanewise: allow(data-race)\n x[i] = s[63 - t];",
    "allowed above its line": "\n// lanewise: allow(uninitialized-read, out-of-bounds)\n s[t + 1] = 0;",
}


def findings(body, before="", **launch):
    text = f"{before}__global__ void k(float* x, int n, const int* lengths = nullptr) {{ {I}\n{body}\n}}"
    marked = {number for number, line in enumerate(text.splitlines(), 1) if "// here" in line}
    try:
        found = lw.check(lw.load_cuda(source=text).k, **launch).warnings
    except lw.CompileError as error:
        found = error.diagnostics
    assert not any("lw." in each.help + each.message for each in found)
    return {f"{each.severity} {each.code}": bool(marked & {each.line, *(x.line for x in each.notes)}) for each in found}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_its_level(name):
    expected, body = FAULTS[name]
    assert findings(body, block=64) == {expected: True}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_is_left_alone(name):
    assert findings(CORRECT[name], block=64) == {}


def test_a_known_grid_makes_a_race_between_blocks_certain():
    body = FAULTS["a race between blocks"][1]
    assert findings(body, block=64, grid=2) == {"error data-race": True}
    assert findings(body, block=64, grid=1) == {}


def test_an_unknown_block_gives_no_error():
    assert findings(FAULTS["past a shared array"][1]) == {"warning unknown-launch": False}
    assert findings(FAULTS["a missing barrier"][1]) == {"warning unknown-launch": False, "warning possible-race": True}
    assert findings("x[blockIdx.x * 64 + t] = t;") == {"warning unknown-launch": False}


def test_the_hosts_tests_of_an_argument_count():
    body = FAULTS["a returned lane's value"][1] + "\n} void run(float* x, int n) { TEST; k<<<n, 64>>>(x, n);"
    assert findings(body.replace("TEST", "assert(n % 32 == 0)")) == {}
    assert findings(body.replace("TEST", "assert(n % 16 == 0)")) == {"warning divergent-collective": True}


def test_a_test_of_an_argument_hides_no_warning_that_it_has_no_part_in():
    body = SUM.format("xor") + " // here\n x[i] = v; } void run(float* x, int n) { k<<<n, 8>>>(x, n * 4);"
    assert findings(body) == {"warning divergent-collective": True}


def test_a_comment_before_a_kernel_allows_only_its_code():
    body = FAULTS["a missing barrier"][1]
    assert findings(body, "// lanewise: allow(data-race)\n// Reverses.\n", block=64) == {}
    assert findings(body, "// lanewise: allow(out-of-bounds)\n", block=64) == {"error data-race": True}


def test_an_unknown_block_is_flat_where_only_a_group_reads_its_other_axes():
    body = """namespace cg = cooperative_groups; auto warp = cg::tiled_partition<32>(cg::this_thread_block());
        for (int j = warp.meta_group_rank(); j < n; ++j) atomicAdd(x, cg::reduce(warp, t, cg::plus<int>()));"""
    assert findings(body, "#include <cooperative_groups.h>\n") == {"warning unknown-launch": False}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("__shared__ float tile[4][8]; tile[3][4] = t;", "both write tile[3][4],"),
        ("__shared__ float2 pairs[4][8]; pairs[1][2].y = t;", "both write pairs[1][2].y,"),
        ("__shared__ int flag; flag = t;", "both write flag,"),
        ("__shared__ float tile[7][8]; tile[t / 8][t % 8] = 0;", "writes tile[7][0], but tile is 7 by 8"),
        ("__shared__ float2 pairs[63]; pairs[t] = make_float2(0, 0);", "writes pairs[63], but pairs has length 63"),
        ("__shared__ float tile[4][8]; x[i] = tile[2][5];", "reads tile[2][5], which no thread"),
        ("x[(int)tex1Dfetch<float>(n, i)] += 1;", "it depends on the value of a texture"),
    ],
)
def test_a_message_uses_the_sources_words(body, words):
    kernel = lw.load_cuda(source=f"__global__ void k(float* x, int n) {{ {I} {body} }}").k
    try:
        (found,) = lw.check(kernel, block=64).warnings
    except lw.CompileError as error:
        (found,) = error.diagnostics
    assert words in found.message
    assert "clock" not in found.message
