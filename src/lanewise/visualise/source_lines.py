"""Collects what the uniformity analysis knows at each source line of a kernel, for the picture of its lanes."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.analysis.uniformity.control import ControlState
from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Operand, TileGroup
from lanewise.ir.walk import regions_of, results_of
from lanewise.language.source import Source

_JUMPS = (ast.Return, ast.Break, ast.Continue)


class WarpLanes(NamedTuple):
    """One warp at one line."""

    lanes: int
    """A bit mask of the lanes that may reach the line."""
    together: bool
    """Whether either all of those lanes reach it, or none does."""


@dataclass(frozen=True)
class SourceLine:
    number: int
    text: str
    warps: tuple[WarpLanes, ...] = ()
    """One entry for each warp of the block. Empty if the line has no code."""
    width: int = 1
    """How many adjacent lanes are known to share the line's value."""
    remark: str = ""
    errors: tuple[Diagnostic, ...] = ()


class _Step(NamedTuple):
    op: n.Op | n.Exit
    depth: int


class _Statement(NamedTuple):
    lines: range
    """Those of its head, if it has a body."""
    jumps: bool
    is_test: bool
    targets: Sequence[str]


def rows_of(source: Source, kernel: Kernel, errors: Sequence[Diagnostic]) -> list[SourceLine]:
    """A helper's operations count for the line that calls it. Of a line that was compiled twice, one copy is shown."""
    numbers = range(source.node.lineno, (source.node.end_lineno or source.node.lineno) + 1)
    statements = (
        _Statement(_head_lines(node), isinstance(node, _JUMPS), isinstance(node, ast.If | ast.While), _targets(node))
        for node in ast.walk(source.node)
        if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef)
    )
    return _rows(source.file, source.lines, numbers, statements, kernel, errors)


def rows_of_cxx(
    file: str, lines: Sequence[str], numbers: range, kernel: Kernel, errors: Sequence[Diagnostic]
) -> list[SourceLine]:
    """Each line after the first is taken for one statement."""

    def statement(number: int) -> _Statement:
        words = set(re.findall(r"\w+", text := lines[number - 1].partition("//")[0]))
        is_test, jumps = bool(words & {"if", "while"}), bool(words & {"return", "break", "continue"})
        targets = re.findall(r"(\w+)\s*(?:[-+*/%&|^]|<<|>>)?=(?!=)", text)
        return _Statement(range(number, number + 1), jumps and not is_test, is_test, targets)

    return _rows(file, lines, numbers, map(statement, numbers[1:]), kernel, errors)


def _rows(
    file: str,
    lines: Sequence[str],
    numbers: range,
    statements: Iterable[_Statement],
    kernel: Kernel,
    errors: Sequence[Diagnostic],
) -> list[SourceLine]:
    texts = [lines[number - 1].rstrip().expandtabs(4) for number in numbers]
    indent = len(texts[0]) - len(texts[0].lstrip())
    texts = [text.removeprefix(" " * indent) for text in texts]
    rows = dict(zip(numbers, map(SourceLine, numbers, texts), strict=True))

    def lines_of(span: Span) -> list[int]:
        return [each.line for each in (span, *span.callers()) if each.file == file and each.line in numbers]

    steps: dict[int, list[_Step]] = defaultdict(list)
    for step in _steps(kernel.body, 0):
        for line in lines_of(step.op.span):
            steps[line].append(step)
    facts, refused = analyse(kernel), {error.span for error in errors}
    for statement in statements:
        first, own = statement.lines[0], [step for line in statement.lines for step in steps[line]]
        rows[first] = _described(rows[first], statement, own, refused, facts)
    for error in errors:
        line = (lines_of(error.span) or numbers)[0]
        rows[line] = replace(rows[line], errors=(*rows[line].errors, error))
    return list(rows.values())


def _steps(region: n.Region, depth: int) -> Iterator[_Step]:
    for op in region.ops:
        yield _Step(op, depth)
        # The body of a collective's operator is not shown separately.
        for inner in () if isinstance(op, n.Collective) else regions_of(op):
            yield from _steps(inner, depth + 1)
    if not isinstance(region.exit, n.Yield | n.Unreachable):
        yield _Step(region.exit, depth)


def _head_lines(statement: ast.stmt) -> range:
    body = getattr(statement, "body", None)
    end = body[0].lineno if body else (statement.end_lineno or 0) + 1
    return range(statement.lineno, max(end, statement.lineno + 1))


def _described(
    row: SourceLine, statement: _Statement, steps: list[_Step], refused: set[Span], facts: Uniformity
) -> SourceLine:
    steps = [step for step in steps if statement.jumps or not isinstance(step.op, n.Exit)]
    if row.warps or not steps:
        return row
    ops = [step.op for step in sorted(steps, key=lambda step: step.depth)]
    shown = next((op for op in ops if op.span in refused and isinstance(op, n.Barrier | n.Collective)), ops[0])
    row = replace(row, warps=tuple(_warp_lanes(facts.point(shown), facts)))
    if shown.span in refused or not (values := _values(statement, steps)):
        return row
    widths = {name: _width(value, facts.point(shown).threads, facts) for name, value in values.items()}
    remarks = (f"{name}: {_uniformity_text(value, widths[name], facts)}" for name, value in values.items())
    return replace(row, width=min(widths.values()), remark="; ".join(remarks))


def _warp_lanes(point: ControlState, facts: Uniformity) -> Iterator[WarpLanes]:
    width = facts.kernel.warp_size
    tests = (split.branch for split in reachable([point.split], lambda split: split.parts) if split.branch is not None)
    is_fixed = all(isinstance(test, n.If) and not facts.fact(test.condition).step for test in tests)
    for first in range(0, facts.kernel.block_threads, width):
        lanes = point.threads >> first & (1 << width) - 1
        yield WarpLanes(lanes, is_fixed or facts.holds(point.split.same, TileGroup(width), lanes << first))


def _values(statement: _Statement, steps: list[_Step]) -> dict[str, Operand]:
    """The values that the statement tests or assigns, by name."""
    if statement.is_test:
        tests = {step.depth: step.op.condition for step in steps if isinstance(step.op, n.If)}
        return {"condition": tests[min(tests)]} if tests else {}
    defined: dict[str, Operand] = {}
    for op, _ in sorted(steps, key=lambda step: -step.depth):
        if not isinstance(op, n.Exit):
            defined |= {value.name: value for value in ((op.index,) if isinstance(op, n.For) else results_of(op))}
    return {name: defined[name] for name in statement.targets if name in defined}


def _targets(statement: ast.stmt) -> list[str]:
    targets = getattr(statement, "targets", [getattr(statement, "target", ast.Pass())])
    names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _width(value: Operand, threads: int, facts: Uniformity) -> int:
    """How many adjacent lanes share `value`, or 1 if no such group holds two of `threads`."""
    width = facts.width(value)
    runs = (threads >> first & (1 << width) - 1 for first in range(0, facts.kernel.block_threads, width))
    return width if any(run.bit_count() > 1 for run in runs) else 1


def _uniformity_text(value: Operand, width: int, facts: Uniformity) -> str:
    if facts.block_uniform(value):
        return "same in the block"
    return {1: "per lane", facts.kernel.warp_size: "same in a warp"}.get(width, f"same in {width} lanes")
