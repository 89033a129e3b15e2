"""Prints the IR's regions as `if`, `for` and `while`, with a `goto` only for an exit that crosses an inner loop.

C has no block arguments. So the results of a region, and the values that a loop carries, are variables that are
declared before it, and each exit assigns them before it jumps.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from lanewise.analysis.affine import AffineAnalysis
from lanewise.analysis.registers import local_arrays
from lanewise.codegen.cxx.expressions import Expression, binary, negation
from lanewise.codegen.cxx.line_directives import Located, located
from lanewise.codegen.cxx.statements import StatementPrinter
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, target_of
from lanewise.ir.kernel import SMALL_LIMIT
from lanewise.ir.types import i32
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import constant_range, contains, exits_in, walk

_YIELD: ExitTarget = (n.Yield, None)
_MAX_UNROLLED_OPS = 8192
_UNROLLED_ONCE = range(40, 96)
"""The lengths of a loop over global memory that gains from having two iterations' loads in flight."""


def indented(lines: Iterable[str]) -> list[str]:
    return [located(f"    {line}", line.span) if isinstance(line, Located) else f"    {line}" for line in lines]


class ControlPrinter:
    def __init__(self, statements: StatementPrinter) -> None:
        kernel, self._dialect = statements.kernel, statements.dialect
        self._statements = statements
        self._read = statements.read
        self._variables: dict[ExitTarget, Sequence[Value]] = {}
        """The variables that an exit assigns its values to."""
        self._breakable: list[n.Label] = []
        """The enclosing loops and scopes. A plain `break` or `continue` reaches only the last."""
        self._gotos: dict[ExitTarget, str] = {}
        self._loop_tests: dict[str, Expression] = {}
        """For each line `if (condition) break;`, the opposite condition, with which it can become a `while`."""
        self._sizes = set(kernel.sizes.values())
        self._unrolled = local_arrays(kernel).unrolled
        self._affine = AffineAnalysis(walk(kernel.body))

    def body(self) -> list[str]:
        return self._region(self._statements.kernel.body, frozenset({(n.Return, None)}))

    def _region(self, region: n.Region, fallthrough: frozenset[ExitTarget]) -> list[str]:
        """`fallthrough` holds the destinations that need no jump, because the end of this region leads there."""
        lines: list[str] = []
        exit = region.exit
        falls_through = target_of(exit) in fallthrough and not getattr(exit, "values", ())
        for position, op in enumerate(region.ops, 1):
            last = position == len(region.ops) and (falls_through or isinstance(exit, n.Unreachable))
            first = len(lines)
            match op:
                case n.If():
                    lines += self._if(op, fallthrough if last else frozenset())
                case n.Loop() | n.For():
                    lines += self._loop(op)
                case n.Scope():
                    lines += self._scope(op)
                case _:
                    lines += self._statements.lines(op)
            lines[first:] = [located(line, op.span) for line in lines[first:]]
        return lines + self._exit(exit, fallthrough)

    def _if(self, op: n.If, fallthrough: frozenset[ExitTarget]) -> list[str]:
        condition = self._read(op.condition)
        lines = self._declare(op.results)
        outer = self._variables.get(_YIELD, ())
        self._variables[_YIELD] = op.results
        then, otherwise = (self._region(side, fallthrough | {_YIELD}) for side in (op.then, op.otherwise))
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
        statements, on_continue, on_break = self._statements, (n.Continue, op.label), (n.Break, op.label)
        pairs = zip(op.params, op.inits, strict=True)
        lines = [f"{statements.variable(param)} = {self._read(init)};" for param, init in pairs]
        lines += self._loop_results(op)
        self._variables[on_continue], self._variables[on_break] = op.params, op.results
        head = self._range(op) if isinstance(op, n.For) else "while (true)"
        self._breakable.append(op.label)
        body = self._region(op.body, frozenset({on_continue}))
        self._breakable.pop()
        if isinstance(op, n.Loop) and body and body[0] in self._loop_tests:
            head = f"while ({self._loop_tests[body.pop(0)]})"
        if on_continue in self._gotos:
            # A `goto` may not jump over a declaration that is still in scope at the label.
            body = ["{", *indented(body), "}", *self._goto_label(on_continue)]
        has_open_range = isinstance(op, n.For) and constant_range(op) is None
        if has_open_range and contains(op.body, n.Barrier):
            # Nothing moves across a barrier, so unrolling would only make the code longer.
            lines.append(self._dialect.no_unroll)
        elif op.label in self._unrolled:
            lines.append(self._dialect.unroll)
        elif isinstance(op, n.For):
            lines += self._unrolling_for_wide_accesses(op)
        return [*lines, f"{head} {{", *indented(body), "}", *self._goto_label(on_break)]

    def _unrolling_for_wide_accesses(self, loop: n.For) -> list[str]:
        """Taking words apart makes a loop look longer to the vendor's compiler than it is, so it needs a hint."""
        ops = loop.body.ops
        spaces = {op.place.buffer.space for op in ops if isinstance(op, n.WideAccess)}
        if not spaces or not all(isinstance(op, n.Prim | n.Load | n.Store | n.WideAccess) for op in ops):
            return []
        if (indices := constant_range(loop)) is not None:
            return [self._dialect.unroll] * ("shared" in spaces and not indices[_MAX_UNROLLED_OPS // len(ops) :])
        is_due = "global" in spaces and isinstance(loop.step, Constant) and len(ops) in _UNROLLED_ONCE
        return [f"{self._dialect.unroll} 2"] * is_due

    def _loop_results(self, op: n.Loop | n.For) -> list[str]:
        """Declares the results. One that is always the final value of a loop parameter shares its variable."""
        breaks = [exit.values for exit in exits_in(op.body) if isinstance(exit, n.Break) and exit.label is op.label]
        lines = []
        for position, result in enumerate(op.results):
            given = {op.params[position]} if isinstance(op, n.For) else {values[position] for values in breaks}
            if len(given) == 1 and (param := given.pop()) in op.params:
                self._statements.expressions[result] = self._read(param)
            else:
                lines += self._declare([result])
        return lines

    def _range(self, op: n.For) -> str:
        start, stop, step = map(self._read, (op.start, op.stop, op.step))
        declaration = self._statements.variable(op.index)
        index, scalar, call = self._read(op.index), op.index.type, self._dialect.call
        # Lowering narrows a range to 32 bits only if the step past its end cannot overflow.
        narrowed = scalar is i32
        if not isinstance(op.step, Constant) or op.step.value == 0:
            advance = f"{index} += {step}" if narrowed else f"{index} = {call('next', scalar, index, stop, step)}"
            rises = self._affine.is_positive(op.step)
            test = binary(index, "<", stop) if rises else call("before", scalar, index, stop, step)
            return f"for ({declaration} = {start}; {test}; {advance})"
        by = int(op.step.value)
        stop_is_small = op.stop in self._sizes or (isinstance(op.stop, Constant) and abs(op.stop.value) <= SMALL_LIMIT)
        if narrowed or abs(by) == 1 or (stop_is_small and abs(by) < SMALL_LIMIT):
            advance = {1: f"++{index}", -1: f"--{index}"}.get(by, f"{index} += {step}")
            return f"for ({declaration} = {start}; {binary(index, '<' if by > 0 else '>', stop)}; {advance})"
        # The index could overflow on its way past `stop`. Counting iterations avoids that, and still allows unrolling.
        remaining = self._statements.names.fresh(f"{index}_remaining")
        counted = f"{declaration} = {start}, {remaining} = {call('trip_count', scalar, start, stop, step)}"
        unsigned = self._dialect.cast(scalar.unsigned, Expression(remaining))
        advance = f"{remaining} = {unsigned} - 1, {index} = {call('add', scalar, index, step)}"
        return f"for ({counted}; {remaining} != 0; {advance})"

    def _scope(self, op: n.Scope) -> list[str]:
        on_break = (n.Leave, op.label)
        lines = self._declare(op.results)
        self._variables[on_break] = op.results
        self._breakable.append(op.label)
        body = self._region(op.body, frozenset({on_break}))
        self._breakable.pop()
        return [*lines, "do {", *indented(body), "} while (false);", *self._goto_label(on_break)]

    def _exit(self, exit: n.Exit, fallthrough: frozenset[ExitTarget]) -> list[str]:
        destination = target_of(exit)
        if isinstance(exit, n.Unreachable):
            return []
        if isinstance(exit, n.Return):
            return [] if destination in fallthrough else ["return;"]
        lines = self._assign(self._variables[destination], exit.values)
        if destination in fallthrough or isinstance(exit, n.Yield):
            return lines
        if self._breakable[-1] is exit.label:
            return [*lines, "continue;" if isinstance(exit, n.Continue) else "break;"]
        if destination not in self._gotos:
            stem = "next" if isinstance(exit, n.Continue) else "after"
            self._gotos[destination] = self._statements.names.fresh(f"{stem}_{exit.label.name or 'loop'}")
        return [*lines, f"goto {self._gotos[destination]};"]

    def _goto_label(self, destination: ExitTarget) -> list[str]:
        return [f"{self._gotos[destination]}:;"] if destination in self._gotos else []

    def _declare(self, values: Sequence[Value]) -> list[str]:
        return [f"{self._statements.variable(value)};" for value in values]

    def _assign(self, variables: Sequence[Value], values: Sequence[Operand]) -> list[str]:
        """A parallel assignment. A value that reads an already assigned variable goes through a temporary."""
        temporaries, assignments, changed = [], [], set[str]()
        for variable, value in zip(variables, values, strict=True):
            name, text = self._read(variable).text, self._read(value).text
            if name == text or name in changed:
                continue
            if changed.intersection(re.findall(r"\w+", text)):
                temporary = self._statements.names.fresh(f"next_{name}")
                temporaries.append(f"const {self._dialect.types[variable.type]} {temporary} = {text};")
                text = temporary
            assignments.append(f"{name} = {text};")
            changed.add(name)
        return temporaries + assignments
