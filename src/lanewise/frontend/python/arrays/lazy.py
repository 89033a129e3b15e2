"""Makes an array from a rule, and decides whether it is computed where it is read, or once into memory.

The rule is tried once on samples, for the form and cost of an element. How it is read shows only later, so a pass that
finds an array computed too often notes the place, and the next pass stores it there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from lanewise.frontend.python.arrays.context import LOOP_COST, SWEEP_COST, ArrayContext, Level, WayOut
from lanewise.frontend.python.arrays.lengths import as_size, hoisted, origins_of
from lanewise.frontend.python.arrays.pull import Fetch, Pull, extents_in, recast, reformed, sample_of
from lanewise.frontend.python.arrays.storage import copied, may_store
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue, Function, Numeric, RecordValue, Static, Tuple, Unusable
from lanewise.frontend.python.types.join_types import holds_whole_arrays, parts_of
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value

_COST_TO_REPEAT = 8
"""An element that costs no more is computed again however often it is read."""
_COST_TO_DO_TWICE = 48
_MAX_CHAIN = 20
"""Of rules that read one another, which the compiler follows by recursion."""
_backlog: ContextVar[list[_Watch] | None] = ContextVar("backlog", default=None)
"""The arrays that were found too deep in that recursion to be rehearsed there."""


def lazy(cx: ArrayContext, length: Operand, fetch: Fetch) -> Pull:
    sample, row_cost = _probe(cx, length, fetch)
    rows = _rows_in(sample)
    extents = [_regular(cx, extent) for extent in extents_in(sample)]
    site = (cx.frame.key, cx.span, cx.unrolled, fetch.__code__, len(extents))
    like = sample_of(cx, reformed(sample, extents=iter(extents)))
    replay = cx.remembered(fetch, cx.maker if cx.nest else site)
    cost = row_cost + max((row.cost for row in rows), default=0)
    is_slow = bool(rows) and (row_cost >= LOOP_COST or any(row.has_slow_rows for row in rows))
    array = Pull(cx, length, like, lambda i: recast(cx, replay(i), like), cx.span, cost, is_slow)
    if site in cx.memory.serial and not cx.nest:
        made = cx.call(Static(cx.library["one_after_another"]), [array])
        assert isinstance(made, Pull)
        return replace(made, span=array.span)
    if cost <= _COST_TO_REPEAT or not may_store(cx, array):
        return array
    return copied(cx, array) if site in cx.memory.stored else _Watch(array, site).watched(array, ())


def _probe(cx: ArrayContext, length: Operand, fetch: Fetch) -> tuple[FrontValue, int]:
    index = Value(i64)
    nest, host = (*cx.nest, Level(index, length)), cx.host if cx.nest else cx.region
    with cx.changed(nest=nest, host=host, is_probing=True, cost=0, way_out=WayOut()), cx.nested():
        cx.adopt([index])
        sample = fetch(index)
        demand_element(cx, sample)
        return sample, cx.cost


def demand_element(cx: ArrayContext, value: FrontValue) -> None:
    if isinstance(value, Unusable):
        raise Refusal
    if is_function(value):
        help = "keep what tells the functions apart in the array, and choose between the calls with `if`"
        raise cx.refuse("function-value", "a function cannot be an element of an array", help)
    for part in parts_of(value):
        demand_element(cx, part)
    if isinstance(value, RecordValue) and not value.record.fields:
        message = f"`{value.record}` holds arrays, so it cannot be an element of one"
        raise cx.refuse("type-mismatch", message, "give a tuple of its fields")
    if not isinstance(value, Numeric | Pull | RecordValue) and not (isinstance(value, Tuple) and value.items):
        raise cx.refuse("type-mismatch", f"{value.describe()} cannot be an element of an array")


def is_function(value: FrontValue) -> bool:
    return isinstance(value, Function) or (isinstance(value, Static) and callable(value.object))


def _rows_in(value: FrontValue) -> list[Pull]:
    return [value] if isinstance(value, Pull) else [row for part in parts_of(value) for row in _rows_in(part)]


def _regular(cx: ArrayContext, extent: Operand) -> Operand:
    if (found := hoisted(cx, extent)) is None:
        raise cx.refuse(
            "irregular-array",
            "the rows of this array may differ in length",
            "make one flat array with `lw.expand`, or reduce each row to a value; "
            "if all have one length, compute that outside the map",
            origins_of(cx, extent),
        )
    return as_size(cx, found, "the length of a row")


class _Watch:
    """Counts how one array is read, down to its innermost elements."""

    def __init__(self, array: Pull, site: Hashable) -> None:
        self.cx, self.array, self.site = array.cx, array, site
        self.depth = array.cx.depth
        self.is_outermost = not array.cx.nest and not array.cx.replays
        self.reads: Counter[tuple[int, ...]] = Counter()
        self.read_alone: set[tuple[int, ...]] = set()

    def watched(self, array: Pull, path: tuple[int, ...]) -> Pull:
        def fetch(index: Operand) -> FrontValue:
            with self._reading():
                if self._is_wasteful(array, path):
                    self._store_in_the_next_pass()
                    return array.sample()
                element = array.get(index)
            return self._with_rows_watched(element, (*path, 0))

        return replace(array, fetch=fetch)

    def _with_rows_watched(self, value: FrontValue, path: tuple[int, ...]) -> FrontValue:
        if isinstance(value, Tuple):
            *outer, last = path
            items = enumerate(value.items, 1)
            return Tuple(tuple(self._with_rows_watched(item, (*outer, hash((last, k)))) for k, item in items))
        return self.watched(value, path) if isinstance(value, Pull) else value

    def _is_wasteful(self, array: Pull, path: tuple[int, ...]) -> bool:
        loops = self.cx.depth - self.depth
        if self.site in self.cx.memory.stored or self.cx.replays > _MAX_CHAIN:
            return True
        if holds_whole_arrays(array.like) and not array.has_slow_rows:
            return False
        if loops > 0:
            self.reads[path] += 1
        elif self.array.cost >= SWEEP_COST and not self.cx.is_probing:
            self.read_alone.add(path)
        # An element that is computed alone groups its sums otherwise, so it would not equal its other copy.
        if self.reads[path] and path in self.read_alone:
            return True
        is_dear = self.reads[path] > 1 and self.array.cost > _COST_TO_DO_TWICE
        return loops > len(path) + 1 or (loops > 0 and is_dear)

    def _store_in_the_next_pass(self) -> None:
        cx = self.cx
        if self.site not in cx.memory.stored:
            cx.memory.stored.add(self.site)
            cx.outdated = True
            if cx.replays <= _MAX_CHAIN:
                self._rehearse()
            elif self.is_outermost and (backlog := _backlog.get()) is not None:
                backlog.append(self)

    def _rehearse(self) -> None:
        """Reading it once as the next pass will shows at once which of its sources need storing too."""
        with self.cx.changed(depth=self.depth, way_out=WayOut()):
            rehearse(self.cx, self.array)

    @staticmethod
    @contextmanager
    def _reading() -> Iterator[None]:
        """The outermost read ends with the backlog. Left to later passes, a long chain would take quadratic time."""
        if _backlog.get() is not None:
            yield
            return
        backlog: list[_Watch] = []
        token = _backlog.set(backlog)
        try:
            yield
            while backlog:
                backlog.pop()._rehearse()
        finally:
            _backlog.reset(token)


def rehearse(cx: ArrayContext, value: FrontValue) -> None:
    """Reads an innermost element of each array in `value`, in code that is thrown away."""
    for row in _rows_in(value):
        with cx.repeating(), cx.nested():
            cx.adopt([index := Value(i64)])
            rehearse(cx, row.get(index))
