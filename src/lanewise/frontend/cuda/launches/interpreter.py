"""Runs host code on unknown inputs, to learn the values that reach each launch.

It starts at the functions that nothing in the file calls, and follows every call that leads to a launch. An unknown
test splits the path, and each side remembers what the test showed, so `case 128: k<128><<<g, threads>>>` has a block of
128. After each statement, paths that agree on all that can decide a block are joined, and what else they disagree on
becomes unknown. Whatever is too long to follow becomes unknown too, so a number that comes out is one that the program
computes on some path.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from lanewise.frontend.cuda.launches.host_tree import HostFunction, HostTrees, Node, callees_of, is_launcher, kind_of
from lanewise.frontend.cuda.launches.values import (
    Function,
    HostPath,
    HostValue,
    Record,
    applied,
    converted,
    fresh,
    item_of,
    joined,
    known_part,
)
from lanewise.frontend.cuda.libclang import cindex
from lanewise.frontend.cuda.parsing import is_ours

if TYPE_CHECKING:
    from clang.cindex import Cursor

_MAX_PATHS = 24
_MAX_ITERATIONS = 12
_MAX_DEPTH = 16
_MAX_HELPER_NODES = 200
_STEPS = 60_000
"""For each function that is started from."""
_HELPER_STEPS = 1_500

_Outcomes: TypeAlias = list[tuple[HostPath, HostValue]]


class Reached(NamedTuple):
    """A launch, with the values of the kernel, the grid, the block, the bytes of shared memory and the arguments."""

    call: Cursor
    values: tuple[HostValue, ...]
    path: HostPath


class _OutOfSteps(Exception):
    """The launches that have not been reached by now stay unknown."""


class _Frame:
    def __init__(self, function: HostFunction | None, deciding: frozenset[int]) -> None:
        self.function, self.deciding = function, deciding
        self.jumps: dict[str, list[HostPath]] = defaultdict(list)
        self.returned: _Outcomes = []


class Interpreter:
    def __init__(self, trees: HostTrees, is_followed: Callable[[Cursor], bool]) -> None:
        """`is_followed` tells the functions that are worth searching for a launch."""
        self.trees, self.is_followed = trees, is_followed
        self.reached: dict[Node, list[Reached]] = {}
        self._settled: frozenset[Node] = frozenset()
        self._deciding: dict[HostFunction, frozenset[int] | None] = {}
        self._may_launch: dict[Cursor, bool] = {}
        self._done: set[Hashable] = set()
        self._too_long: set[HostFunction] = set()
        self._frames: list[_Frame] = []
        self._steps = 0
        self._may_matter = cache(_may_matter)

    def run(self, cursors: Iterable[Cursor]) -> list[Reached]:
        trees = map(self.trees.function, filter(self.may_launch, cursors))
        functions = [each for each in trees if each and self.deciding(each) is not None]
        called = {callee for function in self._deciding for _, callee in self.callees(function.nodes) if callee}
        for function in functions:
            if function not in called:
                self.start(function)
        # A launch that this file never reaches may still be reached from another.
        for function in [
            each for each, deciding in self._deciding.items() if deciding is not None and not each.is_lambda
        ]:
            if any(node.kind == "launch" and node not in self.reached for node in function.nodes):
                self._settled = frozenset(self.reached)
                self.start(function)
        return [each for found in self.reached.values() for each in found]

    def start(self, function: HostFunction) -> None:
        self._steps, self._frames = _STEPS, []
        try:
            self.enter(function, HostPath({}, {}), [fresh() for _ in function.parameters])
        except (_OutOfSteps, RecursionError):
            self._done.clear()

    def may_launch(self, function: Cursor) -> bool:
        if function not in self._may_launch:
            # A call back into a function that is being searched counts, which only costs time.
            self._may_launch[function] = True
            self._may_launch[function] = self.is_followed(function) and any(
                is_launcher(callee) or self.may_launch(callee) for callee in callees_of(function)
            )
        return self._may_launch[function]

    def callees(self, nodes: Iterable[Node]) -> list[tuple[Node, HostFunction | None]]:
        calls = (node for node in _with_lambdas(nodes) if node.kind == "call" and self.may_launch(node.detail))
        return [(call, self.trees.function(call.detail)) for call in calls]

    def deciding(self, function: HostFunction) -> frozenset[int] | None:
        """The variables that can decide a kernel or its block. None if the function leads to no launch."""
        if function in self._deciding:
            return self._deciding[function]
        self._deciding[function] = None
        nodes = _with_lambdas(function.nodes)
        seeds = [node.parts[at].mentioned for node in nodes if node.kind == "launch" for at in (0, 2)]
        for call, callee in self.callees(function.nodes):
            if callee and (theirs := self.deciding(callee)) is not None:
                pairs = zip(callee.parameters, call.parts, strict=False)
                seeds += [given.mentioned for parameter, given in pairs if parameter in theirs]
                seeds.append(theirs if callee.is_lambda else frozenset())
        if not seeds:
            return None
        found = frozenset[int]().union(*seeds)
        flows = [
            (node.parts[0].mentioned, node.mentioned) for node in nodes if node.kind in ("assign", "declare", "each")
        ]
        flows += [(node.assigned, node.mentioned) for node in nodes if node.kind == "call"]
        while more := [read for written, read in flows if written & found and not read <= found]:
            found = found.union(*more)
        self._deciding[function] = found
        return found

    def enter(self, function: HostFunction, path: HostPath, values: Sequence[HostValue]) -> _Outcomes:
        """The paths that leave `function`, still with its variables, and what each returns."""
        given = dict(zip(function.parameters, values, strict=False))
        variables = {**path.variables, **given} if function.is_lambda else given
        deciding = self._deciding.get(function)
        self._frames.append(frame := _Frame(function, function.body.mentioned if deciding is None else deciding))
        ends = self.statement(function.body, [HostPath(variables, path.bounds)])
        self._frames.pop()
        return [*frame.returned, *((end, fresh()) for end in ends)]

    def merged(self, paths: Iterable[HostPath]) -> list[HostPath]:
        if len(paths := [path.without_stale_bounds() for path in paths]) < 2:
            return paths
        groups: dict[Hashable, list[HostPath]] = defaultdict(list)
        deciding = self._frames[-1].deciding
        for path in paths:
            known = ((each, known_part(path.variables.get(each))) for each in deciding)
            groups[frozenset(pair for pair in known if pair[1] is not None)].append(path)
        return [joined(paths)] if len(groups) > _MAX_PATHS else [joined(group) for group in groups.values()]

    def statement(self, node: Node, paths: list[HostPath]) -> list[HostPath]:
        """The paths that go on from its end."""
        frame = self._frames[-1]
        match node.kind:
            case "block" | "case":
                for part in node.parts:
                    paths = self.statement(part, paths)
                return paths
            case "label":
                arriving = [*paths, *frame.jumps["goto"]]
                changed = frame.function.body.assigned if frame.function else ()
                return self.statement(Node("block", node.parts), self.merged(_without(x, changed) for x in arriving))
            case _ if not paths:
                return []
            case "if":
                taken, others = self.split(node.parts[0], paths)
                return self.merged([*self.statement(node.parts[1], taken), *self.statement(node.parts[2], others)])
            case "break" | "continue" | "goto":
                frame.jumps[node.kind] += paths
            case "return":
                for path in paths:
                    frame.returned += self.value(node.parts[0], path) if node.parts else [(path, fresh())]
            case "switch" | "loop" | "each":
                outer = frame.jumps.pop("break", [])
                ends = self.switch(node, paths) if node.kind == "switch" else self.loop(node, paths)
                ends, frame.jumps["break"] = ends + frame.jumps["break"], outer
                return self.merged(ends)
            case _:
                return self.merged(after for path in paths for after, _ in self.value(node, path))
        return []

    def split(self, test: Node, paths: Iterable[HostPath]) -> tuple[list[HostPath], list[HostPath]]:
        outcomes = [outcome for path in paths for outcome in self.value(test, path)]
        taken, others = (
            self.merged(filter(None, (path.assume(value, truth) for path, value in outcomes)))
            for truth in (True, False)
        )
        return taken, others

    def switch(self, node: Node, paths: list[HostPath]) -> list[HostPath]:
        outcomes = [outcome for path in paths for outcome in self.value(node.parts[0], path)]
        steps: list[Node] = []
        for step in node.parts[-1].parts if node.parts[-1].kind == "block" else node.parts[1:]:
            while step.kind == "case" and step.parts:
                steps, step = [*steps, Node("case", (), step.detail)], step.parts[0]
            steps.append(step)
        labels = [step.detail for step in steps if step.kind == "case"]
        unmatched = outcomes
        for label in sorted(each for each in labels if isinstance(each, int)):
            tried = ((path.assume(applied("==", value, label), False), value) for path, value in unmatched)
            unmatched = [(path, value) for path, value in tried if path]
        rest, paths = [path for path, _ in unmatched], []
        for step in steps:
            if step.kind != "case":
                paths = self.statement(step, paths)
            elif isinstance(step.detail, int):
                paths += filter(
                    None, (path.assume(applied("==", value, step.detail), True) for path, value in outcomes)
                )
            else:
                paths += rest
        return paths if "default" in labels else paths + rest

    def loop(self, node: Node, paths: list[HostPath]) -> list[HostPath]:
        frame, ends = self._frames[-1], list[HostPath]()
        outer = frame.jumps.pop("continue", [])

        def body(inner: Node, entering: list[HostPath]) -> list[HostPath]:
            return self.merged([*self.statement(inner, entering), *frame.jumps.pop("continue", [])])

        if node.kind == "each":
            place, items, inner = node.parts
            for path, record in [outcome for each in paths for outcome in self.value(items, each)]:
                values = [value for _, value in record.items] if isinstance(record, Record) else []
                for value in (
                    values if 0 < len(values) <= _MAX_ITERATIONS and place.detail in frame.deciding else [fresh()]
                ):
                    body(inner, [_without(path, node.assigned).assign(place.detail, value)])
                ends.append(_without(path, node.assigned))
        else:
            test, inner, step = node.parts
            # `do { ... } while (0)` is no loop at all.
            is_once = step.kind == "if" and all(each.kind in ("cast", "constant") for each in step.parts[0].walk())
            for iteration in range(_MAX_ITERATIONS if node.assigned & frame.deciding else is_once, -1, -1):
                paths = paths if iteration else [_without(path, node.assigned) for path in paths]
                entering, leaving = self.split(test, paths)
                ends += leaving
                if not (paths := self.statement(step, body(inner, entering))):
                    break
        frame.jumps["continue"] = outer
        return ends

    def values(self, nodes: Sequence[Node], path: HostPath) -> list[tuple[HostPath, tuple[HostValue, ...]]]:
        found: list[tuple[HostPath, tuple[HostValue, ...]]] = [(path, ())]
        for node in nodes:
            found = [(after, (*held, value)) for before, held in found for after, value in self.value(node, before)]
            if len(found) > _MAX_PATHS:
                columns = zip(*(held for _, held in found), strict=True)
                agreed = tuple(column[0] if len(set(column)) == 1 else fresh() for column in columns)
                found = [(joined([each for each, _ in found]), agreed)]
        return found

    def value(self, node: Node, path: HostPath) -> _Outcomes:
        self._steps -= 1
        if self._steps < 0:
            raise _OutOfSteps
        match node.kind:
            case "constant":
                return [(path, node.detail)]
            case "function":
                return [(path, Function(node.detail))]
            case "variable":
                path = path if node.detail in path.variables else path.assign(node.detail, fresh())
                return [(path, path.resolved(self.read(node.detail, path)))]
            case "choose":
                test, then, otherwise = node.parts
                sides = [
                    (side, chosen)
                    for before, value in self.value(test, path)
                    for side, truth in ((then, True), (otherwise, False))
                    if (chosen := before.assume(value, truth))
                ]
                return [outcome for side, chosen in sides for outcome in self.value(side, chosen)]
            case "stop":
                return []
            case "call":
                return self.call(node, path)
            case "unknown":
                for part in node.parts:
                    self.run_lambda(part, path)
                after = [each for each, _ in self.values(list(map(_as_effect, node.parts)), path)]
                return [(each, fresh()) for each in self.merged(after)]
            case (
                "block"
                | "if"
                | "loop"
                | "each"
                | "switch"
                | "return"
                | "break"
                | "continue"
                | "goto"
                | "label"
                | "case"
            ):
                return [(after, fresh()) for after in self.statement(node, [path])]
        return [each for after, held in self.values(node.parts, path) for each in self.operation(node, after, held)]

    def operation(self, node: Node, path: HostPath, values: tuple[HostValue, ...]) -> _Outcomes:
        result: HostValue
        match node.kind, values:
            case "reference", (result,):
                pass
            case "cast", (value,):
                result = converted(value, node.detail)
            case "member", (owner,):
                result = item_of(owner, node.detail)
            case "element", (owner, index):
                result = item_of(owner, index)
            case "record", _:
                result = Record(tuple(zip(node.detail, values, strict=False)))
            case "binary", (a, b):
                result = b if node.detail[0] == "," else converted(applied(node.detail[0], a, b), node.detail[1])
            case "round", (float(number),):
                result = float(math.ceil(number) if node.detail == "ceil" else math.floor(number))
            case "extreme", (a, b):
                is_first = applied("<" if node.detail == "min" else ">", a, b)
                sides = ((path.assume(is_first, True), a), (path.assume(is_first, False), b))
                return [(chosen, value) for chosen, value in sides if chosen]
            case (("assign" | "declare"), (old, result)):
                if node.kind == "assign" and node.detail[0]:
                    result = converted(applied(node.detail[0], old, result), node.detail[1])
                path = self.stored(node.parts[0], path, result)
            case "forget", _:
                path = self.stored(node.parts[0], path, result := fresh())
            case "launch", _ if node not in self._settled:
                self.reached.setdefault(node, []).append(Reached(node.detail, tuple(map(path.resolved, values)), path))
                result = fresh()
            case _:
                result = fresh()
        return [(path, result)]

    def read(self, variable: int, path: HostPath) -> HostValue:
        value = fresh() if variable in self.trees.escaped else path.variables.get(variable, fresh())
        for field in self.trees.escaped_fields.get(variable, ()):
            value = value.with_item(field, fresh()) if isinstance(value, Record) else fresh()
        return value

    def stored(self, place: Node, path: HostPath, value: HostValue) -> HostPath:
        while place.kind != "variable":
            # An index with effects has had them already, so it is not run again.
            plain = [] if place.assigned else self.values(place.parts, path)
            owner, *index = plain[0][1] if len(plain) == 1 else (fresh(), fresh())
            key = place.detail if place.kind == "member" else index[0]
            known = owner if isinstance(owner, Record) else Record(())
            place, value = place.parts[0], known.with_item(key, value) if isinstance(key, str | int) else fresh()
        return path.assign(place.detail, value)

    def run_lambda(self, node: Node, path: HostPath) -> None:
        """A lambda that is handed to a function that is not followed is taken to be called there."""
        if node.kind == "lambda" and len(self._frames) < _MAX_DEPTH:
            self._frames.append(_Frame(self._frames[-1].function, self._frames[-1].deciding))
            self.statement(node.detail, [path])
            self._frames.pop()

    def call(self, node: Node, path: HostPath) -> _Outcomes:
        function = self.trees.function(node.detail) if self._may_matter(node) or self.may_launch(node.detail) else None
        if len(self._frames) >= _MAX_DEPTH or any(frame.function is function for frame in self._frames):
            function = None
        launches = function is not None and self._deciding.get(function) is not None
        outcomes: _Outcomes = []
        for before, values in self.values(node.parts, path):
            for part in node.parts[1:]:
                self.run_lambda(part, before)
            if function and launches and not function.is_lambda:
                key = function, self._settled, tuple((known_part(value), before.bounds_of(value)) for value in values)
                if key not in self._done:
                    self._done.add(key)
                    self.enter(function, before, values)
            elif function and (launches or (self._may_matter(node) and len(function.nodes) <= _MAX_HELPER_NODES)):
                ends = self.enter(function, before, values) if launches else self.helper(function, before, values)
                if ends is not None and len(ends) <= _MAX_PATHS and not function.is_lambda:
                    outcomes += (self.back_in_caller(node, function, before, *end) for end in ends)
                    continue
            for part in node.parts:
                before = self.stored(part.parts[0], before, fresh()) if part.kind == "reference" else before
            outcomes.append((before, fresh()))
        return outcomes

    def helper(self, function: HostFunction, path: HostPath, values: Sequence[HostValue]) -> _Outcomes | None:
        """None if it takes too many steps, now or at an earlier call."""
        if function in self._too_long:
            return None
        depth, spare = len(self._frames), max(0, self._steps - _HELPER_STEPS)
        self._steps -= spare
        try:
            return self.enter(function, path, values)
        except _OutOfSteps:
            self._too_long.add(function)
            del self._frames[depth:]
            return None
        finally:
            self._steps += spare

    def back_in_caller(
        self, call: Node, function: HostFunction, before: HostPath, end: HostPath, result: HostValue
    ) -> tuple[HostPath, HostValue]:
        path = HostPath(before.variables, {**before.bounds, **end.bounds})
        for given, parameter in zip(call.parts, function.parameters, strict=False):
            path = self.stored(given.parts[0], path, self.read(parameter, end)) if given.kind == "reference" else path
        return path, self.read(function.parameters[0], end) if kind_of(call.detail) == "CONSTRUCTOR" else result


def _may_matter(call: Node) -> bool:
    """Whether it gives a value or writes one, and is the user's own or one of the few that launches use."""
    is_void = call.detail.result_type.kind == cindex.TypeKind.VOID and kind_of(call.detail) != "CONSTRUCTOR"
    if is_void and all(part.kind != "reference" for part in call.parts):
        return False
    return not is_ours(call.detail) or call.detail.spelling in (
        "dim3",
        "ceil_div",
        "make_uint3",
        "make_int2",
        "make_int3",
    )


def _with_lambdas(nodes: Iterable[Node]) -> list[Node]:
    found = list(nodes)
    for node in found:
        found += node.detail.walk() if node.kind == "lambda" else ()
    return found


def _as_effect(node: Node) -> Node:
    return Node("forget", node.parts) if node.kind == "reference" else node


def _without(path: HostPath, variables: Iterable[int]) -> HostPath:
    return HostPath({**path.variables, **{variable: fresh() for variable in variables}}, path.bounds)
