// CUB's functors, and its warp and block classes.
//
// A block's reduction or scan goes through its `TempStorage` and has one barrier, as CUB's default algorithms do. So
// storage that is used again with no barrier between is found as the race that it is.
#pragma once
#include <cuda_bf16.h>
#include <lanewise/collectives.h>

#include <iterator>
#include <limits>

#define CUB_VERSION 200302
#define CUB_PTX_WARP_THREADS 32
#define CubDebugExit(error) (error)

namespace cub {

struct NullType {};
template <class K, class V> struct KeyValuePair {
    typedef K Key;
    typedef V Value;
    K key;
    V value;
    KeyValuePair() = default;
    __LW_INLINE KeyValuePair(const K& key, const V& value) : key(key), value(value) {}
};

struct Sum : __lw_adds { template <class T> __LW_INLINE T operator()(const T& a, const T& b) const { return a + b; } };
struct Max { template <class T> __LW_INLINE T operator()(const T& a, const T& b) const { return b > a ? b : a; } };
struct Min { template <class T> __LW_INLINE T operator()(const T& a, const T& b) const { return b < a ? b : a; } };
struct Equality { template <class T> __LW_INLINE bool operator()(const T& a, const T& b) const { return a == b; } };
// Of equal values, the lower key wins.
struct ArgMax {
    template <class P> __LW_INLINE P operator()(const P& a, const P& b) const {
        return b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a;
    }
};
struct ArgMin {
    template <class P> __LW_INLINE P operator()(const P& a, const P& b) const {
        return b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a;
    }
};
__LW_DEVICE unsigned LaneId() { return __lw_thread_rank() % 32; }

// Room for N values in shared memory, where no constructor may run.
template <class T, int N> struct __Slots {
    struct alignas(T) Bytes { char bytes[sizeof(T)]; };
    std::conditional_t<std::is_trivially_default_constructible<T>::value, T, Bytes> slots[N];
    __LW_DEVICE T& operator[](int k) { return reinterpret_cast<T&>(slots[k]); }
};

// Each class takes the caller's storage, or else has its own.
#define __LW_CUB_STORAGE(Class, ...)                                                                                   \
    struct TempStorage { __VA_ARGS__; };                                                                               \
    TempStorage& __storage;                                                                                            \
    static __LW_DEVICE TempStorage& __own_storage() { __shared__ TempStorage storage; return storage; }                \
    __LW_DEVICE Class() : __storage(__own_storage()) {}                                                                \
    __LW_DEVICE Class(TempStorage& storage) : __storage(storage) {}

// Reduces the lanes that are valid, which come first.
template <int Width, class T, class F> __LW_DEVICE T __reduce_valid(T value, bool is_valid, F op) {
    struct Item { T value; bool is_valid; };
    auto combine = [&](Item a, Item b) -> Item { return b.is_valid ? Item{op(a.value, b.value), true} : a; };
    return __lw_reduce<Width>(Item{value, is_valid}, combine).value;
}
template <class T, int N, class F> __LW_DEVICE T __fold(T (&items)[N], F op) {
    T total = items[0];
    for (int k = 1; k < N; ++k) total = op(total, items[k]);
    return total;
}

template <class T, int Width = 32, int = 0> struct WarpReduce {
    struct TempStorage {};
    __LW_DEVICE WarpReduce(TempStorage&) {}
    template <class F> __LW_DEVICE T Reduce(T value, F op) { return __lw_reduce<Width>(value, op); }
    template <class F> __LW_DEVICE T Reduce(T value, F op, int valid) {
        return __reduce_valid<Width>(value, (int)(LaneId() % Width) < valid, op);
    }
    __LW_DEVICE T Sum(T value) { return Reduce(value, cub::Sum()); }
    __LW_DEVICE T Sum(T value, int valid) { return Reduce(value, cub::Sum(), valid); }
};

template <class T, int Width = 32, int = 0> struct WarpScan {
    struct TempStorage {};
    __LW_DEVICE WarpScan(TempStorage&) {}
    __LW_DEVICE T Broadcast(T value, unsigned lane) { return __lw_group<T>("shuffle", Width, value, lane); }
    template <class F> __LW_DEVICE void InclusiveScan(T value, T& out, F op) { out = __lw_scan<Width>(value, op); }
    template <class F> __LW_DEVICE void InclusiveScan(T value, T& out, F op, T& total) {
        InclusiveScan(value, out, op);
        total = Broadcast(out, Width - 1);
    }
    template <class F> __LW_DEVICE void ExclusiveScan(T value, T& out, F op) {
        out = __lw_previous<Width>(__lw_scan<Width>(value, op));
    }
    template <class F> __LW_DEVICE void ExclusiveScan(T value, T& out, T initial, F op, T& total) {
        InclusiveScan(value, value, op, total);
        T before = __lw_previous<Width>(value);
        out = LaneId() % Width == 0 ? initial : op(initial, before);
    }
    template <class F> __LW_DEVICE void ExclusiveScan(T value, T& out, T initial, F op) {
        T total;
        ExclusiveScan(value, out, initial, op, total);
    }
    __LW_DEVICE void InclusiveSum(T value, T& out) { InclusiveScan(value, out, Sum()); }
    __LW_DEVICE void InclusiveSum(T value, T& out, T& total) { InclusiveScan(value, out, Sum(), total); }
    __LW_DEVICE void ExclusiveSum(T value, T& out) { ExclusiveScan(value, out, T{}, Sum()); }
    __LW_DEVICE void ExclusiveSum(T value, T& out, T& total) { ExclusiveScan(value, out, T{}, Sum(), total); }
};

// A block that is not whole warps works as tiles of one thread.
template <int Threads> constexpr int __tile_width = Threads % 32 == 0 ? 32 : 1;

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };

// Only thread 0 gets the result.
template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
struct BlockReduce {
    static constexpr int Width = __tile_width<X * Y * Z>, Tiles = X * Y * Z / Width;
    __LW_CUB_STORAGE(BlockReduce, __Slots<T, Tiles> totals)

    template <class F> __LW_DEVICE T Reduce(T value, F op) { return __finish(__lw_reduce<Width>(value, op), op, X * Y * Z); }
    template <class F> __LW_DEVICE T Reduce(T value, F op, int valid) {
        return __finish(__reduce_valid<Width>(value, (int)__lw_thread_rank() < valid, op), op, valid);
    }
    template <int N, class F> __LW_DEVICE T Reduce(T (&items)[N], F op) { return Reduce(__fold(items, op), op); }
    __LW_DEVICE T Sum(T value) { return Reduce(value, cub::Sum()); }
    __LW_DEVICE T Sum(T value, int valid) { return Reduce(value, cub::Sum(), valid); }
    template <int N> __LW_DEVICE T Sum(T (&items)[N]) { return Reduce(items, cub::Sum()); }

    template <class F> __LW_DEVICE T __finish(T total, F op, int valid) {
        unsigned rank = __lw_thread_rank();
        if (rank % Width == 0) __storage.totals[rank / Width] = total;
        __lw_barrier();
        if (rank == 0)
            for (int k = 1; k < Tiles; ++k)
                if (k * Width < valid && k * Width < __lw_block_size()) total = op(total, __storage.totals[k]);
        return total;
    }
};

enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0> struct BlockScan {
    static constexpr int Width = __tile_width<X * Y * Z>, Tiles = X * Y * Z / Width;
    __LW_CUB_STORAGE(BlockScan, __Slots<T, Tiles> totals; __Slots<T, 1> prefix)

    // `In` and `Out` are both a T, or both an array of them. `last` takes the total, or is a callback that is given the
    // total and returns what comes before the block.
    template <class In, class Out, class F, class... Last>
    __LW_DEVICE void InclusiveScan(In&& in, Out& out, F op, Last&... last) {
        __scan<true, false>(in, out, T{}, op, last...);
    }
    template <class In, class Out, class F, class... Last, class = std::invoke_result_t<F, T, T>>
    __LW_DEVICE void ExclusiveScan(In&& in, Out& out, F op, Last&... last) {
        __scan<false, false>(in, out, T{}, op, last...);
    }
    template <class In, class Out, class F, class... Last>
    __LW_DEVICE void ExclusiveScan(In&& in, Out& out, T initial, F op, Last&... last) {
        __scan<false, true>(in, out, initial, op, last...);
    }
    template <class In, class Out, class... Last> __LW_DEVICE void InclusiveSum(In&& in, Out& out, Last&... last) {
        __scan<true, false>(in, out, T{}, Sum(), last...);
    }
    template <class In, class Out, class... Last> __LW_DEVICE void ExclusiveSum(In&& in, Out& out, Last&... last) {
        __scan<false, true>(in, out, T{}, Sum(), last...);
    }

    template <bool Inclusive, bool Seeded, class F, class... Last>
    __LW_DEVICE void __scan(T in, T& out, T seed, F op, Last&... last) {
        T items[1] = {in};
        __scan<Inclusive, Seeded>(items, items, seed, op, last...);
        out = items[0];
    }
    template <bool Inclusive, bool Seeded, int N, class F, class... Last>
    __LW_DEVICE void __scan(T (&in)[N], T (&out)[N], T seed, F op, Last&... last) {
        unsigned rank = __lw_thread_rank();
        T scanned = __lw_scan<Width>(__fold(in, op), op), before = __lw_previous<Width>(scanned);
        if (rank % Width == Width - 1) __storage.totals[rank / Width] = scanned;
        __lw_barrier();
        T total = __storage.totals[0];
        for (int k = 1; k < Tiles; ++k) {
            if (rank / Width == k) before = rank % Width == 0 ? total : op(total, before);
            total = op(total, __storage.totals[k]);
        }
        bool has_before = rank > 0;
        if constexpr (sizeof...(Last) > 0) __report(total, seed, last...);
        if constexpr (Seeded || (!std::is_same<Last, T>::value || ...)) {
            before = has_before ? op(seed, before) : seed;
            has_before = true;
        }
        for (int k = 0; k < N; ++k) {
            T after = has_before || k > 0 ? op(before, in[k]) : in[k];
            out[k] = Inclusive ? after : before;
            before = after;
        }
    }
    __LW_DEVICE void __report(T total, T&, T& into) { into = total; }
    // The first warp calls back, and its first lane's answer counts.
    template <class Callback> __LW_DEVICE void __report(T total, T& seed, Callback& callback) {
        if (__lw_thread_rank() < 32) {
            T answer = callback(total);
            if (__lw_thread_rank() == 0) __storage.prefix[0] = answer;
        }
        __lw_barrier();
        seed = __storage.prefix[0];
    }
};

enum BlockLoadAlgorithm {
    BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE,
    BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
    BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE,
    BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};

// The algorithms differ in which item a thread holds, and in whom it waits for. The two enums count alike.
template <int Algorithm, int Threads, int N> struct __Arrangement {
    static __LW_DEVICE int position(int k) {
        return Algorithm == BLOCK_LOAD_STRIPED ? k * Threads + __lw_thread_rank() : __lw_thread_rank() * N + k;
    }
    static __LW_DEVICE void sync() {
        if constexpr (Algorithm == BLOCK_LOAD_WARP_TRANSPOSE) __syncwarp();
        else if constexpr (Algorithm >= BLOCK_LOAD_TRANSPOSE) __lw_barrier();
    }
};

template <class T, int X, int N, BlockLoadAlgorithm Algorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockLoad {
    using Items = __Arrangement<Algorithm, X * Y * Z, N>;
    struct TempStorage {};
    __LW_DEVICE BlockLoad() {}
    __LW_DEVICE BlockLoad(TempStorage&) {}
    template <class Input> __LW_DEVICE void Load(Input from, T (&items)[N], int valid = X * Y * Z * N) {
        for (int k = 0; k < N; ++k)
            if (Items::position(k) < valid) items[k] = from[Items::position(k)];
        Items::sync();
    }
    template <class Input, class Fill> __LW_DEVICE void Load(Input from, T (&items)[N], int valid, Fill fill) {
        for (int k = 0; k < N; ++k) items[k] = fill;
        Load(from, items, valid);
    }
};

template <class T, int X, int N, BlockStoreAlgorithm Algorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1, int = 0>
struct BlockStore {
    using Items = __Arrangement<Algorithm, X * Y * Z, N>;
    struct TempStorage {};
    __LW_DEVICE BlockStore() {}
    __LW_DEVICE BlockStore(TempStorage&) {}
    template <class Output> __LW_DEVICE void Store(Output to, T (&items)[N], int valid = X * Y * Z * N) {
        Items::sync();
        for (int k = 0; k < N; ++k)
            if (Items::position(k) < valid) to[Items::position(k)] = items[k];
    }
};

template <class T, int X, int N, bool = false, int Y = 1, int Z = 1, int = 0> struct BlockExchange {
    __LW_CUB_STORAGE(BlockExchange, __Slots<T, X * Y * Z * N> items)
    using Blocked = __Arrangement<BLOCK_LOAD_DIRECT, X * Y * Z, N>;
    using Striped = __Arrangement<BLOCK_LOAD_STRIPED, X * Y * Z, N>;

    template <class From, class To> __LW_DEVICE void __exchange(T (&in)[N], T (&out)[N]) {
        for (int k = 0; k < N; ++k) __storage.items[From::position(k)] = in[k];
        __lw_barrier();
        for (int k = 0; k < N; ++k) out[k] = __storage.items[To::position(k)];
    }
    __LW_DEVICE void StripedToBlocked(T (&in)[N], T (&out)[N]) { __exchange<Striped, Blocked>(in, out); }
    __LW_DEVICE void BlockedToStriped(T (&in)[N], T (&out)[N]) { __exchange<Blocked, Striped>(in, out); }
    __LW_DEVICE void StripedToBlocked(T (&items)[N]) { StripedToBlocked(items, items); }
    __LW_DEVICE void BlockedToStriped(T (&items)[N]) { BlockedToStriped(items, items); }
};

// A stable sort by counting: each key's place is the number of keys before it. It takes time in the square of the size.
template <class Key, int X, int N, class Value = NullType, int = 4, bool = true,
          BlockScanAlgorithm = BLOCK_SCAN_WARP_SCANS>
struct BlockRadixSort {
    __LW_CUB_STORAGE(BlockRadixSort, __Slots<Key, X * N> keys; __Slots<Value, X * N> values; int places[X * N])

    template <bool Descending, int Algorithm> __LW_DEVICE void __sort(Key (&keys)[N], Value* values) {
        int first = __lw_thread_rank() * N;
        for (int k = 0; k < N; ++k) {
            __storage.keys[first + k] = keys[k];
            if constexpr (!std::is_same<Value, NullType>::value) __storage.values[first + k] = values[k];
        }
        __lw_barrier();
        for (int k = 0; k < N; ++k) {
            int place = 0;
            for (int j = 0; j < X * N; ++j) {
                Key a = __storage.keys[Descending ? first + k : j], b = __storage.keys[Descending ? j : first + k];
                place += __less(a, b) || (!__less(b, a) && j < first + k);
            }
            __storage.places[first + k] = place;
        }
        __lw_barrier();
        for (int k = 0; k < N; ++k)
            for (int j = 0; j < X * N; ++j)
                if (__storage.places[j] == __Arrangement<Algorithm, X, N>::position(k)) {
                    keys[k] = __storage.keys[j];
                    if constexpr (!std::is_same<Value, NullType>::value) values[k] = __storage.values[j];
                }
    }
    // NaN comes last.
    static __LW_DEVICE bool __less(Key a, Key b) { return a < b || (a == a && b != b); }

#define __LW_SORT(name, Descending, Algorithm)                                                                         \
    __LW_DEVICE void name(Key (&keys)[N]) { __sort<Descending, Algorithm>(keys, nullptr); }                            \
    __LW_DEVICE void name(Key (&keys)[N], Value (&values)[N]) { __sort<Descending, Algorithm>(keys, values); }
    __LW_SORT(Sort, false, BLOCK_LOAD_DIRECT)
    __LW_SORT(SortDescending, true, BLOCK_LOAD_DIRECT)
    __LW_SORT(SortBlockedToStriped, false, BLOCK_LOAD_STRIPED)
    __LW_SORT(SortDescendingBlockedToStriped, true, BLOCK_LOAD_STRIPED)
};

}  // namespace cub
