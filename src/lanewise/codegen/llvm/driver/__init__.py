"""The loops over blocks and warps around a kernel's code, and the calls to the host. Start at `worker.py`."""
