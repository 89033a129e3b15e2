"""Shortens reductions that are written with shuffles, without changing the order in which they combine values.

A warp is several of the processor's registers. `shuffle_down` moves lanes from each register to the one before, so all
of them stay in use to the last step. But if only lanes whose bit `d` is clear are ever read, a shuffle down by `d` is a
`shuffle_xor` by `d`, which stays within a register once `d` is small, and the other registers become dead code.

A butterfly of `shuffle_xor`s leaves one value in every lane. It becomes a `reduce`, or ends in a broadcast, so that
what is computed from it is scalar code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import known_outcomes
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, map_regions, rewrite
from lanewise.ir.types import boolean, i64, u64
from lanewise.ir.values import Constant, Operand, RawMask, TileGroup, Value
from lanewise.ir.walk import operands_of, regions_of, results_of, walk

_NAMED: dict[str, n.NamedOperator] = {
    "add": "add", "strict_add": "add", "min": "min", "max": "max", "and": "and", "or": "or", "xor": "xor"
}  # fmt: skip
_COMMUTATIVE = {*_NAMED, "mul", "fmin", "fmax"}
_ALL = -1


def is_ladder_step(op: n.Op) -> bool:
    return isinstance(op, n.Collective) and op.op in ("shuffle_down", "shuffle_xor") and isinstance(op.lane, Constant)


def with_tiles(kernel: Kernel) -> Kernel:
    """Lanes in lockstep never wait for each other, so a full mask is the warp, and an unused shuffle may go."""
    whole_warp = RawMask(Constant(u64, (1 << kernel.warp_size) - 1))

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Collective) and is_ladder_step(op) and op.group == whole_warp:
            return [replace(op, group=TileGroup(kernel.warp_size))], op.results
        return None

    return replace(kernel, body=rewrite(kernel.body, change)) if any(map(change, walk(kernel.body))) else kernel


def shorten_ladders(kernel: Kernel) -> Kernel:
    steps = [op for op in walk(kernel.body) if isinstance(op, n.Collective) and is_ladder_step(op)]
    if not steps:
        return kernel
    crossing = _DemandedLanes(kernel).crossing if any(op.op == "shuffle_down" for op in steps) else set()

    def visit(region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        reached: dict[Operand, n.Op] = {}
        for original in region.ops:
            op = map_regions(original, visit)
            if isinstance(op, n.Collective) and id(original) in crossing:
                op = replace(op, op="shuffle_xor")
            reached.update(dict.fromkeys(results_of(op), op))
            ops += _shortened(op, reached) if isinstance(op, n.Prim) and op.op in _COMMUTATIVE else [op]
        return n.Region(tuple(ops), region.exit)

    return replace(kernel, body=visit(kernel.body))


def ladder(total: Operand, reached: Mapping[Operand, n.Op]) -> tuple[Operand, list[n.Collective]] | None:
    """If steps of `v = op(v, shuffle(v, d))` for each bit `d` of a tile give `total`: the first `v`, and the shuffles.

    They are listed from the last to the first. `reached` has the operations that all the same threads perform.
    """
    moves: list[n.Collective] = []
    last = reached.get(total)
    while isinstance(step := reached.get(total), n.Prim) and isinstance(last, n.Prim) and step.op == last.op:
        for own, other in (step.args, step.args[::-1]) if len(step.args) == 2 else ():
            if isinstance(move := reached.get(other), n.Collective) and is_ladder_step(move) and move.args == (own,):
                break
        else:
            return None
        is_new = all(move.group == seen.group and move.lane != seen.lane for seen in moves)
        if not (isinstance(move.group, TileGroup) and is_new):
            return None
        if _distance(move).bit_count() != 1 or not 0 < _distance(move) < move.group.width:
            return None
        total = own
        moves.append(move)
        if 1 << len(moves) == move.group.width:
            return total, moves
    return None


def _distance(move: n.Collective) -> int:
    assert isinstance(move.lane, Constant)
    return int(move.lane.value)


def _shortened(op: n.Prim, reached: Mapping[Operand, n.Op]) -> list[n.Op]:
    found = ladder(op.result, reached)
    if found is None or op.result.type is boolean or any(move.op != "shuffle_xor" for move in found[1]):
        return [op]
    source, moves = found
    # The code generator's reduction starts with the longest distance.
    if op.op in _NAMED and (op.result.type.is_integer or moves == sorted(moves, key=_distance)):
        return [n.Collective(op.span, (op.result,), "reduce", moves[0].group, (source,), operator=_NAMED[op.op])]
    last = replace(op, result=Value(op.result.type))
    return [last, n.Collective(op.span, (op.result,), "shuffle", moves[0].group, (last.result,), Constant(i64, 0))]


class _DemandedLanes:
    """Finds, from the kernel's end backwards, the lanes in which each value is read. A set of lanes is a bit mask."""

    def __init__(self, kernel: Kernel) -> None:
        self.lockstep, self.width = Lockstep(kernel), kernel.warp_size
        self.prims: dict[Operand, n.Prim] = {op.result: op for op in walk(kernel.body) if isinstance(op, n.Prim)}
        self.lanes: defaultdict[Operand, int] = defaultdict(int)
        self.crossing: set[int] = set()
        """The ids of the shuffles down that may be a `shuffle_xor`."""
        self.outcomes = cache(self._outcomes)
        self._region(kernel.body, _ALL, None)

    def _outcomes(self, condition: Operand, depth: int = 4) -> tuple[int, int]:
        """The lanes in which `condition` may hold, and those in which it must."""
        match self.prims.get(condition):
            case n.Prim(op="and" | "or" as name, args=(a, b)) if depth:
                (may, must), (may_too, must_too) = self.outcomes(a, depth - 1), self.outcomes(b, depth - 1)
                return (may & may_too, must & must_too) if name == "and" else (may | may_too, must | must_too)
            case n.Prim(op="eq" | "ne" | "lt" | "le" as name, args=(a, b)) if a.type.is_integer:
                return known_outcomes(name, self.lockstep.form(a), self.lockstep.form(b), a.type)
        return _ALL, 0

    def _sides(self, op: n.If, present: int) -> list[tuple[n.Region, int]]:
        may, must = self.outcomes(op.condition)
        return [(op.then, present & may), (op.otherwise, present & ~must)]

    def _region(self, region: n.Region, present: int, yields: tuple[Value, ...] | None) -> bool:
        """Tells whether it matters in all `present` lanes that the region runs, and not only for its results."""
        entering = []
        for op in region.ops:
            entering.append(present)
            if isinstance(op, n.If):
                stays = [lanes for side, lanes in self._sides(op, present) if isinstance(side.exit, n.Yield)]
                present = stays[0] if len(stays) == 1 else present
        matters = yields is None or not isinstance(region.exit, n.Yield)
        for position, value in enumerate(operands_of(region.exit)):
            self.lanes[value] |= present & (_ALL if matters or yields is None else self.lanes[yields[position]])
        for op, lanes in zip(reversed(region.ops), reversed(entering), strict=True):
            matters |= self._op(op, lanes)
        return matters

    def _op(self, op: n.Op, present: int) -> bool:
        read, matters = 0, not isinstance(op, n.Prim | n.If)
        for result in results_of(op):
            read |= self.lanes[result]
        if isinstance(op, n.If):
            matters = sum(self._region(side, lanes, op.results) for side, lanes in self._sides(op, present)) > 0
        elif isinstance(op, n.Collective):
            for value in operands_of(op):
                self.lanes[value] |= self._sources(op, read)
            present = _ALL
        for region in () if isinstance(op, n.If) else regions_of(op):
            self._region(region, present, None)
        for value in () if isinstance(op, n.Collective) else operands_of(op):
            self.lanes[value] |= present if matters else read
        return matters

    def _sources(self, op: n.Collective, read: int) -> int:
        """The lanes whose values `op` takes to the lanes of `read`."""
        if not (isinstance(op.group, TileGroup) and isinstance(op.lane, Constant)):
            return _ALL
        given, width, lanes = _distance(op), op.group.width, [lane for lane in range(self.width) if read >> lane & 1]
        if op.op in ("shuffle", "broadcast"):
            return sum({1 << (lane & -width | given % width) for lane in lanes})
        carries = op.op == "shuffle_down" and any(lane & given for lane in lanes)
        if not (is_ladder_step(op) and 0 < given < width) or carries:
            return _ALL
        self.crossing.add(id(op))
        return sum(1 << (lane ^ given) for lane in lanes)
