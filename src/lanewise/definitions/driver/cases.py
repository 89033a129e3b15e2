"""Lists the cases of a definition that can be checked, shown and built with no call.

A case is one choice of each optional parameter, `TypeVar`, listed size and `lw.Const`. Defaults come first.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, NamedTuple, TypeVar

from lanewise.definitions.driver.settings import MAX_CASES, KernelSettings
from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Element, Record, boolean
from lanewise.language import signature as s
from lanewise.language.signature.specialisation import ConstantArgument, absent_in
from lanewise.language.signature.statics import StaticValue, is_such_a_value, spelt_type
from lanewise.language.struct import class_of, element_type
from lanewise.runtime.arguments.binding import Binder
from lanewise.runtime.arguments.functions import static_argument
from lanewise.runtime.arguments.scalars import converter


class Case(NamedTuple):
    types: Mapping[TypeVar, Element]
    constants: Mapping[str, ConstantArgument]
    sizes: Mapping[str, int]
    open_sizes: Sequence[str]
    """The specialised sizes that have no value here."""
    choices: Sequence[str]
    """What tells it from the others, each as `name = value`."""


class Cases(NamedTuple):
    listed: list[Case]
    needed: list[Note]
    """Why the others cannot be typed before a call."""


class CaseFinder:
    def __init__(
        self, signature: s.Signature, settings: KernelSettings, binder: Binder, *, takes_functions: bool
    ) -> None:
        self._signature, self._settings, self._binder = signature, settings, binder
        self._takes_functions = takes_functions
        self._optional = {s.root_name(each.name): each for each in signature.parameters if each.is_optional}
        self._needed: dict[Note, None] = {}

    def find(self) -> Cases:
        too_many = Cases([], [Note(self._signature.span, f"it has more than {MAX_CASES} cases")])
        if 1 << len(self._optional) > MAX_CASES:
            return too_many
        found = list(islice(self._all(), MAX_CASES + 1))
        if len(found) > MAX_CASES:
            return too_many
        allowed = [case for case in found if not (broken := self._broken_by(case))]
        if found and not allowed:
            raise ArgumentError(
                "bad-setting", "specialize", f"values for which `{broken}` holds", ", ".join(found[-1].choices)
            )
        return Cases(allowed, list(self._needed))

    def _broken_by(self, case: Case) -> str:
        """A requirement that the listed values break, so that no call can have them."""
        listed = {name for name in case.sizes if self._settings.specialize.get(name)}
        decided = (each for each in self._settings.requires if each.names & listed and each.names <= case.sizes.keys())
        return next((str(each) for each in decided if not each.holds(case.sizes)), "")

    def _all(self) -> Iterator[Case]:
        ways = [((name,), ()) if it.default is None else ((), (name,)) for name, it in self._optional.items()]
        for chosen in product(*ways):
            absent = frozenset(name for names in chosen for name in names)
            try:
                self._binder.case(absent)
            except ArgumentError:
                # No call can leave out all of these, since one of them must tell a size.
                continue
            signature = s.with_absent(self._signature, absent)
            sizes = self._size_values(signature)
            needed = [note for each in signature.parameters if (note := self._need(each, sizes))]
            self._needed |= dict.fromkeys(needed)
            if not needed:
                yield from self._of(signature, sizes)

    def _size_values(self, signature: s.Signature) -> dict[str, tuple[int, ...]]:
        defaults = {
            each.type.size.name: (each.default,)
            for each in signature.parameters
            if isinstance(each.type, s.SizeType) and each.type.size.name and type(each.default) is int
        }
        bound = s.bound_sizes(signature)
        return defaults | {
            name: values for name, values in self._settings.specialize.items() if values and name in bound
        }

    def _need(self, parameter: s.Parameter, sizes: Mapping[str, object]) -> Note | None:
        name, declared = parameter.name, parameter.type
        in_block = {size for extent in self._settings.block for size in extent.names}
        if isinstance(declared, s.ConstType | s.StaticType) and not _values(parameter):
            return Note(parameter.span, f"`{name}` is a constant with no default")
        if isinstance(declared, s.AnyType) and self._takes_functions:
            return Note(parameter.span, f"`{name}` may be any function")
        for variable in s.variables_in(declared):
            if not self._types_of(variable):
                return Note(parameter.span, f"`{variable.__name__}` may be any type")
        if open_sizes := sorted(s.size_names(declared) & in_block - sizes.keys()):
            return Note(parameter.span, f"the block depends on `{open_sizes[0]}`")
        return None

    def _types_of(self, variable: TypeVar) -> Sequence[Element]:
        """Those that it allows, or else the default of a `type[T]`."""
        named = (each for each in self._signature.parameters if getattr(each.type, "variable", None) is variable)
        defaults = (element_type(spelt_type(each.default)) for each in named)
        return s.allowed_types(variable) or [element for element in defaults if element is not None][:1]

    def _of(self, signature: s.Signature, size_values: Mapping[str, tuple[int, ...]]) -> Iterator[Case]:
        parameters = signature.parameters
        variables = list(dict.fromkeys(each for parameter in parameters for each in s.variables_in(parameter.type)))
        fixed = [each for each in parameters if isinstance(each.type, s.ConstType | s.StaticType)]
        bound, specialize = s.bound_sizes(signature), self._settings.specialize
        open_sizes = [name for name in specialize if name in bound and name not in size_values]
        axes = [*map(self._types_of, variables), *size_values.values(), *map(_values, fixed)]
        for chosen in map(iter, product(*axes)):
            types: dict[TypeVar, Any] = {variable: next(chosen) for variable in variables}
            sizes: dict[str, Any] = {name: next(chosen) for name in size_values}
            values = {each.name: value for each, value in zip(fixed, chosen, strict=True)}
            choices = [f"{variable.__name__} = {element}" for variable, element in types.items()]
            choices += [f"{name} = {value}" for name, value in sizes.items() if specialize.get(name)]
            choices += [
                f"{s.root_name(each.name)} = {StaticValue(values[each.name])!r}"
                for each in fixed
                if each.type == s.ABSENT or len(_values(each)) > 1
            ]
            constants = {each.name: _constant(each, values[each.name], types) for each in fixed}
            choices += [f"{name} given" for name in self._optional if name not in absent_in(constants)]
            yield Case(types, constants, sizes, open_sizes, list(dict.fromkeys(choices)))


def _values(parameter: s.Parameter) -> list[object]:
    """The arguments for an `lw.Const` that are known without a call."""
    declared, default = parameter.type, parameter.default
    defaults = [] if default is s.NO_DEFAULT or default is None else [default]
    if not isinstance(declared, s.StaticType):
        return defaults or [False, True] * (declared == s.ConstType(boolean))
    if declared == s.ABSENT or declared.variable is not None:
        return [None]
    if default is None and is_such_a_value(declared, None):
        defaults = [None]
    return [each.value for each in dict.fromkeys(map(StaticValue, (*defaults, *declared.choices)))]


def _constant(parameter: s.Parameter, value: object, types: Mapping[TypeVar, Element]) -> ConstantArgument:
    if isinstance(declared := parameter.type, s.StaticType):
        if declared.variable is not None:
            value = class_of(it) if isinstance(it := types[declared.variable], Record) else it
        return static_argument(parameter.name, declared, value)
    data = s.concrete_type(declared, types)
    assert data is not None
    return converter(parameter.name, data)(value)
