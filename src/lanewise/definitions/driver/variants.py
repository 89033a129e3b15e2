"""The specialisations of one kernel. Each is typed once, and again if a name that it captured is rebound."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from lanewise.definitions.driver.cases import Case, CaseFinder, Cases
from lanewise.definitions.driver.compilation import Compilation, compiling
from lanewise.definitions.driver.settings import check_names, read_settings
from lanewise.devices.registry import Target
from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.span import Span
from lanewise.diagnostics.warning import WarnOnce
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Element
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.flattening import MOST_BYTES_BY_VALUE, flat_arrays, with_bundles
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import ConstantArgument, Specialisation, absent_in
from lanewise.language.source import source_of
from lanewise.runtime.arguments.binding import Binder
from lanewise.runtime.bounded import remember

if TYPE_CHECKING:
    from lanewise.frontend.python.entries.kernel import TypedKernel

_MOST_VARIANTS = 1024


class Variant(NamedTuple):
    compilation: Compilation
    captures: Captures


class Variants:
    """The constructor reads the definition's signature and settings, and raises if they are invalid."""

    takes_functions = False
    """Whether a parameter with no type stands for a function."""

    def __init__(self, definition: Definition, signature: s.Signature | None = None) -> None:
        self.written = with_bundles(signature or read_signature(definition), MOST_BYTES_BY_VALUE)
        """The signature that callers see. In `signature`, each array of a record or a tuple is a parameter."""
        self.signature = flat_arrays(self.written)
        self.settings = read_settings(definition.settings, self.signature)
        if unbound := list(self._unbound_sizes(definition)):
            raise CompileError(unbound)
        self.binder = Binder(
            self.written, self.settings.requires, self.settings.checks.may_alias, self.settings.launch_sizes()
        )
        self.warn = WarnOnce()
        self._typed: dict[Hashable, Variant] = {}

    def _unbound_sizes(self, definition: Definition) -> Iterator[Diagnostic]:
        parameters = self.signature.parameters
        bound = set(s.bound_sizes(self.signature))
        uses = [(parameter.span, set(s.size_names(parameter.type))) for parameter in parameters]
        uses += [(setting_span(definition, setting), names) for setting, names in self.settings.size_names().items()]
        for span, names in uses:
            for name in sorted(names - bound):
                bound.add(name)
                message, label = f"no argument tells the size `{name}`", f"needs `{name}`"
                notes = [Note(self.signature.span, "among these parameters")] * (span.line < self.signature.span.line)
                help = f"use it as an array's dimension, as in `Array[f32, {name}]`, or add `count: lw.Size[{name}]`"
                yield diagnose("unbound-size", span, message, label=label, notes=notes, help=help)

    def specialisation(
        self,
        warp_size: int,
        types: Mapping[TypeVar, Element],
        constants: Mapping[str, ConstantArgument],
        sizes: Mapping[str, int],
        given_block: Dim3 | None = None,
        target: Target | None = None,
    ) -> Specialisation:
        """`given_block` is that of `kernel[grid, block]`, whose grid is no constant. Only stencils use `target`."""
        settings = self.settings
        fixed = {name: int(sizes[name]) for name in settings.specialize if name in sizes}
        block = given_block or settings.block_for(fixed)
        grid = None if given_block else settings.grid_for(block)
        requires, checks = settings.requires, settings.checks
        if absent := absent_in(constants):
            bound = s.bound_sizes(s.with_absent(self.signature, absent))
            requires = tuple(required for required in requires if required.names <= bound)
            checks = replace(checks, may_alias=tuple(pair for pair in checks.may_alias if absent.isdisjoint(pair)))
        special = Specialisation(block, grid, warp_size, requires, checks, types, constants, fixed)
        return self._with_own_launch(special, sizes, target)

    def _with_own_launch(
        self, special: Specialisation, sizes: Mapping[str, int], target: Target | None
    ) -> Specialisation:
        """Lets a kind of definition whose settings give no grid choose its block and grid."""
        return special

    def typed(self, definition: Definition, chosen: Specialisation) -> Variant:
        variant = self._typed.get(key := chosen.key)
        if variant is not None and not variant.captures.changed():
            return variant
        with compiling(definition.name):
            if (latest := self._typed.get(key)) is not None and latest is not variant:
                return latest
            return remember(self._typed, key, self._type(definition, chosen), _MOST_VARIANTS)

    def _build(self, definition: Definition, chosen: Specialisation) -> TypedKernel:
        from lanewise.frontend.python.entries.kernel import build

        return build(definition, self.written, chosen)

    def _type(self, definition: Definition, chosen: Specialisation) -> Variant:
        typed = self._build(definition, chosen)
        if typed.errors:
            from lanewise.definitions.driver import pipeline

            pipeline.check_control(typed.kernel, typed.errors)
        assert typed.kernel is not None
        return Variant(Compilation(typed.kernel), typed.captures)

    def cases(self) -> Cases:
        return CaseFinder(self.signature, self.settings, self.binder, takes_functions=self.takes_functions).find()

    def of_case(self, case: Case, warp_size: int, target: Target | None = None) -> Specialisation:
        return self.specialisation(warp_size, case.types, case.constants, case.sizes, None, target)

    def cases_to_show(self) -> list[Case]:
        """Those that `source` shows when it is given no arguments. Raises if it needs some."""
        listed, needed = self.cases()
        if not listed:
            help = f"{needed[0].message}, so pass them: `{self.signature.name}.source(kind, ...)`"
            raise ArgumentError("unchecked", self.signature.name, "example arguments", "none", help)
        first: dict[TypeVar, Element] = {}
        return [case for case in listed if all(first.setdefault(k, it) == it for k, it in case.types.items())]

    def without_arguments(self, warp_size: int, target: Target | None = None) -> Iterator[Specialisation]:
        return (self.of_case(case, warp_size, target) for case in self.cases().listed)


VariantsType = TypeVar("VariantsType", bound=Variants)


class Specialisable(Definition, Generic[VariantsType]):
    """A definition that has variants. The names of its settings are checked at once, and the rest at first use."""

    known_settings: Mapping[str, Any]
    variants_type: type[VariantsType]
    _variants: VariantsType | None = None

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        check_names(settings, self.known_settings)
        super().__init__(function, settings)

    @classmethod
    def decorate(cls, function: Callable[..., Any] | None, settings: Mapping[str, Any]) -> Any:
        """The definition of `function`, or with none a decorator that makes it."""
        check_names(settings, cls.known_settings)
        return partial(cls, settings=settings) if function is None else cls(function, settings)

    def variants(self) -> VariantsType:
        if self._variants is None:
            with compiling(self.name):
                self._variants = self._variants or self.variants_type(self)
        return self._variants


def setting_span(definition: Definition, setting: str) -> Span:
    """The span of a setting in the decorator, or of the whole definition if it is not written there."""
    source = source_of(definition)
    calls = [each for each in getattr(source.node, "decorator_list", ()) if isinstance(each, ast.Call)]
    keywords = [keyword for call in calls for keyword in call.keywords if keyword.arg == setting]
    return source.span(keywords[0] if keywords else source.node)
