"""Calls `library.mail.host_end`, the compiled code by which the host sends, receives and commands."""

from __future__ import annotations

import struct
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lanewise.actors.setup.topology import Topology, port_of, response_words
from lanewise.definitions.actors import host_code
from lanewise.devices.base import ActorRunner
from lanewise.library.mail import layout as at

_HEAD = struct.Struct(f"6q{8 * (at.CALL_DATA - at.PROGRESS)}x")
_FIRST_INBOX = 64
_POLLING_SLEEP, _NO_LIMIT = 50, 1 << 40
"""The longest sleeps, in microseconds. A GPU cannot wake the host, so then the host polls."""
DATA_OFFSET = 8 * at.CALL_DATA


class EndpointCall:
    """The arguments and results of one call. A thread owns it from `begin` until it appends it to `idle`."""

    __slots__ = ("bytes", "data", "enter", "words")

    def __init__(self, mem: NDArray[np.int64], own: NDArray[np.int64], room: int) -> None:
        words = at.aligned_words(at.CALL_DATA + at.FIELD_WORDS + room)
        self.bytes = words.data.cast("B")
        self.words = self.bytes.cast("q")
        self.data = words.ctypes.data // 8 + at.CALL_DATA
        self.enter = host_code.host_end_entry(mem, own, words)


class HostEndpoint:
    """The host's end of all the links of a system. Any number of threads may use it at once."""

    def __init__(self, topology: Topology, runner: ActorRunner) -> None:
        wakeups = host_code.wakeups()
        self.mem, self._members = runner.mem, topology.members
        self._wakeups = [wakeups.new(is_signalled=runner.wakes_host) for _ in range(len(topology.members) + 2)]
        *self.wakeup_addresses, mutex = (wakeup.ctypes.data for wakeup in self._wakeups)
        self.own = topology.host_memory(wakeups.functions, self.wakeup_addresses)
        self.own[at.MUTEX], self.own[at.LONGEST_SLEEP] = mutex, _NO_LIMIT if runner.wakes_host else _POLLING_SLEEP
        self._room = max(max(member.message.words, response_words(member)) for member in topology.members)
        self.idle: list[EndpointCall] = []
        self._calls: list[EndpointCall] = []
        """Keeps every call alive, since native code may still write to an ask that Ctrl-C cut short."""
        self._inboxes: list[list[NDArray[np.int64]]] = [[] for _ in topology.members]
        self._inbox_lock = threading.RLock()
        for position in range(len(topology.members)):
            self.grow_inbox(position)

    def begin(
        self, operation: int, port: int, wanted: int = 0, timeslice: int = 0, priority: int = 0, data: int = 0
    ) -> EndpointCall:
        """Fills in an idle call. `data` is an address divided by 8, and defaults to the call's own buffer."""
        try:
            call = self.idle.pop()
        except IndexError:
            self._calls.append(call := EndpointCall(self.mem, self.own, self._room))
        _HEAD.pack_into(call.bytes, 0, operation, port, priority, wanted, data or call.data, timeslice)
        return call

    def run(self, call: EndpointCall) -> int:
        """Runs a call, growing inboxes as needed, and gives its status."""
        while True:
            call.enter()
            if (status := call.words[at.STATUS]) < at.INBOX_FULL:
                return status
            self.grow_inbox(status - at.INBOX_FULL)

    def call(self, operation: int, port: int = at.PORTS, wanted: int = 0, timeslice: int = 0, data: int = 0) -> int:
        """Begins, runs and releases a call. Gives its `PROGRESS`."""
        call = self.begin(operation, port, wanted, timeslice, data=data)
        self.run(call)
        progress = call.words[at.PROGRESS]
        self.idle.append(call)
        return progress

    def read(self, positions: Sequence[int]) -> list[int]:
        """Reads words of the shared memory, in this order and each with an acquiring load."""
        words = np.array(positions, np.int64)
        self.call(at.READ, wanted=len(words), data=words.ctypes.data // 8)
        return list(words.tolist())

    def unread(self, port: int) -> int:
        """The number of responses in an inbox. Other threads may change it at any time."""
        return max(int(self.own[port + at.INBOX_TAIL] - self.own[port + at.INBOX_HEAD]), 0)

    def grow_inbox(self, position: int) -> None:
        member, inboxes = self._members[position], self._inboxes[position]
        port = port_of(member.number)
        with self._inbox_lock:
            slots = int(self.own[port + at.INBOX_SLOTS])
            # Another thread may have made room meanwhile.
            if 2 * self.unread(port) >= slots:
                slots = max(2 * slots, _FIRST_INBOX)
                inboxes.append(np.empty(slots * (at.FIELD_WORDS + response_words(member)), np.int64))
                self.call(at.RESIZE_INBOX, port, slots, data=inboxes[-1].ctypes.data // 8)
                del inboxes[:-1]

    def detach(self) -> None:
        """Makes every wait end at once, and lets go of the parent's memory and locks, in a child of `fork`."""
        self._wakeups.append(wakeup := host_code.wakeups().new())
        self.mem, self._inbox_lock = at.aligned_words(len(self.mem)), threading.RLock()
        self.own[at.MUTEX] = self.own[at.WAKEUP] = wakeup.ctypes.data
        self.own[at.HAS_ENDED], self.own[at.PORT_COUNT] = 1, 0
        self.idle.clear()
