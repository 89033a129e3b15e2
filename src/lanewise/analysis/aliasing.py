"""Which global arrays a kernel may change, directly or through an array that `may_alias` pairs them with."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import walk


def global_writes(kernel: Kernel, *, atomic_loads: bool = False) -> dict[str, list[n.Op]]:
    """For the name of each such array, the operations that write it: through other names first, then its own.

    With `atomic_loads`, those count as writes, since they suggest that something outside the launch writes the array.
    """
    found: dict[str, list[n.Op]] = {}
    for op in walk(kernel.body):
        for kind, buffer, _ in accesses_of(op):
            if buffer.space == "global" and (kind.writes or (atomic_loads and kind is AccessKind.ATOMIC_LOAD)):
                found.setdefault(buffer.name, []).append(op)
    pairs = [ordered for pair in kernel.settings.may_alias for ordered in (pair, pair[::-1])]
    through_aliases: dict[str, list[n.Op]] = {}
    for name, other in pairs:
        if name in found:
            through_aliases.setdefault(other, []).extend(found[name])
    return {name: through_aliases.get(name, []) + found.get(name, []) for name in through_aliases | found}
