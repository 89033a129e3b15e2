"""Writes the array IR as text."""

from __future__ import annotations

from typing import Any

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.printer import Printer
from lanewise.ir.values import TRUE, ArrayType, Value


def print_function(function: a.ArrayFunction) -> str:
    printer, kernel = _ArrayPrinter(spans=False), function.kernel
    parameters = (*kernel.sizes.values(), *kernel.scalars, *function.arrays)
    printer.line(0, f"function {kernel.name}({', '.join(map(printer.define, parameters))})")
    printer.region(kernel.body, 1)
    return "\n".join(printer.lines) + "\n"


class _ArrayPrinter(Printer):
    def define(self, value: Value) -> str:
        if not isinstance(value.type, ArrayType):
            return super().define(value)
        return f"{self.name(value)}: {value.type.element}[{', '.join(map(self.show, value.type.shape))}]"

    def describe(self, op: n.Op | n.Exit | a.ArrayOp) -> str:
        match op:
            case a.Map():
                return f"map {self.show(op.length)}"
            case a.Index():
                return f"index {self.place(op.array, op)}"
            case a.Write():
                return f"write {op.op} {self.show(op.value)} to {self.place(op.target, op)}"
            case a.Launch():
                return f"launch {op.call.callee.name}{self.show(op.args)}"
        other: Any = op
        return super().describe(other)

    def place(self, array: Any, op: a.Index | a.Write) -> str:
        indices = list(map(self.show, op.indices))
        guarded = "" if op.guard == TRUE else f" if {self.show(op.guard)}"
        return self.show(array) + (op.field.text(indices) if op.field else f"[{indices[0]}]") + guarded
