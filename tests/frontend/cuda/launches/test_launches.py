"""The blocks that are read from host code are those that the code would compute."""

import pytest

from lanewise.frontend.cuda.launches import read_launches
from lanewise.frontend.cuda.parsing import Options
from lanewise.runtime import cache

KERNELS = """
__global__ void k(float* x, int n) {}
template <int N> __global__ void t(float* x) {}
void change(int& threads);
void set(int* threads);
"""


def launches(host):
    _, kernels = read_launches("/host.cu", Options(), text=KERNELS + host, cache=cache.folder())
    return {kernel.name: sites for kernel, sites in kernels.items()}


def blocks(host, name="k"):
    return {site.block and (site.block if site.block[1] > 1 else site.block[0]) for site in launches(host)[name]}


BODIES = [
    ("k<<<n, 128>>>(x, n);", {128}),
    ("int w = 8; w *= 2; dim3 b(w, w / 2); b.y += 1; k<<<1, b>>>(x, n);", {(16, 9, 1)}),
    ("dim3 b; b = dim3(4, 4); dim3 c = b; k<<<1, c>>>(x, n);", {(4, 4, 1)}),
    ("k<<<1, n>>>(x, n);", {None}),
    ("k << <n >> 1, 1 << 6 >> > (x, n);", {64}),
    ("k << <1, 96, 0, vendor::stream() >> > (x, n);", {96}),
    ("k<<<1, n < 100 ? 64 : 256>>>(x, n);", {64, 256}),
    ("k<<<1, min(n, 256)>>>(x, n);", {256}),
    ("int b = n > 9 ? 64 : 512; if (n > 20) k<<<1, b>>>(x, n);", {64}),
    ("int b = 512; if (n & 1) b = 64; if (!(n & 1)) return; k<<<1, b>>>(x, n);", {64}),
    ("if (n != 96) exit(1); k<<<1, n>>>(x, n);", {96}),
    ("switch (n) { case 32: case 64: k<<<1, n>>>(x, n); break; default: break; }", {32, 64}),
    ("int all[] = {32, 96}; for (int j = 0; j < 2; j++) k<<<1, all[j]>>>(x, n);", {32, 96}),
    ("int all[] = {32, 96}; for (int b : all) k<<<1, b>>>(x, n);", {32, 96}),
    ("int b = 8; for (int j = 0; j < 3; j++) b *= 2; k<<<1, b>>>(x, n);", {64}),
    ("int b = 256; while (b < n) b *= 2; k<<<1, b>>>(x, n);", {256, 512, 1024}),
    ("int b = 1; for (int j = 0; j < 100; j++) b++; k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; change(b); k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; set(&b); k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; int* p = &b; *p = 32; k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; int& r = b; r = 32; k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; auto f = [&] { b = 32; }; f(); k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; again: k<<<1, b>>>(x, n); b = n; if (x) goto again;", {None}),
    ("int b = 64; vendor::choose(b); k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; for (vendor::Item item : vendor::all()) b = 32; k<<<1, b>>>(x, n);", {None}),
    ("int b = 64; auto f = [&](int by) { k<<<1, b * by>>>(x, n); }; b = 32; f(3);", {96}),
    ("auto f = n ? k : k; f<<<1, 160>>>(x, n);", {160}),
    ("void* a[] = {&x, &n}; cudaLaunchCooperativeKernel((void*)k, 4, 64, a);", {64}),
    ("int b = 192; k<<<dim3(n, 2), b, 0,\n vendor::stream()>>>(vendor::data(x), n);", {192}),
    ("k<<<1, 2048>>>(x, n);", set()),
]


@pytest.mark.parametrize(("body", "expected"), BODIES)
def test_a_block_is_followed_through_variables(body, expected):
    assert blocks(f"void run(float* x, int n) {{\n{body}\n}}".replace("; ", ";\n")) == expected


def test_a_block_is_followed_through_calls_and_structs():
    host = """
        struct Config { dim3 block; int* own; int n; Config(int w) : block(w, 2) { own = &n; } };
        static int round_up(int a, int b) { return (a + b - 1) / b * b; }
        static void pick(int& threads) { threads = round_up(70, 32); }
        template <class K> void launch(K kernel, const Config& c, float* x) { kernel<<<1, c.block>>>(x, 1); }
        int main() { int w; pick(w); launch(k, Config(w), nullptr); }"""
    assert blocks(host) == {(96, 2, 1)}


def test_a_method_may_name_its_object():
    host = "struct Op { int b; void go() { k<<<1, this->b>>>(0, 0); } }; void run() { Op{64}.go(); }"
    assert blocks(host) == {64}


def test_a_product_is_a_multiple_of_its_known_factors():
    (site,) = launches("void run(float* x, int n, int c) { if (c == 8) k<<<n, 64>>>(x, 4 * n * c); }")["k"]
    assert ("n", "multiple", 32) in site.promises


def test_each_instance_has_its_own_block():
    host = """
        template <int N> void go(float* x) { t<N><<<1, N / 2>>>(x); }
        void run(float* x, int b) { go<64>(x); if (b == 256) t<256><<<1, b>>>(x); }"""
    assert (blocks(host, "t<64>"), blocks(host, "t<256>")) == ({32}, {256})


def test_a_launch_with_broken_arguments_still_makes_its_instance():
    assert blocks("void run(vendor::Buffer b) { t<8><<<b.size(), 96, 0, b.stream()>>>(b.data()); }", "t<8>") == {96}


def test_host_code_that_is_nested_too_deeply_costs_only_its_own_launches():
    deep = f"void deep(int n) {{ k<<<1, 1{'+n' * 3000}>>>(0, 0); }}"
    assert blocks(deep + "void run() { k<<<1, 32>>>(0, 0); }") == {32}


def test_the_grid_and_constant_arguments_are_read():
    (site,) = launches("void run(float* x, int m) { int n = 1000; k<<<dim3((n + 63) / 64, m), 64, 4 * 64>>>(x, n); }")[
        "k"
    ]
    assert (site.grid, site.shared_bytes, site.constants) == ((16, None, 1), 256, (("n", 1000),))


def test_a_constant_whose_address_is_taken_still_ties_an_instance_to_its_block():
    host = """
        void keep(const void*);
        void run(float* x, const int& n) { int b = n < 100 ? 32 : 64; if (n == 128) t<128><<<1, b>>>(x); keep(&n); }"""
    assert blocks(host, "t<128>") == {64}
