"""Runs a plan on a device.

Each step has one Python action (`actions.py`). On the CPU, a native interpreter (`native/`) runs the plan, and calls an
action only where it cannot repeat what that action did before. On any other device, and for a run that is traced or
tuned, a loop in Python calls the actions in order.

A run borrows its arenas from a pool, so runs on several threads do not disturb each other.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lanewise.devices.base import Device
from lanewise.ir.arrays.plan import Plan
from lanewise.runtime.plans.actions import Actions, Compiler
from lanewise.runtime.plans.allocation import temporaries_in
from lanewise.runtime.plans.arena import Arena
from lanewise.runtime.plans.state import RunState
from lanewise.runtime.targets import Stream

if TYPE_CHECKING:
    from lanewise.runtime.plans.native.frame import Frame


class Executor:
    """A plan, prepared for one device. Any number of threads may run it at once."""

    def __init__(
        self, plan: Plan, device: Device, compiler: Compiler, limit: int | None = None, max_kept_bytes: float = math.inf
    ) -> None:
        """`limit` caps an arena's bytes. An arena larger than `max_kept_bytes` frees its memory after each run."""
        self._actions = Actions(plan, device, compiler)
        self.plan, self.device, self.gpu = plan, device, self._actions.gpu
        self._limit, self._most_to_keep = limit, max_kept_bytes
        self._idle: dict[int, list[tuple[Arena, Arena]]] = {}
        """The pairs of device and host arenas that no run in Python is using, by stream."""
        self.frames: list[Frame] = []

    def run(self, inputs: Iterable[Any], state: RunState) -> Any:
        """Runs the plan and returns its result. `inputs` are its sizes, scalars and arrays, in that order."""
        if self.device.launches_natively and state.trace is None and not state.is_tuning:
            return self._locked_frame().run(inputs, state)
        actions, idle = self._actions, self._idle.setdefault(state.stream.handle, [])
        slots = dict(zip(actions.inputs, inputs, strict=True))
        most_to_keep = self._most_to_keep
        if self.gpu is not None and self.gpu.device.is_capturing(state.stream.handle):
            # A graph needs an arena of its own, since it may be replayed while any other run is under way.
            idle, most_to_keep = [self._arenas_like_any(state.stream)], 0
        try:
            state.arenas = idle.pop()
        except IndexError:
            host = Arena(None, state.stream, self._limit)
            state.arenas = host if self.gpu is None else Arena(self.gpu, state.stream, self._limit), host
        try:
            actions.body.run(slots, state)
            if state.trace is not None:
                state.trace.exclude(temporaries_in(actions.result_slots, slots))
            return actions.result(slots, state)
        except BaseException as error:
            for arena in state.arenas:
                arena.note_failure(error)
            raise
        finally:
            for arena in state.arenas:
                arena.finish(most_to_keep)
            idle.append(state.arenas)

    def _arenas_like_any(self, stream: Stream) -> tuple[Arena, Arena]:
        arena = Arena(self.gpu, stream, self._limit)
        if model := next((pair[0] for pairs in list(self._idle.values()) for pair in pairs[:1]), None):
            arena.copy_layout(model)
        return arena, Arena(None, stream, self._limit)

    def _locked_frame(self) -> Frame:
        for frame in self.frames:
            if frame.lock.acquire(blocking=False):
                return frame
        with self._actions.compiler.lock():
            from lanewise.runtime.plans.native.frame import Frame

            frame = Frame(self._actions, self._limit, self._most_to_keep)
        frame.lock.acquire()
        self.frames.append(frame)
        return frame
