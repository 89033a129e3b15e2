"""Finds which threads get the same value from a load."""
