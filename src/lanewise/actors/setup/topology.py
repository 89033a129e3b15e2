"""Lays out a system's shared memory, and fills in each participant's private memory. See `library.mail.layout`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.actors.setup.members import Member
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import SMALL_LIMIT
from lanewise.ir.reachability import reachable
from lanewise.language.mail import PRIORITIES
from lanewise.library.mail import layout as at

HOST = 0
_ID_BITS = 47
"""Each participant numbers its envelopes from its own number times 2^47, so that ids are unique in a system."""


class Link(NamedTuple):
    """Where one queue lies in the shared memory. `start` and `stride` are in words."""

    sender: int
    receiver: int
    """The sender and the receiver are participants' numbers."""
    start: int
    ring_slots: int
    stride: int
    capacity: int


def response_words(member: Member) -> int:
    """The size of its largest response."""
    return max((codec.words for codec in member.responses), default=0)


def control_of(number: int) -> int:
    return (number - 1) * at.CONTROL_WORDS


def port_of(number: int) -> int:
    return at.PORTS + (number - 1) * at.PORT_WORDS


class Topology:
    """The links of a system. `words` is the size of the shared memory, and `inputs` has the links to each receiver."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.words = len(members) * at.CONTROL_WORDS
        self.links: dict[tuple[int, int], Link] = {}
        self.inputs: dict[int, list[Link]] = {number: [] for number in range(len(members) + 1)}
        for member in members:
            self._connect(HOST, member.number, member.capacity, PRIORITIES, member.message.words)
            self._connect(member.number, HOST, member.capacity, int(bool(member.responses)), response_words(member))
            for other in member.receivers:
                self._connect(member.number, other.number, other.capacity, PRIORITIES, other.message.words)
        if self.words >= SMALL_LIMIT:
            got = f"{self.words * 8 / 2**30:.1f} GiB"
            raise ArgumentError("bad-setting", "capacity", "queues of less than 8 GiB in a system", got)

    def _connect(self, sender: int, receiver: int, capacity: int, rings: int, payload: int) -> None:
        if (sender, receiver) not in self.links:
            slots, stride = 1 << (capacity - 1).bit_length(), -(-(at.PAYLOAD + payload) // at.LINE) * at.LINE
            self.links[sender, receiver] = link = Link(sender, receiver, self.words, slots, stride, capacity)
            self.inputs[receiver].append(link)
            self.words += at.LINK_WORDS + rings * slots * stride

    def upstream_of(self, number: int) -> set[int]:
        """This actor, and those whose messages can reach it."""
        return reachable([number], lambda receiver: {link.sender for link in self.inputs[receiver]} - {HOST})

    def host_memory(self, functions: Sequence[int], wakeups: Sequence[int]) -> NDArray[np.int64]:
        """`functions` and `wakeups` are addresses: of the host's primitives, and of each participant's wake-up."""
        listed = port_of(len(self.members) + 1)
        own = at.aligned_words(listed + 2 * sum(len(member.responses) for member in self.members))
        own[: at.WAKEUP], own[at.WAKEUP], own[at.PORT_COUNT] = functions, wakeups[HOST], len(self.members)
        for member in self.members:
            port = own[port_of(member.number) :]
            self._fill_end(port[at.REQUEST_END :], self.links[HOST, member.number], member.number, wakeups)
            self._fill_end(port[at.RESPONSE_END :], self.links[member.number, HOST], member.number, wakeups)
            port[at.PORT_CONTROL], port[at.ALWAYS_ANSWERS] = control_of(member.number), member.always_answers
            port[at.REQUEST_TYPE], port[at.REQUEST_SIZE] = member.message.type_word, member.message.record.size
            port[at.RESPONSE_WORDS], port[at.TYPES] = response_words(member), listed
            for codec in member.responses:
                own[listed : listed + 2] = codec.type_word, codec.record.size
                listed += 2
            port[at.TYPES_END] = listed
        return own

    def actor_memory(self, member: Member, functions: Sequence[int], wakeups: Sequence[int]) -> NDArray[np.int64]:
        number, inputs = member.number, self.inputs[member.number]
        addressed = [HOST, *(other.number for other in member.receivers)]
        receivers = list(dict.fromkeys(addressed))
        first_input = at.OUTPUTS + len(addressed)
        first_output = first_input + len(inputs) * at.END_WORDS
        own = at.aligned_words(first_output + len(receivers) * at.END_WORDS)
        own[: at.WAKEUP], own[at.WAKEUP], own[at.CONTROL] = functions, wakeups[number], control_of(number)
        own[at.KERNEL_ID], own[at.NODE], own[at.LAST_ID] = member.kernel_id, member.node_id, number << _ID_BITS
        own[at.MESSAGE_TYPE], own[at.MESSAGE_SIZE] = member.message.type_word, member.message.record.size
        own[at.INPUTS], own[at.INPUT_COUNT] = first_input, len(inputs)
        own[at.OUTPUTS : first_input] = [first_output + receivers.index(each) * at.END_WORDS for each in addressed]
        for position, link in enumerate(inputs):
            self._fill_end(own[first_input + position * at.END_WORDS :], link, link.sender, wakeups)
        for position, receiver in enumerate(receivers):
            link = self.links[number, receiver]
            self._fill_end(own[first_output + position * at.END_WORDS :], link, receiver, wakeups)
        return own

    def _fill_end(self, end: NDArray[np.int64], link: Link, peer: int, wakeups: Sequence[int]) -> None:
        end[at.LINK], end[at.RING_SLOTS], end[at.STRIDE] = link.start, link.ring_slots, link.stride
        end[at.CAPACITY], end[at.PEER], end[at.PEER_WAKEUP] = link.capacity, peer, wakeups[peer]
        end[at.PEER_ID] = 0 if peer == HOST else self.members[peer - 1].kernel_id
