"""A participant's hybrid logical clock: a wall time and a counter, which never fall, whatever physical time does.

The rules are those of "Logical physical clocks" (Kulkarni, Demirbas, Madeppa, Avva, Leone, 2014).
"""

from typing import Any

from lanewise.language.definition import func
from lanewise.library.mail import layout as at
from lanewise.library.mail.device import now


@func
def physical(own: Any) -> Any:
    """Microseconds of wall-clock time."""
    return now(own[at.NOW]) + own[at.SKEW]


@func
def catch_up(own: Any, time: Any) -> None:
    """Moves the clock up to the physical `time`, without counting an event."""
    if time > own[at.WALL]:
        own[at.WALL], own[at.LOGICAL] = time, 0


@func
def tick(own: Any, time: Any) -> None:
    """Counts a send or a local event."""
    own[at.LOGICAL] = own[at.LOGICAL] + 1 if own[at.WALL] >= time else 0
    own[at.WALL] = max(own[at.WALL], time)


@func
def receive(own: Any, time: Any, wall: Any, logical: Any) -> None:
    """Counts the receipt of a message with the stamp `(wall, logical)`, so that the clock is later than that stamp."""
    latest = max(own[at.WALL], wall, time)
    ours = own[at.LOGICAL] + 1 if own[at.WALL] == latest else 0
    theirs = logical + 1 if wall == latest else 0
    own[at.WALL], own[at.LOGICAL] = latest, max(ours, theirs)
