"""Checks each kernel of a C++ file with each of its launches, and accounts for those that cannot be checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.definitions.cuda.compilation import CudaCompilation, Untranslatable, allowances_for, compilation_at
from lanewise.definitions.cuda.outcomes import Outcome, Request, unchecked
from lanewise.definitions.driver.compilation import compiling
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.diagnostics.errors import InternalError
from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.launches import LaunchSite, read_launches
from lanewise.frontend.cuda.launches.kernels import KernelDefinition, instantiation, wanted_kernel
from lanewise.frontend.cuda.launches.lost import lost_kernels
from lanewise.frontend.cuda.parsing import Options, Source
from lanewise.ir.kernel import Kernel
from lanewise.runtime import cache

MAX_INSTANCES = 32
"""Of one template. `--kernel` reaches any other."""
_MAX_SHOWN_CONSTANTS = 4


class Unit(NamedTuple):
    """What is checked at once: an instance, with one launch."""

    kernel: KernelDefinition
    site: LaunchSite


class Plan(NamedTuple):
    source: Source
    units: list[Unit]
    others: list[Outcome]
    """For the kernels that are not among the units."""
    left_to: frozenset[str]
    """The included files whose kernels are left out, since they are not launched here and are checked themselves."""


def plan(path: str, request: Request, other_files: Collection[str] = ()) -> Plan:
    """Raises `OSError` if the file cannot be opened, and `InternalError` if clang gives up."""
    options = Options(request.include, request.define, request.std, request.flags)
    name = request.kernel or ""
    with open(path, "rb"), compiling(path):
        appended = instantiation(name) if "<" in name else ""
        source, found = read_launches(path, options, appended=appended, cache=cache.folder())
    wanted = wanted_kernel(source) if "<" in name else None
    units, left_to, counts = list[Unit](), set[str](), Counter[Span]()
    beyond: dict[Span, list[KernelDefinition]] = {}
    for kernel, sites in sorted(found.items(), key=lambda pair: not pair[1]):
        if name and not (kernel.cursor == wanted.cursor if wanted else kernel.is_called(name)):
            continue
        if (
            not sites
            and kernel.is_template | ("<" not in kernel.name)
            and kernel.span.file in set(other_files) - {path}
        ):
            left_to.add(kernel.span.file)
            continue
        counts[kernel.span] += 1
        if counts[kernel.span] > MAX_INSTANCES:
            beyond.setdefault(kernel.span, []).append(kernel)
        else:
            units += units_of(kernel, sites, request)
    help = "check one with `--kernel`"
    reason = f"only {MAX_INSTANCES} instances of a template are checked, and it has {{}} more"
    others = [unchecked(rest[0].name, span, reason.format(len(rest)), help=help) for span, rest in beyond.items()]
    return Plan(source, units, [*others, *_lost_kernels(source, found, name)], frozenset(left_to))


def _lost_kernels(source: Source, found: Collection[KernelDefinition], name: str) -> list[Outcome]:
    """After a syntax error, clang may skip whole definitions. Their `__global__` is still in the text."""
    errors = [each for each in source.errors if "file not found" not in each.message]
    if not errors:
        return []
    return [
        unchecked(lost, span, cause.message, cause.span)
        for lost, span, cause in lost_kernels(source, {kernel.span for kernel in found}, errors)
        if name in ("", lost)
    ]


def units_of(kernel: KernelDefinition, sites: Sequence[LaunchSite], request: Request) -> list[Unit]:
    """The request fills in only what the source does not tell."""

    def completed(site: LaunchSite) -> LaunchSite:
        x, y, z = (known or given for known, given in zip(site.grid, request.grid or (None,) * 3, strict=True))
        return replace(site, block=site.block or request.block, grid=(x, y, z))

    return [Unit(kernel, completed(site)) for site in sites or [LaunchSite(None, None)]]


def check_unit(source: Source, unit: Unit) -> Outcome:
    kernel, site = unit
    try:
        with compiling(kernel.name):
            try:
                compilation = compilation_at(source, kernel, site)
            except Untranslatable as failure:
                outcome = unchecked(kernel.name, kernel.span, failure.reason, failure.span, failure.help)
            else:
                _, errors, report = compilation.findings()
                found = [_with_launch(each, unit) for each in (*errors, *_possible(report.warnings, compilation, site))]
                found += [_checked(unit, compilation.kernel), *([] if site.block else [_unknown_launch(unit)])]
                outcome = Outcome(kernel.span, found, report.unproved, report.counts, bool(site.block), is_checked=True)
    except InternalError as error:
        return unchecked(kernel.name, kernel.span, error.message, help="this is a fault in lanewise: please report it")
    is_allowed = allowances_for(source, kernel)
    return outcome._replace(diagnostics=[each for each in outcome.diagnostics if not is_allowed(each)])


def _possible(warnings: list[Diagnostic], compilation: CudaCompilation, site: LaunchSite) -> list[Diagnostic]:
    """Those that the host's tests of the arguments allow. No witness is certain under them, so they come second."""
    if not warnings or not site.promises:
        return warnings
    places = {found.span for found in warnings}
    return [found for found in compilation.assuming(site.promises).findings()[2].warnings if found.span in places]


def _shape(extents: Sequence[object]) -> str:
    shown = list(map(str, extents))
    while len(shown) > 1 and shown[-1] == "1":
        shown.pop()
    return shown[0] if len(shown) == 1 else f"({', '.join(shown)})"


def _with_launch(found: Diagnostic, unit: Unit) -> Diagnostic:
    kernel, site = unit
    if site.span is None or site.block is None:
        return replace(found, message=f"{found.message} (in `{kernel.name}`)") if "<" in kernel.name else found
    note = Note(site.span, f"`{kernel.name}` is launched here, with a block of {_shape(site.block)}")
    return replace(found, notes=(*found.notes, note))


def _checked(unit: Unit, typed: Kernel) -> Diagnostic:
    kernel, site = unit
    assert typed.grid is not None
    grid = _shape([extent.constant or "any" for extent in typed.grid])
    parts = [
        f"a block of {_shape(site.block)}" if site.block else f"any block up to {_shape(typed.block)}",
        "any grid" if grid == "any" else f"a grid of {grid}",
        *[f"{site.shared_bytes} bytes of dynamic shared memory"] * bool(site.shared_bytes),
        *(f"{name} = {value}" for name, value in site.constants[:_MAX_SHOWN_CONSTANTS]),
        *["..."] * (len(site.constants) > _MAX_SHOWN_CONSTANTS),
    ]
    return diagnose("checked", kernel.span, f"`{kernel.name}` is checked with {', '.join(parts)}", severity="note")


def _unknown_launch(unit: Unit) -> Diagnostic:
    kernel, site = unit
    cause = "its block is known only at run time" if site.span else "no launch of it was found"
    message = f"`{kernel.name}` can get warnings but no errors, since {cause}"
    notes = [Note(site.span, "it is launched here")] if site.span else []
    help = f'give its block, as in `--kernel "{kernel.name}" --block 256`'
    return diagnose("unknown-launch", kernel.span, message, help=help, notes=notes, severity="note")
