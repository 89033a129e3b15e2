"""The symbolic executor: it runs a kernel for one arbitrary thread, and records what the provers need.

The sizes and the thread's coordinates are symbols (`launch`), and every integer and boolean becomes a term over them,
with wrapping made explicit (`prims`). Both sides of a branch are run and then merged, so the work grows with the
kernel's length and not with its number of paths. Each check, access, fence and barrier is recorded with its path
condition (`records`). The proofs of bounds and the race finder work from those records alone.

A loop's body is run on a symbolic iteration count (`trace`). A variable that moves by a fixed stride or in a short
cycle gets a closed form (`loops`), and any other is unknown. A short loop is unrolled if that is more exact.

What cannot be modelled, such as a loaded value or float arithmetic, becomes an uninterpreted function that is marked as
inexact. A proof must hold for every value of it, and a witness may not depend on it. So an approximation can lose a
proof or an error, but can never make a false one.
"""
