"""The `debug` device. Blocks run one after another, in order, so a block can wait for any that started before it."""

from __future__ import annotations

from itertools import product

import numpy as np

from lanewise.devices.base import ActorCode, ActorRunner, Device, Launch, Program
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.devices.debug.state import BlockAborted, LaunchState
from lanewise.diagnostics.errors import KernelError
from lanewise.ir.kernel import Kernel


class DebugDevice(Device):
    name = "debug"

    def fingerprint(self) -> str:
        return self.name

    def compile(self, kernel: Kernel) -> Kernel:
        return kernel

    def load(self, compiled: Kernel) -> Program:
        return DebugProgram(compiled)

    def actor_runner(self, code: ActorCode, words: int) -> ActorRunner:
        from lanewise.devices.debug.actors import DebugActorRunner

        return DebugActorRunner(code, words)


class DebugProgram(Program):
    """Holds nothing that a launch changes."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        interpreter = Interpreter(kernel)
        self.body = interpreter.region(kernel.body)
        self.slots = interpreter.slots

    def launch(self, launch: Launch) -> None:
        state = LaunchState(self.kernel, self.slots, launch)
        with np.errstate(all="ignore"):
            for z, y, x in product(*map(range, reversed(launch.grid))):
                state.begin_block((x, y, z))
                try:
                    self.body(state, state.everyone)
                except BlockAborted:
                    continue
                except KernelError as finding:
                    # What the sanitizer sees after a failed check is only its consequence.
                    state.failure = state.failure or finding
                    break
        if state.failure is not None:
            raise state.failure.with_traceback(None)
