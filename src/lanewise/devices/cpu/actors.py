"""Actors on `cpu`. Each has a thread outside the pool, which stays in native code until the actor has ended."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.devices.base import ActorCode, ActorJob, ActorLaunch, ActorRunner, ArrayArgument
from lanewise.devices.cpu.direct import DirectLaunch
from lanewise.devices.cpu.program import CpuProgram
from lanewise.library.mail.layout import aligned_words


class CpuActorRunner(ActorRunner):
    def __init__(self, code: ActorCode, words: int) -> None:
        self._programs, self._attend_address = code.programs(), code.attend_address()
        self.mem = aligned_words(words)

    def start(self, actors: Sequence[ActorLaunch]) -> list[ActorJob]:
        jobs = []
        for position, (actor, program) in enumerate(zip(actors, self._programs, strict=True)):
            assert isinstance(program, CpuProgram)
            launch = actor.with_queues(ArrayArgument.of_words(self.mem), ArrayArgument.of_words(actor.own))
            direct = DirectLaunch(program, launch, self._attend_address)
            jobs.append(ActorJob(position, direct.run, direct.interrupt))
        return jobs
