"""The `debug` device. Blocks run one after another, in order, so a block can wait for any that started before it."""

from __future__ import annotations

from itertools import product

from lanewise.devices.base import ActorCode, ActorRunner, Device, Launch, Program
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.devices.debug.state import LaunchState
from lanewise.ir.kernel import Kernel
from lanewise.ir.nodes import GridBarrier
from lanewise.ir.walk import contains


class DebugDevice(Device):
    name = "debug"

    def fingerprint(self) -> str:
        return self.name

    def compile(self, kernel: Kernel) -> Kernel:
        return kernel

    def load(self, compiled: Kernel) -> Program:
        if contains(compiled.body, GridBarrier):
            from lanewise.devices.debug.grid import GridProgram

            return GridProgram(compiled)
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
        for z, y, x in product(*map(range, reversed(launch.grid))):
            state.begin_block((x, y, z))
            if not state.run_block(self.body):
                break
        if state.failure is not None:
            raise state.failure.with_traceback(None)
