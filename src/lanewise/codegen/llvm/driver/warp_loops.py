"""Loop fission at barriers: makes the code between two cuts (an interval) a plain loop over the warps.

`schedule/fission.py` says when that is possible. No warp then has to record where it was suspended, idle warps are not
visited, and LLVM sees loops that it can unroll. Once the warp's number is a constant, a test such as
`thread_idx.x < 64` folds away, and so does the code for the warps that fail it.

The size of a frame is known only once all the kernel's code has been emitted, so the loops are put around it last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.codegen.llvm.emit.writer import FRAME_SLOT, I32, PTR, WARP_SLOT, Line, Reg, Variable, Writer, literal

ENDED = 1 << 20
"""The resume point of a warp that has returned."""
_MAX_UNROLLED_INTERVAL, _MAX_UNROLLED_IN_A_LOOP, _MAX_UNROLLED_KERNEL = 2500, 400, 16_000
"""These limits are in lines of LLVM IR after unrolling."""


class _Interval(NamedTuple):
    """One segment of the writer."""

    start: str
    done: str
    returned: str
    """A warp jumps to `done` at the cut, and to `returned` if it leaves the kernel."""
    has_loop: bool
    depth: int
    after: list[Line]
    """The code that the block runs once, when all warps have finished the interval."""


class WarpLoops:
    def __init__(self, out: Writer, counts: Sequence[int], state: Variable | None) -> None:
        """Interval `i` is run by `counts[i]` warps. `state` is given if warps may return."""
        self.out, self.counts, self.state = out, counts, state
        self.intervals: list[_Interval] = []
        self.depth = 0
        """The number of open loops that the block runs."""
        self._start, self._loops_before = "start", out.loop_count

    def end_interval(self, returned: str) -> _Interval:
        has_loop = self.out.loop_count > self._loops_before
        self.intervals.append(
            _Interval(self._start, self.out.fresh("interval_done"), returned, has_loop, self.depth, [])
        )
        return self.intervals[-1]

    @contextmanager
    def cut(self, returned: str) -> Iterator[None]:
        """Ends an interval and starts the next. The `with` body emits what the block does between the two."""
        out, interval = self.out, self.end_interval(returned)
        out.jump(interval.done)
        with out.writing_to(interval.after):
            yield
        self._start, self._loops_before = out.fresh("interval"), out.loop_count
        out.start(self._start, resumable=True)

    def block(self, segments: Sequence[list[Line]], stride: int) -> list[Line]:
        """The code for a whole block, whose warps have frames `stride` bytes apart."""
        out, lines = self.out, list[Line]()
        unrolled = self._unrolled(segments)
        with out.writing_to(lines):
            for at, (interval, count) in enumerate(zip(self.intervals, self.counts, strict=True)):
                with out.repeated(count, count if at in unrolled else 1) as warp:
                    frame = out.gep(Reg(PTR, "%frames"), out.binary("mul nuw nsw", warp, stride))
                    out.put(WARP_SLOT, warp)
                    out.put(FRAME_SLOT, frame)
                    self._interval(interval, segments[at], frame, is_first=not at)
                lines += interval.after
            out.jump("end_block")
        return lines + [line for segment in segments[len(self.intervals) :] for line in segment]

    def _unrolled(self, segments: Sequence[list[Line]]) -> set[int]:
        """The small intervals, among those that run most often."""
        deepest = max(interval.depth for interval in self.intervals)
        limit = _MAX_UNROLLED_IN_A_LOOP if deepest else _MAX_UNROLLED_INTERVAL
        sizes = {
            at: size
            for at, interval in enumerate(self.intervals)
            if interval.depth == deepest and not interval.has_loop
            if (size := len(segments[at]) * self.counts[at]) <= limit
        }
        return set(sizes) if sum(sizes.values()) <= _MAX_UNROLLED_KERNEL else set()

    def _interval(self, interval: _Interval, segment: list[Line], frame: Reg, is_first: bool) -> None:
        # The state is the first thing in a frame.
        out, state = self.out, self.state and self.state._replace(address=frame)
        if state and is_first:
            out.put(state, literal(I32, 0))
        elif state:
            out.jump_unless(out.binary("icmp ne", out.get(state), ENDED), interval.done)
        out.jump(interval.start)
        out.lines += segment
        out.start(interval.returned)
        if state:
            out.put(state, literal(I32, ENDED))
        out.fall_into(interval.done)
