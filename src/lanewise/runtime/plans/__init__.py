"""Runs the plans of array functions and sequences, and keeps their temporaries in arenas. Start at `executor.py`."""
