"""The programs. Each is a function named `check_...` that raises if the current target gives a wrong answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module

# Actors come last: a resident kernel that cannot be stopped would hold up whatever follows it.
MODULES = tuple(
    f"{__name__}.{name}" for name in ("numbers", "memory", "groups", "stencils", "array_functions", "pipelines")
)


def programs_in(modules: Iterable[str]) -> dict[str, Callable[[], None]]:
    """By names such as `groups.warp_scan`, in the order in which they are written."""
    return {
        f"{module.rpartition('.')[2]}.{name.removeprefix('check_')}": function
        for module in modules
        for name, function in vars(import_module(module)).items()
        if name.startswith("check_")
    }
