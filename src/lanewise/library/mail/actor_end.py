"""An actor's operations on its links, which thread 0 performs for its whole block.

The entry is `perform`. Compiled handlers inline it with a constant request, and `debug` calls it with any. Payloads and
answers pass through `stage`, a staging buffer in the block's shared memory.

Once a check has failed, nothing more is sent or taken, so no wrong answer gets out. Every wait ends when the host
commands `HALTED`.
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.names import atomic_cas, atomic_load, atomic_store, thread_fence
from lanewise.library.mail import clock, envelopes, rings
from lanewise.library.mail import layout as at
from lanewise.library.mail.device import has_failed, now, wait, wake

_SPINS = 2
"""An idle actor spins only briefly between two polls, to keep the latency low."""


@func
def _read_command(mem: Any, own: Any) -> Any:
    """Gives the host's command, and acknowledges a pause. A paused caller must take no message until it calls again."""
    control = own[at.CONTROL]
    command = atomic_load(mem, control + at.COMMAND)
    if command & at.PAUSED and atomic_load(mem, control + at.ACKNOWLEDGED) != command:
        atomic_store(mem, control + at.ACKNOWLEDGED, command)
    return command


@func
def _choose(mem: Any, own: Any) -> Any:
    """The input link and the priority of the next message. Within a priority, senders are served round-robin."""
    best, chosen, source = -1, 0, own[at.NEXT_INPUT]
    for _ in range(own[at.INPUT_COUNT]):
        end = own[at.INPUTS] + source * at.END_WORDS
        priority = rings.poll(mem, own, end)
        if priority > best:
            best, chosen = priority, source
        source = source + 1 if source + 1 < own[at.INPUT_COUNT] else 0
    return chosen, best


@func
def _receive(mem: Any, own: Any, stage: Any, words: Any, takes: Any) -> Any:
    """Copies the next message to the stage, and removes it if `takes`. False if there is none.

    Corrupt envelopes before it are counted and skipped.
    """
    while True:
        source, priority = _choose(mem, own)
        if priority < 0:
            return False
        end = own[at.INPUTS] + source * at.END_WORDS
        slot = rings.next_slot(own, end, priority)
        intact = (
            envelopes.is_intact(mem, own, end, slot)
            & (mem[slot + at.TYPE_ID] == own[at.MESSAGE_TYPE])
            & (mem[slot + at.SIZE_AND_FLAGS] & at.LOW_HALF == own[at.MESSAGE_SIZE])
        )
        if intact:
            for word in range(words):
                stage[at.STAGED + word] = mem[slot + at.PAYLOAD + word]
            if not takes:
                return True
            for word in range(at.FIELD_WORDS):
                stage[word] = mem[slot + word]
            stage[at.TAKEN_COUNT] += 1
            clock.receive(own, clock.physical(own), stage[at.HLC_WALL], stage[at.HLC_LOGICAL])
        else:
            own[at.SKIPPED] += 1
            atomic_store(mem, own[at.CONTROL] + at.CORRUPT, own[at.SKIPPED])
        own[at.CONSUMED] += 1
        own[at.NEXT_INPUT] = source + 1 if source + 1 < own[at.INPUT_COUNT] else 0
        rings.advance(own, end, priority)
        rings.release(mem, own, end)
        wake(own[at.WAKE], own[end + at.PEER_WAKEUP])
        if intact:
            return True


@func
def _next(mem: Any, own: Any, stage: Any, words: Any) -> Any:
    """Waits for a message. False if the actor is to end."""
    token, completed = 0, -1
    while True:
        if completed != own[at.CONSUMED]:
            completed = own[at.CONSUMED]
            atomic_store(mem, own[at.CONTROL] + at.COMPLETED, completed)
        command = _read_command(mem, own)
        if command & at.HALTED or own[at.IS_CLOSED]:
            return False
        if not command & at.PAUSED and _receive(mem, own, stage, words, True):
            own[at.CAUSE], own[at.CAUSE_PRIORITY] = stage[at.CORRELATION_ID], stage[at.NODE_AND_PRIORITY] >> 32
            own[at.CAUSE_NUMBER] = stage[at.TAKEN_COUNT]
            return True
        if completed == own[at.CONSUMED]:
            token = wait(own[at.WAIT], own[at.WAKEUP], token, _SPINS, 0)


@func
def _wait_for_room(mem: Any, own: Any, end: Any) -> Any:
    """False if the actor was halted first. It publishes whom it waits for, so that the host can detect a deadlock."""
    own[at.WAITS] += 1
    atomic_store(mem, own[at.CONTROL] + at.BLOCKED, own[at.WAITS] << at.RECEIVER_BITS | own[end + at.PEER])
    token, found = 0, False
    while not found and not _read_command(mem, own) & at.HALTED:
        found = rings.free_slots(mem, own, end, 1) > 0
        if not found:
            token = wait(own[at.WAIT], own[at.WAKEUP], token, _SPINS, 0)
    atomic_store(mem, own[at.CONTROL] + at.BLOCKED, 0)
    return found


@func
def _post(
    mem: Any, own: Any, stage: Any, output: Any, cause: Any, priority: Any, tag: Any, size: Any, flags: Any, waits: Any
) -> Any:
    """Sends the staged payload. Output 0 is the host, and uses one ring, so responses stay in order."""
    end = own[at.OUTPUTS + output]
    if rings.free_slots(mem, own, end, 1) == 0 and not (waits and _wait_for_room(mem, own, end)):
        return False
    ring = priority if output else 0
    slot = rings.next_slot(own, end, ring)
    own[at.LAST_ID] += 1
    clock.tick(own, clock.physical(own))
    envelopes.write_header(mem, own, end, slot, own[at.LAST_ID], cause, priority, tag, size | flags << 32)
    for word in range((size + 7) >> 3):
        mem[slot + at.PAYLOAD + word] = stage[at.STAGED + word]
    rings.advance(own, end, ring)
    rings.publish(mem, own, end, ring)
    wake(own[at.WAKE], own[end + at.PEER_WAKEUP])
    return True


@func
def observe(mem: Any, own: Any, request: Any) -> Any:
    """Answers `should_stop`, `output_size` or `pending`. It writes nothing to `own`, so threads may call it at once."""
    command = _read_command(mem, own)
    if request == at.SHOULD_STOP:
        return 1 if command & (at.STOPPING | at.HALTED) or own[at.IS_CLOSED] or has_failed() else 0
    if request == at.OUTPUT_SIZE:
        responses = own[at.OUTPUTS]
        return own[responses + at.COUNT] - atomic_load(mem, own[responses + at.LINK] + at.DELIVERED)
    pending = 0
    for source in range(own[at.INPUT_COUNT]):
        end = own[at.INPUTS] + source * at.END_WORDS
        pending += max(atomic_load(mem, own[end + at.LINK] + at.SENT) - own[end + at.COUNT], 0)
    return pending


@func
def _use_clock(own: Any, request: Any, wall: Any, logical: Any) -> Any:
    time = clock.physical(own)
    if request == at.HLC_NOW:
        clock.catch_up(own, time)
    elif request == at.HLC_TICK:
        clock.tick(own, time)
    else:
        clock.receive(own, time, wall, logical)
    return own[at.WALL], own[at.LOGICAL], own[at.NODE]


@func
def share_clock(own: Any, request: Any, wall: Any, logical: Any) -> Any:
    """A clock request under a spin lock, for threads that each ask by themselves.

    The lock is taken and released within one iteration, so lanes in lockstep cannot deadlock on it.
    """
    first, second, node, done = 0, 0, 0, False
    while not done:
        if atomic_cas(own, at.CLOCK_LOCK, 0, 1) == 0:
            thread_fence()
            first, second, node = _use_clock(own, request, wall, logical)
            atomic_store(own, at.CLOCK_LOCK, 0)
            done = True
    return first, second, node


@func
def perform(mem: Any, own: Any, stage: Any, request: Any, words: Any, a: Any, b: Any, tag: Any, size: Any) -> None:
    """Performs one of `layout.REQUESTS`, and leaves the answer on the stage. `words` is the size of a message.

    `a` and `b` are the output and the priority for a send, and the stamp for `hlc_update`. `a` is the flags for
    `respond`, and whether there is a result for `finish`. `tag` and `size` are the type id and the size of the staged
    payload.
    """
    stage[at.ANSWER] = 0
    if request >= at.HLC_NOW:
        stage[at.ANSWER], stage[at.ANSWER + 1], stage[at.ANSWER + 2] = _use_clock(own, request, a, b)
    elif request >= at.PENDING:
        stage[at.ANSWER] = observe(mem, own, request)
    elif request == at.BEGIN:
        stage[at.TAKEN_COUNT] = 0
        if own[at.NOW] == 0:
            # A GPU's timer has no fixed origin, so the host has set the clock to the time of the launch.
            own[at.SKEW] = own[at.WALL] - now(0)
    elif request == at.TRY_RECV or request == at.PEEK:
        for word in range(words):
            stage[at.STAGED + word] = 0
        if not (_read_command(mem, own) & (at.PAUSED | at.HALTED) or own[at.IS_CLOSED] or has_failed()):
            stage[at.ANSWER] = _receive(mem, own, stage, words, request == at.TRY_RECV)
    elif has_failed():
        pass
    elif request == at.NEXT:
        stage[at.ANSWER] = _next(mem, own, stage, words)
    elif request == at.STOP or request == at.END:
        own[at.IS_CLOSED] = 1
        atomic_store(mem, own[at.CONTROL] + at.STATE, at.ENDED if request == at.END else at.CLOSED)
    elif request == at.FINISH:
        # This comes before the response, so that whoever receives that finds the message counted.
        atomic_store(mem, own[at.CONTROL] + at.PROCESSED, stage[at.TAKEN_COUNT])
        if a:
            _post(mem, own, stage, 0, own[at.CAUSE], own[at.CAUSE_PRIORITY], tag, size, 0, True)
    else:
        cause, inherited = stage[at.CORRELATION_ID], stage[at.NODE_AND_PRIORITY] >> 32
        if request == at.RESPOND:
            flags = a if stage[at.TAKEN_COUNT] == own[at.CAUSE_NUMBER] else 0
            _post(mem, own, stage, 0, cause, inherited, tag, size, flags, True)
        else:
            _read_command(mem, own)
            priority = inherited if b < 0 else b
            stage[at.ANSWER] = _post(mem, own, stage, a, cause, priority, tag, size, 0, request == at.SEND)


@func
def perform_call(mem: Any, own: Any, stage: Any, call: Any) -> None:
    """`perform` with its arguments in an array, so that `debug` needs only one compiled copy."""
    perform(mem, own, stage, call[0], call[1], call[2], call[3], call[4], call[5])
