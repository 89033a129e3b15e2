"""A link: a lock-free queue with one producer and one consumer, made of one ring buffer for each priority.

Each sender has its own link to each receiver, so every shared word has a single writer, and the queue needs only loads
that acquire and stores that release. That matters because a GPU and its host share mapped memory, on which an atomic
read-modify-write is not sure to be atomic.

The producer writes `SENT`, the number of messages that it has published, and the consumer writes `TAKEN`, the number
that it has finished reading. The counts have 64 bits and never wrap. Their difference is bounded by the capacity, and
each ring has at least that many slots, so no slot is reused before it is released. Each end caches the other's count,
to touch the other's cache line less often.

A producer checks `free_slots`, fills `next_slot`, and calls `advance` and then `publish`. A consumer calls `poll`,
reads `next_slot`, and calls `advance` and then `release`. Either may advance many times before it publishes or
releases. Nothing here waits: that is up to the caller.
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.names import atomic_load, atomic_store
from lanewise.library.mail import layout as at


@func
def free_slots(mem: Any, own: Any, end: Any, wanted: Any) -> Any:
    """The room left, over all priorities. It reads the consumer's count only if the cached one shows too little."""
    if own[end + at.CAPACITY] - (own[end + at.COUNT] - own[end + at.SEEN]) < wanted:
        own[end + at.SEEN] = atomic_load(mem, own[end + at.LINK] + at.TAKEN)
    return own[end + at.CAPACITY] - (own[end + at.COUNT] - own[end + at.SEEN])


@func
def next_slot(own: Any, end: Any, priority: Any) -> Any:
    """The position in `mem` of the slot that this end writes or reads next."""
    slots = own[end + at.RING_SLOTS]
    number = priority * slots + (own[end + at.POSITION + priority] & (slots - 1))
    return own[end + at.LINK] + at.LINK_WORDS + number * own[end + at.STRIDE]


@func
def advance(own: Any, end: Any, priority: Any) -> None:
    """Moves this end past a slot. The other end learns of it only at `publish` or `release`."""
    own[end + at.POSITION + priority] += 1
    own[end + at.COUNT] += 1


@func
def publish(mem: Any, own: Any, end: Any, priority: Any) -> None:
    """Shows the consumer the slots that have been filled."""
    link = own[end + at.LINK]
    if priority > 0:
        atomic_store(mem, link + at.SENT + priority, own[end + at.POSITION + priority])
    atomic_store(mem, link + at.SENT, own[end + at.COUNT])


@func
def poll(mem: Any, own: Any, end: Any) -> Any:
    """The highest priority that has a message, or -1.

    Priority 0 has no count of its own: it is the total less the others. A priority's count is stored before the total
    and read after it, so that difference is never too large. Higher priorities are read later, so a message is never
    seen without the more urgent ones that were sent before it.
    """
    link = own[end + at.LINK]
    sent = atomic_load(mem, link + at.SENT)
    if sent != own[end + at.SEEN]:
        own[end + at.SEEN] = sent
        for priority in (1, 2, 3):
            known = atomic_load(mem, link + at.SENT + priority)
            own[end + at.KNOWN + priority] = known
            sent -= known
        own[end + at.KNOWN] = sent
    best = -1
    for level in (0, 1, 2, 3):
        best = level if own[end + at.KNOWN + level] > own[end + at.POSITION + level] else best
    return best


@func
def release(mem: Any, own: Any, end: Any) -> None:
    """Lets the producer reuse the slots that have been read."""
    atomic_store(mem, own[end + at.LINK] + at.TAKEN, own[end + at.COUNT])
