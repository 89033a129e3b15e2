"""Spells a `WideAccess`. It moves 32-bit words, which are taken apart and put together in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression
from lanewise.ir.types import Scalar

_WORD = 4


def words_type(size: int) -> str:
    return f"lw_words<{size // _WORD}>"


def unpacked(dialect: Dialect, words: str, scalars: Sequence[Scalar]) -> Iterator[Expression]:
    for scalar, offset in zip(scalars, _offsets(scalars), strict=False):
        yield dialect.call("unpack", scalar, words, offset=offset)


def packed(dialect: Dialect, values: Sequence[Expression], scalars: Sequence[Scalar]) -> str:
    """The initialiser of the words."""
    parts: dict[int, list[Expression]] = {}
    for value, scalar, offset in zip(values, scalars, _offsets(scalars), strict=False):
        parts.setdefault(offset // _WORD, []).append(value)
        if scalar.size > _WORD:
            parts[offset // _WORD + 1] = [dialect.call("high_word", scalar, value)]
    return "{{" + ", ".join(dialect.call("pack", None, *word).text for word in parts.values()) + "}}"


def _offsets(scalars: Sequence[Scalar]) -> Iterator[int]:
    return accumulate((scalar.size for scalar in scalars), initial=0)
