"""Runs a plan on the CPU with no Python between its launches.

The steps are translated into bytecode (`translation.py`), which one interpreter (`interpreter.ll`) runs. So a new plan
compiles nothing, and the interpreter is compiled once and kept in the disk cache.

The interpreter does arithmetic and jumps itself, and for the rest it is an inline cache. It decides nothing: where a
temporary lies, which program and how many workers a launch gets, and which version of a nest runs. It repeats what the
step's Python action decided before, for as long as that still holds. Otherwise it calls the action, which reads and
writes the same slots (`slots.py`), and goes on. Prints, failed checks and algorithms always take that way, so every
message has one source.

| Step | Is repeated while |
| --- | --- |
| allocate | the array fits its place in the arena, and no new array is live with it |
| launch | each size has the same length in bits, or up to 16 the same value, and the same axes are dense |
| choose | the measures are the same, since versions may round differently |

So sizes may change from call to call, or with the data. `kernel_calls.py` extends that to the user's own kernels. A
`Frame` (`frame.py`) holds all this state for one thread at a time, and `entry.py` lets a fast path of the native
launcher start it.
"""
