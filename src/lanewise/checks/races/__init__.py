"""The static race finder: it looks for two threads that touch one scalar, with nothing to order them.

The symbolic executor has run the kernel for one arbitrary thread, so each access has terms for its indices and a
formula for reaching it. A race takes only two threads. So the finder renames the thread's symbols to get a second one,
and asks the solver whether two conflicting accesses can have equal indices, with both reached and no sync in between
(`sync_order`). It does so once for two threads of one block, and once for threads of different blocks, which only a
grid barrier orders. Two stores of the same value do not count as a race (`stored_values`).

A pair has one of four outcomes (`verdicts`). With no solution, it is proved safe. A solution that uses nothing unknown
is a witness, which is made as small as possible and reported as an error. One that needs certain integer arguments, or
a condition on data to go a certain way, is a warning (`witnesses`). So is a pair that has the form of a common mistake
(`patterns`). Anything else is unproved, as is a pair that fences and atomics may order (`atomic_order`). What stays
unproved is tried again in a few small calls (`samples`).

Asking about every pair would take quadratic time, so similar accesses are first tried together (`access_groups`). The
work is limited by a count of comparisons, not by time, so the verdict is the same on every machine.
"""
