"""Which stencils are refused, which are accepted although they look alike, and bad settings."""

import numpy as np
import pytest
from support.expect import fails, refused

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

h, w, n, r = lw.sizes("h w n r")


@lw.func
def over_a_range(a, pos, k):
    total = 0.0
    for dx in range(-2, 3):
        total += pos.at(a, dx, -dx)
    return total


@lw.func
def over_a_diamond(a, pos, k):
    total = 0.0
    for dy in range(-2, 3):
        for dx in range(abs(dy) - 2, 3 - abs(dy)):
            total += pos.at(a, dx, dy)
    return total


@lw.func
def by_a_difference(a, pos, k):
    total = 0.0
    for x in range(pos.x - 2, pos.x + 3):
        total += pos.at(a, x - pos.x, 0)
    return total


@lw.func
def in_a_while_loop(a, pos, k):
    total, dy = 0.0, -2
    while dy <= 2:
        total += pos.at(a, 0, dy)
        dy += 2
    return total


@lw.func
def from_limited_data(a, pos, k):
    guarded = pos.at(a, k, 0) if -2 <= k <= 2 else 0.0
    return guarded + pos.at(a, min(max(k, -2), 2), k % 3) + pos.at(a, 2 if k > 0 else -1, 0, 0)


@pytest.mark.parametrize("read", [over_a_range, over_a_diamond, by_a_difference, in_a_while_loop, from_limited_data])
def test_offsets_that_need_exactly_the_halo(read):
    @lw.stencil(halo=2, strict=True)
    def gather(a: Array[f32, h, w], k: i32, out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = read(a, pos, k)  # refused

    assert not lw.check(gather).warnings
    with refused("halo-exceeded"):
        lw.check(gather.options(halo=1))


def test_an_offset_from_data_is_refused_whatever_is_allowed():
    @lw.stencil(halo=4, check_bounds=False, allow=["out-of-bounds"])
    def follow(a: Array[f32, w], k: i32, out: Out[f32, w], pos: lw.GridPos) -> None:
        assert -4 <= k <= 4
        out[pos] = pos.at(a, k)  # refused

    with refused("halo-exceeded"):
        lw.check(follow)


def test_requires_may_bound_an_offset():
    @lw.stencil(halo=2)
    def blur(a: Array[f32, w], weights: Array[f32, 2 * r + 1], out: Out[f32, w], pos: lw.GridPos) -> None:
        for k in range(len(weights)):
            out[pos] += weights[k] * pos.at(a, k - r)  # refused

    assert not lw.check(blur.options(requires=[r <= 2])).unproved
    with refused("halo-exceeded"):
        lw.check(blur.options(requires=[r <= 3]))


@pytest.mark.parametrize("boundary", ["interior", "zero", "wrap"])
def test_a_neighbour_of_a_written_array_or_plane(boundary):
    @lw.stencil(boundary=boundary)
    def guarded(a: Mut[f32, h, w], limit: f32, pos: lw.GridPos) -> None:
        if pos.north(a) > limit:  # refused
            lw.atomic_add(a, pos, 1.0)

    @lw.stencil(boundary=boundary)
    def of_a_plane(a: Mut[f32, 2, h, w], pos: lw.GridPos) -> None:
        a[1, pos] = pos.north(a[1])  # refused

    @lw.stencil(boundary=boundary, may_alias=[("a", "b")])
    def aliased(a: Array[f32, w], b: Mut[f32, w], pos: lw.GridPos) -> None:
        b[pos] = pos.east(a)  # refused

    for stencil in (guarded, of_a_plane, aliased):
        with refused("data-race"):
            lw.check(stencil)


def test_the_own_cell_of_a_written_array_and_neighbours_of_an_unwritten_one_are_fine():
    @lw.stencil(boundary="clamp", strict=True)
    def update(a: Mut[f32, h, w], b: Mut[f32, h, w], pos: lw.GridPos) -> None:
        a[pos] += pos.at(a, 0, 0) + pos.east(b)

    assert not lw.check(update).warnings


def red_black(diagonal=0, **settings):
    @lw.stencil(**settings)
    def relax(a: Mut[f32, h, w], colour: i32, pos: lw.GridPos) -> None:
        if (pos.x + pos.y) % 2 == colour:
            a[pos] = pos.at(a, diagonal, 1) + pos.north(a) + pos.south(a) + pos.west(a)

    return relax


@pytest.mark.parametrize("boundary", ["interior", "zero", "clamp", "reflect"])
def test_red_black_ordering_is_proved(boundary):
    assert not lw.check(red_black(boundary=boundary, strict=True)).warnings


def test_red_black_ordering_wraps_safely_only_around_even_sizes():
    assert {found.code for found in lw.check(red_black(boundary="wrap")).warnings} == {"possible-race"}
    assert not lw.check(red_black(boundary="wrap", requires=[h % 2 == 0, w % 2 == 0], strict=True)).warnings


def test_red_black_ordering_does_not_cover_a_diagonal_neighbour():
    (found,) = lw.check(red_black(diagonal=1)).warnings
    assert found.code == "possible-race" and ("colour = 0" in found.message or "colour = 1" in found.message)


def test_cells_that_write_one_element_race():
    @lw.stencil
    def add_up(a: Array[f32, h, w], rows: Out[f32, h], pos: lw.GridPos) -> None:
        rows[pos.y] += a[pos]  # refused

    with refused("data-race"):
        lw.check(add_up)


def test_arrays_of_another_shape():
    @lw.stencil
    def transposed(a: Array[f32, h, w], out: Out[f32, w, h], pos: lw.GridPos) -> None:
        out[pos] = a[pos]  # refused

    @lw.stencil
    def flat(a: Array[f32, h, w], out: Out[f32, w], pos: lw.GridPos) -> None:
        out[pos] = a[pos]  # refused

    @lw.stencil
    def four_axes(a: Mut[f32, 2, 2, h, w], pos: lw.GridPos) -> None:
        a[pos] = 1.0  # refused

    @lw.stencil
    def cut_by_data(a: Mut[f32, w], k: i32, pos: lw.GridPos) -> None:
        a[:k][pos] = 1.0  # refused

    for stencil in (transposed, flat, four_axes, cut_by_data):
        with refused("size-mismatch"):
            lw.check(stencil)
    assert not lw.check(transposed.options(requires=[h == w])).unproved


def test_misuses_of_a_position():
    @lw.stencil
    def upwards(a: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = pos.up(a)  # refused

    @lw.stencil
    def of_an_element(a: Array[f32, w], out: Out[f32, w], pos: lw.GridPos) -> None:
        out[pos] = pos.east(a[pos])  # refused

    @lw.stencil
    def by_a_float(a: Array[f32, w], out: Out[f32, w], pos: lw.GridPos) -> None:
        out[pos] = pos.at(a, 0.5)  # refused

    @lw.stencil
    def without(out: Out[f32, w]) -> None:  # refused
        out[0] = 1.0

    @lw.kernel(threads=w)
    def in_a_kernel(out: Out[f32, w], pos: lw.GridPos) -> None:  # refused
        out[pos] = 1.0

    for definition in (upwards, of_an_element, by_a_float, without, in_a_kernel):
        with refused("type-mismatch"):
            lw.check(definition)


def test_a_grid_that_nothing_tells():
    @lw.stencil
    def vague(a: Array[f32, h, w], out: Out[f32, n], pos: lw.GridPos) -> None:  # refused
        out[pos.x] = a[0, 0]

    with refused("unbound-size"):
        lw.check(vague)


def test_a_barrier_is_missed_by_threads_outside_the_grid():
    @lw.stencil(boundary="zero")
    def waiting(out: Out[f32, w], pos: lw.GridPos) -> None:
        lw.sync_threads()  # refused
        out[pos] = 1.0

    with refused("divergent-barrier"):
        lw.check(waiting)


@lw.stencil
def fill(out: Mut[f32, h, w], pos: lw.GridPos) -> None:
    out[pos] = 1.0


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ("bad-setting", {"halo": -1}),
        ("bad-setting", {"halo": (1, 2)}),
        ("bad-setting", {"boundary": "edge"}),
        ("bad-setting", {"block": 64}),
        ("bad-launch", {"tile": (64, 64)}),
        ("bad-launch", {"tile": "wide"}),
    ],
    ids=str,
)
def test_a_bad_setting_writes_nothing(code, settings):
    out = np.zeros((4, 4), np.float32)
    with fails(lw.ArgumentError, code, match=next(iter(settings))):
        fill.options(**settings)(out)
    assert not out.any()


def test_a_stencil_takes_no_grid():
    with fails(lw.ArgumentError, "bad-launch"):
        fill[1, 32]


def test_boundaries_number_as_many_as_the_axes():
    @lw.stencil(boundary=("wrap", "clamp", "zero"))
    def copy(a: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = a[pos]

    with fails(lw.ArgumentError, "bad-setting", r"each axis of the grid `\(h, w\)`"):
        lw.check(copy)


def test_the_cell_number_is_no_index_of_a_plane():
    @lw.stencil
    def reads(a: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = pos.north(a) + a[pos.idx()]  # refused

    @lw.stencil
    def only(a: Array[f32, h, w], weights: Array[f32, 3], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos.idx()] = weights[0] * a[pos.idx()]  # refused

    @lw.stencil
    def table(rows: Array[f32, h * w, 3], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = rows[pos.idx()][1]

    for stencil in (reads, only):
        with refused("type-mismatch") as caught:
            lw.check(stencil)
        assert "`a[pos]`" in str(caught.value)
    assert not lw.check(table).warnings
