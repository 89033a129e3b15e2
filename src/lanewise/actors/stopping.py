"""What a system and each of its actors have in common: `stop`, and the `with` that calls it."""

from __future__ import annotations

import time
from numbers import Real
from types import TracebackType
from typing import TYPE_CHECKING, Self

from lanewise.diagnostics.errors import ArgumentError

if TYPE_CHECKING:
    from lanewise.actors.running.engine import Engine
    from lanewise.actors.setup.members import Member


def deadline_of(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if not (type(timeout) is float or isinstance(timeout, Real)) or not timeout >= 0:
        raise ArgumentError("bad-setting", "timeout", "None, or seconds from 0", repr(timeout))
    return time.monotonic() + float(timeout)


class Stoppable:
    _engine: Engine
    _member: Member | None = None

    def stop(self, drain: bool = True, timeout: float | None = None) -> None:
        """Stops once every message on its way is handled, or with `drain=False` once the current ones are.

        Stopping one actor also stops those whose messages can reach it. Their state is then the caller's again, and
        responses stay readable. A drain that outlasts `timeout` is cut short, and raises `TimeoutError`.
        """
        self._engine.stop(drain, deadline_of(timeout), self._member)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: type | None, error: BaseException | None, __: TracebackType | None) -> None:
        if error is None:
            self.stop()
        else:
            self._engine.stop_for_exception(error)
