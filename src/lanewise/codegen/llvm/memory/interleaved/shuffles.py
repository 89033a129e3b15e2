"""Converts between memory order, in which each lane's elements are adjacent, and one vector for each element.

x86 shuffles cheaply only within each 16-byte segment of a register, and NEON's registers are that long. So whole
segments are first put in place, which loads and stores do for nothing, and then transposed within themselves.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.emit.writer import Reg, Type, Writer

SEGMENT_BYTES = 16


def deinterleave(out: Writer, pieces: Sequence[Reg], count: int) -> list[Reg]:
    """`pieces`, end to end, hold `count` elements for each lane. Returns the vector of each of those elements."""
    type, padded = pieces[0].type, _power_of_two(count)
    if padded != count and type.lanes == count:
        return deinterleave(out, [out.shuffle(piece, range(padded)) for piece in pieces], padded)[:count]
    width = len(pieces) * type.lanes // count
    if (packed := _elements_in_a_word(type, count)) > 1:
        word = f"i{type.bits * packed}"
        words = deinterleave(out, [_reinterpret(out, piece, word) for piece in pieces], count // packed)
        shifts = range(0, type.bits * packed, type.bits)
        return [out.cast("trunc", out.binary("lshr", each, by), type.element) for each in words for by in shifts]
    length = SEGMENT_BYTES * 8 // type.bits
    if count == 1 or padded != count or width < length:
        whole = out.concatenate(pieces)
        return [out.shuffle(whole, range(first, width * count, count)) for first in range(count)]
    segments = regrouped(out, pieces, length)
    rows = [out.concatenate(segments[row::count]) for row in range(count)]
    # Both rotate the bits of an element's position. Only elements of 32 bits or more have an instruction to unzip.
    if type.bits >= 32:
        for _ in range(count.bit_length() - 1):
            rows = _unzipped(out, rows, length)
    else:
        for _ in range(length.bit_length() - 1):
            rows = _zipped(out, rows, length)
    return rows


def interleave(out: Writer, vectors: Sequence[Reg], pieces: int) -> list[Reg]:
    """The inverse of `deinterleave`. The result is cut into `pieces` equal vectors."""
    type, count = vectors[0].type, len(vectors)
    width, padded = type.lanes, _power_of_two(count)
    if padded != count:
        filled = [*vectors, *vectors[: padded - count]]
        if pieces == width:
            return [out.shuffle(piece, range(count)) for piece in interleave(out, filled, pieces)]
        order = [element * width + lane for lane in range(width) for element in range(count)]
        return regrouped(out, [out.shuffle(out.concatenate(filled), order)], width * count // pieces)
    if (packed := _elements_in_a_word(type, count)) > 1:
        words = [_packed(out, vectors[first : first + packed]) for first in range(0, count, packed)]
        return [_reinterpret(out, piece, type.element) for piece in interleave(out, words, pieces)]
    rows, length = list(vectors), min(SEGMENT_BYTES * 8 // type.bits, width)
    for _ in range(count.bit_length() - 1):
        rows = _zipped(out, rows, length)
    segments = [out.shuffle(row, range(first, first + length)) for first in range(0, width, length) for row in rows]
    return regrouped(out, rows if count == 1 else segments, width * count // pieces)


def permuted(out: Writer, registers: Sequence[Reg], order: Sequence[int]) -> list[Reg]:
    """Picks the elements numbered in `order` from `registers`, with a shuffle of two registers for each further one."""
    length, results = registers[0].type.lanes, []
    for first in range(0, len(order), length):
        picks = [divmod(at, length) for at in order[first : first + length]]
        source, *others = sorted({register for register, _ in picks})
        result, held = registers[source], [at for _, at in picks]
        for other in others:
            taken = [length + at if register == other else own for (register, at), own in zip(picks, held, strict=True)]
            result, held = out.shuffle(result, taken, registers[other]), list(range(length))
        results.append(out.shuffle(result, held))
    return results


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _elements_in_a_word(type: Type, count: int) -> int:
    """How many elements to move as one integer. Shifts take that apart faster than shuffles, for bytes and pairs."""
    if count != _power_of_two(count) or type.bits >= 32 or (type.bits == 16 and count > 2):
        return 1
    return min(32 // type.bits, count)


def _packed(out: Writer, vectors: Sequence[Reg]) -> Reg:
    bits = vectors[0].type.bits
    word, *others = (out.cast("zext", vector, f"i{bits * len(vectors)}") for vector in vectors)
    for position, other in enumerate(others, 1):
        word = out.binary("or", word, out.binary("shl", other, bits * position))
    return word


def _reinterpret(out: Writer, vector: Reg, element: str) -> Reg:
    type = Type(element, vector.type.lanes * vector.type.bits // Type(element).bits)
    return out.op(type, "bitcast ", vector, f" to {type}")


def regrouped(out: Writer, vectors: Sequence[Reg], length: int) -> list[Reg]:
    """The same elements in the same order, in vectors of `length`."""
    old = vectors[0].type.lanes
    if max(old, length) % min(old, length) or (ratio := length // old) & (ratio - 1):
        whole = out.concatenate([*vectors, *[vectors[0]] * (_power_of_two(len(vectors)) - len(vectors))])
        return [out.shuffle(whole, range(first, first + length)) for first in range(0, old * len(vectors), length)]
    if old <= length:
        return [
            out.concatenate(vectors[first : first + length // old]) for first in range(0, len(vectors), length // old)
        ]
    return [out.shuffle(vector, range(first, first + length)) for vector in vectors for first in range(0, old, length)]


def _zipped(out: Writer, rows: Sequence[Reg], length: int) -> list[Reg]:
    """Within each segment of `length` elements, alternates the first half of the rows with the second half."""
    width, half = rows[0].type.lanes, len(rows) // 2
    low = [at - at % length + at % length // 2 + at % 2 * width for at in range(width)]
    high = [at + length // 2 for at in low]
    return [out.shuffle(rows[row], picks, rows[row + half]) for row in range(half) for picks in (low, high)]


def _unzipped(out: Writer, rows: Sequence[Reg], length: int) -> list[Reg]:
    """The inverse of `_zipped`."""
    width = rows[0].type.lanes
    even = [at - at % length + 2 * at % length + (at % length >= length // 2) * width for at in range(width)]
    odd = [at + 1 for at in even]
    return [out.shuffle(rows[row], picks, rows[row + 1]) for picks in (even, odd) for row in range(0, len(rows), 2)]
