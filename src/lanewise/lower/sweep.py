"""The former place of `lower.simplify.dead_code`."""

from lanewise.lower.simplify.dead_code import remove_dead_code as sweep

__all__ = ["sweep"]
