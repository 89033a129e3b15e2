// Rebuilds the message of a failed check or a `print` from the 64-bit words that the kernel wrote.
#ifndef LANEWISE_FORMAT1_REPORTS_HPP
#define LANEWISE_FORMAT1_REPORTS_HPP

#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "errors.hpp"

namespace lanewise {
inline namespace format1 {
namespace host {

using Word = std::uint64_t;
inline constexpr std::size_t failure_words = 23, print_words = 1 << 20;

// Part of a message: some text, and then a value unless `kind` is 0.
struct Piece {
    std::string text;
    char kind = 0;  // (b)oolean, (i)nteger, (u)nsigned, (f)loat, or (B)float16
    int bits = 0;
    const char* format = nullptr;  // a printf format for a long long or a double
};

// A check or a `print` in the source.
struct Site {
    const char *code, *file;
    int line;
    std::vector<Piece> pieces;  // The last has no value, and each of the others has one.
};

template <class Float> Float float_of(Word word) {
    Float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
}

inline double double_of(const Piece& piece, Word word) {
    if (piece.bits == 64) return float_of<double>(word);
    if (piece.bits == 32 || piece.kind == 'B') return float_of<float>(word << (32 - piece.bits));
    const int exponent = word >> 10 & 31, fraction = word & 1023;
    const double finite = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
    return (word >> 15 & 1 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);
}

// The shortest text that parses back to the value, in the style of Python's `repr`.
template <class Float> std::string shortest(Float value) {
    char digits[64];
    const bool plain = value == 0 || (std::abs(value) >= Float(1e-4) && std::abs(value) < Float(1e16));
    const auto form = plain ? std::chars_format::fixed : std::chars_format::scientific;
    const std::string text(digits, std::to_chars(digits, digits + sizeof digits, value, form).ptr);
    return plain && text.find('.') == text.npos ? text + ".0" : text;
}

template <class Number> std::string formatted(const char* format, Number value) {
    std::string text(std::snprintf(nullptr, 0, format, value), 0);
    std::snprintf(text.data(), text.size() + 1, format, value);
    return text;
}

inline std::string value_text(const Piece& piece, Word word) {
    if (piece.kind == 'f' || piece.kind == 'B') {
        double value = double_of(piece, word);
        if (std::isnan(value)) value = std::fabs(value);
        return piece.format ? formatted(piece.format, value) : piece.bits == 64 ? shortest(value) : shortest(float(value));
    }
    const int spare = 64 - piece.bits;
    const long long value = piece.kind == 'i' ? std::int64_t(word << spare) >> spare : word << spare >> spare;
    if (piece.kind == 'b' && !piece.format) return value ? "True" : "False";
    return formatted(piece.format ? piece.format : piece.kind == 'u' ? "%llu" : "%lld", value);
}

inline std::string site_text(const Site& site, const Word* values) {
    std::string text;
    for (const Piece& piece : site.pieces) text += piece.kind ? piece.text + value_text(piece, *values++) : piece.text;
    return text;
}

inline KernelError failure_of(const std::vector<Site>& sites, const Word* record) {
    const auto coordinates = [](const Word* xyz) {
        const std::string x = std::to_string(xyz[0]), y = ", " + std::to_string(xyz[1]), z = ", " + std::to_string(xyz[2]);
        return xyz[2] ? "(" + x + y + z + ")" : xyz[1] ? "(" + x + y + ")" : x;
    };
    const Site& site = sites.at(record[0] - 1);
    KernelError error(site.code, "thread " + coordinates(record + 1) + " of block " + coordinates(record + 4) + " " +
                                     site_text(site, record + 7) + "\n  --> " + site.file + ":" + std::to_string(site.line));
    error.file = site.file, error.line = site.line;
    for (int axis = 0; axis < 3; ++axis) error.thread[axis] = record[1 + axis], error.block[axis] = record[4 + axis];
    return error;
}

inline std::string printed(const std::vector<Site>& sites, const std::vector<Word>& words) {
    std::string text;
    for (std::size_t at = 0; at < words.size() && words[at];) {
        const Site& site = sites.at(words[at] - 1);
        text += site_text(site, words.data() + at + 1);
        at += site.pieces.size();
    }
    return text;
}

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
