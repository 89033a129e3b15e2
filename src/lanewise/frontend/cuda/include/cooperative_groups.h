// Cooperative groups: blocks, tiles of up to a warp, coalesced groups, and the grid.
#pragma once
#include <lanewise/collectives.h>

namespace cooperative_groups {

// A group whose kind is a value. Once calls are inlined that is a constant, and only one branch is left.
class thread_group {
public:
    enum __kind { __block, __tile, __lanes, __grid };
    __LW_DEVICE thread_group(__kind kind, unsigned rank, unsigned size, unsigned mask = 0)
        : __kind_(kind), __rank(rank), __size(size), __mask(mask) {}
    __LW_DEVICE unsigned thread_rank() const { return __rank; }
    __LW_DEVICE unsigned size() const { return __size; }
    __LW_DEVICE unsigned num_threads() const { return __size; }
    __LW_DEVICE void sync() const {
        if (__kind_ == __block) __lw_barrier();
        else if (__kind_ == __grid) __lw_grid_barrier();
        else if (__size > 32 && __kind_ == __tile) __lw_unsupported("a tile of more than a warp");
        else __syncwarp(__mask);
    }

    __kind __kind_;
    unsigned __rank, __size, __mask;
};

__LW_DEVICE thread_group __tile_of(unsigned size) {
    unsigned rank = __lw_thread_rank();
    return {thread_group::__tile, rank % size, size, size >= 32 ? ~0u : ((1u << size) - 1) << rank % 32 / size * size};
}

class thread_block {
public:
    static __LW_DEVICE void sync() { __lw_barrier(); }
    static __LW_DEVICE unsigned thread_rank() { return __lw_thread_rank(); }
    static __LW_DEVICE unsigned size() { return __lw_block_size(); }
    static __LW_DEVICE unsigned num_threads() { return size(); }
    static __LW_DEVICE dim3 group_index() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
    static __LW_DEVICE dim3 thread_index() { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
    static __LW_DEVICE dim3 dim_threads() { return {blockDim.x, blockDim.y, blockDim.z}; }
    static __LW_DEVICE dim3 group_dim() { return dim_threads(); }
    __LW_DEVICE operator thread_group() const { return {thread_group::__block, thread_rank(), size()}; }
};
template <unsigned...> struct block_tile_memory {};
__LW_DEVICE thread_block this_thread_block() { return {}; }
template <unsigned... N> __LW_DEVICE thread_block this_thread_block(block_tile_memory<N...>&) { return {}; }

class grid_group {
    using Count = unsigned long long;

public:
    static __LW_DEVICE bool is_valid() { return true; }
    static __LW_DEVICE void sync() { __lw_grid_barrier(); }
    static __LW_DEVICE Count block_rank() { return ((Count)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    static __LW_DEVICE Count num_blocks() { return (Count)gridDim.x * gridDim.y * gridDim.z; }
    static __LW_DEVICE Count thread_rank() { return block_rank() * __lw_block_size() + __lw_thread_rank(); }
    static __LW_DEVICE Count size() { return num_blocks() * __lw_block_size(); }
    static __LW_DEVICE Count num_threads() { return size(); }
    static __LW_DEVICE dim3 block_index() { return thread_block::group_index(); }
    static __LW_DEVICE dim3 dim_blocks() { return {gridDim.x, gridDim.y, gridDim.z}; }
    static __LW_DEVICE dim3 group_dim() { return dim_blocks(); }
    __LW_DEVICE operator thread_group() const { return thread_group(thread_group::__grid, thread_rank(), size()); }
};
__LW_DEVICE grid_group this_grid() { return {}; }

template <unsigned Size, class Parent = void> class thread_block_tile;
template <unsigned Size> class thread_block_tile<Size, void> {
    template <class R, class T> static __LW_DEVICE R __call(const char* name, T value, int lane = 0) {
        if constexpr (Size > 32) __lw_unsupported("a tile of more than a warp");
        return __lw_group<R>(name, Size, value, lane);
    }
    unsigned __meta_rank, __meta_size;

public:
    __LW_DEVICE thread_block_tile(unsigned rank, unsigned size) : __meta_rank(rank), __meta_size(size) {}
    static __LW_DEVICE unsigned thread_rank() { return __lw_thread_rank() % Size; }
    static constexpr unsigned size() { return Size; }
    static constexpr unsigned num_threads() { return Size; }
    __LW_DEVICE unsigned meta_group_rank() const { return __meta_rank; }
    __LW_DEVICE unsigned meta_group_size() const { return __meta_size; }
    __LW_DEVICE operator thread_group() const { return __tile_of(Size); }

    static __LW_DEVICE void sync() { __call<void>("sync", 0); }
    template <class T> static __LW_DEVICE T shfl(T x, int rank) { return __call<T>("shuffle", x, rank); }
    template <class T> static __LW_DEVICE T shfl_up(T x, unsigned by) { return __call<T>("shuffle_up", x, by); }
    template <class T> static __LW_DEVICE T shfl_down(T x, unsigned by) { return __call<T>("shuffle_down", x, by); }
    template <class T> static __LW_DEVICE T shfl_xor(T x, unsigned bits) { return __call<T>("shuffle_xor", x, bits); }
    static __LW_DEVICE int any(int holds) { return __call<bool>("any", holds != 0); }
    static __LW_DEVICE int all(int holds) { return __call<bool>("all", holds != 0); }
    static __LW_DEVICE unsigned ballot(int holds) { return __call<unsigned>("ballot", holds != 0); }
    template <class T> static __LW_DEVICE unsigned match_any(T x) { return __call<unsigned>("match_any", x); }
    template <class T> static __LW_DEVICE unsigned match_all(T x, int& same) {
        same = __call<bool>("match_all", x);
        return same ? ~0u >> (32 - Size) : 0;
    }

    template <class T, class F> static __LW_DEVICE T __reduce(T value, F op) {
        if constexpr (Size > 32) __lw_unsupported("a tile of more than a warp");
        return __lw_reduce<Size>(value, op);
    }
    template <class T, class F> static __LW_DEVICE T __scan(T value, F op) {
        if constexpr (Size > 32) __lw_unsupported("a tile of more than a warp");
        return __lw_scan<Size>(value, op);
    }
};
template <unsigned Size, class Parent> class thread_block_tile : public thread_block_tile<Size, void> {
public:
    __LW_DEVICE thread_block_tile(unsigned rank, unsigned size) : thread_block_tile<Size, void>(rank, size) {}
};

template <unsigned Size, class Parent> __LW_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return {parent.thread_rank() / Size, (parent.size() + Size - 1) / Size};
}
__LW_DEVICE thread_group tiled_partition(const thread_group& parent, unsigned size) {
    if (parent.__kind_ == thread_group::__lanes) __lw_unsupported("a tile of a coalesced group");
    return __tile_of(size);
}
__LW_DEVICE thread_block_tile<1> this_thread() { return {__lw_thread_rank(), __lw_block_size()}; }

class coalesced_group : public thread_group {
    // The lane of the member with this rank.
    __LW_DEVICE int __lane(unsigned rank) const {
        unsigned rest = __mask;
        for (unsigned k = 0; k < rank; ++k) rest &= rest - 1;
        return __ffs(rest) - 1;
    }
    // Turns a mask of lanes into one of ranks.
    __LW_DEVICE unsigned __ranks(unsigned lanes) const {
        unsigned ranks = 0;
        for (unsigned rest = __mask, k = 0; rest; rest &= rest - 1, ++k) ranks |= (lanes & rest & -rest ? 1u : 0u) << k;
        return ranks;
    }

public:
    explicit __LW_DEVICE coalesced_group(unsigned mask)
        : thread_group(__lanes, __popc(mask & ((1u << __lw_thread_rank() % 32) - 1)), __popc(mask), mask) {}
    __LW_DEVICE unsigned meta_group_rank() const { return 0; }
    __LW_DEVICE unsigned meta_group_size() const { return 1; }
    template <class T> __LW_DEVICE T shfl(T x, unsigned rank) const {
        return __lw_warp<T>("shuffle", __mask, 32, x, __lane(rank % __size));
    }
    template <class T> __LW_DEVICE T shfl_up(T x, unsigned by) const { return shfl(x, by <= __rank ? __rank - by : __rank); }
    template <class T> __LW_DEVICE T shfl_down(T x, unsigned by) const {
        return shfl(x, __rank + by < __size ? __rank + by : __rank);
    }
    __LW_DEVICE int any(int holds) const { return __any_sync(__mask, holds); }
    __LW_DEVICE int all(int holds) const { return __all_sync(__mask, holds); }
    __LW_DEVICE unsigned ballot(int holds) const { return __ranks(__ballot_sync(__mask, holds)); }
    template <class T> __LW_DEVICE unsigned match_any(T x) const { return __ranks(__match_any_sync(__mask, x)); }

    template <class T, class F> __LW_DEVICE T __scan(T value, F op) const {
        for (unsigned by = 1; by < 32; by *= 2) {
            T before = shfl_up(value, by);
            if (by <= __rank) value = op(before, value);
        }
        return value;
    }
    template <class T, class F> __LW_DEVICE T __reduce(T value, F op) const {
        if constexpr (__lw_is_sum<T, F>) return __lw_warp<T>("reduce_add", __mask, 32, value, 0);
        else return shfl(__scan(value, op), __size - 1);
    }
};
__LW_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
template <class Group, class Label> __LW_DEVICE coalesced_group labeled_partition(const Group& group, Label label) {
    return coalesced_group(__match_any_sync(thread_group(group).__mask, label));
}
template <class Group> __LW_DEVICE coalesced_group binary_partition(const Group& group, bool holds) {
    unsigned members = thread_group(group).__mask, holding = __ballot_sync(members, holds);
    return coalesced_group(holds ? holding : members & ~holding);
}

template <class Group> __LW_DEVICE void sync(const Group& group) { group.sync(); }
template <class Group> __LW_DEVICE void synchronize(const Group& group) { group.sync(); }
template <class Group> __LW_DEVICE auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> __LW_DEVICE auto group_size(const Group& group) { return group.size(); }

// `less` and `greater` give the lesser and the greater value, unlike those of the standard library.
template <class T> struct plus : __lw_adds { __LW_DEVICE T operator()(T a, T b) const { return a + b; } };
template <class T> struct less { __LW_DEVICE T operator()(T a, T b) const { return b < a ? b : a; } };
template <class T> struct greater { __LW_DEVICE T operator()(T a, T b) const { return a < b ? b : a; } };
template <class T> struct bit_and { __LW_DEVICE T operator()(T a, T b) const { return a & b; } };
template <class T> struct bit_or { __LW_DEVICE T operator()(T a, T b) const { return a | b; } };
template <class T> struct bit_xor { __LW_DEVICE T operator()(T a, T b) const { return a ^ b; } };

template <class Group, class T, class F> __LW_DEVICE auto reduce(const Group& group, T value, F op) {
    return group.template __reduce<decltype(op(value, value))>(value, op);
}
template <class Group, class T, class F = plus<T>> __LW_DEVICE auto inclusive_scan(const Group& group, T value, F op = F()) {
    return group.template __scan<decltype(op(value, value))>(value, op);
}
template <class Group, class T, class F = plus<T>> __LW_DEVICE auto exclusive_scan(const Group& group, T value, F op = F()) {
    auto before = group.shfl_up(inclusive_scan(group, value, op), 1);
    return group.thread_rank() == 0 ? decltype(before){} : before;
}

// Each call is one batch.
template <class Group> __LW_DEVICE void memcpy_async(const Group& group, void* to, const void* from, size_t bytes) {
    __lw_copy_async(to, from, bytes, group.thread_rank(), group.size());
    __lw_commit_copies();
}
template <class Group, class T>
__LW_DEVICE void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
    memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}
template <unsigned Pending, class Group> __LW_DEVICE void wait_prior(const Group& group) {
    __lw_wait_copies(Pending);
    group.sync();
}
template <class Group> __LW_DEVICE void wait(const Group& group) { wait_prior<0>(group); }

}  // namespace cooperative_groups
