"""Translates a CUDA C++ kernel from clang's cursors to the IR.

Every call is inlined. Every object is bytes, and a pointer is the objects that it may point into, which are known when
compiling, with an offset (`values.py`). So references, methods and lambdas cost nothing in the result.

Some choices can only be made well once the whole kernel has been seen: which local objects need memory, and the element
type of each buffer (`memory.py`). The translator guesses, notes what it learns, and starts again if a guess was wrong.
"""

from __future__ import annotations

import sys
from dataclasses import replace

from clang.cindex import Cursor

from lanewise.frontend.cuda.translate import calls, statics
from lanewise.frontend.cuda.translate.context import Context, Knowledge, SpanOf
from lanewise.frontend.cuda.translate.interface import Launch, Parameter, Translation, Unsupported, Variable
from lanewise.frontend.cuda.translate.memory import buffer_of
from lanewise.frontend.cuda.translate.translator import Translator
from lanewise.frontend.cuda.translate.tree import Leaf, Node, Tree, decayed
from lanewise.frontend.cuda.translate.values import NULL, Cell, Contents, Pointer, Storage
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_BLOCK, MAX_BLOCK_THREADS, Kernel
from lanewise.ir.rewrite import map_regions
from lanewise.ir.types import u32
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of, results_of
from lanewise.logic.poly import Poly

__all__ = ["Launch", "Parameter", "Translation", "Unsupported", "Variable", "translate_kernel"]

_RECURSION_LIMIT = 12_000


def translate_kernel(cursor: Cursor, launch: Launch, span_of: SpanOf, tree: Tree | None = None) -> Translation:
    """`cursor` is a kernel, or an instance of one, in which clang found no error. Raises `Unsupported`.

    The kernels of a file may share a `tree`, so that clang is asked about each function once.
    """
    declaration, knowledge, limit = (tree or Tree()).node(cursor), Knowledge(), sys.getrecursionlimit()
    function = declaration.definition or declaration
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        while True:
            cx = Translator(function, launch, span_of, knowledge)
            try:
                found = _attempt(cx, function)
            except Unsupported as refusal:
                if not cx.is_outdated:
                    raise Unsupported(refusal.construct, refusal.span or cx.span) from None
            except RecursionError:
                raise Unsupported("code that is nested this deeply", span_of(cursor, None)) from None
            else:
                if not cx.is_outdated and all(len(s.pointees) == count for s, count in cx.pointer_loads.items()):
                    return found
    finally:
        sys.setrecursionlimit(limit)


def _attempt(cx: Context, function: Node) -> Translation:
    launch, span = cx.launch, cx.span
    if function.body is None:
        raise Unsupported(f"`{function.name}`, which has no body here")
    for axis in range(3):
        cx.block_dim.append(
            Constant(u32, launch.block[axis]) if launch.block else Value(u32, f"blockDim.{'xyz'[axis]}")
        )
        cx.ranges[cx.block_dim[axis]] = 1, MAX_BLOCK[axis]
    statics.define_coordinates(cx)
    parameters = _bind_parameters(cx, function)
    cx.execute(function.body)
    if not cx.region.ended:
        cx.end(n.Return(span))

    taken = {storage: None for _, storage in parameters if storage in cx.buffers}
    others = [storage for storage in cx.buffers if storage.space == "global" and storage not in taken]
    variables = [
        Variable(
            statics.qualified_name(storage.node), cx.buffers[storage], statics.initial_bytes(storage), storage.type
        )
        for storage in others
        if storage.size is not None
    ]
    x, y, z = launch.grid
    kernel = Kernel(
        function.name,
        span,
        cx.sizes,
        (*cx.scalars, *cx.null_flags.values(), *(extent for extent in cx.block_dim if isinstance(extent, Value))),
        tuple(buffer_of(cx, s) for s in (*taken, *sorted(others, key=lambda storage: storage.size is None)) if s),
        launch.block or (MAX_BLOCK_THREADS, 1, 1),
        (Poly.of(x), Poly.of(y), Poly.of(z)) if x and y and z else None,
        launch.warp_size,
        _without_unused(cx.region.finish(), set(), cx.members),
    )
    described = tuple(
        replace(parameter, buffer=cx.buffers.get(storage), is_written=storage.is_written) if storage else parameter
        for parameter, storage in parameters
    )
    axes = frozenset(cx.axes), frozenset(cx.thread_axes)
    return Translation(kernel, described, tuple(variables), frozenset(cx.volatile), *axes)


def _without_unused(region: n.Region, used: set[Operand], members: set[Operand]) -> n.Region:
    """Drops unused arithmetic, which would slow the checks. An unused load may still be a fault, and stays,
    unless it is one of `members`."""
    used.update(operands_of(region.exit))
    kept = []
    for op in reversed(region.ops):
        is_optional = isinstance(op, n.Prim | n.Coordinate) or (isinstance(op, n.Load) and op.result in members)
        if not is_optional or not used.isdisjoint(results_of(op)):
            kept.append(map_regions(op, lambda inner: _without_unused(inner, used, members)))
            used.update(operands_of(op))
    return n.Region(tuple(reversed(kept)), region.exit)


def _bind_parameters(cx: Context, function: Node) -> list[tuple[Parameter, Storage | None]]:
    found = []
    for position, node in enumerate(function.arguments):
        declared, cells = decayed(node.type), dict[int, Cell]()
        if declared.kind == "reference":
            raise Unsupported("a kernel parameter that is a reference", cx.span_of(node.cursor, None))
        with cx.at(node):
            for leaf in declared.leaves:
                name = (node.name or f"argument{position + 1}") + leaf.path
                cells[leaf.offset], parameter = _argument(cx, Parameter(name, position, leaf.offset, leaf.scalar), leaf)
                cell = cells[leaf.offset]
                found.append((parameter, cell.targets[0] if isinstance(cell, Pointer) and cell.targets else None))
        calls.bind(cx, node, Contents(cells))
    return found


def _argument(cx: Context, parameter: Parameter, leaf: Leaf) -> tuple[Cell, Parameter]:
    launch, name = cx.launch, parameter.name
    if leaf.pointer is None:
        if name in launch.constants:
            return constant(leaf.scalar, launch.constants[name]), parameter
        cx.scalars.append(value := Value(leaf.scalar, name))
        cx.natural[value] = True
        return value, replace(parameter, value=value)
    target = leaf.pointer.target
    parameter = replace(
        parameter,
        scalar=next(iter(target.scalars)) if len(target.scalars) == 1 else None,
        is_pointer=True,
        pointee_size=target.size or 1,
        is_restrict=bool(leaf.pointer.clang.is_restrict_qualified()),
    )
    if name in launch.null:
        return NULL, parameter
    name = launch.aliases.get(name, name)
    is_new = ("argument", name) not in cx.knowledge.storages
    storage = cx.storage(("argument", name), name, "global", target, None)
    if is_new:
        storage.is_argument, storage.is_writable = True, not target.is_const
    return Pointer.to(storage), parameter
