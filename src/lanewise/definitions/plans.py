"""`lw.plan` and `lw.tune`."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from lanewise.definitions.arrays.tuning import tuning_key
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.arrays.plan import Plan
from lanewise.ir.arrays.plan_printer import print_plan
from lanewise.runtime import targets
from lanewise.runtime.plans.native.frame import forget_choices
from lanewise.runtime.plans.state import RunState
from lanewise.runtime.plans.trace import Trace, arenas_of

_TIMED_RUNS = 5
_HOPELESS = 3
"""A version that takes this many times as long as the best is timed only once."""


@dataclass(frozen=True)
class PlanReport:
    """What one run did. Bytes count temporaries, and neither arguments nor results."""

    launches: int
    peak_bytes: int
    """The total size of the arenas, from which the temporaries are allocated."""
    lower_bound_bytes: int
    """The most bytes that are live at one time. No allocator could do with less."""
    no_reuse_bytes: int
    copies: int
    """How many copies the plan made between the host and a GPU."""
    versions: tuple[str, ...]
    """For each nest of maps and reductions, the name of the version that ran."""
    _plan: Plan = field(repr=False, compare=False)

    def __str__(self) -> str:
        memory = f"{self.peak_bytes:,} bytes of temporaries (at least {self.lower_bound_bytes:,}"
        return f"{print_plan(self._plan)}{self.launches} launches, {memory}; {self.no_reuse_bytes:,} with no reuse)"


@runtime_checkable
class Traced(Protocol):
    def traced(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Plan, Trace]: ...


def plan(definition: Any, /, *args: Any, **kwargs: Any) -> PlanReport:
    """Runs an array function or a sequence once, and reports its launches and its use of memory."""
    if not isinstance(definition, Traced):
        raise ArgumentError("type-mismatch", "definition", "an `lw.parallel` or an `lw.Sequence`", repr(definition))
    made, trace = definition.traced(args, kwargs)
    arenas = arenas_of(trace).values()
    peak, lower_bound = sum(arena.peak for arena in arenas), sum(arena.lower_bound for arena in arenas)
    no_reuse = sum(temporary.size for temporary in trace.temporaries)
    versions = tuple(name for _, _, name in trace.choices)
    return PlanReport(trace.launches, peak, lower_bound, no_reuse, trace.copies, versions, made)


def tune(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Times the alternatives on these arguments, and remembers the fastest for arguments of about their size.

    For a kernel, `over` has the values to try for some settings and `lw.Const` parameters, and the result is the
    fastest copy of the kernel. For an array function, the alternatives are the versions of each nest. The result then
    has the seconds of a whole call with each version, by the place and the sizes of the nest.
    """
    if isinstance(function, Kernel):
        from lanewise.definitions.tuning import tune_kernel

        over = kwargs.pop("over", None)
        return tune_kernel(function, args, kwargs, over)
    if not isinstance(function, Parallel):
        raise ArgumentError("type-mismatch", "function", "a kernel or an `lw.parallel`", repr(function))
    tuning, (_, trace) = function.run(args, kwargs)[1].tuning, function.traced(args, kwargs)
    chosen: dict[Hashable, str] = {}

    def overrule(state: RunState) -> None:
        state.is_tuning = True
        state.choose = lambda choice, measures: chosen.get(tuning_key(choice, measures))

    def seconds() -> float:
        start = time.perf_counter()
        function.run(args, kwargs, overrule)
        targets.synchronize()
        return time.perf_counter() - start

    report: dict[str, dict[str, float]] = {}
    for choice, measures, _ in trace.choices:
        if (key := tuning_key(choice, measures)) in chosen:
            continue
        times = report[f"{choice.span}, for {' by '.join(map(str, measures))}"] = {}
        for name in choice.ranked(*measures):
            chosen[key] = name
            seconds()
            times[name] = seconds()
            if times[name] < _HOPELESS * min(times.values()):
                times[name] = min(seconds() for _ in range(_TIMED_RUNS))
        chosen[key] = min(times, key=times.__getitem__)
    tuning.keep(chosen)
    forget_choices()
    return report
