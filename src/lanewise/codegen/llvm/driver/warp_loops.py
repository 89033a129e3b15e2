"""Loop fission at barriers: makes the code between two barriers (an interval) a plain loop over the warps.

This applies when every barrier is outside branches and loops. No warp then has to record where it was suspended, and
LLVM sees loops that it can unroll. Once the warp's number is a constant, a test such as `thread_idx.x < 64` folds away,
and so does the code for the warps that fail it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanewise.codegen.llvm.emit.writer import Variable, Writer

ENDED = 1 << 20
"""The resume point of a warp that has returned."""
_MAX_UNROLLED_INTERVAL = 2500
_MAX_UNROLLED_KERNEL = 16_000
"""These two limits are in lines of LLVM IR after unrolling."""
_NAME = re.compile(r"%\w+")


class WarpLoops:
    def __init__(
        self, out: Writer, body: list[str], labels: Sequence[str], counts: Sequence[int], state: Variable | None
    ):
        """Interval `i` starts at `labels[i]` and is run by `counts[i]` warps. `state` is given if warps may return."""
        self.out, self.labels, self.counts, self.state = out, labels, counts, state
        starts = [body.index(f"{label}:") for label in labels]
        self.bodies = [body[start:stop] for start, stop in zip(starts, [*starts[1:], len(body)], strict=True)]
        sizes = {
            interval: len(lines) * counts[interval]
            for interval, lines in enumerate(self.bodies)
            if len(lines) * counts[interval] <= _MAX_UNROLLED_INTERVAL
            and not any("!llvm.loop" in line for line in lines)
        }
        self.unrolled = set(sizes) if sum(sizes.values()) <= _MAX_UNROLLED_KERNEL else set()

    def hint(self, interval: int) -> str:
        """The unrolling metadata for the back edge of the interval's loop."""
        return self.out.loop_hint(self.counts[interval] if interval in self.unrolled else 1)

    def dispatch(self, interval: int) -> str:
        if not (self.state and interval):
            return f"  br label %{self.labels[interval]}"
        return (
            f"  %state = load i32, {self.state.address}, {self.state.suffix}\n"
            f"  %has_ended = icmp eq i32 %state, {ENDED}\n"
            f"  br i1 %has_ended, label %next_warp, label %{self.labels[interval]}"
        )

    def all_but_last(self, stride: int, end: str, votes: Variable, outcome: Variable) -> str:
        """The loops for all intervals but the last, which runs in `worker.ll`'s own loop over the warps.

        `end` is the label that a warp jumps to when it returns. Each loop gets its own copy of the driver's registers
        and labels, with the interval's number as a suffix.
        """
        own = {line.partition(" = ")[0].strip() for line in self.out.warp_entry}
        own |= {"%warp", "%warp_after", "%more_warps", "%frame", "%frame_offset", "%state", "%has_ended", "%voted"}
        own |= {"%enter", "%begin_warp", "%next_warp", "%end_interval", f"%{end}"}
        loops = []
        for interval, body in enumerate(self.bodies[:-1]):
            ended = f"  store i32 {ENDED}, {self.state.address}, {self.state.suffix}" if self.state else ""
            lines = [
                "  br label %enter",
                f"enter.{interval}:",
                "  br label %begin_warp",
                f"begin_warp.{interval}:",
                "  %warp = phi i64 [0, %enter], [%warp_after, %next_warp]",
                f"  %frame_offset = mul nuw nsw i64 %warp, {stride}",
                "  %frame = getelementptr i8, ptr %frames, i64 %frame_offset",
                *self.out.warp_entry,
                self.dispatch(interval),
                *body,
                f"{end}.{interval}:",
                ended,
                "  br label %next_warp",
                f"next_warp.{interval}:",
                "  %warp_after = add nuw nsw i64 %warp, 1",
                f"  %more_warps = icmp ult i64 %warp_after, {self.counts[interval]}",
                f"  br i1 %more_warps, label %begin_warp, label %end_interval{self.hint(interval)}",
                f"end_interval.{interval}:",
                f"  %voted = load i32, {votes.address}",
                f"  store i32 %voted, {outcome.address}",
                f"  store i32 0, {votes.address}",
            ]
            loops.append(_renamed("\n".join(lines), own, f".{interval}"))
        return "\n".join(loops)


def _renamed(text: str, names: set[str], suffix: str) -> str:
    return _NAME.sub(lambda name: name[0] + suffix if name[0] in names else name[0], text)
