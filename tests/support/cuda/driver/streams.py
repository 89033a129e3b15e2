"""The stand-in's streams. Work is done only when the host waits for it, and only the work that it waits for.

So code that lacks a dependency between streams, or frees memory too early, fails every time and not just by luck.
"""

import threading
from collections import deque


class Stream:
    """Like PyTorch's, it is not ordered with the default stream. `is_blocking` matters only to graph capture."""

    def __init__(self, ordinal, is_blocking=False):
        self.ordinal, self.is_blocking = ordinal, is_blocking
        self._work = deque()
        self.done = 0
        self.capture = None

    @property
    def end(self):
        return self.done + len(self._work)

    def put(self, work):
        if self.capture:
            self.capture.add(self, work)
        else:
            self._work.append(work)

    def run(self, until=None):
        while self.done < (self.end if until is None else until):
            self.done += 1
            self._work.popleft()()


class Event:
    def __init__(self, ordinal, timed):
        self.ordinal, self.timed = ordinal, timed
        self.stream, self.position, self.time = Stream(ordinal), 0, None
        self.capture, self.ancestors = None, frozenset()
        """If it was last recorded in a capture: that, and the nodes that it stands for."""


class Resident(threading.Thread):
    """A cooperative launch, which runs concurrently with the host."""

    def __init__(self, stream, work):
        super().__init__(daemon=True)
        self.stream, self._work, self._fault = stream, work, None
        stream.put(self.start)

    def run(self):
        try:
            self._work()
        except Exception as fault:
            self._fault = fault
        self._work = None

    def join(self):
        super().join(30)
        assert not self.is_alive(), "the host waits for a grid that does not end"
        if self._fault is not None:
            raise self._fault
