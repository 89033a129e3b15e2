"""Decides how a kernel is to run on a CPU, before any of its code is emitted. `planner.py` fills in `record.py`."""
