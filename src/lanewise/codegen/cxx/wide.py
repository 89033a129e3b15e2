"""Spells a `WideAccess`. It moves 32-bit words, which are taken apart and put together in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression
from lanewise.codegen.cxx.half_pairs import HalfPair
from lanewise.ir.types import Scalar, boolean, u8
from lanewise.ir.values import Operand

_WORD = 4


def words_type(size: int) -> str:
    return f"lw_words<{size // _WORD}>"


def unpacked(dialect: Dialect, words: str, scalars: Sequence[Scalar]) -> Iterator[Expression]:
    for scalar, offset in zip(scalars, _offsets(scalars), strict=False):
        # A boolean in memory may be any byte.
        part = dialect.call("unpack", u8 if scalar is boolean else scalar, words, offset=offset)
        yield dialect.cast(boolean, part) if scalar is boolean else part


def packed(dialect: Dialect, values: Sequence[Expression], scalars: Sequence[Scalar]) -> str:
    """The initialiser of the words."""
    parts: dict[int, list[Expression]] = {}
    for value, scalar, offset in zip(values, scalars, _offsets(scalars), strict=False):
        parts.setdefault(offset // _WORD, []).append(value)
        if scalar.size > _WORD:
            parts[offset // _WORD + 1] = [dialect.call("high_word", scalar, value)]
    return "{{" + ", ".join(dialect.call("pack", None, *word).text for word in parts.values()) + "}}"


def paired(dialect: Dialect, pairs: Sequence[HalfPair], read: Callable[[Operand], Expression]) -> str:
    """As `packed`, for words that are each one operation on pairs."""

    def word(pair: HalfPair) -> str:
        operands = (dialect.call("pack", None, *map(read, side)) for side in (pair.left, pair.right))
        return dialect.call("half_pair", None, *operands, operator=pair.op).text

    return "{{" + ", ".join(map(word, pairs)) + "}}"


def _offsets(scalars: Sequence[Scalar]) -> Iterator[int]:
    return accumulate((scalar.size for scalar in scalars), initial=0)
