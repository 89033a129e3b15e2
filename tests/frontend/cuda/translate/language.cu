// Each CASE gives a number for each pair of inputs. g++ says what it must be.
#define CASE(name)                                             \
    __device__ long long name##_of(int a, int b);              \
    extern "C" __global__ void name(const int* x, long long* out) { \
        out[threadIdx.x] = name##_of(x[threadIdx.x], x[32 + threadIdx.x]); \
    }                                                          \
    __device__ long long name##_of(int a, int b)

CASE(division) {
    int d = b | 1;
    long long wide = (long long)a * 100003;
    return a / d + 7 * (a % d) + 31 * (a / 8) + 101 * (a % 8) + a / -3 + wide / d + wide % 1000 + (unsigned)a / 7u;
}

CASE(promotions) {
    signed char c = a;
    unsigned char u = b;
    short s = a * 300;
    unsigned short w = b;
    c += 100, u *= 3, s >>= 2, w -= a, ++c, u--;
    int truncated = a;
    truncated *= 0.5;
    bool flag = a & 4;
    flag |= b > 0;
    flag += 1;
    unsigned wrapped = (unsigned)a * 2654435761u + b;
    wrapped /= 3ll;
    return c + u * 3 + s * 5 + w * 7 + truncated + flag + (a < 1u) + (wrapped >> 3) + (-u) + (~w) + (a >> 2) + 'a';
}

CASE(floats) {
    float f = a * 0.25f;
    double d = b / 8.0;
    f += d, f++;
    return (int)(f * 4) + (long long)(d * -8) + (f > d) + !f + (bool)d + (int)(float)(unsigned char)a;
}

enum Colour : unsigned char { RED = 1, GREEN = 200 };
enum class Side { LEFT = -1, RIGHT = 1 };
CASE(enums) {
    Side side = a > 0 ? Side::RIGHT : Side::LEFT;
    Colour colour = (Colour)(b & 255);
    return static_cast<int>(side) * (colour == GREEN ? 5 : colour + RED) + sizeof(Colour) + alignof(double);
}

CASE(short_circuits) {
    int count = 0;
    bool any = (a > 0 && ++count) || (count += 10, b > 0) || count++;
    int& chosen = a > b ? a : b;
    chosen += 5;
    (a > 3 ? count : b) = 9;
    return count * 1000 + any + a * 7 + b + (a > 0 ? count++ : count--) * 3;
}

CASE(switches) {
    int total = 0;
    for (int i = 0; i < 3; i++) {
        switch ((a + i) & 7) {
            int later;
            case 0: total += 1;
            case 1:
            case 2: total += 10; break;
            default: total += 100;
            case 3: later = b; total += later; if (b > 0) break;
            case 4: continue;
            case 5: { return total - 7; }
        }
        total *= 2;
    }
    return total;
}

CASE(loops) {
    int total = 0, i = 0, j;
    for (; i < (a & 15); i += 2) if (i == 6) continue; else total += i;
    for (j = 9; j >= (b & 7); j--) if (j == (a & 7)) break;
    for (int k = 0, m = 20; k <= m; k++, m -= 3) total += k * m;
    for (int k = 0; k < 10; k++) { if (k == (a & 3)) k += 2; total += k; }
    for (unsigned k = 5; k-- > 0;) total += k;
    for (unsigned k = 3; k < 4; k--) total += k;
    for (int step = 16; step > 0; step >>= 1) { if (step == (a & 6)) continue; if (step == (b & 3)) break; total += step; }
    for (int step = 1; step < 100000; step *= 2) total ^= step & a;
    for (total++;;) if (++total & 1) break;
    for (;; total++) if (total % 3 == 0) break;
    int n = b & 31;
    while (int low = n & -n) n -= low, total += low;
    do total += 3; while (total % 4);
    do { if (a > 0) break; total++; } while (0);
    return total * 10000 + i * 100 + j;
}

CASE(jumps) {
    int total = 0;
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) {
            if (i * j == (a & 7)) goto done;
            total += j;
        }
    total = -total;
done:
    if (int half = b / 2; half > 3) total += half;
    else if (int low = b & 1) total -= low;
    return total;
}

__device__ void exchange(int& x, int& y) { int kept = x; x = y; y = kept; }
__device__ int& larger(int& x, int& y) { if (x > y) return x; return y; }
__device__ const int& least(const int& x, const int& y) { return y < x ? y : x; }
__device__ int scaled(int x, int by = 3, int* count = nullptr) { if (count) ++*count; return x * by; }
CASE(references) {
    int calls = 0;
    for (int i = 0; i < (a & 3); i++) exchange(a, b), scaled(0, 1, &calls);
    larger(a, b) -= 4;
    const int& kept = a > 0 ? least(a, 7) : least(b + 1, 2);
    return scaled(a) + scaled(b, 1000) + kept * 17 + calls;
}

CASE(pointers) {
    int first[4] = {1, 2, 3, 4}, second[2][3] = {{a, b}, {7, 8, 9}};
    int *p = a > 0 ? first : second[0], *q = &second[1][0], *none = b > 0 ? &a : 0;
    for (int i = 0; i < (b & 3); i++) { int* kept = p; p = q; q = kept; }
    p[a & 1] += 50;
    int total = none ? *none : -1;
    for (const int* at = first; at != first + 4; ++at) total += *at * (at - first);
    for (int each : first) total += each;
    for (auto& row : second) for (int& each : row) each += 1;
    const int* rows[3] = {first, second[0], second[1]};
    return total + *q++ * 100 + 1[q] + rows[(unsigned)a % 3][b & 1] * 1000 + (p == first) + (first + 1 > first);
}

__device__ int sum_of(const int values[], int count) { auto at = values + 1; return count ? values[0] + at[count - 2] : 0; }
struct Span { int *first, count; __device__ int* begin() { return first; } __device__ int* end() { return first + count; } };
CASE(array_parameters) {
    int values[5] = {a, b, 3};
    for (int& each : Span{values + 1, a & 3}) each += 2;
    const char word[] = "l\x41ne\n";
    return sum_of(values, 2 + (a & 3)) + word[b & 3] + "xyz"[a & 3] + sizeof word;
}

template <class T> struct Steps {
    struct Iterator {
        T at, by;
        __device__ T operator*() const { return at; }
        __device__ Iterator& operator++() { at += by; return *this; }
        __device__ bool operator!=(const Iterator& end) const { return at < end.at; }
    };
    T first, last, by;
    __device__ Iterator begin() const { return {first, by}; }
    __device__ Iterator end() const { return {last, 0}; }
};
CASE(iterators) {
    int total = 0;
    for (int i : Steps<int>{a, b, 3}) {
        if (i % 4 == 0) continue;
        if (i > 60) break;
        for (auto j : Steps<long>{0, i & 3, 1}) total += i * j + 1;
    }
    return total;
}

union Word { unsigned whole; float real; unsigned char bytes[4]; struct { short low, high; }; };
CASE(punning) {
    Word word;
    word.whole = a * 77777;
    if (b > 0) word.bytes[1] = b; else word.high = -3;
    for (int i = 0; i < (a & 3); i++) word.low += word.bytes[3];
    Word other = {};
    other.real = b;
    other.bytes[a & 3] ^= 1;
    float real = 1.5f * a;
    long long both;
    int halves[2] = {a, b};
    __builtin_memcpy(&both, halves, sizeof both);
    (int&)real += 1;
    int bits = __builtin_bit_cast(int, real);
    return word.whole + 3ll * other.whole + reinterpret_cast<int&>(real) + both / 5 + *(unsigned char*)&a + bits;
}

struct Flags { unsigned on : 1; int level : 5; unsigned : 2; unsigned count : 20; unsigned long long big : 40; bool last : 1; };
CASE(bit_fields) {
    Flags flags = {1, -3, 70000}, several[2] = {};
    flags.level += a, flags.count++, flags.big = -b, flags.last = a & 2;
    several[b & 1] = flags;
    several[a & 1].on ^= 1;
    return (flags.level = b) + several[0].level + several[1].count + several[0].on * 3 + (long long)flags.big + flags.last;
}

struct Named { int id = 5; __device__ int twice() const { return 2 * id; } };
struct Point {
    float x, y;
    __device__ Point() : x(1), y(2) {}
    __device__ Point(float both) : Point(both, both) { y += 1; }
    __device__ Point(float x, float y) : y(y), x(x) {}
    __device__ Point& operator+=(const Point& other) { x += other.x; this->y += other.y; return *this; }
    __device__ Point operator-() const { return {-x, -y}; }
    __device__ float& operator[](int axis) { return axis ? y : x; }
    __device__ explicit operator int() const { return x * 10 + y; }
    static __device__ Point origin() { return Point(0, 0); }
};
__device__ Point operator+(Point p, const Point& q) { return p += q; }
struct Body : Named, Point {
    Point speed, history[2];
    static constexpr int LIMIT = 4;
    __device__ Body(int a) : Point(a) { id += LIMIT; }
    __device__ int all() { return twice() + (int)*this + (int)speed + (int)history[1] + x; }
};
CASE(classes) {
    Body body(a), copy = body;
    Point* base = &copy;
    (*base)[b & 1] = b;
    body.speed = -body + Point::origin() + 2.0f;
    Point points[3];
    points[a & 1] += body;
    body = a > 0 ? body : static_cast<Body&>(*base);
    return body.all() + copy.all() * 100 + static_cast<Body*>(base)->id + (int)points[1];
}

struct Inner { short s; int pair[2]; };
struct Outer { char c; Inner inner; double d = 2.5; Point p; };
struct Pair { int first, second; };
CASE(aggregates) {
    Outer flat = {1, 2, a, b}, nested{3, {4, {b}}, 1.0, {5, 6}}, several[2] = {flat, {9}};
    Pair named = {.second = a};
    auto [first, second] = Pair{a, b};
    auto& [left, right] = named;
    left += 2;
    return flat.inner.pair[1] + flat.d * 2 + (int)flat.p + nested.inner.pair[a & 1] + (int)nested.p + several[b & 1].c
        + named.first + right * first - second + int() + Pair().second;
}

struct Counted {
    int copies;
    __device__ Counted() : copies(0) {}
    __device__ Counted(const Counted& other) : copies(other.copies + 1) {}
    __device__ Counted& operator=(const Counted& other) { copies = other.copies + 10; return *this; }
};
__device__ int copies_of(Counted given) { return given.copies; }
CASE(copies) {
    Counted first, second = first;
    if (a > 0) first = second;
    return copies_of(first) * 100 + second.copies;
}

template <int N> __device__ int power(int x) { if constexpr (N == 0) return 1; else return x * power<N - 1>(x); }
template <class... T> __device__ int folded(T... values) { return (values + ... + (int)sizeof...(T)); }
template <class T, int N> struct Vector {
    T items[N];
    template <int At> __device__ T get() const { return items[At]; }
    __device__ T ends() const { return get<0>() + get<N - 1>(); }
};
template <int (*F)(int)> __device__ int through(int x) { return F(x); }
__device__ int negated(int x) { return -x; }
__device__ int doubled(int x) { return 2 * x; }
template <class F> __device__ int applied(F f, int x) { return [&] { return f(x); }(); }
__device__ constexpr int bits_of(int n) { int bits = 0; while (n) n /= 2, bits++; return bits; }
__device__ int (*choice(bool first))(int) { return first ? negated : doubled; }
CASE(templates) {
    Vector<short, 3> vector = {{(short)a, 2, (short)b}};
    constexpr int bits = bits_of(100);
    int (*chosen)(int) = a > b ? negated : &doubled;
    return power<3>(a) + folded(a, b, 'c') + vector.ends() + through<negated>(b) + chosen(a) + choice(b > 0)(a) + applied(doubled, b) + bits + decltype(a)();
}

struct Scaler {
    int by;
    __device__ int run(int x) { auto f = [this](int y) { return y * by++; }; return f(x) + [*this] { return by; }(); }
};
CASE(lambdas) {
    const int fixed = 6;
    int total = 0, values[2] = {a, b};
    auto add = [&](auto x) { total += x + fixed; };
    auto before = [=] { return a + total + values[1]; };
    auto counter = [n = b, &a]() mutable { return a += n++; };
    for (int i = 0; i < (b & 3); i++) add(i), add(0.5), counter();
    values[1] = 0;
    auto outer = [&](int x) { return [&, x] { return x + total; }(); };
    return total + before() * 100 + a * 10000 + outer(b) + Scaler{a}.run(b);
}

__device__ const int PRIMES[] = {2, 3, 5, 7};
__device__ constexpr Pair CORNERS[2] = {{1, 2}, {3, 4}};
__device__ int table[3] = {10, 20};
namespace limits { constexpr float HALF = 0.5f; }
CASE(constants) {
    static const short STEPS[2][2] = {1, -1, 2, -2};
    return PRIMES[a & 3] * PRIMES[1] + CORNERS[b & 1].second + table[(unsigned)a % 3] + STEPS[a & 1][b & 1] + b * limits::HALF * 2;
}

struct Mixed { unsigned char tag; short count; float weight; long long total; };
struct __attribute__((packed)) Packed { int value; char tag; };
CASE(packed_and_large) {
    Packed packed[4] = {{a, 1}, {b, 2}};
    int large[3000] = {0, a};
    packed[b & 3].value += 9;
    for (unsigned long long i = 0; i < (unsigned long long)(a + 100ll); i += 64) large[i]++;
    return packed[a & 3].value + large[b & 1] + large[64];
}

CASE(shared_memory) {
    __shared__ Mixed mixed[32];
    __shared__ double raw[32];
    __shared__ int* addresses[32];
    __shared__ int targets[32];
    int t = threadIdx.x;
    mixed[t] = {(unsigned char)a, (short)b, a * 0.5f, b * 1000000007ll};
    ((int*)raw)[t] = a;
    ((float*)((char*)raw + 128))[t] = b;
    targets[t] = a - b, addresses[t] = targets + (31 - t);
    __syncthreads();
    Mixed other = mixed[t ^ 1];
    int* aligned = (int*)(((unsigned long long)raw + 4 * t + 3) & ~3ull);
    return other.tag + other.count + (int)(other.weight * 2) + other.total + ((short*)raw)[t] + ((float*)raw)[63 - t] + *addresses[t ^ 2] + *aligned;
}

CASE(shuffles) {
    int lane = threadIdx.x;
    long long total = __shfl_down_sync(~0u, a, 3, 8) + 3 * __shfl_up_sync(~0u, b, 2, 16) + 5 * __shfl_xor_sync(~0u, a, 9, 8);
    total += 7 * __shfl_sync(~0u, a, b, 4) + __shfl_sync(~0u, b * 3000000000ll, a) + __shfl_down_sync(~0u, a * 0.5, 1) * 2;
    unsigned positive = __ballot_sync(~0u, a > 0);
    if (a > 0) total += __popc(__ballot_sync(positive, b > 0) & positive & ((1u << lane) - 1));
    return total + __any_sync(~0u, a > 90) + __all_sync(~0u, a) + __syncthreads_count(b & 1);
}
