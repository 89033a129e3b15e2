"""Puts one program to the test, and tells how it went."""

import tempfile
import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support.cuda.target import cuda_target

import lanewise as lw
from fuzz.plain import run_as_python
from lanewise.cli.loading import imported
from lanewise.devices import registry

TARGETS = ("cpu", "cuda")
_CHECKS = ("out-of-bounds", "division-by-zero", "assertion")


class Outcome(NamedTuple):
    """`summary` stays the same while a program is reduced, and `detail` need not."""

    is_fault: bool
    summary: str
    detail: str = ""


@contextmanager
def saved(source):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(source, encoding="utf-8")
        yield path


def crashed(error):
    cause = error.__cause__ or error
    place = traceback.extract_tb(cause.__traceback__)[-1]
    summary = f"{type(cause).__name__} in {Path(place.filename).name}, {place.name}"
    return Outcome(True, summary, "".join(traceback.format_exception(cause)[-6:]))


def _arguments():
    random = np.random.default_rng(0)
    small, large = random.integers(-9, 100, (4, 301), np.int32), random.integers(-(2**31), 2**31, (4, 77), np.int32)
    return [(small[0], small[1:], 2), (large[0], large[1:], -7), (small[0, :128], small[1:, :128], 33)]


def _result(run, *args):
    """None if a run-time check fails. Which one fails first depends on the order of the threads."""
    try:
        return np.concatenate(run(*args), axis=None)
    except lw.KernelError as error:
        if error.code not in _CHECKS:
            raise
        return None


def try_kernel(source, targets=TARGETS):
    """If the checker accepts it, `debug` must find no fault in it, and every target must agree with `debug`."""
    try:
        with saved(source) as path, imported(path) as module:
            return _compare(source, module, targets)
    except lw.CompileError as error:
        return Outcome(False, f"refused: {error.code}", str(error))
    except lw.KernelError as error:
        return Outcome(True, f"accepted, but debug reports {error.code}", str(error))
    except Exception as error:
        return crashed(error)


def _compare(source, module, targets):
    width, calls = module.WARP_SIZE, _arguments()
    with lw.target("debug", warp_size=width):
        expected = [_result(module.kernel, *args) for args in calls]
    results = {"Python": [_result(run_as_python, source, width, *args) for args in calls]} if module.PLAIN else {}
    for target in targets:
        if width in registry.TARGETS[target.partition(":")[0]].warp_sizes:
            with cuda_target() if target == "cuda" else nullcontext(), lw.target(target, warp_size=width):
                results[target] = [_result(module.kernel, *args) for args in calls]
    for name, found in results.items():
        for call, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
            if (actual is None) != (wanted is None):
                return Outcome(True, f"a check fails only on {name if actual is None else 'debug'}", f"in call {call}")
            if actual is not None and len(wrong := np.flatnonzero(actual != wanted)):
                detail = f"in call {call}, at {wrong[:8]}: {actual[wrong[:8]]}, not {wanted[wrong[:8]]}"
                return Outcome(True, f"{name} disagrees with debug", detail)
    return Outcome(False, "agreed" if all(found is not None for found in expected) else "agreed on a failed check")
