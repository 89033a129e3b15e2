"""The host's handle on one running actor: sending, receiving, pausing and statistics."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lanewise.actors.envelope import Envelope, read_envelope
from lanewise.actors.running.engine import TIMESLICE, Engine
from lanewise.actors.running.host_endpoint import DATA_OFFSET, EndpointCall
from lanewise.actors.setup.members import Member
from lanewise.actors.setup.topology import port_of, response_words
from lanewise.actors.stopping import Stoppable, deadline_of
from lanewise.definitions.actors.handler import whole_setting
from lanewise.diagnostics.errors import ActorError
from lanewise.ir.reachability import reachable
from lanewise.language.mail import PRIORITIES
from lanewise.library.mail import layout as at

_PAYLOAD_OFFSET = DATA_OFFSET + 8 * at.FIELD_WORDS
_TYPE_WORD = at.CALL_DATA + at.TYPE_ID


@dataclass(frozen=True)
class Stats:
    active: bool
    """Whether it takes messages: it is neither paused nor stopped."""
    processed: int
    input_size: int
    """Messages that wait for it, from all senders."""
    output_size: int
    """Its responses that nobody has read."""
    corrupt: int
    """Envelopes to or from it that were skipped."""

    def __call__(self) -> Self:
        """Lets `actor.stats()` work as well as `actor.stats`."""
        return self


def _timeslice(deadline: float | None) -> int:
    """The microseconds for which the next native call may wait."""
    return TIMESLICE if deadline is None else int(max(min(1e6 * (deadline - time.monotonic()), TIMESLICE), 0))


def _priority(given: object) -> int:
    if type(given) is int and 0 <= given < PRIORITIES:
        return given
    return whole_setting("priority", given, (0, PRIORITIES - 1))


class ActorHandle(Stoppable):
    """Any number of threads may use it at once. Each `timeout` is in seconds, and ends in `TimeoutError`."""

    _member: Member

    def __init__(self, engine: Engine, member: Member) -> None:
        self._engine, self._endpoint, self._member = engine, engine.endpoint, member
        self._port, self._pack = port_of(member.number), member.message.pack_into
        downstream = reachable([member], lambda each: each.receivers)
        self._downstream = [each.number for each in downstream]
        self._may_be_answered = any(each.responses for each in downstream)
        # Any actor downstream may answer an ask. Where two classes have one type id, this actor's wins.
        self._codecs = {codec.type_word: codec for each in (*engine.members, member) for codec in each.responses}
        self.name, self.kernel_id, self.node_id = member.name, member.kernel_id, member.node_id

    def __repr__(self) -> str:
        return f"<lanewise running actor {self.name}>"

    def send(self, msg: Any, priority: int = 0, timeout: float | None = None) -> int:
        """Waits while the queue is full, and gives the envelope's id."""
        if (sent := self._send(msg, priority, deadline_of(timeout))) is None:
            raise TimeoutError(f"the queue of `{self.name}` stayed full for {timeout} s")
        return sent

    def try_send(self, msg: Any, priority: int = 0) -> int | None:
        """The envelope's id, or None if the queue is full."""
        return self._send(msg, priority, 0.0)

    def _send(self, msg: Any, priority: int, deadline: float | None) -> int | None:
        call = self._endpoint.begin(at.POST, self._port, 1, _timeslice(deadline), _priority(priority))
        try:
            self._pack(call.bytes, DATA_OFFSET, msg)
            return call.words[at.FIRST_ID] if self._complete(call, deadline) else None
        finally:
            self._endpoint.idle.append(call)

    def send_many(self, messages: Any, priority: int = 0, timeout: float | None = None) -> range:
        """Sends a structured array, in order, and gives the ids. An error's `sent` tells how many went before it."""
        rows, deadline = self._member.message.batch(messages), deadline_of(timeout)
        data = rows.ctypes.data // 8
        call = self._endpoint.begin(at.POST, self._port, len(rows), _timeslice(deadline), _priority(priority), data)
        try:
            self._engine.raise_failure()
            if not self._complete(call, deadline):
                raise TimeoutError(f"`{self.name}` took {call.words[at.PROGRESS]} of {len(rows)} in {timeout} s")
            return range(call.words[at.FIRST_ID], call.words[at.FIRST_ID] + len(rows))
        except BaseException as error:
            vars(error)["sent"] = call.words[at.PROGRESS]
            raise
        finally:
            self._endpoint.idle.append(call)

    def ask(self, msg: Any, priority: int = 0, timeout: float | None = None) -> Any:
        """Sends, and gives the payload of this request's own response. One that comes too late is left for `recv`."""
        endpoint, deadline, timeslice = self._endpoint, None, TIMESLICE
        # These tests avoid function calls, each of which would add a few percent to a round trip.
        if timeout is not None:
            timeslice = _timeslice(deadline := deadline_of(timeout))
        if priority or type(priority) is not int:
            priority = _priority(priority)
        if not self._may_be_answered:
            text = f"neither `{self.name}` nor any actor that it sends to ever responds"
            raise ActorError("no-response", f"{text}\nhelp: use `send`, or return a response from a handler")
        call = endpoint.begin(at.ASK, self._port, 1, timeslice, priority)
        words = call.words
        try:
            self._pack(call.bytes, DATA_OFFSET, msg)
            call.enter()
            if words[at.STATUS] != at.DONE:
                words[at.TIMEOUT] = 0
                self._complete(call, deadline)
        finally:
            if not words[at.ANSWERED]:
                words[at.OPERATION] = at.CANCEL_ASK
                call.enter()
            codec = self._codecs[words[_TYPE_WORD]] if words[at.ANSWERED] else None
            answer = codec and codec.unpack_from(call.bytes, _PAYLOAD_OFFSET)
            endpoint.idle.append(call)
        if answer is None:
            raise TimeoutError(f"`{self.name}` did not answer in {timeout} s")
        return answer

    def recv(self, timeout: float | None = None) -> Envelope:
        """The oldest response that has not been read."""
        endpoint, deadline = self._endpoint, deadline_of(timeout)
        while True:
            self._engine.raise_failure()
            call = endpoint.begin(at.TAKE, self._port, 1)
            try:
                endpoint.run(call)
                if call.words[at.PROGRESS]:
                    return read_envelope(call.bytes, DATA_OFFSET, _PAYLOAD_OFFSET, self._codecs[call.words[_TYPE_WORD]])
            finally:
                endpoint.idle.append(call)
            if not self._await(1, deadline):
                raise TimeoutError(f"`{self.name}` gave no response in {timeout} s")

    def recv_many(self, count: int | None = None, timeout: float | None = None) -> NDArray[Any]:
        """The payloads of the oldest responses, as a structured array: `count` of them, or else all that are there.

        It gives fewer at the timeout, once the actor has stopped, or where the next is of another type. It never gives
        none, unless `count` is 0.
        """
        endpoint, deadline, responses = self._endpoint, deadline_of(timeout), self._member.responses
        wanted = 1 if count is None else whole_setting("count", count, (0, 1 << 48))
        self._engine.raise_failure()
        if not wanted and responses:
            return np.empty(0, responses[0].struct_class.dtype)
        while True:
            in_time = self._await(wanted, deadline)
            most = endpoint.unread(self._port) if count is None else min(endpoint.unread(self._port), wanted)
            rows = np.empty((most, at.FIELD_WORDS + response_words(self._member)), np.int64)
            if most and (taken := endpoint.call(at.TAKE, self._port, most, data=rows.ctypes.data // 8)):
                dtype = self._codecs[int(rows[0, at.TYPE_ID])].struct_class.dtype
                raw = rows[:taken, at.FIELD_WORDS :].view(np.uint8)[:, : dtype.itemsize]
                return np.ascontiguousarray(raw).reshape(-1).view(dtype)
            if not in_time:
                raise TimeoutError(f"`{self.name}` gave no response in {timeout} s")

    def pause(self, timeout: float | None = None) -> None:
        """Returns once the actor will take no further message. Senders go on until its queue is full."""
        self._engine.set_paused(self._member, True, deadline_of(timeout))

    def resume(self) -> None:
        self._engine.set_paused(self._member, False, None)

    @property
    def stats(self) -> Stats:
        """A snapshot. It can be read at any time, and raises nothing."""
        engine, number = self._engine, self._member.number
        self._endpoint.call(at.COLLECT)
        counters = engine.counters()
        self._endpoint.call(at.COLLECT)
        engine.report_corrupt(counters)
        return Stats(
            engine.is_active(number, counters),
            counters.processed[number],
            counters.pending(number),
            self._endpoint.unread(self._port),
            engine.corrupt(number, counters),
        )

    def _await(self, count: int, deadline: float | None) -> bool:
        """Waits for `count` unread responses, or for fewer if no more can come. False at the deadline."""
        call = self._endpoint.begin(at.AWAIT, self._port, count, _timeslice(deadline))
        try:
            return self._complete(call, deadline)
        finally:
            self._endpoint.idle.append(call)

    def _complete(self, call: EndpointCall, deadline: float | None) -> bool:
        """Repeats a call until it is done. False at the deadline. Raises if it can never be done."""
        engine, words, number = self._engine, call.words, self._member.number
        while (status := self._endpoint.run(call)) != at.DONE:
            engine.raise_failure()
            operation, is_posted = words[at.OPERATION], words[at.PROGRESS]
            cannot_finish = status != at.WAITING
            if not cannot_finish:
                counters = engine.counters()
                engine.report_corrupt(counters)
                if operation == at.ASK:
                    cannot_finish = bool(is_posted) and counters.is_quiescent(self._downstream)
                elif operation == at.AWAIT:
                    cannot_finish = counters.has_ended(number) or (deadline is None and not self._member.responses)
            if cannot_finish:
                # Try once more, to collect any response that was sent before the snapshot.
                words[at.TIMEOUT] = 0
                if self._endpoint.run(call) == at.DONE:
                    break
                engine.raise_failure()
                if operation == at.AWAIT and self._endpoint.unread(self._port):
                    break
                is_open = status == at.WAITING and counters.state[number] == at.OPEN
                raise self._unanswered(operation) if is_open else engine.stopped_error(self._member)
            words[at.TIMEOUT] = timeslice = _timeslice(deadline)
            if not timeslice:
                engine.raise_failure()
                return False
        return True

    def _unanswered(self, operation: int) -> ActorError:
        if operation == at.AWAIT:
            return ActorError("no-response", f"`{self.name}` never responds\nhelp: receive from the actor that does")
        text = f"the request to `{self.name}` was handled, and no response to it came"
        return ActorError("no-response", f"{text}\nhelp: use `send` for a message that may go unanswered")
