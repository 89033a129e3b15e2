// The types of a launcher's parameters, and tests for overlap that need only an array's address and strides.
#ifndef LANEWISE_FORMAT1_ARRAYS_HPP
#define LANEWISE_FORMAT1_ARRAYS_HPP

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <type_traits>
#include <vector>

#include "errors.hpp"

namespace lanewise {
inline namespace format1 {

struct f16 { std::uint16_t bits; };
struct bf16 { std::uint16_t bits; };

// The number of blocks along each axis.
struct Grid { std::int64_t x, y = 1, z = 1; };

// A view of memory on the GPU, which it does not own. Strides count elements, and default to row-major order.
template <class T, int Rank> struct Array {
    Array(T* first, std::int64_t size) : data(first), shape{size}, strides{1} {
        static_assert(Rank == 1, "give a size for each axis: {pointer, {rows, columns}}");
    }

    template <int Count> Array(T* first, const std::int64_t (&sizes)[Count]) : data(first) {
        static_assert(Count == Rank, "give a size for each axis");
        std::uint64_t stride = 1;
        for (int axis = Rank; axis--; stride *= sizes[axis]) shape[axis] = sizes[axis], strides[axis] = stride;
    }

    template <int Count> Array(T* first, const std::int64_t (&sizes)[Count], const std::int64_t (&steps)[Count])
        : Array(first, sizes) {
        std::copy_n(steps, Rank, strides.begin());
    }

    template <class Writable, class = std::enable_if_t<std::is_same_v<const Writable, T>>>
    Array(const Array<Writable, Rank>& other) : data(other.data), shape(other.shape), strides(other.strides) {}

    T* data;
    std::array<std::int64_t, Rank> shape{}, strides{};
};

namespace host {

inline constexpr std::int64_t size_limit = std::int64_t(1) << 48, small_limit = 1 << 30;

// An integer whose division rounds down, as in Python, and whose arithmetic throws if it overflows 64 bits.
struct Size {
    Size(std::int64_t number) : value(number) {}
    std::int64_t value;

    friend Size operator+(Size a, Size b) { return check(double(a.value) + double(b.value)), a.value + b.value; }
    friend Size operator*(Size a, Size b) { return check(double(a.value) * double(b.value)), a.value * b.value; }
    friend Size operator-(Size a, Size b) { return a + b * -1; }
    friend Size operator/(Size a, Size b) {
        if (b.value == 0) return 0;
        return a.value / b.value - (a.value % b.value != 0 && (a.value < 0) != (b.value < 0));
    }

private:
    static void check(double near) {
        if (near > 9e18 || near < -9e18)
            throw ArgumentError("size-mismatch", "sizes", "arithmetic that stays within 64 bits", "an overflow");
    }
};

struct Axis { std::int64_t size, step; };

// An array with its type erased. Steps are strides in bytes, and are 0 for an axis of size 1 or an empty array.
struct View {
    std::string name;
    std::int64_t address, element_size;
    bool written;
    std::vector<Axis> axes;

    bool empty() const {
        return std::any_of(axes.begin(), axes.end(), [](Axis axis) { return axis.size == 0; });
    }

    // One field of each record. If that field is an array, `inner` has its axes.
    View field(const std::string& path, std::int64_t offset, std::int64_t size, std::vector<Axis> inner) const {
        inner.insert(inner.begin(), axes.begin(), axes.end());
        return {name + "." + path, address + offset, size, written, inner};
    }

    // The half-open range of addresses that the array spans. With a `period`, the axes whose steps are multiples of
    // it are ignored, which gives the range modulo that period.
    std::array<std::int64_t, 2> reach(std::int64_t period = 0) const {
        std::array<Size, 2> ends{address, Size(address) + element_size};
        for (const Axis axis : axes)
            if (!period || axis.step % period) ends[axis.step > 0] = ends[axis.step > 0] + Size(axis.step) * (axis.size - 1);
        return {ends[0].value, ends[1].value};
    }

    bool is_same_as(const View& other) const {
        const auto same = [](Axis a, Axis b) { return a.size == b.size && a.step == b.step; };
        return address == other.address && element_size == other.element_size &&
               std::equal(axes.begin(), axes.end(), other.axes.begin(), other.axes.end(), same);
    }

    // False if each axis steps past all the bytes that the axes with smaller steps span.
    bool may_overlap_itself() const {
        std::vector<Axis> ordered = axes;
        std::sort(ordered.begin(), ordered.end(), [](Axis a, Axis b) { return std::abs(a.step) < std::abs(b.step); });
        std::int64_t covered = element_size;
        for (const Axis axis : ordered) {
            if (axis.size > 1 && std::abs(axis.step) < covered) return true;
            covered += std::abs(axis.step) * (axis.size - 1);
        }
        return false;
    }

    // False for arrays that lie apart, or that interleave with some period, as two columns of a matrix do.
    bool may_overlap(const View& other) const {
        if (reach()[1] <= other.reach()[0] || other.reach()[1] <= reach()[0]) return false;
        std::vector<std::int64_t> periods{0};
        for (const View* view : {this, &other})
            for (const Axis axis : view->axes) periods.push_back(std::abs(axis.step)), periods[0] = std::gcd(periods[0], axis.step);
        return std::none_of(periods.begin(), periods.end(), [&](std::int64_t period) {
            if (period == 0) return false;
            const auto ours = reach(period), theirs = other.reach(period);
            const std::int64_t gap = ((theirs[0] - ours[0]) % period + period) % period;
            return ours[1] - ours[0] <= gap && gap + (theirs[1] - theirs[0]) <= period;
        });
    }
};

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
