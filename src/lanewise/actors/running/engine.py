"""Runs one actor system: its threads, the host's commands, and every way in which it ends.

The device gives the engine a job for each actor, and each job gets a Python thread, which runs that actor or waits for
it to end. Messages do not pass through here. The engine steers an actor by writing a command word (`PAUSED`,
`STOPPING`, `HALTED`) that the actor reads between messages and while it waits. It learns what the actors are doing from
snapshots of their counters. So it works alike on every device, and never has to stop an actor to look at it.

A stop has stages. `STOPPING` refuses new requests from the host, and a drain then waits until every message has been
handled. `PAUSED` lets each handler finish its message, and `HALTED` makes the actors leave their loops. A handler that
still runs after a grace period is interrupted.

Deadlocks are found by the host's own calls while they wait. A deadlock or a failed handler halts all the actors, and
the next host call raises the error. However a system ends, `_end` runs once: it waits for the threads and returns the
state to the caller.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from lanewise.actors.running.counters import CounterSnapshot
from lanewise.actors.running.deployment import Deployment
from lanewise.actors.running.host_endpoint import HostEndpoint
from lanewise.actors.setup.members import Member
from lanewise.actors.setup.topology import HOST, Topology, port_of
from lanewise.devices.base import ActorJob, Device
from lanewise.diagnostics.errors import ActorError
from lanewise.library.mail import layout as at

TIMESLICE = 20_000
"""The longest wait in native code, in microseconds. Then Python handles signals and looks for deadlocks."""
GRACE = 2.0
"""Seconds that a handler gets to finish its message when the system stops without a drain."""

_running: set[Engine] = set()


class Engine:
    def __init__(self, device: Device, members: Sequence[Member]) -> None:
        self.members, self.topology = members, Topology(members)
        self._deployment = Deployment(device, self.topology)
        self.endpoint = HostEndpoint(self.topology, self._deployment.runner)
        self.failure: BaseException | None = None
        """The system's first failure, until a host call has raised it. `_cause` keeps it for good."""
        self._cause: BaseException | None = None
        self._commands = dict.fromkeys((member.number for member in members), 0)
        self._reported_corrupt = dict(self._commands)
        self._command_lock, self._end_lock = threading.RLock(), threading.RLock()
        self._has_ended = self._is_forked = False
        self._holding_state = set(self._commands)
        self._jobs: list[tuple[ActorJob, threading.Event]] = []
        try:
            jobs = self._deployment.start(self.endpoint.wakeup_addresses)
            _running.add(self)
            atexit.register(self._end_at_exit)
            for job in jobs:
                self._start(job)
        except BaseException:
            self._end(GRACE)
            raise

    def _start(self, job: ActorJob) -> None:
        done, name = threading.Event(), "" if job.position is None else self.members[job.position].name

        def work() -> None:
            try:
                job.run()
            except BaseException as error:
                if len(self.members) > 1 and name:
                    error.add_note(f"in the actor `{name}`")
                self._fail(error)
            finally:
                done.set()

        # It is a daemon, since Python joins other threads before it runs the exit handler that would stop them.
        threading.Thread(target=work, name=f"lanewise actor {name}", daemon=True).start()
        self._jobs.append((job, done))

    # Commands

    def command(self, numbers: Iterable[int], add: int = 0, remove: int = 0) -> None:
        """Clears and then sets flags in these actors' command words, and wakes the actors."""
        with self._command_lock:
            for number in numbers:
                self._commands[number] = word = (self._commands[number] + at.COMMAND_STEP) & ~remove | add
                self.endpoint.call(at.SET_COMMAND, port_of(number), word)

    def is_active(self, number: int, counters: CounterSnapshot) -> bool:
        return counters.state[number] == at.OPEN and not self._commands[number] & (at.PAUSED | at.HALTED)

    def set_paused(self, member: Member, paused: bool, deadline: float | None) -> None:
        number = member.number
        with self._command_lock:
            is_open = not self._commands[number] & (at.STOPPING | at.HALTED)
            if is_open := is_open and self.counters().state[number] == at.OPEN:
                self.command([number], add=at.PAUSED * paused, remove=at.PAUSED)
        if not is_open:
            raise self.stopped_error(member)
        if paused and not self._wait_until(lambda counters: self._has_acknowledged(number, counters), deadline):
            raise TimeoutError(f"`{member.name}` is still in its handler, and pauses after it")
        self.raise_failure()

    def _has_acknowledged(self, number: int, counters: CounterSnapshot) -> bool:
        command = self._commands[number]
        return not command & at.PAUSED or counters.acknowledged[number] == command or counters.has_ended(number)

    # Watching

    def counters(self) -> CounterSnapshot:
        """Reads the counters, and fails the system if they show an actor that would wait for ever."""
        counters = CounterSnapshot(self.topology, self.endpoint)
        if chain := next((each for each in counters.deadlocks() if not self._commands[each[0]] & at.HALTED), None):
            self._fail(_deadlock_error([self.members[number - 1] for number in chain]))
        return counters

    def corrupt(self, number: int, counters: CounterSnapshot) -> int:
        """How many corrupt envelopes to or from this actor have been skipped."""
        return counters.corrupt[number] + int(self.endpoint.own[port_of(number) + at.REJECTED])

    def report_corrupt(self, counters: CounterSnapshot) -> None:
        for member in self.members:
            count = self.corrupt(member.number, counters)
            if (new := count - self._reported_corrupt[member.number]) > 0:
                self._reported_corrupt[member.number] = count
                text = f"skipped {new} corrupt envelope{'s' * (new > 1)} of the actor `{member.name}`"
                warnings.warn(f"{text}: something wrote outside its arrays", RuntimeWarning, stacklevel=4)

    def _is_halted(self) -> bool:
        return all(command & at.HALTED for command in self._commands.values())

    def _wait_until(self, holds: Callable[[CounterSnapshot], bool], deadline: float | None) -> bool:
        """Waits until the condition holds or all are halted, collecting responses meanwhile. False at the deadline."""
        timeslice = 20
        while not holds(self.counters()) and not self._is_halted():
            if deadline is not None and time.monotonic() >= deadline:
                return False
            self.endpoint.call(at.COLLECT, timeslice=timeslice)
            timeslice = min(2 * timeslice, TIMESLICE // 4)
        return True

    # Ending

    def _fail(self, error: BaseException) -> None:
        """Records a failure and halts the actors. The next host call raises it. Any thread may call this."""
        with self._command_lock:
            if self._cause is None:
                self._cause = self.failure = error
            self.command(self._commands, add=at.HALTED)
            self.endpoint.call(at.SHUT_DOWN)

    def raise_failure(self) -> None:
        """If the system has a failure that no call has raised yet, ends the system and raises it."""
        if self.failure is not None:
            self._end(GRACE)
            if (error := self._take_failure()) is not None:
                raise error

    def _take_failure(self) -> BaseException | None:
        with self._command_lock:
            error, self.failure = self.failure, None
        return error

    def stopped_error(self, member: Member) -> ActorError:
        """The error for a call on an actor that has stopped. A failure that is still unreported is raised instead."""
        self.raise_failure()
        if self._is_forked:
            return ActorError("actor-stopped", f"`{member.name}` runs in the process that this one was forked from")
        if self._cause is not None:
            error = ActorError("actor-stopped", f"`{member.name}` has stopped, since its system failed")
            error.__cause__ = self._cause
            return error
        by_host = self._commands[member.number] & (at.STOPPING | at.HALTED)
        return ActorError("actor-stopped", f"`{member.name}` has stopped" + ("" if by_host else ", by `ctx.stop()`"))

    def stop(self, drain: bool, deadline: float | None = None, member: Member | None = None) -> None:
        """Stops all, or `member` and the actors whose messages can reach it, since those would have nowhere to go."""
        drained = self._stop(drain, deadline, self.topology.upstream_of(member.number) if member else None)
        self.raise_failure()
        if not drained:
            raise TimeoutError("the actors were still busy, so they were stopped with messages left")

    def stop_for_exception(self, error: BaseException) -> None:
        """Stops without a drain while `error` propagates. A failure of the system becomes a note on `error`."""
        self._stop(False, None)
        if (failure := self._take_failure()) is not None:
            error.add_note(f"The actor system had failed too:\n{failure}")

    def _stop(self, drain: bool, deadline: float | None, some: set[int] | None = None) -> bool:
        """Stops `some` actors, or all. False if the drain ran out of time."""
        if self._has_ended:
            return True
        numbers, drained, grace, others_go_on = some or set(self._commands), True, 0.0, False
        try:
            self.command(numbers, add=at.STOPPING if drain else at.STOPPING | at.PAUSED, remove=at.PAUSED)
            if drain:
                drained = self._wait_until(lambda counters: counters.is_quiescent(numbers), deadline)
                self.command(numbers, add=at.PAUSED)
            # Halting at once would drop the response of a handler that is waiting for room in a queue.
            is_safe = self._wait_until(partial(self._are_safe_to_halt, numbers), time.monotonic() + GRACE)
            grace = GRACE if is_safe else 0.1
            if self._holding_state - numbers:
                others_go_on, grace = self._halt_some(numbers, grace), 0.0
        finally:
            if not others_go_on:
                self._end(grace)
        return drained

    def _halt_some(self, numbers: set[int], grace: float) -> bool:
        """Halts only these actors. False if the whole system must end: none is left, or one needs interrupting."""
        self.command(numbers, add=at.HALTED)
        ends = [done for job, done in self._jobs if job.position is not None and job.position + 1 in numbers]
        self._wait_until(lambda _: all(done.is_set() for done in ends), time.monotonic() + grace)
        if self._is_halted() or not all(done.is_set() for done in ends):
            return False
        self._return_state(numbers)
        return True

    def _return_state(self, numbers: Iterable[int]) -> None:
        with self._end_lock:
            for number in self._holding_state.intersection(numbers):
                self._holding_state.remove(number)
                self._deployment.return_state(self.members[number - 1])

    def _are_safe_to_halt(self, numbers: Iterable[int], counters: CounterSnapshot) -> bool:
        """Whether each has seen the pause, and is either between messages or blocked in a send to an actor."""
        return all(
            self._has_acknowledged(number, counters)
            and (counters.is_between_messages(number) or counters.blocked_on(number) != HOST)
            for number in numbers
        )

    def _end(self, grace: float) -> None:
        """Halts all the actors, interrupts those that still run after `grace` seconds, and returns their state."""
        with self._end_lock:
            if self._has_ended:
                return
            busy: list[ActorJob] = []
            try:
                self.command(self._commands, add=at.HALTED)
                deadline = time.monotonic() + max(grace, 0.1)
                busy += [job for job, done in self._jobs if not done.wait(max(deadline - time.monotonic(), 0))]
            finally:
                for job, done in self._jobs:
                    if not done.is_set():
                        job.interrupt()
                for _, done in self._jobs:
                    done.wait()
                self.endpoint.call(at.SHUT_DOWN)
                self._has_ended = True
                _running.discard(self)
                atexit.unregister(self._end_at_exit)
                self._deployment.runner.finish()
                self._return_state(self._commands)
        self.endpoint.call(at.COLLECT)
        counters = self.counters()
        for position, member in enumerate(self.members):
            if any(job.position == position for job in busy) and not counters.is_between_messages(member.number):
                text = f"the handler of `{member.name}` was cut short, so its state may be half updated"
                warnings.warn(f"{text}: let long loops test `ctx.should_stop`", RuntimeWarning, stacklevel=4)
        self.report_corrupt(counters)

    def _end_at_exit(self) -> None:
        self._stop(False, None)
        counters, names = self.counters(), ", ".join(f"`{member.name}`" for member in self.members)
        if (failure := self._take_failure()) is not None:
            print(f"lanewise: the system of {names} failed, and no call reported it\n{failure}", file=sys.stderr)
        elif left := sum(map(counters.pending, self._commands)):
            text = f"Python is exiting, so the system of {names} was stopped with {left} unhandled"
            print(f"lanewise: {text}: use `with`, or call `stop()`", file=sys.stderr)

    def _detach(self) -> None:
        """Marks the system as ended in a child of `fork`, which has none of its threads and may inherit held locks."""
        self._command_lock, self._end_lock = threading.RLock(), threading.RLock()
        self._has_ended = self._is_forked = True
        self._commands = dict.fromkeys(self._commands, at.HALTED)
        self.endpoint.detach()
        atexit.unregister(self._end_at_exit)


def _deadlock_error(chain: Sequence[Member]) -> ActorError:
    if chain[0] is chain[-1]:
        path = " -> ".join(f"`{member.name}`" for member in chain)
        help = "raise `capacity`, keep fewer messages on their way, or break the cycle with `ctx.try_send`"
        return ActorError("deadlock", f"each actor waits for room in the next one's queue: {path}\nhelp: {help}")
    text = f"`{chain[-2].name}` waits for room in the queue of `{chain[-1].name}`, which has stopped"
    return ActorError("actor-stopped", text)


def _detach_all() -> None:
    while _running:
        _running.pop()._detach()


os.register_at_fork(after_in_child=_detach_all)
