"""How many planted faults the checker finds before a kernel runs.

Each kernel of the examples and the benchmarks loses one barrier, guard or atomic at a time. The mutant then runs on
`debug` with the checker off. If it fails there, what it lost was needed, and the checker should refuse it or warn.
"""

from __future__ import annotations

import ast
import copy
import signal
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn
from unittest import mock

import lanewise as lw
from benchmarks.harness import progress, table
from benchmarks.mutations.operators import ATOMIC, BARRIER, GUARD, HELPERS, Mutation, mutations
from benchmarks.mutations.subjects import Subject, subjects
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from lanewise.definitions.kernel import Kernel

_MAX_SECONDS = 20
"""Of processor time. A mutant that takes longer counts as one that never ends."""


class Trial(NamedTuple):
    subject: Subject
    mutation: Mutation
    fault: str | None
    """The code of what `debug` finds."""
    finding: str | None
    """The code of the checker's error or warning."""


class _Stopped(BaseException):
    pass


def _stop(*_: object) -> NoReturn:
    raise _Stopped


def mutants(subject: Subject, folder: Path) -> Iterator[tuple[Mutation, Kernel]]:
    definitions = ast.parse(subject.path.read_text()).body
    (function,) = (node for node in definitions if getattr(node, "name", "") == subject.kernel.name)
    for number, mutation in enumerate(mutations(function)):
        path = folder / f"{subject.name}.{number}.py"
        path.write_text(f"{HELPERS}\n\n{ast.unparse(mutation.applied_to(function))}\n")
        names = dict(subject.kernel.function.__globals__)
        exec(compile(path.read_text(), path, "exec", dont_inherit=True), names)
        yield mutation, names[function.name]


def _call(kernel: Kernel, subject: Subject) -> None:
    """Calls a copy, which has not been checked yet, with copies of the arguments."""
    with lw.target("debug"):
        kernel.options()(*copy.deepcopy(subject.args), **copy.deepcopy(subject.kwargs))


def fault_of(kernel: Kernel, subject: Subject) -> str | None:
    signal.signal(signal.SIGVTALRM, _stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_SECONDS)
    try:
        with mock.patch.object(Compilation, "report", lambda _: Report([])):
            _call(kernel, subject)
    except lw.KernelError as error:
        return error.code
    except _Stopped:
        return "no end"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return None


def finding_of(kernel: Kernel, subject: Subject) -> str | None:
    """The call is stopped where the kernel would be loaded."""
    try:
        with warnings.catch_warnings(), mock.patch.object(Compilation, "program", _stop):
            warnings.simplefilter("error", lw.CheckWarning)
            _call(kernel, subject)
    except (lw.CompileError, lw.CheckWarning) as error:
        return error.code
    except _Stopped:
        pass
    return None


def trials(subject: Subject) -> list[Trial]:
    with tempfile.TemporaryDirectory() as folder:
        return [
            Trial(subject, mutation, fault_of(mutant, subject), finding_of(mutant, subject))
            for mutation, mutant in mutants(subject, Path(folder))
        ]


def _row(title: str, found: list[Trial]) -> list[str]:
    needed = [trial for trial in found if trial.fault]
    caught = sum(bool(trial.finding) for trial in needed)
    others = sum(bool(trial.finding) for trial in found) - caught
    return [title, str(len(found)), str(len(needed)), f"{caught} ({caught / len(needed):.1%})", str(others)]


def _described(trial: Trial) -> str:
    place = f"`{trial.subject.name}`, line {trial.mutation.old.lineno}"
    return f"- {place}, without `{ast.unparse(trial.mutation.removed)}`: {trial.fault or trial.finding}"


def run() -> str:
    originals, found = subjects(), []
    for subject in originals:
        progress(subject.name)
        found += trials(subject)
    doubted = [subject.name for subject in originals if finding_of(subject.kernel, subject)]
    rows = [_row(kind, [each for each in found if each.mutation.kind == kind]) for kind in (BARRIER, GUARD, ATOMIC)]
    header = ["Mutation", "Mutants", "Fail on `debug`", "Of those, found", "Found, but pass on `debug`"]
    return "\n\n".join(
        [
            f"Of the {len(originals)} original kernels, these get a warning: {', '.join(doubted) or 'none'}.",
            table(header, [*rows, _row("all", found)]),
            "Missed:",
            "\n".join(_described(trial) for trial in found if trial.fault and not trial.finding),
            "Found, but pass on `debug` with the one input tried:",
            "\n".join(_described(trial) for trial in found if trial.finding and not trial.fault),
        ]
    )
