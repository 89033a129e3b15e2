"""The threads at a collective, sorted by group, so that NumPy can work on all groups at once."""

from __future__ import annotations

import numpy as np

from lanewise.ir.evaluate import Lanes


class GroupLayout:
    """Whole groups, one after another, each in order of rank. Every array has an element for each of `threads`."""

    def __init__(self, threads: Lanes, leaders: Lanes, width: int) -> None:
        self.threads = threads
        self.width = width
        self.lanes = threads % width
        leads = threads == leaders
        self.starts = leads.nonzero()[0]
        """The position at which each group begins."""
        self.groups = leads.cumsum() - 1
        self.firsts = self.starts[self.groups]
        self.ranks = np.arange(len(threads)) - self.firsts
        self.sizes = np.bincount(self.groups)[self.groups]

    def total(self, operator: np.ufunc, values: Lanes) -> Lanes:
        totals: Lanes = operator.reduceat(values, self.starts)[self.groups]
        return totals

    def ballot(self, votes: Lanes) -> Lanes:
        return self.total(np.bitwise_or, votes.astype(np.uint64) << self.lanes.astype(np.uint64))
