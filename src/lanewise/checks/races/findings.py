"""The finding that only the race finder and its wording tell apart from other possible races."""

from __future__ import annotations

from lanewise.checks.findings import PossibleRace


class RaceUnlessEqual(PossibleRace):
    """Both stores happen, but they may write the same value. `condition` says what the values depend on."""
