"""Recognises the usual ways to write a mask of lanes, and a test of one of its bits."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.uniformity import Uniformity
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand, Value

_MAX_DEPTH = 16


class BitTest(NamedTuple):
    """Bit `position` of `mask` is set, or with `is_set` false, clear. Only a position within the warp means that."""

    mask: Operand
    position: Operand
    is_set: bool


def bare(operand: Operand, facts: Uniformity) -> Operand:
    """`operand` without the conversions and the `& full_mask` that change nothing in a mask of lanes."""
    width = facts.kernel.warp_size
    match facts.definitions.prim(operand):
        case "convert", (inner,) if inner.type.is_integer and operand.type.is_integer and operand.type.bits >= width:
            extends_sign = inner.type.is_signed and inner.type.bits < operand.type.bits
            if not extends_sign and (inner.type.bits <= operand.type.bits or _has_only_lanes(inner, facts)):
                return bare(inner, facts)
        case "and", (inner, Constant(value=bits)) if bits == (1 << width) - 1 and _has_only_lanes(inner, facts):
            return bare(inner, facts)
    return operand


def same_mask(a: Operand, b: Operand, facts: Uniformity) -> bool:
    return facts.definitions.canonical(bare(a, facts)) == facts.definitions.canonical(bare(b, facts))


def bit_test(condition: Operand, truth: bool, facts: Uniformity) -> BitTest | None:
    """What `condition` being `truth` says, if it is `mask >> position & 1` or `mask & 1 << position`."""
    match facts.linear.comparison(condition, truth):
        case [("ne" | "gt" | "eq" as relation, tested, Constant(value=0))] if (
            relation != "gt" or not tested.type.is_signed
        ):
            is_set, is_compared_with_one = relation != "eq", False
        case [("ne" | "eq" as relation, tested, Constant(value=1))]:
            is_set, is_compared_with_one = relation == "eq", True
        case _:
            return None
    op, args = facts.definitions.prim(bare(tested, facts))
    for a, b in (args, args[::-1]) if op == "and" and args[0].type.bits >= facts.kernel.warp_size else ():
        match facts.definitions.prim(shifted := bare(a, facts)), b:
            case ("shr", (mask, position)), Constant(value=1) if shifted.type.bits >= facts.kernel.warp_size:
                return BitTest(mask, position, is_set)
            case ("shl", (Constant(value=1), position)), _ if shifted.type.bits >= facts.kernel.warp_size:
                return None if is_compared_with_one else BitTest(b, position, is_set)
    return None


def _has_only_lanes(mask: Operand, facts: Uniformity, depth: int = 0) -> bool:
    """Whether no bit is set beyond the warp's last lane."""
    fact = facts.fact(mask)
    if mask.type.bits == facts.kernel.warp_size or (fact.low >= 0 and fact.top >> facts.kernel.warp_size == 0):
        return True
    op = facts.definitions.op.get(mask) if isinstance(mask, Value) and depth < _MAX_DEPTH else None
    match op:
        case n.ActiveLanes() | n.Collective(op="ballot" | "match_any" | "diverge"):
            return True
        case n.Prim(op="convert", args=(inner,)) if inner.type.is_signed and inner.type.bits < mask.type.bits:
            return False
        case n.Prim(op="and" | "or" | "xor" | "convert") if op.args[0].type.is_integer:
            return (any if op.op == "and" else all)(_has_only_lanes(arg, facts, depth + 1) for arg in op.args)
    return False
