"""Computes the address that an access will have in a later block or iteration, for a prefetch.

The index is computed again, for one lane and in scalar code, from a later block index or loop index. That follows any
arithmetic, such as the divisions of a permutation, and also loads of read-only memory, such as a row's number.
"""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.driver.worker import BLOCK_INDEX
from lanewise.codegen.llvm.emit.writer import Reg
from lanewise.codegen.llvm.memory.addresses import Addresses, stored_type
from lanewise.codegen.llvm.values.prims import scalar_prim, thread_index
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand, Value


class Lookahead:
    def __init__(self, addresses: Addresses, sources: Mapping[Operand, n.Op | None]) -> None:
        """`sources` has the definition of each value that `schedule/predictable.py` can compute ahead."""
        self._sources = sources
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out

    def address(
        self, place: n.Place, lane: int, steps: Mapping[Value, int], given: Mapping[Value, Reg] | None = None
    ) -> Reg:
        """The address in `lane` once the values in `steps` have grown by that much, or have become `given`.

        It may lie outside the array.
        """
        known: dict[tuple[Operand, bool], Reg] = {(value, True): reg for value, reg in (given or {}).items()}

        def value_of(operand: Operand, is_ahead: bool) -> Reg:
            if isinstance(operand, Constant) or (op := self._sources[operand]) is None:
                return self.warp.scalar(operand)
            if (operand, is_ahead) not in known:
                reg = computed(op, is_ahead)
                step = steps.get(operand, 0) * is_ahead
                known[operand, is_ahead] = self.out.binary("add", reg, step) if step else reg
            return known[operand, is_ahead]

        def computed(op: n.Op, is_ahead: bool) -> Reg:
            match op:
                case n.Prim():
                    return scalar_prim(self.warp, op, [value_of(arg, is_ahead) for arg in op.args])
                case n.Load():
                    return self._load(op.place, [value_of(index, is_ahead) for index in op.place.indices])
                case n.For():
                    done = self.out.binary("sub", self.warp.lane(op.index, lane), value_of(op.start, False))
                    return self.out.binary("add", value_of(op.start, is_ahead), done)
            assert isinstance(op, n.Coordinate)
            return self.out.resize(self._coordinate(op, lane), f"i{op.result.type.bits}")

        return self.addresses.of_element(place, [value_of(index, True) for index in place.indices])

    def _coordinate(self, op: n.Coordinate, lane: int) -> Reg:
        warp = self.warp
        if op.kind != "thread_idx":
            return BLOCK_INDEX[op.axis] if op.kind == "block_idx" else warp.argument(abi.GRID + op.axis)
        return self.out.extract(warp.expand(thread_index(warp, op), f"i{op.result.type.bits}"), lane)

    def _load(self, place: n.Place, indices: list[Reg]) -> Reg:
        """No check or proof covers this load, so an index that is out of bounds reads scratch memory instead."""
        out, addresses, type = self.out, self.addresses, stored_type(place.field)
        pairs = zip(indices, map(addresses.extent, place.shape), strict=True)
        is_inside = out.conjunction(out.binary("icmp ult", out.resize(index, "i64"), extent) for index, extent in pairs)
        address = out.select(is_inside, addresses.of_element(place, indices), self.warp.word_address(0))
        return out.op(type, f"load {type}, ", address, f", align {place.field.type.size}")
