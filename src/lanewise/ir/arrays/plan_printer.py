"""Prints a plan as text. An unnamed number that is used only once is printed as a formula where it is used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import assert_never

from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.comparisons import COMPARISONS
from lanewise.ir.values import FALSE, Constant, Operand, Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "and": "and", "or": "or"}
_INFIX |= COMPARISONS


def print_plan(plan: p.Plan) -> str:
    printer = _PlanPrinter()
    inputs, sizes = printer.listed([*plan.arrays, *plan.scalars]), printer.listed(plan.sizes.values())
    printer.lines.append(f"plan {plan.name}({inputs})" + (sizes and f" for {sizes}"))
    printer.steps(plan.steps, 1, p.contents(plan.result))
    return "\n".join([*printer.lines, f"  return {printer.host_value(plan.result)}"]) + "\n"


class _PlanPrinter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Value | n.Label, str] = {}
        self.formulas: dict[Operand, str] = {}
        self.taken: Counter[str] = Counter()

    def show(self, part: Operand | n.Label) -> str:
        if isinstance(part, Constant):
            return str(part.value)
        if part not in self.names:
            stem = part.name or ("label" if isinstance(part, n.Label) else "v")
            self.taken[stem] += 1
            self.names[part] = stem if self.taken[stem] == 1 and part.name else f"{stem}.{self.taken[stem]}"
        return self.names[part]

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.bare, operands))

    def bare(self, operand: Operand) -> str:
        """Shows an operand where a formula needs no brackets."""
        return self.formulas.get(operand) or self.show(operand)

    def host_value(self, value: p.HostValue) -> str:
        if not isinstance(value, p.Packed):
            return self.bare(value)
        if isinstance(value.kind, p.PythonObject):
            return value.kind.text
        return f"{getattr(value.kind, '__name__', value.kind) or ''}({', '.join(map(self.host_value, value.parts))})"

    def steps(self, steps: Sequence[p.Step], depth: int, results: Sequence[Operand] = ()) -> None:
        uses = Counter([*results, *(operand for step in steps for operand in p.reads_of(step))])
        for step in steps:
            if isinstance(step, p.Compute) and uses[step.result] == 1 and not step.result.name:
                formula = self.formulas[step.result] = self.formula(step)
                self.names[step.result] = f"({formula})" if step.op in _INFIX else formula
                continue
            self.lines.append("  " * depth + self.text(step))
            for name, version in step.versions.items() if isinstance(step, p.Choose) else ():
                self.lines.append("  " * (depth + 1) + f"{name}:")
                self.steps(p.without_unused(version(), ()), depth + 2)

    def formula(self, step: p.Compute) -> str:
        if step.op in _INFIX:
            return f"{self.show(step.args[0])} {_INFIX[step.op]} {self.show(step.args[1])}"
        return f"{step.result.type if step.op == 'convert' else step.op}({self.listed(step.args)})"

    def text(self, step: p.Step) -> str:
        match step:
            case p.Compute(result):
                return f"{self.show(result)} = {self.formula(step)}"
            case p.CheckOrPrint(site, conditions, values):
                if conditions:
                    return f"check {self.listed(conditions)}, else {site.code}"
                return f"print {self.listed(values)}"
            case p.Assign(targets, sources):
                return f"{self.listed(targets)} = {self.listed(sources)}"
            case p.Jump(to, unless):
                return f"go to {self.show(to)}" + ("" if unless == FALSE else f" unless {self.bare(unless)}")
            case p.Allocate(_, result, element, shape):
                notes = " of zeros" * step.zeroed + " on the host" * step.on_host
                return f"{self.show(result)} = allocate {element}[{self.listed(shape)}]{notes}"
            case p.Trim(result, array, length):
                return f"{self.show(result)} = {self.show(array)}[:{self.bare(length)}]"
            case p.ReadScalar(result, array, indices, field):
                return f"{self.show(result)} = read {self.show(array)}{field.text(list(map(self.bare, indices)))}"
            case p.LaunchKernel(kernel, blocks):
                grid, line = f"{self.show(blocks)} blocks of {kernel.block[0]}", kernel.span.in_user_code().line
                return f"launch {kernel.name}({self.listed(step.arrays)}) with {grid}, from line {line}"
            case p.Call(_, callee, arguments, results):
                given = ", ".join(f"{name and name + '='}{self.host_value(value)}" for name, value in arguments)
                return f"{self.listed(results)}{' = ' * bool(results)}call {callee.name}({given})"
            case p.Copy(source, target):
                return f"copy {self.show(source)} to {self.show(target)}"
            case p.Stage(name):
                return f"# step {name}"
            case p.Choose(_, measures):
                return f"choose by {self.listed(measures)}"
            case n.Label():
                return f"{self.show(step)}:"
        assert_never(step)
