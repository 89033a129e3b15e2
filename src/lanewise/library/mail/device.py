"""The primitives that each device implements in its own way.

All but `has_failed` take the address of the host's implementation first, which a GPU ignores. The other arguments are:

- `now()` gives microseconds of wall-clock time.
- `wait(wakeup, token, spins, longest_sleep)` is one iteration of a waiting loop. The token is 0 at first, and then what
  the last call gave. A caller that tests its condition after each call misses no `wake`. One call spins about `spins`
  times, or sleeps for at most `longest_sleep` microseconds, where 0 means no limit.
- `wake(wakeup)` must follow each store that someone may be waiting for.
- `lock(mutex)` and `unlock(mutex)` exist only on the host.
- `has_failed()` tells whether a run-time check of this actor has failed.
"""

from lanewise.language.stubs import stubs

now, wait, wake, lock, unlock = stubs("mail.now mail.wait mail.wake mail.lock mail.unlock")
(has_failed,) = stubs("mail.has_failed")
