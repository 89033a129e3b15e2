"""What the host can tell about a running system from its counters, without stopping it.

A snapshot is not atomic, but counters only rise, and they are read in an order that makes each conclusion true at some
one moment. For example, an actor's count of completed messages is read before the counts of messages sent to it. If the
two are equal, it was idle in between.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from lanewise.actors.running.host_endpoint import HostEndpoint
from lanewise.actors.setup.topology import HOST, Link, Topology, control_of
from lanewise.library.mail import layout as at

_CONTROL_FIELDS = (at.STATE, at.ACKNOWLEDGED, at.COMPLETED, at.PROCESSED, at.CORRUPT, at.BLOCKED)


class CounterSnapshot:
    """One reading of all the counters. Actors are given by their numbers."""

    def __init__(self, topology: Topology, endpoint: HostEndpoint) -> None:
        self._topology, links = topology, topology.links.values()
        self._numbers = numbers = range(1, len(topology.members) + 1)
        positions = [control_of(number) + word for word in _CONTROL_FIELDS for number in numbers]
        positions += [link.start + word for word in (at.TAKEN, at.SENT) for link in links]
        positions += [control_of(number) + at.BLOCKED for number in numbers]
        words = iter(endpoint.read(positions))
        self.state, self.acknowledged, self._completed, self.processed, self.corrupt, self._blocked = (
            dict(zip(numbers, islice(words, len(numbers)), strict=True)) for _ in _CONTROL_FIELDS
        )
        self._taken, self._sent = (dict(zip(links, islice(words, len(links)), strict=True)) for _ in range(2))
        self._still_blocked = dict(zip(numbers, words, strict=True))

    def queued(self, link: Link) -> int:
        return min(max(self._sent[link] - self._taken[link], 0), link.capacity)

    def pending(self, number: int) -> int:
        return sum(map(self.queued, self._topology.inputs[number]))

    def has_ended(self, number: int) -> bool:
        return self.state[number] == at.ENDED

    def is_quiescent(self, numbers: Iterable[int]) -> bool:
        """Whether these actors will do nothing more unless they are sent something from elsewhere."""
        return all(self._has_completed(number, self._sent) for number in numbers)

    def is_between_messages(self, number: int) -> bool:
        """Whether it has handled all that it took. This is reliable only once it has acknowledged a pause."""
        return self._has_completed(number, self._taken)

    def _has_completed(self, number: int, counts: dict[Link, int]) -> bool:
        inputs = self._topology.inputs[number]
        return self.has_ended(number) or self._completed[number] == sum(counts[link] for link in inputs)

    def blocked_on(self, number: int) -> int:
        """The actor on whose full queue this one was blocked throughout the snapshot, or `HOST` if there is none."""
        receiver = self._blocked[number] & ((1 << at.RECEIVER_BITS) - 1)
        if receiver == HOST or self._blocked[number] != self._still_blocked[number]:
            return HOST
        link = self._topology.links[number, receiver]
        return receiver if self.queued(link) == link.capacity else HOST

    def deadlocks(self) -> Iterator[list[int]]:
        """Chains of actors, each blocked for ever on the next. The last is the first again, or has ended."""
        for first in self._numbers:
            chain = [first]
            while (following := self.blocked_on(chain[-1])) != HOST:
                if following == first or self.has_ended(following):
                    yield [*chain, following]
                if following in chain or self.has_ended(following):
                    break
                chain.append(following)
