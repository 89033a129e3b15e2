// Typed warps for C++20 kernels: a shuffle needs a handle to a whole warp or tile, and a split consumes that handle.
//
// C++ cannot refuse the use of a handle that has been consumed, so that mistake traps at run time. In a correct
// kernel, the optimiser removes the test along with the rest of the handle.
#ifndef LANEWISE_WARP_HPP
#define LANEWISE_WARP_HPP

#ifndef __cpp_concepts
#error "lanewise/warp.hpp needs C++20: compile with -std=c++20"
#endif

#include "lanes.hpp"

#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
#include <utility>  // Callers need std::move.
#endif

namespace lanewise {

// A value that is the same in all lanes of the group that made it.
template <class T> class Uniform {
public:
    // The caller promises that `value` is uniform. Nothing checks this.
    LANEWISE_DEVICE static constexpr Uniform from(T value) { return Uniform(value); }
    LANEWISE_DEVICE constexpr T get() const { return value_; }

private:
    LANEWISE_DEVICE constexpr explicit Uniform(T value) : value_(value) {}
    T value_;
};

// A value that may differ from lane to lane.
template <class T> class PerLane {
public:
    LANEWISE_DEVICE constexpr PerLane(T value) : value_(value) {}
    LANEWISE_DEVICE constexpr PerLane(Uniform<T> value) : value_(value.get()) {}
    LANEWISE_DEVICE static constexpr PerLane from(T value) { return value; }
    LANEWISE_DEVICE constexpr T get() const { return value_; }
    LANEWISE_DEVICE friend constexpr PerLane operator+(PerLane a, PerLane b) { return T(a.value_ + b.value_); }
    LANEWISE_DEVICE friend constexpr PerLane operator-(PerLane a, PerLane b) { return T(a.value_ - b.value_); }
    LANEWISE_DEVICE friend constexpr PerLane operator*(PerLane a, PerLane b) { return T(a.value_ * b.value_); }

private:
    T value_;
};

// Sets of lanes, as types. A half's type records the splits that led to it, and `dynamic` says whether any of them
// was decided at run time. Lanes count from the start of the tile.

template <int Width> struct Tiled {
    static constexpr int width = Width;
    static constexpr bool whole = true, dynamic = false;
    static constexpr Mask lanes = ~Mask(0) >> (warp_size - Width);
    LANEWISE_DEVICE static bool has(int) { return true; }
};

namespace detail {

// The lanes of `Set` for which `(lane & Bit) == Value`. `Bit` is 0 for a split that is decided at run time.
template <class Set, class Other, int Bit, int Value, Mask Lanes> struct Half {
    using Parent = Set;
    using Complement = Other;
    static constexpr int width = Set::width;
    static constexpr bool whole = false, dynamic = Set::dynamic || Bit == 0;
    static constexpr Mask lanes = Set::lanes & Lanes;
    LANEWISE_DEVICE static bool has(int lane) { return Set::has(lane) && (lane & Bit) == Value; }
};

inline constexpr Mask every_lane = ~Mask(0), even_lanes = every_lane / 3;
template <class Set> inline constexpr Mask low_lanes = Tiled<Set::width / 2>::lanes;

template <class A, class B> inline constexpr bool same = false;
template <class A> inline constexpr bool same<A, A> = true;

struct Access;

}  // namespace detail

template <class Set> struct OddOf;
template <class Set> struct HighOf;
template <class Set> struct RestOf;
template <class S> struct EvenOf : detail::Half<S, OddOf<S>, 1, 0, detail::even_lanes> {};
template <class S> struct OddOf : detail::Half<S, EvenOf<S>, 1, 1, ~detail::even_lanes> {};
template <class S> struct LowOf : detail::Half<S, HighOf<S>, S::width / 2, 0, detail::low_lanes<S>> {};
template <class S> struct HighOf : detail::Half<S, LowOf<S>, S::width / 2, S::width / 2, ~detail::low_lanes<S>> {};
template <class S> struct ChosenOf : detail::Half<S, RestOf<S>, 0, 0, detail::every_lane> {};
template <class S> struct RestOf : detail::Half<S, ChosenOf<S>, 0, 0, detail::every_lane> {};

using All = Tiled<warp_size>;
using Even = EvenOf<All>;
using Odd = OddOf<All>;
using LowHalf = LowOf<All>;
using HighHalf = HighOf<All>;

template <class Set> concept HasEveryLane = Set::whole;
template <class Set> concept IsTheWholeWarp = detail::same<Set, All>;
template <class Set> concept HasTwoLanes = Set::width > 1;
template <class A, class B> concept HalvesOfOneSplit = detail::same<typename A::Complement, B>;
template <int Width, class Set> concept PowerOfTwoThatFits = Width > 0 && Width <= Set::width && !(Width & (Width - 1));

template <class Set> class Warp;
template <int Width> using Tile = Warp<Tiled<Width>>;

template <class Set> struct [[nodiscard]] Halves {
    Warp<Set> first;
    Warp<typename Set::Complement> second;
};

template <class Set> class [[nodiscard]] Warp {
public:
    // Every lane of the warp calls this, once, before any branch that may split them.
    LANEWISE_DEVICE static Warp kernel_entry() requires IsTheWholeWarp<Set> { return Warp(detail::every_lane); }

    Warp(const Warp&) = delete;
    Warp& operator=(const Warp&) = delete;
    LANEWISE_DEVICE Warp(Warp&& other) noexcept : chosen_(other.take()) {}
    // It returns void, since nvcc would warn that a reference to a handle is discarded.
    LANEWISE_DEVICE void operator=(Warp&& other) noexcept {
        chosen_ = other.take();
        valid_ = true;
    }

    // True on the handle's own lanes.
    LANEWISE_DEVICE explicit operator bool() const {
        trap_unless(valid_);
        return Set::has(lane()) && (!Set::dynamic || (chosen_ >> lane() & 1));
    }

    // The handle's lanes, as the mask that a raw intrinsic takes.
    LANEWISE_DEVICE Mask mask() const {
        trap_unless(valid_);
        return (Set::dynamic ? Set::lanes & chosen_ : Set::lanes) << first_lane();
    }

    LANEWISE_DEVICE int rank() const requires HasEveryLane<Set> { return lane(); }
    LANEWISE_DEVICE static constexpr int size() requires HasEveryLane<Set> { return Set::width; }

    template <int Width> LANEWISE_DEVICE Tile<Width> tile() const
        requires HasEveryLane<Set> && PowerOfTwoThatFits<Width, Set> {
        trap_unless(valid_);
        return Tile<Width>(detail::every_lane);
    }

    LANEWISE_DEVICE Halves<EvenOf<Set>> diverge_even_odd() && { return split<EvenOf<Set>>(); }
    LANEWISE_DEVICE Halves<LowOf<Set>> diverge_halves() && requires HasTwoLanes<Set> { return split<LowOf<Set>>(); }

    // Splits by a mask, which must be the same in every lane, as the result of a ballot is.
    LANEWISE_DEVICE Halves<ChosenOf<Set>> diverge_dynamic(Uniform<Mask> lanes) && {
        return split<ChosenOf<Set>>(lanes.get(), ~lanes.get());
    }
    template <class Integer> LANEWISE_DEVICE Halves<ChosenOf<Set>> diverge_dynamic(Integer lanes) && {
        static_assert(!detail::same<Integer, bool>, "diverge_dynamic takes a mask: pass ballot(condition)");
        return split<ChosenOf<Set>>(Mask(lanes), ~Mask(lanes));
    }

    // `source` is taken modulo the width. The other shuffles give the caller's own value if their source
    // lies outside the tile.
    template <class T> LANEWISE_DEVICE PerLane<T> shuffle(PerLane<T> v, int source) const requires HasEveryLane<Set> {
        return detail::shuffle_bytes<detail::Shuffle::index>(mask(), v.get(), source, Set::width);
    }
    template <class T> LANEWISE_DEVICE PerLane<T> shuffle_xor(PerLane<T> v, int bits) const requires HasEveryLane<Set> {
        return shuffle_by<detail::Shuffle::butterfly>(v.get(), bits);
    }
    template <class T> LANEWISE_DEVICE PerLane<T> shuffle_up(PerLane<T> v, unsigned by) const requires HasEveryLane<Set> {
        return shuffle_by<detail::Shuffle::up>(v.get(), by);
    }
    template <class T> LANEWISE_DEVICE PerLane<T> shuffle_down(PerLane<T> v, unsigned by) const requires HasEveryLane<Set> {
        return shuffle_by<detail::Shuffle::down>(v.get(), by);
    }

    LANEWISE_DEVICE Uniform<Mask> ballot(PerLane<bool> p) const requires HasEveryLane<Set> {
        return Uniform<Mask>::from(detail::ballot(mask(), p.get()) >> first_lane() & Set::lanes);
    }

    template <class T> LANEWISE_DEVICE Uniform<T> reduce_sum(PerLane<T> v) const requires HasEveryLane<Set> {
        T sum = v.get();
        for (int bit = Set::width / 2; bit > 0; bit /= 2) sum = detail::add(sum, shuffle_by<detail::Shuffle::butterfly>(sum, bit));
        return Uniform<T>::from(sum);
    }

    template <class T> LANEWISE_DEVICE PerLane<T> inclusive_sum(PerLane<T> v) const requires HasEveryLane<Set> {
        T sum = v.get();
        for (int by = 1; by < Set::width; by *= 2) {
            const T before = shuffle_by<detail::Shuffle::up>(sum, by);
            if (lane() >= by) sum = before + sum;
        }
        return sum;
    }

    // The only collective that orders the lanes' accesses to memory.
    LANEWISE_DEVICE void sync() const requires HasEveryLane<Set> { detail::sync(mask()); }

private:
    template <class> friend class Warp;
    friend struct detail::Access;

    LANEWISE_DEVICE explicit Warp(Mask chosen) : chosen_(chosen) {}

    LANEWISE_DEVICE static int first_lane() { return Set::width == warp_size ? 0 : detail::lane() & -Set::width; }
    LANEWISE_DEVICE static int lane() { return Set::width == warp_size ? detail::lane() : detail::lane() & (Set::width - 1); }
    LANEWISE_DEVICE static void trap_unless(bool holds) { if (!holds) detail::trap(); }

    // Consumes the handle.
    LANEWISE_DEVICE Mask take() {
        trap_unless(valid_);
        valid_ = false;
        return chosen_;
    }

    template <class First>
    LANEWISE_DEVICE Halves<First> split(Mask first = detail::every_lane, Mask second = detail::every_lane) {
        const Mask chosen = take();
        return {Warp<First>(chosen & first), Warp<typename First::Complement>(chosen & second)};
    }

    // The hardware reads only the low bits of a distance, and lets `xor` reach into an earlier tile.
    template <detail::Shuffle mode, class T> LANEWISE_DEVICE T shuffle_by(T value, unsigned by) const {
        return detail::shuffle_bytes<mode>(mask(), value, by < Set::width ? by : 0, Set::width);
    }

    Mask chosen_;  // The lanes that remain after the run-time splits that led to this handle.
    bool valid_ = true;
};

struct detail::Access {
    template <class A, class B> LANEWISE_DEVICE static Warp<typename A::Parent> merge(Warp<A>& a, Warp<B>& b) {
        using Parent = typename A::Parent;
        const Mask one = a.take(), other = b.take();
        // Halves of two run-time splits have the same types, so only their lanes tell them apart.
        if constexpr (same<A, ChosenOf<Parent>> || same<B, ChosenOf<Parent>>)
            a.trap_unless(Parent::dynamic ? !(one & other) : one == Mask(~other));
        else
            a.trap_unless(one == other);
        return Warp<Parent>(one | other);
    }
};

template <class A, class B>
LANEWISE_DEVICE Warp<typename A::Parent> merge(Warp<A>&& a, Warp<B>&& b) requires HalvesOfOneSplit<A, B> {
    return detail::Access::merge(a, b);
}

// Calls each function on its own lanes with its half, and gives each lane its result. `warp` cannot be used
// inside them.
template <class Set, class Then, class Else>
LANEWISE_DEVICE auto with_diverged(Warp<Set>& warp, bool condition, Then then_fn, Else else_fn) requires HasEveryLane<Set> {
    const Uniform<Mask> lanes = warp.ballot(condition);
    struct Split {
        Warp<Set>& parent;
        Halves<ChosenOf<Set>> halves;
        LANEWISE_DEVICE ~Split() { parent = detail::Access::merge(halves.first, halves.second); }
    } split{warp, static_cast<Warp<Set>&&>(warp).diverge_dynamic(lanes)};
    return condition ? then_fn(split.halves.first) : else_fn(split.halves.second);
}

}  // namespace lanewise

#endif
