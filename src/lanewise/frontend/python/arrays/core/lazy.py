"""Makes a pull array from a rule, and decides whether it is computed where it is read or stored once.

A cheap array is never stored. An expensive one is wrapped in a `_ReadCounter`, which sees how later code reads it. If
its elements would be computed too often, its source position is recorded, and the next typing pass stores it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from lanewise.frontend.python.arrays.core.context import (
    LOOP_COST,
    PARALLEL_LOOP_COST,
    ArrayContext,
    FailureExit,
    NestLevel,
)
from lanewise.frontend.python.arrays.core.lengths import as_size, hoisted, origins_of
from lanewise.frontend.python.arrays.core.pull import Fetch, PullArray, extents_in, map_sample, recast, sample_of
from lanewise.frontend.python.arrays.core.storage import copied, may_store
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import (
    FrontValue,
    FunctionValue,
    Numeric,
    RecordValue,
    Static,
    Tuple,
    Unusable,
)
from lanewise.frontend.python.types.data import has_arrays, in_registers
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.language.struct import why_no_layout

_MAX_COST_TO_RECOMPUTE = 8
"""An element of at most this cost is computed again, however often it is read."""
_MAX_COST_TO_COMPUTE_TWICE = 48
"""An element above this cost is stored as soon as it has two readers."""
_MAX_CHAIN = 20
"""The most rules that may run one inside another. A longer chain is cut by storing, to bound our recursion."""
_backlog: ContextVar[list[_ReadCounter] | None] = ContextVar("backlog", default=None)
"""The arrays whose trial read must wait until that recursion has unwound."""


def lazy(cx: ArrayContext, length: Operand, fetch: Fetch) -> PullArray:
    """Gives the array whose element `i` is `fetch(i)`."""
    sample, row_cost = _probe(cx, length, fetch)
    rows = _rows_in(sample)
    extents = [_regular(cx, extent) for extent in extents_in(sample)]
    site = (cx.frame.key, cx.span, cx.unrolled, fetch.__code__, len(extents))
    like = sample_of(cx, map_sample(sample, extents=iter(extents)))
    replay = cx.with_current_variables(fetch, cx.outer_map if cx.nest else site)
    cost = row_cost + max((row.cost for row in rows), default=0)
    is_slow = bool(rows) and (row_cost >= LOOP_COST or any(row.has_slow_rows for row in rows))
    array = PullArray(cx, length, like, lambda i: recast(cx, replay(i), like), cx.span, cost, is_slow)
    if site in cx.memory.serial and not cx.nest:
        return replace(PullArray.of(cx.call(Static(cx.library["sequential_map"]), [array])), span=array.span)
    if cost <= _MAX_COST_TO_RECOMPUTE or not may_store(cx, array):
        return array
    return copied(cx, array) if site in cx.memory.stored else _ReadCounter(array, site).counted(array, ())


def _probe(cx: ArrayContext, length: Operand, fetch: Fetch) -> tuple[FrontValue, int]:
    """Runs a rule in a region that is thrown away, and gives a sample element and its cost."""
    index = Value(i64)
    level = NestLevel(index, length)
    with cx.in_parallel_loop(level, FailureExit()), cx.overriding(is_probing=True, cost=0), cx.nested():
        cx.adopt([index])
        sample = in_registers(cx, fetch(index))
        demand_element(cx, sample)
        return sample, cx.cost


def demand_element(cx: ArrayContext, value: FrontValue) -> None:
    if isinstance(value, Unusable):
        raise Refusal
    if is_function(value):
        help = "keep what tells the functions apart in the array, and choose between the calls with `if`"
        raise cx.refuse("function-value", "a function cannot be an element of an array", help)
    for part in () if has_arrays(value) else value.parts:
        demand_element(cx, part)
    if isinstance(value, RecordValue) and not value.record.fields:
        message = f"`{value.record}` cannot be an array's element, since {why_no_layout(value.record.struct)}"
        raise cx.refuse("type-mismatch", message, "give a tuple of its fields")
    if not isinstance(value, Numeric | PullArray | RecordValue) and not (isinstance(value, Tuple) and value.items):
        raise cx.refuse("type-mismatch", f"{value.describe()} cannot be an element of an array")


def is_function(value: FrontValue) -> bool:
    return isinstance(value, FunctionValue) or (isinstance(value, Static) and callable(value.object))


def _rows_in(value: FrontValue) -> list[PullArray]:
    return [value] if isinstance(value, PullArray) else [row for part in value.parts for row in _rows_in(part)]


def _regular(cx: ArrayContext, extent: Operand) -> Operand:
    """Computes the length of a row outside the map, or refuses the array if that length depends on the index."""
    if (found := hoisted(cx, extent)) is None:
        raise cx.refuse(
            "irregular-array",
            "the rows of this array may differ in length",
            "make one flat array with `lw.expand`, or reduce each row to a value; "
            "if all have one length, compute that outside the map",
            origins_of(cx, extent),
        )
    return as_size(cx, found, "the length of a row")


class _ReadCounter:
    """Counts the reads of one array and of its rows, and has it stored if they would repeat too much work.

    A `path` identifies the array itself or one level of rows within it, and its length is the depth of that level.
    """

    def __init__(self, array: PullArray, site: Hashable) -> None:
        self.cx, self.array, self.site = array.cx, array, site
        self.depth = array.cx.depth
        self.is_outermost = not array.cx.nest and not array.cx.rule_depth
        self.reads: Counter[tuple[int, ...]] = Counter()
        self.read_alone: set[tuple[int, ...]] = set()

    def counted(self, array: PullArray, path: tuple[int, ...], counts: bool = True) -> PullArray:
        def fetch(index: Operand) -> FrontValue:
            # Reading each element by a constant is one reading of the array, for which the first element stands.
            is_counted = counts and not (isinstance(index, Constant) and index.value and self.cx.results_in_registers)
            with self._reading():
                if self._is_wasteful(array, path, is_counted):
                    self._store_in_the_next_pass()
                    return array.sample()
                element = array.get(index)
            return self._with_rows_counted(element, (*path, 0), is_counted)

        return replace(array, fetch=fetch)

    def _with_rows_counted(self, value: FrontValue, path: tuple[int, ...], counts: bool) -> FrontValue:
        if isinstance(value, Tuple):
            *outer, last = path
            items = enumerate(value.items, 1)
            return Tuple(tuple(self._with_rows_counted(item, (*outer, hash((last, k))), counts) for k, item in items))
        return self.counted(value, path, counts) if isinstance(value, PullArray) else value

    def _is_wasteful(self, array: PullArray, path: tuple[int, ...], counts: bool) -> bool:
        loops = self.cx.depth - self.depth
        if self.site in self.cx.memory.stored or self.cx.rule_depth > _MAX_CHAIN:
            return True
        if array.like.holds_arrays and not array.has_slow_rows:
            return False
        if loops > 0:
            self.reads[path] += counts
        elif self.array.cost >= PARALLEL_LOOP_COST and not self.cx.is_probing:
            self.read_alone.add(path)
        # An element that is computed alone groups its float sums differently, so it might not equal its other copy.
        if self.reads[path] and path in self.read_alone:
            return True
        is_expensive = self.reads[path] > 1 and self.array.cost > _MAX_COST_TO_COMPUTE_TWICE
        return loops > len(path) + 1 or (loops > 0 and is_expensive)

    def _store_in_the_next_pass(self) -> None:
        cx = self.cx
        if self.site not in cx.memory.stored:
            cx.memory.stored.add(self.site)
            cx.outdated = True
            if cx.rule_depth <= _MAX_CHAIN:
                self._trial_read()
            elif self.is_outermost and (backlog := _backlog.get()) is not None:
                backlog.append(self)

    def _trial_read(self) -> None:
        """Reads the array once, as storing it will. That shows in this pass which of its sources must be stored too."""
        with self.cx.overriding(depth=self.depth, failure_exit=FailureExit()):
            trial_read(self.cx, self.array)

    @staticmethod
    @contextmanager
    def _reading() -> Iterator[None]:
        """Works off the backlog when the outermost read ends.

        Leaving it to later passes would take quadratic time on a long chain of arrays.
        """
        if _backlog.get() is not None:
            yield
            return
        backlog: list[_ReadCounter] = []
        token = _backlog.set(backlog)
        try:
            yield
            while backlog:
                backlog.pop()._trial_read()
        finally:
            _backlog.reset(token)


def trial_read(cx: ArrayContext, value: FrontValue) -> None:
    """Reads an innermost element of each array in `value`, in code that is thrown away."""
    for row in _rows_in(value):
        with cx.repeating(), cx.nested():
            cx.adopt([index := Value(i64)])
            trial_read(cx, row.get(index))
