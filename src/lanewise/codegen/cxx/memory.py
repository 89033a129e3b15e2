"""Declares a kernel's buffers and records, and spells the accesses to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression, binary, conditional
from lanewise.codegen.cxx.names import Names
from lanewise.codegen.cxx.parameters import strided_axes
from lanewise.codegen.cxx.shared import dynamic_layout
from lanewise.ir import nodes as n
from lanewise.ir.effects import orders_memory
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Element, Member, Record, Scalar, boolean, element_and_shape, i32, i64, u8, u64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, constant
from lanewise.ir.walk import buffers_in, walk


class MemoryPrinter:
    def __init__(self, kernel: Kernel, dialect: Dialect, names: Names, read: Callable[[Operand], Expression]) -> None:
        self._kernel = kernel
        self._dialect = dialect
        self._read = read
        self._names = names
        self._buffers = {buffer: names.fresh(buffer.name) for buffer in kernel.arrays}
        self._strides = {
            buffer: [names.fresh(f"{name}_stride{axis}") for axis in range(strided_axes(kernel, buffer))]
            for buffer, name in self._buffers.items()
        }
        self._declared = [buffer for buffer in buffers_in(kernel.body) if buffer.space != "global"]
        self._buffers |= {buffer: names.fresh(buffer.name) for buffer in self._declared}
        wide = [op for op in walk(kernel.body) if isinstance(op, n.WideAccess)]
        self._alignments = {op.place.buffer: op.size for op in sorted(wide, key=lambda op: op.size)}
        self._alignments |= {op.into.buffer: 16 for op in walk(kernel.body) if isinstance(op, n.CopyAsync)}
        collectives = (op for op in walk(kernel.body) if isinstance(op, n.Collective))
        self._alignments |= {matrix.first.buffer: 16 for op in collectives for matrix in op.matrices if matrix.first}
        self._bases = {
            buffer: (names.fresh(f"{self.name(buffer)}_base"), names.fresh(f"{self.name(buffer)}_offset"))
            for buffer in (kernel.arrays if dialect.is_c else ())
        }
        self._records: dict[Record, tuple[str, dict[str, str]]] = {}
        self._communicates = any(map(orders_memory, walk(kernel.body)))

    def pointer(self, buffer: Buffer) -> str:
        """The declaration of an array parameter."""
        # `restrict` lets a compiler move accesses across barriers, so it is wrong where threads exchange data.
        restrict = buffer.name not in self._kernel.settings.aliased and not (buffer.writable and self._communicates)
        qualifier = f"{self._dialect.restrict} " * restrict
        if buffer in self._bases:
            base, offset = self._bases[buffer]
            return f"{self._pointer_type(buffer, u8)} {qualifier}{base}, {self._dialect.types[i64]} {offset}"
        return f"{self._pointer_type(buffer, buffer.element)} {qualifier}{self.name(buffer)}"

    def _pointer_type(self, buffer: Buffer, element: Element) -> str:
        return f"{self._dialect.address_spaces[buffer.space]}{'const ' * (not buffer.writable)}{self._type(element)}*"

    def name(self, buffer: Buffer) -> str:
        return self._buffers[buffer]

    def stride(self, buffer: Buffer, axis: int) -> str:
        """The name of a stride parameter, or "" if the axis is known to be contiguous and the stride goes unused."""
        return "".join(self._strides[buffer][axis : axis + 1])

    def declarations(self) -> list[str]:
        """The declarations of the shared and local buffers, and of the pointers that are not parameters."""
        pointers = []
        for buffer, (base, offset) in self._bases.items():
            pointer = self._pointer_type(buffer, buffer.element)
            pointers.append(f"{pointer} {self.name(buffer)} = ({pointer})({base} + {offset});")
        offsets = dynamic_layout(self._kernel)[0] if self._dialect.dynamic_shared else {}
        pointers += [self._dialect.dynamic_shared] * bool(offsets)
        for buffer, start in offsets.items():
            row, axes = self._type(buffer.element), "".join(f"[{each}]" for each in buffer.constant_shape[1:])
            pointers.append(f"{row} (*const {self.name(buffer)}){axes} = ({row} (*){axes})(lw_shared + {start});")
        return pointers + [
            f"{self._dialect.address_spaces[buffer.space]}{self._type(buffer.element)} {self.name(buffer)}"
            f"{''.join(f'[{max(extent, 1)}]' for extent in buffer.constant_shape)}"
            f"{f' __attribute__((aligned({self._alignments[buffer]})))' if buffer in self._alignments else ''};"
            for buffer in self._declared
            if buffer not in offsets
        ]

    def structs(self) -> list[str]:
        """The definitions of the records that have been used so far, each after those that it contains."""
        aligned = self._dialect.aligned + " "
        return [
            f"struct {aligned.format(bytes=record.alignment) * (record.least_alignment > 1)}{name} {{\n"
            + "".join(f"    {self._member(members[field], member)};\n" for field, member in record.fields)
            + "};"
            for record, (name, members) in self._records.items()
        ]

    def load(self, place: n.Place) -> Expression:
        value = self.element(place)
        return self.guarded(place, self._dialect.cast(boolean, value) if place.field.type is boolean else value)

    def atomic(self, op: n.Atomic) -> Expression:
        """The call alone. The caller applies the guard."""
        scalar, address = op.result.type, f"&{self.element(op.place)}"
        floating = scalar.is_float and op.op in ("add", "sub", "min", "max")
        name = f"atomic_float_{op.op}" if floating else f"atomic_{op.op}"
        if scalar.size < 4:
            name = "atomic_narrow_cas" if op.op == "cas" else f"atomic_add_{scalar}"
            scalar = scalar.unsigned if scalar.is_float else scalar
        return self._dialect.call(name, scalar, address, *map(self._read, op.args), space=op.place.buffer.space)

    def guarded(self, place: n.Place, value: Expression) -> Expression:
        """`value` where the guard holds, and zero elsewhere."""
        if place.guard == TRUE:
            return value
        return conditional(self._read(place.guard), value, self._dialect.literal(constant(place.field.type, 0)))

    def element(self, place: n.Place) -> Expression:
        buffer, rank = place.buffer, len(place.buffer.shape)
        indices, inner = list(map(self._read, place.indices[:rank])), map(self._read, place.indices[rank:])
        text = self.name(buffer)
        if buffer.space != "global":
            text += "".join(f"[{index}]" for index in indices)
        else:
            narrow = self._kernel.layout.small and all(index.type is i32 for index in place.indices)
            strides = list(map(Expression, self._strides[buffer]))
            if narrow:
                strides = [self._dialect.cast(i32, stride) for stride in strides]
            terms = [
                binary(index, "*", stride)
                for index, stride, operand in zip(indices, strides, place.indices, strict=False)
                if operand != Constant(operand.type, 0)
            ]
            dense = indices[len(strides) :]
            if terms and buffer.element.size != buffer.element.alignment:
                text, terms = self._advanced(buffer, _sum(terms)), []
            text += f"[{_sum([*terms, *dense])}]"
        element = buffer.element
        for field in place.field.path:
            assert isinstance(element, Record)
            self._type(element)
            text += f".{self._records[element][1][field]}"
            element, shape = element_and_shape(dict(element.fields)[field])
            text += "".join(f"[{next(inner)}]" for _ in shape)
        return Expression(text)

    def _advanced(self, buffer: Buffer, units: Expression) -> str:
        """The pointer to an array of records, moved by `units` of their alignment."""
        if not self._dialect.is_c:
            return self._dialect.call("advance", None, self.name(buffer), units).text
        distance = binary(self._dialect.cast(i64, units), "*", Expression(str(buffer.element.alignment)))
        as_bytes = f"({self._pointer_type(buffer, u8)}){self.name(buffer)}"
        return f"(({self._pointer_type(buffer, buffer.element)})({as_bytes} + {distance}))"

    def address(self, place: n.Place) -> Expression:
        """A global element's address as an integer. Unlike a pointer, that may be out of bounds."""
        element, strides = place.buffer.element, self._strides[place.buffer]
        terms = [self._dialect.cast(u64, Expression(self.name(place.buffer)))]
        for axis, index in enumerate(place.indices[: len(place.buffer.shape)]):
            factors = (strides[axis], element.alignment) if axis < len(strides) else (element.size,)
            steps = (Expression(str(factor)) for factor in factors)
            terms.append(reduce(lambda a, b: binary(a, "*", b), steps, self._dialect.cast(u64, self._read(index))))
        return _sum(terms)

    def _member(self, name: str, member: Member) -> str:
        element, shape = element_and_shape(member)
        return f"{self._type(element)} {name}{''.join(f'[{extent}]' for extent in shape)}"

    def _type(self, element: Element) -> str:
        if isinstance(element, Scalar):
            # A boolean in memory may be any byte, but a `bool` that is neither 0 nor 1 is undefined behaviour.
            return self._dialect.types[u8 if element is boolean else element]
        if element not in self._records:
            members = Names(keywords=self._dialect.keywords)
            for _, inner in element.fields:
                self._type(element_and_shape(inner)[0])
            fields = {field: members.fresh(field) for field, _ in element.fields}
            self._records[element] = self._names.fresh(element.name), fields
        return f"struct {self._records[element][0]}"


def _sum(terms: Sequence[Expression]) -> Expression:
    return reduce(lambda a, b: binary(a, "+", b), terms) if terms else Expression("0")
