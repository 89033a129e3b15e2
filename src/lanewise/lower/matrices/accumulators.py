"""Finds the fragments that a loop only accumulates into, so that they can stay in memory while it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in, operands_of, regions_of, walk


class Accumulator(NamedTuple):
    loop: n.For
    """The outermost such loop."""
    params: slice
    products: list[n.Collective]


def find_accumulators(body: n.Region) -> list[Accumulator]:
    return list(_Finder(body).within(body))


class _Finder:
    def __init__(self, body: n.Region) -> None:
        self.uses = Counter(operand for user in (*walk(body), *exits_in(body)) for operand in operands_of(user))
        self.taken: set[Value] = set()
        """The first result of each product that has been given an accumulator."""

    def within(self, region: n.Region) -> Iterator[Accumulator]:
        for op in region.ops:
            if isinstance(op, n.For) and op.params:
                counts = {len(it.results) for it in walk(op.body) if isinstance(it, n.Collective) and it.op == "mma"}
                for params in (slice(at, at + size) for size in counts for at in range(len(op.params) - size + 1)):
                    if (products := self.products(op, params)) and products[0].results[0] not in self.taken:
                        self.taken.update(product.results[0] for product in products)
                        yield Accumulator(op, params, products)
            for inner in regions_of(op):
                yield from self.within(inner)

    def products(self, loop: n.For, params: slice) -> list[n.Collective]:
        """The products that these parameters pass through in each iteration, if nothing else reads them."""
        held, found = loop.params[params], list[n.Collective]()
        for op in loop.body.ops:
            if isinstance(op, n.Collective) and op.op == "mma" and self.alone_reads(op.args[-len(op.results) :], held):
                held, found = op.results, [*found, op]
            elif isinstance(op, n.For) and held[0] in op.inits:
                inner = slice(start := op.inits.index(held[0]), start + len(held))
                if not self.alone_reads(op.inits[inner], held) or not (more := self.products(op, inner)):
                    return []
                held, found = op.results[inner], found + more
        last = loop.body.exit
        if not (found and isinstance(last, n.Continue) and self.alone_reads(last.values[params], held)):
            return []
        own_exits = [exit for exit in exits_in(loop.body) if getattr(exit, "label", None) is loop.label]
        return found if len(own_exits) == 1 and own_exits[0] is last else []

    def alone_reads(self, read: Sequence[Operand], held: Sequence[Value]) -> bool:
        return read == held and all(self.uses[value] == 1 for value in held)
