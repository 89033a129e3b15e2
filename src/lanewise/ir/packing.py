"""Moves a record's scalars into the 64-bit words of its little-endian bytes, and back. Padding is zero."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.builder import Builder
from lanewise.ir.types import Record, boolean, i64, scalars_of, u64
from lanewise.ir.values import Constant, Operand


def pack(builder: Builder, record: Record, leaves: Sequence[Operand]) -> list[Operand]:
    words: list[Operand] = [Constant(u64, 0)] * -(-record.size // 8)
    for (field, position), leaf in zip(scalars_of(record), leaves, strict=True):
        word, byte = divmod(field.offset_of(position), 8)
        bits = leaf if field.type is boolean else builder.prim("bitcast", leaf, to=field.type.unsigned)
        words[word] = builder.prim("or", words[word], builder.prim("shl", builder.convert(bits, u64), 8 * byte))
    return [builder.prim("bitcast", word, to=i64) for word in words]


def unpack(builder: Builder, record: Record, words: Sequence[Operand]) -> list[Operand]:
    leaves = []
    for field, position in scalars_of(record):
        word, byte = divmod(field.offset_of(position), 8)
        shifted = builder.prim("shr", builder.prim("bitcast", words[word], to=u64), 8 * byte)
        if field.type is boolean:
            leaves.append(builder.prim("ne", builder.prim("and", shifted, 0xFF), 0))
        else:
            leaves.append(builder.prim("bitcast", builder.convert(shifted, field.type.unsigned), to=field.type))
    return leaves
