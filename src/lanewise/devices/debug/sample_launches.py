"""Makes up calls that a kernel's signature allows, with arguments that are likely to send its threads different ways.

Sizes lie around the block's size and the kernel's constants. An array holds a few distinct values, drawn from small
numbers and from those next to the constants, so that equalities and inequalities each go both ways. The choice is
seeded, and so the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from lanewise.devices.base import ArrayArgument, Launch
from lanewise.devices.debug.memory import dense
from lanewise.ir.evaluate import Lanes, evaluate
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, fields_of
from lanewise.ir.values import Buffer, Constant
from lanewise.ir.walk import operands_of, walk

_MAX_ELEMENTS = 1 << 24
_MAX_SIZE_DRAWS = 100
_LARGE = 1 << 13
_PERIOD = 1031
"""An array repeats after this many elements. It is a prime, so that rows differ."""


def sample_launches(kernel: Kernel, count: int) -> Iterator[Launch]:
    """At most `count` of them. There may be none, if `requires` is hard to meet or the arrays must be huge."""
    sampler = _Sampler(kernel)
    return (launch for _ in range(count) if (launch := sampler.launch()) is not None)


class _Sampler:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.chance = kernel, Random(0)
        operands = [x for op in walk(kernel.body) for x in operands_of(op) if isinstance(x, Constant)]
        self.integers = sorted({0, *(int(x.value) for x in operands if not x.type.is_float)})
        self.floats = sorted({0.5, *(x.value for x in operands if x.type.is_float and math.isfinite(x.value))})
        sides = [side for each in kernel.requires for side in (each.left, each.right)]
        self.units = sorted({1, *(abs(factor) for side in sides for _, factor in side.terms)})

    def launch(self) -> Launch | None:
        kernel, chance = self.kernel, self.chance
        if (sizes := self._sizes()) is None:
            return None
        x, y, z = (chance.randint(1, 2), 1, 1) if kernel.grid is None else (a.evaluate(sizes) for a in kernel.grid)
        shapes = [tuple(extent.evaluate(sizes) for extent in buffer.shape) for buffer in kernel.arrays]
        bounds = (*kernel.index_bounds.values(), *(bound for b in kernel.arrays for bound in b.trusted_bounds.values()))
        extents = [x, y, z, *(bound.evaluate(sizes) for bound in bounds), *(a for shape in shapes for a in shape)]
        if min(extents) < 1 or sum(map(math.prod, shapes)) > _MAX_ELEMENTS:
            return None
        scalars = []
        for value in kernel.scalars:
            number = self._numbers(value.type, 1).item()
            if value in kernel.index_bounds:
                number %= min(kernel.index_bounds[value].evaluate(sizes), value.type.highest)
            scalars.append(number)
        arrays = tuple(self._array(buffer, shape, sizes) for buffer, shape in zip(kernel.arrays, shapes, strict=True))
        return Launch((x, y, z), tuple(sizes.values()), tuple(scalars), arrays)

    def _sizes(self) -> dict[str, int] | None:
        sizes = {name: self._size() for name in self.kernel.sizes}
        for _ in range(_MAX_SIZE_DRAWS):
            if (broken := next((each for each in self.kernel.requires if not each.holds(sizes)), None)) is None:
                return sizes
            if broken.names:
                unit = self.chance.choice([*self.units, *sizes.values()])
                multiple = unit * self.chance.randint(1, 4) + self.chance.choice((0, 0, 0, 1, self._size()))
                sizes[self.chance.choice(sorted(broken.names))] = multiple if multiple < _MAX_ELEMENTS else 1
        return None

    def _size(self) -> int:
        chance = self.chance
        if chance.random() < 0.2 and 1 < (constant := chance.choice(self.integers)) < _LARGE:
            return constant + chance.randint(-1, 1)
        return chance.randint(1, chance.choice((4, 16, self.kernel.warp_size, 2 * self.kernel.block_threads + 8)))

    def _number(self, type: Scalar) -> int | float:
        chance, kind = self.chance, self.chance.random()
        if kind < 0.5:
            return chance.randint(-1, 3)
        if type.is_float:
            return chance.choice(self.floats) * chance.choice((-2, 0.5, 1, 2))
        constant = chance.choice(self.integers)
        # A large number is seldom worth its risk of being an index or a loop's bound.
        if kind < 0.8 and (abs(constant) < _LARGE or kind < 0.55):
            return constant + chance.randint(-1, 1)
        return self._size()

    def _numbers(self, type: Scalar, count: int) -> Lanes:
        numbers = [self._number(type) for _ in range(count)]
        wide = np.array(numbers, float) if type.is_float else np.array([x % (1 << 64) for x in numbers], np.uint64)
        return evaluate("convert", [wide], type)

    def _array(self, buffer: Buffer, shape: tuple[int, ...], sizes: dict[str, int]) -> ArrayArgument:
        array, chance = dense(buffer, shape), self.chance
        count, memory = len(array.owner), array.owner.view(np.uint8)
        for field in fields_of(buffer.element) if not buffer.writable or chance.random() < 0.5 else ():
            numbers = self._numbers(field.type, chance.choice((1, 2, 2, 3, 8)))
            weights = [chance.choice((1, 1, 20)) for _ in numbers]
            pattern = numbers[chance.choices(range(len(numbers)), weights, k=min(count, _PERIOD))]
            if field.type.is_integer and chance.random() < 0.25:
                # Rising numbers serve as the offsets of segments, and as distinct indices.
                pattern = np.cumsum(chance.choices(chance.choice(((1,), (0, 1), (0, 1, 5))), k=len(pattern)))
                pattern -= pattern[0]
            if (bound := buffer.trusted_bounds.get(field.path)) is not None:
                pattern = pattern.astype(np.int64) % min(bound.evaluate(sizes), field.type.highest)
            extents, strides = zip((count, buffer.element.size), *(axis[:2] for axis in field.axes), strict=True)
            view: Lanes = np.ndarray(extents, field.type.dtype, memory, field.offset, strides)
            view[:] = np.resize(pattern, extents)
        return array
