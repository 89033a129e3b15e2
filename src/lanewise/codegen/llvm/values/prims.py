"""Computes a `Prim` or a thread index in the representation that its lane form calls for.

That is one scalar, a base for each run of lanes, or a vector. `arithmetic.py` emits the instructions themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.analysis.lockstep.lane_forms import NO_BASE, LaneForm, known_outcomes, thread_divisors
from lanewise.codegen.llvm.emit.writer import I64, YES, Reg, Type, element_of, literal, literals
from lanewise.codegen.llvm.values.arithmetic import compute
from lanewise.codegen.llvm.values.division import divide_by_reciprocal, divide_by_uniform
from lanewise.codegen.llvm.values.extremes import clamped_range
from lanewise.codegen.llvm.values.prefix_counts import all_in_range, track_prefix_count
from lanewise.codegen.llvm.values.short_products import short_product
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpState, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import MIRRORED, NEGATED
from lanewise.ir.types import Scalar, boolean, f32, i32, i64, u32
from lanewise.ir.values import Constant, Operand

_LONG_ROW = 8
"""A constant divisor of at least this many warp widths usually gives all lanes of a warp the same quotient."""


def prim(warp: WarpState, op: n.Prim) -> WarpValue:
    out, form = warp.out, warp.lockstep.form(op.result)
    scalar, result, last = op.args[0].type, op.result.type, op.args[-1]
    known = int(last.value) if isinstance(last, Constant) and last.type.is_integer else None

    def at(lane: int) -> Reg:
        return compute(warp, op.op, [warp.lane(arg, lane) for arg in op.args], scalar, result, known)

    def wide_at(lane: int) -> Reg:
        args = [warp.wide_lane(warp[arg], arg.type, lane) for arg in op.args]
        return args[0] if op.op in ("convert", "bitcast") else compute(warp, op.op, args, i64, i64, known)

    if op.op == "select" and warp[op.args[0]] == UniformValue(YES) and form == warp.lockstep.form(op.args[1]):
        return warp[op.args[1]]
    if form is None:
        track_prefix_count(warp, op)
        return _vector(warp, op, known)
    if form.is_uniform:
        return UniformValue(at(0))
    if form.is_steady:
        return base_offset(warp, form, lambda lane: out.resize(at(lane), "i64", result.is_signed))
    return base_offset(warp, form, wide_at)


def in_16_bits(warp: WarpState, op: n.Prim, type: Scalar) -> Vector:
    out, last = warp.out, op.args[-1]
    args = [out.resize(warp.vector(arg), "i16") for arg in op.args]
    known, is_test = int(last.value) if isinstance(last, Constant) else None, op.result.type is boolean
    result = compute(warp, op.op, args, type, boolean if is_test else type, known)
    return Vector(result if is_test else out.resize(result, element_of(op.result.type), type.is_signed))


def scalar_prim(warp: WarpState, op: n.Prim, args: Sequence[Reg]) -> Reg:
    """Emits `op` for the scalars `args`."""
    scalar, last = op.args[0].type, op.args[-1]
    if op.op in ("floordiv", "mod") and scalar is u32 and last in warp.reciprocals and _fits_31_bits(warp, op.args[0]):
        return divide_by_reciprocal(warp.out, op.op, args[0], args[1], warp.reciprocals[last])
    known = int(last.value) if isinstance(last, Constant) and last.type.is_integer else None
    return compute(warp, op.op, args, scalar, op.result.type, known)


def _fits_31_bits(warp: WarpState, value: Operand) -> bool:
    op = warp.definitions.get(value)
    if op is not None and op.op in ("floordiv", "mod") and value.type is u32:
        return _fits_31_bits(warp, op.args[0])
    return op is not None and op.op == "convert" and op.exact and op.args[0].type is i32


def base_offset(warp: WarpState, form: LaneForm, value_at: Callable[[int], Reg]) -> BaseOffset:
    """Builds the value with the lane form `form`. `value_at(lane)` emits one lane's value as an i64."""
    firsts = range(0, warp.width, form.run)
    if form.align == NO_BASE:
        return BaseOffset(tuple(literal(I64, 0) for _ in firsts), form)
    return BaseOffset(tuple(warp.out.binary("sub", value_at(lane), form.offsets[lane]) for lane in firsts), form)


def thread_index(warp: WarpState, op: n.Coordinate) -> WarpValue:
    out, form, element = warp.out, warp.lockstep.form(op.result), element_of(op.result.type)
    below, modulus = thread_divisors(warp.kernel.block, op.axis)
    first = out.binary("mul nuw nsw", out.warp_number, warp.width)

    def index(thread: Reg) -> Reg:
        quotient = out.binary("udiv", thread, below)
        return out.binary("urem", quotient, modulus) if modulus else quotient

    if form is None:
        threads = out.binary("add", out.splat(out.resize(first, "i16"), warp.width), literals("i16", range(warp.width)))
        return Vector(out.resize(index(threads), element, signed=False))
    if form.is_uniform:
        return UniformValue(out.resize(index(first), element))
    return base_offset(warp, form, lambda lane: index(out.binary("add", first, lane)))


def _vector(warp: WarpState, op: n.Prim, known: int | None) -> Vector:
    scalar = op.args[0].type
    if op.result.type is boolean and scalar is boolean and op.op in ("and", "or", "not"):
        a, b = warp.truth(op.args[0]), warp.truth(op.args[-1])
        if op.op == "or":
            return warp.either(a, b)
        return warp.both(a, b) if op.op == "and" else warp.negated(a)
    if scalar.is_integer and (op.op in MIRRORED or op.op == "in_range"):
        left, right = map(warp.lockstep.form, op.args)
        may, must = known_outcomes(op.op, left, right, scalar)
        if may == must:
            return warp.known(may)
        truth = compare(warp, op.op, warp[op.args[0]], warp[op.args[1]], scalar)._replace(may=may, must=must)
        return truth._replace(all_true=truth.all_true or all_in_range(warp, *op.args)) if op.op == "in_range" else truth
    if op.op == "mul" and (product := short_product(warp, op)):
        return Vector(product)
    if op.op == "convert" and scalar is f32 and op.result.type.is_integer and op.result.type.bits <= 16:
        ends, to = clamped_range(warp, op.args[0]), op.result.type
        if ends and to.lowest <= ends[0] and ends[1] <= to.highest:
            # An inactive lane may hold anything, and must not become poison.
            whole = warp.out.cast("fptosi", warp.vector(op.args[0]), "i32")
            return Vector(warp.out.cast("trunc", warp.out.op(whole.type, "freeze ", whole), element_of(to)))
    if op.op in ("floordiv", "mod") and known and 0 < known < _LONG_ROW * warp.width and scalar.bits == 32:
        dividend = warp[op.args[0]]
        if isinstance(dividend, BaseOffset) and len(dividend.bases) == 1 and dividend.form.exact:
            return _divided_by_constant(warp, op.op, dividend, known)
    if op.op in ("floordiv", "mod") and (known is None or known >= _LONG_ROW * warp.width) and scalar.is_integer:
        dividend, divisor = warp[op.args[0]], warp[op.args[1]]
        if isinstance(divisor, UniformValue) and known is None and scalar.bits == 32:
            return Vector(divide_by_uniform(warp.out, op.op, warp.vector(op.args[0]), divisor.reg, scalar.is_signed))
        if isinstance(dividend, BaseOffset) and isinstance(divisor, UniformValue) and len(dividend.bases) == 1:
            if known is None or known & (known - 1):
                return _divided_once(warp, op, dividend, divisor.reg, known)
    return Vector(compute(warp, op.op, [warp.vector(arg) for arg in op.args], scalar, op.result.type, known))


def _divided_by_constant(warp: WarpState, name: str, dividend: BaseOffset, divisor: int) -> Vector:
    """The base is divided as a scalar, and the offsets at compile time. Their remainders may add up to one more."""
    out, offsets, args = warp.out, dividend.form.offsets, [dividend.bases[0], literal(I64, divisor)]

    def part(name: str, of_offsets: list[int]) -> Reg:
        base = out.resize(compute(warp, name, args, i64, i64, divisor), "i32")
        return out.binary("add", out.splat(base, warp.width), literals("i32", of_offsets))

    rests = part("mod", [offset % divisor for offset in offsets])
    if name == "mod":
        return Vector(out.call(rests.type, "llvm.umin", rests, out.binary("sub", rests, divisor)))
    carries = out.cast("zext", out.binary("icmp sge", rests, divisor), "i32")
    return Vector(out.binary("add", part("floordiv", [offset // divisor for offset in offsets]), carries))


def _divided_once(warp: WarpState, op: n.Prim, dividend: BaseOffset, divisor: Reg, known: int | None) -> Vector:
    """Divides nearby integers by one divisor, as when a flat index is split into a row and a column.

    In most warps all lanes have the same quotient, so one scalar division serves. The other warps divide the vector.
    """
    out, scalar, element = warp.out, op.result.type, divisor.type.element
    ((low, high),) = dividend.form.spans()
    lowest = out.resize(out.binary("add", dividend.bases[0], low), element)
    quotient, rest = (compute(warp, name, [lowest, divisor], scalar, scalar, known) for name in ("floordiv", "mod"))
    less = "icmp slt" if scalar.is_signed else "icmp ult"
    facts = (
        out.binary(less, literal(divisor.type, 0), divisor),
        out.binary(less, lowest, scalar.highest - (high - low)),
        out.binary(less, literal(divisor.type, high - low), out.binary("sub", divisor, rest)),
    )
    found, done = out.variable(Type(element, warp.width)), out.fresh("divided")
    with out.when(out.conjunction(facts), then=done):
        steps = literals(element, [offset - low for offset in dividend.form.offsets])
        rests = out.binary("add", out.splat(rest, warp.width), steps)
        out.put(found, rests if op.op == "mod" else out.splat(quotient, warp.width))
    out.put(found, compute(warp, op.op, [warp.vector(arg) for arg in op.args], scalar, scalar, known))
    out.fall_into(done)
    return Vector(out.get(found))


def compare(warp: WarpState, name: str, a: WarpValue, b: WarpValue, scalar: Scalar) -> Vector:
    """Compares integers, and where possible also emits scalar tests for "true in all lanes" and "false in all lanes".

    If one side is a base plus offsets and the other is uniform, it is enough to compare the lowest and highest lanes.
    """
    element = element_of(scalar)
    reg = compute(warp, name, [warp.expand(a, element), warp.expand(b, element)], scalar, boolean)
    if isinstance(a, UniformValue) and isinstance(b, UniformValue):
        holds = compute(warp, name, [a.reg, b.reg], scalar, boolean)
        return Vector(reg, holds, warp.out.invert(holds))
    if isinstance(a, UniformValue) and name in MIRRORED:
        name, a, b = MIRRORED[name], b, a
    if not (isinstance(a, BaseOffset) and isinstance(b, UniformValue)):
        return Vector(reg)
    out, bound = warp.out, b.reg
    wide = a.form.exact and scalar.bits == 32
    if wide:
        bound, element, scalar = out.resize(bound, "i64", scalar.is_signed), "i64", i64
    sign = "s" if scalar.is_signed and name != "in_range" else "u"
    name = "lt" if name == "in_range" else name
    spans = zip(a.bases, a.form.spans(), strict=True)
    ends = [[out.resize(out.binary("add", base, offset), element) for offset in span] for base, span in spans]
    in_order = a.form.within(min(a.form.align, 1 << 30)) or (wide and sign == "s")

    def always(relation: str) -> Reg | None:
        if relation == "eq":
            return None
        facts = [] if in_order else [out.binary(f"icmp {sign}le", low, high) for low, high in ends]
        for low, high in ends:
            if relation == "ne":
                below, above = out.binary(f"icmp {sign}lt", high, bound), out.binary(f"icmp {sign}gt", low, bound)
                facts.append(out.binary("or", below, above))
            else:
                facts.append(out.binary(f"icmp {sign}{relation}", high if relation[0] == "l" else low, bound))
        return out.conjunction(facts)

    return Vector(reg, always(name), always(NEGATED.get(name, "ne")))
