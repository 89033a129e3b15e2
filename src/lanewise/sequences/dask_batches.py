"""Sends a batch to a Dask worker as data. Within a task, the scheduler would have to hold it until the task has run."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

_MOST_RESENDS = 3
"""As often as Dask by default retries a task whose worker has died."""


class DaskBatch:
    """A future of `function(sequence, data, *rest)`. Dask cannot recompute lost data, so this sends it again."""

    def __init__(
        self, client: Any, function: Callable[..., Any], sequence: Any, data: bytes, rest: tuple[Any, ...]
    ) -> None:
        self._client, self._function, self._sequence, self._data, self._rest = client, function, sequence, data, rest
        self._future: Any = None
        # The worker may have just died, and then `result` tries again.
        with suppress(OSError):
            self._sent()

    def _sent(self) -> Any:
        if self._future is None:
            # Data needs a worker, and a cluster that scales starts one only for a task, such as the sequence's.
            self._sequence.exception()
            (data,) = self._client.scatter([self._data], hash=False)
            self._future = self._client.submit(self._function, self._sequence, data, *self._rest, pure=False)
        return self._future

    def result(self) -> Any:
        for _ in range(_MOST_RESENDS):
            with suppress(CancelledError, OSError):
                return self._sent().result()
            self._future = None
        return self._sent().result()

    def cancel(self) -> None:
        if self._future is not None:
            self._future.cancel()
