"""Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" (Salmon, Moraes, Dror and Shaw, 2011)."""

from typing import Any

from lanewise.ir.types import f32, f64, i32, i64, u32, u64
from lanewise.language.definition import func
from lanewise.language.names import cospi, log, sqrt


@func
def philox(seed: Any, stream: Any, counter: Any) -> Any:
    """Returns the four 32-bit outputs. The key is `seed`, and the 128-bit counter has `stream` in its high half."""
    key_low, key_high = u32(seed), u32(seed >> 32)
    a, b, c, d = u32(counter), u32(counter >> 32), u32(stream), u32(stream >> 32)
    for _ in range(10):
        first, second = u64(a) * 0xD2511F53, u64(c) * 0xCD9E8D57
        a, b, c, d = u32(second >> 32) ^ b ^ key_low, u32(second), u32(first >> 32) ^ d ^ key_high, u32(first)
        key_low += 0x9E3779B9
        key_high += 0xBB67AE85
    return a, b, c, d


@func
def _unit_float(word: Any) -> Any:
    """An f32 in [0, 1), from the top 24 bits of `word`."""
    return f32(i32(word >> 8)) * 2.0**-24


@func
def random_bits(seed: Any, stream: Any, counter: Any) -> Any:
    return philox(seed, stream, counter)[0]


@func
def random_uniform(seed: Any, stream: Any, counter: Any) -> Any:
    return _unit_float(philox(seed, stream, counter)[0])


@func
def random_normal(seed: Any, stream: Any, counter: Any) -> Any:
    """The Box-Muller transform. Adding `2**-24` keeps the logarithm's argument above zero."""
    words = philox(seed, stream, counter)
    return sqrt(-2.0 * log(_unit_float(words[0]) + 2.0**-24)) * cospi(2.0 * _unit_float(words[1]))


@func
def _unit_double(high: Any, low: Any) -> Any:
    """An f64 in [0, 1), from the top 53 bits of two words."""
    return f64(i64(high) << 21 | i64(low >> 11)) * 2.0**-53


@func
def random_uniform_f64(seed: Any, stream: Any, counter: Any) -> Any:
    words = philox(seed, stream, counter)
    return _unit_double(words[0], words[2])


@func
def random_normal_f64(seed: Any, stream: Any, counter: Any) -> Any:
    a, b, c, d = philox(seed, stream, counter)
    return sqrt(-2.0 * log(_unit_double(a, c) + 2.0**-53)) * cospi(2.0 * _unit_double(b, d))
