"""Runs many batches at once, on threads of its own or on an executor's workers, and gives their outcomes in order."""

from __future__ import annotations

import contextvars
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from lanewise.definitions.driver.compilation import compiling
from lanewise.devices.base import Accelerator
from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.frontend.python.core.captures import Captures
from lanewise.runtime import autograd, targets
from lanewise.runtime.plans.state import RunState
from lanewise.sequences.batches import without_gradients
from lanewise.sequences.dask_batches import DaskBatch
from lanewise.sequences.failures import name_the_batch

if TYPE_CHECKING:
    from lanewise.sequences.sequence import BoundBatch, Sequence


class Outcome(NamedTuple):
    outputs: dict[str, Any]
    error: Error | None = None
    seconds: Mapping[str, float] = {}
    """The time of each step, if timing was asked for."""


_Submit = Callable[[int, Any], Any]
"""Starts a batch, and gives a future of its `Outcome`, which may be pickled."""


def raising(found: Generator[Outcome, None, None]) -> Iterator[dict[str, Any]]:
    """Yields each batch's outputs, and raises the first error."""
    with closing(found):
        for outcome in found:
            if outcome.error is not None:
                raise outcome.error
            yield outcome.outputs


def outcomes(
    sequence: Sequence, batches: Iterable[Any], streams: int, executor: Any, *, timed: bool = False
) -> Generator[Outcome, None, None]:
    """Checks its arguments and fixes the target now, not when the generator first runs."""
    if isinstance(streams, bool) or not isinstance(streams, Integral) or streams < 1:
        raise ArgumentError("bad-setting", "streams", "a whole number from 1", repr(streams))
    if isinstance(batches, Mapping | str) or not isinstance(batches, Iterable):
        help = "for one batch, call `sequence.run(**inputs)`"
        raise ArgumentError("type-mismatch", "batches", "an iterable of dicts", type(batches).__name__, help)
    if executor is not None and not hasattr(executor, "submit"):
        expected = "a Dask `Client` or a `concurrent.futures.Executor`"
        raise ArgumentError("bad-setting", "executor", expected, repr(executor))
    if getattr(executor, "asynchronous", False):
        raise ArgumentError("bad-setting", "executor", "a Dask `Client` that blocks", "one with `asynchronous=True`")
    sequence._wiring.warn()
    choice, context = (targets.chosen_name(), targets.chosen().warp_size), contextvars.copy_context()

    def generate() -> Generator[Outcome, None, None]:
        with ExitStack() as stack:
            if executor is None or isinstance(executor, ThreadPoolExecutor):
                pool = executor or stack.enter_context(ThreadPoolExecutor(streams, "lanewise-stream"))
                submit = _on_threads(sequence, pool, context, timed, copies=not isinstance(batches, list | tuple))
            else:
                submit = _on_workers(sequence, executor, choice, timed)
            window = streams + 1
            if executor is not None:
                workers = sum(executor.nthreads().values()) if _is_dask(executor) else os.cpu_count() or 1
                window = streams * max(workers, 1)
            yield from _in_order(batches, submit, window)

    return generate()


def _in_order(batches: Iterable[Any], submit: _Submit, window: int) -> Iterator[Outcome]:
    """Keeps up to `window` batches under way, and yields their outcomes in the order of the input."""
    pending: deque[tuple[int, Any, list[Any]]] = deque()
    source = enumerate(batches)

    def started(number: int, inputs: Any) -> Any:
        try:
            return submit(number, inputs)
        except Exception as error:
            refused: Future[Outcome] = Future()
            refused.set_exception(error)
            return refused

    def oldest() -> Outcome:
        number, future, sources = pending.popleft()
        try:
            given = future.result()
            outcome: Outcome = pickle.loads(given) if isinstance(given, bytes) else given
            return outcome._replace(outputs=without_gradients(outcome.outputs, sources))
        except Exception as error:
            return Outcome({}, name_the_batch(error, number))

    try:
        while True:
            try:
                number, batch = next(source)
            except StopIteration:
                break
            except Exception:
                # If the iterator itself fails, the batches that it gave before are still delivered.
                while pending:
                    yield oldest()
                raise
            sources = autograd.tracked(batch.values()) if isinstance(batch, Mapping) else []
            pending.append((number, started(number, batch), sources))
            if len(pending) >= window:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for _, future, _ in pending:
            future.cancel()


def _on_threads(
    sequence: Sequence, pool: ThreadPoolExecutor, context: contextvars.Context, timed: bool, copies: bool
) -> _Submit:
    def submit(number: int, inputs: Any) -> Future[Outcome]:
        # The arrays are read here, since a framework's current stream belongs to this thread. They are copied if they
        # come from a generator, which may fill them again while their batch is under way.
        batch = context.copy().run(sequence._batch, inputs, copies)
        return pool.submit(context.copy().run, _outcome, sequence, number, lambda: batch, timed)

    return submit


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "nthreads")


def _on_workers(sequence: Sequence, executor: Any, choice: tuple[str | None, int], timed: bool) -> _Submit:
    def packed() -> tuple[Any, Captures]:
        pickled, captures = sequence._for_workers()
        # As a task, it goes to each worker once, and unlike scattered data it survives the loss of any of them.
        return executor.submit(bytes, pickled, pure=False) if _is_dask(executor) else pickled, captures

    pickled, captures = packed()

    def submit(number: int, inputs: Any) -> Any:
        nonlocal pickled, captures
        if captures.changed():
            pickled, captures = packed()
        # Batches and outcomes travel as bytes, since Dask would deliver their arrays at any alignment.
        data, rest = cloudpickle.dumps(inputs), (number, *choice, timed)
        if _is_dask(executor):
            return DaskBatch(executor, _on_a_worker, pickled, data, rest)
        return executor.submit(_on_a_worker, pickled, data, *rest)

    return submit


@lru_cache(maxsize=8)
def _unpickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _on_a_worker(pickled: bytes, inputs: bytes, number: int, name: str | None, warp_size: int, timed: bool) -> Any:
    with targets.target(name, warp_size=warp_size):
        with compiling("sequence"):
            sequence = _unpickled(pickled)
        return cloudpickle.dumps(_outcome(sequence, number, lambda: sequence._batch(pickle.loads(inputs)), timed))


def _outcome(sequence: Sequence, number: int, checked: Callable[[], BoundBatch], timed: bool) -> Outcome:
    seconds: dict[str, float] = {}
    try:
        batch = checked()
        device = batch.loaded.executor.device
        with _own_stream(sequence, device) if isinstance(device, Accelerator) else nullcontext(lambda: None) as wait:

            def prepare(state: RunState) -> None:
                if timed or state.gpu is not None:
                    state.on_stage = _step_timer(seconds, wait) if timed else lambda name: None if name else wait()

            return Outcome(sequence._run(batch, prepare), None, seconds)
    except Exception as error:
        return Outcome({}, name_the_batch(error, number))


@contextmanager
def _own_stream(sequence: Sequence, device: Accelerator) -> Iterator[Callable[[], None]]:
    """Runs on an idle CUDA stream, and gives a function that waits for it. Streams are reused with their arenas."""
    idle = sequence._idle_streams.setdefault(device, [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = targets.Stream(*device.new_stream())
    try:
        with targets.on_stream(stream):
            yield lambda: device.finish(stream.handle)
    finally:
        idle.append(stream)


def _step_timer(seconds: dict[str, float], wait: Callable[[], None]) -> Callable[[str], None]:
    running, since = "", 0.0

    def on_stage(name: str) -> None:
        nonlocal running, since
        wait()
        now = time.perf_counter()
        if running:
            seconds[running] = now - since
        running, since = name, now

    return on_stage
