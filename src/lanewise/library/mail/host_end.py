"""The host's operations on its links. Any number of threads call `serve`, and a mutex makes them one participant.

A call is a block of words in `heap`, which is the whole of the process's memory seen as one array. Calls that send or
receive first move all responses out of the links: each goes to the `ask` that waits for it, or else to its actor's
inbox. So an actor never blocks for long on responses that nobody reads.

A call returns after its `TIMEOUT`, so that Python can handle signals. Made again, it goes on from where it was.
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.mail import EXTRA
from lanewise.language.names import atomic_load, atomic_store
from lanewise.library.mail import clock, envelopes, rings
from lanewise.library.mail import layout as at
from lanewise.library.mail.device import lock, unlock, wait, wake

_MOST_SPINS = 256


@func
def _inbox_slot(own: Any, port: Any, position: Any) -> Any:
    width = at.FIELD_WORDS + own[port + at.RESPONSE_WORDS]
    return own[port + at.INBOX] + (position & (own[port + at.INBOX_SLOTS] - 1)) * width


@func
def _unread(own: Any, port: Any) -> Any:
    return own[port + at.INBOX_TAIL] - own[port + at.INBOX_HEAD]


@func
def _cancel_ask(own: Any, heap: Any, call: Any) -> None:
    """Removes an ask from the list of those that await an answer, if it is there."""
    earlier, ask = 0, own[at.ASKS]
    while ask and ask != call:
        earlier, ask = ask, heap[ask + at.NEXT_ASK]
    if ask and earlier:
        heap[earlier + at.NEXT_ASK] = heap[ask + at.NEXT_ASK]
    elif ask:
        own[at.ASKS] = heap[ask + at.NEXT_ASK]


@func
def _matching_ask(mem: Any, own: Any, heap: Any, port: Any, slot: Any) -> Any:
    """The ask that this response answers, or 0. If the asked actor always answers, no other actor's response counts."""
    ask = 0 if mem[slot + at.SIZE_AND_FLAGS] >> 32 & EXTRA else own[at.ASKS]
    while ask and heap[ask + at.FIRST_ID] != mem[slot + at.CORRELATION_ID]:
        ask = heap[ask + at.NEXT_ASK]
    if ask and heap[ask + at.PORT] != port and own[heap[ask + at.PORT] + at.ALWAYS_ANSWERS]:
        return 0
    return ask


@func
def _has_known_type(mem: Any, own: Any, port: Any, slot: Any) -> Any:
    """Whether the envelope has the type and the size of one of this actor's responses."""
    tag, size, found = mem[slot + at.TYPE_ID], mem[slot + at.SIZE_AND_FLAGS] & at.LOW_HALF, False
    for listed in range(own[port + at.TYPES], own[port + at.TYPES_END], 2):
        found |= (own[listed] == tag) & (own[listed + 1] == size)
    return found


@func
def _publish_delivered(mem: Any, own: Any, port: Any) -> None:
    """Publishes the count from which the actor computes `ctx.output_size`."""
    end = port + at.RESPONSE_END
    atomic_store(mem, own[end + at.LINK] + at.DELIVERED, own[end + at.COUNT] - _unread(own, port))


@func
def _collect(mem: Any, own: Any, heap: Any, port: Any, time: Any) -> Any:
    """Moves one actor's responses out of its link. False if its inbox has no room for them all."""
    end, words = port + at.RESPONSE_END, own[port + at.RESPONSE_WORDS]
    if rings.poll(mem, own, end) < 0:
        return True
    while own[end + at.COUNT] < own[end + at.SEEN] and _unread(own, port) < own[port + at.INBOX_SLOTS]:
        slot = rings.next_slot(own, end, 0)
        if envelopes.is_intact(mem, own, end, slot) and _has_known_type(mem, own, port, slot):
            clock.receive(own, time, mem[slot + at.HLC_WALL], mem[slot + at.HLC_LOGICAL])
            ask = _matching_ask(mem, own, heap, port, slot)
            if ask:
                to = ask + at.CALL_DATA
                heap[ask + at.ANSWERED] = 1
                _cancel_ask(own, heap, ask)
            else:
                to = _inbox_slot(own, port, own[port + at.INBOX_TAIL])
                own[port + at.INBOX_TAIL] += 1
            for word in range(at.FIELD_WORDS):
                heap[to + word] = mem[slot + word]
            for word in range(words):
                heap[to + at.FIELD_WORDS + word] = mem[slot + at.PAYLOAD + word]
        else:
            own[port + at.REJECTED] += 1
        rings.advance(own, end, 0)
    rings.release(mem, own, end)
    _publish_delivered(mem, own, port)
    wake(own[at.WAKE], own[end + at.PEER_WAKEUP])
    return own[end + at.COUNT] == own[end + at.SEEN]


@func
def _post(mem: Any, own: Any, heap: Any, call: Any, time: Any) -> Any:
    """Sends as many of the call's messages as there is room for. Their ids are consecutive."""
    port, priority, sent = heap[call + at.PORT], heap[call + at.PRIORITY], heap[call + at.PROGRESS]
    end, size = port + at.REQUEST_END, own[port + at.REQUEST_SIZE]
    words, left = (size + 7) >> 3, heap[call + at.WANTED] - sent
    count = min(left, rings.free_slots(mem, own, end, left))
    if count > 0:
        if sent == 0:
            heap[call + at.FIRST_ID] = own[at.LAST_ID] + 1
            own[at.LAST_ID] += left
        for message in range(sent, sent + count):
            slot, number = rings.next_slot(own, end, priority), heap[call + at.FIRST_ID] + message
            clock.tick(own, time)
            envelopes.write_header(mem, own, end, slot, number, number, priority, own[port + at.REQUEST_TYPE], size)
            for word in range(words):
                mem[slot + at.PAYLOAD + word] = heap[heap[call + at.DATA] + message * words + word]
            rings.advance(own, end, priority)
        rings.publish(mem, own, end, priority)
        wake(own[at.WAKE], own[end + at.PEER_WAKEUP])
        heap[call + at.PROGRESS] = sent + count
    return count


@func
def _copy_inbox(own: Any, heap: Any, port: Any, to: Any, count: Any) -> None:
    width = at.FIELD_WORDS + own[port + at.RESPONSE_WORDS]
    for response in range(count):
        source = _inbox_slot(own, port, own[port + at.INBOX_HEAD] + response)
        for word in range(width):
            heap[to + response * width + word] = heap[source + word]


@func
def _take(own: Any, heap: Any, call: Any) -> None:
    """Moves up to `WANTED` responses from the inbox to the caller, stopping before one of another type."""
    port = heap[call + at.PORT]
    most, head, count = min(heap[call + at.WANTED], _unread(own, port)), own[port + at.INBOX_HEAD], 0
    first = _inbox_slot(own, port, head)
    while count < most and heap[_inbox_slot(own, port, head + count) + at.TYPE_ID] == heap[first + at.TYPE_ID]:
        count += 1
    _copy_inbox(own, heap, port, heap[call + at.DATA], count)
    own[port + at.INBOX_HEAD] += count
    heap[call + at.PROGRESS] = count


@func
def _manage(mem: Any, own: Any, heap: Any, call: Any) -> None:
    """Performs the operations that neither wait nor collect responses."""
    operation, port = heap[call + at.OPERATION], heap[call + at.PORT]
    wanted, data = heap[call + at.WANTED], heap[call + at.DATA]
    if operation == at.CANCEL_ASK:
        _cancel_ask(own, heap, call)
    elif operation == at.READ:
        for word in range(data, data + wanted):
            heap[word] = atomic_load(mem, heap[word])
    elif operation == at.SET_COMMAND:
        atomic_store(mem, own[port + at.PORT_CONTROL] + at.COMMAND, wanted)
        wake(own[at.WAKE], own[port + at.REQUEST_END + at.PEER_WAKEUP])
    elif operation == at.SHUT_DOWN:
        own[at.HAS_ENDED] = 1
    else:
        count = _unread(own, port)
        _copy_inbox(own, heap, port, data, count)
        own[port + at.INBOX], own[port + at.INBOX_SLOTS] = data, wanted
        own[port + at.INBOX_HEAD], own[port + at.INBOX_TAIL] = 0, count


@func
def _step(mem: Any, own: Any, heap: Any, call: Any, time: Any) -> Any:
    """One attempt at a call, under the mutex. Gives its status."""
    operation, port = heap[call + at.OPERATION], heap[call + at.PORT]
    if operation >= at.READ or operation == at.CANCEL_ASK:
        _manage(mem, own, heap, call)
        # This also ends a sleep that a change of the wall clock has made too long.
        wake(own[at.WAKE], own[at.WAKEUP])
        return at.DONE
    for number in range(own[at.PORT_COUNT]):
        if not _collect(mem, own, heap, at.PORTS + number * at.PORT_WORDS, time):
            return at.INBOX_FULL + number
    if operation == at.TAKE:
        _take(own, heap, call)
        _publish_delivered(mem, own, port)
        return at.DONE
    if operation <= at.ASK and heap[call + at.PROGRESS] < heap[call + at.WANTED]:
        control = own[port + at.PORT_CONTROL]
        is_stopping = atomic_load(mem, control + at.COMMAND) & (at.STOPPING | at.HALTED) != 0
        if own[at.HAS_ENDED] or is_stopping or atomic_load(mem, control + at.STATE) != at.OPEN:
            return at.REFUSED
        if _post(mem, own, heap, call, time) and operation == at.ASK:
            heap[call + at.NEXT_ASK], own[at.ASKS] = own[at.ASKS], call
    if operation == at.POST:
        done = heap[call + at.PROGRESS] == heap[call + at.WANTED]
    elif operation == at.ASK:
        done = heap[call + at.ANSWERED] != 0
    else:
        done = operation == at.AWAIT and _unread(own, port) >= heap[call + at.WANTED]
    return at.DONE if done else at.SYSTEM_ENDED if own[at.HAS_ENDED] else at.WAITING


@func
def serve(mem: Any, own: Any, heap: Any, call: Any) -> None:
    """Attempts a call until it is done or its time is up, and stores its status."""
    start = time = clock.physical(own)
    token, status = 0, at.WAITING
    while True:
        lock(own[at.LOCK], own[at.MUTEX])
        port = heap[call + at.PORT]
        before = heap[call + at.PROGRESS] + own[port + at.INBOX_TAIL]
        status = _step(mem, own, heap, call, time)
        if before != heap[call + at.PROGRESS] + own[port + at.INBOX_TAIL]:
            token = 0
        unlock(own[at.UNLOCK], own[at.MUTEX])
        left = heap[call + at.TIMEOUT] - (time - start)
        if status != at.WAITING or left <= 0 or time < start:
            break
        # Each poll takes cache lines from the actor, so a large batch spins longer between polls.
        spins = min(heap[call + at.WANTED], own[port + at.REQUEST_END + at.CAPACITY] >> 1, _MOST_SPINS)
        token = wait(own[at.WAIT], own[at.WAKEUP], token, spins + 1, min(left, own[at.LONGEST_SLEEP]))
        time = clock.physical(own)
    heap[call + at.STATUS] = status
