"""Branches, loops and exits under a lane mask. `regions.py` explains the method."""
