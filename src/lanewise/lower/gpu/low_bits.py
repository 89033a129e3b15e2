"""Takes a small constant out of a quotient, a comparison or a widening, where it only fills low bits that are zero.

If `i` is a multiple of 8 and `j` is below 8, then `(i + j) // 2` is `i // 2 + j // 2`, which shows packed elements to
be adjacent. If `n` is a multiple of 8 too, then `i + j < n` is `i < n`, so eight guards become one, and
`(i + j) % n` is `i % n + j`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

from lanewise.analysis.addresses import Addresses
from lanewise.analysis.affine import Affine
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import walk
from lanewise.lower.gpu import forms
from lanewise.lower.simplify import simplify

_MIRRORED = {"gt": "lt", "le": "ge"}
_MAX_MULTIPLE = 32


def fold_low_bits(kernel: Kernel) -> Kernel:
    """A constant that comes out of a quotient or a widening may then come out of the test of its bounds."""
    return kernel if (folded := _folded(kernel)) is kernel else _folded(folded)


def _folded(kernel: Kernel) -> Kernel:
    folder = _Folder(kernel)
    changes = folder.changes()
    if not changes:
        return kernel

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Prim) or op.result not in changes:
            return None
        # The result stays defined, since other changes may read it.
        ops, results = changes[op.result]
        return [*ops, n.Prim(op.span, op.result, "convert", tuple(results))], [op.result]

    body = rewrite(kernel.body, change)
    return simplify(folder.addresses.with_body(body))


class _Folder:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.addresses = kernel, Addresses(kernel)
        self.affine, self.multiples = self.addresses.affine, self.addresses.multiples

    @cached_property
    def intervals(self) -> Intervals:
        return analyse(self.kernel)

    def changes(self) -> dict[Value, Replacement]:
        """Only operations that differ from another by their constant alone are changed."""
        families: defaultdict[Hashable, list[tuple[n.Prim, Affine]]] = defaultdict(list)
        for op in walk(self.kernel.body):
            if isinstance(op, n.Prim) and self.is_opaque_widening(op):
                form = self.affine.of_index(op.args[0])
                families[op.result.type, op.args[0].type, form - form.offset].append((op, form))
            elif isinstance(op, n.Prim) and len(op.args) == 2 and op.args[0].type.is_integer:
                op = replace(op, op=_MIRRORED[op.op], args=op.args[::-1]) if op.op in _MIRRORED else op
                if op.op in ("lt", "ge"):
                    form = self.affine.of_index(op.args[0]) - self.affine.of_index(op.args[1])
                    families[op.op, form - form.offset].append((op, form))
                elif op.op == "in_range" or _divisor(op) or self.divides_by_a_size(op):
                    form = self.affine.of_index(op.args[0])
                    families[op.op, form - form.offset, op.args[1]].append((op, form))
        found: dict[Value, Replacement] = {}
        for family in families.values():
            if len(offsets := {form.offset for _, form in family}) < 2:
                continue
            op, form = family[0]
            limits = op.args[1:] if op.op == "in_range" or self.divides_by_a_size(op) else ()
            bases = [form - form.offset, *map(self.affine.of_index, limits)]
            multiple = min(_MAX_MULTIPLE, *map(self.multiples.of, bases))
            # A smaller multiple asks less of the sizes.
            while multiple > 1 and len(_classes(offsets, multiple // 2)) == len(_classes(offsets, multiple)):
                multiple //= 2
            if form.atoms and any(offset % multiple for offset in offsets):
                changed = {op.result: self.changed(op, form.offset % multiple) for op, form in family}
                found |= {result: change for result, change in changed.items() if change is not None}
                for base in bases:
                    self.multiples.demand(base, multiple)
        return found

    def changed(self, op: n.Prim, low: int) -> Replacement | None:
        """`op` with `low` taken from its first argument."""
        builder, left, right = Builder(op.span), op.args[0], op.args[-1]
        if op.op in ("lt", "ge"):
            first, second = map(self.affine.of_index, op.args)
            offset = first.offset - second.offset - low
            needed = first, second, first - first.offset + offset, second - second.offset
            if not all(forms.fits(form, left.type, self.intervals.of) for form in needed):
                return None
            moved = builder.prim("add", self.without_offset(builder, left), offset)
            return builder.ops, [builder.prim(op.op, moved, self.without_offset(builder, right))]
        moved = builder.prim("add", self.without_offset(builder, left), self.affine.of_index(left).offset - low)
        if op.op == "convert":
            return builder.ops, [builder.prim("add", builder.convert(moved, op.result.type), low)]
        result = builder.prim(op.op, moved, right)
        if op.op == "mod" and self.divides_by_a_size(op):
            result = builder.prim("add", result, low)
        if divisor := _divisor(op):
            result = builder.prim("add", result, low % divisor if op.op in ("mod", "and") else low // divisor)
        return builder.ops, [result]

    def is_opaque_widening(self, op: n.Prim) -> bool:
        """Whether it widens an integer sum that may have wrapped, as far as the affine analysis knows."""
        source, result = op.args[0].type, op.result.type
        if op.op != "convert" or not (source.is_integer and result.is_integer and 32 <= source.bits < result.bits):
            return False
        return not self.affine.of_index(op.result).offset

    def divides_by_a_size(self, op: n.Prim) -> bool:
        """Whether it is a quotient or a remainder by a size that is not zero, or else there would be no threads."""
        name = next((name for name, size in self.kernel.sizes.items() if size is op.args[-1]), None)
        if op.op not in ("floordiv", "mod") or name is None:
            return False
        has_no_threads = any(extent.substitute({name: 0}).constant == 0 for extent in self.kernel.grid or ())
        return has_no_threads or self.intervals.arguments[op.result][1][0] > 0

    def without_offset(self, builder: Builder, operand: Operand) -> Operand:
        """An existing value is best, since a branch on it then tells the range of the indices that use it."""
        while (op := self.affine.definitions.get(operand)) and op.op == "add" and isinstance(op.args[1], Constant):
            operand = op.args[0]
        form = self.affine.of_index(operand)
        return forms.emit(builder, form - form.offset, operand.type) if form.offset else operand


def _classes(offsets: set[int], multiple: int) -> set[int]:
    return {offset // multiple for offset in offsets}


def _divisor(op: n.Prim) -> int | None:
    """The power of two that `op` gives the quotient or the remainder by."""
    if not isinstance(by := op.args[1], Constant) or not 0 < by.value < 1 << 30:
        return None
    number = int(by.value)
    divisor = {"floordiv": number, "mod": number, "and": number + 1, "shr": 1 << min(number, 31)}.get(op.op, 0)
    return divisor if divisor.bit_count() == 1 and divisor < 1 << 31 else None
