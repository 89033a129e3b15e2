"""Makes constants of the short sizes of a large launch, such as the length of a row or the taps of a filter.

Loops over such a size then unroll, divisions by it become cheap, and neighbouring rows load as whole vectors.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone, with_buffers
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import walk


def sizes_worth_fixing(kernel: Kernel) -> tuple[frozenset[str], ...]:
    """The sets of sizes from which a loop's end or a divisor is computed. Each size is part of some last axis.

    Any other, such as the size of a batch, would cost a compilation for each value and gain little.
    """
    in_rows = {name for array in kernel.arrays for extent in array.shape[-1:] for name in extent.names}
    sources: dict[Operand, frozenset[str]] = {
        value: frozenset([name]) for name, value in kernel.sizes.items() if name in in_rows
    }
    wanted: list[Operand] = []
    for op in walk(kernel.body) if kernel.stencil is None else ():
        if isinstance(op, n.For):
            wanted.append(op.stop)
        elif isinstance(op, n.Prim):
            wanted += op.args[1:] if op.op in ("floordiv", "mod") else ()
            if all(arg in sources or isinstance(arg, Constant) for arg in op.args):
                sources[op.result] = frozenset(name for arg in op.args for name in sources.get(arg, ()))
    return tuple(dict.fromkeys(sources[value] for value in wanted if sources.get(value)))


def fix_short_sizes(kernel: Kernel) -> Kernel:
    """Gives a kernel with the same parameters, which does not read those of its layout's `short_sizes`."""
    if not (values := dict(kernel.layout.short_sizes)):
        return kernel
    arrays = {old: replace(old, shape=tuple(it.substitute(values) for it in old.shape)) for old in kernel.arrays}
    body = clone(kernel.body, {kernel.sizes[name]: Constant(i64, value) for name, value in values.items()})
    grid = [extent.substitute(values) for extent in kernel.grid or ()]
    return replace(
        kernel,
        arrays=tuple(arrays.values()),
        grid=(grid[0], grid[1], grid[2]) if grid else None,
        body=with_buffers(body, arrays),
        watched=frozenset((span, arrays.get(buffer, buffer)) for span, buffer in kernel.watched),
    )
