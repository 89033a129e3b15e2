"""Puts a system's code and state on its device, and has the device start the actors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.actors.setup.members import Member
from lanewise.actors.setup.topology import Topology
from lanewise.definitions.actors import host_code
from lanewise.definitions.driver.compilation import compiling
from lanewise.devices.base import ActorCode, ActorJob, ActorLaunch, ArrayArgument, Device, Launch, Program
from lanewise.devices.registry import target_of
from lanewise.ir.kernel import Kernel
from lanewise.runtime import cache
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.frameworks import FRAMEWORKS
from lanewise.runtime.arrays.views import View
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.placement import copy_to, form_on, unit_strides
from lanewise.runtime.targets import DEFAULT_STREAM


class _SystemCode(ActorCode):
    def __init__(self, device: Device, members: Sequence[Member]) -> None:
        self._device, self._members = device, members

    def programs(self) -> list[Program]:
        return [member.compilation.program(self._device, member.layout) for member in self._members]

    def combined(self, compile: Callable[[Sequence[Kernel]], Any]) -> Any:
        device, members = self._device, self._members
        keys = [member.compilation.key_for(device, member.layout) for member in members]

        def make() -> Any:
            distinct, target = dict(zip(keys, members, strict=True)), target_of(device)
            lowered = {key: each.compilation.lowered(target, each.layout) for key, each in distinct.items()}
            return compile([lowered[key] for key in keys])

        with compiling(members[0].name):
            return cache.load_or_make(cache.key_of("system", *keys), make)

    def attend_address(self) -> int:
        return host_code.wakeups().attend_address

    def actor_end(self, *arrays: NDArray[np.int64]) -> Callable[[], None]:
        return host_code.actor_end_entry(*arrays)


class Deployment:
    """A system on its device. Making one compiles and loads the actors, and `start` starts them."""

    def __init__(self, device: Device, topology: Topology) -> None:
        self._topology, self._gpu = topology, gpu_of(device)
        self.runner = device.actor_runner(_SystemCode(device, topology.members), topology.words)
        self._copies: dict[int, list[tuple[Any, View]]] = {}
        """By actor: the host arrays that it writes, each with its copy on the GPU."""

    def start(self, wakeups: Sequence[int]) -> list[ActorJob]:
        """`wakeups` has the address of each participant's wake-up."""
        launches, functions = [], host_code.wakeups().functions
        for member in self._topology.members:
            own = self._topology.actor_memory(member, functions, wakeups)
            launches.append(ActorLaunch(member.compilation.kernel, member.message.record, self._state_of(member), own))
        return self.runner.start(launches)

    def _state_of(self, member: Member) -> Launch:
        """Copies host arrays to a GPU. Arguments that are one view on the host share one copy."""
        arrays, copies = [], dict[object, View]()
        for array, view in member.state.arrays():
            if view.form.gpu != self._gpu:
                identity = (view.address, view.form.dtype, view.form.shape, view.form.steps)
                if identity not in copies:
                    copies[identity] = copy_to(self._gpu, view.form, view.owner, DEFAULT_STREAM)
                copy = copies[identity]
                if array.declared.mode != "Array":
                    self._copies.setdefault(member.number, []).append((view.owner, copy))
                view = copy
            strides = unit_strides(form_on(self._gpu, array.form), array.element)
            arrays.append(ArrayArgument(view.address, array.form.shape, strides, view.owner))
        return Launch(host_code.ONE_BLOCK, member.sizes, member.state.scalars, tuple(arrays))

    def return_state(self, member: Member) -> None:
        """Once an actor has ended: copies back what it wrote, and tells the arrays' frameworks of the writes."""
        for on_host, copy in self._copies.pop(member.number, ()):
            on_host[...] = transfer.read(copy, DEFAULT_STREAM)
        for array, view in member.state.arrays():
            if array.declared.mode != "Array" and array.form.kind in FRAMEWORKS:
                FRAMEWORKS[array.form.kind].written(member.state.values[array.position], view)
