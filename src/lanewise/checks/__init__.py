"""Checks of a kernel's collectives, bounds and races. They give `findings`, which `wording` makes diagnostics of."""
