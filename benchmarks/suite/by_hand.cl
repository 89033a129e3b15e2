// The suite in OpenCL C: the same algorithms and blocks as kernels.py, for dense arrays, with 32-bit indices and no
// checks. It uses the driver's own functions for maths, sub-groups and work-groups. by_hand.py defines the constants.

#define TILE 16
#define SEGMENT 1024
#define BLOCK(x, y, z) __attribute__((reqd_work_group_size(x, y, z)))
// With `(int)get_global_id`, Intel's compiler gathers the elements that it could load as a vector.
#define GLOBAL_ID(axis) ((int)get_group_id(axis) * (int)get_local_size(axis) + (int)get_local_id(axis))
#define WARPS __attribute__((intel_reqd_sub_group_size(32)))

void add_to(volatile global float* total, float v) {
    for (uint seen = as_uint(*total);;) {
        const uint guess = seen;
        seen = atomic_cmpxchg((volatile global uint*)total, guess, as_uint(as_float(guess) + v));
        if (seen == guess) return;
    }
}

float normal_cdf(float d) { return 0.5f + 0.5f * erf(d * 0.70710678f); }

BLOCK(256, 1, 1)
kernel void saxpy(int n, global const float* restrict x, global const float* restrict y, global float* restrict out) {
    const int i = GLOBAL_ID(0);
    if (i < n) out[i] = SCALE * x[i] + y[i];
}

BLOCK(256, 1, 1) WARPS
kernel void total(int n, global const float* restrict x, global float* out) {
    const int i = GLOBAL_ID(0);
    const float s = sub_group_reduce_add(i < n ? x[i] : 0.0f);
    if (get_sub_group_local_id() == 0) add_to(out, s);
}

BLOCK(256, 1, 1) WARPS
kernel void dot_product(int n, global const float* restrict x, global const float* restrict y, global float* out) {
    local float parts[8];
    float s = 0.0f;
    for (int i = GLOBAL_ID(0); i < n; i += (int)get_num_groups(0) * 256) s += x[i] * y[i];
    parts[get_sub_group_id()] = sub_group_reduce_add(s);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) != 0) return;
    s = 0.0f;
    for (int warp = 0; warp < 8; ++warp) s += parts[warp];
    add_to(out, s);
}

BLOCK(32, 8, 1)
kernel void five_point(int n, int m, global const float* restrict a, global float* restrict out) {
    const int x = GLOBAL_ID(0), y = GLOBAL_ID(1);
    if (x < 1 || y < 1 || x >= m - 1 || y >= n - 1) return;
    const int i = y * m + x;
    out[i] = 0.2f * (a[i] + a[i - m] + a[i + m] + a[i - 1] + a[i + 1]);
}

BLOCK(32, 4, 4)
kernel void seven_point(int n, int m, int p, global const float* restrict a, global float* restrict out) {
    const int x = GLOBAL_ID(0), y = GLOBAL_ID(1), z = GLOBAL_ID(2);
    if (x < 1 || y < 1 || z < 1 || x >= p - 1 || y >= m - 1 || z >= n - 1) return;
    const int i = (z * m + y) * p + x;
    out[i] = 0.4f * a[i] + 0.1f * (a[i - m * p] + a[i + m * p] + a[i - p] + a[i + p] + a[i - 1] + a[i + 1]);
}

BLOCK(256, 1, 1)
kernel void black_scholes(int n, global const float* restrict price, global const float* restrict strike,
                          global const float* restrict years, global float* restrict call, global float* restrict put) {
    const int i = GLOBAL_ID(0);
    if (i >= n) return;
    const float s = price[i], k = strike[i], t = years[i], spread = VOLATILITY * sqrt(t);
    const float d1 = (log(s / k) + (RATE + 0.5f * VOLATILITY * VOLATILITY) * t) / spread;
    const float discounted = k * exp(-RATE * t);
    const float value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
    call[i] = value;
    put[i] = value - s + discounted;
}

BLOCK(32, 8, 1)
kernel void mandelbrot(int n, global int* out) {
    const int column = GLOBAL_ID(0), row = GLOBAL_ID(1);
    if (column >= n || row >= n) return;
    const float spacing = 3.0f / n, cx = column * spacing - 2.0f, cy = row * spacing - 1.5f;
    float x = 0.0f, y = 0.0f;
    int turn = 0;
    for (; turn < MAX_TURNS && x * x + y * y <= 4.0f; ++turn) {
        const float following = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = following;
    }
    out[row * n + column] = turn;
}

BLOCK(TILE, TILE, 1)
kernel void matmul(int n, int m, int p, global const float* restrict a, global const float* restrict b,
                   global float* restrict out) {
    local float left[TILE][TILE], right[TILE][TILE];
    const int tx = get_local_id(0), ty = get_local_id(1), column = GLOBAL_ID(0), row = GLOBAL_ID(1);
    float s = 0.0f;
    for (int first = 0; first < m; first += TILE) {
        left[ty][tx] = row < n && first + tx < m ? a[row * m + first + tx] : 0.0f;
        right[ty][tx] = first + ty < m && column < p ? b[(first + ty) * p + column] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; ++k) s += left[ty][k] * right[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < n && column < p) out[row * p + column] = s;
}

BLOCK(32, 8, 1)
kernel void transpose(int n, int m, global const float* restrict a, global float* restrict out) {
    local float tile[32][33];
    const int tx = get_local_id(0), ty = get_local_id(1), left = (int)get_group_id(0) * 32, top = (int)get_group_id(1) * 32;
    for (int k = 0; k < 32; k += 8)
        if (top + ty + k < n && left + tx < m) tile[ty + k][tx] = a[(top + ty + k) * m + left + tx];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 32; k += 8)
        if (left + ty + k < m && top + tx < n) out[(left + ty + k) * n + top + tx] = tile[tx][ty + k];
}

BLOCK(256, 1, 1)
kernel void softmax(int m, global const float* restrict a, global float* restrict out) {
    a += (int)get_group_id(0) * m;
    out += (int)get_group_id(0) * m;
    float highest = -INFINITY, s = 0.0f;
    for (int j = get_local_id(0); j < m; j += 256) highest = fmax(highest, a[j]);
    highest = work_group_reduce_max(highest);
    for (int j = get_local_id(0); j < m; j += 256) s += out[j] = exp(a[j] - highest);
    const float scale = 1.0f / work_group_reduce_add(s);
    for (int j = get_local_id(0); j < m; j += 256) out[j] *= scale;
}

BLOCK(256, 1, 1)
kernel void nbody(int n, global const float* restrict x, global const float* restrict y, global const float* restrict z,
                  global const float* restrict mass, global float* restrict out) {
    const int i = GLOBAL_ID(0);
    if (i >= n) return;
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int j = 0; j < n; ++j) {
        const float dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
        const float near = rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING), strength = mass[j] * near * near * near;
        ax += dx * strength, ay += dy * strength, az += dz * strength;
    }
    out[i] = ax, out[n + i] = ay, out[2 * n + i] = az;
}

BLOCK(256, 1, 1)
kernel void histogram(int n, global const uchar* restrict x, global int* out) {
    local int counts[256];
    counts[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = GLOBAL_ID(0); i < n; i += (int)get_num_groups(0) * 256) atomic_inc(counts + x[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(out + get_local_id(0), counts[get_local_id(0)]);
}

BLOCK(256, 1, 1) WARPS
kernel void segment_sums(int n, global const int* restrict x, global int* restrict sums) {
    const int segment = GLOBAL_ID(0) / 32, lane = get_sub_group_local_id();
    int s = 0;
    for (int k = 0; k < SEGMENT; k += 32) {
        const int i = segment * SEGMENT + k + lane;
        s += i < n ? x[i] : 0;
    }
    s = sub_group_reduce_add(s);
    if (lane == 0 && segment * SEGMENT < n) sums[segment] = s;
}

BLOCK(256, 1, 1)
kernel void offsets(int n, global const int* restrict sums, global int* restrict starts) {
    int carry = 0;
    for (int first = 0; first <= n; first += 256) {
        const int i = first + (int)get_local_id(0), v = i < n ? sums[i] : 0, before = work_group_scan_exclusive_add(v);
        if (i <= n) starts[i] = carry + before;
        carry += work_group_broadcast(before + v, 255);
    }
}

BLOCK(256, 1, 1) WARPS
kernel void scan_segments(int n, global const int* restrict x, global const int* restrict starts,
                          global int* restrict out) {
    const int segment = GLOBAL_ID(0) / 32, lane = get_sub_group_local_id();
    if (segment * SEGMENT >= n) return;
    int carry = starts[segment];
    for (int k = 0; k < SEGMENT; k += 32) {
        const int i = segment * SEGMENT + k + lane, running = sub_group_scan_inclusive_add(i < n ? x[i] : 0);
        if (i < n) out[i] = carry + running;
        carry += sub_group_broadcast(running, 31);
    }
}

BLOCK(256, 1, 1) WARPS
kernel void count_positives(int n, global const float* restrict x, global int* restrict counts) {
    const int segment = GLOBAL_ID(0) / 32, lane = get_sub_group_local_id();
    int count = 0;
    for (int k = 0; k < SEGMENT; k += 32) {
        const int i = segment * SEGMENT + k + lane;
        count += popcount(sub_group_ballot(i < n && x[i] > 0.0f).x);
    }
    if (lane == 0 && segment * SEGMENT < n) counts[segment] = count;
}

BLOCK(256, 1, 1) WARPS
kernel void keep_positives(int n, global const float* restrict x, global const int* restrict starts,
                           global float* restrict out) {
    const int segment = GLOBAL_ID(0) / 32, lane = get_sub_group_local_id();
    if (segment * SEGMENT >= n) return;
    int base = starts[segment];
    for (int k = 0; k < SEGMENT; k += 32) {
        const int i = segment * SEGMENT + k + lane;
        const float v = i < n ? x[i] : 0.0f;
        const uint kept = sub_group_ballot(v > 0.0f).x;
        if (v > 0.0f) out[base + popcount(kept & ((1u << lane) - 1))] = v;
        base += popcount(kept);
    }
}
