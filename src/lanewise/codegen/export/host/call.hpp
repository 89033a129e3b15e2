// Checks the arguments of one launch, as a call from Python does, and packs them for the driver.
#ifndef LANEWISE_FORMAT1_CALL_HPP
#define LANEWISE_FORMAT1_CALL_HPP

#include <complex>
#include <cstring>
#include <initializer_list>
#include <tuple>
#include <type_traits>
#include <utility>

#include "arrays.hpp"

namespace lanewise {
inline namespace format1 {
namespace host {

class Call {
public:
    // Solves `slope * size + rest == actual` for the size. `declared` is the left side as the user wrote it.
    static Size solve(const char* parameter, const std::string& declared, std::int64_t actual, Size slope, Size rest) {
        const Size size = (actual - rest) / slope;
        if (slope.value == 0 || (slope * size + rest).value != actual || size.value < 0 || size.value >= size_limit)
            throw ArgumentError("size-mismatch", parameter, "size " + declared + ", for a whole number from 0 to 2^48 - 1",
                                std::to_string(actual));
        return size;
    }

    static void expect(const char* parameter, const std::string& declared, std::int64_t actual, Size size) {
        if (actual != size.value)
            throw ArgumentError("size-mismatch", parameter, "size " + std::to_string(size.value) + " (" + declared + ")",
                                std::to_string(actual));
    }

    static void require(bool holds, const char* text, std::initializer_list<std::pair<const char*, Size>> sizes) {
        if (holds) return;
        std::string got;
        for (const auto& [name, size] : sizes) got += (got.empty() ? "" : ", ") + (name + (" = " + std::to_string(size.value)));
        throw ArgumentError("unmet-requirement", "requires", text, got.empty() ? "constants that break it" : got);
    }

    static void index(const std::string& parameter, std::int64_t value, Size bound) {
        if (value < 0 || value >= bound.value)
            throw ArgumentError("out-of-bounds", parameter, "an index in [0, " + std::to_string(bound.value) + ")",
                                std::to_string(value));
    }

    // Appends an argument, at an offset that is a multiple of its size.
    template <class T> void pass(T value) {
        const std::size_t offset = (packed.size() + sizeof(T) - 1) / sizeof(T) * sizeof(T);
        packed.resize(offset + sizeof(T));
        std::memcpy(&packed[offset], &value, sizeof(T));
    }

    void pass(Size size) {
        fits_dense_entry &= size.value < small_limit;
        pass(size.value);
    }

    template <class T, int Rank> void pass(const char* name, const Array<T, Rank>& array) {
        constexpr std::int64_t bytes = sizeof(T), unit = alignof(T);
        View view{name, std::int64_t(reinterpret_cast<std::uintptr_t>(array.data)), bytes, !std::is_const_v<T>, {}};
        const bool empty = std::count(array.shape.begin(), array.shape.end(), 0);
        double count = 1;
        for (int axis = 0; axis < Rank; ++axis) {
            const std::int64_t size = array.shape[axis];
            count *= empty ? 1 : double(size);
            if (size < 0 || size >= size_limit || count >= double(size_limit))
                throw ArgumentError("size-mismatch", name, "0 to 2^48 - 1 elements", "an axis of " + std::to_string(size));
            view.axes.push_back({size, empty || size == 1 ? 0 : (Size(array.strides[axis]) * bytes).value});
            fits_dense_entry &= size < small_limit;
        }
        pass(view.address);
        for (const Axis axis : view.axes) pass(axis.step / unit);
        if (!empty) {
            if (!view.address || view.address % unit)
                throw ArgumentError("type-mismatch", name, "elements aligned to " + std::to_string(unit) + " bytes",
                                    view.address ? "a pointer between two" : "a null pointer");
            const auto [start, stop] = view.reach();
            fits_dense_entry &= (Size(stop) - start).value / unit < small_limit;
            fits_dense_entry &= view.axes.back().size == 1 || view.axes.back().step == bytes;
        }
        arrays.push_back(std::move(view));
    }

    // `may_alias` lists the pairs of arrays that may be the same view, as indices with the lower one first.
    void check_aliasing(std::initializer_list<std::pair<std::size_t, std::size_t>> may_alias) const {
        for (std::size_t one = 0; one < arrays.size(); ++one) {
            const View& a = arrays[one];
            if (a.empty()) continue;
            if (a.written && a.may_overlap_itself())
                throw ArgumentError("aliased-arguments", a.name, "elements that do not overlap each other", "strides that may");
            for (std::size_t other = one + 1; other < arrays.size(); ++other) {
                const View& b = arrays[other];
                if (b.empty() || !(a.written || b.written)) continue;
                if (a.is_same_as(b) && std::count(may_alias.begin(), may_alias.end(), std::pair(one, other))) continue;
                if (a.may_overlap(b))
                    throw ArgumentError("aliased-arguments", b.name, "no element in common with `" + a.name + "`",
                                        a.is_same_as(b) ? "the same array" : "an array that may overlap it");
            }
        }
    }

    std::vector<char> packed;
    std::vector<View> arrays;
    bool fits_dense_entry = true;
};

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
