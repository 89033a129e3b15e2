"""Objects that outlive a thread: shared, device and constant variables, string literals, and functions."""

from __future__ import annotations

from clang.cindex import CursorKind

from lanewise.frontend.cuda import cursors
from lanewise.frontend.cuda.translate import contents
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.conversions import converted
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.memory import dereferenced
from lanewise.frontend.cuda.translate.tree import Node
from lanewise.frontend.cuda.translate.values import Contents, Lvalue, Pointer, Rvalue, Storage
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_BLOCK, MAX_GRID, SMALL_LIMIT
from lanewise.ir.types import i64, u8, u32
from lanewise.ir.values import Constant, Operand, constant

COORDINATES = ("threadIdx", "blockIdx", "blockDim", "gridDim")


def is_coordinate(variable: Node) -> bool:
    is_global = variable.parent is not None and variable.parent.kind is CursorKind.TRANSLATION_UNIT
    return variable.name in COORDINATES and variable.kind is CursorKind.VAR_DECL and is_global


def define_coordinates(cx: Context) -> None:
    """All come first, so that every use reads the same value."""
    launch = cx.launch
    for axis in range(3):
        threads = (launch.block or MAX_BLOCK)[axis]
        most = MAX_GRID[axis]
        if launch.small_grid:
            most = min(most, -(-SMALL_LIMIT // (threads if launch.block else 1)))
        blocks = launch.grid[axis]
        cx.coordinates["blockDim", axis] = cx.block_dim[axis]
        for name, kind, low, high in (
            ("threadIdx", "thread_idx", 0, threads - 1),
            ("blockIdx", "block_idx", 0, (blocks or most) - 1),
            ("gridDim", "grid_dim", blocks or 1, blocks or most),
        ):
            value: Operand = Constant(i64, low)
            if low != high:
                value = cx.add_value(n.Coordinate, i64, kind, axis)  # type: ignore[arg-type]
                cx.ranges[value] = low, high
                cx.closed.update([value] if blocks else [])
            cx.coordinates[name, axis] = value


def coordinate(cx: Context, name: str, axis: int) -> Operand:
    if cx.frame.function.name not in ("__lw_thread_rank", "__lw_block_size"):
        (cx.axes if name in ("blockIdx", "gridDim") else cx.thread_axes).add(axis)
    return cx.convert(cx.coordinates[name, axis], u32)


def function(cx: Context, declaration: Node) -> Lvalue:
    with cx.at(declaration):
        storage = cx.storage(declaration.definition or declaration, declaration.name, "function", declaration.type, 1)
    return Lvalue(Pointer.to(storage), declaration.type)


def string(cx: Context, node: Node) -> Lvalue:
    if node.type.target.size != 1:
        raise Unsupported("a wide string")
    storage = cx.storage(node, "a string", "global", node.type, node.type.size)
    if storage.text is None:
        # Libclang spells a literal with C's escapes, and bytes beyond ASCII in octal.
        raw = node.name[node.name.index('"') + 1 : -1].encode().decode("unicode_escape").encode("latin-1")
        storage.text, storage.is_constant, storage.is_writable = raw.decode(errors="replace"), True, False
        storage.initial = Contents({at: Constant(u8, byte) for at, byte in enumerate(raw)})
    return Lvalue(Pointer.to(storage), node.type)


def qualified_name(declaration: Node) -> str:
    parent = declaration.parent
    while parent is not None and parent.kind is CursorKind.LINKAGE_SPEC:
        parent = parent.parent
    if parent is None or parent.kind is CursorKind.TRANSLATION_UNIT:
        return declaration.name
    return f"{qualified_name(parent)}::{declaration.name}"


def variable(cx: Context, declaration: Node) -> Lvalue:
    """One that the current call has not declared. A constant needs no capture, so it may be another function's."""
    node = declaration if declaration.initializer else declaration.definition or declaration
    declared = node.type
    if declared.kind == "reference" and node.initializer:
        return cx.place(node.initializer)
    is_shared = node.has(CursorKind.CUDASHARED_ATTR)
    is_dynamic = is_shared and cursors.is_extern(node.cursor)
    if (storage := cx.knowledge.storages.get("dynamic" if is_dynamic else node)) is None:
        with cx.at(node):
            if is_dynamic:
                storage = cx.storage("dynamic", node.name, "shared", declared, cx.launch.shared_bytes)
            elif is_shared:
                storage = cx.storage(node, node.name, "shared", declared, declared.size)
            else:
                storage = _global_variable(cx, node)
    return dereferenced(Pointer.to(storage), declared)


def _global_variable(cx: Context, node: Node) -> Storage:
    declared = node.type
    is_constant = declared.is_const and not declared.is_volatile and node.initializer is not None
    if not is_constant and not cursors.has_global_storage(node.cursor):
        raise Unsupported(f"a use of `{node.name}`, which belongs to another function")
    initial = _initial(cx, node) if is_constant or cx.running else None
    if cx.running and node.definition is None and not is_constant:
        raise Unsupported(f"`{node.name}`, which is defined in another file")
    storage = cx.storage(node, node.name, "global", declared, declared.size or None)
    storage.initial, storage.is_constant, storage.is_writable = initial, is_constant, False
    return storage


def _initial(cx: Context, node: Node) -> Contents | None:
    declared, initializer = node.type, node.initializer
    if initializer is None:
        return None
    value: Rvalue
    if declared.kind == "scalar" and isinstance(node.constant, int | float):
        value = constant(declared.scalar, node.constant)
    else:
        variables = dict(cx.variables)
        with cx.nested():
            if declared.kind == "array" and initializer.bare.kind is CursorKind.STRING_LITERAL:
                value = string(cx, initializer.bare).pointer.targets[0].initial
            else:
                value = converted(cx, cx.value(initializer), declared)
        cx.variables = variables
    cells = contents.cells_of(value)
    for cell in cells.values():
        if not (
            isinstance(cell.which, Constant) and not cell.terms
            if isinstance(cell, Pointer)
            else isinstance(cell, Constant)
        ):
            raise Unsupported(f"`{node.name}`, whose initial value is not a constant")
    return Contents(cells)


def initial_bytes(storage: Storage) -> bytes:
    data = bytearray(storage.size or 0)
    for at, cell in (storage.initial.cells if storage.initial else {}).items():
        if isinstance(cell, Constant):
            data[at : at + cell.type.size] = cell.type.dtype.type(cell.value).tobytes()
    return bytes(data)
