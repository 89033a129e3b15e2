"""Finds the power of two that each integer is surely a multiple of. Wrapping does not change that.

A proof may rest on the sizes that `Layout.alignment` promises to be multiples. `demand` notes which, so that a call
needs another variant of the kernel only if it breaks a promise that was used.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from lanewise.analysis.affine import Affine, Monomial
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import exits_in, walk

_MOST = 1 << 16


class Multiples:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._sources = _sources(kernel.body)
        self._required = {value: _required(kernel, name) for name, value in kernel.sizes.items()}
        self.demanded: dict[Value, int] = {}
        """For each size, the multiple that has been relied on."""

    @cached_property
    def _always(self) -> dict[Value, int]:
        return _solved(self._sources, self._required)

    @cached_property
    def _promised(self) -> dict[Value, int]:
        promised = dict(zip(self._kernel.sizes.values(), self._kernel.layout.alignment.sizes, strict=False))
        sizes = {size: max(multiple, promised.get(size, 1)) for size, multiple in self._required.items()}
        return self._always if sizes == self._required else _solved(self._sources, sizes)

    def of(self, form: Affine) -> int:
        return min((_of_term(*term, self._promised) for term in form.terms.items()), default=_MOST)

    def demand(self, form: Affine, multiple: int) -> None:
        """Notes that the code relies on `form` being a multiple of this."""
        wanted = [each for atoms, factor in form.terms.items() for each in self._shares(atoms, multiple, factor)]
        for value, needed in reachable(wanted, self._needs):
            if value in self._required:
                self.demanded[value] = max(self.demanded.get(value, 1), needed)

    def _shares(self, factors: Sequence[Operand], multiple: int, constant: int = 1) -> Iterator[tuple[Value, int]]:
        """What promises must add to some factors, for their product to be such a multiple."""
        missing = multiple // _lowest_bit(constant * math.prod(_of(factor, self._always) for factor in factors))
        for factor in factors:
            if isinstance(factor, Value):
                always = _of(factor, self._always)
                if (gain := min(missing, _of(factor, self._promised) // always)) > 1:
                    missing //= gain
                    yield factor, always * gain

    def _needs(self, wanted: tuple[Value, int]) -> Iterator[tuple[Value, int]]:
        value, multiple = wanted
        source = self._sources.get(value, [])
        if isinstance(source, n.Prim) and source.op == "mul":
            yield from self._shares(source.args, multiple)
            return
        divides = isinstance(source, n.Prim) and source.op in ("floordiv", "shr")
        for operand in source.args if isinstance(source, n.Prim) else source:
            yield from self._shares([operand], _MOST if divides else multiple)


def _of(operand: Operand, known: Mapping[Value, int]) -> int:
    if not operand.type.is_integer:
        return 1
    return _lowest_bit(int(operand.value)) if isinstance(operand, Constant) else known.get(operand, 1)


def _lowest_bit(number: int) -> int:
    return min(number & -number or _MOST, _MOST)


def _of_term(atoms: Monomial, coefficient: int, known: Mapping[Value, int]) -> int:
    return _lowest_bit(coefficient * math.prod(known.get(atom, 1) for atom in atoms))


def _required(kernel: Kernel, size: str) -> int:
    """What `requires` tells. `n % 8 == 0` is held as `n - 8 * (n // 8) == 0`."""
    found = 1
    for constraint in kernel.requires:
        terms = dict((constraint.left - constraint.right).terms)
        if constraint.relation == "==" and terms.pop((size,), 0) in (1, -1):
            found = max(found, _lowest_bit(math.gcd(*terms.values())))
    return found


def _sources(body: n.Region) -> dict[Value, n.Prim | list[Operand]]:
    """Each integer's operation, or the operands whose common multiple it has."""
    found: dict[Value, n.Prim | list[Operand]] = {}
    arrivals: defaultdict[tuple[type, n.Label], list[tuple[Operand, ...]]] = defaultdict(list)
    for exit in exits_in(body):
        if isinstance(exit, n.Break | n.Continue | n.Leave):
            arrivals[type(exit), exit.label].append(exit.values)

    def join(values: Iterable[Value], rows: Iterable[tuple[Operand, ...]]) -> None:
        columns = zip(values, zip(*rows, strict=True), strict=False)
        found.update((value, list(column)) for value, column in columns if value.type.is_integer)

    for op in walk(body):
        match op:
            case n.Prim() if op.result.type.is_integer:
                found[op.result] = op
            case n.If():
                join(op.results, (side.exit.values for side in (op.then, op.otherwise) if type(side.exit) is n.Yield))
            case n.Scope():
                join(op.results, arrivals[n.Leave, op.label])
            case n.Loop() | n.For():
                join(op.params, [op.inits, *arrivals[n.Continue, op.label]])
                join(op.results, [*[op.params] * isinstance(op, n.For), *arrivals[n.Break, op.label]])
                if isinstance(op, n.For):
                    found[op.index] = [op.start, op.step]
    return found


def _solved(sources: Mapping[Value, n.Prim | list[Operand]], sizes: Mapping[Value, int]) -> dict[Value, int]:
    """Starts from the best case, and lowers it until nothing changes."""
    known = dict.fromkeys(sources, _MOST) | dict(sizes)

    of = partial(_of, known=known)
    changed = True
    while changed:
        changed = False
        for value, source in sources.items():
            multiple = _of_prim(source, *map(of, source.args)) if isinstance(source, n.Prim) else min(map(of, source))
            if multiple < known[value]:
                known[value], changed = multiple, True
    return known


def _of_prim(op: n.Prim, *args: int) -> int:
    last = op.args[-1]
    by = int(last.value) if isinstance(last, Constant) and last.type.is_integer else -1
    match op.op:
        case "add" | "sub" | "neg" | "abs" | "min" | "max" | "or" | "xor" | "mod" | "convert":
            return min(args)
        case "select":
            return min(args[1:])
        case "mul":
            return args[0] * args[1]
        case "and":
            return max(args)
        case "shl":
            return args[0] << by if 0 <= by < op.result.type.bits else args[0]
        case "shr" if 0 <= by < op.result.type.bits:
            return max(args[0] >> by, 1)
        case "floordiv" if by > 0 and by.bit_count() == 1:
            return max(args[0] // by, 1)
    return 1
