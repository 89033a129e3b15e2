"""Runs the checks and a target's passes on typed IR. A hit in the disk cache never imports this module.

Importing takes most of the time of a first call, so a check that concerns few kernels is imported only for those.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from lanewise.checks.safety import for_layout, prove
from lanewise.checks.stencil import check_grid, check_halo
from lanewise.definitions.driver.report import Report
from lanewise.devices.base import Launch
from lanewise.devices.registry import Target
from lanewise.diagnostics.diagnostic import Diagnostic, in_source_order
from lanewise.diagnostics.errors import CompileError, TargetError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel, Layout
from lanewise.ir.walk import contains
from lanewise.lower.collectives.scratch import check_scratch, shared_bytes

if TYPE_CHECKING:
    from lanewise.checks.collectives.suspects import Suspect


def check_control(kernel: Kernel | None, errors: Sequence[Diagnostic] = ()) -> Report:
    """Checks collectives and barriers, and raises their errors together with the front end's `errors`.

    This check is also sound on a helper, and on the part of a kernel that was typed before an error.
    """
    faults = []
    if kernel and contains(verified(kernel, "the frontend").body, n.Barrier | n.Collective | n.DemandUniform):
        from lanewise.checks.collectives import check_collectives

        # A kernel that has other errors may be incomplete, and cannot run.
        faults = check_collectives(kernel, None if errors else _run_trials)
    found = in_source_order([*errors, *faults])
    if refusals := [diagnostic for diagnostic in found if diagnostic.severity == "error"]:
        raise CompileError(refusals)
    return Report(unproved=found)


def _run_trials(kernel: Kernel, suspects: Collection[Suspect]) -> dict[Suspect, Launch]:
    from lanewise.devices.debug.witnesses import run_trials

    return run_trials(kernel, suspects)


def check(kernel: Kernel) -> tuple[Kernel, Report]:
    """The kernel without the run-time checks that are proved needless. Raises `CompileError`."""
    with _sharing_uniformity(kernel):
        report = check_control(kernel, check_scratch(kernel))
        proofs = prove(kernel)
    if errors := [*proofs.errors, *check_halo(proofs.kernel)]:
        raise CompileError(in_source_order(errors))
    warnings = [*proofs.warnings, *_check_waits(kernel), *check_grid(kernel)]
    return proofs.kernel, report + Report(warnings, proofs.unproved, proofs.counts)


def _sharing_uniformity(kernel: Kernel) -> AbstractContextManager[object]:
    """Holds the analysis that both the check of collectives and the prover ask for."""
    if not contains(verified(kernel, "the frontend").body, n.Barrier | n.Collective):
        return nullcontext()
    from lanewise.analysis.uniformity import analyse

    return nullcontext(analyse(kernel))


def _check_waits(kernel: Kernel) -> list[Diagnostic]:
    if not contains(kernel.body, n.Loop):
        return []
    from lanewise.checks.deadlock import find_unsafe_waits
    from lanewise.checks.wording import word

    return [word(wait, kernel) for wait in find_unsafe_waits(kernel)]


def lower(checked: Kernel, target: Target, layout: Layout) -> Kernel:
    """Runs the target's passes. Raises `TargetError` if the result is more than the target can run."""
    assert target.passes is not None
    kernel = verified(for_layout(checked, layout), "the proofs")
    for step in target.passes():
        before, kernel = kernel, step.run(kernel)
        if kernel is before:
            continue
        if verified(kernel, step.name).body != before.body and step.name not in kernel.changed_by:
            kernel = replace(kernel, changed_by=(*kernel.changed_by, step.name))
    _check_limit(kernel, target, kernel.block_threads, target.limits.block_threads, "threads")
    if target.limits.shared_bytes is not None:
        _check_limit(kernel, target, shared_bytes(kernel), target.limits.shared_bytes, "bytes of shared memory")
    return kernel


def _check_limit(kernel: Kernel, target: Target, needed: int, limit: int, unit: str) -> None:
    if needed > limit:
        message = f"a block of `{kernel.name}` needs {needed:,} {unit}, and on `{target.name}` it has at most {limit:,}"
        raise TargetError("unsupported-device", message)


def is_verifying() -> bool:
    return os.environ.get("LANEWISE_VERIFY", "0") not in ("", "0")


def verified(kernel: Kernel, after: str) -> Kernel:
    if is_verifying():
        from lanewise.ir.verify import verify

        verify(kernel, after)
    return kernel
