"""`lw.ActorSystem`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lanewise.actors.definition import Actor, BoundActor, start_engine
from lanewise.actors.stopping import Stoppable
from lanewise.diagnostics.errors import ArgumentError
from lanewise.runtime.arguments.scalars import brief

if TYPE_CHECKING:
    from lanewise.actors.handle import ActorHandle


class ActorSystem(Stoppable):
    """Actors that run together and send to each other by name. Making one checks them all, and then starts them."""

    def __init__(self, /, **actors: Actor | BoundActor) -> None:
        from lanewise.actors.handle import ActorHandle

        self._engine = start_engine({name: _bound(name, value) for name, value in actors.items()})
        self._handles = {member.name: ActorHandle(self._engine, member) for member in self._engine.members}

    def __getitem__(self, name: str) -> ActorHandle:
        if name not in self._handles:
            raise KeyError(f"this system has no actor {name!r}: it has {', '.join(map(repr, self._handles))}")
        return self._handles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._handles)

    def __repr__(self) -> str:
        return f"<lanewise actor system of {', '.join(self._handles)}>"


def _bound(name: str, value: object) -> BoundActor:
    if isinstance(value, Actor):
        return value.bind()
    if not isinstance(value, BoundActor):
        raise ArgumentError("type-mismatch", name, "an `lw.actor`, or what its `bind` gives", brief(value))
    return value
