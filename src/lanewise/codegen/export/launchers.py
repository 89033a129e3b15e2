"""Writes launchers: the C++ functions that check a kernel's arguments with host/call.hpp, and then launch it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import combinations

from lanewise.codegen.cxx.names import LIKE_A_MACRO, Names
from lanewise.codegen.cxx.source import with_arguments
from lanewise.codegen.export.literals import string
from lanewise.codegen.export.model import ExportedKernel, constant_text
from lanewise.ir.types import (
    Complex,
    DataType,
    FixedArray,
    Member,
    Record,
    Scalar,
    TupleType,
    boolean,
    element_and_shape,
    field_at,
    i64,
)
from lanewise.language import signature as s
from lanewise.language.signature.statics import StaticValue
from lanewise.logic.poly import Atom, Extreme, Poly

_USED_BY_THE_HEADER = ("std", "lanewise", "Kernels", "Stream", "Module", "synchronize")
_SCALARS = {"boolean": "bool", "f16": "lanewise::f16", "bf16": "lanewise::bf16", "f32": "float", "f64": "double"}
_SIZE = "lanewise::host::Size"


def header_names() -> Names:
    """A scope in which the names that the header itself uses are already taken."""
    names = Names()
    for name in _USED_BY_THE_HEADER:
        names.fresh(name)
    return names


class HostTypes:
    """Spells types in the host's C++, and collects a declaration for each record and enum among them."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self.fields: dict[Record, dict[str, str]] = {}
        self._records: dict[Record, str] = {}
        self._enums: dict[type[Enum], tuple[str, dict[str, str]]] = {}
        self.declarations: list[str] = []

    def enum(self, kind: type[Enum]) -> str:
        """A member that looks like a macro gets an underscore, and also its own name unless it is a macro."""
        if kind not in self._enums:
            scope, name = Names(), self._names.fresh(kind.__name__)
            members = {member.name: scope.fresh(member.name) for member in kind.__members__.values()}
            self._enums[kind] = name, members
            lines = [f"    {spelt},\n" for spelt in members.values()]
            lines += [
                f"#ifndef {own}\n    {own} = {spelt},\n#endif\n"
                for own, spelt in members.items()
                if own.isascii() and LIKE_A_MACRO.fullmatch(own) and spelt == f"{own}_" and own not in members.values()
            ]
            self.declarations.append(f"enum class {name} {{\n{''.join(lines)}}};")
        return f"enum {self._enums[kind][0]}"

    def member(self, member: Enum) -> str:
        name, members = self._enums[type(member)]
        return f"{name}::{members[member.name]}"

    def spell(self, data: DataType) -> str:
        if isinstance(data, Scalar):
            return _SCALARS.get(data.name) or f"std::{'' if data.is_signed else 'u'}int{data.bits}_t"
        if isinstance(data, Complex):
            return f"std::complex<{self.spell(data.part)}>"
        if isinstance(data, TupleType):
            return f"std::tuple<{', '.join(map(self.spell, data.items))}>"
        if data not in self._records:
            members, name = Names(), self._names.fresh(data.name)
            self._records[data] = name
            self.fields[data] = {field: members.fresh(field) for field, _ in data.fields}
            lines = [f"    {self._member(self.fields[data][field], inner)};\n" for field, inner in data.fields]
            layout = f"static_assert(sizeof({name}) == {data.size} && alignof({name}) == {data.alignment});"
            self.declarations.append(f"struct {name} {{\n{''.join(lines)}}};\n{layout}")
        return f"struct {self._records[data]}"

    def _member(self, name: str, member: Member) -> str:
        element, shape = element_and_shape(member)
        return f"{self.spell(element)} {name}{''.join(f'[{extent}]' for extent in shape)}"

    def leaves(self, value: str, data: DataType | FixedArray) -> Iterator[str]:
        """An expression for each scalar in `value`, depth first."""
        if isinstance(data, Scalar):
            yield value
        elif isinstance(data, FixedArray):
            for position in range(data.shape[0]):
                yield from self.leaves(f"{value}[{position}]", data.row)
        elif isinstance(data, Complex):
            yield from (f"{value}.real()", f"{value}.imag()")
        elif isinstance(data, TupleType):
            for position, item in enumerate(data.items):
                yield from self.leaves(f"std::get<{position}>({value})", item)
        else:
            for field, inner in data.fields:
                yield from self.leaves(f"{value}.{self.fields[data][field]}", inner)


def _is_constant(parameter: s.Parameter) -> bool:
    return isinstance(parameter.type, s.ConstType | s.StaticType)


class LauncherPrinter:
    """The parts of a launcher that serve one case of a kernel."""

    def __init__(self, export: ExportedKernel, types: HostTypes) -> None:
        self._export, self._types, self._kernel = export, types, export.general
        self._parameters = [
            each
            for each in export.signature.parameters
            if each.type == s.ABSENT or each.name in export.chosen or not _is_constant(each)
        ]
        self._buffers = {buffer.name: buffer.declared or buffer for buffer in self._kernel.arrays}
        names = header_names()
        self._arguments = {parameter.name: names.fresh(parameter.name) for parameter in self._parameters}
        self._grid, self._stream = names.fresh("grid"), names.fresh("stream")
        self._extents = {
            (parameter.name, axis if parameter.name in self._buffers else None): extent
            for parameter in self._parameters
            for axis, extent in enumerate(s.binding_dimensions(parameter))
        }
        self._solving = dict(s.solving_order(self._extents))
        self._sizes = {name: names.fresh(name) for name in self._solving.values()}

    @property
    def declared(self) -> list[str]:
        """The launcher's parameters. Cases for which they are the same share one launcher."""
        grid = [f"lanewise::Grid {self._grid}"] * (self._kernel.grid is None)
        named = (f"{self._type_of(it)} {self._arguments[it.name] * (it.type != s.ABSENT)}" for it in self._parameters)
        return [*grid, *map(str.rstrip, named), f"Stream {self._stream} = nullptr"]

    def launch(self, number: int) -> list[str]:
        """`number` is the kernel's index in the module."""
        grid = self._grid if self._kernel.grid is None else f"{{{', '.join(map(self._number, self._kernel.grid))}}}"
        return [*self._packing(), *self._content_checks(), f"lw_launch({number}, lw_call, {grid}, {self._stream});"]

    def conditions(self) -> dict[str, str]:
        """What a call must pass to be of this case, in C++, by how a message says it."""
        special = self._export.special
        found = {f"{name} == {value}": f"{self._sizes[name]}.value == {value}" for name, value in special.sizes.items()}
        for each in self._parameters:
            if each.name in self._export.chosen and each.type != s.ABSENT:
                text, value = constant_text(each, special), special.constants[each.name]
                if isinstance(value, StaticValue) and isinstance(value.value, Enum) and self._enum_of(each):
                    spelt = self._types.member(value.value)
                else:
                    spelt = text.lower() if each.type == s.ConstType(boolean) else string(text)
                found[f"{each.name} == {text}"] = f"{self._arguments[each.name]} == {spelt}"
        return found

    def requirement(self, holds: str, text: str, sizes: Iterable[str] | None = None) -> str:
        """A failure shows `sizes`, which are the specialised ones by default."""
        names = sorted(self._export.special.sizes if sizes is None else sizes)
        shown = ", ".join(f"{{{string(name)}, {self._sizes[name]}}}" for name in names)
        return f"lw_call.require({holds}, {string(text)}, {{{shown}}});"

    def _enum_of(self, parameter: s.Parameter) -> type[Enum] | None:
        kind = getattr(parameter.type, "kind", None)
        return kind if isinstance(kind, type) and issubclass(kind, Enum) else None

    def _type_of(self, parameter: s.Parameter) -> str:
        if parameter.type == s.ABSENT:
            return "std::nullopt_t"
        if kind := self._enum_of(parameter):
            return self._types.enum(kind)
        if _is_constant(parameter) and parameter.type != s.ConstType(boolean):
            return "std::string_view"
        if (buffer := self._buffers.get(parameter.name)) is None:
            return self._types.spell(self._data(parameter.type))
        element = f"{'' if buffer.writable else 'const '}{self._types.spell(buffer.element)}"
        return f"lanewise::Array<{element}, {len(buffer.shape)}>"

    def _data(self, declared: s.ParameterType) -> DataType:
        return s.passed_type(declared, self._export.special.types) or i64

    def size_checks(self) -> Iterator[str]:
        for (parameter, axis), name in self._solving.items():
            linear = self._extents[parameter, axis].linear_in(name)
            assert linear is not None
            solved = f"lw_call.solve({self._extent(parameter, axis)}, {', '.join(map(self._size, linear))})"
            yield f"const {_SIZE} {self._sizes[name]} = {solved};"
        for (parameter, axis), extent in self._extents.items():
            if (parameter, axis) not in self._solving:
                yield f"lw_call.expect({self._extent(parameter, axis)}, {self._size(extent)});"
        for required in self._export.special.requires:
            holds = f"{self._number(required.left)} {required.relation} {self._number(required.right)}"
            yield self.requirement(holds, required.text, required.names)

    def _extent(self, parameter: str, axis: int | None) -> str:
        """Three arguments: the parameter's name and its declared extent, for messages, and its actual extent."""
        where = f" along axis {axis}" * ((parameter, 1) in self._extents)
        actual = self._arguments[parameter] + ("" if axis is None else f".shape[{axis}]")
        return f"{string(parameter)}, {string(f'{self._extents[parameter, axis]}{where}')}, {actual}"

    def _packing(self) -> Iterator[str]:
        """The statements that pack the kernel's arguments, in the order of `parameters_of`."""
        yield from (f"lw_call.pass({self._sizes[name]});" for name in self._kernel.sizes)
        for parameter in self._parameters:
            if (
                parameter.name not in self._buffers
                and not isinstance(parameter.type, s.SizeType)
                and not _is_constant(parameter)
            ):
                leaves = self._types.leaves(self._arguments[parameter.name], self._data(parameter.type))
                yield from (f"lw_call.pass({leaf});" for leaf in leaves)
        yield from (f"lw_call.pass({string(name)}, {self._arguments[name]});" for name in self._buffers)

    def _content_checks(self) -> Iterator[str]:
        allowed = list(map(set, self._kernel.settings.may_alias))
        pairs = [f"{{{i}, {j}}}" for (i, a), (j, b) in combinations(enumerate(self._buffers), 2) if {a, b} in allowed]
        yield f"lw_call.check_aliasing({{{', '.join(pairs)}}});"
        for value, bound in self._kernel.index_bounds.items():
            yield f"lw_call.index({string(value.name)}, {self._arguments[value.name]}, {self._size(bound)});"
        for position, buffer in enumerate(self._buffers.values()):
            for path, bound in buffer.trusted_bounds.items():
                field, view = field_at(buffer.element, path), f"lw_call.arrays[{position}]"
                if path:
                    axes = ", ".join(f"{{{axis.extent}, {axis.stride}}}" for axis in field.axes)
                    view += f".field({string('.'.join(path))}, {field.offset}, {field.type.size}, {{{axes}}})"
                check = "lw_check_indices" + f"<{self._types.spell(field.type)}>" * (field.type is not i64)
                yield f"{check}({view}, {self._size(bound)}, {self._stream});"

    def _number(self, poly: Poly) -> str:
        return str(poly.constant) if poly.constant is not None else f"({self._size(poly)}).value"

    def _size(self, poly: Poly) -> str:
        """`poly` in C++. Every operator has a `Size` operand, so all the arithmetic is checked for overflow."""
        terms = (
            " * ".join([*map(self._atom, monomial), *[str(factor)] * (factor != 1 or not monomial)])
            for monomial, factor in poly.terms
        )
        return " + ".join(terms) or "0"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, str):
            return self._sizes[atom]
        if isinstance(atom, Extreme):
            return f"{_SIZE}(std::{atom.op}<std::int64_t>({self._number(atom.left)}, {self._number(atom.right)}))"
        return f"(({self._size(atom.numerator)}) / ({self._size(atom.denominator)}))"


def launcher(name: str, cases: Mapping[int, LauncherPrinter]) -> str:
    """A member function that launches one of `cases`, which are given by their indices in the module."""
    (number, first), *others = cases.items()
    lines = ["lanewise::host::Call lw_call;", *first.size_checks()]
    if others:
        for number, case in cases.items():
            body = (f"    {line}" for line in (*case.launch(number), "return;"))
            lines += [f"if ({' && '.join(case.conditions().values()) or 'true'}) {{", *body, "}"]
        built = " or ".join(f"({', '.join(case.conditions())})" for case in cases.values())
        lines.append(first.requirement("false", f"{built}, as built"))
    else:
        lines += [first.requirement(holds, f"{text}, as built") for text, holds in first.conditions().items()]
        lines += first.launch(number)
    head = with_arguments(f"void {name}", first.declared, "    ")
    return "".join([f"{head} const {{\n", *(f"        {line}\n" for line in lines), "    }"])
