"""Inline PTX. What only computes is an unknown value when checking, and what touches memory is refused.

A few single instructions can also run: the lane's registers, conversions between floats, `bar.sync 0`, `prefetch` and
`trap`. `copies` translates `cp.async`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanewise.frontend.cuda import cursors
from lanewise.frontend.cuda.translate import memory
from lanewise.frontend.cuda.translate.builtins import lane_index, trap, unknown
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.conversions import converted
from lanewise.frontend.cuda.translate.copies import copy_assembly
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.tree import Node
from lanewise.frontend.cuda.translate.values import Rvalue
from lanewise.ir import nodes as n
from lanewise.ir.types import SCALARS, f16, f32, i64, u16, u32
from lanewise.ir.values import Constant, Operand, Value

_COMPUTING = frozenset(
    """abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns lg2 lop3 mad mad24
    madc max min mma mov movmatrix mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct
    sqrt sub subc szext tanh testp xor vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2
    vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4 activemask nanosleep prefetch""".split()
)
_FLOAT_CONVERSION = re.compile(r"cvt(?:\.rn)?\.(b?f16|f32|f64)\.(b?f16|f32|f64)\s+[$%]0\s*,\s*[$%]1")
_HALF_PAIR = re.compile(r"(add|sub|mul)\.rn\.f16x2\s+[$%]0\s*,\s*[$%]1\s*,\s*[$%]2")
_IMPURE = re.compile(r"%+[a-z]|mma|movmatrix|activemask|addc|subc|madc")
"""What reads a special register, other lanes or the carry."""
_SPECIAL_REGISTER = re.compile(r"mov\.[usb]32\s+\S+\s*,\s*%+(laneid|lanemask_(?:lt|le|gt|ge|eq))")


def _lane_register(cx: Context, name: str) -> Operand:
    lane = cx.convert(lane_index(cx), u32)
    if name == "laneid":
        return lane
    own = cx.prim("shl", 1, lane)
    below = cx.prim("sub", own, 1)
    found = {"eq": own, "lt": below, "ge": below}.get(name[-2:]) or cx.prim("or", own, below)
    return cx.prim("not", found) if name[-2] == "g" else found


def _of_half_pairs(cx: Context, op: str, words: Sequence[Operand]) -> Operand:
    halves = []
    for shift in (0, 16):
        a, b = (cx.convert(cx.bitcast(cx.convert(cx.prim("shr", word, shift), u16), f16), f32) for word in words)
        result = cx.bitcast(cx.convert(cx.prim(f"strict_{op}", a, b), f16), u16)
        halves.append(cx.prim("shl", cx.convert(result, u32), shift))
    return cx.prim("or", *halves)


def assembly(cx: Context, node: Node) -> None:
    template, output_count = cursors.assembly(node.cursor)
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", template, flags=re.DOTALL)
    lines = [line for part in text.split(";") if (line := part.strip("{} \t\n")) and not line.startswith(".")]
    outputs, inputs = node.operands[:output_count], node.operands[output_count:]
    if copy_assembly(cx, lines, outputs, inputs):
        return
    if len(lines) == 1:
        if special := _SPECIAL_REGISTER.fullmatch(lines[0]):
            place = cx.place(outputs[0])
            memory.store(cx, place, converted(cx, _lane_register(cx, special[1]), place.type))
            return
        if (cast := _FLOAT_CONVERSION.fullmatch(lines[0])) and cast[1] != cast[2]:
            value = cx.convert(cx.bitcast(cx.number(inputs[0]), SCALARS[cast[2]]), SCALARS[cast[1]])
            place = cx.place(outputs[0])
            memory.store(cx, place, cx.bitcast(value, place.type.scalar))
            return
        if pair := _HALF_PAIR.fullmatch(lines[0]):
            word = _of_half_pairs(cx, pair[1], [cx.bitcast(cx.number(each), u32) for each in inputs])
            place = cx.place(outputs[0])
            memory.store(cx, place, cx.bitcast(word, place.type.scalar))
            return
        if lines[0].startswith("prefetch."):
            cx.value(inputs[0])
            return
        if re.fullmatch(r"bar(rier)?\.sync\s+0", lines[0]):
            return cx.add(n.Barrier(cx.span))
        if lines[0] == "trap":
            trap(cx, node)
            return
    for line in lines:
        instruction = re.sub(r"^@\S+\s+", "", line).split()[0]
        if instruction.partition(".")[0] not in _COMPUTING:
            raise Unsupported(f"an `asm` with `{instruction}`")
    values = [cx.value(operand) for operand in inputs]
    if lines and cx.running:
        raise Unsupported("an `asm` statement")
    index = (
        _deciding_bits(cx, values)
        if lines and len(outputs) == 1 and not _IMPURE.search(text) and not cursors.updates_output(node.cursor)
        else None
    )
    for operand in outputs if lines else ():
        place = cx.place(operand)
        with cx.at(operand):
            memory.store(cx, place, unknown(cx, place.type, "an `asm` statement", index and text, index))


def _deciding_bits(cx: Context, values: Sequence[Rvalue]) -> Operand | None:
    """The input of an `asm` that has only one, so that threads with equal inputs are known to get equal results."""
    match values:
        case [Value() | Constant() as value] if value.type.bits == 32:
            return cx.convert(cx.bitcast(value, u32), i64)
    return None
