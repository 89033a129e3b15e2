"""Loads, stores and atomics. `accesses.py` explains how an access is emitted."""
