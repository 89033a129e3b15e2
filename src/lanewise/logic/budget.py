"""Limits on the work of a proof. They count steps, not time, so a verdict is the same on every machine."""

from __future__ import annotations

from dataclasses import dataclass


class BudgetExhausted(Exception):
    """A budget is spent."""


@dataclass(eq=False, repr=False)
class Budget:
    limit: int
    spent: int = 0

    @property
    def left(self) -> int:
        return max(0, self.limit - self.spent)

    def check(self) -> None:
        """Work is added to `spent` as it is done. Call this where it is safe to give up."""
        if self.spent > self.limit:
            raise BudgetExhausted
