"""`lw.check`: every check that a call would make of a definition, with nothing compiled or run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from lanewise.definitions.arrays.typed import TypedFunction
from lanewise.definitions.driver.cases import Case
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.report import Report
from lanewise.definitions.driver.variants import Specialisable, Variants, setting_span
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose, in_source_order
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.span import Span
from lanewise.language.definition import Definition, Func
from lanewise.language.signature.specialisation import Specialisation
from lanewise.language.source import source_of
from lanewise.runtime.targets import chosen


@runtime_checkable
class SelfChecking(Protocol):
    """A definition that runs its own checks: a sequence or an algorithm."""

    def checked(self) -> Report: ...


@runtime_checkable
class FromCuda(Protocol):
    """A kernel of `lw.load_cuda`."""

    def check_launches(self, *args: Any, **kwargs: Any) -> Report: ...


def check(definition: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Raises `CompileError` with every error, in source order.

    With arguments, this checks the kernel that such a call would run. Without, it checks each case that the definition
    lists, and takes defaults for other constants; if that is not enough, the report has the warning `unchecked`. A C++
    kernel takes `block`, `grid` and `shared_bytes` instead, or else the launches in its source.
    """
    if isinstance(definition, FromCuda):
        return definition.check_launches(*args, **kwargs)
    warp_size = chosen().warp_size
    if isinstance(definition, Func):
        if args or kwargs:
            raise ArgumentError("bad-setting", definition.name, "no arguments for an `lw.func`", "some")
        return _check_func(definition, warp_size)
    if isinstance(definition, SelfChecking):
        return definition.checked()
    if not isinstance(definition, Specialisable):
        raise ArgumentError("type-mismatch", "definition", "a definition, such as an `lw.kernel`", repr(definition))
    variants = definition.variants()
    if (args or kwargs) and isinstance(definition, Parallel):
        return _with_callees(definition.variants().typed_for(definition, warp_size, args, kwargs))
    if args or kwargs:
        binding = variants.binder.bind(*variants.binder.read(args, kwargs)[:2])
        return _report(definition, variants.specialisation(warp_size, binding.types, binding.constants, binding.sizes))
    cases, needed = variants.cases()
    report, errors = _unchecked(definition, needed) if needed else Report(), list[Diagnostic]()
    seen: set[tuple[Span, str]] = set()
    for case in cases:
        try:
            report += _new_in_case(_report(definition, variants.of_case(case, warp_size)), case, seen)
        except CompileError as error:
            if open_sizes := case.open_sizes:
                # Checking with a symbolic size is stricter than with any one value, so an error here may be a false
                # one.
                line = error.diagnostics[0].line
                reason = f"without a value for `{open_sizes[0]}`, it gives {error.code} on line {line}"
                help = f"list its values, as in `specialize={{{open_sizes[0]}: (64, 128)}}`, or give example arguments"
                return _unchecked(definition, [Note(setting_span(definition, "specialize"), reason)], help)
            errors += (_in_case(found, case) for found in error.diagnostics)
    if errors:
        raise CompileError(in_source_order(list({(found.span, found.code): found for found in errors[::-1]}.values())))
    return report


def _report(definition: Specialisable[Variants], special: Specialisation) -> Report:
    if isinstance(definition, Parallel):
        return _with_callees(definition.variants().function(definition, special, {}))
    return definition.variants().typed(definition, special).compilation.report()


def _with_callees(typed: TypedFunction) -> Report:
    return sum((report for _, report in callee_reports(typed)), typed.report)


def callee_reports(typed: TypedFunction) -> list[tuple[Kernel, Report]]:
    """The warnings of each kernel that an array function calls. One that needs arguments is checked when it runs."""
    checked = ((callee, check(callee).warnings) for callee in typed.callees())
    return [(callee, Report([it for it in warnings if it.code != "unchecked"])) for callee, warnings in checked]


def _new_in_case(report: Report, case: Case, seen: set[tuple[Span, str]]) -> Report:
    """A warning is given once, for the first case that has it."""
    if len(case.choices) == len(case.types):
        return report
    warnings = [_in_case(found, case) for found in report.warnings if (found.span, found.code) not in seen]
    seen.update((found.span, found.code) for found in report.warnings)
    return replace(report, warnings=warnings)


def _in_case(found: Diagnostic, case: Case) -> Diagnostic:
    return replace(found, message=f"{found.message} (with {', '.join(case.choices)})") if case.choices else found


def _check_func(helper: Func, warp_size: int) -> Report:
    """Checks a helper's types and collectives. Bounds and races depend on the caller, so they are checked there."""
    with compiling(helper.name):
        from lanewise.definitions.driver import pipeline
        from lanewise.frontend.python.entries.kernel import check_func

        typed = check_func(helper, warp_size)
        if typed is not None:
            return pipeline.check_control(typed.kernel, typed.errors)
    return _unchecked(helper, [], "it is checked with each kernel that calls it")


def _unchecked(definition: Definition, notes: Iterable[Note], help: str = "") -> Report:
    if "unchecked" in definition.settings.get("allow", ()):
        return Report()
    source = source_of(definition)
    span, message = source.span(source.node), f"`{definition.name}` cannot be checked before a call"
    help = help or f"give example arguments: `lw.check({definition.name}, ...)`"
    return Report([diagnose("unchecked", span, message, notes=notes, help=help, severity="warning")])
