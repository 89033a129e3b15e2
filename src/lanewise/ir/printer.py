"""Writes a kernel as text. With spans, the text holds all that compiling depends on, so it can key a cache."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias, assert_never

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Field, Record, fields_of
from lanewise.ir.values import TRUE, Block, Buffer, Constant, Group, Operand, RawMask, Subset, TileGroup, Value
from lanewise.ir.walk import buffers_in, params_of, regions_of, results_of
from lanewise.logic.poly import Poly

_SHOWN_ELSEWHERE = {"span", "result", "results", "params", "index", "op", "body", "then", "otherwise"}
_Holder: TypeAlias = "n.Place | n.Matrix | n.Formatted | Group"
_Part: TypeAlias = "Operand | Buffer | n.Label | _Holder | Poly | str | int | tuple[_Part, ...] | None"
"""All that a field of a node may hold. Anything else could print the same for two kernels, and so spoil a cache key."""


def print_kernel(kernel: Kernel, *, spans: bool = False) -> str:
    return Printer(spans).kernel(kernel)


def _field_text(field: Field) -> str:
    axes = "".join(f"[{axis.extent} by {axis.stride}]" for axis in field.axes)
    return f"{'.'.join(field.path)}: {field.type}{axes} at {field.offset}"


class Printer:
    def __init__(self, spans: bool) -> None:
        self.spans = spans
        self.names: dict[Value | Buffer | n.Label, str] = {}
        self.taken: Counter[str] = Counter()
        self.lines: list[str] = []

    def kernel(self, kernel: Kernel) -> str:
        grid = "given" if kernel.grid is None else self.show(kernel.grid)
        grid += "".join(f",repeats-{'xyz'[axis]}" for axis in kernel.repeated_axes)
        self.line(0, f"kernel {kernel.name} block={kernel.block} grid={grid} warp_size={kernel.warp_size}", kernel)
        self.line(1, f"{kernel.settings} {kernel.layout}")
        for name, value in kernel.sizes.items():
            self.line(1, f"size {name} = {self.define(value)}")
        for value in kernel.scalars:
            bound = kernel.index_bounds.get(value)
            self.line(1, f"scalar {self.define(value)}" + ("" if bound is None else f" below {bound}"))
        for buffer in dict.fromkeys([*kernel.arrays, *buffers_in(kernel.body)]):
            self.line(1, self.declaration(buffer), buffer)
        for required in kernel.requires:
            self.line(1, f"requires {required.left} {required.relation} {required.right} ({required})")
        self.region(kernel.body, 1)
        return "\n".join(self.lines) + "\n"

    def declaration(self, buffer: Buffer) -> str:
        element = str(buffer.element)
        if isinstance(buffer.element, Record):
            fields = fields_of(buffer.element)
            element += self.show(tuple(map(_field_text, fields)))
            element += "".join(f" {'.'.join(path)} below {bound}" for path, bound in buffer.field_bounds)
        bound = "" if buffer.index_bound is None else f" below {buffer.index_bound}"
        access = "writable" if buffer.writable else "read-only"
        return f"{buffer.space} {access} {self.show(buffer)}: {element}{self.show(buffer.shape)}{bound}"

    def region(self, region: n.Region, depth: int) -> None:
        for op in region.ops:
            results = ", ".join(map(self.define, results_of(op)))
            params = ", ".join(map(self.define, params_of(op)))
            self.line(depth, (results and f"{results} = ") + self.describe(op) + (params and f" with {params}"), op)
            for position, inner in enumerate(regions_of(op)):
                if position:
                    self.line(depth, "else")
                self.region(inner, depth + 1)
        self.line(depth, self.describe(region.exit), region.exit)

    def describe(self, op: n.Op | n.Exit) -> str:
        if isinstance(op, n.Prim):
            return f"{op.op}{self.show(op.args)}" + " exact" * op.exact
        if isinstance(op, n.Store):
            return f"store {self.show(op.place)} value={self.show(op.value)}" + " async" * op.is_async
        words = [type(op).__name__.lower(), *([op.op] if hasattr(op, "op") else [])]
        for name in op.__match_args__:
            part = getattr(op, name)
            if name not in _SHOWN_ELSEWHERE and part not in (None, (), "") and not isinstance(part, n.Operator):
                words.append(self.show(part) if name in ("place", "label") else f"{name}={self.show(part)}")
        return " ".join(words)

    def show(self, part: _Part) -> str:
        match part:
            case Value() | Buffer() | n.Label():
                return self.name(part)
            case Constant():
                return f"{part.value!r}:{part.type}"
            case n.Place(buffer, indices, field, guard):
                guarded = "" if guard == TRUE else f" if {self.show(guard)}"
                return f"{self.name(buffer)}{field.text(list(map(self.show, indices)))}{guarded}"
            case n.Matrix(rows, columns, scalar, first, steps):
                return f"{scalar}[{rows}, {columns}]" + (
                    f" at {self.show(first)} by {self.show(steps)}" if first else ""
                )
            case n.Formatted(value, spec):
                return "{" + self.show(value) + (spec and f":{spec!r}") + "}"
            case Block() | TileGroup() | Subset() | RawMask():
                attrs = tuple(getattr(part, name) for name in part.__match_args__)
                return type(part).__name__.lower() + self.show(attrs)
            case tuple():
                return f"({', '.join(map(self.show, part))})"
            case str():
                return repr(part)
            case Poly() | int() | None:
                return str(part)
        assert_never(part)

    def define(self, value: Value) -> str:
        return f"{self.name(value)}: {value.type}"

    def name(self, thing: Value | Buffer | n.Label) -> str:
        if thing not in self.names:
            stem = {Value: "%", Buffer: "@"}.get(type(thing), "^") + thing.name
            count = self.taken[stem]
            self.taken[stem] += 1
            self.names[thing] = f"{stem}{count}" if not thing.name else f"{stem}.{count}" if count else stem
        return self.names[thing]

    def line(self, depth: int, text: str, located: Kernel | Buffer | n.Op | n.Exit | None = None) -> None:
        if self.spans and located is not None:
            for span in (located.span, *located.span.callers()):
                text += f"  # {span}-{span.end_line}:{span.end_column} {span.source_line!r}"
        self.lines.append("  " * depth + text)
