"""Writes regions as `if`, `for` and `while`. Only an exit that crosses a loop is a `goto`.

What a region gives or carries lives in variables declared before it, which its exits assign.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from lanewise.analysis.positive import Positives
from lanewise.codegen.cxx.expressions import C_TYPES, Expression, binary, call, negation, unsigned_of
from lanewise.codegen.cxx.statements import Statements
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SMALL_LIMIT, Kernel
from lanewise.ir.types import i32
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import constant_range, exits_in, walk

_Target: TypeAlias = tuple[type, n.Label | None]
"""Where an exit goes: its class, and its label if it has one."""
_YIELD: _Target = (n.Yield, None)


def _target(exit: n.Exit) -> _Target:
    return type(exit), getattr(exit, "label", None)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Control:
    def __init__(self, kernel: Kernel, statements: Statements) -> None:
        self._statements = statements
        self._read = statements.read
        self._variables: dict[_Target, Sequence[Value]] = {}
        self._breakable: list[n.Label] = []
        self._gotos: dict[_Target, str] = {}
        self._loop_tests: dict[str, Expression] = {}
        """For each line `if (condition) break;`, the condition under which the loop goes on."""
        self._sizes = set(kernel.sizes.values())
        self._positives = Positives(walk(kernel.body))

    def region(self, region: n.Region, ahead: frozenset[_Target]) -> list[str]:
        """`ahead` are the exits that need no jump, since the end of this region leads there."""
        lines: list[str] = []
        exit = region.exit
        falls_through = _target(exit) in ahead and not getattr(exit, "values", ())
        for position, op in enumerate(region.ops, 1):
            last = position == len(region.ops) and (falls_through or isinstance(exit, n.Unreachable))
            match op:
                case n.If():
                    lines += self._if(op, ahead if last else frozenset())
                case n.Loop() | n.For():
                    lines += self._loop(op)
                case n.Scope():
                    lines += self._scope(op)
                case _:
                    lines += self._statements.lines(op)
        return lines + self._exit(exit, ahead)

    def _if(self, op: n.If, ahead: frozenset[_Target]) -> list[str]:
        condition = self._read(op.condition)
        lines = self._declare(op.results)
        outer = self._variables.get(_YIELD, ())
        self._variables[_YIELD] = op.results
        then, otherwise = (self.region(side, ahead | {_YIELD}) for side in (op.then, op.otherwise))
        self._variables[_YIELD] = outer
        if not then:
            condition, then, otherwise = negation(condition), otherwise, then
        if not otherwise and len(then) == 1 and re.fullmatch(r"(break|continue|return|goto \w+);", then[0]):
            lines.append(f"if ({condition}) {then[0]}")
            if then == ["break;"]:
                self._loop_tests[lines[-1]] = negation(condition)
        elif then:
            lines += [f"if ({condition}) {{", *indented(then)]
            lines += ["} else {", *indented(otherwise), "}"] if otherwise else ["}"]
        return lines

    def _loop(self, op: n.Loop | n.For) -> list[str]:
        statements, onward, out = self._statements, (n.Continue, op.label), (n.Break, op.label)
        lines = [
            f"{statements.variable(param)} = {self._read(init)};"
            for param, init in zip(op.params, op.inits, strict=True)
        ]
        lines += self._loop_results(op)
        self._variables[onward], self._variables[out] = op.params, op.results
        head = self._range(op) if isinstance(op, n.For) else "while (true)"
        self._breakable.append(op.label)
        body = self.region(op.body, frozenset({onward}))
        self._breakable.pop()
        if isinstance(op, n.Loop) and body and body[0] in self._loop_tests:
            head = f"while ({self._loop_tests[body.pop(0)]})"
        if onward in self._gotos:
            # C++ lets no jump pass a declaration that is still in scope.
            body = ["{", *indented(body), "}", *self._landing(onward)]
        if (
            isinstance(op, n.For)
            and constant_range(op) is None
            and any(isinstance(each, n.Barrier) for each in walk(op.body))
        ):
            # Nothing moves across a barrier, so copies of the body would only make the code longer.
            lines.append("#pragma unroll 1")
        return [*lines, f"{head} {{", *indented(body), "}", *self._landing(out)]

    def _loop_results(self, op: n.Loop | n.For) -> list[str]:
        """A result shares the variable of the parameter that every `Break` gives for it."""
        breaks = [exit.values for exit in exits_in(op.body) if isinstance(exit, n.Break) and exit.label is op.label]
        lines = []
        for position, result in enumerate(op.results):
            given = {op.params[position]} if isinstance(op, n.For) else {values[position] for values in breaks}
            if len(given) == 1 and (param := given.pop()) in op.params:
                self._statements.spelt[result] = self._read(param)
            else:
                lines += self._declare([result])
        return lines

    def _range(self, op: n.For) -> str:
        start, stop, step = map(self._read, (op.start, op.stop, op.step))
        declaration = self._statements.variable(op.index)
        index, scalar = self._read(op.index), op.index.type
        # A range is narrowed to 32 bits only where they have room for the step past its end.
        narrowed = scalar is i32
        if not isinstance(op.step, Constant) or op.step.value == 0:
            advance = f"{index} += {step}" if narrowed else f"{index} = {call('lw_next', index, stop, step)}"
            test = binary(index, "<", stop) if op.step in self._positives else call("lw_before", index, stop, step)
            return f"for ({declaration} = {start}; {test}; {advance})"
        by = int(op.step.value)
        near = op.stop in self._sizes or (isinstance(op.stop, Constant) and abs(op.stop.value) <= SMALL_LIMIT)
        if narrowed or abs(by) == 1 or (near and abs(by) < SMALL_LIMIT):
            advance = {1: f"++{index}", -1: f"--{index}"}.get(by, f"{index} += {step}")
            return f"for ({declaration} = {start}; {binary(index, '<' if by > 0 else '>', stop)}; {advance})"
        # The index could overflow on its way past `stop`. Counting the turns avoids that, and still lets them unroll.
        turns = self._statements.names.fresh(f"{index}_turns")
        counted = f"{declaration} = {start}, {turns} = {call('lw_turns', start, stop, step)}"
        advance = f"{turns} = ({C_TYPES[unsigned_of(scalar)]}){turns} - 1, {index} = {call('lw_add', index, step)}"
        return f"for ({counted}; {turns} != 0; {advance})"

    def _scope(self, op: n.Scope) -> list[str]:
        out = (n.Leave, op.label)
        lines = self._declare(op.results)
        self._variables[out] = op.results
        self._breakable.append(op.label)
        body = self.region(op.body, frozenset({out}))
        self._breakable.pop()
        return [*lines, "do {", *indented(body), "} while (false);", *self._landing(out)]

    def _exit(self, exit: n.Exit, ahead: frozenset[_Target]) -> list[str]:
        target = _target(exit)
        if isinstance(exit, n.Unreachable):
            return []
        if isinstance(exit, n.Return):
            return [] if target in ahead else ["return;"]
        lines = self._assign(self._variables[target], exit.values)
        if target in ahead or isinstance(exit, n.Yield):
            return lines
        if self._breakable[-1] is exit.label:
            return [*lines, "continue;" if isinstance(exit, n.Continue) else "break;"]
        if target not in self._gotos:
            stem = "next" if isinstance(exit, n.Continue) else "after"
            self._gotos[target] = self._statements.names.fresh(f"{stem}_{exit.label.name or 'loop'}")
        return [*lines, f"goto {self._gotos[target]};"]

    def _landing(self, target: _Target) -> list[str]:
        return [f"{self._gotos[target]}:;"] if target in self._gotos else []

    def _declare(self, values: Sequence[Value]) -> list[str]:
        return [f"{self._statements.variable(value)};" for value in values]

    def _assign(self, variables: Sequence[Value], values: Sequence[Operand]) -> list[str]:
        """All at once: a value that reads a variable assigned before it is first set aside."""
        aside, assignments, changed = [], [], set[str]()
        for variable, value in zip(variables, values, strict=True):
            name, text = self._read(variable).text, self._read(value).text
            if name == text or name in changed:
                continue
            if changed.intersection(re.findall(r"\w+", text)):
                temporary = self._statements.names.fresh(f"next_{name}")
                aside.append(f"const {C_TYPES[variable.type]} {temporary} = {text};")
                text = temporary
            assignments.append(f"{name} = {text};")
            changed.add(name)
        return aside + assignments
