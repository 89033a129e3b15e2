"""The native launcher: an inline cache that serves repeated calls of a kernel without running any Python.

Checking a call's arguments in Python takes microseconds, which is far longer than a small kernel runs. But most calls
are like an earlier one. So once Python has accepted a call twice, `recording.py` writes a *fast path* for it: a list of
guards, and then the steps that allocate the results and launch. The guards test all that Python's verdict depended on:
each argument's type, shape, strides and alignment, the distances between arrays, the ranges of scalars, the chosen
target, and the names that the kernel captured.

A fast path is data (`fast_paths.py`), which one small interpreter (`launcher.ll`) runs. So recording one compiles
nothing, and the interpreter is compiled once and kept in the disk cache. It is exposed as a built-in function, which
takes the place of the kernel's `__call__` (`callable.py`).

The launcher never refuses a call. If a guard fails it tries the next fast path, and after the last it calls Python. So
every error message has one source, and a guard may be stricter than Python's check, but never looser. Calls with NumPy
arrays, `DeviceArray`s and PyTorch's tensors get fast paths (`arrays.py`), on any device whose programs can `prepare`.
"""
