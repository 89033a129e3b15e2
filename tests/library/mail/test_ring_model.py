"""Runs the source of `library.mail.rings`, as plain Python, through every interleaving of a producer and a consumer.

Memory is only as strong as release and acquire: a load may give any store that its participant has not yet seen
overwritten, and an access to a slot is a race unless it is ordered after the other participant's last one.
"""

import itertools
from types import FunctionType, SimpleNamespace
from typing import NamedTuple

import pytest

from lanewise.language.definition import Func
from lanewise.library.mail import layout as at
from lanewise.library.mail import rings as library

PRODUCER, CONSUMER = 0, 1
rings = SimpleNamespace()
_scope = vars(library) | {
    "atomic_load": lambda mem, word: mem.access("load", word),
    "atomic_store": lambda mem, word, value: mem.access("store", word, value),
}
for _name, _value in vars(library).items():
    if isinstance(_value, Func):
        setattr(rings, _name, FunctionType(_value.function.__code__, _scope))


class Violation(Exception):
    pass


class Participant(NamedTuple):
    own: tuple
    """As it was when its current routine began."""
    results: tuple = ()
    """Of the accesses that this run of the routine has made."""
    stores: tuple = ()
    seen: int = 0
    """How many of the other's stores it is ordered after."""


class State(NamedTuple):
    participants: tuple
    slots: frozenset = frozenset()
    """For each slot: its message, who touched it last, and how many stores that participant had made by then."""
    taken: frozenset = frozenset()


class NextAccess(Exception):
    pass


class Replay:
    """Gives a routine the results that it has had, and stops it at its first new access."""

    def __init__(self, results):
        self._results = list(results)

    def access(self, *access):
        if not self._results:
            raise NextAccess(*access)
        return self._results.pop(0)


def produce(mem, own, priorities, batch):
    first = own[at.COUNT]
    run = len(list(next(itertools.groupby(priorities[first : first + batch]))[1]))
    count, priority = min(run, rings.free_slots(mem, own, 0, run)), priorities[first]
    for message in range(first, first + count):
        mem.access("write", rings.next_slot(own, 0, priority), message)
        rings.advance(own, 0, priority)
    if count > 0:
        rings.publish(mem, own, 0, priority)


def consume(mem, own, priorities, batch):
    if (priority := rings.poll(mem, own, 0)) >= 0:
        mem.access("read", rings.next_slot(own, 0, priority), priority)
        rings.advance(own, 0, priority)
        rings.release(mem, own, 0)


def successors(state, who, routine, priorities, capacity, batch):
    participant, other = state.participants[who], state.participants[1 - who]
    own = list(participant.own)

    def following(changed, **rest):
        return state._replace(participants=(changed, other) if who == PRODUCER else (other, changed), **rest)

    try:
        routine(Replay(participant.results), own, priorities, batch)
    except NextAccess as stopped:
        kind, word, *operand = stopped.args
    else:
        return [following(participant._replace(own=tuple(own), results=()))]
    done = participant._replace(results=(*participant.results, None))
    if kind == "store":
        return [following(done._replace(stores=(*participant.stores, (word, *operand))))]
    if kind == "load":
        history = [(0, 0), *((k, value) for k, (to, value) in enumerate(other.stores, 1) if to == word)]
        oldest = max(k for k, _ in history if k <= participant.seen)
        visible = [(max(k, participant.seen), value) for k, value in history if k >= oldest]
        return [following(participant._replace(results=(*participant.results, value), seen=k)) for k, value in visible]
    slots, taken = dict(state.slots), state.taken
    message, toucher, stores = slots.get(word, (None, who, 0))
    if toucher != who and participant.seen <= stores:
        raise Violation("race")
    if kind == "write":
        if message is not None and message not in taken:
            raise Violation("overwritten")
        if (message := operand[0]) - len(taken) >= capacity:
            raise Violation("beyond capacity")
    else:
        if message is None or message in taken or priorities[message] != operand[0]:
            raise Violation("no such message")
        if any(earlier not in taken and priorities[earlier] >= priorities[message] for earlier in range(message)):
            raise Violation("out of order")
        taken |= {message}
    slots[word] = message, who, len(participant.stores)
    return [following(done, slots=frozenset(slots.items()), taken=taken)]


def explore(priorities, capacity, batch=1, routines=(produce, consume)):
    """Gives the number of states. From each, the delivery of every message must stay possible."""
    end = [0] * at.END_WORDS
    end[at.CAPACITY], end[at.RING_SLOTS], end[at.STRIDE] = capacity, 1 << (capacity - 1).bit_length(), 1
    start = State((Participant(tuple(end)),) * 2)
    before, waiting = {start: []}, [start]
    while waiting:
        state = waiting.pop()
        for who, routine in enumerate(routines):
            if who == CONSUMER or state.participants[who].own[at.COUNT] < len(priorities):
                for following in successors(state, who, routine, priorities, capacity, batch):
                    if following not in before:
                        waiting.append(following)
                    before.setdefault(following, []).append(state)
    total, waiting = len(before), [state for state in before if len(state.taken) == len(priorities)]
    while waiting:
        waiting += before.pop(waiting.pop(), ())
    if before:
        raise Violation("stuck")
    return total


@pytest.mark.parametrize("capacity", [1, 2])
def test_every_three_priorities(capacity):
    assert min(explore(priorities, capacity) for priorities in itertools.product((0, 1, 3), repeat=3)) > 50


@pytest.mark.parametrize(("priorities", "capacity"), [((0,) * 6, 3), ((2, 2, 0, 0), 3), ((0, 3, 2, 1), 3)])
def test_batches_and_rings_that_wrap(priorities, capacity):
    assert explore(priorities, capacity, batch=2) > 500


def publishes_first(mem, own, priorities, batch):
    if rings.free_slots(mem, own, 0, 1):
        slot, message = rings.next_slot(own, 0, 0), own[at.COUNT]
        rings.advance(own, 0, 0)
        rings.publish(mem, own, 0, 0)
        mem.access("write", slot, message)


def ignores_room(mem, own, priorities, batch):
    own[at.SEEN] = own[at.COUNT]
    produce(mem, own, priorities, batch)


def releases_first(mem, own, priorities, batch):
    if rings.poll(mem, own, 0) >= 0:
        slot = rings.next_slot(own, 0, 0)
        rings.advance(own, 0, 0)
        rings.release(mem, own, 0)
        mem.access("read", slot, 0)


def never_releases(mem, own, priorities, batch):
    if rings.poll(mem, own, 0) >= 0:
        mem.access("read", rings.next_slot(own, 0, 0), 0)
        rings.advance(own, 0, 0)


@pytest.mark.parametrize(
    "routines",
    [(publishes_first, consume), (ignores_room, consume), (produce, releases_first), (produce, never_releases)],
)
def test_the_model_finds_known_faults(routines):
    with pytest.raises(Violation):
        explore((0, 0, 0), 2, routines=routines)
