"""`lanewise selftest`: small programs on each target that works here, compared with NumPy.

`programs/` holds the programs. `worker.py` runs them in a process of its own for each target, which `supervisor.py`
watches, so that a crash or a hang costs one program and not the report. `command.py` prints that report.
"""
