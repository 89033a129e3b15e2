"""Refuses an operator whose result depends on how threads share the elements, by finding a counterexample.

Four sample elements are combined in order, as a loop would, and then in the groupings that threads may use, with the
identity inserted where an idle thread would insert it. All results must agree.

Many correct operators are associative only on the data that they are meant for: a saturating sum on non-negative
numbers, or a merge of statistics on positive counts. So the samples come from several domains, and each scalar of the
result is judged separately. A scalar is wrong if it fails in one domain, and one of these holds:

- No domain shows it working, as for `count + (v > 0)`.
- It is a plain sum wherever it works and has no bound to saturate at, as for `max(a + b, 0)`. Such an operator must be
  meant for the data on which it fails.
- It commutes in a domain where it works, but not in the one where it fails, as for `total + abs(v)`.

Arbitrary elements are tried first, which clears most operators. One that fails there is refused only if it also fails
on elements that the program's own code makes, since those may keep an invariant that the operator needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.sampling import Sampler
from lanewise.ir.evaluate import Lanes, evaluate
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import contains, operands_of, params_of, regions_of, results_of, walk

_DOMAINS = ("positive", "fractions", "mixed", "negative", "bits", "constants")
_CAPTURED = {False: (7, 4, 8), True: (7.0, 0.5, 2.0)}
"""Values for the variables that an operator captures, by whether they are floats.

The integers are a prime that is also a bit mask, and two powers of two.
"""
_SAMPLES = 48
_ENOUGH_SAMPLES = 5
_GROUPS = len(_DOMAINS) * 3
"""Samples come in groups, each with one domain and one choice of captured values."""
_COUNT = _GROUPS * _SAMPLES
_SCALES = (1, 64, 1 << 14, 1 << 22)
"""Factors for the program's inputs. Code such as `x - 100` or `x // 1000` turns small inputs into trivial elements."""
_CELLS = 16
"""The period with which the made-up contents of an array repeat."""
_TOLERANCES = {16: 3e-2, 32: 1e-4, 64: 1e-9}
"""The relative tolerance, by the bits of the narrowest float that the operator computes."""
_ASSOCIATIVE = frozenset(("add", "mul", "min", "max", "fmin", "fmax", "and", "or", "xor"))


def check_operators(kernel: Kernel) -> list[Diagnostic]:
    """Checks the operators of a kernel's collectives, or of an array function's parallel loops."""
    found: dict[object, Diagnostic] = {}
    definitions: dict[Value, n.Op] = {}
    for op in walk(kernel.body):
        definitions.update(dict.fromkeys(results_of(op), op))
        if (fold := _fold_of(op)) and op.span not in found and (wrong := _search(fold, kernel, definitions)):
            found[op.span] = diagnose("type-mismatch", op.span, wrong.message, help=wrong.help)
    return list(found.values())


def is_undefined_at(operator: Fragment, identity: Sequence[Operand]) -> bool:
    """Whether combining two constant identities gives NaN or fails, as `0 / 0` does in a merge of statistics."""
    constants = [part for part in identity if isinstance(part, Constant)]
    if len(constants) < len(identity) or operator.intrinsic_names():
        return False
    generator = _Generator([])
    sampler = Sampler(_COUNT, generator.captured, lambda place, _: np.ones(_COUNT, place.field.type.dtype), {})
    start = [np.full(_COUNT, part.value, part.type.dtype) for part in constants]
    results, finished = sampler.call(operator, start * 2)
    return not finished.any() or any((result != result).all() for result in results)


class _Fold(NamedTuple):
    operator: Fragment
    identity: tuple[Operand, ...]
    """It is empty for a collective, which needs none."""
    element: Fragment


class _Counterexample(NamedTuple):
    message: str
    help: str


class _Batch(NamedTuple):
    """One element or total for each sample. `exists` is false for the samples whose computation failed."""

    scalars: list[Lanes]
    exists: Lanes


def _fold_of(op: n.Op) -> _Fold | None:
    if isinstance(op, n.Collective) and isinstance(op.operator, n.Operator):
        body = op.operator.body
        return _Fold(Fragment(op.operator.params, body.ops, operands_of(body.exit)), (), Fragment(results=op.args))
    loop = ParallelLoop.of(op)
    if loop is None or not loop.identity:
        return None
    names = loop.operator.intrinsic_names()
    return None if names and _ASSOCIATIVE.issuperset(names) else _Fold(loop.operator, loop.identity, loop.element)


def _search(fold: _Fold, kernel: Kernel, definitions: Mapping[Value, n.Op]) -> _Counterexample | None:
    with np.errstate(all="ignore"):
        trial = _Trial(fold, kernel, definitions)
        if trial.counterexample([trial.any_element() for _ in range(4)]):
            for scale in _SCALES:
                trial.generator.rescale(scale)
                elements = list(map(trial.element, range(4)))
                if counterexample := trial.counterexample(elements) or trial.counterexample_in_a_segment(elements):
                    return counterexample
    return None


@cache
def _noise(seed: int) -> Lanes:
    """Gives pseudo-random numbers by hashing counters. NumPy's own generators may change between releases."""
    bits = np.arange(seed * _COUNT, (seed + 1) * _COUNT, dtype=np.uint64)
    for _ in range(3):
        bits = (bits + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(33)).astype(np.int64)


class _Generator:
    """Generates sample values. They have few significant bits, so that most arithmetic on them is exact."""

    def __init__(self, constants: Sequence[float]) -> None:
        self._near = np.array(
            [value + step for value in dict.fromkeys([*constants, 2]) for step in (-1, 0, 1)], np.float64
        )
        self.captures: dict[object, int] = {}
        self._memory: dict[object, Lanes] = {}
        self._seed, self._scale = 0, 1

    def rescale(self, scale: int) -> None:
        self._scale = scale
        self._memory.clear()

    def fresh(self, scalar: Scalar) -> Lanes:
        self._seed += 1
        noise = _noise(self._seed)
        by_domain = {
            "positive": noise % 9 + 1,
            "fractions": (noise % 15 + 1) / 16 if scalar.is_float else noise % 200,
            "mixed": (noise % 73 - 36) / 4,
            "negative": -1 - noise % 9,
            "bits": noise % 2,
            "constants": self._near[noise % len(self._near)],
        }
        drawn = np.choose(np.arange(_COUNT) // (3 * _SAMPLES), [by_domain[name] for name in _DOMAINS])
        drawn = noise % 2 if scalar is boolean else drawn * self._scale
        return evaluate("convert", [drawn if scalar.is_float or scalar.is_signed else abs(drawn)], scalar)

    def captured(self, value: Value, key: object = None) -> Lanes:
        choice = np.arange(_COUNT) // _SAMPLES + self.captures.setdefault(key or value, len(self.captures))
        drawn = choice % 2 if value.type is boolean else np.array(_CAPTURED[value.type.is_float])[choice % 3]
        return drawn.astype(value.type.dtype)

    def memory(self, place: n.Place, indices: Sequence[Lanes]) -> Lanes:
        if (key := (place.buffer, place.field)) not in self._memory:
            self._memory[key] = np.stack([self.fresh(place.field.type) for _ in range(_CELLS)])
        cell = reduce(lambda outer, index: outer * 5 + index, indices, np.zeros(_COUNT, np.int64))
        loaded: Lanes = self._memory[key][cell % _CELLS, np.arange(_COUNT)]
        return loaded


class _Trial:
    """Searches for a counterexample to one operator."""

    def __init__(self, fold: _Fold, kernel: Kernel, definitions: Mapping[Value, n.Op]) -> None:
        self.fold, self.definitions = fold, definitions
        self.arguments = {*kernel.sizes.values(), *kernel.scalars}
        self.types = [result.type for result in fold.operator.results]
        code = fold.operator.region(kernel.span)
        self.has_loops = contains(code, n.Loop | n.For)
        float_bits = (r.type.bits for op in walk(code) for r in results_of(op) if r.type.is_float)
        self.tolerance = _TOLERANCES[min(float_bits, default=64)]
        self.constants = list(dict.fromkeys(_constants_in(code)))
        self.looks_up_only_the_right = len(self.types) == 1 and not _loads_depend_on(fold.operator.params[0], code)
        self.generator = _Generator(self.constants)
        self.sampler = Sampler(_COUNT, self.generator.captured, self._captured_load, definitions)

    def _captured_load(self, place: n.Place, indices: Sequence[Lanes]) -> Lanes | None:
        """Makes up the value of a load in the operator, or gives None to discard the samples.

        A table that is indexed by the arguments may be what makes the operator associative, so its contents are not
        made up. The exception is a table that only the right argument indexes, as in `total + weights[v]`.
        """
        if place.buffer.space != "global":
            return None
        if any((index != index[:, :1]).any() for index in map(_by_group, indices)):
            return self.generator.memory(place, indices) if self.looks_up_only_the_right else None
        key = (place.buffer, place.field, *(index.tobytes() for index in indices))
        return self.generator.captured(Value(place.field.type), key)

    def any_element(self) -> _Batch:
        return _Batch([self.generator.fresh(scalar) for scalar in self.types], np.ones(_COUNT, bool))

    def element(self, position: int) -> _Batch:
        """Runs the program's own code for an element, at about this index, or in this thread of the first block."""

        def unknown(value: Value) -> Lanes:
            if isinstance(op := self.definitions.get(value), n.Coordinate):
                known = {"thread_idx": position * (op.axis == 0), "block_idx": 0, "grid_dim": 1}
                return np.full(_COUNT, known[op.kind], value.type.dtype)
            return self.generator.captured(value) if value in self.arguments else self.generator.fresh(value.type)

        code, sampler = self.fold.element, Sampler(_COUNT, unknown, self.generator.memory, self.definitions)
        return _Batch(*sampler.call(code, [position + np.arange(_COUNT) % 2] * len(code.params), applies_checks=False))

    def combine(self, left: _Batch, right: _Batch) -> _Batch:
        scalars, finished = self.sampler.call(self.fold.operator, [*left.scalars, *right.scalars])
        return _Batch(scalars, finished & left.exists & right.exists)

    def counterexample(self, elements: Sequence[_Batch]) -> _Counterexample | None:
        (a, b, c, d), op = elements, self.combine
        start = self._identity()

        def started(total: _Batch) -> _Batch:
            return total if start is None else op(start, total)

        in_order = reduce(op, [started(a), b, c, d])
        regrouped = [started(op(op(a, b), op(c, d))), started(op(a, op(b, op(c, d))))]
        padded = [] if start is None else [op(op(op(started(a), b), op(started(c), d)), op(start, start))]
        for k in range(len(self.types)):
            others = [*regrouped, *padded]
            agreements, differences = zip(*(self._compare(in_order, other, k) for other in others), strict=True)
            fails, misgroups = np.any(differences, axis=0), np.any(differences[: len(regrouped)], axis=0)
            if not fails.any():
                continue
            shows_it = np.all(agreements, axis=0) & self._is_informative(elements, in_order, k)
            works = ~_by_group(fails).any(axis=1) & (_by_group(shows_it).sum(axis=1) >= _ENOUGH_SAMPLES)
            works &= self._depends_on_both_sides(elements, k)
            evidence = self._evidence(elements, in_order, k, works, fails, misgroups)
            if evidence.any():
                sample = int(np.argmax(evidence * (1 + misgroups)))
                which = next(at for at, differs in enumerate(differences) if differs[sample])
                return _described(elements, in_order, others[which], sample, start if which >= len(regrouped) else None)
        return None

    def counterexample_in_a_segment(self, elements: Sequence[_Batch]) -> _Counterexample | None:
        """Tries a segmented operator with its flags cleared, since elements that start a segment hide the user's
        operator.
        """
        operator, count = self.fold.operator, len(self.types)
        flags = {operator.params[0], operator.params[count]}
        prims = (op for op in operator.ops if isinstance(op, n.Prim) and op.result is operator.results[0])
        if (
            count < 2
            or self.types[0] is not boolean
            or not any(op.op == "or" and set(op.args) == flags for op in prims)
        ):
            return None
        cleared = [_Batch([np.zeros(_COUNT, bool), *each.scalars[1:]], each.exists) for each in elements]
        return self.counterexample(cleared)

    def _identity(self) -> _Batch | None:
        """The identity, if it is constant. One that is computed is checked at run time instead."""
        if not self.fold.identity or not all(isinstance(part, Constant) for part in self.fold.identity):
            return None
        return _Batch(*self.sampler.call(Fragment(results=self.fold.identity), []))

    def _compare(self, one: _Batch, other: _Batch, k: int) -> tuple[Lanes, Lanes]:
        """Gives the samples where scalar `k` agrees, and those where it differs. An overflow or a NaN is neither."""
        x, y, exists = one.scalars[k], other.scalars[k], one.exists & other.exists
        if not self.types[k].is_float:
            return exists & (x == y), exists & (x != y)
        # The tolerance also scales with the largest scalar, since one may hold another's rounding error, as in Kahan
        # summation.
        largest = np.max([np.nan_to_num(abs(part), posinf=0) for part in one.scalars if part.dtype.kind == "f"], axis=0)
        is_close = abs(x - y) <= self.tolerance * (np.maximum(abs(x), abs(y)) + largest / 100)
        finite = exists & np.isfinite(x) & np.isfinite(y)
        return (finite & is_close) | (exists & (x == y)), finite & ~is_close

    def _is_informative(self, elements: Sequence[_Batch], total: _Batch, k: int) -> Lanes:
        """The samples that really exercise the operator.

        One does not if most of its elements are zero, as guarded loads make them, or if its last element starts a
        segment.
        """
        is_nonzero = [np.any([part != 0 for part in each.scalars], axis=0) for each in elements]
        informative: Lanes = np.sum(is_nonzero, axis=0) >= 3
        if boolean in self.types and self.types[k] is not boolean:
            informative &= total.scalars[k] != elements[-1].scalars[k]
        return informative

    def _depends_on_both_sides(self, elements: Sequence[_Batch], k: int) -> Lanes:
        """The groups in which the result depends on both arguments.

        `count + (v > 0)` ignores negative elements, so agreeing on those is no sign that it works.
        """
        for a, b, c, _ in ([_mixed(each, each, k) for each in elements], elements):
            result = self.combine(a, b)
            left, right = (self._compare(result, self.combine(*pair), k)[1] for pair in ((c, b), (a, c)))
            if (depends := _by_group(left).any(axis=1) & _by_group(right).any(axis=1)).any():
                break
        return np.asarray(depends)

    def _evidence(
        self, elements: Sequence[_Batch], total: _Batch, k: int, works: Lanes, fails: Lanes, misgroups: Lanes
    ) -> Lanes:
        """The samples that count against scalar `k` by the rules at the top, given the groups in which it works."""
        (a, b, c, d), nowhere, scalar = elements, np.zeros(_COUNT, bool), self.types[k]
        result, swapped = (self.combine(_mixed(x, x, k), _mixed(y, y, k)) for x, y in ((a, b), (b, a)))
        if self._compare(result, self.combine(_mixed(a, c, k), _mixed(b, d, k)), k)[1].any():
            # This scalar depends on the others, whose invariants are unknown, so one working group clears it.
            return nowhere if works.any() else fails
        asymmetric = self._compare(result, swapped, k)[1]
        if scalar.is_float:
            one_overflows = np.isfinite(result.scalars[k]) != np.isfinite(swapped.scalars[k])
            asymmetric |= result.exists & swapped.exists & one_overflows
        commutes = ~_by_group(asymmetric).any(axis=1)
        # Success on bits shows nothing: there, nearly any commutative operator is `and`, `or` or `xor`.
        works = works & ~(commutes & (np.arange(_GROUPS) // 3 == _DOMAINS.index("bits")))
        if not works.any():
            return fails
        plain_sum = _Batch([a.scalars[k] + b.scalars[k]] * len(self.types), result.exists)
        if (
            not (any(self.constants) or self.generator.captures)
            and not _by_group(self._compare(result, plain_sum, k)[1])[works].any()
        ):
            return misgroups
        if not (works & commutes).any():
            return nowhere
        # Overflow tests and loops often assume non-negative numbers, so ignore the samples that break that.
        for each in (result, swapped, total) if scalar.is_integer else ():
            asymmetric &= (each.scalars[k] < scalar.highest // 2) & (each.scalars[k] >= scalar.lowest // 2)
        for each in elements if self.has_loops else ():
            asymmetric &= each.scalars[k] >= 0
        return np.asarray(misgroups & asymmetric)


def _by_group(samples: Lanes) -> Lanes:
    return samples.reshape(_GROUPS, _SAMPLES)


def _mixed(own: _Batch, rest: _Batch, k: int) -> _Batch:
    """Takes scalar `k` from `own` and the others from `rest`.

    Their flags are cleared, so that a segmented operator reduces to the user's own.
    """
    parts = [np.zeros_like(part) if part.dtype == bool else part for part in rest.scalars]
    return _Batch([*parts[:k], own.scalars[k], *parts[k + 1 :]], own.exists & rest.exists)


def _loads_depend_on(value: Value, code: n.Region) -> bool:
    """Whether any load in `code` depends on `value`. The results of branches and loops are assumed to depend on it."""
    derived: set[Operand] = {value}
    for op in walk(code):
        if regions_of(op) or not derived.isdisjoint(operands_of(op)):
            if isinstance(op, n.Load):
                return True
            derived.update(results_of(op), params_of(op))
    return False


def _constants_in(code: n.Region) -> Iterator[float]:
    """The constants of an operator, near which its branches are likely to switch.

    NaN and infinity are included only if it tests for them.
    """
    for op in walk(code):
        if isinstance(op, n.Prim) and op.args[0].type.is_float:
            if op.op in ("isnan", "isfinite") or (op.op in ("eq", "ne") and op.args[0] is op.args[1]):
                yield np.nan
            if op.op in ("isinf", "isfinite"):
                yield np.inf
        for holder in (op, *(region.exit for region in regions_of(op))):
            constants = (operand.value for operand in operands_of(holder) if isinstance(operand, Constant))
            yield from (float(value) for value in constants if abs(value) < np.inf)


def _described(
    elements: Sequence[_Batch], in_order: _Batch, other: _Batch, sample: int, identity: _Batch | None
) -> _Counterexample:
    def shown(data: _Batch) -> str:
        parts: list[Any] = [part[sample].item() for part in data.scalars]
        text = ", ".join(f"{part:.6g}" if isinstance(part, float) else str(part) for part in parts)
        return text if len(parts) == 1 else f"({text})"

    example = f"{', '.join(map(shown, elements))} make {shown(in_order)} in order, but {shown(other)}"
    if identity is not None:
        message = f"{shown(identity)} is no identity of this operator: {example} with it among them"
        return _Counterexample(message, "start from the identity, and combine the result afterwards")
    return _Counterexample(
        f"this operator is not associative, so the result would depend on how threads share the elements: {example} "
        "in another grouping",
        "both arguments may be totals: do the work on each element first, or write a `for` loop, which runs in order",
    )
