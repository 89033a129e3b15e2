"""`@lw.actor`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, overload

from lanewise.definitions.actors.handler import Handler
from lanewise.diagnostics.errors import Error

if TYPE_CHECKING:
    from lanewise.actors.handle import ActorHandle
    from lanewise.actors.running.engine import Engine


class Actor(Handler):
    """A handler, which becomes a running actor in an `lw.ActorSystem`, or by `start`."""

    def bind(self, /, *args: Any, **kwargs: Any) -> BoundActor:
        """Supplies the actor's state, the name of the actor for each address, and any `kernel_id` or `node_id`."""
        return BoundActor(self, args, kwargs)

    def start(self, /, *args: Any, **kwargs: Any) -> ActorHandle:
        """Starts a system of this actor alone, under its own name. The arguments are those of `bind`."""
        return self.bind(*args, **kwargs).start()

    def source(self, kind: str, /, *args: Any, **kwargs: Any) -> str:
        """The code of a system of this actor alone, as `ir`, `cuda`, `ptx`, `llvm` or `asm`."""
        from lanewise.definitions.sources import actor_source

        return actor_source(self, kind, args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        help = f"write `with {self.name}.start(...) as actor:`, and then `actor.ask(message)`"
        raise Error("unsupported", f"`{self.name}` is an `lw.actor`, which is started and not called\nhelp: {help}")


@dataclass(frozen=True, eq=False)
class BoundActor:
    """An actor with its arguments, as `bind` gives it."""

    actor: Actor
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def start(self) -> ActorHandle:
        from lanewise.actors.handle import ActorHandle

        engine = start_engine({self.actor.name: self})
        return ActorHandle(engine, engine.members[0])


def start_engine(actors: Mapping[str, BoundActor]) -> Engine:
    # These load LLVM, which defining an actor must not.
    from lanewise.actors.running.engine import Engine
    from lanewise.actors.setup.members import check_members

    named = {name: (it.actor, it.actor.variants().binder.by_name(it.args, it.kwargs)) for name, it in actors.items()}
    return Engine(*check_members(named))


@overload
def actor(function: Callable[..., Any], /, **settings: Any) -> Actor: ...
@overload
def actor(**settings: Any) -> Callable[[Callable[..., Any]], Actor]: ...
def actor(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Marks a handler: what one resident block does with each message.

    - `capacity`: how many messages from one sender may wait, in all priorities together. The default is 1024.
    - `kernel_id`, `node_id`: what its envelopes and its clock's stamps carry, in place of its number in the system.
    - The settings of `lw.kernel`, but for `threads` and `grid`.
    """
    return Actor.decorate(function, settings)
