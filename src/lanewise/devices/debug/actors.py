"""Actors on `debug`: the interpreter runs each handler, on the same compiled queues that `cpu` uses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lanewise.devices.base import ActorCode, ActorJob, ActorLaunch, ActorRunner
from lanewise.devices.debug.resident import ResidentHandler
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, scalars_of
from lanewise.language.mail import words_of
from lanewise.library.mail import layout as at
from lanewise.lower.resident import ARGUMENTS, answer_words, stage_words


class DebugActorRunner(ActorRunner):
    def __init__(self, code: ActorCode, words: int) -> None:
        self._code, self.mem = code, at.aligned_words(words)

    def start(self, actors: Sequence[ActorLaunch]) -> list[ActorJob]:
        loops = (_MessageLoop(actor, self.mem, self._code) for actor in actors)
        return [ActorJob(position, loop.run, loop.handler.interrupt) for position, loop in enumerate(loops)]


class _MessageLoop:
    """Does in Python what `lower.resident` adds to a compiled handler: takes messages, and serves each use of `ctx`."""

    def __init__(self, actor: ActorLaunch, mem: NDArray[np.int64], code: ActorCode) -> None:
        self._message, self._message_words = actor.message, words_of(actor.message)
        self._stage = at.aligned_words(stage_words(actor.handler, actor.message))
        self._call = at.aligned_words(2 + ARGUMENTS)
        self._enter = code.actor_end(mem, actor.own, self._stage, self._call)
        self.handler = ResidentHandler(actor.handler, actor.state, self._serve)
        self._finish: Sequence[int] = ()
        """The arguments of the `finish` request, if the handler has given a result."""

    def run(self) -> None:
        self._perform(at.BEGIN)
        while self._perform(at.NEXT):
            self._finish = ()
            if not self.handler.handle(self._staged_message()):
                return
            self._perform(at.FINISH, self._finish)
        self._perform(at.END)

    def _staged_message(self) -> list[NDArray[np.generic]]:
        raw, leaves = self._stage[at.STAGED :].tobytes(), []
        for field, position in scalars_of(self._message):
            leaf = np.frombuffer(
                raw, np.uint8 if field.type is boolean else field.type.dtype, 1, field.offset_of(position)
            )
            leaves.append(leaf.astype(field.type.dtype))
        return leaves

    def _perform(self, request: int, args: Sequence[int] = ()) -> int:
        payload = args[ARGUMENTS:]
        self._stage[at.STAGED : at.STAGED + len(payload)] = payload
        self._call[:] = request, self._message_words, *(*args, *[0] * ARGUMENTS)[:ARGUMENTS]
        self._enter()
        return int(self._stage[at.ANSWER])

    def _serve(self, op: n.Service, args: list[int]) -> Sequence[int]:
        if op.op == "header":
            return list(self._stage[: at.FIELD_WORDS].tolist())
        if op.op == "processed":
            return [int(self._stage[at.TAKEN_COUNT]) - 1]
        if op.op == "result":
            self._finish = [1, 0, *args]
            return []
        self._perform(at.REQUESTS.index(op.op), args)
        return [int(self._stage[position]) for position in answer_words(op)]
