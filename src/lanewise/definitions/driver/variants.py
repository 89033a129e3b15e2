"""The specialisations of one kernel. Each is typed once, and again if a name that it captured is rebound."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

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
from lanewise.language.signature.specialisation import Specialisation
from lanewise.language.source import source_of
from lanewise.runtime.arguments.binding import Binder
from lanewise.runtime.arguments.scalars import Leaves, converter
from lanewise.runtime.bounded import remember

if TYPE_CHECKING:
    from lanewise.frontend.python.entries.kernel import TypedKernel

_MOST_VARIANTS = 1024


class Variant(NamedTuple):
    compilation: Compilation
    captures: Captures


class Variants:
    """The constructor reads the definition's signature and settings, and raises if they are invalid."""

    def __init__(self, definition: Definition, signature: s.Signature | None = None) -> None:
        self.signature = signature or s.read_signature(definition)
        self.settings = read_settings(definition.settings, self.signature)
        if unbound := list(self._unbound_sizes(definition)):
            raise CompileError(unbound)
        self.binder = Binder(self.signature, self.settings.requires, self.settings.checks.may_alias)
        self.warn = WarnOnce()
        self._typed: dict[Hashable, Variant] = {}

    def _unbound_sizes(self, definition: Definition) -> Iterator[Diagnostic]:
        parameters = self.signature.parameters
        dimensions = [extent for parameter in parameters for extent in s.binding_dimensions(parameter)]
        bound = {name for _, name in s.solving_order(dict(enumerate(dimensions)))}
        uses = [(parameter.span, _size_names(parameter)) for parameter in parameters]
        uses += [(setting_span(definition, setting), names) for setting, names in self.settings.size_names().items()]
        for span, names in uses:
            for name in sorted(names - bound):
                bound.add(name)
                yield diagnose(
                    "unbound-size",
                    span,
                    f"no argument tells the size `{name}`",
                    label=f"needs `{name}`",
                    notes=[Note(self.signature.span, "among these parameters")]
                    * (span.line < self.signature.span.line),
                    help=f"use it as an array's dimension, as in `Array[f32, {name}]`, or add `count: lw.Size[{name}]`",
                )

    def specialisation(
        self,
        warp_size: int,
        types: Mapping[TypeVar, Element],
        constants: Mapping[str, Leaves],
        sizes: Mapping[str, int],
        given_block: Dim3 | None = None,
        target: Target | None = None,
    ) -> Specialisation:
        """`given_block` is that of `kernel[grid, block]`, whose grid is no constant. Only stencils use `target`."""
        settings = self.settings
        fixed = {name: sizes[name] for name in settings.specialize if name in sizes}
        block = given_block or settings.block_for(fixed)
        grid = None if given_block else settings.grid_for(block)
        special = Specialisation(block, grid, warp_size, settings.requires, settings.checks, types, constants, fixed)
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

        return build(definition, self.signature, chosen)

    def _type(self, definition: Definition, chosen: Specialisation) -> Variant:
        typed = self._build(definition, chosen)
        if typed.errors:
            from lanewise.definitions.driver import pipeline

            pipeline.check_control(typed.kernel, typed.errors)
        assert typed.kernel is not None
        return Variant(Compilation(typed.kernel), typed.captures)

    def needed_arguments(self) -> list[Note]:
        """A note for each parameter whose argument must be known before the kernel can be typed."""
        notes, in_block = [], {name for extent in self.settings.block for name in extent.names}
        for parameter in self.signature.parameters:
            if isinstance(parameter.type, s.ConstType) and parameter.default is s.NO_DEFAULT:
                notes.append(Note(parameter.span, f"`{parameter.name}` is a constant with no default"))
            elif free := [each.__name__ for each in s.variables_in(parameter.type) if not s.allowed_types(each)]:
                notes.append(Note(parameter.span, f"`{free[0]}` may be any type"))
            elif open_sizes := sorted(_size_names(parameter) & in_block - self._default_sizes().keys()):
                notes.append(Note(parameter.span, f"the block depends on `{open_sizes[0]}`"))
        return notes

    def default_for_source(self, warp_size: int, target: Target | None = None) -> Specialisation:
        """The specialisation that `source` shows when it is given no arguments. Raises if it needs some."""
        if needed := self.needed_arguments():
            help = f"{needed[0].message}, so pass them: `{self.signature.name}.source(kind, ...)`"
            raise ArgumentError("unchecked", self.signature.name, "example arguments", "none", help)
        return next(self.without_arguments(warp_size, target))

    def without_arguments(self, warp_size: int, target: Target | None = None) -> Iterator[Specialisation]:
        """A specialisation for each choice of the `TypeVar`s, with default arguments. No argument may be needed."""
        parameters = self.signature.parameters
        variables = list(dict.fromkeys(each for parameter in parameters for each in s.variables_in(parameter.type)))
        for elements in product(*map(s.allowed_types, variables)):
            types = dict(zip(variables, elements, strict=True))
            constants = {
                parameter.name: converter(parameter.name, data)(parameter.default)
                for parameter in parameters
                if isinstance(parameter.type, s.ConstType) and (data := s.concrete_type(parameter.type, types))
            }
            yield self.specialisation(warp_size, types, constants, self._default_sizes(), None, target)

    def _default_sizes(self) -> dict[str, Any]:
        return {
            parameter.type.size.name: parameter.default
            for parameter in self.signature.parameters
            if isinstance(parameter.type, s.SizeType) and parameter.type.size.name and type(parameter.default) is int
        }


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


def _size_names(parameter: s.Parameter) -> set[str]:
    extents = list(s.binding_dimensions(parameter))
    match parameter.type:
        case s.IndexType(bound) | s.ArrayType(index_bound=bound) if bound is not None:
            extents.append(bound)
    return {name for extent in extents for name in extent.names}


def setting_span(definition: Definition, setting: str) -> Span:
    """The span of a setting in the decorator, or of the whole definition if it is not written there."""
    source = source_of(definition)
    calls = [each for each in getattr(source.node, "decorator_list", ()) if isinstance(each, ast.Call)]
    keywords = [keyword for call in calls for keyword in call.keywords if keyword.arg == setting]
    return source.span(keywords[0] if keywords else source.node)
