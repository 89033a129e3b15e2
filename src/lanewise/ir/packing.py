"""Moves a record's scalars into the 64-bit words of its little-endian bytes, and back. Padding is zero."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.builder import Builder
from lanewise.ir.types import SCALARS, Record, Scalar, boolean, i64, scalars_of, u8, u32, u64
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


def split_bits(builder: Builder, value: Operand, size: int) -> list[Operand]:
    """The bytes of `value`, lowest first, as unsigned pieces of `size` bytes."""
    piece, bits = SCALARS[f"u{8 * size}"], with_bits_of(builder, value, value.type.unsigned)
    if bits.type is piece:
        return [bits]
    wide = builder.convert(bits, u64 if bits.type is u64 else u32)
    return [builder.convert(builder.prim("shr", wide, 8 * at), piece) for at in range(0, bits.type.size, size)]


def join_bits(builder: Builder, pieces: Sequence[Operand], scalar: Scalar) -> Operand:
    """The inverse of `split_bits`."""
    if len(pieces) == 1:
        return with_bits_of(builder, pieces[0], scalar)
    wide = u64 if scalar.size == 8 else u32
    moved = (builder.prim("shl", builder.convert(it, wide), k * it.type.bits) for k, it in enumerate(pieces))
    return with_bits_of(builder, builder.convert(builder.fold("or", *moved), scalar.unsigned), scalar)


def with_bits_of(builder: Builder, value: Operand, scalar: Scalar) -> Operand:
    """As `bitcast`, but either type may be the boolean, which any byte but 0 makes true."""
    if value.type is boolean:
        value = builder.convert(value, scalar if scalar is boolean else u8)
    elif scalar is boolean:
        return builder.prim("ne", builder.convert(value, u32), 0)
    return builder.prim("bitcast", value, to=scalar)
