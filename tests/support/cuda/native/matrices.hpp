// What the instructions of matrices.py do, given their tables. The lanes meet in memory on the stack of lane 0.
#pragma once

extern "C" char __start_harness_shared[] __attribute__((visibility("hidden")));
extern "C" char __stop_harness_shared[] __attribute__((visibility("hidden")));

namespace harness {

constexpr Word WHOLE_WARP = 0xffffffff;

template <class T> T& of_first_lane(T& own) { return *(T*)run_collective(SHUFFLE, WHOLE_WARP, (Word)&own, 0); }
inline void meet() { run_collective(SYNC_LANES, WHOLE_WARP, 0); }

inline double f16_value(unsigned bits) { return from_half(bits); }
inline double bf16_value(unsigned bits) { return bits_as<float>(bits << 16); }
inline double s8_value(unsigned bits) { return (signed char)bits; }

// The tables count a matrix's elements column by column. The left is M by K, the right N by K, and the sum M by N.
template <int M, int N, int K, int Bits, class T>
void multiply(const unsigned* a, const short* a_at, const unsigned* b, const short* b_at, T* c, const short* c_at, double (*value)(unsigned)) {
    struct { double a[M * K], b[N * K]; } own;
    auto& all = of_first_lane(own);
    const auto unpack = [&](const unsigned* words, const short* at, int count, double* to) {
        for (int v = 0; v < count; ++v) to[at[lane() * count + v]] = value(words[v * Bits / 32] >> v * Bits % 32 & ((1u << Bits) - 1));
    };
    unpack(a, a_at, M * K / 32, all.a), unpack(b, b_at, N * K / 32, all.b);
    meet();
    for (int v = 0; v < M * N / 32; ++v) {
        const int at = c_at[lane() * (M * N / 32) + v];
        double sum = c[v];
        for (int k = 0; k < K; ++k) sum += all.a[at % M + M * k] * all.b[at / M + N * k];
        if constexpr (Bits == 8) c[v] = (T)(long long)sum;
        else c[v] = sum;
    }
    meet();
}

template <int Count> void load_blocks(unsigned address, const short* sources, unsigned* words, const short* targets) {
    struct { unsigned short at[64 * Count]; } own;
    auto& all = of_first_lane(own);
    const char* row = __start_harness_shared + (address - __cvta_generic_to_shared(__start_harness_shared));
    if ((Word)row % 16) fault("gives ldmatrix a row that is not aligned to 16 bytes");
    if (row + 16 > __stop_harness_shared) fault("gives ldmatrix a row outside shared memory");
    if (lane() < 8 * Count)
        for (int v = 0; v < 8; ++v) __builtin_memcpy(&all.at[sources[lane() * 8 + v]], row + 2 * v, 2);
    meet();
    const short* mine = targets + lane() * 2 * Count;
    for (int w = 0; w < Count; ++w) words[w] = all.at[mine[2 * w]] | (unsigned)all.at[mine[2 * w + 1]] << 16;
    meet();
}

}  // namespace harness
