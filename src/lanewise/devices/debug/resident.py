"""Interprets an actor's handler once for each message, as one block whose shared memory persists between them.

The code of the message queues is not interpreted: each `Service` is passed to the caller. So the barriers in that code
cannot hide a race in the handler.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.devices.base import Launch
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.devices.debug.state import BlockAborted, LaunchState, Mask, Step
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.kernel import Kernel

Serve = Callable[[n.Service, list[int]], Sequence[int]]
"""Takes one thread's arguments, and gives its results."""


class _Interrupted(Exception):
    pass


class _ServingInterpreter(Interpreter):
    def __init__(self, kernel: Kernel, serve: Serve) -> None:
        super().__init__(kernel)
        self.serve = serve

    def step(self, op: n.Op) -> Step | None:
        if not isinstance(op, n.Service):
            return super().step(op)
        args, results = self.slots.all(op.args), self.slots.all(op.results)

        def run(state: LaunchState, mask: Mask) -> Mask:
            if state.failure is not None:
                raise BlockAborted
            threads = state.active(mask)
            if not op.uniform:
                rows = [self.serve(op, state.numbers(args, thread)) for thread in threads.tolist()]
                answers = [state.scatter(column, threads) for column in np.array(rows, np.int64).T]
            elif op.op != "result" or threads[0] == 0:
                answer = self.serve(op, state.numbers(args, int(threads[0])))
                answers = list(np.array(answer, np.int64).reshape(-1, 1))
            else:
                answers = []
            for slot, value in zip(results, answers, strict=True):
                state.values[slot] = value
            return mask

        return run


class _InterruptibleState(LaunchState):
    is_interrupted = False

    def back_edge(self) -> None:
        if self.is_interrupted:
            raise _Interrupted
        super().back_edge()


class ResidentHandler:
    """`launch` lacks the kernel's last scalars, which are the message."""

    def __init__(self, kernel: Kernel, launch: Launch, serve: Serve) -> None:
        message = kernel.scalars[len(launch.scalars) :]
        interpreter = _ServingInterpreter(kernel, serve)
        self._body = interpreter.region(kernel.body)
        self._message = interpreter.slots.all(message)
        with_message = launch._replace(scalars=(*launch.scalars, *[0] * len(message)))
        self._state = _InterruptibleState(kernel, interpreter.slots, with_message)
        self._state.begin_block((0, 0, 0))
        for memory in self._state.memory.values():
            if memory.shadow is not None:
                # With no other block, what came before a barrier can be forgotten, as it is for shared memory.
                memory.shadow.shared = True

    def handle(self, message: Sequence[Lanes]) -> bool:
        """False if it was interrupted. Raises `KernelError`."""
        state = self._state
        for slot, value in zip(self._message, message, strict=True):
            state.values[slot] = value
        state.happens_before.barrier()
        try:
            state.run_block(self._body)
        except _Interrupted:
            return False
        if state.failure is not None:
            raise state.failure.with_traceback(None)
        return True

    def interrupt(self) -> None:
        self._state.is_interrupted = True
